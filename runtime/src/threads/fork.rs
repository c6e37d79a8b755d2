//! Noticing that the process has forked, which leaves the child without the pool's threads.

use std::sync::atomic::{AtomicUsize, Ordering};

static GENERATION: AtomicUsize = AtomicUsize::new(0);

/// A number that is greater in a child than in its parent, once [`watch`] has been called.
/// Unlike the process id, it costs no system call.
pub(super) fn generation() -> usize {
    GENERATION.load(Ordering::Relaxed)
}

/// Starts counting forks.
pub(super) fn watch() {
    #[cfg(unix)]
    {
        use std::sync::atomic::AtomicBool;

        extern "C" fn in_child() {
            GENERATION.fetch_add(1, Ordering::Relaxed);
        }

        // Not a `Once`, which a fork could leave locked. Registering twice does no harm.
        static WATCHING: AtomicBool = AtomicBool::new(false);
        if !WATCHING.load(Ordering::Acquire) {
            // SAFETY: the handler only changes an atomic, which is allowed in a forked child.
            unsafe { libc::pthread_atfork(None, None, Some(in_child)) };
            WATCHING.store(true, Ordering::Release);
        }
    }
}
