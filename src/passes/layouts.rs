//! Makes every array row-major, except where the entry's signature or a custom call says otherwise.
//!
//! Such an array meets the rest of the module through a `bitcast` to or from the row-major array
//! that has the same buffer, and a `transpose`.

use super::PassOptions;
use super::constructors::pick;
use super::rewriter::{Rewriter, rewrite};
use crate::error::Result;
use crate::hlo::{HloModule, Instruction, InstructionId as Id, Op, Operands};
use crate::shape::{ArrayShape, Dims, Shape, inverse_permutation};

pub(super) fn major_to_minor(shape: &ArrayShape) -> Dims {
    shape.minor_to_major().into_iter().rev().collect()
}

fn is_row_major(shape: &Shape) -> bool {
    shape.leaves().all(ArrayShape::is_row_major)
}

/// Ends the entry with a `copy` that keeps the declared result safe from the passes before this
/// one, which ignore layouts and dynamic flags.
pub(super) fn pin_result(module: &mut HloModule) {
    let entry = module.entry;
    let entry = &mut module[entry];
    let Instruction { shape, origin, .. } = entry[entry.root].clone();
    let operands = Operands::from_slice(&[entry.root]);
    entry.root = Id::new(entry.len());
    entry.instructions.push(Instruction { op: Op::Copy, operands, shape, origin });
}

pub(super) fn run(module: &mut HloModule, _: &PassOptions<'_>) -> Result<bool> {
    let entry = module.entry;
    let result = Some(module.entry().result_shape().clone()).filter(|shape| !is_row_major(shape));

    let mut changed = false;
    for (index, computation) in module.computations.iter_mut().enumerate() {
        for Instruction { op, shape, .. } in &mut computation.instructions {
            let is_default = |array: &ArrayShape| array.has_layout() && array.is_row_major();
            if shape.as_array().map_or_else(|| shape.leaves().all(is_default), is_default) {
                continue;
            }
            let is_fixed = matches!(op, Op::CustomCall(_))
                || matches!(op, Op::Parameter(_)) && index == entry.index();
            *shape = shape.map_arrays(&mut |array| match is_fixed && array.has_layout() {
                true => array.clone(),
                false => array.clone().with_default_layout(),
            });
            changed = true;
        }
    }

    let is_boundary = |instruction: &Instruction| match &instruction.op {
        Op::Parameter(_) => !is_row_major(&instruction.shape),
        Op::CustomCall(call) => {
            !call.operand_layouts.iter().flatten().chain([&instruction.shape]).all(is_row_major)
        }
        _ => false,
    };
    changed |= rewrite(module, is_boundary, |r, instruction| {
        Ok(is_boundary(instruction).then(|| {
            let mut operands = instruction.operands.clone();
            if let Op::CustomCall(call) = &instruction.op {
                for (operand, shape) in
                    operands.iter_mut().zip(call.operand_layouts.iter().flatten())
                {
                    *operand = to_layout(r, *operand, shape);
                }
            }
            let value = r.add_like(instruction, &operands);
            from_layout(r, value)
        }))
    })?;

    if let Some(shape) = result {
        let mut r = Rewriter::replacing(module, entry, None);
        let (root, _) = r.replay(entry, |_, _| Ok(None))?;
        let root = to_layout(&mut r, root, &shape);
        r.replace(entry, root);
    }
    Ok(changed)
}

fn to_layout(r: &mut Rewriter<'_>, value: Id, shape: &Shape) -> Id {
    match shape {
        Shape::Array(array) if !array.is_row_major() => {
            let stored = r.transpose(value, &major_to_minor(array));
            r.add(Op::Bitcast, &[stored], array.to_static())
        }
        Shape::Tuple(shapes) if !is_row_major(shape) => {
            let elements = r.elements(value).into_iter().zip(shapes.iter());
            let elements: Vec<Id> = elements.map(|(id, shape)| to_layout(r, id, shape)).collect();
            r.tuple(&elements)
        }
        _ => value,
    }
}

fn from_layout(r: &mut Rewriter<'_>, value: Id) -> Id {
    match &r[value].shape {
        shape if is_row_major(shape) => value,
        Shape::Array(array) => {
            let order = major_to_minor(array);
            let stored = r.add_with_dims(Op::Bitcast, &[value], &pick(array.dims(), &order));
            r.transpose(stored, &inverse_permutation(&order))
        }
        _ => {
            let elements = r.elements(value).into_iter();
            let elements: Vec<Id> = elements.map(|id| from_layout(r, id)).collect();
            r.tuple(&elements)
        }
    }
}
