//! Chooses how many vectors one iteration of a nest takes, once its lanes are chosen.

use super::{CostModel, Tiling};
use crate::context::Thresholds;
use crate::lower::nest::reduce::cost_along;
use crate::lower::nest::transpose::points_of;
use crate::plan::kernel::{NodeId, Operation, Variables, set_of};
use crate::shape::ElementType;

/// The additions that take as long, one after another, as a load at indices that come from data.
const GATHER_DEPTH: usize = 16;

/// The single elements that one iteration scatters, if the nest has at most `SHORT_SCATTER` nodes.
const SCATTER_BATCH: usize = 4;
const SHORT_SCATTER: usize = 24;

impl CostModel<'_> {
    pub(super) fn unrolled(&self, variables: &[NodeId], across: Vec<(NodeId, NodeId)>) -> Tiling {
        let nest = self.nest;
        let spans = across.iter().map(|&(_, variable)| nest.extent(variable));
        let span = spans.fold(nest.points(variables), usize::max);
        let lanes = span.min(self.max_lanes).next_power_of_two();
        let outer = nest.loops.iter().filter(|variable| !variables.contains(variable));
        let mut levels: Vec<_> = outer.map(|&variable| (variable, 1)).collect();
        let mut tiling = Tiling { across, ..self.plain(lanes, variables) };
        let Some(&first) = variables.first() else {
            // A load may wait until every earlier store has its address, so indices are read in advance.
            if let Some((_, steps)) = levels.last_mut()
                && nest.combiner.is_some()
                && nest.nodes.len() <= SHORT_SCATTER
            {
                *steps = SCATTER_BATCH;
            }
            return Tiling { levels, ..tiling };
        };

        let wanted = self.wanted_vectors(&tiling);
        let (period, period_vectors) = self.period(variables);
        let extent = nest.extent(first);
        let is_row_loop = |variable: NodeId| nest.rows.is_some() && variable == nest.loops[0];
        let all_vectors = nest.points(variables).div_ceil(lanes);
        let block = if !tiling.across.is_empty() {
            lanes
        } else if self.is_unrolled(variables) || !is_row_loop(first) && all_vectors <= wanted {
            extent
        } else {
            period << (wanted / period_vectors).max(1).ilog2()
        };
        // Further vectors come from the next loop out.
        if let Some((variable, steps)) = levels.last_mut()
            && block >= extent
            && nest.combiner.is_none()
            && tiling.across.is_empty()
        {
            let fits = |&steps: &usize| match is_row_loop(*variable) {
                true => steps.is_power_of_two(),
                false => nest.extent(*variable).is_multiple_of(steps),
            };
            let most = wanted / all_vectors;
            *steps = (1..=most).rfind(fits).unwrap_or(1);
            // Sums that wait for themselves lose more than a copy of the body for the last steps costs.
            if 2 * *steps <= most && !self.long_reductions.is_empty() && !is_row_loop(*variable) {
                *steps = most.min(nest.extent(*variable));
            }
        }
        levels.push((first, block));
        if let Some((position, ty)) = self.loop_that_reuses_lines(first, &levels) {
            let mut level = levels.remove(position);
            if variables.len() == 1
                && self.body_size() <= self.thresholds.repeated_body_work
                && !ty.is_complex()
            {
                levels.iter_mut().for_each(|(variable, steps)| {
                    *steps = if *variable == first { lanes } else { 1 }
                });
                (level.1, tiling.transposes) = (points_of(ty), true);
            }
            levels.push(level);
        }
        tiling.levels = levels;
        tiling
    }

    pub(super) fn body_size(&self) -> usize {
        cost_along(self.nest, &self.dependence, Variables::MAX)
    }

    /// Long reductions need independent chains, and short bodies need to share the loop's overhead.
    fn wanted_vectors(&self, tiling: &Tiling) -> usize {
        let size = self.body_size();
        let Thresholds { batch_vectors, sharing_vectors, repeated_body_work, .. } =
            *self.thresholds;
        let can_share = size <= repeated_body_work;
        let row_vectors = self.nest.points(&tiling.lane_variables).div_ceil(self.max_lanes);
        let is_inner_loop = tiling.lane_variables.len() < self.nest.loops.len();
        let accumulators =
            self.long_reductions.iter().map(|(_, reduction)| reduction.initial.len());
        match accumulators.max() {
            _ if !tiling.across.is_empty() => 1,
            // Longer runs of each row of a matrix suit the processor's prefetcher.
            Some(1) if size <= 4 => batch_vectors,
            Some(1) if size <= 8 => batch_vectors.min(self.thresholds.product_chains()),
            Some(_) if size <= 24 => batch_vectors.min(self.thresholds.sum_chains()),
            Some(1) if can_share && self.size_in_reductions() <= 8 => sharing_vectors.max(2),
            Some(_) => 2,
            // A short inner loop is taken whole, so that what the outer loops share moves out of them.
            None if can_share && is_inner_loop && (3..=sharing_vectors).contains(&row_vectors) => {
                row_vectors
            }
            None if size <= 4 => self.thresholds.pipelines.next_power_of_two(),
            None => self.vectors_to_overlap(size),
        }
    }

    /// The cost of what long reductions evaluate at each of their steps.
    fn size_in_reductions(&self) -> usize {
        let reductions = self.long_reductions.iter();
        let inside = reductions.fold(0, |set, (_, r)| set | set_of(&self.dependence, &r.variables));
        cost_along(self.nest, &self.dependence, inside)
    }

    /// A long chain of dependent operations leaves the processor idle, unless other vectors run beside it.
    /// Each is a copy of the body to compile, which only a long loop repays.
    fn vectors_to_overlap(&self, size: usize) -> usize {
        if self.nest.points(&self.nest.loops) < 256 * self.max_lanes {
            return 1;
        }
        let mut depths = self.nest.per_node(0);
        for (id, node) in self.nest.iter().filter(|&(id, _)| self.dependence[id] != 0) {
            if let Operation::Elementwise { operands, .. } = &node.operation {
                let deepest = operands.iter().map(|&operand| depths[operand]).max();
                depths[id] = deepest.unwrap_or(0) + node.cost();
            } else if let Operation::Load { offset, .. } = &node.operation
                && offset.nodes().any(|id| {
                    matches!(self.nest[id].operation, Operation::ClampedElement(_))
                        && self.dependence[id] != 0
                })
            {
                depths[id] = GATHER_DEPTH;
            }
        }
        match depths.values().max() {
            Some(64..) if size <= 256 => 4,
            // One vector's operations seldom fill more than two pipelines.
            _ if size <= 256 && self.thresholds.pipelines > 2 => 4,
            Some(28..) if size <= 640 => 2,
            _ => 1,
        }
    }

    /// A loop along which a transposed load is contiguous, and that load's type. As the innermost, it
    /// reads each cache line to its end while the line is still there.
    fn loop_that_reuses_lines(
        &self,
        lane_variable: NodeId,
        levels: &[(NodeId, usize)],
    ) -> Option<(usize, ElementType)> {
        self.nest.nodes.values().find_map(|node| {
            let Operation::Load { offset, .. } = &node.operation else { return None };
            let is_it = |level: &(NodeId, usize)| self.reuses_lines(offset, lane_variable, level.0);
            Some((levels.iter().position(is_it)?, node.ty))
        })
    }
}
