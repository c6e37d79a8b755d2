//! Linked machine code, and the memory that holds it.

use std::fmt::Display;
use std::fs::File;
use std::io::Write;
use std::sync::Mutex;

use cranelift_jit::{JITBuilder, JITModule};
use cranelift_module::{
    FuncId, Linkage, Module, ModuleError, ModuleRelocTarget, default_libcall_names,
};

use super::function::{MachineCode, signature};
use super::pages::CodePages;
use super::{FunctionId, Target};
use crate::error::{Error, Result};

/// Functions start on a cache line, which also aligns the loops and constants inside them.
const FUNCTION_ALIGNMENT: u64 = 64;
/// Room that the linker may take for a call that is out of a branch's reach.
const VENEER_BYTES: usize = 32;

/// Callable functions. Their pages are writable while linking, then executable, and never both.
pub(crate) struct Code {
    declarations: Vec<(String, FunctionId)>,
    /// The address and the size of each function that was defined.
    extents: Vec<Option<(usize, usize)>>,
    /// Owns the pages. Only dropping touches it; the mutex makes it `Sync`.
    _module: Mutex<JITModule>,
}

impl Code {
    pub(super) fn link(
        target: &Target,
        declarations: Vec<(String, FunctionId)>,
        functions: &[(FunctionId, MachineCode)],
    ) -> Result<Self> {
        check_references(&declarations, functions)?;
        let size = |code: &MachineCode| code.bytes.len() + code.relocations.len() * VENEER_BYTES;
        let padded = |code| size(code).next_multiple_of(FUNCTION_ALIGNMENT as usize);
        let bytes = functions.iter().map(|(_, code)| padded(code)).sum::<usize>();
        let pages = CodePages::new(bytes).map_err(|error| {
            Error::resource_exhausted(format!("cannot allocate {bytes} bytes for code: {error}"))
        })?;
        let mut builder = JITBuilder::with_isa(target.isa.clone(), default_libcall_names());
        builder.memory_provider(Box::new(pages));

        let mut module = JITModule::new(builder);
        for (name, id) in &declarations {
            let call_conv = target.isa.default_call_conv();
            let signature = signature(id.parameters, id.returns_status, call_conv);
            module.declare_function(name, Linkage::Local, &signature).map_err(link_error)?;
        }
        for (id, code) in functions {
            let id = FuncId::from_u32(id.index);
            module
                .define_function_bytes(id, FUNCTION_ALIGNMENT, &code.bytes, &code.relocations)
                .map_err(link_error)?;
        }
        module.finalize_definitions().map_err(protection_error)?;

        let mut extents = vec![None; declarations.len()];
        for (id, code) in functions {
            let address = module.get_finalized_function(FuncId::from_u32(id.index));
            extents[id.index as usize] = Some((address.expose_provenance(), code.bytes.len()));
        }
        Ok(Self { declarations, extents, _module: Mutex::new(module) })
    }

    /// The entry point of a defined function, valid while `self` lives.
    pub(crate) fn address(&self, id: FunctionId) -> *const u8 {
        let (address, _) = self.extents[id.index as usize].expect("the function was defined");
        std::ptr::with_exposed_provenance(address)
    }

    /// The size of all functions, without the padding between them.
    pub(crate) fn bytes(&self) -> usize {
        self.extents.iter().flatten().map(|(_, size)| size).sum()
    }

    /// Appends the functions to the file in which Linux's `perf` looks up generated code.
    pub(crate) fn add_to_perf_map(&self) -> Result<()> {
        let line = |((name, _), extent): (&(String, _), &Option<(usize, usize)>)| {
            let name = name.replace(char::is_control, " ");
            extent.map(|(address, size)| format!("{address:x} {size:x} {name}\n"))
        };
        let lines: String = self.declarations.iter().zip(&self.extents).filter_map(line).collect();
        let path = format!("/tmp/perf-{}.map", std::process::id());
        let file = File::options().create(true).append(true).open(&path);
        file.and_then(|mut file| file.write_all(lines.as_bytes()))
            .map_err(|error| Error::invalid_argument(format!("cannot write {path}: {error}")))
    }
}

/// The linker would panic on a reference to a function with no body.
fn check_references(
    declarations: &[(String, FunctionId)],
    functions: &[(FunctionId, MachineCode)],
) -> Result<()> {
    for relocation in functions.iter().flat_map(|(_, code)| &code.relocations) {
        if let ModuleRelocTarget::User { index, .. } = relocation.name
            && functions.binary_search_by_key(&index, |(id, _)| id.index).is_err()
        {
            let name = &declarations[index as usize].0;
            return Err(link_error(format!("{name} is used but not defined")));
        }
    }
    Ok(())
}

fn link_error(cause: impl Display) -> Error {
    Error::internal(format!("cannot link generated code: {cause}"))
}

/// A policy such as SELinux's `execmem` or systemd's `MemoryDenyWriteExecute` causes this.
fn protection_error(error: ModuleError) -> Error {
    let ModuleError::Backend(error) = error else { return link_error(error) };
    Error::unimplemented(format!(
        "the system refuses executable memory, which the JIT needs and the interpreter does not: {}",
        error.root_cause()
    ))
}
