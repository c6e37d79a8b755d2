//! Fixed blocks of memory for each thread, for packed operands and other cache-sized staging.

use std::cell::Cell;
use std::thread::LocalKey;

use bytemuck::Pod;

/// The size of each thread's block. Pages that no routine touches are never committed.
pub const THREAD_BLOCK_BYTES: usize = 1 << 20;
const ALIGNMENT: usize = 64;

type Slot = Cell<Option<Box<[u8]>>>;

thread_local! {
    static BLOCK: Slot = const { Cell::new(None) };
    static BAND_BLOCK: Slot = const { Cell::new(None) };
}

/// Lends a second block, for what routines and kernels hand on while they use the first.
pub fn with_band_block<R>(work: impl FnOnce(&mut [u8]) -> R) -> R {
    lend(&BAND_BLOCK, work)
}

/// Lends all of this thread's block, as [`with_thread_block`] does.
pub(crate) fn with_thread_bytes<R>(work: impl FnOnce(&mut [u8]) -> R) -> R {
    lend(&BLOCK, work)
}

/// Lends the start of this thread's block, aligned to a cache line, with whatever it last held.
pub(crate) fn with_thread_block<T: Pod, R>(work: impl FnOnce(&mut T) -> R) -> R {
    const { assert!(size_of::<T>() <= THREAD_BLOCK_BYTES && align_of::<T>() <= ALIGNMENT) };
    lend(&BLOCK, |block| work(bytemuck::from_bytes_mut(&mut block[..size_of::<T>()])))
}

/// A thread's block is allocated when it first needs one, and freed when it ends.
fn lend<R>(slot: &'static LocalKey<Slot>, work: impl FnOnce(&mut [u8]) -> R) -> R {
    let kept = slot.try_with(Cell::take).ok().flatten();
    let mut block = kept.unwrap_or_else(|| vec![0; THREAD_BLOCK_BYTES + ALIGNMENT].into());
    let start = block.as_ptr().addr().wrapping_neg() % ALIGNMENT;
    let result = work(&mut block[start..start + THREAD_BLOCK_BYTES]);
    _ = slot.try_with(|slot| slot.set(Some(block)));
    result
}
