//! Groups the steps on small matrices into one vector function with no loop in it.
//!
//! Take `p = a @ q; r = p @ b + c` on `f64[4,4]`. Apart, each is a call that loads and stores its
//! matrices, or else 64 scalar multiplications. Together, each row is one vector:
//!
//! ```text
//! p0 = a00 * q0 + a01 * q1 + a02 * q2 + a03 * q3      // and so p1, p2 and p3
//! r0 = p0[0] * b0 + p0[1] * b1 + p0[2] * b2 + p0[3] * b3 + c0
//! ```
//!
//! and `p` never leaves its registers. Scalar code may join too. That saves instructions, but its
//! inputs and results must then pass through memory, and the rule weighs the two.

use rustc_hash::FxHashSet;

use super::{Candidate, Former, Role, Rule, only_defines_scalars};
use crate::context::Thresholds;
use crate::passes::cost::SHORT_REDUCTION;
use crate::plan::kernel::{Index, Kernel, Nest, NodeId, Operation, Reading, Source};
use crate::plan::steps::{Group, Level, Stage, Step};
use crate::plan::values::{Place, ValueId, Values};

/// Fewer points are as quick in scalars.
const LEAST_POINTS: usize = 4;

/// Instructions that an array takes on its way through memory, besides one for each element.
const CROSSING_COST: usize = 2;

pub(super) struct Unrolled {
    /// What scalar code has just written. A vector load of it would wait for those stores.
    scalars: FxHashSet<ValueId>,
    work: usize,
}

impl Unrolled {
    /// `carried` are the registers that are set before the first step.
    pub(super) fn new(carried: &[ValueId]) -> Self {
        Self { scalars: carried.iter().copied().collect(), work: 0 }
    }

    /// Weighs the scalar instructions and the calls that go against the elements that must now
    /// pass through memory.
    fn pays(&self, members: &[&Step], former: &Former<'_>) -> bool {
        let (values, call_cost) = (&*former.values, former.thresholds.call_cost);
        let (mut saved, mut spent) = (0, call_cost);
        let (mut inputs, mut outputs) = (Vec::new(), Vec::new());
        for step in members {
            let Step::Scalar(stage) = step else {
                saved += call_cost;
                continue;
            };
            // One instruction does for a whole row.
            let arithmetic = stage.kernel.cost().0;
            let row = stage.kernel.loops.last().map_or(1, |&row| stage.kernel.extent(row));
            saved += arithmetic - arithmetic / row;
            inputs.extend(stage.reads());
            outputs.extend(&stage.outputs);
        }
        let is_register = |id: &&ValueId| values[**id].place == Place::REGISTERS;
        for &id in FxHashSet::from_iter(inputs.iter().chain(&outputs).filter(is_register)) {
            let reads_inside = inputs.iter().filter(|&&input| input == id).count();
            let crosses = match outputs.contains(&id) {
                true => reads_inside < former.reads[id],
                false => self.scalars.contains(&id) || values[id].elements == 1,
            };
            if crosses {
                spent += values[id].elements + CROSSING_COST;
            }
        }
        saved > spent
    }
}

impl Rule for Unrolled {
    fn starts(&mut self, step: &mut Step, former: &Former<'_>) -> bool {
        self.work = 0;
        self.admits(step, &Candidate::default(), former)
    }

    fn admits(&mut self, step: &mut Step, group: &Candidate, former: &Former<'_>) -> bool {
        let is_from_scalars = |id: ValueId| {
            group.writer_of(id, former.values) == Some(Role::Before) || self.scalars.contains(&id)
        };
        let nest = match step {
            Step::Scalar(stage)
                if !stage.updates_in_place && suits_vectors(stage, is_from_scalars) =>
            {
                &stage.kernel
            }
            Step::Kernel(stage) if !stage.updates_in_place && stage.kernel.rows.is_none() => {
                let [nest] = &stage.kernel.nests[..] else { return false };
                nest
            }
            _ => return false,
        };
        match straight_work(nest, former.thresholds).map(|work| self.work + work) {
            Some(work) if work <= former.thresholds.unrolled_group_work => self.work = work,
            _ => return false,
        }
        true
    }

    fn may_move_up(&self, step: &Step, former: &Former<'_>) -> bool {
        only_defines_scalars(step, former.values)
    }

    /// Scalar code moves elements for nothing, so such a step stays only if it feeds another.
    fn settle(&mut self, members: &[&Step], former: &Former<'_>) -> Vec<bool> {
        let values = &*former.values;
        let mut stays = vec![false; members.len()];
        let mut needed = FxHashSet::default();
        for (step, stays) in members.iter().zip(&mut stays).rev() {
            *stays = !matches!(step, Step::Scalar(stage) if stage.kernel.cost().0 == 0);
            step.for_each_output(|id| *stays |= needed.contains(&values.storage_of(id)));
            if *stays {
                step.for_each_input(|id| needed.extend([values.storage_of(id)]));
            }
        }
        let staying = members.iter().zip(&stays).filter(|(_, stays)| **stays);
        let staying: Vec<_> = staying.map(|(step, _)| *step).collect();
        if staying.len() < 2 || !self.pays(&staying, former) {
            stays.fill(false);
        }
        stays
    }

    fn close(&mut self, members: Vec<Step>, former: &mut Former<'_>) -> Group {
        let steps = members.into_iter().map(|step| Step::Kernel(as_kernel(step, former))).collect();
        Group { level: Level::Unrolled, steps }
    }

    fn pass(&mut self, step: &mut Step, values: &Values) {
        step.for_each_output(|id| {
            if matches!(step, Step::Scalar(_)) || values[id].is_in_registers() {
                self.scalars.insert(id);
            }
        });
    }
}

fn as_kernel(step: Step, former: &mut Former<'_>) -> Box<Stage> {
    let mut stage = match step {
        Step::Kernel(stage) => stage,
        Step::Scalar(mut stage) => {
            let nest = std::mem::take(&mut stage.kernel);
            stage.take_with(Kernel::of_nest(nest))
        }
        _ => unreachable!("only a kernel or scalar code is admitted"),
    };
    for id in stage.inputs.iter_mut().flatten().chain(&mut stage.outputs) {
        let reads = former.reads[former.values.storage_of(*id)];
        *id = former.values.in_memory(*id);
        former.reads[former.values.storage_of(*id)] = reads;
    }
    // A load may be put off until a later step needs it, so nothing that the group reads is overwritten.
    let reading = |input: &Option<_>| input.map_or(Reading::Never, |_| Reading::Anywhere);
    stage.kernel.readings = stage.inputs.iter().map(reading).collect();
    stage
}

/// The work of a nest that can become straight code.
fn straight_work(nest: &Nest, thresholds: &Thresholds) -> Option<usize> {
    let has_loop = nest.iter().any(|(_, node)| match &node.operation {
        Operation::Reduce(reduction) => nest.points(&reduction.variables) > SHORT_REDUCTION,
        _ => false,
    });
    let is_straight = !has_loop && nest.guards.is_empty() && nest.combiner.is_none();
    let is_small = (LEAST_POINTS..=thresholds.unrolled_points).contains(&nest.points(&nest.loops));
    (is_straight && is_small)
        .then(|| nest.work())
        .filter(|&work| work <= thresholds.unrolled_stage_work)
}

/// Whether each load is one element for a whole row, or a run that no scalar code has just written.
fn suits_vectors(stage: &Stage<Nest>, is_from_scalars: impl Fn(ValueId) -> bool) -> bool {
    let nest = &stage.kernel;
    let Some(&row) = nest.loops.last() else { return false };
    let dependence = nest.dependence();
    let varies = |id: NodeId| dependence[id] & dependence[row] != 0;
    let is_uniform = |index: &Index| !index.nodes().any(varies);
    nest.iter().all(|(_, node)| match &node.operation {
        Operation::Load { source, offset } if !is_uniform(offset) => {
            let is_run =
                offset.coefficient(row) == 1 && offset.nodes().all(|id| id == row || !varies(id));
            let is_fresh =
                matches!(source, Source::Input(at) if stage.inputs[*at].is_some_and(&is_from_scalars));
            is_run && !is_fresh
        }
        Operation::Choose { test, .. } => is_uniform(test),
        _ => true,
    })
}
