//! `scan`: the body is called on one slice after another.

use hlojit_runtime::Workers;

use super::compensated::{Summand, absorb_each};
use super::evaluator::{Evaluator, into_array};
use super::number::{by_kind, load_array, store_array};
use super::{dynamic, filled, movement, packed, poll, reshaped};
use crate::error::Result;
use crate::hlo::{BinaryOp, ComputationId, Scan};
use crate::literal::{ArrayLiteral, Literal};
use crate::shape::{Dims, Shape};

// Its frame stays out of the recursion through calls and loops.
#[inline(never)]
pub(super) fn evaluate(
    evaluator: &mut Evaluator,
    scan: Scan,
    body: ComputationId,
    shape: &Shape,
    operands: Vec<Literal>,
) -> Result<Literal> {
    let mut inputs: Vec<_> = operands.into_iter().map(into_array).collect();
    let mut carries = inputs.split_off(inputs.len() - scan.carry_count);
    let (computation, workers) =
        (&evaluator.environment.computations[body.index()], evaluator.environment.workers);
    if let Some(op) = scan.running_operation(computation) {
        let ty = inputs[0].element_type();
        let results = by_kind!(ty, running_totals(scan, op, &inputs[0], &carries[0], workers))?;
        return Ok(packed(shape, results));
    }

    let output_count = shape.leaves().count() - scan.carry_count;
    let outputs = shape.leaves().take(output_count);
    let outputs = outputs.map(|output| ArrayLiteral::zeros(output.element_type(), output.dims()));
    let mut outputs = outputs.collect::<Result<Vec<_>>>()?;
    let is_long = scan.is_long_accumulation(computation, inputs[0].dims()[scan.dimension]);
    let mut tree = is_long.then(|| Tree { subtotals: Vec::new(), prefixes: vec![carries.clone()] });
    let mut step = |slices: Vec<ArrayLiteral>, carries: Vec<ArrayLiteral>| {
        let arguments = slices.into_iter().chain(carries).map(Literal::Array).collect();
        let returned =
            dynamic::conform(evaluator.call(body, arguments)?, computation.result_shape())?;
        Ok(returned.leaves().into_iter().cloned().collect())
    };
    for (done, position) in positions(scan, &inputs[0]).enumerate() {
        poll(workers)?;
        let slices = inputs.iter().map(|input| slice_at(input, scan.dimension, position));
        let slices = slices.collect::<Result<Vec<_>>>()?;
        let mut slices = match &mut tree {
            Some(tree) => tree.push(done, slices, &mut step)?,
            None => step(slices, carries)?,
        };
        carries = slices.split_off(output_count);
        let written = outputs.into_iter().zip(slices);
        outputs = written
            .map(|(output, slice)| with_slice_at(output, slice, scan.dimension, position))
            .collect::<Result<_>>()?;
    }
    outputs.extend(carries);
    Ok(packed(shape, outputs))
}

/// Calls the body on some inputs and carries, and gives its outputs and then its carries.
type Step<'s> =
    &'s mut dyn FnMut(Vec<ArrayLiteral>, Vec<ArrayLiteral>) -> Result<Vec<ArrayLiteral>>;

/// The state of a long scan whose body is a reducer, so that its error does not grow with its length.
struct Tree {
    /// The total of a run of slices for each set bit in the number of steps so far.
    subtotals: Vec<Vec<ArrayLiteral>>,
    /// The initial carries, and then the carries after each of those runs.
    prefixes: Vec<Vec<ArrayLiteral>>,
}

impl Tree {
    /// What the body would give for the slices that come after `done` steps.
    fn push(
        &mut self,
        done: usize,
        mut slices: Vec<ArrayLiteral>,
        step: Step<'_>,
    ) -> Result<Vec<ArrayLiteral>> {
        let count = slices.len();
        for _ in 0..done.trailing_ones() {
            let earlier = self.subtotals.pop().expect("each set bit has a run");
            self.prefixes.pop();
            slices = step(slices, earlier)?.split_off(count);
        }
        let results = step(slices.clone(), self.prefixes[self.subtotals.len()].clone())?;
        self.subtotals.push(slices);
        self.prefixes.push(results[count..].to_vec());
        Ok(results)
    }
}

fn positions(scan: Scan, input: &ArrayLiteral) -> impl Iterator<Item = usize> + use<> {
    let length = input.dims()[scan.dimension];
    (0..length).map(move |step| if scan.is_reverse { length - 1 - step } else { step })
}

/// The starts and the sizes of the slice of `array` at a position along `dimension`.
fn window(array: &ArrayLiteral, dimension: usize, position: usize) -> (Vec<ArrayLiteral>, Dims) {
    let mut sizes = Dims::from_slice(array.dims());
    sizes[dimension] = 1;
    let start = |d| ArrayLiteral::scalar(if d == dimension { position as i64 } else { 0 });
    ((0..sizes.len()).map(start).collect(), sizes)
}

fn slice_at(array: &ArrayLiteral, dimension: usize, position: usize) -> Result<ArrayLiteral> {
    let (starts, mut sizes) = window(array, dimension, position);
    let slice = movement::dynamic_slice(array, &starts, &sizes)?;
    sizes.remove(dimension);
    Ok(reshaped(slice, &sizes))
}

fn with_slice_at(
    array: ArrayLiteral,
    slice: ArrayLiteral,
    dimension: usize,
    position: usize,
) -> Result<ArrayLiteral> {
    let (starts, sizes) = window(&array, dimension, position);
    movement::dynamic_update_slice(array, &reshaped(slice, &sizes), &starts)
}

/// The totals are kept in 64 bits, with what rounding takes from a sum, so that a long sum does not drift.
fn running_totals<N: Summand>(
    scan: Scan,
    op: BinaryOp,
    input: &ArrayLiteral,
    initial: &ArrayLiteral,
    workers: Workers,
) -> Result<Vec<ArrayLiteral>> {
    let (ty, dims) = (input.element_type(), input.dims());
    let (mut values, mut totals) = (load_array::<N>(input)?, load_array::<N>(initial)?);
    if !values.is_empty() {
        let width: usize = dims[scan.dimension + 1..].iter().product();
        let blocks = values.chunks_mut(dims[scan.dimension] * width);
        for (block, totals) in blocks.zip(totals.chunks_mut(width)) {
            let mut parts = filled(width, N::NEUTRAL)?;
            for position in positions(scan, input) {
                poll(workers)?;
                let row = &mut block[position * width..][..width];
                if op == BinaryOp::Add && ty.real_type().is_float() {
                    N::binary(op, ty, &mut parts, row);
                    absorb_each(totals, &mut parts);
                } else {
                    N::binary(op, ty, totals, row);
                }
                row.copy_from_slice(totals);
            }
        }
    }
    Ok(vec![store_array(ty, dims, &values)?, store_array(ty, initial.dims(), &totals)?])
}
