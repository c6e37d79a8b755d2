//! The instructions that generated code hands to precompiled Rust.

pub(crate) mod collective;
pub(crate) mod convolution;
pub(crate) mod custom_call;
pub(crate) mod dot;
mod feeds;
pub(crate) mod fft;
pub(crate) mod linalg;
mod scan;
pub(crate) mod sort;
pub(crate) mod top_k;

use std::ops::Range;

use hlojit_runtime::features::{HAS_FFT, HAS_QUANTIZED, HAS_SOLVERS};
use hlojit_runtime::{Cancellation, ContractionRows, Prepacking, Processor, Scalar, Scan};
use serde::{Deserialize, Serialize};

use crate::context::{CustomCalls, RunContext};
use crate::error::{Result, missing_feature};
use crate::stored::{SharedBytes, StoredShape};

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
    /// Present if its description [needs one](Description::needs_comparator).
    pub(crate) comparator: Option<Comparator>,
    pub(crate) context: &'a RunContext<'a>,
}

/// One instruction's work, with its plans and tables.
pub(crate) trait Routine: Send + Sync {
    fn workspace_bytes(&self) -> usize {
        0
    }

    /// An operand whose buffer may also be that of the first result.
    fn overwritable_operand(&self) -> Option<usize> {
        None
    }

    /// An operand that must be packed first: as a constant, or else by [`Description::Packing`], which
    /// gives a further operand.
    fn prepacking(&self) -> Option<Prepacking> {
        None
    }

    /// # Safety
    ///
    /// The processor that the routine was prepared for must run here, and `constant` must be the operand
    /// of [`Self::prepacking`].
    unsafe fn pack_constant(&self, _constant: &[u8]) -> Result<SharedBytes> {
        unreachable!("the routine packs nothing");
    }

    /// Takes what [`Self::pack_constant`] gave, before any run.
    fn keep_packed_constant(&mut self, _packed: SharedBytes) {}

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
    /// the routine was made for. The result and the workspace must overlap nothing else, except as
    /// [`Self::overwritable_operand`] allows, or as a product is told to add.
    unsafe fn run(&self, invocation: &Invocation<'_>) -> Result<()>;
}

/// A routine as plain data.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) enum Description {
    Product(dot::Product),
    /// Packs the operand that a product wants packed.
    Packing(dot::Product),
    Convolution(convolution::Description),
    Fft(fft::Description),
    Sort(sort::Description),
    Scan(Scan),
    TopK(top_k::Description),
    Linalg(linalg::Description),
    CustomCall(custom_call::Description),
    Transfer(collective::Transfer),
    DeviceId(collective::DeviceId),
    Infeed(StoredShape),
    Outfeed(StoredShape),
    NextRngState(i64),
}

impl Description {
    /// Whether the routine calls its instruction's comparator, which must then be compiled.
    pub(crate) fn needs_comparator(&self) -> bool {
        matches!(self, Self::Sort(sort) if !sort.has_keys)
    }

    /// Plans the routine. That executes none of the processor's own instructions.
    pub(crate) fn prepare(
        &self,
        processor: &Processor,
        custom_calls: &CustomCalls,
    ) -> Result<Box<dyn Routine>> {
        let has_no_kernels =
            |scalars: [Scalar; 2]| !HAS_QUANTIZED && scalars.iter().any(|s| s.is_quantized());
        Ok(match self {
            Self::Product(dot::Product { scalars, .. })
            | Self::Packing(dot::Product { scalars, .. })
            | Self::Convolution(convolution::Description { scalars, .. })
                if has_no_kernels(*scalars) =>
            {
                return Err(missing_feature("quantized"));
            }
            Self::Fft(_) if !HAS_FFT => return Err(missing_feature("fft")),
            Self::Linalg(_) if !HAS_SOLVERS => return Err(missing_feature("linalg")),
            Self::Product(product) => Box::new(product.prepare(processor)?),
            Self::Packing(product) => Box::new(product.prepare_packing(processor)?),
            Self::Convolution(convolution) => Box::new(convolution.prepare(processor)?),
            Self::Fft(fft) => fft.prepare(processor)?,
            Self::Sort(sort) => Box::new(sort.prepare(processor)),
            Self::Scan(scan) => Box::new(*scan),
            Self::TopK(top_k) => Box::new(top_k.prepare(processor)),
            Self::Linalg(problem) => Box::new(problem.prepare()?),
            Self::CustomCall(call) => Box::new(call.prepare(custom_calls)?),
            Self::Transfer(transfer) => Box::new(transfer.clone()),
            Self::DeviceId(id) => Box::new(*id),
            Self::Infeed(shape) => Box::new(feeds::Infeed(shape.0.clone())),
            Self::Outfeed(shape) => Box::new(feeds::Outfeed(shape.0.clone())),
            Self::NextRngState(delta) => Box::new(feeds::NextRngState(*delta)),
        })
    }
}
