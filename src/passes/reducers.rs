//! Recognizes the reducers whose elements may be combined in any order.

use crate::hlo::{BinaryOp, Computation, Op};
use crate::literal::ArrayLiteral;
use crate::shape::ElementType;

/// The operation, if the reducer is just that on its two parameters and has an identity.
pub(crate) fn commutative_operation(reducer: &Computation) -> Option<BinaryOp> {
    use BinaryOp::{Add, And, Maximum, Minimum, Multiply, Or, Xor};
    let root = &reducer[reducer.root];
    let (Op::Binary(op), &[a, b]) = (&root.op, &reducer.parameters[..]) else { return None };
    let ty = root.array().element_type();
    let has_identity = match op {
        // Most narrow floats lack an infinity or a negative zero, and a complex 1 changes infinities.
        _ if ty.is_float() && ty.bits() < 16 => false,
        Add | And | Or | Xor => true,
        Multiply | Maximum | Minimum => !ty.is_complex(),
        _ => false,
    };
    (has_identity && (root.operands[..] == [a, b] || root.operands[..] == [b, a])).then_some(*op)
}

/// The scalar that changes nothing under an operation that [`commutative_operation`] accepts.
pub(crate) fn identity_of(op: BinaryOp, ty: ElementType) -> ArrayLiteral {
    let value = match op {
        BinaryOp::Add if ty.is_complex() => {
            let part = ArrayLiteral::scalar_from_f64(ty.real_type(), -0.0);
            return ArrayLiteral::from_element(ty, &part.bytes().repeat(2));
        }
        BinaryOp::Maximum if ty == ElementType::Pred => 0.0,
        BinaryOp::Maximum => f64::NEG_INFINITY,
        BinaryOp::And if ty.is_signed_integer() => -1.0,
        BinaryOp::And | BinaryOp::Minimum => f64::INFINITY,
        BinaryOp::Multiply => 1.0,
        _ => -0.0,
    };
    ArrayLiteral::scalar_from_f64(ty, value)
}
