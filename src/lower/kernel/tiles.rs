//! Divides a kernel's rows into chunks for threads, and those into tiles that stay in cache.

use super::{Residence, Signature, StageSignature, streaming};
use crate::context::Thresholds;
use crate::lower::nest::{NextTile, RowRange, Settings, Tiling};
use crate::native::{Emitter, IntCondition, Lane, Value};
use crate::plan::kernel::Reading;

/// Enough chunks to balance the load. This may not depend on the number of threads.
const CHUNKS: usize = 32;

/// The most work in a chunk, where rows allow, since cancellation is polled between chunks.
const MOST_CHUNK_WORK: usize = 1 << 22;

impl Signature<'_> {
    /// The rows of a tile, which are a power of two, and those of a chunk, which are whole tiles.
    pub(super) fn divide(
        &self,
        rows: usize,
        tilings: &[Vec<Tiling>],
        thresholds: &Thresholds,
    ) -> (usize, usize) {
        let work =
            self.stages.iter().fold(0usize, |work, stage| work.saturating_add(stage.kernel.work));
        let mut preferred = 1;
        let by_rows = self.arrays_by_rows();
        for (stage, tilings) in self.stages.iter().zip(tilings) {
            let nests =
                stage.kernel.nests.iter().zip(tilings).filter(|_| stage.kernel.work >= work / 16);
            preferred =
                nests.map(|(nest, tiling)| tiling.preferred_rows(nest)).fold(preferred, usize::max);
        }
        let row_bytes = |filter: &dyn Fn(usize) -> bool| {
            let arrays = self.arrays.iter().enumerate().filter(|(array, _)| filter(*array));
            arrays.map(|(_, (bytes, _))| bytes / rows).sum::<usize>().max(1)
        };
        let round_down = |rows: usize| 1 << rows.max(1).ilog2();
        let preferred = preferred.next_power_of_two();
        let rows_for = |chunk_work: usize| chunk_work / work.div_ceil(rows);
        let balanced =
            (rows / CHUNKS).clamp(rows_for(thresholds.chunk_work), rows_for(MOST_CHUNK_WORK));
        let chunk_rows = match work < thresholds.parallel_work {
            true => rows.next_power_of_two(),
            false => round_down(balanced).max(preferred),
        };
        if !self.has_tiles() {
            return (chunk_rows, chunk_rows);
        }
        // Reads and streamed writes overlap only if they take turns often.
        let tile_bytes = thresholds.tile_bytes / if self.has(Residence::Streamed) { 8 } else { 1 };
        let cached = round_down(tile_bytes / row_bytes(&|array| by_rows[array]));
        let on_stack = round_down(
            thresholds.stack_bytes / row_bytes(&|array| self.arrays[array].1 != Residence::Memory),
        );
        (cached.max(preferred).min(on_stack).min(chunk_rows), chunk_rows)
    }

    /// For each array, whether a row of some stage touches only its own share of it.
    fn arrays_by_rows(&self) -> Vec<bool> {
        let mut by_rows = vec![false; self.arrays.len()];
        for stage in &self.stages {
            let inputs = stage.inputs.iter().zip(&stage.kernel.readings);
            let inputs = inputs.filter(|(_, reading)| **reading != Reading::Anywhere);
            for &array in
                inputs.filter_map(|(input, _)| Some(&input.as_ref()?.0)).chain(&stage.outputs)
            {
                by_rows[array] = true;
            }
        }
        by_rows
    }

    /// Whether there are several passes over the same rows, which are therefore taken a few at a time.
    fn has_tiles(&self) -> bool {
        self.stages.len() > 1
            || self.stages[0].kernel.stores_columns()
            || self.has(Residence::Streamed)
    }

    /// The large arrays whose next tile a stage has fetched, so that no stage waits for memory. That
    /// is left to one that computes for long, or that would itself meet a new line at every store.
    pub(super) fn next_tiles(
        &self,
        stage: &StageSignature<'_>,
        thresholds: &Thresholds,
        pointers: &[Value],
        tile_rows: usize,
    ) -> Vec<NextTile> {
        let (Some(rows), Some(&output)) = (self.rows, stage.outputs.first()) else {
            return Vec::new();
        };
        let (bytes, work) = (self.arrays[output].0, stage.kernel.work);
        let is_longest =
            self.stages.iter().all(|other| std::ptr::eq(other, stage) || other.kernel.work < work);
        let hides = self.stages.len() > 1 && work / bytes.max(1) >= thresholds.hiding_work;
        let fetches = is_longest && (hides || self.has(Residence::Streamed));
        if bytes < thresholds.prefetched_bytes || !(fetches || stage.kernel.stores_columns()) {
            return Vec::new();
        }
        let distance = (bytes / rows * tile_rows) as i64;
        let mut next_tiles = Vec::new();
        for (array, is_by_rows) in self.arrays_by_rows().into_iter().enumerate() {
            if is_by_rows && self.arrays[array] == (bytes, Residence::Memory) {
                next_tiles.push(NextTile { pointer: pointers[array], distance });
            }
        }
        next_tiles
    }

    /// `streams` has each streamed array's number, and its address in memory.
    pub(super) fn emit_tiles(
        &self,
        e: &mut Emitter,
        settings: Settings<'_>,
        tilings: &[Vec<Tiling>],
        pointers: &[Value],
        streams: &[(usize, Value)],
        tile_rows: usize,
    ) {
        let chunk = RowRange { begin: e.parameter(1), end: e.parameter(2), alignment: tile_rows };
        if !self.has_tiles() && !self.has(Residence::Stack) {
            return self.emit_stages(e, settings, tilings, pointers, Some(chunk));
        }
        let begin = e.begin_loop(&[chunk.begin])[0];
        let step = e.int(Lane::I64, 1, tile_rows as i64);
        let next = e.add(begin, step);
        let end = e.min_int(next, chunk.end, true);
        let bytes_of = |e: &mut Emitter, array: usize, rows: Value| {
            let row_bytes = self.arrays[array].0 / self.rows.unwrap_or(1);
            let row_bytes = e.int(Lane::I64, 1, row_bytes as i64);
            e.mul(rows, row_bytes)
        };
        // Kernels index whole arrays, so a tile's pointer is where its array would start.
        let mut origins = pointers.to_vec();
        for (array, origin) in origins.iter_mut().enumerate() {
            if self.arrays[array].1 != Residence::Memory {
                let skipped = bytes_of(e, array, begin);
                *origin = e.sub(*origin, skipped);
            }
        }
        self.emit_stages(e, settings, tilings, &origins, Some(RowRange { begin, end, ..chunk }));
        for &(array, in_memory) in streams {
            let count = e.sub(end, begin);
            let [skipped, bytes] = [begin, count].map(|rows| bytes_of(e, array, rows));
            let to = e.add(in_memory, skipped);
            streaming::copy(e, pointers[array], to, bytes);
        }
        let goes_on = e.compare_int(IntCondition::Lt, next, chunk.end);
        e.exit_unless(goes_on);
        e.end_loop(&[next]);
        if !streams.is_empty() {
            e.fence_stores();
        }
    }
}
