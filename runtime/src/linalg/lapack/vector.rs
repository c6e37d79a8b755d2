//! Sizes of numbers and vectors, and exchanges of rows and columns.

use num_traits::{Float, Zero};

use crate::linalg::scalar::{Scalar, sum_of};

pub(super) fn modulus<T: Scalar>(x: T) -> T::Part {
    if T::IS_COMPLEX { x.re().hypot(x.im()) } else { x.re().abs() }
}

/// `|re| + |im|`, by which LAPACK chooses pivots.
#[inline(always)]
pub(super) fn taxicab<T: Scalar>(x: T) -> T::Part {
    if T::IS_COMPLEX { x.re().abs() + x.im().abs() } else { x.re().abs() }
}

#[inline(always)]
pub(super) fn scaled<T: Scalar>(x: T, factor: T::Part) -> T {
    T::from_parts(x.re() * factor, x.im() * factor)
}

/// The largest real or imaginary part in size, ignoring NaN.
pub(super) fn largest_part<T: Scalar>(x: &[T]) -> T::Part {
    x.iter().fold(T::Part::zero(), |largest, x| largest.max(x.re().abs()).max(x.im().abs()))
}

/// The Euclidean norm, without needless overflow or underflow.
pub(super) fn norm<T: Scalar>(x: &[T]) -> T::Part {
    let square = |x: T| x.re() * x.re() + x.im() * x.im();
    let squares = sum_of(x, x, |x, _| square(x));
    if squares.is_finite() && squares > T::Part::min_positive_value() / T::Part::epsilon() {
        return squares.sqrt();
    }
    let largest = largest_part(x);
    if largest.is_zero() || largest.is_infinite() {
        return squares;
    }
    sum_of(x, x, |x, _| square(x.over_real(largest))).sqrt() * largest
}

#[inline(always)]
pub(super) fn swap_rows<T>(a: &mut [T], rows: usize, i: usize, j: usize) {
    for column in a.chunks_exact_mut(rows) {
        column.swap(i, j);
    }
}

pub(super) fn swap_columns<T>(a: &mut [T], rows: usize, i: usize, j: usize) {
    if i != j {
        let (left, right) = a.split_at_mut(i.max(j) * rows);
        left[i.min(j) * rows..][..rows].swap_with_slice(&mut right[..rows]);
    }
}
