//! HLO text, as XLA's parser takes it and its printer writes it.

mod attributes;
mod header;
mod literal;
mod operation;
mod parser;
mod print_attributes;
mod printer;
mod shape;
#[cfg(test)]
mod tests;
mod window;

use super::scanner::Alphabet;

pub(super) use literal::{float_bits, integer_bits};
pub(super) use parser::parse;

/// What names, opcodes and keywords are made of.
static NAME: Alphabet = Alphabet::with(b".-");

/// The spellings of `CustomCall::api_version`, by number.
const API_VERSIONS: [&str; 5] = [
    "API_VERSION_UNSPECIFIED",
    "API_VERSION_ORIGINAL",
    "API_VERSION_STATUS_RETURNING",
    "API_VERSION_STATUS_RETURNING_UNIFIED",
    "API_VERSION_TYPED_FFI",
];
