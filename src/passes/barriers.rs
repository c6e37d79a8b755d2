//! Removes optimization barriers, once nothing is left that would merge work across them.

use super::rewriter::rewrite;
use super::{PassOptions, dead_code, dead_state};
use crate::error::Result;
use crate::hlo::{HloModule, Op};

pub(super) fn run(module: &mut HloModule, options: &PassOptions<'_>) -> Result<bool> {
    let changed = rewrite(
        module,
        |instruction| instruction.op == Op::OptimizationBarrier,
        |r, instruction| {
            Ok(match (&instruction.op, &instruction.operands[..]) {
                (Op::OptimizationBarrier, &[operand]) => Some(operand),
                (Op::GetTupleElement(index), &[tuple]) => Some(r.element(tuple, *index)),
                _ => None,
            })
        },
    )?;
    // A barrier kept all of its operands alive.
    if changed {
        dead_state::run(module, options)?;
        dead_code::run(module, options)?;
    }
    Ok(changed)
}
