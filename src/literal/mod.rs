//! Values on the host.

mod array;
mod difference;
mod display;
mod narrow_float;
mod native_type;
mod random;

pub use array::ArrayLiteral;
pub(crate) use narrow_float::{NarrowFloat, Specials};
pub use native_type::NativeType;

use crate::shape::Shape;

/// An HLO value on the host.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Literal {
    /// A dense array.
    Array(ArrayLiteral),
    /// A sequence of values.
    Tuple(Vec<Literal>),
    /// A value that holds nothing, and orders side effects.
    Token,
}

impl Literal {
    /// The value's shape, which is static and row-major.
    pub fn shape(&self) -> Shape {
        match self {
            Self::Array(array) => array.shape().clone().into(),
            Self::Tuple(elements) => Shape::tuple(elements.iter().map(Self::shape)),
            Self::Token => Shape::Token,
        }
    }

    /// The array, unless this is a tuple or a token.
    pub fn as_array(&self) -> Option<&ArrayLiteral> {
        match self {
            Self::Array(array) => Some(array),
            _ => None,
        }
    }

    /// The arrays inside, depth first. Tokens are skipped.
    pub fn leaves(&self) -> Vec<&ArrayLiteral> {
        match self {
            Self::Array(array) => vec![array],
            Self::Tuple(elements) => elements.iter().flat_map(Self::leaves).collect(),
            Self::Token => Vec::new(),
        }
    }

    /// Arranges arrays as the leaves of `shape`; `None` if they run out.
    pub(crate) fn from_leaves(
        shape: &Shape,
        leaves: &mut impl Iterator<Item = ArrayLiteral>,
    ) -> Option<Self> {
        match shape {
            Shape::Array(_) => leaves.next().map(Self::Array),
            Shape::Tuple(elements) => {
                let elements = elements.iter().map(|element| Self::from_leaves(element, leaves));
                elements.collect::<Option<_>>().map(Self::Tuple)
            }
            Shape::Token => Some(Self::Token),
        }
    }
}

impl From<ArrayLiteral> for Literal {
    fn from(array: ArrayLiteral) -> Self {
        Self::Array(array)
    }
}
