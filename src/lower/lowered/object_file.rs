//! Compiles a module as far as an object file.

use super::Lowered;
use crate::artifact::linked::LinkedProgram;
use crate::error::Result;
use crate::lower::c_function::{self, CArrays};
use crate::native::{ObjectContents, Target};
use crate::stored::encode;

/// An object file, with what its header must say.
pub(crate) struct CompiledObject {
    pub(crate) bytes: Vec<u8>,
    pub(crate) scratch_bytes: usize,
    pub(crate) calls_routines: bool,
}

impl Lowered {
    /// The machine must be [for an object file](crate::context::Machine::is_for_object_file).
    pub(crate) fn compile_object(
        mut self,
        name: &str,
        arrays: &CArrays,
        rng_skipped: u128,
    ) -> Result<CompiledObject> {
        let calls_routines = !self.routines.described.is_empty();
        let exported = c_function::define(&mut self.program, self.entry, arrays, calls_routines);
        let code = self.program.compile()?;
        let (routines, constants, _) = self.routines.finish(&code, &self.machine)?;
        let constant_bytes = constants.iter().map(|constant| constant.len()).collect();
        let description = encode(&LinkedProgram { routines, constant_bytes, rng_skipped });
        let description = calls_routines.then_some(&description[..]);
        let contents = ObjectContents { name, exported, constants: &constants, description };
        Ok(CompiledObject {
            bytes: code.to_object_file(&Target::new(&self.machine)?, &contents)?,
            scratch_bytes: self.arena_bytes.saturating_add(arrays.table_bytes()),
            calls_routines,
        })
    }
}
