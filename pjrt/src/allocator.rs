//! The allocator that a client's buffers and executables share, and what it reports.

use std::ptr::NonNull;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use hlojit::{CachingAllocator, DeviceMemoryAllocator, Result};

/// Freed memory that is kept for reuse is lost to the rest of the process, such as NumPy.
const CACHE_LIMIT: usize = 256 << 20;

pub struct CountingAllocator {
    inner: CachingAllocator,
    in_use: AtomicUsize,
    peak: AtomicUsize,
}

/// A number and whether it is set.
#[repr(C)]
#[derive(Clone, Copy, Default)]
struct Statistic(i64, bool);

/// The answer of `PJRT_Device_MemoryStats`, whose last flag is not followed by padding.
#[repr(C, packed)]
#[derive(Default)]
pub struct Statistics {
    in_use: i64,
    peak: Statistic,
    _unknown: [Statistic; 7],
    pool: Statistic,
    _peak_pool: i64,
    _has_peak_pool: bool,
}

impl CountingAllocator {
    pub fn new() -> Self {
        Self { inner: CachingAllocator::new(CACHE_LIMIT), in_use: 0.into(), peak: 0.into() }
    }

    pub fn reset_peak(&self) {
        self.peak.store(self.in_use.load(Relaxed), Relaxed);
    }

    pub fn statistics(&self) -> Statistics {
        let in_use = self.in_use.load(Relaxed) as i64;
        Statistics {
            in_use,
            peak: Statistic(self.peak.load(Relaxed) as i64, true),
            pool: Statistic(in_use + self.inner.cached_bytes() as i64, true),
            ..Default::default()
        }
    }
}

// SAFETY: the blocks are those of the inner allocator.
unsafe impl DeviceMemoryAllocator for CountingAllocator {
    fn allocate(&self, device_ordinal: usize, size: usize) -> Result<NonNull<u8>> {
        let block = self.inner.allocate(device_ordinal, size)?;
        let in_use = self.in_use.fetch_add(size, Relaxed) + size;
        if in_use > self.peak.load(Relaxed) {
            self.peak.fetch_max(in_use, Relaxed);
        }
        Ok(block)
    }

    unsafe fn deallocate(&self, device_ordinal: usize, block: NonNull<u8>, size: usize) {
        self.in_use.fetch_sub(size, Relaxed);
        // SAFETY: the caller's promise is passed on.
        unsafe { self.inner.deallocate(device_ordinal, block, size) }
    }
}
