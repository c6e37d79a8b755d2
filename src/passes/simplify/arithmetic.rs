//! Identities that hold for every value, signed zeros and infinities included.

use super::ranges::{type_range, value_range};
use crate::hlo::{BinaryOp, Direction, InstructionId as Id, Op, UnaryOp};
use crate::literal::ArrayLiteral;
use crate::passes::rewriter::Rewriter;
use crate::shape::ElementType;

pub(super) fn unary(r: &mut Rewriter<'_>, op: UnaryOp, operand: Id) -> Option<Id> {
    use UnaryOp::*;
    let inner = &r[operand];
    match (op, &inner.op) {
        // This type has no sign, so negating loses the value.
        _ if r.element_type(operand) == ElementType::F8E8M0Fnu => None,
        (Negate, Op::Unary(Negate)) | (Not, Op::Unary(Not)) => Some(inner.operands[0]),
        (Abs, Op::Unary(Abs)) => Some(operand),
        (Real, Op::Binary(BinaryOp::Complex)) => Some(inner.operands[0]),
        (Imag, Op::Binary(BinaryOp::Complex)) => Some(inner.operands[1]),
        (Real, _) if !r.element_type(operand).is_complex() => Some(operand),
        _ => None,
    }
}

pub(super) fn binary(r: &mut Rewriter<'_>, op: BinaryOp, lhs: Id, rhs: Id) -> Option<Id> {
    use BinaryOp::*;
    let ty = r.element_type(lhs);
    if ty.is_complex() || ty == ElementType::F8E8M0Fnu {
        return None;
    }
    if r.uniform(rhs).is_some() {
        return match r.uniform_integer(rhs) {
            Some(constant) => integer_with_constant(r, op, lhs, rhs, constant),
            None => float_with_constant(r, op, lhs, r.uniform(rhs)?.real_at(0)?),
        };
    }
    let negated = |id: Id| (r[id].op == Op::Unary(UnaryOp::Negate)).then(|| r[id].operands[0]);
    match (op, negated(lhs), negated(rhs)) {
        (Add | Multiply | And | Or | Xor | Maximum | Minimum, ..) if r.uniform(lhs).is_some() => {
            Some(r.binary(op, rhs, lhs))
        }
        (And | Or | Maximum | Minimum, ..) if lhs == rhs => Some(lhs),
        (Subtract | Xor, ..) if lhs == rhs && ty.is_integer() => {
            Some(r.full(ty, &r.dims(lhs), 0.0))
        }
        (Add, _, Some(rhs)) => Some(r.binary(Subtract, lhs, rhs)),
        (Add, Some(lhs), _) => Some(r.binary(Subtract, rhs, lhs)),
        (Subtract, _, Some(rhs)) => Some(r.binary(Add, lhs, rhs)),
        _ => None,
    }
}

fn integer_with_constant(
    r: &mut Rewriter<'_>,
    op: BinaryOp,
    lhs: Id,
    rhs: Id,
    constant: i128,
) -> Option<Id> {
    use BinaryOp::*;
    let ty = r.element_type(lhs);
    let (least, greatest) = type_range(ty);
    let all_ones = if ty.is_signed_integer() { -1 } else { greatest };
    let is_shiftable = ty.is_unsigned_integer() && constant.count_ones() == 1;
    let with = |r: &mut Rewriter<'_>, op, lhs, constant: i128| {
        let constant = r.scalar_bits(ty, constant as u64);
        Some(r.binary(op, lhs, constant))
    };
    match (op, constant) {
        (Add | Subtract | Or | Xor | ShiftLeft | ShiftRightLogical | ShiftRightArithmetic, 0)
        | (Multiply | Divide | Power, 1) => Some(lhs),
        (Multiply | And, 0) => Some(rhs),
        (And, _) if constant == all_ones => Some(lhs),
        (Or, _) if constant == all_ones => Some(rhs),
        (Maximum, _) if constant == least => Some(lhs),
        (Minimum, _) if constant == greatest => Some(lhs),
        _ if ty == ElementType::Pred => None,
        (Power, 2) => Some(r.binary(Multiply, lhs, lhs)),
        (Subtract, _) => with(r, Add, lhs, -constant),
        (Add, _) if r[lhs].op == Op::Binary(Add) => {
            let earlier = r.uniform_integer(r[lhs].operands[1])?;
            with(r, Add, r[lhs].operands[0], earlier + constant)
        }
        (ShiftRightLogical, 1..64) => {
            let (least, greatest) = value_range(r, lhs);
            (least >= 0 && greatest >> constant == 0).then(|| r.full(ty, &r.dims(lhs), 0.0))
        }
        (Divide, _) if is_shiftable => {
            with(r, ShiftRightLogical, lhs, constant.trailing_zeros().into())
        }
        (Remainder, _) if is_shiftable => with(r, And, lhs, constant - 1),
        _ => None,
    }
}

fn float_with_constant(r: &mut Rewriter<'_>, op: BinaryOp, lhs: Id, constant: f64) -> Option<Id> {
    use BinaryOp::*;
    let is = |value: f64| constant.to_bits() == value.to_bits();
    match op {
        // Adding a positive zero is not an identity: it turns -0 into 0.
        Add if is(-0.0) => Some(lhs),
        Subtract if is(0.0) => Some(lhs),
        Multiply | Divide | Power if is(1.0) => Some(lhs),
        Maximum if is(f64::NEG_INFINITY) => Some(lhs),
        Minimum if is(f64::INFINITY) => Some(lhs),
        Power if is(2.0) => Some(r.binary(Multiply, lhs, lhs)),
        Power if is(-1.0) => {
            let one = r.scalar(r.element_type(lhs), 1.0);
            Some(r.binary(Divide, one, lhs))
        }
        Divide if constant.is_normal() && constant.to_bits() << 12 == 0 => {
            let reciprocal = ArrayLiteral::scalar_from_f64(r.element_type(lhs), 1.0 / constant);
            (reciprocal.real_at(0)? == 1.0 / constant).then(|| {
                let reciprocal = r.constant(reciprocal);
                r.binary(Multiply, lhs, reciprocal)
            })
        }
        _ => None,
    }
}

pub(super) fn compare(r: &mut Rewriter<'_>, direction: Direction, lhs: Id, rhs: Id) -> Option<Id> {
    use Direction::*;
    let ty = r.element_type(lhs);
    if ty.is_float() || ty.is_complex() {
        return None;
    }
    let (left, right) = (value_range(r, lhs), value_range(r, rhs));
    let (least, greatest) = if lhs == rhs { (0, 0) } else { (left.0 - right.1, left.1 - right.0) };
    let holds = |difference: i128| match direction {
        Eq => difference == 0,
        Ne => difference != 0,
        Lt => difference < 0,
        Le => difference <= 0,
        Gt => difference > 0,
        Ge => difference >= 0,
    };
    let outcome = holds(least);
    if holds(greatest) == outcome && holds(0.clamp(least, greatest)) == outcome {
        return Some(r.full(ElementType::Pred, &r.dims(lhs), f64::from(u8::from(outcome))));
    }
    // A test of a truth value, perhaps held in an integer, is that value or its opposite.
    let truth = if r[lhs].op == Op::Convert { r[lhs].operands[0] } else { lhs };
    (left == (0, 1) && right.0 == right.1 && r.element_type(truth) == ElementType::Pred)
        .then(|| if outcome { r.unary(UnaryOp::Not, truth) } else { truth })
}
