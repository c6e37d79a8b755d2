//! Gives loops and conditionals one form: what goes in and out is a flat tuple, that is made by a
//! `tuple` instruction and used only by `get-tuple-element`s (once `simplify` has run).

use super::PassOptions;
use super::rewriter::Rewriter;
use crate::error::Result;
use crate::hlo::{HloModule, Instruction, InstructionId as Id, Op};
use crate::shape::Shape;

pub(super) fn run(module: &mut HloModule, _: &PassOptions<'_>) -> Result<bool> {
    let order = module.post_order();
    let count = module.computations.len();
    let (mut calls, mut takes, mut gives) =
        (vec![false; count], vec![false; count], vec![false; count]);
    for &id in &order {
        for Instruction { op, .. } in
            module[id].instructions.iter().filter(|i| i.op.is_control_flow())
        {
            calls[id.index()] = true;
            for callee in op.callees() {
                takes[callee.index()] = true;
                gives[callee.index()] =
                    !matches!(op, Op::While { condition, .. } if *condition == callee);
            }
        }
    }
    for id in order.into_iter().filter(|id| calls[id.index()] || takes[id.index()]) {
        let mut r = Rewriter::replacing(module, id, None);
        let (root, _) = r.replay(id, |r, instruction| {
            let is_state = matches!(instruction.op, Op::Parameter(_)) && takes[id.index()];
            Ok((is_state || instruction.op.is_control_flow()).then(|| flatten(r, instruction)))
        })?;
        let root = if gives[id.index()] { flat_tuple(&mut r, root) } else { root };
        r.replace(id, root);
    }
    Ok(calls.contains(&true))
}

fn flatten(r: &mut Rewriter<'_>, instruction: &Instruction) -> Id {
    let mut operands = instruction.operands.clone();
    let selectors = usize::from(matches!(instruction.op, Op::Conditional { .. }));
    operands[selectors..].iter_mut().for_each(|operand| *operand = flat_tuple(r, *operand));
    let mut shapes = Vec::new();
    push_leaf_shapes(&instruction.shape, &mut shapes);
    let flat = r.add(instruction.op.clone(), &operands, Shape::tuple(shapes));
    let mut values = r.elements(flat).into_iter();
    assemble(r, &instruction.shape, &mut values)
}

fn flat_tuple(r: &mut Rewriter<'_>, value: Id) -> Id {
    let values = leaves(r, value);
    r.tuple(&values)
}

fn push_leaf_shapes(shape: &Shape, shapes: &mut Vec<Shape>) {
    match shape.as_tuple() {
        Some(elements) => elements.iter().for_each(|element| push_leaf_shapes(element, shapes)),
        None => shapes.push(shape.clone()),
    }
}

/// The arrays and tokens of a value, depth first.
pub(super) fn leaves(r: &mut Rewriter<'_>, value: Id) -> Vec<Id> {
    let (mut leaves, mut pending) = (Vec::new(), vec![value]);
    while let Some(value) = pending.pop() {
        match r[value].shape {
            Shape::Tuple(_) => pending.extend(r.elements(value).into_iter().rev()),
            _ => leaves.push(value),
        }
    }
    leaves
}

/// Undoes [`leaves`].
pub(super) fn assemble(
    r: &mut Rewriter<'_>,
    shape: &Shape,
    leaves: &mut impl Iterator<Item = Id>,
) -> Id {
    let Some(shapes) = shape.as_tuple() else {
        return leaves.next().expect("there is a value for each leaf");
    };
    let elements: Vec<Id> = shapes.iter().map(|shape| assemble(r, shape, leaves)).collect();
    r.tuple(&elements)
}
