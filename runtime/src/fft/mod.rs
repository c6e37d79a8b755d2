//! Fourier transforms over the last dimensions of an array.
//!
//! Plans, with their tables of twiddle factors, are made once and live on the heap.

#[cfg(target_arch = "x86_64")]
mod butterflies;
mod complex;
#[cfg(target_arch = "x86_64")]
mod lanes;
mod real;
#[cfg(test)]
mod tests;
#[cfg(target_arch = "x86_64")]
mod vector;

use std::ops::Range;
use std::slice;

use bytemuck::{Pod, cast_slice_mut};
use complex::{ComplexTransform, Planner};
use num_complex::Complex;
use real::RealTransform;
use rustfft::{FftDirection, FftNum};

use crate::cache::{CACHE_LINE, prefetch};
use crate::features::only_with;
use crate::rows::{Rows, Shared};
use crate::{InstructionSet, Interrupted, Workers};

/// The columns that are gathered and transformed together: whole cache lines of each row.
const STRIP: usize = 16;
/// The gap between gathered columns, which keeps them out of each other's cache sets.
const GAP: usize = 8;
/// How far down a strip its rows are prefetched.
const PREFETCH_ROWS: usize = 12;

/// Short rows are transformed in groups of about this many points.
const GROUP_POINTS: usize = 512;

/// With NEON or SSE, `rustfft` at first reserves so many times the room for twiddles.
const SPARE_WITHOUT_AVX: usize = 2;

#[cfg(target_arch = "x86_64")]
trait Float: FftNum + Pod + lanes::InLanes {}
#[cfg(not(target_arch = "x86_64"))]
trait Float: FftNum + Pod {}
impl Float for f32 {}
impl Float for f64 {}

/// Which transform. The inverse ones divide by the number of points.
#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub enum FftKind {
    /// Complex to complex.
    Forward,
    /// Complex to complex.
    Inverse,
    /// Real to the first `n / 2 + 1` frequencies of the last dimension.
    RealForward,
    /// From those frequencies to real.
    RealInverse,
}

/// A plan for transforming each of a batch of arrays.
pub struct Fft(Precision);

enum Precision {
    Single(Plan<f32>),
    Double(Plan<f64>),
}

impl Fft {
    /// The longest dimension, whose tables take gigabytes.
    pub const MAX_LENGTH: usize = 1 << 28;

    /// A bound on the bytes that [`new`](Self::new) holds at once, most of which the plan keeps.
    ///
    /// `rustfft` aborts if it cannot have them, so a caller should make sure of them first.
    pub fn table_bytes(kind: FftKind, double_precision: bool, lengths: &[usize]) -> usize {
        let (&length, leading) = lengths.split_last().expect("a transform has a dimension");
        let is_real = matches!(kind, FftKind::RealForward | FftKind::RealInverse);
        let row = match is_real && length.is_multiple_of(2) {
            true => length / 2 + table_length(length / 2),
            false => table_length(length),
        };
        let columns: usize = leading.iter().map(|&height| table_length(height)).sum();
        let has_avx = cfg_select! {
            target_arch = "x86_64" => is_x86_feature_detected!("avx") && is_x86_feature_detected!("fma"),
            _ => false,
        };
        let spare = if has_avx { 1 } else { SPARE_WITHOUT_AVX };
        spare * (row + columns) * if double_precision { 16 } else { 8 }
    }

    /// `lengths`, of which there is at least one, are those of the signal and are not zero.
    pub fn new(
        isa: InstructionSet,
        kind: FftKind,
        double_precision: bool,
        batch: usize,
        lengths: &[usize],
    ) -> Self {
        only_with!(HAS_FFT);
        Self(match double_precision {
            false => Precision::Single(Plan::new(isa, kind, batch, lengths)),
            true => Precision::Double(Plan::new(isa, kind, batch, lengths)),
        })
    }

    /// Asks for a workspace that is enough on any processor. `rustfft` plans for the one that it finds.
    pub fn reserve_for_any_processor(&mut self) {
        match &mut self.0 {
            Precision::Single(plan) => plan.fits_any_processor = true,
            Precision::Double(plan) => plan.fits_any_processor = true,
        }
    }

    /// The bytes of workspace that [`run`](Self::run) needs.
    pub fn workspace_bytes(&self) -> usize {
        match &self.0 {
            Precision::Single(plan) => plan.workspace_bytes(),
            Precision::Double(plan) => plan.workspace_bytes(),
        }
    }

    /// Writes every element of the result.
    ///
    /// # Safety
    /// This processor has the plan's instruction set. The arrays are dense, aligned and disjoint.
    /// The workspace has its stated size and 16-byte alignment.
    pub unsafe fn run(
        &self,
        input: *const u8,
        result: *mut u8,
        workspace: *mut u8,
        workers: &Workers,
    ) -> Result<(), Interrupted> {
        only_with!(HAS_FFT);
        // SAFETY: the caller's promise.
        unsafe {
            match &self.0 {
                Precision::Single(plan) => plan.run(input, result, workspace, workers),
                Precision::Double(plan) => plan.run(input, result, workspace, workers),
            }
        }
    }
}

/// A bound on the complex numbers that `rustfft` holds while it plans one length.
///
/// Small factors take at most two twiddles a point. What is left of the length may become
/// Bluestein's convolution, which is up to three times as long and has twiddles of its own, a
/// filter, a copy of that, and scratch in which to transform it.
fn table_length(length: usize) -> usize {
    let mut rest = length;
    for factor in [2, 3, 5, 7] {
        while rest > 1 && rest.is_multiple_of(factor) {
            rest /= factor;
        }
    }
    2 * length + 12 * rest
}

enum RowTransform<T> {
    /// With the scale of an inverse.
    Complex(ComplexTransform<T>, Option<T>),
    FromReal(RealTransform<T>),
    ToReal(RealTransform<T>),
}

/// The transform of a dimension other than the last.
struct ColumnPass<T> {
    transform: ComplexTransform<T>,
    height: usize,
    /// The number of adjacent columns, which is also the stride within each.
    width: usize,
    strips: Rows,
}

struct Plan<T> {
    row_transform: RowTransform<T>,
    row_count: usize,
    group_rows: usize,
    groups: Rows,
    length: usize,
    /// The length of a row of frequencies.
    frequencies: usize,
    column_passes: Vec<ColumnPass<T>>,
    /// The workspace's first part, for frequencies that fit in neither the input nor the result.
    spectrum_bytes: usize,
    fits_any_processor: bool,
}

impl<T: Float> Plan<T> {
    fn new(isa: InstructionSet, kind: FftKind, batch: usize, lengths: &[usize]) -> Self {
        let (&length, leading) = lengths.split_last().expect("a transform has a dimension");
        let is_inverse = matches!(kind, FftKind::Inverse | FftKind::RealInverse);
        let direction = if is_inverse { FftDirection::Inverse } else { FftDirection::Forward };
        let cost = |length: usize| length * (2 + length.ilog2() as usize / 2) + 30;
        let mut planner = Planner::new(isa, direction);
        let row_count = batch * leading.iter().product::<usize>();
        let group_rows = |transform: &ComplexTransform<T>| {
            (GROUP_POINTS / length).max(1).next_multiple_of(transform.rows_at_once())
        };

        let scale = (lengths.iter().product::<usize>() as f64).recip();
        let (group_rows, frequencies, scratch, row_transform) = match kind {
            FftKind::Forward | FftKind::Inverse => {
                let transform = planner.for_rows(length, row_count);
                let scale = T::from_f64(scale).filter(|_| is_inverse);
                (
                    group_rows(&transform),
                    length,
                    transform.scratch_length(),
                    RowTransform::Complex(transform, scale),
                )
            }
            FftKind::RealForward | FftKind::RealInverse => {
                let transform = RealTransform::new(&mut planner, [row_count, length], scale);
                let rows = group_rows(&transform.complex);
                let variant =
                    if is_inverse { RowTransform::ToReal } else { RowTransform::FromReal };
                (rows, length / 2 + 1, transform.scratch_length(rows), variant(transform))
            }
        };
        let element_bytes = size_of::<Complex<T>>();

        let mut column_passes = Vec::new();
        let mut width = frequencies;
        for &height in leading.iter().rev().filter(|&&height| height > 1) {
            let transform = planner.for_columns(height, width);
            let gathered = if transform.rows_at_once() == 1 { STRIP.min(width) } else { 0 };
            let scratch = gathered * (height + GAP) + transform.scratch_length();
            let count = row_count * frequencies / (height * width) * width.div_ceil(STRIP);
            let strips = Rows::new(count, STRIP * cost(height), scratch * element_bytes);
            column_passes.push(ColumnPass { transform, height, width, strips });
            width *= height;
        }

        let has_spectrum = kind == FftKind::RealInverse && !column_passes.is_empty();
        let spectrum_bytes = if has_spectrum { row_count * frequencies * element_bytes } else { 0 };

        Self {
            row_transform,
            row_count,
            group_rows,
            groups: Rows::new(
                row_count.div_ceil(group_rows),
                group_rows * cost(frequencies),
                scratch * element_bytes,
            ),
            length,
            frequencies,
            column_passes,
            spectrum_bytes: spectrum_bytes.next_multiple_of(64),
            fits_any_processor: false,
        }
    }

    fn workspace_bytes(&self) -> usize {
        let bytes = |rows: &Rows, length: usize| match self.fits_any_processor {
            true => rows.most_workspace_bytes(table_length(length) * size_of::<Complex<T>>()),
            false => rows.workspace_bytes(),
        };
        let passes = self.column_passes.iter().map(|pass| bytes(&pass.strips, pass.height));
        self.spectrum_bytes + passes.fold(bytes(&self.groups, self.length), usize::max)
    }

    unsafe fn run(
        &self,
        mut input: *const u8,
        result: *mut u8,
        workspace: *mut u8,
        workers: &Workers,
    ) -> Result<(), Interrupted> {
        let rows_come_last = matches!(self.row_transform, RowTransform::ToReal(_));
        // SAFETY: the caller's promise. Rows, like strips, have elements of their own.
        unsafe {
            let (spectrum, workspace) = (workspace, workspace.wrapping_add(self.spectrum_bytes));
            for pass in self.column_passes.iter().filter(|_| rows_come_last) {
                pass.run(input.cast(), spectrum.cast(), workspace, workers)?;
                input = spectrum;
            }
            let arrays = Shared::new((input, result));
            self.groups.run(workspace, workers, |group, scratch| {
                self.transform_rows(arrays.get(), group, cast_slice_mut(scratch));
            })?;
            for pass in self.column_passes.iter().filter(|_| !rows_come_last) {
                pass.run(result.cast(), result.cast(), workspace, workers)?;
            }
        }
        Ok(())
    }

    unsafe fn transform_rows(
        &self,
        arrays: (*const u8, *mut u8),
        group: usize,
        scratch: &mut [Complex<T>],
    ) {
        unsafe fn slices<'a, I, R>(
            (input, result): (*const u8, *mut u8),
            rows: Range<usize>,
            [from, to]: [usize; 2],
        ) -> (&'a [I], &'a mut [R]) {
            // SAFETY: the arrays have rows of these lengths.
            unsafe {
                let (input, result) = (
                    input.cast::<I>().add(rows.start * from),
                    result.cast::<R>().add(rows.start * to),
                );
                (
                    slice::from_raw_parts(input, rows.len() * from),
                    slice::from_raw_parts_mut(result, rows.len() * to),
                )
            }
        }
        let Self { length, frequencies, group_rows, row_count, .. } = *self;
        let rows = group * group_rows..row_count.min((group + 1) * group_rows);
        // SAFETY: each kind of transform names the types and the lengths of its rows.
        unsafe {
            match &self.row_transform {
                RowTransform::Complex(transform, scale) => {
                    let (input, result) = slices(arrays, rows, [length; 2]);
                    transform.run(Some(input), result, scratch);
                    if let Some(scale) = *scale {
                        result.iter_mut().for_each(|value| *value = value.scale(scale));
                    }
                }
                RowTransform::FromReal(transform) => {
                    let (input, result) = slices(arrays, rows, [length, frequencies]);
                    transform.forward(input, result, scratch);
                }
                RowTransform::ToReal(transform) => {
                    let (input, result) = slices(arrays, rows, [frequencies, length]);
                    transform.inverse(input, result, scratch);
                }
            }
        }
    }
}

impl<T: Float> ColumnPass<T> {
    /// `input` may be `result`.
    unsafe fn run(
        &self,
        input: *const Complex<T>,
        result: *mut Complex<T>,
        workspace: *mut u8,
        workers: &Workers,
    ) -> Result<(), Interrupted> {
        let (height, width) = (self.height, self.width);
        let (arrays, pitch) = (Shared::new((input, result)), height + GAP);
        let strip = |strip: usize, scratch: &mut [u8]| {
            let (plane, first_column) =
                (strip / width.div_ceil(STRIP), strip % width.div_ceil(STRIP) * STRIP);
            let count = STRIP.min(width - first_column);
            let scratch = cast_slice_mut::<u8, Complex<T>>(scratch);
            let start = plane * height * width + first_column;
            let (input, result) = arrays.get();
            #[cfg(target_arch = "x86_64")]
            if let ComplexTransform::InLanes(fft) = &self.transform {
                // SAFETY: the strip's elements are in both arrays.
                return unsafe {
                    fft.columns(input.add(start), result.add(start), [width, count], scratch)
                };
            }
            let (columns, scratch) = scratch.split_at_mut(count * pitch);
            // SAFETY: the strip's elements are in both arrays, and `columns` holds as many.
            unsafe {
                exchange::<_, true>(
                    input.add(start).cast_mut(),
                    width,
                    columns.as_mut_ptr(),
                    pitch,
                    [height, count],
                );
                for column in columns.chunks_mut(pitch) {
                    if workers.check().is_err() {
                        return;
                    }
                    self.transform.run(None, &mut column[..height], scratch);
                }
                exchange::<_, false>(
                    result.add(start),
                    width,
                    columns.as_mut_ptr(),
                    pitch,
                    [height, count],
                );
            }
        };
        // SAFETY: the caller's promise.
        unsafe { self.strips.run(workspace, workers, strip) }
    }
}

/// Copies a strip of an array with rows `width` apart to, or from, columns `pitch` apart.
///
/// Blocks of two rows and two columns become vector shuffles.
#[inline(always)]
unsafe fn exchange<T: Copy, const GATHER: bool>(
    array: *mut T,
    width: usize,
    columns: *mut T,
    pitch: usize,
    [height, count]: [usize; 2],
) {
    let ends = |row: usize, column: usize| {
        let pair = [
            (array.wrapping_add(row * width + column), width),
            (columns.wrapping_add(column * pitch + row), pitch),
        ];
        if GATHER { pair } else { [pair[1], pair[0]] }
    };
    let block_rows = if count == STRIP { height - height % 2 } else { 0 };
    // SAFETY: the caller vouches for every element of the strip, at both ends.
    unsafe {
        for row in (0..block_rows).step_by(2) {
            for column in (0..=STRIP).step_by(CACHE_LINE / size_of::<T>()) {
                prefetch(array.wrapping_add((row + PREFETCH_ROWS) * width + column));
                prefetch(array.wrapping_add((row + PREFETCH_ROWS + 1) * width + column));
            }
            for column in (0..STRIP).step_by(2) {
                let [(from, from_stride), (to, to_stride)] = ends(row, column);
                let ([a, b], [c, d]) =
                    (from.cast::<[T; 2]>().read(), from.add(from_stride).cast::<[T; 2]>().read());
                to.cast::<[T; 2]>().write([a, c]);
                to.add(to_stride).cast::<[T; 2]>().write([b, d]);
            }
        }
        for row in block_rows..height {
            for column in 0..count {
                let [(from, _), (to, _)] = ends(row, column);
                to.write(from.read());
            }
        }
    }
}
