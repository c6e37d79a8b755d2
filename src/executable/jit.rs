//! The back end that runs native code.

use std::cell::RefCell;
use std::sync::Arc;

use super::compile::{Needs, check_memory_limit, finish};
use super::dump::Dumper;
use super::program::{Common, Program};
use super::{Executable, Signature};
use crate::context::{CompileOptions, RunContext};
use crate::error::Result;
use crate::hlo::HloModule;
use crate::lower;
use crate::native::Target;
use crate::passes::{self, PassOptions};
use crate::plan::Listing;

pub(super) fn compile(
    mut module: HloModule,
    mut common: Common,
    options: &CompileOptions,
) -> Result<Arc<dyn Executable>> {
    let target = optimize(&mut module, &common.signature, options, common.dumper.as_ref())?;
    common.stopwatch.lap("passes");
    if let Some(dumper) = &common.dumper {
        dumper.write("cpu_after_optimizations.txt", module.to_string())?;
    }
    // Planning builds the tables, so they must be known to fit beforehand.
    let needs = Needs { scratch: 0, fft_tables: lower::fft_table_bytes(&module) };
    check_memory_limit(&common.name, &common.signature, needs, options)?;
    let code = lower::compile(&module, target, options, &mut common.stopwatch)?;
    if let Some(dumper) = &common.dumper {
        dumper.write(
            "cpu_after_optimizations-buffer-assignment.txt",
            Listing(&code.plan, &module).to_string(),
        )?;
    }
    common.kernel_map = code.kernel_map.clone();
    let needs = Needs { scratch: code.arena_bytes(), ..needs };
    let region_code_bytes = options.custom_calls().compiled_code_bytes();
    finish(JitExecutable { common, code, region_code_bytes }, needs, options)
}

/// Runs the passes, and returns the target that they assumed.
pub(super) fn optimize(
    module: &mut HloModule,
    signature: &Signature,
    options: &CompileOptions,
    dumper: Option<&Dumper>,
) -> Result<Target> {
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
    passes::optimize(module, &PassOptions { observer, ..pass_options(options)? })?;
    written.into_inner().into_iter().collect::<Result<()>>()?;
    Target::host(options.instruction_set()?)
}

pub(crate) fn pass_options(options: &CompileOptions) -> Result<PassOptions<'_>> {
    let has_fma = Target::host(options.instruction_set()?)?.has_fma();
    let custom_calls = Some(options.custom_calls());
    Ok(PassOptions { strict: options.strict(), has_fma, custom_calls, ..Default::default() })
}

struct JitExecutable {
    common: Common,
    code: lower::Compiled,
    region_code_bytes: usize,
}

impl Program for JitExecutable {
    fn common(&self) -> &Common {
        &self.common
    }

    fn arena_bytes(&self) -> usize {
        self.code.arena_bytes()
    }

    fn machine_code_bytes(&self) -> usize {
        self.code.code_bytes() + self.region_code_bytes
    }

    unsafe fn launch(&self, buffers: &[*mut u8], context: &RunContext<'_>) -> Result<()> {
        // SAFETY: generated code has the same contract.
        unsafe { self.code.run(buffers, context) }
    }
}
