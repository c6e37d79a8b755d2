//! Fuses a multiply with the add or subtract that is its only user.
//!
//! It is decided here, once, so that an instruction has the same value wherever it is recomputed.

use super::cost::element_cost;
use super::rewriter::{Rewriter, rewrite_computation};
use super::{PassOptions, dead_code, kernel_computations};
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
    for id in kernel_computations(module) {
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

/// For each sum or difference that can absorb a product, which of its operands that is. Of two, it
/// is the one that is ready last, which shortens the chain of dependencies.
fn product_sides(computation: &Computation) -> Vec<Option<usize>> {
    let uses = computation.use_counts();
    let is_product = |operand: Id| {
        computation[operand].op == Op::Binary(BinaryOp::Multiply) && uses[operand.index()] == 1
    };
    let mut ready: Vec<usize> = Vec::with_capacity(computation.len());
    let mut sides = vec![None; computation.len()];
    for (id, Instruction { op, operands, shape, .. }) in computation.iter() {
        let mut time = operands.iter().map(|operand| ready[operand.index()]).max().unwrap_or(0);
        if let Some(array) = shape.as_array().filter(|_| op.is_elementwise()) {
            time += element_cost(op, array.element_type());
            if matches!(op, Op::Binary(BinaryOp::Add | BinaryOp::Subtract))
                && matches!(array.element_type(), ElementType::F32 | ElementType::F64)
            {
                let products = (0..2).filter(|&side| is_product(operands[side]));
                sides[id.index()] = products.max_by_key(|&side| ready[operands[side].index()]);
            }
        }
        ready.push(time);
    }
    sides
}
