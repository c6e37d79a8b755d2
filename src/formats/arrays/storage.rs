//! The memory behind the arrays of a file.

use std::fs::File;
use std::io::Read;

use crate::error::Result;
use crate::formats::io_error;
use crate::literal::ArrayLiteral;
use crate::shape::ElementType;

/// Bytes that start on a boundary good for every element type.
pub(super) enum Storage {
    Owned(ArrayLiteral),
    Mapped(memmap2::Mmap),
}

impl Storage {
    pub(super) fn filled(
        length: usize,
        fill: impl FnOnce(&mut [u8]) -> Result<()>,
    ) -> Result<Self> {
        let mut bytes = ArrayLiteral::zeros(ElementType::U8, &[length])?;
        fill(bytes.bytes_mut()).map(|()| Self::Owned(bytes))
    }

    pub(super) fn copy_of(bytes: &[u8]) -> Result<Self> {
        ArrayLiteral::from_slice(&[bytes.len()], bytes).map(Self::Owned)
    }

    pub(super) fn read(mut file: File) -> Result<Self> {
        let metadata = file.metadata().map_err(io_error)?;
        if metadata.is_file() {
            let length = usize::try_from(metadata.len()).unwrap_or(usize::MAX);
            return Self::filled(length, |bytes| file.read_exact(bytes).map_err(io_error));
        }
        let mut bytes = Vec::new();
        file.read_to_end(&mut bytes).map_err(io_error)?;
        Self::copy_of(&bytes)
    }

    pub(super) fn bytes(&self) -> &[u8] {
        match self {
            Self::Owned(array) => array.bytes(),
            Self::Mapped(mapping) => mapping,
        }
    }
}
