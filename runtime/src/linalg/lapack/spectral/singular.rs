//! The singular value decomposition (`gesdd`, `gesvd`).

use faer::dyn_stack::{MemStack, StackReq};
use faer::linalg::householder::{
    apply_block_householder_sequence_on_the_left_in_place_scratch as reflect_scratch,
    apply_block_householder_sequence_on_the_left_in_place_with_conj as reflect,
};
use faer::linalg::qr::no_pivoting::factor::recommended_block_size;
use faer::linalg::svd::bidiag::{bidiag_in_place, bidiag_in_place_scratch};
use faer::reborrow::{Reborrow, ReborrowMut};
use faer::{Conj, MatMut, Par};

use super::basis::{Basis, sort};
use super::divide::{self, Work};
use super::{narrow_values, phase, restore_phases};
use crate::linalg::lapack::qr;
use crate::linalg::lapack::vector::modulus;
use crate::linalg::lapack::wide::{
    NOT_FINITE, Wide, Widen, narrow_into, normalize, poison, widen_into,
};
use crate::linalg::plan::{Problem, scratch_bytes};
use crate::linalg::scalar::Scalar;

/// Whether it saves work to factor a tall matrix as `Q R` first, and decompose `R`.
fn starts_with_qr(m: usize, n: usize) -> bool {
    6 * m > 11 * n && n > 0
}

pub(in crate::linalg::lapack) fn gesdd_workspace<W: Wide>(
    m: usize,
    n: usize,
    full: bool,
    vectors: bool,
) -> usize {
    let (m, n) = (m.max(n), m.min(n));
    let (u_columns, square) = if vectors { (if full { m } else { n }, n * n) } else { (0, 0) };
    let (rows, for_qr) = match starts_with_qr(m, n) {
        true => (n, scratch_bytes::<W>(&[n, qr::work_length(m, n.max(u_columns), n), n * n])),
        false => (m, 0),
    };
    let block = recommended_block_size::<W>(rows, n);
    let inner = StackReq::any_of(&[
        bidiag_in_place_scratch::<W>(rows, n, Par::Seq, Default::default()),
        reflect_scratch::<W>(rows, block, rows),
    ]);
    scratch_bytes::<W>(&[m * n, m * u_columns, square, block * n, block * n, n, n])
        + scratch_bytes::<f64>(&[n, n, square, square])
        + for_qr
        + Work::bytes(n, vectors)
        + inner.unaligned_bytes_required()
}

pub(in crate::linalg::lapack) fn gesdd<T: Widen>(
    a: &[T],
    m: usize,
    n: usize,
    vectors: bool,
    problem: &mut Problem,
) {
    problem.result_from(a);
    let values_out = problem.result::<T::Part>();
    let (u_out, vt_out) = (problem.result::<T>(), problem.result::<T>());
    let (u_length, v_length) = if vectors { (u_out.len(), vt_out.len()) } else { (0, 0) };
    let [matrix, u, v] = [m * n, u_length, v_length].map(|n| problem.scratch::<T::Wide>(n));
    let values = problem.scratch(m.min(n));
    let outcome = if m >= n {
        widen_into(matrix, a);
        decompose_tall(matrix, m, values, u, v, problem)
    } else {
        write_adjoint(matrix, a, m, T::widen);
        decompose_tall(matrix, n, values, v, u, problem)
    };
    if let Ok(scale) = outcome {
        narrow_values::<T>(values_out, values, scale);
        narrow_into(u_out, u, 1.0);
        write_adjoint(vt_out, v, n, T::narrow);
    } else {
        poison(values_out);
        poison(u_out);
        poison(vt_out);
    }
    problem.set_info(outcome.err().unwrap_or(0));
}

fn write_adjoint<S: Scalar, T>(out: &mut [T], a: &[S], rows: usize, convert: impl Fn(S) -> T) {
    for (j, column) in a.chunks_exact(rows.max(1)).enumerate() {
        let row = out[j..].iter_mut().step_by(a.len() / rows);
        row.zip(column).for_each(|(out, x)| *out = convert(x.conjugate()));
    }
}

/// Decomposes a matrix with `m` rows and no more columns. `u` and `v` are zero, or empty if they are
/// not wanted. Returns the scale of the values, or `info`.
fn decompose_tall<W: Wide>(
    a: &mut [W],
    m: usize,
    values: &mut [f64],
    u: &mut [W],
    v: &mut [W],
    problem: &mut Problem,
) -> Result<f64, i32> {
    let scale = normalize(a).ok_or(NOT_FINITE)?;
    let (n, u_columns) = (values.len(), u.len() / m.max(1));
    (n..u_columns).for_each(|j| u[j * m + j] = W::one());
    if starts_with_qr(m, n) {
        // `faer`'s own QR drops a column that is within `16 m` rounding errors of the earlier ones.
        let lengths = [n, qr::work_length(m, n.max(u_columns), n), n * n];
        let [taus, work, r] = lengths.map(|length| problem.scratch::<W>(length));
        qr::factor(a, m, taus, &mut work[..qr::work_length(m, n, n)]);
        (0..n).for_each(|j| r[j * n..][..=j].copy_from_slice(&a[j * m..][..=j]));
        let whole = MatMut::from_column_major_slice_mut(u, m, u_columns);
        let corner = whole.submatrix_mut(0, 0, n, n.min(u_columns));
        decompose(MatMut::from_column_major_slice_mut(r, n, n), values, corner, v, problem)?;
        qr::multiply_on_the_left(a, m, taus, false, u, work);
    } else if n > 0 {
        let u = MatMut::from_column_major_slice_mut(u, m, u_columns);
        decompose(MatMut::from_column_major_slice_mut(a, m, n), values, u, v, problem)?;
    }
    Ok(scale)
}

/// Decomposes `a` by way of a bidiagonal matrix. Further columns of `u` start as the identity's.
fn decompose<W: Wide>(
    mut a: MatMut<'_, W>,
    values: &mut [f64],
    mut u: MatMut<'_, W>,
    v: &mut [W],
    problem: &mut Problem,
) -> Result<(), i32> {
    let (n, block) = (a.ncols(), recommended_block_size::<W>(a.nrows(), a.ncols()));
    let [mut left_factors, mut right_factors] = [n, n - 1].map(|count| {
        MatMut::from_column_major_slice_mut(problem.scratch::<W>(block * count), block, count)
    });
    let [left_phases, right_phases] = [n; 2].map(|length| problem.scratch::<W>(length));
    let [above, left, right] = [n - 1, v.len(), v.len()].map(|n| problem.scratch::<f64>(n));
    let mut work = Work::new(n, !v.is_empty(), problem);
    let stack = MemStack::new(problem.workspace);

    let factors = (left_factors.rb_mut(), right_factors.rb_mut());
    bidiag_in_place(a.rb_mut(), factors.0, factors.1, Par::Seq, stack, Default::default());
    right_phases[0] = W::one();
    for i in 0..n {
        values[i] = modulus(a[(i, i)]);
        left_phases[i] = phase(a[(i, i)] * right_phases[i]);
        if i + 1 < n {
            above[i] = modulus(a[(i, i + 1)]);
            right_phases[i + 1] = phase(a[(i, i + 1)].conjugate() * left_phases[i]);
        }
    }

    let mut bases = [Basis::identity(left), Basis::identity(right)];
    divide::bidiagonal(values, above, &mut bases, &mut work)?;
    sort(values, &mut bases, |a, b| a > b);
    if v.is_empty() {
        return Ok(());
    }

    restore_phases(u.rb_mut(), left, left_phases);
    reflect(a.rb(), left_factors.rb(), Conj::No, u, Par::Seq, stack);
    // The right reflectors lie in rows. As columns, in place of the left ones, they apply faster.
    for j in 0..n {
        (j + 1..n).for_each(|i| a[(i, j)] = a[(j, i)]);
    }
    let mut v = MatMut::from_column_major_slice_mut(v, n, n);
    restore_phases(v.rb_mut(), right, right_phases);
    let reflectors = a.rb().submatrix(1, 0, n - 1, n - 1);
    reflect(reflectors, right_factors.rb(), Conj::Yes, v.subrows_mut(1, n - 1), Par::Seq, stack);
    Ok(())
}
