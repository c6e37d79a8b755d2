//! Sums of products over arrays of any strides: matrix products, and the pieces of convolutions.
//!
//! A [`plan`] sorts the axes into batches, rows, columns and terms, a [`schedule`] divides them
//! among threads, and the [`driver`] feeds blocks, [`pack`]ed where that pays, to the [`microkernel`].
//! The blocks of a long sum meet in a [`cascade`].

#[cfg(all(target_arch = "x86_64", target_os = "linux"))]
pub(crate) mod amx;
#[cfg(target_arch = "aarch64")]
mod arm;
mod buffers;
mod cascade;
mod driver;
mod foreign;
mod inner_products;
mod kernels;
mod lookahead;
mod microkernel;
mod output;
mod pack;
mod plan;
mod prepack;
mod quantized;
mod schedule;
mod space;
#[cfg(test)]
mod tests;
pub(crate) mod tile;
mod vector;
#[cfg(target_arch = "x86_64")]
mod x86;

use std::ops::Range;

use driver::Execution;
use inner_products::InnerProducts;
use kernels::Kernels;
use plan::{BLOCK_BYTES, Plan, Problem};
use space::{A, C};

use crate::{Cancellation, Interrupted, Processor, Workers};

/// An element type of a contraction. Integers wrap.
#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub enum Scalar {
    /// In the low bits of a byte. An operand of a sum in `F32`.
    S4,
    /// The same, unsigned.
    U4,
    /// An operand of a sum in `S32`, or in `F32` beside a float.
    S8,
    /// The same, unsigned.
    U8,
    /// An operand of a sum in `F32`.
    F8E4M3Fn,
    /// An operand of a sum in `F32`.
    F8E5M2,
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
    /// Whether it is an integer, or a float that is narrower than `F32`.
    pub fn is_quantized(self) -> bool {
        !matches!(self, Self::F32 | Self::F64 | Self::C64 | Self::C128)
    }

    /// The type in which products of this one are summed.
    pub(crate) fn sum(self) -> Self {
        match self {
            Self::S8 | Self::U8 => Self::S32,
            Self::S4 | Self::U4 | Self::F8E4M3Fn | Self::F8E5M2 | Self::BF16 | Self::F16 => {
                Self::F32
            }
            wide => wide,
        }
    }

    /// The type in which the products of two operands are summed, if they agree on one.
    pub fn sum_of([lhs, rhs]: [Self; 2]) -> Option<Self> {
        let follows = |byte: Self, other: Self| byte.bytes() == 1 && other.sum() == Self::F32;
        match follows(lhs, rhs) || follows(rhs, lhs) {
            true => Some(Self::F32),
            false => Some(lhs.sum()).filter(|&sum| sum == rhs.sum()),
        }
    }

    pub(crate) fn bytes(self) -> usize {
        match self {
            Self::S4 | Self::U4 | Self::S8 | Self::U8 | Self::F8E4M3Fn | Self::F8E5M2 => 1,
            Self::BF16 | Self::F16 => 2,
            Self::S32 | Self::F32 => 4,
            Self::S64 | Self::F64 | Self::C64 => 8,
            Self::C128 => 16,
        }
    }

    /// Whether its sums depend on how their terms are grouped.
    pub(crate) fn rounds(self) -> bool {
        !matches!(self.sum(), Self::S32 | Self::S64)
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
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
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

/// The arrays of one run. Each pointer is that of the element at index 0 on all axes.
#[derive(Clone, Copy, Debug)]
pub struct ContractionArrays {
    /// The left and the right operand.
    pub operands: [*const u8; 2],
    /// What [`Contraction::prepack`] wrote, if there is a [`Contraction::prepacking`].
    pub prepacked: *const u8,
    /// The result.
    pub result: *mut u8,
}

/// An operand that is packed once, for any number of runs.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Prepacking {
    /// 0 for the left operand, and 1 for the right.
    pub operand: usize,
    /// Its packed size.
    pub bytes: usize,
}

/// How a contraction of dense arrays divides into rows, which can be computed separately.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct ContractionRows {
    /// The number of rows.
    pub count: usize,
    /// For each operand, whether a row reads only its own `count`th of it.
    pub reads_own: [bool; 2],
    /// The same for what a row writes of the result.
    pub writes_own: bool,
    /// The rows that are multiplied by the same matrix.
    pub per_matrix: usize,
    /// Whether that matrix is in cache and needs no packing, when a few more rows come.
    pub refetches_cheaply: bool,
    /// Whether each sum is made in one go, so that [`Contraction::add_to`] can be used.
    pub can_add: bool,
    /// A rough count of the processor cycles of all rows.
    pub cycles: f64,
}

/// `result[outputs] = sum over sums of lhs[outputs, sums] * rhs[outputs, sums]`, planned once.
pub struct Contraction {
    /// Tried in turn. Only the last is sure to keep denormals. None if the result is empty.
    plans: Vec<Plan>,
    /// Takes the place of the plans, for a few long rows.
    inner_products: Option<InnerProducts>,
}

impl Contraction {
    /// The result's type is the [`Scalar::sum_of`] the operands'. `None` means that they disagree
    /// about it.
    pub fn new(
        processor: &Processor,
        operands: [Scalar; 2],
        outputs: &[Axis],
        sums: &[Axis],
    ) -> Option<Self> {
        Self::with_prepacking(processor, operands, outputs, sums, [0; 2])
    }

    /// [`Self::new`], where each operand may be packed in advance into at most that many bytes.
    pub fn with_prepacking(
        processor: &Processor,
        operands: [Scalar; 2],
        outputs: &[Axis],
        sums: &[Axis],
        room: [usize; 2],
    ) -> Option<Self> {
        let result = Scalar::sum_of(operands)?;
        if outputs.iter().any(|axis| axis.size == 0) {
            return Some(Self { plans: Vec::new(), inner_products: None });
        }
        let no_terms = [Axis::default()];
        let sums = if sums.iter().any(|axis| axis.size == 0) { &no_terms } else { sums };
        let problem = |kernels, room| Problem { kernels, operands, result, outputs, sums, room };
        let plan = |kernels, room| Plan::best(&problem(kernels, room));
        let mut plain = plan(Kernels::plain(processor, result.real()), room)?;
        if !plain.is_prepacked
            && let Some(inner_products) = InnerProducts::new(&problem(plain.kernels, room))
        {
            return Some(Self { plans: Vec::new(), inner_products: Some(inner_products) });
        }
        if plain.has_few_rows() {
            let wide =
                Kernels::wide(processor, result.real()).and_then(|kernels| plan(kernels, room));
            plain = wide.filter(Plan::has_few_rows).unwrap_or(plain);
        }
        let narrow =
            [Kernels::narrow(processor, operands), Kernels::of_matrices(processor, operands)];
        let narrow = narrow.into_iter().filter_map(|kernels| plan(kernels?, room));
        let plans = match narrow.min_by(|x, y| x.cost.total_cmp(&y.cost)) {
            Some(narrow) if narrow.cost < plain.cost => vec![narrow, plan(plain.kernels, [0; 2])?],
            _ => vec![plain],
        };
        Some(Self { plans, inner_products: None })
    }

    /// The operand, if any, that must go through [`Self::prepack`] before a run.
    pub fn prepacking(&self) -> Option<Prepacking> {
        let plan = self.plans.first().filter(|plan| plan.is_prepacked)?;
        Some(Prepacking { operand: usize::from(!plan.swapped), bytes: prepack::bytes(plan) })
    }

    /// Packs the operand of [`Self::prepacking`].
    ///
    /// # Safety
    /// There is one, and it is as [`Self::run`] needs it. The target has the stated size and 64-byte
    /// alignment, and overlaps nothing.
    pub unsafe fn prepack(&self, operand: *const u8, target: *mut u8) {
        // SAFETY: the caller's promise.
        unsafe { prepack::pack(&self.plans[0], operand, target) }
    }

    /// The rows that [`Self::run_rows`] takes, if it can be used.
    pub fn rows(&self) -> Option<ContractionRows> {
        let first = self.plans.first()?;
        let is_alike = |plan: &Plan| {
            !plan.lanewise
                && plan.swapped == first.swapped
                && plan.columns.size == first.columns.size
        };
        let count = first.batches.size * first.rows.size;
        let is_by_rows = |array: usize, row_bytes: fn(&Plan) -> usize| {
            let keeps_to_rows =
                |plan: &Plan| plan.batches.around(&plan.rows).run(array, row_bytes(plan)) == count;
            self.plans.iter().all(keeps_to_rows)
        };
        let reads_own = is_by_rows(A, |plan| plan.terms.size * plan.a.element_bytes);
        let b_bytes = first.terms.size * first.columns.size * first.b.element_bytes;
        let b_is_ready = first.is_prepacked || first.b.packing.is_none();
        (self.plans.iter().all(is_alike) && first.terms.size > 0).then(|| ContractionRows {
            count,
            reads_own: [reads_own && !first.swapped, reads_own && first.swapped],
            writes_own: is_by_rows(C, |plan| plan.columns.size * plan.kernels.lane_bytes),
            per_matrix: first.rows.size,
            refetches_cheaply: b_is_ready && b_bytes <= BLOCK_BYTES,
            can_add: self.plans.len() == 1
                && first.terms.size <= first.block_terms
                && schedule::sum_parts(first) == 1,
            cycles: first.cost,
        })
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
    /// The plan's processor [runs here](Processor::runs_here). Each pointer is aligned for its type, and every
    /// element that the axes reach is in bounds. The result's elements are distinct, and overlap
    /// neither the operands nor the workspace, which has its stated size and 8-byte alignment.
    pub unsafe fn run(
        &self,
        arrays: ContractionArrays,
        workspace: *mut u8,
        workers: &Workers,
    ) -> Result<(), Interrupted> {
        if let Some(inner_products) = &self.inner_products {
            // SAFETY: the caller's promise.
            return unsafe { inner_products.run(arrays, workers) };
        }
        for plan in &self.plans {
            let parts = schedule::sum_parts(plan);
            // SAFETY: the caller's promise.
            let execution = unsafe { Execution::new(plan, parts, arrays, workspace, workers) };
            execution.run()?;
            if !execution.might_flush() {
                break;
            }
        }
        Ok(())
    }

    /// Adds to each element of the result what [`Self::run`] would write there.
    ///
    /// # Safety
    /// That of [`Self::run`], where the result is initialized and [`ContractionRows::can_add`] holds.
    pub unsafe fn add_to(
        &self,
        arrays: ContractionArrays,
        workers: &Workers,
    ) -> Result<(), Interrupted> {
        // SAFETY: the caller's promise. A sum in one part needs no workspace.
        let mut execution =
            unsafe { Execution::new(&self.plans[0], 1, arrays, std::ptr::null_mut(), workers) };
        execution.adds = true;
        execution.run()
    }

    /// Writes some of the [`Self::rows`] of the result on this thread, unless it is cancelled.
    ///
    /// # Safety
    /// That of [`Self::run`], for the elements that these rows touch.
    pub unsafe fn run_rows(
        &self,
        arrays: ContractionArrays,
        rows: Range<usize>,
        cancellation: &Cancellation,
    ) {
        let workers = Workers::serial(cancellation);
        for plan in &self.plans {
            // SAFETY: the caller's promise. A sum in one part needs no workspace.
            let execution =
                unsafe { Execution::new(plan, 1, arrays, std::ptr::null_mut(), &workers) };
            execution.run_rows(rows.clone());
            if !execution.might_flush() {
                break;
            }
        }
    }
}
