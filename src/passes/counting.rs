//! Recognizes the counters of loops.

use super::simplify::{parameter_slot, type_range};
use crate::hlo::{BinaryOp, Computation, Direction, Instruction, InstructionId, Op};
use crate::shape::ElementType;

/// The counter of a loop that goes from one constant to another, as a `scan` or a `fori_loop` does. It never wraps.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Counting {
    /// Its position in the loop's state.
    pub(crate) slot: usize,
    pub(crate) start: i128,
    pub(crate) step: i128,
    pub(crate) trips: usize,
}

impl Counting {
    /// `initial` gives the value that a slot has before the loop, if that is a known integer.
    pub(crate) fn of(
        condition: &Computation,
        body: &Computation,
        initial: impl FnOnce(usize) -> Option<i128>,
    ) -> Option<Self> {
        let test = &condition[condition.root];
        let Op::Compare { direction, .. } = test.op else { return None };
        let slot = parameter_slot(condition, test.operands[0])?;
        let ty = condition[test.operands[0]].array().element_type();
        let (start, step) = (initial(slot)?, increment(body, slot)?);
        let bound = integer_constant(condition, test.operands[1]).filter(|_| ty.is_integer())?;
        let (distance, speed) = match direction {
            Direction::Lt => (bound - start, step),
            Direction::Le => (bound - start + 1, step),
            Direction::Gt => (start - bound, -step),
            Direction::Ge => (start - bound + 1, -step),
            Direction::Eq | Direction::Ne => return None,
        };
        let trips = match distance <= 0 {
            true => 0,
            false => (speed > 0).then(|| (distance + speed - 1) / speed)?,
        };
        let (least, greatest) = type_range(ty);
        let counting = Self { slot, start, step, trips: usize::try_from(trips).ok()? };
        (least..=greatest).contains(&(start + trips * step)).then_some(counting)
    }
}

/// How far a counter can have gone in the body of its loop. It moves only that way, and never wraps.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Limit {
    AtMost(i32),
    AtLeast(i32),
}

/// The slots that a condition such as `i < 100 && error > tolerance` limits.
pub(crate) fn counter_limits(condition: &Computation, body: &Computation) -> Vec<(usize, Limit)> {
    let mut is_required = vec![false; condition.len()];
    is_required[condition.root.index()] = true;
    let mut limits = Vec::new();
    for (index, test) in condition.instructions.iter().enumerate().rev() {
        if !is_required[index] {
            continue;
        }
        match test.op {
            Op::Binary(BinaryOp::And) => {
                test.operands.iter().for_each(|operand| is_required[operand.index()] = true);
            }
            _ => limits.extend(limit_of_test(condition, body, test)),
        }
    }
    limits
}

fn limit_of_test(
    condition: &Computation,
    body: &Computation,
    test: &Instruction,
) -> Option<(usize, Limit)> {
    let Op::Compare { direction, .. } = test.op else { return None };
    let slot = parameter_slot(condition, test.operands[0])?;
    let (step, bound) = (increment(body, slot)?, integer_constant(condition, test.operands[1])?);
    let (last, limit): (_, fn(i32) -> Limit) = match direction {
        Direction::Lt if step > 0 => (bound - 1, Limit::AtMost),
        Direction::Le if step > 0 => (bound, Limit::AtMost),
        Direction::Gt if step < 0 => (bound + 1, Limit::AtLeast),
        Direction::Ge if step < 0 => (bound, Limit::AtLeast),
        _ => return None,
    };
    let ty = condition[test.operands[0]].array().element_type();
    let is_signed_word = matches!(ty, ElementType::S32 | ElementType::S64);
    let may_wrap = i32::try_from(last + step).is_err();
    (is_signed_word && !may_wrap).then_some((slot, limit(i32::try_from(last).ok()?)))
}

pub(super) fn integer_constant(computation: &Computation, id: InstructionId) -> Option<i128> {
    computation[id].as_constant().filter(|value| value.dims().is_empty())?.integer_at(0)
}

/// The constant that each trip adds to a slot.
pub(super) fn increment(body: &Computation, slot: usize) -> Option<i128> {
    let root = &body[body.root];
    let next = &body[*root.operands.get(slot).filter(|_| root.op == Op::Tuple)?];
    let (Op::Binary(BinaryOp::Add), &[counter, step]) = (&next.op, &next.operands[..]) else {
        return None;
    };
    integer_constant(body, step).filter(|_| parameter_slot(body, counter) == Some(slot))
}
