//! `dot`, with any dimension numbers.

use hlojit_runtime::{Axis, Contraction, InstructionSet, Scalar};

use super::{Invocation, Routine, strides};
use crate::error::{Error, Result};
use crate::hlo::DotDimensions;
use crate::passes::routine_scalar;
use crate::shape::ArrayShape;

pub(super) fn plan(
    numbers: &DotDimensions,
    shapes: [&ArrayShape; 3],
    isa: InstructionSet,
) -> Result<Contraction> {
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
    Contraction::new(isa, operand_scalars(shapes)?, &outputs, &sums)
        .ok_or_else(|| Error::internal("the operands of a dot disagree about the type of the sum"))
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

impl Routine for Contraction {
    fn workspace_bytes(&self) -> usize {
        Contraction::workspace_bytes(self)
    }

    unsafe fn run(&self, invocation: &Invocation<'_>) -> Result<()> {
        let Invocation { buffers, workspace, context, .. } = *invocation;
        // SAFETY: the axes come from the shapes of these buffers, which the verifier has matched.
        Ok(unsafe {
            Contraction::run(
                self,
                [buffers[0], buffers[1]],
                buffers[2],
                workspace,
                &context.workers,
            )
        }?)
    }
}
