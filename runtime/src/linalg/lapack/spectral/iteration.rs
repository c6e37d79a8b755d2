//! The QR iteration on real tridiagonal and bidiagonal matrices, whose elements are not huge.
//!
//! `d` is the diagonal, and `e[i]` joins `d[i]` and `d[i + 1]`. A sweep starts a bulge at the top of
//! a block and chases it out at the bottom, which shrinks the last `e`. In the end `d` holds the
//! values, in no order.

use std::ops::Range;

use super::NEGLIGIBLE;
use super::basis::{Basis, Rotation};
use crate::linalg::lapack::wide::NO_CONVERGENCE;

/// A value usually takes two sweeps.
const MOST_SWEEPS_PER_VALUE: usize = 60;

/// Calls `sweep` on the last block that is not diagonal, with the range of its `e`, until none is left.
fn iterate(
    d: &mut [f64],
    e: &mut [f64],
    mut sweep: impl FnMut(&mut [f64], &mut [f64], Range<usize>),
) -> Result<(), i32> {
    let (mut end, mut sweeps) = (d.len() - 1, 0);
    while end > 0 {
        let is_negligible =
            |&i: &usize| e[i].abs() <= NEGLIGIBLE + f64::EPSILON * (d[i].abs() + d[i + 1].abs());
        let start = (0..end).rfind(is_negligible).map_or(0, |i| i + 1);
        if start > 0 {
            e[start - 1] = 0.0;
        }
        if start == end {
            end -= 1;
        } else if sweeps < MOST_SWEEPS_PER_VALUE * d.len() {
            sweep(d, e, start..end);
            sweeps += 1;
        } else {
            return Err(NO_CONVERGENCE);
        }
    }
    Ok(())
}

/// The eigenvalues of `[first, off; off, last]` are `first` plus this and `last` minus this. The
/// latter is Wilkinson's shift.
fn repulsion(first: f64, off: f64, last: f64) -> f64 {
    let gap = (first - last) / 2.0;
    off * (off / (gap + (gap * gap + off * off).sqrt().copysign(gap)))
}

/// Diagonalizes a symmetric tridiagonal matrix, or returns `info`.
pub(super) fn tridiagonal(d: &mut [f64], e: &mut [f64], vectors: &mut Basis) -> Result<(), i32> {
    iterate(d, e, |d, e, Range { start, end }| {
        let offset = repulsion(d[end - 1], e[end - 1], d[end]);
        if start + 1 == end {
            vectors.rotate(start, end, Rotation::zeroing(e[start], offset).0);
            (d[start], e[start], d[end]) = (d[start] + offset, 0.0, d[end] - offset);
            return;
        }
        let (mut kept, mut bulge) = (d[start] - (d[end] - offset), e[start]);
        for i in start..end {
            let (rotation, length) = Rotation::zeroing(kept, bulge);
            if i > start {
                e[i - 1] = length;
            }
            let (left, right) = (rotation.apply(d[i], e[i]), rotation.apply(e[i], d[i + 1]));
            (d[i], e[i]) = rotation.apply(left.0, right.0);
            (kept, d[i + 1]) = (e[i], rotation.apply(left.1, right.1).1);
            if i + 1 < end {
                (bulge, e[i + 1]) = (rotation.sine * e[i + 1], rotation.cosine * e[i + 1]);
            }
            vectors.rotate(i, i + 1, rotation);
        }
    })
}

/// Diagonalizes an upper bidiagonal matrix, or returns `info`. If `e` is as long as `d`, the matrix
/// has one more column, and the last of `right` becomes its null vector.
pub(super) fn bidiagonal(
    d: &mut [f64],
    e: &mut [f64],
    [left, right]: &mut [Basis; 2],
) -> Result<(), i32> {
    /// Where the diagonal spans more than this, a shift would drown in rounding errors.
    const WIDEST_SPAN: f64 = 1e6;
    let n = d.len();
    if e.len() == n {
        let mut bulge = e[n - 1];
        for i in (0..n).rev() {
            let rotation;
            (rotation, d[i]) = Rotation::zeroing(d[i], bulge);
            if i > 0 {
                (e[i - 1], bulge) = rotation.apply(e[i - 1], 0.0);
            }
            right.rotate(i, n, rotation);
        }
    }
    iterate(d, e, |d, e, block| {
        let (mut least, mut greatest) = (d[block.end].abs(), d[block.end].abs());
        for i in block.clone() {
            least = least.min(d[i].abs());
            greatest = greatest.max(d[i].abs().max(e[i].abs()));
        }
        if greatest < least * WIDEST_SPAN {
            shifted_sweep(d, e, block, left, right);
        } else {
            unshifted_sweep(d, e, block, left, right);
        }
    })?;
    for (j, value) in d.iter_mut().enumerate().filter(|(_, value)| value.is_sign_negative()) {
        *value = -*value;
        right.negate(j);
    }
    Ok(())
}

/// Golub and Kahan's sweep: that of `BᵀB`, without forming it.
fn shifted_sweep(
    d: &mut [f64],
    e: &mut [f64],
    Range { start, end }: Range<usize>,
    left: &mut Basis,
    right: &mut Basis,
) {
    let gram = |i: usize| d[i] * d[i] + if i > start { e[i - 1] * e[i - 1] } else { 0.0 };
    let shift = gram(end) - repulsion(gram(end - 1), d[end - 1] * e[end - 1], gram(end));
    let (mut kept, mut bulge) = (gram(start) - shift, d[start] * e[start]);
    for i in start..end {
        let (rotation, length) = Rotation::zeroing(kept, bulge);
        if i > start {
            e[i - 1] = length;
        }
        (kept, e[i]) = rotation.apply(d[i], e[i]);
        (bulge, d[i + 1]) = (rotation.sine * d[i + 1], rotation.cosine * d[i + 1]);
        right.rotate(i, i + 1, rotation);

        let rotation;
        (rotation, d[i]) = Rotation::zeroing(kept, bulge);
        (kept, d[i + 1]) = rotation.apply(e[i], d[i + 1]);
        if i + 1 < end {
            (bulge, e[i + 1]) = (rotation.sine * e[i + 1], rotation.cosine * e[i + 1]);
        }
        left.rotate(i, i + 1, rotation);
    }
    e[end - 1] = kept;
}

/// Demmel and Kahan's sweep. It subtracts nothing, so small values keep their digits, and it splits
/// off a zero of the diagonal at once.
fn unshifted_sweep(
    d: &mut [f64],
    e: &mut [f64],
    Range { start, end }: Range<usize>,
    left: &mut Basis,
    right: &mut Basis,
) {
    let (mut of_rows, mut of_columns) = (Rotation::NONE, Rotation::NONE);
    for i in start..end {
        let length;
        (of_columns, length) = Rotation::zeroing(d[i] * of_columns.cosine, e[i]);
        if i > start {
            e[i - 1] = of_rows.sine * length;
        }
        (of_rows, d[i]) = Rotation::zeroing(of_rows.cosine * length, d[i + 1] * of_columns.sine);
        right.rotate(i, i + 1, of_columns);
        left.rotate(i, i + 1, of_rows);
    }
    let last = d[end] * of_columns.cosine;
    (d[end], e[end - 1]) = (last * of_rows.cosine, last * of_rows.sine);
}
