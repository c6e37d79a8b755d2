//! Emits a loop nest, at any lane count: as vector loops, or unrolled into scalars.

mod access;
mod evaluate;
mod fields;
mod held;
mod kept;
mod packed;
mod point;
mod prefetch;
mod reduce;
mod runs;
mod tiling;
mod transpose;

pub(super) use held::Held;
pub(super) use kept::without_kept_rows;
pub(super) use prefetch::NextTile;
pub(super) use tiling::Tiling;

use std::ops::Range;

use rustc_hash::FxHashMap;

use self::point::{Point, Position, times};
use super::element::{self, Element};
use crate::context::Machine;
use crate::hlo::HloModule;
use crate::literal::ArrayLiteral;
use crate::native::{Access, Emitter, IntCondition, Lane, Value};
use crate::passes::cost::SHORT_REDUCTION;
use crate::plan::kernel::{Nest, NodeId, Operation, PerNode, Variables, set_of};

/// An array that a nest reads or writes.
#[derive(Clone)]
pub(super) enum Operand {
    Memory {
        pointer: Value,
        access: Access,
    },
    /// Only for scalar code.
    Registers(Vec<Element>),
    /// Only for the kernels of an unrolled group.
    Held(Held),
    Constant(ArrayLiteral),
}

/// What code is emitted under.
#[derive(Clone, Copy)]
pub(super) struct Settings<'m> {
    pub(super) module: &'m HloModule,
    pub(super) machine: &'m Machine,
    /// Whether a dot's multiplies and adds may be fused.
    pub(super) contracts: bool,
    /// The address of a byte that ends every loop once it is set.
    pub(super) cancellation_flag: Option<Value>,
    /// What to prefetch beside each store.
    pub(super) next_tiles: &'m [NextTile],
}

/// The rows that one call of a kernel covers.
#[derive(Clone, Copy)]
pub(super) struct RowRange {
    pub(super) begin: Value,
    pub(super) end: Value,
    /// A power of two that divides `begin`, and also `end` unless that is the last row.
    pub(super) alignment: usize,
}

/// Emits every point of the nest as scalar code.
pub(super) fn emit_unrolled(
    e: &mut Emitter,
    settings: Settings<'_>,
    nest: &Nest,
    inputs: &[Operand],
    outputs: &mut [Operand],
) {
    let mut emitter = NestEmitter::new(e, settings, nest, inputs, None);
    let point = |mut number: usize| {
        let mut point = Point::new(nest, 1);
        for &variable in nest.loops.iter().rev() {
            point.bind(variable, Position::constant((number % nest.extent(variable)) as i64));
            number /= nest.extent(variable);
        }
        point
    };
    let mut points: Vec<_> = (0..nest.points(&nest.loops)).map(point).collect();
    emitter.store_batch(&mut points, outputs);
}

/// Registers that stand for an array until a nest has stored every element.
pub(super) fn blank_registers(e: &mut Emitter, value: &crate::plan::Value) -> Operand {
    Operand::Registers(vec![
        element::constant(e, value.ty, 1, &[0; 16][..value.ty.byte_size()]);
        value.elements
    ])
}

pub(super) fn emit_loops(
    e: &mut Emitter,
    settings: Settings<'_>,
    nest: &Nest,
    tiling: &Tiling,
    rows: Option<RowRange>,
    inputs: &[Operand],
    outputs: &mut [Operand],
) {
    e.expect_reloads(nest.combiner.is_some() || rows.is_none());
    let mut emitter = NestEmitter::new(e, settings, nest, inputs, Some(tiling));
    emitter.levels(tiling, rows, &mut Vec::new(), outputs);
}

/// The steps that a loop takes in the current iteration.
struct Steps {
    variable: NodeId,
    start: Position,
    count: usize,
}

/// Emits one block of a loop's steps from a start, and maps the carried values.
type BlockBody<'b, 'n> =
    &'b mut dyn FnMut(&mut NestEmitter<'n>, &Position, usize, Vec<Element>) -> Vec<Element>;

/// Emits one iteration of a loop from its counter, and maps the carried values.
type LoopBody<'b, 'n> =
    &'b mut dyn FnMut(&mut NestEmitter<'n>, Value, Vec<Element>) -> Vec<Element>;

struct NestEmitter<'n> {
    e: &'n mut Emitter,
    module: &'n HloModule,
    machine: &'n Machine,
    contracts: bool,
    cancellation_flag: Option<Value>,
    next_tiles: &'n [NextTile],
    nest: &'n Nest,
    inputs: &'n [Operand],
    dependence: PerNode<Variables>,
    is_unrolled: bool,
    index_lane: Lane,
    lane_variables: &'n [NodeId],
    across: &'n [(NodeId, NodeId)],
    records: transpose::Records<'n>,
    /// Loop counters, each with a number that divides all its values.
    counter_steps: Vec<(Value, i64)>,
    /// What unrolled code has loaded, by input and offset.
    loaded: FxHashMap<(usize, i64), Element>,
}

impl<'n> NestEmitter<'n> {
    fn new(
        e: &'n mut Emitter,
        Settings { module, machine, contracts, cancellation_flag, next_tiles }: Settings<'n>,
        nest: &'n Nest,
        inputs: &'n [Operand],
        tiling: Option<&'n Tiling>,
    ) -> Self {
        Self {
            e,
            module,
            machine,
            contracts,
            cancellation_flag,
            next_tiles,
            nest,
            inputs,
            dependence: nest.dependence(),
            is_unrolled: tiling.is_none(),
            index_lane: tiling.map_or(Lane::I64, |tiling| tiling.index_lane),
            lane_variables: tiling.map_or(&[], |tiling| &tiling.lane_variables),
            across: tiling.map_or(&[], |tiling| &tiling.across),
            records: tiling.map_or_else(Default::default, |_| transpose::records(nest)),
            counter_steps: Vec::new(),
            loaded: FxHashMap::default(),
        }
    }

    fn scalar(&mut self, constant: usize) -> Value {
        self.e.int(Lane::I64, 1, constant as i64)
    }

    fn exit_unless(&mut self, mut goes_on: Value) {
        if let Some(flag) = self.cancellation_flag {
            let flag = super::cancellation::set_bit(self.e, flag);
            let zero = self.e.int(Lane::I32, 1, 0);
            let is_wanted = self.e.compare_int(IntCondition::Eq, flag, zero);
            goes_on = self.e.and(goes_on, is_wanted);
        }
        self.e.exit_unless(goes_on);
    }

    /// Takes `extent` steps, `block` at a time and then the rest.
    fn repeat(
        &mut self,
        extent: usize,
        block: usize,
        mut carried: Vec<Element>,
        body: BlockBody<'_, 'n>,
    ) -> Vec<Element> {
        let whole = extent / block * block;
        if whole == block {
            carried = body(self, &Position::constant(0), block, carried);
        } else if whole > block {
            let all = self.scalar(0)..self.scalar(whole);
            carried = self.count_through(all, block, carried, &mut |this, counter, carried| {
                let start = Position::of(this.e, counter);
                body(this, &start, block, carried)
            });
        }
        if whole < extent {
            carried = body(self, &Position::constant(whole as i64), extent - whole, carried);
        }
        carried
    }

    /// A loop over a range that is not empty, and starts at a multiple of `step`.
    fn count_through(
        &mut self,
        Range { start, end }: Range<Value>,
        step: usize,
        carried: Vec<Element>,
        body: LoopBody<'_, 'n>,
    ) -> Vec<Element> {
        let parts = carried.iter().flat_map(|element| element.parts());
        let at_head = self.e.begin_loop(&std::iter::once(start).chain(parts).collect::<Vec<_>>());
        let mut parts = at_head[1..].iter();
        let rebind = |element: &Element| element.map(|part| *parts.next().unwrap_or(&part));
        self.counter_steps.push((at_head[0], step as i64));
        let carried = body(self, at_head[0], carried.iter().map(rebind).collect());
        let step = self.scalar(step);
        let counter = self.e.add(at_head[0], step);
        let goes_on = self.e.compare_int(IntCondition::Lt, counter, end);
        self.exit_unless(goes_on);
        let parts = carried.iter().flat_map(|element| element.parts());
        self.e.end_loop(&std::iter::once(counter).chain(parts).collect::<Vec<_>>());
        carried
    }

    /// Takes the steps of the row loop that lie in `rows`.
    fn repeat_rows(&mut self, rows: RowRange, block: usize, body: BlockBody<'_, 'n>) {
        let span = self.nest.rows.expect("a nest with a row loop has a span");
        let extent = span.count * span.scale;
        let aligned_steps = rows.alignment << span.scale.trailing_zeros();
        let block = block.min(aligned_steps).next_power_of_two();
        let [begin, end] = [rows.begin, rows.end].map(|row| {
            let (first, count, zero) =
                (self.scalar(span.first), self.scalar(span.count), self.scalar(0));
            let mut row = self.e.sub(row, first);
            if span.first > 0 {
                row = self.e.max_int(row, zero, true);
            }
            let row = self.e.min_int(row, count, true);
            times(self.e, row, span.scale as i64)
        });
        let is_aligned = (span.first * span.scale).is_multiple_of(block);
        let rest = match block <= extent {
            true => self.while_below(begin..end, block, is_aligned, body),
            false => begin,
        };
        if !is_aligned {
            self.while_below(rest..end, 1, true, body);
        } else if !extent.is_multiple_of(block) {
            let is_left = self.e.compare_int(IntCondition::Lt, rest, end);
            self.e.begin_if(is_left);
            body(self, &Position::of(self.e, rest), extent % block, Vec::new());
            self.e.begin_else(&[]);
            self.e.end_if(&[]);
        }
    }

    /// Takes whole blocks while they fit, and returns where it stopped.
    fn while_below(
        &mut self,
        Range { start: begin, end }: Range<Value>,
        block: usize,
        is_aligned: bool,
        body: BlockBody<'_, 'n>,
    ) -> Value {
        let steps = self.scalar(block);
        let last = self.e.sub(end, steps);
        let counter = self.e.begin_loop(&[begin])[0];
        let fits = self.e.compare_int(IntCondition::Le, counter, last);
        self.e.exit_unless(fits);
        // After the loop the counter may be where `begin` was clamped to.
        let outer_counters = self.counter_steps.len();
        self.counter_steps.extend(is_aligned.then_some((counter, block as i64)));
        body(self, &Position::of(self.e, counter), block, Vec::new());
        self.counter_steps.truncate(outer_counters);
        let next = self.e.add(counter, steps);
        self.e.end_loop(&[next]);
        counter
    }

    /// Emits the loops inside `outer`, unless their row is [`kept`].
    fn levels(
        &mut self,
        tiling: &Tiling,
        rows: Option<RowRange>,
        outer: &mut Vec<Steps>,
        outputs: &mut [Operand],
    ) {
        let Some(test) = tiling.row_test.filter(|test| test.depth == outer.len()) else {
            return self.next_level(tiling, rows, outer, outputs);
        };
        let changes = self.row_changes(test, outer);
        self.e.begin_if(changes);
        self.next_level(tiling, rows, outer, outputs);
        self.e.begin_else(&[]);
        self.e.end_if(&[]);
    }

    fn next_level(
        &mut self,
        tiling: &Tiling,
        rows: Option<RowRange>,
        outer: &mut Vec<Steps>,
        outputs: &mut [Operand],
    ) {
        let Some(&(variable, block)) = tiling.levels.get(outer.len()) else {
            if let Some(bytes) = tiling.packed_bytes {
                self.take_packed_vectors(bytes, outer, &outputs[0]);
            }
            let mut points = self.batch(outer, tiling.lanes);
            if tiling.transposes {
                self.prefetch_next_columns(&mut points, outputs);
                self.transposed_loads(&mut points);
            }
            self.prefetch_next_tiles(&mut points);
            self.long_reductions(&mut points);
            if let Some(pointer) = self.output_of_records(tiling, outputs) {
                return self.store_records(&mut points, tiling.fields, pointer);
            }
            return self.store_batch(&mut points, outputs);
        };
        let mut body = |this: &mut Self, start: &Position, count, nothing| {
            outer.push(Steps { variable, start: start.clone(), count });
            this.levels(tiling, rows, outer, outputs);
            outer.pop();
            nothing
        };
        match rows.filter(|_| variable == self.nest.loops[0]) {
            Some(rows) => self.repeat_rows(rows, block, &mut body),
            None => {
                let head = self.steps_to_alignment(tiling, variable);
                if head > 0 {
                    body(self, &Position::constant(0), head, Vec::new());
                }
                let rest = self.nest.extent(variable) - head;
                self.repeat(rest, block, Vec::new(), &mut |this, start, count, nothing| {
                    let start = start.plus(this.e, &Position::constant(head as i64));
                    body(this, &start, count, nothing)
                });
            }
        }
    }

    /// The steps along a long row after which its stores start at whole vectors, as in the interior of a grid.
    /// A vector that straddles two cache lines costs twice as much, and a stencil's loads follow its stores.
    fn steps_to_alignment(&self, tiling: &Tiling, variable: NodeId) -> usize {
        let (nest, lanes) = (self.nest, tiling.lanes as i64);
        let keeps_alignment = |&(other, step): &(NodeId, i64)| {
            if other == variable { step == 1 } else { step % lanes == 0 }
        };
        let is_suited = tiling.lane_variables[..] == [variable]
            && tiling.across.is_empty()
            && !tiling.transposes
            && tiling.packed_bytes.is_none()
            && nest.extent(variable) >= self.machine.thresholds.aligned_row_vectors * tiling.lanes
            && tiling.levels.last().is_some_and(|&(_, block)| block < nest.extent(variable))
            && nest.offset.terms.iter().all(keeps_alignment);
        if is_suited {
            (lanes - nest.offset.constant.rem_euclid(lanes)) as usize % tiling.lanes
        } else {
            0
        }
    }

    /// The point, of one lane, at which each of these loops starts its present steps.
    fn first_point(&self, all_steps: &[Steps]) -> Point {
        let mut point = Point::new(self.nest, 1);
        all_steps.iter().for_each(|steps| point.bind(steps.variable, steps.start.clone()));
        point
    }

    /// Takes those steps of the innermost loop that fill packed vectors. The others take one at a time.
    fn take_packed_vectors(&mut self, bytes: usize, all_steps: &mut [Steps], output: &Operand) {
        let mut first = self.first_point(all_steps);
        let steps = all_steps.last_mut().expect("a packed nest has a loop");
        let (per_vector, mut points) = (self.e.vector_bits() / 8 / bytes, Vec::new());
        while steps.count >= per_vector {
            first.bind(steps.variable, steps.start.clone());
            points.push(first.clone());
            steps.start = steps.start.plus(self.e, &Position::constant(per_vector as i64));
            steps.count -= per_vector;
        }
        self.store_packed(bytes, &mut points, output);
    }

    /// The vectors of one iteration of the innermost loop.
    fn batch(&mut self, all_steps: &[Steps], lanes: usize) -> Vec<Point> {
        let varying = set_of(&self.dependence, self.lane_variables);
        let mut points = vec![Point { active: 1, varying, ..Point::new(self.nest, lanes) }];
        for steps in all_steps {
            let mut finer = Vec::new();
            for point in &points {
                if self.lane_variables.first() == Some(&steps.variable) {
                    self.fill_lanes(point, steps, &mut finer);
                    continue;
                }
                for step in 0..steps.count {
                    let mut point = point.clone();
                    point.bind(
                        steps.variable,
                        steps.start.plus(self.e, &Position::constant(step as i64)),
                    );
                    finer.push(point);
                }
            }
            points = finer;
        }
        points
    }

    /// Spreads the steps of the first lane variable, and all those of the others, over vectors.
    fn fill_lanes(&mut self, outer: &Point, steps: &Steps, points: &mut Vec<Point>) {
        let inner_variables = &self.lane_variables[1..];
        let total = steps.count * self.nest.points(inner_variables);
        for first in (0..total).step_by(outer.lanes) {
            let mut point = Point { active: outer.lanes.min(total - first), ..outer.clone() };
            let numbers = (first..first + outer.lanes).map(|number| number.min(total - 1) as i64);
            let mut stride = 1;
            for &variable in inner_variables.iter().rev() {
                let extent = self.nest.extent(variable) as i64;
                point.bind(
                    variable,
                    Position::of_lanes(numbers.clone().map(|n| n / stride % extent)),
                );
                stride *= extent;
            }
            let in_lanes = Position::of_lanes(numbers.map(|number| number / stride));
            point.bind(steps.variable, steps.start.plus(self.e, &in_lanes));
            points.push(point);
        }
    }

    /// Runs each long reduction for the whole batch at once, which gives it independent chains.
    fn long_reductions(&mut self, points: &mut [Point]) {
        let (nest, own_loops) = (self.nest, set_of(&self.dependence, &self.nest.loops));
        for (id, node) in nest.iter() {
            if let Operation::Reduce(reduction) = &node.operation
                && nest.points(&reduction.variables) > SHORT_REDUCTION
                && self.dependence[id] & !own_loops == 0
            {
                self.reduce(id, points);
            }
        }
    }
}
