//! Raw bytes as HLO text. Whatever verifies is compiled.

#![no_main]

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| -> libfuzzer_sys::Corpus {
    hlojit_fuzz::read_and_compile(bytes, hlojit_fuzz::Form::HloText)
});
