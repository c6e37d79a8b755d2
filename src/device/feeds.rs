//! The queues through which values enter and leave a running program.

use std::collections::VecDeque;
use std::sync::{Condvar, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use hlojit_runtime::Cancellation;

use crate::error::{Error, Result};
use crate::literal::Literal;

/// Cancellation is a flag that wakes nobody, so whoever waits looks at it this often.
pub(super) const CANCELLATION_POLL: Duration = Duration::from_millis(2);

/// A device's infeed and outfeed.
#[derive(Debug, Default)]
pub(crate) struct Feeds {
    pub(crate) infeed: FeedQueue,
    pub(crate) outfeed: FeedQueue,
}

/// An unbounded queue of values.
#[derive(Debug, Default)]
pub(crate) struct FeedQueue {
    state: Mutex<State>,
    changed: Condvar,
}

#[derive(Debug, Default)]
struct State {
    values: VecDeque<Literal>,
    closed: bool,
}

impl FeedQueue {
    /// Adds a value, and reopens the queue if it was closed.
    pub(crate) fn push(&self, value: Literal) {
        let mut state = self.lock();
        state.values.push_back(value);
        state.closed = false;
        self.changed.notify_all();
    }

    /// Says that no more is coming, so that a reader of the empty queue does not wait.
    pub(crate) fn close(&self) {
        self.lock().closed = true;
        self.changed.notify_all();
    }

    pub(crate) fn try_pop(&self) -> Option<Literal> {
        self.lock().values.pop_front()
    }

    /// Waits for a value; `None` if the queue is empty and closed.
    pub(crate) fn pop(&self, cancellation: &Cancellation) -> Result<Option<Literal>> {
        let mut state = self.lock();
        while state.values.is_empty() && !state.closed {
            if cancellation.is_cancelled() {
                return Err(Error::cancelled("cancelled while waiting for a fed value"));
            }
            let woken = self.changed.wait_timeout(state, CANCELLATION_POLL);
            state = woken.unwrap_or_else(PoisonError::into_inner).0;
        }
        Ok(state.values.pop_front())
    }

    fn lock(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
