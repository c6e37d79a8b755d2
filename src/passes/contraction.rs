//! Fuses a multiply with the add or subtract that is its only user.
//!
//! It is decided here, once, so that an instruction has the same value wherever it is recomputed.

use super::rewriter::{Rewriter, rewrite_computation};
use super::{PassOptions, dead_code};
use crate::error::Result;
use crate::hlo::{
    BinaryOp, Computation, HloModule, Instruction, InstructionId as Id, Intrinsic, Op, UnaryOp,
};
use crate::shape::ElementType;

pub(super) fn run(module: &mut HloModule, options: &PassOptions<'_>) -> Result<bool> {
    if options.strict || !options.has_fma {
        return Ok(false);
    }
    let mut changed = false;
    // Reducers and comparators are left as the routines recognize them.
    let mut pending = vec![module.entry];
    while let Some(id) = pending.pop() {
        let control_flow = module[id].instructions.iter().filter(|item| item.op.is_control_flow());
        pending.extend(control_flow.flat_map(|item| item.op.callees()));
        let sides = product_sides(&module[id]);
        if sides.iter().all(Option::is_none) {
            continue;
        }
        let mut sides = sides.into_iter();
        changed |= rewrite_computation(module, id, |r, instruction| {
            let Some(side) = sides.next().flatten() else { return Ok(None) };
            let factors = &r[instruction.operands[side]].operands;
            let mut operands = [factors[0], factors[1], instruction.operands[1 - side]];
            if instruction.op == Op::Binary(BinaryOp::Subtract) {
                let negated = &mut operands[2 - side];
                *negated = negate(r, *negated);
            }
            Ok(Some(r.add(
                Op::Intrinsic(Intrinsic::MultiplyAdd),
                &operands,
                instruction.shape.clone(),
            )))
        })?;
    }
    if changed {
        dead_code::run(module, options)?;
    }
    Ok(changed)
}

/// Negates a constant or the operand of a broadcast where it can, which costs less when it runs.
fn negate(r: &mut Rewriter<'_>, value: Id) -> Id {
    if let Op::Broadcast { .. } = r[value].op {
        let source = negate_small(r, r[value].operands[0]);
        return r.add_like(&r[value].clone(), &[source]);
    }
    negate_small(r, value)
}

fn negate_small(r: &mut Rewriter<'_>, value: Id) -> Id {
    let scalar = r[value].as_constant().filter(|constant| constant.dims().is_empty());
    match scalar.and_then(|constant| constant.real_at(0)) {
        Some(constant) => r.scalar(r.element_type(value), -constant),
        None => r.unary(UnaryOp::Negate, value),
    }
}

/// For each sum or difference that can absorb a product, which of its operands that is.
fn product_sides(computation: &Computation) -> Vec<Option<usize>> {
    let uses = computation.use_counts();
    let is_product = |operand: &Id| {
        computation[*operand].op == Op::Binary(BinaryOp::Multiply) && uses[operand.index()] == 1
    };
    let side = |instruction: &Instruction| {
        let is_sum = matches!(instruction.op, Op::Binary(BinaryOp::Add | BinaryOp::Subtract))
            && matches!(instruction.array().element_type(), ElementType::F32 | ElementType::F64);
        is_sum.then(|| instruction.operands.iter().position(is_product))?
    };
    computation.instructions.iter().map(side).collect()
}
