//! `dot`, with any dimension numbers.

use std::ops::Range;

use hlojit_runtime::{
    Axis, Cancellation, Contraction, ContractionArrays, ContractionRows, Prepacking, Processor,
    Scalar,
};
use serde::{Deserialize, Serialize};

use super::{Invocation, Routine};
use crate::error::{Error, Result};
use crate::stored::SharedBytes;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Product {
    pub(crate) scalars: [Scalar; 2],
    pub(crate) outputs: Vec<Axis>,
    pub(crate) sums: Vec<Axis>,
    /// For each operand, the bytes into which it may be packed in advance.
    pub(crate) room: [usize; 2],
}

/// Takes the two operands, then what a [`Packer`] wrote if it needs one, then the result. If the result is
/// also the last of its inputs, the product is added to it.
pub(super) struct PreparedProduct {
    contraction: Contraction,
    packed_constant: Option<SharedBytes>,
}

/// Packs an operand of a product.
pub(super) struct Packer(Contraction);

impl Product {
    pub(super) fn prepare(&self, processor: &Processor) -> Result<PreparedProduct> {
        let contraction = Contraction::with_prepacking(
            processor,
            self.scalars,
            &self.outputs,
            &self.sums,
            self.room,
        )
        .ok_or_else(|| {
            Error::internal("the operands of a dot disagree about the type of the sum")
        })?;
        Ok(PreparedProduct { contraction, packed_constant: None })
    }

    pub(super) fn prepare_packing(&self, processor: &Processor) -> Result<Packer> {
        Ok(Packer(self.prepare(processor)?.contraction))
    }
}

impl PreparedProduct {
    fn arrays(&self, buffers: &[*mut u8]) -> ContractionArrays {
        ContractionArrays {
            operands: [buffers[0], buffers[1]],
            prepacked: self.packed_constant.as_ref().map_or(buffers[2], |packed| packed.as_ptr()),
            result: buffers[buffers.len() - 1],
        }
    }
}

impl Routine for PreparedProduct {
    fn workspace_bytes(&self) -> usize {
        self.contraction.workspace_bytes()
    }

    fn prepacking(&self) -> Option<Prepacking> {
        self.contraction.prepacking()
    }

    unsafe fn pack_constant(&self, constant: &[u8]) -> Result<SharedBytes> {
        let bytes = self.contraction.prepacking().expect("the product asked for this").bytes;
        // SAFETY: the constant is the operand's buffer, and the target is aligned and has room.
        SharedBytes::aligned(bytes, |target| unsafe {
            self.contraction.prepack(constant.as_ptr(), target.as_mut_ptr())
        })
    }

    fn keep_packed_constant(&mut self, packed: SharedBytes) {
        self.packed_constant = Some(packed);
    }

    fn rows(&self) -> Option<ContractionRows> {
        self.contraction.rows()
    }

    unsafe fn run(&self, invocation: &Invocation<'_>) -> Result<()> {
        let Invocation { buffers, workspace, context, .. } = *invocation;
        let adds = matches!(buffers, [_, _, .., input, result] if input == result);
        // SAFETY: the axes come from the shapes of these buffers, which the verifier has matched. The plan
        // asks for a sum only where the rows allow it.
        Ok(unsafe {
            match adds {
                true => self.contraction.add_to(self.arrays(buffers), &context.workers),
                false => self.contraction.run(self.arrays(buffers), workspace, &context.workers),
            }
        }?)
    }

    unsafe fn run_rows(&self, buffers: &[*mut u8], rows: Range<usize>, flag: &Cancellation) {
        // SAFETY: as above, for the elements that these rows touch.
        unsafe { self.contraction.run_rows(self.arrays(buffers), rows, flag) }
    }
}

impl Routine for Packer {
    unsafe fn run(&self, invocation: &Invocation<'_>) -> Result<()> {
        // SAFETY: the result has the stated size, and the arena's alignment.
        unsafe { self.0.prepack(invocation.buffers[0], invocation.buffers[1]) };
        Ok(())
    }
}
