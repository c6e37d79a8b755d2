//! The LAPACK routines that JAX calls, with the operands and results of jaxlib's wrappers.

mod balance;
mod eigen;
mod householder;
mod lu;
mod qr;
mod reduction;
mod schur;
mod spectral;
#[cfg(test)]
mod tests;
mod tridiagonal;
mod vector;
mod wide;

pub(super) use wide::Widen;

use super::plan::{Problem, scratch_bytes};
use super::{Buffer, Element, Signature, cholesky};

/// A LAPACK routine on an `m` by `n` matrix, or on a square one of order `n`.
///
/// Pivots count from 1. Eigenvalues of a real matrix come as two vectors, `(re, im)`.
#[derive(Clone, Copy, Debug)]
pub enum Lapack {
    /// `a -> (lu, pivots, info)`.
    Getrf { m: usize, n: usize },
    /// `a -> (factor, info)`.
    Potrf { n: usize, lower: bool },
    /// `a -> (reflectors and r, taus)`.
    Geqrf { m: usize, n: usize },
    /// `(a, fixed columns) -> (reflectors and r, columns, taus)`.
    Geqp3 { m: usize, n: usize },
    /// `(reflectors, taus[k]) -> q`, where `k <= n <= m`.
    Orgqr { m: usize, n: usize, k: usize },
    /// `(reflectors, taus[k], c[m, n]) -> op(q) c` or `c op(q)`. The reflectors are `stored`
    /// columns as long as the order of `q`, and `k` is at most either.
    Ormqr { m: usize, n: usize, stored: usize, k: usize, left: bool, adjoint: bool },
    /// `a -> (reflectors and h, taus, info)`, reducing rows and columns `low..high`, within `0..n`.
    Gehrd { n: usize, low: usize, high: usize },
    /// `a -> (reflectors and t, diagonal, off-diagonal, taus, info)`.
    Sytrd { n: usize, lower: bool },
    /// `a -> (vectors, values, info)`.
    Syevd { n: usize, lower: bool, vectors: bool },
    /// `a -> (a, values, u, vᴴ, info)`, for both `gesdd` and `gesvd`.
    Gesdd { m: usize, n: usize, full: bool, vectors: bool },
    /// `a -> (values, left vectors, right vectors, info)`.
    Geev { n: usize, left: bool, right: bool },
    /// `a -> (t, vectors, values, 0, info)`, unsorted.
    Gees { n: usize, vectors: bool },
    /// `(below, diagonal, above, b) -> (the three diagonals of u, x, info)`. Each diagonal has `n`
    /// elements: the first of `below` and the last of `above` are ignored.
    Gtsv { n: usize, columns: usize },
    /// `(below, diagonal, above, b) -> x`, nudging pivots that would overflow.
    PerturbedGtsv { n: usize, columns: usize },
}

impl Lapack {
    /// Whether the sizes obey the inequalities that the routine states.
    pub fn is_consistent(&self) -> bool {
        match *self {
            Self::Orgqr { m, n, k } => k <= n && n <= m,
            Self::Ormqr { m, n, stored, k, left, .. } => k <= stored.min(if left { m } else { n }),
            Self::Gehrd { n, low, high } => low <= high && high <= n,
            _ => true,
        }
    }

    pub(super) fn signature(&self, complex: bool) -> Signature {
        let matrix = Buffer::matrix;
        let vector = |n| Buffer::new(Element::Same, &[n]);
        let reals = |n| Buffer::new(Element::Real, &[n]);
        let indices = |n| Buffer::new(Element::Index, &[n]);
        let info = || Buffer::new(Element::Index, &[]);
        let eigenvalues = |n| vec![vector(n); if complex { 1 } else { 2 }];
        let system = |n, columns| vec![vector(n), vector(n), vector(n), matrix(n, columns)];
        let (operands, results) = match *self {
            Self::Getrf { m, n } => {
                (vec![matrix(m, n)], vec![matrix(m, n), indices(m.min(n)), info()])
            }
            Self::Potrf { n, .. } => (vec![matrix(n, n)], vec![matrix(n, n), info()]),
            Self::Geqrf { m, n } => (vec![matrix(m, n)], vec![matrix(m, n), vector(m.min(n))]),
            Self::Geqp3 { m, n } => {
                (vec![matrix(m, n), indices(n)], vec![matrix(m, n), indices(n), vector(m.min(n))])
            }
            Self::Orgqr { m, n, k } => (vec![matrix(m, n), vector(k)], vec![matrix(m, n)]),
            Self::Ormqr { m, n, stored, k, left, .. } => {
                let reflectors = matrix(if left { m } else { n }, stored);
                (vec![reflectors, vector(k), matrix(m, n)], vec![matrix(m, n)])
            }
            Self::Gehrd { n, .. } => {
                (vec![matrix(n, n)], vec![matrix(n, n), vector(n.saturating_sub(1)), info()])
            }
            Self::Sytrd { n, .. } => {
                let k = n.saturating_sub(1);
                (vec![matrix(n, n)], vec![matrix(n, n), reals(n), reals(k), vector(k), info()])
            }
            Self::Syevd { n, .. } => (vec![matrix(n, n)], vec![matrix(n, n), reals(n), info()]),
            Self::Gesdd { m, n, full, .. } => {
                let k = m.min(n);
                let (u, vt) =
                    if full { (matrix(m, m), matrix(n, n)) } else { (matrix(m, k), matrix(k, n)) };
                (vec![matrix(m, n)], vec![matrix(m, n), reals(k), u, vt, info()])
            }
            Self::Geev { n, .. } => {
                let vectors = vec![Buffer::new(Element::Complex, &[n, n]); 2];
                (vec![matrix(n, n)], [eigenvalues(n), vectors, vec![info()]].concat())
            }
            Self::Gees { n, .. } => {
                let results = [vec![matrix(n, n); 2], eigenvalues(n), vec![info(); 2]];
                (vec![matrix(n, n)], results.concat())
            }
            Self::Gtsv { n, columns } => {
                (system(n, columns), [system(n, columns), vec![info()]].concat())
            }
            Self::PerturbedGtsv { n, columns } => (system(n, columns), vec![matrix(n, columns)]),
        };
        Signature { operands, results }
    }

    pub(super) fn workspace_bytes<T: Widen>(&self) -> usize {
        match *self {
            Self::Getrf { .. } | Self::Geqp3 { .. } | Self::Gtsv { .. } => 0,
            Self::Potrf { n, .. } => cholesky::workspace_bytes::<T>(n),
            Self::Geqrf { m, n } => scratch_bytes::<T>(&[qr::work_length(m, n, m.min(n))]),
            Self::Orgqr { m, n, k } => scratch_bytes::<T>(&[qr::work_length(m, n, k)]),
            Self::Ormqr { m, n, k, left: true, .. } => {
                scratch_bytes::<T>(&[qr::work_length(m, n, k)])
            }
            Self::Ormqr { m, .. } => scratch_bytes::<T>(&[m]),
            Self::Gehrd { n, .. } | Self::Sytrd { n, .. } => scratch_bytes::<T>(&[n]),
            Self::Syevd { n, vectors, .. } => spectral::syevd_workspace::<T::Wide>(n, vectors),
            Self::Gesdd { m, n, full, vectors } => {
                spectral::gesdd_workspace::<T::Wide>(m, n, full, vectors)
            }
            Self::Geev { n, .. } => eigen::geev_workspace::<T::Wide>(n),
            Self::Gees { n, .. } => eigen::gees_workspace::<T::Wide>(n),
            Self::PerturbedGtsv { n, .. } => scratch_bytes::<T>(&[n; 3]),
        }
    }

    /// The factorizations that loops of small problems use come first, to keep their path short.
    #[inline(always)]
    pub(super) fn solve<T: Widen>(&self, problem: &mut Problem) {
        let a = problem.operand::<T>();
        let info = match *self {
            Self::Getrf { m, n } => lu::factor(problem.result_from(a), m, n, problem.result()),
            Self::Potrf { n, lower } => {
                cholesky::factor(problem.result_from(a), n, lower, problem.workspace)
            }
            _ => return self.solve_rest(a, problem),
        };
        problem.set_info(info);
    }

    #[inline(never)]
    fn solve_rest<T: Widen>(&self, a: &[T], problem: &mut Problem) {
        match *self {
            Self::Getrf { .. } | Self::Potrf { .. } => unreachable!("`solve` has handled these"),
            Self::Geqrf { m, n } => {
                let work = problem.scratch(qr::work_length(m, n, m.min(n)));
                qr::factor(problem.result_from(a), m, problem.result(), work);
            }
            Self::Geqp3 { m, .. } => {
                let fixed = problem.operand();
                let a = problem.result_from(a);
                qr::factor_with_pivoting(a, m, fixed, problem.result(), problem.result());
            }
            Self::Orgqr { m, n, k } => {
                let (taus, work) = (problem.operand(), problem.scratch(qr::work_length(m, n, k)));
                qr::form_q(a, m, taus, problem.result(), work);
            }
            Self::Ormqr { m, n, k, left, adjoint, .. } => {
                let (taus, c) = (problem.operand(), problem.operand());
                let c = problem.result_from(c);
                if left {
                    let work = problem.scratch(qr::work_length(m, n, k));
                    qr::multiply_on_the_left(a, m, taus, adjoint, c, work);
                } else {
                    qr::multiply_on_the_right(a, n, taus, adjoint, c, problem.scratch(m));
                }
            }
            Self::Gehrd { n, low, high } => {
                let (a, taus) = (problem.result_from(a), problem.result());
                reduction::hessenberg(a, n, low..high, taus, problem.scratch(n));
                problem.set_info(0);
            }
            Self::Sytrd { n, lower } => {
                let (a, work) = (problem.result_from(a), problem.scratch(n));
                let (diagonal, off, taus) = (problem.result(), problem.result(), problem.result());
                reduction::tridiagonal(a, lower, diagonal, off, taus, work);
                problem.set_info(0);
            }
            Self::Syevd { n, lower, vectors } => spectral::syevd(a, n, lower, vectors, problem),
            Self::Gesdd { m, n, vectors, .. } => spectral::gesdd(a, m, n, vectors, problem),
            Self::Geev { n, left, right } => eigen::geev(a, n, left, right, problem),
            Self::Gees { n, vectors } => eigen::gees(a, n, vectors, problem),
            Self::Gtsv { .. } => tridiagonal::gtsv(a, problem),
            Self::PerturbedGtsv { .. } => tridiagonal::perturbed_gtsv(a, problem),
        }
    }
}
