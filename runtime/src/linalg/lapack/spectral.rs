//! The self-adjoint eigendecomposition and the SVD (`syevd`, `gesdd`, `gesvd`), from `faer`.

use faer::dyn_stack::MemStack;
use faer::linalg::evd::{ComputeEigenvectors, self_adjoint_evd, self_adjoint_evd_scratch};
use faer::linalg::svd::{ComputeSvdVectors, svd, svd_scratch};
use faer::{ColMut, MatMut, MatRef, Par};

use super::wide::{
    NO_CONVERGENCE, NOT_FINITE, Wide, Widen, narrow_into, normalize, poison, widen_into,
};
use crate::linalg::plan::{Problem, scratch_bytes};
use crate::linalg::scalar::Scalar;

pub(super) fn syevd_workspace<W: Wide>(n: usize, vectors: bool) -> usize {
    if n == 0 {
        return 0;
    }
    let wanted = if vectors { ComputeEigenvectors::Yes } else { ComputeEigenvectors::No };
    let inner = self_adjoint_evd_scratch::<W>(n, wanted, Par::Seq, Default::default());
    scratch_bytes::<W>(&[n * n, n, if vectors { n * n } else { 0 }])
        + inner.unaligned_bytes_required()
}

pub(super) fn syevd<T: Widen>(
    a: &[T],
    n: usize,
    lower: bool,
    vectors: bool,
    problem: &mut Problem,
) {
    let (u_out, values_out) = (problem.result::<T>(), problem.result::<T::Part>());
    let [matrix, values, u] =
        [n * n, n, if vectors { n * n } else { 0 }].map(|n| problem.scratch::<T::Wide>(n));
    for j in 0..n {
        matrix[j * n + j] = Scalar::from_real(a[j * n + j].widen().re());
        for i in j + 1..n {
            matrix[j * n + i] = if lower { a[j * n + i] } else { a[i * n + j].conjugate() }.widen();
        }
    }
    let outcome = self_adjoint(matrix, values, u, MemStack::new(problem.workspace));
    if let Ok(scale) = outcome {
        narrow_into(u_out, u, 1.0);
        narrow_values::<T>(values_out, values, scale);
    } else {
        poison(u_out);
        poison(values_out);
    }
    problem.set_info(outcome.err().unwrap_or(0));
}

/// Returns the scale of the values, or `info`.
fn self_adjoint<W: Wide>(
    a: &mut [W],
    values: &mut [W],
    u: &mut [W],
    stack: &mut MemStack,
) -> Result<f64, i32> {
    let n = values.len();
    let scale = normalize(a).ok_or(NO_CONVERGENCE)?;
    // Divide and conquer fails on a block of denormals. Beside 1, such elements count for nothing.
    let negligible = f64::MIN_POSITIVE / (f64::EPSILON * f64::EPSILON);
    a.iter_mut().filter(|x| x.re().abs() + x.im().abs() < negligible).for_each(|x| *x = W::zero());
    let a = MatRef::from_column_major_slice(a, n, n);
    let values = ColMut::from_slice_mut(values).as_diagonal_mut();
    self_adjoint_evd(a, values, wanted(u, n), Par::Seq, stack, Default::default())
        .map_err(|_| NO_CONVERGENCE)?;
    Ok(scale)
}

pub(super) fn gesdd_workspace<W: Wide>(m: usize, n: usize, full: bool, vectors: bool) -> usize {
    let k = m.min(n);
    let (wanted, u, v) = match (vectors, full) {
        (false, _) => (ComputeSvdVectors::No, 0, 0),
        (true, false) => (ComputeSvdVectors::Thin, m * k, n * k),
        (true, true) => (ComputeSvdVectors::Full, m * m, n * n),
    };
    let inner = svd_scratch::<W>(m, n, wanted, wanted, Par::Seq, Default::default());
    scratch_bytes::<W>(&[m * n, k, u, v]) + inner.unaligned_bytes_required()
}

pub(super) fn gesdd<T: Widen>(a: &[T], m: usize, n: usize, vectors: bool, problem: &mut Problem) {
    problem.result_from(a);
    let values_out = problem.result::<T::Part>();
    let (u_out, vt_out) = (problem.result::<T>(), problem.result::<T>());
    let (u_length, v_length) = if vectors { (u_out.len(), vt_out.len()) } else { (0, 0) };
    let [matrix, values, u, v] =
        [m * n, m.min(n), u_length, v_length].map(|n| problem.scratch::<T::Wide>(n));
    widen_into(matrix, a);
    let outcome = singular(matrix, (m, n), values, u, v, MemStack::new(problem.workspace));
    if let Ok(scale) = outcome {
        narrow_values::<T>(values_out, values, scale);
        narrow_into(u_out, u, 1.0);
        for (j, column) in v.chunks_exact(n.max(1)).enumerate() {
            let row = vt_out[j..].iter_mut().step_by(v_length / n);
            row.zip(column).for_each(|(out, x)| *out = T::narrow(x.conjugate()));
        }
    } else {
        poison(values_out);
        poison(u_out);
        poison(vt_out);
    }
    problem.set_info(outcome.err().unwrap_or(0));
}

/// Returns the scale of the values, or `info`.
fn singular<W: Wide>(
    a: &mut [W],
    (m, n): (usize, usize),
    values: &mut [W],
    u: &mut [W],
    v: &mut [W],
    stack: &mut MemStack,
) -> Result<f64, i32> {
    let scale = normalize(a).ok_or(NOT_FINITE)?;
    let a = MatRef::from_column_major_slice(a, m, n);
    let values = ColMut::from_slice_mut(values).as_diagonal_mut();
    svd(a, values, wanted(u, m), wanted(v, n), Par::Seq, stack, Default::default())
        .map_err(|_| NO_CONVERGENCE)?;
    Ok(scale)
}

/// The matrix of vectors, unless no room was made for it.
fn wanted<W>(vectors: &mut [W], rows: usize) -> Option<MatMut<'_, W>> {
    let columns = vectors.len().checked_div(rows).filter(|&columns| columns > 0)?;
    Some(MatMut::from_column_major_slice_mut(vectors, rows, columns))
}

fn narrow_values<T: Widen>(narrow: &mut [T::Part], wide: &[T::Wide], scale: f64) {
    for (narrow, wide) in narrow.iter_mut().zip(wide) {
        *narrow = T::narrow_part(wide.re() * scale);
    }
}
