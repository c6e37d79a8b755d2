//! The self-adjoint eigendecomposition and the SVD (`syevd`, `gesdd`, `gesvd`).
//!
//! Both take three steps: reflect the matrix to a real tridiagonal or bidiagonal one, diagonalize
//! that, and reflect its vectors back. `faer` does the first and the last. Its own middle step is
//! not used: it is wrong on clustered singular values, and fails to converge on some graded matrices.

mod basis;
mod divide;
mod iteration;
mod secular;
mod self_adjoint;
mod singular;

use faer::MatMut;
pub(super) use self_adjoint::{syevd, syevd_workspace};
pub(super) use singular::{gesdd, gesdd_workspace};

use super::vector::{modulus, scaled};
use super::wide::{Wide, Widen};

/// An element that counts for nothing in a matrix whose largest is near 1. Products of four larger
/// ones do not underflow, which would stall an iteration.
const NEGLIGIBLE: f64 = 1e-70;

/// `x` over its modulus. Dividing such factors out of rows and columns makes a band real.
fn phase<W: Wide>(x: W) -> W {
    let size = modulus(x);
    if size < f64::MIN_POSITIVE { W::one() } else { x.over_real(size) }
}

/// Writes the square matrix `real`, with each row times its phase, to the corner of `vectors`.
fn restore_phases<W: Wide>(mut vectors: MatMut<'_, W>, real: &[f64], phases: &[W]) {
    for (j, column) in real.chunks_exact(phases.len()).enumerate() {
        for (i, (&x, &phase)) in column.iter().zip(phases).enumerate() {
            vectors[(i, j)] = scaled(phase, x);
        }
    }
}

fn narrow_values<T: Widen>(narrow: &mut [T::Part], wide: &[f64], scale: f64) {
    for (narrow, wide) in narrow.iter_mut().zip(wide) {
        *narrow = T::narrow_part(wide * scale);
    }
}
