//! Removing a temporary file when a signal ends the process.

#[cfg(unix)]
pub use unix::remove_on_termination;

#[cfg(not(unix))]
pub fn remove_on_termination(_: &std::path::Path) {}

#[cfg(unix)]
mod unix {
    use std::ffi::{CString, c_char, c_int};
    use std::os::unix::ffi::OsStrExt;
    use std::path::Path;
    use std::sync::atomic::{AtomicPtr, Ordering};

    /// Null, or a string that is never freed, since a handler may be reading it.
    static TEMPORARY: AtomicPtr<c_char> = AtomicPtr::new(std::ptr::null_mut());

    /// From now on, a signal to end removes `path`, in place of any earlier one, if it still exists.
    pub fn remove_on_termination(path: &Path) {
        let Ok(path) = CString::new(path.as_os_str().as_bytes()) else { return };
        TEMPORARY.store(path.into_raw(), Ordering::SeqCst);
        let handler = remove_and_end as extern "C" fn(c_int) as libc::sighandler_t;
        for signal in [libc::SIGINT, libc::SIGTERM, libc::SIGHUP, libc::SIGQUIT] {
            // SAFETY: zeroes are a valid `sigaction`, and the handler is async-signal-safe.
            unsafe {
                let mut current: libc::sigaction = std::mem::zeroed();
                libc::sigaction(signal, std::ptr::null(), &mut current);
                // What `nohup` or a shell has chosen to ignore stays ignored.
                if current.sa_sigaction == libc::SIG_DFL {
                    libc::signal(signal, handler);
                }
            }
        }
        // SAFETY: no handler is involved. A write past `ulimit -f` now fails as on a full disk.
        unsafe { libc::signal(libc::SIGXFSZ, libc::SIG_IGN) };
    }

    /// Ends by the same signal, so that a shell sees why.
    extern "C" fn remove_and_end(signal: c_int) {
        // SAFETY: these calls are async-signal-safe, and the path was stored before the handler was set.
        unsafe {
            libc::unlink(TEMPORARY.load(Ordering::SeqCst));
            libc::signal(signal, libc::SIG_DFL);
            libc::raise(signal);
        }
    }
}
