//! Operations on real floats.

use super::narrow_float::{decode, encode, round};
use crate::hlo::{BinaryOp, UnaryOp};
use crate::literal::{NarrowFloat, Specials};
use crate::lower::math::{self, Expr};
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
        UnaryOp::Expm1 => math::expm1(x),
        UnaryOp::Floor => x.floor(),
        UnaryOp::Imag => x.constant(0.0),
        UnaryOp::Log => math::log(x),
        UnaryOp::Log1p => math::log1p(x),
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
    let result = match op {
        BinaryOp::Maximum => return a.maximum(b),
        BinaryOp::Minimum => return a.minimum(b),
        BinaryOp::Add => a + b,
        BinaryOp::Atan2 => math::atan2(a, b),
        BinaryOp::Divide => a / b,
        BinaryOp::Multiply => a * b,
        BinaryOp::Power => math::pow(a, b),
        BinaryOp::Remainder => math::remainder(a, b),
        BinaryOp::Subtract => a - b,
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
    let kept = (exponent_bits, mantissa_bits);
    let reduced = match NarrowFloat::of(ty) {
        Some(format) if format.specials == Specials::Ieee => {
            let own = (format.exponent_bits, format.mantissa_bits);
            decode(format, reduce_code(encode(format, x), own, kept))
        }
        _ => rounded(ty, reduce_code(x.bits(), x.by_width((8, 23), (11, 52)), kept).as_float()),
    };
    reduced.unless(x.is_nan(), x)
}

/// `own` and `kept` are widths of the exponent and of the mantissa.
fn reduce_code(mut code: Expr, own: (u32, u32), kept: (u32, u32)) -> Expr {
    if kept.1 < own.1 {
        let dropped = own.1 - kept.1;
        let below_half = (1i64 << (dropped - 1)) - 1;
        code = (code + below_half + ((code >> dropped) & 1)) & (-1i64 << dropped);
    }
    if kept.0 < own.0 {
        let bias = |bits: u32| (1i64 << bits.saturating_sub(1)) - 1;
        let infinity = ((1i64 << own.0) - 1) << own.1;
        let (sign, exponent) = (code & (1i64 << (own.0 + own.1)), code & infinity);
        code = code
            .unless(exponent.gt((bias(own.0) + bias(kept.0)) << own.1), sign | infinity)
            .unless(exponent.le((bias(own.0) - bias(kept.0)) << own.1), sign);
    }
    code
}
