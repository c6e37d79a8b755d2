//! Compiles leaf functions with vectors of 256 and 512 bits, which Cranelift's x64 back end lacks.
//!
//! `select` turns Cranelift IR into x86 instructions on virtual registers, `linear_scan` or else
//! `regalloc2` assigns real ones, and `encode` has `iced-x86` write the bytes.

mod analysis;
mod encode;
mod linear_scan;
mod machine;
mod resident;
mod select;
mod table;
mod windows;

use cranelift_codegen::settings::{self, Flags};
use cranelift_codegen::verify_function;
use regalloc2::checker::Checker;
use regalloc2::{MachineEnv, Output, RegallocOptions};

use self::machine::MachineFunction;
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
        is_position_independent: bool,
        wants_listing: bool,
    ) -> Result<MachineCode> {
        if cfg!(debug_assertions) {
            verify(function)?;
        }
        let mut machine = select::select(function)?;
        machine.is_position_independent = is_position_independent;
        let options =
            RegallocOptions { validate_ssa: cfg!(debug_assertions), ..Default::default() };
        let registers = machine::registers(machine.is_avx512);
        if let Some(allocation) = linear_scan::allocate(&machine, &registers) {
            if cfg!(debug_assertions) {
                check(&machine, &registers, &allocation)?;
            }
            return encode::encode(function, &machine, &allocation, wants_listing);
        }
        let allocation =
            regalloc2::run_with_ctx(&machine, &registers, &options, &mut self.allocator)
                .map_err(|error| Error::internal(format!("register allocation failed: {error}")))?;
        encode::encode(function, &machine, allocation, wants_listing)
    }
}

/// Cranelift's verifier knows the wide types, though its back end does not.
fn verify(function: &Function) -> Result<()> {
    verify_function(&function.ir, &Flags::new(settings::builder()))
        .map_err(|errors| Error::internal(format!("a wide function is malformed: {errors}")))
}

/// Follows every value through its registers, along all paths.
fn check(machine: &MachineFunction, registers: &MachineEnv, allocation: &Output) -> Result<()> {
    let mut checker = Checker::new(machine, registers);
    checker.prepare(allocation);
    checker.run().map_err(|errors| Error::internal(format!("a register is wrong: {errors:?}")))
}
