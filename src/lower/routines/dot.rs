//! `dot`, with any dimension numbers.

use std::ops::Range;
use std::sync::Arc;

use hlojit_runtime::{
    Axis, Cancellation, Contraction, ContractionArrays, ContractionRows, InstructionSet,
    Prepacking, Scalar,
};

use super::{Invocation, Routine, strides};
use crate::error::{Error, Result};
use crate::hlo::DotDimensions;
use crate::literal::ArrayLiteral;
use crate::passes::routine_scalar;
use crate::plan::Fixed;
use crate::shape::{ArrayShape, ElementType};

const PACKED_ALIGNMENT: usize = 64;

/// Takes the two operands, then what its [`Routine::packer`] wrote if it has one, then the result.
pub(super) struct Product {
    contraction: Arc<Contraction>,
    /// A constant operand, packed from the first aligned byte on.
    packed_constant: Option<ArrayLiteral>,
}

/// Packs an operand of a product.
struct Packer(Arc<Contraction>);

impl Product {
    pub(super) fn new(
        numbers: &DotDimensions,
        shapes: [&ArrayShape; 3],
        isa: InstructionSet,
        fixed: &[Fixed<'_>; 2],
    ) -> Result<Self> {
        let room = fixed.each_ref().map(|fixed| match *fixed {
            Fixed::No => 0,
            Fixed::InLoop { room } => room,
            Fixed::Constant(_) => usize::MAX,
        });
        let (outputs, sums) = axes(numbers, shapes);
        let contraction =
            Contraction::with_prepacking(isa, operand_scalars(shapes)?, &outputs, &sums, room)
                .ok_or_else(|| {
                    Error::internal("the operands of a dot disagree about the type of the sum")
                })?;
        let mut packed_constant = None;
        if let Some(prepacking) = contraction.prepacking()
            && let Fixed::Constant(array) = fixed[prepacking.operand]
        {
            let mut packed =
                ArrayLiteral::zeros(ElementType::U8, &[prepacking.bytes + PACKED_ALIGNMENT])?;
            let start = aligned_start(&packed);
            // SAFETY: the constant is the operand's buffer, and the target has room after `start`.
            unsafe {
                contraction
                    .prepack(array.bytes().as_ptr(), packed.bytes_mut()[start..].as_mut_ptr())
            };
            packed_constant = Some(packed);
        }
        Ok(Self { contraction: Arc::new(contraction), packed_constant })
    }

    fn arrays(&self, buffers: &[*mut u8]) -> ContractionArrays {
        let constant = |packed: &ArrayLiteral| packed.bytes()[aligned_start(packed)..].as_ptr();
        ContractionArrays {
            operands: [buffers[0], buffers[1]],
            prepacked: self.packed_constant.as_ref().map_or(buffers[2], constant),
            result: buffers[buffers.len() - 1],
        }
    }
}

fn aligned_start(array: &ArrayLiteral) -> usize {
    array.bytes().as_ptr().addr().wrapping_neg() % PACKED_ALIGNMENT
}

/// The axes of the result, and those that are summed over.
fn axes(numbers: &DotDimensions, shapes: [&ArrayShape; 3]) -> (Vec<Axis>, Vec<Axis>) {
    let [lhs, rhs, _] = shapes.map(ArrayShape::dims);
    let [lhs_strides, rhs_strides, result_strides] = shapes.map(strides);
    let in_lhs =
        |index: usize| Axis { size: lhs[index], lhs: lhs_strides[index], ..Axis::default() };
    let in_rhs =
        |index: usize| Axis { size: rhs[index], rhs: rhs_strides[index], ..Axis::default() };
    let in_both =
        |(&left, &right): (&usize, &usize)| Axis { rhs: rhs_strides[right], ..in_lhs(left) };

    let is_free = |index: &usize, batch: &[usize], summed: &[usize]| {
        !batch.contains(index) && !summed.contains(index)
    };
    let lhs_free =
        (0..lhs.len()).filter(|index| is_free(index, &numbers.lhs_batch, &numbers.lhs_contracting));
    let rhs_free =
        (0..rhs.len()).filter(|index| is_free(index, &numbers.rhs_batch, &numbers.rhs_contracting));
    let batch = numbers.lhs_batch.iter().zip(&numbers.rhs_batch).map(in_both);
    let outputs = batch.chain(lhs_free.map(in_lhs)).chain(rhs_free.map(in_rhs));
    let outputs: Vec<_> =
        outputs.zip(result_strides).map(|(axis, result)| Axis { result, ..axis }).collect();
    let sums: Vec<_> =
        numbers.lhs_contracting.iter().zip(&numbers.rhs_contracting).map(in_both).collect();
    (outputs, sums)
}

/// The types of the two operands, checked to add up in the type of the result.
pub(super) fn operand_scalars(shapes: [&ArrayShape; 3]) -> Result<[Scalar; 2]> {
    match shapes.map(|shape| routine_scalar(shape.element_type())) {
        [Some(lhs), Some(rhs), Some(result)] if lhs.sum() == result && rhs.sum() == result => {
            Ok([lhs, rhs])
        }
        _ => {
            let [lhs, rhs, result] = shapes;
            Err(Error::internal(format!("no routine multiplies {lhs} and {rhs} into {result}")))
        }
    }
}

impl Routine for Product {
    fn workspace_bytes(&self) -> usize {
        self.contraction.workspace_bytes()
    }

    fn packer(&self) -> Option<(Box<dyn Routine>, Prepacking)> {
        let prepacking =
            self.contraction.prepacking().filter(|_| self.packed_constant.is_none())?;
        Some((Box::new(Packer(self.contraction.clone())), prepacking))
    }

    fn rows(&self) -> Option<ContractionRows> {
        self.contraction.rows()
    }

    unsafe fn run(&self, invocation: &Invocation<'_>) -> Result<()> {
        let Invocation { buffers, workspace, context, .. } = *invocation;
        // SAFETY: the axes come from the shapes of these buffers, which the verifier has matched.
        Ok(unsafe { self.contraction.run(self.arrays(buffers), workspace, &context.workers) }?)
    }

    unsafe fn run_rows(&self, buffers: &[*mut u8], rows: Range<usize>, flag: &Cancellation) {
        // SAFETY: as above, for the elements that these rows touch.
        unsafe { self.contraction.run_rows(self.arrays(buffers), rows, flag) }
    }
}

impl Routine for Packer {
    unsafe fn run(&self, invocation: &Invocation<'_>) -> Result<()> {
        // SAFETY: the result has the stated size, and the arena's alignment.
        unsafe { self.0.prepack(invocation.buffers[0], invocation.buffers[1]) };
        Ok(())
    }
}
