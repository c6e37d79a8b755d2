//! Compiles a module as far as plain data.

#[cfg(feature = "objects")]
mod object_file;
#[cfg(test)]
mod tests;

use std::sync::Arc;

use cranelift_entity::EntityRef;
use hlojit_runtime::Processor;

#[cfg(feature = "objects")]
pub(crate) use self::object_file::CompiledObject;
use super::function::Lowering;
use super::nest::Settings;
use super::profile::Profiler;
use super::routines::describe;
use super::scalar::define_comparator;
use crate::artifact::routines::Description;
use crate::artifact::{Artifact, ConstantOperand, Prepared, RoutineEntry, RoutineTable, runs_here};
use crate::context::{CompileOptions, CustomCalls, KernelMap, Machine, Stopwatch};
use crate::device::GuardedLayout;
use crate::error::{Error, Result};
use crate::hlo::{Computation, HloModule, Instruction, Op};
use crate::literal::ArrayLiteral;
use crate::native::{FunctionId, ObjectCode, Program, Target};
use crate::plan::{Fixed, Plan, ProductOperand, RoutineChoice, RoutineId};
use crate::stored::SharedBytes;

/// A module in Cranelift IR, with all that its code will refer to.
pub(crate) struct Lowered {
    pub(crate) plan: Plan,
    pub(crate) program: Program,
    machine: Machine,
    entry: FunctionId,
    routines: Routines,
    arena_bytes: usize,
    guards: Option<GuardedLayout>,
    kernel_map: Option<KernelMap>,
}

impl Lowered {
    /// Lowers a module that the passes have optimized for `machine`.
    pub(crate) fn new(
        module: &HloModule,
        machine: &Machine,
        options: &CompileOptions,
        stopwatch: &mut Stopwatch,
    ) -> Result<Self> {
        let mut program = Program::new(Target::new(machine)?, options.threads());
        let mut routines = Routines::default();
        let mut select_routine =
            |computation: &Computation,
             instruction: &Instruction,
             operands: &[ProductOperand<'_>; 2]| {
                let mut select = || {
                    let description = describe(module, computation, instruction, operands)?;
                    let description = description.ok_or_else(|| {
                        Error::unimplemented(format!(
                            "the JIT cannot run {}",
                            instruction.op.opcode()
                        ))
                    })?;
                    let comparator = match instruction.op {
                        Op::Sort { comparator, .. } if description.needs_comparator() => {
                            Some(define_comparator(&mut program, &module[comparator]))
                        }
                        _ => None,
                    };
                    let (processor, calls) = (&machine.processor, options.custom_calls());
                    routines.add(description, comparator, operands, processor, calls)
                };
                select().map_err(|error| error.context(instruction.name()))
            };
        let mut guards = options.guard_pages().then(GuardedLayout::default);
        let plan = Plan::new(module, &machine.thresholds, &mut select_routine, guards.as_mut())?;
        stopwatch.lap("planning");

        let contracts = machine.has_fma && !options.strict() && !module.is_strict;
        let settings =
            Settings { module, machine, contracts, cancellation_flag: None, next_tiles: &[] };
        let mut lowering = Lowering::new(program, settings, &plan);
        lowering.profiler = options.hlo_profiling().then(|| Profiler::new(module, &plan.entry));
        let entry = lowering.define_function("entry", &plan.entry);
        let Lowering { program, call_table_bytes, band_bytes, profiler, .. } = lowering;
        routines.band_bytes = band_bytes;
        let arena_bytes = plan.entry.arena_bytes.saturating_add(call_table_bytes);
        guards.iter_mut().for_each(|layout| layout.append(call_table_bytes));
        let kernel_map = profiler.map(|profiler| profiler.map);
        stopwatch.lap("lowering");
        let machine = machine.clone();
        Ok(Self { plan, program, machine, entry, routines, arena_bytes, guards, kernel_map })
    }

    /// Generates machine code.
    ///
    /// Planning had to prepare each routine to learn its workspace. They are returned too, which
    /// spares a loader in this process from preparing them again.
    pub(crate) fn compile(self) -> Result<(Artifact, Prepared)> {
        let code = self.program.compile()?;
        let (routines, constants, prepared) = self.routines.finish(&code, &self.machine)?;
        let artifact = Artifact {
            triple: self.machine.triple.to_string(),
            image: code.link()?,
            entry: code.number(self.entry),
            routines,
            arena_bytes: self.arena_bytes,
            function_depth: self.plan.entry.depth,
            constants,
            guards: self.guards,
            kernel_map: self.kernel_map.map(Arc::new),
        };
        Ok((artifact, prepared))
    }
}

#[derive(Default)]
struct Routines {
    /// Each with its comparator, and the constant that it wants packed.
    described: Vec<(Description, Option<FunctionId>, Option<ArrayLiteral>)>,
    prepared: Prepared,
    band_bytes: usize,
}

impl Routines {
    fn add(
        &mut self,
        description: Description,
        comparator: Option<FunctionId>,
        operands: &[ProductOperand<'_>; 2],
        processor: &Processor,
        custom_calls: &CustomCalls,
    ) -> Result<RoutineChoice> {
        let routine = description.prepare(processor, custom_calls)?;
        let (mut packer, mut constant) = (None, None);
        if let (Description::Product(product), Some(wanted)) = (&description, routine.prepacking())
        {
            if let Fixed::Constant(array) = operands[wanted.operand].fixed {
                constant = Some(array.clone());
            } else {
                let packing = Description::Packing(product.clone());
                let choice = self.add(packing, None, operands, processor, custom_calls)?;
                packer = Some((choice.routine, wanted));
            }
        }
        let (workspace_bytes, rows) = (routine.workspace_bytes(), routine.rows());
        let overwritable = routine.overwritable_operand();
        let id = RoutineId::new(self.prepared.len());
        self.prepared.push(routine);
        self.described.push((description, comparator, constant));
        Ok(RoutineChoice { routine: id, workspace_bytes, rows, overwritable, packer })
    }

    /// The table, and the constants of the code followed by those of the table.
    fn finish(
        self,
        code: &ObjectCode,
        machine: &Machine,
    ) -> Result<(RoutineTable, Vec<SharedBytes>, Prepared)> {
        let mut constants: Vec<_> = code.constants.iter().cloned().map(SharedBytes::from).collect();
        let (processor, band_bytes) = (machine.processor, self.band_bytes);
        let mut table = RoutineTable { processor, entries: Vec::new(), band_bytes };
        for ((description, comparator, constant), routine) in
            self.described.into_iter().zip(&self.prepared)
        {
            let constant = constant.map(|array| {
                let known =
                    constants.iter().position(|other| std::ptr::eq(&**other, array.bytes()));
                ConstantOperand::Unpacked(known.unwrap_or_else(|| {
                    constants.push(array.into());
                    constants.len() - 1
                }))
            });
            let comparator = comparator.map(|id| code.number(id));
            let workspace_bytes = routine.workspace_bytes();
            table.entries.push(RoutineEntry { description, workspace_bytes, comparator, constant });
        }
        if runs_here(&machine.triple, &processor) {
            // SAFETY: the processor runs here, and all three are this program's.
            unsafe { table.pack(&self.prepared, &mut constants) }?;
        }
        Ok((table, constants, self.prepared))
    }
}
