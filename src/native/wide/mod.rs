//! Compiles leaf functions with vectors of 256 and 512 bits, which Cranelift's x64 back end lacks.
//!
//! `select` turns Cranelift IR into x86 instructions on virtual registers, `regalloc2` assigns
//! real ones, and `encode` has `iced-x86` write the bytes.

mod analysis;
mod encode;
mod machine;
mod resident;
mod select;
mod table;

use regalloc2::RegallocOptions;

use super::function::{Function, MachineCode};
use crate::error::{Error, Result};

/// One thread's state, whose allocations serve function after function.
#[derive(Default)]
pub(super) struct Compiler {
    allocator: regalloc2::Ctx,
}

impl Compiler {
    pub(super) fn compile(
        &mut self,
        function: &Function,
        wants_listing: bool,
    ) -> Result<MachineCode> {
        let machine = select::select(function)?;
        let options =
            RegallocOptions { validate_ssa: cfg!(debug_assertions), ..Default::default() };
        let registers = machine::registers(machine.is_avx512);
        let allocation =
            regalloc2::run_with_ctx(&machine, &registers, &options, &mut self.allocator)
                .map_err(|error| Error::internal(format!("register allocation failed: {error}")))?;
        encode::encode(&machine, allocation, wants_listing)
    }
}
