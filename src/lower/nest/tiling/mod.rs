//! Chooses which loops of a nest run along the lanes, and how far each loop is unrolled.
//!
//! Take `y[i, j] = sum over k of a[i, k] * b[k, j]`, with 8 lanes. There are three ways to fill them:
//!
//! | Lanes run along | `a` | `b` | The sum |
//! | --- | --- | --- | --- |
//! | `j` | one element for all lanes | one load | each lane has its own |
//! | `i` | 8 loads, or a transposition | one element for all lanes | each lane has its own |
//! | `k`, *across* the reduction | one load | 8 loads | the lanes are added up at the end |
//!
//! [`CostModel::price`] prices each loop in this way, and also the innermost loops taken together,
//! which suits short rows. The cheapest wins, here `j`. Then [`CostModel::unrolled`] decides how many
//! vectors one iteration takes, its *batch*. One sum would wait for itself at each step, so this nest
//! takes 4 vectors of `j`, for each of 2 values of `i`:
//!
//! ```text
//! for i in 0..rows by 2 {               // levels: [(i, 2), (j, 32)]
//!     for j in 0..32 by 32 {            // lane_variables: [j]
//!         for k in 0..terms { 8 multiply-adds }
//! ```

mod batch;

use smallvec::SmallVec;

use super::kept::RowTest;
use super::reduce::{UNROLLED_VECTORS, regroupable};
use super::transpose::FAR_APART;
use super::{Settings, packed};
use crate::context::Thresholds;
use crate::hlo::{BinaryOp, HloModule};
use crate::lower::element::lane_of;
use crate::native::Lane;
use crate::passes::commutative_operation;
use crate::passes::cost::SHORT_REDUCTION;
use crate::plan::kernel::{
    Combiner, Index, Nest, Node, NodeId, NodeIds, Operation, PerNode, Reduction, Source, Variables,
    gcd, set_of,
};

/// The most vectors after which the lanes of several short loops repeat their pattern.
const LONGEST_PERIOD: usize = 8;

/// The instructions of a maximum of floats that keeps NaNs and the signs of zeros.
const EXTREME_COST: f32 = 4.0;

#[derive(Clone, Debug)]
pub(crate) struct Tiling {
    pub(super) lanes: usize,
    /// The type of indices that differ between lanes.
    pub(super) index_lane: Lane,
    /// The loops from the outermost, each with the steps that one iteration takes.
    pub(super) levels: Vec<(NodeId, usize)>,
    /// The variables that the lanes run over together, in row-major order. Only the first is a level.
    pub(super) lane_variables: NodeIds,
    /// The reductions whose lanes run along a variable of their own.
    pub(super) across: Vec<(NodeId, NodeId)>,
    /// Whether the innermost level steps along a load whose lanes are far apart.
    pub(super) transposes: bool,
    /// The size of an element, if the innermost level is [packed](super::packed).
    pub(super) packed_bytes: Option<usize>,
    /// How many neighbouring points of a batch are the [fields](super::fields) of the same records.
    pub(super) fields: usize,
    /// Set if some rows are [kept](super::kept) as they are.
    pub(super) row_test: Option<RowTest>,
}

impl Tiling {
    /// `largest_bytes` is the size of the largest array that the nest touches.
    pub(crate) fn choose(settings: Settings<'_>, nest: &Nest, largest_bytes: usize) -> Self {
        let model = CostModel::new(settings, nest, largest_bytes);
        if let Some(packed) = model.packed(settings.machine.vector_bits) {
            return packed;
        }
        if let Some(by_records) = model.by_records() {
            return by_records;
        }
        let loops = &nest.loops[..];
        let single = (0..loops.len()).rev().map(|axis| &loops[axis..=axis]);
        let trailing = (0..loops.len().saturating_sub(1)).rev().map(|axis| &loops[axis..]);
        let candidates = single.chain(trailing).chain([&[][..]]);
        let priced = candidates.filter_map(|variables| Some((model.price(variables)?, variables)));
        let ((_, across), variables) = priced
            .min_by(|((a, _), _), ((b, _), _)| a.total_cmp(b))
            .expect("a nest can always run one point at a time");
        model.unrolled(variables, across)
    }

    /// Takes all the steps of each loop at once, so that every offset is a constant.
    pub(crate) fn without_loops(mut self, nest: &Nest) -> Self {
        self.levels.iter_mut().for_each(|(variable, steps)| *steps = nest.extent(*variable));
        Self { transposes: false, packed_bytes: None, ..self }
    }

    pub(crate) fn is_scalar(&self) -> bool {
        self.lanes == 1
    }

    /// The number of rows below which an iteration of the nest is not full.
    pub(crate) fn preferred_rows(&self, nest: &Nest) -> usize {
        let (Some(rows), Some(&row_loop)) = (nest.rows, nest.loops.first()) else { return 1 };
        let block = self.levels.iter().find(|level| level.0 == row_loop).map_or(1, |level| level.1);
        match self.lane_variables.first() == Some(&row_loop) {
            true if !self.across.is_empty() => block.min(super::reduce::CHAINS),
            false
                if self.levels.last().map(|level| level.0) == Some(row_loop) && self.lanes > 1 =>
            {
                2 * self.lanes
            }
            _ => block / gcd(block as u64, rows.scale as u64) as usize,
        }
    }
}

/// Estimates cycles, very roughly.
struct CostModel<'n> {
    module: &'n HloModule,
    thresholds: &'n Thresholds,
    nest: &'n Nest,
    dependence: PerNode<Variables>,
    repetitions: PerNode<usize>,
    long_reductions: Vec<(NodeId, &'n Reduction)>,
    index_lane: Lane,
    max_lanes: usize,
}

impl<'n> CostModel<'n> {
    fn new(
        Settings { module, machine, .. }: Settings<'n>,
        nest: &'n Nest,
        largest_bytes: usize,
    ) -> Self {
        let fits = |bound: i64| bound.unsigned_abs() < 1 << 30;
        let constant_bytes = nest.iter().map(|(_, node)| match &node.operation {
            Operation::Load { source: Source::Constant(array), .. } => array.bytes().len(),
            _ => 0,
        });
        let indices_fit = constant_bytes.fold(largest_bytes, usize::max) < 1 << 30
            && nest.indices().map(|index| nest.bounds(index)).all(|b| fits(b.low) && fits(b.high));
        let index_lane = if indices_fit { Lane::I32 } else { Lane::I64 };
        let dependence = nest.dependence();
        let in_vectors = nest.needed_in_vectors(&dependence);
        let mut bits = 32;
        let mut long_reductions = Vec::new();
        let mut combiners: Vec<_> = nest.combiner.into_iter().collect();
        for (id, node) in nest.iter() {
            match &node.operation {
                Operation::Variable | Operation::Unused => {}
                Operation::Quotient(..)
                | Operation::Remainder(_)
                | Operation::Clamped(_)
                | Operation::ClampedElement(_) => {
                    bits = bits.max(index_lane.bits());
                }
                Operation::Reduce(reduction) => {
                    if nest.points(&reduction.variables) > SHORT_REDUCTION {
                        long_reductions.push((id, &**reduction));
                    }
                    if let Combiner::Computation(reducer) = reduction.combiner {
                        combiners.push(reducer);
                    }
                }
                _ if !in_vectors[id] => {}
                _ => bits = bits.max(lane_of(node.ty).bits()),
            }
        }
        if !indices_fit
            && nest.nodes.values().any(|node| {
                matches!(node.operation, Operation::Choose { .. } | Operation::Reduce(_))
            })
        {
            bits = 64;
        }
        let in_combiners = combiners.iter().flat_map(|&id| &module[id].instructions);
        for shape in in_combiners.filter_map(|instruction| instruction.shape.as_array()) {
            bits = bits.max(lane_of(shape.element_type()).bits());
        }
        let (repetitions, max_lanes) = (nest.repetitions(), machine.vector_bits / bits);
        Self {
            module,
            nest,
            dependence,
            repetitions,
            long_reductions,
            index_lane,
            max_lanes,
            thresholds: &machine.thresholds,
        }
    }

    /// Lanes along these variables, with no special form, and no levels yet.
    fn plain(&self, lanes: usize, variables: &[NodeId]) -> Tiling {
        Tiling {
            lanes,
            index_lane: self.index_lane,
            levels: Vec::new(),
            lane_variables: NodeIds::from_slice(variables),
            across: Vec::new(),
            transposes: false,
            packed_bytes: None,
            fields: 1,
            row_test: None,
        }
    }

    /// Two packed vectors at a time, if the nest allows it and its rows are long enough.
    fn packed(&self, vector_bits: usize) -> Option<Tiling> {
        let bytes = packed::element_bytes(self.nest, &self.dependence)?;
        let (&innermost, outer) = self.nest.loops.split_last()?;
        let block = 2 * vector_bits / 8 / bytes;
        (self.nest.extent(innermost) >= block / 2).then(|| Tiling {
            levels: outer
                .iter()
                .map(|&variable| (variable, 1))
                .chain([(innermost, block)])
                .collect(),
            packed_bytes: Some(bytes),
            ..self.plain(self.max_lanes, &[innermost])
        })
    }

    /// A record in each lane, and a vector for each field, if the nest stacks columns.
    fn by_records(&self) -> Option<Tiling> {
        let nest = self.nest;
        let fields = nest.field_loops(self.thresholds)?;
        let (&record, outer) = nest.loops[..nest.loops.len() - fields.len()].split_last()?;
        let lanes = nest.extent(record).min(self.max_lanes).next_power_of_two();
        let mut levels: Vec<_> = outer.iter().map(|&variable| (variable, 1)).collect();
        levels.push((record, lanes));
        levels.extend(fields.iter().map(|&variable| (variable, nest.extent(variable))));
        self.can_store(&[record]).then(|| Tiling {
            levels,
            fields: nest.points(fields),
            ..self.plain(lanes, &[record])
        })
    }

    /// The steps of the first variable that fill whole vectors, and the number of those vectors.
    fn period(&self, variables: &[NodeId]) -> (usize, usize) {
        let inner = self.nest.points(&variables[1..]);
        let common = gcd(self.max_lanes as u64, inner as u64) as usize;
        (self.max_lanes / common, inner / common)
    }

    /// Whether the variables' loops vanish, so that each of their positions is a constant.
    fn is_unrolled(&self, variables: &[NodeId]) -> bool {
        let points = self.nest.points(variables);
        let is_row_loop = self.nest.rows.is_some() && variables.first() == self.nest.loops.first();
        let is_whole =
            variables.len() == self.nest.loops.len() && points <= self.thresholds.unrolled_points;
        let is_reduced = variables.iter().all(|variable| !self.nest.loops.contains(variable));
        let is_short_sum = is_reduced && points <= UNROLLED_VECTORS * self.max_lanes;
        !is_row_loop
            && (points <= 2 * self.max_lanes
                || (is_whole || is_short_sum) && self.has_index_nodes())
    }

    fn has_index_nodes(&self) -> bool {
        self.nest.nodes.values().any(|node| {
            use Operation::{Choose, Clamped, ClampedElement, Quotient};
            matches!(node.operation, Quotient(..) | Clamped(_) | Choose { .. })
                || matches!(node.operation, ClampedElement(id) if self.dependence[id] != 0)
        })
    }

    /// Whether the lanes store to distinct, fixed offsets, all or none of them.
    fn can_store(&self, variables: &[NodeId]) -> bool {
        let (nest, set) = (self.nest, set_of(&self.dependence, variables));
        let varies = |id: NodeId| self.dependence[id] & set != 0;
        !nest.guards.iter().flat_map(Index::nodes).any(varies)
            && nest.offset.nodes().all(|id| !varies(id) || variables.contains(&id))
            && variables.iter().all(|&variable| nest.offset.coefficient(variable) != 0)
            // Updates of one element must keep their order, and those come from outer loops.
            && (nest.combiner.is_none() || nest.loops.ends_with(variables))
    }

    /// The cost with these variables along the lanes, and the reductions that then go across.
    fn price(&self, variables: &[NodeId]) -> Option<(f32, Vec<(NodeId, NodeId)>)> {
        let nest = self.nest;
        let is_flat = variables.len() > 1;
        if !self.can_store(variables)
            || is_flat && !self.is_unrolled(variables) && self.period(variables).1 > LONGEST_PERIOD
        {
            return None;
        }
        let (points, lane_points) = (nest.points(&nest.loops), nest.points(variables));
        let vectors = (points / lane_points * lane_points.div_ceil(self.max_lanes)) as f32;
        let mut in_reductions = 0;
        let (mut cost, mut across) = (0.0, Vec::new());
        for &(id, reduction) in &self.long_reductions {
            let inside = set_of(&self.dependence, &reduction.variables);
            in_reductions |= inside;
            let is_inside = |set: Variables| set & inside != 0;
            let steps = nest.points(&reduction.variables) as f32;
            let mut best = (vectors * (steps + self.nodes_cost(variables, is_inside)), None);
            if !is_flat
                && self.repetitions[id.after(1)] == 1
                && regroupable(self.module, nest, reduction).is_some()
            {
                for &variable in &reduction.variables {
                    let extent = nest.extent(variable);
                    let share = extent.div_ceil(self.max_lanes) as f32 / extent as f32;
                    let each = share * (steps + self.nodes_cost(&[variable], is_inside));
                    let total = points as f32 * (each + 2.0 * self.max_lanes.ilog2() as f32 + 2.0);
                    if total < best.0 {
                        best = (total, Some((id, variable)));
                    }
                }
            }
            cost += best.0;
            across.extend(best.1);
        }
        let stores = nest.values.len() as f32 * self.access_cost(&nest.offset, variables, true);
        cost += vectors * (stores + self.nodes_cost(variables, |set| set & in_reductions == 0));
        Some((cost, across))
    }

    /// The cost for one vector of the nodes whose dependence passes the filter.
    fn nodes_cost(&self, variables: &[NodeId], filter: impl Fn(Variables) -> bool) -> f32 {
        let nodes = self.nest.iter().filter(|&(id, _)| filter(self.dependence[id]));
        let cost = |(id, node): (NodeId, &Node)| {
            let each = match &node.operation {
                _ if self.dependence[id] == 0 => 0.0,
                Operation::Load { offset, .. } => self.access_cost(offset, variables, false),
                Operation::Reduce(reduction) if self.is_short_extreme(reduction) => {
                    EXTREME_COST * self.nest.points(&reduction.variables) as f32
                }
                _ => node.cost() as f32,
            };
            each * self.repetitions[id] as f32
        };
        nodes.map(cost).sum()
    }

    /// Whether it finds the greatest or the least of a few floats.
    fn is_short_extreme(&self, reduction: &Reduction) -> bool {
        let Combiner::Computation(reducer) = reduction.combiner else { return false };
        let operation = commutative_operation(&self.module[reducer]);
        matches!(operation, Some(BinaryOp::Maximum | BinaryOp::Minimum))
            && self.nest[reduction.initial[0]].ty.is_float()
            && self.nest.points(&reduction.variables) <= SHORT_REDUCTION
    }

    fn access_cost(&self, offset: &Index, variables: &[NodeId], is_store: bool) -> f32 {
        let (nest, set) = (self.nest, set_of(&self.dependence, variables));
        let active = nest.points(variables).min(self.max_lanes);
        let one_by_one = 1.5 * active as f32;
        let is_irregular = |id: &NodeId| self.dependence[*id] & set != 0 && !variables.contains(id);
        if offset.nodes().any(|id| is_irregular(&id)) {
            let is_from_data = |id: NodeId| match nest[id].operation {
                Operation::ClampedElement(element) => !matches!(
                    nest[element].operation,
                    Operation::Load { source: Source::Constant(_), .. }
                ),
                _ => false,
            };
            let is_known = self.is_unrolled(variables)
                && !offset.nodes().filter(is_irregular).any(is_from_data);
            return if is_known { one_by_one.min(4.0) } else { one_by_one + 4.0 };
        }
        let in_lane = |mut lane: usize| {
            let part = |&variable: &NodeId| {
                let step = lane % nest.extent(variable);
                lane /= nest.extent(variable);
                (step as i64).wrapping_mul(offset.coefficient(variable))
            };
            variables.iter().rev().map(part).fold(0, i64::wrapping_add)
        };
        // Where short loops share the lanes, each vector of a period has a pattern of its own.
        let vectors = match variables.len() {
            0 | 1 => 1,
            _ => self.period(variables).1.min(nest.points(variables) / active).min(LONGEST_PERIOD),
        };
        let cost_of_vector = |vector: usize| {
            let offsets = (vector * active..(vector + 1) * active).map(in_lane);
            let (least, greatest) =
                (offsets.clone().min().unwrap_or(0), offsets.clone().max().unwrap_or(0));
            let span = greatest.abs_diff(least);
            let mut loads = span as usize / self.max_lanes + 1;
            if variables.len() > 1 && loads > 4 && !is_store {
                loads = runs_that_cover(offsets.clone().collect(), self.max_lanes);
            }
            match offsets.map(|offset| offset.wrapping_sub(least)).eq(0..active as i64) {
                _ if span == 0 && !is_store => 0.5,
                true => 1.0,
                false if loads <= 4 && !is_store => one_by_one.min(2.0 * loads as f32),
                false if !is_store && self.can_transpose(offset, variables) => one_by_one.min(5.0),
                false => one_by_one,
            }
        };
        (0..vectors).map(cost_of_vector).sum::<f32>() / vectors as f32
    }

    /// Whether a load would be read in runs along another loop, and transposed in registers.
    fn can_transpose(&self, offset: &Index, variables: &[NodeId]) -> bool {
        variables.len() == 1
            && self.body_size() <= self.thresholds.repeated_body_work
            && self.nest.loops.iter().any(|&other| self.reuses_lines(offset, variables[0], other))
    }

    /// Whether a load whose lanes are far apart is contiguous along the loop `other`.
    fn reuses_lines(&self, offset: &Index, lane_variable: NodeId, other: NodeId) -> bool {
        self.long_reductions.is_empty()
            && self.nest.combiner.is_none()
            && offset.coefficient(lane_variable).unsigned_abs() >= FAR_APART
            && offset.coefficient(other) == 1
            && self.nest.extent(other) >= 8
    }
}

/// How many runs of `length` elements it takes to hold all of the offsets.
fn runs_that_cover(mut offsets: SmallVec<[i64; 16]>, length: usize) -> usize {
    offsets.sort_unstable();
    let (mut runs, mut start) = (1, offsets[0]);
    for offset in offsets {
        if offset.abs_diff(start) >= length as u64 {
            (runs, start) = (runs + 1, offset);
        }
    }
    runs
}
