//! Chooses the constants that stay in registers through an innermost loop.
//!
//! Any constant can be a memory operand, but a polynomial is then limited by loads rather than by
//! arithmetic. So the most used ones get whatever registers the loop's own values leave free.

use std::cmp::Reverse;

use cranelift_codegen::ir::{Block, Value};
use rustc_hash::{FxHashMap, FxHashSet};

use super::analysis::{Analysis, is_in_vector_register};
use crate::native::function::{Backend, Function};

/// Registers left for the values that selection adds.
const TEMPORARIES: usize = 2;

/// `last` is the loop's last block.
pub(super) fn resident_constants(
    function: &Function,
    analysis: &Analysis,
    last: Block,
) -> Vec<Value> {
    let ir = &function.ir;
    let head = analysis.blocks[last].loop_head;
    let mut uses = FxHashMap::<Value, usize>::default();
    let mut invariants = FxHashSet::default();
    let mut live = FxHashSet::default();
    let mut pressure = 0;
    let previous = |&block: &Block| ir.layout.prev_block(block).filter(|_| Some(block) != head);
    for block in std::iter::successors(Some(last), previous).filter(|&b| !ir.layout.is_cold(b)) {
        for inst in ir.layout.block_insts(block).rev() {
            for result in ir.dfg.inst_results(inst) {
                live.remove(result);
            }
            for value in ir.dfg.inst_values(inst).map(|value| analysis.source(value)) {
                if !is_in_vector_register(ir.dfg.value_type(value)) {
                    continue;
                } else if function.is_constant(value) {
                    *uses.entry(value).or_default() += 1;
                } else if analysis.is_in_same_loop(value, inst) {
                    live.insert(value);
                } else {
                    invariants.insert(value);
                }
            }
            pressure = pressure.max(live.len());
        }
        for parameter in ir.dfg.block_params(block) {
            live.remove(parameter);
        }
    }
    let registers: usize = if function.backend == Backend::Avx512 { 32 } else { 16 };
    let mut constants: Vec<_> = uses.keys().copied().collect();
    constants.sort_unstable_by_key(|value| (Reverse(uses[value]), *value));
    constants.truncate(registers.saturating_sub(pressure + invariants.len() + TEMPORARIES));
    constants
}
