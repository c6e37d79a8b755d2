//! Groups kernels that read each other only within a row.
//!
//! The first kernel chooses which of its leading loops count as rows, and the others must divide into
//! as many. In a layer norm of `f32[64,32,512]`, the mean has 2048 rows of one element, and the
//! subtraction has 2048 rows of 512. Row `i` of the one needs only row `i` of the other.

use rustc_hash::FxHashSet;

use super::{Candidate, Former, Role, Rule, only_defines_scalars};
use crate::plan::kernel::{Draft, Drafts, Kernel, Reading};
use crate::plan::steps::{Group, Level, Stage, Step};
use crate::plan::values::{ValueId, Values};

/// A kernel with no more work than this for each element only slices a larger array that it reads.
const SLICING_WORK: usize = 32;

pub(super) struct Tiles<'d> {
    drafts: &'d Drafts<'d>,
    rows: usize,
    members: usize,
    /// What the members read: by rows, and anywhere.
    read_by_rows: FxHashSet<ValueId>,
    read_anywhere: FxHashSet<ValueId>,
}

impl<'d> Tiles<'d> {
    pub(super) fn new(drafts: &'d Drafts<'d>) -> Self {
        let (read_by_rows, read_anywhere) = Default::default();
        Self { drafts, rows: 0, members: 0, read_by_rows, read_anywhere }
    }

    fn add(&mut self, stage: &Stage) {
        self.members += 1;
        for (input, reading) in stage.inputs.iter().zip(&stage.kernel.readings) {
            match reading {
                Reading::Anywhere => self.read_anywhere.extend(input),
                _ => self.read_by_rows.extend(input),
            }
        }
    }

    /// The kernel with the group's rows, if it can have them and that saves traffic.
    fn with_shared_rows(
        &self,
        draft: &Draft<'_>,
        inputs: &[Option<ValueId>],
        group: &Candidate,
        values: &Values,
    ) -> Option<Kernel> {
        let is_handed_on = |id: ValueId| group.writer_of(id, values) == Some(Role::Member);
        // Kernels on slices of one large array, such as stacked coordinates, usually meet later.
        let is_large = |id: ValueId| values[id].elements > draft.points();
        let is_shared = |id: ValueId| {
            is_handed_on(id)
                || self.read_by_rows.contains(&id)
                || is_large(id) && self.read_anywhere.contains(&id)
        };
        if !inputs.iter().flatten().any(|&id| is_shared(id)) {
            return None;
        }
        let kernel = draft.with_rows(self.rows)?;
        let only_slices = kernel.work <= SLICING_WORK * draft.points();
        let mut saves_traffic = false;
        for (input, &reading) in inputs.iter().zip(&kernel.readings) {
            let Some(id) = *input else { continue };
            match reading {
                Reading::Anywhere if is_handed_on(id) => return None,
                Reading::Anywhere => saves_traffic |= is_large(id) && only_slices && is_shared(id),
                _ => saves_traffic |= is_shared(id),
            }
        }
        saves_traffic.then_some(kernel)
    }
}

impl Rule for Tiles<'_> {
    /// Every kernel that joins no group comes through here, and chooses its own loops.
    fn starts(&mut self, step: &mut Step, _: &Former<'_>) -> bool {
        let Step::Draft(draft) = step else { return false };
        let stage = draft.take_with(self.drafts[draft.kernel].alone());
        let Stage { kernel, updates_in_place, .. } = &*stage;
        let rows = kernel.rows.filter(|_| kernel.has_whole_rows && !updates_in_place);
        if let Some(rows) = rows {
            *self = Self { rows, ..Self::new(self.drafts) };
            self.add(&stage);
        }
        *step = Step::Kernel(stage);
        rows.is_some()
    }

    fn admits(&mut self, step: &mut Step, group: &Candidate, former: &Former<'_>) -> bool {
        let Step::Draft(stage) = step else { return false };
        if stage.updates_in_place || self.members == former.thresholds.tile_stages {
            return false;
        }
        let draft = &self.drafts[stage.kernel];
        let Some(kernel) = self.with_shared_rows(draft, &stage.inputs, group, former.values) else {
            return false;
        };
        let stage = stage.take_with(kernel);
        self.add(&stage);
        *step = Step::Kernel(stage);
        true
    }

    /// A small kernel, such as one that prepares indices, need not come between two large ones.
    fn may_move_up(&self, step: &Step, former: &Former<'_>) -> bool {
        match step {
            Step::Draft(stage) => {
                !stage.updates_in_place
                    && self.drafts[stage.kernel].work < former.thresholds.tiled_work
            }
            _ => only_defines_scalars(step, former.values),
        }
    }

    fn pass(&mut self, step: &mut Step, _: &Values) {
        if let Step::Draft(draft) = step {
            *step = Step::Kernel(draft.take_with(self.drafts[draft.kernel].alone()));
        }
    }

    fn settle(&mut self, members: &[&Step], _: &Former<'_>) -> Vec<bool> {
        vec![true; members.len()]
    }

    fn close(&mut self, steps: Vec<Step>, _: &mut Former<'_>) -> Group {
        Group { level: Level::Tiles, steps }
    }
}
