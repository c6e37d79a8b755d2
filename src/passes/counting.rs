//! Recognizes a loop that counts from one constant to another, as a `scan` or a `fori_loop` does.

use super::simplify::{parameter_slot, type_range};
use crate::hlo::{BinaryOp, Computation, Direction, InstructionId, Op};

/// The counter of such a loop. It never wraps.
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
