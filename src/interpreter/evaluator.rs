//! Computations, tuples and control flow.

use std::mem::replace;
use std::rc::Rc;

use hlojit_runtime::Workers;
use rustc_hash::FxHashMap;

use super::effects::{self, CallTargets};
use super::elementwise::Scratch;
use super::liveness::{self, Access, Liveness};
use super::{Probe, dynamic, operations, poll, scan};
use crate::context::RunContext;
use crate::error::{Error, Result};
use crate::hlo::{Computation, ComputationId, InstructionId, Op};
use crate::literal::{ArrayLiteral, Literal};
use crate::shape::{ElementType, Shape};

/// What an evaluation can see.
#[derive(Clone, Copy)]
pub(super) struct Environment<'a> {
    pub(super) computations: &'a [Computation],
    pub(super) workers: Workers<'a>,
    /// Absent while constants are folded.
    pub(super) run: Option<Run<'a>>,
}

/// What only the execution of a whole module has.
#[derive(Clone, Copy)]
pub(super) struct Run<'a> {
    pub(super) context: &'a RunContext<'a>,
    pub(super) side_effects: &'a [bool],
    pub(super) targets: &'a CallTargets,
    pub(super) rng_key: u64,
}

impl<'a> Environment<'a> {
    pub(super) fn run(&self, op: &Op) -> Result<Run<'a>> {
        self.run.ok_or_else(|| {
            Error::unimplemented(format!("{} has no value outside an execution", op.opcode()))
        })
    }

    fn has_effect(&self, op: &Op) -> bool {
        let callee_has_effect =
            |callee: ComputationId| self.run.is_some_and(|run| run.side_effects[callee.index()]);
        op.has_side_effect() || op.callees().any(callee_has_effect)
    }
}

pub(super) struct Evaluator<'a> {
    pub(super) environment: Environment<'a>,
    pub(super) scratch: Scratch,
    liveness: FxHashMap<ComputationId, Rc<Liveness>>,
    probe: Option<&'a dyn Probe>,
}

impl<'a> Evaluator<'a> {
    pub(super) fn new(environment: Environment<'a>) -> Self {
        Self {
            environment,
            scratch: Scratch::default(),
            liveness: FxHashMap::default(),
            probe: None,
        }
    }

    pub(super) fn with_probe(self, probe: Option<&'a dyn Probe>) -> Self {
        Self { probe, ..self }
    }

    pub(super) fn call(
        &mut self,
        id: ComputationId,
        mut arguments: Vec<Literal>,
    ) -> Result<Literal> {
        let environment = self.environment;
        let computation = &environment.computations[id.index()];
        let analyze = || Rc::new(liveness::analyze(computation, |op| environment.has_effect(op)));
        let liveness = Rc::clone(self.liveness.entry(id).or_insert_with(analyze));

        let mut values = Vec::with_capacity(computation.len());
        for ((position, instruction), accesses) in computation.iter().zip(liveness.iter()) {
            poll(environment.workers)?;
            let value = match (&instruction.op, accesses) {
                (_, None) => Literal::Token,
                (&Op::Parameter(number), _) => take(&mut arguments[number]),
                (&Op::GetTupleElement(index), Some(accesses)) => {
                    tuple_element(&mut values[instruction.operands[0].index()], index, accesses[0])
                }
                (_, Some(accesses)) => {
                    let fetch = |(operand, access): (&InstructionId, &Access)| match access {
                        Access::Move => take(&mut values[operand.index()]),
                        _ => values[operand.index()].clone(),
                    };
                    let operands = instruction.operands.iter().zip(accesses).map(fetch).collect();
                    self.evaluate_at(id, position, operands)?
                }
            };
            values.push(value);
        }
        Ok(take(&mut values[computation.root.index()]))
    }

    /// Evaluates an instruction of the module, whose operands may be smaller than their bounds.
    fn evaluate_at(
        &mut self,
        id: ComputationId,
        position: InstructionId,
        mut operands: Vec<Literal>,
    ) -> Result<Literal> {
        let computation = &self.environment.computations[id.index()];
        let instruction = &computation[position];
        let op = &instruction.op;
        self.probe.inspect(|probe| probe.begin(id, position));
        if let Some(value) = dynamic::reconcile(computation, instruction, &mut operands)? {
            return Ok(value);
        }
        if matches!(op, Op::CustomCall(_) | Op::Collective(_)) && op.as_function().is_none() {
            let targets = self.environment.run(op)?.targets;
            return targets.call(self, (id, position), &instruction.shape, operands);
        }
        let probed = self
            .probe
            .filter(|probe| probe.wants(id, position))
            .map(|probe| (probe, operands.clone()));
        let mut value = self.evaluate(op, &instruction.shape, operands)?;
        if let Some((probe, operands)) = probed {
            probe.observe(computation, instruction, &operands, &mut value)?;
        }
        Ok(value)
    }

    pub(super) fn evaluate(
        &mut self,
        op: &Op,
        shape: &Shape,
        mut operands: Vec<Literal>,
    ) -> Result<Literal> {
        if let Some(function) = op.as_function() {
            let operands = operands.into_iter().map(into_array).collect();
            return operations::evaluate(self, &Op::Intrinsic(function), shape, operands);
        }
        match op {
            Op::Constant(value) => Ok(Literal::clone(value)),
            Op::Tuple => Ok(Literal::Tuple(operands)),
            Op::GetTupleElement(index) => Ok(tuple_element(&mut operands[0], *index, Access::Move)),
            Op::Copy | Op::AddDependency | Op::OptimizationBarrier => Ok(operands.swap_remove(0)),
            Op::AfterAll => Ok(Literal::Token),
            Op::Call { computation } | Op::Fusion { computation, .. } => {
                self.call(*computation, operands)
            }
            Op::While { condition, body } => {
                while is_true(&self.call(*condition, operands.clone())?) {
                    operands = vec![self.call(*body, operands)?];
                }
                Ok(operands.swap_remove(0))
            }
            Op::Scan { scan, body } => scan::evaluate(self, *scan, *body, shape, operands),
            Op::Conditional { branches } => {
                let branch = selected_branch(expect_array(&operands[0]), branches.len());
                self.call(branches[branch], vec![operands.swap_remove(1 + branch)])
            }
            Op::CustomCall(_)
            | Op::Infeed
            | Op::Outfeed
            | Op::ReplicaId
            | Op::PartitionId
            | Op::Collective(_)
            | Op::Rng(_)
            | Op::RngGetAndUpdateState { .. } => effects::evaluate(self, op, shape, operands),
            _ => operations::evaluate(
                self,
                op,
                shape,
                operands.into_iter().map(into_array).collect(),
            ),
        }
    }
}

fn take(value: &mut Literal) -> Literal {
    replace(value, Literal::Token)
}

fn tuple_element(tuple: &mut Literal, index: usize, access: Access) -> Literal {
    let Literal::Tuple(elements) = tuple else { unreachable!("the verifier admits only a tuple") };
    match access {
        Access::Clone => elements[index].clone(),
        Access::MoveElement => take(&mut elements[index]),
        Access::Move => std::mem::take(elements).swap_remove(index),
    }
}

fn is_true(predicate: &Literal) -> bool {
    expect_array(predicate).bytes()[0] != 0
}

fn selected_branch(selector: &ArrayLiteral, count: usize) -> usize {
    let value = selector.integer_at(0).and_then(|value| usize::try_from(value).ok());
    match (selector.element_type(), value) {
        (ElementType::Pred, _) => usize::from(value == Some(0)),
        (_, Some(branch)) if branch < count => branch,
        _ => count - 1,
    }
}

pub(super) fn expect_array(value: &Literal) -> &ArrayLiteral {
    value.as_array().expect("the verifier admits only an array")
}

pub(super) fn into_array(value: Literal) -> ArrayLiteral {
    let Literal::Array(array) = value else { unreachable!("the verifier admits only an array") };
    array
}
