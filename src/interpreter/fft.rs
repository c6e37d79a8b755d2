//! Fourier transforms in `f64`: radix 2, and Bluestein's convolution for other lengths.

use std::f64::consts::PI;

use hlojit_runtime::Workers;
use num_complex::Complex64;

use super::dynamic::resized;
use super::elementwise::convert;
use super::number::combine;
use super::view::{View, for_each_index, other_dimensions, picked};
use super::{filled, poll};
use crate::error::Result;
use crate::hlo::FftType;
use crate::literal::ArrayLiteral;
use crate::shape::{ArrayShape, Dims, ElementType};

pub(super) fn fft(
    operand: &ArrayLiteral,
    fft_type: FftType,
    lengths: &[usize],
    ty: ElementType,
    workers: Workers,
) -> Result<ArrayLiteral> {
    let mut dims = Dims::from_slice(operand.dims());
    let (last, length) = (dims.len() - 1, lengths[lengths.len() - 1]);
    match fft_type {
        FftType::Rfft if dims[last] != 0 => dims[last] = length / 2 + 1,
        FftType::Irfft => dims[last] = length,
        _ => {}
    }
    if operand.dims().contains(&0) || dims.contains(&0) {
        return ArrayLiteral::zeros(ty, &dims);
    }

    let inverse = matches!(fft_type, FftType::Ifft | FftType::Irfft);
    let mut values = convert(operand, ElementType::C128, workers)?;
    for dimension in dims.len() - lengths.len()..last {
        transform(&mut values, dimension, inverse, workers)?;
    }
    if fft_type == FftType::Irfft {
        // The spectrum of a real signal is its own mirror image, conjugated.
        values = resized(&values, &dims)?;
        for line in elements(&mut values)?.chunks_mut(length) {
            (length / 2 + 1..length).for_each(|k| line[k] = line[length - k].conj());
        }
    }
    transform(&mut values, last, inverse, workers)?;
    convert(&resized(&values, &dims)?, ty, workers)
}

/// What [`fft`] allocates: wide copies of the operand and the result, and one dimension's tables.
pub(super) fn working_bytes(arrays: [&ArrayShape; 2], lengths: &[usize]) -> usize {
    let counts = arrays.map(ArrayShape::element_count);
    if counts.contains(&0) {
        return 0;
    }
    let tables = lengths.iter().map(|&length| match padded_length(length) {
        padded if padded == length => 2 * length,
        padded => 3 * padded + length,
    });
    (counts[0] + counts[1] + tables.max().unwrap_or(0)) * size_of::<Complex64>()
}

fn padded_length(length: usize) -> usize {
    if length.is_power_of_two() { length } else { (2 * length).next_power_of_two() }
}

fn elements(array: &mut ArrayLiteral) -> Result<&mut [Complex64]> {
    Ok(bytemuck::cast_slice_mut(array.try_bytes_mut()?))
}

fn transform(
    array: &mut ArrayLiteral,
    dimension: usize,
    inverse: bool,
    workers: Workers,
) -> Result<()> {
    let dims = Dims::from_slice(array.dims());
    let (whole, others) = (View::dense(&dims), other_dimensions(dims.len(), &[&[dimension]]));
    let (lines, step, length) =
        (whole.along(&others), whole.steps[dimension] as usize, dims[dimension]);
    let (values, plan) = (elements(array)?, Plan::new(length, workers)?);
    let mut line = filled(plan.padded_length(), Complex64::ZERO)?;
    // The inverse is the forward transform between two conjugations, scaled.
    let flip = |z: Complex64| if inverse { z.conj() } else { z };
    let divisor = if inverse { length as f64 } else { 1.0 };
    for_each_index(&picked(&dims, &others), |index| {
        poll(workers)?;
        let start = lines.position(index);
        line.fill(Complex64::ZERO);
        (0..length).for_each(|k| line[k] = flip(values[start + k * step]));
        plan.forward(&mut line, workers)?;
        (0..length).for_each(|k| values[start + k * step] = flip(line[k]) / divisor);
        Ok(())
    })
}

struct Plan {
    /// The powers of the padded length's root of unity.
    roots: Vec<Complex64>,
    /// `exp(-i pi k^2 / n)` and the spectrum of its conjugate, unless `n` is a power of two.
    chirp: Option<(Vec<Complex64>, Vec<Complex64>)>,
}

impl Plan {
    fn new(length: usize, workers: Workers) -> Result<Self> {
        let padded = padded_length(length);
        let table = |count: usize, half_turns: &dyn Fn(usize) -> f64| -> Result<Vec<Complex64>> {
            let mut table = filled(count, Complex64::ZERO)?;
            for (k, entry) in table.iter_mut().enumerate() {
                poll(workers)?;
                *entry = Complex64::cis(-PI * half_turns(k));
            }
            Ok(table)
        };
        let mut plan =
            Self { roots: table(padded, &|k| 2.0 * k as f64 / padded as f64)?, chirp: None };
        if padded != length {
            let square = |k: usize| ((k as u128).pow(2) % (2 * length as u128)) as f64;
            let chirp = table(length, &|k| square(k) / length as f64)?;
            let mut filter = filled(padded, Complex64::ZERO)?;
            for (k, z) in chirp.iter().enumerate() {
                (filter[k], filter[(padded - k) % padded]) = (z.conj(), z.conj());
            }
            plan.radix_two(&mut filter, workers)?;
            plan.chirp = Some((chirp, filter));
        }
        Ok(plan)
    }

    fn padded_length(&self) -> usize {
        self.roots.len()
    }

    /// Transforms the start of `line`, whose rest is zero.
    fn forward(&self, line: &mut [Complex64], workers: Workers) -> Result<()> {
        let Some((chirp, filter)) = &self.chirp else { return self.radix_two(line, workers) };
        combine(line, chirp, |x, w| x * w);
        self.radix_two(line, workers)?;
        combine(line, filter, |x, w| (x * w).conj());
        self.radix_two(line, workers)?;
        combine(line, chirp, |x, w| x.conj() * w / self.padded_length() as f64);
        Ok(())
    }

    fn radix_two(&self, line: &mut [Complex64], workers: Workers) -> Result<()> {
        let (length, stages) = (line.len(), line.len().ilog2());
        for k in 1..length {
            let mirrored = k.reverse_bits() >> (usize::BITS - stages);
            if k < mirrored {
                line.swap(k, mirrored);
            }
        }
        for half in (0..stages).map(|stage| 1 << stage) {
            poll(workers)?;
            for block in line.chunks_mut(2 * half) {
                for k in 0..half {
                    let twisted = block[half + k] * self.roots[k * (length / (2 * half))];
                    (block[k], block[half + k]) = (block[k] + twisted, block[k] - twisted);
                }
            }
        }
        Ok(())
    }
}
