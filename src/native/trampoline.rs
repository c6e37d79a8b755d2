//! A function through which generated code calls Rust without losing its registers.
//!
//! An ordinary call overwrites every vector register, so even one that never runs makes the
//! allocator keep a loop's floats on the stack.

use std::sync::OnceLock;

use super::{Code, FunctionKind, Program, Target};
use crate::error::Result;

/// How many arguments the trampoline passes on. The callee's address follows them.
pub(super) const ARGUMENTS: usize = 3;

/// The trampoline, made once for the process. Its calling convention is `preserve_all`.
pub(super) fn address() -> Option<usize> {
    static TRAMPOLINE: OnceLock<Option<(Code, usize)>> = OnceLock::new();
    TRAMPOLINE.get_or_init(|| build().ok()).as_ref().map(|&(_, address)| address)
}

fn build() -> Result<(Code, usize)> {
    let mut program = Program::new(Target::host(hlojit_runtime::InstructionSet::Portable)?);
    let id = program.declare("trampoline", ARGUMENTS + 1, false);
    let mut emitter = program.emitter(id, FunctionKind::Stock);
    emitter.become_trampoline();
    program.define(emitter);
    let code = program.link(1)?;
    let address = code.address(id).expose_provenance();
    Ok((code, address))
}
