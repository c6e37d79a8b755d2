//! What an embedder's function sees of one call.

use super::Attributes;
use crate::error::{Error, Result, ensure};
use crate::literal::NativeType;
use crate::shape::{ArrayShape, Shape};

/// A custom call in a module that is being compiled.
#[derive(Debug)]
#[non_exhaustive]
pub struct CallSite<'a> {
    /// The instruction's `custom_call_target`.
    pub target: &'a str,
    /// The shapes of the operands, with their tuples and tokens.
    pub operands: &'a [&'a Shape],
    /// The instruction's shape.
    pub result: &'a Shape,
    /// The instruction's `backend_config`.
    pub attributes: &'a Attributes,
}

/// The arguments of one call. Tuples are flattened depth first, and tokens are left out.
#[derive(Debug)]
#[non_exhaustive]
pub struct CallFrame<'frame, 'data> {
    /// The operands, in the layouts of `operand_layout_constraints`, or else row-major.
    pub operands: &'frame [OperandView<'data>],
    /// The results, in the layouts of the instruction's shape. Each starts as zeros, or as a copy
    /// of the operand that `output_to_operand_aliasing` gives it.
    pub results: &'frame mut [ResultView<'data>],
    /// The instruction's `backend_config`.
    pub attributes: &'frame Attributes,
}

/// An operand of a custom call. Its elements are in the order of its shape's layout.
#[derive(Clone, Copy, Debug)]
pub struct OperandView<'a> {
    pub(super) shape: &'a ArrayShape,
    pub(super) bytes: &'a [u8],
}

impl<'a> OperandView<'a> {
    /// The element type, dimensions and layout.
    pub fn shape(&self) -> &'a ArrayShape {
        self.shape
    }

    /// The elements, if `T` is their type.
    pub fn as_slice<T: NativeType>(&self) -> Result<&'a [T]> {
        check_type::<T>(self.shape)?;
        if self.bytes.is_empty() {
            return Ok(&[]);
        }
        bytemuck::checked::try_cast_slice(self.bytes).map_err(|error| invalid(self.shape, error))
    }

    /// The elements of any type. One of under 8 bits takes the low bits of a byte.
    pub fn bytes(&self) -> &'a [u8] {
        self.bytes
    }
}

/// A result of a custom call. Its elements are in the order of its shape's layout.
#[derive(Debug)]
pub struct ResultView<'a> {
    pub(super) shape: &'a ArrayShape,
    pub(super) bytes: &'a mut [u8],
    pub(super) aliased_operand: Option<usize>,
}

impl<'a> ResultView<'a> {
    /// The element type, dimensions and layout.
    pub fn shape(&self) -> &'a ArrayShape {
        self.shape
    }

    /// The position among the frame's operands of the one that it starts as a copy of.
    pub fn aliased_operand(&self) -> Option<usize> {
        self.aliased_operand
    }

    /// The elements, if `T` is their type.
    pub fn as_mut_slice<T: NativeType>(&mut self) -> Result<&mut [T]> {
        check_type::<T>(self.shape)?;
        if self.bytes.is_empty() {
            return Ok(&mut []);
        }
        let shape = self.shape;
        bytemuck::checked::try_cast_slice_mut(self.bytes).map_err(|error| invalid(shape, error))
    }

    /// The elements of any type. Any `pred` byte but zero is true, and a type of under 8 bits
    /// takes the low bits of a byte.
    pub fn bytes_mut(&mut self) -> &mut [u8] {
        self.bytes
    }
}

fn check_type<T: NativeType>(shape: &ArrayShape) -> Result<()> {
    let wanted = T::ELEMENT_TYPE;
    ensure!(shape.element_type() == wanted, "cannot view {shape} as {wanted}");
    Ok(())
}

fn invalid(shape: &ArrayShape, error: bytemuck::checked::CheckedCastError) -> Error {
    Error::invalid_argument(format!("{shape} holds invalid elements: {error}"))
}
