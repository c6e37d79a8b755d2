//! Decides whether a module's loops keep their arrays of 5 to 16 elements in scalars or in vectors.
//!
//! `y + h * k` on `f64[12]` is twelve scalar instructions, or two on vectors. But a solver often computes
//! `k` element by element and then stacks it, which costs scalar code nothing, while a vector must wait for
//! each element to be stored. So the arithmetic that vectors would save is weighed against the arrays that
//! they would have to assemble. One choice serves the whole module, so that no state changes form on its way.

use super::cost::element_cost;
use crate::context::{Machine, Thresholds};
use crate::hlo::{Computation, HloModule, Instruction, InstructionId, Op};

/// Work that is lost where scalar results become a vector: the stall, and the call of one more kernel.
const ASSEMBLY_WORK: i64 = 100;

/// Work of moving lanes between vectors, which for scalars is only a renaming.
const SHUFFLE_WORK: i64 = 8;

/// How many times more the body of a loop counts than the code around it.
const ASSUMED_TRIPS: f64 = 8.0;

/// The machine with the `register_elements` that suits the module, for fusion and all that follows it.
pub(super) fn fit(module: &HloModule, machine: &Machine) -> Machine {
    let mut fitted = machine.clone();
    let thresholds = &mut fitted.thresholds;
    let mut gain = 0.0;
    let mut is_visited = vec![false; module.computations.len()];
    let mut pending = vec![(module.entry, 0)];
    while let Some((id, depth)) = pending.pop() {
        if std::mem::replace(&mut is_visited[id.index()], true) {
            continue;
        }
        for instruction in &module[id].instructions {
            if instruction.op.delegates() {
                let depth = depth + i32::from(matches!(instruction.op, Op::While { .. }));
                pending.extend(instruction.op.callees().map(|callee| (callee, depth)));
            } else if depth > 0 {
                gain += ASSUMED_TRIPS.powi(depth)
                    * gain_from_vectors(&module[id], instruction, thresholds) as f64;
            }
        }
    }
    if gain > 0.0 {
        thresholds.register_elements = thresholds.register_elements.min(thresholds.piece_elements);
    }
    fitted
}

/// The work that the instruction would save in vectors. It may be negative.
fn gain_from_vectors(
    computation: &Computation,
    instruction: &Instruction,
    thresholds: &Thresholds,
) -> i64 {
    let Thresholds { piece_elements, register_elements, .. } = *thresholds;
    let Some(shape) = instruction.shape.as_array() else { return 0 };
    if !(piece_elements + 1..=register_elements).contains(&shape.element_count()) {
        return 0;
    }
    let is_scalar_result = |&id: &InstructionId| is_computed_piece(computation, id, piece_elements);
    let is_short =
        |&id: &InstructionId| computation[id].array().element_count() <= register_elements;
    match &instruction.op {
        op if op.is_elementwise() => {
            ((shape.element_count() - piece_elements) * element_cost(op, shape.element_type()))
                as i64
        }
        Op::DynamicUpdateSlice | Op::Scatter { .. }
            if instruction.operands.iter().all(is_short) =>
        {
            -ASSEMBLY_WORK
        }
        Op::Concatenate { .. } | Op::Pad(_)
            if instruction.operands.iter().any(is_scalar_result) =>
        {
            -ASSEMBLY_WORK
        }
        Op::Concatenate { .. } | Op::Pad(_) | Op::Transpose { .. } | Op::Reverse { .. } => {
            -SHUFFLE_WORK
        }
        _ => 0,
    }
}

/// Whether it has so few elements that it is scalar code in any case, and is neither cut from a longer
/// array nor a constant.
fn is_computed_piece(computation: &Computation, id: InstructionId, piece_elements: usize) -> bool {
    let is_piece = |id: InstructionId| {
        computation[id]
            .shape
            .as_array()
            .is_some_and(|shape| shape.element_count() <= piece_elements)
    };
    match computation[id].op {
        Op::Constant(_) => false,
        Op::Slice(_) => is_piece(computation[id].operands[0]),
        _ => is_piece(id),
    }
}
