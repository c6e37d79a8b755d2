//! Gives a module's computations and instructions names that XLA accepts.

use std::borrow::Cow;

use rustc_hash::FxHashSet;

use crate::hlo::{ComputationId, HloModule, InstructionId};

/// Names for what the entry reaches. A valid name that is unique in the module is kept.
pub(super) struct UniqueNames<'a> {
    /// Callees first.
    pub(super) order: Vec<ComputationId>,
    computations: Vec<Cow<'a, str>>,
    instructions: Vec<Vec<Cow<'a, str>>>,
}

impl<'a> UniqueNames<'a> {
    pub(super) fn new(module: &'a HloModule) -> Self {
        let order = module.post_order();
        let mut computations = vec![Cow::default(); module.computations.len()];
        let mut instructions = vec![Vec::new(); module.computations.len()];
        let mut namer = Namer::new(order.iter().map(|&id| &*module[id].name));
        for &id in order.iter().rev() {
            computations[id.index()] = namer.unique(&module[id].name);
        }
        let all = order.iter().flat_map(|&id| &module[id].instructions);
        let mut namer = Namer::new(all.map(|instruction| instruction.name()));
        // The entry's parameters choose first, since arguments bind to their names.
        for &id in order.iter().rev() {
            let computation = &module[id];
            let mut names = vec![Cow::from(""); computation.len()];
            for id in
                computation.parameters.iter().copied().chain(computation.iter().map(|(id, _)| id))
            {
                if names[id.index()].is_empty() {
                    names[id.index()] = namer.unique(computation[id].name());
                }
            }
            instructions[id.index()] = names;
        }
        Self { order, computations, instructions }
    }

    pub(super) fn computation(&self, id: ComputationId) -> &str {
        &self.computations[id.index()]
    }

    pub(super) fn instruction(&self, computation: ComputationId, id: InstructionId) -> &str {
        &self.instructions[computation.index()][id.index()]
    }
}

pub(super) fn sanitized(name: &str) -> Cow<'_, str> {
    let is_allowed = |c: char| c.is_ascii_alphanumeric() || matches!(c, '_' | '.' | '-');
    let starts_well = name.starts_with(|c: char| c.is_ascii_alphabetic() || c == '_');
    if starts_well && name.chars().all(is_allowed) {
        return name.into();
    }
    let allowed = name.chars().map(|c| if is_allowed(c) { c } else { '_' });
    (!starts_well).then_some('_').into_iter().chain(allowed).collect()
}

struct Namer<'a> {
    wanted: FxHashSet<Cow<'a, str>>,
    given: FxHashSet<Cow<'a, str>>,
    last_suffix: usize,
}

impl<'a> Namer<'a> {
    fn new(names: impl Iterator<Item = &'a str>) -> Self {
        Self { wanted: names.map(sanitized).collect(), given: FxHashSet::default(), last_suffix: 0 }
    }

    fn unique(&mut self, name: &'a str) -> Cow<'a, str> {
        let name = sanitized(name);
        if self.given.insert(name.clone()) {
            return name;
        }
        loop {
            self.last_suffix += 1;
            let candidate = format!("{name}.{}", self.last_suffix);
            if !self.wanted.contains(&*candidate) {
                return candidate.into();
            }
        }
    }
}
