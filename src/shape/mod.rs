//! Element types, and the shapes of arrays, tuples and tokens.

mod array;
mod element_type;
mod tree;

use std::fmt;
use std::sync::Arc;

use smallvec::SmallVec;

pub use array::ArrayShape;
pub(crate) use array::{MAX_ARRAY_BYTES, MAX_RANK};
pub use element_type::ElementType;
pub use tree::ShapeTree;

use crate::error::{Result, bail};

/// Sizes, strides or dimension numbers.
pub(crate) type Dims = SmallVec<[usize; 4]>;

/// A path into nested tuples. The empty path is the whole value.
pub type ShapeIndex = Vec<usize>;

/// The type of an HLO value.
#[derive(Clone, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Shape {
    /// A dense array.
    Array(ArrayShape),
    /// A sequence of values.
    Tuple(Arc<[Shape]>),
    /// A value that holds nothing, and orders side effects.
    Token,
}

impl Shape {
    /// A static, row-major array.
    pub fn array(element_type: ElementType, dims: &[usize]) -> Self {
        Self::Array(ArrayShape::new(element_type, dims))
    }

    /// An array of one element and no dimensions.
    pub fn scalar(element_type: ElementType) -> Self {
        Self::array(element_type, &[])
    }

    /// A tuple of the given shapes.
    pub fn tuple(elements: impl IntoIterator<Item = Shape>) -> Self {
        Self::Tuple(elements.into_iter().collect())
    }

    /// The array's shape, unless this is a tuple or a token.
    pub fn as_array(&self) -> Option<&ArrayShape> {
        match self {
            Self::Array(array) => Some(array),
            _ => None,
        }
    }

    /// The tuple's elements, unless this is an array or a token.
    pub fn as_tuple(&self) -> Option<&[Shape]> {
        match self {
            Self::Tuple(elements) => Some(elements),
            _ => None,
        }
    }

    /// For unverified shapes.
    pub(crate) fn try_array(&self) -> Result<&ArrayShape> {
        match self {
            Self::Array(array) => Ok(array),
            other => bail!("expected an array, but got {other}"),
        }
    }

    /// For shapes that the verifier has shown to be arrays.
    #[track_caller]
    pub(crate) fn expect_array(&self) -> &ArrayShape {
        self.as_array().expect("the verifier admits only an array here")
    }

    /// The shape at `index`, if there is one.
    pub fn subshape(&self, index: &[usize]) -> Option<&Shape> {
        index.iter().try_fold(self, |shape, &element| shape.as_tuple()?.get(element))
    }

    /// The arrays inside, depth first. Tokens are skipped.
    pub fn leaves(&self) -> impl Iterator<Item = &ArrayShape> {
        let mut pending = SmallVec::<[_; 4]>::new();
        pending.push(std::slice::from_ref(self).iter());
        std::iter::from_fn(move || {
            loop {
                match pending.last_mut()?.next() {
                    Some(Self::Array(array)) => return Some(array),
                    Some(Self::Tuple(elements)) => pending.push(elements.iter()),
                    Some(Self::Token) => {}
                    None => drop(pending.pop()),
                }
            }
        })
    }

    /// The path to each of [`Self::leaves`].
    pub(crate) fn leaf_indices(&self) -> Vec<ShapeIndex> {
        match self {
            Self::Array(_) => vec![Vec::new()],
            Self::Token => Vec::new(),
            Self::Tuple(elements) => {
                let inside = |(position, element): (usize, &Shape)| {
                    let indices = element.leaf_indices().into_iter();
                    indices.map(move |index| [&[position], &index[..]].concat())
                };
                elements.iter().enumerate().flat_map(inside).collect()
            }
        }
    }

    /// The same tree with each array changed.
    pub(crate) fn map_arrays(&self, change: &mut impl FnMut(&ArrayShape) -> ArrayShape) -> Self {
        match self {
            Self::Array(array) => Self::Array(change(array)),
            Self::Tuple(elements) => Self::tuple(elements.iter().map(|e| e.map_arrays(change))),
            Self::Token => Self::Token,
        }
    }

    pub(crate) fn with_default_layout(&self) -> Self {
        self.map_arrays(&mut |array| array.clone().with_default_layout())
    }

    pub(crate) fn is_static(&self) -> bool {
        self.leaves().all(ArrayShape::is_static)
    }

    /// Whether a value of the static shape `live` has this type, whatever the layouts.
    pub(crate) fn admits(&self, live: &Self) -> bool {
        match (self, live) {
            (Self::Array(a), Self::Array(b)) => a.admits(b),
            (Self::Tuple(a), Self::Tuple(b)) => {
                a.len() == b.len() && a.iter().zip(b.iter()).all(|(a, b)| a.admits(b))
            }
            (Self::Token, Self::Token) => true,
            _ => false,
        }
    }

    /// Equal in structure, types and dimensions, whatever the layouts and dynamic flags.
    pub(crate) fn is_compatible(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::Array(a), Self::Array(b)) => a.is_compatible(b),
            (Self::Tuple(a), Self::Tuple(b)) => {
                Arc::ptr_eq(a, b)
                    || a.len() == b.len() && a.iter().zip(b.iter()).all(|(a, b)| a.is_compatible(b))
            }
            (Self::Token, Self::Token) => true,
            _ => false,
        }
    }
}

impl From<ArrayShape> for Shape {
    fn from(array: ArrayShape) -> Self {
        Self::Array(array)
    }
}

/// Writes the shape as HLO text does; the alternate form (`{:#}`) adds layouts.
impl fmt::Display for Shape {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Array(array) => array.fmt(f),
            Self::Token => f.write_str("token[]"),
            Self::Tuple(elements) => {
                f.write_str("(")?;
                for (position, element) in elements.iter().enumerate() {
                    f.write_str(if position == 0 { "" } else { ", " })?;
                    element.fmt(f)?;
                }
                f.write_str(")")
            }
        }
    }
}

impl fmt::Debug for Shape {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{self:#}")
    }
}

/// The distance in elements between neighbours along each dimension of a row-major array.
pub(crate) fn row_major_strides(dims: &[usize]) -> Dims {
    let mut strides = Dims::from_slice(dims);
    let mut stride = 1usize;
    for entry in strides.iter_mut().rev() {
        let size = std::mem::replace(entry, stride);
        stride = stride.saturating_mul(size);
    }
    strides
}

/// The dimensions below `rank` that are not in `excluded`.
pub(crate) fn other_dimensions(rank: usize, excluded: &[usize]) -> Dims {
    (0..rank).filter(|dimension| !excluded.contains(dimension)).collect()
}

/// Whether `order` holds each number below `rank` once.
pub(crate) fn is_permutation(order: &[usize], rank: usize) -> bool {
    let mut sorted = Dims::from_slice(order);
    sorted.sort_unstable();
    sorted.into_iter().eq(0..rank)
}

/// The permutation that undoes `order`.
pub(crate) fn inverse_permutation(order: &[usize]) -> Dims {
    let mut inverse = Dims::from_slice(order);
    for (position, &dimension) in order.iter().enumerate() {
        inverse[dimension] = position;
    }
    inverse
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn shapes_print_as_hlo_text() {
        let matrix = ArrayShape::new(ElementType::F32, &[2, 3]).with_layout(&[0, 1]).unwrap();
        let shape = Shape::tuple([matrix.with_dynamic_dimension(1).unwrap().into(), Shape::Token]);
        assert_eq!(shape.to_string(), "(f32[2,<=3], token[])");
        assert_eq!(format!("{shape:#}"), "(f32[2,<=3]{0,1}, token[])");
    }

    #[test]
    fn strides_follow_the_layout() {
        let shape = ArrayShape::new(ElementType::S8, &[2, 3, 4]);
        assert_eq!(shape.strides()[..], [12, 4, 1]);
        assert_eq!(shape.clone().with_layout(&[1, 0, 2]).unwrap().strides()[..], [3, 1, 6]);
        assert!(shape.with_layout(&[1, 1, 2]).is_err());
    }

    #[test]
    fn leaves_skip_tokens_and_empty_tuples() {
        let inner = Shape::tuple([Shape::Token, Shape::scalar(ElementType::U8)]);
        let shape = Shape::tuple([Shape::tuple([]), inner, Shape::scalar(ElementType::F64)]);
        let types: Vec<_> = shape.leaves().map(ArrayShape::element_type).collect();
        assert_eq!(types, [ElementType::U8, ElementType::F64]);
        assert_eq!(shape.leaf_indices(), [vec![1, 1], vec![2]]);
    }

    #[test]
    fn a_zero_dimension_does_not_hide_an_overflow() {
        assert!(ArrayShape::new(ElementType::F32, &[0, 1 << 40, 1 << 40]).check_limits().is_err());
    }
}
