//! Algebraic simplification, constant folding and common subexpressions, in one sweep.
//!
//! Each instruction is offered to the rules as it is added to a [`Rewriter`], and so is whatever a
//! rule adds, so a rule sees simplified operands and need take only one step. Rules keep values,
//! with the two exceptions in `docs/passes.md`. Control flow must be in the form that `flat_state`
//! gives it, and stays so.

mod arithmetic;
mod conditionals;
mod constants;
mod elementwise;
mod empty;
mod hoisting;
mod imports;
mod indexing;
mod loops;
mod movement;
mod ranges;
mod reductions;
mod rotation;
mod slices;
mod sparse_results;

pub(super) use indexing::frame;
pub(super) use loops::{parameter_slot, passes_through};
pub(super) use ranges::type_range;
use std::cell::{Cell, RefCell};
use std::hash::{Hash, Hasher};

use rustc_hash::{FxHashMap, FxHasher};

use super::rewriter::Rewriter;
use super::{PassOptions, dead_code};
use crate::context::Thresholds;
use crate::error::Result;
use crate::hlo::{Computation, ComputationId, HloModule, Instruction, InstructionId as Id, Op};
use crate::shape::ElementType;

/// How deeply rules may set each other off. It bounds the stack, and the time for an instruction.
const MAX_DEPTH: u32 = 24;

pub(super) fn run(module: &mut HloModule, options: &PassOptions<'_>) -> Result<bool> {
    let order = module.post_order();
    let size: usize = order.iter().map(|&id| module[id].len()).sum();
    let shared = Shared {
        thresholds: options.machine.thresholds.clone(),
        effects: RefCell::new(module.side_effects()),
        folding: Budget::new(100_000 + 64 * size),
        copying: Budget::new(20_000 + 16 * size),
    };
    let applied = applied_computations(module, &order);
    // Equal reducers become one, so that equal reductions do.
    let mut representatives: Vec<_> = (0..applied.len()).map(ComputationId::new).collect();
    let mut seen: FxHashMap<u64, ComputationId> = FxHashMap::default();
    for id in order {
        for instruction in &mut module[id].instructions {
            for callee in instruction.op.callees_mut() {
                *callee = representatives[callee.index()];
            }
        }
        let known = FxHashMap::with_capacity_and_hasher(module[id].len(), Default::default());
        let simplifier =
            Simplifier { shared: &shared, known, depth: 0, speculates: applied[id.index()] };
        let mut rewriter = Rewriter::replacing(module, id, Some(simplifier));
        let (root, _) = rewriter.replay(id, |_, _| Ok(None))?;
        rewriter.replace(id, root);
        dead_code::remove_instructions(&mut module[id], &shared.effects.borrow());

        if applied[id.index()] {
            let mut hasher = FxHasher::default();
            module[id].instructions.iter().for_each(|item| hash_into(item, &mut hasher));
            let first = *seen.entry(hasher.finish()).or_insert(id);
            if are_equal_computations(&module[first], &module[id]) {
                representatives[id.index()] = first;
            }
        }
    }
    Ok(true)
}

/// For each computation, whether some operation applies it to elements.
fn applied_computations(module: &HloModule, order: &[ComputationId]) -> Vec<bool> {
    let mut applied = vec![false; module.computations.len()];
    for instruction in order.iter().flat_map(|&id| &module[id].instructions) {
        if !instruction.op.delegates() {
            instruction.op.callees().for_each(|callee| applied[callee.index()] = true);
        }
    }
    applied
}

/// A limit on some kind of work, in proportion to the module.
struct Budget(Cell<usize>);

impl Budget {
    fn new(amount: usize) -> Self {
        Self(Cell::new(amount))
    }

    fn spend(&self, amount: usize) -> Option<()> {
        self.0.get().checked_sub(amount).map(|rest| self.0.set(rest))
    }
}

struct Shared {
    thresholds: Thresholds,
    /// [`HloModule::side_effects`], kept up as computations are added.
    effects: RefCell<Vec<bool>>,
    /// Elements that constant folding may read and write.
    folding: Budget,
    /// Instructions that the rules for control flow may copy.
    copying: Budget,
}

/// What a [`Rewriter`] needs to simplify one computation.
pub(super) struct Simplifier<'s> {
    shared: &'s Shared,
    /// The first instruction with each hash.
    known: FxHashMap<u64, Id>,
    depth: u32,
    /// Whether conditionals should become selects, because the computation is applied to elements.
    speculates: bool,
}

impl Simplifier<'_> {
    pub(super) fn for_callee(&self) -> Self {
        Self { known: FxHashMap::default(), speculates: false, ..*self }
    }

    /// Tidies the computation that was added last.
    pub(super) fn finish(&self, module: &mut HloModule, id: ComputationId) {
        let has_effect = module[id].instructions.iter().any(|item| self.has_effect(&item.op));
        self.shared.effects.borrow_mut().push(has_effect);
        dead_code::remove_instructions(&mut module[id], &self.shared.effects.borrow());
    }

    fn has_effect(&self, op: &Op) -> bool {
        op.has_side_effect() || op.callees().any(|id| self.shared.effects.borrow()[id.index()])
    }
}

impl<'m> Rewriter<'m> {
    fn state(&self) -> &Simplifier<'m> {
        self.simplifier.as_ref().expect("rules run only under a simplifier")
    }

    fn state_mut(&mut self) -> &mut Simplifier<'m> {
        self.simplifier.as_mut().expect("rules run only under a simplifier")
    }
}

/// Adds the simplest form of `instruction`, unless that is already there.
pub(super) fn insert(r: &mut Rewriter<'_>, instruction: Instruction) -> Id {
    let is_fixed = matches!(instruction.op, Op::Parameter(_)) || instruction.op.has_side_effect();
    if !is_fixed {
        r.state_mut().depth += 1;
        let replacement = required(r, &instruction)
            .or_else(|| if r.state().depth < MAX_DEPTH { optional(r, &instruction) } else { None });
        r.state_mut().depth -= 1;
        if let Some(replacement) = replacement {
            return replacement;
        }
    }
    if !is_fixed && !r.state().has_effect(&instruction.op) {
        return intern(r, instruction);
    }
    let shape = instruction.shape.clone();
    let id = r.push(instruction);
    empty::result(r, &shape).unwrap_or(id)
}

/// The rules that the lowering relies on.
fn required(r: &mut Rewriter<'_>, instruction: &Instruction) -> Option<Id> {
    let operands = &instruction.operands;
    match &instruction.op {
        Op::Constant(literal) => constants::split_tuple(r, literal),
        Op::Copy | Op::AddDependency => Some(operands[0]),
        Op::OptimizationBarrier if r.state().speculates => Some(operands[0]),
        Op::GetTupleElement(index) if r[operands[0]].op == Op::Tuple => {
            Some(r[operands[0]].operands[*index])
        }
        Op::GetDimensionSize { dimension } => {
            let size = r[operands[0]].array().dims()[*dimension];
            Some(r.scalar(ElementType::S32, size as f64))
        }
        _ => empty::simplify(r, instruction)
            .or_else(|| elementwise::broadcast_scalar_operands(r, instruction)),
    }
}

fn optional(r: &mut Rewriter<'_>, instruction: &Instruction) -> Option<Id> {
    let rule = match &instruction.op {
        Op::Constant(_) => constants::splat,
        Op::Iota { .. } | Op::Broadcast { .. } | Op::Reshape | Op::Bitcast => movement::simplify,
        Op::Transpose { .. } | Op::Reverse { .. } | Op::Pad(_) => movement::simplify,
        Op::Slice(_) | Op::Concatenate { .. } => slices::simplify,
        Op::DynamicSlice | Op::DynamicUpdateSlice => indexing::simplify,
        Op::Gather(_) | Op::Scatter { .. } => indexing::simplify,
        Op::Reduce { .. } | Op::Map { .. } | Op::Sort { .. } | Op::Dot(_) => reductions::simplify,
        Op::While { .. } => loops::simplify,
        Op::Conditional { .. } => conditionals::simplify,
        Op::GetTupleElement(index) => {
            let tuple = instruction.operands[0];
            return loops::unchanged_carry(r, tuple, *index)
                .or_else(|| conditionals::common_result(r, tuple, *index));
        }
        op if op.is_elementwise() => elementwise::simplify,
        _ => return None,
    };
    rule(r, instruction).or_else(|| constants::fold(r, instruction))
}

fn hash_into(instruction: &Instruction, hasher: &mut FxHasher) {
    instruction.op.hash(hasher);
    instruction.operands.iter().for_each(|operand| operand.hash(hasher));
    if let Some(array) = instruction.shape.as_array() {
        array.element_type().hash(hasher);
        array.dims().iter().for_each(|size| size.hash(hasher));
    }
}

fn hash(instruction: &Instruction) -> u64 {
    let mut hasher = FxHasher::default();
    hash_into(instruction, &mut hasher);
    hasher.finish()
}

fn are_equal(a: &Instruction, b: &Instruction) -> bool {
    a.operands == b.operands && a.op == b.op && a.shape == b.shape
}

fn are_equal_computations(a: &Computation, b: &Computation) -> bool {
    (a.root, a.len()) == (b.root, b.len())
        && a.instructions.iter().zip(&b.instructions).all(|(a, b)| are_equal(a, b))
}

fn intern(r: &mut Rewriter<'_>, instruction: Instruction) -> Id {
    let (key, next) = (hash(&instruction), r.next_id());
    let earlier = *r.state_mut().known.entry(key).or_insert(next);
    if earlier != next && are_equal(&r[earlier], &instruction) {
        return earlier;
    }
    r.push(instruction)
}
