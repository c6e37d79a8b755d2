//! Collects the steps of one computation, and joins kernels on the same rows into pipelines.

use rustc_hash::FxHashSet;

use super::kernel::{Draft, Kernel, Nest, Reading};
use super::steps::{Pipeline, Place, Stage, Step, ValueId, Values, for_each_step};

/// A kernel with less work is one call, with no rows to tile or to share among threads.
const TILED_WORK: usize = 1 << 15;

/// The most registers to choose among by an index. A longer array is read from memory.
const SELECTED_ELEMENTS: usize = 4;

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

#[derive(Default)]
pub(super) struct Block {
    steps: Vec<Step>,
    /// Comes after `steps`, and can still take stages.
    open: Option<Pipeline>,
    open_outputs: FxHashSet<ValueId>,
}

impl Block {
    pub(super) fn push(&mut self, step: Step) {
        let mut can_pass = matches!(step, Step::Scalar(_));
        step.for_each_read(|value| can_pass &= !self.open_outputs.contains(&value));
        if !can_pass {
            self.close_pipeline();
        }
        self.steps.push(step);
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
        let kernel = self.joining(&draft, &operands).unwrap_or_else(|| {
            self.close_pipeline();
            let has_independent_rows = draft.has_independent_rows();
            let tiled = (draft.work >= TILED_WORK).then(|| draft.with_best_rows()).flatten();
            let rows = tiled.as_ref().map(|(rows, _)| *rows);
            self.open = Some(Pipeline { rows, has_independent_rows, stages: Vec::new() });
            tiled.map_or_else(|| draft.without_rows(), |(_, kernel)| kernel)
        });
        let inputs = (operands.inputs.iter().zip(&kernel.readings))
            .map(|(&input, &reading)| (reading != Reading::Never).then(|| values.in_memory(input)))
            .collect();
        let Operands { outputs, updates_in_place, .. } = operands;
        self.open_outputs.extend(&outputs);
        let pipeline = self.open.as_mut().expect("a pipeline was joined or opened");
        pipeline.stages.push(Stage { kernel, inputs, outputs, updates_in_place });
        if updates_in_place || pipeline.rows.is_none() || pipeline.stages.len() == MAX_STAGES {
            self.close_pipeline();
        }
    }

    /// The kernel as a further stage of the open pipeline, if it can be one and that saves traffic.
    fn joining(&self, draft: &Draft<'_>, operands: &Operands) -> Option<Kernel> {
        let pipeline = self.open.as_ref().filter(|_| !operands.updates_in_place)?;
        let kernel = draft.with_rows(pipeline.rows?)?;
        let mut shares_rows = false;
        for (input, &reading) in operands.inputs.iter().zip(&kernel.readings) {
            let is_handed_on = self.open_outputs.contains(input);
            match reading {
                Reading::Anywhere if is_handed_on => return None,
                Reading::SameOffset | Reading::SameRow => {
                    let reads_too = |stage: &Stage| stage.inputs.contains(&Some(*input));
                    shares_rows =
                        shares_rows || is_handed_on || pipeline.stages.iter().any(reads_too);
                }
                _ => {}
            }
        }
        shares_rows.then_some(kernel)
    }

    fn close_pipeline(&mut self) {
        self.open_outputs.clear();
        self.steps.extend(self.open.take().map(Step::Pipeline));
    }

    pub(super) fn finish(mut self) -> Vec<Step> {
        self.close_pipeline();
        self.steps
    }
}

/// Moves values that never leave their pipeline to its stack, as far as a row of them fits.
pub(super) fn place_tiles(steps: &[Step], values: &mut Values) {
    let mut reads = vec![0usize; values.len()];
    for_each_step(steps, &mut |step| step.for_each_read(|value| reads[value.index()] += 1));
    for_each_step(steps, &mut |step| {
        let Step::Pipeline(Pipeline { rows: Some(rows), stages, .. }) = step else { return };
        let mut room = TILE_BYTES;
        for stage in stages.iter().filter(|stage| !stage.updates_in_place) {
            for &output in &stage.outputs {
                let inside = stages.iter().flat_map(Stage::reads).filter(|&read| read == output);
                let value = &mut values.0[output.index()];
                let row_bytes = (value.bytes() / rows).next_multiple_of(64);
                if inside.count() == reads[output.index()] && row_bytes <= room {
                    room -= row_bytes;
                    value.place = Place::Tile;
                }
            }
        }
    });
}
