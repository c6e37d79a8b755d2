//! The instructions that generated code hands to precompiled Rust.

mod collective;
mod convolution;
mod custom_call;
mod dot;
mod feeds;
mod fft;
mod linalg;
mod scan;
mod sort;
#[cfg(test)]
mod tests;
mod top_k;

use std::ops::Range;

use hlojit_runtime::{Cancellation, ContractionRows, InstructionSet, Prepacking};

pub(crate) use self::fft::fft_table_bytes;
use crate::context::{CustomCalls, RunContext};
use crate::error::Result;
use crate::hlo::{Computation, ComputationId, HloModule, Instruction, Op};
use crate::passes::{is_library_dot, library_scan};
use crate::plan::Fixed;
use crate::shape::ArrayShape;

/// A sort's comparator as native code: whether the element at position `left` goes before the one
/// at `right`. `operands` has a pointer for each array being sorted, and positions count elements.
pub(crate) type Comparator =
    unsafe extern "C" fn(operands: *const *const u8, left: usize, right: usize) -> i32;

/// What a routine is given each time that it runs.
pub(crate) struct Invocation<'a> {
    /// The arrays of the operands and then of the result, depth first, tokens skipped.
    pub(crate) buffers: &'a [*mut u8],
    /// [`Routine::workspace_bytes`] of uninitialized memory, aligned to 64 bytes.
    pub(crate) workspace: *mut u8,
    /// The code of [`Routine::comparator`].
    pub(crate) comparator: Option<Comparator>,
    pub(crate) context: &'a RunContext<'a>,
}

/// One instruction's work, prepared at compile time.
pub(crate) trait Routine: Send + Sync {
    fn workspace_bytes(&self) -> usize {
        0
    }

    /// A computation that the routine needs compiled.
    fn comparator(&self) -> Option<ComputationId> {
        None
    }

    /// A routine that must run first, on one operand, and whose result is a further operand.
    fn packer(&self) -> Option<(Box<dyn Routine>, Prepacking)> {
        None
    }

    /// The rows that [`Self::run_rows`] takes.
    fn rows(&self) -> Option<ContractionRows> {
        None
    }

    /// Writes some rows of the result, on this thread.
    ///
    /// # Safety
    ///
    /// That of [`Self::run`], for the elements that these rows touch.
    unsafe fn run_rows(&self, _buffers: &[*mut u8], _rows: Range<usize>, _flag: &Cancellation) {
        unreachable!("the routine has no rows");
    }

    /// Writes every element of the result.
    ///
    /// # Safety
    ///
    /// The buffers must be dense and element-aligned, and have the shapes of the instruction that
    /// the routine was made for. The result and the workspace must overlap nothing else.
    unsafe fn run(&self, invocation: &Invocation<'_>) -> Result<()>;
}

/// The routine for an instruction of an optimized module, or `None` if kernels must compute it.
pub(crate) fn select(
    module: &HloModule,
    computation: &Computation,
    instruction: &Instruction,
    fixed: &[Fixed<'_>; 2],
    isa: InstructionSet,
    custom_calls: &CustomCalls,
) -> Result<Option<Box<dyn Routine>>> {
    let shapes = || instruction.operands.iter().map(|&operand| &computation[operand].shape);
    let operand = |index: usize| computation[instruction.operands[index]].array();
    let binary = || [operand(0), operand(1), instruction.array()];
    Ok(Some(match &instruction.op {
        Op::Dot(numbers) if is_library_dot(computation, instruction) => {
            Box::new(dot::Product::new(numbers, binary(), isa, fixed)?)
        }
        Op::Convolution(attributes) => Box::new(convolution::plan(attributes, binary(), isa)?),
        Op::Fft { fft_type, lengths } => {
            fft::plan(*fft_type, lengths, operand(0), instruction.array())?
        }
        &Op::Sort { dimension, comparator, .. } => {
            let operands: Vec<_> =
                instruction.operands.iter().map(|&id| &computation[id]).collect();
            Box::new(sort::plan(module, comparator, dimension, &operands)?)
        }
        Op::ReduceWindow { .. } => {
            return Ok(library_scan(module, instruction).map(|scan| Box::new(scan) as _));
        }
        &Op::TopK { k, largest } => Box::new(top_k::plan(k, largest, operand(0), isa)?),
        &Op::Cholesky { lower } => Box::new(linalg::cholesky(lower, instruction.array())?),
        Op::TriangularSolve(solve) => {
            Box::new(linalg::triangular_solve(solve, instruction.array())?)
        }
        Op::CustomCall(call) => {
            let operands: Vec<_> = shapes().collect();
            Box::new(custom_calls.resolve(call, &operands, &instruction.shape)?)
        }
        Op::Collective(attributes) => {
            let operands: Vec<_> = shapes().collect();
            Box::new(collective::Transfer::new(module, attributes, &operands, &instruction.shape)?)
        }
        Op::Infeed => {
            let data = instruction.shape.subshape(&[0]).expect("it gives data and a token");
            Box::new(feeds::Infeed(data.clone()))
        }
        Op::Outfeed => Box::new(feeds::Outfeed(computation[instruction.operands[0]].shape.clone())),
        &Op::RngGetAndUpdateState { delta } => Box::new(feeds::NextRngState(delta)),
        Op::ReplicaId => Box::new(collective::DeviceId::Replica),
        Op::PartitionId => Box::new(collective::DeviceId::Partition),
        _ => return Ok(None),
    }))
}

/// Whether the system grants so many bytes. It touches none, and gives them back for planning code
/// that would abort on a refusal.
fn can_allocate(bytes: usize) -> bool {
    let mut trial = Vec::<u8>::new();
    let outcome = trial.try_reserve_exact(bytes);
    // An allocation that nothing uses could be optimized into a success.
    std::hint::black_box(&mut trial);
    outcome.is_ok()
}

/// An array's strides, in elements.
fn strides(shape: &ArrayShape) -> Vec<isize> {
    shape.strides().iter().map(|&stride| stride as isize).collect()
}

/// The number of rows along an array's last dimension, and their length.
fn rows_of(shape: &ArrayShape) -> [usize; 2] {
    let (&length, outer) = shape.dims().split_last().unwrap_or((&1, &[]));
    [outer.iter().product(), length]
}
