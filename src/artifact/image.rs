//! Machine code as one block of bytes, and the pages that it runs in.

use std::fs::File;
use std::io::Write;
use std::ops::Range;

use serde::{Deserialize, Serialize};

use super::pages::{Pages, Refusal};
use crate::error::{Error, Result};
use crate::stored::SharedBytes;

/// Functions whose calls of each other are resolved.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Image {
    #[serde(with = "serde_bytes")]
    pub(crate) bytes: Vec<u8>,
    pub(crate) functions: Vec<ImageFunction>,
    pub(crate) fields: Vec<AddressField>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct ImageFunction {
    pub(crate) name: String,
    pub(crate) range: Range<usize>,
}

/// Eight bytes of an image, to which loading adds an address.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct AddressField {
    pub(crate) offset: usize,
    pub(crate) address: Address,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) enum Address {
    /// The start of the image itself.
    Image,
    Constant(usize),
    Import(String),
}

/// Callable functions.
pub(crate) struct Code {
    pages: Pages,
    functions: Vec<ImageFunction>,
    /// The code holds their addresses.
    _constants: Vec<SharedBytes>,
}

impl Code {
    /// `imports` gives the address for a name.
    pub(crate) fn load(
        image: Image,
        constants: Vec<SharedBytes>,
        imports: impl Fn(&str) -> Option<*const ()>,
    ) -> Result<Self> {
        let size = image.bytes.len();
        let outside = |field: &AddressField| match &field.address {
            Address::Image => Ok(None),
            Address::Constant(number) => Ok(Some(constants[*number].as_ptr().cast())),
            Address::Import(name) => imports(name)
                .map(Some)
                .ok_or_else(|| Error::internal(format!("code imports the unknown {name}"))),
        };
        let addresses = image.fields.iter().map(outside).collect::<Result<Vec<_>>>()?;
        let fill = |bytes: &mut [u8]| {
            bytes.copy_from_slice(&image.bytes);
            for (AddressField { offset, .. }, address) in image.fields.iter().zip(addresses) {
                let address = address.unwrap_or(bytes.as_ptr().cast()).expose_provenance();
                let field =
                    bytes[*offset..].first_chunk_mut().expect("a field is inside the image");
                *field = address.wrapping_add(usize::from_ne_bytes(*field)).to_ne_bytes();
            }
        };
        let pages = Pages::new(size, fill).map_err(|refusal| match refusal {
            Refusal::NoMemory(error) => {
                Error::resource_exhausted(format!("cannot allocate {size} bytes for code: {error}"))
            }
            // A policy such as SELinux's `execmem` or systemd's `MemoryDenyWriteExecute` may refuse.
            Refusal::NoExecution(error) => Error::unimplemented(format!(
                "the system refuses executable memory, which the JIT needs, and which the \
                 interpreter and an object file do not: {error}"
            )),
        })?;
        Ok(Self { pages, functions: image.functions, _constants: constants })
    }

    /// The entry point of a function, valid while `self` lives.
    pub(crate) fn address(&self, function: usize) -> *const u8 {
        self.pages.start().wrapping_add(self.functions[function].range.start)
    }

    /// The size of all functions, without the padding between them.
    pub(crate) fn bytes(&self) -> usize {
        self.functions.iter().map(|function| function.range.len()).sum()
    }

    /// Appends the functions to the file in which Linux's `perf` looks up generated code.
    pub(crate) fn add_to_perf_map(&self) -> Result<()> {
        let line = |ImageFunction { name, range }: &ImageFunction| {
            let (address, bytes) = (self.pages.start().addr() + range.start, range.len());
            format!("{address:x} {bytes:x} {}\n", name.replace(char::is_control, " "))
        };
        let lines: String = self.functions.iter().map(line).collect();
        let path = format!("/tmp/perf-{}.map", std::process::id());
        let file = File::options().create(true).append(true).open(&path);
        file.and_then(|mut file| file.write_all(lines.as_bytes()))
            .map_err(|error| Error::invalid_argument(format!("cannot write {path}: {error}")))
    }
}
