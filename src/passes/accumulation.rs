//! Chooses the type in which products and sums accumulate.
//!
//! Narrow floats accumulate in `f32` and are rounded once. A dot's operands are left with the type
//! of its result, or a narrower one.

use super::PassOptions;
use super::rewriter::{Rewriter, rewrite};
use super::scalar_computation::as_binary;
use crate::error::Result;
use crate::hlo::{BinaryOp, HloModule, Instruction, InstructionId as Id, Op};
use crate::shape::ElementType;

pub(super) fn run(module: &mut HloModule, _: &PassOptions<'_>) -> Result<bool> {
    let may_change = |instruction: &Instruction| match instruction.op {
        Op::Dot(_) => true,
        Op::Reduce { .. } | Op::ReduceWindow { .. } => is_narrow(instruction),
        _ => false,
    };
    rewrite(module, may_change, |r, instruction| {
        Ok(match instruction.op {
            Op::Dot(_) => dot(r, instruction),
            Op::Reduce { reducer, .. } | Op::ReduceWindow { reducer, .. }
                if is_narrow(instruction)
                    && as_binary(&r.module[reducer]) == Some(BinaryOp::Add) =>
            {
                let mut op = instruction.op.clone();
                let wide = r.reducer(BinaryOp::Add, ElementType::F32);
                op.callees_mut().for_each(|reducer| *reducer = wide);
                let operands =
                    [0, 1].map(|at| r.convert(instruction.operands[at], ElementType::F32));
                Some(accumulate(r, instruction, op, &operands, ElementType::F32))
            }
            _ => None,
        })
    })
}

fn is_narrow(instruction: &Instruction) -> bool {
    instruction.shape.as_array().is_some_and(|array| array.element_type().is_narrow_float())
}

fn accumulate(
    r: &mut Rewriter<'_>,
    original: &Instruction,
    op: Op,
    operands: &[Id],
    ty: ElementType,
) -> Id {
    let total = r.add(op, operands, original.array().with_element_type(ty));
    r.convert(total, original.array().element_type())
}

fn dot(r: &mut Rewriter<'_>, instruction: &Instruction) -> Option<Id> {
    let result = instruction.array().element_type();
    let given = [instruction.operands[0], instruction.operands[1]];
    let mut ty = if result.is_narrow_float() { ElementType::F32 } else { result };
    for operand in given.map(|operand| r.element_type(operand)) {
        let is_same_kind =
            (operand.is_float() && ty.is_float()) || (operand.is_complex() && ty.is_complex());
        if is_same_kind && operand.bits() > ty.bits() {
            ty = operand;
        }
    }
    let operands = given.map(|operand| match r.element_type(operand).bits() < ty.bits() {
        true => operand,
        false => r.convert(operand, ty),
    });
    (ty != result || operands != given)
        .then(|| accumulate(r, instruction, instruction.op.clone(), &operands, ty))
}
