//! The product of a matrix in compressed sparse rows and a dense one.

use std::num::Wrapping;
use std::ops::{AddAssign, Mul};
use std::slice;

use bytemuck::Pod;
use num_complex::{Complex32, Complex64};

use super::Precision;

/// The type of the values of a sparse product.
#[derive(Clone, Copy, Debug)]
pub enum SparseElement {
    S32,
    S64,
    Float(Precision),
}

/// `(values[entries], row_starts[rows + 1], positions[entries], dense[depth, columns])` gives
/// `[rows, columns]`. The dense matrices are row-major.
#[derive(Clone, Copy, Debug)]
pub struct SparseProduct {
    pub element: SparseElement,
    /// Whether `row_starts` and `positions` are `i64` and not `i32`.
    pub wide_indices: bool,
    pub entries: usize,
    pub rows: usize,
    pub depth: usize,
    pub columns: usize,
}

impl SparseProduct {
    /// Computes the product. As in JAX's own lowering, an entry whose position is out of range
    /// is padding. Row starts are clamped, so that they ascend and stay within the entries.
    ///
    /// # Safety
    /// `buffers` holds the four operands and the result, each valid and aligned. The operands are
    /// initialized, and the result overlaps none.
    pub unsafe fn run(&self, buffers: &[*mut u8]) {
        let multiply = match self.element {
            SparseElement::S32 => self.kernel::<Wrapping<i32>>(),
            SparseElement::S64 => self.kernel::<Wrapping<i64>>(),
            SparseElement::Float(Precision::F32) => self.kernel::<f32>(),
            SparseElement::Float(Precision::F64) => self.kernel::<f64>(),
            SparseElement::Float(Precision::C64) => self.kernel::<Complex32>(),
            SparseElement::Float(Precision::C128) => self.kernel::<Complex64>(),
        };
        // SAFETY: the kernel has the types of `self`, and the contract of this function.
        unsafe { multiply(self, buffers) }
    }

    fn kernel<T: Pod + Mul<Output = T> + AddAssign>(&self) -> unsafe fn(&Self, &[*mut u8]) {
        if self.wide_indices { Self::multiply::<T, i64> } else { Self::multiply::<T, i32> }
    }

    unsafe fn multiply<T, I>(&self, buffers: &[*mut u8])
    where
        T: Pod + Mul<Output = T> + AddAssign,
        I: Copy + TryInto<usize>,
    {
        let Self { entries, rows, depth, columns, .. } = *self;
        if rows == 0 || columns == 0 {
            return;
        }
        // SAFETY: the caller vouches for the result, which is zeroed before it is borrowed.
        let result = unsafe {
            buffers[4].cast::<T>().write_bytes(0, rows * columns);
            slice::from_raw_parts_mut(buffers[4].cast::<T>(), rows * columns)
        };
        if entries == 0 || depth == 0 {
            return;
        }
        // SAFETY: the caller vouches for the operands, and none is empty.
        let (values, row_starts, positions, dense) = unsafe {
            (
                slice::from_raw_parts(buffers[0].cast::<T>(), entries),
                slice::from_raw_parts(buffers[1].cast::<I>(), rows + 1),
                slice::from_raw_parts(buffers[2].cast::<I>(), entries),
                slice::from_raw_parts(buffers[3].cast::<T>(), depth * columns),
            )
        };
        let mut start = row_starts[0].try_into().unwrap_or(0).min(entries);
        for (sums, &end) in result.chunks_exact_mut(columns).zip(&row_starts[1..]) {
            let end = end.try_into().unwrap_or(0).clamp(start, entries);
            let row = values[start..end].iter().zip(&positions[start..end]);
            let row = row.filter_map(|(&value, &position)| {
                position.try_into().ok().filter(|&k| k < depth).map(|k| (value, k))
            });
            if let [sum] = sums {
                let mut total = *sum;
                row.for_each(|(value, k)| total += value * dense[k]);
                *sum = total;
            } else {
                for (value, k) in row {
                    for (sum, &x) in sums.iter_mut().zip(&dense[k * columns..]) {
                        *sum += value * x;
                    }
                }
            }
            start = end;
        }
    }
}
