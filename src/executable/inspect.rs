//! Shows a module at each stage of its compilation.

use super::Signature;
use super::jit;
use super::program::catch_panic;
use crate::context::CompileOptions;
use crate::error::Result;
use crate::hlo::HloModule;
use crate::lower::Lowered;

/// A stage of compilation. The text of each is for people, and may change between releases.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Stage {
    /// The names and shapes of the inputs and outputs.
    Signature,
    /// The module as it was read, in HLO text.
    Hlo,
    /// The module after the passes, in HLO text.
    Optimized,
    /// The kernels in the order that they run, with their buffers.
    Plan,
    /// Cranelift IR.
    Clif,
    /// Machine code.
    Assembly,
}

/// Compiles a module as far as `stage`, and describes it there.
pub fn inspect(mut module: HloModule, stage: Stage, options: &CompileOptions) -> Result<String> {
    catch_panic("compilation", || {
        let signature = Signature::of(&module);
        match stage {
            Stage::Signature => return Ok(signature.to_string()),
            Stage::Hlo => return Ok(module.to_string()),
            _ => {}
        }
        let target = jit::optimize(&mut module, &signature, options)?;
        if stage == Stage::Optimized {
            return Ok(module.to_string());
        }
        let lowered = Lowered::new(&module, target, options)?;
        match stage {
            Stage::Plan => Ok(lowered.plan.to_string()),
            Stage::Clif => Ok(lowered.program.ir_text()),
            _ => lowered.program.assembly_text(),
        }
    })
}
