//! Resolves conditionals, and simplifies what goes in and out of those that stay.

use super::imports::{Import, Slots, read_all};
use super::loops::{MAX_CONTROL_FLOW_DEPTH, parameter_slot, result_at};
use super::sparse_results;
use crate::hlo::{ComputationId, Direction, Instruction, InstructionId as Id, Op};
use crate::passes::rewriter::Rewriter;
use crate::shape::{ElementType, Shape};

pub(super) fn simplify(r: &mut Rewriter<'_>, instruction: &Instruction) -> Option<Id> {
    let Op::Conditional { branches } = &instruction.op else { return None };
    let (&selector, arguments) = instruction.operands.split_first()?;
    if r.state().depth > MAX_CONTROL_FLOW_DEPTH {
        return None;
    }
    if let Some(value) = r.uniform_integer(selector) {
        let index = if r.element_type(selector) == ElementType::Pred { 1 - value } else { value };
        let taken = usize::try_from(index).unwrap_or(usize::MAX).min(branches.len() - 1);
        r.state().shared.copying.spend(r.module[branches[taken]].len())?;
        return Some(r.inline(branches[taken], &[arguments[taken]]));
    }
    if r.state().speculates && can_speculate(r, branches) {
        return Some(speculate(r, selector, branches, arguments));
    }

    let (mut new_branches, mut operands) = (branches.clone(), instruction.operands.clone());
    for (branch, argument) in new_branches.iter_mut().zip(&mut operands[1..]) {
        let mut slots = Slots::default();
        let imports: Vec<Import> =
            r[*argument].operands.iter().map(|&value| slots.import(r, value)).collect();
        if imports.iter().enumerate().all(|(slot, import)| import.is_slot(slot))
            || r.state().shared.copying.spend(r.module[*branch].len()).is_none()
        {
            continue;
        }
        *argument = r.tuple(&slots.values);
        let (name, shape) = (r.module[*branch].name.clone(), r[*argument].shape.clone());
        *branch = r.computation(&name, &[shape], |r, parameters| {
            let old_parameter = read_all(r, &imports, parameters[0]);
            r.inline(*branch, &[old_parameter])
        });
    }
    if new_branches == *branches {
        return sparse_results::lift(r, instruction);
    }
    Some(r.add(Op::Conditional { branches: new_branches }, &operands, instruction.shape.clone()))
}

/// A result that every branch passes through from the same value.
pub(super) fn common_result(r: &Rewriter<'_>, conditional: Id, index: usize) -> Option<Id> {
    let Op::Conditional { branches } = &r[conditional].op else { return None };
    let passed = |(&branch, &argument): (&ComputationId, &Id)| {
        let branch = &r.module[branch];
        Some(r[argument].operands[parameter_slot(branch, result_at(branch, index))?])
    };
    let mut values = branches.iter().zip(&r[conditional].operands[1..]).map(passed);
    let first = values.next()??;
    values.all(|value| value == Some(first)).then_some(first)
}

/// Whether running a branch that is not taken would do no harm.
fn can_speculate(r: &Rewriter<'_>, branches: &[ComputationId]) -> bool {
    let mut pending = branches.to_vec();
    while let Some(id) = pending.pop() {
        if r.state().shared.copying.spend(r.module[id].len()).is_none() {
            return false;
        }
        for instruction in &r.module[id].instructions {
            if matches!(instruction.op, Op::While { .. } | Op::CustomCall(_))
                || instruction.op.has_side_effect()
                || instruction.shape == Shape::Token
            {
                return false;
            }
            pending.extend(instruction.op.callees());
        }
    }
    true
}

fn speculate(
    r: &mut Rewriter<'_>,
    selector: Id,
    branches: &[ComputationId],
    arguments: &[Id],
) -> Id {
    let last = branches.len() - 1;
    let fallback = r.inline(branches[last], &[arguments[last]]);
    let mut results = r.elements(fallback);
    for index in 0..last {
        let is_taken = match r.element_type(selector) {
            ElementType::Pred => selector,
            _ => r.compare_with(Direction::Eq, selector, index as f64),
        };
        let outcome = r.inline(branches[index], &[arguments[index]]);
        for (result, value) in results.iter_mut().zip(r.elements(outcome)) {
            *result = r.select(is_taken, value, *result);
        }
    }
    r.tuple(&results)
}
