//! `fft`.

use hlojit_runtime::{Fft, FftKind, Processor};
use serde::{Deserialize, Serialize};

use super::{Invocation, Routine};
use crate::error::{Error, Result};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) enum Description {
    Transform {
        kind: FftKind,
        double_precision: bool,
        batch: usize,
        lengths: Vec<usize>,
    },
    /// The transform of no points.
    Zeros {
        bytes: usize,
    },
}

impl Description {
    pub(crate) fn table_bytes(&self) -> usize {
        match self {
            Self::Transform { kind, double_precision, lengths, .. } => {
                Fft::table_bytes(*kind, *double_precision, lengths)
            }
            Self::Zeros { .. } => 0,
        }
    }

    pub(super) fn prepare(&self, processor: &Processor) -> Result<Box<dyn Routine>> {
        let (kind, double_precision, batch, lengths) = match self {
            Self::Transform { kind, double_precision, batch, lengths } => {
                (*kind, *double_precision, *batch, lengths)
            }
            &Self::Zeros { bytes } => return Ok(Box::new(Zeros { bytes })),
        };
        if let Some(length) = lengths.iter().find(|&&length| length > Fft::MAX_LENGTH) {
            return Err(Error::resource_exhausted(format!(
                "an FFT has the length {length}; the limit is 2^28"
            )));
        }
        let bytes = self.table_bytes();
        if !can_allocate(bytes) {
            return Err(Error::resource_exhausted(format!(
                "cannot allocate {bytes} bytes of memory for the tables of an FFT of length {lengths:?}"
            )));
        }
        let mut fft = Fft::new(processor.instruction_set, kind, double_precision, batch, lengths);
        let is_other_architecture = processor.extensions.neon != cfg!(target_arch = "aarch64");
        if is_other_architecture {
            fft.reserve_for_any_processor();
        }
        Ok(Box::new(fft))
    }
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
