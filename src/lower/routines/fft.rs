//! `fft`.

use hlojit_runtime::{Fft, FftKind};

use super::{Invocation, Routine};
use crate::error::{Error, Result};
use crate::hlo::FftType;
use crate::shape::{ArrayShape, ElementType};

pub(super) fn plan(
    fft_type: FftType,
    lengths: &[usize],
    operand: &ArrayShape,
    result: &ArrayShape,
) -> Result<Box<dyn Routine>> {
    if operand.element_count() == 0 || result.element_count() == 0 {
        return Ok(Box::new(Zeros { bytes: result.byte_size() }));
    }
    let (kind, signal) = match fft_type {
        FftType::Fft => (FftKind::Forward, operand),
        FftType::Ifft => (FftKind::Inverse, operand),
        FftType::Rfft => (FftKind::RealForward, operand),
        FftType::Irfft => (FftKind::RealInverse, result),
    };
    let (batch, lengths) = signal.dims().split_at(signal.rank() - lengths.len());
    if let Some(length) = lengths.iter().find(|&&length| length > Fft::MAX_LENGTH) {
        return Err(Error::resource_exhausted(format!(
            "an FFT has the length {length}; the limit is 2^28"
        )));
    }
    let double_precision = signal.element_type().real_type() == ElementType::F64;
    Ok(Box::new(Fft::new(kind, double_precision, batch.iter().product(), lengths)))
}

impl Routine for Fft {
    fn workspace_bytes(&self) -> usize {
        Fft::workspace_bytes(self)
    }

    unsafe fn run(&self, invocation: &Invocation<'_>) -> Result<()> {
        let Invocation { buffers, workspace, context, .. } = *invocation;
        // SAFETY: the verifier has matched the frequencies' shape with the signal's.
        Ok(unsafe { Fft::run(self, buffers[0], buffers[1], workspace, &context.workers) }?)
    }
}

/// The transform of no points.
struct Zeros {
    bytes: usize,
}

impl Routine for Zeros {
    unsafe fn run(&self, invocation: &Invocation<'_>) -> Result<()> {
        if self.bytes > 0 {
            // SAFETY: this is the size of the result.
            unsafe { invocation.buffers[1].write_bytes(0, self.bytes) };
        }
        Ok(())
    }
}
