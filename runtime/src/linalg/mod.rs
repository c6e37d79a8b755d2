//! Dense factorizations and solves with LAPACK's conventions, and a sparse product.
//!
//! Matrices are column-major, and a batch is one problem after another. HLO's own operations,
//! Cholesky and the triangular solve, need the feature `solvers`; the `linalg` feature adds the rest of LAPACK.
//!
//! A small matrix goes through plain loops, and a batch of them through `lanes`. A large one is
//! blocked: its algorithm works on `matrix` views, calls the kernels of `vector` and `product`,
//! and shares its work among a `team`.

#![cfg_attr(
    not(feature = "linalg"),
    allow(dead_code, reason = "LAPACK uses the rest of the kernels")
)]

/// Evaluates `$body` with `$n` as a constant for the smallest real matrices, so that loops unroll.
macro_rules! unrolled {
    ($scalar:ty, $n:ident => $body:expr) => {
        match if <$scalar>::IS_COMPLEX { 0 } else { $n } {
            2 => unrolled!(@ $n = 2, $body),
            3 => unrolled!(@ $n = 3, $body),
            4 => unrolled!(@ $n = 4, $body),
            5 => unrolled!(@ $n = 5, $body),
            6 => unrolled!(@ $n = 6, $body),
            7 => unrolled!(@ $n = 7, $body),
            8 => unrolled!(@ $n = 8, $body),
            _ => $body,
        }
    };
    (@ $n:ident = $size:literal, $body:expr) => {{
        let $n = $size;
        $body
    }};
}

mod cholesky;
mod gram;
mod lanes;
#[cfg(feature = "linalg")]
mod lapack;
mod matrix;
mod operation;
mod plan;
mod problem;
mod product;
mod scalar;
mod simd;
mod sparse;
mod team;
#[cfg(test)]
mod testing;
mod triangular;
mod vector;

pub use gram::Gram;
#[cfg(feature = "linalg")]
pub use lanes::sign_weight;
#[cfg(feature = "linalg")]
pub use lapack::Lapack;
pub use operation::{Buffer, Element, Operation, Signature};
pub use plan::{Plan, Precision};
pub use sparse::{SparseElement, SparseProduct};
pub use triangular::{Transpose, TriangularSolve};

/// The largest order at which plain loops beat blocked kernels and their set-up.
pub const SMALL: usize = 16;

/// The columns that Cholesky and LU factor at a time. Wider panels make faster products, and leave
/// more of the work to one thread.
fn panel_width(order: usize) -> usize {
    match order {
        ..=192 => 32,
        193..=448 => 64,
        449..=896 => 96,
        _ => 128,
    }
}
