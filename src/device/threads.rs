//! The executables' threads, for an embedder's own work.

use std::sync::Arc;

use hlojit_runtime::{Cancellation, ThreadPool, Workers};

use super::shared_pool;
use crate::error::Result;

/// The threads that all executables of one thread count share. Work that runs on them, such as
/// filling an argument, does not compete with them for the processors.
///
/// ```
/// use std::sync::atomic::{AtomicUsize, Ordering};
///
/// let threads = hlojit::SharedThreads::new(hlojit::CompileOptions::new().threads());
/// let sum = AtomicUsize::new(0);
/// threads.run(4, &|chunk| _ = sum.fetch_add(chunk, Ordering::Relaxed))?;
/// assert_eq!(sum.into_inner(), 6);
/// # Ok::<(), hlojit::Error>(())
/// ```
#[derive(Clone, Debug)]
pub struct SharedThreads(Arc<ThreadPool>);

impl SharedThreads {
    /// Those of the executables that were compiled for this many threads, the caller included.
    pub fn new(count: usize) -> Self {
        Self(shared_pool(count.max(1)))
    }

    /// How many threads work, the caller included.
    pub fn count(&self) -> usize {
        self.0.threads()
    }

    /// Calls `task` with each number below `chunks`, and waits. A panic becomes an error.
    ///
    /// No call may wait for another: while the threads are busy, the caller makes them all.
    pub fn run(&self, chunks: usize, task: &(dyn Fn(usize) + Sync)) -> Result<()> {
        Ok(Workers::new(&self.0, &Cancellation::new()).run(chunks, task)?)
    }
}
