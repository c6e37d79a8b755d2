//! Decides what runs when and what is stored where: kernels, their order, and their buffers.
//!
//! Nothing here knows Cranelift or the processor.

mod accesses;
mod arena;
mod band;
mod block;
mod buffers;
mod chain;
mod display;
pub(crate) mod kernel;
mod liveness;
mod outline;
mod planner;
mod routines;
mod schedule;
mod steps;

pub(crate) use band::BAND_ARRAYS;
pub(crate) use block::TILE_BYTES;
pub(crate) use display::Listing;
pub(crate) use outline::function_depth;
pub(crate) use routines::{Fixed, RoutineChoice, SelectRoutine};
pub(crate) use steps::{
    Band, Conditional, Loop, Pipeline, Place, RoutineCall, Stage, Step, Value, ValueId, Values,
};

use crate::device::GuardedLayout;
use crate::error::Result;
use crate::hlo::HloModule;

pub(crate) struct Plan {
    pub(crate) steps: Vec<Step>,
    pub(crate) values: Values,
    pub(crate) arena_bytes: usize,
    pub(crate) swaps: buffers::Swaps,
}

impl Plan {
    /// Plans a module that the passes have optimized. With `guards`, the arena has that layout.
    pub(crate) fn new(
        module: &HloModule,
        select_routine: SelectRoutine<'_>,
        guards: Option<&mut GuardedLayout>,
    ) -> Result<Self> {
        let (mut steps, mut values, results) = planner::Planner::plan(module, select_routine)?;
        chain::form_chains(&mut steps, &mut values);
        outline::outline(&mut steps, &mut values);
        block::place_tiles(&steps, &mut values);
        band::form_bands(&mut steps, &mut values);
        accesses::prove_in_range(&steps, &values, module)?;
        let liveness = liveness::analyze(&steps, &values, &results);
        let (arena_bytes, swaps) = buffers::assign(&mut values, liveness, guards);
        Ok(Self { steps, values, arena_bytes, swaps })
    }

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
