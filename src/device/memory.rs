//! Regions of device memory, borrowed and owned.

use std::fmt;
use std::marker::PhantomData;
use std::mem::ManuallyDrop;
use std::ptr::NonNull;
use std::sync::Arc;

use super::{ALLOCATION_ALIGNMENT, DeviceMemoryAllocator};
use crate::error::Result;
use crate::literal::NativeType;

/// A read-only region of memory that something else owns, or null.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct DeviceMemory<'a> {
    address: *mut u8,
    size: usize,
    owner: PhantomData<&'a [u8]>,
}

// SAFETY: it stands for a `&[u8]`.
unsafe impl Send for DeviceMemory<'_> {}
// SAFETY: it stands for a `&[u8]`.
unsafe impl Sync for DeviceMemory<'_> {}

impl<'a> DeviceMemory<'a> {
    /// No memory. Tokens and empty arrays have this too.
    pub const NULL: Self = Self { address: std::ptr::null_mut(), size: 0, owner: PhantomData };

    /// Borrows the caller's elements, without a copy.
    pub fn from_slice<T: NativeType>(elements: &'a [T]) -> Self {
        let address = elements.as_ptr().cast_mut().cast();
        Self { address, size: size_of_val(elements), owner: PhantomData }
    }

    /// A region given by its address.
    ///
    /// # Safety
    ///
    /// Whenever it is used during `'a`, the region must be initialized, readable and not changing.
    pub unsafe fn from_raw_parts(address: *mut u8, size: usize) -> Self {
        Self { address, size, owner: PhantomData }
    }

    /// Whether there is no memory.
    pub fn is_null(self) -> bool {
        self.address.is_null()
    }

    /// The region's address.
    pub fn as_ptr(self) -> *const u8 {
        self.address
    }

    /// The region's size in bytes.
    pub fn size(self) -> usize {
        self.size
    }

    /// The region's contents.
    pub fn bytes(self) -> &'a [u8] {
        if self.size == 0 {
            return &[];
        }
        // SAFETY: every constructor demands it.
        unsafe { std::slice::from_raw_parts(self.address, self.size) }
    }

    /// For the region's owner to write through.
    pub(crate) fn as_mut_ptr(self) -> *mut u8 {
        self.address
    }
}

impl fmt::Debug for DeviceMemory<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:p} ({} bytes)", self.address, self.size)
    }
}

/// One block, which goes back to its allocator on drop.
pub struct OwnedDeviceMemory {
    memory: DeviceMemory<'static>,
    device_ordinal: usize,
    allocator: Arc<dyn DeviceMemoryAllocator>,
}

impl OwnedDeviceMemory {
    /// The block is uninitialized. It must be written before a user is handed it.
    pub(crate) fn allocate(
        allocator: &Arc<dyn DeviceMemoryAllocator>,
        device_ordinal: usize,
        size: usize,
    ) -> Result<Self> {
        let memory = allocate(&**allocator, device_ordinal, size)?;
        Ok(Self { memory, device_ordinal, allocator: allocator.clone() })
    }

    /// # Safety
    ///
    /// `memory` must be a block of this allocator and device that has no other owner.
    pub(crate) unsafe fn adopt(
        memory: DeviceMemory<'static>,
        allocator: Arc<dyn DeviceMemoryAllocator>,
        device_ordinal: usize,
    ) -> Self {
        Self { memory, device_ordinal, allocator }
    }

    /// The block's address, size and contents.
    pub fn memory(&self) -> DeviceMemory<'_> {
        self.memory
    }

    /// The allocator that the block goes back to.
    pub fn allocator(&self) -> &Arc<dyn DeviceMemoryAllocator> {
        &self.allocator
    }

    /// Never null, so that even an empty block can become a slice.
    pub(crate) fn as_mut_ptr(&self) -> *mut u8 {
        non_null(self.memory.address)
    }

    /// Leaves the block to the caller to free.
    pub(crate) fn release(self) -> DeviceMemory<'static> {
        let mut this = ManuallyDrop::new(self);
        // SAFETY: `this` is neither dropped nor used for its allocator again.
        unsafe { std::ptr::drop_in_place(&raw mut this.allocator) };
        this.memory
    }
}

impl Drop for OwnedDeviceMemory {
    fn drop(&mut self) {
        // SAFETY: this is the block's only owner.
        unsafe { deallocate(&*self.allocator, self.device_ordinal, self.memory) }
    }
}

impl fmt::Debug for OwnedDeviceMemory {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.memory.fmt(f)
    }
}

/// Replaces the address of an empty array, which may be null, with one that a slice may have.
pub(crate) fn non_null(address: *mut u8) -> *mut u8 {
    if address.is_null() { std::ptr::without_provenance_mut(ALLOCATION_ALIGNMENT) } else { address }
}

/// An uninitialized block, or null for no bytes.
pub(super) fn allocate(
    allocator: &dyn DeviceMemoryAllocator,
    device_ordinal: usize,
    size: usize,
) -> Result<DeviceMemory<'static>> {
    if size == 0 {
        return Ok(DeviceMemory::NULL);
    }
    let address = allocator.allocate(device_ordinal, size)?.as_ptr();
    Ok(DeviceMemory { address, size, owner: PhantomData })
}

/// # Safety
///
/// `memory` must be null or a block of this allocator and device, and must not be used again.
pub(super) unsafe fn deallocate(
    allocator: &dyn DeviceMemoryAllocator,
    device_ordinal: usize,
    memory: DeviceMemory<'_>,
) {
    if let Some(block) = NonNull::new(memory.address).filter(|_| memory.size > 0) {
        // SAFETY: the caller promises it.
        unsafe { allocator.deallocate(device_ordinal, block, memory.size) }
    }
}
