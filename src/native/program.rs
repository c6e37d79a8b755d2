//! Collects functions and compiles them.

use std::cmp::Reverse;
use std::fmt::Write;
use std::sync::{Mutex, PoisonError};
use std::thread;

use cranelift_codegen::Context;
use cranelift_codegen::control::ControlPlane;
use cranelift_module::{FuncId, ModuleReloc};

use super::function::{Function, MachineCode};
use super::{Code, Emitter, FunctionId, FunctionKind, Target};
use crate::error::{Error, Result};

/// Fewer instructions than this compile in less time than it takes to hand them to a thread.
const INSTRUCTIONS_PER_THREAD: usize = 600;

/// Functions that can call each other, on their way to becoming [`Code`].
pub(crate) struct Program {
    target: Target,
    declarations: Vec<(String, FunctionId)>,
    definitions: Vec<(FunctionId, Function)>,
}

impl Program {
    pub(crate) fn new(target: Target) -> Self {
        Self { target, declarations: Vec::new(), definitions: Vec::new() }
    }

    pub(crate) fn target(&self) -> &Target {
        &self.target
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

    /// Starts the body of a function. `Wide` means `Stock` where vectors stop at 128 bits.
    pub(crate) fn emitter(&self, id: FunctionId, kind: FunctionKind) -> Emitter {
        Emitter::new(&self.target, id, kind)
    }

    /// Takes the body of a function, after [`Emitter::finish`].
    pub(crate) fn define(&mut self, emitter: Emitter) {
        self.definitions.push(emitter.into_function());
    }

    /// Compiles the functions, on up to `threads` threads, and makes them callable.
    pub(crate) fn link(self, threads: usize) -> Result<Code> {
        let compiled = compile_all(&self.target, self.definitions, threads)?;
        Code::link(&self.target, self.declarations, &compiled)
    }

    /// The Cranelift IR of the functions defined so far.
    pub(crate) fn ir_text(&self) -> String {
        let mut text = String::new();
        for (id, function) in &self.definitions {
            let _ = writeln!(text, "; {} ({:?})", self.name(*id), function.backend);
            for (index, reserved) in function.reserved.iter().enumerate() {
                let _ = writeln!(text, "; fn{index} is {reserved:?}");
            }
            let _ = writeln!(text, "{}", function.ir.display());
        }
        text
    }

    /// Compiles the functions defined so far to machine code, and gives that as assembly text.
    pub(crate) fn assembly_text(&self) -> Result<String> {
        let mut text = String::new();
        let mut compiler = Compiler::new(&self.target, true);
        for (id, function) in &self.definitions {
            let (ir, reserved) = (function.ir.clone(), function.reserved.clone());
            let code = compiler.compile(*id, Function { ir, reserved, ..*function })?;
            let _ = writeln!(text, "; {} ({} bytes)", self.name(*id), code.bytes.len());
            let _ = writeln!(text, "{}", code.listing.unwrap_or_default());
        }
        Ok(text)
    }

    fn name(&self, id: FunctionId) -> &str {
        &self.declarations[id.index as usize].0
    }
}

fn compile_all(
    target: &Target,
    mut functions: Vec<(FunctionId, Function)>,
    threads: usize,
) -> Result<Vec<(FunctionId, MachineCode)>> {
    let size = |function: &Function| function.ir.dfg.num_insts();
    functions.sort_by_key(|(_, function)| Reverse(size(function)));
    // The largest function occupies one thread; only the rest can be shared out.
    let shared: usize = functions.iter().skip(1).map(|(_, function)| size(function)).sum();
    let helpers =
        (shared / INSTRUCTIONS_PER_THREAD).min(threads.min(functions.len()).saturating_sub(1));

    let queue = Mutex::new(functions.into_iter());
    let next = || queue.lock().unwrap_or_else(PoisonError::into_inner).next();
    let work = || {
        let mut compiler = Compiler::new(target, false);
        std::iter::from_fn(next)
            .map(|(id, function)| Ok((id, compiler.compile(id, function)?)))
            .collect::<Result<Vec<_>>>()
    };
    let mut compiled = thread::scope(|scope| {
        // A thread that cannot be started leaves its share to the others.
        let helpers: Vec<_> = (0..helpers)
            .filter_map(|_| thread::Builder::new().spawn_scoped(scope, work).ok())
            .collect();
        let mut compiled = work()?;
        for helper in helpers {
            let share = helper.join().map_err(|_| Error::internal("code generation panicked"))?;
            compiled.extend(share?);
        }
        Ok::<_, Error>(compiled)
    })?;
    compiled.sort_by_key(|(id, _)| id.index);
    Ok(compiled)
}

/// One thread's state, whose allocations serve function after function.
struct Compiler<'a> {
    target: &'a Target,
    wants_listing: bool,
    stock: Context,
    #[cfg(feature = "wide")]
    wide: super::wide::Compiler,
}

impl<'a> Compiler<'a> {
    fn new(target: &'a Target, wants_listing: bool) -> Self {
        Self {
            target,
            wants_listing,
            stock: Context::new(),
            #[cfg(feature = "wide")]
            wide: Default::default(),
        }
    }

    fn compile(&mut self, id: FunctionId, function: Function) -> Result<MachineCode> {
        #[cfg(feature = "wide")]
        if function.backend != super::function::Backend::Stock {
            return self.wide.compile(&function, self.wants_listing);
        }
        self.stock.clear();
        self.stock.func = function.ir;
        self.stock.set_disasm(self.wants_listing);
        let outcome = self.stock.compile(&*self.target.isa, &mut ControlPlane::default());
        outcome.map_err(|error| Error::internal(format!("Cranelift failed: {:?}", error.inner)))?;
        let code = self.stock.take_compiled_code().expect("compilation succeeded");
        let relocations = code.buffer.relocs().iter().map(|relocation| {
            ModuleReloc::from_mach_reloc(relocation, &self.stock.func, FuncId::from_u32(id.index))
        });
        Ok(MachineCode {
            bytes: code.code_buffer().to_vec(),
            relocations: relocations.collect(),
            listing: code.vcode,
        })
    }
}
