//! A fixed block of memory for each thread, for packed operands and other cache-sized staging.

use std::cell::Cell;

use bytemuck::Pod;

/// The size of each thread's block. Pages that no routine touches are never committed.
pub(crate) const THREAD_BLOCK_BYTES: usize = 1 << 20;
const ALIGNMENT: usize = 64;

thread_local! {
    static BLOCK: Cell<Option<Box<[u8]>>> = const { Cell::new(None) };
}

/// Lends all of this thread's block, as [`with_thread_block`] does.
pub(crate) fn with_thread_bytes<R>(work: impl FnOnce(&mut [u8]) -> R) -> R {
    with_thread_block(|block: &mut [[u8; 1024]; THREAD_BLOCK_BYTES / 1024]| {
        work(block.as_flattened_mut())
    })
}

/// Lends the start of this thread's block, aligned to a cache line, with whatever it last held.
/// A thread's block is allocated when it first needs one, and freed when it ends.
pub(crate) fn with_thread_block<T: Pod, R>(work: impl FnOnce(&mut T) -> R) -> R {
    const { assert!(size_of::<T>() <= THREAD_BLOCK_BYTES && align_of::<T>() <= ALIGNMENT) };
    let kept = BLOCK.try_with(Cell::take).ok().flatten();
    let mut block = kept.unwrap_or_else(|| vec![0; THREAD_BLOCK_BYTES + ALIGNMENT].into());
    let start = block.as_ptr().addr().wrapping_neg() % ALIGNMENT;
    let result = work(bytemuck::from_bytes_mut(&mut block[start..start + size_of::<T>()]));
    _ = BLOCK.try_with(|slot| slot.set(Some(block)));
    result
}
