//! `topk`.

use hlojit_runtime::{Encoding, InstructionSet, TopK};

use super::{Invocation, Routine, rows_of};
use crate::error::{Result, ensure};
use crate::shape::{ArrayShape, ElementType};

pub(super) fn plan(
    k: usize,
    largest: bool,
    operand: &ArrayShape,
    isa: InstructionSet,
) -> Result<TopK> {
    let ty = operand.element_type();
    ensure!(!ty.is_complex(), "topk cannot order the elements of {operand}");
    let encoding = if ty.is_signed_integer() {
        Encoding::TwosComplement
    } else if ty.has_nan_for_negative_zero() {
        Encoding::NanForNegativeZero
    } else if ty.is_float() && ty != ElementType::F8E8M0Fnu {
        Encoding::SignAndMagnitude
    } else {
        Encoding::Unsigned
    };
    Ok(TopK::new(isa, rows_of(operand), k, ty.bits(), encoding, largest))
}

impl Routine for TopK {
    fn workspace_bytes(&self) -> usize {
        TopK::workspace_bytes(self)
    }

    unsafe fn run(&self, invocation: &Invocation<'_>) -> Result<()> {
        let Invocation { buffers, workspace, context, .. } = *invocation;
        // SAFETY: the verifier has shown that the results have `k` values and `s32` positions a row.
        Ok(unsafe {
            TopK::run(self, buffers[0], buffers[1], buffers[2].cast(), workspace, &context.workers)
        }?)
    }
}
