//! Writing arrays in any of the formats.

use std::io::{self, Seek, SeekFrom, Write};

use super::{numpy, tensors};
use crate::error::{Result, bail};
use crate::formats::io_error;
use crate::literal::ArrayLiteral;
use crate::shape::ElementType;

/// A format of array files.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Format {
    /// NumPy's file of one array, which has no name.
    Npy,
    /// NumPy's archive, uncompressed.
    Npz,
    /// A `.safetensors` file. It lacks `c128`, the types of under 8 bits and some 8-bit floats.
    Safetensors,
}

impl Format {
    /// Fails unless one file can hold an array of each of these types.
    pub fn check(self, element_types: &[ElementType]) -> Result<()> {
        match (self, element_types.len()) {
            (Self::Npz, _) | (Self::Npy, 1) => Ok(()),
            (Self::Npy, count) => bail!("a .npy file holds one array, not {count}"),
            (Self::Safetensors, _) => {
                element_types.iter().try_for_each(|&ty| tensors::dtype(ty).map(drop))
            }
        }
    }

    /// Writes a file of these arrays, whose names must differ.
    pub fn write(
        self,
        mut writer: impl Write + Seek,
        arrays: &[(&str, &ArrayLiteral)],
    ) -> Result<()> {
        self.check(&Vec::from_iter(arrays.iter().map(|(_, array)| array.element_type())))?;
        let mut names = rustc_hash::FxHashSet::default();
        if let Some((name, _)) = arrays.iter().find(|(name, _)| !names.insert(*name)) {
            bail!("two arrays have the name `{name}`");
        }
        match self {
            Self::Npy => numpy::write_npy(&mut writer, arrays[0].1)?,
            Self::Safetensors => tensors::write(&mut writer, arrays)?,
            Self::Npz => {
                let mut deferring = DeferredErrors::new(&mut writer).map_err(io_error)?;
                let written = numpy::write_archive(&mut deferring, arrays);
                deferring.outcome.map_err(io_error).and(written)?;
            }
        }
        writer.flush().map_err(io_error)
    }
}

/// Writes an uncompressed `.npz` archive whose entries are `arr_0`, `arr_1` and so on.
pub fn write_npz(writer: impl Write + Seek, arrays: &[&ArrayLiteral]) -> Result<()> {
    let names = Vec::from_iter((0..arrays.len()).map(|index| format!("arr_{index}")));
    let named = names.iter().map(String::as_str).zip(arrays.iter().copied());
    Format::Npz.write(writer, &Vec::from_iter(named))
}

/// Keeps the first error to itself, and from then on only pretends to write. A `ZipWriter` that
/// has seen an error tries again when it is dropped, and prints to standard error if that fails.
struct DeferredErrors<W> {
    writer: W,
    outcome: io::Result<()>,
    position: u64,
    end: u64,
}

impl<W: Seek> DeferredErrors<W> {
    fn new(mut writer: W) -> io::Result<Self> {
        let position = writer.stream_position()?;
        Ok(Self { writer, outcome: Ok(()), position, end: position })
    }
}

impl<W: Write> Write for DeferredErrors<W> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        if self.outcome.is_ok() {
            self.outcome = self.writer.write_all(bytes);
        }
        self.position += bytes.len() as u64;
        self.end = self.end.max(self.position);
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        if self.outcome.is_ok() {
            self.outcome = self.writer.flush();
        }
        Ok(())
    }
}

impl<W: Seek> Seek for DeferredErrors<W> {
    fn seek(&mut self, target: SeekFrom) -> io::Result<u64> {
        let position = match target {
            SeekFrom::Start(position) => position,
            SeekFrom::Current(offset) => self.position.saturating_add_signed(offset),
            SeekFrom::End(offset) => self.end.saturating_add_signed(offset),
        };
        if self.outcome.is_ok() && position != self.position {
            self.outcome = self.writer.seek(SeekFrom::Start(position)).map(drop);
        }
        self.position = position;
        Ok(position)
    }
}
