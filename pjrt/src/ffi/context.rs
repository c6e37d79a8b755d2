//! What a handler may ask about the call that it is in: its state, its run, and its threads.

use std::cell::Cell;
use std::ffi::{c_int, c_void};
use std::sync::OnceLock;
use std::sync::atomic::{AtomicI64, Ordering};

use hlojit::{Error, ErrorKind, Result};
use rayon_core::{ThreadPool, ThreadPoolBuilder};

use super::registry::{self, Deleter};
use crate::error::invalid;

/// An object that a handler has made, and that its later stages read.
pub struct State {
    type_id: i64,
    object: *mut c_void,
    deleter: Option<Deleter>,
}

// SAFETY: the interface lets any thread use and free a handler's state.
unsafe impl Send for State {}
// SAFETY: as above.
unsafe impl Sync for State {}

impl Drop for State {
    fn drop(&mut self) {
        if let Some(deleter) = self.deleter {
            // SAFETY: the deleter was registered for this type, and the handler gave the object away.
            unsafe { deleter(self.object) }
        }
    }
}

thread_local! {
    /// The number of the run that this thread is in. It is drawn when a handler first needs it.
    static RUN: Cell<Option<i64>> = const { Cell::new(None) };
}

/// Gives the handlers that this thread calls from now on a new run id.
#[inline]
pub fn begin_run() {
    RUN.set(None);
}

/// `XLA_FFI_InvokeContext`.
pub struct Context<'a> {
    instance_state: Option<&'a State>,
    /// What each stage but the last has set.
    states: [OnceLock<State>; 3],
    pub run_id: i64,
    pub threads: usize,
}

impl<'a> Context<'a> {
    pub fn new(instance_state: Option<&'a State>, threads: usize) -> Self {
        static RUNS: AtomicI64 = AtomicI64::new(1);
        let run_id = RUN.get().unwrap_or_else(|| RUNS.fetch_add(1, Ordering::Relaxed));
        RUN.set(Some(run_id));
        Self { instance_state, states: Default::default(), run_id, threads }
    }

    pub fn into_instance_state(self) -> Option<State> {
        let [instance, ..] = self.states;
        instance.into_inner()
    }

    fn slot(&self, stage: c_int) -> Result<&OnceLock<State>> {
        let slot = usize::try_from(stage).ok().and_then(|stage| self.states.get(stage));
        slot.ok_or_else(|| invalid(format!("the stage {stage} has no state")))
    }

    pub fn set_state(&self, stage: c_int, type_id: i64, object: *mut c_void) -> Result<()> {
        let state = State { type_id, object, deleter: registry::deleter(type_id)? };
        self.slot(stage)?.set(state).map_err(|_| invalid("the state is already set"))
    }

    pub fn state(&self, stage: c_int, type_id: i64) -> Result<*mut c_void> {
        match self.slot(stage)?.get().or(self.instance_state.filter(|_| stage == 0)) {
            Some(state) if state.type_id == type_id => Ok(state.object),
            Some(_) => Err(invalid("the state has another type")),
            None => Err(Error::new(ErrorKind::NotFound, "the state is not set")),
        }
    }
}

/// The threads for handlers' tasks, which start when the first is scheduled. Such a task may wait for
/// another, so it cannot run on the executables' threads.
pub fn task_threads(count: impl FnOnce() -> Result<usize>) -> Result<&'static ThreadPool> {
    static POOL: OnceLock<ThreadPool> = OnceLock::new();
    if let Some(pool) = POOL.get() {
        return Ok(pool);
    }
    let builder = ThreadPoolBuilder::new().num_threads(count()?);
    let pool = builder.thread_name(|number| format!("hlojit-ffi-{number}")).build();
    let pool = pool.map_err(|error| Error::new(ErrorKind::ResourceExhausted, error.to_string()))?;
    Ok(POOL.get_or_init(|| pool))
}
