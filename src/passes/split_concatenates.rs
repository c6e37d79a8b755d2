//! Turns a concatenation of very many arrays into updates in place by small groups of them.
//!
//! One kernel for them all would take more than linear time to compile.

use super::PassOptions;
use super::rewriter::rewrite;
use crate::error::Result;
use crate::hlo::{HloModule, Instruction, Op};
use crate::shape::ElementType;

const MAX_OPERANDS: usize = 64;
const GROUP: usize = 16;

pub(super) fn run(module: &mut HloModule, _: &PassOptions<'_>) -> Result<bool> {
    let is_long = |instruction: &Instruction| {
        matches!(instruction.op, Op::Concatenate { .. })
            && instruction.operands.len() > MAX_OPERANDS
    };
    rewrite(module, is_long, |r, instruction| {
        let (Op::Concatenate { dimension }, true) = (&instruction.op, is_long(instruction)) else {
            return Ok(None);
        };
        let shape = instruction.array();
        let mut whole = r.full(shape.element_type(), shape.dims(), 1.0);
        let mut starts = vec![r.scalar_bits(ElementType::S64, 0); shape.rank()];
        let mut filled = 0;
        for group in instruction.operands.chunks(GROUP) {
            let part = r.concatenate(group, *dimension);
            starts[*dimension] = r.scalar_bits(ElementType::S64, filled as u64);
            filled += r.dims(part)[*dimension];
            whole = r.dynamic_update_slice(whole, part, &starts);
        }
        Ok(Some(whole))
    })
}
