//! Running chunks of work on several threads, and stopping them.

mod block;
mod cancellation;
mod fork;
mod gang;
mod pool;
#[cfg(test)]
mod tests;

use std::any::Any;
use std::fmt;
use std::panic::{AssertUnwindSafe, catch_unwind};

pub(crate) use block::THREAD_BLOCK_BYTES;
pub use block::{reserve_blocks, with_band_block};
pub(crate) use block::{with_thread_block, with_thread_bytes};
pub use cancellation::{Cancellation, ChildCancellation};
pub use gang::BorrowedPool;
pub use pool::ThreadPool;

/// The number of processors that this process may use, given its affinity mask and CPU quota. A Mac's
/// efficiency cores do not count: a job would wait for the last chunk of one.
pub fn default_thread_count() -> usize {
    let available = std::thread::available_parallelism().map_or(1, usize::from);
    crate::host::performance_cores().map_or(available, |cores| cores.min(available))
}

/// Why some chunks did not run to their end.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Interrupted {
    /// The [`Cancellation`] was set.
    Cancelled,
    /// A chunk panicked with this message.
    Panicked(String),
    /// The system would not start the threads for so many tasks that must run together.
    NoThreads(usize),
}

/// The text of what `catch_unwind` caught.
pub fn panic_message(payload: &(dyn Any + Send)) -> &str {
    let formatted = payload.downcast_ref::<String>().map(String::as_str);
    formatted.or_else(|| payload.downcast_ref::<&str>().copied()).unwrap_or("no message")
}

fn catch_task_panic(task: impl FnOnce()) -> Result<(), Interrupted> {
    catch_unwind(AssertUnwindSafe(task))
        .map_err(|payload| Interrupted::Panicked(panic_message(&*payload).to_owned()))
}

impl fmt::Display for Interrupted {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Cancelled => formatter.write_str("cancelled"),
            Self::Panicked(message) => write!(formatter, "a task panicked: {message}"),
            Self::NoThreads(count) => write!(formatter, "cannot start {count} threads"),
        }
    }
}

impl std::error::Error for Interrupted {}

/// The threads that one execution may use, and the flag that stops it.
#[derive(Clone, Copy, Debug)]
pub struct Workers<'a> {
    pool: Option<&'a ThreadPool>,
    cancellation: &'a Cancellation,
}

impl<'a> Workers<'a> {
    /// The calling thread and those of `pool`.
    pub fn new(pool: &'a ThreadPool, cancellation: &'a Cancellation) -> Self {
        Self { pool: Some(pool), cancellation }
    }

    /// The calling thread alone.
    pub fn serial(cancellation: &'a Cancellation) -> Self {
        Self { pool: None, cancellation }
    }

    /// How many threads may take part. No result's bits may depend on it.
    pub fn threads(&self) -> usize {
        self.pool.map_or(1, ThreadPool::threads)
    }

    /// The flag that is polled between chunks.
    pub fn cancellation(&self) -> &'a Cancellation {
        self.cancellation
    }

    /// Fails if the execution has been cancelled.
    #[inline]
    pub fn check(&self) -> Result<(), Interrupted> {
        if self.cancellation.is_cancelled() { Err(Interrupted::Cancelled) } else { Ok(()) }
    }

    /// Calls `task` once with each of `0..chunks`, in any order and on any of the threads.
    ///
    /// No call is under way when this returns, even with an error. A task must not wait for
    /// another. If it calls `run` itself, the inner chunks may all run on its own thread.
    pub fn run(&self, chunks: usize, task: &(dyn Fn(usize) + Sync)) -> Result<(), Interrupted> {
        let run_chunk = |chunk| {
            self.check()?;
            catch_task_panic(|| task(chunk))
        };
        let shared = self.pool.and_then(|pool| pool.try_run(chunks, &run_chunk));
        shared.unwrap_or_else(|| (0..chunks).try_for_each(run_chunk))
    }
}
