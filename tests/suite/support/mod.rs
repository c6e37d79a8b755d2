//! What the tests and the fuzz targets share.

mod agreement;
mod readers;

use std::ptr::NonNull;
use std::slice;
use std::sync::Arc;

use hlojit::{
    ALLOCATION_ALIGNMENT, ArrayLiteral, ArrayView, Backend, BackendKind, CompileOptions,
    DeviceMemoryAllocator, HloModule, InstructionSet, Literal, Result,
};

pub use self::agreement::{Slack, difference};
pub use self::readers::{assert_compiles_or_is_refused, assert_round_trips};

/// Executables whose results are compared must draw the same random numbers.
fn seeded() -> CompileOptions {
    CompileOptions::new().with_rng_seed(0)
}

pub fn interpreter() -> CompileOptions {
    seeded().with_backend(BackendKind::Interpreter)
}

/// The JIT at each instruction set that this processor has, with the name of the set.
pub fn jits() -> impl Iterator<Item = (String, CompileOptions)> {
    InstructionSet::supported().map(|set| (set.to_string(), seeded().with_instruction_set(set)))
}

/// Runs a module on borrowed arguments that end exactly at a guard page, and so are only aligned
/// for their elements. The results and the arena are poisoned, and end at guard pages too.
pub fn run_guarded(
    module: &HloModule,
    arguments: &[Literal],
    options: CompileOptions,
) -> Result<Literal> {
    let backend = Backend::new(options).with_allocator(guard_page_allocator());
    let copies: Vec<_> = arguments.iter().flat_map(Literal::leaves).map(GuardedCopy::new).collect();
    let views = copies
        .iter()
        .map(|copy| ArrayView::from_bytes(copy.original.shape().clone(), copy.bytes()));
    let views = views.collect::<Result<Vec<_>>>()?;
    let result = backend.compile(module.clone())?.call_with(&backend.run_options(0)?, &views)?;
    assert!(
        copies.iter().all(|copy| copy.bytes() == copy.original.bytes()),
        "a borrowed argument was changed"
    );
    result.to_literal()
}

fn guard_page_allocator() -> Arc<dyn DeviceMemoryAllocator> {
    Backend::new(CompileOptions::new().with_guard_pages(true)).memory_allocator().clone()
}

/// An array's bytes, at the very end of a block.
struct GuardedCopy<'a> {
    original: &'a ArrayLiteral,
    block: NonNull<u8>,
    size: usize,
}

impl<'a> GuardedCopy<'a> {
    fn new(original: &'a ArrayLiteral) -> Self {
        let bytes = original.bytes();
        let size = bytes.len().max(1).next_multiple_of(ALLOCATION_ALIGNMENT);
        let block = guard_page_allocator().allocate(0, size).unwrap();
        // SAFETY: the block is new, and has room for the bytes.
        unsafe { block.as_ptr().add(size - bytes.len()).copy_from(bytes.as_ptr(), bytes.len()) };
        Self { original, block, size }
    }

    fn bytes(&self) -> &[u8] {
        let length = self.original.bytes().len();
        // SAFETY: these bytes of the block are initialized, and live as long as `self`.
        unsafe { slice::from_raw_parts(self.block.as_ptr().add(self.size - length), length) }
    }
}

impl Drop for GuardedCopy<'_> {
    fn drop(&mut self) {
        // SAFETY: the block came from such an allocator, with this size.
        unsafe { guard_page_allocator().deallocate(0, self.block, self.size) }
    }
}
