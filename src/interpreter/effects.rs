//! The operations that reach outside the module: custom calls, feeds, devices and `rng`.

use rustc_hash::FxHashMap;

use super::evaluator::{Evaluator, expect_array, into_array};
use super::{collective, dynamic, movement, packed, random, sort};
use crate::context::{CustomCalls, ResolvedCall, Routes};
use crate::error::{Error, Result};
use crate::hlo::{
    Builtin, CollectiveKind, ComputationId, HloModule, Instruction, InstructionId, Op,
};
use crate::literal::{ArrayLiteral, Literal};
use crate::shape::{ArrayShape, Shape};

impl Builtin {
    fn evaluate(
        self,
        evaluator: &Evaluator,
        shape: &Shape,
        mut operands: Vec<Literal>,
    ) -> Result<Literal> {
        let bounds = shape.leaves().next().map_or(&[][..], ArrayShape::dims);
        match self {
            Self::Annotation => {
                let all = Literal::Tuple(operands);
                let value = Literal::from_leaves(shape, &mut all.leaves().into_iter().cloned());
                Ok(value.expect("the shapes were checked"))
            }
            Self::Function(_) => unreachable!("a function is evaluated as arithmetic"),
            Self::Allocation => {
                let zero = ArrayLiteral::scalar_from_f64(shape.expect_array().element_type(), 0.0);
                movement::broadcast(&zero, bounds, &[]).map(Literal::Array)
            }
            Self::TopK => {
                let (k, workers) = (bounds[bounds.len() - 1], evaluator.environment.workers);
                Ok(packed(shape, sort::top_k(expect_array(&operands[0]), k, true, workers)?))
            }
            Self::PadToStatic => {
                let array = expect_array(&operands[0]);
                let sizes = array.dims().iter().map(|&size| ArrayLiteral::scalar(size as i32));
                Ok(packed(
                    shape,
                    [dynamic::resized(array, bounds)?].into_iter().chain(sizes).collect(),
                ))
            }
            Self::SliceToDynamic => {
                let sizes: Vec<_> = operands.drain(1..).map(into_array).collect();
                dynamic::resized(expect_array(&operands[0]), &dynamic::live_sizes(&sizes, bounds))
                    .map(Literal::Array)
            }
        }
    }
}

enum Target {
    Builtin(Builtin),
    Resolved { call: Box<ResolvedCall>, operand_shapes: Shape },
    Collective(CollectiveKind, Routes),
}

/// The target of each custom call and collective that the entry reaches.
pub(super) struct CallTargets(FxHashMap<(ComputationId, InstructionId), Target>);

impl CallTargets {
    pub(super) fn resolve(module: &HloModule, custom_calls: &CustomCalls) -> Result<Self> {
        let mut targets = FxHashMap::default();
        for id in module.post_order() {
            for (position, Instruction { op, operands, shape, .. }) in module[id].iter() {
                let shapes = operands.iter().map(|&operand| &module[id][operand].shape);
                if let Op::Collective(collective) = op {
                    let routes =
                        Routes::resolve(module, collective, &Vec::from_iter(shapes), shape)?;
                    targets.insert(
                        (id, position),
                        Target::Collective(collective.kind.clone(), routes),
                    );
                    continue;
                }
                let Op::CustomCall(call) = op else { continue };
                let shapes: Vec<_> = shapes.collect();
                let target = if let Some(builtin) = Builtin::named(&call.target) {
                    builtin.check(&call.target, &shapes, shape)?;
                    Target::Builtin(builtin)
                } else {
                    let call = Box::new(custom_calls.resolve(call, &shapes, shape)?);
                    Target::Resolved {
                        call,
                        operand_shapes: Shape::tuple(shapes.into_iter().cloned()),
                    }
                };
                targets.insert((id, position), target);
            }
        }
        Ok(Self(targets))
    }

    #[inline(never)]
    pub(super) fn call(
        &self,
        evaluator: &Evaluator,
        place: (ComputationId, InstructionId),
        shape: &Shape,
        operands: Vec<Literal>,
    ) -> Result<Literal> {
        match &self.0[&place] {
            Target::Builtin(builtin) => builtin.evaluate(evaluator, shape, operands),
            Target::Collective(kind, routes) => {
                collective::evaluate(evaluator, kind, routes, shape, operands)
            }
            Target::Resolved { call, operand_shapes } => {
                let all = dynamic::conform(Literal::Tuple(operands), operand_shapes)?;
                let Literal::Tuple(operands) = all else { unreachable!("a tuple stays one") };
                call.evaluate(&operands.iter().collect::<Vec<_>>(), &evaluator.environment.workers)
            }
        }
    }
}

#[inline(never)]
pub(super) fn evaluate(
    evaluator: &mut Evaluator,
    op: &Op,
    shape: &Shape,
    mut operands: Vec<Literal>,
) -> Result<Literal> {
    let context = evaluator.environment.run(op)?.context;
    Ok(match op {
        Op::Infeed => {
            let data = shape.subshape(&[0]).expect("the verifier demands data and a token");
            Literal::Tuple(vec![context.infeed(data)?, Literal::Token])
        }
        Op::Outfeed => {
            context.outfeed(operands.swap_remove(0))?;
            Literal::Token
        }
        Op::ReplicaId => ArrayLiteral::scalar(context.replica_id).into(),
        Op::PartitionId => ArrayLiteral::scalar(context.partition_id).into(),
        Op::RngGetAndUpdateState { delta } => {
            let (state, shape) = (context.next_rng_state(*delta), shape.expect_array());
            ArrayLiteral::from_bytes(shape.element_type(), shape.dims(), &state.to_le_bytes())?
                .into()
        }
        Op::Rng(distribution) => {
            let (shape, parameters) =
                (shape.expect_array(), [0, 1].map(|n| expect_array(&operands[n])));
            let counter = context.next_rng_state(shape.element_count() as i64);
            let key = evaluator.environment.run(op)?.rng_key;
            random::sample(*distribution, parameters, shape, key, counter, context.workers)?.into()
        }
        _ => {
            return Err(Error::unimplemented(format!(
                "the interpreter cannot run {}",
                op.opcode()
            )));
        }
    })
}
