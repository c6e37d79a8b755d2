//! Collects functions and compiles them.

use std::fmt::Write;

use rustc_hash::FxHashMap;

use super::backlog::Backlog;
use super::compiler::Compiler;
use super::emitter::{RARE_ARGUMENTS, REFERENCE_NAMESPACE};
use super::function::{MachineCode, Reference};
use super::object::{ObjectFunction, Symbol};
use super::{Emitter, FunctionId, FunctionKind, ObjectCode, Target};
use crate::error::{Error, Result};

/// Functions that can call each other, on their way to becoming [`ObjectCode`].
pub(crate) struct Program {
    target: Target,
    declarations: Vec<(String, FunctionId)>,
    definitions: Backlog,
    trampoline: Option<FunctionId>,
}

impl Program {
    /// With several `threads`, a function may be compiled as soon as it is defined, and cannot be listed.
    pub(crate) fn new(target: Target, threads: usize) -> Self {
        let definitions = Backlog::new(target.clone(), threads);
        Self { target, declarations: Vec::new(), definitions, trampoline: None }
    }

    /// Declares a function of at most six `I64` parameters, which may return an `I32` status.
    /// One that nothing refers to need not be defined.
    pub(crate) fn declare(
        &mut self,
        name: &str,
        parameters: usize,
        returns_status: bool,
    ) -> FunctionId {
        assert!(parameters <= 6, "parameters are passed in registers");
        let id = FunctionId { index: self.declarations.len() as u32, parameters, returns_status };
        self.declarations.push((format!("{name}#{}", id.index), id));
        id
    }

    /// Adds to a function's name what it computes, for people. A shared function keeps its first.
    pub(crate) fn label<'a>(&mut self, id: FunctionId, words: impl Iterator<Item = &'a str>) {
        let name = &mut self.declarations[id.index as usize].0;
        if !name.contains(' ') {
            name.extend(words.flat_map(|word| [" ", word]));
        }
    }

    /// Starts the body of a function. `Wide` means `Narrow` where vectors stop at 128 bits.
    pub(crate) fn emitter(&self, id: FunctionId, kind: FunctionKind) -> Emitter {
        Emitter::new(&self.target, id, kind)
    }

    /// Takes the body of a function, after [`Emitter::finish`].
    pub(crate) fn define(&mut self, emitter: Emitter) {
        let (id, function) = emitter.into_function();
        let needs_trampoline =
            function.references.iter().any(|reference| matches!(reference, Reference::Trampoline));
        self.definitions.push((id, function));
        if needs_trampoline && self.trampoline.is_none() {
            let id = self.declare("trampoline", RARE_ARGUMENTS + 1, false);
            let mut emitter = self.emitter(id, FunctionKind::Narrow);
            emitter.become_trampoline();
            self.definitions.push(emitter.into_function());
            self.trampoline = Some(id);
        }
    }

    pub(crate) fn compile(mut self) -> Result<ObjectCode> {
        let compiled = self.definitions.finish()?;
        let mut constants = Vec::new();
        // Clones of one literal share their memory, and so become one constant.
        let mut constant_numbers = FxHashMap::default();
        let mut symbol_of = |reference| match reference {
            Reference::Function(id) => Symbol::Function(id),
            Reference::Trampoline => Symbol::Function(self.trampoline.expect("`define` made it")),
            Reference::Import(name) => Symbol::Import(name),
            Reference::Constant(array) => {
                let number = constant_numbers.entry(array.bytes().as_ptr()).or_insert_with(|| {
                    constants.push(array);
                    constants.len() - 1
                });
                Symbol::Constant(*number)
            }
        };
        let mut functions = Vec::with_capacity(compiled.len());
        for (id, MachineCode { bytes, relocations, .. }) in compiled {
            let name = std::mem::take(&mut self.declarations[id.index as usize].0);
            let relocations =
                relocations.into_iter().map(|each| each.map(&mut symbol_of)).collect();
            functions.push(ObjectFunction { id, name, bytes, relocations });
        }
        let object = ObjectCode { functions, constants };
        match object.undefined_function() {
            Some(id) => {
                let name = &self.declarations[id.index as usize].0;
                Err(Error::internal(format!("{name} is used but not defined")))
            }
            None => Ok(object),
        }
    }

    /// The Cranelift IR of the functions defined so far.
    pub(crate) fn ir_text(&self) -> String {
        let mut text = String::new();
        for (id, function) in &self.definitions.listed() {
            let _ = writeln!(text, "; {} ({:?})", self.name(*id), function.backend);
            for (index, reserved) in function.reserved.iter().enumerate() {
                let _ = writeln!(text, "; fn{index} is {reserved:?}");
            }
            for (index, reference) in function.references.iter().enumerate() {
                let meaning = match reference {
                    Reference::Function(id) => self.name(*id).to_owned(),
                    Reference::Trampoline => "the trampoline".to_owned(),
                    Reference::Constant(array) => format!("a constant {}", array.shape()),
                    Reference::Import(name) => (*name).to_owned(),
                };
                let _ = writeln!(text, "; u{REFERENCE_NAMESPACE}:{index} is {meaning}");
            }
            let _ = writeln!(text, "{}", function.ir.display());
        }
        text
    }

    /// Compiles the functions defined so far to machine code, and gives that as assembly text.
    pub(crate) fn assembly_text(&self) -> Result<String> {
        let mut text = String::new();
        let mut compiler = Compiler::new(&self.target, true);
        for (id, function) in &self.definitions.listed() {
            let code = compiler.compile(function.clone())?;
            let _ = writeln!(text, "; {} ({} bytes)", self.name(*id), code.bytes.len());
            let _ = writeln!(text, "{}", code.listing.unwrap_or_default());
        }
        Ok(text)
    }

    fn name(&self, id: FunctionId) -> &str {
        &self.declarations[id.index as usize].0
    }
}
