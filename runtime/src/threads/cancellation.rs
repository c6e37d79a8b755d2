//! A flag that asks executions to stop.

use std::ops::Deref;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};
use std::sync::atomic::{AtomicBool, fence};
use std::sync::{Arc, OnceLock};

/// A flag that stops the executions that were given it. Clones share the flag.
#[derive(Clone, Debug, Default)]
pub struct Cancellation(Arc<State>);

/// The children form a list that only grows, so that a signal handler can walk it. They are used again.
#[derive(Debug, Default)]
struct State {
    is_set: AtomicBool,
    first_child: OnceLock<Cancellation>,
    next_sibling: OnceLock<Cancellation>,
    is_lent: AtomicBool,
}

impl Cancellation {
    /// A flag that is not set.
    pub fn new() -> Self {
        Self::default()
    }

    /// Sets the flag, for good, and its children. It takes no lock.
    pub fn cancel(&self) {
        self.0.is_set.store(true, Relaxed);
        // Pairs with the fence in `child`: it sees the flag, or we see the child.
        fence(SeqCst);
        let mut next = self.0.first_child.get();
        while let Some(child) = next {
            child.cancel();
            next = child.0.next_sibling.get();
        }
    }

    /// Whether the flag is set.
    #[inline]
    pub fn is_cancelled(&self) -> bool {
        self.0.is_set.load(Relaxed)
    }

    /// Whether the two are clones of one flag.
    pub fn is_same(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }

    /// A flag that is set along with this one, and can also be set alone.
    pub fn child(&self) -> ChildCancellation<'_> {
        let mut child = self.0.first_child.get_or_init(Self::new);
        while child.0.is_lent.swap(true, Acquire) {
            child = child.0.next_sibling.get_or_init(Self::new);
        }
        child.0.is_set.store(false, Relaxed);
        fence(SeqCst);
        if self.is_cancelled() {
            child.cancel();
        }
        ChildCancellation(child)
    }

    /// A byte that turns from 0 to 1 when the flag is set. It lives as long as any clone.
    #[doc(hidden)]
    pub fn flag_address(&self) -> *const u8 {
        self.0.is_set.as_ptr().cast_const().cast()
    }
}

/// What [`Cancellation::child`] lends.
pub struct ChildCancellation<'a>(&'a Cancellation);

impl Deref for ChildCancellation<'_> {
    type Target = Cancellation;

    fn deref(&self) -> &Cancellation {
        self.0
    }
}

impl Drop for ChildCancellation<'_> {
    fn drop(&mut self) {
        self.0.0.is_lent.store(false, Release);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_child_follows_its_parent_and_stops_nothing_else() {
        let parent = Cancellation::new();
        let (first, second) = (parent.child(), parent.child());
        first.cancel();
        assert!(first.is_cancelled() && !second.is_cancelled() && !parent.is_cancelled());
        drop(first);
        let reused = parent.child();
        assert!(!reused.is_cancelled());
        parent.cancel();
        assert!(reused.is_cancelled() && second.is_cancelled() && parent.child().is_cancelled());
    }
}
