//! A tree of device memory that owns its allocations.

use std::fmt;
use std::sync::Arc;

use bytemuck::Pod;
use rustc_hash::{FxHashMap, FxHashSet};

use super::memory::{allocate, deallocate};
use super::{ArrayView, DeviceMemory, DeviceMemoryAllocator, OwnedDeviceMemory, ShapedBuffer};
use crate::error::{Result, ensure};
use crate::literal::{Literal, NativeType};
use crate::shape::Shape;

/// A value on a device. Dropping it frees each of its distinct allocations once.
///
/// Nothing that is borrowed from it can outlive it:
///
/// ```compile_fail,E0505
/// # fn f(result: hlojit::ScopedShapedBuffer) -> hlojit::Result<()> {
/// let borrowed = result.as_shaped_buffer().clone();
/// drop(result);
/// borrowed.to_literal()?;
/// # Ok(()) }
/// ```
pub struct ScopedShapedBuffer {
    /// Its memory lives only as long as `self`, so it is never handed out with this lifetime.
    buffer: ShapedBuffer<'static>,
    allocator: Arc<dyn DeviceMemoryAllocator>,
    /// Whether two indices may have the same allocation.
    may_share: bool,
}

impl ScopedShapedBuffer {
    /// Takes over the memory of `buffer`, which is left null.
    ///
    /// # Safety
    ///
    /// Each region must be null or a whole, initialized block that `allocator` made for the
    /// buffer's device. Nothing else, copies of the regions included, may use or free it afterwards.
    pub unsafe fn from_shaped_buffer(
        buffer: &mut ShapedBuffer<'static>,
        allocator: Arc<dyn DeviceMemoryAllocator>,
    ) -> Self {
        let taken = buffer.clone();
        buffer.clear();
        Self { buffer: taken, allocator, may_share: true }
    }

    /// A buffer that owns nothing yet. `buffer` must be all null.
    pub(crate) fn empty(
        buffer: ShapedBuffer<'static>,
        allocator: Arc<dyn DeviceMemoryAllocator>,
    ) -> Self {
        debug_assert!(buffer.buffers.values().iter().all(|memory| memory.is_null()));
        Self { buffer, allocator, may_share: false }
    }

    /// Borrows the tree, to read it or to pass it as an argument.
    pub fn as_shaped_buffer(&self) -> &ShapedBuffer<'_> {
        &self.buffer
    }

    /// The allocator that the memory goes back to.
    pub fn memory_allocator(&self) -> &Arc<dyn DeviceMemoryAllocator> {
        &self.allocator
    }

    /// Gives up ownership. The memory leaks unless [`Self::from_shaped_buffer`] takes it back.
    #[must_use = "the memory leaks unless it is given an owner"]
    pub fn release(mut self) -> ShapedBuffer<'static> {
        let released = self.buffer.clone();
        self.buffer.clear();
        released
    }

    /// Moves out the part at `index`, leaving null in its place.
    ///
    /// Fails if that part shares an allocation with the rest.
    pub fn take_subtree(&mut self, index: &[usize]) -> Result<Self> {
        let range = self.buffer.buffers.positions(index)?;
        let taken = self.buffer.sub_buffer(index)?;
        let regions = self.buffer.buffers_mut();
        if self.may_share {
            let inside = regions[range.clone()].iter().filter(|memory| memory.size() > 0);
            let inside: FxHashSet<_> = inside.map(|memory| memory.as_ptr()).collect();
            let mut outside = regions[..range.start].iter().chain(&regions[range.end..]);
            ensure!(
                outside.all(|memory| !inside.contains(&memory.as_ptr())),
                "the part at {index:?} shares an allocation with the rest of the buffer"
            );
        }
        regions[range].fill(DeviceMemory::NULL);
        Ok(Self { buffer: taken, allocator: self.allocator.clone(), may_share: self.may_share })
    }

    /// Splits a tuple into its elements, without a copy. Any other value is its own one element.
    pub fn into_elements(mut self) -> Result<Vec<Self>> {
        let Some(count) = self.on_host_shape().as_tuple().map(<[Shape]>::len) else {
            return Ok(vec![self]);
        };
        (0..count).map(|element| self.take_subtree(&[element])).collect()
    }

    /// The value's shape. Dynamic dimensions have their live sizes.
    pub fn on_host_shape(&self) -> &Shape {
        self.buffer.on_host_shape()
    }

    /// The array at `index`, without a copy.
    pub fn array(&self, index: &[usize]) -> Result<ArrayView<'_>> {
        self.buffer.array(index)
    }

    /// Every array, depth first, without a copy.
    pub fn arrays(&self) -> Result<Vec<ArrayView<'_>>> {
        self.buffer.arrays()
    }

    /// The elements of the row-major array at `index`, without a copy. `&[]` is the whole value.
    pub fn as_slice<T: NativeType>(&self, index: &[usize]) -> Result<&[T]> {
        self.array(index)?.as_slice()
    }

    /// The elements of the row-major array at `index`, to be changed in place.
    pub fn as_mut_slice<T: NativeType + Pod>(&mut self, index: &[usize]) -> Result<&mut [T]> {
        let count = self.as_slice::<T>(index)?.len();
        let address = super::non_null(self.buffer.buffer(index)?.as_mut_ptr());
        // SAFETY: `as_slice` checked the region, which `self` owns and lends exclusively.
        Ok(unsafe { std::slice::from_raw_parts_mut(address.cast(), count) })
    }

    /// Copies the value to the host.
    pub fn to_literal(&self) -> Result<Literal> {
        self.buffer.to_literal()
    }

    /// Gives a null position uninitialized memory, to be written before a user is handed `self`.
    pub(crate) fn allocate_at(&mut self, position: usize, size: usize) -> Result<*mut u8> {
        let memory = allocate(&*self.allocator, self.buffer.device_ordinal(), size)?;
        self.buffer.buffers_mut()[position] = memory;
        Ok(super::non_null(memory.as_mut_ptr()))
    }

    /// Gives a null position a block of the same allocator and device.
    pub(crate) fn adopt_at(&mut self, position: usize, block: OwnedDeviceMemory) {
        assert!(Arc::ptr_eq(block.allocator(), &self.allocator));
        self.buffer.buffers_mut()[position] = block.release();
    }

    /// Fills the table of each tuple that has one of the right size.
    pub(crate) fn write_index_tables(&mut self) {
        let tree = &self.buffer.buffers;
        for (position, table) in tree.values().iter().enumerate() {
            let children = tree.children(position).iter();
            for (slot, &child) in children.enumerate().take(table.size() / size_of::<usize>()) {
                let address = tree.values()[child].as_ptr().expose_provenance();
                // SAFETY: the table is ours, is aligned as every block is, and has this slot.
                unsafe { table.as_mut_ptr().cast::<usize>().add(slot).write(address) };
            }
        }
    }

    pub(crate) fn read_live_shape(&mut self) -> Result<()> {
        self.buffer.read_live_shape()
    }

    /// Splits into the tree and, for each position, the owner that keeps its memory alive.
    pub(crate) fn into_owners(self) -> (ShapedBuffer<'static>, Vec<Arc<OwnedDeviceMemory>>) {
        let (allocator, may_share) = (self.allocator.clone(), self.may_share);
        let buffer = self.release();
        let mut seen = FxHashMap::default();
        let owner = |&memory: &DeviceMemory<'static>| {
            let adopt = || {
                let (allocator, device) = (allocator.clone(), buffer.device_ordinal());
                // SAFETY: the block was ours, and is adopted once.
                Arc::new(unsafe { OwnedDeviceMemory::adopt(memory, allocator, device) })
            };
            match may_share && memory.size() > 0 {
                true => seen.entry(memory.as_ptr()).or_insert_with(adopt).clone(),
                false => adopt(),
            }
        };
        let owners = buffer.buffers.values().iter().map(owner).collect();
        (buffer, owners)
    }
}

impl Drop for ScopedShapedBuffer {
    fn drop(&mut self) {
        let mut freed = FxHashSet::default();
        for &memory in self.buffer.buffers.values() {
            if !self.may_share || freed.insert(memory.as_ptr()) {
                // SAFETY: the block is ours, and this is its first index.
                unsafe { deallocate(&*self.allocator, self.buffer.device_ordinal(), memory) }
            }
        }
    }
}

impl fmt::Display for ScopedShapedBuffer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.buffer.fmt(f)
    }
}

impl fmt::Debug for ScopedShapedBuffer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}
