//! Choosing the numbers that an executable's `rng` draws.

use std::hash::BuildHasher;
use std::sync::atomic::{AtomicU64, Ordering};

use rustc_hash::FxBuildHasher;

use crate::context::CompileOptions;
use crate::hlo::{HloModule, Instruction, Op, RngSeed};

/// Gives a module that draws random numbers its seed: the one in `options`, else the one that it
/// brought from a snapshot, else a new one.
///
/// A new seed comes from the module and from how many the process has made. So no two executables
/// share one, and yet a program that is run again gets the same ones.
pub(crate) fn choose_rng_seed(module: &mut HloModule, options: &CompileOptions) {
    static SEEDS_MADE: AtomicU64 = AtomicU64::new(0);
    if !instructions(module).any(|instruction| matches!(instruction.op, Op::Rng(_))) {
        return;
    }
    let key = match options.rng_seed() {
        Some(key) => key,
        None if module.rng_seed.is_some() => return,
        None => fingerprint(module).wrapping_add(SEEDS_MADE.fetch_add(1, Ordering::Relaxed)),
    };
    module.rng_seed = Some(RngSeed { key, skipped: 0 });
}

fn instructions(module: &HloModule) -> impl Iterator<Item = &Instruction> {
    module.post_order().into_iter().flat_map(|id| &module[id].instructions)
}

/// Tells modules apart. It ignores the order of instructions, which a file need not keep.
fn fingerprint(module: &HloModule) -> u64 {
    let mut sum = FxBuildHasher.hash_one(module.name());
    for Instruction { op, shape, .. } in instructions(module) {
        let arrays =
            Vec::from_iter(shape.leaves().map(|array| (array.element_type(), array.dims())));
        let values = match op {
            Op::Constant(value) => value.leaves().iter().map(|array| array.bytes()).collect(),
            _ => Vec::new(),
        };
        sum = sum.wrapping_add(FxBuildHasher.hash_one((op.opcode(), arrays, values)));
    }
    sum
}
