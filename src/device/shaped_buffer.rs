//! A tree of device memory with its shape.
//!
//! An array's buffer holds its elements in the order of its layout. That of a bounded dynamic array
//! has the bound's size with the live elements packed first, and then an `i32` for each dimension.
//! A tuple's buffer is its index table: the address of each element's buffer.

use std::fmt;
use std::sync::Arc;

use super::array_view::check_alignment;
use super::{ArrayView, DeviceMemory, Platform};
use crate::error::{Error, Result, bail, ensure};
use crate::literal::Literal;
use crate::shape::{ArrayShape, Shape, ShapeTree};

/// A value on a device, in memory that something else owns. Two indices may share an allocation.
///
/// It cannot outlive that memory:
///
/// ```compile_fail,E0505
/// # fn main() -> hlojit::Result<()> {
/// let elements = vec![1.0f32, 2.0];
/// let buffer = hlojit::ShapedBuffer::from_view(&hlojit::ArrayView::vector(&elements), 0);
/// drop(elements);
/// buffer.to_literal()?;
/// # Ok(()) }
/// ```
#[derive(Clone)]
pub struct ShapedBuffer<'a> {
    /// Where it differs from the tree's.
    on_host_shape: Option<Arc<Shape>>,
    device_ordinal: usize,
    pub(super) buffers: ShapeTree<DeviceMemory<'a>>,
}

impl<'a> ShapedBuffer<'a> {
    /// A buffer that has the same shape on the host and on the device, and no memory yet.
    pub fn new(shape: &Shape, device_ordinal: usize) -> Self {
        let buffers = ShapeTree::from_fn(shape, |_| DeviceMemory::NULL);
        Self { on_host_shape: None, device_ordinal, buffers }
    }

    /// A buffer with no memory yet. The shapes must have the same structure and element types.
    pub fn with_shapes(on_host: &Shape, on_device: &Shape, device_ordinal: usize) -> Result<Self> {
        let skeleton =
            |shape: &Shape| shape.map_arrays(&mut |array| ArrayShape::scalar(array.element_type()));
        ensure!(
            skeleton(on_host) == skeleton(on_device),
            "the on-host shape {on_host} does not correspond to the on-device shape {on_device}"
        );
        let on_host_shape = (on_host != on_device).then(|| Arc::new(on_host.clone()));
        Ok(Self { on_host_shape, ..Self::new(on_device, device_ordinal) })
    }

    /// Borrows an array where it lies.
    pub fn from_view(view: &ArrayView<'a>, device_ordinal: usize) -> Self {
        let mut buffer = Self::new(&view.shape().clone().into(), device_ordinal);
        buffer.buffers.values_mut()[0] = DeviceMemory::from_slice(view.bytes());
        buffer
    }

    /// The value's shape as the host sees it. For a result, dynamic dimensions have their live sizes.
    pub fn on_host_shape(&self) -> &Shape {
        self.on_host_shape.as_deref().unwrap_or(self.buffers.shape())
    }

    /// The shape that says how the memory holds the value.
    pub fn on_device_shape(&self) -> &Shape {
        self.buffers.shape()
    }

    /// The kind of device that holds the memory.
    pub fn platform(&self) -> Platform {
        Platform::Cpu
    }

    /// The device that holds the memory.
    pub fn device_ordinal(&self) -> usize {
        self.device_ordinal
    }

    /// The memory at each index of the on-device shape.
    pub fn buffers(&self) -> &ShapeTree<DeviceMemory<'a>> {
        &self.buffers
    }

    /// The memory at the empty index: an array's elements, or a tuple's index table.
    pub fn root_buffer(&self) -> DeviceMemory<'a> {
        self.buffers.values()[0]
    }

    /// The memory at `index`.
    pub fn buffer(&self, index: &[usize]) -> Result<DeviceMemory<'a>> {
        Ok(self.buffers.values()[self.buffers.positions(index)?.start])
    }

    /// Sets the memory at `index`. Its size and alignment are checked wherever it is used.
    pub fn set_buffer(&mut self, index: &[usize], memory: DeviceMemory<'a>) -> Result<()> {
        let position = self.buffers.positions(index)?.start;
        self.buffers.values_mut()[position] = memory;
        Ok(())
    }

    /// Sets all memory to null, and frees none.
    pub fn clear(&mut self) {
        self.buffers.values_mut().fill(DeviceMemory::NULL);
    }

    /// The part at `index`, in the same memory.
    pub fn sub_buffer(&self, index: &[usize]) -> Result<Self> {
        let buffers = self.buffers.subtree(index)?;
        let on_host_shape = self.on_host_shape.as_ref().and_then(|shape| shape.subshape(index));
        Ok(Self {
            on_host_shape: on_host_shape.cloned().map(Arc::new),
            device_ordinal: self.device_ordinal,
            buffers,
        })
    }

    /// The array at `index`, with its live shape and without a copy.
    pub fn array(&self, index: &[usize]) -> Result<ArrayView<'a>> {
        self.array_at(self.buffers.positions(index)?.start)
    }

    /// Every array, depth first, with its live shape and without a copy.
    pub fn arrays(&self) -> Result<Vec<ArrayView<'a>>> {
        self.buffers.leaf_positions().map(|position| self.array_at(position)).collect()
    }

    /// Copies the value to the host.
    pub fn to_literal(&self) -> Result<Literal> {
        let arrays =
            self.arrays()?.iter().map(ArrayView::to_literal).collect::<Result<Vec<_>>>()?;
        let literal = Literal::from_leaves(self.on_device_shape(), &mut arrays.into_iter());
        Ok(literal.expect("there is an array for each leaf"))
    }

    pub(crate) fn array_at(&self, position: usize) -> Result<ArrayView<'a>> {
        let shape = self.buffers.shape_at(position).try_array()?;
        let bytes = self.checked_bytes(position)?;
        if shape.is_static() {
            return ArrayView::of_buffer(shape.clone(), &bytes[..shape.byte_size()]);
        }
        let (sizes, _) = bytes[shape.byte_size()..].as_chunks();
        let live = live_shape(shape, sizes.iter().map(|size| i32::from_ne_bytes(*size)))?;
        let live_bytes = live.byte_size();
        ArrayView::of_buffer(live, &bytes[..live_bytes])
    }

    /// The memory at `position`, if it is large enough and aligned for the shape there.
    #[inline]
    pub(crate) fn checked_bytes(&self, position: usize) -> Result<&'a [u8]> {
        let (shape, memory) = (self.buffers.shape_at(position), self.buffers.values()[position]);
        let needed = buffer_bytes(shape);
        if memory.size() < needed {
            if memory.is_null() {
                bail!("the buffer of {shape} is null: it was never set, or was moved or donated");
            }
            bail!("the buffer of {shape} has {} bytes, but needs {needed}", memory.size());
        }
        if let Shape::Array(array) = shape {
            check_alignment(array, memory.bytes())?;
        }
        Ok(memory.bytes())
    }

    pub(crate) fn buffers_mut(&mut self) -> &mut [DeviceMemory<'a>] {
        self.buffers.values_mut()
    }

    pub(crate) fn set_device_ordinal(&mut self, device_ordinal: usize) {
        self.device_ordinal = device_ordinal;
    }

    /// The on-device shape, with the live sizes that the memory records in place of its bounds.
    pub(crate) fn live_shape(&self) -> Result<Shape> {
        let shape = self.on_device_shape();
        if shape.is_static() {
            return Ok(shape.clone());
        }
        let mut arrays = self.arrays()?.into_iter();
        Ok(shape.map_arrays(&mut |_| arrays.next().expect("one for each leaf").shape().clone()))
    }

    /// Makes the on-host shape the live one.
    pub(crate) fn read_live_shape(&mut self) -> Result<()> {
        self.on_host_shape = Some(Arc::new(self.live_shape()?));
        Ok(())
    }
}

/// Lists the tree with its addresses, sizes and shapes.
impl fmt::Display for ShapedBuffer<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "ShapedBuffer({}:{}), ", self.platform(), self.device_ordinal)?;
        write!(f, "on-host shape={:#}, ", self.on_host_shape())?;
        write!(f, "on-device shape={:#}:", self.on_device_shape())?;
        for (index, shape, memory) in self.buffers.iter() {
            write!(f, "\n{:indent$}{memory:?} : ", "", indent = 2 * index.len() + 2)?;
            match shape {
                Shape::Tuple(_) => f.write_str("tuple")?,
                _ => write!(f, "{shape:#}")?,
            }
        }
        Ok(())
    }
}

impl fmt::Debug for ShapedBuffer<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

/// The size of the buffer at the root of an on-device shape, or `usize::MAX` if that overflows.
#[inline]
pub(crate) fn buffer_bytes(shape: &Shape) -> usize {
    match shape {
        Shape::Array(array) if array.is_static() => array.byte_size(),
        Shape::Array(array) => array.byte_size().saturating_add(array.rank() * size_of::<i32>()),
        Shape::Tuple(elements) => elements.len() * size_of::<usize>(),
        Shape::Token => 0,
    }
}

/// The static shape, in the layout of `bounds`, that has the given sizes where `bounds` is dynamic.
pub(crate) fn live_shape(
    bounds: &ArrayShape,
    sizes: impl IntoIterator<Item = i32>,
) -> Result<ArrayShape> {
    let mut dims = crate::shape::Dims::from_slice(bounds.dims());
    for (dimension, (dim, size)) in dims.iter_mut().zip(sizes).enumerate() {
        if bounds.is_dynamic_dimension(dimension) {
            *dim = usize::try_from(size).ok().filter(|size| size <= dim).ok_or_else(|| {
                let message = format!("dimension {dimension} of {bounds} has the live size {size}");
                Error::invalid_argument(message)
            })?;
        }
    }
    Ok(bounds.with_static_dims(&dims))
}

/// Records the live sizes after the elements of a bounded dynamic array.
///
/// # Safety
///
/// `buffer` must have the [`buffer_bytes`] of `bounds`.
pub(crate) unsafe fn write_live_sizes(buffer: *mut u8, bounds: &ArrayShape, live: &ArrayShape) {
    for (dimension, &size) in live.dims().iter().enumerate().take(bounds.rank()) {
        // SAFETY: there is an `i32` for each dimension, aligned only as the elements are.
        unsafe {
            buffer.add(bounds.byte_size()).cast::<i32>().add(dimension).write_unaligned(size as i32)
        }
    }
}
