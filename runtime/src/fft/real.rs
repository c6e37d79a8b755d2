//! Transforms between a row of reals and the first half of its frequencies.
//!
//! A row of even length is transformed as half as many complex numbers, whose frequencies are then
//! untangled. That step takes most of the time unless it is vector code, so it is done here.

use std::f64::consts::TAU;
use std::sync::Arc;

use bytemuck::{Pod, cast_slice, cast_slice_mut};
use num_complex::Complex;
use rustfft::{Fft, FftDirection, FftNum, FftPlanner};

pub(super) struct RealTransform<T> {
    length: usize,
    /// Of half the length if that is even.
    complex: Arc<dyn Fft<T>>,
    /// Multiplies the sum of a frequency and its mirror image.
    factor: T,
    /// Multiply their difference, from frequency 1 on.
    twiddles: Vec<Complex<T>>,
}

impl<T: FftNum + Pod> RealTransform<T> {
    /// An inverse transform is multiplied by `scale`.
    pub fn new(
        planner: &mut FftPlanner<T>,
        length: usize,
        direction: FftDirection,
        scale: f64,
    ) -> Self {
        let is_even = length.is_multiple_of(2);
        let (sign, factor) = match direction {
            FftDirection::Forward => (-1.0, 0.5),
            FftDirection::Inverse => (1.0, scale),
        };
        let narrow = |value: f64| T::from_f64(value).expect("floats convert");
        let twiddle = |frequency: usize| {
            // The angle from a quarter turn, so that the twiddle there is exact.
            let (sine, cosine) = (TAU * (0.25 - frequency as f64 / length as f64)).sin_cos();
            Complex::new(narrow(-factor * cosine), narrow(sign * factor * sine))
        };
        Self {
            length,
            complex: planner.plan_fft(if is_even { length / 2 } else { length }, direction),
            factor: narrow(factor),
            twiddles: (1..if is_even { length / 2 } else { 0 }).map(twiddle).collect(),
        }
    }

    pub fn scratch_length(&self) -> usize {
        let Self { complex, .. } = self;
        complex.len() + complex.get_immutable_scratch_len().max(complex.get_inplace_scratch_len())
    }

    pub fn forward(&self, signal: &[T], spectrum: &mut [Complex<T>], scratch: &mut [Complex<T>]) {
        let (staged, scratch) = scratch.split_at_mut(self.complex.len());
        if self.length % 2 == 1 {
            staged.iter_mut().zip(signal).for_each(|(to, value)| *to = value.into());
            self.complex.process_with_scratch(staged, scratch);
            spectrum.copy_from_slice(&staged[..spectrum.len()]);
            spectrum[0].im = T::zero();
            return;
        }
        self.complex.process_immutable_with_scratch(cast_slice(signal), staged, scratch);
        let Complex { re: even, im: odd } = staged[0];
        (spectrum[0], spectrum[staged.len()]) = ((even + odd).into(), (even - odd).into());
        self.untangle(&staged[1..], &mut spectrum[1..]);
    }

    /// Ignores the imaginary parts that no real signal has.
    pub fn inverse(&self, spectrum: &[Complex<T>], signal: &mut [T], scratch: &mut [Complex<T>]) {
        let (staged, scratch) = scratch.split_at_mut(self.complex.len());
        if self.length % 2 == 1 {
            staged[0] = spectrum[0].re.into();
            for (frequency, value) in spectrum.iter().enumerate().skip(1) {
                (staged[frequency], staged[self.length - frequency]) = (*value, value.conj());
            }
            self.complex.process_with_scratch(staged, scratch);
            signal.iter_mut().zip(staged).for_each(|(to, value)| *to = value.re * self.factor);
            return;
        }
        let (first, last) = (spectrum[0].re, spectrum[staged.len()].re);
        staged[0] = Complex::new(first + last, first - last).scale(self.factor);
        self.untangle(&spectrum[1..], &mut staged[1..]);
        self.complex.process_immutable_with_scratch(staged, cast_slice_mut(signal), scratch);
    }

    fn untangle(&self, from: &[Complex<T>], to: &mut [Complex<T>]) {
        #[cfg(target_arch = "x86_64")]
        if is_x86_feature_detected!("avx2") {
            #[target_feature(enable = "avx2")]
            fn with_avx2<T: FftNum>(
                from: &[Complex<T>],
                to: &mut [Complex<T>],
                factor: T,
                twiddles: &[Complex<T>],
            ) {
                combine_mirrored(from, to, factor, twiddles);
            }
            // SAFETY: the processor has AVX2.
            return unsafe { with_avx2(from, to, self.factor, &self.twiddles) };
        }
        combine_mirrored(from, to, self.factor, &self.twiddles);
    }
}

#[inline(always)]
fn combine_mirrored<T: FftNum>(
    from: &[Complex<T>],
    to: &mut [Complex<T>],
    factor: T,
    twiddles: &[Complex<T>],
) {
    let count = twiddles.len();
    let (from, to) = (&from[..count], &mut to[..count]);
    for index in 0..count {
        let (value, mirrored) = (from[index], from[count - 1 - index].conj());
        to[index] = (value + mirrored).scale(factor) + twiddles[index] * (value - mirrored);
    }
}
