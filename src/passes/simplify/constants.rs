//! Recognizes constants, and folds small operations on them.

use crate::hlo::{Instruction, InstructionId as Id, Op};
use crate::interpreter::evaluate_instruction;
use crate::literal::{ArrayLiteral, Literal};
use crate::passes::positive_zeros::uniform;
use crate::passes::rewriter::Rewriter;
use crate::passes::scalar_computation::is_plain;

/// Larger arrays are computed faster by generated code than the interpreter folds them.
pub(super) const MAX_FOLDED_ELEMENTS: usize = 1024;

impl Rewriter<'_> {
    /// A literal of one element, if every element of `id` is known to be that one.
    pub(super) fn uniform(&self, id: Id) -> Option<&ArrayLiteral> {
        uniform(self.instructions(), id)
    }

    /// The value of a [uniform](Self::uniform) integer or `pred`.
    pub(super) fn uniform_integer(&self, id: Id) -> Option<i128> {
        self.uniform(id)?.integer_at(0)
    }

    /// The one element of which `id` is a broadcast.
    pub(super) fn broadcast_scalar(&self, id: Id) -> Option<Id> {
        let Op::Broadcast { dimensions } = &self[id].op else { return None };
        dimensions.is_empty().then(|| self[id].operands[0])
    }
}

pub(super) fn split_tuple(r: &mut Rewriter<'_>, literal: &Literal) -> Option<Id> {
    match literal {
        Literal::Array(_) => None,
        Literal::Token => Some(r.add(Op::AfterAll, &[], literal.shape())),
        Literal::Tuple(elements) => {
            let add =
                |element: &Literal| r.add(Op::constant(element.clone()), &[], element.shape());
            let elements: Vec<Id> = elements.iter().map(add).collect();
            Some(r.tuple(&elements))
        }
    }
}

/// A constant whose elements are all alike becomes a broadcast.
pub(super) fn splat(r: &mut Rewriter<'_>, instruction: &Instruction) -> Option<Id> {
    let literal = instruction.as_constant()?;
    (literal.shape().element_count() > 1 && literal.is_splat()).then(|| {
        let scalar =
            r.constant(ArrayLiteral::from_element(literal.element_type(), literal.bytes()));
        r.broadcast(scalar, literal.dims(), &[])
    })
}

pub(super) fn fold(r: &mut Rewriter<'_>, instruction: &Instruction) -> Option<Id> {
    let Instruction { op, operands, shape, .. } = instruction;
    let is_leaf = |id: Id| matches!(r[id].op, Op::Constant(_) | Op::Iota { .. });
    let is_known = |&id: &Id| match r[id].op {
        Op::Broadcast { .. } => is_leaf(r[id].operands[0]),
        _ => is_leaf(id),
    };
    if operands.is_empty() || !operands.iter().all(is_known) {
        return None;
    }
    if let (Op::Reshape, Some(literal)) = (op, r[operands[0]].as_constant()) {
        let dims = instruction.array().dims();
        return Some(r.constant(literal.clone().reinterpreted(literal.element_type(), dims)));
    }
    if matches!(op, Op::Broadcast { .. } | Op::Bitcast | Op::Sort { .. })
        || !op.callees().all(|callee| is_plain(&r.module[callee]))
    {
        return None;
    }
    // Reading a few elements of a stored array costs little, however large it is.
    let is_read_in_part = |position: usize, id: Id| {
        matches!(op, Op::Slice(_) | Op::Gather(_)) && position == 0 && r[id].as_constant().is_some()
    };
    let read =
        operands.iter().enumerate().filter(|&(position, &id)| !is_read_in_part(position, id));
    let mut work = 0;
    for array in read.map(|(_, &id)| r[id].array()).chain(shape.leaves()) {
        work += Some(array.element_count()).filter(|&count| count <= MAX_FOLDED_ELEMENTS)?;
    }
    // Scalars are free, since every instruction is allowed a constant amount of work.
    r.state().shared.folding.spend(if work > 4 { work } else { 0 })?;

    let arguments = operands.iter().map(|&id| value_of(r, id)).collect::<Option<Vec<_>>>()?;
    let result = evaluate_instruction(&r.module.computations, op, shape, arguments).ok()?;
    Some(r.add(Op::constant(result), &[], shape.clone()))
}

fn value_of(r: &Rewriter<'_>, id: Id) -> Option<Literal> {
    if let Op::Constant(literal) = &r[id].op {
        return Some(Literal::clone(literal));
    }
    let arguments = r[id].operands.iter().map(|&id| value_of(r, id)).collect::<Option<Vec<_>>>()?;
    evaluate_instruction(&r.module.computations, &r[id].op, &r[id].shape, arguments).ok()
}
