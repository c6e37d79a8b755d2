//! The primitive encodings of MLIR's bytecode.

use crate::error::{Error, Result};

#[cold]
pub(super) fn malformed(what: &str) -> Error {
    Error::invalid_argument(format!("malformed StableHLO bytecode: {what}"))
}

/// Picks an entry of one of the file's tables.
pub(super) fn entry<T>(table: &[T], index: usize) -> Result<&T> {
    table.get(index).ok_or_else(|| malformed("an index is out of range"))
}

#[derive(Clone, Copy, Default)]
pub(super) struct Reader<'a> {
    rest: &'a [u8],
    /// From the start of the file, which alignments refer to.
    position: usize,
}

impl<'a> Reader<'a> {
    pub(super) fn new(file: &'a [u8]) -> Self {
        Self { rest: file, position: 0 }
    }

    pub(super) fn rest(&self) -> &'a [u8] {
        self.rest
    }

    pub(super) fn take(&mut self, length: usize) -> Result<Self> {
        let (taken, rest) =
            self.rest.split_at_checked(length).ok_or_else(|| malformed("it ends too early"))?;
        let taken = Self { rest: taken, position: self.position };
        *self = Self { rest, position: self.position + length };
        Ok(taken)
    }

    pub(super) fn byte(&mut self) -> Result<u8> {
        Ok(self.take(1)?.rest[0])
    }

    /// The trailing zeros of the first byte count the bytes that follow.
    pub(super) fn unsigned(&mut self) -> Result<u64> {
        let first = self.byte()?;
        let extra = first.trailing_zeros();
        let high = self
            .take(extra as usize)?
            .rest
            .iter()
            .rfold(0, |value, &byte| value << 8 | u64::from(byte));
        Ok(if first == 0 { high } else { (high << 8 | u64::from(first)) >> (extra + 1) })
    }

    pub(super) fn signed(&mut self) -> Result<i64> {
        self.unsigned().map(|zigzag| (zigzag >> 1) as i64 ^ -((zigzag & 1) as i64))
    }

    pub(super) fn index(&mut self) -> Result<usize> {
        self.unsigned().map(|value| value.try_into().unwrap_or(usize::MAX))
    }

    /// A number whose lowest bit is a flag.
    pub(super) fn flagged(&mut self) -> Result<(usize, bool)> {
        self.index().map(|value| (value >> 1, value & 1 == 1))
    }

    /// A length, and that many bytes.
    pub(super) fn blob(&mut self) -> Result<Self> {
        let length = self.index()?;
        self.take(length)
    }

    /// A count, and that many items, each of which must take a byte or more.
    pub(super) fn list<T>(
        &mut self,
        mut item: impl FnMut(&mut Self) -> Result<T>,
    ) -> Result<Vec<T>> {
        (0..self.index()?).map(|_| item(self)).collect()
    }

    /// Its id, and its contents.
    pub(super) fn section(&mut self) -> Result<(u8, Self)> {
        const IS_ALIGNED: u8 = 0x80;
        let (id, length) = (self.byte()?, self.index()?);
        if id & IS_ALIGNED != 0 {
            let alignment = self.index()?.max(1);
            self.take((alignment - self.position % alignment) % alignment)?;
        }
        Ok((id & !IS_ALIGNED, self.take(length)?))
    }
}
