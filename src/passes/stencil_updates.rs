//! Builds a new array where an update would replace nearly all of one that is still being read.
//!
//! Such an update, as of a grid's interior from its neighbours, is computed into a temporary array
//! and then moved. Joined to the old edges, it takes one pass.

use super::PassOptions;
use super::rewriter::rewrite_computation;
use super::simplify::frame;
use crate::error::Result;
use crate::hlo::{HloModule, Instruction, Op};

/// Each dimension with edges adds loop nests to compile.
const MAX_RANK: usize = 4;

pub(super) fn run(module: &mut HloModule, options: &PassOptions<'_>) -> Result<bool> {
    let thresholds = &options.machine.thresholds;
    let mut changed = false;
    for id in super::kernel_computations(module) {
        let computation = &module[id];
        let uses = computation.use_counts();
        let is_chosen = |instruction: &Instruction| {
            let (Op::DynamicUpdateSlice, [array, update, ..]) =
                (&instruction.op, &instruction.operands[..])
            else {
                return false;
            };
            let [whole, part] = [array, update].map(|&id| computation[id].array().element_count());
            uses[array.index()] > 1
                && uses[update.index()] == 1
                && computation[*update].op.is_elementwise()
                && part >= thresholds.stencil_elements.max(whole - whole / 4)
                && instruction.array().rank() <= MAX_RANK
        };
        let chosen: Vec<_> = computation.instructions.iter().map(is_chosen).collect();
        if chosen.contains(&true) {
            let mut chosen = chosen.into_iter();
            changed |= rewrite_computation(module, id, |r, instruction| {
                Ok(chosen.next().filter(|&is_chosen| is_chosen).and_then(|_| frame(r, instruction)))
            })?;
        }
    }
    Ok(changed)
}
