//! The self-adjoint eigendecomposition and the SVD (`syevd`, `gesdd`, `gesvd`).
//!
//! Both take three steps: reflect the matrix to a real tridiagonal or bidiagonal one, diagonalize
//! that, and reflect its vectors back. Matrices and vectors have the precision of the problem. The two
//! bands are held in `f64`, since the work on them is quadratic and mostly waits for divisions.

mod divide;
mod iteration;
mod merge;
mod rotation;
mod secular;
mod self_adjoint;
mod singular;

pub(super) use self_adjoint::{SelfAdjoint, syevd};
pub(super) use singular::{Singular, gesdd};

use super::scaling::power_of_two;
use crate::linalg::lanes::{MAX_SPECTRAL_ORDER, sign_weight};
use crate::linalg::matrix::Matrix;
use crate::linalg::scalar::{Real, Scalar};
use crate::linalg::vector::scale;

/// An element that counts for nothing in a matrix whose largest is near 1. Products of four larger
/// ones do not underflow, which would stall an iteration.
const NEGLIGIBLE: f64 = 1e-70;

/// Divides the numbers by a power of two near the largest of them and `other`, and returns that.
fn scale_down<const N: usize>(lists: [&mut [f64]; N], other: f64) -> f64 {
    let sizes = lists.iter().flat_map(|list| list.iter().map(|x| x.abs()));
    let scale = power_of_two(sizes.fold(other, f64::max));
    let reciprocal = 1.0 / scale;
    lists.into_iter().flatten().for_each(|x| *x *= reciprocal);
    scale
}

/// Sorts `values` and their vectors by selection, which moves each vector once. They ascend if
/// `direction` is 1, and descend if it is -1.
fn sort<R: Real>(values: &mut [f64], bases: &[Matrix<R>], direction: f64) {
    if bases[0].is_empty() {
        return values.sort_unstable_by(|a, b| (direction * a).total_cmp(&(direction * b)));
    }
    for i in 0..values.len() {
        let (mut first, mut least) = (i, direction * values[i]);
        for (j, value) in values.iter().enumerate().skip(i + 1) {
            if direction * value < least {
                (first, least) = (j, direction * value);
            }
        }
        values.swap(i, first);
        bases.iter().for_each(|basis| basis.swap_columns(i, first));
    }
}

/// Sets `vectors` to the identity, with its corner of order `n` as a real matrix in the same memory.
/// Returns that, which is empty if `vectors` is.
fn real_basis<T: Scalar>(vectors: Matrix<'_, T>, n: usize) -> Matrix<'_, T::Part> {
    if vectors.is_empty() {
        return Matrix::empty();
    }
    vectors.set_identity();
    let basis = vectors.parts().block(..n, ..n);
    if T::IS_COMPLEX {
        vectors.block(..n, ..n).fill(T::zero());
        basis.set_identity();
    }
    basis
}

/// Replaces a [`real_basis`] by the same numbers in the type of `vectors`.
fn widen_basis<T: Scalar>(vectors: Matrix<T>, n: usize) {
    if T::IS_COMPLEX {
        let basis = vectors.parts();
        for j in 0..n {
            (0..n).rev().for_each(|i| vectors.set(i, j, T::from_real(basis.at(i, j))));
        }
    }
}

/// Gives small vectors the signs that they have in a batch, and their partners the same changes.
fn choose_signs<T: Scalar>(vectors: Matrix<T>, partners: Matrix<T>, count: usize) {
    if vectors.rows().max(partners.rows()) > MAX_SPECTRAL_ORDER {
        return;
    }
    for j in 0..count {
        let terms = vectors.column(j).iter().enumerate();
        if terms.map(|(i, x)| sign_weight(i) * x.get().re().to_double()).sum::<f64>() < 0.0 {
            scale(vectors.column(j), -T::one());
            if !partners.is_empty() {
                scale(partners.column(j), -T::one());
            }
        }
    }
}
