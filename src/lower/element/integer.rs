//! Operations on integers and predicates. None of them traps.

use crate::hlo::{BinaryOp, UnaryOp};
use crate::lower::math::Expr;
use crate::native::{Emitter, IntCondition, Value};
use crate::shape::ElementType;

/// The low `bits` of `x`, extended to the whole lane.
pub(super) fn extend(x: Expr, bits: u32, signed: bool) -> Expr {
    match x.width() - bits {
        0 => x,
        spare if signed => (x << spare).shr_signed(spare),
        _ => x & ((1i64 << bits) - 1),
    }
}

/// Wraps a lane around into the range of `ty`.
pub(super) fn wrap(ty: ElementType, x: Expr) -> Expr {
    extend(x, ty.bits(), ty.is_signed_integer())
}

/// The bits of an element of `ty`, extended as if it had this signedness.
fn reinterpret(ty: ElementType, x: Expr, signed: bool) -> Expr {
    if ty.is_signed_integer() == signed { x } else { extend(x, ty.bits(), signed) }
}

pub(super) fn unary(op: UnaryOp, ty: ElementType, x: Expr) -> Expr {
    let result = match op {
        UnaryOp::Not if ty == ElementType::Pred => return !x,
        UnaryOp::Abs => x.abs(),
        UnaryOp::CountLeadingZeros => {
            reinterpret(ty, x, false).leading_zeros() - i64::from(x.width() - ty.bits())
        }
        UnaryOp::Negate => -x,
        UnaryOp::Not => !x,
        UnaryOp::PopulationCount => reinterpret(ty, x, false).popcount(),
        UnaryOp::Sign => return x.shr_signed(x.width() - 1).unless(x.gt(0), 1),
        _ => unreachable!("the verifier refuses {} of an integer", op.name()),
    };
    wrap(ty, result)
}

pub(super) fn binary<'a>(op: BinaryOp, ty: ElementType, a: Expr<'a>, b: Expr<'a>) -> Expr<'a> {
    if ty == ElementType::Pred {
        return match op {
            BinaryOp::And | BinaryOp::Minimum | BinaryOp::Multiply => a & b,
            BinaryOp::Or | BinaryOp::Maximum | BinaryOp::Add => a | b,
            BinaryOp::Xor => a ^ b,
            _ => unreachable!("the verifier refuses {} of predicates", op.name()),
        };
    }
    let signed = ty.is_signed_integer();
    let result = match op {
        BinaryOp::And => return a & b,
        BinaryOp::Or => return a | b,
        BinaryOp::Xor => return a ^ b,
        BinaryOp::Maximum => return a.with(b, |e, a, b| e.max_int(a, b, signed)),
        BinaryOp::Minimum => return a.with(b, |e, a, b| e.min_int(a, b, signed)),
        BinaryOp::Remainder => return divide(a, b, signed, Emitter::rem_int).unless(b.eq(0), a),
        BinaryOp::Add => a + b,
        BinaryOp::Divide => divide(a, b, signed, Emitter::div_int).unless(b.eq(0), -1),
        BinaryOp::Multiply => a * b,
        BinaryOp::MultiplyHigh if ty.bits() < a.width() => (a * b) >> ty.bits(),
        BinaryOp::MultiplyHigh => a.with(b, |e, a, b| e.mul_high(a, b, signed)),
        BinaryOp::Power => power(a, b, signed),
        BinaryOp::ShiftLeft => {
            shift(ty, b, |amount| a << amount, |amounts| a.with(amounts, Emitter::shl))
        }
        BinaryOp::ShiftRightArithmetic => {
            let a = reinterpret(ty, a, true);
            let limit = ty.bits() - 1;
            match b.known_int() {
                Some(amount) => a.shr_signed((amount as u64).min(limit.into()) as u32),
                None => {
                    let amounts = b.with(i64::from(limit), |e, a, b| e.min_int(a, b, false));
                    a.with(amounts, Emitter::shr_arithmetic)
                }
            }
        }
        BinaryOp::ShiftRightLogical => {
            let a = reinterpret(ty, a, false);
            shift(ty, b, |amount| a >> amount, |amounts| a.with(amounts, Emitter::shr_logical))
        }
        BinaryOp::Subtract => a - b,
        BinaryOp::Atan2 | BinaryOp::Complex => {
            unreachable!("the verifier refuses {} of integers", op.name())
        }
    };
    wrap(ty, result)
}

/// Divides by 1 in place of zero, and where the quotient would overflow.
fn divide<'a, V>(a: Expr<'a>, b: Expr<'a>, signed: bool, operation: V) -> Expr<'a>
where
    V: FnOnce(&mut Emitter, Value, Value, bool) -> Value,
{
    let divisor = match b.known_int() {
        Some(known) if known != 0 && known != -1 => b,
        _ if signed => b.unless(b.eq(0) | (b.eq(-1) & a.eq(i64::MIN >> (64 - a.width()))), 1),
        _ => b.unless(b.eq(0), 1),
    };
    a.with(divisor, |e, a, b| operation(e, a, b, signed))
}

/// A shift that gives zero for an amount that is negative, or not below the type's width.
fn shift<'a>(
    ty: ElementType,
    amounts: Expr<'a>,
    by_constant: impl FnOnce(u32) -> Expr<'a>,
    by_lanes: impl FnOnce(Expr<'a>) -> Expr<'a>,
) -> Expr<'a> {
    let bits = i64::from(ty.bits());
    match amounts.known_int() {
        Some(amount) if (0..bits).contains(&amount) => by_constant(amount as u32),
        Some(_) => amounts.constant(0),
        None => (amounts & -bits).eq(0).select(by_lanes(amounts & (bits - 1)), 0),
    }
}

/// Squares and multiplies. A negative power is zero, unless the base is 1 or -1.
fn power<'a>(base: Expr<'a>, exponent: Expr<'a>, signed: bool) -> Expr<'a> {
    let one = base.constant(1);
    if let Some(known @ 0..) = exponent.known_int() {
        let bits = (0..i64::BITS - known.leading_zeros()).rev();
        return bits.fold(one, |x, bit| if known >> bit & 1 == 1 { x * x * base } else { x * x });
    }
    let is_negative =
        exponent.compare_int(if signed { IntCondition::Lt } else { IntCondition::Below }, 0);
    let [product] = Expr::pure(
        "integer power",
        [base, exponent.unless(is_negative, exponent & 1)],
        |[base, exponent]| {
            let [product, ..] =
                Expr::repeat([base.constant(1), base, exponent], |[product, square, rest]| {
                    let product = product.unless((rest & 1).eq(1), product * square);
                    ([product, square * square, rest >> 1], (rest >> 1).ne(0))
                });
            [product]
        },
    );
    product.unless(is_negative & base.abs().ne(1), 0)
}
