//! Operations on real floats.

use super::conversion::{from_code, to_code};
use super::narrow_float::{round, round_arithmetic, round_extreme};
use crate::hlo::{BinaryOp, UnaryOp};
use crate::literal::{NarrowFloat, Specials};
use crate::lower::math::{self, Expr, power_of_two};
use crate::shape::ElementType;

/// Rounds the result of an operation that was done in `ty`'s lanes to `ty`.
fn rounded(ty: ElementType, x: Expr) -> Expr {
    NarrowFloat::of(ty).map_or(x, |format| round(format, x))
}

/// Whether every number of the type, zero too, has an opposite.
fn is_symmetric(ty: ElementType) -> bool {
    NarrowFloat::of(ty).is_none_or(|format| {
        !matches!(format.specials, Specials::NanIsNegativeZero | Specials::ExponentOnly)
    })
}

pub(super) fn unary(op: UnaryOp, ty: ElementType, x: Expr) -> Expr {
    let result = match op {
        UnaryOp::Abs => return x.abs(),
        UnaryOp::IsFinite => return x.is_finite(),
        UnaryOp::Real => return x,
        UnaryOp::Sign => return x.abs().gt(0.0).select(x.sign_bit() | 1.0, x),
        UnaryOp::Negate if is_symmetric(ty) => return -x,
        UnaryOp::Negate => -x,
        UnaryOp::Acos => math::acos(x),
        UnaryOp::Acosh => math::acosh(x),
        UnaryOp::Asin => math::asin(x),
        UnaryOp::Asinh => math::asinh(x),
        UnaryOp::Atanh => math::atanh(x),
        UnaryOp::Cbrt => math::cbrt(x),
        UnaryOp::Ceil => x.ceil(),
        UnaryOp::Cos => math::cos(x),
        UnaryOp::Cosh => math::cosh(x),
        UnaryOp::Erf => math::erf(x),
        UnaryOp::Exp => math::exp(x),
        UnaryOp::Exp2 => math::exp2(x),
        UnaryOp::Expm1 => math::expm1(x),
        UnaryOp::Floor => x.floor(),
        UnaryOp::Imag => x.constant(0.0),
        UnaryOp::Log => math::log(x),
        UnaryOp::Log1p => math::log1p(x),
        UnaryOp::Log2 => math::log2(x),
        UnaryOp::Logistic => math::logistic(x),
        UnaryOp::RoundNearestAfz => math::round_half_away(x),
        UnaryOp::RoundNearestEven => x.nearest(),
        UnaryOp::Rsqrt => 1.0 / x.sqrt(),
        UnaryOp::Sin => math::sin(x),
        UnaryOp::Sinh => math::sinh(x),
        UnaryOp::Sqrt => x.sqrt(),
        UnaryOp::Tan => math::tan(x),
        UnaryOp::Tanh => math::tanh(x),
        UnaryOp::CountLeadingZeros | UnaryOp::Not | UnaryOp::PopulationCount => {
            unreachable!("the verifier refuses {} of a float", op.name())
        }
    };
    rounded(ty, result)
}

pub(super) fn binary<'a>(op: BinaryOp, ty: ElementType, a: Expr<'a>, b: Expr<'a>) -> Expr<'a> {
    let chosen = |x| NarrowFloat::of(ty).map_or(x, |format| round_extreme(format, x));
    let arithmetic = |x| NarrowFloat::of(ty).map_or(x, |format| round_arithmetic(format, x));
    let result = match op {
        BinaryOp::Maximum => return chosen(a.maximum(b)),
        BinaryOp::Minimum => return chosen(a.minimum(b)),
        BinaryOp::Add => return arithmetic(a + b),
        BinaryOp::Subtract => return arithmetic(a - b),
        BinaryOp::Multiply => return arithmetic(a * b),
        BinaryOp::Divide => return arithmetic(a / b),
        BinaryOp::Atan2 => math::atan2(a, b),
        BinaryOp::Power => math::pow(a, b),
        BinaryOp::Remainder => math::remainder(a, b),
        _ => unreachable!("the verifier refuses {} of floats", op.name()),
    };
    rounded(ty, result)
}

/// Rounds to a format with these widths, which has no denormals unless its exponent is the type's own.
pub(super) fn reduce_precision(
    ty: ElementType,
    x: Expr,
    exponent_bits: u32,
    mantissa_bits: u32,
) -> Expr {
    let format = NarrowFloat::of(ty);
    let own = format.map_or(x.by_width((8, 23), (11, 52)), |format| {
        (format.exponent_bits, format.mantissa_bits)
    });
    let mut magnitude = x.abs();
    if mantissa_bits < own.1 {
        let dropped = own.1 - mantissa_bits;
        let code = to_code(ty, magnitude);
        let code =
            (code + ((1i64 << (dropped - 1)) - 1) + ((code >> dropped) & 1)) & (-1i64 << dropped);
        magnitude = from_code(ty, code);
        if let Some(format) = format {
            magnitude = magnitude.unless(code.gt(i64::from(format.max_code())), f64::INFINITY);
        }
    }
    if exponent_bits < own.0 {
        let bias = (1 << (exponent_bits - 1)) - 1;
        magnitude = magnitude
            .unless(magnitude.ge(power_of_two(bias + 1)), f64::INFINITY)
            .unless(magnitude.lt(power_of_two(1 - bias)), 0.0);
    }
    rounded(ty, magnitude | x.sign_bit()).unless(x.is_nan(), x)
}
