//! The back end that runs native code.

use std::sync::Arc;
use std::time::Instant;

use hlojit_runtime::InstructionSet;

use super::Executable;
use super::program::Common;
use crate::context::CompileOptions;
use crate::error::{Error, Result};
use crate::hlo::HloModule;
use crate::passes::{self, PassOptions};

pub(super) fn compile(
    mut module: HloModule,
    common: Common,
    options: &CompileOptions,
    start: Instant,
) -> Result<Arc<dyn Executable>> {
    let instruction_set = options.instruction_set()?;
    let has_fma = cfg!(target_arch = "aarch64") || instruction_set != InstructionSet::Portable;
    module.aliases = common.signature.aliases();
    module.buffer_donors.clear();
    let pass_options = PassOptions { strict: options.strict(), has_fma, ..Default::default() };
    passes::optimize(&mut module, &pass_options)?;
    if let Some(dumper) = &common.dumper {
        dumper.write("cpu_after_optimizations.txt", module.to_string())?;
    }
    log::debug!("optimized {} in {:?}", module.name, start.elapsed());
    Err(Error::unimplemented("code generation is not built yet; choose the interpreter"))
}
