//! The QR iteration, from Hessenberg form to Schur form.
//!
//! `faer` keeps its Schur form private. The shifts and the test for deflation here are those of
//! LAPACK's `lahqr`, so that eigenvalues tend to come in the order that JAX's users see.

use std::ops::{Index, IndexMut};

use num_complex::Complex64;

use super::householder::generate;
use super::vector::taxicab;
use super::wide::Wide;
use crate::linalg::scalar::Scalar;

/// A matrix `h` under unitary similarity transforms, which accumulate in `z` unless that is empty.
pub(in crate::linalg) struct Similarity<'a, W> {
    pub h: &'a mut [W],
    pub z: &'a mut [W],
    pub n: usize,
}

impl<W> Index<(usize, usize)> for Similarity<'_, W> {
    type Output = W;

    fn index(&self, (row, column): (usize, usize)) -> &W {
        &self.h[column * self.n + row]
    }
}

impl<W> IndexMut<(usize, usize)> for Similarity<'_, W> {
    fn index_mut(&mut self, (row, column): (usize, usize)) -> &mut W {
        &mut self.h[column * self.n + row]
    }
}

/// Takes one step on the unreduced block `first..=last`, after so many steps without deflation.
/// Returns whether the block is finished although it is not triangular.
pub(in crate::linalg) type Sweep<W> = fn(&mut Similarity<W>, usize, usize, usize) -> bool;

/// After this many steps without deflation, a shift is made up to break a cycle.
const PATIENCE: usize = 10;

impl<W: Wide> Similarity<'_, W> {
    /// Iterates to triangular form, with 2 by 2 blocks for the complex pairs of a real matrix.
    /// Returns whether that converged.
    pub(super) fn triangularize(&mut self) -> bool {
        let (mut end, mut steps) = (self.n, 0);
        while end > 0 {
            let last = end - 1;
            let first = (1..=last).rfind(|&k| self.is_negligible(k)).unwrap_or(0);
            if first > 0 {
                self[(first, first - 1)] = W::zero();
            }
            steps += 1;
            if first == last || W::SWEEP(self, first, last, steps) {
                (end, steps) = (first, 0);
            } else if steps > 30 * self.n.max(10) {
                return false;
            }
        }
        true
    }

    /// Ahues and Tisseur's test of the subdiagonal element in row `k`.
    fn is_negligible(&self, k: usize) -> bool {
        let tiny = f64::MIN_POSITIVE * (self.n as f64 / f64::EPSILON);
        let below = taxicab(self[(k, k - 1)]);
        if below <= tiny {
            return true;
        }
        let mut nearby = taxicab(self[(k - 1, k - 1)]) + taxicab(self[(k, k)]);
        if nearby == 0.0 {
            let neighbours = [k - 1, k + 1].into_iter().filter(|i| (1..self.n).contains(i));
            nearby = neighbours.map(|i| taxicab(self[(i, i - 1)])).sum();
        }
        if below > f64::EPSILON * nearby {
            return false;
        }
        let above = taxicab(self[(k - 1, k)]);
        let (corner, gap) = (taxicab(self[(k, k)]), taxicab(self[(k - 1, k - 1)] - self[(k, k)]));
        let size = below.max(above) + corner.max(gap);
        below * (above / size) <= tiny.max(f64::EPSILON * corner * (gap / size))
    }

    /// Applies the unitary matrix whose first column is `(p, q)` to rows and columns `k, k + 1`.
    pub(super) fn rotate(&mut self, k: usize, p: W, q: W) {
        let n = self.n;
        for column in self.h.chunks_exact_mut(n).skip(k) {
            let (x, y) = (column[k], column[k + 1]);
            (column[k], column[k + 1]) = (p.conjugate() * x + q.conjugate() * y, p * y - q * x);
        }
        for matrix in [&mut *self.h, &mut *self.z].into_iter().filter(|m| !m.is_empty()) {
            let (left, right) = matrix[k * n..].split_at_mut(n);
            for (x, y) in left.iter_mut().zip(right) {
                (*x, *y) = (*x * p + *y * q, *y * p.conjugate() - *x * q.conjugate());
            }
        }
    }

    /// Starts a bulge with `start`, the first column of the shifted block, and chases it out.
    fn chase<const SIZE: usize>(&mut self, first: usize, last: usize, start: [W; SIZE]) {
        self.reflect(first, last, start);
        for k in first + 1..last {
            if k + SIZE <= last + 1 {
                self.push_bulge::<SIZE>(k, last);
            } else {
                self.push_bulge::<2>(k, last);
            }
        }
    }

    fn push_bulge<const SIZE: usize>(&mut self, k: usize, last: usize) {
        let bulge: [W; SIZE] = std::array::from_fn(|i| self[(k + i, k - 1)]);
        self[(k, k - 1)] = self.reflect(k, last, bulge);
        (1..SIZE).for_each(|i| self[(k + i, k - 1)] = W::zero());
    }

    /// Applies at `k` the reflector that maps `v` onto the first axis, and returns its image.
    fn reflect<const SIZE: usize>(&mut self, k: usize, last: usize, mut v: [W; SIZE]) -> W {
        let n = self.n;
        let tau = generate(&mut v);
        let image = std::mem::replace(&mut v[0], W::one());
        for column in self.h.chunks_exact_mut(n).skip(k) {
            let x = &mut column[k..k + SIZE];
            let sum =
                (1..SIZE).fold(x[0], |sum, i| sum + v[i].conjugate() * x[i]) * tau.conjugate();
            (0..SIZE).for_each(|i| x[i] -= sum * v[i]);
        }
        let heights = [(k + SIZE).min(last) + 1, self.z.len() / n];
        for (matrix, height) in [&mut *self.h, &mut *self.z].into_iter().zip(heights) {
            for row in 0..height {
                let x = &mut matrix[k * n + row..];
                let sum = (1..SIZE).fold(x[0], |sum, i| sum + x[i * n] * v[i]) * tau;
                (0..SIZE).for_each(|i| x[i * n] -= sum * v[i].conjugate());
            }
        }
        image
    }
}

/// A step with Wilkinson's single shift.
pub(super) fn complex_step(
    h: &mut Similarity<Complex64>,
    first: usize,
    last: usize,
    steps: usize,
) -> bool {
    let mut shift = h[(last, last)];
    if steps.is_multiple_of(2 * PATIENCE) {
        shift += 0.75 * h[(last, last - 1)].norm();
    } else if steps.is_multiple_of(PATIENCE) {
        shift = h[(first, first)] + 0.75 * h[(first + 1, first)].norm();
    } else {
        let coupling = h[(last - 1, last)].sqrt() * h[(last, last - 1)].sqrt();
        if taxicab(coupling) > 0.0 {
            let gap = (h[(last - 1, last - 1)] - shift) * 0.5;
            let size = taxicab(coupling).max(taxicab(gap));
            let root = ((gap / size).powi(2) + (coupling / size).powi(2)).sqrt() * size;
            let root = if ((gap / size).conj() * root).re < 0.0 { -root } else { root };
            shift -= coupling * coupling.over(gap + root);
        }
    }
    h.chase(first, last, [h[(first, first)] - shift, h[(first + 1, first)]]);
    false
}

/// A step with Francis's double shift.
pub(super) fn real_step(h: &mut Similarity<f64>, first: usize, last: usize, steps: usize) -> bool {
    if first + 1 == last {
        standardize(h, first);
        return true;
    }
    let corner = if steps.is_multiple_of(PATIENCE) {
        let (k, row) =
            if steps.is_multiple_of(2 * PATIENCE) { (last, last - 1) } else { (first, first + 1) };
        let size = h[(row, row - 1)].abs() + h[(row + 1, row)].abs();
        let diagonal = 0.75 * size + h[(k, k)];
        [diagonal, -0.4375 * size, size, diagonal]
    } else {
        block(h, last - 1)
    };
    // The shifts are `re ± i im`. Of two real ones, the nearer to the corner is used twice.
    let size: f64 = corner.iter().map(|x| x.abs()).sum();
    let [a, b, c, d] = corner.map(|x| x / size);
    let mean = (a + d) / 2.0;
    let determinant = (a - mean) * (d - mean) - b * c;
    let root = determinant.abs().sqrt();
    let (re, im) = if determinant >= 0.0 {
        (mean * size, root * size)
    } else {
        (if d >= mean { mean + root } else { mean - root } * size, 0.0)
    };
    let [a, b, c, d] = block(h, first);
    let size = (a - re).abs() + im + c.abs();
    let c = c / size;
    let start = [
        c * b + (a - re) * ((a - re) / size) + im * (im / size),
        c * ((a - re) + (d - re)),
        c * h[(first + 2, first + 1)],
    ];
    h.chase(first, last, start);
    false
}

/// The 2 by 2 block at `k`, row by row.
fn block(h: &Similarity<f64>, k: usize) -> [f64; 4] {
    [h[(k, k)], h[(k, k + 1)], h[(k + 1, k)], h[(k + 1, k + 1)]]
}

/// Rotates the 2 by 2 block at `k` to be triangular if its eigenvalues are real, and otherwise to
/// have equal diagonal elements and off-diagonal ones of opposite signs.
fn standardize(h: &mut Similarity<f64>, k: usize) {
    let [a, b, c, d] = block(h, k);
    let gap = (a - d) / 2.0;
    let size = gap.abs().max(b.abs()).max(c.abs());
    let discriminant = (gap / size) * (gap / size) + (b / size) * (c / size);
    let rotate_towards = |h: &mut Similarity<f64>, x: f64, y: f64| {
        let length = x.hypot(y);
        h.rotate(k, x / length, y / length);
    };
    if b == 0.0 {
        h.rotate(k, 0.0, 1.0);
    } else if discriminant >= 4.0 * f64::EPSILON {
        let offset = gap + (discriminant.sqrt() * size).copysign(gap);
        rotate_towards(h, offset, c);
        (h[(k, k)], h[(k + 1, k + 1)]) = (d + offset, d - b / offset * c);
    } else {
        if gap != 0.0 {
            let length = (b + c).hypot(a - d);
            let cosine = (0.5 * (1.0 + (b + c).abs() / length)).sqrt();
            h.rotate(k, cosine, -gap / (length * cosine) * (b + c).signum());
        }
        let mean = (a + d) / 2.0;
        (h[(k, k)], h[(k + 1, k + 1)]) = (mean, mean);
        let [_, b, c, _] = block(h, k);
        if c == 0.0 || (b != 0.0 && b.signum() != c.signum()) {
            return;
        }
        rotate_towards(h, b.abs().sqrt(), c.abs().sqrt());
    }
    h[(k + 1, k)] = 0.0;
}
