//! Removes instructions that nothing needs, and computations that nothing calls.

use std::mem;

use super::PassOptions;
use crate::error::Result;
use crate::hlo::{Computation, ComputationId, HloModule, InstructionId, Op};

/// Leaves each computation after those that it calls.
pub(super) fn run(module: &mut HloModule, _: &PassOptions<'_>) -> Result<bool> {
    let effects = module.side_effects();
    let mut changed = false;
    for id in module.post_order() {
        changed |= remove_instructions(&mut module[id], &effects);
    }
    Ok(remove_computations(module) || changed)
}

/// `effects` is the module's [`HloModule::side_effects`].
pub(super) fn remove_instructions(computation: &mut Computation, effects: &[bool]) -> bool {
    let mut live = vec![false; computation.len()];
    live[computation.root.index()] = true;
    for (id, instruction) in computation.iter().rev() {
        let op = &instruction.op;
        if live[id.index()]
            || matches!(op, Op::Parameter(_))
            || op.has_side_effect()
            || op.callees().any(|callee| effects[callee.index()])
        {
            live[id.index()] = true;
            instruction.operands.iter().for_each(|operand| live[operand.index()] = true);
        }
    }
    if !live.contains(&false) {
        return false;
    }
    let mut new_ids: Vec<InstructionId> = Vec::with_capacity(live.len());
    let mut kept = 0;
    computation.instructions.retain_mut(|instruction| {
        let is_live = live[new_ids.len()];
        new_ids.push(InstructionId::new(kept));
        if is_live {
            instruction.operands.iter_mut().for_each(|operand| *operand = new_ids[operand.index()]);
            kept += 1;
        }
        is_live
    });
    for id in computation.parameters.iter_mut().chain([&mut computation.root]) {
        *id = new_ids[id.index()];
    }
    true
}

fn remove_computations(module: &mut HloModule) -> bool {
    let order = module.post_order();
    let count = module.computations.len();
    if order.iter().map(|id| id.index()).eq(0..count) {
        return false;
    }
    let mut new_ids = vec![module.entry; count];
    let mut old: Vec<_> = mem::take(&mut module.computations).into_iter().map(Some).collect();
    for id in &order {
        let mut computation = old[id.index()].take().expect("the order has no repeats");
        for instruction in &mut computation.instructions {
            instruction.op.callees_mut().for_each(|callee| *callee = new_ids[callee.index()]);
        }
        new_ids[id.index()] = module.add_computation(computation);
    }
    module.entry = ComputationId::new(order.len() - 1);
    order.len() < count
}
