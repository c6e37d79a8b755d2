//! The eigendecomposition of a self-adjoint matrix (`syevd`).

use faer::dyn_stack::{MemStack, StackReq};
use faer::linalg::evd::tridiag::{tridiag_in_place, tridiag_in_place_scratch};
use faer::linalg::householder::{
    apply_block_householder_sequence_on_the_left_in_place_scratch as reflect_scratch,
    apply_block_householder_sequence_on_the_left_in_place_with_conj as reflect,
};
use faer::linalg::qr::no_pivoting::factor::recommended_block_size;
use faer::reborrow::{Reborrow, ReborrowMut};
use faer::{Conj, MatMut, Par};

use super::basis::{Basis, sort};
use super::divide::{self, Work};
use super::{narrow_values, phase, restore_phases};
use crate::linalg::lapack::vector::modulus;
use crate::linalg::lapack::wide::{NO_CONVERGENCE, Wide, Widen, narrow_into, normalize, poison};
use crate::linalg::plan::{Problem, scratch_bytes};
use crate::linalg::scalar::Scalar;

pub(in crate::linalg::lapack) fn syevd_workspace<W: Wide>(n: usize, vectors: bool) -> usize {
    let (square, block) = (if vectors { n * n } else { 0 }, recommended_block_size::<W>(n, n));
    let inner = StackReq::any_of(&[
        tridiag_in_place_scratch::<W>(n, Par::Seq, Default::default()),
        reflect_scratch::<W>(n, block, n),
    ]);
    scratch_bytes::<W>(&[n * n, square, block * n, n])
        + scratch_bytes::<f64>(&[n, n, square])
        + Work::bytes(n, vectors)
        + inner.unaligned_bytes_required()
}

pub(in crate::linalg::lapack) fn syevd<T: Widen>(
    a: &[T],
    n: usize,
    lower: bool,
    vectors: bool,
    problem: &mut Problem,
) {
    let (u_out, values_out) = (problem.result::<T>(), problem.result::<T::Part>());
    let [matrix, u] =
        [n * n, if vectors { n * n } else { 0 }].map(|n| problem.scratch::<T::Wide>(n));
    let values = problem.scratch(n);
    for j in 0..n {
        matrix[j * n + j] = Scalar::from_real(a[j * n + j].widen().re());
        for i in j + 1..n {
            matrix[j * n + i] = if lower { a[j * n + i] } else { a[i * n + j].conjugate() }.widen();
        }
    }
    let outcome = decompose(matrix, values, u, problem);
    if let Ok(scale) = outcome {
        narrow_into(u_out, u, 1.0);
        narrow_values::<T>(values_out, values, scale);
    } else {
        poison(u_out);
        poison(values_out);
    }
    problem.set_info(outcome.err().unwrap_or(0));
}

/// Reads the lower triangle of `a`, and writes `u` unless that is empty. Returns the scale of the
/// values, or `info`.
fn decompose<W: Wide>(
    a: &mut [W],
    values: &mut [f64],
    u: &mut [W],
    problem: &mut Problem,
) -> Result<f64, i32> {
    let scale = normalize(a).ok_or(NO_CONVERGENCE)?;
    let n = values.len();
    if n == 0 {
        return Ok(scale);
    }
    let block = recommended_block_size::<W>(n, n);
    let [factors, phases] = [block * (n - 1), n].map(|length| problem.scratch::<W>(length));
    let [off_diagonal, real] = [n - 1, u.len()].map(|length| problem.scratch::<f64>(length));
    let mut work = Work::new(n, !u.is_empty(), problem);
    let stack = MemStack::new(problem.workspace);

    let mut a = MatMut::from_column_major_slice_mut(a, n, n);
    let mut factors = MatMut::from_column_major_slice_mut(factors, block, n - 1);
    tridiag_in_place(a.rb_mut(), factors.rb_mut(), Par::Seq, stack, Default::default());
    phases[0] = W::one();
    for i in 0..n {
        values[i] = a[(i, i)].re();
        if i + 1 < n {
            off_diagonal[i] = modulus(a[(i + 1, i)]);
            phases[i + 1] = phase(a[(i + 1, i)] * phases[i]);
        }
    }

    let mut basis = Basis::identity(real);
    divide::tridiagonal(values, off_diagonal, &mut basis, &mut work)?;
    sort(values, &mut [basis], |a, b| a < b);

    if !u.is_empty() {
        let mut u = MatMut::from_column_major_slice_mut(u, n, n);
        restore_phases(u.rb_mut(), real, phases);
        let reflectors = a.rb().submatrix(1, 0, n - 1, n - 1);
        reflect(reflectors, factors.rb(), Conj::No, u.subrows_mut(1, n - 1), Par::Seq, stack);
    }
    Ok(scale)
}
