//! `XLA_FFI_Attrs`: a call's configuration, in the types that its handler declares.

use std::any::Any;
use std::ffi::{c_int, c_void};
use std::ptr;

use hlojit::{Attribute, Attributes, ElementType, Result};

use super::data_type;
use crate::abi::{Header, Lent};
use crate::error::unimplemented;

// `XLA_FFI_AttrType`.
const ARRAY: c_int = 1;
const DICTIONARY: c_int = 2;
const SCALAR: c_int = 3;
const STRING: c_int = 4;

/// Three lists of one length, which are sorted by name.
#[repr(C)]
pub struct Attrs {
    _header: Header,
    length: usize,
    kinds: *const c_int,
    names: *const *const c_void,
    values: *const *const c_void,
}

impl Attrs {
    pub const EMPTY: Self = Self {
        _header: Header::of::<Self>(),
        length: 0,
        kinds: ptr::null(),
        names: ptr::null(),
        values: ptr::null(),
    };
}

/// `XLA_FFI_Scalar`.
#[repr(C)]
struct Scalar(c_int, *const u64);

/// `XLA_FFI_Array`.
#[repr(C)]
struct Array(c_int, usize, *const u64);

/// Owns everything that an [`Attrs`] points to.
#[derive(Default)]
pub struct Dictionary {
    kinds: Vec<c_int>,
    names: Vec<*const c_void>,
    values: Vec<*const c_void>,
    parts: Vec<Box<dyn Any>>,
}

// SAFETY: it is plain data that points only into itself, and nothing changes it once it is made.
unsafe impl Send for Dictionary {}
// SAFETY: as above.
unsafe impl Sync for Dictionary {}

impl Dictionary {
    pub fn new(attributes: &Attributes) -> Result<Self> {
        match attributes.entries() {
            Some(entries) => Self::nested(attributes, &[], entries),
            None if attributes.raw().is_empty() => Ok(Self::default()),
            None => Err(unimplemented("a C++ handler takes its configuration as a dictionary")),
        }
    }

    fn nested(all: &Attributes, path: &[&str], entries: &[(String, Attribute)]) -> Result<Self> {
        let mut sorted = Vec::from_iter(entries);
        sorted.sort_by_key(|(name, _)| name);
        let mut dictionary = Self::default();
        for (name, attribute) in sorted {
            let (kind, value) = dictionary.value(all, &[path, &[name]].concat(), attribute)?;
            let name = dictionary.text(name.as_bytes());
            dictionary.kinds.push(kind);
            dictionary.names.push(name);
            dictionary.values.push(value);
        }
        Ok(dictionary)
    }

    pub fn as_attrs(&self) -> Attrs {
        Attrs {
            _header: Header::of::<Attrs>(),
            length: self.kinds.len(),
            kinds: self.kinds.as_ptr(),
            names: self.names.as_ptr(),
            values: self.values.as_ptr(),
        }
    }

    /// The address at which `part` stays.
    fn keep<T: 'static>(&mut self, part: T) -> *const c_void {
        self.parts.push(Box::new(part));
        ptr::from_ref(&*self.parts[self.parts.len() - 1]).cast()
    }

    fn text(&mut self, bytes: &[u8]) -> *const c_void {
        let copy = bytes.to_vec();
        let span = Lent::new(&copy);
        self.keep(copy);
        self.keep(span)
    }

    fn value(
        &mut self,
        all: &Attributes,
        path: &[&str],
        attribute: &Attribute,
    ) -> Result<(c_int, *const c_void)> {
        let numbers = match attribute {
            Attribute::String(bytes) => return Ok((STRING, self.text(bytes))),
            Attribute::Dictionary(entries) => {
                let inner = Self::nested(all, path, entries)?;
                let attrs = inner.as_attrs();
                self.keep(inner);
                return Ok((DICTIONARY, self.keep(attrs)));
            }
            Attribute::Array(elements) => elements,
            number => std::slice::from_ref(number),
        };
        let refusal = || {
            let name = path.join(".");
            unimplemented(format!("the attribute `{name}` has a type that a handler cannot take"))
        };
        let element_type = all.element_type(path).ok_or_else(refusal)?;
        let words = packed(numbers, element_type).ok_or_else(refusal)?;
        let (code, start) = (data_type::code_of(element_type)?, words.as_ptr());
        self.keep(words);
        Ok(match attribute {
            Attribute::Array(_) => (ARRAY, self.keep(Array(code, numbers.len(), start))),
            _ => (SCALAR, self.keep(Scalar(code, start))),
        })
    }
}

/// The numbers as a C array of this type, in words so that it is aligned.
fn packed(numbers: &[Attribute], element_type: ElementType) -> Option<Vec<u64>> {
    use ElementType::*;
    let mut bytes = Vec::new();
    for number in numbers {
        match (number, element_type) {
            (&Attribute::Bool(x), Pred) => bytes.push(x.into()),
            (&Attribute::Integer(x), Pred) => bytes.push((x != 0).into()),
            (&Attribute::Integer(x), S8 | U8) => bytes.push(x as u8),
            (&Attribute::Integer(x), S16 | U16) => bytes.extend((x as u16).to_ne_bytes()),
            (&Attribute::Integer(x), S32 | U32) => bytes.extend((x as u32).to_ne_bytes()),
            (&Attribute::Integer(x), S64 | U64) => bytes.extend((x as u64).to_ne_bytes()),
            (&Attribute::Float(x), F32) => bytes.extend((x as f32).to_ne_bytes()),
            (&Attribute::Float(x), F64) => bytes.extend(x.to_ne_bytes()),
            _ => return None,
        }
    }
    bytes.resize(bytes.len().next_multiple_of(size_of::<u64>()), 0);
    Some(bytes.as_chunks().0.iter().copied().map(u64::from_ne_bytes).collect())
}
