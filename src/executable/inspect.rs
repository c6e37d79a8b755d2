//! Shows a module at each stage of its compilation.

use rustc_hash::FxHashMap;

use super::Signature;
use super::jit;
use super::outline::{Outlined, outline, with_compiled};
use super::program::catch_panic;
use crate::context::{CompileOptions, Stopwatch};
use crate::error::Result;
use crate::formats::graphviz::Graph;
use crate::hlo::{HloModule, Op, stack};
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

/// Runs the JIT's passes, and returns the module that it would lower. A manual region calls its
/// optimized body there, which is lowered apart.
pub fn optimize(mut module: HloModule, options: &CompileOptions) -> Result<HloModule> {
    let depth = module.depth();
    let run_passes = || {
        let (signature, regions) = (Signature::of(&module), outline(&mut module)?);
        let machine = options.machine(&module)?;
        jit::optimize(&mut module, &signature, &machine, options, None)?;
        let mut bodies = FxHashMap::default();
        for Outlined { target, body, .. } in regions {
            let body = optimize(body, options)?;
            bodies.insert(target, module.import_computation(&body, body.entry));
        }
        for instruction in module.computations.iter_mut().flat_map(|inner| &mut inner.instructions)
        {
            if let Op::CustomCall(call) = &mut instruction.op {
                call.called_computations.extend(bodies.get(&call.target));
            }
        }
        Ok(module)
    };
    catch_panic("compilation", || stack::with_room_for(depth, run_passes))
}

/// Compiles a module as far as `stage`, and describes it there.
pub fn inspect(module: HloModule, stage: Stage, options: &CompileOptions) -> Result<String> {
    let depth = module.depth();
    let describe = || match stage {
        Stage::Signature => Ok(Signature::of(&module).to_string()),
        Stage::Hlo => Ok(module.to_string()),
        Stage::Optimized => Ok(optimize(module, options)?.to_string()),
        Stage::Graph => Ok(Graph(&optimize(module, options)?).to_string()),
        _ => describe_lowered(module, stage, options),
    };
    catch_panic("compilation", || stack::with_room_for(depth, describe))
}

/// The module's own plan or code, and then that of each manual region.
fn describe_lowered(
    mut module: HloModule,
    stage: Stage,
    options: &CompileOptions,
) -> Result<String> {
    let (signature, regions) = (Signature::of(&module), outline(&mut module)?);
    let mut bodies = String::new();
    for Outlined { target, body, .. } in &regions {
        bodies += &format!("\n{target}:\n{}", describe_lowered(body.clone(), stage, options)?);
    }
    let options = &with_compiled(regions, options)?;
    let machine = options.machine(&module)?;
    let machine = jit::optimize(&mut module, &signature, &machine, options, None)?;
    let on_one_thread = options.clone().with_threads(1);
    let lowered = Lowered::new(&module, &machine, &on_one_thread, &mut Stopwatch::start())?;
    let own = match stage {
        Stage::Plan => Listing(&lowered.plan, &module).to_string(),
        Stage::Clif => lowered.program.ir_text(),
        _ => lowered.program.assembly_text()?,
    };
    Ok(own + &bodies)
}
