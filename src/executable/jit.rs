//! Takes a module through the passes and the lowering, to native code.

use std::cell::RefCell;
use std::sync::Arc;

use super::dump::Dumper;
use super::memory_limit::{Needs, check_memory_limit};
use super::program::Common;
use super::{Executable, Signature, native};
use crate::context::{CompileOptions, Machine};
use crate::error::Result;
use crate::hlo::HloModule;
use crate::lower::{self, Lowered};
use crate::passes::{self, PassOptions};
use crate::plan::Listing;

pub(super) fn compile(
    module: HloModule,
    mut common: Common,
    options: &CompileOptions,
) -> Result<Arc<dyn Executable>> {
    let machine = options.machine(&module)?;
    let lowered = lower(module, &mut common, &machine, options)?;
    let (artifact, prepared) = lowered.compile()?;
    // SAFETY: the artifact has just been compiled, from this module.
    unsafe { native::load(common, artifact, Some(prepared), options) }
}

pub(super) fn lower(
    mut module: HloModule,
    common: &mut Common,
    machine: &Machine,
    options: &CompileOptions,
) -> Result<Lowered> {
    let machine =
        &optimize(&mut module, &common.signature, machine, options, common.dumper.as_ref())?;
    common.stopwatch.lap("passes");
    if let Some(dumper) = &common.dumper {
        dumper.write("cpu_after_optimizations.txt", module.to_string())?;
    }
    // Planning builds the tables, so they must be known to fit beforehand.
    let needs = Needs { scratch: 0, fft_tables: lower::fft_table_bytes(&module) };
    check_memory_limit(&common.name, &common.signature, needs, options)?;
    let lowered = Lowered::new(&module, machine, options, &mut common.stopwatch)?;
    if let Some(dumper) = &common.dumper {
        dumper.write(
            "cpu_after_optimizations-buffer-assignment.txt",
            Listing(&lowered.plan, &module).to_string(),
        )?;
    }
    Ok(lowered)
}

/// Runs the passes, and returns the machine to plan for.
pub(super) fn optimize(
    module: &mut HloModule,
    signature: &Signature,
    machine: &Machine,
    options: &CompileOptions,
    dumper: Option<&Dumper>,
) -> Result<Machine> {
    module.aliases = signature.aliases();
    module.buffer_donors.clear();
    let written = RefCell::new(Vec::new());
    let dump = dumper.filter(|dumper| dumper.wants_passes).map(|dumper| {
        |pass: &str, module: &HloModule| {
            let written = &mut *written.borrow_mut();
            let name = format!("{:04}.after_{pass}.txt", written.len());
            written.push(dumper.write(&name, module.to_string()));
        }
    });
    let observer = dump.as_ref().map(|dump| dump as _);
    let fitted =
        passes::optimize(module, &PassOptions { observer, ..pass_options(machine, options) })?;
    written.into_inner().into_iter().collect::<Result<()>>()?;
    Ok(fitted)
}

pub(crate) fn pass_options<'a>(
    machine: &'a Machine,
    options: &'a CompileOptions,
) -> PassOptions<'a> {
    let custom_calls = Some(options.custom_calls());
    PassOptions { strict: options.strict(), custom_calls, ..PassOptions::new(machine) }
}
