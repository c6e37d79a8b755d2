//! The Cholesky factorization (`potrf`).

use std::mem::MaybeUninit;

use num_traits::{Float, Zero};

use super::scalar::{Scalar, inner, subtract_multiple};

/// Replaces one triangle of `a` by its factor, and leaves the other alone. Returns LAPACK's `info`:
/// the order of the first leading minor that is not positive definite, or 0.
#[inline(always)]
#[cfg_attr(not(feature = "linalg"), expect(unused_variables))]
pub(super) fn factor<T: Scalar>(
    a: &mut [T],
    n: usize,
    lower: bool,
    workspace: &mut [MaybeUninit<u8>],
) -> i32 {
    #[cfg(feature = "linalg")]
    if n > super::SMALL {
        return blocked(a, n, lower, workspace);
    }
    if lower { unrolled!(T, n => factor_lower(a, n)) } else { factor_upper(a, n) }
}

/// Replaces `a` by the factor alone, or by NaN if there is none.
pub(super) fn factor_or_nan<T: Scalar>(
    a: &mut [T],
    n: usize,
    lower: bool,
    workspace: &mut [MaybeUninit<u8>],
) {
    if factor(a, n, lower, workspace) != 0 {
        a.fill(T::from_parts(Float::nan(), Float::nan()));
    }
    for (j, column) in a.chunks_exact_mut(n).enumerate() {
        column[if lower { 0..j } else { j + 1..n }].fill(T::zero());
    }
}

#[inline(always)]
fn positive_root<T: Scalar>(pivot: T) -> Option<T::Part> {
    (pivot.re() > T::Part::zero()).then(|| pivot.re().sqrt())
}

#[inline(always)]
fn factor_lower<T: Scalar>(a: &mut [T], n: usize) -> i32 {
    let a = &mut a[..n * n];
    for j in 0..n {
        let (done, rest) = a.split_at_mut(j * n);
        let column = &mut rest[j..n];
        for k in 0..j {
            let earlier = &done[k * n..][j..n];
            subtract_multiple(column, earlier[0].conjugate(), earlier);
        }
        let Some(root) = positive_root(column[0]) else { return j as i32 + 1 };
        column[0] = T::from_real(root);
        for x in &mut column[1..] {
            *x = x.over_real(root);
        }
    }
    0
}

fn factor_upper<T: Scalar>(a: &mut [T], n: usize) -> i32 {
    for j in 0..n {
        let (done, column) = a.split_at_mut(j * n);
        for (k, earlier) in done.chunks_exact(n).enumerate() {
            column[k] = (column[k] - inner(&earlier[..k], column)).over_real(earlier[k].re());
        }
        let pivot = column[j] - inner(&column[..j], column);
        let Some(root) = positive_root(pivot) else { return j as i32 + 1 };
        column[j] = T::from_real(root);
    }
    0
}

#[cfg(not(feature = "linalg"))]
#[expect(clippy::extra_unused_type_parameters, reason = "callers are the same with the feature")]
pub(super) fn workspace_bytes<T>(_: usize) -> usize {
    0
}

#[cfg(feature = "linalg")]
pub(super) fn workspace_bytes<T: Scalar>(n: usize) -> usize {
    use faer::linalg::cholesky::llt::factor::cholesky_in_place_scratch;

    if n <= super::SMALL {
        return 0;
    }
    cholesky_in_place_scratch::<T>(n, faer::Par::Seq, Default::default()).unaligned_bytes_required()
}

#[cfg(feature = "linalg")]
#[inline(never)]
fn blocked<T: Scalar>(a: &mut [T], n: usize, lower: bool, work: &mut [MaybeUninit<u8>]) -> i32 {
    let a = faer::MatMut::from_column_major_slice_mut(a, n, n);
    // If A = UᴴU, the lower factor of Aᵀ is Uᵀ.
    by_halves(if lower { a } else { a.transpose_mut() }, faer::dyn_stack::MemStack::new(work))
}

/// `faer` leaves the imaginary part of a complex pivot on the diagonal, and past one block it also
/// divides by it. So it gets complex matrices a block at a time.
#[cfg(feature = "linalg")]
fn by_halves<T: Scalar>(mut a: faer::MatMut<'_, T>, stack: &mut faer::dyn_stack::MemStack) -> i32 {
    use faer::linalg::cholesky::llt::factor::{LltError, cholesky_in_place};
    use faer::linalg::matmul::triangular::BlockStructure::{Rectangular, TriangularLower};
    use faer::linalg::matmul::triangular::matmul_with_conj;
    use faer::linalg::triangular_solve::solve_lower_triangular_in_place_with_conj as solve;
    use faer::reborrow::{Reborrow, ReborrowMut};
    use faer::{Accum, Conj, Par};

    const BLOCK: usize = 64;
    let n = a.nrows();
    if !T::IS_COMPLEX || n <= BLOCK {
        let outcome =
            cholesky_in_place(a.rb_mut(), Default::default(), Par::Seq, stack, Default::default());
        (0..n).for_each(|j| a[(j, j)] = T::from_real(a[(j, j)].re()));
        return outcome.err().map_or(0, |LltError::NonPositivePivot { index }| index as i32 + 1);
    }
    let half = (n / 2).next_multiple_of(BLOCK / 2);
    let (mut first, _, mut below, mut second) = a.split_at_mut(half, half);
    if let info @ 1.. = by_halves(first.rb_mut(), stack) {
        return info;
    }
    solve(first.rb(), Conj::Yes, below.rb_mut().transpose_mut(), Par::Seq);
    matmul_with_conj(
        second.rb_mut(),
        TriangularLower,
        Accum::Add,
        below.rb(),
        Rectangular,
        Conj::No,
        below.rb().transpose(),
        Rectangular,
        Conj::Yes,
        -T::one(),
        Par::Seq,
    );
    match by_halves(second, stack) {
        0 => 0,
        info => info + half as i32,
    }
}

#[cfg(test)]
mod tests {
    use num_complex::Complex64;

    use crate::linalg::Operation;
    use crate::linalg::testing::{Matrix, PRECISIONS, run};

    #[test]
    fn the_factor_comes_from_one_triangle_and_restores_the_matrix() {
        for precision in PRECISIONS {
            for (n, lower) in [0, 1, 3, 11, 70].into_iter().flat_map(|n| [(n, true), (n, false)]) {
                let root = Matrix::random(n, n + 2, precision);
                let a = &root * &root.adjoint();
                let stored = a.triangle(lower, f64::NAN);
                let factor = &run(Operation::Cholesky { n, lower }, precision, &[&stored])[0];
                let factor = if lower { factor.clone() } else { factor.adjoint() };
                (&factor * &factor.adjoint()).assert_close(&a, precision);
            }
        }
    }

    #[test]
    fn the_diagonal_is_read_and_written_as_real() {
        let precision = PRECISIONS[3];
        for (n, lower) in [(16, true), (17, false), (64, true), (65, true), (70, false)] {
            let root = Matrix::random(n, n + 2, precision);
            let a = &root * &root.adjoint();
            let stored = a.map(|i, j, x| if i == j { x + Complex64::I } else { x });
            let factor = &run(Operation::Cholesky { n, lower }, precision, &[&stored])[0];
            assert!((0..n).all(|j| factor[(j, j)].im == 0.0));
            let factor = if lower { factor.clone() } else { factor.adjoint() };
            (&factor * &factor.adjoint()).assert_close(&a, precision);
        }
    }

    #[test]
    fn an_indefinite_matrix_gives_nan() {
        for n in [2, 20] {
            let a = Matrix::identity(n).map(|i, _, x| if i == 1 { -x } else { x });
            let factor = &run(Operation::Cholesky { n, lower: true }, PRECISIONS[1], &[&a])[0];
            assert!(factor[(0, 0)].is_nan() && factor[(1, 0)].is_nan() && factor[(0, 1)].re == 0.0);
        }
    }
}
