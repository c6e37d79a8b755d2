//! MLIR's generic form, with the names and attributes of StableHLO and VHLO made one.

use std::borrow::Cow;
use std::cell::OnceCell;
use std::rc::Rc;

use rustc_hash::FxHashSet;
use smallvec::SmallVec;

use super::dense::Dense;
use crate::error::{Error, Result, bail};
use crate::hlo::Metadata;
use crate::shape::{Dims, ElementType, Shape};

/// Unique in a module.
pub(super) type ValueId = usize;

pub(super) type Location = Option<Rc<Metadata>>;

#[derive(Clone)]
pub(super) enum Type {
    /// Static, or bounded.
    Known(Shape),
    /// A tensor with open sizes.
    Symbolic(ElementType, Rc<[Option<usize>]>),
    Element(ElementType),
    Other,
}

impl Type {
    /// `bounds` is empty, or has an entry for each dimension.
    pub(super) fn tensor(
        element: &Self,
        dims: &[Option<usize>],
        bounds: &[Option<usize>],
    ) -> Result<Self> {
        let &Self::Element(element_type) = element else {
            return Err(Error::unimplemented("this type of element is not supported"));
        };
        let size = |(d, size): (usize, &Option<usize>)| size.or(bounds.get(d).copied().flatten());
        let sizes: Dims = dims.iter().enumerate().map(|entry| size(entry).unwrap_or(1)).collect();
        let mut array = crate::shape::ArrayShape::new(element_type, &sizes);
        array.check_limits()?;
        if dims.iter().enumerate().any(|entry| size(entry).is_none()) {
            return Ok(Self::Symbolic(element_type, dims.into()));
        }
        for dimension in (0..dims.len()).filter(|&d| dims[d].is_none()) {
            array = array.with_dynamic_dimension(dimension)?;
        }
        Ok(Self::Known(array.into()))
    }

    pub(super) fn tuple(elements: &[Self]) -> Self {
        let shapes = elements.iter().map(|element| element.shape().ok().cloned());
        shapes
            .collect::<Option<_>>()
            .map_or(Self::Other, |shapes| Self::Known(Shape::Tuple(shapes)))
    }

    pub(super) fn complex(part: &Self) -> Self {
        match part {
            Self::Element(part) => part.complex_type().map_or(Self::Other, Self::Element),
            _ => Self::Other,
        }
    }

    pub(super) fn shape(&self) -> Result<&Shape> {
        match self {
            Self::Known(shape) => Ok(shape),
            _ => bail!("expected a tensor of known size, a token or a tuple of such"),
        }
    }

    pub(super) fn element_type(&self) -> Result<ElementType> {
        match self {
            Self::Symbolic(element_type, _) | Self::Element(element_type) => Ok(*element_type),
            _ => Ok(self.shape()?.try_array()?.element_type()),
        }
    }

    pub(super) fn rank(&self) -> Result<usize> {
        match self {
            Self::Symbolic(_, dims) => Ok(dims.len()),
            _ => Ok(self.shape()?.try_array()?.rank()),
        }
    }

    /// Whether a value of this type may have `shape`.
    pub(super) fn admits(&self, shape: &Shape) -> bool {
        match self {
            Self::Known(known) => known.is_compatible(shape),
            Self::Symbolic(element_type, dims) => shape.as_array().is_some_and(|array| {
                array.element_type() == *element_type
                    && array.rank() == dims.len()
                    && dims
                        .iter()
                        .zip(array.dims())
                        .all(|(open, size)| open.is_none_or(|s| s == *size))
            }),
            Self::Element(_) | Self::Other => true,
        }
    }
}

pub(super) fn six_bit_floats() -> Error {
    Error::unimplemented("floats of 6 bits (`f6E2M3FN`, `f6E3M2FN`) are not supported")
}

pub(super) fn quantized() -> Error {
    Error::unimplemented(
        "quantized types (`!quant.uniform`) are not supported; dequantize the model first",
    )
}

#[derive(Clone)]
pub(super) enum Attribute<'a> {
    /// A boolean is a `pred`.
    Integer(i128, ElementType),
    Float(f64, ElementType),
    /// A string, a symbol or the case of an enum.
    Text(Cow<'a, [u8]>),
    Array(Rc<[Attribute<'a>]>),
    Dictionary(Rc<Attributes<'a>>),
    Dense(Rc<Dense>),
    Location(Location),
    Other,
}

impl<'a> Attribute<'a> {
    pub(super) fn word(word: &'a str) -> Self {
        Self::Text(word.as_bytes().into())
    }

    pub(super) fn integer(value: impl Into<i128>) -> Self {
        Self::Integer(value.into(), ElementType::S64)
    }

    pub(super) fn flag(is_set: bool) -> Self {
        Self::Integer(is_set.into(), ElementType::Pred)
    }

    pub(super) fn fields(entries: impl IntoIterator<Item = (&'a str, Self)>) -> Self {
        Self::Dictionary(Rc::new(Attributes(entries.into_iter().collect())))
    }

    pub(super) fn as_str(&self) -> Option<&str> {
        if let Self::Text(bytes) = self { str::from_utf8(bytes).ok() } else { None }
    }

    pub(super) fn as_dictionary(&self) -> Option<&Attributes<'a>> {
        if let Self::Dictionary(entries) = self { Some(entries) } else { None }
    }

    /// The integers of a list, a list of lists or a tensor, in order.
    pub(super) fn integers(&self) -> Option<Vec<i128>> {
        let one =
            |item: &Self| if let Self::Integer(value, _) = item { Some(*value) } else { None };
        match self {
            Self::Dense(dense) => dense.integers(),
            Self::Array(items) if matches!(items.first(), Some(Self::Array(_))) => {
                let pair = |item: &Self| match item {
                    Self::Array(pair) if pair.len() == 2 => Some([one(&pair[0])?, one(&pair[1])?]),
                    _ => None,
                };
                Some(items.iter().map(pair).collect::<Option<Vec<_>>>()?.concat())
            }
            Self::Array(items) => items.iter().map(one).collect(),
            _ => None,
        }
    }
}

#[derive(Clone, Default)]
pub(super) struct Attributes<'a>(pub(super) Vec<(&'a str, Attribute<'a>)>);

pub(super) fn narrowed<T: TryFrom<i128>, C: FromIterator<T>>(
    what: &str,
    values: &[i128],
) -> Result<C> {
    let narrowed: Option<C> = values.iter().map(|&value| T::try_from(value).ok()).collect();
    narrowed.ok_or_else(|| Error::invalid_argument(format!("{what} is out of range: {values:?}")))
}

fn malformed(key: &str) -> Error {
    Error::invalid_argument(format!("the attribute `{key}` is missing or malformed"))
}

impl<'a> Attributes<'a> {
    pub(super) fn get(&self, key: &str) -> Option<&Attribute<'a>> {
        self.0.iter().find(|entry| entry.0 == key).map(|entry| &entry.1)
    }

    pub(super) fn number<T: TryFrom<i128>>(&self, key: &str) -> Result<T> {
        match self.get(key) {
            Some(&Attribute::Integer(value, _)) => T::try_from(value).map_err(|_| malformed(key)),
            _ => Err(malformed(key)),
        }
    }

    pub(super) fn number_or<T: TryFrom<i128>>(&self, key: &str, default: T) -> Result<T> {
        if self.get(key).is_some() { self.number(key) } else { Ok(default) }
    }

    pub(super) fn flag(&self, key: &str) -> bool {
        matches!(self.get(key), Some(Attribute::Integer(1, _)))
    }

    pub(super) fn float(&self, key: &str) -> Result<f64> {
        if let Some(&Attribute::Float(value, _)) = self.get(key) {
            Ok(value)
        } else {
            Err(malformed(key))
        }
    }

    pub(super) fn text(&self, key: &str) -> Result<&str> {
        self.get(key).and_then(Attribute::as_str).ok_or_else(|| malformed(key))
    }

    pub(super) fn choice<T>(&self, key: &str, from_name: impl Fn(&str) -> Option<T>) -> Result<T> {
        from_name(self.text(key)?).ok_or_else(|| malformed(key))
    }

    pub(super) fn dense(&self, key: &str) -> Result<&Dense> {
        if let Some(Attribute::Dense(dense)) = self.get(key) {
            Ok(dense)
        } else {
            Err(malformed(key))
        }
    }

    /// Empty if absent.
    pub(super) fn array(&self, key: &str) -> &[Attribute<'a>] {
        if let Some(Attribute::Array(items)) = self.get(key) { items } else { &[] }
    }

    /// Empty if absent.
    pub(super) fn integers(&self, key: &str) -> Result<Vec<i128>> {
        self.get(key).map_or(Some(Vec::new()), Attribute::integers).ok_or_else(|| malformed(key))
    }

    /// Empty if absent.
    pub(super) fn dims(&self, key: &str) -> Result<Dims> {
        narrowed::<usize, _>(key, &self.integers(key)?)
    }
}

#[derive(Clone)]
pub(super) struct Argument {
    pub(super) id: ValueId,
    pub(super) value_type: Type,
    pub(super) location: Location,
}

/// StableHLO's regions have one block.
#[derive(Default)]
pub(super) struct Region<'a> {
    pub(super) arguments: Vec<Argument>,
    pub(super) operations: Vec<Operation<'a>>,
    pub(super) free_values: OnceCell<Vec<ValueId>>,
}

/// The regions of the module and of a function, which do not count as nesting.
pub(super) const OUTER_REGIONS: usize = 2;

impl Region<'_> {
    /// The values from around it that it uses, at any depth. They are found once, since each
    /// enclosing region asks again.
    pub(super) fn free_values(&self) -> &[ValueId] {
        self.free_values.get_or_init(|| {
            let mut seen = FxHashSet::from_iter(self.arguments.iter().map(|argument| argument.id));
            let mut used = Vec::new();
            for operation in &self.operations {
                let first = operation.first_result;
                seen.extend(first..first + operation.result_types.len());
                used.extend_from_slice(&operation.operands);
            }
            for region in self.operations.iter().flat_map(|operation| &operation.regions).rev() {
                used.extend_from_slice(region.free_values());
            }
            used.retain(|&id| seen.insert(id));
            used
        })
    }
}

#[derive(Default)]
pub(super) struct Operation<'a> {
    /// With no dialect if that is `stablehlo`, `vhlo`, `func` or `builtin`, and with no version.
    pub(super) name: &'a str,
    pub(super) operands: SmallVec<[ValueId; 2]>,
    /// The results' ids count up from here.
    pub(super) first_result: ValueId,
    pub(super) result_types: SmallVec<[Type; 1]>,
    pub(super) attributes: Attributes<'a>,
    pub(super) regions: Vec<Region<'a>>,
    pub(super) location: Location,
    /// Where it is written, in text.
    pub(super) offset: usize,
}

impl Operation<'_> {
    pub(super) fn result_type(&self, index: usize) -> Result<&Type> {
        self.result_types.get(index).ok_or_else(|| Error::invalid_argument("a result is missing"))
    }
}

pub(super) fn file_location(file: &str, line: u32) -> Location {
    Some(Rc::new(Metadata {
        source_file: Some(file.into()),
        source_line: line,
        ..Metadata::default()
    }))
}

/// JAX wraps the name of an operation in that of its primitive, which ends in a colon.
pub(super) fn named_location(name: &str, inner: &Location) -> Location {
    let mut metadata = inner.as_deref().cloned().unwrap_or_default();
    match name.strip_suffix(':') {
        Some(primitive) => metadata.op_type = primitive.into(),
        None => metadata.op_name = name.into(),
    }
    Some(Rc::new(metadata))
}
