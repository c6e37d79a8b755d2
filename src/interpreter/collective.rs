//! Collectives: a device fetches the whole operand of each source, and computes its own result.

use super::evaluator::{Evaluator, expect_array};
use super::function::Function;
use super::{movement, packed};
use crate::context::{Routes, RunContext};
use crate::error::Result;
use crate::hlo::{CollectiveKind, ComputationId, SliceDimension};
use crate::literal::{ArrayLiteral, Literal};
use crate::shape::Shape;

pub(super) fn evaluate(
    evaluator: &Evaluator,
    kind: &CollectiveKind,
    routes: &Routes,
    shape: &Shape,
    mut operands: Vec<Literal>,
) -> Result<Literal> {
    let context = evaluator.environment.run.expect("only a run has targets").context;
    let device = routes.device(context);
    let position = routes.position(device).unwrap_or(0);
    let roots = if kind.has_dynamic_root() { operands.pop() } else { None };
    let root = |number| match &roots {
        Some(roots) => expect_array(roots).integer_at(number).and_then(|root| root.try_into().ok()),
        None => Some(0usize),
    };
    let mut results = Vec::new();
    for (number, operand) in operands.iter().map(expect_array).enumerate() {
        let mut values = fetch(routes, context, operand)?;
        let share = |value, dimension| share_of(value, dimension, position, values.len());
        let zeros = || ArrayLiteral::zeros(operand.element_type(), operand.dims());
        match *kind {
            CollectiveKind::Reduce { reducer, .. } => {
                let is_root = !values.is_empty() && root(number) == Some(position);
                results.push(if is_root { fold(evaluator, reducer, &values)? } else { zeros()? });
            }
            CollectiveKind::DynamicBroadcast => {
                let value = root(number).and_then(|root| values.get(root)).cloned();
                results.push(value.map_or_else(zeros, Ok)?);
            }
            CollectiveKind::AllReduce { reducer } => {
                results.push(fold(evaluator, reducer, &values)?)
            }
            CollectiveKind::AllGather { dimension } => {
                results.push(movement::concatenate(&values, dimension)?);
            }
            CollectiveKind::ReduceScatter { dimension, reducer } => {
                results.push(share(&fold(evaluator, reducer, &values)?, dimension)?);
            }
            CollectiveKind::AllToAll { split_dimension: Some(dimension) } => {
                let shares: Result<Vec<_>> = values.iter().map(|v| share(v, dimension)).collect();
                results.push(movement::concatenate(&shares?, dimension)?);
            }
            CollectiveKind::AllToAll { split_dimension: None } if number == position => {
                results = values;
            }
            CollectiveKind::AllToAll { split_dimension: None } => {}
            CollectiveKind::Permute { .. } | CollectiveKind::Broadcast => {
                results.push(values.pop().map_or_else(zeros, Ok)?);
            }
        }
    }
    Ok(packed(shape, results))
}

/// The value that `operand` has on each source.
fn fetch(
    routes: &Routes,
    context: &RunContext,
    operand: &ArrayLiteral,
) -> Result<Vec<ArrayLiteral>> {
    let sources = routes.sources(routes.device(context)).iter();
    let values = sources.map(|_| ArrayLiteral::zeros(operand.element_type(), operand.dims()));
    let mut values = values.collect::<Result<Vec<_>>>()?;
    routes.share(context, operand.bytes(), values.iter_mut().map(ArrayLiteral::bytes_mut))?;
    Ok(values)
}

/// Combines the values from left to right.
fn fold(
    evaluator: &Evaluator,
    reducer: ComputationId,
    values: &[ArrayLiteral],
) -> Result<ArrayLiteral> {
    values[1..].iter().try_fold(values[0].clone(), |total, value| {
        Function::new(evaluator.environment, reducer).map(&[total, value.clone()])
    })
}

/// One of `count` equal parts along `dimension`.
fn share_of(
    value: &ArrayLiteral,
    dimension: usize,
    position: usize,
    count: usize,
) -> Result<ArrayLiteral> {
    let whole = |&limit| SliceDimension { start: 0, limit, stride: 1 };
    let mut ranges: Vec<_> = value.dims().iter().map(whole).collect();
    let size = value.dims()[dimension] / count;
    (ranges[dimension].start, ranges[dimension].limit) = (position * size, (position + 1) * size);
    movement::slice(value, &ranges)
}
