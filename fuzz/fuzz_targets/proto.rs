//! Raw bytes as each kind of proto. Whatever verifies is compiled.

#![no_main]

use hlojit::{HloModule, Literal, Snapshot};
use hlojit_fuzz::support::assert_compiles_or_is_refused;

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    if let Ok(literal) = Literal::from_proto(bytes) {
        assert_eq!(Literal::from_proto(&literal.to_proto()).unwrap(), literal);
    }
    let modules =
        [HloModule::from_proto(bytes), Snapshot::from_proto(bytes).map(|snapshot| snapshot.module)];
    modules.iter().flatten().for_each(assert_compiles_or_is_refused);
});
