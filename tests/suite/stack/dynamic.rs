//! Bounded dynamic parameters and results.

use hlojit::{ArrayView, ArrayViewMut, BoundExecutable, RunOptions, ShapedBuffer};

use super::*;

const ROWS: &str = "ENTRY e { x = s8[<=3,<=3] parameter(0)  ROOT y = s8[<=3,<=3] negate(x) }";

#[test]
fn one_executable_takes_every_size_within_the_bound() {
    for executable in executables(ROWS) {
        for dims in [[0, 2], [1, 3], [3, 2], [3, 3]] {
            let elements: Vec<i8> = (1..).take(dims[0] * dims[1]).collect();
            let view = ArrayView::new(&dims, &elements).unwrap();
            let borrowed = ShapedBuffer::from_view(&view, 0);
            let negated = executable.execute(&RunOptions::new(), &[&borrowed]).unwrap();
            assert_eq!(negated.on_host_shape(), borrowed.on_host_shape());
            assert!(negated.as_slice::<i8>(&[]).unwrap().iter().map(|x| -x).eq(elements.clone()));
            let restored = executable.execute(&RunOptions::new(), &[negated.as_shaped_buffer()]);
            assert_eq!(restored.unwrap().to_literal(), borrowed.to_literal());
        }
        let too_long = executable.call(&[ArrayView::new(&[4, 1], &[0i8; 4]).unwrap()]);
        assert_fails(too_long, ErrorKind::InvalidArgument, "must be s8[<=3,<=3], but is s8[4,1]");
    }
}

#[test]
fn a_result_is_packed_and_passes_as_a_static_buffer() {
    let consumer = "ENTRY e { x = s8[2,2] parameter(0)  ROOT y = s8[2,2] add(x, x) }";
    for (producer, consumer) in executables(ROWS).zip(executables(consumer)) {
        let result =
            producer.call(&[ArrayView::new(&[2, 2], &[-1i8, -2, -3, -4]).unwrap()]).unwrap();
        let buffer = result.as_shaped_buffer();
        assert_eq!(buffer.on_device_shape().to_string(), "s8[<=3,<=3]");
        let (elements, sizes) = buffer.root_buffer().bytes().split_at(9);
        assert_eq!((&elements[..4], sizes), (&[1, 2, 3, 4][..], bytemuck::cast_slice(&[2i32, 2])));
        let doubled = consumer.execute(&RunOptions::new(), &[buffer]).unwrap();
        assert_eq!(doubled.as_slice::<i8>(&[]).unwrap(), [2, 4, 6, 8]);
    }
}

#[test]
fn recorded_sizes_past_the_bound_are_refused() {
    let memory = [[0; 9].as_slice(), bytemuck::cast_slice(&[4i32, 1])].concat();
    for executable in executables(ROWS) {
        let mut buffer = ShapedBuffer::new(executable.signature().result_shape(), 0);
        buffer.set_buffer(&[], hlojit::DeviceMemory::from_slice::<u8>(&memory)).unwrap();
        let refused = executable.execute(&RunOptions::new(), &[&buffer]);
        assert_fails(refused, ErrorKind::InvalidArgument, "has the live size 4");
    }
}

#[test]
fn the_callers_memory_learns_the_live_shape() {
    for executable in executables(ROWS) {
        let mut bound = BoundExecutable::new(executable);
        let mut room = [0i8; 9];
        let mut results = [ArrayViewMut::new(&[3, 3], &mut room).unwrap()];
        for (dims, expected) in [([1, 2], &[-1i8; 2][..]), ([3, 1], &[-1; 3])] {
            let argument = ArrayView::new(&dims, &[1i8; 3][..expected.len()]).unwrap();
            bound.call_into(&[argument], &mut results).unwrap();
            assert_eq!(results[0].view().shape().dims(), dims);
            assert_eq!(results[0].view().as_slice::<i8>().unwrap(), expected);
        }
        let small = ArrayViewMut::new(&[1, 1], &mut room[..1]).unwrap();
        let refused = bound.call_into(&[ArrayView::new(&[1, 1], &[1i8]).unwrap()], &mut [small]);
        assert_fails(refused, ErrorKind::InvalidArgument, "needs room for its bound");
    }
}
