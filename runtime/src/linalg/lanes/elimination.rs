//! Cholesky, LU and triangular solves. Products are not fused, as in the loops for one small matrix.

use bytemuck::Zeroable;

use super::{Element, Group, constant};
use crate::linalg::scalar::Real;
use crate::linalg::simd::Simd;
use crate::linalg::{SMALL, Transpose, TriangularSolve};

/// `clears` says whether the other triangle is zeroed, or kept.
#[inline(always)]
pub(super) fn cholesky<R: Real, V: Simd<Real = R>, const P: usize>(
    group: &mut Group,
    n: usize,
    lower: bool,
    clears: bool,
) -> u32 {
    let (a, mut unsolved) = (group.load::<R, Element<V, P>>(), 0);
    let (down, across) = if lower { (1, n) } else { (n, 1) };
    for j in 0..n {
        let mut root = V::zeroed();
        for i in j..n {
            let mut rest = a[i * down + j * across];
            for k in 0..j {
                rest = rest - a[j * down + k * across].conjugate() * a[i * down + k * across];
            }
            if i == j {
                unsolved |= !V::zeroed().less(rest.re()).bits();
                root = rest.re().sqrt();
            } else if clears {
                a[j * down + i * across] = Element::zeroed();
            }
            a[i * down + j * across] =
                if i == j { Element::from_real(root) } else { rest.over_real(root) };
        }
    }
    group.store::<R, _>(a);
    unsolved
}

#[inline(always)]
pub(super) fn getrf<R: Real, V: Simd<Real = R>, const P: usize>(
    group: &mut Group,
    m: usize,
    n: usize,
) -> u32 {
    let (a, mut pivots, mut unsolved) = (group.load::<R, Element<V, P>>(), [V::zeroed(); SMALL], 0);
    let steps = m.min(n);
    for j in 0..steps {
        let (mut largest, mut best) = (a[j * m + j].taxicab(), constant::<R, V>(j as f64));
        for i in j + 1..m {
            let size = a[j * m + i].taxicab();
            best = largest.less(size).select(constant(i as f64), best);
            largest = size.max(largest);
        }
        pivots[j] = best;
        unsolved |= !V::splat(R::min_positive_value()).less(largest).bits();
        for i in j + 1..m {
            let is_chosen = best.equal(constant(i as f64));
            if is_chosen.bits() != 0 {
                for k in 0..n {
                    Element::exchange(a, k * m + j, k * m + i, is_chosen);
                }
            }
        }
        let (column, right) = a[j * m..].split_at_mut(m);
        let reciprocal = Element::from_real(constant::<R, V>(1.0)).over(column[j]);
        for x in &mut column[j + 1..] {
            *x = *x * reciprocal;
        }
        for other in right.chunks_exact_mut(m) {
            let factor = other[j];
            for (y, &x) in other[j + 1..].iter_mut().zip(&column[j + 1..]) {
                *y = *y - factor * x;
            }
        }
    }
    group.store::<R, _>(a);
    for (lane, out) in group.results::<i32>().chunks_exact_mut(steps).enumerate() {
        for (out, pivot) in out.iter_mut().zip(&pivots) {
            *out = bytemuck::cast_slice::<V, R>(std::slice::from_ref(pivot))[lane].to_double()
                as i32
                + 1;
        }
    }
    unsolved
}

#[inline(always)]
pub(super) fn trsm<R: Real, V: Simd<Real = R>, const P: usize>(
    group: &mut Group,
    solve: TriangularSolve,
) -> u32 {
    let (a, b, n) =
        (group.load::<R, Element<V, P>>(), group.load::<R, Element<V, P>>(), solve.order());
    if solve.transpose == Transpose::Adjoint {
        for x in a.iter_mut() {
            *x = x.conjugate();
        }
    }
    let transposed = solve.left == (solve.transpose != Transpose::No);
    let (by_unknown, by_known) = if transposed { (n, 1) } else { (1, n) };
    let (sides, by_side, by_row) =
        if solve.left { (solve.columns, n, 1) } else { (solve.rows, 1, solve.rows) };
    let unknown_at = |step: usize| if solve.lower == transposed { n - 1 - step } else { step };
    for step in 0..n {
        let i = unknown_at(step);
        for side in 0..sides {
            let mut rest = b[side * by_side + i * by_row];
            for earlier in 0..step {
                let k = unknown_at(earlier);
                rest = rest - a[i * by_unknown + k * by_known] * b[side * by_side + k * by_row];
            }
            b[side * by_side + i * by_row] =
                if solve.unit_diagonal { rest } else { rest.over(a[i * n + i]) };
        }
    }
    group.store::<R, _>(b);
    0
}
