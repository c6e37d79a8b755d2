//! Turns computations into steps.
//!
//! Wherever an array is overwritten or must be in a certain buffer, the planner makes a copy. That is
//! always right, and buffer assignment then removes the copies that are not needed.

use std::rc::Rc;

use cranelift_entity::packed_option::ReservedValue;
use rustc_hash::{FxHashMap, FxHashSet};

use super::kernel::{Body, Draft, Drafts};
use super::routines::RoutineId;
use super::schedule::schedule;
use super::steps::{Branch, Call, Carry, Conditional, Counter, Loop, RoutineCall, Stage, Step};
use super::values::{Place, Source, Value, ValueId, Values};
use super::{Context, placement};
use crate::error::{Error, Result};
use crate::hlo::{Computation, ComputationId, Instruction, InstructionId, Op};
use crate::passes::{Counting, counter_limits, is_kernel_operation};
use crate::shape::{ArrayShape, Shape};

/// A function's steps, before any is grouped or given a routine.
pub(super) struct Listed<'m> {
    pub(super) steps: Vec<Step>,
    pub(super) values: Values,
    pub(super) drafts: Drafts<'m>,
    pub(super) arguments: Vec<ValueId>,
    pub(super) results: Vec<ValueId>,
}

pub(super) fn list_steps<'m>(context: &Context<'m, '_>, id: ComputationId) -> Result<Listed<'m>> {
    let (module, function) = (context.module, &context.module[id]);
    let (values, drafts, unaligned) = Default::default();
    let mut planner = Planner { context, values, drafts, unaligned, source: (id, function.root) };
    let mut slots = 0..;
    let mut in_table = |shape: &Shape, place: fn(usize) -> Place| -> Vec<ValueId> {
        shape
            .leaves()
            .zip(&mut slots)
            .map(|(leaf, slot)| planner.value(leaf, place(slot)))
            .collect()
    };
    let mut arguments: Vec<_> =
        function.parameter_shapes().map(|shape| in_table(shape, Place::Argument)).collect();
    let results = in_table(function.result_shape(), Place::Result);

    let result_indices = function.result_shape().leaf_indices();
    for alias in module.aliases.iter().filter(|_| id == module.entry) {
        let parameter_indices = function[function.parameters[alias.parameter]].shape.leaf_indices();
        let argument = parameter_indices.binary_search(&alias.parameter_index);
        if let (Ok(argument), Ok(result)) = (argument, result_indices.binary_search(&alias.output))
        {
            arguments[alias.parameter][argument] = results[result];
        }
    }
    let shapes = function.parameter_shapes();
    let trees: Vec<_> =
        shapes.zip(&arguments).map(|(shape, leaves)| Tree::of(shape, leaves)).collect();

    let mut steps = Vec::new();
    let root = planner.computation(id, &trees, &mut steps)?;
    planner.copy_at_once(&leaves([&root]), &results, &mut steps);
    let Planner { values, drafts, .. } = planner;
    Ok(Listed { steps, values, drafts, arguments: arguments.concat(), results })
}

/// The values behind an HLO value.
#[derive(Clone)]
enum Tree {
    Array(ValueId),
    Tuple(Rc<[Tree]>),
    Token,
}

impl Tree {
    fn from_leaves(shape: &Shape, leaves: &mut impl Iterator<Item = ValueId>) -> Self {
        match shape {
            Shape::Array(_) => leaves.next().map_or(Self::Token, Self::Array),
            Shape::Tuple(elements) => {
                Self::Tuple(elements.iter().map(|shape| Self::from_leaves(shape, leaves)).collect())
            }
            Shape::Token => Self::Token,
        }
    }

    fn of(shape: &Shape, leaves: &[ValueId]) -> Self {
        Self::from_leaves(shape, &mut leaves.iter().copied())
    }

    /// The element of a tuple, if that is an array.
    fn array_at(&self, index: usize) -> Option<ValueId> {
        let Self::Tuple(elements) = self else { return None };
        if let Self::Array(value) = elements[index] { Some(value) } else { None }
    }

    fn collect_leaves(&self, leaves: &mut Vec<ValueId>) {
        match self {
            Self::Array(value) => leaves.push(*value),
            Self::Tuple(elements) => elements.iter().for_each(|tree| tree.collect_leaves(leaves)),
            Self::Token => {}
        }
    }
}

fn leaves<'t>(trees: impl IntoIterator<Item = &'t Tree>) -> Vec<ValueId> {
    let mut leaves = Vec::new();
    trees.into_iter().for_each(|tree| tree.collect_leaves(&mut leaves));
    leaves
}

struct Planner<'c, 'm, 's> {
    context: &'c Context<'m, 's>,
    values: Values,
    drafts: Drafts<'m>,
    /// The instruction that is being planned.
    source: Source,
    /// Arguments of bytes that are read as wider elements, and so may not be aligned for those.
    unaligned: FxHashSet<ValueId>,
}

impl<'m> Planner<'_, 'm, '_> {
    fn value(&mut self, shape: &ArrayShape, place: Place) -> ValueId {
        let (ty, elements) = (shape.element_type(), shape.element_count());
        self.values.add(Value { ty, elements, place, source: self.source })
    }

    fn copy(&mut self, from: ValueId, place: Place, block: &mut Vec<Step>) -> ValueId {
        let to = self.values.add(Value { place, source: self.source, ..self.values[from] });
        block.push(Step::Copy { from, to });
        to
    }

    fn bitcast(&mut self, from: ValueId, shape: &ArrayShape) -> Result<Tree> {
        if self.values[from].ty == shape.element_type() {
            return Ok(Tree::Array(from));
        }
        let place @ Place::Argument(_) = self.values[from].place.clone() else {
            return Err(Error::internal("a bitcast changes the type of what is not an argument"));
        };
        let to = self.value(shape, place);
        self.unaligned.insert(to);
        Ok(Tree::Array(to))
    }

    /// Copies each value as if all were read before any is written.
    fn copy_at_once(&mut self, sources: &[ValueId], targets: &[ValueId], block: &mut Vec<Step>) {
        let mut moves: Vec<_> = sources.iter().copied().zip(targets.iter().copied()).collect();
        moves.retain(|(from, to)| from != to);
        let overwritten: FxHashSet<_> = moves.iter().map(|&(_, to)| to).collect();
        for (from, _) in moves.iter_mut().filter(|(from, _)| overwritten.contains(from)) {
            *from = self.copy(*from, Place::Unassigned, block);
        }
        moves.into_iter().for_each(|(from, to)| block.push(Step::Copy { from, to }));
    }

    fn computation(
        &mut self,
        id: ComputationId,
        arguments: &[Tree],
        block: &mut Vec<Step>,
    ) -> Result<Tree> {
        let (computation, computation_id, caller) = (&self.context.module[id], id, self.source);
        let mut trees = vec![Tree::Token; computation.len()];
        for id in schedule(self.context.module, computation, &self.context.side_effects) {
            self.source = (computation_id, id);
            let instruction = &computation[id];
            let operand = |position: usize| &trees[instruction.operands[position].index()];
            let operands = (0..instruction.operands.len()).map(operand);
            trees[id.index()] = match &instruction.op {
                Op::Parameter(number) => arguments[*number].clone(),
                Op::Constant(literal) => {
                    let arrays = literal.leaves().into_iter();
                    let mut leaves =
                        arrays.map(|a| self.value(a.shape(), Place::Constant(a.clone())));
                    Tree::from_leaves(&instruction.shape, &mut leaves)
                }
                Op::Reshape | Op::Copy => operand(0).clone(),
                Op::Bitcast => self.bitcast(leaves(operands)[0], instruction.array())?,
                Op::AfterAll => Tree::Token,
                Op::Tuple => Tree::Tuple(operands.cloned().collect()),
                Op::GetTupleElement(index) => match operand(0) {
                    Tree::Tuple(elements) => elements[*index].clone(),
                    _ => return Err(Error::internal("took an element of what is not a tuple")),
                },
                Op::While { condition, body } => {
                    self.repeat(*condition, *body, operand(0), block)?
                }
                Op::Conditional { branches } => {
                    self.choose(&instruction.shape, branches, &operands.collect::<Vec<_>>(), block)?
                }
                _ => self.compute(computation, id, leaves(operands), block),
            };
        }
        self.source = caller;
        Ok(trees.swap_remove(computation.root.index()))
    }

    #[inline(never)]
    fn compute(
        &mut self,
        computation: &'m Computation,
        id: InstructionId,
        inputs: Vec<ValueId>,
        block: &mut Vec<Step>,
    ) -> Tree {
        let instruction = &computation[id];
        let is_kernel = is_kernel_operation(computation, instruction, self.context.thresholds);
        let outputs = match instruction.op {
            Op::Fusion { .. } => self.kernel(computation, instruction, &inputs, block),
            _ if is_kernel => self.kernel(computation, instruction, &inputs, block),
            Op::Call { computation } => self.call(computation, &instruction.shape, inputs, block),
            _ => self.routine(instruction, inputs, block),
        };
        Tree::of(&instruction.shape, &outputs)
    }

    fn kernel(
        &mut self,
        computation: &'m Computation,
        instruction: &'m Instruction,
        operands: &[ValueId],
        block: &mut Vec<Step>,
    ) -> Vec<ValueId> {
        let thresholds = self.context.thresholds;
        let body = Body::of(self.context.module, computation, instruction);
        let sizes = operands.iter().map(|&id| self.values[id].elements).collect();
        let draft = Draft::new(body, sizes, thresholds);
        let is_scalar = placement::is_scalar(&draft, operands, &self.values, thresholds);

        let updated = body.updated_inputs();
        let mut outputs = Vec::new();
        for (position, leaf) in instruction.shape.leaves().enumerate() {
            let place = match is_scalar {
                true => placement::of_scalar_result(draft.nest(), leaf.element_count(), thresholds),
                false => Place::Unassigned,
            };
            outputs.push(match updated.get(position) {
                Some(&input) => self.copy(operands[input], place, block),
                None => self.value(leaf, place),
            });
        }
        let (results, updates_in_place) = (outputs.clone(), !updated.is_empty());
        block.push(if is_scalar {
            let kernel = draft.into_nest();
            let operands: Vec<_> = operands.iter().copied().map(Some).collect();
            let inputs = placement::scalar_inputs(&kernel, &operands, &mut self.values, thresholds);
            Step::Scalar(Box::new(Stage { kernel, inputs, outputs, updates_in_place }))
        } else {
            let inputs = placement::kernel_inputs(draft.nest(), operands, &mut self.values);
            let kernel = self.drafts.push(draft);
            Step::Draft(Box::new(Stage { kernel, inputs, outputs, updates_in_place }))
        });
        results
    }

    /// The value in memory that is aligned for its elements.
    fn aligned(&mut self, id: ValueId, block: &mut Vec<Step>) -> ValueId {
        match self.unaligned.contains(&id) {
            true => self.copy(id, Place::Unassigned, block),
            false => self.values.in_memory(id),
        }
    }

    fn routine(
        &mut self,
        instruction: &Instruction,
        mut inputs: Vec<ValueId>,
        block: &mut Vec<Step>,
    ) -> Vec<ValueId> {
        for input in &mut inputs {
            *input = match instruction.op {
                // Like generated code, the matrix routine reads at any alignment.
                Op::Dot(_) => self.values.in_memory(*input),
                _ => self.aligned(*input, block),
            };
        }
        let outputs: Vec<_> =
            instruction.shape.leaves().map(|leaf| self.value(leaf, Place::Unassigned)).collect();
        // The routine, and so its workspace, is chosen once it is known which operands are views.
        block.push(Step::Routine(RoutineCall {
            routine: RoutineId::reserved_value(),
            inputs,
            outputs: outputs.clone(),
            workspace: self.values.add_bytes(0, self.source),
            rows: None,
            overwritable: None,
            is_packing: false,
        }));
        outputs
    }

    fn call(
        &mut self,
        computation: ComputationId,
        shape: &Shape,
        mut inputs: Vec<ValueId>,
        block: &mut Vec<Step>,
    ) -> Vec<ValueId> {
        let callee = self.context.callee_ids[computation.index()].expect("callees come first");
        let plan = &self.context.callees[callee];
        let mut outputs = Vec::new();
        for (leaf, &updated) in shape.leaves().zip(&plan.updated_arguments) {
            outputs.push(match updated {
                Some(argument) => {
                    inputs[argument] = self.copy(inputs[argument], Place::Unassigned, block);
                    inputs[argument]
                }
                None => self.value(leaf, Place::Unassigned),
            });
        }
        inputs.iter_mut().for_each(|input| *input = self.aligned(*input, block));
        // After the arena comes the table through which kernels and routines are called.
        let table = self.values.add_bytes((plan.arena_slot + 2) * size_of::<u64>(), self.source);
        let has_own_arena = self.context.guards.is_none();
        let arena = has_own_arena.then(|| self.values.add_bytes(plan.arena_bytes, self.source));
        block.push(Step::Call(Call { callee, inputs, outputs: outputs.clone(), table, arena }));
        outputs
    }

    /// New values for the arrays that control flow hands on. A flag keeps one out of registers.
    fn state(&mut self, arrays: &[(&ArrayShape, bool)]) -> Vec<ValueId> {
        let size =
            |&(shape, in_memory): &(&ArrayShape, bool)| (!in_memory).then(|| shape.element_count());
        let sizes: Vec<_> = arrays.iter().map(size).collect();
        let places = placement::of_state(&sizes, self.context.thresholds);
        arrays.iter().zip(places).map(|((shape, _), place)| self.value(shape, place)).collect()
    }

    #[inline(never)]
    fn repeat(
        &mut self,
        condition: ComputationId,
        body: ComputationId,
        initial: &Tree,
        block: &mut Vec<Step>,
    ) -> Result<Tree> {
        let module = self.context.module;
        let shape = module[body].result_shape();
        let counting = Counting::of(&module[condition], &module[body], |slot| {
            match &self.values[initial.array_at(slot)?].place {
                Place::Constant(array) => array.integer_at(0),
                _ => None,
            }
        });
        let initial = leaves([initial]);
        let changing = changing_leaves(&module[body]);
        let shapes: Vec<_> = shape.leaves().collect();
        let from_kernels =
            placement::results_of_kernels(module, &module[body], self.context.thresholds);
        let array = |&leaf: &usize| (shapes[leaf], from_kernels.get(leaf) == Some(&true));
        let first_value = self.values.next_id();
        let carried = self.state(&changing.iter().map(array).collect::<Vec<_>>());
        let mut state = initial.clone();
        for (&leaf, &to) in changing.iter().zip(&carried) {
            state[leaf] = to;
            if !self.values[to].is_in_registers() {
                block.push(Step::Copy { from: initial[leaf], to });
            }
        }
        let state = [Tree::of(shape, &state)];

        let (mut condition_block, mut body_block) = (Vec::new(), Vec::new());
        let predicate = leaves([&self.computation(condition, &state, &mut condition_block)?])[0];
        let next = leaves([&self.computation(body, &state, &mut body_block)?]);
        let limits: FxHashMap<_, _> = counter_limits(&module[condition], &module[body])
            .into_iter()
            .filter_map(|(slot, limit)| Some((state[0].array_at(slot)?, limit)))
            .collect();
        let (mut carries, mut next_buffers, mut carried_buffers) =
            (Vec::new(), Vec::new(), Vec::new());
        for (&leaf, &value) in changing.iter().zip(&carried) {
            let mut next = next[leaf];
            if !self.values[value].is_in_registers() {
                next_buffers.push(next);
                carried_buffers.push(value);
                continue;
            }
            // It is read now, since the copies below may overwrite it.
            if !self.values[next].is_in_registers() {
                next = self.copy(next, Place::REGISTERS, &mut body_block);
            }
            carries.push(Carry {
                value,
                initial: initial[leaf],
                next,
                limit: limits.get(&value).copied(),
            });
        }
        self.copy_at_once(&next_buffers, &carried_buffers, &mut body_block);
        let only_counts = condition_block.iter().all(|step| matches!(step, Step::Scalar(_)));
        let counter =
            counting.filter(|_| only_counts).and_then(|counting| self.counter(counting, &state[0]));
        block.push(Step::Loop(Box::new(Loop {
            counter,
            carries,
            carried_buffers,
            condition: condition_block,
            predicate,
            body: body_block,
            is_wide: false,
            first_value,
        })));
        let [state] = state;
        Ok(state)
    }

    fn counter(&self, counting: Counting, state: &Tree) -> Option<Counter> {
        let Counting { slot, start, step, trips } = counting;
        let value = state.array_at(slot).filter(|&id| self.values[id].is_in_registers())?;
        let last = start + step * trips.checked_sub(1)? as i128;
        let range = i32::try_from(start.min(last)).ok()?..=i32::try_from(start.max(last)).ok()?;
        Some(Counter { value, range, trips })
    }

    #[inline(never)]
    fn choose(
        &mut self,
        shape: &Shape,
        computations: &[ComputationId],
        operands: &[&Tree],
        block: &mut Vec<Step>,
    ) -> Result<Tree> {
        let all_results = self.state(&shape.leaves().map(|leaf| (leaf, false)).collect::<Vec<_>>());
        let mut branches = Vec::new();
        for (&computation, &argument) in computations.iter().zip(&operands[1..]) {
            let mut inner = Vec::new();
            let root = self.computation(computation, std::slice::from_ref(argument), &mut inner)?;
            let mut yields = Vec::new();
            for (from, &to) in leaves([&root]).into_iter().zip(&all_results) {
                if self.values[to].is_in_registers() {
                    yields.push(from);
                } else {
                    inner.push(Step::Copy { from, to });
                }
            }
            branches.push(Branch { steps: inner, yields });
        }
        let (results, result_buffers) =
            all_results.iter().partition(|&&id| self.values[id].is_in_registers());
        let selector = leaves([operands[0]])[0];
        block.push(Step::Conditional(Conditional { selector, branches, results, result_buffers }));
        Ok(Tree::of(shape, &all_results))
    }
}

/// The positions of the arrays in a loop's state that its body does not plainly pass on.
fn changing_leaves(body: &Computation) -> Vec<usize> {
    let root = &body[body.root];
    let is_passed_on = |index: usize, id: InstructionId| {
        body[id].op == Op::GetTupleElement(index) && body[id].operands[0] == body.parameters[0]
    };
    let passed_on: Vec<bool> = match root.op {
        Op::Tuple => (root.operands.iter().enumerate())
            .flat_map(|(index, &id)| body[id].shape.leaves().map(move |_| is_passed_on(index, id)))
            .collect(),
        _ => root.shape.leaves().map(|_| false).collect(),
    };
    (0..passed_on.len()).filter(|&leaf| !passed_on[leaf]).collect()
}
