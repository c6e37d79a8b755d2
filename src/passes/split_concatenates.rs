//! Turns a concatenation of very many arrays into updates in place by groups of them.
//!
//! One kernel for them all would take more than linear time to compile.

use super::PassOptions;
use super::rewriter::rewrite;
use crate::error::Result;
use crate::hlo::{HloModule, Instruction, Op};
use crate::shape::ElementType;

const MAX_OPERANDS: usize = 64;
const GROUP: usize = 16;
/// Each group of columns is a pass over all rows, so there should be few.
const COLUMN_GROUP: usize = 128;

pub(super) fn run(module: &mut HloModule, options: &PassOptions<'_>) -> Result<bool> {
    let is_long = |instruction: &Instruction| {
        matches!(instruction.op, Op::Concatenate { .. })
            && instruction.operands.len() > MAX_OPERANDS
    };
    rewrite(module, is_long, |r, instruction| {
        let (Op::Concatenate { dimension }, true) = (&instruction.op, is_long(instruction)) else {
            return Ok(None);
        };
        let (shape, operands) = (instruction.array(), &instruction.operands);
        let rows: usize = shape.dims()[..*dimension].iter().product();
        let most = if rows >= options.machine.thresholds.few_rows { COLUMN_GROUP } else { GROUP };
        if operands.len() <= most {
            return Ok(None);
        }
        let mut groups = operands.chunks(operands.len().div_ceil(operands.len().div_ceil(most)));

        let first = r.concatenate(groups.next().expect("there are operands"), *dimension);
        let mut filled = r.dims(first)[*dimension];
        let (filler, rest) =
            (r.scalar(shape.element_type(), 1.0), shape.dims()[*dimension] - filled);
        let mut whole = r.pad_along(first, filler, *dimension, 0, rest as i64);
        let mut starts = vec![r.scalar_bits(ElementType::S64, 0); shape.rank()];
        for group in groups {
            let part = r.concatenate(group, *dimension);
            starts[*dimension] = r.scalar_bits(ElementType::S64, filled as u64);
            filled += r.dims(part)[*dimension];
            whole = r.dynamic_update_slice(whole, part, &starts);
        }
        Ok(Some(whole))
    })
}
