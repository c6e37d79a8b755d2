//! Memory between inaccessible pages. Sanitizers do not see generated code, but the processor does.

use std::ptr::{self, NonNull};
use std::slice;

use hlojit::{ALLOCATION_ALIGNMENT, DeviceMemoryAllocator, Error, ErrorKind, Result};

/// Fills fresh memory. It is a huge number in each wide type, and not a valid `pred`.
const POISON: u8 = 0x7b;

/// The end of a block that touches its guard page.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Edge {
    Start,
    End,
}

/// Where a block lies in a mapping that begins and ends with a guard page.
struct Placement {
    page: usize,
    usable: usize,
    offset: usize,
}

impl Placement {
    fn new(size: usize, alignment: usize, edge: Edge) -> Self {
        // SAFETY: `sysconf` has no preconditions.
        let page = unsafe { libc::sysconf(libc::_SC_PAGESIZE) } as usize;
        let usable = size.next_multiple_of(page);
        let slack = if edge == Edge::End { usable - size.next_multiple_of(alignment) } else { 0 };
        Self { page, usable, offset: page + slack }
    }

    fn length(&self) -> usize {
        self.usable + 2 * self.page
    }

    /// Returns the block, poisoned.
    fn map(&self) -> Option<NonNull<u8>> {
        let flags = libc::MAP_PRIVATE | libc::MAP_ANONYMOUS;
        // SAFETY: the mapping is new, and only its inside is opened and written.
        unsafe {
            let mapping = libc::mmap(ptr::null_mut(), self.length(), libc::PROT_NONE, flags, -1, 0);
            if mapping == libc::MAP_FAILED {
                return None;
            }
            if libc::mprotect(
                mapping.add(self.page),
                self.usable,
                libc::PROT_READ | libc::PROT_WRITE,
            ) != 0
            {
                libc::munmap(mapping, self.length());
                return None;
            }
            mapping.add(self.page).write_bytes(POISON, self.usable);
            NonNull::new(mapping.add(self.offset).cast())
        }
    }

    /// Panics if anything has written between the block and its guard pages.
    ///
    /// # Safety
    ///
    /// `block` must come from [`Self::map`] on an equal placement, and not be used again.
    unsafe fn unmap(&self, block: NonNull<u8>, size: usize) {
        let before = self.offset - self.page;
        // SAFETY: both margins are in the accessible part of the mapping, which is still there.
        let is_intact = unsafe {
            let start = slice::from_raw_parts(block.as_ptr().sub(before), before);
            let end = slice::from_raw_parts(block.as_ptr().add(size), self.usable - before - size);
            start.iter().chain(end).all(|&byte| byte == POISON)
        };
        // SAFETY: this is the whole mapping, and the caller has given it up.
        unsafe { libc::munmap(block.as_ptr().sub(self.offset).cast(), self.length()) };
        assert!(is_intact, "something wrote outside a block of {size} bytes");
    }
}

/// Gives each block a mapping of its own, so that a stray access or a use after free faults.
pub struct GuardPageAllocator(pub Edge);

// SAFETY: each block is in its own mapping, at a multiple of the alignment from a page boundary.
unsafe impl DeviceMemoryAllocator for GuardPageAllocator {
    fn allocate(&self, _: usize, size: usize) -> Result<NonNull<u8>> {
        let block = Placement::new(size, ALLOCATION_ALIGNMENT, self.0).map();
        block.ok_or_else(|| {
            Error::new(ErrorKind::ResourceExhausted, format!("cannot map {size} bytes"))
        })
    }

    unsafe fn deallocate(&self, _: usize, block: NonNull<u8>, size: usize) {
        // SAFETY: the caller passes the size that made the block.
        unsafe { Placement::new(size, ALLOCATION_ALIGNMENT, self.0).unmap(block, size) }
    }
}

/// Bytes that cannot be written, and whose last is the last before a guard page.
pub struct GuardedBlock {
    block: NonNull<u8>,
    size: usize,
}

impl GuardedBlock {
    pub fn read_only(bytes: &[u8]) -> Self {
        let (size, placement) = (bytes.len(), Placement::new(bytes.len(), 1, Edge::End));
        let block = placement.map().expect("there is memory for an argument");
        // SAFETY: the block has `size` bytes, and the protected pages are those around it.
        unsafe {
            block.as_ptr().copy_from(bytes.as_ptr(), size);
            let first_page = block.as_ptr().sub(placement.offset - placement.page);
            libc::mprotect(first_page.cast(), placement.usable, libc::PROT_READ);
        }
        Self { block, size }
    }

    pub fn bytes(&self) -> &[u8] {
        // SAFETY: the block is initialized, and lives as long as `self`.
        unsafe { slice::from_raw_parts(self.block.as_ptr(), self.size) }
    }
}

impl Drop for GuardedBlock {
    fn drop(&mut self) {
        // SAFETY: this is the placement that made the block.
        unsafe { Placement::new(self.size, 1, Edge::End).unmap(self.block, self.size) }
    }
}
