//! Unrolls short loops, and shrinks the state of the others.

use rustc_hash::FxHashMap;

use super::imports::{Import, Slots, read_all};
use super::{hoisting, rotation};
use crate::context::Thresholds;
use crate::hlo::{Computation, ComputationId, Instruction, InstructionId as Id, Op};
use crate::passes::counting::{Counting, increment, integer_constant};
use crate::passes::rewriter::Rewriter;

/// Leaves depth for the rules that simplify what is inside.
pub(super) const MAX_CONTROL_FLOW_DEPTH: u32 = 12;

/// The element of the parameter that an instruction reads, if that is what it does.
pub(in crate::passes) fn parameter_slot(callee: &Computation, id: Id) -> Option<usize> {
    match callee[id].op {
        Op::GetTupleElement(slot) if callee[id].operands[0] == callee.parameters[0] => Some(slot),
        _ => None,
    }
}

/// An element of the tuple that a body or a branch returns.
pub(super) fn result_at(callee: &Computation, index: usize) -> Id {
    callee[callee.root].operands[index]
}

pub(in crate::passes) fn passes_through(body: &Computation, slot: usize) -> bool {
    parameter_slot(body, result_at(body, slot)) == Some(slot)
}

/// Such a loop is left alone, so that whoever waits for its result waits until it is cancelled.
fn is_endless(condition: &Computation) -> bool {
    integer_constant(condition, condition.root) == Some(1)
}

/// What a loop gives back as it got it.
pub(super) fn unchanged_carry(r: &Rewriter<'_>, state: Id, slot: usize) -> Option<Id> {
    let Op::While { condition, body } = r[state].op else { return None };
    (passes_through(&r.module[body], slot) && !is_endless(&r.module[condition]))
        .then(|| r[r[state].operands[0]].operands[slot])
}

pub(super) fn simplify(r: &mut Rewriter<'_>, instruction: &Instruction) -> Option<Id> {
    let Op::While { condition, body } = instruction.op else { return None };
    if r.state().depth > MAX_CONTROL_FLOW_DEPTH || is_endless(&r.module[condition]) {
        return None;
    }
    let state = instruction.operands[0];
    let initial = r[state].operands.clone();
    let trips = trip_count(r, condition, body, &initial);
    if let Some(trips) = trips
        .filter(|&trips| is_worth_unrolling(&r.module[body], trips, &r.state().shared.thresholds))
        && r.state().shared.copying.spend(trips * r.module[body].len()).is_some()
    {
        return Some((0..trips).fold(state, |state, _| r.inline(body, &[state])));
    }

    let mut new = NewState::of(r, body, &initial);
    // Work is moved only once the body can see which of its inputs are constants and broadcasts.
    let (mut hoisted, mut rotated) = (Vec::new(), Vec::new());
    if new.imports.iter().enumerate().all(|(slot, import)| import.is_slot(slot)) {
        hoisted = hoisting::choose(r, body, trips.is_some());
        rotated = rotation::choose(r, body);
        if hoisted.is_empty() && rotated.is_empty() {
            return None;
        }
    }
    r.state().shared.copying.spend(r.module[body].len() + r.module[condition].len())?;
    let moved: Vec<Id> = rotated.iter().map(|&(id, _)| id).chain(hoisted).collect();
    for (at, value) in hoisting::compute_outside(r, body, state, &moved).into_iter().enumerate() {
        let import = match rotated.get(at) {
            Some(&(_, next)) => Import::slot(new.add_carry(value, next)),
            None => new.slots.import(r, value),
        };
        new.moved.insert(moved[at], import);
    }

    let last = new.rebuild(r, condition, body);
    let result =
        |(slot, &value): (&Option<usize>, &Id)| slot.map_or(value, |at| r.element(last, at));
    let results: Vec<Id> = new.varying.iter().zip(&initial).map(result).collect();
    Some(r.tuple(&results))
}

/// The state that a loop is about to be given, and how its old condition and body get their inputs.
#[derive(Default)]
struct NewState {
    slots: Slots,
    /// For each old slot.
    imports: Vec<Import>,
    /// For each old slot, the new one that holds its final value, unless that is the initial one.
    varying: Vec<Option<usize>>,
    /// The slots that change, each with the instruction of the old body that gives its next value.
    updates: Vec<(usize, Id)>,
    /// The instructions of the old body that it no longer computes.
    moved: FxHashMap<Id, Import>,
}

impl NewState {
    /// Has one slot for each distinct sequence of values, and none for constants.
    fn of(r: &Rewriter<'_>, body: ComputationId, initial: &[Id]) -> Self {
        let (mut new, body) = (Self::default(), &r.module[body]);
        let mut sequences = FxHashMap::default();
        for (old, &value) in initial.iter().enumerate() {
            let slot = Step::of(r, body, old, value).map(|step| {
                *sequences
                    .entry((value, step))
                    .or_insert_with(|| new.add_carry(value, result_at(body, old)))
            });
            let import = slot.map_or_else(|| new.slots.import(r, value), Import::slot);
            new.imports.push(import);
            new.varying.push(slot);
        }
        new
    }

    fn add_carry(&mut self, initial: Id, next: Id) -> usize {
        let slot = self.slots.push(initial);
        self.updates.push((slot, next));
        slot
    }

    fn rebuild(&self, r: &mut Rewriter<'_>, condition: ComputationId, body: ComputationId) -> Id {
        let state = r.tuple(&self.slots.values);
        let shape = [r[state].shape.clone()];
        let condition =
            r.computation(&r.module[condition].name.clone(), &shape, |r, parameters| {
                let old_state = read_all(r, &self.imports, parameters[0]);
                r.inline(condition, &[old_state])
            });
        let body = r.computation(&r.module[body].name.clone(), &shape, |r, parameters| {
            let old_state = read_all(r, &self.imports, parameters[0]);
            let new_ids = r.inline_except(body, &[old_state], |r, id, _| {
                self.moved.get(&id).map(|import| import.read(r, parameters[0]))
            });
            let mut next = r.elements(parameters[0]);
            self.updates.iter().for_each(|&(slot, id)| next[slot] = new_ids[id.index()]);
            r.tuple(&next)
        });
        let [shape] = shape;
        r.add(Op::While { condition, body }, &[state], shape)
    }
}

/// How a slot changes. Two slots that start alike and change alike are always equal.
#[derive(PartialEq, Eq, Hash)]
enum Step {
    Add(i128),
    Become(Id),
}

impl Step {
    /// `None` if the slot keeps its `initial` value.
    fn of(r: &Rewriter<'_>, body: &Computation, slot: usize, initial: Id) -> Option<Self> {
        let next = result_at(body, slot);
        let source = match body[next].op {
            Op::Broadcast { .. } => body[next].operands[0],
            _ => next,
        };
        let is_reset =
            r.uniform(initial).is_some_and(|value| body[source].as_constant() == Some(value));
        if is_reset || passes_through(body, slot) {
            return None;
        }
        Some(increment(body, slot).map_or(Self::Become(next), Self::Add))
    }
}

/// The number of trips of a loop that counts from one constant to another without wrapping.
fn trip_count(
    r: &Rewriter<'_>,
    condition: ComputationId,
    body: ComputationId,
    initial: &[Id],
) -> Option<usize> {
    if r.state().shared.effects.borrow()[condition.index()] {
        return None;
    }
    let (condition, body) = (&r.module[condition], &r.module[body]);
    if integer_constant(condition, condition.root) == Some(0) {
        return Some(0);
    }
    Some(Counting::of(condition, body, |slot| r.uniform_integer(initial[slot]))?.trips)
}

fn is_worth_unrolling(body: &Computation, trips: usize, thresholds: &Thresholds) -> bool {
    // Nothing fuses through these, and each copy would be compiled in full.
    let is_heavy = |instruction: &Instruction| {
        instruction.op.callees().next().is_some()
            || matches!(
                instruction.op,
                Op::Dot(_) | Op::Convolution(_) | Op::Fft { .. } | Op::CustomCall(_)
            )
    };
    trips <= 1
        || trips <= thresholds.unrolled_trips
            && trips * body.len() <= thresholds.unrolled_instructions
            && !body.instructions.iter().any(is_heavy)
}
