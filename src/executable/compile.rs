//! From a module to an executable.

use std::sync::Arc;

use super::dump::Dumper;
use super::interpreter::InterpreterExecutable;
use super::program::{Common, Program, catch_panic};
use super::replicated::Topology;
use super::{Executable, Signature, choose_rng_seed, compile_regions, jit};
use crate::context::{BackendKind, CompileOptions, RngState, Stopwatch};
use crate::device::{ShapedBuffer, shared_pool};
use crate::error::{Error, Result};
use crate::hlo::{HloModule, stack};
use crate::shape::ArrayShape;

/// Compiles a module for the back end that `options` choose.
pub fn compile(mut module: HloModule, options: &CompileOptions) -> Result<Arc<dyn Executable>> {
    let depth = module.depth();
    let compile = || {
        let stopwatch = Stopwatch::start();
        // A wrong HLOJIT_ISA is an error on both back ends.
        options.instruction_set()?;
        let signature = Signature::of(&module);
        check_memory_limit(&module.name, &signature, Needs::default(), options)?;
        choose_rng_seed(&mut module, options);
        let dumper = Dumper::start(&module, options)?;
        let options = &compile_regions(&mut module, options)?;
        let common = Common {
            name: module.name.clone(),
            backend: options.backend(),
            null_result: ShapedBuffer::new(signature.result_shape(), 0),
            signature,
            topology: Topology::of(&module)?,
            pool: shared_pool(options.threads()),
            rng_state: RngState::of(&module),
            never_cancelled: Default::default(),
            stopwatch,
            kernel_map: None,
            dumper,
        };
        match options.backend() {
            BackendKind::Jit => jit::compile(module, common, options),
            BackendKind::Interpreter => {
                let program = InterpreterExecutable::new(module, common, options)?;
                let needs = program.needs();
                finish(program, needs, options)
            }
        }
    };
    catch_panic("compilation", || stack::with_room_for(depth, compile))
}

/// The last step on either back end.
pub(super) fn finish(
    program: impl Program,
    needs: Needs,
    options: &CompileOptions,
) -> Result<Arc<dyn Executable>> {
    let (Common { name, backend, signature, stopwatch, .. }, scratch) =
        (program.common(), program.arena_bytes());
    check_memory_limit(name, signature, needs, options)?;
    let compile_time = stopwatch.total();
    log::debug!("compiled {name} for the {backend} in {compile_time:?}; scratch: {scratch} bytes");
    Ok(Arc::new(program))
}

/// The bytes that a run is known to take besides its results.
#[derive(Clone, Copy, Default)]
pub(super) struct Needs {
    pub(super) scratch: usize,
    pub(super) fft_tables: usize,
}

pub(super) fn check_memory_limit(
    name: &str,
    signature: &Signature,
    Needs { scratch, fft_tables }: Needs,
    options: &CompileOptions,
) -> Result<()> {
    let results = signature.result_shape().leaves().map(ArrayShape::byte_size);
    let needed = results.chain([scratch, fft_tables]).fold(0, usize::saturating_add);
    let Some(limit) = options.memory_limit().filter(|&limit| needed > limit) else {
        return Ok(());
    };
    let share = match fft_tables {
        0 => String::new(),
        _ => format!(", {fft_tables} of them for FFT tables"),
    };
    Err(Error::resource_exhausted(format!(
        "a run of {name} needs at least {needed} bytes{share}, but the memory limit is {limit}"
    )))
}
