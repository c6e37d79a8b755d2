//! `gather` and `scatter`: a window of an operand for each vector of indices.

use hlojit_runtime::Workers;
use smallvec::{SmallVec, smallvec};

use super::function::{Accumulator, Function};
use super::movement::clamped_start;
use super::poll;
use super::view::{View, copy, for_each_index, other_dimensions, picked};
use crate::error::Result;
use crate::hlo::{Gather, Scatter};
use crate::literal::ArrayLiteral;
use crate::shape::Dims;

/// The windows' starts. The dimensions of `indices`, less the vector's, are the batch.
struct Starts<'a> {
    indices: &'a ArrayLiteral,
    vector_dimension: usize,
    /// The operand's dimension for each element of a vector.
    indexed: &'a [usize],
    /// Dimensions of the operand whose start is the position along one of `indices_batching`.
    operand_batching: &'a [usize],
    indices_batching: &'a [usize],
}

impl Starts<'_> {
    fn batch_dimensions(&self) -> Dims {
        other_dimensions(self.indices.dims().len(), &[&[self.vector_dimension]])
    }

    /// Visits each index into the batch, with a start for each of the operand's dimensions.
    fn for_each(
        &self,
        operand_rank: usize,
        workers: Workers,
        visit: &mut impl FnMut(&[usize], &[i128]) -> Result<()>,
    ) -> Result<()> {
        let (whole, batch) = (View::dense(self.indices.dims()), self.batch_dimensions());
        let vectors = whole.along(&batch);
        let vector_step = whole.steps.get(self.vector_dimension).map_or(0, |&step| step as usize);
        let mut starts: SmallVec<[i128; 4]> = smallvec![0; operand_rank];
        for_each_index(&picked(self.indices.dims(), &batch), |index| {
            poll(workers)?;
            for (element, &dimension) in self.indexed.iter().enumerate() {
                let position = vectors.position(index) + element * vector_step;
                starts[dimension] = self.indices.integer_at(position).unwrap_or_default();
            }
            for (&dimension, &own) in self.operand_batching.iter().zip(self.indices_batching) {
                starts[dimension] = index[own - usize::from(own > self.vector_dimension)] as i128;
            }
            visit(index, &starts)
        })
    }
}

/// A window that leaves the operand is moved back inside it.
pub(super) fn gather(
    operand: &ArrayLiteral,
    indices: &ArrayLiteral,
    gather: &Gather,
    workers: Workers,
) -> Result<ArrayLiteral> {
    let starts = Starts {
        indices,
        vector_dimension: gather.index_vector_dim,
        indexed: &gather.start_index_map,
        operand_batching: &gather.operand_batching_dims,
        indices_batching: &gather.start_indices_batching_dims,
    };
    let extents = operand.dims();
    let spanned = other_dimensions(
        extents.len(),
        &[&gather.collapsed_slice_dims, &gather.operand_batching_dims],
    );
    let window: Dims = spanned.iter().map(|&d| gather.slice_sizes[d].min(extents[d])).collect();
    let batch = picked(indices.dims(), &starts.batch_dimensions());

    let mut dims: Dims = smallvec![0; batch.len() + window.len()];
    let result_batch = other_dimensions(dims.len(), &[&gather.offset_dims]);
    let sizes = result_batch.iter().zip(&batch).chain(gather.offset_dims.iter().zip(&window));
    sizes.for_each(|(&dimension, &size)| dims[dimension] = size);
    let mut result = ArrayLiteral::zeros(operand.element_type(), &dims)?;
    if extents.contains(&0) || dims.contains(&0) {
        return Ok(result);
    }

    let (whole_result, whole_operand) = (View::dense(&dims), View::dense(extents));
    let corners = whole_result.along(&result_batch);
    let (mut to, mut from) =
        (whole_result.along(&gather.offset_dims), whole_operand.along(&spanned));
    starts.for_each(extents.len(), workers, &mut |index, start| {
        let clamp = |d: usize| clamped_start(start[d], gather.slice_sizes[d].max(1), extents[d]);
        from.start = whole_operand.position(&(0..extents.len()).map(clamp).collect::<Dims>());
        to.start = corners.position(index);
        copy(&mut result, &to, operand, &from, &window)
    })?;
    Ok(result)
}

/// Applies the windows in row-major order, and skips the whole of one that leaves the operand.
pub(super) fn scatter(
    mut arrays: Vec<ArrayLiteral>,
    scatter: &Scatter,
    combiner: Function,
) -> Result<Vec<ArrayLiteral>> {
    let updates = arrays.split_off(arrays.len() / 2 + 1);
    let indices = arrays.remove(updates.len());
    let starts = Starts {
        indices: &indices,
        vector_dimension: scatter.index_vector_dim,
        indexed: &scatter.scatter_dims_to_operand_dims,
        operand_batching: &scatter.input_batching_dims,
        indices_batching: &scatter.scatter_indices_batching_dims,
    };
    let (extents, update_dims) = (Dims::from_slice(arrays[0].dims()), updates[0].dims());
    if extents.contains(&0) || update_dims.contains(&0) {
        return Ok(arrays);
    }
    let spanned = other_dimensions(
        extents.len(),
        &[&scatter.inserted_window_dims, &scatter.input_batching_dims],
    );
    let window = picked(update_dims, &scatter.update_window_dims);
    let mut sizes: Dims = smallvec![1; extents.len()];
    spanned.iter().zip(&window).for_each(|(&dimension, &size)| sizes[dimension] = size);

    let (whole_operand, whole_update) = (View::dense(&extents), View::dense(update_dims));
    let corners =
        whole_update.along(&other_dimensions(update_dims.len(), &[&scatter.update_window_dims]));
    let (mut to, mut from) =
        (whole_operand.along(&spanned), whole_update.along(&scatter.update_window_dims));
    let workers = combiner.workers();
    let mut accumulator = Accumulator::new(combiner, arrays, updates);
    starts.for_each(extents.len(), workers, &mut |index, start| {
        if (0..extents.len())
            .any(|d| start[d] < 0 || start[d] + sizes[d] as i128 > extents[d] as i128)
        {
            return Ok(());
        }
        to.start = whole_operand.position(&start.iter().map(|&i| i as usize).collect::<Dims>());
        from.start = corners.position(index);
        accumulator.add_all(&window, &to, &from)
    })?;
    accumulator.finish()
}
