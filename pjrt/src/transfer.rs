//! Makes buffers of the host's arrays, by a copy or as a view, and copies them back.

use std::ffi::{c_int, c_void};
use std::sync::Arc;

use hlojit::{
    ArrayShape, DeviceMemory, ElementType, Result, ScopedShapedBuffer, Shape, ShapedBuffer,
    TransferManager,
};

use crate::abi::{self, Given, GivenSlice, arguments};
use crate::buffer::{Buffer, Contents, Description, Loan, Storage};
use crate::client::Client;
use crate::device::Device;
use crate::element_type;
use crate::error::invalid;
use crate::event::{self, Event};
use crate::layout::{RequestedLayout, check_strides};
use crate::memory::{Memory, MemoryKind};
use crate::strided::{self, packed_strides};

/// A row-major shape, which is within the limits.
fn array_shape(element_type: c_int, dims: &[i64]) -> Result<ArrayShape> {
    let sizes: Result<Vec<_>, _> = dims.iter().map(|&size| usize::try_from(size)).collect();
    let sizes = sizes.map_err(|_| invalid(format!("a dimension of {dims:?} is negative")))?;
    let shape = ArrayShape::new(element_type::from_code(element_type)?, &sizes);
    TransferManager::new().byte_size_requirement(&shape.clone().into())?;
    shape.with_layout(&Vec::from_iter((0..dims.len()).rev()))
}

fn laid_out(shape: &ArrayShape, layout: &Given<RequestedLayout>) -> Result<ArrayShape> {
    layout.optional().map_or_else(|| Ok(shape.clone()), |layout| layout.apply_to(shape))
}

fn give_buffer(device: &Arc<Device>, kind: MemoryKind, storage: Storage) -> Result<*const Buffer> {
    let description = Description::new(device, kind, storage.as_shaped_buffer().on_host_shape())?;
    Ok(abi::give(Buffer::new(description, Some(Arc::new(storage)))))
}

/// Where a new buffer goes. A caller names a memory, or a device, or neither.
fn destination(
    client: &Given<Client>,
    device: &Given<Device>,
    memory: &Given<Memory>,
) -> Result<(Arc<Device>, MemoryKind)> {
    Ok(match (memory.optional(), device.optional()) {
        (Some(memory), _) => (memory.device(), memory.kind),
        (None, Some(device)) => (device.shared(), MemoryKind::Device),
        (None, None) => (client.get()?.device(0)?.clone(), MemoryKind::Device),
    })
}

arguments!(FromHost {
    client: Given<Client>,
    data: Given<u8>,
    element_type: c_int,
    dims: GivenSlice<i64>,
    byte_strides: GivenSlice<i64>,
    _semantics: c_int,
    device: Given<Device>,
    memory: Given<Memory>,
    layout: Given<RequestedLayout>,
    done_with_data: *const Event,
    buffer: *const Buffer,
});

/// Always copies, which every kind of `PJRT_HostBufferSemantics` allows.
pub fn from_host(arguments: &mut FromHost) -> Result<()> {
    let (ref device, kind) = destination(&arguments.client, &arguments.device, &arguments.memory)?;
    let storage = if arguments.element_type == element_type::TOKEN {
        token(device)?
    } else {
        let shape = array_shape(arguments.element_type, arguments.dims.get()?)?;
        if shape.byte_size() > 0 {
            arguments.data.get()?;
        }
        let strides = match arguments.byte_strides.get()? {
            [] => &packed_strides(&shape),
            strides => strides,
        };
        check_strides(strides, &shape)?;
        let shape = laid_out(&shape, &arguments.layout)?;
        // SAFETY: the caller promises the array.
        unsafe { upload(device, &shape, arguments.data.as_ptr(), strides) }?
    };
    arguments.buffer = give_buffer(device, kind, storage)?;
    arguments.done_with_data = event::READY;
    Ok(())
}

fn token(device: &Device) -> Result<Storage> {
    let allocator = device.run_options.allocator();
    let token = TransferManager::new().allocate_scoped_shaped_buffer(&Shape::Token, allocator, 0);
    token.map(Storage::Owned)
}

/// Copies an array into the layout of `shape`.
///
/// # Safety
///
/// `data` and `strides` must describe an array of `shape`, which must be within the limits.
unsafe fn upload(
    device: &Device,
    shape: &ArrayShape,
    data: *const u8,
    strides: &[i64],
) -> Result<Storage> {
    // SAFETY: the block has the array's size, and the copy fills it before anything reads it.
    unsafe {
        let (storage, block) = allocate(device, &shape.clone().into())?;
        strided::copy(&device.threads, shape, (data, strides), (block, &packed_strides(shape)))?;
        Ok(storage)
    }
}

/// An array of `shape`, whose bytes are those of `parts`, one after another.
pub fn concatenate(device: &Device, shape: &Shape, parts: &[&[u8]]) -> Result<Storage> {
    let size: usize = parts.iter().map(|part| part.len()).sum();
    assert_eq!(Some(size), shape.as_array().map(ArrayShape::byte_size));
    // SAFETY: the parts fill the block before anything reads it.
    unsafe {
        let (storage, mut next) = allocate(device, shape)?;
        for part in parts {
            let bytes = ArrayShape::new(ElementType::U8, &[part.len()]);
            strided::copy(&device.threads, &bytes, (part.as_ptr(), &[1]), (next, &[1]))?;
            next = next.add(part.len());
        }
        Ok(storage)
    }
}

/// An array, and the address of its elements.
///
/// # Safety
///
/// The elements must be written before anything reads them.
unsafe fn allocate(device: &Device, shape: &Shape) -> Result<(Storage, *mut u8)> {
    let size = shape.as_array().map_or(0, ArrayShape::byte_size);
    let (allocator, mut contents) = (device.run_options.allocator(), ShapedBuffer::new(shape, 0));
    let block = if size > 0 { allocator.allocate(0, size)?.as_ptr() } else { std::ptr::null_mut() };
    // SAFETY: the memory is null, or a whole block of this allocator with no other owner.
    unsafe {
        if size > 0 {
            contents.set_buffer(&[], DeviceMemory::from_raw_parts(block, size))?;
        }
        let owned = ScopedShapedBuffer::from_shaped_buffer(&mut contents, allocator.clone());
        Ok((Storage::Owned(owned), block))
    }
}

/// A copy in the layout of `shape`. Contents of another shape are left for the run to refuse.
#[cold]
pub fn reordered(device: &Device, contents: Contents, shape: &Shape) -> Result<Contents> {
    let (Some(wanted), Ok(array)) = (shape.as_array(), contents.as_shaped_buffer().array(&[]))
    else {
        return Ok(contents);
    };
    let given = array.shape();
    if !wanted.is_static()
        || (given.element_type(), given.dims()) != (wanted.element_type(), wanted.dims())
    {
        return Ok(contents);
    }
    // SAFETY: a buffer's array is packed, and has these elements and dimensions.
    unsafe { upload(device, wanted, array.bytes().as_ptr(), &packed_strides(given)) }.map(Arc::new)
}

/// JAX counts on every back end to refuse a view that is aligned to less.
const MIN_VIEW_ALIGNMENT: usize = 4;

/// jaxlib cannot ask a plugin to copy a DLPack tensor. There are no streams here, so `patches.py`
/// asks with these in place of one.
const COPY_IF_NEEDED: isize = -100;
const COPY: isize = -101;

arguments!(View {
    client: Given<Client>,
    data: Given<u8>,
    dims: GivenSlice<i64>,
    element_type: c_int,
    layout: Given<RequestedLayout>,
    device: Given<Device>,
    on_delete: Option<extern "C" fn(*const u8, *mut c_void)>,
    on_delete_argument: *mut c_void,
    stream: isize,
    buffer: *const Buffer,
    memory: Given<Memory>,
});

/// Makes a buffer of memory that another library owns, as for DLPack.
pub fn view(arguments: &mut View) -> Result<()> {
    let (ref device, kind) = destination(&arguments.client, &arguments.device, &arguments.memory)?;
    let shape = array_shape(arguments.element_type, arguments.dims.get()?)?;
    let (shape, address) = (laid_out(&shape, &arguments.layout)?, arguments.data.as_ptr());
    // SAFETY: the caller promises the array.
    let bytes = unsafe { arguments.data.with_length(shape.byte_size()) }?;
    let obstacle = obstacle_to_view(shape.element_type(), address, bytes);
    let is_copied = match (arguments.stream, obstacle) {
        (COPY, _) | (COPY_IF_NEEDED, Some(_)) => true,
        (_, Some(obstacle)) => return Err(invalid(obstacle)),
        (_, None) => bytes.is_empty(),
    };
    // After a failure the memory is still the caller's to free, so the loan comes last.
    let (end, argument) = (arguments.on_delete, arguments.on_delete_argument);
    let storage = if is_copied {
        // SAFETY: the caller promises the array.
        let copy = unsafe { upload(device, &shape, address, &packed_strides(&shape)) }?;
        drop(Loan { address, end, argument });
        copy
    } else {
        let mut view = ShapedBuffer::new(&shape.into(), 0);
        // SAFETY: the caller promises the memory until the loan ends, and the view goes with it.
        let memory = unsafe { DeviceMemory::from_raw_parts(address.cast_mut(), bytes.len()) };
        view.set_buffer(&[], memory)?;
        Storage::Viewed { view, _loan: Loan { address, end, argument } }
    };
    arguments.buffer = give_buffer(device, kind, storage)?;
    Ok(())
}

/// Why programs cannot read these elements where they lie. JAX looks for the words on alignment.
fn obstacle_to_view(element_type: ElementType, address: *const u8, bytes: &[u8]) -> Option<String> {
    let alignment = element_type.byte_size().max(MIN_VIEW_ALIGNMENT);
    if !address.addr().is_multiple_of(alignment) {
        return Some(format!("a view of {address:?} is not aligned to {alignment} bytes."));
    }
    let largest = strided::largest_byte(element_type)?;
    let has_stray_bits = bytes.iter().fold(0, |bits, byte| bits | byte) > largest;
    has_stray_bits.then(|| format!("a view of {element_type} cannot have bytes above {largest}"))
}

arguments!(ToHost {
    buffer: Given<Buffer>,
    layout: Given<RequestedLayout>,
    target: *mut u8,
    room: usize,
    done: *const Event,
});

/// With no target, only gives the size that one needs. With no layout, keeps the buffer's.
pub fn to_host(arguments: &mut ToHost) -> Result<()> {
    let buffer = arguments.buffer.get()?;
    let contents = buffer.contents()?;
    let array = contents.as_shaped_buffer().array(&[])?;
    let (shape, size, room) = (array.shape(), array.bytes().len(), arguments.room);
    if arguments.target.is_null() {
        arguments.room = size;
    } else if room < size {
        return Err(invalid(format!("{shape} takes {size} bytes, but there is room for {room}")));
    } else {
        let from = (array.bytes().as_ptr(), &packed_strides(shape)[..]);
        let to = (arguments.target, &packed_strides(&laid_out(shape, &arguments.layout)?)[..]);
        // SAFETY: both layouts are packed, and the caller promises the room.
        unsafe { strided::copy(&buffer.description.device.threads, shape, from, to) }?;
    }
    arguments.done = event::READY;
    Ok(())
}

arguments!(CopyToDevice { buffer: Given<Buffer>, device: Given<Device>, copy: *const Buffer });

pub fn copy_to_device(arguments: &mut CopyToDevice) -> Result<()> {
    arguments.copy =
        duplicate(arguments.buffer.get()?, &arguments.device.get()?.shared(), MemoryKind::Device)?;
    Ok(())
}

arguments!(CopyToMemory { buffer: Given<Buffer>, memory: Given<Memory>, copy: *const Buffer });

pub fn copy_to_memory(arguments: &mut CopyToMemory) -> Result<()> {
    let memory = arguments.memory.get()?;
    arguments.copy = duplicate(arguments.buffer.get()?, &memory.device(), memory.kind)?;
    Ok(())
}

fn duplicate(buffer: &Buffer, device: &Arc<Device>, memory: MemoryKind) -> Result<*const Buffer> {
    let contents = buffer.contents()?;
    let copy = if buffer.description.element_type == element_type::TOKEN {
        token(device)?
    } else {
        let array = contents.as_shaped_buffer().array(&[])?;
        let strides = packed_strides(array.shape());
        // SAFETY: a buffer's array is packed.
        unsafe { upload(device, array.shape(), array.bytes().as_ptr(), &strides) }?
    };
    give_buffer(device, memory, copy)
}
