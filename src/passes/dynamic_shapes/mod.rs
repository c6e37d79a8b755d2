//! Turns bounded dynamic arrays into static ones, sizes and masks.
//!
//! Each array that has dimensions becomes a tuple of a static array and an `s64` size for each
//! dimension. The live elements keep their indices, and the rest are arbitrary. Tuples and control
//! flow then need only new shapes, and `simplify` dissolves the tuples and the constant sizes.
//!
//! In the entry's signature, a dynamic array becomes a tuple of an array of the bounds, whose
//! buffer starts with the live elements, and an `s32` vector of the live sizes.

mod bounded;
mod convolution;
mod indexing;
mod movement;
mod reductions;

use self::bounded::Bounded;
use super::PassOptions;
use super::layouts::major_to_minor;
use super::rewriter::Rewriter;
use crate::error::{Error, Result};
use crate::hlo::{Computation, HloModule, Instruction, InstructionId as Id, Op};
use crate::shape::{ArrayShape, ElementType, Shape, inverse_permutation};

pub(super) fn run(module: &mut HloModule, _: &PassOptions<'_>) -> Result<bool> {
    let is_dynamic = |instruction: &Instruction| {
        matches!(instruction.op, Op::SetDimensionSize { .. } | Op::DynamicReshape)
            || !instruction
                .shape
                .as_array()
                .map_or_else(|| instruction.shape.is_static(), ArrayShape::is_static)
    };
    if !module.computations.iter().flat_map(|item| &item.instructions).any(is_dynamic) {
        return Ok(false);
    }
    let (entry, result) = (module.entry, module.entry().result_shape().clone());
    for id in module.post_order() {
        let computation = &module[id];
        computation.instructions.iter().try_for_each(|item| check(computation, item))?;
        let first_operand = |instruction: &Instruction| {
            instruction
                .operands
                .first()
                .and_then(|&operand| computation[operand].shape.as_array().cloned())
        };
        let mut declared =
            computation.instructions.iter().map(first_operand).collect::<Vec<_>>().into_iter();
        let mut r = Rewriter::replacing(module, id, None);
        let (mut root, _) = r.replay(id, |r, instruction| {
            let declared = declared.next().flatten();
            Ok(Some(match instruction.op {
                Op::Parameter(_) if id == entry => {
                    let parameter =
                        r.add(instruction.op.clone(), &[], external(&instruction.shape));
                    map_leaves(r, parameter, &instruction.shape, &mut receive)
                }
                _ => convert(r, instruction, declared.as_ref()),
            }))
        })?;
        if id == entry {
            let sent = map_leaves(&mut r, root, &result, &mut send);
            root = r.add(Op::Copy, &[sent], external(&result));
        }
        r.replace(id, root);
    }
    Ok(true)
}

fn check(computation: &Computation, instruction: &Instruction) -> Result<()> {
    let operands = instruction.operands.iter().map(|&operand| &computation[operand].shape);
    if matches!(instruction.op, Op::CustomCall(_) | Op::Collective(_))
        && let Some(shape) = operands.chain([&instruction.shape]).find(|shape| !shape.is_static())
    {
        let (opcode, name) = (instruction.op.opcode(), instruction.name());
        return Err(Error::unimplemented(format!("{opcode} `{name}`: {shape} has a dynamic size")));
    }
    indexing::check(computation, instruction)
}

/// Changes each array of `shape` into any shape.
fn replace_arrays(shape: &Shape, change: &impl Fn(&ArrayShape) -> Shape) -> Shape {
    match shape {
        Shape::Array(array) => change(array),
        Shape::Tuple(elements) => Shape::tuple(elements.iter().map(|e| replace_arrays(e, change))),
        Shape::Token => Shape::Token,
    }
}

/// The form of `shape` in the entry's signature.
fn external(shape: &Shape) -> Shape {
    replace_arrays(shape, &|array| match array.is_static() {
        true => array.clone().into(),
        false => Shape::tuple([
            array.to_static().into(),
            Shape::array(ElementType::S32, &[array.rank()]),
        ]),
    })
}

/// Changes each part of `value` that stands for an array of `shape`.
fn map_leaves(
    r: &mut Rewriter<'_>,
    value: Id,
    shape: &Shape,
    change: &mut impl FnMut(&mut Rewriter<'_>, Id, &ArrayShape) -> Id,
) -> Id {
    match shape {
        Shape::Array(array) => change(r, value, array),
        Shape::Tuple(shapes) => {
            let parts = r.elements(value).into_iter().zip(shapes.iter());
            let parts: Vec<Id> =
                parts.map(|(part, shape)| map_leaves(r, part, shape, change)).collect();
            r.tuple(&parts)
        }
        Shape::Token => value,
    }
}

fn receive(r: &mut Rewriter<'_>, value: Id, shape: &ArrayShape) -> Id {
    if shape.is_static() {
        return Bounded::whole(r, value).pack(r);
    }
    let (buffer, sizes, order) = (r.element(value, 0), r.element(value, 1), major_to_minor(shape));
    let stored = r.transpose(buffer, &order);
    let size = |&at: &usize| {
        shape.is_dynamic_dimension(at).then(|| {
            let entry = r.slice_along(sizes, 0, at, at + 1);
            let size = r.reshape(entry, &[]);
            bounded::clamp_size(r, size, shape.dims()[at])
        })
    };
    let sizes: Vec<_> = order.iter().map(size).collect();
    let (dims, flat) = (r.dims(stored), r.flatten(stored));
    let array = Bounded::whole(r, flat).refill(r, 0..1, &dims, &sizes);
    array.transpose(r, &inverse_permutation(&order)).pack(r)
}

fn send(r: &mut Rewriter<'_>, value: Id, shape: &ArrayShape) -> Id {
    let array = Bounded::unpack(r, value).extend(r, |at| !shape.is_dynamic_dimension(at));
    if shape.is_static() {
        return array.data;
    }
    let entry = |at: usize| {
        let size = array.size(r, at);
        let size = r.convert(size, ElementType::S32);
        r.reshape(size, &[1])
    };
    let sizes: Vec<Id> = (0..shape.rank()).map(entry).collect();
    let order = major_to_minor(shape);
    let stored = array.transpose(r, &order);
    let count = stored.count(r, 0..shape.rank());
    let flat = stored.refill(r, 0..shape.rank(), &[shape.element_count()], &[Some(count)]);
    let buffer = r.reshape(flat.data, &r.dims(stored.data));
    let parts = [r.transpose(buffer, &inverse_permutation(&order)), r.concatenate(&sizes, 0)];
    r.tuple(&parts)
}

/// `declared` is the shape that the first operand had.
fn convert(r: &mut Rewriter<'_>, instruction: &Instruction, declared: Option<&ArrayShape>) -> Id {
    let Instruction { op, operands, shape, .. } = instruction;
    let is_structural =
        matches!(op, Op::Parameter(_) | Op::AddDependency | Op::OptimizationBarrier);
    match op {
        Op::Copy => return operands[0],
        Op::Tuple => return r.tuple(operands),
        Op::GetTupleElement(index) => return r.element(operands[0], *index),
        _ if is_structural || op.is_control_flow() => {
            return r.add(op.clone(), operands, replace_arrays(shape, &Bounded::packed_shape));
        }
        _ => {}
    }
    if matches!(
        op,
        Op::CustomCall(_)
            | Op::Infeed
            | Op::Outfeed
            | Op::AfterAll
            | Op::Collective(_)
            | Op::Constant(_)
    ) {
        return at_bounds(r, instruction);
    }

    let arrays: Vec<Bounded> =
        operands.iter().map(|&operand| Bounded::unpack(r, operand)).collect();
    let results = match op {
        Op::GetDimensionSize { dimension } => {
            let size = arrays[0].size(r, *dimension);
            return r.convert(size, ElementType::S32);
        }
        Op::SetDimensionSize { .. } | Op::DynamicReshape => {
            movement::convert(r, instruction, arrays, declared)
        }
        _ if arrays.iter().all(Bounded::is_whole) => Bounded::results(r, instruction, &arrays, &[]),
        _ if op.is_elementwise() => movement::elementwise(r, instruction, arrays),
        Op::Map { .. } => movement::elementwise(r, instruction, arrays),
        Op::Broadcast { .. }
        | Op::Transpose { .. }
        | Op::Reshape
        | Op::Reverse { .. }
        | Op::Slice(_)
        | Op::Pad(_)
        | Op::Concatenate { .. } => movement::convert(r, instruction, arrays, declared),
        Op::DynamicSlice | Op::DynamicUpdateSlice | Op::Gather(_) | Op::Scatter { .. } => {
            indexing::convert(r, instruction, arrays)
        }
        _ => reductions::convert(r, instruction, arrays),
    };
    let results: Vec<Id> = results.iter().map(|result| result.pack(r)).collect();
    r.pack(&results, shape)
}

/// An operation that knows nothing of live sizes sees zeros past them, and gives whole arrays.
fn at_bounds(r: &mut Rewriter<'_>, instruction: &Instruction) -> Id {
    let mut operands = instruction.operands.clone();
    operands.iter_mut().for_each(|operand| *operand = extend_all(r, *operand));
    let shape = instruction.shape.map_arrays(&mut ArrayShape::to_static);
    let result = r.add(instruction.op.clone(), &operands, shape);
    map_leaves(r, result, &instruction.shape, &mut |r, array, _| Bounded::whole(r, array).pack(r))
}

fn extend_all(r: &mut Rewriter<'_>, value: Id) -> Id {
    match r[value].shape.as_tuple() {
        // Only a packed array has an array of some dimensions directly inside.
        Some([Shape::Array(first), ..]) if first.rank() > 0 => {
            Bounded::unpack(r, value).extend(r, |_| true).data
        }
        Some(_) => {
            let parts = r.elements(value).into_iter();
            let parts: Vec<Id> = parts.map(|part| extend_all(r, part)).collect();
            r.tuple(&parts)
        }
        None => value,
    }
}
