//! Decides what runs when and what is stored where: kernels, their order, and their buffers.
//!
//! Each function is planned by these steps, one file each: the [`planner`] lists its steps,
//! [`views`] replace copies of slices, [`routines`] are chosen, steps that can share loops form
//! [`group`]s, products take over their [`additions`], long code is [`outline`]d, and [`liveness`] leads
//! to the [`buffers`]. All of them leave it to [`placement`] where a value lives.
//!
//! A plan knows its machine only through the thresholds, and nothing of Cranelift's IR.

mod accesses;
mod additions;
mod arena;
mod buffers;
mod calls;
mod display;
mod group;
pub(crate) mod kernel;
mod liveness;
mod outline;
mod placement;
mod planner;
mod routines;
mod schedule;
mod steps;
mod values;
mod views;

use cranelift_entity::{PrimaryMap, SecondaryMap, entity_impl};

pub(crate) use display::Listing;
pub(crate) use routines::{Fixed, ProductOperand, RoutineChoice, RoutineId, SelectRoutine};
pub(crate) use steps::{
    Bands, Call, Carry, Conditional, Group, Level, Loop, RoutineCall, Stage, Step,
};
pub(crate) use values::{Place, Value, ValueId, Values};

use crate::context::Thresholds;
use crate::device::GuardedLayout;
use crate::error::Result;
use crate::hlo::{ComputationId, HloModule, Op};

/// A computation that is compiled once, for all of its callers.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) struct CalleeId(u32);
entity_impl!(CalleeId, "f");

pub(crate) struct Plan {
    pub(crate) entry: FunctionPlan,
    /// Each comes after those that it calls.
    pub(crate) callees: PrimaryMap<CalleeId, FunctionPlan>,
}

/// A function takes a table of pointers: to its arguments, to its results, and to its arena.
pub(crate) struct FunctionPlan {
    pub(crate) computation: ComputationId,
    pub(crate) steps: Vec<Step>,
    pub(crate) values: Values,
    pub(crate) swaps: buffers::Swaps,
    pub(crate) arena_bytes: usize,
    /// The arena's position in the table.
    pub(crate) arena_slot: usize,
    /// For each result of a callee, the argument that it must hold at the call, if any.
    updated_arguments: Vec<Option<usize>>,
    /// The most functions that are on the stack below it.
    pub(crate) depth: usize,
}

/// What all functions of a module are planned with.
struct Context<'m, 's> {
    module: &'m HloModule,
    thresholds: &'m Thresholds,
    side_effects: Vec<bool>,
    select_routine: SelectRoutine<'s>,
    /// With guard pages, all functions share one arena of this layout.
    guards: Option<&'s mut GuardedLayout>,
    callees: PrimaryMap<CalleeId, FunctionPlan>,
    callee_ids: Vec<Option<CalleeId>>,
}

impl Plan {
    /// Plans a module that the passes have optimized. With `guards`, the arena has that layout.
    pub(crate) fn new<'s>(
        module: &HloModule,
        thresholds: &Thresholds,
        select_routine: SelectRoutine<'s>,
        guards: Option<&'s mut GuardedLayout>,
    ) -> Result<Self> {
        let mut context = Context {
            module,
            thresholds,
            side_effects: module.side_effects(),
            select_routine,
            guards,
            callees: PrimaryMap::new(),
            callee_ids: vec![None; module.computations.len()],
        };
        for caller in module.post_order() {
            for instruction in &module[caller].instructions {
                if let Op::Call { computation } = instruction.op
                    && context.callee_ids[computation.index()].is_none()
                {
                    let callee = context.plan_function(computation)?;
                    context.callee_ids[computation.index()] = Some(context.callees.push(callee));
                }
            }
        }
        Ok(Self { entry: context.plan_function(module.entry)?, callees: context.callees })
    }
}

impl Context<'_, '_> {
    fn plan_function(&mut self, computation: ComputationId) -> Result<FunctionPlan> {
        let (module, thresholds) = (self.module, self.thresholds);
        let is_callee = computation != module.entry;
        let planner::Listed { mut steps, mut values, drafts, arguments, results } =
            planner::list_steps(self, computation)?;
        let updated_arguments = match is_callee {
            true => {
                calls::update_in_place(&mut steps, &mut values, &arguments, &results, thresholds)
            }
            false => Vec::new(),
        };
        views::form(&mut steps, &mut values, &drafts, module, thresholds)?;
        routines::choose(&mut steps, &mut values, module, thresholds, self.select_routine)?;
        group::form(&mut steps, &mut values, &drafts, thresholds, is_callee);
        additions::fold(&mut steps, &values);
        outline::outline(&mut steps, &mut values, thresholds);
        accesses::prove_in_range(&steps, &values, module)?;
        let liveness = liveness::analyze(&steps, &values, &results);
        let (arena_bytes, swaps) =
            buffers::assign(&mut values, liveness, thresholds, self.guards.as_deref_mut());
        Ok(FunctionPlan {
            computation,
            depth: outline::depth(&steps, &self.callees),
            steps,
            values,
            swaps,
            arena_bytes,
            arena_slot: arguments.len() + results.len(),
            updated_arguments,
        })
    }
}

impl FunctionPlan {
    /// Whether the copy only trades the memory of the two values.
    pub(crate) fn is_swap(&self, from: ValueId, to: ValueId) -> bool {
        self.swaps.copies.contains(&(from, to))
    }

    /// Whether two values that one step touches are one buffer.
    pub(crate) fn shares_memory(&self, a: ValueId, b: ValueId) -> bool {
        let place = |id| self.values.memory_of(id).map(|id| &self.values[id].place);
        matches!(place(a), Some(Place::Arena(_) | Place::Result(_) | Place::Swapped(_)))
            && place(a) == place(b)
    }
}

/// For each value's [storage](Values::storage_of), how many times steps read it.
type ReadCounts = SecondaryMap<ValueId, usize>;

fn read_counts(steps: &[Step], values: &Values) -> ReadCounts {
    let mut reads = SecondaryMap::with_capacity(values.len());
    steps::for_each_step(steps, &mut |step| {
        step.for_each_read(values, |id| reads[values.storage_of(id)] += 1);
    });
    reads
}
