//! Compiles one function at a time, with Cranelift or with the wide selector.

use cranelift_codegen::control::ControlPlane;
use cranelift_codegen::ir::{self, ExternalName, LibCall};
use cranelift_codegen::{Context, FinalizedMachReloc, FinalizedRelocTarget};

use super::Target;
use super::function::{Function, MachineCode, Reference};
use super::object::Relocation;
use crate::error::{Error, Result};

/// One thread's state, whose allocations serve function after function.
pub(super) struct Compiler<'a> {
    target: &'a Target,
    wants_listing: bool,
    cranelift: Context,
    #[cfg(feature = "wide")]
    wide: super::wide::Compiler,
}

impl<'a> Compiler<'a> {
    pub(super) fn new(target: &'a Target, wants_listing: bool) -> Self {
        Self {
            target,
            wants_listing,
            cranelift: Context::new(),
            #[cfg(feature = "wide")]
            wide: Default::default(),
        }
    }

    pub(super) fn compile(&mut self, mut function: Function) -> Result<MachineCode> {
        #[cfg(feature = "wide")]
        if function.backend != super::function::Backend::Cranelift {
            return self.wide.compile(
                &function,
                self.target.isa.flags().is_pic(),
                self.wants_listing,
            );
        }
        self.cranelift.clear();
        self.cranelift.func = std::mem::replace(&mut function.ir, ir::Function::new());
        self.cranelift.set_disasm(self.wants_listing);
        let outcome = self.cranelift.compile(&*self.target.isa, &mut ControlPlane::default());
        outcome.map_err(|error| Error::internal(format!("Cranelift failed: {:?}", error.inner)))?;
        let code = self.cranelift.take_compiled_code().expect("compilation succeeded");
        std::mem::swap(&mut self.cranelift.func, &mut function.ir);
        let relocations = code.buffer.relocs().iter().map(|each| relocation(each, &function));
        Ok(MachineCode {
            bytes: code.code_buffer().to_vec(),
            relocations: relocations.collect::<Result<_>>()?,
            listing: code.vcode,
        })
    }
}

fn relocation(
    &FinalizedMachReloc { offset, kind, ref target, addend }: &FinalizedMachReloc,
    function: &Function,
) -> Result<Relocation<Reference>> {
    let unknown = || Error::internal(format!("cannot relocate {target:?} by {kind}"));
    let FinalizedRelocTarget::ExternalName(name) = target else { return Err(unknown()) };
    let symbol = match name {
        ExternalName::User(name) => function.reference(*name),
        ExternalName::LibCall(LibCall::FmaF32) => Reference::Import("fmaf"),
        ExternalName::LibCall(LibCall::FmaF64) => Reference::Import("fma"),
        _ => return Err(unknown()),
    };
    Ok(Relocation { offset, kind, symbol, addend })
}
