//! Loads whose lanes are far apart, but whose neighbouring points read adjacent elements.

use smallvec::SmallVec;

use super::point::{Point, Position, Slot};
use super::{NestEmitter, Operand};
use crate::lower::element::{self, lane_of};
use crate::plan::kernel::{Index, NodeId, Operation, Source};
use crate::shape::ElementType;

/// Nearer lanes are picked out of a few whole vectors.
pub(super) const FAR_APART: u64 = 5;

/// The points that one transposition in registers serves.
pub(super) fn points_of(ty: ElementType) -> usize {
    lane_of(ty).per_chunk()
}

impl NestEmitter<'_> {
    /// Fills the slots of such loads, for a few points at a time.
    pub(super) fn transposed_loads(&mut self, points: &mut [Point]) {
        let nest = self.nest;
        for (id, node) in nest.iter() {
            if let Operation::Load { source: Source::Input(input), offset } = &node.operation
                && !node.ty.is_complex()
                && offset.nodes().all(|variable| nest.loops.contains(&variable))
            {
                for group in points.chunks_exact_mut(points_of(node.ty)) {
                    self.transposed_load(id, *input, offset, group);
                }
            }
        }
    }

    fn transposed_load(&mut self, id: NodeId, input: usize, index: &Index, points: &mut [Point]) {
        let Operand::Memory { pointer, access } = self.inputs[input] else { return };
        let (ty, lanes) = (self.nest[id].ty, points[0].lanes);
        let first = self.position(index, &mut points[0]);
        if lanes < points.len() || first.in_lane(1).abs_diff(first.in_lane(0)) < FAR_APART {
            return;
        }
        for (step, point) in points.iter_mut().enumerate().skip(1) {
            let Position { constants, scalars, .. } = self.position(index, point);
            let shifted = first.constants.iter().map(|constant| constant + step as i64);
            if scalars != first.scalars || !constants.into_iter().eq(shifted) {
                return;
            }
        }
        let size = ty.byte_size() as i64;
        let base = first.add_scalars(self.e, pointer, size);
        let offsets: SmallVec<[_; 16]> =
            (0..lanes).map(|lane| first.in_lane(lane) * size).collect();
        let elements = element::load_transposed(self.e, ty, base, &offsets, access);
        for (point, element) in points.iter_mut().zip(elements) {
            point.slots[id.index()] = Slot::Element(element);
        }
    }
}
