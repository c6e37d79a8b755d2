//! Emits the loads and stores of a nest at one point.

use smallvec::SmallVec;

use super::evaluate::{Elements, Outcome};
use super::point::{Point, Position, times};
use super::reduce::CHAINS;
use super::{NestEmitter, Operand};
use crate::lower::element::{self, Element};
use crate::lower::scalar::evaluate_scalar_computation;
use crate::native::{Access, IntCondition, Lane, Value};
use crate::plan::kernel::{Index, Source, gcd};
use crate::shape::ElementType;

/// The most vectors of a table that is looked up in registers.
const TABLE_VECTORS: i64 = 4;

impl NestEmitter<'_> {
    pub(super) fn load(
        &mut self,
        source: &Source,
        ty: ElementType,
        offset: &Position,
        point: &Point,
    ) -> Element {
        match source {
            Source::Constant(array) => {
                self.read(&Operand::Constant(array.clone()), ty, offset, point)
            }
            // Unrolled code stores only after its last load.
            Source::Input(input) if self.is_unrolled && offset.is_known() => {
                let key = (*input, offset.constants[0]);
                let known = self.loaded.get(&key).copied();
                let element =
                    known.unwrap_or_else(|| self.read(&self.inputs[*input], ty, offset, point));
                *self.loaded.entry(key).or_insert(element)
            }
            Source::Input(input) => self.read(&self.inputs[*input], ty, offset, point),
        }
    }

    /// Picks from a table of a few vectors by permutes, which are several times as quick as a gather.
    pub(super) fn look_up(
        &mut self,
        source: &Source,
        ty: ElementType,
        index: &Index,
        offset: &Position,
        point: &Point,
    ) -> Option<Element> {
        let (nest, lanes) = (self.nest, point.lanes as i64);
        // Of an array that is read by rows, only the present tile or band need exist.
        let is_by_rows = nest.rows.is_some() && index.coefficient(nest.loops[0]) != 0;
        let bounds = nest.bounds(index);
        let is_suitable = offset.vector.is_some()
            && !is_by_rows
            && bounds.high - bounds.low < TABLE_VECTORS * lanes
            && self.index_lane == Lane::I32
            && !ty.is_complex()
            && self.e.can_permute_by(element::lane_of(ty), point.lanes);
        if !is_suitable {
            return None;
        }
        let indices = offset.plus(self.e, &Position::constant(-bounds.low));
        let indices = indices.in_lanes(self.e, Lane::I32, point.lanes);
        let whole = Point::new(self.nest, point.lanes);
        let mut found = None;
        for first in (bounds.low..=bounds.high).step_by(point.lanes) {
            let run = Position::of_lanes((first..first + lanes).map(|at| at.min(bounds.high)));
            let own =
                self.load(source, ty, &run, &whole).map(|table| self.e.permute_by(table, indices));
            let last_before = self.int_like(indices, first - bounds.low - 1);
            let is_here = self.e.compare_int(IntCondition::Gt, indices, last_before);
            found =
                Some(found.map_or(own, |earlier| element::select(self.e, is_here, own, earlier)));
        }
        found
    }

    fn read(
        &mut self,
        array: &Operand,
        ty: ElementType,
        offset: &Position,
        point: &Point,
    ) -> Element {
        let (pointer, access) = match array {
            Operand::Memory { pointer, access } => (*pointer, *access),
            Operand::Constant(array) if offset.is_known() && offset.is_uniform() => {
                let bytes = array.element_bytes(offset.constants[0] as usize);
                return element::constant(self.e, ty, point.lanes, bytes);
            }
            Operand::Constant(array) => (self.e.constant_address(array), Access::ReadOnly),
            Operand::Held(held) => {
                let offsets = byte_offsets(offset, ty.byte_size() as i64, point);
                match offset.is_known().then(|| held.pick(self.e, &offsets)).flatten() {
                    Some(element) => return element,
                    // Straight code has no loop to hoist a load out of, and nothing is stored here again.
                    None => (held.in_memory(self.e), Access::ReadOnly),
                }
            }
            Operand::Registers(elements) if offset.is_known() => {
                return elements[offset.constants[0] as usize];
            }
            Operand::Registers(elements) => {
                let candidates = self.candidates(offset, elements.len()).into_iter();
                let choices = candidates.map(|(index, is_it)| (elements[index], is_it));
                let choose =
                    |(no, _), (yes, is_it)| (element::select(self.e, is_it, yes, no), is_it);
                return choices.reduce(choose).map_or(elements[0], |(element, _)| element);
            }
        };
        let size = ty.byte_size() as i64;
        if offset.vector.is_none() {
            let base = offset.add_scalars(self.e, pointer, size);
            return element::load(self.e, ty, base, &byte_offsets(offset, size, point), access);
        }
        // Only the whole offset is known to fit a lane. Its terms may be far larger, and cancel.
        let in_lanes = offset.in_lanes(self.e, self.index_lane, point.lanes);
        let in_lanes = times(self.e, in_lanes, size);
        element::gather(self.e, ty, pointer, in_lanes, access)
    }

    /// The elements in registers that a scalar offset might name, each with the test of that.
    fn candidates(&mut self, offset: &Position, count: usize) -> Vec<(usize, Value)> {
        let step =
            offset.scalars.iter().fold(0, |step, &(_, factor)| gcd(step, factor.unsigned_abs()));
        let value = offset.value(self.e, Lane::I64, 1);
        let reachable =
            |&index: &usize| offset.constants[0].abs_diff(index as i64).is_multiple_of(step);
        let with_test = |index: usize| {
            let constant = self.int_like(value, index as i64);
            (index, self.e.compare_int(IntCondition::Eq, value, constant))
        };
        (0..count).filter(reachable).map(with_test).collect()
    }

    /// Computes every value of the batch before it stores any, since an output may be an input's buffer.
    pub(super) fn store_batch(&mut self, points: &mut [Point], outputs: &mut [Operand]) {
        let nest = self.nest;
        if !self.is_unrolled && points.len() > 1 {
            for group in points.chunks_mut(CHAINS) {
                nest.values.iter().for_each(|&id| self.in_step(id, group));
            }
        }
        let mut stores = Vec::with_capacity(points.len());
        for point in points.iter_mut() {
            let values: Elements = nest.values.iter().map(|&id| self.element(id, point)).collect();
            stores.push((
                self.position(&nest.offset, point),
                self.test(&nest.guards, point),
                values,
            ));
        }
        for ((offset, guard, values), point) in stores.into_iter().zip(&*points) {
            match guard {
                Outcome::Never => {}
                Outcome::Always => self.store(outputs, &offset, values, None, point),
                Outcome::Where(mask) if matches!(outputs[0], Operand::Registers(_)) => {
                    self.store(outputs, &offset, values, Some(mask), point);
                }
                Outcome::Where(mask) => {
                    // Nothing is hoisted out of a branch, so the addresses are made before it.
                    for (output, &id) in outputs.iter().zip(&nest.values) {
                        if let Operand::Memory { pointer, .. } = *output {
                            offset.add_scalars(self.e, pointer, nest[id].ty.byte_size() as i64);
                        }
                    }
                    self.e.begin_if(mask);
                    self.store(outputs, &offset, values, None, point);
                    self.e.begin_else(&[]);
                    self.e.end_if(&[]);
                }
            }
        }
    }

    /// Only registers can have a `guard`, and it may stand for an offset that is out of range.
    fn store(
        &mut self,
        outputs: &mut [Operand],
        offset: &Position,
        mut values: Elements,
        guard: Option<Value>,
        point: &Point,
    ) {
        let nest = self.nest;
        let types = nest.values.iter().map(|&id| nest[id].ty);
        if let (Operand::Registers(elements), true) = (&outputs[0], offset.is_known())
            && !(0..elements.len() as i64).contains(&offset.constants[0])
        {
            return;
        }
        if let Some(combiner) = nest.combiner {
            let old = outputs.iter().zip(types.clone());
            let mut arguments: Elements =
                old.map(|(old, ty)| self.read(old, ty, offset, point)).collect();
            arguments.extend(values);
            values = evaluate_scalar_computation(
                self.e,
                &self.module[combiner],
                &arguments,
                point.lanes,
            );
        }
        for ((output, ty), value) in outputs.iter_mut().zip(types).zip(values) {
            match output {
                Operand::Memory { pointer, .. } => {
                    assert!(offset.vector.is_none(), "tiling keeps stores regular");
                    let size = ty.byte_size() as i64;
                    let base = offset.add_scalars(self.e, *pointer, size);
                    element::store(self.e, ty, base, &byte_offsets(offset, size, point), value);
                }
                Operand::Registers(elements) if offset.is_known() => {
                    let old = &mut elements[offset.constants[0] as usize];
                    *old = guard.map_or(value, |guard| element::select(self.e, guard, value, *old));
                }
                Operand::Registers(elements) => {
                    for (index, is_it) in self.candidates(offset, elements.len()) {
                        let is_it = guard.map_or(is_it, |guard| self.e.and(guard, is_it));
                        elements[index] = element::select(self.e, is_it, value, elements[index]);
                    }
                }
                Operand::Held(held) => {
                    assert!(offset.is_known(), "an unrolled group has no loops");
                    held.store(self.e, byte_offsets(offset, ty.byte_size() as i64, point), value);
                }
                Operand::Constant(_) => unreachable!("a constant is never an output"),
            }
        }
    }
}

fn byte_offsets(offset: &Position, size: i64, point: &Point) -> SmallVec<[Option<i64>; 16]> {
    let in_lane = |lane| (lane < point.active).then(|| offset.in_lane(lane).wrapping_mul(size));
    (0..point.lanes).map(in_lane).collect()
}
