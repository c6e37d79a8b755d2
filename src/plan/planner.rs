//! Turns computations into steps.
//!
//! Wherever an array is overwritten or must be in a certain buffer, the planner makes a copy. That is
//! always right, and buffer assignment then removes the copies that are not needed.

use std::rc::Rc;

use rustc_hash::FxHashSet;

use super::block::{Block, Operands};
use super::kernel::{Body, Draft, UNROLLED_POINTS};
use super::routines::{Routines, SelectRoutine};
use super::schedule::schedule;
use super::steps::{Branch, Carry, Conditional, Loop, Place, Step, ValueId, Values};
use crate::error::{Error, Result};
use crate::hlo::{Computation, ComputationId, HloModule, Instruction, InstructionId, Op};
use crate::passes::cost::{REGISTER_ELEMENTS, SCALAR_WORK, VECTOR_ELEMENTS};
use crate::passes::is_kernel_operation;
use crate::shape::{ArrayShape, Shape};

/// The most elements that a loop or a conditional hands on in registers. More would only be spilled.
const CARRIED_ELEMENTS: usize = 64;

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

pub(super) struct Planner<'m, 's> {
    module: &'m HloModule,
    side_effects: Vec<bool>,
    routines: Routines<'m, 's>,
    values: Values,
    /// Arguments of bytes that are read as wider elements, and so may not be aligned for those.
    unaligned: FxHashSet<ValueId>,
}

impl<'m, 's> Planner<'m, 's> {
    /// Returns the steps of the entry, the values, and those of them that are its results.
    pub(super) fn plan(
        module: &'m HloModule,
        select_routine: SelectRoutine<'s>,
    ) -> Result<(Vec<Step>, Values, Vec<ValueId>)> {
        let side_effects = module.side_effects();
        let values = Values(Vec::new(), (module.entry, module.entry().root));
        let (routines, unaligned) = (Routines::new(select_routine), FxHashSet::default());
        let mut planner = Self { module, side_effects, routines, values, unaligned };
        let entry = module.entry();
        let mut slots = 0..;
        let mut in_table = |shape: &Shape, place: fn(usize) -> Place| -> Vec<ValueId> {
            let leaves = shape.leaves().zip(&mut slots);
            leaves.map(|(leaf, slot)| planner.value(leaf, place(slot))).collect()
        };
        let mut arguments: Vec<_> =
            entry.parameter_shapes().map(|shape| in_table(shape, Place::Argument)).collect();
        let results = in_table(entry.result_shape(), Place::Result);

        let result_indices = entry.result_shape().leaf_indices();
        for alias in &module.aliases {
            let parameter_indices = entry[entry.parameters[alias.parameter]].shape.leaf_indices();
            let argument = parameter_indices.binary_search(&alias.parameter_index);
            if let (Ok(argument), Ok(result)) =
                (argument, result_indices.binary_search(&alias.output))
            {
                arguments[alias.parameter][argument] = results[result];
            }
        }
        let shapes = entry.parameter_shapes();
        let arguments: Vec<_> =
            shapes.zip(&arguments).map(|(s, leaves)| Tree::of(s, leaves)).collect();

        let mut block = Block::default();
        let root = planner.computation(module.entry, &arguments, &mut block)?;
        planner.copy_at_once(&leaves([&root]), &results, &mut block);
        Ok((block.finish(), planner.values, results))
    }

    fn value(&mut self, shape: &ArrayShape, place: Place) -> ValueId {
        self.values.add(shape.element_type(), shape.element_count(), place)
    }

    fn copy(&mut self, from: ValueId, place: Place, block: &mut Block) -> ValueId {
        let to = self.values.add_like(from, place);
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
    fn copy_at_once(&mut self, sources: &[ValueId], targets: &[ValueId], block: &mut Block) {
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
        block: &mut Block,
    ) -> Result<Tree> {
        let (computation, computation_id, caller) = (&self.module[id], id, self.values.1);
        let mut trees = vec![Tree::Token; computation.len()];
        for id in schedule(self.module, computation, &self.side_effects) {
            self.values.1 = (computation_id, id);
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
                _ => self.compute(computation, id, leaves(operands), block)?,
            };
        }
        self.values.1 = caller;
        Ok(trees.swap_remove(computation.root.index()))
    }

    #[inline(never)]
    fn compute(
        &mut self,
        computation: &'m Computation,
        id: InstructionId,
        inputs: Vec<ValueId>,
        block: &mut Block,
    ) -> Result<Tree> {
        let instruction = &computation[id];
        let outputs = if matches!(instruction.op, Op::Fusion { .. })
            || is_kernel_operation(computation, instruction)
        {
            self.kernel(computation, instruction, inputs, block)
        } else {
            // Like generated code, the matrix routine reads at any alignment.
            let needs_alignment = !matches!(instruction.op, Op::Dot(_));
            let aligned = |input| match needs_alignment && self.unaligned.contains(&input) {
                true => self.copy(input, Place::Unassigned, block),
                false => input,
            };
            let inputs = inputs.into_iter().map(aligned).collect();
            let call = self.routines.call(computation, instruction, inputs, &mut self.values)?;
            let outputs = call.outputs.clone();
            block.push(Step::Routine(call));
            outputs
        };
        Ok(Tree::of(&instruction.shape, &outputs))
    }

    fn kernel(
        &mut self,
        computation: &'m Computation,
        instruction: &'m Instruction,
        inputs: Vec<ValueId>,
        block: &mut Block,
    ) -> Vec<ValueId> {
        let body = Body::of(self.module, computation, instruction);
        let draft = Draft::new(body, inputs.iter().map(|&id| self.values[id].elements).collect());
        // A kernel would have to wait for scalar stores before it could load them as vectors.
        let is_from_registers = inputs.iter().any(|&id| self.values[id].is_in_registers())
            && inputs.iter().all(|&id| self.values[id].elements <= REGISTER_ELEMENTS);
        // Nor does it pay to leave scalar code only to pick a few rows.
        let only_picks = draft.arithmetic == 0
            && inputs.iter().any(|&id| self.values[id].is_in_registers())
            && draft.has_computed_offsets();
        let most_points =
            if is_from_registers || only_picks { UNROLLED_POINTS / 2 } else { REGISTER_ELEMENTS };
        // What another kernel has left in vectors is computed on in vectors.
        let arrays =
            || inputs.iter().map(|&id| &self.values[id]).filter(|input| input.elements > 1);
        let continues_kernel = draft.points() >= VECTOR_ELEMENTS
            && draft.arithmetic > 0
            && arrays().next().is_some()
            && arrays()
                .all(|input| input.place == Place::Unassigned && input.elements == draft.points());
        let is_scalar =
            draft.points() <= most_points && draft.arithmetic <= SCALAR_WORK && !continues_kernel;

        let updated = body.updated_inputs();
        let mut outputs = Vec::new();
        for (position, leaf) in instruction.shape.leaves().enumerate() {
            let fits = is_scalar && leaf.element_count() <= REGISTER_ELEMENTS;
            let place = if fits { Place::Registers { home: None } } else { Place::Unassigned };
            outputs.push(match updated.get(position) {
                Some(&input) => self.copy(inputs[input], place, block),
                None => self.value(leaf, place),
            });
        }
        let operands =
            Operands { inputs, outputs: outputs.clone(), updates_in_place: !updated.is_empty() };
        if is_scalar {
            block.push_scalar(draft.into_nest(), operands, &mut self.values);
        } else {
            block.push_kernel(draft, operands, &mut self.values);
        }
        outputs
    }

    /// For each array in a root tuple, whether it is small but comes from a vector kernel, or follows one.
    fn results_from_kernels(&self, computation: &'m Computation) -> Vec<bool> {
        let elements = |id: &InstructionId| computation[*id].array().element_count();
        let is_heavy = |id: InstructionId| {
            let instruction = &computation[id];
            matches!(instruction.op, Op::Fusion { .. }) && {
                let body = Body::of(self.module, computation, instruction);
                Draft::new(body, instruction.operands.iter().map(elements).collect()).arithmetic
                    > SCALAR_WORK
            }
        };
        let is_from_kernel = |mut id: InstructionId| {
            while computation[id].op == Op::Reshape {
                id = computation[id].operands[0];
            }
            let instruction = &computation[id];
            let follows = |operand: &InstructionId| {
                (matches!(instruction.op, Op::Fusion { .. }) || instruction.op.is_elementwise())
                    && elements(operand) == elements(&id)
                    && is_heavy(*operand)
            };
            instruction.shape.as_array().is_some()
                && (VECTOR_ELEMENTS..=REGISTER_ELEMENTS).contains(&elements(&id))
                && (is_heavy(id) || instruction.operands.iter().any(follows))
        };
        let root = &computation[computation.root];
        let elements = root.operands.iter().filter(|_| root.op == Op::Tuple);
        elements
            .flat_map(|&id| computation[id].shape.leaves().map(move |_| id))
            .map(is_from_kernel)
            .collect()
    }

    /// New values for state that control flow hands on, with the smallest in registers.
    fn handed_on(
        &mut self,
        shapes: &[&ArrayShape],
        stays_in_memory: impl Fn(usize) -> bool,
    ) -> Vec<ValueId> {
        let mut by_size: Vec<_> =
            (0..shapes.len()).filter(|&position| !stays_in_memory(position)).collect();
        by_size.sort_by_key(|&position| shapes[position].element_count());
        let mut places = vec![Place::Unassigned; shapes.len()];
        let mut total = 0;
        for position in by_size {
            let elements = shapes[position].element_count();
            total += elements;
            if elements > REGISTER_ELEMENTS || total > CARRIED_ELEMENTS {
                break;
            }
            places[position] = Place::Registers { home: None };
        }
        shapes.iter().zip(places).map(|(shape, place)| self.value(shape, place)).collect()
    }

    #[inline(never)]
    fn repeat(
        &mut self,
        condition: ComputationId,
        body: ComputationId,
        initial: &Tree,
        block: &mut Block,
    ) -> Result<Tree> {
        let shape = self.module[body].result_shape();
        let initial = leaves([initial]);
        let changing = changing_leaves(&self.module[body]);
        let shapes: Vec<_> = shape.leaves().collect();
        let shapes: Vec<_> = changing.iter().map(|&leaf| shapes[leaf]).collect();
        let from_kernels = self.results_from_kernels(&self.module[body]);
        self.routines.enter_loop(&self.values);
        let carried =
            self.handed_on(&shapes, |position| from_kernels.get(changing[position]) == Some(&true));
        let mut state = initial.clone();
        for (&leaf, &to) in changing.iter().zip(&carried) {
            state[leaf] = to;
            if !self.values[to].is_in_registers() {
                block.push(Step::Copy { from: initial[leaf], to });
            }
        }
        let state = [Tree::of(shape, &state)];

        let (mut condition_block, mut body_block) = (Block::default(), Block::default());
        let predicate = leaves([&self.computation(condition, &state, &mut condition_block)?])[0];
        let next = leaves([&self.computation(body, &state, &mut body_block)?]);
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
                next = self.copy(next, Place::Registers { home: None }, &mut body_block);
            }
            carries.push(Carry { value, initial: initial[leaf], next });
        }
        self.copy_at_once(&next_buffers, &carried_buffers, &mut body_block);
        let (condition, body) = (condition_block.finish(), body_block.finish());
        self.routines.leave_loop().for_each(|step| block.push(step));
        block.push(Step::Loop(Box::new(Loop {
            carries,
            carried_buffers,
            condition,
            predicate,
            body,
        })));
        let [state] = state;
        Ok(state)
    }

    #[inline(never)]
    fn choose(
        &mut self,
        shape: &Shape,
        computations: &[ComputationId],
        operands: &[&Tree],
        block: &mut Block,
    ) -> Result<Tree> {
        let all_results = self.handed_on(&shape.leaves().collect::<Vec<_>>(), |_| false);
        let mut branches = Vec::new();
        for (&computation, &argument) in computations.iter().zip(&operands[1..]) {
            let mut inner = Block::default();
            let root = self.computation(computation, std::slice::from_ref(argument), &mut inner)?;
            let mut yields = Vec::new();
            for (from, &to) in leaves([&root]).into_iter().zip(&all_results) {
                if self.values[to].is_in_registers() {
                    yields.push(from);
                } else {
                    inner.push(Step::Copy { from, to });
                }
            }
            branches.push(Branch { steps: inner.finish(), yields });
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
