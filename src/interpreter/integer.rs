//! Arithmetic on integers and predicates, extended to 64 bits.

use super::number::{combine, update};
use crate::hlo::{BinaryOp, UnaryOp};
use crate::shape::ElementType;

/// The number that an extended element stands for.
pub(super) fn value(ty: ElementType, extended: i64) -> i128 {
    if ty == ElementType::U64 { (extended as u64).into() } else { extended.into() }
}

fn own_bits(ty: ElementType, extended: i64) -> u64 {
    extended as u64 & u64::MAX >> (64 - ty.bits())
}

pub(super) fn unary(op: UnaryOp, ty: ElementType, values: &mut [i64]) {
    match op {
        UnaryOp::Not if ty == ElementType::Pred => update(values, |x| x ^ 1),
        UnaryOp::Not => update(values, |x| !x),
        UnaryOp::Negate => update(values, i64::wrapping_neg),
        UnaryOp::Abs => update(values, |x| value(ty, x).abs() as i64),
        UnaryOp::Sign => update(values, |x| value(ty, x).signum() as i64),
        UnaryOp::PopulationCount => update(values, |x| own_bits(ty, x).count_ones().into()),
        UnaryOp::CountLeadingZeros => {
            update(values, |x| (own_bits(ty, x).leading_zeros() - (64 - ty.bits())).into());
        }
        UnaryOp::Real => {}
        UnaryOp::Imag => values.fill(0),
        _ => unreachable!("the verifier admits no {} of integers", op.name()),
    }
}

pub(super) fn binary(op: BinaryOp, ty: ElementType, left: &mut [i64], right: &[i64]) {
    let width = u64::from(ty.bits());
    let amount = |b| Some(own_bits(ty, b)).filter(|&amount| amount < width);
    match op {
        BinaryOp::Add => combine(left, right, i64::wrapping_add),
        BinaryOp::Subtract => combine(left, right, i64::wrapping_sub),
        BinaryOp::Multiply => combine(left, right, i64::wrapping_mul),
        BinaryOp::MultiplyHigh => {
            combine(left, right, |a, b| (value(ty, a).wrapping_mul(value(ty, b)) >> width) as i64)
        }
        BinaryOp::And => combine(left, right, |a, b| a & b),
        BinaryOp::Or => combine(left, right, |a, b| a | b),
        BinaryOp::Xor => combine(left, right, |a, b| a ^ b),
        BinaryOp::Maximum => combine(left, right, |a, b| value(ty, a).max(value(ty, b)) as i64),
        BinaryOp::Minimum => combine(left, right, |a, b| value(ty, a).min(value(ty, b)) as i64),
        BinaryOp::Divide => combine(left, right, |a, b| {
            value(ty, a).checked_div(value(ty, b)).map_or(-1, |quotient| quotient as i64)
        }),
        BinaryOp::Remainder => combine(left, right, |a, b| {
            value(ty, a).checked_rem(value(ty, b)).map_or(a, |remainder| remainder as i64)
        }),
        BinaryOp::Power => combine(left, right, |a, b| power(a, value(ty, b))),
        BinaryOp::ShiftLeft => combine(left, right, |a, b| amount(b).map_or(0, |by| a << by)),
        BinaryOp::ShiftRightLogical => {
            combine(left, right, |a, b| amount(b).map_or(0, |by| (own_bits(ty, a) >> by) as i64));
        }
        BinaryOp::ShiftRightArithmetic => combine(left, right, |a, b| {
            let signed = a << (64 - width) >> (64 - width);
            signed >> amount(b).unwrap_or(63)
        }),
        BinaryOp::Atan2 | BinaryOp::Complex => {
            unreachable!("the verifier admits no {} of integers", op.name())
        }
    }
}

/// A negative exponent gives the true quotient, truncated; that of zero is zero.
fn power(mut base: i64, exponent: i128) -> i64 {
    if exponent < 0 && base != 1 && base != -1 {
        return 0;
    }
    let mut exponent = exponent.unsigned_abs();
    let mut result = 1i64;
    while exponent != 0 {
        if exponent & 1 == 1 {
            result = result.wrapping_mul(base);
        }
        base = base.wrapping_mul(base);
        exponent >>= 1;
    }
    result
}

/// Rounds toward zero and saturates. A NaN gives zero.
pub(super) fn from_float(ty: ElementType, x: f64) -> i64 {
    let unused = 64 - ty.bits();
    match ty {
        ElementType::Pred => (x != 0.0).into(),
        _ if ty.is_signed_integer() => (x as i64).clamp(i64::MIN >> unused, i64::MAX >> unused),
        _ => (x as u64).min(u64::MAX >> unused) as i64,
    }
}

/// An `f64` that rounds to `target` as the integer itself would.
pub(super) fn to_float(ty: ElementType, extended: i64, target: ElementType) -> f64 {
    let exact = value(ty, extended);
    let magnitude = exact.unsigned_abs() as u64;
    // Folding the bits that an f64 lacks into its last one keeps a second rounding from seeing a tie.
    const LOST: u64 = (1 << 11) - 1;
    let inexact = target != ElementType::F64 && magnitude >> 53 != 0 && magnitude & LOST != 0;
    let magnitude = if inexact { magnitude & !LOST | (LOST + 1) } else { magnitude } as f64;
    if exact < 0 { -magnitude } else { magnitude }
}
