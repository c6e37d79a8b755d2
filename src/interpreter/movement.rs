//! The operations that move elements without looking at them.

use super::number::update;
use super::view::{View, copy, picked, read};
use super::{elementwise, reshaped};
use crate::error::Result;
use crate::hlo::{Op, PadDimension, SliceDimension};
use crate::literal::ArrayLiteral;
use crate::shape::{ArrayShape, Dims, ElementType, inverse_permutation};

pub(super) fn iota(ty: ElementType, dims: &[usize], dimension: usize) -> Result<ArrayLiteral> {
    if dims.contains(&0) {
        return ArrayLiteral::zeros(ty, dims);
    }
    let mut line = ArrayLiteral::zeros(ty, &dims[dimension..=dimension])?;
    let mut counts: Vec<i64> = (0..dims[dimension].min(512) as i64).collect();
    let (block, mut scratch) = (counts.len(), elementwise::Scratch::default());
    for output in line.bytes_mut().chunks_mut(block * ty.byte_size()) {
        let bytes = bytemuck::cast_slice(&counts[..output.len() / ty.byte_size()]);
        let input = elementwise::Block { ty: ElementType::S64, bytes };
        elementwise::apply(&Op::Convert, &[input], ty, output, &mut scratch);
        update(&mut counts, |count| count + block as i64);
    }
    broadcast(&line, dims, &[dimension])
}

/// The result has `bounds`, except where it takes a live size from `array`.
pub(super) fn broadcast(
    array: &ArrayLiteral,
    bounds: &[usize],
    dimensions: &[usize],
) -> Result<ArrayLiteral> {
    let (mut dims, mut view) = (Dims::from_slice(bounds), View::constant(bounds.len()));
    let steps = View::dense(array.dims()).steps;
    for (own, &dimension) in dimensions.iter().enumerate() {
        dims[dimension] = array.dims()[own];
        view.steps[dimension] = steps[own];
    }
    read(array, &view, &dims)
}

pub(super) fn transpose(array: &ArrayLiteral, permutation: &[usize]) -> Result<ArrayLiteral> {
    if permutation.is_sorted() {
        return Ok(array.clone());
    }
    read(array, &View::dense(array.dims()).along(permutation), &picked(array.dims(), permutation))
}

pub(super) fn reverse(array: &ArrayLiteral, dimensions: &[usize]) -> Result<ArrayLiteral> {
    let mut view = View::dense(array.dims());
    for &dimension in dimensions {
        view.restrict(dimension, array.dims()[dimension].saturating_sub(1), -1);
    }
    read(array, &view, array.dims())
}

/// A range stops at the live size.
pub(super) fn slice(array: &ArrayLiteral, ranges: &[SliceDimension]) -> Result<ArrayLiteral> {
    let (mut dims, mut view) = (Dims::from_slice(array.dims()), View::dense(array.dims()));
    for (dimension, range) in ranges.iter().enumerate() {
        view.restrict(dimension, range.start, range.stride as isize);
        let span = range.limit.min(dims[dimension]).saturating_sub(range.start);
        dims[dimension] = span.div_ceil(range.stride);
    }
    read(array, &view, &dims)
}

pub(super) fn pad(
    array: &ArrayLiteral,
    value: &ArrayLiteral,
    padding: &[PadDimension],
) -> Result<ArrayLiteral> {
    // Element `i` lands at `low + i * spacing`, and is kept if that is inside the result.
    let spacing = |pad: &PadDimension| pad.interior as i128 + 1;
    let padded_size = |(&size, pad): (&usize, &PadDimension)| {
        let inner = ((size as i128 - 1) * spacing(pad) + 1).max(0);
        (i128::from(pad.low) + inner + i128::from(pad.high)).max(0) as usize
    };
    let dims: Dims = array.dims().iter().zip(padding).map(padded_size).collect();
    let mut result = broadcast(value, &dims, &[])?;

    let (mut to, mut from) = (View::dense(&dims), View::dense(array.dims()));
    let mut kept = Dims::new();
    for (dimension, pad) in padding.iter().enumerate() {
        let (low, spacing) = (i128::from(pad.low), spacing(pad));
        let first_at_or_after = |position: i128| {
            (position - low + spacing - 1)
                .div_euclid(spacing)
                .clamp(0, array.dims()[dimension] as i128)
        };
        let (first, end) = (first_at_or_after(0), first_at_or_after(dims[dimension] as i128));
        from.restrict(dimension, first as usize, 1);
        to.restrict(dimension, (low + first * spacing) as usize, spacing as isize);
        kept.push((end - first) as usize);
    }
    copy(&mut result, &to, array, &from, &kept)?;
    Ok(result)
}

pub(super) fn concatenate(arrays: &[ArrayLiteral], dimension: usize) -> Result<ArrayLiteral> {
    let mut dims = Dims::from_slice(arrays[0].dims());
    dims[dimension] = arrays.iter().map(|array| array.dims()[dimension]).sum();
    let mut result = ArrayLiteral::zeros(arrays[0].element_type(), &dims)?;
    let mut to = View::dense(&dims);
    for array in arrays {
        copy(&mut result, &to, array, &View::dense(array.dims()), array.dims())?;
        to.restrict(dimension, array.dims()[dimension], 1);
    }
    Ok(result)
}

/// The start of a window of `size` elements, moved if need be to lie inside `extent`.
pub(super) fn clamped_start(start: i128, size: usize, extent: usize) -> usize {
    start.clamp(0, extent.saturating_sub(size) as i128) as usize
}

/// The window of at most `sizes` elements at the clamped `starts`, and its dimensions.
fn window(array: &ArrayLiteral, starts: &[ArrayLiteral], sizes: &[usize]) -> (View, Dims) {
    let (mut view, mut dims) = (View::dense(array.dims()), Dims::from_slice(sizes));
    for (dimension, start) in starts.iter().enumerate() {
        let (start, extent) = (start.integer_at(0).unwrap_or_default(), array.dims()[dimension]);
        view.restrict(dimension, clamped_start(start, sizes[dimension], extent), 1);
        dims[dimension] = sizes[dimension].min(extent);
    }
    (view, dims)
}

pub(super) fn dynamic_slice(
    array: &ArrayLiteral,
    starts: &[ArrayLiteral],
    sizes: &[usize],
) -> Result<ArrayLiteral> {
    let (view, dims) = window(array, starts, sizes);
    read(array, &view, &dims)
}

pub(super) fn dynamic_update_slice(
    mut array: ArrayLiteral,
    update: &ArrayLiteral,
    starts: &[ArrayLiteral],
) -> Result<ArrayLiteral> {
    let (view, dims) = window(&array, starts, update.dims());
    copy(&mut array, &view, update, &View::dense(update.dims()), &dims)?;
    Ok(array)
}

/// Reads the buffer that `array` has under the layout of `from` as a buffer of shape `to`.
pub(super) fn bitcast(
    array: &ArrayLiteral,
    from: &ArrayShape,
    to: &ArrayShape,
) -> Result<ArrayLiteral> {
    let major_to_minor =
        |shape: &ArrayShape| shape.minor_to_major().into_iter().rev().collect::<Dims>();
    let (buffer, order) = (transpose(array, &major_to_minor(from))?, major_to_minor(to));
    let dims = picked(to.dims(), &order);
    let buffer = if from.element_type() == to.element_type() {
        reshaped(buffer, &dims)
    } else {
        ArrayLiteral::from_bytes(to.element_type(), &dims, buffer.bytes())?
    };
    transpose(&buffer, &inverse_permutation(&order))
}

/// Between widths, the narrower type has a last dimension of parts, least significant first.
pub(super) fn bitcast_convert(
    array: ArrayLiteral,
    ty: ElementType,
    bounds: &[usize],
) -> Result<ArrayLiteral> {
    let mut dims = Dims::from_slice(bounds);
    dims.iter_mut().zip(array.dims()).for_each(|(size, &live)| *size = live);
    let (from_bits, to_bits) = (array.element_type().bits() as usize, ty.bits() as usize);
    if ty != ElementType::Pred && (from_bits == to_bits || from_bits.min(to_bits) >= 8) {
        return Ok(array.reinterpreted(ty, &dims));
    }
    // Moves pieces of `width` bits, each of which lies inside one byte on either side.
    let width = from_bits.min(to_bits).min(8);
    let place = |bits: usize, piece: usize| {
        let pieces_per_byte = bits.min(8) / width;
        (piece / pieces_per_byte, piece % pieces_per_byte * width)
    };
    let mut result = ArrayLiteral::zeros(ty, &dims)?;
    let target = result.bytes_mut();
    for piece in 0..array.shape().element_count() * from_bits / width {
        let ((from, down), (to, up)) = (place(from_bits, piece), place(to_bits, piece));
        target[to] |= (array.bytes()[from] >> down & u8::MAX >> (8 - width)) << up;
    }
    if ty == ElementType::Pred {
        update(target, |byte| u8::from(byte != 0));
    }
    Ok(result)
}
