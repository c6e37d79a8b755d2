//! Copies an array between two memories that each have any strides.

use hlojit::ArrayShape;

/// A copy that reorders elements is cut into tiles of at most this many, which fit the cache.
const TILE_ELEMENTS: usize = 1024;

/// The byte strides of a packed array with this order of dimensions, the fastest first.
pub fn packed_strides(shape: &ArrayShape, minor_to_major: &[usize]) -> Vec<i64> {
    let mut strides = vec![0; shape.rank()];
    let mut stride = shape.element_type().byte_size() as i64;
    for &dimension in minor_to_major {
        strides[dimension] = stride;
        stride = stride.saturating_mul(shape.dims()[dimension] as i64);
    }
    strides
}

pub fn row_major_strides(shape: &ArrayShape) -> Vec<i64> {
    packed_strides(shape, &shape.minor_to_major())
}

#[derive(Clone, Copy)]
struct Axis {
    size: usize,
    from: isize,
    to: isize,
}

/// # Safety
///
/// Each pointer must be that of the first element. With its strides, one for each dimension, it
/// must reach only valid memory, apart from the other's.
pub unsafe fn copy(shape: &ArrayShape, from: (*const u8, &[i64]), to: (*mut u8, &[i64])) {
    if shape.element_count() == 0 {
        return;
    }
    // Neighbours that both sides step through as one become one, so a packed array is one run.
    let mut axes = Vec::<Axis>::new();
    for ((&size, &from), &to) in shape.dims().iter().zip(from.1).zip(to.1) {
        let axis = Axis { size, from: from as isize, to: to as isize };
        let spans = |outer: isize, inner: isize| inner.checked_mul(size as isize) == Some(outer);
        match axes.last_mut() {
            _ if size == 1 => {}
            Some(outer) if spans(outer.from, axis.from) && spans(outer.to, axis.to) => {
                *outer = Axis { size: outer.size * size, ..axis };
            }
            _ => axes.push(axis),
        }
    }
    // SAFETY: the axes reach the same elements as the caller's, and each arm has their size.
    unsafe {
        match shape.element_type().byte_size() {
            1 => copy_in_tiles::<1>(&mut axes, from.0, to.0),
            2 => copy_in_tiles::<2>(&mut axes, from.0, to.0),
            4 => copy_in_tiles::<4>(&mut axes, from.0, to.0),
            8 => copy_in_tiles::<8>(&mut axes, from.0, to.0),
            _ => copy_in_tiles::<16>(&mut axes, from.0, to.0),
        }
    }
}

/// # Safety
///
/// As for [`copy`].
unsafe fn copy_in_tiles<const SIZE: usize>(axes: &mut [Axis], from: *const u8, to: *mut u8) {
    let is_reordered = axes.len() > 1 && !is_run::<SIZE>(axes[axes.len() - 1]);
    let is_large = axes.iter().map(|axis| axis.size).product::<usize>() > TILE_ELEMENTS;
    let longest = (0..axes.len()).max_by_key(|&index| axes[index].size);
    let Some(longest) = longest.filter(|_| is_reordered && is_large) else {
        // SAFETY: the caller promises the memory.
        return unsafe { copy_in_order::<SIZE>(axes, from, to) };
    };
    let whole = axes[longest];
    let half = whole.size / 2;
    for (start, size) in [(0, half), (half as isize, whole.size - half)] {
        axes[longest].size = size;
        // SAFETY: each half is a part of the caller's array.
        unsafe {
            copy_in_tiles::<SIZE>(
                axes,
                from.offset(start * whole.from),
                to.offset(start * whole.to),
            )
        }
    }
    axes[longest] = whole;
}

fn is_run<const SIZE: usize>(axis: Axis) -> bool {
    (axis.from, axis.to) == (SIZE as isize, SIZE as isize)
}

/// # Safety
///
/// As for [`copy`].
unsafe fn copy_in_order<const SIZE: usize>(axes: &[Axis], from: *const u8, to: *mut u8) {
    // SAFETY: every offset is that of an element, and bytes need no alignment.
    unsafe {
        match *axes {
            [] => to.copy_from_nonoverlapping(from, SIZE),
            [axis] if is_run::<SIZE>(axis) => to.copy_from_nonoverlapping(from, axis.size * SIZE),
            [axis] => (0..axis.size as isize).for_each(|i| {
                to.offset(i * axis.to).copy_from_nonoverlapping(from.offset(i * axis.from), SIZE);
            }),
            [axis, ref inner @ ..] => (0..axis.size as isize).for_each(|i| {
                copy_in_order::<SIZE>(inner, from.offset(i * axis.from), to.offset(i * axis.to));
            }),
        }
    }
}
