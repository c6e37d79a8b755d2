//! Marks the powers whose exponent is a small constant, such as `x^2.2` or a solver's `error^0.2`.
//!
//! They need fewer digits of the base's logarithm. The choice is made here, and not where code is generated,
//! so that every kernel that computes a power gives the same bits.

use super::PassOptions;
use super::positive_zeros::uniform;
use super::rewriter::rewrite;
use crate::error::Result;
use crate::hlo::{BinaryOp, HloModule, Instruction, Intrinsic, Op};
use crate::shape::ElementType;

pub(super) fn run(module: &mut HloModule, _: &PassOptions<'_>) -> Result<bool> {
    let is_power = |instruction: &Instruction| {
        instruction.op == Op::Binary(BinaryOp::Power)
            && matches!(instruction.array().element_type(), ElementType::F32 | ElementType::F64)
    };
    rewrite(module, is_power, |r, instruction| {
        if !is_power(instruction) {
            return Ok(None);
        }
        let operands = &instruction.operands;
        let exponent =
            uniform(r.instructions(), operands[1]).and_then(|constant| constant.real_at(0));
        let is_small = exponent.is_some_and(|y| y.abs() <= Intrinsic::SMALL_EXPONENT);
        let op = Op::Intrinsic(Intrinsic::SmallPower);
        Ok(is_small.then(|| r.add(op, operands, instruction.shape.clone())))
    })
}
