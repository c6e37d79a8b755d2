//! From a module to an executable.

use std::sync::Arc;

use super::dump::Dumper;
use super::interpreter::InterpreterExecutable;
use super::program::{Common, Program, catch_panic};
use super::replicated::Topology;
use super::{Executable, Signature, jit};
use crate::context::{BackendKind, CompileOptions, RngState, Stopwatch};
use crate::device::{ShapedBuffer, shared_pool};
use crate::error::{Error, Result};
use crate::hlo::HloModule;
use crate::shape::ArrayShape;

/// Compiles a module for the back end that `options` choose.
pub fn compile(module: HloModule, options: &CompileOptions) -> Result<Arc<dyn Executable>> {
    catch_panic("compilation", || {
        let stopwatch = Stopwatch::start();
        // A wrong HLOJIT_ISA is an error on both back ends.
        options.instruction_set()?;
        let signature = Signature::of(&module);
        let result_bytes = total_bytes(signature.result_shape().leaves());
        check_memory_limit(&module.name, result_bytes, options)?;
        let common = Common {
            name: module.name.clone(),
            backend: options.backend(),
            null_result: ShapedBuffer::new(signature.result_shape(), 0),
            signature,
            topology: Topology::of(&module)?,
            pool: shared_pool(options.threads()),
            rng_state: RngState::default(),
            never_cancelled: Default::default(),
            stopwatch,
            kernel_map: None,
            dumper: Dumper::start(&module, options)?,
        };
        match options.backend() {
            BackendKind::Jit => jit::compile(module, common, options),
            BackendKind::Interpreter => {
                let program = InterpreterExecutable::new(module, common, options)?;
                let needed = result_bytes.saturating_add(program.peak_bytes());
                check_memory_limit(&program.common().name, needed, options)?;
                finish(program, options)
            }
        }
    })
}

/// The last step on either back end.
pub(super) fn finish(
    program: impl Program,
    options: &CompileOptions,
) -> Result<Arc<dyn Executable>> {
    let (Common { name, backend, signature, stopwatch, .. }, scratch) =
        (program.common(), program.arena_bytes());
    let result_bytes = total_bytes(signature.result_shape().leaves());
    check_memory_limit(name, result_bytes.saturating_add(scratch), options)?;
    let compile_time = stopwatch.total();
    log::debug!("compiled {name} for the {backend} in {compile_time:?}; scratch: {scratch} bytes");
    Ok(Arc::new(program))
}

fn total_bytes<'a>(arrays: impl Iterator<Item = &'a ArrayShape>) -> usize {
    arrays.map(ArrayShape::byte_size).fold(0, usize::saturating_add)
}

fn check_memory_limit(name: &str, needed: usize, options: &CompileOptions) -> Result<()> {
    match options.memory_limit() {
        Some(limit) if needed > limit => Err(Error::resource_exhausted(format!(
            "a run of {name} needs at least {needed} bytes, but the memory limit is {limit}"
        ))),
        _ => Ok(()),
    }
}
