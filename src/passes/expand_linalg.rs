//! Computes `cholesky` and `triangular-solve` of narrow floats in f32, which the runtime has.

use super::PassOptions;
use super::rewriter::rewrite;
use crate::error::Result;
use crate::hlo::{HloModule, Instruction, Op, Operands};
use crate::shape::ElementType;

pub(super) fn run(module: &mut HloModule, _: &PassOptions<'_>) -> Result<bool> {
    rewrite(module, is_narrow, |r, instruction| {
        if !is_narrow(instruction) {
            return Ok(None);
        }
        let operands = instruction.operands.iter();
        let operands: Operands = operands.map(|&x| r.convert(x, ElementType::F32)).collect();
        let result = instruction.array();
        let wide = result.with_element_type(ElementType::F32);
        let wide = r.add(instruction.op.clone(), &operands, wide);
        Ok(Some(r.convert(wide, result.element_type())))
    })
}

fn is_narrow(instruction: &Instruction) -> bool {
    matches!(instruction.op, Op::Cholesky { .. } | Op::TriangularSolve(_))
        && instruction.array().element_type().is_narrow_float()
}
