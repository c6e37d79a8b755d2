//! Where device memory comes from.

use std::ptr::NonNull;

use crate::error::Result;

/// The alignment in bytes of every block that an allocator returns.
pub const ALLOCATION_ALIGNMENT: usize = 64;

/// A source of memory for buffers, results and scratch space.
///
/// # Safety
///
/// A block must be aligned to [`ALLOCATION_ALIGNMENT`], overlap no other, and stay readable and
/// writable from any thread until it is deallocated, even if the allocator is dropped first.
pub unsafe trait DeviceMemoryAllocator: Send + Sync {
    /// Returns `size` bytes, which need not be initialized. The library never asks for zero bytes.
    fn allocate(&self, device_ordinal: usize, size: usize) -> Result<NonNull<u8>>;

    /// Takes a block back.
    ///
    /// # Safety
    ///
    /// `block` must come from [`Self::allocate`] on this allocator, with this ordinal and size, and
    /// must not be used again.
    unsafe fn deallocate(&self, device_ordinal: usize, block: NonNull<u8>, size: usize);
}
