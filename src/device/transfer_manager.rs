//! Moving values between the host and devices.

use std::sync::Arc;

use super::{
    ArrayView, Device, DeviceMemoryAllocator, ScopedShapedBuffer, ShapedBuffer, buffer_bytes,
    write_live_sizes,
};
use crate::error::{Result, ensure};
use crate::literal::Literal;
use crate::shape::{ArrayShape, Shape};

/// Knows how a device holds values: it sizes, allocates, fills and reads buffers.
#[derive(Clone, Copy, Debug, Default)]
#[non_exhaustive]
pub struct TransferManager;

impl TransferManager {
    /// The transfer manager of the CPU platform.
    pub fn new() -> Self {
        Self
    }

    /// How a device holds a value: as the host does, and row-major where the layout is open.
    pub fn host_shape_to_device_shape(&self, shape: &Shape) -> Shape {
        shape.map_arrays(&mut |array| match array.has_layout() {
            true => array.clone(),
            false => array.clone().with_default_layout(),
        })
    }

    /// The bytes of the root buffer: an array's elements and live sizes, or a tuple's index table.
    pub fn byte_size_requirement(&self, shape: &Shape) -> Result<usize> {
        shape.as_array().map_or(Ok(()), ArrayShape::check_limits)?;
        Ok(buffer_bytes(shape))
    }

    /// Allocates zeroed memory for every index of `shape`, whose arrays must have layouts.
    ///
    /// It writes no index table; [`Self::write_tuple_index_tables`] and transfers do.
    pub fn allocate_scoped_shaped_buffer(
        &self,
        shape: &Shape,
        allocator: &Arc<dyn DeviceMemoryAllocator>,
        device_ordinal: usize,
    ) -> Result<ScopedShapedBuffer> {
        ensure!(
            shape.leaves().all(|array| array.has_layout() || array.rank() == 0),
            "cannot allocate {shape:#}: the shape must have a layout"
        );
        let null = ShapedBuffer::new(&self.host_shape_to_device_shape(shape), device_ordinal);
        let sizes = null.buffers().map(|shape, _| self.byte_size_requirement(shape));
        let mut buffer = ScopedShapedBuffer::empty(null, allocator.clone());
        for (position, size) in sizes.values().iter().enumerate() {
            let size = size.clone()?;
            let memory = buffer.allocate_at(position, size)?;
            // SAFETY: the block is new, and has this size.
            unsafe { memory.write_bytes(0, size) };
        }
        Ok(buffer)
    }

    /// Makes the table of each tuple hold the addresses of its elements' buffers.
    pub fn write_tuple_index_tables(&self, buffer: &mut ScopedShapedBuffer) {
        buffer.write_index_tables();
    }

    /// Copies a value into `buffer`, in the buffer's layouts, and writes its index tables.
    pub fn transfer_literal_to_device(
        &self,
        literal: &Literal,
        buffer: &mut ScopedShapedBuffer,
    ) -> Result<()> {
        let (given, shape) = (literal.shape(), buffer.as_shaped_buffer().on_device_shape());
        ensure!(shape.admits(&given), "cannot transfer {given} to a buffer of {shape}");
        let arrays: Vec<_> = literal.leaves().into_iter().map(ArrayView::from).collect();
        self.transfer_arrays_to_device(&arrays, buffer)
    }

    /// Like [`Self::transfer_literal_to_device`], from an array for each leaf, depth first.
    pub fn transfer_arrays_to_device(
        &self,
        arrays: &[ArrayView<'_>],
        buffer: &mut ScopedShapedBuffer,
    ) -> Result<()> {
        let target = buffer.as_shaped_buffer();
        let (tree, shape) = (target.buffers(), target.on_device_shape());
        let (needed, given) = (shape.leaves().count(), arrays.len());
        ensure!(needed == given, "{shape} has {needed} arrays, but {given} were given");
        for ((position, leaf), array) in tree.leaf_positions().zip(shape.leaves()).zip(arrays) {
            let given = array.shape();
            ensure!(leaf.admits(given), "cannot transfer {given} to a buffer of {leaf}");
            target.checked_bytes(position)?;
        }
        for ((position, leaf), array) in tree.leaf_positions().zip(shape.leaves()).zip(arrays) {
            let memory = tree.values()[position].as_mut_ptr();
            // SAFETY: the memory is large enough, and is borrowed exclusively from its owner.
            unsafe {
                array.copy_to(memory, leaf);
                if !leaf.is_static() {
                    write_live_sizes(memory, leaf, array.shape());
                }
            }
        }
        if !shape.is_static() {
            buffer.read_live_shape()?;
        }
        buffer.write_index_tables();
        Ok(())
    }

    /// Copies a value to the host, with its live shape and in row-major order.
    pub fn transfer_literal_from_device(&self, buffer: &ShapedBuffer<'_>) -> Result<Literal> {
        buffer.to_literal()
    }

    /// Queues a value for the next `infeed` on `device`, and does not wait for it.
    pub fn transfer_literal_to_infeed(&self, device: &Device, literal: Literal) {
        device.feeds().infeed.push(literal);
    }

    /// Makes an `infeed` that finds the queue empty fail, where it would wait, until more is queued.
    pub fn close_infeed(&self, device: &Device) {
        device.feeds().infeed.close();
    }

    /// Waits for the next value of an `outfeed` on `device`; `None` once the outfeed is closed.
    pub fn transfer_literal_from_outfeed(&self, device: &Device) -> Option<Literal> {
        device.feeds().outfeed.pop(&Default::default()).ok().flatten()
    }

    /// The next value of an `outfeed` on `device`, if one is there already.
    pub fn try_transfer_literal_from_outfeed(&self, device: &Device) -> Option<Literal> {
        device.feeds().outfeed.try_pop()
    }

    /// Ends the waits for an empty outfeed, until a program writes to it again.
    pub fn close_outfeed(&self, device: &Device) {
        device.feeds().outfeed.close();
    }
}
