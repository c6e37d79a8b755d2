//! Has a conditional give the few elements of a result that is otherwise zeros.
//!
//! The gradient of a lookup in a branch is such a result, and is then added to a sum. Outside the
//! conditional, [`sparse_sums`](crate::passes::sparse_sums) can do that in place:
//!
//! ```text
//! if p { update(zeros, row, i) } else { zeros }   =>   update(zeros, if p { row, i } else { 0, 0 })
//! ```

use super::loops::result_at;
use crate::hlo::{BinaryOp, ComputationId, Instruction, InstructionId as Id, Op};
use crate::passes::commutative_operation;
use crate::passes::positive_zeros::is_zeros;
use crate::passes::rewriter::Rewriter;
use crate::passes::sparse_sums::{has_plain_zeros, is_few};
use crate::shape::Shape;

pub(super) fn lift(r: &mut Rewriter<'_>, conditional: &Instruction) -> Option<Id> {
    let Op::Conditional { branches } = &conditional.op else { return None };
    let count = conditional.shape.as_tuple()?.len();
    let (index, update) =
        (0..count).find_map(|index| Some((index, Update::of(r, branches, index)?)))?;
    r.state().shared.copying.spend(branches.iter().map(|&branch| r.module[branch].len()).sum())?;

    // The new results are the old ones but this, and then the operands of the update.
    let mut new_branches = branches.clone();
    for (branch, &argument) in new_branches.iter_mut().zip(&conditional.operands[1..]) {
        let (old, shape) = (*branch, r[argument].shape.clone());
        *branch = r.computation(&r.module[old].name.clone(), &[shape], |r, parameters| {
            let new_ids = r.inline_except(old, parameters, |_, _, _| None);
            let mut results = r.elements(new_ids[r.module[old].root.index()]);
            results.remove(index);
            let own = r.module[old][result_at(&r.module[old], index)].clone();
            if own.op == update.op {
                results.extend(own.operands[1..].iter().map(|id| new_ids[id.index()]));
            } else {
                results.extend(update.given.iter().map(|shape| zeros(r, shape)));
            }
            r.tuple(&results)
        });
    }
    let shape = r.module[new_branches[0]].result_shape().clone();
    let lifted = r.add(Op::Conditional { branches: new_branches }, &conditional.operands, shape);
    let (mut results, shape) = (r.elements(lifted), &conditional.shape.as_tuple()?[index]);
    let mut operands = vec![zeros(r, shape)];
    operands.extend(results.drain(count - 1..));
    results.insert(index, r.add(update.op, &operands, shape.clone()));
    Some(r.tuple(&results))
}

fn zeros(r: &mut Rewriter<'_>, shape: &Shape) -> Id {
    let array = shape.expect_array();
    r.full(array.element_type(), array.dims(), 0.0)
}

/// An operation that puts a few elements into zeros, and leaves them zeros if all that it is given is zero.
#[derive(PartialEq)]
struct Update {
    op: Op,
    /// The shapes of its operands after the zeros.
    given: Vec<Shape>,
}

impl Update {
    /// The update that is this result of each branch, except in those where the result is just zeros.
    fn of(r: &Rewriter<'_>, branches: &[ComputationId], index: usize) -> Option<Self> {
        let mut common = None;
        for branch in branches.iter().map(|&branch| &r.module[branch]) {
            let id = result_at(branch, index);
            let Instruction { op, operands, shape, .. } = &branch[id];
            let array = shape.as_array().filter(|array| has_plain_zeros(array.element_type()))?;
            if is_zeros(&branch.instructions, id) {
                continue;
            }
            let elements = match op {
                Op::DynamicUpdateSlice => operands[1],
                Op::Scatter { combiner, .. }
                    if commutative_operation(&r.module[*combiner]) == Some(BinaryOp::Add) =>
                {
                    operands[2]
                }
                _ => return None,
            };
            let is_sparse = array.byte_size() >= r.state().shared.thresholds.sparse_sum_bytes
                && is_zeros(&branch.instructions, operands[0])
                && is_few(branch[elements].array(), array);
            let given = operands[1..].iter().map(|&id| branch[id].shape.clone()).collect();
            let own = Self { op: op.clone(), given };
            if !is_sparse || common.as_ref().is_some_and(|common| *common != own) {
                return None;
            }
            common = Some(own);
        }
        common
    }
}
