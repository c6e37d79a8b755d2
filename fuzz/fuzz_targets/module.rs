//! Raw bytes as a module in any form. Whatever verifies is compiled.

#![no_main]

use hlojit::HloModule;
use hlojit_fuzz::support::assert_compiles_or_is_refused;

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let with_threes = |dims: &[Option<usize>]| dims.iter().map(|size| size.unwrap_or(3)).collect();
    let module = HloModule::from_bytes_specialized(bytes, "input", |parameters| {
        Ok(parameters.iter().map(|parameter| with_threes(parameter.dims())).collect())
    });
    if let Ok(module) = module {
        assert_compiles_or_is_refused(&module);
    }
});
