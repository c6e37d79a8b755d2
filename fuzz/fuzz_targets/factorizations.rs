//! A factorization of a structured matrix, checked by its residuals.

#![no_main]

use hlojit_fuzz::generator::factorizations::Problem;

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    if let Err(fault) = Problem::from_bytes(bytes, 200).check() {
        panic!("{fault}");
    }
});
