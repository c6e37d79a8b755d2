//! Shaped buffers and the transfer manager.

use hlojit::{
    ArrayShape, DeviceMemory, ElementType, Platform, Shape, ShapedBuffer, TransferManager,
};

use super::*;

fn nested() -> Literal {
    let inner = Literal::Tuple(vec![vector(&[3.0]), Literal::Token, vector(&[])]);
    Literal::Tuple(vec![vector(&[1.0, 2.0]), inner])
}

fn counted(literal: &Literal) -> (ScopedShapedBuffer, Arc<CountingAllocator>) {
    let allocator = Arc::new(CountingAllocator::default());
    let backend = Backend::default().with_allocator(allocator.clone());
    (backend.literal_to_buffer(literal, &literal.shape(), 0).unwrap(), allocator)
}

#[test]
fn a_shaped_buffer_is_a_tree_of_borrowed_memory() {
    let elements = [1.0f32, 2.0];
    let memory = DeviceMemory::from_slice(&elements);
    let leaf = Shape::array(ElementType::F32, &[2]);
    let mut pair = ShapedBuffer::new(&Shape::tuple([leaf.clone(), leaf.clone()]), 3);
    assert_eq!((pair.platform(), pair.device_ordinal()), (Platform::Cpu, 3));
    assert_fails(pair.to_literal(), ErrorKind::InvalidArgument, "is null");
    pair.set_buffer(&[0], memory).unwrap();
    pair.set_buffer(&[1], memory).unwrap();
    assert_fails(pair.set_buffer(&[2], memory), ErrorKind::InvalidArgument, "no index [2]");
    assert_eq!(pair.to_literal().unwrap(), Literal::Tuple(vec![vector(&elements); 2]));

    let second = pair.sub_buffer(&[1]).unwrap();
    assert_eq!((second.root_buffer(), second.on_host_shape()), (memory, &leaf));
    let line = format!("    {:p} (8 bytes) : f32[2]{{0}}", elements.as_ptr());
    let shape = "(f32[2]{0}, f32[2]{0})";
    let heading = format!("ShapedBuffer(cpu:3), on-host shape={shape}, on-device shape={shape}:");
    assert_eq!(pair.to_string(), format!("{heading}\n  0x0 (0 bytes) : tuple\n{line}\n{line}"));

    pair.set_buffer(&[0], DeviceMemory::from_slice(&elements[..1])).unwrap();
    assert_fails(pair.array(&[0]), ErrorKind::InvalidArgument, "has 4 bytes, but needs 8");
    pair.clear();
    assert!(pair.buffers().iter().all(|(.., memory)| memory.is_null()));
}

#[test]
fn the_two_shapes_must_correspond() {
    let live = Shape::array(ElementType::F32, &[2]);
    let bounded = ArrayShape::new(ElementType::F32, &[8]).with_dynamic_dimension(0).unwrap().into();
    let buffer = ShapedBuffer::with_shapes(&live, &bounded, 0).unwrap();
    assert_eq!((buffer.on_host_shape(), buffer.on_device_shape()), (&live, &bounded));
    assert!(ShapedBuffer::with_shapes(&Shape::tuple([live]), &bounded, 0).is_err());
}

#[test]
fn a_subtree_moves_out_and_is_freed_apart() {
    let (mut whole, allocator) = counted(&nested());
    assert_eq!(allocator.live(), 4);
    let inner = whole.take_subtree(&[1]).unwrap();
    assert!(address(&whole, &[1, 0]).is_null());
    assert!(Arc::ptr_eq(inner.memory_allocator(), whole.memory_allocator()));
    drop(whole);
    assert_eq!((allocator.live(), inner.as_slice::<f32>(&[0]).unwrap()), (2, &[3.0][..]));
    drop(inner);
    assert_eq!(allocator.live(), 0);
}

#[test]
fn a_shared_allocation_is_freed_once() {
    let (array, allocator) = counted(&vector(&[1.0]));
    let leaf = array.on_host_shape().clone();
    let released = array.release();
    assert_eq!(allocator.live(), 1);
    let mut pair = ShapedBuffer::new(&Shape::tuple([leaf.clone(), leaf]), 0);
    pair.set_buffer(&[0], released.root_buffer()).unwrap();
    pair.set_buffer(&[1], released.root_buffer()).unwrap();
    // SAFETY: the block is the allocator's, and `released` is not used again.
    let mut owner = unsafe { ScopedShapedBuffer::from_shaped_buffer(&mut pair, allocator.clone()) };
    assert!(pair.buffer(&[0]).unwrap().is_null());
    assert_fails(owner.take_subtree(&[0]), ErrorKind::InvalidArgument, "shares an allocation");
    drop(owner);
    assert_eq!(allocator.live(), 0);
}

#[test]
fn allocation_demands_a_layout_and_writes_no_table() {
    let transfers = TransferManager::new();
    let allocator: Arc<dyn DeviceMemoryAllocator> = Arc::new(CountingAllocator::default());
    let open = Shape::tuple([ArrayShape::new(ElementType::F32, &[2, 3]).without_layout().into()]);
    let refused = transfers.allocate_scoped_shaped_buffer(&open, &allocator, 0);
    assert_fails(refused, ErrorKind::InvalidArgument, "must have a layout");

    let shape = transfers.host_shape_to_device_shape(&open);
    assert_eq!(format!("{shape:#}"), "(f32[2,3]{1,0})");
    assert_eq!(transfers.byte_size_requirement(&shape), Ok(size_of::<usize>()));
    let mut buffer = transfers.allocate_scoped_shaped_buffer(&shape, &allocator, 0).unwrap();
    let table =
        |buffer: &ScopedShapedBuffer| buffer.as_shaped_buffer().root_buffer().bytes().to_vec();
    assert_eq!(table(&buffer), 0usize.to_ne_bytes());
    transfers.write_tuple_index_tables(&mut buffer);
    assert_eq!(table(&buffer), address(&buffer, &[0]).addr().to_ne_bytes());

    let huge = Shape::array(ElementType::F64, &[1 << 40, 1 << 40]);
    let refused = transfers.allocate_scoped_shaped_buffer(&huge, &allocator, 0);
    assert_fails(refused, ErrorKind::ResourceExhausted, "too large");
}

#[test]
fn transfers_convert_layouts() {
    let matrix: Literal = ArrayLiteral::from_slice(&[2, 3], &[1u8, 2, 3, 4, 5, 6]).unwrap().into();
    let columns = ArrayShape::new(ElementType::U8, &[2, 3]).with_layout(&[0, 1]).unwrap();
    let mut buffer = Backend::default().literal_to_buffer(&matrix, &columns.into(), 0).unwrap();
    assert_eq!(buffer.array(&[]).unwrap().bytes(), [1, 4, 2, 5, 3, 6]);
    let transfers = TransferManager::new();
    assert_eq!(transfers.transfer_literal_from_device(buffer.as_shaped_buffer()), Ok(matrix));
    let refused = transfers.transfer_literal_to_device(&vector(&[1.0]), &mut buffer);
    assert_fails(refused, ErrorKind::InvalidArgument, "f32[1] to a buffer of u8[2,3]");
}

#[test]
fn a_buffer_is_rewritten_in_place() {
    let mut buffer = buffer(&nested());
    buffer.as_mut_slice::<f32>(&[1, 0]).unwrap()[0] = 7.0;
    assert_eq!(buffer.as_slice::<f32>(&[1, 0]).unwrap(), [7.0]);
    assert!(buffer.as_mut_slice::<f32>(&[1, 2]).unwrap().is_empty());
    assert!(buffer.as_mut_slice::<i32>(&[0]).is_err());
    TransferManager::new().transfer_literal_to_device(&nested(), &mut buffer).unwrap();
    assert_eq!(buffer.to_literal(), Ok(nested()));
}
