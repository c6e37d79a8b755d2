//! Reductions, products, sorts and maps that are elementwise after all.

use crate::hlo::{BinaryOp, DotDimensions, Instruction, InstructionId as Id, Op};
use crate::passes::constructors::pick;
use crate::passes::rewriter::Rewriter;
use crate::passes::scalar_computation::{is_plain, vectorize};
use crate::shape::{ArrayShape, Dims, ElementType, other_dimensions};

pub(super) fn simplify(r: &mut Rewriter<'_>, instruction: &Instruction) -> Option<Id> {
    let operands = &instruction.operands;
    let dims = r.dims(*operands.first()?);
    match &instruction.op {
        Op::Map { computation } if is_plain(&r.module[*computation]) => {
            Some(vectorize(r, *computation, operands))
        }
        Op::Sort { dimension, .. } if dims[*dimension] == 1 => {
            Some(r.pack(operands, &instruction.shape))
        }
        Op::Reduce { dimensions, reducer }
            if dimensions.iter().all(|&at| dims[at] == 1) && is_plain(&r.module[*reducer]) =>
        {
            let kept = pick(&dims, &other_dimensions(dims.len(), dimensions));
            let (arrays, initial) = operands.split_at(operands.len() / 2);
            let mut arguments: Vec<Id> =
                initial.iter().map(|&value| r.broadcast(value, &kept, &[])).collect();
            arguments.extend(arrays.iter().map(|&array| r.reshape(array, &kept)));
            let reduced = vectorize(r, *reducer, &arguments);
            let results = r.results(reduced);
            Some(r.pack(&results, &instruction.shape))
        }
        Op::Dot(numbers) if numbers.lhs_contracting.iter().all(|&at| dims[at] == 1) => {
            outer_product(r, numbers, operands[0], operands[1], instruction.array())
        }
        _ => None,
    }
}

fn outer_product(
    r: &mut Rewriter<'_>,
    numbers: &DotDimensions,
    lhs: Id,
    rhs: Id,
    result: &ArrayShape,
) -> Option<Id> {
    let ty = result.element_type();
    if ty == ElementType::Pred || r.element_type(lhs) != ty || r.element_type(rhs) != ty {
        return None;
    }
    let mut free = numbers.lhs_batch.len()..;
    let mut spread = |operand: Id, batch: &[usize], contracting: &[usize]| {
        let dims = r.dims(operand);
        let kept = other_dimensions(dims.len(), contracting);
        let place = |at: &usize| batch.iter().position(|other| other == at).or_else(|| free.next());
        let mapping: Dims = kept.iter().filter_map(place).collect();
        let squeezed = r.reshape(operand, &pick(&dims, &kept));
        r.broadcast(squeezed, result.dims(), &mapping)
    };
    let lhs = spread(lhs, &numbers.lhs_batch, &numbers.lhs_contracting);
    let rhs = spread(rhs, &numbers.rhs_batch, &numbers.rhs_contracting);
    Some(r.binary(BinaryOp::Multiply, lhs, rhs))
}
