//! XLA's protocol buffers: `HloModuleProto`, `HloProto`, `LiteralProto` and `HloSnapshot`.

mod literal;
mod messages;
mod read;
mod read_op;
mod write;

use std::path::Path;

use prost::Message;
use prost::bytes::Bytes;

use super::{io_error, named};
use crate::error::{Error, Result, ensure};
use crate::hlo::{HloModule, RngSeed};
use crate::literal::Literal;
use messages::{Envelope, SnapshotProto, UnoptimizedSnapshotProto};

impl HloModule {
    /// Reads and verifies an `HloModuleProto`, or the one inside an `HloProto` or an `HloSnapshot`.
    pub fn from_proto(bytes: &[u8]) -> Result<Self> {
        read::module(unwrapped(bytes)?.0)
    }

    /// Encodes an `HloModuleProto`, which has no place for the numbers of replicas and partitions.
    pub fn to_proto(&self) -> Vec<u8> {
        write::module(self).encode_to_vec()
    }

    /// Encodes an `HloProto` that holds only this module.
    pub fn to_hlo_proto(&self) -> Vec<u8> {
        Envelope { contents: self.to_proto().into() }.encode_to_vec()
    }
}

impl Literal {
    /// Reads a `LiteralProto`. A dynamic array comes out at its live size.
    pub fn from_proto(bytes: &[u8]) -> Result<Self> {
        literal::decode_literal(bytes)
    }

    /// Encodes a `LiteralProto`.
    pub fn to_proto(&self) -> Vec<u8> {
        literal::encode_literal(self, &self.shape())
    }
}

/// One execution of a module: XLA's `HloSnapshot`.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Snapshot {
    /// The program. Its `rng` draws the numbers that it drew in this execution.
    pub module: HloModule,
    /// A value for each parameter.
    pub arguments: Vec<Literal>,
    /// What the execution gave, if that was recorded.
    pub result: Option<Literal>,
}

impl Snapshot {
    /// A snapshot of these parts.
    pub fn new(module: HloModule, arguments: Vec<Literal>, result: Option<Literal>) -> Self {
        Self { module, arguments, result }
    }

    /// Reads an `HloSnapshot`, or an `HloUnoptimizedSnapshot` of one device, and verifies its module.
    pub fn from_proto(bytes: &[u8]) -> Result<Self> {
        let (module, envelopes) =
            unwrapped(bytes).map_err(|error| error.context("this is not an HloSnapshot"))?;
        let mut module = read::module(module)?;
        let (arguments, result) = if envelopes == 2 {
            let SnapshotProto { arguments, result, rng_key, rng_low, rng_high, .. } =
                decode(bytes)?;
            let skipped = u128::from(rng_high) << 64 | u128::from(rng_low);
            module.rng_seed = Some(RngSeed { key: rng_key, skipped });
            (arguments, result)
        } else {
            let mut partitions = match envelopes {
                1 => decode::<UnoptimizedSnapshotProto>(bytes)?.partitions,
                _ => Vec::new(),
            };
            let count = partitions.len();
            ensure!(count > 0, "this is a module without its arguments, not an HloSnapshot");
            ensure!(count == 1, "an HloUnoptimizedSnapshot of {count} partitions is not supported");
            (partitions.remove(0).arguments, None)
        };
        let arguments = arguments.iter().map(|bytes| Literal::from_proto(bytes));
        let result = result.as_deref().map(Literal::from_proto).transpose()?;
        Ok(Self { module, arguments: arguments.collect::<Result<_>>()?, result })
    }

    /// Reads a file that holds an `HloSnapshot`.
    pub fn from_file(path: impl AsRef<Path>) -> Result<Self> {
        let snapshot =
            std::fs::read(&path).map_err(io_error).and_then(|bytes| Self::from_proto(&bytes));
        snapshot.map_err(|error| named(error, path.as_ref().display()))
    }

    /// Encodes an `HloSnapshot`.
    pub fn to_proto(&self) -> Vec<u8> {
        let encode = |literal: &Literal| Bytes::from(literal.to_proto());
        let RngSeed { key, skipped } = self.module.rng_seed.unwrap_or_default();
        let snapshot = SnapshotProto {
            hlo: self.module.to_hlo_proto().into(),
            arguments: self.arguments.iter().map(encode).collect(),
            result: self.result.as_ref().map(encode),
            execution_platform: "cpu".into(),
            rng_key: key,
            rng_low: skipped as u64,
            rng_high: (skipped >> 64) as u64,
        };
        snapshot.encode_to_vec()
    }
}

/// The byte that opens field 1 when it holds a string or a message.
pub(super) const FIRST_FIELD: u8 = 0x0a;

/// The `HloModuleProto`, and how many messages it is wrapped in.
fn unwrapped(bytes: &[u8]) -> Result<(Bytes, usize)> {
    let mut rest = bytes;
    let length = prost::decode_length_delimiter(&mut rest).unwrap_or(usize::MAX);
    if bytes.first() != Some(&FIRST_FIELD)
        && length <= rest.len()
        && rest.first() == Some(&FIRST_FIELD)
    {
        return Err(Error::unimplemented(
            "a streamed HloUnoptimizedSnapshot is not supported; dump with `--xla_dump_hlo_snapshots` instead",
        ));
    }
    let mut message = Bytes::copy_from_slice(bytes);
    for envelopes in 0..2 {
        // A module's first field is its name, which does not start with a control character.
        let Envelope { contents } = decode(message.clone())?;
        if contents.first().is_none_or(|&byte| byte >= b' ') {
            return Ok((message, envelopes));
        }
        message = contents;
    }
    Ok((message, 2))
}

fn malformed(cause: impl std::fmt::Display) -> Error {
    Error::invalid_argument(format!("malformed protocol buffer: {cause}"))
}

fn decode<M: Message + Default>(bytes: impl prost::bytes::Buf) -> Result<M> {
    M::decode(bytes).map_err(malformed)
}

/// A count from the wire. One that does not fit stays too large for the verifier.
fn size(number: u64) -> usize {
    number.try_into().unwrap_or(usize::MAX)
}

fn sizes<C: FromIterator<usize>>(numbers: &[u64]) -> C {
    numbers.iter().copied().map(size).collect()
}

fn numbers(sizes: &[usize]) -> Vec<u64> {
    sizes.iter().map(|&size| size as u64).collect()
}
