//! `custom-call`: a built-in target or an embedder's function.

use super::{Invocation, Routine};
use crate::context::ResolvedCall;
use crate::error::Result;

impl Routine for ResolvedCall {
    fn workspace_bytes(&self) -> usize {
        ResolvedCall::workspace_bytes(self)
    }

    unsafe fn run(&self, invocation: &Invocation<'_>) -> Result<()> {
        let Invocation { buffers, workspace, context, .. } = *invocation;
        // SAFETY: the passes give a custom call's operands its layouts, and the rest of the
        // contract is the caller's.
        unsafe { ResolvedCall::run(self, buffers, workspace, &context.workers) }
    }
}
