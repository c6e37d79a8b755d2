//! Parses a module's computations and instructions. A name is defined before it is used.

use std::sync::Arc;

use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use super::NAME;
use super::attributes::Attributes;
use super::header::{header, skip_value, stack_frames};
use super::literal::literal;
use super::operation::{expansion, operation, refusal};
use super::shape::{at_shape, shape};
use crate::error::{Result, bail, ensure};
use crate::formats::assemble::{Phase, StackFrames, set_entry_layouts, started_result_shape};
use crate::formats::scanner::Scanner;
use crate::hlo::infer::infer_shape;
use crate::hlo::limits::{MAX_NESTING, ShapeBudget, too_deep};
use crate::hlo::{
    Computation, ComputationId, Fault, HloModule, Instruction, InstructionId, Op, Operands, Origin,
    verify_whole,
};
use crate::shape::Shape;

/// Parses and verifies a module.
pub(in crate::formats) fn parse(text: &str, source_name: &str) -> Result<HloModule> {
    let mut parser = Parser {
        scanner: Scanner::new(text, source_name),
        stack_frames: StackFrames::default(),
        module: HloModule::new(String::new(), Vec::new(), ComputationId::new(0)),
        computations: FxHashMap::default(),
        offsets: Vec::new(),
        shapes: ShapeBudget::default(),
        depth: 0,
    };
    let (start, mut layout) = (parser.scanner.offset(), None);
    if parser.scanner.eat_keyword("HloModule", &NAME) {
        layout = header(&mut parser.scanner, &mut parser.module)?;
    }
    stack_frames(&mut parser.scanner, &mut parser.stack_frames)?;
    if parser.scanner.offset() == start && !parser.is_at_computation() {
        let what = "a module, which starts with `HloModule` in HLO and with `module` in StableHLO";
        return Err(parser.scanner.expected(what));
    }
    parser.computations()?;
    let Parser { scanner, mut module, offsets, .. } = parser;
    if module.name.is_empty() {
        module.name = format!("module_{}", module.entry().name);
    }
    verify_whole(&module).map_err(|Fault { place, error }| match place {
        Some((computation, id)) => scanner.locate(
            offsets[computation.index()][id.index()],
            error.context(module[computation][id].op.opcode()),
        ),
        None => scanner.locate(start, error),
    })?;
    if let Some(layout) = layout {
        let entry = module.entry;
        set_entry_layouts(&mut module[entry], &layout.parameters, &layout.result)
            .map_err(|error| scanner.locate(layout.offset, error))?;
    }
    Ok(module)
}

pub(super) struct Parser<'a> {
    pub(super) scanner: Scanner<'a>,
    pub(super) stack_frames: StackFrames,
    module: HloModule,
    computations: FxHashMap<&'a str, ComputationId>,
    /// Where each instruction of each computation is written.
    offsets: Vec<Vec<usize>>,
    shapes: ShapeBudget,
    /// How many instructions are open around the one being read.
    depth: usize,
}

type Binding = (InstructionId, Phase);

/// The computation being read.
#[derive(Default)]
pub(super) struct Scope<'a> {
    instructions: Vec<Instruction>,
    offsets: Vec<usize>,
    names: FxHashMap<&'a str, Binding>,
}

impl Scope<'_> {
    pub(super) fn lookup(&self, name: &str) -> Result<Binding> {
        match self.names.get(name) {
            Some(&binding) => Ok(binding),
            None => bail!("no instruction named `{name}` comes before this one"),
        }
    }

    fn shape(&self, id: InstructionId) -> &Shape {
        &self.instructions[id.index()].shape
    }
}

/// An instruction as it is written.
struct Written<'a> {
    name: &'a str,
    shape: Option<Shape>,
    opcode: &'a str,
    phase: Phase,
    /// A parameter or a constant, whose parentheses hold no operands.
    leaf: Option<Op>,
    operands: Operands,
    attributes: Attributes<'a>,
}

pub(super) fn name<'a>(scanner: &mut Scanner<'a>) -> Result<&'a str> {
    scanner.eat(b'%');
    match scanner.word(&NAME) {
        "" => Err(scanner.expected("a name")),
        name => Ok(name),
    }
}

impl<'a> Parser<'a> {
    /// Without an `ENTRY`, the last one is the entry.
    fn computations(&mut self) -> Result<()> {
        let mut entry = None;
        if self.scanner.at_end() {
            return Err(self.scanner.expected("a computation"));
        }
        while !self.scanner.at_end() {
            if !self.is_at_computation() {
                return Err(self.scanner.expected("a computation, or the end of the module"));
            }
            let offset = self.scanner.offset();
            let is_entry = self.scanner.eat_keyword("ENTRY", &NAME);
            let name = name(&mut self.scanner)?;
            self.scanner.eat_adjacent(b':');
            let result = self.signature()?;
            let id = self.body(name)?;
            let actual = self.module[id].result_shape();
            let fault = match result {
                Some(stated) if !stated.is_compatible(actual) => Some(format!(
                    "`{name}` is declared to return {stated}, but its root is {actual}"
                )),
                _ if self.computations.insert(name, id).is_some() => {
                    Some(format!("there is already a computation named `{name}`"))
                }
                _ if is_entry && entry.replace(id).is_some() => Some("a second ENTRY".into()),
                _ => None,
            };
            if let Some(message) = fault {
                return Err(self.scanner.error_at(offset, message));
            }
            self.module.entry = entry.unwrap_or(id);
            if self.scanner.eat(b',') {
                self.scanner.expect_str("execution_thread")?;
                self.scanner.expect(b'=')?;
                skip_value(&mut self.scanner)?;
            }
            stack_frames(&mut self.scanner, &mut self.stack_frames)?;
        }
        Ok(())
    }

    /// Tells a computation from stray text, such as a line that a program printed beside the module.
    fn is_at_computation(&self) -> bool {
        let mut ahead = self.scanner;
        let (is_entry, is_named) = (ahead.eat_keyword("ENTRY", &NAME), name(&mut ahead).is_ok());
        ahead.eat_adjacent(b':');
        is_entry || is_named && matches!(ahead.peek(), b'{' | b'(')
    }

    /// Gives the result of `(a: f32[]) -> f32[]`, if that comes next.
    fn signature(&mut self) -> Result<Option<Shape>> {
        if self.scanner.peek() != b'(' {
            return Ok(None);
        }
        self.scanner.group()?;
        self.scanner.expect_str("->")?;
        shape(&mut self.scanner).map(Some)
    }

    /// A computation's name, or a body in its place.
    pub(super) fn callee(&mut self) -> Result<ComputationId> {
        if self.scanner.peek() == b'{' {
            return self.body("nested");
        }
        let offset = self.scanner.offset();
        let name = name(&mut self.scanner)?;
        self.computations.get(name).copied().ok_or_else(|| {
            let message = format!("no computation named `{name}` comes before this one");
            self.scanner.error_at(offset, message)
        })
    }

    /// Without a `ROOT`, the last instruction is the root.
    fn body(&mut self, computation_name: &str) -> Result<ComputationId> {
        self.scanner.expect(b'{')?;
        let mut scope = Scope::default();
        let mut root = None;
        let (root, phase) = loop {
            let offset = self.scanner.offset();
            let is_root = self.scanner.eat_keyword("ROOT", &NAME);
            let name = name(&mut self.scanner)?;
            self.scanner.expect(b'=')?;
            let binding = self.instruction(&mut scope, Some(name), offset)?;
            if scope.names.insert(name, binding).is_some() {
                let message = format!("there is already an instruction named `{name}`");
                return Err(self.scanner.error_at(offset, message));
            }
            if is_root && root.replace(binding).is_some() {
                return Err(self.scanner.error_at(offset, "a second ROOT"));
            }
            if self.scanner.eat(b'}') {
                break root.unwrap_or(binding);
            }
        };
        (Phase::Whole.check_operand(phase))
            .map_err(|error| self.scanner.locate(scope.offsets[root.index()], error))?;
        self.offsets.push(scope.offsets);
        let computation = Computation::new(computation_name.into(), scope.instructions, root);
        Ok(self.module.add_computation(computation))
    }

    /// What follows the `=`. One written in place of an operand has no name and no attributes.
    fn instruction(
        &mut self,
        scope: &mut Scope<'a>,
        name: Option<&'a str>,
        offset: usize,
    ) -> Result<Binding> {
        if self.depth == MAX_NESTING {
            return Err(self.scanner.locate(offset, too_deep("instructions", MAX_NESTING)));
        }
        self.depth += 1;
        let shape = at_shape(self.scanner).then(|| shape(&mut self.scanner)).transpose()?;
        let (opcode, phase) = Phase::of(self.scanner.word(&NAME));
        if opcode.is_empty() {
            return Err(self.scanner.expected("a shape or an opcode"));
        }
        let mut written = Written {
            name: name.unwrap_or(opcode),
            shape,
            opcode,
            phase,
            leaf: None,
            operands: Operands::new(),
            attributes: Attributes::default(),
        };
        self.scanner.expect(b'(')?;
        if matches!(opcode, "parameter" | "constant") {
            written.leaf = Some(self.leaf(&written, offset)?);
            self.scanner.expect(b')')?;
        } else {
            while self.scanner.next_item(b')', written.operands.is_empty())? {
                written.operands.push(self.operand(scope, phase)?);
            }
        }
        if name.is_some() {
            self.attributes(scope, &mut written.attributes).map_err(|error| {
                refusal(opcode).map_or(error, |error| self.scanner.locate(offset, error))
            })?;
        }
        self.depth -= 1;
        if matches!(phase, Phase::Update | Phase::Done) {
            return match written.operands[..] {
                [started] => Ok((started, phase)),
                _ => Err(self.scanner.error_at(offset, "expected one operand")),
            };
        }
        let instruction = self
            .complete(scope, &mut written, offset)
            .map_err(|error| self.scanner.locate(offset, error))?;
        if let Some((key, offset)) = written.attributes.unclaimed() {
            return Err(self
                .scanner
                .error_at(offset, format!("`{opcode}` has no attribute `{key}`")));
        }
        scope.instructions.push(instruction);
        scope.offsets.push(offset);
        Ok((InstructionId::new(scope.instructions.len() - 1), phase))
    }

    fn leaf(&mut self, written: &Written, offset: usize) -> Result<Op> {
        match (written.opcode, &written.shape) {
            ("parameter", _) => self.scanner.integer().map(Op::Parameter),
            (_, Some(shape)) => literal(&mut self.scanner, shape).map(Op::constant),
            (_, None) => Err(self.scanner.error_at(offset, "a constant needs a shape")),
        }
    }

    /// A name with or without its shape, or a whole instruction.
    fn operand(&mut self, scope: &mut Scope<'a>, user: Phase) -> Result<InstructionId> {
        let (offset, start) = (self.scanner.offset(), self.scanner);
        let stated = at_shape(start).then(|| shape(&mut self.scanner)).transpose()?;
        let name = name(&mut self.scanner)?;
        let binding = if self.scanner.peek() == b'(' {
            self.scanner = start;
            Ok(self.instruction(scope, None, offset)?)
        } else {
            scope.lookup(name)
        };
        let checked = binding.and_then(|(id, phase)| {
            user.check_operand(phase)?;
            if let Some(stated) = stated.filter(|_| !phase.is_in_flight()) {
                let actual = scope.shape(id);
                ensure!(stated.is_compatible(actual), "`{name}` is {actual}, not {stated}");
            }
            Ok(id)
        });
        checked.map_err(|error| self.scanner.locate(offset, error))
    }

    fn complete(
        &mut self,
        scope: &Scope,
        written: &mut Written,
        offset: usize,
    ) -> Result<Instruction> {
        let mut shape = match written.shape.take() {
            Some(shape) if written.phase == Phase::Start => {
                Some(started_result_shape(written.opcode, &shape)?)
            }
            shape => shape,
        };
        let operands = std::mem::take(&mut written.operands);
        let op = match (written.leaf.take(), expansion(written.opcode, &mut written.attributes)?) {
            (Some(op), _) => op,
            (None, Some(expansion)) => {
                let shapes = Vec::from_iter(operands.iter().map(|&id| scope.shape(id)));
                let computation = expansion.computation(written.opcode, &shapes, shape.as_ref())?;
                self.offsets.push(vec![offset; computation.len()]);
                Op::Call { computation: self.module.add_computation(computation) }
            }
            (None, None) => {
                let first = operands.first().map(|&id| scope.shape(id));
                operation(written.opcode, &mut written.attributes, first, &mut shape)?
            }
        };
        let shape = match shape {
            Some(shape) => shape,
            None => {
                let shapes: SmallVec<[_; 4]> = operands.iter().map(|&id| scope.shape(id)).collect();
                let shape = infer_shape(&self.module.computations, &op, &shapes, None)
                    .map_err(|error| error.context(op.opcode()))?;
                self.shapes.admit(&shape)?;
                shape
            }
        };
        let origin =
            Origin { name: written.name.into(), metadata: written.attributes.metadata.take() };
        Ok(Instruction { op, operands, shape, origin: Arc::new(origin) })
    }
}
