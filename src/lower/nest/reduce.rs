//! Emits reductions.
//!
//! Either each lane reduces its own elements, or all lanes share the elements of one result and are
//! combined at the end. Only the first keeps the order, so the second needs a known operation.
//! Either way, a long reduction that rounds goes in [runs](super::runs).

use super::NestEmitter;
use super::evaluate::{Elements, Outcome};
use super::point::{Point, Position, Slot};
use super::runs::{RunLengths, Runs};
use crate::hlo::{BinaryOp, ComputationId, HloModule, Intrinsic, LONGEST_FOLD, Op};
use crate::lower::element::{self, Element};
use crate::lower::scalar::evaluate_scalar_computation;
use crate::native::{IntCondition, Lane, Value};
use crate::passes::cost::SHORT_REDUCTION;
use crate::passes::{commutative_operation, identity_of};
use crate::plan::kernel::{
    Combiner, Nest, NodeId, Operation, PerNode, Reduction, Variables, set_of,
};
use crate::shape::ElementType;

/// So many independent chains of operations, side by side, hide the latency of one step.
pub(super) const CHAINS: usize = 4;

/// How many nodes, times their repetitions, the unrolled inner loops of a reduction may have.
const UNROLLED_NODES: usize = 96;

/// A loop across so few vectors is unrolled if that decides which part of a concatenation each reads.
pub(super) const UNROLLED_VECTORS: usize = 8;

/// The operation of a reduction whose elements may be regrouped and reordered.
pub(super) fn regroupable(
    module: &HloModule,
    nest: &Nest,
    reduction: &Reduction,
) -> Option<BinaryOp> {
    match reduction.combiner {
        // A short one may be computed twice, and must then have the same value.
        _ if nest.points(&reduction.variables) <= SHORT_REDUCTION => None,
        Combiner::SumOfProducts => Some(sum_and_product(nest[reduction.initial[0]].ty).0),
        Combiner::Computation(reducer) => commutative_operation(&module[reducer]),
    }
}

/// The cost of the nodes that depend on any of `variables`.
pub(super) fn cost_along(
    nest: &Nest,
    dependence: &PerNode<Variables>,
    variables: Variables,
) -> usize {
    let varying = nest.iter().filter(|&(id, _)| dependence[id] & variables != 0);
    varying.map(|(_, node)| node.cost()).sum()
}

fn sum_and_product(ty: ElementType) -> (BinaryOp, BinaryOp) {
    match ty {
        ElementType::Pred => (BinaryOp::Or, BinaryOp::And),
        _ => (BinaryOp::Add, BinaryOp::Multiply),
    }
}

/// How the terms of one accumulator are grouped.
#[derive(Clone, Copy)]
enum Grouping {
    /// The reduction is short or exact, or a product, whose error no grouping changes.
    OneByOne,
    /// A sum of floats, whose runs start from zero.
    Sum(RunLengths),
    /// Any other reducer. No identity is known, so a run starts from its first term, and a mask
    /// after the accumulators tells whether that has come.
    InOrder(RunLengths, ComputationId),
}

/// The loops of one reduction.
struct Loops<'n> {
    reduction: &'n Reduction,
    /// From the outermost, each with the steps that one iteration takes.
    levels: Vec<(NodeId, usize)>,
    /// Whether the innermost variable runs along the lanes.
    is_across: bool,
    /// The sets of accumulators for each point.
    partials: usize,
    grouping: Grouping,
    /// The two nodes whose product is added at each step, if that is what a step does.
    factors: Option<[NodeId; 2]>,
}

impl Loops<'_> {
    /// The elements in one set of accumulators.
    fn width(&self) -> usize {
        self.reduction.initial.len() + usize::from(matches!(self.grouping, Grouping::InOrder(..)))
    }
}

impl<'n> NestEmitter<'n> {
    /// Reduces at all points in step, and leaves the results in their slots.
    pub(super) fn reduce(&mut self, id: NodeId, points: &mut [Point]) {
        let nest = self.nest;
        let Operation::Reduce(reduction) = &nest[id].operation else { unreachable!() };
        let across = self.across.iter().find(|(reduce, _)| *reduce == id);
        let results = match (across, regroupable(self.module, nest, reduction)) {
            (Some(&(_, variable)), Some(op)) => points
                .iter_mut()
                .map(|point| self.across(id, reduction, variable, op, point))
                .collect(),
            (_, op) => self.within_lanes(id, reduction, op, points),
        };
        let per_point = results.chunks(reduction.initial.len());
        for (point, results) in points.iter_mut().zip(per_point) {
            for (number, &result) in results.iter().enumerate() {
                point.slots[id.after(1 + number)] = Slot::Element(result);
            }
        }
    }

    /// The number of nodes that the reduction's loops evaluate, with costly ones counted as several.
    fn body_size(&self, reduction: &Reduction) -> usize {
        let variables = set_of(&self.dependence, &reduction.variables);
        cost_along(self.nest, &self.dependence, variables) + 1
    }

    fn loops(
        &self,
        reduction: &'n Reduction,
        across: Option<(NodeId, usize)>,
        points: usize,
        partials: usize,
    ) -> Loops<'n> {
        let mut levels: Vec<_> =
            reduction.variables.iter().map(|&variable| (variable, 1)).collect();
        if let Some((variable, lanes)) = across {
            levels.retain(|level| level.0 != variable);
            levels.push((variable, lanes * partials));
        } else if let Some(innermost) = levels.last_mut() {
            innermost.1 = partials;
        }
        let is_short = self.nest.points(&reduction.variables) <= SHORT_REDUCTION;
        let mut size = self.body_size(reduction) * points;
        let mut lanes = across.map_or(1, |(_, lanes)| lanes);
        for (variable, block) in levels.iter_mut().rev() {
            let extent = self.nest.extent(*variable);
            let steps = extent.div_ceil(std::mem::replace(&mut lanes, 1));
            size = size.saturating_mul(steps);
            let is_decided = across.is_some_and(|(own, _)| own == *variable)
                && steps <= UNROLLED_VECTORS
                && self.chooses_along(*variable);
            if is_short || self.is_unrolled || size <= UNROLLED_NODES || is_decided {
                *block = extent;
            }
        }
        let grouping = self.grouping(reduction);
        let factors = match (reduction.combiner, &self.nest[reduction.values[0]].operation) {
            (Combiner::SumOfProducts, _) => Some([reduction.values[0], reduction.values[1]]),
            (_, Operation::Elementwise { op, operands, .. })
                if matches!(grouping, Grouping::Sum(_))
                    && *op == Op::Binary(BinaryOp::Multiply) =>
            {
                Some([operands[0], operands[1]])
            }
            _ => None,
        };
        Loops { reduction, levels, is_across: across.is_some(), partials, grouping, factors }
    }

    fn chooses_along(&self, variable: NodeId) -> bool {
        let mut nodes = self.nest.nodes.values();
        nodes.any(|node| matches!(&node.operation, Operation::Choose { test, .. } if test.coefficient(variable) != 0))
    }

    fn grouping(&self, reduction: &Reduction) -> Grouping {
        let is_inexact = self.nest[reduction.initial[0]].ty.real_type().is_float();
        match (reduction.combiner, regroupable(self.module, self.nest, reduction)) {
            (Combiner::SumOfProducts, Some(_)) if is_inexact => Grouping::Sum(RunLengths::LONG),
            (_, Some(BinaryOp::Add)) if is_inexact => Grouping::Sum(RunLengths::SHORT),
            (Combiner::Computation(reducer), None) => match self.module[reducer].longest_fold() {
                longest if self.nest.points(&reduction.variables) <= longest => Grouping::OneByOne,
                LONGEST_FOLD => Grouping::InOrder(RunLengths::LONG, reducer),
                _ => Grouping::InOrder(RunLengths::NARROW, reducer),
            },
            _ => Grouping::OneByOne,
        }
    }

    fn identity(&mut self, op: BinaryOp, ty: ElementType, lanes: usize) -> Element {
        element::constant(self.e, ty, lanes, identity_of(op, ty).bytes())
    }

    fn binary(&mut self, op: BinaryOp, ty: ElementType, a: Element, b: Element) -> Element {
        element::apply(self.e, &Op::Binary(op), &[ty, ty], ty, &[a, b])
    }

    fn within_lanes(
        &mut self,
        id: NodeId,
        reduction: &'n Reduction,
        op: Option<BinaryOp>,
        points: &mut [Point],
    ) -> Vec<Element> {
        let ty = self.nest[id].ty;
        let innermost =
            reduction.variables.last().map_or(1, |&variable| self.nest.extent(variable));
        let is_light = self.body_size(reduction) <= 16;
        // A few short sums wait for themselves. One of four terms or more is never computed twice.
        let is_few_short_sums = reduction.combiner == Combiner::SumOfProducts
            && matches!(ty, ElementType::F32 | ElementType::F64)
            && (CHAINS..=SHORT_REDUCTION).contains(&self.nest.points(&reduction.variables))
            && self.nest.points(&self.nest.loops) <= CHAINS;
        let op = op.or(is_few_short_sums.then_some(BinaryOp::Add));
        let thresholds = &self.machine.thresholds;
        let chains = match reduction.combiner == Combiner::SumOfProducts {
            true if innermost >= 3 * thresholds.product_chains() => thresholds.product_chains(),
            _ => thresholds.sum_chains(),
        };
        let partials = match op {
            _ if is_few_short_sums => innermost.div_ceil(2),
            Some(_) if innermost >= 3 * chains && is_light => (chains / points.len()).max(1),
            _ => 1,
        };
        let loops = self.loops(reduction, None, points.len(), partials);
        let mut accumulators = Vec::new();
        for point in points.iter_mut() {
            accumulators
                .extend(reduction.initial.iter().map(|&initial| self.element(initial, point)));
            if let Some(op) = op {
                accumulators.extend((1..partials).map(|_| self.identity(op, ty, point.lanes)));
            } else if let Grouping::InOrder(..) = loops.grouping {
                accumulators.push(Element::real(self.e.mask(point.lanes, true)));
            }
        }
        let accumulators = self.accumulate(&loops, 0, points, 0, accumulators);
        let Some(op) = op else {
            let sets = accumulators.chunks(loops.width());
            return sets.flat_map(|set| &set[..reduction.initial.len()]).copied().collect();
        };
        accumulators.chunks(partials).map(|partials| self.combine(op, ty, partials)).collect()
    }

    fn combine(&mut self, op: BinaryOp, ty: ElementType, partials: &[Element]) -> Element {
        if let [only] = partials {
            return *only;
        }
        let (first, second) = partials.split_at(partials.len() / 2);
        let (first, second) = (self.combine(op, ty, first), self.combine(op, ty, second));
        self.binary(op, ty, first, second)
    }

    /// Computes the point's lanes a few at a time, each with the lanes running along `variable`.
    fn across(
        &mut self,
        id: NodeId,
        reduction: &'n Reduction,
        variable: NodeId,
        op: BinaryOp,
        point: &mut Point,
    ) -> Element {
        let (ty, lanes) = (self.nest[id].ty, point.lanes);
        let chains = match self.body_size(reduction) {
            ..=16 => self.machine.thresholds.sum_chains(),
            17..=32 => self.machine.thresholds.sum_chains() / 2,
            _ => 1,
        };
        let group = (1..=chains).rfind(|&group| point.active.is_multiple_of(group)).unwrap_or(1);
        let vectors = self.nest.extent(variable) / lanes;
        let partials = (chains / group).min(vectors / 2).max(1);
        let loops = self.loops(reduction, Some((variable, lanes)), group, partials);
        let identity = self.identity(op, ty, lanes);

        let fresh = self.variables_of(point, lanes);
        let lane_variable = self.lane_variables.first().copied();
        let mut reduce_group = |this: &mut Self, first: &Position, _, mut all: Vec<Element>| {
            let numbers: Vec<_> =
                (0..group as i64).map(|n| first.plus(this.e, &Position::constant(n))).collect();
            let mut points = vec![fresh.clone(); group];
            for (point, number) in points.iter_mut().zip(&numbers) {
                if let Some(variable) = lane_variable
                    && let Slot::Index(all_lanes) = &point.slots[variable]
                {
                    let mut position = (**all_lanes).clone();
                    position.constants.truncate(1);
                    point.bind(variable, position.plus(this.e, number));
                }
            }
            let sums = this.accumulate(&loops, 0, &mut points, 0, vec![identity; group * partials]);
            let totals = sums.chunks(partials).map(|partials| this.combine(op, ty, partials));
            let totals: Vec<_> = totals.collect();
            let together = if group.is_power_of_two() && group <= lanes { group } else { 1 };
            for (totals, number) in totals.chunks(together).zip(numbers.iter().step_by(together)) {
                let total = this.combine_lanes(op, ty, totals, lanes);
                let firsts: Vec<_> =
                    (0..lanes).map(|lane| (lane - lane % together) as i64).collect();
                all[0] = if number.is_known() && number.constants[0] == 0 {
                    total
                } else if number.is_known() {
                    let is_it: Vec<_> = firsts.iter().map(|&n| n == number.constants[0]).collect();
                    let is_it = this.e.mask_lanes(&is_it);
                    element::select(this.e, is_it, total, all[0])
                } else {
                    let firsts = this.e.int_lanes(Lane::I32, &firsts);
                    let number = number.in_lanes(this.e, Lane::I32, lanes);
                    let is_it = this.e.compare_int(IntCondition::Eq, firsts, number);
                    element::select(this.e, is_it, total, all[0])
                };
            }
            all
        };
        let totals = self.repeat(point.active, group, vec![identity], &mut reduce_group)[0];
        let initial = self.element(reduction.initial[0], point);
        self.binary(op, ty, initial, totals)
    }

    /// Combines the lanes of each of a power of two of vectors, and leaves their totals in turn all along one.
    ///
    /// Each round combines every lane with a partner. While there are several vectors, two share a
    /// register for that: `a0 a1 a2 a3` and `b0 b1 b2 b3` become `a01 b01 a23 b23`, and then `a b a b`.
    fn combine_lanes(
        &mut self,
        op: BinaryOp,
        ty: ElementType,
        vectors: &[Element],
        lanes: usize,
    ) -> Element {
        let mut vectors = vectors.to_vec();
        for distance in (0..lanes.ilog2()).map(|bit| 1 << bit) {
            let partners: Vec<_> = (0..lanes).map(|lane| lane ^ distance).collect();
            let is_second: Vec<_> = (0..lanes).map(|lane| lane & distance != 0).collect();
            let mut fewer = Vec::new();
            for pair in vectors.chunks(2) {
                let [own, others] = match *pair {
                    [a, b] => {
                        let is_second = self.e.mask_lanes(&is_second);
                        [[b, a], [a, b]]
                            .map(|[yes, no]| element::select(self.e, is_second, yes, no))
                    }
                    _ => [pair[0]; 2],
                };
                let others = others.map(|part| self.e.permute(part, &partners));
                fewer.push(self.binary(op, ty, own, others));
            }
            vectors = fewer;
        }
        vectors[0]
    }

    /// Runs the loops from `level` inwards. The accumulators are by point, then by partial.
    fn accumulate(
        &mut self,
        loops: &Loops<'n>,
        level: usize,
        points: &mut [Point],
        partial: usize,
        mut accumulators: Vec<Element>,
    ) -> Vec<Element> {
        let Some(&(variable, block)) = loops.levels.get(level) else {
            let own = accumulators.chunks_mut(loops.width()).skip(partial).step_by(loops.partials);
            for (point, accumulators) in points.iter_mut().zip(own) {
                self.take_in(loops, point, accumulators);
            }
            return accumulators;
        };
        let is_across = loops.is_across && level + 1 == loops.levels.len();
        let all_lanes = points[0].lanes;
        let lanes = if is_across { all_lanes } else { 1 };
        let mut run_block = |this: &mut Self, start: &Position, count: usize, mut accumulators| {
            for first in (0..count).step_by(lanes) {
                let active = lanes.min(count - first);
                let steps = (0..lanes).map(|lane| (first + lane.min(active - 1)) as i64);
                let position = start.plus(this.e, &Position::of_lanes(steps));
                let mut inner = points.to_vec();
                for point in &mut inner {
                    point.bind(variable, position.clone());
                    if is_across {
                        point.active = active;
                        point.varying |= this.dependence[variable];
                    }
                }
                let partial = first / lanes % loops.partials;
                accumulators = this.accumulate(loops, level + 1, &mut inner, partial, accumulators);
            }
            accumulators
        };
        let extent = self.nest.extent(variable);
        let steps = match loops.grouping {
            Grouping::OneByOne => Vec::new(),
            Grouping::Sum(lengths) | Grouping::InOrder(lengths, _) => {
                let terms =
                    [level, level + 1].map(|level| self.terms_from(loops, level, all_lanes));
                lengths.steps(extent, block, terms)
            }
        };
        if steps.is_empty() {
            return self.repeat(extent, block, accumulators, &mut run_block);
        }
        let fresh = self.fresh_set(loops, all_lanes).repeat(accumulators.len() / loops.width());
        let join = |this: &mut Self, totals, run| this.join_run(loops, totals, run, all_lanes);
        let runs = Runs { steps: &steps, fresh: &fresh, join: &join };
        self.repeat_in_runs(extent, block, &runs, accumulators, &mut run_block)
    }

    /// How many terms each accumulator takes in the loops from `level` inwards.
    fn terms_from(&self, loops: &Loops<'n>, level: usize, lanes: usize) -> usize {
        let mut extents = loops.levels[level..].iter().map(|level| self.nest.extent(level.0));
        let sharers = loops.partials * if loops.is_across { lanes } else { 1 };
        let innermost = extents.next_back().map_or(1, |extent| extent.div_ceil(sharers));
        extents.fold(innermost, usize::saturating_mul)
    }

    /// A set of accumulators at the start of a run.
    fn fresh_set(&mut self, loops: &Loops<'n>, lanes: usize) -> Vec<Element> {
        let zero = |&initial: &NodeId| self.identity(BinaryOp::Add, self.nest[initial].ty, lanes);
        let mut set: Vec<_> = loops.reduction.initial.iter().map(zero).collect();
        if let Grouping::InOrder(..) = loops.grouping {
            set.push(Element::real(self.e.mask(lanes, false)));
        }
        set
    }

    /// Combines each set of `totals` with that of the run which follows it.
    fn join_run(
        &mut self,
        loops: &Loops<'n>,
        mut totals: Vec<Element>,
        run: Vec<Element>,
        lanes: usize,
    ) -> Vec<Element> {
        let ty = self.nest[loops.reduction.initial[0]].ty;
        for (totals, run) in totals.chunks_mut(loops.width()).zip(run.chunks(loops.width())) {
            let Grouping::InOrder(_, reducer) = loops.grouping else {
                totals[0] = self.binary(BinaryOp::Add, ty, totals[0], run[0]);
                continue;
            };
            let (has_begun, values) = run.split_last().expect("a set ends with its mask");
            let combined = self.combine_in_order(reducer, totals, values, lanes);
            // Only guards can leave a run empty.
            let mask = (!loops.reduction.guards.is_empty()).then_some(has_begun.value);
            self.replace_where(mask.as_slice(), totals, combined);
        }
        totals
    }

    /// The next state of a set of accumulators of [`Grouping::InOrder`].
    fn combine_in_order(
        &mut self,
        reducer: ComputationId,
        set: &[Element],
        values: &[Element],
        lanes: usize,
    ) -> Elements {
        let (has_begun, totals) = set.split_last().expect("a set ends with its mask");
        let arguments: Elements = totals.iter().chain(values).copied().collect();
        let mut next =
            evaluate_scalar_computation(self.e, &self.module[reducer], &arguments, lanes);
        for (next, &value) in next.iter_mut().zip(values) {
            *next = element::select(self.e, has_begun.value, *next, value);
        }
        next.push(Element::real(self.e.mask(lanes, true)));
        next
    }

    /// Replaces the accumulators in the lanes where every mask is set.
    fn replace_where(&mut self, masks: &[Value], accumulators: &mut [Element], new: Elements) {
        for (accumulator, new) in accumulators.iter_mut().zip(new) {
            let keep_old = |new, &mask| element::select(self.e, mask, new, *accumulator);
            *accumulator = masks.iter().fold(new, keep_old);
        }
    }

    /// Combines the values at one point into the accumulators.
    fn take_in(&mut self, loops: &Loops<'n>, point: &mut Point, accumulators: &mut [Element]) {
        let reduction = loops.reduction;
        let mut masks = smallvec::SmallVec::<[_; 2]>::new();
        match self.test(&reduction.guards, point) {
            Outcome::Never => return,
            Outcome::Always => {}
            Outcome::Where(mask) => masks.push(mask),
        }
        if loops.is_across && point.active < point.lanes {
            let is_active: Vec<_> = (0..point.lanes).map(|lane| lane < point.active).collect();
            masks.push(self.e.mask_lanes(&is_active));
        }
        let nodes = loops.factors.as_ref().map_or(&reduction.values[..], |factors| factors);
        let values: Elements = nodes.iter().map(|&id| self.element(id, point)).collect();
        let combined = match (loops.grouping, reduction.combiner) {
            (Grouping::InOrder(_, reducer), _) => {
                self.combine_in_order(reducer, accumulators, &values, point.lanes)
            }
            (_, Combiner::Computation(reducer)) if loops.factors.is_none() => {
                let arguments: Elements = accumulators.iter().copied().chain(values).collect();
                evaluate_scalar_computation(self.e, &self.module[reducer], &arguments, point.lanes)
            }
            _ => {
                let ty = self.nest[reduction.initial[0]].ty;
                Elements::from_slice(&[
                    self.multiply_add(ty, [values[0], values[1], accumulators[0]])
                ])
            }
        };
        self.replace_where(&masks, accumulators, combined);
    }

    fn multiply_add(&mut self, ty: ElementType, [a, b, sum]: [Element; 3]) -> Element {
        if self.contracts && matches!(ty, ElementType::F32 | ElementType::F64) {
            let op = Op::Intrinsic(Intrinsic::MultiplyAdd);
            return element::apply(self.e, &op, &[ty; 3], ty, &[a, b, sum]);
        }
        if let (true, Some(a_im), Some(b_im), Some(sum_im)) =
            (self.contracts, a.imaginary, b.imaginary, sum.imaginary)
        {
            let (re, im) =
                (self.e.fma(a.value, b.value, sum.value), self.e.fma(a.value, b_im, sum_im));
            let negated = self.e.neg(a_im);
            return Element {
                value: self.e.fma(negated, b_im, re),
                imaginary: Some(self.e.fma(a_im, b.value, im)),
            };
        }
        let (add, multiply) = sum_and_product(ty);
        let product = self.binary(multiply, ty, a, b);
        self.binary(add, ty, sum, product)
    }
}
