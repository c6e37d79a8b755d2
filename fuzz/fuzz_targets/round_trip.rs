//! A generated program, through the printer and the parser, and through a proto.

#![no_main]

use hlojit::HloModule;
use hlojit_fuzz::generator::generate;
use hlojit_fuzz::support::assert_round_trips;

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    assert_round_trips(&HloModule::parse(&generate(bytes).text()).unwrap());
});
