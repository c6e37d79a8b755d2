//! Copies from the host to a buffer, back, and between buffers.

use std::ffi::c_int;
use std::mem::ManuallyDrop;
use std::sync::Arc;

use hlojit::{
    ArrayShape, DeviceMemory, ElementType, Result, ScopedShapedBuffer, Shape, ShapedBuffer,
    TransferManager,
};

use crate::abi::{self, Given, GivenSlice, Header, arguments};
use crate::buffer::Buffer;
use crate::client::{Client, Device};
use crate::element_type;
use crate::error::{invalid, unimplemented};
use crate::event::{self, Event};
use crate::strided::{self, packed_strides, row_major_strides};

/// `PJRT_Buffer_MemoryLayout`. jaxlib leaves its sizes unset, so they are not checked.
#[repr(C)]
pub struct Layout {
    _header: Header,
    form: LayoutForm,
    kind: c_int,
}

#[repr(C)]
union LayoutForm {
    tiled: ManuallyDrop<TiledLayout>,
    strided: ManuallyDrop<StridedLayout>,
}

#[repr(C)]
struct TiledLayout {
    _header: Header,
    minor_to_major: GivenSlice<i64>,
    _tiles: [usize; 2],
    tile_count: usize,
}

#[repr(C)]
struct StridedLayout {
    _header: Header,
    byte_strides: GivenSlice<i64>,
}

impl Layout {
    const TILED: c_int = 0;

    /// The byte strides of a layout that has no gaps.
    fn strides(&self, shape: &ArrayShape) -> Result<Vec<i64>> {
        if self.kind == Self::TILED {
            // SAFETY: the kind says which form the caller set.
            let tiled = unsafe { &self.form.tiled };
            if tiled.tile_count > 0 {
                return Err(unimplemented("tiled layouts are not supported"));
            }
            let order = Vec::from_iter(tiled.minor_to_major.get()?.iter().map(|&d| d as usize));
            shape.clone().with_layout(&order)?;
            return Ok(packed_strides(shape, &order));
        }
        // SAFETY: the kind says which form the caller set.
        let strides =
            one_for_each_dimension(unsafe { &self.form.strided }.byte_strides.get()?, shape)?;
        let mut order = Vec::from_iter(0..shape.rank());
        order.sort_by_key(|&dimension| strides[dimension]);
        match are_equivalent(shape, strides, &packed_strides(shape, &order)) {
            true => Ok(strides.to_vec()),
            false => Err(unimplemented("a layout with gaps is not supported")),
        }
    }
}

fn one_for_each_dimension<'a>(strides: &'a [i64], shape: &ArrayShape) -> Result<&'a [i64]> {
    match strides.len() == shape.rank() {
        true => Ok(strides),
        false => Err(invalid(format!("{shape} cannot have the strides {strides:?}"))),
    }
}

fn are_equivalent(shape: &ArrayShape, ours: &[i64], theirs: &[i64]) -> bool {
    shape.element_count() == 0
        || (0..shape.rank()).all(|d| shape.dims()[d] == 1 || ours[d] == theirs[d])
}

arguments!(FromHost {
    client: Given<Client>,
    data: Given<u8>,
    element_type: c_int,
    dims: GivenSlice<i64>,
    byte_strides: GivenSlice<i64>,
    _semantics: c_int,
    _device_and_memory: [*const Device; 2],
    layout: Given<Layout>,
    done_with_data: *const Event,
    buffer: *const Buffer,
});

/// Always copies, which every kind of `PJRT_HostBufferSemantics` allows.
pub fn from_host(arguments: &mut FromHost) -> Result<()> {
    let device = &arguments.client.get()?.device;
    let buffer = if arguments.element_type == element_type::TOKEN {
        token(device)?
    } else {
        let dims = arguments.dims.get()?;
        let sizes: Result<Vec<_>, _> = dims.iter().map(|&size| usize::try_from(size)).collect();
        let sizes = sizes.map_err(|_| invalid(format!("a dimension of {dims:?} is negative")))?;
        let shape = ArrayShape::new(element_type::from_code(arguments.element_type)?, &sizes);
        if TransferManager::new().byte_size_requirement(&shape.clone().into())? > 0 {
            arguments.data.get()?;
        }
        let row_major = row_major_strides(&shape);
        if let Some(layout) = arguments.layout.optional()
            && !are_equivalent(&shape, &layout.strides(&shape)?, &row_major)
        {
            return Err(unimplemented("a buffer's layout must be row-major"));
        }
        let strides = match arguments.byte_strides.get()? {
            [] => &row_major,
            strides => one_for_each_dimension(strides, &shape)?,
        };
        // SAFETY: the caller promises the array.
        unsafe { upload(device, &shape, arguments.data.as_ptr(), strides) }?
    };
    (arguments.buffer, arguments.done_with_data) = (abi::give(buffer), event::READY);
    Ok(())
}

fn token(device: &Arc<Device>) -> Result<Buffer> {
    let allocator = device.run_options.allocator();
    let token =
        TransferManager::new().allocate_scoped_shaped_buffer(&Shape::Token, allocator, 0)?;
    Buffer::new(device, token)
}

/// # Safety
///
/// `data` and `strides` must describe an array of `shape`, which must be within the limits.
unsafe fn upload(
    device: &Arc<Device>,
    shape: &ArrayShape,
    data: *const u8,
    strides: &[i64],
) -> Result<Buffer> {
    let (allocator, size) = (device.run_options.allocator(), shape.byte_size());
    let mut contents = ShapedBuffer::new(&shape.clone().into(), 0);
    if size > 0 {
        let block = allocator.allocate(0, size)?.as_ptr();
        // SAFETY: the block is new and has the array's size, and the copy fills it.
        unsafe {
            strided::copy(shape, (data, strides), (block, &row_major_strides(shape)));
            clear_spare_bits(shape.element_type(), std::slice::from_raw_parts_mut(block, size));
            contents.set_buffer(&[], DeviceMemory::from_raw_parts(block, size))?;
        }
    }
    // SAFETY: the memory is null, or a whole block of this allocator with no other owner.
    let contents =
        unsafe { ScopedShapedBuffer::from_shaped_buffer(&mut contents, allocator.clone()) };
    Buffer::new(device, contents)
}

/// Programs assume that a `pred` is 0 or 1, and that a narrow type's high bits are clear.
fn clear_spare_bits(element_type: ElementType, bytes: &mut [u8]) {
    if element_type == ElementType::Pred {
        bytes.iter_mut().for_each(|byte| *byte = (*byte).min(1));
    } else if element_type.bits() < 8 {
        let mask = (1 << element_type.bits()) - 1;
        bytes.iter_mut().for_each(|byte| *byte &= mask);
    }
}

arguments!(ToHost {
    buffer: Given<Buffer>,
    layout: Given<Layout>,
    target: *mut u8,
    room: usize,
    done: *const Event,
});

/// With no target, only gives the size that one needs.
pub fn to_host(arguments: &mut ToHost) -> Result<()> {
    let contents = arguments.buffer.get()?.contents()?;
    let array = contents.array(&[])?;
    let (shape, size, room) = (array.shape(), array.bytes().len(), arguments.room);
    if arguments.target.is_null() {
        arguments.room = size;
    } else if room < size {
        return Err(invalid(format!("{shape} takes {size} bytes, but there is room for {room}")));
    } else {
        let ours = row_major_strides(shape);
        let theirs = arguments.layout.optional().map(|layout| layout.strides(shape)).transpose()?;
        let target = (arguments.target, theirs.as_deref().unwrap_or(&ours));
        // SAFETY: both layouts are packed, and the caller promises the room.
        unsafe { strided::copy(shape, (array.bytes().as_ptr(), &ours), target) };
    }
    arguments.done = event::READY;
    Ok(())
}

arguments!(Duplicate { buffer: Given<Buffer>, _destination: *const Device, copy: *const Buffer });

/// Copies to a device or a memory, which can only be the buffer's own.
pub fn duplicate(arguments: &mut Duplicate) -> Result<()> {
    let buffer = arguments.buffer.get()?;
    let contents = buffer.contents()?;
    let copy = if buffer.element_type == element_type::TOKEN {
        token(&buffer.device)?
    } else {
        let array = contents.array(&[])?;
        let strides = row_major_strides(array.shape());
        // SAFETY: the view is of a row-major array.
        unsafe { upload(&buffer.device, array.shape(), array.bytes().as_ptr(), &strides) }?
    };
    arguments.copy = abi::give(copy);
    Ok(())
}
