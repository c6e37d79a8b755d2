//! Stores short records whose fields have been computed as a vector each.
//!
//! A stack of three columns, with four lanes, takes three whole stores:
//!
//! ```text
//! x0 x1 x2 x3      x0 y0 z0 x1
//! y0 y1 y2 y3  ->  y1 z1 x2 y2
//! z0 z1 z2 z3      z2 x3 y3 z3
//! ```

use smallvec::SmallVec;

use super::point::Point;
use super::{NestEmitter, Operand, Tiling};
use crate::lower::element::{self, Element, lane_of};
use crate::native::{Lane, Value};

impl NestEmitter<'_> {
    /// The nest's output, if it is records of real numbers whose fields follow each other in memory.
    pub(super) fn output_of_records(&self, tiling: &Tiling, outputs: &[Operand]) -> Option<Value> {
        let nest = self.nest;
        let (&[Operand::Memory { pointer, .. }], &[value]) = (outputs, &nest.values[..]) else {
            return None;
        };
        let ty = nest[value].ty;
        if tiling.fields == 1
            || !nest.guards.is_empty()
            || ty.is_complex()
            || lane_of(ty) == Lane::Mask
        {
            return None;
        }
        let record = nest.loops.iter().position(|&id| id == tiling.lane_variables[0])?;
        let is_dense = |at: usize| {
            nest.offset.coefficient(nest.loops[at]) == nest.points(&nest.loops[at + 1..]) as i64
        };
        (record + 1..nest.loops.len()).all(is_dense).then_some(pointer)
    }

    /// Computes every value of the batch before it stores any, since an output may be an input's buffer.
    pub(super) fn store_records(&mut self, points: &mut [Point], fields: usize, pointer: Value) {
        let (nest, id) = (self.nest, self.nest.values[0]);
        let (ty, size) = (nest[id].ty, nest[id].ty.byte_size() as i64);
        let values: Vec<_> = points.iter_mut().map(|point| self.element(id, point).value).collect();
        for (record, values) in points.chunks_mut(fields).zip(values.chunks(fields)) {
            let start = self.position(&nest.offset, &mut record[0]);
            let base = start.add_scalars(self.e, pointer, size);
            let (lanes, elements) = (record[0].lanes, record[0].active * fields);
            let vectors = self.e.interleave_all(values);
            for (first, vector) in (0..elements).step_by(lanes).zip(vectors) {
                let offset_of = |index: usize| {
                    let at = start.in_lane(index / fields).wrapping_add((index % fields) as i64);
                    (index < elements).then(|| at.wrapping_mul(size))
                };
                let offsets: SmallVec<[_; 16]> = (first..first + lanes).map(offset_of).collect();
                element::store(self.e, ty, base, &offsets, Element::real(vector));
            }
        }
    }
}
