//! Prefetches a group's next tile, and the rows that a reduction or a transposition walks down.

use super::point::{Point, Position};
use super::{NestEmitter, Operand};
use crate::native::Value;
use crate::plan::kernel::{Index, NodeId, Operation, Source};

const LINE_BYTES: i64 = 64;
/// The processor foresees shorter strides by itself.
const LONG_STRIDE_BYTES: i64 = 512;

/// How far along its row a load looks: the next walk down the rows reads there.
const DISTANCE_BYTES: i64 = 256;

/// Vectors of this size read too little of each row for the processor to foresee. For inputs that
/// are in a cache, but not in the first, they look some rows down instead.
const NARROW_BYTES: i64 = 32;
const DISTANCE_ROWS: i64 = 4;

/// An array of the size of the nest's output, and the bytes of a tile of it.
#[derive(Clone, Copy)]
pub(crate) struct NextTile {
    pub(crate) pointer: Value,
    pub(crate) distance: i64,
}

impl NestEmitter<'_> {
    /// While the nest computes one tile of a group, has the same part of the next one fetched.
    pub(super) fn prefetch_next_tiles(&mut self, points: &mut [Point]) {
        let nest = self.nest;
        for next in self.next_tiles {
            let size = nest[nest.values[0]].ty.byte_size() as i64;
            for point in points.iter_mut() {
                let position = self.position(&nest.offset, point);
                let base = position.add_scalars(self.e, next.pointer, size);
                for lane in 0..point.active {
                    let offset = position.in_lane(lane).wrapping_mul(size);
                    if offset % LINE_BYTES == 0 {
                        self.e.prefetch(base, offset.wrapping_add(next.distance));
                    }
                }
            }
        }
    }

    fn prefetch_at(&mut self, pointer: Value, position: &Position, size: i64, distance: i64) {
        let base = position.add_scalars(self.e, pointer, size);
        self.e.prefetch(base, position.constants[0].wrapping_mul(size).wrapping_add(distance));
    }

    /// Prefetches for a load of consecutive elements of `size` bytes, at `index`, which is `position` here.
    pub(super) fn prefetch(
        &mut self,
        source: &Source,
        size: i64,
        index: &Index,
        position: &Position,
        point: &Point,
    ) {
        let Source::Input(input) = *source else { return };
        let Operand::Memory { pointer, .. } = self.inputs[input] else { return };
        let is_consecutive =
            position.vector.is_none() && position.in_lane(1).wrapping_sub(position.in_lane(0)) == 1;
        let vector_bytes = point.lanes as i64 * size;
        if is_consecutive
            && position.constants[0].wrapping_mul(size).rem_euclid(LINE_BYTES) < vector_bytes
            && let Some(distance) = self.prefetch_distance(index, size, vector_bytes)
        {
            self.prefetch_at(pointer, position, size, distance);
        }
    }

    /// A transposition takes one vector from each of more rows than the processor follows by itself. A
    /// vector that straddles two lines and misses one holds up all that comes after it.
    pub(super) fn prefetch_next_columns(&mut self, points: &mut [Point], outputs: &[Operand]) {
        let (nest, inputs) = (self.nest, self.inputs);
        let mut accesses = Vec::new();
        for (output, &value) in outputs.iter().zip(&nest.values) {
            accesses.push((output, &nest.offset, nest[value].ty));
        }
        for node in nest.nodes.values() {
            if let Operation::Load { source: Source::Input(input), offset } = &node.operation {
                accesses.push((&inputs[*input], offset, node.ty));
            }
        }
        for (operand, index, ty) in accesses {
            let size = ty.byte_size() as i64;
            if let Operand::Memory { pointer, .. } = *operand
                && self.is_along_long_rows(index, size)
            {
                for point in points.iter_mut() {
                    let position = self.position(index, point);
                    self.prefetch_at(pointer, &position, size, 2 * LINE_BYTES);
                }
            }
        }
    }

    /// Whether the lanes run along the long rows of an array that is not in cache already.
    fn is_along_long_rows(&self, index: &Index, size: i64) -> bool {
        let nest = self.nest;
        let bytes = nest.points(&nest.loops).saturating_mul(size as usize);
        bytes >= self.machine.thresholds.prefetched_bytes
            && index.nodes().all(|id| nest.loops.contains(&id))
            && index.coefficient(self.lane_variables[0]) == 1
            && index.terms.iter().any(|&(_, step)| step.saturating_mul(size) >= LONG_STRIDE_BYTES)
    }

    /// How many bytes ahead to look, if the load walks down rows and that pays.
    fn prefetch_distance(&self, index: &Index, size: i64, vector_bytes: i64) -> Option<i64> {
        let nest = self.nest;
        let strides = index.terms.iter().map(|&(id, factor)| (id, factor.saturating_mul(size)));
        let reach = |(id, stride): (NodeId, i64)| {
            let bounds = nest[id].bounds;
            stride
                .saturating_abs()
                .saturating_mul(bounds.high.saturating_sub(bounds.low).saturating_add(1))
        };
        let is_reduced = |&(id, _): &(NodeId, i64)| {
            nest[id].operation == Operation::Variable && !nest.loops.contains(&id)
        };
        let (row, row_bytes) =
            strides.clone().filter(is_reduced).min_by_key(|&(_, stride)| stride)?;
        let caches = self.machine.processor.caches;
        let in_outer_caches = caches.first_level / 2 * 3..=8 * caches.second_level;
        match strides.map(reach).max()? as usize {
            _ if row_bytes < LONG_STRIDE_BYTES => None,
            // Loads that straddle lines leave no time for a prefetch.
            bytes if vector_bytes == NARROW_BYTES && in_outer_caches.contains(&bytes) => {
                // Past the last row there may be no page, which takes long to find out.
                let has_many_rows = nest.extent(row) as i64 >= 4 * DISTANCE_ROWS;
                (has_many_rows && row_bytes % vector_bytes == 0)
                    .then_some(DISTANCE_ROWS * row_bytes)
            }
            bytes if bytes >= self.machine.thresholds.prefetched_bytes => Some(DISTANCE_BYTES),
            _ => None,
        }
    }
}
