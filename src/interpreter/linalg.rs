//! `cholesky` and `triangular-solve`, by their textbook recurrences.

use hlojit_runtime::Workers;
use num_complex::{Complex64, ComplexFloat};

use super::movement::transpose;
use super::number::{Number, load_array, store_array};
use super::poll;
use crate::error::Result;
use crate::hlo::{BinaryOp, Transposition, TriangularSolve};
use crate::literal::ArrayLiteral;
use crate::shape::{Dims, ElementType};

trait Field: Number + ComplexFloat<Real = f64> {
    fn real(x: f64) -> Self;
}

impl Field for f64 {
    fn real(x: f64) -> Self {
        x
    }
}

impl Field for Complex64 {
    fn real(x: f64) -> Self {
        x.into()
    }
}

/// Swaps the last two dimensions if `swap` is set.
fn transposed_if(swap: bool, matrices: &ArrayLiteral) -> Result<ArrayLiteral> {
    let rank = matrices.dims().len();
    let mut order: Dims = (0..rank).collect();
    if swap {
        order.swap(rank - 2, rank - 1);
    }
    transpose(matrices, &order)
}

/// Reads one triangle, and zeroes the other. A matrix that is not positive definite gives NaNs.
pub(super) fn cholesky(
    matrices: &ArrayLiteral,
    lower: bool,
    workers: Workers,
) -> Result<ArrayLiteral> {
    if matrices.dims().contains(&0) {
        return Ok(matrices.clone());
    }
    let factor = if matrices.element_type().is_complex() {
        factor_lower::<Complex64>
    } else {
        factor_lower::<f64>
    };
    transposed_if(!lower, &factor(&transposed_if(!lower, matrices)?, workers)?)
}

fn factor_lower<F: Field>(matrices: &ArrayLiteral, workers: Workers) -> Result<ArrayLiteral> {
    let n = matrices.dims()[matrices.dims().len() - 1];
    let mut values = load_array::<F>(matrices)?;
    for l in values.chunks_mut(n * n) {
        for i in 0..n {
            poll(workers)?;
            for j in 0..=i {
                let rest =
                    (0..j).fold(l[i * n + j], |rest, k| rest - l[i * n + k] * l[j * n + k].conj());
                l[i * n + j] = if j < i { rest / l[j * n + j] } else { F::real(rest.re().sqrt()) };
            }
            l[i * n..][i + 1..n].fill(F::default());
        }
        if !(0..n).all(|i| l[i * n + i].re() > 0.0) {
            let nan = F::real(f64::NAN) * F::real(f64::NAN);
            (0..n).for_each(|i| l[i * n..][..=i].fill(nan));
        }
    }
    store_array(matrices.element_type(), matrices.dims(), &values)
}

pub(super) fn triangular_solve(
    a: &ArrayLiteral,
    b: &ArrayLiteral,
    options: &TriangularSolve,
    workers: Workers,
) -> Result<ArrayLiteral> {
    if b.dims().contains(&0) {
        return Ok(b.clone());
    }
    // `x * op(a) = b` is `transpose(op(a)) * transpose(x) = transpose(b)`.
    let swap_a = (options.transpose_a != Transposition::None) == options.left_side;
    let (a, b) = (transposed_if(swap_a, a)?, transposed_if(!options.left_side, b)?);
    let options = TriangularSolve { lower: options.lower != swap_a, ..*options };
    let solve =
        if b.element_type().is_complex() { substitute::<Complex64> } else { substitute::<f64> };
    transposed_if(!options.left_side, &solve(&a, &b, &options, workers)?)
}

/// Solves `a * x = b`, or `conjugate(a) * x = b` for an adjoint.
fn substitute<F: Field>(
    a: &ArrayLiteral,
    b: &ArrayLiteral,
    options: &TriangularSolve,
    workers: Workers,
) -> Result<ArrayLiteral> {
    let &[.., n, columns] = b.dims() else { unreachable!("the verifier admits only matrices") };
    let (matrices, mut solutions) = (load_array::<F>(a)?, load_array::<F>(b)?);
    for (a, x) in matrices.chunks(n * n).zip(solutions.chunks_mut(n * columns)) {
        let entry = |i: usize, j: usize| match options.transpose_a {
            Transposition::Adjoint => a[i * n + j].conj(),
            _ => a[i * n + j],
        };
        for step in 0..n {
            poll(workers)?;
            let (i, known) =
                if options.lower { (step, 0..step) } else { (n - 1 - step, n - step..n) };
            for j in known {
                let scale = entry(i, j);
                for column in 0..columns {
                    x[i * columns + column] =
                        x[i * columns + column] - scale * x[j * columns + column];
                }
            }
            if !options.unit_diagonal {
                for value in x[i * columns..][..columns].chunks_mut(1) {
                    F::binary(BinaryOp::Divide, ElementType::F64, value, &[entry(i, i)]);
                }
            }
        }
    }
    store_array(b.element_type(), b.dims(), &solutions)
}
