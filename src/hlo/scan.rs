//! The attributes of `scan`.

use super::{BinaryOp, Computation, Op};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Scan {
    pub(crate) dimension: usize,
    /// How many of the last operands, and of the last results, are carried from step to step.
    pub(crate) carry_count: usize,
    pub(crate) is_reverse: bool,
    /// Whether the steps may be regrouped.
    pub(crate) is_associative: bool,
}

impl Scan {
    /// Whether so many steps must be grouped in blocks or as a tree. They can be if the body is a
    /// reducer: its inputs are like its carries, and its outputs are its carries.
    pub(crate) fn is_long_accumulation(&self, body: &Computation, length: usize) -> bool {
        let (root, count) = (&body[body.root], self.carry_count);
        let shapes: Vec<_> = body.parameter_shapes().collect();
        self.is_associative
            && root.op == Op::Tuple
            && [root.operands.len(), shapes.len()] == [2 * count; 2]
            && root.operands[..count] == root.operands[count..]
            && shapes[..count] == shapes[count..]
            && shapes.iter().all(|shape| shape.is_static())
            && length > body.longest_fold()
    }

    /// The operation, if this is a running sum, product, maximum or minimum that may be regrouped.
    pub(crate) fn running_operation(&self, body: &Computation) -> Option<BinaryOp> {
        let root = &body[body.root];
        let (Op::Tuple, &[output, carry], &[first, second]) =
            (&root.op, &root.operands[..], &body.parameters[..])
        else {
            return None;
        };
        let total = &body[carry];
        let Op::Binary(op) = total.op else { return None };
        let ty = total.array().element_type();
        let has_identity = match op {
            _ if ty.is_float() && ty.bits() < 16 => false,
            BinaryOp::Add => true,
            BinaryOp::Multiply | BinaryOp::Maximum | BinaryOp::Minimum => !ty.is_complex(),
            _ => false,
        };
        let is_whole_body = body.len() == 4
            && output == carry
            && (total.operands[..] == [first, second] || total.operands[..] == [second, first]);
        (self.is_associative && self.carry_count == 1 && is_whole_body && has_identity)
            .then_some(op)
    }
}
