//! A generated program, on the interpreter and on the JIT.

#![no_main]

use std::path::Path;

use hlojit_fuzz::generator::{compare, generate, shrink};

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    if let Err(finding) = compare(&generate(bytes)) {
        let program = shrink(bytes, &mut |program| {
            compare(program).is_err_and(|other| other.kind() == finding.kind())
        });
        let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("artifacts/lowering");
        panic!("{}", compare(&program).err().unwrap_or(finding).save(&program, &folder, "shrunk"));
    }
});
