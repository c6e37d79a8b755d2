//! A call into the caller's memory leaves the heap alone.

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;

use hlojit::{ArrayView, ArrayViewMut, BoundExecutable};

use super::*;

thread_local! {
    static ALLOCATIONS: Cell<usize> = const { Cell::new(0) };
}

struct CountingHeap;

// SAFETY: the system's allocator does the work.
unsafe impl GlobalAlloc for CountingHeap {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        ALLOCATIONS.set(ALLOCATIONS.get() + 1);
        // SAFETY: the contract is the same.
        unsafe { System.alloc(layout) }
    }

    unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
        ALLOCATIONS.set(ALLOCATIONS.get() + 1);
        // SAFETY: the contract is the same.
        unsafe { System.alloc_zeroed(layout) }
    }

    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        // SAFETY: the contract is the same.
        unsafe { System.dealloc(block, layout) }
    }
}

#[global_allocator]
static HEAP: CountingHeap = CountingHeap;

#[test]
fn real_models_allocate_nothing_after_the_first_call() {
    let texts = [
        include_str!("../../../examples/models/steer.hlo"),
        include_str!("../../../examples/models/train_step.hlo"),
        include_str!("../../../benches/modules/transformer_block.hlo"),
        include_str!("../../../benches/modules/image_classifier.hlo"),
    ];
    for text in texts {
        let executable =
            hlojit::compile(module(text), &CompileOptions::new().with_threads(1)).unwrap();
        let signature = executable.signature();
        let shapes = signature.inputs().iter().map(|input| input.shape());
        let arguments: Vec<_> = shapes
            .map(|shape| ArrayLiteral::random(shape.element_type(), shape.dims(), 0).unwrap())
            .collect();
        let arguments: Vec<_> = arguments.iter().map(ArrayView::from).collect();
        let shapes = signature.outputs().iter().map(|output| output.shape());
        let mut room: Vec<_> =
            shapes.map(|shape| (shape.dims(), vec![0f32; shape.element_count()])).collect();
        let mut results: Vec<_> = room
            .iter_mut()
            .map(|(dims, elements)| ArrayViewMut::new(dims, elements).unwrap())
            .collect();

        let mut model = BoundExecutable::new(executable.clone());
        model.call_into(&arguments, &mut results).unwrap();
        let before = ALLOCATIONS.get();
        model.call_into(&arguments, &mut results).unwrap();
        assert_eq!(ALLOCATIONS.get(), before, "{}", executable.name());
        let expected = executable.call(&arguments).unwrap();
        assert_eq!(results[0].view().bytes(), expected.arrays().unwrap()[0].bytes());
    }
}
