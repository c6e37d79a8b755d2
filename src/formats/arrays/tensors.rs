//! `.safetensors` files: the length of a header, the header in JSON, and then each entry's bytes.

use std::fmt::Display;
use std::io::Write;
use std::ops::Range;
use std::sync::Arc;

use safetensors::Dtype;
use safetensors::tensor::{Metadata, TensorInfo};
use serde_json::{Map, Value};

use super::storage::Storage;
use super::{NamedArray, Order};
use crate::error::{Error, Result, bail, ensure};
use crate::formats::io_error;
use crate::literal::ArrayLiteral;
use crate::shape::{ArrayShape, ElementType};

const TYPES: &[(Dtype, ElementType)] = &[
    (Dtype::BOOL, ElementType::Pred),
    (Dtype::I8, ElementType::S8),
    (Dtype::I16, ElementType::S16),
    (Dtype::I32, ElementType::S32),
    (Dtype::I64, ElementType::S64),
    (Dtype::U8, ElementType::U8),
    (Dtype::U16, ElementType::U16),
    (Dtype::U32, ElementType::U32),
    (Dtype::U64, ElementType::U64),
    (Dtype::F8_E4M3, ElementType::F8E4M3Fn),
    (Dtype::F8_E4M3FNUZ, ElementType::F8E4M3Fnuz),
    (Dtype::F8_E5M2, ElementType::F8E5M2),
    (Dtype::F8_E5M2FNUZ, ElementType::F8E5M2Fnuz),
    (Dtype::F8_E8M0, ElementType::F8E8M0Fnu),
    (Dtype::F16, ElementType::F16),
    (Dtype::BF16, ElementType::Bf16),
    (Dtype::F32, ElementType::F32),
    (Dtype::F64, ElementType::F64),
    (Dtype::C64, ElementType::C64),
];

/// The format's own limit.
const MAX_HEADER_BYTES: usize = 100_000_000;

pub(super) fn is_safetensors(file: &[u8]) -> bool {
    matches!(file, [_, _, _, _, 0, 0, 0, 0, b'{', ..])
}

pub(super) fn dtype(element_type: ElementType) -> Result<Dtype> {
    match TYPES.iter().find(|entry| entry.1 == element_type) {
        Some(entry) => Ok(entry.0),
        None => bail!("a .safetensors file cannot hold {element_type}"),
    }
}

fn malformed(error: impl Display) -> Error {
    Error::invalid_argument(format!("malformed .safetensors file: {error}"))
}

/// The crate's own reader refuses a whole file for one entry of a type that it does not know.
pub(super) fn read(file: &Arc<Storage>) -> Result<Vec<NamedArray>> {
    let header = header(file.bytes()).ok_or_else(|| malformed("its header is cut short"))?;
    ensure!(header.len() <= MAX_HEADER_BYTES, "the .safetensors header is too large");
    let mut entries: Map<String, Value> = serde_json::from_slice(header).map_err(malformed)?;
    entries.remove("__metadata__");
    let mut entries = Vec::from_iter(entries);
    entries.sort_by_cached_key(|(_, entry)| data_offsets(entry));

    let data = size_of::<u64>() + header.len();
    let stored = file.bytes().len() - data;
    let (mut arrays, mut covered) = (Vec::new(), 0);
    for (name, entry) in entries {
        let Some((start, end)) = data_offsets(&entry) else {
            arrays.push(NamedArray::unreadable(name, Order::Arbitrary, "it is not an array"));
            continue;
        };
        if start != covered || end < start {
            return Err(malformed(format_args!("`{name}` does not follow the entry before it")));
        }
        if end > stored {
            return Err(malformed(format_args!("it is cut short in `{name}`")));
        }
        covered = end;
        let array = read_entry(file, &name, &entry, data + start..data + end);
        arrays.push(array.map_err(|error| error.context(format_args!("`{name}`")))?);
    }
    if covered != stored {
        return Err(malformed(format_args!("its entries take {covered} of its {stored} bytes")));
    }
    Ok(arrays)
}

fn header(file: &[u8]) -> Option<&[u8]> {
    let (length, rest) = file.split_first_chunk()?;
    rest.get(..usize::try_from(u64::from_le_bytes(*length)).ok()?)
}

fn data_offsets(entry: &Value) -> Option<(usize, usize)> {
    serde_json::from_value(entry.get("data_offsets")?.clone()).ok()
}

fn read_entry(
    file: &Arc<Storage>,
    name: &str,
    entry: &Value,
    range: Range<usize>,
) -> Result<NamedArray> {
    let dtype = serde_json::from_value::<Dtype>(entry["dtype"].clone()).ok();
    let Some(&(_, element_type)) = TYPES.iter().find(|known| Some(known.0) == dtype) else {
        let reason = format!("its type {} is not supported", entry["dtype"]);
        return Ok(NamedArray::unreadable(name.to_owned(), Order::Arbitrary, &reason));
    };
    let dims: Vec<usize> = serde_json::from_value(entry["shape"].clone()).map_err(malformed)?;
    let shape = ArrayShape::new(element_type, &dims);
    shape.check_limits()?;
    let (needed, stored) = (shape.byte_size(), range.len());
    ensure!(needed == stored, "{shape} takes {needed} bytes, but the file holds {stored}");
    NamedArray::new(Some(name.to_owned()), Order::Arbitrary, shape, false, Arc::clone(file), range)
}

pub(super) fn write(mut writer: impl Write, arrays: &[(&str, &ArrayLiteral)]) -> Result<()> {
    // With the widest elements first, each entry is aligned and there are no gaps.
    let mut arrays = arrays.to_vec();
    arrays.sort_by_key(|(_, array)| std::cmp::Reverse(array.element_type().byte_size()));
    let (mut entries, mut start) = (Vec::new(), 0);
    for &(name, array) in &arrays {
        let end = start + array.bytes().len();
        let (dtype, shape) = (dtype(array.element_type())?, array.dims().to_vec());
        entries.push((name.to_owned(), TensorInfo { dtype, shape, data_offsets: (start, end) }));
        start = end;
    }
    let metadata = Metadata::new(None, entries).map_err(malformed)?;
    let mut header = serde_json::to_vec(&metadata).map_err(malformed)?;
    header.resize(header.len().next_multiple_of(size_of::<u64>()), b' ');
    ensure!(header.len() <= MAX_HEADER_BYTES, "there are too many arrays for a .safetensors file");

    writer.write_all(&(header.len() as u64).to_le_bytes()).map_err(io_error)?;
    writer.write_all(&header).map_err(io_error)?;
    arrays.iter().try_for_each(|(_, array)| writer.write_all(array.bytes())).map_err(io_error)
}
