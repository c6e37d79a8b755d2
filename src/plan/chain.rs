//! Joins the small steps of a loop's body into chains.
//!
//! A chain is one vector function with no loop in it. Each row of a small matrix is a vector there,
//! and goes from one stage to the next in a register.

use rustc_hash::FxHashSet;

use super::kernel::{Index, Kernel, Nest, Operation, Reading, Source, UNROLLED_POINTS};
use super::steps::{Pipeline, Place, Stage, Step, ValueId, Values, read_counts};
use crate::passes::cost::{CHAINED_ROW, SHORT_REDUCTION};

/// How many steps after its first a chain may reach.
const REACH: usize = 64;

/// The most work of one stage and of a chain, all of which becomes straight code.
const STAGE_WORK: usize = 2048;
const CHAIN_WORK: usize = 6144;

/// Fewer points are as quick in scalars.
const LEAST_POINTS: usize = 4;

/// Instructions that a call takes, with the registers that it makes the caller save.
const CALL_COST: usize = 48;

pub(super) fn form_chains(steps: &mut [Step], values: &mut Values) {
    let reads = read_counts(steps, values);
    for step in steps {
        form_inside(step, false, values, &reads);
    }
}

fn form_inside(step: &mut Step, repeats: bool, values: &mut Values, reads: &[usize]) {
    let repeats = repeats || matches!(step, Step::Loop(_));
    let mut scalars = FxHashSet::default();
    step.for_each_write(|id| scalars.extend([id]));
    for block in step.blocks_mut() {
        block.iter_mut().for_each(|inner| form_inside(inner, repeats, values, reads));
        if repeats {
            Former { values, reads, scalars: scalars.clone() }.form(block);
        }
    }
}

/// Where a step goes, relative to a chain that starts before it.
#[derive(Clone, Copy, PartialEq)]
enum Role {
    Before,
    Stage,
    After,
}

struct Former<'v> {
    values: &'v mut Values,
    reads: &'v [usize],
    /// What scalar code has just written. A vector load of it would wait for those stores.
    scalars: FxHashSet<ValueId>,
}

impl Former<'_> {
    fn form(&mut self, steps: &mut Vec<Step>) {
        let mut pending = std::collections::VecDeque::from(std::mem::take(steps));
        while !pending.is_empty() {
            let roles = self.roles(pending.iter().take(REACH));
            let (mut stages, mut later) = (Vec::new(), Vec::new());
            for (role, step) in roles.iter().zip(pending.drain(..roles.len())) {
                match role {
                    Role::Before => self.keep(step, steps),
                    Role::Stage => stages.push(self.stage(step)),
                    Role::After => later.push(step),
                }
            }
            later.into_iter().rev().for_each(|step| pending.push_front(step));
            if !stages.is_empty() {
                let chain = Pipeline { rows: None, has_independent_rows: true, stages };
                steps.push(Step::Pipeline(chain));
            }
        }
    }

    fn keep(&mut self, step: Step, steps: &mut Vec<Step>) {
        step.for_each_write(|id| {
            if matches!(step, Step::Scalar(_)) || self.values[id].is_in_registers() {
                self.scalars.insert(id);
            }
        });
        steps.push(step);
    }

    /// The roles of some first steps, which start a chain if one is worth it.
    fn roles<'s>(&self, steps: impl Iterator<Item = &'s Step> + Clone) -> Vec<Role> {
        let mut roles = Vec::new();
        let (mut chained, mut ahead, mut deferred) =
            (FxHashSet::default(), FxHashSet::default(), FxHashSet::default());
        let mut work = 0;
        for step in steps.clone() {
            let is_scalar = |id: ValueId| ahead.contains(&id) || self.scalars.contains(&id);
            let own_work = stage_work(step, is_scalar).filter(|own| work + own <= CHAIN_WORK);
            let role = match own_work {
                None if roles.is_empty() || !self.can_move(step) => break,
                _ if self.reads_any(step, &deferred) => Role::After,
                Some(_) => Role::Stage,
                None if self.reads_any(step, &chained) => Role::After,
                None => Role::Before,
            };
            work += own_work.filter(|_| role == Role::Stage).unwrap_or(0);
            let written = match role {
                Role::Before => &mut ahead,
                Role::Stage => &mut chained,
                Role::After => &mut deferred,
            };
            step.for_each_write(|id| written.extend(self.names(id)));
            roles.push(role);
        }
        self.drop_idle_stages(&Vec::from_iter(steps.clone().take(roles.len())), &mut roles);
        let stages = steps.zip(&roles).filter(|(_, role)| **role == Role::Stage);
        let stages: Vec<_> = stages.map(|(step, _)| step).collect();
        if stages.len() > 1 && self.pays(&stages) { roles } else { vec![Role::Before] }
    }

    /// A value, and its home.
    fn names(&self, id: ValueId) -> impl Iterator<Item = ValueId> {
        std::iter::once(id).chain(self.values.memory_of(id))
    }

    fn reads_any(&self, step: &Step, ids: &FxHashSet<ValueId>) -> bool {
        let mut found = false;
        step.for_each_read(|id| found |= ids.contains(&id));
        found
    }

    /// Whether a step overwrites nothing that another reads.
    fn can_move(&self, step: &Step) -> bool {
        match step {
            Step::Scalar(stage) if stage.updates_in_place => {
                stage.outputs.iter().all(|&id| self.values[id].is_in_registers())
            }
            Step::Copy { to, .. } => self.values[*to].is_in_registers(),
            Step::Scalar(_) => true,
            _ => false,
        }
    }

    /// Scalar code moves elements for nothing, so a stage must compute, or feed another.
    fn drop_idle_stages(&self, steps: &[&Step], roles: &mut [Role]) {
        let mut needed = FxHashSet::default();
        for (step, role) in steps.iter().zip(roles).rev().filter(|(_, role)| **role == Role::Stage)
        {
            let mut is_useful = !matches!(step, Step::Scalar(stage) if stage.kernel.cost().0 == 0);
            step.for_each_write(|id| is_useful |= self.names(id).any(|id| needed.contains(&id)));
            match is_useful {
                true => step.for_each_read(|id| needed.extend([id])),
                false => *role = Role::After,
            }
        }
    }

    /// Weighs the scalar instructions and the calls that go against the elements that must now
    /// pass through memory.
    fn pays(&self, stages: &[&Step]) -> bool {
        let (mut saved, mut spent) = (0, CALL_COST);
        let (mut inputs, mut outputs) = (Vec::new(), Vec::new());
        for step in stages {
            let Step::Scalar(stage) = step else {
                saved += CALL_COST;
                continue;
            };
            saved += stage.kernel.cost().0;
            inputs.extend(stage.reads());
            outputs.extend(&stage.outputs);
        }
        let is_register =
            |id: &&ValueId| self.values[**id].place == Place::Registers { home: None };
        for id in FxHashSet::from_iter(inputs.iter().chain(&outputs).filter(is_register)) {
            let reads_inside = inputs.iter().filter(|&input| input == id).count();
            let crosses = match outputs.contains(id) {
                true => reads_inside < self.reads[id.index()],
                false => self.scalars.contains(id) || self.values[*id].elements == 1,
            };
            spent += usize::from(crosses) * (self.values[*id].elements + 2);
        }
        saved > spent
    }

    fn stage(&mut self, step: Step) -> Stage {
        let Stage { mut kernel, mut inputs, mut outputs, updates_in_place } = match step {
            Step::Pipeline(mut pipeline) => pipeline.stages.remove(0),
            Step::Scalar(stage) => {
                let Stage { kernel: nest, inputs, outputs, updates_in_place } = *stage;
                let (work, readings) = (nest.work(), Vec::new());
                let kernel = Kernel { nests: vec![nest], readings, work, has_whole_rows: true };
                Stage { kernel, inputs, outputs, updates_in_place }
            }
            _ => unreachable!("only a kernel becomes a stage"),
        };
        for id in inputs.iter_mut().flatten().chain(&mut outputs) {
            *id = self.values.in_memory(*id);
        }
        // A load may be put off until a later stage needs it, so nothing that a chain reads is overwritten.
        let reading = |input: &Option<_>| input.map_or(Reading::Never, |_| Reading::Anywhere);
        kernel.readings = inputs.iter().map(reading).collect();
        Stage { kernel, inputs, outputs, updates_in_place }
    }
}

/// `None` for a step that cannot be a stage, or would be slower as one.
fn stage_work(step: &Step, is_scalar: impl Fn(ValueId) -> bool) -> Option<usize> {
    let nest = match step {
        Step::Scalar(stage) if !stage.updates_in_place && suits_vectors(stage, is_scalar) => {
            &stage.kernel
        }
        Step::Pipeline(Pipeline { rows: None, stages, .. }) => match &stages[..] {
            [Stage { kernel, updates_in_place: false, .. }] if kernel.nests.len() == 1 => {
                &kernel.nests[0]
            }
            _ => return None,
        },
        _ => return None,
    };
    let has_loop = nest.nodes.iter().any(|node| match &node.operation {
        Operation::Reduce(reduction) => nest.points(&reduction.variables) > SHORT_REDUCTION,
        _ => false,
    });
    let is_straight = !has_loop && nest.guards.is_empty() && nest.combiner.is_none();
    let is_small = (LEAST_POINTS..=UNROLLED_POINTS).contains(&nest.points(&nest.loops));
    (is_straight && is_small).then(|| nest.work()).filter(|&work| work <= STAGE_WORK)
}

/// Whether each load is one element for a whole row, or a run that no scalar code has just written.
fn suits_vectors(stage: &Stage<Nest>, is_scalar: impl Fn(ValueId) -> bool) -> bool {
    let nest = &stage.kernel;
    let Some(&row) = nest.loops.last().filter(|&&row| nest.extent(row) >= CHAINED_ROW) else {
        return false;
    };
    let dependence = nest.dependence();
    let varies = |id: super::kernel::NodeId| dependence[id.index()] & dependence[row.index()] != 0;
    let is_uniform = |index: &Index| !index.nodes().any(varies);
    nest.nodes.iter().all(|node| match &node.operation {
        Operation::Load { source, offset } if !is_uniform(offset) => {
            let is_run =
                offset.coefficient(row) == 1 && offset.nodes().all(|id| id == row || !varies(id));
            is_run
                && !matches!(source, Source::Input(at) if stage.inputs[*at].is_some_and(&is_scalar))
        }
        Operation::Choose { test, .. } => is_uniform(test),
        _ => true,
    })
}
