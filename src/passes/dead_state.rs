//! Drops what loops carry, and what branches take and give, if no result or effect depends on it.

use std::mem;

use super::PassOptions;
use super::rewriter::Rewriter;
use crate::error::Result;
use crate::hlo::{ComputationId, HloModule, InstructionId as Id, Op, Operands};
use crate::shape::Shape;

/// Control flow must be in the form that `flat_state` gives it.
pub(super) fn run(module: &mut HloModule, _: &PassOptions<'_>) -> Result<bool> {
    let order = module.post_order();
    let mut callers = vec![None; module.computations.len()];
    for &id in &order {
        for (position, instruction) in module[id].iter().filter(|(_, i)| i.op.is_control_flow()) {
            for (number, callee) in instruction.op.callees().enumerate() {
                let operand =
                    if matches!(instruction.op, Op::While { .. }) { 0 } else { 1 + number };
                let argument = instruction.operands[operand];
                callers[callee.index()] = Some(Caller { computation: id, position, argument });
            }
        }
    }
    if callers.iter().all(Option::is_none) {
        return Ok(false);
    }
    let uses = Uses::find(module, &order, callers);
    let has_dead_slot = |id: ComputationId| {
        uses.takes[id.index()].contains(&false) || uses.gives[id.index()].contains(&false)
    };
    let mut is_affected = vec![false; module.computations.len()];
    for &id in &order {
        if let Some(caller) = uses.callers[id.index()].filter(|_| has_dead_slot(id)) {
            (is_affected[caller.computation.index()], is_affected[id.index()]) = (true, true);
        }
    }
    for id in order.into_iter().filter(|id| is_affected[id.index()] && uses.is_entered[id.index()])
    {
        uses.rebuild(module, id);
    }
    Ok(is_affected.contains(&true))
}

/// The loop or conditional that owns a computation, and the tuple that it passes.
#[derive(Clone, Copy)]
struct Caller {
    computation: ComputationId,
    position: Id,
    argument: Id,
}

#[derive(Clone, Copy)]
enum Use {
    Instruction(ComputationId, Id),
    /// An element of the parameter of a condition, a body or a branch.
    Taken(ComputationId, usize),
    /// An element of the result of a body or a branch.
    Given(ComputationId, usize),
}

/// What is needed, by computation.
struct Uses {
    callers: Vec<Option<Caller>>,
    is_entered: Vec<bool>,
    live: Vec<Vec<bool>>,
    takes: Vec<Vec<bool>>,
    gives: Vec<Vec<bool>>,
}

impl Uses {
    fn find(module: &HloModule, order: &[ComputationId], callers: Vec<Option<Caller>>) -> Self {
        let count = module.computations.len();
        let (live, takes, gives) =
            (vec![Vec::new(); count], vec![Vec::new(); count], vec![Vec::new(); count]);
        let mut uses = Self { callers, is_entered: vec![false; count], live, takes, gives };
        let effects = module.side_effects();
        let mut pending = Vec::new();
        for &id in order {
            let slots = |shape: &Shape| vec![false; shape.as_tuple().map_or(0, <[Shape]>::len)];
            let computation = &module[id];
            uses.live[id.index()] = vec![false; computation.len()];
            if uses.callers[id.index()].is_some() {
                uses.takes[id.index()] = slots(&computation[computation.parameters[0]].shape);
                uses.gives[id.index()] = slots(computation.result_shape());
            } else {
                uses.enter(module, id, &effects, &mut pending);
            }
        }
        while let Some(next) = pending.pop() {
            let flag = match next {
                Use::Instruction(id, position) => &mut uses.live[id.index()][position.index()],
                Use::Taken(id, slot) => &mut uses.takes[id.index()][slot],
                Use::Given(id, slot) => &mut uses.gives[id.index()][slot],
            };
            if !mem::replace(flag, true) {
                uses.follow(module, next, &effects, &mut pending);
            }
        }
        uses
    }

    fn enter(
        &mut self,
        module: &HloModule,
        id: ComputationId,
        effects: &[bool],
        pending: &mut Vec<Use>,
    ) {
        self.is_entered[id.index()] = true;
        if !self.gives_slots(module, id) {
            pending.push(Use::Instruction(id, module[id].root));
        }
        for (position, instruction) in module[id].iter() {
            let op = &instruction.op;
            if matches!(op, Op::Parameter(_))
                || op.has_side_effect()
                || op.callees().any(|callee| effects[callee.index()])
            {
                pending.push(Use::Instruction(id, position));
            }
        }
    }

    fn gives_slots(&self, module: &HloModule, id: ComputationId) -> bool {
        self.callers[id.index()].is_some() && module[id].result_shape().as_tuple().is_some()
    }

    fn follow(&mut self, module: &HloModule, used: Use, effects: &[bool], pending: &mut Vec<Use>) {
        match used {
            Use::Instruction(id, position) => {
                let instruction = &module[id][position];
                let mut operands = &instruction.operands[..];
                if instruction.op.is_control_flow() {
                    instruction
                        .op
                        .callees()
                        .for_each(|callee| self.enter(module, callee, effects, pending));
                    operands =
                        &operands[..usize::from(matches!(instruction.op, Op::Conditional { .. }))];
                } else if let Op::GetTupleElement(slot) = instruction.op {
                    match &module[id][operands[0]].op {
                        Op::Parameter(_) if self.callers[id.index()].is_some() => {
                            pending.push(Use::Taken(id, slot))
                        }
                        Op::While { body, .. } => pending.push(Use::Taken(*body, slot)),
                        Op::Conditional { branches } => {
                            pending.extend(branches.iter().map(|&branch| Use::Given(branch, slot)));
                        }
                        _ => {}
                    }
                }
                pending.extend(operands.iter().map(|&operand| Use::Instruction(id, operand)));
            }
            Use::Given(id, slot) => {
                pending.push(Use::Instruction(id, module[id][module[id].root].operands[slot]));
            }
            Use::Taken(id, slot) => {
                let Caller { computation, position, argument } =
                    self.callers[id.index()].expect("only callees take slots");
                let caller = &module[computation];
                if let Op::While { condition, body } = caller[position].op {
                    pending.extend([
                        Use::Taken(condition, slot),
                        Use::Taken(body, slot),
                        Use::Given(body, slot),
                    ]);
                }
                pending.push(Use::Instruction(computation, caller[argument].operands[slot]));
            }
        }
    }

    /// Keeps only the live instructions and slots.
    fn rebuild(&self, module: &mut HloModule, id: ComputationId) {
        let gives_slots = self.gives_slots(module, id);
        let mut r = Rewriter::replacing(module, id, None);
        let (old, root) = (mem::take(&mut r.module[id].instructions), r.module[id].root);
        let mut new_ids = vec![root; old.len()];
        // The new number of each slot of a tuple that has lost some.
        let mut renumbered: Vec<Vec<usize>> = vec![Vec::new(); old.len()];
        let kept_tuple = |r: &mut Rewriter<'_>, new_ids: &[Id], tuple: Id, slots: &[bool]| {
            let kept =
                old[tuple.index()].operands.iter().zip(slots).filter(|&(_, &is_live)| is_live);
            r.tuple(&kept.map(|(value, _)| new_ids[value.index()]).collect::<Operands>())
        };
        for index in (0..old.len()).filter(|&index| self.live[id.index()][index]) {
            let mut instruction = old[index].clone();
            let (callees, slots): (Vec<_>, _) = match &mut instruction.op {
                Op::Parameter(_) if self.callers[id.index()].is_some() => {
                    (Vec::new(), Some(&self.takes[id.index()]))
                }
                Op::While { body, .. } => (vec![*body], Some(&self.gives[body.index()])),
                Op::Conditional { branches } => {
                    (branches.clone(), Some(&self.gives[branches[0].index()]))
                }
                Op::GetTupleElement(slot) => {
                    *slot = *renumbered[instruction.operands[0].index()].get(*slot).unwrap_or(slot);
                    (Vec::new(), None)
                }
                _ => (Vec::new(), None),
            };
            let plain = instruction.operands.len() - callees.len();
            let (operands, arguments) = instruction.operands.split_at_mut(plain);
            operands.iter_mut().for_each(|operand| *operand = new_ids[operand.index()]);
            for (argument, callee) in arguments.iter_mut().zip(callees) {
                *argument = kept_tuple(&mut r, &new_ids, *argument, &self.takes[callee.index()]);
            }
            if let (Some(slots), Some(shapes)) = (slots, instruction.shape.as_tuple()) {
                let mut kept = Vec::new();
                for (shape, &is_live) in shapes.iter().zip(slots) {
                    renumbered[index].push(kept.len());
                    kept.extend(is_live.then(|| shape.clone()));
                }
                instruction.shape = Shape::tuple(kept);
            }
            new_ids[index] = r.push(instruction);
        }
        let root = match gives_slots {
            true => kept_tuple(&mut r, &new_ids, root, &self.gives[id.index()]),
            false => new_ids[root.index()],
        };
        r.replace(id, root);
    }
}
