//! Householder reflectors `I - tau v vᴴ` with LAPACK's signs. The first element of `v` is 1, so
//! only its tail is stored.

use num_traits::{Float, Zero};

use super::vector::{modulus, norm, scaled};
use crate::linalg::scalar::{Scalar, inner, subtract_multiple};

/// Finds the reflector whose adjoint maps `x` to a real multiple of the first axis (`larfg`).
/// Replaces `x` by that multiple and the tail of `v`, and returns `tau`.
pub(super) fn generate<T: Scalar>(x: &mut [T]) -> T {
    let tail_norm = norm(&x[1..]);
    if tail_norm.is_zero() && x[0].im().is_zero() {
        return T::zero();
    }
    let alpha = x[0];
    let beta = -modulus(alpha).hypot(tail_norm).copysign(alpha.re());
    let tiny = T::Part::min_positive_value() / T::Part::epsilon();
    if beta.abs() < tiny {
        // Denormals have too few digits. Once scaled, nothing is tiny, so this recurses once.
        x.iter_mut().for_each(|x| *x = x.over_real(tiny));
        let tau = generate(x);
        x[0] = scaled(x[0], tiny);
        return tau;
    }
    let reciprocal = T::one().over(alpha - T::from_real(beta));
    x[1..].iter_mut().for_each(|x| *x *= reciprocal);
    x[0] = T::from_real(beta);
    (T::from_real(beta) - alpha).over_real(beta)
}

/// Reflects the columns `c` of height `m`, from row `top`.
pub(super) fn apply_on_the_left<T: Scalar>(tail: &[T], tau: T, c: &mut [T], m: usize, top: usize) {
    if tau.is_zero() {
        return;
    }
    for column in c.chunks_exact_mut(m) {
        let factor = tau * (column[top] + inner(tail, &column[top + 1..]));
        column[top] -= factor;
        subtract_multiple(&mut column[top + 1..], factor, tail);
    }
}

/// Reflects the first `work.len()` rows of the columns `c` of height `m`.
pub(super) fn apply_on_the_right<T: Scalar>(
    tail: &[T],
    tau: T,
    c: &mut [T],
    m: usize,
    work: &mut [T],
) {
    if tau.is_zero() || work.is_empty() {
        return;
    }
    let (first, rest) = c.split_at_mut(m);
    work.copy_from_slice(&first[..work.len()]);
    for (column, &v) in rest.chunks_exact(m).zip(tail) {
        subtract_multiple(work, -v, column);
    }
    subtract_multiple(first, tau, work);
    for (column, &v) in rest.chunks_exact_mut(m).zip(tail) {
        subtract_multiple(column, tau * v.conjugate(), work);
    }
}
