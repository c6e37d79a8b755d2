//! Prefetches for reductions that walk down the rows of a large input.

use super::point::{Point, Position};
use super::{NestEmitter, Operand};
use crate::plan::kernel::{Index, NodeId, Operation, Source};

/// A smaller input is likely to be in a cache already.
const LARGE_BYTES: i64 = 256 << 10;
const LINE_BYTES: i64 = 64;
/// The processor foresees shorter strides by itself.
const LONG_STRIDE_BYTES: i64 = 512;

/// How far along its row a load looks: the next walk down the rows reads there.
const DISTANCE_BYTES: i64 = 256;

impl NestEmitter<'_> {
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
        let first = position.constants[0].wrapping_mul(size);
        let is_consecutive =
            position.vector.is_none() && position.in_lane(1).wrapping_sub(position.in_lane(0)) == 1;
        let starts_line = first.rem_euclid(LINE_BYTES) < point.lanes as i64 * size;
        if is_consecutive && starts_line && self.walks_down_large_input(index, size) {
            let base = position.add_scalars(self.e, pointer, size);
            self.e.prefetch(base, first.wrapping_add(DISTANCE_BYTES));
        }
    }

    fn walks_down_large_input(&self, index: &Index, size: i64) -> bool {
        let nest = self.nest;
        let strides = index.terms.iter().map(|&(id, factor)| (id, factor.saturating_mul(size)));
        let reach = |(id, stride): (NodeId, i64)| {
            let bounds = nest[id].bounds;
            stride
                .saturating_abs()
                .saturating_mul(bounds.high.saturating_sub(bounds.low).saturating_add(1))
        };
        if strides.clone().map(reach).max() < Some(LARGE_BYTES) {
            return false;
        }
        let is_reduced = |&(id, _): &(NodeId, i64)| {
            nest[id].operation == Operation::Variable && !nest.loops.contains(&id)
        };
        strides.filter(is_reduced).map(|(_, stride)| stride).min() >= Some(LONG_STRIDE_BYTES)
    }
}
