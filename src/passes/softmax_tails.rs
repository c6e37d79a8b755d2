//! Marks the exponential and the division of a softmax, for a processor that is slow on denormals.
//!
//! A softmax of widely spread logits has many denormal results. The marked operations give the same bits,
//! but make those results by integer arithmetic, or by a conversion from f64.

use super::PassOptions;
use super::rewriter::{Rewriter, rewrite};
use crate::error::Result;
use crate::hlo::{BinaryOp, HloModule, Instruction, InstructionId, Intrinsic, Op, UnaryOp};
use crate::shape::ElementType;

pub(super) fn run(module: &mut HloModule, options: &PassOptions<'_>) -> Result<bool> {
    let least = options.machine.thresholds.softmax_elements;
    let is_exp = |instruction: &Instruction| {
        instruction.op == Op::Unary(UnaryOp::Exp)
            && matches!(instruction.array().element_type(), ElementType::F32 | ElementType::F64)
            && instruction.array().element_count() >= least
    };
    rewrite(module, is_exp, |r, instruction| {
        let operands = &instruction.operands;
        let intrinsic = match instruction.op {
            _ if is_exp(instruction) && is_shifted(r, operands[0]) => Intrinsic::TinyExp,
            Op::Binary(BinaryOp::Divide)
                if r[operands[0]].op == Op::Intrinsic(Intrinsic::TinyExp) =>
            {
                Intrinsic::TinyDivide
            }
            _ => return Ok(None),
        };
        Ok(Some(r.add(Op::Intrinsic(intrinsic), operands, instruction.shape.clone())))
    })
}

/// Whether it is an array less a number for each of its rows. A multiply may have fused with that.
fn is_shifted(r: &Rewriter<'_>, exponent: InstructionId) -> bool {
    let mut shift = match r[exponent].op {
        Op::Binary(BinaryOp::Subtract) => r[exponent].operands[1],
        Op::Intrinsic(Intrinsic::MultiplyAdd) => r[exponent].operands[2],
        _ => return false,
    };
    if r[shift].op == Op::Unary(UnaryOp::Negate) {
        shift = r[shift].operands[0];
    }
    matches!(r[shift].op, Op::Broadcast { .. }) && r[r[shift].operands[0]].as_constant().is_none()
}
