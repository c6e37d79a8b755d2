//! Collects the steps of one computation, and joins kernels on the same rows into pipelines.

use rustc_hash::FxHashMap;

use super::kernel::{Draft, Kernel, Nest, Reading};
use super::steps::{Pipeline, Place, Stage, Step, ValueId, Values, for_each_step, read_counts};

/// A kernel with less work is one call, with no rows to tile or to share among threads.
const TILED_WORK: usize = 1 << 15;

/// The most registers to choose among by an index. A longer array is read from memory.
const SELECTED_ELEMENTS: usize = 4;

/// How many steps back a kernel may go to join a pipeline.
const JOINING_REACH: usize = 6;

/// A kernel with no more work than this for each element only slices a larger array that it reads.
const SLICING_WORK: usize = 32;

/// Keeps a pipeline's function short.
const MAX_STAGES: usize = 12;

/// The most bytes that a tile of a pipeline's intermediate values may take on the stack.
pub(crate) const TILE_BYTES: usize = 96 << 10;

/// The values of a kernel that is about to become a stage.
pub(super) struct Operands {
    pub(super) inputs: Vec<ValueId>,
    pub(super) outputs: Vec<ValueId>,
    pub(super) updates_in_place: bool,
}

#[derive(Clone, Copy, PartialEq)]
enum Writer {
    MovedAhead,
    StepItself,
}

#[derive(Default)]
pub(super) struct Block {
    steps: Vec<Step>,
    /// Small steps that go before the step at a position, so as not to part it from its next stages.
    moved_up: Vec<(usize, Step)>,
    /// For each value, the position of the step that last wrote it, or that its writer moved ahead of.
    written_at: FxHashMap<ValueId, (usize, Writer)>,
}

impl Block {
    pub(super) fn push(&mut self, step: Step) {
        let last = self.steps.len().saturating_sub(1);
        let mut can_pass = matches!(step, Step::Scalar(_)) && self.open_pipeline(last).is_some();
        step.for_each_read(|value| can_pass &= !self.is_written_by(value, last));
        let written = if can_pass {
            (last, Writer::MovedAhead)
        } else {
            (self.steps.len(), Writer::StepItself)
        };
        let mut note = |value| self.written_at.extend([(value, written)]);
        step.for_each_write(&mut note);
        match &step {
            Step::Loop(repeated) => repeated.carried_buffers.iter().copied().for_each(note),
            Step::Conditional(choice) => choice.result_buffers.iter().copied().for_each(note),
            _ => {}
        }
        if can_pass { self.moved_up.push((last, step)) } else { self.steps.push(step) }
    }

    fn is_written_by(&self, value: ValueId, position: usize) -> bool {
        self.written_at.get(&value) == Some(&(position, Writer::StepItself))
    }

    /// The pipeline at a position, if it can take further stages.
    fn open_pipeline(&self, position: usize) -> Option<&Pipeline> {
        let Step::Pipeline(pipeline) = self.steps.get(position)? else { return None };
        let is_open = pipeline.rows.is_some()
            && pipeline.stages.len() < MAX_STAGES
            && !pipeline.stages[0].updates_in_place
            && pipeline.stages[0].kernel.has_whole_rows;
        is_open.then_some(pipeline)
    }

    pub(super) fn push_scalar(&mut self, nest: Nest, operands: Operands, values: &mut Values) {
        let mut inputs = vec![None; operands.inputs.len()];
        for (input, is_indexed) in nest.loaded_inputs() {
            let value = inputs[input].get_or_insert(operands.inputs[input]);
            if is_indexed && values[*value].elements > SELECTED_ELEMENTS {
                *value = values.in_memory(*value);
            }
        }
        let Operands { outputs, updates_in_place, .. } = operands;
        self.push(Step::Scalar(Box::new(Stage {
            kernel: nest,
            inputs,
            outputs,
            updates_in_place,
        })));
    }

    pub(super) fn push_kernel(
        &mut self,
        draft: Draft<'_>,
        operands: Operands,
        values: &mut Values,
    ) {
        let joined = self
            .joinable(&operands)
            .find_map(|at| Some((at, self.joining(at, &draft, &operands, values)?)));
        let (position, kernel) = joined.unwrap_or_else(|| {
            let has_independent_rows = draft.has_independent_rows();
            let tiled = (draft.work >= TILED_WORK).then(|| draft.with_best_rows()).flatten();
            let rows = tiled.as_ref().map(|(rows, _)| *rows);
            self.steps.push(Step::Pipeline(Pipeline {
                rows,
                has_independent_rows,
                stages: Vec::new(),
            }));
            (self.steps.len() - 1, tiled.map_or_else(|| draft.without_rows(), |(_, kernel)| kernel))
        });
        let inputs = (operands.inputs.iter().zip(&kernel.readings))
            .map(|(&input, &reading)| (reading != Reading::Never).then(|| values.in_memory(input)))
            .collect();
        let Operands { outputs, updates_in_place, .. } = operands;
        self.written_at
            .extend(outputs.iter().map(|&output| (output, (position, Writer::StepItself))));
        if let Step::Pipeline(pipeline) = &mut self.steps[position] {
            pipeline.stages.push(Stage { kernel, inputs, outputs, updates_in_place });
        }
    }

    /// The recent positions, latest first, at which all of a kernel's inputs exist. A kernel has no
    /// side effect, and the copies that overwrite a loop's state come after all kernels.
    fn joinable(&self, operands: &Operands) -> impl Iterator<Item = usize> {
        let ready =
            operands.inputs.iter().filter_map(|input| Some(self.written_at.get(input)?.0)).max();
        let reach = if operands.updates_in_place { 0 } else { JOINING_REACH };
        (ready.unwrap_or(0)..self.steps.len()).rev().take(reach)
    }

    /// The kernel as a further stage of a pipeline, if it can be one and that saves traffic.
    fn joining(
        &self,
        position: usize,
        draft: &Draft<'_>,
        operands: &Operands,
        values: &Values,
    ) -> Option<Kernel> {
        let pipeline = self.open_pipeline(position)?;
        let is_handed_on = |input: &ValueId| self.is_written_by(*input, position);
        // Kernels on slices of one large array, such as stacked coordinates, usually meet later.
        let is_large = |input: &ValueId| values[*input].elements > draft.points();
        let is_shared = |input: &ValueId| {
            let reads_rows = |stage: &Stage| {
                let mut reads = stage.inputs.iter().zip(&stage.kernel.readings);
                reads.any(|(other, &reading)| {
                    *other == Some(*input) && (reading != Reading::Anywhere || is_large(input))
                })
            };
            is_handed_on(input) || pipeline.stages.iter().any(reads_rows)
        };
        if !operands.inputs.iter().any(is_shared) {
            return None;
        }
        let kernel = draft.with_rows(pipeline.rows?)?;
        let mut shares_rows = false;
        for (input, &reading) in operands.inputs.iter().zip(&kernel.readings) {
            match reading {
                Reading::Anywhere if is_handed_on(input) => return None,
                Reading::Never => {}
                Reading::Anywhere
                    if !is_large(input) || kernel.work > SLICING_WORK * draft.points() => {}
                _ => shares_rows = shares_rows || is_shared(input),
            }
        }
        shares_rows.then_some(kernel)
    }

    pub(super) fn finish(self) -> Vec<Step> {
        let mut moved_up = self.moved_up.into_iter().peekable();
        let mut steps = Vec::with_capacity(self.steps.len() + moved_up.len());
        for (position, step) in self.steps.into_iter().enumerate() {
            while let Some((_, earlier)) = moved_up.next_if(|(before, _)| *before == position) {
                steps.push(earlier);
            }
            steps.push(step);
        }
        steps
    }
}

/// Moves values that never leave their pipeline out of the arena: those of a chain to registers,
/// and others to the stack, as far as a row of them fits.
pub(super) fn place_tiles(steps: &[Step], values: &mut Values) {
    let reads = read_counts(steps, values);
    for_each_step(steps, &mut |step| {
        let Step::Pipeline(pipeline @ Pipeline { rows, stages, .. }) = step else { return };
        let stays_inside = |output: &ValueId| {
            let inside = stages.iter().flat_map(Stage::reads).filter(|read| read == output);
            inside.count() == reads[output.index()]
        };
        if pipeline.is_chain() {
            let outputs = stages.iter().flat_map(|stage| stage.outputs.iter().copied());
            outputs.filter(stays_inside).for_each(|id| values.0[id.index()].place = Place::Tile);
        }
        let Some(rows) = rows else { return };
        let mut room = TILE_BYTES;
        for stage in
            stages.iter().filter(|stage| !stage.updates_in_place && stage.kernel.has_whole_rows)
        {
            for output in stage.outputs.iter().copied().filter(stays_inside) {
                let value = &mut values.0[output.index()];
                let row_bytes = (value.bytes() / rows).next_multiple_of(64);
                if row_bytes <= room {
                    room -= row_bytes;
                    value.place = Place::Tile;
                }
            }
        }
    });
}
