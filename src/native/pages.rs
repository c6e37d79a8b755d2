//! The pages that generated code lives in.

use std::io;

use cranelift_jit::{BranchProtection, JITMemoryKind, JITMemoryProvider, SystemMemoryProvider};
use cranelift_module::ModuleResult;

/// One mapping for all functions of a program, which keeps them within reach of each other's calls.
/// Dropping it frees the code.
///
/// Cranelift's own arena would do, but it panics where the system refuses to make pages executable.
pub(super) struct CodePages {
    system: SystemMemoryProvider,
    /// The address of the first free byte.
    next: usize,
    end: usize,
}

impl CodePages {
    pub(super) fn new(bytes: usize) -> io::Result<Self> {
        let mut system = SystemMemoryProvider::new();
        let next = system.allocate(bytes, 1, JITMemoryKind::Executable)?.expose_provenance();
        Ok(Self { system, next, end: next + bytes })
    }
}

impl JITMemoryProvider for CodePages {
    /// Programs hold functions and no data, so every kind is code.
    fn allocate(&mut self, size: usize, align: u64, _: JITMemoryKind) -> io::Result<*mut u8> {
        let start = self.next.next_multiple_of(align as usize);
        if start + size > self.end {
            return Err(io::Error::other("the code outgrew its pages"));
        }
        self.next = start + size;
        Ok(std::ptr::with_exposed_provenance_mut(start))
    }

    unsafe fn free_memory(&mut self) {
        // SAFETY: the caller's promise.
        unsafe { self.system.free_memory() }
    }

    fn finalize(&mut self, branch_protection: BranchProtection) -> ModuleResult<()> {
        self.system.finalize(branch_protection)
    }
}

impl Drop for CodePages {
    fn drop(&mut self) {
        // SAFETY: whoever calls a function keeps its `Code`, and so these pages, alive meanwhile.
        unsafe { self.free_memory() }
    }
}
