//! The instructions that generated code hands to precompiled Rust.

mod collective;
mod custom_call;
mod linalg;

use crate::context::RunContext;
use crate::error::Result;
use crate::hlo::ComputationId;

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

    /// Writes every element of the result.
    ///
    /// # Safety
    ///
    /// The buffers must be dense and element-aligned, and have the shapes of the instruction that
    /// the routine was made for. The result and the workspace must overlap nothing else.
    unsafe fn run(&self, invocation: &Invocation<'_>) -> Result<()>;
}
