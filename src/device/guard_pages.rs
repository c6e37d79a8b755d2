//! Memory between inaccessible pages, for finding stray accesses. Sanitizers do not see generated
//! code, but the processor does.

use std::ops::Range;
use std::ptr::NonNull;
use std::sync::{Mutex, PoisonError};

use memmap2::{MmapMut, MmapOptions};
use rustc_hash::FxHashMap;

use super::{ALLOCATION_ALIGNMENT, DeviceMemoryAllocator};
use crate::error::{Error, Result};

/// Fills fresh memory. It is a huge number in each wide type, and not a valid `pred`.
const POISON: u8 = 0x7b;

/// Places blocks one after another, each as near before a guard page as its alignment lets it be.
#[derive(Clone, Debug, Default)]
pub(crate) struct GuardedLayout {
    blocks: Vec<Range<usize>>,
}

impl GuardedLayout {
    /// Adds a block, and returns its offset. Sizes saturate, and so become an allocation failure.
    pub(crate) fn add(&mut self, bytes: usize) -> usize {
        let round_up = |unit| bytes.checked_next_multiple_of(unit).unwrap_or(usize::MAX);
        let margin = round_up(page_size()) - round_up(ALLOCATION_ALIGNMENT);
        let start = self.size().saturating_add(margin);
        self.blocks.push(start..start.saturating_add(bytes));
        start
    }

    /// Adds a block at the offset that [`Self::size`] gives.
    pub(crate) fn append(&mut self, bytes: usize) {
        self.blocks.push(self.size()..self.size().saturating_add(bytes));
    }

    /// The bytes of all the blocks, and of the guard pages before, between and after them.
    pub(crate) fn size(&self) -> usize {
        self.blocks.last().map_or(0, |last| pages(last).end).saturating_add(page_size())
    }

    /// Memory in which only the pages of the blocks can be touched.
    pub(crate) fn map(self) -> Result<GuardedMemory> {
        let size = self.size();
        let failed =
            |error| Error::resource_exhausted(format!("cannot map {size} guarded bytes: {error}"));
        let mut mapping = MmapOptions::new().len(size).map_anon().map_err(failed)?;
        mapping.fill(POISON);
        let base = mapping.as_mut_ptr();
        for guard in self.blocks.iter().map(|block| pages(block).end).chain([0]) {
            // SAFETY: the page is in the mapping, and is never touched again.
            unsafe { forbid(base.add(guard)) }.map_err(failed)?;
        }
        Ok(GuardedMemory { layout: self, base, _mapping: mapping })
    }
}

/// The pages that hold a block.
fn pages(block: &Range<usize>) -> Range<usize> {
    let page = page_size();
    block.start / page * page..block.end.checked_next_multiple_of(page).unwrap_or(usize::MAX)
}

#[cfg(unix)]
fn page_size() -> usize {
    // SAFETY: `sysconf` has no preconditions.
    unsafe { libc::sysconf(libc::_SC_PAGESIZE) as usize }
}

/// # Safety
///
/// `page` must be a page of a private mapping, to which no reference is held.
#[cfg(unix)]
unsafe fn forbid(page: *mut u8) -> std::io::Result<()> {
    // SAFETY: the caller vouches for the page.
    match unsafe { libc::mprotect(page.cast(), page_size(), libc::PROT_NONE) } {
        0 => Ok(()),
        _ => Err(std::io::Error::last_os_error()),
    }
}

#[cfg(windows)]
fn page_size() -> usize {
    4096
}

#[cfg(windows)]
unsafe fn forbid(page: *mut u8) -> std::io::Result<()> {
    use windows_sys::Win32::System::Memory::{PAGE_NOACCESS, VirtualProtect};

    // SAFETY: the caller vouches for the page.
    match unsafe { VirtualProtect(page.cast(), page_size(), PAGE_NOACCESS, &mut 0) } {
        0 => Err(std::io::Error::last_os_error()),
        _ => Ok(()),
    }
}

pub(crate) struct GuardedMemory {
    layout: GuardedLayout,
    base: *mut u8,
    _mapping: MmapMut,
}

// SAFETY: `base` points into the mapping, which the value owns.
unsafe impl Send for GuardedMemory {}

impl GuardedMemory {
    pub(crate) fn base(&self) -> *mut u8 {
        self.base
    }

    /// Fails if anything has written between a block and its guard pages.
    pub(crate) fn check_margins(&self) -> Result<()> {
        for block in &self.layout.blocks {
            let pages = pages(block);
            // SAFETY: the margins are in the accessible pages, and belong to no block.
            let is_changed = |offset: usize| unsafe { self.base.add(offset).read() } != POISON;
            if (pages.start..block.start).chain(block.end..pages.end).any(is_changed) {
                return Err(Error::internal(format!(
                    "something wrote outside a buffer of {} bytes",
                    block.len()
                )));
            }
        }
        Ok(())
    }
}

/// An allocator for tests. It poisons each block and puts it just before a guard page in a mapping
/// of its own, so that a stray access or a use after free ends the process at once.
///
/// # Panics
///
/// Deallocation panics if something wrote between the block and its guard pages.
pub(crate) struct GuardPageAllocator;

/// The mapping of each block by its address. Blocks must outlive their allocator.
static MAPPINGS: Mutex<Option<FxHashMap<usize, GuardedMemory>>> = Mutex::new(None);

fn with_mappings<T>(change: impl FnOnce(&mut FxHashMap<usize, GuardedMemory>) -> T) -> T {
    change(MAPPINGS.lock().unwrap_or_else(PoisonError::into_inner).get_or_insert_default())
}

// SAFETY: each block is aligned in a mapping of its own, which stays until it is deallocated.
unsafe impl DeviceMemoryAllocator for GuardPageAllocator {
    fn allocate(&self, _: usize, size: usize) -> Result<NonNull<u8>> {
        let mut layout = GuardedLayout::default();
        let offset = layout.add(size);
        let memory = layout.map()?;
        let block =
            NonNull::new(memory.base.wrapping_add(offset)).expect("a mapping is not at zero");
        with_mappings(|mappings| mappings.insert(block.addr().get(), memory));
        Ok(block)
    }

    unsafe fn deallocate(&self, _: usize, block: NonNull<u8>, _: usize) {
        let memory = with_mappings(|mappings| mappings.remove(&block.addr().get()));
        if let Err(error) = memory.expect("the block is allocated").check_margins() {
            panic!("{error}");
        }
    }
}

#[cfg(all(test, unix))]
mod tests {
    use std::os::fd::AsRawFd;

    use super::*;

    /// Asks the kernel, which fails where a load would fault.
    fn is_readable(address: *const u8) -> bool {
        let (_reader, writer) = std::io::pipe().unwrap();
        // SAFETY: `write` checks the address itself.
        unsafe { libc::write(writer.as_raw_fd(), address.cast(), 1) == 1 }
    }

    #[test]
    fn each_block_ends_at_a_guard_page() {
        let mut layout = GuardedLayout::default();
        let blocks = [64, 0, 3 * page_size(), 128].map(|bytes| (layout.add(bytes), bytes));
        let memory = layout.map().unwrap();
        for (offset, bytes) in blocks {
            let end = memory.base().wrapping_add(offset + bytes);
            assert_eq!((is_readable(end.wrapping_sub(1)), is_readable(end)), (bytes > 0, false));
        }
        assert!(!is_readable(memory.base()));
    }

    #[test]
    fn a_write_short_of_the_guard_page_is_noticed() {
        let mut layout = GuardedLayout::default();
        let offset = layout.add(12);
        let memory = layout.map().unwrap();
        // SAFETY: the byte is in the block's page.
        let write = |index: usize| unsafe { memory.base().add(offset + index).write(0) };
        write(11);
        assert!(memory.check_margins().is_ok());
        write(12);
        assert!(memory.check_margins().is_err());
    }
}
