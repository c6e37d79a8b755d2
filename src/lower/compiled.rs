//! A module as native code.

use std::sync::Arc;

use super::band::BandSchedule;
use super::calls::{LinkedRoutine, RunState};
use super::control::Lowering;
use super::nest::Settings;
use super::profile::Profiler;
use super::routines::{self, Comparator, Routine};
use super::scalar::define_comparator;
use crate::context::{CompileOptions, KernelMap, RunContext, Stopwatch};
use crate::device::GuardedLayout;
use crate::error::{Error, Result};
use crate::hlo::{Computation, HloModule, Instruction, stack};
use crate::native::{Code, FunctionId, Program, Target};
use crate::plan::{Fixed, Plan, RoutineChoice, function_depth};

type Entry = unsafe extern "C" fn(buffers: *const *mut u8, state: &RunState<'_>) -> i32;

/// A module in Cranelift IR, with all that its code will refer to.
pub(crate) struct Lowered {
    pub(crate) program: Program,
    entry: FunctionId,
    routines: Vec<(Box<dyn Routine>, Option<FunctionId>)>,
    bands: Vec<BandSchedule>,
    pub(crate) plan: Plan,
    arena_bytes: usize,
    guards: Option<GuardedLayout>,
    kernel_map: Option<KernelMap>,
}

impl Lowered {
    /// Lowers a module that the passes have optimized.
    pub(crate) fn new(
        module: &HloModule,
        target: Target,
        options: &CompileOptions,
        stopwatch: &mut Stopwatch,
    ) -> Result<Self> {
        let settings = Settings {
            module,
            contracts: target.has_fma() && !options.strict(),
            cancellation_flag: None,
        };
        let isa = target.instruction_set();
        let mut program = Program::new(target);
        let mut routines = Vec::new();
        let mut select_routine = |computation: &Computation,
                                  instruction: &Instruction,
                                  fixed: &[Fixed<'_>; 2]| {
            let routine = routines::select(
                module,
                computation,
                instruction,
                fixed,
                isa,
                options.custom_calls(),
            )
            .and_then(|routine| {
                routine.ok_or_else(|| {
                    Error::unimplemented(format!("the JIT cannot run {}", instruction.op.opcode()))
                })
            })
            .map_err(|error| error.context(instruction.name()))?;
            let comparator =
                routine.comparator().map(|id| define_comparator(&mut program, &module[id]));
            let packer = routine.packer().map(|(packer, prepacking)| {
                routines.push((packer, None));
                (routines.len() - 1, prepacking)
            });
            let (workspace_bytes, rows) = (routine.workspace_bytes(), routine.rows());
            let choice = RoutineChoice { routine: routines.len(), workspace_bytes, rows, packer };
            routines.push((routine, comparator));
            Ok(choice)
        };
        let mut guards = options.guard_pages().then(GuardedLayout::default);
        let plan = Plan::new(module, &mut select_routine, guards.as_mut())?;
        stopwatch.lap("planning");
        let mut lowering = Lowering::new(program, settings, &plan);
        lowering.profiler = options.hlo_profiling().then(|| Profiler::new(module, &plan));
        let entry = lowering.define_entry();
        let arena_bytes = plan.arena_bytes.saturating_add(lowering.call_table_bytes);
        guards.iter_mut().for_each(|layout| layout.append(lowering.call_table_bytes));
        let (program, kernel_map) = (lowering.program, lowering.profiler.map(|p| p.map));
        let bands = lowering.bands;
        stopwatch.lap("lowering");
        Ok(Self { program, entry, routines, bands, plan, arena_bytes, guards, kernel_map })
    }

    fn link(self, threads: usize) -> Result<Compiled> {
        let code = self.program.link(threads)?;
        let link_routine = |(routine, comparator): (_, Option<FunctionId>)| {
            // SAFETY: `define_comparator` made a function of this type.
            let cast =
                |id| unsafe { std::mem::transmute::<*const u8, Comparator>(code.address(id)) };
            LinkedRoutine { routine, comparator: comparator.map(cast) }
        };
        let routines = self.routines.into_iter().map(link_routine).collect();
        // SAFETY: `Lowering::define` made a function of this type.
        let entry = unsafe { std::mem::transmute::<*const u8, Entry>(code.address(self.entry)) };
        Ok(Compiled {
            entry,
            routines,
            bands: self.bands,
            arena_bytes: self.arena_bytes,
            guards: self.guards,
            function_depth: function_depth(&self.plan.steps),
            plan: self.plan,
            kernel_map: self.kernel_map.map(Arc::new),
            code,
        })
    }
}

/// Compiles a module that the passes have optimized.
pub(crate) fn compile(
    module: &HloModule,
    target: Target,
    options: &CompileOptions,
    stopwatch: &mut Stopwatch,
) -> Result<Compiled> {
    let compiled = Lowered::new(module, target, options, stopwatch)?.link(options.threads())?;
    if options.perf_map() {
        compiled.code.add_to_perf_map()?;
    }
    stopwatch.lap("code generation");
    Ok(compiled)
}

pub(crate) struct Compiled {
    entry: Entry,
    routines: Vec<LinkedRoutine>,
    bands: Vec<BandSchedule>,
    arena_bytes: usize,
    /// With guard pages, each run maps an arena of this layout in place of the one it is given.
    guards: Option<GuardedLayout>,
    /// Each of these functions may keep tens of kilobytes of spilled values on the stack.
    function_depth: usize,
    /// Owns the constants whose addresses are in the code.
    pub(crate) plan: Plan,
    /// With profiling, each run needs a recorder that was started for it.
    pub(crate) kernel_map: Option<Arc<KernelMap>>,
    code: Code,
}

impl Compiled {
    pub(crate) fn arena_bytes(&self) -> usize {
        self.arena_bytes
    }

    pub(crate) fn code_bytes(&self) -> usize {
        self.code.bytes()
    }

    /// Makes the one call that is an execution.
    ///
    /// # Safety
    ///
    /// `buffers` must hold the arrays of the entry's parameters, depth first, then those of its
    /// result, then an arena of [`Self::arena_bytes`] aligned to 64 bytes. Each array must have its
    /// shape's size and be element-aligned. An aliased parameter and its result must be one buffer;
    /// apart from that, the results and the arena must overlap nothing. With a
    /// [`Self::kernel_map`], the context must have a recorder that was started for it.
    pub(crate) unsafe fn run(&self, buffers: &[*mut u8], context: &RunContext<'_>) -> Result<()> {
        let Some(layout) = &self.guards else {
            // SAFETY: the contract is the same.
            return unsafe { self.enter(buffers, context) };
        };
        let arena = layout.clone().map()?;
        let buffers = [&buffers[..buffers.len() - 1], &[arena.base()]].concat();
        // SAFETY: the new arena holds every buffer of the plan, and outlives the call.
        unsafe { self.enter(&buffers, context) }.and(arena.check_margins())
    }

    unsafe fn enter(&self, buffers: &[*mut u8], context: &RunContext<'_>) -> Result<()> {
        let state = RunState::new(context, &self.routines, &self.bands);
        // SAFETY: the code touches only these buffers, its constants and its stack.
        let call = || unsafe { (self.entry)(buffers.as_ptr(), &state) };
        match stack::with_room_for(self.function_depth, call) {
            0 => Ok(()),
            _ => Err(state.into_error()),
        }
    }
}
