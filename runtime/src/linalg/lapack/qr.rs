//! QR factorizations, and products with their Q (`geqrf`, `geqp3`, `orgqr`, `ormqr`).
//!
//! `faer` supplies the products. Its own QR skips dependent columns and scales its reflectors
//! differently, and JAX programs can see both.

use std::ops::Range;

use faer::linalg::matmul::matmul_with_conj;
use faer::reborrow::{Reborrow, ReborrowMut};
use faer::{Accum, Conj, MatMut, MatRef, Par};

use super::householder::{apply_on_the_left, apply_on_the_right, generate};
use super::vector::{norm, swap_columns};
use crate::linalg::SMALL;
use crate::linalg::scalar::{Scalar, subtract_multiple};

/// How many reflectors are applied at once.
const BLOCK: usize = 32;
/// How many columns are factored without matrix products.
const PANEL: usize = 8;

/// The elements of work for applying `k` reflectors to `m` by `n` elements from the left.
pub(super) fn work_length(m: usize, n: usize, k: usize) -> usize {
    if m.min(n) <= SMALL { 0 } else { k.min(BLOCK) * (m + 2 * BLOCK + 2 * n) }
}

/// Reflects column `j` onto its diagonal, and the later columns with it.
fn reduce_column<T: Scalar>(a: &mut [T], m: usize, j: usize) -> T {
    let (column, right) = a[j * m..].split_at_mut(m);
    let tau = generate(&mut column[j..]);
    apply_on_the_left(&column[j + 1..], tau.conjugate(), right, m, j);
    tau
}

/// Replaces `a` by R and the reflectors.
pub(super) fn factor<T: Scalar>(a: &mut [T], m: usize, taus: &mut [T], work: &mut [T]) {
    let steps = 0..taus.len();
    factor_in_blocks(a, m, taus, steps, if work.is_empty() { 1 } else { BLOCK }, work);
}

fn factor_in_blocks<T: Scalar>(
    a: &mut [T],
    m: usize,
    taus: &mut [T],
    steps: Range<usize>,
    width: usize,
    work: &mut [T],
) {
    for start in steps.clone().step_by(width) {
        if width == 1 {
            taus[start] = reduce_column(a, m, start);
            continue;
        }
        let end = steps.end.min(start + width);
        let (left, right) = a.split_at_mut(end * m);
        factor_in_blocks(left, m, taus, start..end, if width > PANEL { PANEL } else { 1 }, work);
        apply_block(left, m, taus, start..end, true, right, work);
    }
}

/// As [`factor`], taking the longest column at each step, after those marked in `fixed`.
/// `order` receives the original position of each column, from 1.
pub(super) fn factor_with_pivoting<T: Scalar>(
    a: &mut [T],
    m: usize,
    fixed: &[i32],
    order: &mut [i32],
    taus: &mut [T],
) {
    let mut fixed_count = 0;
    for (j, &is_fixed) in fixed.iter().enumerate() {
        order[j] = j as i32 + 1;
        if is_fixed != 0 {
            swap_columns(a, m, j, fixed_count);
            order.swap(j, fixed_count);
            fixed_count += 1;
        }
    }
    for (j, tau) in taus.iter_mut().enumerate() {
        if j >= fixed_count {
            let lengths = (j..order.len()).map(|k| (k, norm(&a[k * m..][j..m])));
            let longest = lengths.reduce(|best, next| if next.1 > best.1 { next } else { best });
            let longest = longest.map_or(j, |(k, _)| k);
            swap_columns(a, m, j, longest);
            order.swap(j, longest);
        }
        *tau = reduce_column(a, m, j);
    }
}

/// Writes the first columns of Q to `q`, which is zero.
pub(super) fn form_q<T: Scalar>(a: &[T], m: usize, taus: &[T], q: &mut [T], work: &mut [T]) {
    q.iter_mut().step_by(m + 1).for_each(|diagonal| *diagonal = T::one());
    let width = if work.is_empty() { 1 } else { BLOCK };
    for start in (0..taus.len()).step_by(width).rev() {
        // The earlier columns are still those of the identity, which these reflectors leave alone.
        let steps = start..taus.len().min(start + width);
        apply_block(a, m, taus, steps, false, &mut q[start * m..], work);
    }
}

/// `c = Q c`, or `Qᴴ c`.
pub(super) fn multiply_on_the_left<T: Scalar>(
    a: &[T],
    m: usize,
    taus: &[T],
    adjoint: bool,
    c: &mut [T],
    work: &mut [T],
) {
    for block in in_order(0..taus.len().div_ceil(BLOCK), adjoint) {
        apply_block(
            a,
            m,
            taus,
            block * BLOCK..taus.len().min((block + 1) * BLOCK),
            adjoint,
            c,
            work,
        );
    }
}

/// `c = c Q`, or `c Qᴴ`, where Q has order `n`. `work` is as long as a column of `c`.
pub(super) fn multiply_on_the_right<T: Scalar>(
    a: &[T],
    n: usize,
    taus: &[T],
    adjoint: bool,
    c: &mut [T],
    work: &mut [T],
) {
    let m = work.len();
    for j in in_order(0..taus.len(), !adjoint) {
        let tau = if adjoint { taus[j].conjugate() } else { taus[j] };
        apply_on_the_right(&a[j * n..][j + 1..n], tau, &mut c[j * m..], m, work);
    }
}

fn in_order(range: Range<usize>, ascending: bool) -> impl Iterator<Item = usize> {
    range.clone().map(move |i| if ascending { i } else { range.start + range.end - 1 - i })
}

/// Multiplies `c` from the left by the product of the reflectors `steps`, or by its adjoint.
fn apply_block<T: Scalar>(
    a: &[T],
    m: usize,
    taus: &[T],
    steps: Range<usize>,
    adjoint: bool,
    c: &mut [T],
    work: &mut [T],
) {
    let (top, width, columns) = (steps.start, steps.len(), c.len() / m);
    if work.is_empty() || width < PANEL || columns < PANEL {
        for j in in_order(steps, adjoint) {
            let tau = if adjoint { taus[j].conjugate() } else { taus[j] };
            apply_on_the_left(&a[j * m..][j + 1..m], tau, c, m, j);
        }
        return;
    }
    // The product is I - V T Vᴴ, with T upper triangular.
    let height = m - top;
    let (v, work) = work.split_at_mut(height * width);
    let (gram, work) = work.split_at_mut(width * width);
    let (t, work) = work.split_at_mut(width * width);
    let (projected, work) = work.split_at_mut(width * columns);
    for (j, v) in v.chunks_exact_mut(height).enumerate() {
        v[..j].fill(T::zero());
        v[j] = T::one();
        v[j + 1..].copy_from_slice(&a[(top + j) * m..][top + j + 1..m]);
    }
    let v = MatRef::from_column_major_slice(v, height, width);
    product(MatMut::from_column_major_slice_mut(gram, width, width), v, true, v);
    t.fill(T::zero());
    for (j, &tau) in taus[steps].iter().enumerate() {
        let (done, column) = t.split_at_mut(j * width);
        for (k, earlier) in done.chunks_exact(width).enumerate() {
            subtract_multiple(column, tau * gram[j * width + k], &earlier[..=k]);
        }
        column[j] = tau;
    }
    let c = MatMut::from_column_major_slice_mut(c, m, columns).subrows_mut(top, height);
    let mut projected = MatMut::from_column_major_slice_mut(projected, width, columns);
    let mut mixed =
        MatMut::from_column_major_slice_mut(&mut work[..width * columns], width, columns);
    product(projected.rb_mut(), v, true, c.rb());
    product(
        mixed.rb_mut(),
        MatRef::from_column_major_slice(t, width, width),
        adjoint,
        projected.rb(),
    );
    matmul_with_conj(c, Accum::Add, v, Conj::No, mixed.rb(), Conj::No, -T::one(), Par::Seq);
}

/// `out = a b`, or `aᴴ b`.
fn product<T: Scalar>(out: MatMut<T>, a: MatRef<T>, adjoint: bool, b: MatRef<T>) {
    let (a, conj) = if adjoint { (a.transpose(), Conj::Yes) } else { (a, Conj::No) };
    matmul_with_conj(out, Accum::Replace, a, conj, b, Conj::No, T::one(), Par::Seq);
}
