//! Emits the nodes of a nest at one point.

use std::rc::Rc;

use smallvec::SmallVec;

use super::NestEmitter;
use super::point::{Point, Position, Slot};
use super::reduce::cost_along;
use crate::hlo::{Op, UnaryOp};
use crate::lower::element::{self, Element};
use crate::lower::math::{self, Scope};
use crate::native::{IntCondition, Lane, Value};
use crate::plan::kernel::{Bounds, Index, NodeId, Operation, Source, Variables};

pub(super) type Elements = SmallVec<[Element; 4]>;

/// The outcome of tests of indices.
#[derive(Clone, Copy)]
pub(super) enum Outcome {
    Always,
    Never,
    Where(Value),
}

impl NestEmitter<'_> {
    /// Recurses as deep as the fusion is, which fusion bounds.
    pub(super) fn element(&mut self, id: NodeId, point: &mut Point) -> Element {
        if let Slot::Element(element) = point.slots[id] {
            return element;
        }
        let nest = self.nest;
        let element = match &nest[id].operation {
            Operation::Elementwise { operands, .. } => {
                let mut elements = Elements::new();
                for &operand in operands {
                    elements.push(self.element(operand, point));
                }
                self.apply(id, &elements)
            }
            _ => self.indexed_element(id, point),
        };
        point.slots[id] = Slot::Element(element);
        element
    }

    /// Computes a node at all points, one operation at a time. A processor looks only so far ahead,
    /// and overlaps the points' chains of dependent instructions only if they are close together.
    pub(super) fn in_step(&mut self, id: NodeId, points: &mut [Point]) {
        let nest = self.nest;
        if points.iter().all(|point| matches!(point.slots[id], Slot::Element(_))) {
            return;
        }
        if let Operation::Elementwise { operands, .. } = &nest[id].operation {
            operands.iter().for_each(|&operand| self.in_step(operand, points));
        }
        for point in points {
            self.element(id, point);
        }
    }

    #[inline(never)]
    fn apply(&mut self, id: NodeId, elements: &[Element]) -> Element {
        let node = &self.nest[id];
        let Operation::Elementwise { op, operands } = &node.operation else { unreachable!() };
        let types: SmallVec<[_; 4]> =
            operands.iter().map(|&operand| self.nest[operand].ty).collect();
        self.root_by_steps(op, elements[0])
            .unwrap_or_else(|| element::apply(self.e, op, &types, node.ty, elements))
    }

    /// A square root that the divider would keep a short body waiting for.
    fn root_by_steps(&mut self, op: &Op, x: Element) -> Option<Element> {
        let is_wanted = matches!(op, Op::Unary(UnaryOp::Sqrt | UnaryOp::Rsqrt))
            && x.imaginary.is_none()
            && self.nest.points(&self.nest.loops) >= self.machine.thresholds.unrolled_points
            && cost_along(self.nest, &self.dependence, Variables::MAX)
                < self.machine.thresholds.root_work;
        let estimate = is_wanted.then(|| self.e.estimate_inverse_root(x.value))??;
        let scope = Scope::new(self.e);
        let root = math::sqrt_by_steps(scope.expr(x.value), scope.expr(estimate));
        Some(if *op == Op::Unary(UnaryOp::Rsqrt) { 1.0 / root } else { root }.into())
    }

    #[inline(never)]
    fn indexed_element(&mut self, id: NodeId, point: &mut Point) -> Element {
        let nest = self.nest;
        let ty = nest[id].ty;
        match &nest[id].operation {
            Operation::Load { source, offset: index } => {
                let offset = self.position(index, point);
                self.prefetch(source, ty.byte_size() as i64, index, &offset, point);
                (self.load_field(id, &offset, point))
                    .or_else(|| self.look_up(source, ty, index, &offset, point))
                    .unwrap_or_else(|| self.load(source, ty, &offset, point))
            }
            Operation::Position(index) => {
                let position = self.position(index, point);
                Element::real(position.in_lanes(self.e, element::lane_of(ty), point.lanes))
            }
            Operation::Choose { test, yes, no } => {
                match self.test(std::slice::from_ref(test), point) {
                    Outcome::Always => self.element(*yes, point),
                    Outcome::Never => self.element(*no, point),
                    Outcome::Where(mask) => {
                        let (yes, no) = (self.element(*yes, point), self.element(*no, point));
                        element::select(self.e, mask, yes, no)
                    }
                }
            }
            Operation::Reduced(reduce) => {
                self.reduce(*reduce, std::slice::from_mut(point));
                self.element(id, point)
            }
            other => unreachable!("{other:?} is not an element"),
        }
    }

    pub(super) fn position(&mut self, index: &Index, point: &mut Point) -> Position {
        let mut sum = Position::constant(index.constant);
        for &(id, coefficient) in &index.terms {
            let term = match &point.slots[id] {
                Slot::Index(position) => position.clone(),
                _ => Rc::new(self.index_node(id, point)),
            };
            sum.add_multiple(self.e, &term, coefficient);
            point.slots[id] = Slot::Index(term);
        }
        sum
    }

    fn index_node(&mut self, id: NodeId, point: &mut Point) -> Position {
        let nest = self.nest;
        let bounds = nest[id].bounds;
        let value = match &nest[id].operation {
            Operation::Quotient(index, divisor) => {
                let dividend = self.position(index, point);
                if dividend.is_known() {
                    return Position::of_lanes(dividend.constants.iter().map(|x| x / divisor));
                }
                if self.is_aligned(&dividend, *divisor) {
                    return self.aligned_quotient(&dividend, *divisor);
                }
                let dividend = dividend.value(self.e, self.index_lane, point.lanes);
                let divisor = self.int_like(dividend, *divisor);
                self.e.div_int(dividend, divisor, false)
            }
            Operation::Remainder(quotient) => return self.remainder(*quotient, point),
            Operation::Clamped(index) => {
                let position = self.position(index, point);
                if position.is_known() {
                    let clamp = |x: &i64| *x.clamp(&bounds.low, &bounds.high);
                    return Position::of_lanes(position.constants.iter().map(clamp));
                }
                let value = position.value(self.e, self.index_lane, point.lanes);
                self.clamp(value, bounds, true)
            }
            Operation::ClampedElement(element) => {
                return self.clamped_element(*element, id, point);
            }
            other => unreachable!("{other:?} is not bound, or not an index"),
        };
        Position::of(self.e, value)
    }

    fn remainder(&mut self, quotient: NodeId, point: &mut Point) -> Position {
        let (dividend, divisor) = self.nest.division(quotient);
        let mut rest = self.position(dividend, point);
        if rest.is_known() || self.is_aligned(&rest, divisor) {
            return Position::of_lanes(rest.constants.iter().map(|x| x.rem_euclid(divisor)));
        }
        let quotient = self.position(&Index::of(quotient), point);
        rest.add_multiple(self.e, &quotient, -divisor);
        // As one value, it does not hand its terms and their factors on to the next division.
        let value = rest.value(self.e, self.index_lane, point.lanes);
        Position::of(self.e, value)
    }

    /// Whether the lanes of a division are a fixed pattern, since its counters step by multiples of
    /// `divisor`.
    fn is_aligned(&self, dividend: &Position, divisor: i64) -> bool {
        let is_multiple = |&(value, factor): &(Value, i64)| {
            let step = self.counter_steps.iter().rfind(|counter| counter.0 == value);
            factor
                .checked_mul(step.map_or(1, |counter| counter.1))
                .is_some_and(|x| x % divisor == 0)
        };
        dividend.vector.is_none()
            && !dividend.is_uniform()
            && dividend.scalars.iter().all(is_multiple)
    }

    fn aligned_quotient(&mut self, dividend: &Position, divisor: i64) -> Position {
        let [zero, by] = [0, divisor].map(|constant| self.e.int(Lane::I64, 1, constant));
        let sum = dividend.add_scalars(self.e, zero, 1);
        let whole = self.e.div_int(sum, by, true);
        let in_lanes = dividend.constants.iter().map(|x| x.div_euclid(divisor));
        Position::of(self.e, whole).plus(self.e, &Position::of_lanes(in_lanes))
    }

    /// Whether an index node is a scatter's start, of which one test says if it is in range. Only
    /// the store uses it, so it needs no clamping.
    fn is_guarded_start(&self, id: NodeId) -> bool {
        let is_its_range = |pair: &[Index]| pair[1] == Index::of(id) && range_of(pair).is_some();
        self.nest[id].bounds.low < 0 && self.nest.guards.windows(2).any(is_its_range)
    }

    /// The index node `index`, which clamps the element `id`.
    fn clamped_element(&mut self, id: NodeId, index: NodeId, point: &mut Point) -> Position {
        let (node, bounds) = (&self.nest[id], self.nest[index].bounds);
        if let Operation::Load { source: Source::Constant(array), offset } = &node.operation {
            let offset = self.position(offset, point);
            if offset.is_known() {
                return Position::of_lanes(offset.constants.iter().map(|&at| {
                    let value = array.integer_at(at as usize).unwrap_or(0);
                    value.clamp(bounds.low.into(), bounds.high.into()) as i64
                }));
            }
        }
        let is_signed = node.ty.is_signed_integer();
        let is_uniform = point.lanes == 1 || self.dependence[id] & point.varying == 0;
        let value = match is_uniform && point.lanes > 1 {
            true => self.element(id, &mut self.variables_of(point, 1)).value,
            false => self.element(id, point).value,
        };
        let lane = if is_uniform { Lane::I64 } else { self.index_lane };
        let wider = if self.e.lane(value) == Lane::I64 { Lane::I64 } else { lane };
        let value = self.e.convert(value, wider, is_signed);
        let is_only_guarded = is_uniform && self.is_guarded_start(index);
        let value = match is_uniform && !self.is_unrolled && bounds.low == 0 {
            _ if is_only_guarded => value,
            true => self.clamp_rarely(value, bounds, is_signed),
            false => self.clamp(value, bounds, is_signed),
        };
        let value = self.e.convert(value, lane, true);
        Position::of(self.e, value)
    }

    /// A point with the same variables, at which nothing has been computed.
    pub(super) fn variables_of(&self, point: &Point, lanes: usize) -> Point {
        let mut fresh = Point::new(self.nest, lanes);
        for (id, node) in self.nest.iter() {
            if node.operation == Operation::Variable {
                fresh.slots[id] = point.slots[id].clone();
            }
        }
        fresh
    }

    pub(super) fn int_like(&mut self, model: Value, constant: i64) -> Value {
        self.e.int(self.e.lane(model), self.e.lanes(model), constant)
    }

    fn clamp(&mut self, value: Value, bounds: Bounds, is_signed: bool) -> Value {
        let [low, high] = [bounds.low, bounds.high].map(|bound| self.int_like(value, bound));
        let value = self.e.min_int(value, high, is_signed);
        if is_signed { self.e.max_int(value, low, true) } else { value }
    }

    /// [`Self::clamp`] for a scalar and bounds from zero. An index is nearly always in range, and then
    /// costs one predicted branch, which the load does not wait for.
    fn clamp_rarely(&mut self, value: Value, bounds: Bounds, is_signed: bool) -> Value {
        let [zero, high] = [0, bounds.high].map(|bound| self.int_like(value, bound));
        let name = if is_signed { "clamp_signed" } else { "clamp_unsigned" };
        self.e.pure_region(name, &[value, high], |e| {
            let is_outside = e.compare_int(IntCondition::Above, value, high);
            e.begin_rare_if(is_outside);
            let is_negative = e.compare_int(IntCondition::Lt, value, zero);
            let end = if is_signed { e.select(is_negative, zero, high) } else { high };
            e.begin_else(&[end]);
            e.end_if(&[value]).into()
        })[0]
    }

    /// Where all of the indices are at least zero. A uniform outcome is a scalar mask.
    pub(super) fn test(&mut self, indices: &[Index], point: &mut Point) -> Outcome {
        let mut all: Option<Value> = None;
        for (number, index) in indices.iter().enumerate() {
            let position = self.position(index, point);
            let is_variable_scalar = position.is_uniform() && !position.is_known();
            let mask = if is_variable_scalar && range_of(&indices[number..]).is_some() {
                continue;
            } else if is_variable_scalar
                && let Some(last) =
                    number.checked_sub(1).and_then(|first| range_of(&indices[first..]))
            {
                let value = position.value(self.e, Lane::I64, 1);
                let count = self.int_like(value, last + 1);
                self.e.compare_int(IntCondition::Below, value, count)
            } else if position.is_known() {
                let passes: SmallVec<[_; 16]> =
                    position.constants.iter().map(|&x| x >= 0).collect();
                match (passes.contains(&true), passes.contains(&false)) {
                    (_, false) => continue,
                    (false, _) => return Outcome::Never,
                    _ => self.e.mask_lanes(&passes),
                }
            } else {
                let value = position.value(self.e, self.index_lane, point.lanes);
                let zero = self.int_like(value, 0);
                self.e.compare_int(IntCondition::Ge, value, zero)
            };
            all = Some(all.map_or(mask, |all| {
                let lanes = self.e.lanes(all).max(self.e.lanes(mask));
                let [all, mask] = [all, mask].map(|mask| self.spread(mask, lanes));
                self.e.and(all, mask)
            }));
        }
        all.map_or(Outcome::Always, Outcome::Where)
    }

    fn spread(&mut self, value: Value, lanes: usize) -> Value {
        if self.e.lanes(value) == lanes { value } else { self.e.splat(value, lanes) }
    }
}

/// If the first two tests say that the second's index is in `0..=last`, that bound.
fn range_of(tests: &[Index]) -> Option<i64> {
    let [upper, lower, ..] = tests else { return None };
    let is_range =
        lower.constant == 0 && upper.constant >= 0 && *upper == lower * -1 + upper.constant;
    is_range.then_some(upper.constant)
}
