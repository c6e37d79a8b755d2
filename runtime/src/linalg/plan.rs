//! A batch of dense problems, prepared once and run on raw buffers.

use num_complex::{Complex32, Complex64};

use super::problem::{Problem, Scratch};
use super::product::PACKING_BYTES;
use super::scalar::Scalar;
use super::team::Team;
use super::{Buffer, Element, Operation, Signature, cholesky, lanes};
use crate::features::only_with;
use crate::rows::{Rows, Shared};
use crate::{Interrupted, Workers};

/// A batch with less work, in cycles, is done before another thread could help.
const PARALLEL_COST: usize = 40_000;
/// A problem with more work keeps several threads busy by itself.
const LARGE_COST: usize = 4_000_000;

/// The element type of a problem.
#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub enum Precision {
    F32,
    F64,
    C64,
    C128,
}

impl Precision {
    pub fn is_complex(self) -> bool {
        matches!(self, Self::C64 | Self::C128)
    }

    /// The type of a buffer's elements, or `None` for `i32`.
    pub fn of(self, element: Element) -> Option<Self> {
        let single = matches!(self, Self::F32 | Self::C64);
        match element {
            Element::Same => Some(self),
            Element::Real => Some(if single { Self::F32 } else { Self::F64 }),
            Element::Complex => Some(if single { Self::C64 } else { Self::C128 }),
            Element::Index => None,
        }
    }

    fn bytes(self, buffer: &Buffer) -> Option<usize> {
        let element = match self.of(buffer.element) {
            None | Some(Self::F32) => 4usize,
            Some(Self::F64 | Self::C64) => 8,
            Some(Self::C128) => 16,
        };
        buffer.dimensions.iter().try_fold(element, |bytes, &size| bytes.checked_mul(size))
    }
}

/// A batch of problems of one operation and type.
#[derive(Debug)]
pub struct Plan {
    operation: Operation,
    batch: usize,
    /// The bytes that one problem takes of each operand, and then of each result.
    strides: Vec<usize>,
    /// For one group.
    workspace_bytes: usize,
    /// If the groups are shared among threads.
    shares: Option<Rows>,
    is_large: bool,
    reads_rows: bool,
    solve: Solve,
    /// How many problems are solved together, a matrix to a lane, or 1.
    group: usize,
    solve_group: Option<lanes::Solve>,
}

type Solve = fn(&Operation, &mut Problem);

impl Plan {
    /// Returns `None` if a problem is too large: LAPACK's indices have 32 bits.
    pub fn new(operation: Operation, precision: Precision, batch: usize) -> Option<Self> {
        only_with!(HAS_SOLVERS);
        let Signature { operands, results } = operation.signature(precision.is_complex());
        let buffers = || operands.iter().chain(&results);
        if buffers().flat_map(|buffer| &buffer.dimensions).any(|&size| i32::try_from(size).is_err())
        {
            return None;
        }
        let strides: Vec<_> = buffers().map(|b| precision.bytes(b)).collect::<Option<_>>()?;
        // No machine holds more, and below this the sums of a few such sizes cannot overflow.
        if strides.iter().any(|&bytes| bytes > usize::MAX >> 8) {
            return None;
        }
        let has_work = strides[operands.len()..].iter().any(|&bytes| bytes > 0);
        let batch = if has_work { batch } else { 0 };
        let (mut workspace_bytes, solve): (_, Solve) = match precision {
            Precision::F32 => (workspace_bytes::<f32>(&operation), widest_solve::<f32>()),
            Precision::F64 => (workspace_bytes::<f64>(&operation), widest_solve::<f64>()),
            Precision::C64 => (workspace_bytes::<Complex32>(&operation), solve::<Complex32>),
            Precision::C128 => (workspace_bytes::<Complex64>(&operation), solve::<Complex64>),
        };
        let (mut group, mut solve_group) = (1, None);
        if let Some(plan) = lanes::plan(&operation, precision, batch) {
            (group, solve_group) = (plan.lanes, Some(plan.solve));
            workspace_bytes = workspace_bytes.max(plan.workspace_bytes);
        }
        let workspace_bytes = if batch == 0 { 0 } else { workspace_bytes };
        let order = buffers().flat_map(|buffer| &buffer.dimensions).max().map_or(0, |&size| size);
        let cost = (strides.iter().sum::<usize>() / 32).saturating_mul(order).saturating_add(100);
        let cost =
            cost.saturating_mul(group.div_ceil(4) * if operation.is_iterative() { 8 } else { 1 });
        let groups = batch.div_ceil(group);
        let shares = (groups > 1 && cost.saturating_mul(groups) >= PARALLEL_COST)
            .then(|| Rows::new(groups, cost, workspace_bytes + PACKING_BYTES));
        let is_large = cost >= LARGE_COST;
        Some(Self {
            operation,
            batch,
            strides,
            workspace_bytes,
            shares,
            is_large,
            reads_rows: false,
            solve,
            group,
            solve_group,
        })
    }

    /// Takes the first operand as row-major. Returns `None` unless [`Operation::reads_rows`].
    pub fn reading_rows(self) -> Option<Self> {
        self.operation.reads_rows().then_some(Self { reads_rows: true, ..self })
    }

    /// What each problem of the batch is.
    pub fn operation(&self) -> Operation {
        self.operation
    }

    /// The operand, if any, whose buffer may also be that of the first result. That spares a copy.
    pub fn overwritable_operand(&self) -> Option<usize> {
        self.operation.overwritable_operand().filter(|_| !self.reads_rows)
    }

    /// The size of the workspace, which needs no alignment.
    pub fn workspace_bytes(&self) -> usize {
        let alone = if self.shares.is_none() || self.is_large { self.workspace_bytes } else { 0 };
        alone.max(self.shares.map_or(0, |shares| shares.workspace_bytes()))
    }

    /// Solves every problem, and unless it is cancelled writes every byte of the results.
    ///
    /// # Safety
    /// `buffers` holds the operands and then the results of [`Operation::signature`], each valid
    /// for the whole batch and aligned for its elements. The operands are initialized. `workspace`
    /// is valid for [`Self::workspace_bytes`]. The results and the workspace overlap nothing, except
    /// as [`Self::overwritable_operand`] allows.
    #[inline]
    pub unsafe fn run(
        &self,
        buffers: &[*mut u8],
        workspace: *mut u8,
        workers: &Workers,
    ) -> Result<(), Interrupted> {
        only_with!(HAS_SOLVERS);
        if let Some(shares) = &self.shares
            && !(self.is_large && self.batch < workers.threads())
        {
            // SAFETY: the caller's promise.
            return unsafe { self.run_shared(shares, buffers, workspace, workers) };
        }
        let (team, mut first) = (Team::new(*workers, None), 0);
        while first < self.batch {
            // SAFETY: the caller's promise.
            unsafe { self.run_group(first, buffers, workspace, &team) };
            first += self.group;
        }
        workers.check()
    }

    #[inline(never)]
    unsafe fn run_shared(
        &self,
        shares: &Rows,
        buffers: &[*mut u8],
        workspace: *mut u8,
        workers: &Workers,
    ) -> Result<(), Interrupted> {
        let buffers = Shared::new(buffers);
        // SAFETY: the contract is that of `run`. Each problem has scratch of its own, which it aligns
        // for itself, and writes only its own share of the results.
        unsafe {
            shares.run(workspace, workers, |index, scratch| {
                let (packing, scratch) = scratch.split_at_mut(PACKING_BYTES);
                let team = Team::new(Workers::serial(workers.cancellation()), Some(packing));
                self.run_group(index * self.group, buffers.get(), scratch.as_mut_ptr(), &team)
            })
        }
    }

    #[inline(always)]
    unsafe fn run_group(&self, first: usize, buffers: &[*mut u8], workspace: *mut u8, team: &Team) {
        // SAFETY: the contract is that of `run`, and one `Problem` lives at a time.
        let problem = |index: usize| unsafe {
            Problem::new(
                buffers,
                &self.strides,
                index,
                self.reads_rows,
                Scratch::new(workspace, self.workspace_bytes),
                team,
            )
        };
        let Some(solve_group) = self.solve_group else {
            return (self.solve)(&self.operation, &mut problem(first));
        };
        let count = self.group.min(self.batch - first);
        // SAFETY: the batch has that many problems from `first` on.
        let unsolved =
            solve_group(&self.operation, &mut unsafe { lanes::Group::new(problem(first), count) });
        for lane in (0..count).filter(|lane| unsolved >> lane & 1 != 0) {
            (self.solve)(&self.operation, &mut problem(first + lane));
        }
    }
}

fn workspace_bytes<T: Scalar>(operation: &Operation) -> usize {
    match *operation {
        Operation::TriangularSolve(_) | Operation::Cholesky { .. } => 0,
        Operation::Gram(gram) => Scratch::measure(|scratch| gram.work::<T>(scratch)),
        #[cfg(feature = "linalg")]
        Operation::Lapack(routine) => routine.workspace_bytes::<T>(),
    }
}

/// [`solve`], with the plain loops of small matrices in the widest vectors that they can fill. No
/// multiplication is fused, so the bits are the same.
fn widest_solve<T: Scalar>() -> Solve {
    #[cfg(target_arch = "x86_64")]
    if is_x86_feature_detected!("avx2") {
        #[target_feature(enable = "avx2")]
        fn with_avx2<T: Scalar>(operation: &Operation, problem: &mut Problem) {
            solve::<T>(operation, problem);
        }
        // SAFETY: the processor has AVX2.
        return |operation, problem| unsafe { with_avx2::<T>(operation, problem) };
    }
    solve::<T>
}

#[inline(always)]
fn solve<T: Scalar>(operation: &Operation, problem: &mut Problem) {
    match *operation {
        Operation::Gram(gram) => gram.solve::<T>(problem),
        Operation::TriangularSolve(solve) => solve.solve::<T>(problem),
        Operation::Cholesky { n, lower } => cholesky::factor_or_nan::<T>(problem, n, lower),
        #[cfg(feature = "linalg")]
        Operation::Lapack(ref routine) => routine.solve::<T>(problem),
    }
}
