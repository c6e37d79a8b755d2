//! What the tests and the fuzz targets share.

mod agreement;
mod guard_pages;

use std::sync::Arc;

use hlojit::{
    ArrayView, Backend, BackendKind, CompileOptions, HloModule, HloRunner, InstructionSet, Literal,
    Result,
};

pub use self::agreement::{Slack, difference};
pub use self::guard_pages::{Edge, GuardPageAllocator, GuardedBlock};

pub fn interpreter() -> CompileOptions {
    CompileOptions::new().with_backend(BackendKind::Interpreter)
}

/// The JIT at each instruction set that this processor has, with the name of the set.
pub fn jits() -> impl Iterator<Item = (String, CompileOptions)> {
    InstructionSet::supported()
        .map(|set| (set.to_string(), CompileOptions::new().with_instruction_set(set)))
}

/// Runs a module with each argument, each result and the arena against a guard page.
///
/// At [`Edge::Start`] the arguments are donated. At [`Edge::End`] they are borrowed, have no slack
/// and are only aligned for their elements.
pub fn run_guarded(
    module: &HloModule,
    arguments: &[Literal],
    options: CompileOptions,
    edge: Edge,
) -> Result<Literal> {
    let backend = Backend::new(options).with_allocator(Arc::new(GuardPageAllocator(edge)));
    if edge == Edge::Start {
        return HloRunner::with_backend(backend).execute(module.clone(), arguments);
    }
    let arrays: Vec<_> = arguments.iter().flat_map(Literal::leaves).collect();
    let blocks: Vec<_> =
        arrays.iter().map(|array| GuardedBlock::read_only(array.bytes())).collect();
    let views = arrays
        .iter()
        .zip(&blocks)
        .map(|(array, block)| ArrayView::from_bytes(array.shape().clone(), block.bytes()));
    let views = views.collect::<Result<Vec<_>>>()?;
    backend.compile(module.clone())?.call_with(&backend.run_options(0)?, &views)?.to_literal()
}
