//! The Rust functions that generated code calls, and the state of a run that they share.
//!
//! Each that can fail returns a status, which is zero on success, and catches panics.

use std::cell::Cell;
use std::mem::offset_of;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::AtomicU64;

use hlojit_runtime::{Interrupted, Workers};

use super::band::BandSchedule;
use super::routines::{Comparator, Invocation, Routine};
use crate::context::{Recorder, RunContext};
use crate::error::{Error, Result};

/// A copy is shared among threads in pieces of this size.
const COPY_CHUNK_BYTES: usize = 1 << 18;

/// The position of [`RunState::counters`], in pointers.
pub(super) const COUNTERS_SLOT: usize = offset_of!(RunState<'_>, counters) / size_of::<usize>();

pub(super) struct LinkedRoutine {
    pub(super) routine: Box<dyn Routine>,
    pub(super) comparator: Option<Comparator>,
}

/// The second parameter of the entry.
#[repr(C)]
pub(super) struct RunState<'a> {
    /// Generated code finds this at offset zero, and returns the flag as its status once it is set.
    cancellation_flag: *const u8,
    counters: *const AtomicU64,
    context: &'a RunContext<'a>,
    routines: &'a [LinkedRoutine],
    bands: &'a [BandSchedule],
    error: Cell<Option<Error>>,
}

impl<'a> RunState<'a> {
    pub(super) fn new(
        context: &'a RunContext<'a>,
        routines: &'a [LinkedRoutine],
        bands: &'a [BandSchedule],
    ) -> Self {
        let cancellation_flag = context.workers.cancellation().flag_address();
        let counters = context.recorder.map_or(&[][..], Recorder::counters).as_ptr();
        Self { cancellation_flag, counters, context, routines, bands, error: Cell::new(None) }
    }

    /// Why the entry returned a status that is not zero.
    pub(super) fn into_error(self) -> Error {
        self.error.into_inner().unwrap_or_else(|| Interrupted::Cancelled.into())
    }

    fn status(&self, work: impl FnOnce() -> Result<()>) -> i32 {
        let outcome = catch_unwind(AssertUnwindSafe(work));
        let Err(error) = outcome.unwrap_or_else(|panic| Err(Error::from_panic(&*panic))) else {
            return 0;
        };
        self.error.set(Some(error));
        1
    }
}

/// # Safety
///
/// `table` must hold the routine's `count` buffers, as [`Routine::run`] needs them.
pub(super) unsafe extern "C" fn run_routine(
    state: &RunState<'_>,
    routine: usize,
    table: *const *mut u8,
    count: usize,
    workspace: *mut u8,
) -> i32 {
    state.status(|| {
        let LinkedRoutine { routine, comparator } = &state.routines[routine];
        // SAFETY: the caller filled that many entries.
        let buffers = unsafe { std::slice::from_raw_parts(table, count) };
        let context = state.context;
        // SAFETY: the plan gave each buffer its instruction's size, and kept the results apart.
        unsafe { routine.run(&Invocation { buffers, workspace, comparator: *comparator, context }) }
    })
}

/// # Safety
///
/// `table` must hold the band's `count` addresses, as [`BandSchedule::run`] needs them.
pub(super) unsafe extern "C" fn run_band(
    state: &RunState<'_>,
    band: usize,
    table: *const usize,
    count: usize,
) -> i32 {
    state.status(|| {
        // SAFETY: the caller filled that many entries.
        let table = unsafe { std::slice::from_raw_parts(table, count) };
        // SAFETY: the caller's promise.
        Ok(unsafe { state.bands[band].run(table, state.routines, &state.context.workers) }?)
    })
}

/// Reads the clock of a profiled run.
pub(super) extern "C" fn enter_span(state: &RunState<'_>, span: usize, _: usize) {
    if let Some(recorder) = state.context.recorder {
        recorder.enter(span);
    }
}

pub(super) type RowFunction = unsafe extern "C" fn(table: usize, begin: usize, end: usize);

/// Runs a pipeline on each chunk of its rows: on any threads, or else in order.
///
/// # Safety
///
/// `table` must be the address of the pipeline's buffers, and `rows` and `chunk_rows` its own.
pub(super) unsafe extern "C" fn run_chunks(
    state: &RunState<'_>,
    function: RowFunction,
    table: usize,
    rows: usize,
    chunk_rows: usize,
    in_any_order: usize,
) -> i32 {
    let shared = state.context.workers;
    let workers = if in_any_order != 0 { shared } else { Workers::serial(shared.cancellation()) };
    let run_chunk = |chunk: usize| {
        // SAFETY: the rows are in range, and chunks that run at once write different ones.
        unsafe { function(table, chunk * chunk_rows, rows.min((chunk + 1) * chunk_rows)) };
    };
    state.status(|| Ok(workers.run(rows.div_ceil(chunk_rows), &run_chunk)?))
}

/// # Safety
///
/// `from` and `to` must be the addresses of separate buffers of `bytes` bytes.
pub(super) unsafe extern "C" fn copy(
    state: &RunState<'_>,
    from: usize,
    to: usize,
    bytes: usize,
) -> i32 {
    let copy_chunk = |chunk: usize| {
        let start = chunk * COPY_CHUNK_BYTES;
        let (from, to) = ((from + start) as *const u8, (to + start) as *mut u8);
        // SAFETY: each chunk is a different part of the two buffers.
        unsafe { std::ptr::copy_nonoverlapping(from, to, COPY_CHUNK_BYTES.min(bytes - start)) };
    };
    if bytes <= COPY_CHUNK_BYTES {
        copy_chunk(0);
        return 0;
    }
    state.status(|| Ok(state.context.workers.run(bytes.div_ceil(COPY_CHUNK_BYTES), &copy_chunk)?))
}
