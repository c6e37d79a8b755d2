//! LU with partial pivoting (`getrf`).
//!
//! `faer` supplies the products and solves. Its own LU divides by a zero pivot, where LAPACK
//! reports it and carries on.

use faer::linalg::matmul::matmul_with_conj;
use faer::linalg::triangular_solve::solve_unit_lower_triangular_in_place_with_conj;
use faer::reborrow::{Reborrow, ReborrowMut};
use faer::{Accum, Conj, MatMut, MatRef, Par};
use num_traits::Float;

use super::vector::{swap_rows, taxicab};
use crate::linalg::SMALL;
use crate::linalg::scalar::{Scalar, subtract_multiple};

/// The width of the panels of a large matrix that plain loops factor.
const PANEL: usize = 8;

/// Factors `a` in place. Returns the position of the first zero pivot, from 1, or 0.
#[inline(always)]
pub(super) fn factor<T: Scalar>(a: &mut [T], m: usize, n: usize, pivots: &mut [i32]) -> i32 {
    if m == n && n <= SMALL {
        unrolled!(T, n => eliminate(&mut a[..n * n], n, 0, &mut pivots[..n]))
    } else {
        recurse(a, m, 0, pivots)
    }
}

/// Factors whole columns `a` of height `m` from row `top` down, one step for each pivot.
#[inline(always)]
fn eliminate<T: Scalar>(a: &mut [T], m: usize, top: usize, pivots: &mut [i32]) -> i32 {
    let mut info = 0;
    for (j, pivot) in pivots.iter_mut().enumerate() {
        let row = top + j;
        let column = &a[j * m..][..m];
        let (mut best, mut largest) = (row, taxicab(column[row]));
        for (i, &x) in column.iter().enumerate().skip(row + 1) {
            if taxicab(x) > largest {
                (best, largest) = (i, taxicab(x));
            }
        }
        *pivot = best as i32 + 1;
        if best != row {
            swap_rows(a, m, row, best);
        }
        let (column, right) = a[j * m..].split_at_mut(m);
        let divisor = column[row];
        let below = &mut column[row + 1..];
        if divisor.is_zero() {
            info = if info == 0 { row as i32 + 1 } else { info };
        } else if largest >= Float::min_positive_value() {
            // As in LAPACK, so that the same matrices come out exactly singular.
            let reciprocal = T::one().over(divisor);
            below.iter_mut().for_each(|x| *x *= reciprocal);
        } else {
            below.iter_mut().for_each(|x| *x = x.over(divisor));
        }
        for other in right.chunks_exact_mut(m) {
            let factor = other[row];
            subtract_multiple(&mut other[row + 1..], factor, below);
        }
    }
    info
}

/// As [`eliminate`], by halves, so that most of the work is matrix products.
#[inline(never)]
fn recurse<T: Scalar>(a: &mut [T], m: usize, top: usize, pivots: &mut [i32]) -> i32 {
    if pivots.len() <= PANEL {
        return eliminate(a, m, top, pivots);
    }
    let half = (pivots.len() / 2).next_multiple_of(PANEL);
    let (left, right) = a.split_at_mut(half * m);
    let (left_pivots, right_pivots) = pivots.split_at_mut(half);
    let left_info = recurse(left, m, top, left_pivots);
    exchange_rows(right, m, top, left_pivots);

    let columns = right.len() / m;
    let factored = MatRef::from_column_major_slice(left, m, half).subrows(top, m - top);
    let (diagonal, below) = factored.split_at_row(half);
    let rest = MatMut::from_column_major_slice_mut(right, m, columns).subrows_mut(top, m - top);
    let (mut upper, trailing) = rest.split_at_row_mut(half);
    solve_unit_lower_triangular_in_place_with_conj(diagonal, Conj::No, upper.rb_mut(), Par::Seq);
    let minus_one = -T::one();
    matmul_with_conj(
        trailing,
        Accum::Add,
        below,
        Conj::No,
        upper.rb(),
        Conj::No,
        minus_one,
        Par::Seq,
    );

    let right_info = recurse(right, m, top + half, right_pivots);
    exchange_rows(left, m, top + half, right_pivots);
    if left_info == 0 { right_info } else { left_info }
}

fn exchange_rows<T>(a: &mut [T], m: usize, top: usize, pivots: &[i32]) {
    for column in a.chunks_exact_mut(m) {
        for (row, &pivot) in (top..).zip(pivots) {
            column.swap(row, pivot as usize - 1);
        }
    }
}
