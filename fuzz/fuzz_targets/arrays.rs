//! Raw bytes as an `.npy`, `.npz` or `.safetensors` file.

#![no_main]

use hlojit::ElementType;

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    for array in hlojit::arrays::from_bytes(bytes).unwrap_or_default() {
        // Types that NumPy lacks are stored raw, and have none of their own.
        for ty in array.element_type().into_iter().chain([ElementType::Bf16, ElementType::S4]) {
            if let Ok(literal) = array.to_literal(ty) {
                assert_eq!(literal.dims(), array.dims());
            }
        }
    }
});
