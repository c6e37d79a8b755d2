//! Sums of products over arrays of any strides: matrix products, and the pieces of convolutions.
//!
//! A [`plan`] sorts the axes into batches, rows, columns and terms, a [`schedule`] divides them
//! among threads, and the [`driver`] feeds blocks, [`pack`]ed where that pays, to the [`microkernel`].

mod driver;
mod kernels;
mod microkernel;
mod pack;
mod plan;
mod schedule;
mod space;
#[cfg(test)]
mod tests;
mod vector;
#[cfg(target_arch = "x86_64")]
mod x86;

use driver::Execution;
use kernels::Kernels;
use plan::{Plan, Problem};

use crate::{InstructionSet, Interrupted, Workers};

/// An element type of a contraction. Integers wrap.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Scalar {
    /// An operand of a sum in `S32`.
    S8,
    /// An operand of a sum in `S32`.
    U8,
    /// 32-bit integers, signed or not.
    S32,
    /// 64-bit integers, signed or not.
    S64,
    /// An operand of a sum in `F32`.
    BF16,
    /// An operand of a sum in `F32`.
    F16,
    /// Single precision.
    F32,
    /// Double precision.
    F64,
    /// Pairs of `F32`.
    C64,
    /// Pairs of `F64`.
    C128,
}

impl Scalar {
    /// The type in which products of this one are summed.
    pub fn sum(self) -> Self {
        match self {
            Self::S8 | Self::U8 => Self::S32,
            Self::BF16 | Self::F16 => Self::F32,
            wide => wide,
        }
    }

    pub(crate) fn bytes(self) -> usize {
        match self {
            Self::S8 | Self::U8 => 1,
            Self::BF16 | Self::F16 => 2,
            Self::S32 | Self::F32 => 4,
            Self::S64 | Self::F64 | Self::C64 => 8,
            Self::C128 => 16,
        }
    }

    fn real(self) -> Self {
        match self {
            Self::C64 => Self::F32,
            Self::C128 => Self::F64,
            real => real,
        }
    }
}

/// A loop of a contraction, with its stride in each array, in elements. A stride is 0 where the
/// array does not vary along it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Axis {
    /// The number of steps.
    pub size: usize,
    /// The stride in the left operand.
    pub lhs: isize,
    /// The stride in the right operand.
    pub rhs: isize,
    /// The stride in the result: 0 for an axis that is summed over.
    pub result: isize,
}

/// `result[outputs] = sum over sums of lhs[outputs, sums] * rhs[outputs, sums]`, planned once.
pub struct Contraction {
    /// Tried in turn. Only the last is sure to keep denormals. None if the result is empty.
    plans: Vec<Plan>,
}

impl Contraction {
    /// Plans for `isa`, or for the portable set if the processor lacks it. The result's type is
    /// the [`Scalar::sum`] of the operands'; `None` means that they disagree about it.
    pub fn new(
        isa: InstructionSet,
        operands: [Scalar; 2],
        outputs: &[Axis],
        sums: &[Axis],
    ) -> Option<Self> {
        let result = operands[0].sum();
        if operands[1].sum() != result {
            return None;
        }
        if outputs.iter().any(|axis| axis.size == 0) {
            return Some(Self { plans: Vec::new() });
        }
        let no_terms = [Axis::default()];
        let sums = if sums.iter().any(|axis| axis.size == 0) { &no_terms } else { sums };
        let isa = if isa.is_supported() { isa } else { InstructionSet::Portable };
        let plan = |kernels| Plan::best(&Problem { kernels, operands, result, outputs, sums });
        let plain = plan(Kernels::plain(isa, result.real()))?;
        let paired =
            Kernels::paired(isa, operands).and_then(plan).filter(|paired| paired.cost < plain.cost);
        Some(Self { plans: paired.into_iter().chain([plain]).collect() })
    }

    /// The bytes of workspace that [`run`](Self::run) needs: at most 512 KiB.
    pub fn workspace_bytes(&self) -> usize {
        let bytes = |plan: &Plan| match schedule::sum_parts(plan) {
            1 => 0,
            parts => {
                parts
                    * plan.batches.size
                    * plan.rows.size
                    * plan.columns.size
                    * plan.kernels.lane_bytes
            }
        };
        self.plans.iter().map(bytes).max().unwrap_or(0)
    }

    /// Writes every element of the result.
    ///
    /// # Safety
    /// Each pointer is that of the element at index 0 on all axes, aligned for its type, and every
    /// element that the axes reach is in bounds. The result's elements are distinct, and overlap
    /// neither the operands nor the workspace, which has its stated size and 8-byte alignment.
    pub unsafe fn run(
        &self,
        operands: [*const u8; 2],
        result: *mut u8,
        workspace: *mut u8,
        workers: &Workers,
    ) -> Result<(), Interrupted> {
        for plan in &self.plans {
            let parts = schedule::sum_parts(plan);
            // SAFETY: the caller's promise.
            let execution =
                unsafe { Execution::new(plan, parts, operands, result, workspace, workers) };
            execution.run()?;
            if !execution.might_flush() {
                break;
            }
        }
        Ok(())
    }
}
