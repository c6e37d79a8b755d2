//! Computations of scalars, as reducers, combiners and comparators usually are.

use super::rewriter::Rewriter;
use crate::hlo::{BinaryOp, Computation, ComputationId, InstructionId as Id, Op, Operands};
use crate::shape::Shape;

/// Whether there are only parameters, constants and elementwise operations, all of scalars, and
/// perhaps a tuple at the root.
pub(super) fn is_plain(computation: &Computation) -> bool {
    computation.iter().all(|(id, instruction)| match &instruction.op {
        Op::Tuple => id == computation.root,
        op => {
            (matches!(op, Op::Parameter(_) | Op::Constant(_)) || op.is_elementwise())
                && instruction.shape.as_array().is_some_and(|array| array.rank() == 0)
        }
    })
}

/// The operation, if the computation only applies it to its two parameters, in either order.
pub(super) fn as_binary(computation: &Computation) -> Option<BinaryOp> {
    let root = &computation[computation.root];
    let (&Op::Binary(op), &[first, second]) = (&root.op, &computation.parameters[..]) else {
        return None;
    };
    let takes_both = root.operands[..] == [first, second] || root.operands[..] == [second, first];
    (takes_both && computation.len() == 3).then_some(op)
}

/// Applies a [plain](is_plain) computation to each element of arrays of one size.
pub(super) fn vectorize(r: &mut Rewriter<'_>, callee: ComputationId, arrays: &[Id]) -> Id {
    let dims = r.dims(arrays[0]);
    let mut new_ids: Vec<Id> = Vec::with_capacity(r.module[callee].len());
    for index in 0..r.module[callee].len() {
        let instruction = r.module[callee].instructions[index].clone();
        let operands: Operands =
            instruction.operands.iter().map(|id| new_ids[id.index()]).collect();
        new_ids.push(match instruction.op {
            Op::Parameter(number) => arrays[number],
            Op::Tuple => r.tuple(&operands),
            Op::Constant(_) => {
                let scalar = r.add_like(&instruction, &[]);
                r.broadcast(scalar, &dims, &[])
            }
            _ => {
                let shape = Shape::array(instruction.array().element_type(), &dims);
                r.add(instruction.op, &operands, shape)
            }
        });
    }
    new_ids[r.module[callee].root.index()]
}
