//! How a loop or a branch gets values from its caller: constants and broadcasts are made again
//! inside, where they can be folded and fused, and anything else is passed once.

use rustc_hash::FxHashMap;

use crate::hlo::{Instruction, InstructionId as Id, Op};
use crate::passes::rewriter::Rewriter;

/// The recipe for one value inside the callee.
pub(super) struct Import {
    source: Source,
    broadcast: Option<Box<Instruction>>,
}

enum Source {
    Slot(usize),
    Constant(Box<Instruction>),
}

impl Import {
    pub(super) fn slot(slot: usize) -> Self {
        Self { source: Source::Slot(slot), broadcast: None }
    }

    /// Whether this just reads element `slot` of the parameter.
    pub(super) fn is_slot(&self, slot: usize) -> bool {
        matches!(self.source, Source::Slot(own) if own == slot) && self.broadcast.is_none()
    }

    pub(super) fn read(&self, r: &mut Rewriter<'_>, parameter: Id) -> Id {
        let source = match &self.source {
            Source::Slot(slot) => r.element(parameter, *slot),
            Source::Constant(constant) => r.add_like(constant, &[]),
        };
        self.broadcast.as_ref().map_or(source, |broadcast| r.add_like(broadcast, &[source]))
    }
}

/// The tuple that a callee's old parameter stood for.
pub(super) fn read_all(r: &mut Rewriter<'_>, imports: &[Import], parameter: Id) -> Id {
    let values: Vec<Id> = imports.iter().map(|import| import.read(r, parameter)).collect();
    r.tuple(&values)
}

/// The elements of a callee's new parameter.
#[derive(Default)]
pub(super) struct Slots {
    /// The caller's value for each.
    pub(super) values: Vec<Id>,
    imported: FxHashMap<Id, usize>,
}

impl Slots {
    /// Adds a slot that nothing else shares.
    pub(super) fn push(&mut self, value: Id) -> usize {
        self.values.push(value);
        self.values.len() - 1
    }

    pub(super) fn import(&mut self, r: &Rewriter<'_>, value: Id) -> Import {
        let (value, broadcast) = match r[value].op {
            Op::Broadcast { .. } => (r[value].operands[0], Some(Box::new(r[value].clone()))),
            _ => (value, None),
        };
        if matches!(r[value].op, Op::Constant(_) | Op::Iota { .. }) {
            return Import { source: Source::Constant(Box::new(r[value].clone())), broadcast };
        }
        let slot = *self.imported.entry(value).or_insert(self.values.len());
        if slot == self.values.len() {
            self.values.push(value);
        }
        Import { source: Source::Slot(slot), broadcast }
    }
}
