//! A long accumulation, on both back ends, beside a wider reference.

#![no_main]

use hlojit_fuzz::generator::check_accumulation;

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    if let Err(finding) = check_accumulation(bytes, 1 << 21) {
        panic!("{}", finding.0);
    }
});
