//! Shows a module at each stage of its compilation.

use super::Signature;
use super::jit;
use super::program::catch_panic;
use crate::context::{CompileOptions, Stopwatch};
use crate::error::Result;
use crate::formats::graphviz::Graph;
use crate::hlo::{HloModule, stack};
use crate::lower::Lowered;
use crate::plan::Listing;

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
    /// The module after the passes, as a Graphviz graph with fusions as clusters.
    Graph,
}

/// Runs the JIT's passes, and returns the module that it would lower.
pub fn optimize(mut module: HloModule, options: &CompileOptions) -> Result<HloModule> {
    catch_panic("compilation", || {
        let signature = Signature::of(&module);
        jit::optimize(&mut module, &signature, options, None)?;
        Ok(module)
    })
}

/// Compiles a module as far as `stage`, and describes it there.
pub fn inspect(mut module: HloModule, stage: Stage, options: &CompileOptions) -> Result<String> {
    let depth = module.depth();
    let describe = || {
        let signature = Signature::of(&module);
        match stage {
            Stage::Signature => return Ok(signature.to_string()),
            Stage::Hlo => return Ok(module.to_string()),
            _ => {}
        }
        let target = jit::optimize(&mut module, &signature, options, None)?;
        match stage {
            Stage::Optimized => return Ok(module.to_string()),
            Stage::Graph => return Ok(Graph(&module).to_string()),
            _ => {}
        }
        let lowered = Lowered::new(&module, target, options, &mut Stopwatch::start())?;
        match stage {
            Stage::Plan => Ok(Listing(&lowered.plan, &module).to_string()),
            Stage::Clif => Ok(lowered.program.ir_text()),
            _ => lowered.program.assembly_text(),
        }
    };
    catch_panic("compilation", || stack::with_room_for(depth, describe))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::native::Target;

    #[test]
    fn modules_compile_to_aarch64_machine_code() {
        let options = CompileOptions::default();
        let target = Target::for_triple("aarch64-unknown-linux-gnu").unwrap();
        let mut assembly = String::new();
        for file in ["control", "conversions", "functions", "indexing", "integers", "reductions"] {
            let path = format!("{}/tests/cases/{file}.hlo", env!("CARGO_MANIFEST_DIR"));
            let text = std::fs::read_to_string(path).unwrap();
            let mut parts = text.split("\nHloModule ");
            let shared = parts.next().unwrap();
            for (header, body) in parts.map(|case| case.split_once('\n').unwrap()) {
                let text = format!("HloModule {header}\n{shared}\n{body}");
                let mut module = HloModule::parse(&text).unwrap();
                let signature = Signature::of(&module);
                jit::optimize(&mut module, &signature, &options, None).unwrap();
                let lowered =
                    Lowered::new(&module, target.clone(), &options, &mut Stopwatch::start())
                        .unwrap();
                assembly += &lowered.program.assembly_text().unwrap();
            }
        }
        // Four-lane NEON arithmetic, and a call.
        assert!(
            assembly.contains("fadd v") && assembly.contains(".4s") && assembly.contains("bl ")
        );
    }
}
