//! The default allocator, which keeps large blocks for the next run.
//!
//! Fresh pages cost several times more to touch than a kernel takes to fill them.

use std::collections::VecDeque;
use std::fmt;
use std::mem::MaybeUninit;
use std::ptr::NonNull;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, LazyLock, Mutex, MutexGuard, PoisonError};

use memmap2::MmapMut;
use rustc_hash::FxHashMap;

use super::{ALLOCATION_ALIGNMENT, DeviceMemoryAllocator};
use crate::error::{Error, Result};

const PAGE: usize = 4096;
const HUGE_PAGE: usize = 2 << 20;
/// Below this, the system's allocator is a better cache than ours.
const SMALLEST_CACHED: usize = 8 << 10;
const DEFAULT_CACHE_LIMIT: usize = 1 << 30;
const LOCK_ATTEMPTS: usize = 1000;

/// The allocator of the runs that are given none.
pub(crate) fn default_allocator() -> &'static Arc<dyn DeviceMemoryAllocator> {
    static DEFAULT: LazyLock<Arc<dyn DeviceMemoryAllocator>> =
        LazyLock::new(|| Arc::new(CachingAllocator::default()));
    &DEFAULT
}

/// An allocator that reuses freed blocks, and backs large ones with huge pages.
///
/// When the cache passes its limit, the blocks that were freed longest ago go back to the system.
pub struct CachingAllocator {
    cache_limit: usize,
    cache: Mutex<Cache>,
    blocks_made: AtomicUsize,
}

impl CachingAllocator {
    /// An allocator that keeps at most `cache_limit` bytes of freed blocks. The default is 1 GiB.
    pub fn new(cache_limit: usize) -> Self {
        Self { cache_limit, cache: Mutex::default(), blocks_made: AtomicUsize::new(0) }
    }

    /// The bytes of the freed blocks that wait to be used again.
    pub fn cached_bytes(&self) -> usize {
        self.cache.lock().unwrap_or_else(PoisonError::into_inner).bytes
    }

    /// Gives up rather than blocks, since the lock's holder does not exist in a forked child.
    fn try_cache(&self) -> Option<MutexGuard<'_, Cache>> {
        (0..LOCK_ATTEMPTS).find_map(|_| {
            let cache = self.cache.try_lock().ok();
            if cache.is_none() {
                std::hint::spin_loop();
            }
            cache
        })
    }

    fn allocate_large(&self, size: usize) -> Option<NonNull<u8>> {
        let capacity = size_class(size)?;
        let cached = self.try_cache().and_then(|mut cache| cache.take(capacity));
        let fresh = || Block::new(capacity, self.blocks_made.fetch_add(1, Ordering::Relaxed));
        let after_emptying_the_cache = || {
            *self.try_cache()? = Cache::default();
            fresh()
        };
        cached.or_else(fresh).or_else(after_emptying_the_cache).map(Block::lend)
    }
}

impl Default for CachingAllocator {
    fn default() -> Self {
        Self::new(DEFAULT_CACHE_LIMIT)
    }
}

impl fmt::Debug for CachingAllocator {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("CachingAllocator").field("cache_limit", &self.cache_limit).finish()
    }
}

// SAFETY: each block is aligned, lies in storage of its own, and holds what frees that storage.
unsafe impl DeviceMemoryAllocator for CachingAllocator {
    fn allocate(&self, _device_ordinal: usize, size: usize) -> Result<NonNull<u8>> {
        let block =
            if size < SMALLEST_CACHED { allocate_small(size) } else { self.allocate_large(size) };
        block.ok_or_else(|| Error::resource_exhausted(format!("cannot allocate {size} bytes")))
    }

    unsafe fn deallocate(&self, _device_ordinal: usize, block: NonNull<u8>, size: usize) {
        if size < SMALLEST_CACHED {
            // SAFETY: `allocate` took a block of this size from `allocate_small`.
            return unsafe { free_small(block, size) };
        }
        // SAFETY: `allocate` took a block of this size from `Block::lend`.
        let block = unsafe { Block::reclaim(block) };
        if block.capacity <= self.cache_limit {
            // Unmapping is slow, so the evicted blocks are dropped after the lock.
            let _evicted = self.try_cache().map(|mut cache| cache.keep(block, self.cache_limit));
        }
    }
}

fn small_layout(size: usize) -> std::alloc::Layout {
    std::alloc::Layout::array::<u8>(size + ALLOCATION_ALIGNMENT).expect("the size is small")
}

/// Aligns by hand, since the system's aligned allocation is several times slower than its plain
/// one. The byte before the block says how far it was moved.
fn allocate_small(size: usize) -> Option<NonNull<u8>> {
    // SAFETY: the layout is not empty, and has room to skip 1 to `ALLOCATION_ALIGNMENT` bytes.
    unsafe {
        let base = NonNull::new(std::alloc::alloc(small_layout(size)))?;
        let skipped = ALLOCATION_ALIGNMENT - base.addr().get() % ALLOCATION_ALIGNMENT;
        base.add(skipped - 1).write(skipped as u8);
        Some(base.add(skipped))
    }
}

/// # Safety
///
/// `block` must come from `allocate_small(size)`.
unsafe fn free_small(block: NonNull<u8>, size: usize) {
    // SAFETY: this undoes what `allocate_small` did.
    unsafe {
        let base = block.sub(block.sub(1).read().into());
        std::alloc::dealloc(base.as_ptr(), small_layout(size));
    }
}

/// Rounds up to one of eight sizes for each doubling, so that near sizes share blocks.
fn size_class(size: usize) -> Option<usize> {
    size.checked_next_multiple_of(1 << (size.ilog2() - 3))
}

#[derive(Default)]
struct Cache {
    /// By capacity, oldest first, each with the time on `clock` at which it was freed.
    blocks: FxHashMap<usize, VecDeque<(u64, Block)>>,
    bytes: usize,
    clock: u64,
}

impl Cache {
    fn take(&mut self, capacity: usize) -> Option<Block> {
        let (_, block) = self.blocks.get_mut(&capacity)?.pop_back()?;
        self.bytes -= capacity;
        Some(block)
    }

    /// Returns the blocks that no longer fit.
    fn keep(&mut self, block: Block, limit: usize) -> Vec<Block> {
        self.bytes += block.capacity;
        self.clock += 1;
        self.blocks.entry(block.capacity).or_default().push_back((self.clock, block));
        let mut evicted = Vec::new();
        while self.bytes > limit {
            let queues = self.blocks.values_mut().filter(|queue| !queue.is_empty());
            let oldest = queues.min_by_key(|queue| queue[0].0).and_then(VecDeque::pop_front);
            let Some((_, block)) = oldest else { break };
            self.bytes -= block.capacity;
            evicted.push(block);
        }
        evicted
    }
}

/// Large memory. While it is lent, this record sits just before `start`.
struct Block {
    start: NonNull<u8>,
    capacity: usize,
    _storage: Storage,
}

enum Storage {
    Heap { _bytes: Vec<MaybeUninit<u8>> },
    Mapped { _mapping: MmapMut },
}

// SAFETY: `start` points into the storage that the block owns.
unsafe impl Send for Block {}

impl Block {
    fn new(capacity: usize, serial_number: usize) -> Option<Self> {
        // A load stalls behind a recent store whose address has the same low 12 bits, so
        // successive blocks start at places within a page that are far from each other.
        let offset = 128 + serial_number.wrapping_mul(3) % 8 * 512;
        let alignment = if capacity < HUGE_PAGE { PAGE } else { HUGE_PAGE };
        let length = capacity.checked_add(offset + alignment)?;
        let (base, storage) = if capacity < HUGE_PAGE {
            let mut bytes = Vec::<MaybeUninit<u8>>::new();
            bytes.try_reserve_exact(length).ok()?;
            (bytes.as_mut_ptr().cast::<u8>(), Storage::Heap { _bytes: bytes })
        } else {
            let mut mapping = MmapMut::map_anon(length).ok()?;
            advise_huge_pages(&mapping, capacity);
            (mapping.as_mut_ptr(), Storage::Mapped { _mapping: mapping })
        };
        let start = NonNull::new(base.wrapping_add(base.align_offset(alignment) + offset))?;
        Some(Self { start, capacity, _storage: storage })
    }

    fn lend(self) -> NonNull<u8> {
        const { assert!(size_of::<Self>() <= 128) };
        let start = self.start;
        // SAFETY: `start` is aligned, and at least 128 bytes into the storage.
        unsafe { start.cast::<Self>().sub(1).write(self) };
        start
    }

    /// # Safety
    ///
    /// `start` must come from [`Self::lend`], and be reclaimed once.
    unsafe fn reclaim(start: NonNull<u8>) -> Self {
        // SAFETY: `lend` put the record there.
        unsafe { start.cast::<Self>().sub(1).read() }
    }
}

/// Leaves out a last partial huge page, which would take more memory than the block needs.
#[cfg(target_os = "linux")]
fn advise_huge_pages(mapping: &MmapMut, capacity: usize) {
    let (start, length) = (mapping.as_ptr().align_offset(HUGE_PAGE), capacity / HUGE_PAGE);
    if let Err(error) = mapping.advise_range(memmap2::Advice::HugePage, start, length * HUGE_PAGE) {
        log::debug!("no huge pages: {error}");
    }
}

#[cfg(not(target_os = "linux"))]
fn advise_huge_pages(_mapping: &MmapMut, _capacity: usize) {}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::device::OwnedDeviceMemory;
    use crate::error::ErrorKind;

    fn block(allocator: &Arc<CachingAllocator>, size: usize) -> OwnedDeviceMemory {
        let allocator: Arc<dyn DeviceMemoryAllocator> = allocator.clone();
        OwnedDeviceMemory::allocate(&allocator, 0, size).unwrap()
    }

    #[test]
    fn blocks_of_every_kind_are_aligned_and_writable() {
        let allocator = Arc::new(CachingAllocator::default());
        for size in [1, 64, SMALLEST_CACHED - 1, SMALLEST_CACHED, HUGE_PAGE - 1, HUGE_PAGE + 1] {
            let blocks: Vec<_> = (0..9).map(|_| block(&allocator, size)).collect();
            for block in &blocks {
                assert_eq!(block.as_mut_ptr().addr() % ALLOCATION_ALIGNMENT, 0);
                // SAFETY: the block has this size.
                unsafe { block.as_mut_ptr().write_bytes(0xff, size) };
            }
        }
    }

    #[test]
    fn a_freed_block_is_reused_and_the_oldest_is_evicted() {
        let allocator = Arc::new(CachingAllocator::new(100 << 10));
        let first = block(&allocator, 64 << 10).as_mut_ptr();
        assert_eq!(block(&allocator, (64 << 10) - 5).as_mut_ptr(), first);
        drop(block(&allocator, 32 << 10));
        assert_eq!(allocator.cached_bytes(), 96 << 10);
        drop(block(&allocator, 16 << 10));
        assert_eq!(allocator.cached_bytes(), 48 << 10);
        drop(block(&allocator, 1 << 20));
        assert_eq!(allocator.cached_bytes(), 48 << 10);
    }

    #[test]
    fn successive_blocks_start_far_apart_within_a_page() {
        let allocator = Arc::new(CachingAllocator::default());
        let blocks: Vec<_> = (0..8).map(|_| block(&allocator, 1 << 16)).collect();
        let mut offsets: Vec<_> = blocks.iter().map(|b| b.as_mut_ptr().addr() % PAGE).collect();
        offsets.sort_unstable();
        assert!(offsets.windows(2).all(|pair| pair[1] - pair[0] >= 512), "{offsets:?}");
    }

    #[test]
    fn an_impossible_size_is_an_error() {
        for size in [1 << 60, usize::MAX] {
            let error = CachingAllocator::default().allocate(0, size).unwrap_err();
            assert_eq!(error.kind(), ErrorKind::ResourceExhausted);
        }
    }
}
