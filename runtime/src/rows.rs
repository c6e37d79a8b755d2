//! Running a task on each of many rows, with scratch memory that one row at a time uses.

use std::ops::Range;

use crate::threads::{THREAD_BLOCK_BYTES, with_thread_bytes};
use crate::{Interrupted, Workers};

/// The least work, in cycles, that is worth a chunk.
const CHUNK_COST: usize = 16_000;
/// More than two rows are in progress at once only while their scratch is within this.
const WORKSPACE_BUDGET: usize = 8 << 20;

/// A pointer that chunks share, each touching elements of its own.
#[derive(Clone, Copy)]
pub(crate) struct Shared<T>(T);

// SAFETY: using the pointer takes `unsafe` code, which must show that chunks do not collide.
unsafe impl<T> Sync for Shared<T> {}

impl<T: Copy> Shared<T> {
    pub fn new(pointer: T) -> Self {
        Self(pointer)
    }

    pub fn get(&self) -> T {
        self.0
    }
}

/// A division of rows into chunks. Scratch comes from the thread's block if it fits, and otherwise
/// from the workspace, which then has a slot for each chunk.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Rows {
    count: usize,
    chunks: usize,
    scratch_bytes: usize,
}

impl Rows {
    /// `row_cost` is in cycles.
    pub fn new(count: usize, row_cost: usize, scratch_bytes: usize) -> Self {
        let most = match scratch_bytes <= THREAD_BLOCK_BYTES {
            true => (count.saturating_mul(row_cost) / CHUNK_COST).max(1),
            false => (WORKSPACE_BUDGET / scratch_bytes).max(2),
        };
        Self { count, chunks: count.min(most), scratch_bytes: scratch_bytes.next_multiple_of(64) }
    }

    pub fn workspace_bytes(&self) -> usize {
        if self.scratch_bytes <= THREAD_BLOCK_BYTES { 0 } else { self.chunks * self.scratch_bytes }
    }

    /// A bound on the workspace where a row takes up to `spare_bytes` more scratch.
    pub fn most_workspace_bytes(&self, spare_bytes: usize) -> usize {
        let scratch = (self.scratch_bytes + spare_bytes).next_multiple_of(64);
        let most = self.count.saturating_mul(scratch).min(WORKSPACE_BUDGET + 2 * scratch);
        if scratch <= THREAD_BLOCK_BYTES { 0 } else { most }
    }

    /// Calls `task` with each row, and scratch of arbitrary contents that is aligned to 16 bytes if
    /// the workspace is. The task may return early once the run is cancelled.
    ///
    /// # Safety
    /// The workspace has its stated size, and nothing else uses it.
    pub unsafe fn run(
        &self,
        workspace: *mut u8,
        workers: &Workers,
        task: impl Fn(usize, &mut [u8]) + Sync,
    ) -> Result<(), Interrupted> {
        let run_chunk = |chunk: usize, scratch: &mut [u8]| {
            let rows = self.rows_of(chunk).take_while(|_| workers.check().is_ok());
            rows.for_each(|row| task(row, scratch));
        };
        // SAFETY: the caller's promise.
        unsafe { self.run_chunks(workspace, workers, &run_chunk) }
    }

    /// Not generic, so that each task is compiled once.
    unsafe fn run_chunks(
        &self,
        workspace: *mut u8,
        workers: &Workers,
        run_chunk: &(dyn Fn(usize, &mut [u8]) + Sync),
    ) -> Result<(), Interrupted> {
        let (workspace, bytes) = (Shared::new(workspace), self.scratch_bytes);
        workers.run(self.chunks, &|chunk| {
            if bytes <= THREAD_BLOCK_BYTES {
                return with_thread_bytes(|block| run_chunk(chunk, &mut block[..bytes]));
            }
            // SAFETY: the workspace has a slot for each chunk.
            let slot = unsafe {
                std::slice::from_raw_parts_mut(workspace.get().add(chunk * bytes), bytes)
            };
            run_chunk(chunk, slot);
        })?;
        workers.check()
    }

    fn rows_of(&self, chunk: usize) -> Range<usize> {
        let (each, extra) = (self.count / self.chunks, self.count % self.chunks);
        let boundary = |chunk: usize| chunk * each + chunk.min(extra);
        boundary(chunk)..boundary(chunk + 1)
    }
}
