//! Readers and writers of modules and arrays.

pub mod arrays;
mod assemble;
pub(crate) mod graphviz;
mod names;
mod proto;
mod replica_groups;
mod scanner;
mod text;

use std::path::Path;

use crate::error::{Error, ErrorKind, Result};
use crate::hlo::HloModule;
pub(crate) use assemble::set_entry_layouts;
pub use proto::Snapshot;

impl HloModule {
    /// Reads and verifies a module's text.
    pub fn parse(text: &str) -> Result<Self> {
        Self::parse_named(text, "<text>")
    }

    /// Reads and verifies a module in any supported form. Errors begin with `source_name`.
    pub fn from_bytes(bytes: &[u8], source_name: &str) -> Result<Self> {
        if is_binary(bytes) {
            return Self::from_proto(bytes).map_err(|error| named(error, source_name));
        }
        let (text, _, _) = encoding_rs::UTF_8.decode(bytes);
        Self::parse_named(&text, source_name)
    }

    /// Reads and verifies a file that holds a module in any supported form.
    pub fn from_file(path: impl AsRef<Path>) -> Result<Self> {
        let path = path.as_ref();
        let bytes = std::fs::read(path).map_err(|error| io_error(error).context(path.display()))?;
        Self::from_bytes(&bytes, &path.display().to_string())
    }

    fn parse_named(text: &str, source_name: &str) -> Result<Self> {
        text::parse(text, source_name)
    }
}

/// Text has no control characters but white space, and a protocol buffer's first tags are such.
fn is_binary(bytes: &[u8]) -> bool {
    encoding_rs::Encoding::for_bom(bytes).is_none()
        && bytes.iter().take(512).any(|byte| *byte < b' ' && !byte.is_ascii_whitespace())
}

/// Puts the source's name before an error that has no line to show.
fn named(error: Error, source_name: impl std::fmt::Display) -> Error {
    Error::new(error.kind(), scanner::shortened(error.message())).context(source_name)
}

fn io_error(error: std::io::Error) -> Error {
    let kind = match error.kind() {
        std::io::ErrorKind::NotFound => ErrorKind::NotFound,
        std::io::ErrorKind::OutOfMemory => ErrorKind::ResourceExhausted,
        _ => ErrorKind::InvalidArgument,
    };
    Error::new(kind, error.to_string())
}
