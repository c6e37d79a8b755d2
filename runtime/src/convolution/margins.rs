//! Keeps infinite and NaN weights off padding that has been written into the input as zeros.
//!
//! Such a weight times such a zero is a NaN that the convolution must not have. Every output of a
//! region uses all of the region's taps, so that weight leaves none of them finite, and one output
//! for each feature shows whether there can be one. Only then are NaNs at the edges computed again.

use std::ops::ControlFlow;

use half::{bf16, f16};
use num_complex::{Complex32, Complex64};

use super::WindowAxis;
use crate::compensated::absorb;
use crate::{Axis, Interrupted, Scalar, Workers};

/// Counted in elements of the input, the filter and the result.
type Offsets = [isize; 3];

/// A convolution of floats whose window has margins.
pub(super) struct Margins {
    /// Of the input, the filter and the result.
    scalars: [Scalar; 3],
    outputs: Vec<Axis>,
    /// The outputs along which the filter varies.
    features: Vec<Axis>,
    sums: Vec<Axis>,
    window: Vec<WindowAxis>,
}

/// A total, and the remainder that rounding has left out of it.
#[derive(Default)]
struct Sum {
    total: Complex64,
    remainder: Complex64,
}

impl Margins {
    /// `None` if there are no margins, or no number that they could spoil.
    pub fn new(
        scalars: [Scalar; 3],
        outputs: &[Axis],
        sums: &[Axis],
        window: &[WindowAxis],
    ) -> Option<Self> {
        let has_margins = window.iter().any(|axis| axis.margins != [0; 2]);
        (has_margins && scalars[2].rounds()).then(|| Self {
            scalars,
            outputs: outputs.to_vec(),
            features: outputs.iter().filter(|axis| axis.rhs != 0).copied().collect(),
            sums: sums.to_vec(),
            window: window.to_vec(),
        })
    }

    /// Whether every feature is finite at one position of the result.
    ///
    /// # Safety
    /// `position` points to the first of a position's outputs, which have been written.
    pub unsafe fn are_features_finite(&self, position: *const u8) -> bool {
        let mut test = |offsets: Offsets| {
            // SAFETY: the caller's promise.
            let value = unsafe { read(self.scalars[2], position, offsets[2]) };
            if value.is_finite() { ControlFlow::Continue(()) } else { ControlFlow::Break(()) }
        };
        for_each_offset(&self.features, [0; 3], &mut test).is_continue()
    }

    /// Computes again, without the margins, each NaN of the result whose window reaches one.
    ///
    /// # Safety
    /// That of [`super::Convolution::run`], which has written the result.
    pub unsafe fn repair(
        &self,
        operands: [*const u8; 2],
        result: *mut u8,
        workers: &Workers,
    ) -> Result<(), Interrupted> {
        // SAFETY: the caller's promise.
        if unsafe { self.is_filter_finite(operands[1]) } {
            return Ok(());
        }
        for position in 0..self.window.iter().map(|axis| axis.sizes[2]).product() {
            let (mut rest, mut start, mut reaches_margin) = (position, 0, false);
            for axis in &self.window {
                let output = rest % axis.sizes[2];
                rest /= axis.sizes[2];
                start += output as isize * axis.strides[2];
                reaches_margin |= axis.reaches_margin(output);
            }
            if !reaches_margin {
                continue;
            }
            let _ = for_each_offset(&self.outputs, [0, 0, start], &mut |offsets| {
                // SAFETY: the offsets are those of an output, and of its first terms.
                unsafe {
                    if read(self.scalars[2], result, offsets[2]).is_nan() {
                        let mut sum = Sum::default();
                        let _ = self.add_taps(&self.window, position, operands, offsets, &mut sum);
                        write(self.scalars[2], result, offsets[2], sum.total);
                    }
                }
                if workers.check().is_ok() {
                    ControlFlow::Continue(())
                } else {
                    ControlFlow::Break(())
                }
            });
            workers.check()?;
        }
        Ok(())
    }

    unsafe fn is_filter_finite(&self, filter: *const u8) -> bool {
        /// It has no early exit, and so runs by vectors.
        unsafe fn all<T: Copy>(array: *const u8, bytes: usize, test: impl Fn(T) -> bool) -> bool {
            // SAFETY: the filter is dense and aligned, and this is its size.
            let numbers =
                unsafe { std::slice::from_raw_parts(array.cast::<T>(), bytes / size_of::<T>()) };
            numbers.iter().fold(true, |all, &number| all & test(number))
        }
        let taps: usize = self.window.iter().map(|axis| axis.sizes[1]).product();
        let per_tap: usize = self.features.iter().chain(&self.sums).map(|axis| axis.size).product();
        let bytes = taps * per_tap * self.scalars[1].bytes();
        // SAFETY: the types are the filter's.
        unsafe {
            match self.scalars[1] {
                Scalar::BF16 => all(filter, bytes, bf16::is_finite),
                Scalar::F16 => all(filter, bytes, f16::is_finite),
                Scalar::F32 | Scalar::C64 => all(filter, bytes, f32::is_finite),
                _ => all(filter, bytes, f64::is_finite),
            }
        }
    }

    /// Adds the terms of one output, whose `position` counts along the first axis of `window` fastest.
    /// It stops once nothing can change the sum.
    unsafe fn add_taps(
        &self,
        window: &[WindowAxis],
        position: usize,
        operands: [*const u8; 2],
        offsets: Offsets,
        sum: &mut Sum,
    ) -> ControlFlow<()> {
        let Some((axis, rest)) = window.split_first() else {
            let is_complex = matches!(self.scalars[2], Scalar::C64 | Scalar::C128);
            return for_each_offset(&self.sums, offsets, &mut |offsets| {
                // SAFETY: the offsets are those of a tap and of the element that it meets.
                let [x, weight] = [0, 1].map(|array| unsafe {
                    read(self.scalars[array], operands[array], offsets[array])
                });
                sum.remainder += if is_complex { x * weight } else { (x.re * weight.re).into() };
                absorb(&mut sum.total.re, &mut sum.remainder.re);
                absorb(&mut sum.total.im, &mut sum.remainder.im);
                let is_settled = sum.total.re.is_nan() && (!is_complex || sum.total.im.is_nan());
                if is_settled { ControlFlow::Break(()) } else { ControlFlow::Continue(()) }
            });
        };
        for tap in 0..axis.sizes[1] {
            if let Some([input, filter]) = axis.meeting(position % axis.sizes[2], tap) {
                let offsets = [offsets[0] + input, offsets[1] + filter, offsets[2]];
                // SAFETY: the caller's promise.
                unsafe { self.add_taps(rest, position / axis.sizes[2], operands, offsets, sum) }?;
            }
        }
        ControlFlow::Continue(())
    }
}

fn for_each_offset(
    axes: &[Axis],
    start: Offsets,
    visit: &mut impl FnMut(Offsets) -> ControlFlow<()>,
) -> ControlFlow<()> {
    let Some((axis, rest)) = axes.split_first() else { return visit(start) };
    for step in 0..axis.size as isize {
        let offsets =
            [start[0] + step * axis.lhs, start[1] + step * axis.rhs, start[2] + step * axis.result];
        if rest.is_empty() { visit(offsets) } else { for_each_offset(rest, offsets, visit) }?;
    }
    ControlFlow::Continue(())
}

#[inline]
unsafe fn read(scalar: Scalar, array: *const u8, offset: isize) -> Complex64 {
    // SAFETY: the caller vouches for the element.
    unsafe {
        let element = array.offset(offset * scalar.bytes() as isize);
        match scalar {
            Scalar::BF16 => element.cast::<bf16>().read().to_f64().into(),
            Scalar::F16 => element.cast::<f16>().read().to_f64().into(),
            Scalar::F32 => f64::from(element.cast::<f32>().read()).into(),
            Scalar::F64 => element.cast::<f64>().read().into(),
            Scalar::C64 => {
                let Complex32 { re, im } = element.cast::<Complex32>().read();
                Complex64::new(re.into(), im.into())
            }
            Scalar::C128 => element.cast::<Complex64>().read(),
            _ => unreachable!("integers need no repair"),
        }
    }
}

unsafe fn write(scalar: Scalar, array: *mut u8, offset: isize, value: Complex64) {
    // SAFETY: the caller vouches for the element.
    unsafe {
        let element = array.offset(offset * scalar.bytes() as isize);
        match scalar {
            Scalar::F32 => element.cast::<f32>().write(value.re as f32),
            Scalar::F64 => element.cast::<f64>().write(value.re),
            Scalar::C64 => {
                element.cast::<Complex32>().write(Complex32::new(value.re as f32, value.im as f32))
            }
            Scalar::C128 => element.cast::<Complex64>().write(value),
            _ => unreachable!("no sum of floats has this type"),
        }
    }
}
