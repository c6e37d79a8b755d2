//! Decides where each value lives. The nearest place that every user can reach wins:
//!
//! | Place | For |
//! | --- | --- |
//! | scalar registers | a small result of scalar code, and the small state of a loop or a branch |
//! | vector registers | what stays inside an unrolled group |
//! | the stack | what stays inside a group of tiles, while one row of it fits |
//! | the thread's block | what stays inside a group of bands |
//! | the arena | the rest, at offsets that [`super::buffers`] chooses |
//!
//! A value in registers also gets a spill in the arena if a kernel, a routine or another function
//! reads it.

use cranelift_entity::SecondaryMap;

use super::ReadCounts;
use super::arena::Arena;
use super::kernel::{Body, Draft, Nest, Operation};
use super::steps::{Group, Level, Stage, Step};
use super::values::{Place, ValueId, Values};
use crate::context::Thresholds;
use crate::hlo::{Computation, HloModule, InstructionId, Op};

/// Whether a nest is unrolled into scalar code, rather than called as a vector kernel.
pub(super) fn is_scalar(
    draft: &Draft<'_>,
    inputs: &[ValueId],
    values: &Values,
    thresholds: &Thresholds,
) -> bool {
    let inputs = || inputs.iter().map(|&id| &values[id]);
    let reads_registers = inputs().any(|input| input.is_in_registers());
    // A kernel would have to wait for scalar stores before it could load them as vectors.
    let is_from_scalars =
        reads_registers && inputs().all(|input| input.elements <= thresholds.register_elements);
    // Nor does it pay to leave scalar code only to pick a few rows.
    let only_picks = reads_registers && draft.arithmetic == 0 && draft.has_computed_offsets();
    let most_points = match is_from_scalars || only_picks {
        true => 2 * thresholds.register_elements,
        false => thresholds.register_elements,
    };
    // What another kernel has left in vectors is computed on in vectors.
    let arrays = || inputs().filter(|input| input.elements > 1);
    let continues_kernel = draft.points() >= thresholds.vector_elements
        && draft.arithmetic > 0
        && arrays().next().is_some()
        && arrays()
            .all(|input| input.place == Place::Unassigned && input.elements == draft.points());
    // A choice among scalar floats takes twice the instructions that it does in vectors.
    let is_search = draft.nest().values.len() > 1 && draft.points() >= thresholds.piece_elements;
    let most_work = thresholds.scalar_work / if is_search { 2 } else { 1 };
    draft.points() <= most_points && draft.arithmetic <= most_work && !continues_kernel
}

/// The place for a result of scalar code. To store at an index takes a choice for each register,
/// so only the shortest arrays that are updated in that way stay in them.
pub(super) fn of_scalar_result(nest: &Nest, elements: usize, thresholds: &Thresholds) -> Place {
    let is_indexed =
        nest.offset.nodes().any(|id| matches!(nest[id].operation, Operation::ClampedElement(_)));
    let most = if is_indexed { thresholds.selected_elements } else { thresholds.register_elements };
    if elements <= most.min(thresholds.register_elements) {
        Place::REGISTERS
    } else {
        Place::Unassigned
    }
}

/// The inputs that scalar code loads. Where it indexes more than a few elements, that is their spill.
pub(super) fn scalar_inputs(
    nest: &Nest,
    operands: &[Option<ValueId>],
    values: &mut Values,
    thresholds: &Thresholds,
) -> Vec<Option<ValueId>> {
    let mut inputs = vec![None; operands.len()];
    for (input, is_indexed) in nest.loaded_inputs() {
        inputs[input] = inputs[input].or(operands[input]);
        if let Some(id) = &mut inputs[input]
            && is_indexed
            && values[*id].elements > thresholds.selected_elements
        {
            *id = values.in_memory(*id);
        }
    }
    inputs
}

/// The inputs that a kernel loads, all of which are in memory.
pub(super) fn kernel_inputs(
    nest: &Nest,
    operands: &[ValueId],
    values: &mut Values,
) -> Vec<Option<ValueId>> {
    let mut inputs = vec![None; operands.len()];
    for (input, _) in nest.loaded_inputs() {
        inputs[input] = Some(values.in_memory(operands[input]));
    }
    inputs
}

/// The places for what a loop or a conditional hands on: registers for the smallest arrays.
/// `sizes` has the elements of each, or `None` for one that stays in memory.
pub(super) fn of_state(sizes: &[Option<usize>], thresholds: &Thresholds) -> Vec<Place> {
    let mut by_size: Vec<_> = sizes
        .iter()
        .enumerate()
        .filter_map(|(position, size)| Some(((*size)?, position)))
        .collect();
    by_size.sort_unstable();
    let mut places = vec![Place::Unassigned; sizes.len()];
    let mut total = 0;
    for (elements, position) in by_size {
        total += elements;
        if elements > thresholds.register_elements || total > thresholds.carried_elements {
            break;
        }
        places[position] = Place::REGISTERS;
    }
    places
}

/// For each array that a loop's body gives, whether it comes from a vector kernel or follows one.
/// Such an array is not taken apart into registers, though it would fit them.
pub(super) fn results_of_kernels(
    module: &HloModule,
    body: &Computation,
    thresholds: &Thresholds,
) -> Vec<bool> {
    let elements = |id: &InstructionId| body[*id].array().element_count();
    let is_heavy = |id: InstructionId| {
        let instruction = &body[id];
        matches!(instruction.op, Op::Fusion { .. }) && {
            let sizes = instruction.operands.iter().map(elements).collect();
            let draft = Draft::new(Body::of(module, body, instruction), sizes, thresholds);
            draft.arithmetic > thresholds.scalar_work
        }
    };
    let is_from_kernel = |mut id: InstructionId| {
        while body[id].op == Op::Reshape {
            id = body[id].operands[0];
        }
        let instruction = &body[id];
        let follows = |operand: &InstructionId| {
            (matches!(instruction.op, Op::Fusion { .. }) || instruction.op.is_elementwise())
                && elements(operand) == elements(&id)
                && is_heavy(*operand)
        };
        instruction.shape.as_array().is_some()
            && (thresholds.vector_elements..=thresholds.register_elements).contains(&elements(&id))
            && (is_heavy(id) || instruction.operands.iter().any(follows))
    };
    let root = &body[body.root];
    let mut results = Vec::new();
    for &id in root.operands.iter().filter(|_| root.op == Op::Tuple) {
        results.extend(body[id].shape.leaves().map(|_| is_from_kernel(id)));
    }
    results
}

/// Whether only `steps` read the value.
fn stays_inside<'s>(
    id: ValueId,
    steps: impl IntoIterator<Item = &'s Step>,
    reads: &ReadCounts,
) -> bool {
    let mut inside = 0;
    for step in steps {
        step.for_each_input(|input| inside += usize::from(input == id));
    }
    inside == reads[id]
}

/// Moves what never leaves a group of kernels out of the arena.
pub(super) fn keep_inside(
    group: &Group,
    values: &mut Values,
    reads: &ReadCounts,
    thresholds: &Thresholds,
) {
    let mut stack_room = thresholds.stack_bytes;
    let kernels = group.steps.iter().flat_map(Step::kernels);
    for Stage { kernel, outputs, .. } in kernels {
        for &id in outputs.iter().filter(|&&id| stays_inside(id, &group.steps, reads)) {
            match (group.level, kernel.rows) {
                (Level::Unrolled, _) => values[id].place = Place::Vectors,
                (Level::Tiles, Some(rows)) => {
                    let row_bytes = (values[id].bytes() / rows).next_multiple_of(Arena::ALIGNMENT);
                    if let Some(room) = stack_room.checked_sub(row_bytes) {
                        (stack_room, values[id].place) = (room, Place::Stack);
                    }
                }
                _ => {}
            }
        }
    }
}

/// The places in the thread's block for what never leaves a group of bands, and the block's size.
/// `band_bytes` gives the size of one band of a value, if its step writes it band by band.
pub(super) fn in_thread_block(
    steps: &[&Step],
    band_bytes: impl Fn(ValueId) -> Option<usize>,
    reads: &ReadCounts,
) -> (Vec<(ValueId, Place)>, usize) {
    let is_read_by = |step: &Step, id: ValueId| {
        let mut is_read = false;
        step.for_each_input(|input| is_read |= input == id);
        is_read
    };
    let (mut block, mut places, mut taken) = (Arena::default(), Vec::new(), Vec::new());
    for (position, step) in steps.iter().enumerate() {
        step.for_each_output(|id| {
            if let Some(bytes) = band_bytes(id)
                && stays_inside(id, steps.iter().copied(), reads)
            {
                let bytes = bytes.next_multiple_of(Arena::ALIGNMENT);
                let offset = block.take(bytes);
                let last_use = steps.iter().rposition(|step| is_read_by(step, id));
                places.push((id, Place::ThreadBlock(offset)));
                taken.push((last_use.unwrap_or(position), offset, bytes));
            }
        });
        for (_, offset, bytes) in taken.extract_if(.., |(last_use, ..)| *last_use == position) {
            block.release(offset, bytes);
        }
    }
    (places, block.size)
}

/// Spills each value in registers that an outlined function reads, and another defines.
pub(super) fn spill_across_functions(steps: &[Step], values: &mut Values) {
    let mut walk =
        FunctionWalk { values, functions: 0, defined_in: SecondaryMap::new(), spilled: Vec::new() };
    walk.block(steps, 0);
    for id in walk.spilled {
        values.in_memory(id);
    }
}

struct FunctionWalk<'v> {
    values: &'v Values,
    /// The number of the outlined function that was met last.
    functions: u32,
    defined_in: SecondaryMap<ValueId, u32>,
    spilled: Vec<ValueId>,
}

impl FunctionWalk<'_> {
    fn block(&mut self, steps: &[Step], function: u32) {
        for step in steps {
            if matches!(step, Step::Scalar(stage) if stage.updates_in_place) {
                self.note_reads(step, function);
            }
            step.for_each_output(|id| self.defined_in[id] = function);
            let mut inner = function;
            if let Step::Outlined(_) = step {
                self.functions += 1;
                inner = self.functions;
            }
            for block in step.blocks() {
                self.block(block, inner);
            }
            // A loop and a conditional read what their blocks define.
            self.note_reads(step, function);
        }
    }

    fn note_reads(&mut self, step: &Step, function: u32) {
        step.for_each_read(self.values, |id| {
            if self.values[id].is_in_registers() && self.defined_in[id] != function {
                self.spilled.push(id);
            }
        });
    }
}
