//! Compares the JIT with the interpreter, and finds what is at fault where they differ.
//!
//! Each instruction is first compiled alone and given the interpreter's own operands, so that its
//! error can be held to a tight bound. A fault that only shows in company must exceed the spread
//! that permitted errors cause in the module's results, which is measured by injecting such errors.

mod reference;
mod subject;
#[cfg(test)]
mod tests;
mod tolerance;

use std::cell::RefCell;
use std::fmt;

use rustc_hash::{FxHashMap, FxHashSet};

use self::reference::{Oracle, Reference};
use self::subject::{Jit, Subject};
use super::HloRunner;
use crate::context::BackendKind;
use crate::error::{Error, ErrorKind, Result};
use crate::executable::{RunOptions, choose_rng_seed, compile, compile_regions};
use crate::hlo::{Computation, ComputationId, HloModule, Instruction, InstructionId, Op};
use crate::interpreter::Probe;
use crate::literal::Literal;
use crate::shape::Shape;

/// What [`HloRunner::check`] found.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Verdict {
    /// The results have the same bits, those of NaNs aside.
    Identical,
    /// The results differ by no more than permitted rounding explains.
    WithinRounding,
    /// The JIT is wrong.
    #[non_exhaustive]
    Fault {
        /// The first pass or kernel at fault.
        culprit: String,
        /// The first element that is wrong, or the error that the JIT gave.
        symptom: String,
    },
}

impl fmt::Display for Verdict {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Identical => f.write_str("the JIT and the interpreter give identical results"),
            Self::WithinRounding => {
                f.write_str("the JIT and the interpreter differ only by rounding")
            }
            Self::Fault { culprit, symptom } => write!(f, "{culprit} is at fault: {symptom}"),
        }
    }
}

impl HloRunner {
    /// Runs `module` on both back ends and, where they differ, names the pass or kernel at fault.
    ///
    /// The module runs many times, custom calls included, and has no feeds. Cancelling `options`
    /// ends the check.
    pub fn check(
        &self,
        module: &HloModule,
        arguments: &[Literal],
        options: &RunOptions,
    ) -> Result<Verdict> {
        let compile_options = self.backend().compile_options();
        // Every run that is compared must draw the same numbers.
        let module = &mut module.clone();
        choose_rng_seed(module, compile_options);
        // The interpreter itself takes its arguments on trust.
        let on_interpreter = compile_options.clone().with_backend(BackendKind::Interpreter);
        self.donated_inputs(&*compile(module.clone(), &on_interpreter)?, arguments, 0)?;
        // Each side runs the manual regions its own way.
        let on_jit = compile_options.clone().with_backend(BackendKind::Jit);
        let on_jit = compile_regions(&mut module.clone(), &on_jit)?;
        let on_interpreter = compile_regions(module, &on_interpreter)?;
        let oracle = Oracle {
            options: &on_interpreter,
            token: options.cancellation().cloned().unwrap_or_default(),
        };
        Checker { oracle, subject: &Jit::new(&on_jit, options) }.check(module, arguments)
    }
}

struct Checker<'a> {
    oracle: Oracle<'a>,
    subject: &'a dyn Subject,
}

impl Checker<'_> {
    fn check(&self, module: &HloModule, arguments: &[Literal]) -> Result<Verdict> {
        let expected = self.oracle.run(module, arguments, None)?;
        let outcome = self.subject.run(module, arguments);
        if Reference::exact(expected).symptom(&outcome)?.is_none() {
            return Ok(Verdict::Identical);
        }
        let steps = StepChecker {
            checker: self,
            module,
            seen: RefCell::default(),
            fault: RefCell::default(),
        };
        self.oracle.run(module, arguments, Some(&steps))?;
        if let Some(fault) = steps.fault.into_inner() {
            return Ok(fault);
        }

        let reference = self.oracle.with_spread(module, arguments)?;
        let Some(symptom) = reference.symptom(&outcome)? else {
            return Ok(Verdict::WithinRounding);
        };
        let culprit = match self.faulty_pass(module, arguments, &reference)? {
            Some(pass) => pass,
            None => format!(
                "the kernel for {}",
                describe(self.first_wrong_instruction(module, arguments)?)
            ),
        };
        Ok(Verdict::Fault { culprit, symptom })
    }

    /// The first pass after which the interpreter no longer gives the reference.
    fn faulty_pass(
        &self,
        module: &HloModule,
        arguments: &[Literal],
        reference: &Reference,
    ) -> Result<Option<String>> {
        let stages = self.subject.stages(module);
        // Once dynamic sizes are operands of their own, the module takes other arguments.
        let is_comparable = |stage: &HloModule| {
            let (own, other) = (module.entry(), stage.entry());
            own.result_shape().is_compatible(other.result_shape())
                && own
                    .parameter_shapes()
                    .zip(other.parameter_shapes())
                    .all(|(a, b)| a.is_compatible(b))
        };
        for (pass, stage) in
            stages.iter().filter(|(_, stage)| stage.as_ref().map_or(true, is_comparable))
        {
            let outcome = stage
                .as_ref()
                .map_err(Error::clone)
                .and_then(|stage| self.oracle.run(stage, arguments, None));
            if reference.symptom(&outcome)?.is_some() {
                return Ok(Some(format!("the pass {pass}")));
            }
        }
        Ok(None)
    }

    /// Bisects the entry for the instruction with which the values that are still needed go wrong.
    fn first_wrong_instruction<'m>(
        &self,
        module: &'m HloModule,
        arguments: &[Literal],
    ) -> Result<&'m Instruction> {
        let entry = module.entry();
        let (mut first, mut last) = (0, entry.len() - 1);
        while first < last {
            let middle = first.midpoint(last);
            let shorter = with_entry(module, cut_after(entry, middle));
            let reference = self.oracle.with_spread(&shorter, arguments)?;
            match reference.symptom(&self.subject.run(&shorter, arguments))? {
                Some(_) => last = middle,
                None => first = middle + 1,
            }
        }
        Ok(&entry.instructions[last])
    }
}

/// Checks each instruction alone, the first time that the interpreter evaluates it.
struct StepChecker<'a> {
    checker: &'a Checker<'a>,
    module: &'a HloModule,
    seen: RefCell<FxHashSet<(ComputationId, InstructionId)>>,
    fault: RefCell<Option<Verdict>>,
}

impl Probe for StepChecker<'_> {
    fn wants(&self, computation: ComputationId, position: InstructionId) -> bool {
        let Instruction { op, operands, shape, .. } = &self.module[computation][position];
        let is_static_array = |&operand: &InstructionId| {
            self.module[computation][operand]
                .shape
                .as_array()
                .is_some_and(|array| array.is_static())
        };
        let is_step = !op.has_side_effect()
            && !matches!(op, Op::Constant(_) | Op::Tuple | Op::CustomCall(_) | Op::Scan { .. })
            && !op.delegates();
        is_step
            && shape.is_static()
            && operands.iter().all(is_static_array)
            && self.fault.borrow().is_none()
            && self.seen.borrow_mut().insert((computation, position))
    }

    fn observe(
        &self,
        computation: &Computation,
        instruction: &Instruction,
        operands: &[Literal],
        result: &mut Literal,
    ) -> Result<()> {
        let module = with_entry(self.module, alone(computation, instruction));
        let bounds =
            tolerance::permitted_errors(&self.module.computations, instruction, operands, result)?;
        let reference = Reference::within(result.clone(), bounds);
        if let Some(symptom) = reference.symptom(&self.checker.subject.run(&module, operands))? {
            let culprit = match self.checker.faulty_pass(&module, operands, &reference)? {
                Some(pass) => format!("{pass}, on {},", describe(instruction)),
                None => format!("the kernel for {}", describe(instruction)),
            };
            self.fault.replace(Some(Verdict::Fault { culprit, symptom }));
        }
        Ok(())
    }
}

fn describe(instruction: &Instruction) -> String {
    format!("{} ({} {})", instruction.name(), instruction.shape, instruction.op.opcode())
}

/// Whether an error ends the check, rather than being something to explain.
fn is_fatal(error: &Error) -> bool {
    matches!(error.kind(), ErrorKind::Cancelled | ErrorKind::ResourceExhausted)
}

/// A module with another entry, and only the computations that this reaches.
fn with_entry(module: &HloModule, entry: Computation) -> HloModule {
    let mut computations = vec![entry];
    let mut new_ids = FxHashMap::default();
    let mut next = 0;
    while next < computations.len() {
        let mut instructions = std::mem::take(&mut computations[next].instructions);
        for callee in instructions.iter_mut().flat_map(|instruction| instruction.op.callees_mut()) {
            *callee = *new_ids.entry(*callee).or_insert_with(|| {
                computations.push(module[*callee].clone());
                ComputationId::new(computations.len() - 1)
            });
        }
        computations[next].instructions = instructions;
        next += 1;
    }
    let new = HloModule::new(module.name.clone(), computations, ComputationId::new(0));
    HloModule { rng_seed: module.rng_seed, ..new }
}

/// A computation that applies one instruction to its parameters.
fn alone(computation: &Computation, instruction: &Instruction) -> Computation {
    let parameter = |(number, &operand): (usize, &InstructionId)| Instruction {
        op: Op::Parameter(number),
        operands: Default::default(),
        ..computation[operand].clone()
    };
    let mut instructions: Vec<_> = instruction.operands.iter().enumerate().map(parameter).collect();
    let root = InstructionId::new(instructions.len());
    instructions.push(Instruction {
        operands: (0..root.index()).map(InstructionId::new).collect(),
        ..instruction.clone()
    });
    Computation::new(computation.name.clone(), instructions, root)
}

/// The instructions up to `last`, with a tuple of those that the rest needs as the result.
fn cut_after(computation: &Computation, last: usize) -> Computation {
    let (kept, rest) = computation.instructions.split_at(last + 1);
    let needed =
        rest.iter().flat_map(|instruction| &instruction.operands).chain([&computation.root]);
    let mut needed: Vec<InstructionId> = needed.copied().filter(|id| id.index() <= last).collect();
    needed.sort_unstable();
    needed.dedup();
    let result = Instruction {
        op: Op::Tuple,
        shape: Shape::tuple(needed.iter().map(|&id| computation[id].shape.clone())),
        operands: needed.into(),
        origin: computation[computation.root].origin.clone(),
    };
    let later_parameters =
        rest.iter().filter(|instruction| matches!(instruction.op, Op::Parameter(_)));
    let instructions: Vec<_> =
        kept.iter().chain(later_parameters).cloned().chain([result]).collect();
    let root = InstructionId::new(instructions.len() - 1);
    Computation::new(computation.name.clone(), instructions, root)
}
