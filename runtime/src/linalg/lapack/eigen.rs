//! The Schur form and the eigenvectors of a general matrix (`gees`, `geev`).

use num_complex::Complex64;

use super::schur::Similarity;
use super::vector::{norm, taxicab};
use super::wide::{
    NO_CONVERGENCE, NOT_FINITE, Wide, Widen, narrow_into, normalize, poison, widen_into,
};
use super::{balance, reduction};
use crate::linalg::plan::{Problem, scratch_bytes};
use crate::linalg::scalar::{Scalar, inner, subtract_multiple};

/// A matrix as `scale · P D Z T Zᴴ D⁻¹ Pᵀ`, with `T` and `Z` in `form`.
struct Schur<'a, W> {
    form: Similarity<'a, W>,
    scale: f64,
    /// `P`, as the original position of each row.
    order: &'a [usize],
    /// The diagonal of `D`, if the matrix was equilibrated.
    scales: &'a [f64],
}

pub(super) fn gees_workspace<W: Wide>(n: usize) -> usize {
    scratch_bytes::<W>(&[n * n, n * n, n, n])
        + scratch_bytes::<usize>(&[n])
        + scratch_bytes::<f64>(&[n])
}

pub(super) fn geev_workspace<W: Wide>(n: usize) -> usize {
    gees_workspace::<W>(n) + scratch_bytes::<Complex64>(&[n * n, n * n, n, n])
}

pub(super) fn gees<T: Widen>(a: &[T], n: usize, vectors: bool, problem: &mut Problem) {
    let (t_out, z_out) = (problem.result::<T>(), problem.result::<T>());
    let matrix = problem.scratch(n * n);
    widen_into(matrix, a);
    let schur = Schur::new(matrix, n, vectors, false, problem);
    write_eigenvalues::<T>(schur.as_ref().ok(), problem);
    if let Ok(Schur { form, scale, order, .. }) = &schur {
        narrow_into(t_out, form.h, *scale);
        for (index, &z) in form.z.iter().enumerate() {
            z_out[index / n * n + order[index % n]] = T::narrow(z);
        }
    } else {
        poison(t_out);
        poison(z_out);
    }
    // No eigenvalues were selected for sorting.
    problem.result::<i32>();
    problem.set_info(schur.err().unwrap_or(0));
}

pub(super) fn geev<T: Widen>(a: &[T], n: usize, left: bool, right: bool, problem: &mut Problem) {
    let matrix = problem.scratch(n * n);
    widen_into(matrix, a);
    let schur = Schur::new(matrix, n, left || right, true, problem);
    write_eigenvalues::<T>(schur.as_ref().ok(), problem);
    // Complex numbers of the matrix's precision, as pairs of parts.
    let outputs = [problem.result::<T::Part>(), problem.result()];
    match &schur {
        Ok(schur) if n > 0 && (left || right) => {
            let triangular = schur.complex_form(problem);
            let (x, vector) = (problem.scratch(n), problem.scratch(n));
            let sides = outputs.into_iter().zip([(left, true), (right, false)]);
            for (output, (_, is_left)) in sides.filter(|&(_, (wanted, _))| wanted) {
                for (k, output) in output.chunks_exact_mut(2 * n).enumerate() {
                    schur.eigenvector(&triangular, k, is_left, x, vector);
                    let parts: &[f64] = bytemuck::cast_slice(vector);
                    output.iter_mut().zip(parts).for_each(|(out, &x)| *out = T::narrow_part(x));
                }
            }
        }
        Ok(_) => {}
        Err(_) => outputs.into_iter().for_each(poison),
    }
    problem.set_info(schur.err().unwrap_or(0));
}

/// Writes one complex result, or for a real matrix two real ones.
fn write_eigenvalues<T: Widen>(schur: Option<&Schur<T::Wide>>, problem: &mut Problem) {
    let values = problem.result::<T>();
    let imaginary = if T::IS_COMPLEX { &mut [] } else { problem.result::<T::Part>() };
    let Some(schur) = schur else {
        poison(values);
        return poison(imaginary);
    };
    for (k, out) in values.iter_mut().enumerate() {
        let value = schur.eigenvalue(k) * schur.scale;
        *out = T::from_parts(T::narrow_part(value.re), T::narrow_part(value.im));
        if let Some(out) = imaginary.get_mut(k) {
            *out = T::narrow_part(value.im);
        }
    }
}

impl<'a, W: Wide> Schur<'a, W> {
    /// Decomposes `a` in place, or returns `info`.
    fn new(
        a: &'a mut [W],
        n: usize,
        vectors: bool,
        equilibrate: bool,
        problem: &mut Problem<'a>,
    ) -> Result<Self, i32> {
        let [z, taus, work] = [if vectors { n * n } else { 0 }, n, n].map(|n| problem.scratch(n));
        let (order, scales) = (problem.scratch(n), problem.scratch(n));
        let scale = normalize(a).ok_or(NOT_FINITE)?;
        let active = balance::permute(a, order);
        if equilibrate {
            balance::equilibrate(a, active.clone(), scales);
        }
        reduction::hessenberg(a, n, active, taus, work);
        if vectors {
            reduction::hessenberg_basis(a, n, taus, z);
        }
        for j in 0..n.saturating_sub(2) {
            a[j * n..][j + 2..n].fill(W::zero());
        }
        let mut form = Similarity { h: a, z, n };
        if form.triangularize() {
            Ok(Self { form, scale, order, scales })
        } else {
            Err(NO_CONVERGENCE)
        }
    }

    /// Whether a 2 by 2 block, which holds a conjugate pair, starts at `k`.
    fn starts_pair(&self, k: usize) -> bool {
        k + 1 < self.form.n && !self.form[(k + 1, k)].is_zero()
    }

    /// Eigenvalue `k` of `T`. The first of a pair has the positive imaginary part.
    fn eigenvalue(&self, k: usize) -> Complex64 {
        let t = &self.form;
        let spread = |k: usize| t[(k + 1, k)].re().abs().sqrt() * t[(k, k + 1)].re().abs().sqrt();
        let im = match k {
            _ if self.starts_pair(k) => spread(k),
            1.. if self.starts_pair(k - 1) => -spread(k - 1),
            _ => t[(k, k)].im(),
        };
        Complex64::new(t[(k, k)].re(), im)
    }

    /// A complex copy of the form, in which the blocks too are triangular.
    fn complex_form(&self, problem: &mut Problem<'a>) -> Similarity<'a, Complex64> {
        let n = self.form.n;
        let [h, z] = [&self.form.h, &self.form.z].map(|source| {
            let copy = problem.scratch(n * n);
            copy.iter_mut()
                .zip(source.iter())
                .for_each(|(c, x)| *c = Complex64::new(x.re(), x.im()));
            copy
        });
        let mut form = Similarity { h, z, n };
        for k in (0..n).filter(|&k| self.starts_pair(k)) {
            let (above, spread) = (self.form[(k, k + 1)].re(), self.eigenvalue(k).im);
            let length = above.hypot(spread);
            form.rotate(k, (above / length).into(), Complex64::new(0.0, spread / length));
        }
        form
    }

    /// Writes eigenvector `k` to `vector`, with length 1 and its largest component real. For the
    /// second of a pair, `vector` must still hold the first.
    fn eigenvector(
        &self,
        triangular: &Similarity<Complex64>,
        k: usize,
        left: bool,
        x: &mut [Complex64],
        vector: &mut [Complex64],
    ) {
        if k > 0 && self.starts_pair(k - 1) {
            return vector.iter_mut().for_each(|v| *v = v.conj());
        }
        triangular_eigenvector(triangular, k, left, x);
        vector.fill(Complex64::ZERO);
        let columns = triangular.z.chunks_exact(triangular.n).zip(&*x);
        for (column, &weight) in columns.filter(|&(_, &weight)| weight != Complex64::ZERO) {
            subtract_multiple(vector, -weight, column);
        }
        let is_real = !W::IS_COMPLEX && !self.starts_pair(k);
        for ((&v, &original), &scale) in vector.iter().zip(self.order).zip(self.scales) {
            let v = if is_real { v.re.into() } else { v };
            x[original] = if left { v / scale } else { v * scale };
        }
        let length = norm(x);
        vector.iter_mut().zip(&*x).for_each(|(v, x)| *v = x / length);
        if !is_real {
            let is_larger = |i: usize, j: usize| vector[j].norm_sqr() > vector[i].norm_sqr();
            let largest = (1..vector.len()).fold(0, |i, j| if is_larger(i, j) { j } else { i });
            let phase = vector[largest].conj() / vector[largest].norm();
            vector.iter_mut().for_each(|v| *v *= phase);
            vector[largest].im = 0.0;
        }
    }
}

/// Solves for eigenvector `k` of a triangular matrix. A repeated eigenvalue is treated as one that
/// differs by a rounding error.
fn triangular_eigenvector(t: &Similarity<Complex64>, k: usize, left: bool, x: &mut [Complex64]) {
    let n = t.n;
    let smallest = (f64::EPSILON * taxicab(t[(k, k)])).max(f64::MIN_POSITIVE / f64::EPSILON);
    // Sets `x[j]`, shrinking the whole vector so that no component passes 1.
    let solve = |x: &mut [Complex64], j: usize, mut numerator: Complex64| {
        let gap = t[(j, j)] - t[(k, k)];
        let gap = if taxicab(gap) < smallest { smallest.into() } else { gap };
        if taxicab(numerator) > taxicab(gap) {
            let shrink = taxicab(gap) / taxicab(numerator);
            x.iter_mut().for_each(|x| *x *= shrink);
            numerator *= shrink;
        }
        x[j] = numerator.over(if left { gap.conj() } else { gap });
    };
    x.fill(Complex64::ZERO);
    x[k] = Complex64::ONE;
    if left {
        for j in k + 1..n {
            solve(x, j, -inner(&t.h[j * n..][k..j], &x[k..j]));
        }
    } else {
        for j in (0..=k).rev() {
            if j < k {
                solve(x, j, x[j]);
            }
            let solved = x[j];
            subtract_multiple(&mut x[..j], solved, &t.h[j * n..]);
        }
    }
}
