//! A custom call's `backend_config`, as typed values.

use super::dictionary;
use crate::error::{Error, Result};
use crate::shape::ElementType;

/// One value in a custom call's configuration.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub enum Attribute {
    /// `true` or `false`. A name with no value is true.
    Bool(bool),
    /// An integer of any width, signed or not.
    Integer(i128),
    /// A float of any width.
    Float(f64),
    /// A string, which need not be UTF-8.
    String(Vec<u8>),
    /// `[...]`, `array<...>`, or the elements of `dense<...>` in row-major order.
    Array(Vec<Attribute>),
    /// `{name = value, ...}`.
    Dictionary(Vec<(String, Attribute)>),
    /// The text of any other MLIR attribute.
    Other(String),
}

/// The `backend_config` of a custom call. If it is an MLIR dictionary, as JAX's `ffi_call` writes
/// it, its entries can be read by name.
#[derive(Clone, Debug)]
pub struct Attributes {
    raw: Vec<u8>,
    entries: Option<Vec<(String, Attribute)>>,
}

impl Attributes {
    pub(crate) fn parse(raw: &[u8]) -> Self {
        Self { raw: raw.to_vec(), entries: dictionary::parse(raw) }
    }

    /// The whole configuration: a dictionary with its braces, or the contents of a string.
    pub fn raw(&self) -> &[u8] {
        &self.raw
    }

    /// The names and values, if the configuration is a dictionary.
    pub fn entries(&self) -> Option<&[(String, Attribute)]> {
        self.entries.as_deref()
    }

    /// The entry called `name`, if there is one.
    pub fn get(&self, name: &str) -> Option<&Attribute> {
        self.entries.iter().flatten().find(|entry| entry.0 == name).map(|entry| &entry.1)
    }

    /// The declared type of a number, or of an array's elements. `path` names the entry, after the
    /// dictionaries that it is nested in.
    pub fn element_type(&self, path: &[&str]) -> Option<ElementType> {
        self.entries.as_ref()?;
        dictionary::element_type(str::from_utf8(&self.raw).ok()?, path)
    }

    /// The entry called `name`, which must be `true` or `false`.
    pub fn bool(&self, name: &str) -> Result<bool> {
        self.typed(name, "true or false", |value| match *value {
            Attribute::Bool(value) => Some(value),
            _ => None,
        })
    }

    /// The entry called `name`, which must be an integer that fits `T`.
    pub fn integer<T: TryFrom<i128>>(&self, name: &str) -> Result<T> {
        self.typed(name, std::any::type_name::<T>(), |value| match *value {
            Attribute::Integer(value) => value.try_into().ok(),
            _ => None,
        })
    }

    /// The entry called `name`, which must be a float.
    pub fn float(&self, name: &str) -> Result<f64> {
        self.typed(name, "a float", |value| match *value {
            Attribute::Float(value) => Some(value),
            _ => None,
        })
    }

    /// The entry called `name`, which must be a string in UTF-8.
    pub fn string(&self, name: &str) -> Result<&str> {
        self.typed(name, "a string in UTF-8", |value| match value {
            Attribute::String(bytes) => str::from_utf8(bytes).ok(),
            _ => None,
        })
    }

    fn typed<'a, T>(
        &'a self,
        name: &str,
        expected: &str,
        convert: impl FnOnce(&'a Attribute) -> Option<T>,
    ) -> Result<T> {
        let value = self.get(name);
        value.and_then(convert).ok_or_else(|| {
            Error::invalid_argument(match value {
                Some(value) => format!("the attribute `{name}` must be {expected}, not {value:?}"),
                None if self.entries.is_some() || self.raw.is_empty() => {
                    format!("the attribute `{name}` is missing")
                }
                None => format!("there is no `{name}`: backend_config is not an MLIR dictionary"),
            })
        })
    }
}
