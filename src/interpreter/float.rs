//! Arithmetic on real floats, in `f64`.

use std::f64::consts::PI;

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
        UnaryOp::Exp2 => f64::exp2,
        UnaryOp::Expm1 => f64::exp_m1,
        UnaryOp::Floor => f64::floor,
        UnaryOp::Log => f64::ln,
        UnaryOp::Log1p => f64::ln_1p,
        UnaryOp::Log2 => f64::log2,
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

/// `a + b`, with its last bit set if it is inexact. Rounding that to a narrower type gives the same
/// as rounding the true sum.
pub(super) fn sum_rounded_to_odd(a: f64, b: f64) -> f64 {
    let sum = a + b;
    let lost = if a.abs() > b.abs() { b - (sum - a) } else { a - (sum - b) };
    if !sum.is_finite() || lost == 0.0 || sum.to_bits() & 1 == 1 {
        return sum;
    }
    if lost > 0.0 { sum.next_up() } else { sum.next_down() }
}

/// The derivative of the logarithm of the gamma function.
pub(super) fn digamma(x: f64) -> f64 {
    /// The one positive zero, and what rounding it lost.
    const ROOT: (f64, f64) = (1.461_632_144_968_362_2, 9.549_995_429_965_697e-17);
    const DIRECT_TERMS: u32 = 24;
    if x == 0.0 || x == f64::INFINITY {
        return if x == 0.0 { -1.0 / x } else { x };
    }
    if x < 0.0 {
        let offset = x - x.round();
        let cotangent = (PI * (0.5 - offset.abs())).sin() / (PI * offset).sin();
        return if offset == 0.0 { f64::NAN } else { digamma(1.0 - x) - PI * cotangent };
    }
    // The series for `digamma(x) - digamma(ROOT)`, in which every term is a multiple of the distance
    // between the two, so that nothing cancels.
    let distance = x - ROOT.0 - ROOT.1;
    let term = |k: u32| distance / (ROOT.0 + f64::from(k)) / (x + f64::from(k));
    // Its tail is the difference of `log(y) - 1 / (2 y) - p(1 / y^2)` at the shifted arguments.
    let [far, far_root] = [x, ROOT.0].map(|y| y + f64::from(DIRECT_TERMS));
    let (mut value, mut divided_difference) = (0.0, 0.0);
    for coefficient in [1.0 / 132.0, -1.0 / 240.0, 1.0 / 252.0, -1.0 / 120.0, 1.0 / 12.0] {
        value = value / (far_root * far_root) + coefficient;
        divided_difference = divided_difference / (far * far) + value;
    }
    let tail = term(DIRECT_TERMS) * (0.5 + (1.0 / far + 1.0 / far_root) * divided_difference);
    (0..DIRECT_TERMS).rfold(tail, |sum, k| sum + term(k)) + (distance / far_root).ln_1p()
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
