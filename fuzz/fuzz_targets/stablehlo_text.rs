//! Raw bytes as StableHLO text. Whatever verifies is compiled.

#![no_main]

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| -> libfuzzer_sys::Corpus {
    hlojit_fuzz::read_and_compile(bytes, hlojit_fuzz::Form::StablehloText)
});

libfuzzer_sys::fuzz_mutator!(|data: &mut [u8], size: usize, max_size: usize, seed: u32| {
    hlojit_fuzz::mutate_words(data, size, max_size, seed)
});
