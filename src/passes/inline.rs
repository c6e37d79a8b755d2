//! Inlines calls and fusions, and gives each `while` and `conditional` computations of its own.

use std::sync::Arc;

use super::PassOptions;
use crate::error::{Error, Result};
use crate::hlo::{
    Computation, ComputationId, HloModule, Instruction, InstructionId, Op, Operands, Origin,
};

/// Nested calls can make a short module exponentially large.
const MAX_INSTRUCTIONS: usize = 3_000_000;

pub(super) fn run(module: &mut HloModule, _: &PassOptions<'_>) -> Result<bool> {
    let order = module.post_order();
    if is_flat(module, &order) {
        return Ok(false);
    }
    let size = expanded_size(module, &order);
    let original: usize = order.iter().map(|&id| module[id].len()).sum();
    if size > MAX_INSTRUCTIONS.max(original) {
        return Err(Error::resource_exhausted(format!(
            "with its calls inlined, the module would have more than {MAX_INSTRUCTIONS} \
             instructions; use a loop for what is repeated"
        )));
    }

    let shared = vec![None; module.computations.len()];
    let mut inliner = Inliner { module, sources: vec![(module.entry, None)], shared };
    let mut computations = Vec::new();
    while let Some((source, site)) = inliner.sources.get(computations.len()).cloned() {
        computations.push(inliner.expand(source, site));
    }
    module.computations = computations;
    module.entry = ComputationId::new(0);
    Ok(true)
}

fn inlined_callee(op: &Op) -> Option<ComputationId> {
    match *op {
        Op::Call { computation } | Op::Fusion { computation, .. } => Some(computation),
        _ => None,
    }
}

fn operations<'a>(module: &'a HloModule, ids: &'a [ComputationId]) -> impl Iterator<Item = &'a Op> {
    ids.iter().flat_map(|&id| &module[id].instructions).map(|instruction| &instruction.op)
}

fn is_flat(module: &HloModule, order: &[ComputationId]) -> bool {
    let mut callers = vec![0usize; module.computations.len()];
    let mut owned = Vec::new();
    for op in operations(module, order) {
        if inlined_callee(op).is_some() {
            return false;
        }
        op.callees().for_each(|callee| callers[callee.index()] += 1);
        if op.is_control_flow() {
            owned.extend(op.callees());
        }
    }
    owned.iter().all(|callee| callers[callee.index()] == 1)
}

/// Counts calls and parameters too, so that it bounds the time as well as the memory.
fn expanded_size(module: &HloModule, order: &[ComputationId]) -> usize {
    let mut sizes = vec![0usize; module.computations.len()];
    let mut stands_alone = vec![false; module.computations.len()];
    stands_alone[module.entry.index()] = true;
    for &id in order {
        let mut size = module[id].len();
        for op in operations(module, &[id]) {
            for callee in op.callees() {
                if op.is_control_flow() || inlined_callee(op).is_some() {
                    size = size.saturating_add(sizes[callee.index()]);
                } else {
                    stands_alone[callee.index()] = true;
                }
            }
        }
        sizes[id.index()] = size;
    }
    let counted = sizes.into_iter().zip(stands_alone).filter(|&(_, alone)| alone);
    counted.fold(0, |total, (size, _)| total.saturating_add(size))
}

struct Inliner<'a> {
    module: &'a HloModule,
    /// The old computation that each new one is a copy of, and the loop or conditional that runs it.
    sources: Vec<(ComputationId, Option<Arc<Origin>>)>,
    /// The one copy of each old reducer or comparator.
    shared: Vec<Option<ComputationId>>,
}

/// A call that is being expanded.
struct Frame<'a> {
    callee: &'a Computation,
    /// `None` where parameters stay.
    arguments: Option<Operands>,
    /// Of the instruction that calls it.
    site: Option<Arc<Origin>>,
    new_ids: Vec<InstructionId>,
}

impl<'a> Frame<'a> {
    fn new(
        callee: &'a Computation,
        arguments: Option<Operands>,
        site: Option<Arc<Origin>>,
    ) -> Self {
        Self { callee, arguments, site, new_ids: Vec::with_capacity(callee.len()) }
    }
}

impl Inliner<'_> {
    /// Works from the caller down, so that a deep chain of calls is copied once.
    fn expand(&mut self, source: ComputationId, site: Option<Arc<Origin>>) -> Computation {
        let module = self.module;
        let mut instructions: Vec<Instruction> = Vec::with_capacity(module[source].len());
        let mut frame = Frame::new(&module[source], None, site);
        let mut callers = Vec::new();
        loop {
            let Some(old) = frame.callee.instructions.get(frame.new_ids.len()) else {
                let result = frame.new_ids[frame.callee.root.index()];
                let Some(caller) = callers.pop() else {
                    return Computation::new(module[source].name.clone(), instructions, result);
                };
                frame = caller;
                frame.new_ids.push(result);
                continue;
            };
            let operands: Operands =
                old.operands.iter().map(|operand| frame.new_ids[operand.index()]).collect();
            let origin = || old.origin.clone().called_from(frame.site.as_deref());
            if let Some(callee) = inlined_callee(&old.op) {
                let inner = Frame::new(&module[callee], Some(operands), Some(origin()));
                callers.push(std::mem::replace(&mut frame, inner));
            } else if let (Op::Parameter(number), Some(arguments)) = (&old.op, &frame.arguments) {
                frame.new_ids.push(arguments[*number]);
            } else {
                let (shape, origin) = (old.shape.clone(), origin());
                frame.new_ids.push(InstructionId::new(instructions.len()));
                let op = self.copy(&old.op, &origin);
                instructions.push(Instruction { op, operands, shape, origin });
            }
        }
    }

    fn copy(&mut self, op: &Op, origin: &Arc<Origin>) -> Op {
        let mut copy = op.clone();
        for callee in copy.callees_mut() {
            let fresh = ComputationId::new(self.sources.len());
            let new = match op.is_control_flow() {
                true => fresh,
                false => *self.shared[callee.index()].get_or_insert(fresh),
            };
            if new == fresh {
                self.sources.push((*callee, op.is_control_flow().then(|| origin.clone())));
            }
            *callee = new;
        }
        copy
    }
}
