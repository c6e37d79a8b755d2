//! Batches of small matrices, a matrix to a lane.
//!
//! A group of as many problems as a vector has lanes is transposed, so that each element of a matrix is
//! one vector. The algorithms are then scalar ones on vectors, with selects in place of branches. They
//! leave out the rare cases, such as a zero pivot or a NaN: they return the lanes that met one, and those
//! problems are solved again alone.

mod element;
mod elimination;
#[cfg(feature = "linalg")]
mod householder;
#[cfg(feature = "linalg")]
mod jacobi;

#[cfg(feature = "linalg")]
pub use jacobi::sign_weight;

use num_complex::{Complex32, Complex64};

use self::element::Element;
#[cfg(feature = "linalg")]
use super::Lapack;
use super::matrix::{Matrix, cells, transpose};
use super::problem::{Problem, Scratch};
use super::scalar::{Real, Scalar};
use super::simd::{Simd, VECTOR_BYTES, kernel, lanes};
use super::{Operation, Precision, SMALL};

/// The fewest problems for which a group is faster than each alone.
const LEAST_BATCH: usize = 4;
/// Up to this order, Jacobi's methods are faster even for one real matrix.
const MAX_LONE_ORDER: usize = 4;
/// Jacobi's methods do several times the arithmetic of the usual ones, and past this order gain nothing.
pub(super) const MAX_SPECTRAL_ORDER: usize = 16;
/// The most matrices that an algorithm holds.
const MATRICES: usize = 4;

/// Solves a group, and returns a bit for each lane that it could not.
pub(super) type Solve = fn(&Operation, &mut Group) -> u32;

pub(super) struct Plan {
    pub lanes: usize,
    pub workspace_bytes: usize,
    pub solve: Solve,
}

/// With few lanes and dear rotations, `c128` stops gaining sooner.
#[cfg(feature = "linalg")]
fn most_spectral_order(precision: Precision) -> usize {
    if precision == Precision::C128 { 12 } else { MAX_SPECTRAL_ORDER }
}

/// `None` if the problems are better solved one by one.
pub(super) fn plan(operation: &Operation, precision: Precision, batch: usize) -> Option<Plan> {
    let (rows, columns, most) = match *operation {
        Operation::TriangularSolve(solve) => (solve.rows, solve.columns, SMALL),
        Operation::Cholesky { n, .. } => (n, n, SMALL),
        Operation::Gram(_) => return None,
        #[cfg(feature = "linalg")]
        Operation::Lapack(routine) => match routine {
            Lapack::Potrf { n, .. } => (n, n, SMALL),
            Lapack::Getrf { m, n } | Lapack::Geqrf { m, n } | Lapack::Orgqr { m, n, .. } => {
                (m, n, SMALL)
            }
            Lapack::Syevd { n, .. } => (n, n, most_spectral_order(precision)),
            Lapack::Gesdd { m, n, .. } => (m, n, most_spectral_order(precision)),
            _ => return None,
        },
    };
    let order = rows.max(columns);
    let is_worthwhile = batch >= LEAST_BATCH
        || operation.is_iterative() && order <= MAX_LONE_ORDER && !precision.is_complex();
    if !is_worthwhile || rows.min(columns) == 0 || order > most {
        return None;
    }
    let (lanes, solve): (_, Solve) = match precision {
        Precision::F32 => (lanes::<f32>(), solve::<f32>),
        Precision::F64 => (lanes::<f64>(), solve::<f64>),
        Precision::C64 => (lanes::<f32>(), solve::<Complex32>),
        Precision::C128 => (lanes::<f64>(), solve::<Complex64>),
    };
    let element_bytes = VECTOR_BYTES * if precision.is_complex() { 2 } else { 1 };
    let workspace_bytes = Scratch::measure(|scratch| {
        [(); MATRICES].map(|()| scratch.slice::<u8>(order * order * element_bytes))
    });
    Some(Plan { lanes, workspace_bytes, solve })
}

kernel! {
    fn solve<T: Scalar, V>(operation: &Operation, group: &mut Group) -> u32 {
        if const { T::IS_COMPLEX } {
            solve_in::<T::Part, V, 2>(operation, group)
        } else {
            solve_in::<T::Part, V, 1>(operation, group)
        }
    }
}

/// Here and in the algorithms, `P` is the number of parts of an [`Element`].
#[inline(always)]
fn solve_in<R: Real, V: Simd<Real = R>, const P: usize>(
    operation: &Operation,
    group: &mut Group,
) -> u32 {
    match *operation {
        Operation::Gram(_) => unreachable!("`plan` does not take it"),
        Operation::TriangularSolve(solve) => elimination::trsm::<R, V, P>(group, solve),
        Operation::Cholesky { n, lower } => elimination::cholesky::<R, V, P>(group, n, lower, true),
        #[cfg(feature = "linalg")]
        Operation::Lapack(routine) => {
            let unsolved = match routine {
                Lapack::Geqrf { m, n } => return householder::geqrf::<R, V, P>(group, m, n),
                Lapack::Orgqr { m, n, k } => return householder::orgqr::<R, V, P>(group, m, n, k),
                Lapack::Potrf { n, lower } => {
                    elimination::cholesky::<R, V, P>(group, n, lower, false)
                }
                Lapack::Getrf { m, n } => elimination::getrf::<R, V, P>(group, m, n),
                Lapack::Syevd { n, lower, vectors } => {
                    jacobi::syevd::<R, V, P>(group, n, lower, vectors)
                }
                Lapack::Gesdd { m, n, full, vectors } => {
                    jacobi::gesdd::<R, V, P>(group, m, n, full, vectors)
                }
                _ => unreachable!("`plan` takes no others"),
            };
            // This is `info`.
            group.results::<i32>().fill(0);
            unsolved
        }
    }
}

/// Consecutive problems. As with one, each buffer is taken once and in order.
pub(super) struct Group<'a> {
    first: Problem<'a>,
    count: usize,
}

impl<'a> Group<'a> {
    /// # Safety
    /// What [`Problem::new`] was promised holds for `count` problems from `first` on, at most one for
    /// each lane.
    pub unsafe fn new(first: Problem<'a>, count: usize) -> Self {
        Self { first, count }
    }

    /// Scratch for `length` elements of each problem.
    #[inline(always)]
    fn scratch<E: bytemuck::Pod>(&mut self, length: usize) -> &'a mut [E] {
        self.first.scratch.slice(length)
    }

    /// Copies the next operand to scratch. Spare lanes repeat the first.
    fn load<R: Real, E: bytemuck::Pod>(&mut self) -> &'a mut [E] {
        let (start, length) = self.first.advance::<R>();
        // SAFETY: the operands of the problems follow each other, and are only read.
        let operands = unsafe { Matrix::from_raw(start, length, self.count, length) };
        let elements = self.scratch::<E>(length * VECTOR_BYTES / size_of::<E>());
        let by_lanes = Matrix::new(cells(bytemuck::cast_slice_mut(elements)), lanes::<R>(), length);
        transpose(by_lanes.block(..self.count, ..), operands);
        for lane in self.count..lanes::<R>() {
            (0..length).for_each(|j| by_lanes.set(lane, j, by_lanes.at(0, j)));
        }
        elements
    }

    /// The next result of all problems.
    fn results<T: bytemuck::Pod>(&mut self) -> &'a mut [T] {
        let (start, length) = self.first.advance();
        // SAFETY: the results of the problems follow each other, and `advance` hands them out once.
        unsafe { std::slice::from_raw_parts_mut(start, length * self.count) }
    }

    /// Writes the next result.
    fn store<R: Real, E: bytemuck::Pod>(&mut self, elements: &mut [E]) {
        let length = size_of_val(elements) / VECTOR_BYTES;
        let by_lanes = Matrix::new(cells(bytemuck::cast_slice_mut(elements)), lanes::<R>(), length);
        transpose(
            Matrix::<R>::new(cells(self.results()), length, self.count),
            by_lanes.block(..self.count, ..),
        );
    }
}

#[inline(always)]
fn constant<R: Real, V: Simd<Real = R>>(value: f64) -> V {
    V::splat(R::from_double(value))
}
