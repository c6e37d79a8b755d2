//! Expands `select-and-scatter`, the gradient of pooling.
//!
//! A `reduce-window` finds the position that each window selects. Then, if an element lies in few
//! windows, it asks each of them whether it was selected, which is elementwise work. Otherwise the
//! windows scatter to their positions.

use super::PassOptions;
use super::constructors::{index_type, pick};
use super::rewriter::{Rewriter, rewrite};
use crate::error::Result;
use crate::hlo::{
    BinaryOp, ComputationId, Direction, HloModule, Instruction, InstructionId as Id, Op,
    PadDimension, Scatter, UnaryOp, WindowDimension,
};
use crate::shape::{Dims, MAX_RANK, Shape};

/// The most windows that an element asks.
const MAX_OVERLAP: usize = 9;

/// What a window that covers no element selects.
const NOWHERE: f64 = -1.0;

pub(super) fn run(module: &mut HloModule, _: &PassOptions<'_>) -> Result<bool> {
    let is_match =
        |instruction: &Instruction| matches!(instruction.op, Op::SelectAndScatter { .. });
    rewrite(module, is_match, |r, instruction| {
        Ok(expand(r, &instruction.op, &instruction.operands, None))
    })
}

/// `None` for any other operation. Where the array `is_candidate` is false, nothing is selected.
pub(super) fn expand(
    r: &mut Rewriter<'_>,
    op: &Op,
    operands: &[Id],
    is_candidate: Option<Id>,
) -> Option<Id> {
    let (&Op::SelectAndScatter { ref window, select, scatter }, &[operand, source, initial]) =
        (op, operands)
    else {
        return None;
    };
    let expansion = Expansion { window, select, scatter, operand, source, initial, is_candidate };
    Some(match expansion.overlaps(r) {
        Some(overlaps) => expansion.by_asking(r, &overlaps),
        None => expansion.by_scattering(r),
    })
}

struct Expansion<'a> {
    window: &'a [WindowDimension],
    select: ComputationId,
    scatter: ComputationId,
    operand: Id,
    source: Id,
    initial: Id,
    is_candidate: Option<Id>,
}

impl Expansion<'_> {
    /// For each dimension, the most windows that cover one element, if asking them all is cheap.
    fn overlaps(&self, r: &Rewriter<'_>) -> Option<Dims> {
        let (dims, windows) = (r[self.operand].array(), r[self.source].array());
        let (mut overlaps, mut covered) = (Dims::new(), 1usize);
        for (along, &count) in self.window.iter().zip(windows.dims()) {
            let overlap = ((along.size - 1) * along.window_dilation + 1).div_ceil(along.stride);
            covered = covered.checked_mul((count + overlap - 1).checked_mul(along.stride)?)?;
            overlaps.push(overlap);
        }
        let is_cheap = overlaps.iter().try_fold(1usize, |all, &one| all.checked_mul(one))?
            <= MAX_OVERLAP
            && covered / 4 <= dims.element_count()
            && windows.element_count() > 0
            && 2 * dims.rank() <= MAX_RANK
            && self.window.iter().all(|along| along.base_dilation == 1);
        is_cheap.then_some(overlaps)
    }

    /// For each window, the entry of `positions` at the element that it selects.
    fn selected(&self, r: &mut Rewriter<'_>, mut positions: Id) -> Id {
        let types = [r.element_type(self.operand), r.element_type(positions)];
        if let Some(is_candidate) = self.is_candidate {
            let nowhere = r.scalar(types[1], NOWHERE);
            positions = r.select(is_candidate, positions, nowhere);
        }
        let parameters = [types, types].concat().into_iter().map(Shape::scalar).collect::<Vec<_>>();
        let reducer = r.computation("select", &parameters, |r, parameters| {
            let (best, next) = parameters.split_at(2);
            let keeps = r.map(self.select, &[best[0], next[0]]);
            let has_best = r.compare_with(Direction::Ne, best[1], NOWHERE);
            let keeps = r.binary(BinaryOp::And, keeps, has_best);
            let moves = r.unary(UnaryOp::Not, keeps);
            let has_next = r.compare_with(Direction::Ne, next[1], NOWHERE);
            let moves = r.binary(BinaryOp::And, moves, has_next);
            let results = [0, 1].map(|at| r.select(moves, next[at], best[at]));
            r.tuple(&results)
        });
        let operands =
            [self.operand, positions, r.scalar(types[0], 0.0), r.scalar(types[1], NOWHERE)];
        let shape = Shape::tuple(types.map(|ty| Shape::array(ty, &r.dims(self.source))));
        let both =
            r.add(Op::ReduceWindow { window: self.window.to_vec(), reducer }, &operands, shape);
        r.element(both, 1)
    }

    fn by_scattering(&self, r: &mut Rewriter<'_>) -> Id {
        let (dims, count) = (r.dims(self.operand), r[self.operand].array().element_count());
        let positions = r.positions(index_type(count), &dims);
        let selected = self.selected(r, positions);
        let operands =
            [r.broadcast(self.initial, &[count], &[]), r.flatten(selected), r.flatten(self.source)];
        let dimensions = Box::new(Scatter {
            inserted_window_dims: Dims::from_elem(0, 1),
            scatter_dims_to_operand_dims: Dims::from_elem(0, 1),
            index_vector_dim: 1,
            ..Scatter::default()
        });
        let flat = r.add_with_dims(
            Op::Scatter { dimensions, combiner: self.scatter },
            &operands,
            &[count],
        );
        r.reshape(flat, &dims)
    }

    /// Views each padded dimension as cells of one stride, so that window `w` starts at cell `w`,
    /// and the windows that cover a cell are the same for all of its elements.
    fn by_asking(&self, r: &mut Rewriter<'_>, overlaps: &[usize]) -> Id {
        let (dims, counts, rank) = (r.dims(self.operand), r.dims(self.source), self.window.len());
        let is_pooled = |&at: &usize| self.window[at] != WindowDimension::of_size(1);
        let pooled: Dims = (0..rank).filter(is_pooled).collect();
        let (mut split, mut padded, mut padding) = (Dims::new(), Dims::new(), Vec::new());
        // Where each dimension's cells are in `split`, and where the pooled dimensions are whole.
        let (mut cell_dimensions, mut pooled_dimensions) = (Dims::new(), Dims::new());
        for (at, along) in self.window.iter().enumerate() {
            let cells = counts[at] + overlaps[at] - 1;
            cell_dimensions.push(split.len());
            split.push(cells);
            if is_pooled(&at) {
                pooled_dimensions.extend([split.len() - 1, split.len()]);
                split.push(along.stride);
            }
            padded.push(cells * along.stride);
            let high = padded[at] as i64 - dims[at] as i64 - along.padding_low;
            padding.push(PadDimension { low: along.padding_low, high, interior: 0 });
        }

        // Positions need only tell apart the elements that one window might cover.
        let plane = pick(&dims, &pooled);
        let ty = index_type(plane.iter().product());
        let plane = r.positions(ty, &plane);
        let positions = r.broadcast(plane, &dims, &pooled);
        let selected = self.selected(r, positions);
        let nowhere = r.scalar(ty, NOWHERE);
        let own = r.pad(plane, nowhere, pooled.iter().map(|&at| padding[at]).collect());
        let own = r.reshape(own, &pick(&split, &pooled_dimensions));
        let own = r.broadcast(own, &split, &pooled_dimensions);

        let mut result = r.broadcast(self.initial, &split, &[]);
        // The window that started the most cells ago comes first.
        for mut lags in (0..overlaps.iter().product::<usize>()).rev() {
            let mut shift = vec![PadDimension::default(); rank];
            for (edge, &overlap) in shift.iter_mut().zip(overlaps).rev() {
                let lag = lags % overlap;
                (edge.low, edge.high) = (lag as i64, (overlap - 1 - lag) as i64);
                lags /= overlap;
            }
            let [choice, value] =
                [(selected, nowhere), (self.source, self.initial)].map(|(array, filler)| {
                    let shifted = r.pad(array, filler, shift.clone());
                    r.broadcast(shifted, &split, &cell_dimensions)
                });
            let is_chosen = r.compare(Direction::Eq, choice, own);
            let combined = r.map(self.scatter, &[result, value]);
            result = r.select(is_chosen, combined, result);
        }
        let result = r.reshape(result, &padded);
        let crop =
            |edge: &PadDimension| PadDimension { low: -edge.low, high: -edge.high, interior: 0 };
        r.pad(result, self.initial, padding.iter().map(crop).collect())
    }
}
