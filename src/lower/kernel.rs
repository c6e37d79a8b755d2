//! Makes a function of each kernel, and of each group of tiles. Equal ones share a function.

use rustc_hash::FxHashMap;

use super::nest::{self, NextTile, Operand, RowRange, Settings, Tiling};
use super::streaming;
use super::table::load_pointer;
use crate::context::{Machine, Thresholds};
use crate::native::{
    Access, Emitter, FunctionId, FunctionKind, IntCondition, Lane, Program, Value,
};
use crate::plan::kernel::{Kernel, Reading};
use crate::plan::{FunctionPlan, Place, Stage, Step, ValueId};

/// Enough chunks to balance the load. This may not depend on the number of threads.
const CHUNKS: usize = 32;

/// The most work in a chunk, where rows allow, since cancellation is polled between chunks.
const MOST_CHUNK_WORK: usize = 1 << 22;

const REGISTER_PARAMETERS: usize = 6;

/// Whether the step's loops end early, with wrong results, once the run is cancelled. It then
/// takes the address of that flag after its arrays.
pub(super) fn polls_cancellation(step: &Step, machine: &Machine) -> bool {
    let rows = step.rows().unwrap_or(1);
    let is_long = |stage: &Stage| stage.kernel.work / rows > machine.thresholds.polled_row_work;
    !machine.is_for_object_file && step.kernels().any(is_long)
}

/// How a function takes its arguments.
#[derive(Clone, Copy)]
pub(super) enum Convention {
    /// A pointer to each array.
    Pointers,
    /// A table of pointers.
    Table,
    /// A table, a first row that is a multiple of `chunk_rows`, and the row to stop before.
    Rows { rows: usize, chunk_rows: usize },
}

/// Everything that a function's code depends on.
#[derive(PartialEq, Eq, Hash)]
struct Signature<'p> {
    rows: Option<usize>,
    /// A power of two that divides the first row of every call.
    most_tile_rows: usize,
    polls_cancellation: bool,
    stages: Vec<StageSignature<'p>>,
    /// The size of each array, and where the stages find it.
    arrays: Vec<(usize, Residence)>,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Residence {
    Memory,
    /// One tile of it exists at a time, on the stack.
    Stack,
    /// The same, and each tile is then [streamed](streaming) to memory.
    Streamed,
}

#[derive(PartialEq, Eq, Hash)]
struct StageSignature<'p> {
    kernel: &'p Kernel,
    /// An array, and whether the stage also writes its memory.
    inputs: Vec<Option<(usize, bool)>>,
    outputs: Vec<usize>,
}

pub(super) struct KernelFunction {
    pub(super) id: FunctionId,
    pub(super) convention: Convention,
    /// The values whose pointers it takes.
    pub(super) arrays: Vec<ValueId>,
}

#[derive(Default)]
pub(super) struct KernelFunctions<'p> {
    functions: FxHashMap<Signature<'p>, (FunctionId, Convention)>,
}

impl<'p> KernelFunctions<'p> {
    /// With a `row_step`, it is called for a band, whose work is bounded.
    pub(super) fn function(
        &mut self,
        program: &mut Program,
        settings: Settings<'_>,
        plan: &FunctionPlan,
        step: &'p Step,
        row_step: Option<usize>,
    ) -> KernelFunction {
        let mut values = Vec::new();
        let mut numbers = FxHashMap::default();
        let mut number = |value: ValueId| {
            *numbers.entry(value).or_insert_with(|| {
                values.push(value);
                values.len() - 1
            })
        };
        let mut stages = Vec::new();
        for stage in step.kernels() {
            let is_written =
                |input| stage.outputs.iter().any(|&out| plan.shares_memory(input, out));
            let inputs =
                stage.inputs.iter().map(|input| input.map(|id| (number(id), is_written(id))));
            let inputs = inputs.collect();
            let outputs = stage.outputs.iter().copied().map(&mut number).collect();
            stages.push(StageSignature { kernel: &stage.kernel, inputs, outputs });
        }
        let is_tile = |id: ValueId| plan.values[id].place == Place::Stack;
        let streamed = match row_step {
            None if settings.machine.vector_bits > 128 => {
                streamed_outputs(plan, step, &values, &settings.machine.thresholds)
            }
            _ => Vec::new(),
        };
        let residence = |id: ValueId| match is_tile(id) {
            true => Residence::Stack,
            false if streamed.contains(&id) => Residence::Streamed,
            false => Residence::Memory,
        };
        let arrays = values.iter().map(|&id| (plan.values[id].bytes(), residence(id))).collect();
        let signature = Signature {
            rows: step.rows(),
            most_tile_rows: row_step.map_or(usize::MAX, |rows| 1 << rows.trailing_zeros()),
            polls_cancellation: row_step.is_none() && polls_cancellation(step, settings.machine),
            stages,
            arrays,
        };
        let entry = self.functions.entry(signature);
        let &mut (id, convention) = entry.or_insert_with_key(|s| s.define(program, settings));
        values.retain(|&id| !is_tile(id));
        KernelFunction { id, convention, arrays: values }
    }
}

/// The large arrays that a step writes whole and in order, if it touches more than caches hold.
fn streamed_outputs(
    plan: &FunctionPlan,
    step: &Step,
    arrays: &[ValueId],
    thresholds: &Thresholds,
) -> Vec<ValueId> {
    let bytes = |id: &ValueId| plan.values[*id].bytes();
    let (tiles, in_memory): (Vec<_>, Vec<_>) =
        arrays.iter().partition(|&&id| plan.values[id].place == Place::Stack);
    let traffic = in_memory.iter().map(bytes).fold(0, usize::saturating_add);
    let Some(rows) = step.rows().filter(|_| traffic >= thresholds.streamed_bytes) else {
        return Vec::new();
    };
    let mut streamed = Vec::new();
    for stage in
        step.kernels().filter(|stage| stage.kernel.has_whole_rows && !stage.updates_in_place)
    {
        // An array that overwrites another finds its lines in cache.
        let is_fresh = |id: ValueId| {
            in_memory.iter().all(|&other| other == id || !plan.shares_memory(other, id))
        };
        let is_large = |id: &ValueId| in_memory.contains(id) && bytes(id) >= traffic / 8;
        streamed.extend(stage.outputs.iter().filter(|&id| is_large(id) && is_fresh(*id)));
    }
    let row_bytes: usize = tiles.iter().chain(&streamed).map(|id| bytes(id) / rows).sum();
    if row_bytes > thresholds.tile_bytes.min(thresholds.stack_bytes) {
        streamed.clear();
    }
    streamed
}

impl Signature<'_> {
    fn has(&self, residence: Residence) -> bool {
        self.arrays.iter().any(|array| array.1 == residence)
    }

    fn define(&self, program: &mut Program, settings: Settings<'_>) -> (FunctionId, Convention) {
        let largest_bytes = self.arrays.iter().map(|array| array.0).max().unwrap_or(0);
        let tile = |nest| Tiling::choose(settings, nest, largest_bytes);
        let tilings: Vec<Vec<_>> =
            self.stages.iter().map(|stage| stage.kernel.nests.iter().map(tile).collect()).collect();
        let pointer_count = self.arrays.iter().filter(|array| array.1 != Residence::Stack).count()
            + usize::from(self.polls_cancellation);
        let (convention, tile_rows, parameters) = match self.rows {
            Some(rows) => {
                let (tile_rows, chunk_rows) =
                    self.divide(rows, &tilings, &settings.machine.thresholds);
                (Convention::Rows { rows, chunk_rows }, tile_rows.min(self.most_tile_rows), 3)
            }
            None if pointer_count <= REGISTER_PARAMETERS => {
                (Convention::Pointers, 0, pointer_count)
            }
            None => (Convention::Table, 0, 1),
        };
        let is_scalar =
            tilings.iter().flatten().all(Tiling::is_scalar) && !self.has(Residence::Streamed);
        let id = program.declare("kernel", parameters, false);
        let mut e =
            program.emitter(id, if is_scalar { FunctionKind::Narrow } else { FunctionKind::Wide });

        let mut slots = 0..;
        let mut next_pointer = |e: &mut Emitter| match convention {
            Convention::Pointers => e.parameter(slots.next().unwrap_or(0)),
            _ => load_pointer(e, 0, slots.next().unwrap_or(0)),
        };
        let (mut pointers, mut streams) = (Vec::new(), Vec::new());
        for (array, &(bytes, residence)) in self.arrays.iter().enumerate() {
            if residence == Residence::Streamed {
                streams.push((array, next_pointer(&mut e)));
            }
            pointers.push(match self.rows {
                Some(rows) if residence != Residence::Memory => {
                    e.stack_buffer(bytes / rows * tile_rows)
                }
                _ => next_pointer(&mut e),
            });
        }
        let cancellation_flag = self.polls_cancellation.then(|| next_pointer(&mut e));
        let settings = Settings { cancellation_flag, ..settings };
        match self.rows {
            None => self.emit_stages(&mut e, settings, &tilings, &pointers, None),
            Some(_) => self.emit_tiles(&mut e, settings, &tilings, &pointers, &streams, tile_rows),
        }
        e.finish(None);
        program.define(e);
        (id, convention)
    }

    /// The rows of a tile, which are a power of two, and those of a chunk, which are whole tiles.
    fn divide(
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
    fn next_tiles(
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
    fn emit_tiles(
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

    /// What an earlier stage wrote counts as read-only: each load of it depends on the reading
    /// stage's own row counter, so it cannot move out of that stage.
    fn emit_stages(
        &self,
        e: &mut Emitter,
        settings: Settings<'_>,
        tilings: &[Vec<Tiling>],
        pointers: &[Value],
        rows: Option<RowRange>,
    ) {
        let memory = |(array, is_written): (usize, bool)| {
            let access = if is_written { Access::Ordered } else { Access::ReadOnly };
            Operand::Memory { pointer: pointers[array], access }
        };
        for (stage, tilings) in self.stages.iter().zip(tilings) {
            let next_tiles = rows.map_or(Vec::new(), |rows| {
                self.next_tiles(stage, &settings.machine.thresholds, pointers, rows.alignment)
            });
            let settings = Settings { next_tiles: &next_tiles, ..settings };
            let absent = Operand::Registers(Vec::new());
            let inputs: Vec<_> =
                stage.inputs.iter().map(|input| input.map_or(absent.clone(), memory)).collect();
            let mut outputs: Vec<_> =
                stage.outputs.iter().map(|&array| memory((array, true))).collect();
            for (nest, tiling) in stage.kernel.nests.iter().zip(tilings) {
                nest::emit_loops(e, settings, nest, tiling, rows, &inputs, &mut outputs);
            }
        }
    }
}
