//! The QR factorization and its Q, with LAPACK's reflectors.

use bytemuck::Zeroable;

use super::{Element, Group, constant};
use crate::linalg::SMALL;
use crate::linalg::scalar::Real;
use crate::linalg::simd::Simd;

#[inline(always)]
pub(super) fn geqrf<R: Real, V: Simd<Real = R>, const P: usize>(
    group: &mut Group,
    m: usize,
    n: usize,
) -> u32 {
    let (a, taus) = (group.load::<R, Element<V, P>>(), &mut [Element::zeroed(); SMALL][..m.min(n)]);
    let unsolved = factor(a, m, taus);
    group.store::<R, _>(a);
    group.store::<R, _>(taus);
    unsolved
}

#[inline(always)]
pub(super) fn orgqr<R: Real, V: Simd<Real = R>, const P: usize>(
    group: &mut Group,
    m: usize,
    n: usize,
    k: usize,
) -> u32 {
    let (a, taus, q) =
        (group.load::<R, Element<V, P>>(), group.load::<R, Element<V, P>>(), group.scratch(m * n));
    form_q(a, m, &taus[..k], q);
    group.store::<R, _>(q);
    0
}

/// Replaces `a`, of `m` rows, by R and the reflectors. A tail whose squares underflow is taken as zero.
/// Returns the lanes in which it was not, or in which they overflow.
#[inline(always)]
pub(super) fn factor<R: Real, V: Simd<Real = R>, const P: usize>(
    a: &mut [Element<V, P>],
    m: usize,
    taus: &mut [Element<V, P>],
) -> u32 {
    let (zero, one, mut unsolved) = (V::zeroed(), constant::<R, V>(1.0), 0);
    for (j, tau) in taus.iter_mut().enumerate() {
        let (column, right) = a[j * m..].split_at_mut(m);
        let (alpha, mut squares, mut largest) = (column[j], zero, zero);
        // A reflector also makes the diagonal real, so the imaginary part counts as some of the tail.
        if Element::<V, P>::IS_COMPLEX {
            (squares, largest) = (alpha.im() * alpha.im(), alpha.im().abs());
        }
        for &x in &column[j + 1..] {
            (squares, largest) = (x.add_square(squares), x.taxicab().max(largest));
        }
        let length = squares.plus_product(alpha.re(), alpha.re()).sqrt();
        let has_tail = V::splat(R::safe_minimum()).less(squares);
        unsolved |= !length.less(V::splat(R::infinity())).bits()
            | zero.less(largest).bits() & !has_tail.bits();
        // The reciprocal keeps the sign of a zero.
        let beta = Element::from_real((one / alpha.re()).less(zero).select(length, -length));
        let reciprocal = Element::from_real(one).over(alpha - beta);
        let reciprocal = Element::select(has_tail, reciprocal, Element::zeroed());
        *tau = Element::select(has_tail, (beta - alpha).over_real(beta.re()), Element::zeroed());
        column[j] = Element::select(has_tail, beta, alpha);
        for x in &mut column[j + 1..] {
            *x = *x * reciprocal;
        }
        reflect(&column[j + 1..], tau.conjugate(), right, m);
    }
    unsolved
}

/// Writes as many of the first columns of Q as `q` has.
#[inline(always)]
pub(super) fn form_q<R: Real, V: Simd<Real = R>, const P: usize>(
    a: &[Element<V, P>],
    m: usize,
    taus: &[Element<V, P>],
    q: &mut [Element<V, P>],
) {
    set_identity(q, m);
    for (j, &tau) in taus.iter().enumerate().rev() {
        reflect(&a[j * m..][j + 1..m], tau, &mut q[j * m..], m);
    }
}

#[inline(always)]
pub(super) fn set_identity<R: Real, V: Simd<Real = R>, const P: usize>(
    a: &mut [Element<V, P>],
    rows: usize,
) {
    a.fill(Element::zeroed());
    for diagonal in a.iter_mut().step_by(rows + 1) {
        *diagonal = Element::from_real(constant(1.0));
    }
}

/// Reflects the last rows of the columns `c` of height `m`.
#[inline(always)]
fn reflect<V: Simd, const P: usize>(
    tail: &[Element<V, P>],
    tau: Element<V, P>,
    c: &mut [Element<V, P>],
    m: usize,
) {
    for column in c.chunks_exact_mut(m) {
        let (head, rest) = column[m - tail.len() - 1..].split_at_mut(1);
        let mut sum = head[0];
        for (&v, &x) in tail.iter().zip(&*rest) {
            sum = sum.plus_product(v.conjugate(), x);
        }
        let factor = tau * sum;
        head[0] = head[0] - factor;
        for (x, &v) in rest.iter_mut().zip(tail) {
            *x = x.minus_product(factor, v);
        }
    }
}
