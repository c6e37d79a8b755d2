//! The functions that wait to be compiled. Other threads start on them while more are being defined.

use std::collections::BTreeMap;
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};
use std::thread::{self, JoinHandle};

use super::compiler::Compiler;
use super::function::{Function, MachineCode};
use super::{FunctionId, Target};
use crate::error::{Error, Result};

/// Fewer instructions than this compile in less time than it takes to hand them to a thread.
const INSTRUCTIONS_PER_THREAD: usize = 600;

type Compiled = Vec<(FunctionId, MachineCode)>;

pub(super) struct Backlog {
    shared: Arc<Shared>,
    helpers: Vec<JoinHandle<Result<Compiled>>>,
    /// How many more may be started.
    spare_threads: usize,
}

struct Shared {
    target: Target,
    queue: Mutex<Queue>,
    has_changed: Condvar,
}

#[derive(Default)]
struct Queue {
    /// By their numbers of instructions, and then their indices.
    functions: BTreeMap<(usize, u32), (FunctionId, Function)>,
    instructions: usize,
    is_complete: bool,
}

impl Backlog {
    /// The caller counts as one of the `threads`.
    pub(super) fn new(target: Target, threads: usize) -> Self {
        let shared = Shared { target, queue: Mutex::default(), has_changed: Condvar::new() };
        Self {
            shared: Arc::new(shared),
            helpers: Vec::new(),
            spare_threads: threads.saturating_sub(1),
        }
    }

    pub(super) fn push(&mut self, (id, function): (FunctionId, Function)) {
        let size = function.ir.dfg.num_insts();
        let mut queue = self.shared.lock();
        queue.instructions += size;
        queue.functions.insert((size, id.index), (id, function));
        // The largest function occupies one thread, so only the rest can be shared out.
        let largest = queue.functions.last_key_value().map_or(0, |((size, _), _)| *size);
        let wanted =
            ((queue.instructions - largest) / INSTRUCTIONS_PER_THREAD).min(queue.functions.len());
        drop(queue);
        if !self.helpers.is_empty() {
            self.shared.has_changed.notify_one();
        }
        if wanted > self.helpers.len() && self.spare_threads > 0 {
            self.spare_threads -= 1;
            let shared = Arc::clone(&self.shared);
            // A thread that cannot be started leaves its share to the others.
            self.helpers.extend(thread::Builder::new().spawn(move || shared.work()));
        }
    }

    /// Copies of all functions, in the order of their declarations. There must be no other thread.
    pub(super) fn listed(&self) -> Vec<(FunctionId, Function)> {
        assert!(self.helpers.is_empty(), "some functions have been compiled");
        let mut functions: Vec<_> = self.shared.lock().functions.values().cloned().collect();
        functions.sort_by_key(|(id, _)| id.index);
        functions
    }

    /// The code of all functions, in the order of their declarations.
    pub(super) fn finish(mut self) -> Result<Compiled> {
        self.complete();
        let mut compiled = self.shared.work()?;
        while let Some(helper) = self.helpers.pop() {
            let share = helper.join().map_err(|_| Error::internal("code generation panicked"))?;
            compiled.extend(share?);
        }
        compiled.sort_by_key(|(id, _)| id.index);
        Ok(compiled)
    }

    fn complete(&self) {
        self.shared.lock().is_complete = true;
        if !self.helpers.is_empty() {
            self.shared.has_changed.notify_all();
        }
    }
}

impl Drop for Backlog {
    /// No thread outlives a compilation that has failed.
    fn drop(&mut self) {
        self.shared.lock().functions.clear();
        self.complete();
        for helper in self.helpers.drain(..) {
            drop(helper.join());
        }
    }
}

impl Shared {
    fn lock(&self) -> MutexGuard<'_, Queue> {
        self.queue.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Compiles the largest function that waits, until no more will come.
    fn work(&self) -> Result<Compiled> {
        let (mut compiler, mut compiled) = (Compiler::new(&self.target, false), Vec::new());
        loop {
            let is_idle = |queue: &mut Queue| queue.functions.is_empty() && !queue.is_complete;
            let waited = self.has_changed.wait_while(self.lock(), is_idle);
            let mut queue = waited.unwrap_or_else(PoisonError::into_inner);
            let Some(((size, _), (id, function))) = queue.functions.pop_last() else {
                return Ok(compiled);
            };
            queue.instructions -= size;
            drop(queue);
            compiled.push((id, compiler.compile(function)?));
        }
    }
}
