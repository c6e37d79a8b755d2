//! Divide and conquer on real tridiagonal and bidiagonal matrices, as in LAPACK's `stedc` and `bdsdc`.
//!
//! A tridiagonal matrix is two halves, and a matrix of rank one that joins them:
//!
//! ```text
//! [4 1 . .]   [4 1 . .]   [. . . .]
//! [1 5 2 .] = [1 3 . .] + [. 2 2 .]
//! [. 2 6 1]   [. . 4 1]   [. 2 2 .]
//! [. . 1 7]   [. . 1 7]   [. . . .]
//! ```
//!
//! In the basis of the halves' eigenvectors that is a diagonal plus `z zᵀ`, which [`secular`] solves.
//! A matrix product then takes its vectors back to the first basis. A bidiagonal matrix is likewise
//! two halves and the row between them. In the halves' bases it is a diagonal with one full row `z`,
//! whose product with its own transpose is again a diagonal plus `z zᵀ`.
//!
//! Before that comes deflation. A value whose element of `z` is negligible is already final, and of
//! two close values a rotation makes one so. The rest are *coupled*, and well apart.

use faer::linalg::matmul::matmul;
use faer::{Accum, MatMut, MatRef, Par};

use super::basis::{Basis, Rotation};
use super::secular::{self, Poles};
use super::{NEGLIGIBLE, iteration};
use crate::linalg::lapack::vector::{largest_part, norm};
use crate::linalg::plan::{Problem, scratch_bytes};

/// The largest order at which the QR iteration finds vectors faster. For values alone it always is.
const LEAF: usize = 24;

/// What deflation may neglect, in a problem whose largest element is near 1.
const TOLERANCE: f64 = 2.0 * f64::EPSILON;

/// The scratch of a merge, which every level uses in turn.
#[derive(Default)]
pub(super) struct Work<'a> {
    z: &'a mut [f64],
    /// The positions of the coupled values, in ascending order of those.
    coupled: &'a mut [usize],
    /// Four numbers for each coupled value.
    lists: &'a mut [f64],
    /// The new vectors in terms of the coupled ones.
    mixture: &'a mut [f64],
    /// The operands and the result of a product.
    matrices: &'a mut [f64],
}

impl<'a> Work<'a> {
    fn lengths(n: usize) -> [usize; 4] {
        [n + 1, 4 * n, n * n, n * n + 2 * n * (n / 2 + 1)]
    }

    pub fn bytes(n: usize, vectors: bool) -> usize {
        if !vectors || n <= LEAF {
            return 0;
        }
        scratch_bytes::<f64>(&Self::lengths(n)) + scratch_bytes::<usize>(&[n])
    }

    pub fn new(n: usize, vectors: bool, problem: &mut Problem<'a>) -> Self {
        if !vectors || n <= LEAF {
            return Self::default();
        }
        let [z, lists, mixture, matrices] = Self::lengths(n).map(|length| problem.scratch(length));
        Self { z, coupled: problem.scratch(n), lists, mixture, matrices }
    }
}

/// As [`iteration::tridiagonal`], for `vectors` that start as the identity.
pub(super) fn tridiagonal(
    d: &mut [f64],
    e: &mut [f64],
    vectors: &mut Basis,
    work: &mut Work,
) -> Result<(), i32> {
    if vectors.order <= LEAF {
        return iteration::tridiagonal(d, e, vectors);
    }
    let (n, middle) = (d.len(), d.len() / 2);
    let joint = e[middle - 1];
    d[middle - 1] -= joint.abs();
    d[middle] -= joint.abs();
    for (start, end) in [(0, middle), (middle, n)] {
        tridiagonal(
            &mut d[start..end],
            &mut e[start..end - 1],
            &mut vectors.block(start, end),
            work,
        )?;
    }
    if joint.abs() <= NEGLIGIBLE {
        return Ok(());
    }

    let scale = scale_down(d, joint.abs());
    let root = (joint.abs() / scale).sqrt();
    for j in 0..n {
        let column = vectors.column(j);
        work.z[j] =
            root * if j < middle { column[middle - 1] } else { column[middle] * joint.signum() };
    }
    sort_positions(&mut work.coupled[..n], d, 0);
    // Neglecting an element of `z` changes `z zᵀ` by its product with all of `z`.
    let bases = std::slice::from_mut(vectors);
    let count = deflate(d, work.z, &mut work.coupled[..n], TOLERANCE / root, bases);
    if count > 0 {
        work.solve(Poles::Values, d, count);
        work.mix(vectors, middle, count);
    }
    d.iter_mut().for_each(|value| *value *= scale);
    Ok(())
}

/// As [`iteration::bidiagonal`], for `bases` that start as the identity.
pub(super) fn bidiagonal(
    d: &mut [f64],
    e: &mut [f64],
    bases: &mut [Basis; 2],
    work: &mut Work,
) -> Result<(), i32> {
    if bases[0].order <= LEAF {
        return iteration::bidiagonal(d, e, bases);
    }
    let (n, middle, columns) = (d.len(), d.len() / 2, e.len() + 1);
    let [left, right] = bases;
    // The upper half has one more column than rows. Its null vector goes with the middle row.
    for (start, end, last) in [(0, middle, middle + 1), (middle + 1, n, columns)] {
        let bases = &mut [left.block(start, end), right.block(start, last)];
        bidiagonal(&mut d[start..end], &mut e[start..last - 1], bases, work)?;
    }
    let (before, after) = (std::mem::take(&mut d[middle]), e[middle]);
    if before.abs().max(after.abs()) <= NEGLIGIBLE {
        return Ok(());
    }

    let scale = scale_down(d, before.abs().max(after.abs()));
    let z = &mut *work.z;
    for (j, z) in z[..columns].iter_mut().enumerate() {
        let column = right.column(j);
        *z = if j <= middle { before * column[middle] } else { after * column[middle + 1] } / scale;
    }
    if columns > n {
        let rotation;
        (rotation, z[middle]) = Rotation::zeroing(z[middle], z[n]);
        right.rotate(middle, n, rotation);
    }
    // The zero in the middle stays coupled, as the first pole, apart from the second.
    let coupled = &mut work.coupled[..n];
    sort_positions(coupled, d, middle);
    let count = 1 + deflate(d, z, &mut coupled[1..], TOLERANCE, bases);
    if count > 1 {
        d[coupled[1]] = d[coupled[1]].max(TOLERANCE / 2.0);
    }
    z[middle] = z[middle].abs().max(TOLERANCE * TOLERANCE).copysign(z[middle]);
    work.solve(Poles::Squares, d, count);
    work.mix(&mut bases[1], middle + 1, count);
    // A left vector is the matrix times the right one. At a root, the full row gives -1.
    for vector in work.mixture.chunks_exact_mut(count).take(count) {
        vector.iter_mut().zip(&*work.lists).for_each(|(x, old_value)| *x *= old_value);
        vector[0] = -1.0;
    }
    work.mix(&mut bases[0], middle, count);
    d.iter_mut().for_each(|value| *value *= scale);
    Ok(())
}

/// Divides `values` by a power of two near the largest of them and `other`, and returns that.
fn scale_down(values: &mut [f64], other: f64) -> f64 {
    let scale = f64::from_bits(largest_part(values).max(other).to_bits() & f64::INFINITY.to_bits());
    values.iter_mut().for_each(|value| *value /= scale);
    scale
}

/// Lists the positions of `values` in ascending order, with `favored` before its equals.
fn sort_positions(positions: &mut [usize], values: &[f64], favored: usize) {
    positions.iter_mut().enumerate().for_each(|(j, position)| *position = j);
    positions.sort_unstable_by(|&i, &j| {
        values[i].total_cmp(&values[j]).then((i != favored).cmp(&(j != favored)))
    });
}

/// Moves those of the ascending `positions` that stay coupled to the front, and counts them.
fn deflate(
    values: &mut [f64],
    z: &mut [f64],
    positions: &mut [usize],
    negligible_z: f64,
    bases: &mut [Basis],
) -> usize {
    let mut count = 0;
    for next in 0..positions.len() {
        let j = positions[next];
        if z[j].abs() <= negligible_z {
            continue;
        }
        if count > 0 {
            let previous = positions[count - 1];
            let (rotation, length) = Rotation::zeroing(z[j], z[previous]);
            let gap = values[j] - values[previous];
            // This is what the rotation leaves off the diagonal.
            if (gap * rotation.cosine * rotation.sine).abs() <= TOLERANCE {
                bases.iter_mut().for_each(|basis| basis.rotate(j, previous, rotation));
                let exchanged = gap * rotation.sine * rotation.sine;
                (values[previous], values[j]) =
                    (values[previous] + exchanged, values[j] - exchanged);
                z[j] = length;
                count -= 1;
            }
        }
        positions[count] = j;
        count += 1;
    }
    count
}

impl Work<'_> {
    /// Replaces the coupled values, and sets the mixture. The old values stay at the start of `lists`.
    fn solve(&mut self, poles: Poles, values: &mut [f64], count: usize) {
        let mut lists = self.lists.chunks_exact_mut(count);
        let [old, z, roots, work] = std::array::from_fn(|_| lists.next().expect("there are four"));
        for (i, &j) in self.coupled[..count].iter().enumerate() {
            (old[i], z[i]) = (values[j], self.z[j]);
        }
        secular::solve(poles, old, z, roots, &mut self.mixture[..count * count], work);
        self.coupled.iter().zip(roots).for_each(|(&j, root)| values[j] = *root);
    }

    /// Replaces the coupled vectors by their normalized mixtures.
    ///
    /// Unless deflation has rotated it, a vector is zero either above the row `split` or from there
    /// on. So two products, each without the vectors that are zero in its rows, halve the work.
    fn mix(&mut self, basis: &mut Basis, split: usize, count: usize) {
        let (coupled, mixture) = (&self.coupled[..count], &self.mixture[..count * count]);
        let factors = &mut self.lists[count..2 * count];
        for (factor, vector) in factors.iter_mut().zip(mixture.chunks_exact(count)) {
            *factor = 1.0 / norm(vector);
        }
        for rows in [0..split, split..basis.order] {
            let height = rows.len();
            let (weights, rest) = self.matrices.split_at_mut(count * count);
            let (sources, product) = rest[..2 * height * count].split_at_mut(height * count);
            let mut used = 0;
            for (i, &j) in coupled.iter().enumerate() {
                let source = &basis.column(j)[rows.clone()];
                if source.iter().any(|&x| x != 0.0) {
                    sources[used * height..][..height].copy_from_slice(source);
                    for (k, weight) in weights[used * count..][..count].iter_mut().enumerate() {
                        *weight = mixture[k * count + i] * factors[k];
                    }
                    used += 1;
                }
            }
            matmul(
                MatMut::from_column_major_slice_mut(product, height, count),
                Accum::Replace,
                MatRef::from_column_major_slice(&sources[..height * used], height, used),
                MatRef::from_row_major_slice(&weights[..used * count], used, count),
                1.0,
                Par::Seq,
            );
            for (&j, vector) in coupled.iter().zip(product.chunks_exact(height)) {
                basis.column(j)[rows.clone()].copy_from_slice(vector);
            }
        }
    }
}
