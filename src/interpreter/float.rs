//! Arithmetic on real floats, in `f64`.

use super::number::{combine, update};
use crate::hlo::{BinaryOp, UnaryOp};
use crate::literal::NarrowFloat;
use crate::shape::ElementType;

pub(super) fn unary(op: UnaryOp, values: &mut [f64]) {
    let function: fn(f64) -> f64 = match op {
        UnaryOp::Abs => return update(values, f64::abs),
        UnaryOp::Negate => return update(values, |x| -x),
        UnaryOp::Sqrt => return update(values, f64::sqrt),
        UnaryOp::Rsqrt => return update(values, |x| 1.0 / x.sqrt()),
        UnaryOp::Real => return,
        UnaryOp::Imag => |_| 0.0,
        UnaryOp::Acos => f64::acos,
        UnaryOp::Acosh => |x| if x < 1.0 { f64::NAN } else { libm::acosh(x) },
        UnaryOp::Asin => f64::asin,
        UnaryOp::Asinh => libm::asinh,
        UnaryOp::Atanh => libm::atanh,
        UnaryOp::Cbrt => libm::cbrt,
        UnaryOp::Ceil => f64::ceil,
        UnaryOp::Cos => f64::cos,
        UnaryOp::Cosh => f64::cosh,
        UnaryOp::Erf => libm::erf,
        UnaryOp::Exp => f64::exp,
        UnaryOp::Expm1 => f64::exp_m1,
        UnaryOp::Floor => f64::floor,
        UnaryOp::Log => f64::ln,
        UnaryOp::Log1p => f64::ln_1p,
        UnaryOp::Logistic => logistic,
        UnaryOp::RoundNearestAfz => f64::round,
        UnaryOp::RoundNearestEven => f64::round_ties_even,
        UnaryOp::Sign => |x| if x == 0.0 || x.is_nan() { x } else { x.signum() },
        UnaryOp::Sin => f64::sin,
        UnaryOp::Sinh => f64::sinh,
        UnaryOp::Tan => f64::tan,
        UnaryOp::Tanh => f64::tanh,
        UnaryOp::IsFinite
        | UnaryOp::CountLeadingZeros
        | UnaryOp::Not
        | UnaryOp::PopulationCount => {
            unreachable!("{} does not map floats to floats", op.name())
        }
    };
    update(values, function);
}

pub(super) fn binary(op: BinaryOp, left: &mut [f64], right: &[f64]) {
    match op {
        BinaryOp::Add => combine(left, right, |a, b| a + b),
        BinaryOp::Subtract => combine(left, right, |a, b| a - b),
        BinaryOp::Multiply => combine(left, right, |a, b| a * b),
        BinaryOp::Divide => combine(left, right, |a, b| a / b),
        BinaryOp::Remainder => combine(left, right, |a, b| a % b),
        BinaryOp::Power => combine(left, right, f64::powf),
        BinaryOp::Atan2 => combine(left, right, f64::atan2),
        BinaryOp::Maximum => combine(left, right, |a, b| {
            if a.is_nan() || a > b || a == b && a.is_sign_positive() { a } else { b }
        }),
        BinaryOp::Minimum => combine(left, right, |a, b| {
            if a.is_nan() || a < b || a == b && a.is_sign_negative() { a } else { b }
        }),
        _ => unreachable!("{} does not map floats to floats", op.name()),
    }
}

fn logistic(x: f64) -> f64 {
    let small = (-x.abs()).exp();
    (if x < 0.0 { small } else { 1.0 }) / (1.0 + small)
}

/// Rounds `x`, of type `ty`, to an IEEE format with the given widths and no denormals. A width
/// that is not less than the type's own changes nothing.
pub(super) fn reduce_precision(
    ty: ElementType,
    x: f64,
    exponent_bits: u32,
    mantissa_bits: u32,
) -> f64 {
    let (own_exponent_bits, own_mantissa_bits, own_bias) = match NarrowFloat::of(ty) {
        Some(format) => (format.exponent_bits, format.mantissa_bits, format.bias),
        None if ty == ElementType::F32 => (8, 23, 127),
        None => (11, 52, 1023),
    };
    if !x.is_finite() {
        return x;
    }
    let mut magnitude = x.abs();
    if mantissa_bits < own_mantissa_bits {
        let exponent = libm::ilogb(magnitude).max(1 - own_bias);
        let steps = libm::scalbn(magnitude, mantissa_bits as i32 - exponent);
        // With no mantissa, the bit that a tie makes even is the last of the biased exponent.
        let ties_down = mantissa_bits == 0 && steps == 1.5 && (exponent + own_bias) % 2 == 0;
        let rounded = if ties_down { 1.0 } else { steps.round_ties_even() };
        magnitude = libm::scalbn(rounded, exponent - mantissa_bits as i32);
    }
    if exponent_bits < own_exponent_bits {
        let bias = (1 << exponent_bits.saturating_sub(1)) - 1;
        if magnitude >= libm::scalbn(1.0, bias + 1) {
            magnitude = f64::INFINITY;
        } else if magnitude < libm::scalbn(1.0, 1 - bias) {
            magnitude = 0.0;
        }
    }
    magnitude.copysign(x)
}
