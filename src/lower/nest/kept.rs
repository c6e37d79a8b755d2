//! Skips the rows that a select leaves as they are.
//!
//! A batch of simulations restarts those that are done: `state = select(done[i], start[i, j], state[i, j])`.
//! Where the result takes the memory of the old state, a step then costs only the rows that change:
//!
//! ```text
//! for i in rows {
//!     if done[i] { for j in row { state[i, j] = start[i, j] } }
//! ```

use super::{NestEmitter, Settings, Steps, Tiling};
use crate::hlo::Op;
use crate::native::Value;
use crate::plan::kernel::{Nest, NodeId, Operation, Source};

/// The test that a row must pass to be stored.
#[derive(Clone, Copy, Debug)]
pub(super) struct RowTest {
    /// How many levels of the tiling lie outside a row.
    pub(super) depth: usize,
    predicate: NodeId,
    /// Whether a row changes where the predicate holds, or where it fails.
    changes_if: bool,
}

/// The nest that stores only the rows that change, and its tiling. The output has the memory of `overwritten`.
pub(in crate::lower) fn without_kept_rows(
    settings: Settings<'_>,
    nest: &Nest,
    tiling: &Tiling,
    overwritten: usize,
) -> Option<(Nest, Tiling)> {
    let &[root] = &nest.values[..] else { return None };
    let Operation::Elementwise { op: Op::Select, operands } = &nest[root].operation else {
        return None;
    };
    let is_old = |id: NodeId| {
        matches!(&nest[id].operation, Operation::Load { source: Source::Input(input), offset }
            if *input == overwritten && *offset == nest.offset)
    };
    let (predicate, new, changes_if) = match operands[..] {
        [predicate, new, old] if is_old(old) => (predicate, new, true),
        [predicate, old, new] if is_old(old) => (predicate, new, false),
        _ => return None,
    };
    if nest.reduces() || nest.combiner.is_some() || tiling.fields > 1 || tiling.transposes {
        return None;
    }

    let dependence = nest.dependence();
    let decides = |variable: NodeId| dependence[predicate] & dependence[variable] != 0;
    let last_outside = tiling.levels.iter().rposition(|&(variable, _)| decides(variable));
    let depth = last_outside.map_or(0, |level| level + 1);
    let outside: Vec<_> = tiling.levels[..depth].iter().map(|&(variable, _)| variable).collect();
    let row_bytes = nest.points(&nest.loops) / nest.points(&outside) * nest[root].ty.byte_size();
    let is_in_row = |variable: &NodeId| !decides(*variable) && !outside.contains(variable);
    if row_bytes < settings.machine.thresholds.kept_row_bytes
        || depth == tiling.levels.len()
        || !tiling.lane_variables.iter().all(is_in_row)
    {
        return None;
    }

    let (mut nest, mut tiling) = (nest.clone(), tiling.clone());
    nest.values[0] = new;
    tiling.levels[..depth].iter_mut().for_each(|(_, steps)| *steps = 1);
    tiling.row_test = Some(RowTest { depth, predicate, changes_if });
    Some((nest, tiling))
}

impl NestEmitter<'_> {
    /// Whether the row that the `outer` loops have reached changes.
    pub(super) fn row_changes(&mut self, test: RowTest, outer: &[Steps]) -> Value {
        let mut point = self.first_point(outer);
        let holds = self.element(test.predicate, &mut point).value;
        if test.changes_if { holds } else { self.e.not(holds) }
    }
}
