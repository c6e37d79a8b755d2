//! Removes optimization barriers, once nothing is left that would merge work across them.

use super::PassOptions;
use super::rewriter::rewrite;
use crate::error::Result;
use crate::hlo::{HloModule, Op};

pub(super) fn run(module: &mut HloModule, _: &PassOptions<'_>) -> Result<bool> {
    rewrite(
        module,
        |instruction| instruction.op == Op::OptimizationBarrier,
        |r, instruction| {
            Ok(match (&instruction.op, &instruction.operands[..]) {
                (Op::OptimizationBarrier, &[operand]) => Some(operand),
                (Op::GetTupleElement(index), &[tuple]) => Some(r.element(tuple, *index)),
                _ => None,
            })
        },
    )
}
