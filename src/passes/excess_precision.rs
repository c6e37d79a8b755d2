//! Keeps an `f16` or `bf16` value in `f32` where its only user is more arithmetic.
//!
//! A value with several users, or one that is compared or stored, is rounded to its type, so that an
//! instruction has one value.

use super::rewriter::rewrite_computation;
use super::{PassOptions, kernel_computations};
use crate::error::Result;
use crate::hlo::{BinaryOp, Computation, HloModule, Instruction, Op, Operands, UnaryOp};
use crate::shape::ElementType::{Bf16, F16, F32};

pub(super) fn run(module: &mut HloModule, options: &PassOptions<'_>) -> Result<bool> {
    if options.strict {
        return Ok(false);
    }
    let mut changed = false;
    for id in kernel_computations(module) {
        if !module[id].instructions.iter().any(is_smooth) {
            continue;
        }
        let is_unrounded = unrounded(&module[id]);
        if !is_unrounded.contains(&true) {
            continue;
        }
        let mut is_unrounded = is_unrounded.into_iter();
        changed |= rewrite_computation(module, id, |r, instruction| {
            let stays_wide = is_unrounded.next() == Some(true);
            let reads_wide = || instruction.operands.iter().any(|&id| r.element_type(id) == F32);
            Ok((stays_wide || is_smooth(instruction) && reads_wide()).then(|| {
                let operands: Operands =
                    instruction.operands.iter().map(|&id| r.convert(id, F32)).collect();
                let wide = r.elementwise(instruction.op.clone(), &operands, F32);
                if stays_wide { wide } else { r.convert(wide, instruction.array().element_type()) }
            }))
        })?;
    }
    Ok(changed)
}

/// Arithmetic on half-width floats in which a small change of an operand changes the result little.
fn is_smooth(instruction: &Instruction) -> bool {
    use {BinaryOp as B, UnaryOp as U};
    let is_arithmetic = match instruction.op {
        Op::Unary(op) => matches!(
            op,
            U::Negate
                | U::Abs
                | U::Exp
                | U::Expm1
                | U::Log
                | U::Log1p
                | U::Logistic
                | U::Tanh
                | U::Erf
                | U::Sqrt
                | U::Rsqrt
        ),
        Op::Binary(op) => matches!(op, B::Add | B::Subtract | B::Multiply | B::Divide),
        _ => false,
    };
    is_arithmetic && matches!(instruction.array().element_type(), F16 | Bf16)
}

/// Which instructions skip their rounding.
fn unrounded(computation: &Computation) -> Vec<bool> {
    let uses = computation.use_counts();
    let mut is_unrounded = vec![false; computation.len()];
    for user in computation.instructions.iter().filter(|user| is_smooth(user)) {
        for &operand in &user.operands {
            is_unrounded[operand.index()] =
                uses[operand.index()] == 1 && is_smooth(&computation[operand]);
        }
    }
    is_unrounded
}
