//! Tables of buffer pointers, which is how generated functions are given arrays.

use crate::native::{Access, Emitter, Storage, Value};

pub(super) const POINTER_BYTES: usize = size_of::<*mut u8>();

/// An entry of the table that is the function's parameter `parameter`.
pub(super) fn load_pointer(e: &mut Emitter, parameter: usize, slot: usize) -> Value {
    let offset = (slot * POINTER_BYTES) as i64;
    e.load(Storage::I64, e.parameter(parameter), &[Some(offset)], Access::ReadOnly)
}

pub(super) fn store_pointers(e: &mut Emitter, table: Value, pointers: &[Value]) {
    for (slot, &pointer) in pointers.iter().enumerate() {
        e.store(Storage::I64, table, &[Some((slot * POINTER_BYTES) as i64)], pointer);
    }
}
