//! Compiles a module into an object file with one C function.

mod header;

use super::compile::describe;
use super::program::catch_panic;
use super::{Signature, choose_rng_seed, jit};
use crate::context::{BackendKind, CompileOptions, CustomCalls};
use crate::error::{Error, Result, ensure};
use crate::formats::set_entry_layouts;
use crate::hlo::{HloModule, ManualRegion, Op, stack};
use crate::lower::CArrays;
use crate::shape::Shape;

/// What [`compile_object`] gives.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct ObjectFile {
    /// The contents of `NAME.o`.
    pub object: Vec<u8>,
    /// The contents of `NAME.h`.
    pub header: String,
    /// Whether the program calls routines, so that it links with the static runtime library.
    pub needs_runtime: bool,
}

/// Compiles a module into an object file that defines this function, and a C header for it:
///
/// ```c
/// int NAME(const void *const *arguments, void *const *results, void *scratch);
/// ```
///
/// The tables hold the row-major arrays of the parameters and of the result, depth first. The code is for
/// this processor, unless the options have a [target](CompileOptions::with_target). Only the built-in
/// targets of custom calls are there.
pub fn compile_object(
    mut module: HloModule,
    name: &str,
    options: &CompileOptions,
) -> Result<ObjectFile> {
    header::check_name(name)?;
    ensure!(options.backend() == BackendKind::Jit, "only the JIT makes object files");
    let options = options.clone().with_custom_calls(CustomCalls::new());
    let options = &options.with_guard_pages(false).with_hlo_profiling(false);
    let depth = module.depth();
    let compile = || {
        let entry = &mut module.computations[module.entry.index()];
        let parameters = Vec::from_iter(entry.parameter_shapes().map(Shape::with_default_layout));
        set_entry_layouts(entry, &parameters, &entry.result_shape().with_default_layout())?;
        choose_rng_seed(&mut module, options);
        let mut common = describe(&module, Signature::of(&module), options)?;
        common.topology.check_device_count(1)?;
        check_is_one_function(&module, &common.signature)?;

        let mut machine = options.machine(&module)?;
        machine.is_for_object_file = true;
        let rng_skipped = module.rng_seed.unwrap_or_default().skipped;
        let lowered = jit::lower(module, &mut common, &machine, options)?;
        let (inputs, outputs) = (common.signature.inputs(), common.signature.outputs());
        let arrays = CArrays {
            arguments: inputs.iter().map(|i| (i.shape().byte_size(), i.aliased_output())).collect(),
            result_bytes: outputs.iter().map(|output| output.shape().byte_size()).collect(),
        };
        let compiled = lowered.compile_object(name, &arrays, rng_skipped)?;
        Ok(ObjectFile {
            header: header::text(name, &common.signature, &machine, &compiled),
            needs_runtime: compiled.calls_routines,
            object: compiled.bytes,
        })
    };
    catch_panic("compilation", || stack::with_room_for(depth, compile))
}

/// Refuses what three pointers and one thread have no place for.
fn check_is_one_function(module: &HloModule, signature: &Signature) -> Result<()> {
    let refuse = |what| Err(Error::unimplemented(format!("an object file cannot have {what}")));
    if !signature.is_static {
        return refuse("an argument or a result of dynamic size");
    }
    for instruction in module.post_order().into_iter().flat_map(|id| &module[id].instructions) {
        match &instruction.op {
            Op::Infeed | Op::Outfeed => return refuse("an infeed or an outfeed"),
            op if ManualRegion::is_called_by(op) => return refuse("a shard_map or a pmap"),
            _ => {}
        }
    }
    Ok(())
}
