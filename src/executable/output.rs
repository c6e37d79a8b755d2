//! What a run with donation gives, now or later.

use std::sync::mpsc;

use crate::device::{Event, OwnedDeviceMemory, ScopedShapedBuffer};
use crate::error::{Error, Result};

/// A result, and the donated memory that it did not take over.
#[derive(Debug)]
pub struct ExecutionOutput {
    pub(super) result: ScopedShapedBuffer,
    pub(super) to_be_released: Vec<OwnedDeviceMemory>,
}

impl ExecutionOutput {
    /// The result.
    pub fn result(&self) -> &ScopedShapedBuffer {
        &self.result
    }

    /// The donated blocks that are not part of the result, which are freed with `self`.
    pub fn to_be_released(&self) -> &[OwnedDeviceMemory] {
        &self.to_be_released
    }

    /// Keeps the result, and frees the rest.
    pub fn into_result(self) -> ScopedShapedBuffer {
        self.result
    }

    /// Splits into the result and the blocks to be released, to free those at another time.
    pub fn into_parts(self) -> (ScopedShapedBuffer, Vec<OwnedDeviceMemory>) {
        (self.result, self.to_be_released)
    }
}

/// A run that is queued on a stream. Dropping this does not stop it.
#[derive(Debug)]
#[must_use = "the run's result and error are lost unless it is waited for"]
pub struct PendingExecution {
    pub(super) done: Event,
    pub(super) outcome: mpsc::Receiver<Result<ExecutionOutput>>,
}

impl PendingExecution {
    /// Happens once the run has finished. Other streams can wait for it.
    pub fn event(&self) -> &Event {
        &self.done
    }

    /// Blocks until the run has finished.
    pub fn wait(self) -> Result<ExecutionOutput> {
        self.outcome.recv().unwrap_or_else(|_| Err(Error::internal("a queued run was lost")))
    }
}
