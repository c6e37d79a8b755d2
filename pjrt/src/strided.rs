//! Copies an array between two memories that each have any strides.

use std::cmp::Reverse;
use std::ptr::{with_exposed_provenance, with_exposed_provenance_mut};

use hlojit::{ArrayShape, ElementType, Result, SharedThreads};

/// A copy that reorders elements is cut into tiles of at most this many, which fit the cache.
const TILE_ELEMENTS: usize = 1024;

/// A thread's share of a copy has at least this many bytes, which repay waking it.
const MIN_SHARE_BYTES: usize = 256 << 10;

/// The byte strides of an array that has no gaps, in the order of its layout.
pub fn packed_strides(shape: &ArrayShape) -> Vec<i64> {
    let mut strides = vec![0; shape.rank()];
    let mut stride = shape.element_type().byte_size() as i64;
    for dimension in shape.minor_to_major() {
        strides[dimension] = stride;
        stride = stride.saturating_mul(shape.dims()[dimension] as i64);
    }
    strides
}

/// Programs assume that a `pred` is 0 or 1, and that a narrow type's high bits are clear.
pub fn largest_byte(element_type: ElementType) -> Option<u8> {
    match element_type {
        ElementType::Pred => Some(1),
        _ => (element_type.bits() < 8).then(|| (1 << element_type.bits()) - 1),
    }
}

#[derive(Clone, Copy)]
struct Axis {
    size: usize,
    from: isize,
    to: isize,
}

/// Copies on all threads, and leaves no byte above [`largest_byte`].
///
/// # Safety
///
/// Each pointer must be that of the first element. With its strides, one for each dimension, it
/// must reach only valid memory, apart from the other's. The target must have no gaps.
pub unsafe fn copy(
    threads: &SharedThreads,
    shape: &ArrayShape,
    from: (*const u8, &[i64]),
    to: (*mut u8, &[i64]),
) -> Result<()> {
    if shape.element_count() == 0 {
        return Ok(());
    }
    let (element_type, mut axes) = (shape.element_type(), merged_axes(shape, from.1, to.1));
    let shares = threads.count().min(shape.byte_size() / MIN_SHARE_BYTES);
    if shares < 2 {
        // SAFETY: the axes reach the same elements as the caller's.
        unsafe {
            copy_axes(element_type, &mut axes, from.0, to.0);
            clear_spare_bits(element_type, to.0, shape.byte_size());
        }
        return Ok(());
    }

    // The outermost axis that divides about evenly keeps each thread's writes together.
    let split = axes.iter().position(|axis| axis.size >= 4 * shares);
    let split = split.or((0..axes.len()).max_by_key(|&index| axes[index].size)).unwrap_or(0);
    let (from, to) = (from.0.expose_provenance(), to.0.expose_provenance());
    let share_of = |total: usize, share: usize| {
        let size = total.div_ceil(shares);
        let start = total.min(share * size);
        (start, size.min(total - start))
    };
    threads.run(shares, &|share| {
        let mut axes = axes.clone();
        let (start, size) = share_of(axes[split].size, share);
        axes[split].size = size;
        let from = from.wrapping_add_signed(start as isize * axes[split].from);
        let to = to.wrapping_add_signed(start as isize * axes[split].to);
        let (from, to) = (with_exposed_provenance(from), with_exposed_provenance_mut(to));
        // SAFETY: the shares are parts of the caller's array, and do not overlap in the target.
        unsafe { copy_axes(element_type, &mut axes, from, to) };
    })?;
    if largest_byte(element_type).is_some() {
        threads.run(shares, &|share| {
            let (start, size) = share_of(shape.byte_size(), share);
            // SAFETY: the shares are parts of the target, which is filled, and do not overlap.
            unsafe { clear_spare_bits(element_type, with_exposed_provenance_mut(to + start), size) }
        })?;
    }
    Ok(())
}

/// The axes in the target's order. Neighbours that both sides step through as one become one, so a
/// packed array is one run.
fn merged_axes(shape: &ArrayShape, from: &[i64], to: &[i64]) -> Vec<Axis> {
    let mut axes = Vec::new();
    for ((&size, &from), &to) in shape.dims().iter().zip(from).zip(to) {
        axes.extend((size > 1).then_some(Axis { size, from: from as isize, to: to as isize }));
    }
    axes.sort_by_key(|axis| Reverse(axis.to));
    axes.dedup_by(|inner, outer| {
        let spans =
            |outer: isize, step: isize| step.checked_mul(inner.size as isize) == Some(outer);
        let is_merged = spans(outer.from, inner.from) && spans(outer.to, inner.to);
        if is_merged {
            *outer = Axis { size: outer.size * inner.size, ..*inner };
        }
        is_merged
    });
    axes
}

/// # Safety
///
/// The bytes must be initialized, and nothing else may use them.
unsafe fn clear_spare_bits(element_type: ElementType, start: *mut u8, length: usize) {
    let Some(largest) = largest_byte(element_type) else { return };
    // SAFETY: the caller promises the bytes.
    let bytes = unsafe { std::slice::from_raw_parts_mut(start, length) };
    if element_type == ElementType::Pred {
        bytes.iter_mut().for_each(|byte| *byte = (*byte).min(largest));
    } else {
        bytes.iter_mut().for_each(|byte| *byte &= largest);
    }
}

/// # Safety
///
/// As for [`copy`].
unsafe fn copy_axes(element_type: ElementType, axes: &mut [Axis], from: *const u8, to: *mut u8) {
    if axes.iter().any(|axis| axis.size == 0) {
        return;
    }
    // SAFETY: the caller promises the memory, and each arm has its elements' size.
    unsafe {
        match element_type.byte_size() {
            1 => copy_in_tiles::<1>(axes, from, to),
            2 => copy_in_tiles::<2>(axes, from, to),
            4 => copy_in_tiles::<4>(axes, from, to),
            8 => copy_in_tiles::<8>(axes, from, to),
            _ => copy_in_tiles::<16>(axes, from, to),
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
