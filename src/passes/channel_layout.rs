//! Moves the channels of a network's images to the last dimension.
//!
//! In PyTorch's layout, rows of 7 or 14 pixels leave lanes idle, and pooling shuffles. So each convolution
//! gives its channels last, and the transpose that restores the order sinks through whatever follows:
//!
//! ```text
//! a = f32[1,64,14,14] convolution(x, v)        a = f32[1,14,14,64] convolution(x, v)
//! b = f32[1,64,14,14] tanh(a)             ->   b = f32[1,14,14,64] tanh(a)
//! c = convolution(b, w)                        c = convolution(transpose(b), w)
//! ```
//!
//! A convolution reads any order, so a later pass folds that transpose away. Other users keep theirs.

use super::rewriter::{Rewriter, rewrite_computation};
use super::{PassOptions, commutative_operation, dead_code, kernel_computations};
use crate::context::Thresholds;
use crate::error::Result;
use crate::hlo::{Computation, HloModule, Instruction, InstructionId as Id, Op, Operands};
use crate::shape::{ArrayShape, Dims, Shape, inverse_permutation};

pub(super) fn run(module: &mut HloModule, options: &PassOptions<'_>) -> Result<bool> {
    let mut changed = false;
    for id in kernel_computations(module) {
        if module[id].instructions.iter().all(|item| channels_of_convolution(item).is_none()) {
            continue;
        }
        let channels = trace_channels(module, &module[id]);
        if !is_worthwhile(&module[id], &channels, &options.machine.thresholds) {
            continue;
        }
        let mut channels = channels.into_iter();
        changed |= rewrite_computation(module, id, |r, instruction| {
            let own = channels.next().expect("each instruction has been traced");
            Ok(match instruction.op {
                Op::GetTupleElement(index) => Some(r.element(instruction.operands[0], index)),
                _ => (own != Channels::default()).then(|| with_channels_last(r, instruction, own)),
            })
        })?;
    }
    if changed {
        dead_code::run(module, options)?;
    }
    Ok(changed)
}

/// The dimensions of an instruction's arrays that move to the end.
#[derive(Clone, Copy, Default, PartialEq)]
struct Channels {
    /// In all operands but scalars.
    operands: Option<usize>,
    results: Option<usize>,
}

/// The first of an instruction's results, which all have the same dimensions.
fn first_result(instruction: &Instruction) -> &ArrayShape {
    let first = instruction.shape.as_tuple().map_or(&instruction.shape, |results| &results[0]);
    first.as_array().expect("only operations on arrays have channels")
}

fn channels_of_convolution(instruction: &Instruction) -> Option<usize> {
    let Op::Convolution(convolution) = &instruction.op else { return None };
    let (numbers, dims) = (&convolution.dimensions, instruction.array().dims());
    // A window that outgrows the result makes the gradient of a filter, which is no image.
    let mut spatial = numbers.output_spatial.iter().zip(&convolution.window);
    let is_image = spatial.all(|(&dimension, along)| dims[dimension] >= along.size);
    let is_last = dims[numbers.output_feature + 1..].iter().all(|&size| size == 1);
    (is_image && !is_last).then_some(numbers.output_feature)
}

/// Follows the channels from each convolution, through the operations that can run in either order.
fn trace_channels(module: &HloModule, computation: &Computation) -> Vec<Channels> {
    let mut traced: Vec<Channels> = Vec::with_capacity(computation.len());
    for instruction in &computation.instructions {
        let arriving = instruction.operands.iter().find_map(|id| traced[id.index()].results);
        traced.push(match (&instruction.op, arriving) {
            (Op::Convolution(_), _) => {
                Channels { operands: None, results: channels_of_convolution(instruction) }
            }
            (_, Some(channel)) => follow(module, computation, instruction, channel),
            (_, None) => Channels::default(),
        });
    }
    traced
}

/// The channels of an instruction, one of whose operands has them along `channel`.
fn follow(
    module: &HloModule,
    computation: &Computation,
    instruction: &Instruction,
    channel: usize,
) -> Channels {
    let results = match &instruction.op {
        op if op.is_elementwise() && instruction.shape.as_array().is_some() => Some(channel),
        Op::Slice(_) | Op::Pad(_) | Op::Reverse { .. } | Op::Concatenate { .. } => Some(channel),
        Op::GetTupleElement(_) => Some(channel),
        Op::ReduceWindow { window, .. } if window[channel].size == 1 => Some(channel),
        Op::Broadcast { dimensions } => Some(dimensions[channel]),
        Op::Reshape => {
            let [old, new] = [&computation[instruction.operands[0]], instruction];
            if new.array().dims().get(..=channel) != old.array().dims().get(..=channel) {
                return Channels::default();
            }
            Some(channel)
        }
        Op::Reduce { dimensions, .. } if !dimensions.contains(&channel) => {
            let reduced_before = dimensions.iter().filter(|&&other| other < channel).count();
            Some(channel - reduced_before)
        }
        // With several dimensions, the elements would meet in another order.
        Op::Reduce { dimensions, reducer }
            if dimensions.len() == 1 || commutative_operation(&module[*reducer]).is_some() =>
        {
            None
        }
        _ => return Channels::default(),
    };
    let results = results.filter(|&dimension| dimension + 1 < first_result(instruction).rank());
    Channels { operands: Some(channel), results }
}

/// Whether most multiplications have channels enough, and most images never return to their old order.
fn is_worthwhile(computation: &Computation, traced: &[Channels], thresholds: &Thresholds) -> bool {
    let elements = |id: Id| first_result(&computation[id]).element_count() as f64;
    let (mut wide_work, mut narrow_work, mut made, mut restored) = (0.0, 0.0, 0.0, 0.0);
    let mut is_restored = vec![false; traced.len()];
    is_restored[computation.root.index()] = true;
    for (index, instruction) in computation.instructions.iter().enumerate().rev() {
        let Channels { operands, results } = traced[index];
        let is_convolution = matches!(instruction.op, Op::Convolution(_));
        if !is_convolution && operands.is_none() {
            instruction.operands.iter().for_each(|operand| is_restored[operand.index()] = true);
        }
        let Some(channel) = results else { continue };
        let size = elements(Id::new(index));
        if is_restored[index] {
            restored += size;
        }
        if is_convolution {
            let channels = instruction.array().dims()[channel];
            let work = size * elements(instruction.operands[1]) / channels.max(1) as f64;
            made += size;
            match channels >= thresholds.lane_channels {
                true => wide_work += work,
                false => narrow_work += work,
            }
        }
    }
    wide_work > narrow_work && 2.0 * restored <= made
}

/// The instruction on transposed operands, with its results transposed back.
fn with_channels_last(r: &mut Rewriter<'_>, instruction: &Instruction, channels: Channels) -> Id {
    let mut operands = Operands::from_slice(&instruction.operands);
    let operand_rank = operands.iter().map(|&operand| r.dims(operand).len()).max().unwrap_or(0);
    let operand_order = order(operand_rank, channels.operands);
    let result_order = order(first_result(instruction).rank(), channels.results);
    if channels.operands.is_some() {
        for operand in &mut operands {
            *operand = reordered(r, *operand, &operand_order);
        }
    }

    let op = renumbered(&instruction.op, &operand_order, &result_order);
    let reorder = |shape: &Shape| {
        let array = shape.as_array().expect("only operations on arrays have channels");
        Shape::array(array.element_type(), &in_order(array.dims(), &result_order))
    };
    let shape = match instruction.shape.as_tuple() {
        Some(results) => Shape::tuple(results.iter().map(reorder)),
        None => reorder(&instruction.shape),
    };
    let moved = r.add(op, &operands, shape);
    let mut results = r.results(moved);
    for result in &mut results {
        *result = r.transpose(*result, &inverse_permutation(&result_order));
    }
    r.pack(&results, &instruction.shape)
}

/// The permutation that moves `channel` to the end.
fn order(rank: usize, channel: Option<usize>) -> Dims {
    (0..rank).filter(|&dimension| Some(dimension) != channel).chain(channel).collect()
}

fn in_order<T: Copy>(values: &[T], order: &[usize]) -> Vec<T> {
    order.iter().map(|&dimension| values[dimension]).collect()
}

fn reordered(r: &mut Rewriter<'_>, array: Id, order: &[usize]) -> Id {
    match &r[array].op {
        _ if r[array].array().rank() == 0 => array,
        Op::Transpose { permutation } => {
            r.transpose(r[array].operands[0], &in_order(permutation, order))
        }
        _ => r.transpose(array, order),
    }
}

/// The operation, for operands and results whose dimensions have been put in these orders.
fn renumbered(op: &Op, operand_order: &[usize], result_order: &[usize]) -> Op {
    let [in_operand, in_result] = [operand_order, result_order].map(inverse_permutation);
    let mut op = op.clone();
    match &mut op {
        Op::Convolution(convolution) => {
            let numbers = &mut convolution.dimensions;
            let others = [&mut numbers.output_batch, &mut numbers.output_feature];
            for number in numbers.output_spatial.iter_mut().chain(others) {
                *number = in_result[*number];
            }
        }
        Op::Slice(ranges) => *ranges = in_order(ranges, operand_order),
        Op::Pad(padding) => *padding = in_order(padding, operand_order),
        Op::ReduceWindow { window, .. } => *window = in_order(window, operand_order),
        Op::Concatenate { dimension } => *dimension = in_operand[*dimension],
        Op::Reverse { dimensions } | Op::Reduce { dimensions, .. } => {
            *dimensions = dimensions.iter().map(|&dimension| in_operand[dimension]).collect();
            dimensions.sort_unstable();
        }
        Op::Broadcast { dimensions } => {
            *dimensions = operand_order.iter().map(|&old| in_result[dimensions[old]]).collect();
        }
        _ => {}
    }
    op
}
