//! What must hold for any module that a reader accepts.

use hlojit::{CompileOptions, ErrorKind, HloModule, compile};

use super::interpreter;

/// Printing and parsing reaches a fixed point at once, and so does writing and reading a proto.
pub fn assert_round_trips(module: &HloModule) {
    let text = module.to_string();
    let parsed = HloModule::parse(&text).unwrap_or_else(|error| panic!("{error}\n{text}"));
    assert_eq!(parsed.to_string(), text);
    let read = |module: &HloModule| {
        HloModule::from_proto(&module.to_proto()).unwrap_or_else(|error| panic!("{error}\n{text}"))
    };
    let once = read(module);
    assert_eq!(read(&once).to_string(), once.to_string());
}

/// A refusal names a cause in the input. An internal error is a panic that was caught.
pub fn assert_compiles_or_is_refused(module: &HloModule) {
    for options in [CompileOptions::new().with_threads(1), interpreter()] {
        if let Err(error) = compile(module.clone(), &options) {
            assert_ne!(error.kind(), ErrorKind::Internal, "{error}\n{module}");
        }
    }
}
