//! Pads the rows of a loop's fixed matrices to whole vectors.
//!
//! A recurrence on 100 numbers reads its `f32[100,100]` on every trip, and most of those loads straddle two
//! cache lines, which costs twice as much. So the loop also carries a copy that is `f32[100,112]`, and its
//! products read a slice of that.

use super::canonical_dot::is_library_dot;
use super::rewriter::{Rewriter, rewrite_computation};
use super::simplify::{parameter_slot, passes_through};
use super::{PassOptions, dead_code, kernel_computations};
use crate::error::Result;
use crate::hlo::{
    Computation, ComputationId, HloModule, Instruction, InstructionId as Id, Op, Operands,
};
use crate::shape::{ArrayShape, Shape};

/// A slot of the loop's state, and the length of its padded rows.
type Padding = (usize, usize);

pub(super) fn run(module: &mut HloModule, options: &PassOptions<'_>) -> Result<bool> {
    let (mut changed, mut room) = (false, options.machine.thresholds.padded_bytes);
    for id in kernel_computations(module).into_iter().rev() {
        let mut paddings = Vec::new();
        for instruction in &module[id].instructions {
            paddings.push(match instruction.op {
                Op::While { condition, body } if only_reads_slots(&module[condition]) => {
                    choose(&module[body], options, &mut room)
                }
                _ => Vec::new(),
            });
        }
        if paddings.iter().all(Vec::is_empty) {
            continue;
        }
        let mut paddings = paddings.into_iter();
        changed |= rewrite_computation(module, id, |r, instruction| {
            match (paddings.next().filter(|own| !own.is_empty()), &instruction.op) {
                (Some(own), &Op::While { condition, body }) => {
                    extend_loop(r, instruction.operands[0], [condition, body], &own, options)
                        .map(Some)
                }
                (_, &Op::GetTupleElement(index)) => {
                    Ok(Some(r.element(instruction.operands[0], index)))
                }
                _ => Ok(None),
            }
        })?;
    }
    if changed {
        dead_code::run(module, options)?;
    }
    Ok(changed)
}

/// Whether more slots can be added to the parameter without anything noticing.
fn only_reads_slots(callee: &Computation) -> bool {
    let parameter = callee.parameters[0];
    let is_harmless = |user: &Instruction| {
        matches!(user.op, Op::GetTupleElement(_)) || !user.operands.contains(&parameter)
    };
    matches!(callee[parameter].shape, Shape::Tuple(_))
        && callee.root != parameter
        && callee.instructions.iter().all(is_harmless)
}

fn is_generated_product(body: &Computation, dot: &Instruction, options: &PassOptions<'_>) -> bool {
    matches!(dot.op, Op::Dot(_)) && !is_library_dot(body, dot, &options.machine.thresholds)
}

fn choose(body: &Computation, options: &PassOptions<'_>, room: &mut usize) -> Vec<Padding> {
    let mut chosen: Vec<Padding> = Vec::new();
    if body[body.root].op != Op::Tuple || !only_reads_slots(body) {
        return chosen;
    }
    let products = body.instructions.iter().filter(|dot| is_generated_product(body, dot, options));
    for &operand in products.flat_map(|dot| &dot.operands) {
        let matrix = body[operand].array();
        if let Some(slot) = parameter_slot(body, operand).filter(|&slot| passes_through(body, slot))
            && let Some(length) = padded_length(matrix, options)
            && !chosen.contains(&(slot, length))
            && let Some(left) = room.checked_sub(matrix.byte_size() / matrix.dims()[1] * length)
        {
            chosen.push((slot, length));
            *room = left;
        }
    }
    chosen
}

/// `None` if the rows are whole vectors already, or too short or too few to matter.
fn padded_length(matrix: &ArrayShape, options: &PassOptions<'_>) -> Option<usize> {
    let &[rows, length] = matrix.dims() else { return None };
    let lanes = (options.machine.vector_bits / 8 / matrix.element_type().byte_size()).max(1);
    let is_large = length > 2 * lanes && rows >= options.machine.thresholds.batch_length;
    (is_large && !length.is_multiple_of(lanes)).then(|| length.next_multiple_of(lanes))
}

/// The loop with the padded copies after its state, and its result without them.
fn extend_loop(
    r: &mut Rewriter<'_>,
    initial: Id,
    [condition, body]: [ComputationId; 2],
    paddings: &[Padding],
    options: &PassOptions<'_>,
) -> Result<Id> {
    let mut state = r.elements(initial);
    let count = state.len();
    for &(slot, length) in paddings {
        let zero = r.scalar(r.element_type(state[slot]), 0.0);
        let added = length - r.dims(state[slot])[1];
        state.push(r.pad_along(state[slot], zero, 1, 0, added as i64));
    }
    let initial = r.tuple(&state);
    let shape = r[initial].shape.clone();
    let parameter = r.module[condition].parameters[0];
    r.module[condition].instructions[parameter.index()].shape = shape.clone();

    // For each instruction, which padded copy each of its operands is to read.
    let old = &r.module[body];
    let copy_of = |&operand: &Id| {
        paddings.iter().position(|padding| parameter_slot(old, operand) == Some(padding.0))
    };
    let mut readings = Vec::new();
    for instruction in &old.instructions {
        let is_product = is_generated_product(old, instruction, options);
        readings
            .push(Vec::from_iter(instruction.operands.iter().filter(|_| is_product).map(copy_of)));
    }
    let (root, mut readings, mut copies) =
        (old.root.index(), readings.into_iter().enumerate(), Vec::new());
    rewrite_computation(r.module, body, |r, instruction| {
        let (position, reading) = readings.next().expect("each instruction has a reading");
        let mut operands = Operands::from_slice(&instruction.operands);
        if instruction.op == Op::Parameter(0) {
            let parameter = r.add(Op::Parameter(0), &[], shape.clone());
            copies.extend((count..state.len()).map(|slot| r.element(parameter, slot)));
            return Ok(Some(parameter));
        } else if position == root {
            operands.extend_from_slice(&copies);
            return Ok(Some(r.tuple(&operands)));
        }
        for (operand, copy) in operands.iter_mut().zip(reading) {
            if let Some(copy) = copy {
                *operand = r.slice_along(copies[copy], 1, 0, r.dims(*operand)[1]);
            }
        }
        Ok((operands != instruction.operands).then(|| r.add_like(instruction, &operands)))
    })?;
    let end = r.add(Op::While { condition, body }, &[initial], shape);
    let results: Vec<_> = (0..count).map(|slot| r.element(end, slot)).collect();
    Ok(r.tuple(&results))
}
