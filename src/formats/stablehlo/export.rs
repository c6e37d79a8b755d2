//! The FlatBuffer that `jax.export`'s `serialize()` writes.

use std::ops::RangeInclusive;

use flatbuffers::{InvalidFlatbuffer, Verifier, VerifierOptions, field_index_to_field_offset};

use super::ir::Type;
use crate::error::{Error, Result, ensure};
use crate::shape::{ElementType, MAX_RANK};

/// JAX numbers every change to the schema, though it keeps the slots that exist. So a later version
/// is read too, and its number is blamed only if that fails.
const SERIALIZATION_VERSIONS: RangeInclusive<usize> = 2..=13;
/// A later convention may give the module's parameters other meanings.
const CALLING_CONVENTIONS: RangeInclusive<usize> = 9..=10;
/// Those whose branches can run, the best first. The plugin's platform has the CPU's lowering.
const PLATFORMS: [&str; 2] = ["hlojit", "cpu"];

/// The slots of `Exported`.
mod exported {
    pub(super) const SERIALIZATION_VERSION: u16 = 0;
    pub(super) const IN_AVALS: u16 = 3;
    pub(super) const PLATFORMS: u16 = 9;
    pub(super) const MODULE: u16 = 13;
    pub(super) const CALLING_CONVENTION: u16 = 14;
    pub(super) const KEPT_ARGUMENTS: u16 = 15;
    pub(super) const UNIQUE_AVALS: u16 = 19;
    pub(super) const IN_AVAL_INDICES: u16 = 22;
}

/// The slots of `AbstractValue`.
mod aval {
    pub(super) const SHAPE: u16 = 1;
    pub(super) const DTYPE: u16 = 2;
}

/// How the exported function's arguments reach the module's `main`.
pub(super) struct Calling {
    /// The value of the first parameter, if the module serves several platforms.
    pub(super) platform_index: Option<usize>,
    /// For each argument, its type if `main` does not take it.
    pub(super) dropped: Vec<Option<Type>>,
}

/// The module's bytecode, and how to call it.
pub(super) fn parse(bytes: &[u8]) -> Result<(&[u8], Calling)> {
    let options = VerifierOptions::default();
    let mut file = File { bytes, verifier: Verifier::new(&options, bytes) };
    let root = file.follow(0)?;
    let version = file.number(root, exported::SERIALIZATION_VERSION, 2)?;
    let (oldest, newest) = SERIALIZATION_VERSIONS.into_inner();
    if version < oldest {
        return Err(unsupported_version("serialization", version, SERIALIZATION_VERSIONS));
    }
    contents(&mut file, root).map_err(|error| {
        if version <= newest {
            return error;
        }
        error.context(format_args!(
            "version {version} of jax.export's serialization is later than the known {newest}"
        ))
    })
}

fn unsupported_version(what: &str, version: usize, known: RangeInclusive<usize>) -> Error {
    Error::unimplemented(format!(
        "version {version} of jax.export's {what} is not among the supported {known:?}"
    ))
}

fn contents<'a>(file: &mut File<'a, '_>, root: usize) -> Result<(&'a [u8], Calling)> {
    let convention = file.number(root, exported::CALLING_CONVENTION, 2)?;
    if !CALLING_CONVENTIONS.contains(&convention) {
        return Err(unsupported_version("calling convention", convention, CALLING_CONVENTIONS));
    }
    let platforms = file.strings(root, exported::PLATFORMS)?;
    let position = |name: &&str| platforms.iter().position(|&platform| platform == name.as_bytes());
    let Some(platform) = PLATFORMS.iter().find_map(position) else {
        let names = Vec::from_iter(platforms.iter().map(|name| String::from_utf8_lossy(name)));
        let message =
            format!("this export is only for {names:?}; export it with `platforms=['cpu']`");
        return Err(Error::unimplemented(message));
    };

    let mut arguments = file.tables(root, exported::IN_AVALS)?;
    if arguments.is_empty() {
        let unique = file.tables(root, exported::UNIQUE_AVALS)?;
        for index in file.vector(root, exported::IN_AVAL_INDICES, 4)?.chunks(4).map(little_endian) {
            ensure!(index < unique.len(), "malformed export: an argument has no type");
            arguments.push(unique[index]);
        }
    }
    let mut kept = Vec::from_iter(
        file.vector(root, exported::KEPT_ARGUMENTS, 2)?.chunks(2).map(little_endian),
    );
    kept.sort_unstable();
    let dropped = arguments.into_iter().enumerate().map(|(index, argument)| {
        kept.binary_search(&index).is_err().then(|| file.argument_type(argument)).transpose()
    });
    let dropped = dropped.collect::<Result<_>>()?;
    let calling = Calling { platform_index: (platforms.len() > 1).then_some(platform), dropped };
    let module = file.vector(root, exported::MODULE, 1)?;
    ensure!(!module.is_empty(), "malformed export: it has no module");
    Ok((module, calling))
}

fn little_endian(bytes: &[u8]) -> usize {
    bytes.iter().rfold(0, |value, &byte| value << 8 | usize::from(byte))
}

fn malformed(error: InvalidFlatbuffer) -> Error {
    Error::invalid_argument(format!("malformed export: {}", error.to_string().trim_end()))
}

/// Reads through the verifier, which checks each offset as it is used. A table is its position.
struct File<'a, 'options> {
    bytes: &'a [u8],
    verifier: Verifier<'options, 'a>,
}

impl<'a> File<'a, '_> {
    fn follow(&mut self, position: usize) -> Result<usize> {
        Ok(position
            .saturating_add(self.verifier.get_uoffset(position).map_err(malformed)? as usize))
    }

    fn span(&mut self, position: usize, length: usize) -> Result<&'a [u8]> {
        self.verifier.range_in_buffer(position, length).map_err(malformed)?;
        Ok(&self.bytes[position..position + length])
    }

    fn field(&mut self, table: usize, slot: u16) -> Result<Option<usize>> {
        let mut table = self.verifier.visit_table(table).map_err(malformed)?;
        let position = table.deref(field_index_to_field_offset(slot)).map_err(malformed);
        table.finish();
        position
    }

    fn number(&mut self, table: usize, slot: u16, width: usize) -> Result<usize> {
        self.field(table, slot)?
            .map_or(Ok(0), |position| self.span(position, width).map(little_endian))
    }

    /// Where the items start, and their bytes. `position` holds the vector's offset.
    fn items(&mut self, position: Option<usize>, width: usize) -> Result<(usize, &'a [u8])> {
        let Some(position) = position else { return Ok((0, &[])) };
        let start = self.follow(position)?;
        let count = little_endian(self.span(start, 4)?);
        Ok((start + 4, self.span(start + 4, count.saturating_mul(width))?))
    }

    fn vector(&mut self, table: usize, slot: u16, width: usize) -> Result<&'a [u8]> {
        let position = self.field(table, slot)?;
        Ok(self.items(position, width)?.1)
    }

    /// The position of each offset in a vector of them.
    fn offsets(&mut self, table: usize, slot: u16) -> Result<impl Iterator<Item = usize> + use<>> {
        let position = self.field(table, slot)?;
        self.items(position, 4).map(|(start, items)| (start..start + items.len()).step_by(4))
    }

    fn tables(&mut self, table: usize, slot: u16) -> Result<Vec<usize>> {
        self.offsets(table, slot)?.map(|position| self.follow(position)).collect()
    }

    fn strings(&mut self, table: usize, slot: u16) -> Result<Vec<&'a [u8]>> {
        self.offsets(table, slot)?
            .take(MAX_RANK + 1)
            .map(|position| Ok(self.items(Some(position), 1)?.1))
            .collect()
    }

    fn argument_type(&mut self, argument: usize) -> Result<Type> {
        use ElementType::*;
        const DTYPES: [ElementType; 27] = [
            Pred,
            S8,
            S16,
            S32,
            S64,
            U8,
            U16,
            U32,
            U64,
            F16,
            F32,
            F64,
            C64,
            C128,
            Bf16,
            S4,
            U4,
            F8E4M3B11Fnuz,
            F8E4M3Fn,
            F8E4M3Fnuz,
            F8E5M2,
            F8E5M2Fnuz,
            Pred,
            F8E4M3,
            F8E3M4,
            F8E8M0Fnu,
            F4E2M1Fn,
        ];
        /// The words in each kind of random key, whose numbers follow.
        const KEY_WORDS: [usize; 3] = [2, 4, 4];
        let size = |text: &&[u8]| str::from_utf8(text).ok()?.parse().ok();
        let mut dims = Vec::from_iter(self.strings(argument, aval::SHAPE)?.iter().map(size));
        let dtype = self.number(argument, aval::DTYPE, 1)?;
        ensure!(dtype < DTYPES.len() + KEY_WORDS.len(), "an argument has the unknown type {dtype}");
        dims.extend(dtype.checked_sub(DTYPES.len()).map(|kind| Some(KEY_WORDS[kind])));
        Type::tensor(&Type::Element(DTYPES.get(dtype).copied().unwrap_or(U32)), &dims, &[])
    }
}
