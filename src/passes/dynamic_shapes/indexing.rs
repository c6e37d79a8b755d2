//! Dynamic slices, gathers and scatters on bounded arrays, where it is the live sizes that decide
//! what is in range.

use super::bounded::{Bounded, Size, clamp_size, common_sizes, is_live, least};
use crate::error::{Error, Result};
use crate::hlo::BinaryOp::{Maximum, Minimum, Subtract};
use crate::hlo::{
    Computation, Direction, Gather, Instruction, InstructionId as Id, Op, PadDimension, Scatter,
};
use crate::passes::constructors::{scatter_window, window_dimensions};
use crate::passes::rewriter::Rewriter;
use crate::shape::ElementType::{S64, U64};
use crate::shape::other_dimensions;

/// Refuses a scatter whose window is both dynamic and placed by an index.
pub(super) fn check(computation: &Computation, instruction: &Instruction) -> Result<()> {
    let Op::Scatter { dimensions: scatter, .. } = &instruction.op else { return Ok(()) };
    let operands = &instruction.operands;
    let (array, update) =
        (computation[operands[0]].array(), computation[operands[operands.len() - 1]].array());
    let is_refused = |(at, &place): (usize, &usize)| {
        update.is_dynamic_dimension(place) && scatter.scatter_dims_to_operand_dims.contains(&at)
    };
    if window_dimensions(scatter, array.rank())
        .into_iter()
        .zip(&scatter.update_window_dims)
        .any(is_refused)
    {
        let name = instruction.name();
        return Err(Error::unimplemented(format!(
            "{name}: a scatter's window cannot be dynamic in a dimension that is indexed"
        )));
    }
    Ok(())
}

pub(super) fn convert(
    r: &mut Rewriter<'_>,
    instruction: &Instruction,
    mut arrays: Vec<Bounded>,
) -> Vec<Bounded> {
    let sizes = match &instruction.op {
        Op::Gather(numbers) => gather(r, numbers, &mut arrays),
        Op::Scatter { dimensions, .. } => return scatter(r, instruction, dimensions, arrays),
        Op::DynamicUpdateSlice => return vec![dynamic_update_slice(r, &arrays)],
        _ => {
            let (array, starts) = arrays.split_at_mut(1);
            let mut sizes = Vec::new();
            for (at, &length) in instruction.array().dims().iter().enumerate() {
                let length_value = r.scalar(S64, length as f64);
                starts[at].data = clamp_start(r, starts[at].data, &array[0], at, length_value);
                sizes.push(array[0].sizes[at].map(|size| clamp_size(r, size, length)));
            }
            sizes
        }
    };
    Bounded::results(r, instruction, &arrays, &sizes)
}

/// Converts indices to `s64`, saturating.
fn widen(r: &mut Rewriter<'_>, mut indices: Id) -> Id {
    if r.element_type(indices) == U64 {
        let greatest = r.scalar_bits(U64, i64::MAX as u64);
        indices = r.binary(Minimum, indices, greatest);
    }
    r.convert(indices, S64)
}

/// The last start from which `length` elements are live; negative if there is none.
fn last_start(r: &mut Rewriter<'_>, array: &Bounded, dimension: usize, length: Id) -> Id {
    let size = array.size(r, dimension);
    r.binary(Subtract, size, length)
}

fn clamp_start(
    r: &mut Rewriter<'_>,
    start: Id,
    array: &Bounded,
    dimension: usize,
    length: Id,
) -> Id {
    let (start, last) = (widen(r, start), last_start(r, array, dimension, length));
    let start = r.binary(Minimum, start, last);
    r.binary_with(Maximum, start, 0.0)
}

fn dynamic_update_slice(r: &mut Rewriter<'_>, operands: &[Bounded]) -> Bounded {
    let (array, update) = (&operands[0], &operands[1]);
    let (dims, extent) = (r.dims(array.data), r.dims(update.data));
    let start = |at: usize| {
        let length = update.size(r, at);
        clamp_start(r, operands[2 + at].data, array, at, length)
    };
    let starts: Vec<Id> = (0..dims.len()).map(start).collect();
    // The update's padding may reach past the array's bound, and must change nothing.
    let room = |at: usize| PadDimension {
        high: if update.sizes[at].is_some() { extent[at] as i64 } else { 0 },
        ..PadDimension::default()
    };
    let zero = r.scalar(r.element_type(array.data), 0.0);
    let roomy = r.pad(array.data, zero, (0..dims.len()).map(room).collect());
    let old = r.dynamic_slice(roomy, &starts, &extent);
    let new = update.fill(r, old, |_| true);
    let written = r.dynamic_update_slice(roomy, new.data, &starts);
    Bounded { data: r.block(written, &vec![0; dims.len()], &dims), sizes: array.sizes.clone() }
}

/// An array of the indices' dimensions that has, for each component of an index, its entry of `values`.
fn per_component(r: &mut Rewriter<'_>, values: &[Id], indices: Id, vector_dimension: usize) -> Id {
    let dims = r.dims(indices);
    if vector_dimension == dims.len() {
        return r.broadcast(values[0], &dims, &[]);
    }
    let entries: Vec<Id> = values.iter().map(|&value| r.reshape(value, &[1])).collect();
    let vector = r.concatenate(&entries, 0);
    r.broadcast(vector, &dims, &[vector_dimension])
}

/// Clamps the indices, and gives the result's sizes.
fn gather(r: &mut Rewriter<'_>, gather: &Gather, operands: &mut [Bounded]) -> Vec<Size> {
    let (array, vector_dimension) = (operands[0].clone(), gather.index_vector_dim);
    let mut indices = operands[1].extend(r, |at| at == vector_dimension);
    if gather.start_index_map.iter().any(|&at| array.sizes[at].is_some()) {
        let last = |&at: &usize| {
            let length = r.scalar(S64, gather.slice_sizes[at] as f64);
            last_start(r, &array, at, length)
        };
        let last: Vec<Id> = gather.start_index_map.iter().map(last).collect();
        let (wide, last) =
            (widen(r, indices.data), per_component(r, &last, indices.data, vector_dimension));
        indices.data = r.binary(Minimum, wide, last);
    }
    let absent = [&gather.collapsed_slice_dims[..], &gather.operand_batching_dims[..]].concat();
    // With nothing live to read, the result is zeros.
    operands[0] = array.extend(r, |at| absent.contains(&at));

    let batch = other_dimensions(indices.sizes.len(), &[vector_dimension]);
    let mut sizes: Vec<Size> = batch.iter().map(|&at| indices.sizes[at]).collect();
    for (&place, at) in gather.offset_dims.iter().zip(other_dimensions(array.sizes.len(), &absent))
    {
        sizes
            .insert(place, array.sizes[at].map(|size| clamp_size(r, size, gather.slice_sizes[at])));
    }
    operands[1] = indices;
    sizes
}

/// Moves the indices that are padding, or past the live sizes, out of range.
fn scatter(
    r: &mut Rewriter<'_>,
    instruction: &Instruction,
    scatter: &Scatter,
    mut operands: Vec<Bounded>,
) -> Vec<Bounded> {
    let count = operands.len() / 2;
    let (dims, update_dims) = (r.dims(operands[0].data), r.dims(operands[count + 1].data));
    let array = Bounded { sizes: common_sizes(r, &operands[..count], dims.len()), ..operands[0] };
    let update_sizes = common_sizes(r, &operands[count + 1..], update_dims.len());
    let mut window: Vec<Size> = vec![None; dims.len()];
    for (at, &place) in
        window_dimensions(scatter, dims.len()).into_iter().zip(&scatter.update_window_dims)
    {
        window[at] = update_sizes[place];
    }

    let vector_dimension = scatter.index_vector_dim;
    let mut indices = operands[count].extend(r, |at| at == vector_dimension);
    let batch = other_dimensions(indices.sizes.len(), &[vector_dimension]);
    for (at, place) in
        batch.into_iter().zip(other_dimensions(update_dims.len(), &scatter.update_window_dims))
    {
        indices.sizes[at] = least(r, [indices.sizes[at], update_sizes[place]]);
    }
    let (outside, bounds) =
        (r.scalar(S64, -1.0), scatter_window(scatter, dims.len(), &update_dims));
    indices.data = widen(r, indices.data);
    if !scatter.scatter_dims_to_operand_dims.is_empty() {
        let last = |&at: &usize| {
            let length = window[at].unwrap_or_else(|| r.scalar(S64, bounds[at] as f64));
            last_start(r, &array, at, length)
        };
        let last: Vec<Id> = scatter.scatter_dims_to_operand_dims.iter().map(last).collect();
        let last = per_component(r, &last, indices.data, vector_dimension);
        let fits = r.compare(Direction::Le, indices.data, last);
        indices.data = r.select(fits, indices.data, outside);
    }
    operands[count] = indices.fill(r, outside, |_| true);

    let mut unordered = instruction.clone();
    if let Op::Scatter { dimensions, .. } = &mut unordered.op {
        (dimensions.indices_are_sorted, dimensions.unique_indices) = (false, false);
    }
    let mut results = Bounded::results(r, &unordered, &operands, &array.sizes);
    // A partial window that starts at zero leaves the elements past it alone.
    for (at, size) in window.into_iter().enumerate() {
        let Some(size) = size.filter(|_| !scatter.scatter_dims_to_operand_dims.contains(&at))
        else {
            continue;
        };
        let is_reached = is_live(r, &dims, at, size);
        for (result, original) in results.iter_mut().zip(&operands) {
            result.data = r.select(is_reached, result.data, original.data);
        }
    }
    results
}
