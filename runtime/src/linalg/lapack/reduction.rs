//! Unitary reductions to Hessenberg and tridiagonal form (`gehrd`, `sytrd`).

use std::ops::Range;

use super::householder::{apply_on_the_left, apply_on_the_right, generate};
use super::vector::scaled;
use crate::linalg::scalar::{Scalar, inner, subtract_multiple};

/// Reduces the rows and columns `active` of `a`, leaving the reflectors below the subdiagonal.
pub(super) fn hessenberg<T: Scalar>(
    a: &mut [T],
    n: usize,
    active: Range<usize>,
    taus: &mut [T],
    work: &mut [T],
) {
    for j in active.start..active.end.saturating_sub(1) {
        let (column, right) = a[j * n..].split_at_mut(n);
        let tau = generate(&mut column[j + 1..active.end]);
        let tail = &column[j + 2..active.end];
        apply_on_the_right(tail, tau, right, n, &mut work[..active.end]);
        apply_on_the_left(tail, tau.conjugate(), right, n, j + 1);
        taus[j] = tau;
    }
}

/// Writes the Q of a whole [`hessenberg`] reduction to `q`, which is zero.
pub(super) fn hessenberg_basis<T: Scalar>(a: &[T], n: usize, taus: &[T], q: &mut [T]) {
    q.iter_mut().step_by(n + 1).for_each(|diagonal| *diagonal = T::one());
    for j in (0..n.saturating_sub(1)).rev() {
        apply_on_the_left(&a[j * n..][j + 2..n], taus[j], &mut q[(j + 1) * n..], n, j + 1);
    }
}

/// Reduces the self-adjoint matrix in one triangle of `a`, leaving the reflectors there.
pub(super) fn tridiagonal<T: Scalar>(
    a: &mut [T],
    lower: bool,
    diagonal: &mut [T::Part],
    off_diagonal: &mut [T::Part],
    taus: &mut [T],
    work: &mut [T],
) {
    // LAPACK reduces an upper triangle from its far corner: a lower one with all indices reversed.
    if !lower {
        a.reverse();
    }
    let n = diagonal.len();
    for j in 0..n {
        let (column, right) = a[j * n..].split_at_mut(n);
        diagonal[j] = column[j].re();
        column[j] = T::from_real(diagonal[j]);
        if j + 1 < n {
            let v = &mut column[j + 1..];
            taus[j] = generate(v);
            off_diagonal[j] = std::mem::replace(&mut v[0], T::one()).re();
            if !taus[j].is_zero() {
                reflect_both_sides(v, taus[j], right, n, &mut work[..v.len()]);
            }
            v[0] = T::from_real(off_diagonal[j]);
        }
    }
    if !lower {
        a.reverse();
        diagonal.reverse();
        off_diagonal.reverse();
        taus.reverse();
    }
}

/// `A = Hᴴ A H` on the lower triangle of the last `v.len()` rows of the columns `a`.
fn reflect_both_sides<T: Scalar>(v: &[T], tau: T, a: &mut [T], n: usize, w: &mut [T]) {
    let top = n - v.len();
    w.fill(T::zero());
    for (k, column) in a.chunks_exact(n).enumerate() {
        let below = &column[top + k + 1..];
        w[k] += scaled(v[k], column[top + k].re()) + inner(below, &v[k + 1..]);
        subtract_multiple(&mut w[k + 1..], -v[k], below);
    }
    w.iter_mut().for_each(|w| *w *= tau);
    let correction = (tau * inner(w, v)).over(T::one() + T::one());
    subtract_multiple(w, correction, v);
    for (k, column) in a.chunks_exact_mut(n).enumerate() {
        subtract_multiple(&mut column[top + k..], w[k].conjugate(), &v[k..]);
        subtract_multiple(&mut column[top + k..], v[k].conjugate(), &w[k..]);
    }
}
