//! `scan`: the body is called on one slice after another.

use hlojit_runtime::Workers;

use super::evaluator::{Evaluator, into_array};
use super::number::{Number, by_kind, load_array, store_array};
use super::{dynamic, movement, packed, poll, reshaped};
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
    for position in positions(scan, &inputs[0]) {
        poll(workers)?;
        let slices = inputs.iter().map(|input| slice_at(input, scan.dimension, position));
        let slices = slices.collect::<Result<Vec<_>>>()?;
        let arguments = slices.into_iter().chain(carries).map(Literal::Array).collect();
        let returned =
            dynamic::conform(evaluator.call(body, arguments)?, computation.result_shape())?;
        let mut slices: Vec<_> = returned.leaves().into_iter().cloned().collect();
        carries = slices.split_off(output_count);
        let written = outputs.into_iter().zip(slices);
        outputs = written
            .map(|(output, slice)| with_slice_at(output, slice, scan.dimension, position))
            .collect::<Result<_>>()?;
    }
    outputs.extend(carries);
    Ok(packed(shape, outputs))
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

/// The totals are kept in 64 bits, so that a long sum does not drift.
fn running_totals<N: Number>(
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
            for position in positions(scan, input) {
                poll(workers)?;
                let row = &mut block[position * width..][..width];
                N::binary(op, ty, totals, row);
                row.copy_from_slice(totals);
            }
        }
    }
    Ok(vec![store_array(ty, dims, &values)?, store_array(ty, initial.dims(), &totals)?])
}
