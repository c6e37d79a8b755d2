//! When a value can be moved rather than cloned, which lets updates happen in place.

use rustc_hash::FxHashSet;
use smallvec::SmallVec;

use crate::hlo::{Computation, Op};

/// What an instruction may do with one of its operands.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Access {
    /// Something later needs the same data.
    Clone,
    /// Nothing later needs the operand.
    Move,
    /// A `get-tuple-element` whose tuple is later needed only for other elements.
    MoveElement,
}

/// For each instruction, an [`Access`] for each operand; `None` if the instruction is dead.
pub(super) type Liveness = Vec<Option<SmallVec<[Access; 8]>>>;

pub(super) fn analyze(computation: &Computation, has_effect: impl Fn(&Op) -> bool) -> Liveness {
    let mut needed = vec![false; computation.len()];
    let mut needed_whole = needed.clone();
    let mut needed_elements = FxHashSet::default();
    needed[computation.root.index()] = true;
    needed_whole[computation.root.index()] = true;

    let mut liveness = vec![None; computation.len()];
    for (id, instruction) in computation.iter().rev() {
        if !needed[id.index()] && !has_effect(&instruction.op) {
            continue;
        }
        let mut accesses = SmallVec::new();
        for operand in instruction.operands.iter().rev().map(|operand| operand.index()) {
            let is_last_of_element = match instruction.op {
                Op::GetTupleElement(element) => needed_elements.insert((operand, element)),
                _ => false,
            };
            accesses.push(match needed[operand] {
                false => Access::Move,
                true if is_last_of_element && !needed_whole[operand] => Access::MoveElement,
                true => Access::Clone,
            });
            needed[operand] = true;
            needed_whole[operand] |= !matches!(instruction.op, Op::GetTupleElement(_));
        }
        accesses.reverse();
        liveness[id.index()] = Some(accesses);
    }
    liveness
}
