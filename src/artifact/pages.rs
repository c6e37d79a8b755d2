//! Memory that is written once, and is then executable on every core. No thread can do both at once.

use std::io;

#[cfg(not(all(target_os = "macos", target_arch = "aarch64")))]
pub(super) use by_protection::Pages;
#[cfg(all(target_os = "macos", target_arch = "aarch64"))]
pub(super) use by_thread::Pages;

/// Why there are no pages.
pub(super) enum Refusal {
    NoMemory(io::Error),
    NoExecution(io::Error),
}

#[cfg(not(all(target_os = "macos", target_arch = "aarch64")))]
mod by_protection {
    use memmap2::{Mmap, MmapMut};

    use super::{Refusal, io};

    pub struct Pages(Mmap);

    impl Pages {
        pub fn new(size: usize, fill: impl FnOnce(&mut [u8])) -> Result<Self, Refusal> {
            let mut pages = MmapMut::map_anon(size).map_err(Refusal::NoMemory)?;
            fill(&mut pages);
            publish(pages).map(Self).map_err(Refusal::NoExecution)
        }

        pub fn start(&self) -> *const u8 {
            self.0.as_ptr()
        }
    }

    fn publish(pages: MmapMut) -> io::Result<Mmap> {
        cfg_select! {
            target_arch = "x86_64" => pages.make_exec(),
            // Elsewhere instruction caches and pipelines do not follow stores by themselves. Linux writes the
            // data caches back as a new page becomes executable, and the flush then reaches every thread.
            _ => {
                use wasmtime_internal_jit_icache_coherence::{clear_cache, pipeline_flush_mt};

                let pages = pages.make_exec()?;
                // SAFETY: the range is mapped.
                unsafe { clear_cache(pages.as_ptr().cast(), pages.len()) }.map_err(io::Error::other)?;
                pipeline_flush_mt().map_err(io::Error::other)?;
                Ok(pages)
            }
        }
    }
}

/// On Apple silicon, a program with the hardened runtime gets executable memory only with `MAP_JIT`. Its
/// protection is fixed, and each thread has a switch between writing and executing all of it.
#[cfg(all(target_os = "macos", target_arch = "aarch64"))]
mod by_thread {
    use std::ffi::c_void;
    use std::{ptr, slice};

    use libc::{MAP_ANON, MAP_JIT, MAP_PRIVATE, PROT_EXEC, PROT_READ, PROT_WRITE};

    use super::{Refusal, io};

    unsafe extern "C" {
        fn sys_icache_invalidate(start: *mut c_void, length: usize);
    }

    pub struct Pages {
        start: *mut c_void,
        size: usize,
    }

    // SAFETY: it owns the mapping, which is only read once it is made.
    unsafe impl Send for Pages {}
    // SAFETY: as above.
    unsafe impl Sync for Pages {}

    /// Switches this thread back to executing, after a panic too.
    struct Writing;

    impl Drop for Writing {
        fn drop(&mut self) {
            // SAFETY: it affects only this thread.
            unsafe { libc::pthread_jit_write_protect_np(1) }
        }
    }

    impl Pages {
        pub fn new(size: usize, fill: impl FnOnce(&mut [u8])) -> Result<Self, Refusal> {
            let (protection, flags) =
                (PROT_READ | PROT_WRITE | PROT_EXEC, MAP_PRIVATE | MAP_ANON | MAP_JIT);
            // SAFETY: it asks for new memory.
            let start = unsafe { libc::mmap(ptr::null_mut(), size, protection, flags, -1, 0) };
            if start == libc::MAP_FAILED {
                let error = io::Error::last_os_error();
                return Err(match error.kind() {
                    io::ErrorKind::OutOfMemory => Refusal::NoMemory(error),
                    _ => Refusal::NoExecution(error),
                });
            }
            let pages = Self { start, size };
            // SAFETY: the memory is new and zeroed, and this thread runs no generated code while it writes.
            unsafe {
                libc::pthread_jit_write_protect_np(0);
                let writing = Writing;
                fill(slice::from_raw_parts_mut(start.cast(), size));
                drop(writing);
                sys_icache_invalidate(start, size);
            }
            Ok(pages)
        }

        pub fn start(&self) -> *const u8 {
            self.start.cast()
        }
    }

    impl Drop for Pages {
        fn drop(&mut self) {
            // SAFETY: this is the mapping that `new` made.
            unsafe { libc::munmap(self.start, self.size) };
        }
    }
}
