//! The sizes at which the compiler changes from one form of code to another.
//!
//! No value of a threshold makes a result wrong, so an experiment or a test may set any. *Work*
//! counts arithmetic and memory accesses, in units of one addition of one element.

use std::hash::BuildHasher;
use std::ops::RangeInclusive;

use hlojit_runtime::Processor;
use rustc_hash::FxBuildHasher;

use crate::error::{Error, Result, bail, ensure};

/// Each entry is `name: value, the values that are allowed`.
macro_rules! thresholds {
    (|$processor:ident, $vector_bits:ident, $registers:ident, $pipelines:ident, $is_intel:ident|
     $($(#[$doc:meta])* $name:ident: $value:expr, $allowed:expr;)*) => {
        #[derive(Clone, Debug, PartialEq)]
        pub(crate) struct Thresholds {
            $($(#[$doc])* pub(crate) $name: usize,)*
        }

        impl Thresholds {
            pub(super) fn new($processor: Processor, $vector_bits: usize, $registers: usize, $pipelines: usize, $is_intel: bool) -> Self {
                Self { $($name: within($value, $allowed),)* }
            }

            fn entries(&mut self) -> Vec<(&'static str, &mut usize, RangeInclusive<usize>)> {
                vec![$((stringify!($name), &mut self.$name, $allowed),)*]
            }
        }
    };
}

thresholds! {
    |processor, vector_bits, registers, pipelines, is_intel|

    // Scalars or vectors.

    /// Elements. A larger array is in memory, since its scalars would only be spilled.
    register_elements: 16, 1..=32;
    /// Elements. The same, in a module whose loops seldom take their short arrays apart.
    piece_elements: 4, 1..=32;
    /// Elements. A loop or a conditional hands on no more in registers, for the same reason.
    carried_elements: 64, 0..=128;
    /// Elements. So many fill a vector or two, and are not taken apart between kernels.
    vector_elements: 8, 2..=32;
    /// Work. Less is cheaper as scalar code than a call to a kernel.
    scalar_work: 64, 1..=512;
    /// Elements. An index chooses among so few registers sooner than it reads memory.
    selected_elements: 4, 1..=16;
    /// Points. A nest with no more is unrolled, which makes every index a constant.
    unrolled_points: 64, 2..=256;

    // Calls and loops.

    /// Instructions. A smaller computation is always inlined, since fusion gains more than a call saves.
    called_size: 128, 1..=1 << 20;
    /// Instructions. A call must spare the compiler so many copies, to repay what it hides from the passes.
    called_saving: 1024, 1..=1 << 24;
    /// Trips. Unrolling a loop lets its steps fuse, but every copy has to be compiled.
    unrolled_trips: 8, 1..=32;
    /// Instructions. The most in all of those copies.
    unrolled_instructions: 512, 1..=4096;
    /// Instructions. Cranelift's time grows faster than a function's length, so longer code is split.
    function_size: 2500, 16..=1 << 16;

    /// Instructions of its kernels. A loop with no more is one wide function, where equal kernels compile twice.
    /// It may have a quarter as many scalar ones, which Cranelift selects better.
    wide_loop_size: 1024, 0..=4096;

    // Fusion.

    /// Work for an element. So little is repeated sooner than stored and loaded again.
    repeated_work: 3, 0..=3;
    /// Elements. Each slice of a larger array is computed where it is used, which takes more code.
    divided_elements: processor.caches.second_level / 16, 1..=1 << 20;
    /// Elements. Each slice of a smaller gather is picked where it is used, as the rows of a pivoted matrix are.
    picked_elements: 64, 1..=1024;
    /// Instructions. A larger fusion needs too many registers, and compiles slowly.
    fusion_size: 768, 2..=768;
    /// Elements. A smaller constant goes into its kernels, where known indices need no gather.
    fused_constant_elements: 64, 1..=1024;
    /// Elements. A smaller array is sooner updated in place than built anew around its update.
    stencil_elements: 4096, 1..=1 << 20;

    /// Bytes. A few elements are added to a larger array in place, which ends its fusions there.
    sparse_sum_bytes: processor.caches.first_level / 2, 1..=1 << 20;

    // Reductions.

    /// Elements. A row this long repays adding up the lanes, and a loop of its own.
    long_row: 128, 2..=1024;
    /// Elements. Each part of a split reduction reads so many, which is worth a thread's while.
    reduction_part_elements: 1 << 15, 1..=1 << 20;
    /// Elements. A part shrinks its input by at least this, so that reducing the parts costs little.
    reduction_part_length: 32, 2..=256;
    /// Rows. A product with a vector reads so many side by side, which prefetchers can follow.
    streamed_rows: 24, 4..=64;
    /// Elements. The `argmax` of a shorter row is quicker in one walk than in two across the lanes.
    argmax_length: 48, 2..=1024;
    /// Windows that hold each element. With so many, passes that share their parts are quicker.
    window_overlap: 12, 2..=256;
    /// Bytes. A smaller `all-reduce` sends everything to everyone, since a second exchange costs more.
    gathered_bytes: 64 << 10, 1..=1 << 24;

    // Products and factorizations.

    /// Multiplications. With fewer, calling the matrix routine costs more than it saves.
    routine_work: 4096, 1..=1 << 20;
    /// Multiplications. The same for each matrix of a batch.
    routine_matrix_work: 512, 1..=1 << 16;
    /// Multiplications. A kernel does fewer sooner than the routine, if its lanes run along the rows of a matrix.
    row_product_work: 1 << 15, 1..=1 << 20;
    /// Elements. A kernel applies so small a matrix to a long array sooner than the routine.
    tiny_matrix: 36, 0..=64;
    /// Vectors. So few, times a matrix of long rows, would leave most of the routine's lanes idle.
    few_vectors: 4, 1..=16;
    /// Bytes. The most that the arena grows by, for operands that are packed before a loop.
    packed_bytes: 6 << 20, 0..=1 << 30;
    /// Bytes. The same for matrices whose rows are padded. Larger ones wait for memory, however they are aligned.
    padded_bytes: processor.caches.second_level, 0..=1 << 24;
    /// Bytes. A loop's fixed matrix is kept transposed as well, if both forms stay in cache.
    transposed_weight_bytes: 2 * processor.caches.first_level, 0..=1 << 20;
    /// Terms. A longer sum runs well along the lanes, and needs no transposed matrix.
    transposed_weight_terms: 64, 1..=1024;
    /// Rows. A factorization of this order is generated code, whose size grows with the cube.
    generated_order: 5, 0..=8;
    /// Matrices. A batch of those becomes many small kernels, which fewer do not repay.
    generated_batch: 32, 2..=1024;

    /// Rows and columns. A smaller block of attention spends too much on packing and rescaling.
    attention_side: 128, 1..=1024;
    /// Scores. A block of attention has so many over all its heads, to keep threads busy.
    attention_block: 1 << 16, 1..=1 << 24;

    // Groups.

    /// Work. A kernel with less is one call, with no rows to tile or to share among threads.
    tiled_work: 1 << 15, 1..=1 << 24;
    /// Work. A row with no more lets a tile of rows stay in the nearest caches.
    row_work: processor.caches.first_level / 2, 1..=1 << 20;
    /// Rows. Fewer cannot keep threads evenly busy.
    few_rows: 32, 1..=256;
    /// Kernels. More in a tile's loop make its function slow to compile.
    tile_stages: 12, 1..=24;
    /// Bytes. A tile's rows, in all of its arrays, leave room in the first-level cache.
    tile_bytes: processor.caches.first_level / 4 * 3, 1..=96 << 10;
    /// Bytes. The most that a tile keeps on the stack, which is small on some systems' threads.
    stack_bytes: 96 << 10, 0..=96 << 10;
    /// Work. The most of one kernel that becomes straight code.
    unrolled_stage_work: 2048, 1..=1 << 14;
    /// Work. The most of a group of such kernels.
    unrolled_group_work: 6144, 1..=1 << 16;
    /// Instructions. What a call takes, with the registers that it makes the caller save.
    call_cost: 48, 0..=256;
    /// Bytes. Less than this stays in cache between products and kernels, without bands.
    band_traffic_bytes: 2 * processor.caches.second_level, 1..=2 << 20;
    /// Cycles for each of those bytes. Beside more, the traffic is a few percent of the time.
    band_cycles_per_byte: 5, 1..=1024;
    /// Bytes. What a step touches of a band leaves room in the second-level cache.
    band_bytes: processor.caches.second_level / 2, 1..=512 << 10;
    /// Bands. Fewer cannot keep threads evenly busy.
    few_bands: 16, 1..=64;
    /// Rows. A product spends too much on fetching its other operand for fewer at a time.
    band_rows: 32, 1..=256;

    // Memory.

    /// Elements. So many records fill vectors, and a shorter record seldom does.
    batch_length: 16, 3..=64;
    /// Elements. The columns of a record with no more are made together, and interleaved in registers.
    stacked_fields: 16, 1..=32;
    /// Channels. A convolution with fewer is quicker with its pixels along the lanes.
    lane_channels: (vector_bits / 16).max(16), 1..=256;
    /// Bytes. A shorter slice is copied, since that costs less than what a view hides from grouping.
    view_bytes: 1024, 1..=1 << 20;
    /// Bytes. A shorter copy in a loop costs less than finding its buffers through a table.
    swapped_bytes: 512, 1..=1 << 20;
    /// Bytes. A longer copy is a call.
    inline_copy_bytes: 128, 0..=1024;
    /// Bytes. A reduction or a transposition prefetches the rows of a larger array, which is not in cache already.
    prefetched_bytes: processor.caches.second_level / 2, 1..=1 << 20;
    /// Bytes. A kernel that touches more overflows the last cache, and so writes its results past it.
    streamed_bytes: 64 << 20, 1..=1 << 40;
    /// Work for a byte. A kernel with so much hides the fetching of its group's next tile.
    hiding_work: 4, 0..=64;

    // Threads. Chunks may not depend on their number.

    /// Work. Less is done before another thread could help.
    parallel_work: 1 << 18, 1..=1 << 24;
    /// Work. The least in a chunk, beside which handing it out costs little.
    chunk_work: 1 << 16, 1..=1 << 22;
    /// Work. A longer row polls for cancellation by itself.
    polled_row_work: 1 << 25, 1..=1 << 30;

    // Inner loops.

    /// Vectors. A core starts so many multiply-adds in a cycle, and each takes up to four cycles.
    pipelines: pipelines, 1..=4;
    /// Vectors. The most that an iteration of a small body keeps sums for: half of the registers.
    batch_vectors: registers / 2, 1..=16;
    /// Vectors. An iteration takes so many where they share loads: enough to span two cache lines.
    sharing_vectors: 1024 / vector_bits, 1..=4;
    /// Vectors. A longer row repays a copy of the body that brings its stores into line with the cache.
    aligned_row_vectors: 8, 2..=64;
    /// Bytes. To select a shorter row costs less than to guess wrongly whether it changes.
    kept_row_bytes: 128, 1..=4096;
    /// Work for a point. A larger body is not repeated for each vector of a transposition or a batch.
    repeated_body_work: 96, 1..=512;
    /// Work for a point. In a smaller body, Intel's divider takes longer over a root of f64 than all the rest.
    root_work: if is_intel { 64 } else { 0 }, 0..=512;
    /// Lanes. Fewer are loaded one by one, since a gather instruction runs from microcode on AMD's processors,
    /// and on Intel's until Sapphire Rapids, which is known here by its bf16 products.
    gather_lanes: if is_intel && processor.extensions.bf16_products { 4 } else { 16 }, 4..=32;
    /// Elements. A larger softmax avoids denormals, which cost only Intel processors dearly.
    softmax_elements: if is_intel { 128 } else { usize::MAX }, 1..=usize::MAX;
}

fn within(value: usize, allowed: RangeInclusive<usize>) -> usize {
    value.clamp(*allowed.start(), *allowed.end())
}

impl Thresholds {
    /// So many independent sums of products keep the pipelines busy.
    pub(crate) fn product_chains(&self) -> usize {
        4 * self.pipelines.next_power_of_two()
    }

    /// The same for plain sums, which wait for their loads too.
    pub(crate) fn sum_chains(&self) -> usize {
        self.product_chains() / 2
    }

    /// Applies settings such as `tiled_work=100,few_rows=2`. `random=SEED` draws every threshold.
    pub(super) fn set(&mut self, settings: &str) -> Result<()> {
        for setting in settings.split(',').map(str::trim).filter(|setting| !setting.is_empty()) {
            let Some((name, number)) = setting.split_once('=') else {
                bail!("`{setting}` is not of the form NAME=NUMBER");
            };
            let number = (number.trim().parse::<usize>())
                .map_err(|error| Error::invalid_argument(format!("`{setting}`: {error}")))?;
            match name.trim() {
                "random" => self.draw(number),
                name => self.set_one(name, number)?,
            }
        }
        Ok(())
    }

    fn set_one(&mut self, name: &str, number: usize) -> Result<()> {
        let Some((_, value, allowed)) = self.entries().into_iter().find(|entry| entry.0 == name)
        else {
            bail!("no threshold is called `{name}`");
        };
        ensure!(allowed.contains(&number), "`{name}` must be in {allowed:?}");
        *value = number;
        Ok(())
    }

    /// Keeps a quarter of the values. The others get a random number of bits, up to one more than
    /// they have, so that a small program takes the paths of a large one.
    fn draw(&mut self, seed: usize) {
        for (name, value, allowed) in self.entries() {
            let random =
                |purpose: u8| (FxBuildHasher.hash_one((seed, name, purpose)) >> 8) as usize;
            if random(0) % 4 > 0 {
                let bits = random(1) % ((*value).clamp(1, 1 << 40).ilog2() as usize + 3);
                *value = within(random(2) % (1 << bits), allowed);
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use hlojit_runtime::{Caches, InstructionSet};

    use super::*;

    fn thresholds(first_level: usize) -> Thresholds {
        let caches = Caches { first_level, second_level: 1 << 20 };
        let processor = Processor { caches, ..Processor::generic(InstructionSet::Avx2) };
        Thresholds::new(processor, 256, 16, 2, true)
    }

    #[test]
    fn tiles_follow_the_cache() {
        assert_eq!([32, 48].map(|size| thresholds(size << 10).tile_bytes), [24 << 10, 36 << 10]);
    }

    #[test]
    fn a_setting_changes_one_threshold_or_names_its_fault() {
        let mut changed = thresholds(1 << 15);
        changed.set("few_rows=2, tiled_work = 100").unwrap();
        assert_eq!(changed, Thresholds { few_rows: 2, tiled_work: 100, ..thresholds(1 << 15) });
        for (setting, cause) in
            [("rows=1", "`rows`"), ("few_rows", "NAME=NUMBER"), ("few_rows=0", "1..=256")]
        {
            assert!(changed.set(setting).unwrap_err().to_string().contains(cause), "{setting}");
        }
    }

    #[test]
    fn draws_reach_small_values() {
        let draw = |seed| {
            let mut drawn = thresholds(1 << 15);
            drawn.draw(seed);
            drawn.parallel_work.ilog2()
        };
        assert!(BTreeSet::from_iter((0..200).map(draw)).is_superset(&(0..=18).collect()));
    }
}
