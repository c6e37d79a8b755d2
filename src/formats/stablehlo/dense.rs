//! The values of dense tensor attributes.

use crate::error::Result;
use crate::literal::ArrayLiteral;
use crate::shape::{ArrayShape, ElementType};

/// The most integers that a splat may stand for in a list of dimensions or devices.
const MAX_SPLAT_INTEGERS: usize = 1 << 10;

pub(super) struct Dense {
    pub(super) shape: ArrayShape,
    /// Every element, or a scalar that all equal.
    pub(super) elements: ArrayLiteral,
}

impl Dense {
    /// Reads one element or all of them, as a buffer holds them.
    pub(super) fn new(shape: &ArrayShape, bytes: &[u8]) -> Result<Self> {
        let is_splat =
            bytes.len() == shape.element_type().byte_size() && shape.element_count() != 1;
        let dims = if is_splat { &[] } else { shape.dims() };
        Ok(Self {
            shape: shape.clone(),
            elements: ArrayLiteral::from_bytes(shape.element_type(), dims, bytes)?,
        })
    }

    /// Reads MLIR's raw form, in which booleans may be packed eight to a byte.
    pub(super) fn from_raw(shape: &ArrayShape, bytes: &[u8]) -> Result<Self> {
        let count = shape.element_count();
        if shape.element_type() != ElementType::Pred || bytes.len() != count.div_ceil(8) {
            return Self::new(shape, bytes);
        }
        Self::new(
            shape,
            &Vec::from_iter((0..count).map(|index| bytes[index / 8] >> (index % 8) & 1)),
        )
    }

    pub(super) fn is_splat(&self) -> bool {
        self.elements.dims() != self.shape.dims()
    }

    pub(super) fn integers(&self) -> Option<Vec<i128>> {
        let count = self.shape.element_count();
        if self.is_splat() {
            return self
                .elements
                .integer_at(0)
                .filter(|_| count <= MAX_SPLAT_INTEGERS)
                .map(|x| vec![x; count]);
        }
        (0..count).map(|index| self.elements.integer_at(index)).collect()
    }
}
