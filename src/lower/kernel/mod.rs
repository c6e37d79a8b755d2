//! Makes a function of each kernel, and of each group of tiles. Equal ones share a function.

mod streaming;
mod tiles;

use rustc_hash::FxHashMap;

use super::nest::{self, Operand, RowRange, Settings, Tiling};
use super::table::load_pointer;
use crate::context::Machine;
use crate::native::{Access, Emitter, FunctionId, FunctionKind, Program, Value};
use crate::plan::kernel::Kernel;
use crate::plan::{FunctionPlan, Place, Stage, Step, ValueId};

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
                streaming::outputs(plan, step, &values, &settings.machine.thresholds)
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

    /// The input that the stage's only output is stored over.
    fn overwritten_input(&self, stage: &StageSignature<'_>) -> Option<usize> {
        let &[output] = &stage.outputs[..] else { return None };
        let is_written = |input: &Option<(usize, bool)>| input.is_some_and(|(_, written)| written);
        stage
            .inputs
            .iter()
            .position(is_written)
            .filter(|_| self.arrays[output].1 == Residence::Memory)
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
            let overwritten = self.overwritten_input(stage);
            for (nest, tiling) in stage.kernel.nests.iter().zip(tilings) {
                let changes = overwritten
                    .and_then(|input| nest::without_kept_rows(settings, nest, tiling, input));
                let (nest, tiling) = changes.as_ref().map_or((nest, tiling), |(n, t)| (n, t));
                nest::emit_loops(e, settings, nest, tiling, rows, &inputs, &mut outputs);
            }
        }
    }
}
