//! What can be computed, and the buffers that each operation reads and writes.

#[cfg(feature = "linalg")]
use super::Lapack;
use super::{Gram, TriangularSolve};

/// One dense problem, with its sizes.
#[derive(Clone, Copy, Debug, serde::Serialize, serde::Deserialize)]
pub enum Operation {
    /// `trsm`: `(a, b) -> x`.
    TriangularSolve(TriangularSolve),
    /// HLO's Cholesky: `a -> factor`. The other triangle is zero, and the factor of a matrix that
    /// is not positive definite is NaN.
    Cholesky { n: usize, lower: bool },
    /// `(a, a) -> a aᵀ`.
    Gram(Gram),
    /// The rest of LAPACK.
    #[cfg(feature = "linalg")]
    Lapack(Lapack),
}

/// The element type of a buffer, relative to the type of the problem.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Element {
    /// The type of the problem.
    Same,
    /// The real type of the same precision.
    Real,
    /// The complex type of the same precision.
    Complex,
    /// `i32`.
    Index,
}

/// One operand or result of one problem: a scalar, a vector or a column-major matrix.
#[derive(Clone, Debug)]
pub struct Buffer {
    pub element: Element,
    pub dimensions: Vec<usize>,
}

impl Buffer {
    pub(super) fn new(element: Element, dimensions: &[usize]) -> Self {
        Self { element, dimensions: dimensions.to_vec() }
    }

    pub(super) fn matrix(rows: usize, columns: usize) -> Self {
        Self::new(Element::Same, &[rows, columns])
    }
}

/// The buffers of one problem.
#[derive(Clone, Debug)]
pub struct Signature {
    pub operands: Vec<Buffer>,
    pub results: Vec<Buffer>,
}

impl Operation {
    /// Whether its matrix may be row-major, with [`Plan::reading_rows`](super::Plan::reading_rows).
    pub fn reads_rows(&self) -> bool {
        match *self {
            #[cfg(feature = "linalg")]
            Self::Lapack(routine) => match routine {
                Lapack::Potrf { n, .. } | Lapack::Syevd { n, .. } => n > super::SMALL,
                Lapack::Getrf { m, n } | Lapack::Geqrf { m, n } | Lapack::Gesdd { m, n, .. } => {
                    m.max(n) > super::SMALL
                }
                _ => false,
            },
            _ => false,
        }
    }

    /// The column-major operand, if any, whose buffer may also be the first result's. The routine starts by
    /// copying it there, or has read all of it before it writes there.
    pub(super) fn overwritable_operand(&self) -> Option<usize> {
        let (operand, order) = match *self {
            Self::TriangularSolve(solve) => (1, solve.order()),
            Self::Cholesky { n, .. } => (0, n),
            Self::Gram(_) => return None,
            #[cfg(feature = "linalg")]
            Self::Lapack(routine) => match routine {
                Lapack::Potrf { n, .. } | Lapack::Gehrd { n, .. } | Lapack::Syevd { n, .. } => {
                    (0, n)
                }
                Lapack::Getrf { m, n } | Lapack::Geqrf { m, n } | Lapack::Geqp3 { m, n } => {
                    (0, m.max(n))
                }
                Lapack::Gesdd { m, n, .. } if m >= n => (0, m),
                _ => return None,
            },
        };
        // A lane that meets a rare case reads its operand again.
        (order > super::SMALL).then_some(operand)
    }

    /// Whether it finds eigenvalues or singular values, which takes several times the work of the rest.
    pub(super) fn is_iterative(&self) -> bool {
        match self {
            #[cfg(feature = "linalg")]
            Self::Lapack(
                Lapack::Syevd { .. }
                | Lapack::Gesdd { .. }
                | Lapack::Geev { .. }
                | Lapack::Gees { .. },
            ) => true,
            _ => false,
        }
    }

    /// The buffers of one problem. `complex` says whether its type is.
    #[cfg_attr(not(feature = "linalg"), expect(unused_variables))]
    pub fn signature(&self, complex: bool) -> Signature {
        match *self {
            Self::TriangularSolve(solve) => {
                let a = Buffer::matrix(solve.order(), solve.order());
                let b = Buffer::matrix(solve.rows, solve.columns);
                Signature { operands: vec![a, b.clone()], results: vec![b] }
            }
            Self::Gram(gram) => {
                let a = Buffer::matrix(gram.shape().0, gram.shape().1);
                Signature { operands: vec![a; 2], results: vec![Buffer::matrix(gram.n, gram.n)] }
            }
            Self::Cholesky { n, .. } => {
                let a = Buffer::matrix(n, n);
                Signature { operands: vec![a.clone()], results: vec![a] }
            }
            #[cfg(feature = "linalg")]
            Self::Lapack(routine) => routine.signature(complex),
        }
    }
}
