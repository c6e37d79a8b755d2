//! What the fuzz targets share, with the parts of the test suite that they use.

#[path = "../../tests/suite/generator/mod.rs"]
pub mod generator;
#[path = "../../tests/suite/support/mod.rs"]
pub mod support;
mod words;

use hlojit::HloModule;
use libfuzzer_sys::Corpus;

pub use self::words::mutate_words;

/// A form of module, which the library tells by how a file opens.
#[derive(Clone, Copy)]
pub enum Form {
    HloText,
    StablehloText,
    StablehloBytecode,
    JaxExport,
}

impl Form {
    fn opens(self, bytes: &[u8]) -> bool {
        let is_text =
            || bytes.iter().take(512).all(|byte| *byte >= b' ' || byte.is_ascii_whitespace());
        let opens_with =
            |words: &[&str]| words.iter().any(|word| bytes.starts_with(word.as_bytes()));
        match self {
            Self::HloText => is_text() && opens_with(&["HloModule", "ENTRY", "%"]),
            Self::StablehloText => is_text() && opens_with(&["module ", "func.func ", "#", "\""]),
            Self::StablehloBytecode => bytes.starts_with(b"ML\xefR"),
            Self::JaxExport => matches!(bytes, [4..=255, 0, 0, 0, ..]),
        }
    }
}

/// Reads a module and compiles it. Input for another reader is kept out of the corpus.
pub fn read_and_compile(bytes: &[u8], form: Form) -> Corpus {
    if !form.opens(bytes) {
        return Corpus::Reject;
    }
    // The length chooses the open sizes, so that real files serve as seeds.
    let open_size = [4, 6, 12, 3, 1, 0][bytes.len() % 6];
    let close =
        |dims: &[Option<usize>]| dims.iter().map(|size| size.unwrap_or(open_size)).collect();
    let module = HloModule::from_bytes_specialized(bytes, "input", |parameters| {
        Ok(parameters.iter().map(|parameter| close(parameter.dims())).collect())
    });
    if let Ok(module) = module {
        support::assert_compiles_or_is_refused(&module);
    }
    Corpus::Keep
}
