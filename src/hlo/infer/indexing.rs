//! Operations that read or write at indices known only at run time.

use super::movement::one_for_each;
use super::{
    Extent, Site, array_of, common_dims, distinct_dimensions, extents, extents_except,
    one_or_tuple, same_type,
};
use crate::error::{Result, ensure};
use crate::hlo::{ComputationId, Gather, Scatter};
use crate::shape::{ArrayShape, Shape};

fn check_starts(operand: &ArrayShape, starts: &[&ArrayShape]) -> Result<()> {
    one_for_each("start indices", starts.len(), operand)?;
    for start in starts {
        let is_index = start.rank() == 0 && start.element_type().is_integer();
        ensure!(is_index, "a start index must be a scalar integer, but is {start}");
        same_type(starts[0], start)?;
    }
    Ok(())
}

fn check_inside(sizes: &[usize], operand: &ArrayShape) -> Result<()> {
    let fits =
        sizes.len() == operand.rank() && sizes.iter().zip(operand.dims()).all(|(a, b)| a <= b);
    ensure!(fits, "a slice of {sizes:?} does not fit in {operand}");
    Ok(())
}

/// What gather and scatter have in common: they pair windows of an operand with a stack of them.
struct Windows<'a> {
    operand: &'a ArrayShape,
    indices: &'a ArrayShape,
    index_vector_dim: usize,
    /// The stack's dimensions that run inside a window.
    window_dims: &'a [usize],
    /// The operand's dimensions that the stack leaves out.
    dropped_dims: &'a [usize],
    indexed_dims: &'a [usize],
    operand_batching_dims: &'a [usize],
    indices_batching_dims: &'a [usize],
}

impl Windows<'_> {
    /// The extents of the stack, given those of a window without the dimensions left out.
    fn stack(&self, mut window: impl Iterator<Item = Extent>) -> Result<Vec<Extent>> {
        let Self { operand, indices, index_vector_dim, window_dims, dropped_dims, .. } = *self;
        let (rank, batching) = (operand.rank(), self.operand_batching_dims);
        ensure!(indices.element_type().is_integer(), "the indices are {indices}, not integers");
        ensure!(
            index_vector_dim <= indices.rank(),
            "`index_vector_dim` is past the end of {indices}"
        );
        let (length, indexed) = (indices.dims().get(index_vector_dim), self.indexed_dims.len());
        let length = length.copied().unwrap_or(1);
        ensure!(length == indexed, "an index has {length} entries for {indexed} dimension(s)");
        distinct_dimensions(
            "the indexed and batching dimensions",
            &[self.indexed_dims, batching],
            rank,
        )?;
        distinct_dimensions(
            "the dimensions left out of a window",
            &[dropped_dims, batching],
            rank,
        )?;
        let accounted = window_dims.len() + dropped_dims.len() + batching.len();
        one_for_each("window, collapsed and batching dimensions", accounted, operand)?;

        let paired = self.indices_batching_dims;
        distinct_dimensions("the batching dimensions of the indices", &[paired], indices.rank())?;
        let agree = |(&a, &b): (&usize, &usize)| {
            b != index_vector_dim && operand.dims()[a] == indices.dims()[b]
        };
        ensure!(
            batching.len() == paired.len() && batching.iter().zip(paired).all(agree),
            "dimensions {batching:?} of {operand} do not pair with {paired:?} of {indices}"
        );

        let vector = [index_vector_dim];
        let mut positions = extents_except(indices, [&vector, &[]]);
        let stack_rank =
            window_dims.len() + indices.rank() - usize::from(index_vector_dim < indices.rank());
        distinct_dimensions("the window's dimensions", &[window_dims], stack_rank)?;
        ensure!(window_dims.is_sorted(), "the window's dimensions {window_dims:?} are not sorted");
        let next = |d| if window_dims.contains(&d) { window.next() } else { positions.next() };
        Ok((0..stack_rank).filter_map(next).collect())
    }
}

impl Site<'_> {
    pub(super) fn dynamic_slice(&self) -> Result<ArrayShape> {
        let (operands, result) = (self.at_least(1)?, self.declared_array()?);
        check_starts(operands[0], &operands[1..])?;
        check_inside(result.dims(), operands[0])?;
        array_of(operands[0].element_type(), window_extents(result.dims(), operands[0]))
    }

    pub(super) fn dynamic_update_slice(&self) -> Result<ArrayShape> {
        let operands = self.at_least(2)?;
        let (operand, update) = (operands[0], operands[1]);
        check_starts(operand, &operands[2..])?;
        same_type(operand, update)?;
        check_inside(update.dims(), operand).map(|()| operand.clone())
    }

    pub(super) fn gather(&self, gather: &Gather) -> Result<ArrayShape> {
        let [operand, indices] = self.arrays()?;
        check_inside(&gather.slice_sizes, operand)?;
        let windows = Windows {
            operand,
            indices,
            index_vector_dim: gather.index_vector_dim,
            window_dims: &gather.offset_dims,
            dropped_dims: &gather.collapsed_slice_dims,
            indexed_dims: &gather.start_index_map,
            operand_batching_dims: &gather.operand_batching_dims,
            indices_batching_dims: &gather.start_indices_batching_dims,
        };
        let left_out = [windows.dropped_dims, windows.operand_batching_dims];
        let ty = operand.element_type();
        let window = array_of(ty, window_extents(&gather.slice_sizes, operand))?;
        let result = array_of(ty, windows.stack(extents_except(&window, left_out))?)?;
        for &dimension in left_out.into_iter().flatten() {
            let size = gather.slice_sizes[dimension];
            // XLA reads a size of zero as one, so there must be an element to read.
            ensure!(
                size == 1
                    || size == 0 && (result.element_count() == 0 || operand.element_count() > 0),
                "dimension {dimension} is collapsed, but its slice has size {size}"
            );
        }
        Ok(result)
    }

    pub(super) fn scatter(&self, scatter: &Scatter, combiner: ComputationId) -> Result<Shape> {
        let all = self.at_least(3)?;
        ensure!(all.len() % 2 == 1, "expected arrays, indices and an update for each array");
        let (operands, updates) = (&all[..all.len() / 2], &all[all.len() / 2 + 1..]);
        let (operand, update) = (common_dims(operands)?, common_dims(updates)?);
        operands
            .iter()
            .zip(updates)
            .try_for_each(|(operand, update)| same_type(operand, update))?;
        self.check_reducer(combiner, operands)?;
        let windows = Windows {
            operand: &operand,
            indices: all[all.len() / 2],
            index_vector_dim: scatter.index_vector_dim,
            window_dims: &scatter.update_window_dims,
            dropped_dims: &scatter.inserted_window_dims,
            indexed_dims: &scatter.scatter_dims_to_operand_dims,
            operand_batching_dims: &scatter.input_batching_dims,
            indices_batching_dims: &scatter.scatter_indices_batching_dims,
        };
        let left_out = [windows.dropped_dims, windows.operand_batching_dims];
        let largest = windows.stack(extents_except(&operand, left_out))?;
        let fits = |(d, (size, &(limit, _))): (usize, (&usize, &Extent))| {
            *size == limit || *size < limit && windows.window_dims.contains(&d)
        };
        ensure!(
            update.rank() == largest.len()
                && update.dims().iter().zip(&largest).enumerate().all(fits),
            "the updates {update} do not fit {operand} at the indices {}",
            windows.indices
        );
        one_or_tuple(operands.iter().copied().cloned())
    }
}

/// A window is dynamic where it spans the whole of a dynamic dimension.
fn window_extents(sizes: &[usize], operand: &ArrayShape) -> impl Iterator<Item = Extent> {
    let pairs = sizes.iter().zip(extents(operand));
    pairs.map(|(&size, (whole, is_dynamic))| (size, is_dynamic && size == whole && size != 1))
}
