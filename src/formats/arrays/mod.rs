//! Files of arrays: NumPy's `.npy` and `.npz`, and `.safetensors`.
//!
//! Types that NumPy lacks are stored raw, as `|V2` for `bf16` and `|V1` for the rest, and an element
//! of under 8 bits takes the low bits of a byte.

mod numpy;
mod storage;
#[cfg(test)]
mod tests;

use std::fmt;
use std::fs::File;
use std::ops::Range;
use std::path::Path;
use std::sync::{Arc, OnceLock};

use safetensors::{Dtype, SafeTensors};

use super::{io_error, named};
use crate::error::{Error, Result, bail, ensure};
use crate::literal::ArrayLiteral;
use crate::shape::{ArrayShape, ElementType};
pub use numpy::write_npz;
use storage::Storage;

/// Reads the arrays of a file in their stored order, whichever of the three formats it has.
pub fn read(path: impl AsRef<Path>) -> Result<Vec<NamedArray>> {
    load(path.as_ref(), Storage::read)
}

/// Like [`read`], but maps the file, so that the arrays of `.safetensors` and `.npy` are not copied.
///
/// # Safety
/// Nothing may change or truncate the file while any of its arrays is alive.
pub unsafe fn map(path: impl AsRef<Path>) -> Result<Vec<NamedArray>> {
    // SAFETY: the caller keeps the file unchanged.
    load(path.as_ref(), |file| match unsafe { memmap2::Mmap::map(&file) } {
        Ok(mapping) if !mapping.is_empty() => Ok(Storage::Mapped(mapping)),
        // A pipe cannot be mapped.
        _ => Storage::read(file),
    })
}

/// Like [`read`], for the contents of a file.
pub fn from_bytes(bytes: &[u8]) -> Result<Vec<NamedArray>> {
    decode(Arc::new(Storage::copy_of(bytes)?))
}

fn load(path: &Path, open: impl FnOnce(File) -> Result<Storage>) -> Result<Vec<NamedArray>> {
    let storage = File::open(path).map_err(io_error).and_then(open);
    storage
        .and_then(|storage| decode(Arc::new(storage)))
        .map_err(|error| named(error, path.display()))
}

fn decode(file: Arc<Storage>) -> Result<Vec<NamedArray>> {
    match file.bytes() {
        [0x93, b'N', b'U', b'M', b'P', b'Y', ..] => Ok(vec![numpy::read_npy(&file)?]),
        [_, _, _, _, 0, 0, 0, 0, b'{', ..] => read_safetensors(&file),
        [b'P', b'K', ..] => numpy::read_npz(file.bytes()),
        [] => bail!("the file is empty"),
        _ => bail!("this is not a .npy, .npz or .safetensors file"),
    }
}

/// An array of a file. Clones share their memory.
#[derive(Clone)]
pub struct NamedArray(Arc<Contents>);

struct Contents {
    name: Option<String>,
    /// A raw array has the unsigned type of its width.
    shape: ArrayShape,
    is_raw: bool,
    storage: Arc<Storage>,
    range: Range<usize>,
    /// Copies with only the low 1, 2 and 4 bits of each byte in use, where the file sets others.
    narrowed: [OnceLock<Option<ArrayLiteral>>; 3],
}

impl NamedArray {
    /// `range` holds the elements, row-major and little-endian. They are copied if misaligned.
    fn new(
        name: Option<String>,
        shape: ArrayShape,
        is_raw: bool,
        mut storage: Arc<Storage>,
        mut range: Range<usize>,
    ) -> Result<Self> {
        if !range.start.is_multiple_of(shape.element_type().real_type().byte_size()) {
            storage = Arc::new(Storage::copy_of(&storage.bytes()[range.clone()])?);
            range = 0..range.len();
        }
        let narrowed = Default::default();
        Ok(Self(Arc::new(Contents { name, shape, is_raw, storage, range, narrowed })))
    }

    /// The array's key in an archive. A `.npy` file has none.
    pub fn name(&self) -> Option<&str> {
        self.0.name.as_deref()
    }

    /// The size of each dimension.
    pub fn dims(&self) -> &[usize] {
        self.0.shape.dims()
    }

    /// The type of the elements, or `None` if the file stores them raw.
    pub fn element_type(&self) -> Option<ElementType> {
        (!self.0.is_raw).then(|| self.0.shape.element_type())
    }

    /// The elements as a row-major buffer holds them, aligned for their type.
    ///
    /// Nothing is converted: `element_type` must be the stored type or, for a raw array, a type of
    /// its width that NumPy lacks.
    pub fn bytes_as(&self, element_type: ElementType) -> Result<&[u8]> {
        let Contents { shape, is_raw, storage, range, narrowed, .. } = &*self.0;
        let stored = if *is_raw { numpy::raw_type(element_type) } else { Some(element_type) };
        ensure!(stored == Some(shape.element_type()), "cannot read {self} as {element_type}");
        let bytes = &storage.bytes()[range.clone()];
        let bits = element_type.used_bits();
        let Some(cell) = narrowed.get(bits.ilog2() as usize) else { return Ok(bytes) };
        let copy = match cell.get() {
            Some(copy) => copy,
            None => {
                let copy = (!element_type.is_canonical(bytes))
                    .then(|| ArrayLiteral::from_bytes(element_type, self.dims(), bytes));
                let copy = copy.transpose()?;
                cell.get_or_init(|| copy)
            }
        };
        Ok(copy.as_ref().map_or(bytes, ArrayLiteral::bytes))
    }

    /// Copies the elements, which must be readable as in [`Self::bytes_as`].
    pub fn to_literal(&self, element_type: ElementType) -> Result<ArrayLiteral> {
        ArrayLiteral::from_bytes(element_type, self.dims(), self.bytes_as(element_type)?)
    }
}

/// Writes the shape, as `f32[2,3]`, or as `raw16[2,3]` for a raw array.
impl fmt::Display for NamedArray {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let text = self.0.shape.to_string();
        if self.0.is_raw { write!(f, "raw{}", &text[1..]) } else { f.write_str(&text) }
    }
}

impl fmt::Debug for NamedArray {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}: {self}", self.name().unwrap_or("(no name)"))
    }
}

fn read_safetensors(file: &Arc<Storage>) -> Result<Vec<NamedArray>> {
    let (header_length, metadata) = SafeTensors::read_metadata(file.bytes()).map_err(|error| {
        Error::invalid_argument(format!("malformed .safetensors file: {error}"))
    })?;
    let data = size_of::<u64>() + header_length;
    let mut tensors = Vec::from_iter(metadata.tensors());
    tensors.sort_by(|a, b| (a.1.data_offsets, &a.0).cmp(&(b.1.data_offsets, &b.0)));
    let arrays = tensors.into_iter().map(|(name, info)| {
        let Some(element_type) = safetensors_type(info.dtype) else {
            return Err(Error::unimplemented(format!(
                "`{name}` has the unsupported type {:?}",
                info.dtype
            )));
        };
        let shape = ArrayShape::new(element_type, &info.shape);
        shape.check_limits()?;
        let range = data + info.data_offsets.0..data + info.data_offsets.1;
        NamedArray::new(Some(name), shape, false, Arc::clone(file), range)
    });
    arrays.collect()
}

fn safetensors_type(dtype: Dtype) -> Option<ElementType> {
    Some(match dtype {
        Dtype::BOOL => ElementType::Pred,
        Dtype::I8 => ElementType::S8,
        Dtype::I16 => ElementType::S16,
        Dtype::I32 => ElementType::S32,
        Dtype::I64 => ElementType::S64,
        Dtype::U8 => ElementType::U8,
        Dtype::U16 => ElementType::U16,
        Dtype::U32 => ElementType::U32,
        Dtype::U64 => ElementType::U64,
        Dtype::F8_E4M3 => ElementType::F8E4M3Fn,
        Dtype::F8_E4M3FNUZ => ElementType::F8E4M3Fnuz,
        Dtype::F8_E5M2 => ElementType::F8E5M2,
        Dtype::F8_E5M2FNUZ => ElementType::F8E5M2Fnuz,
        Dtype::F8_E8M0 => ElementType::F8E8M0Fnu,
        Dtype::F16 => ElementType::F16,
        Dtype::BF16 => ElementType::Bf16,
        Dtype::F32 => ElementType::F32,
        Dtype::F64 => ElementType::F64,
        Dtype::C64 => ElementType::C64,
        _ => return None,
    })
}
