//! Expands an operation into a loop over elements when the computation that it applies is more than
//! scalar arithmetic, and so cannot be part of a kernel.

use super::constructors::{pick, scatter_window, window_dimensions};
use super::cumulative::Scan;
use super::pairwise::{Combine, Pairwise, loop_up_to};
use super::rewriter::{Rewriter, rewrite};
use super::scalar_computation::is_plain;
use super::{PassOptions, flat_state, inline};
use crate::error::Result;
use crate::hlo::BinaryOp::{
    Add, And, Divide, Maximum, Minimum, Multiply, Remainder, Subtract, Xor,
};
use crate::hlo::{
    ComputationId, Direction, HloModule, Instruction, InstructionId as Id, Op, Scatter,
    WindowDimension,
};
use crate::literal::ArrayLiteral;
use crate::shape::ElementType::{Pred, S64, U64};
use crate::shape::other_dimensions;
use crate::shape::{Dims, Shape};

pub(super) fn run(module: &mut HloModule, options: &PassOptions<'_>) -> Result<bool> {
    let plain: Vec<bool> = module.computations.iter().map(is_plain).collect();
    let callee_to_loop = |instruction: &Instruction| match instruction.op {
        // The simplifier has vectorized the other maps.
        Op::Map { computation } => Some(computation),
        Op::Reduce { reducer: callee, .. }
        | Op::ReduceWindow { reducer: callee, .. }
        | Op::Scatter { combiner: callee, .. }
        | Op::Sort { comparator: callee, .. } => Some(callee).filter(|id| !plain[id.index()]),
        _ => None,
    };
    let changed = rewrite(
        module,
        |instruction| callee_to_loop(instruction).is_some(),
        |r, instruction| {
            callee_to_loop(instruction).map(|callee| expand(r, instruction, callee)).transpose()
        },
    )?;
    if changed {
        inline::run(module, options)?;
        flat_state::run(module, options)?;
    }
    Ok(changed)
}

fn expand(r: &mut Rewriter<'_>, instruction: &Instruction, callee: ComputationId) -> Result<Id> {
    let operands = &instruction.operands[..];
    let dims =
        Dims::from_slice(instruction.shape.leaves().next().map_or(&[], |array| array.dims()));
    let mut results = match &instruction.op {
        Op::Reduce { dimensions, .. } => {
            let mut window = vec![WindowDimension::of_size(1); r[operands[0]].array().rank()];
            dimensions.iter().for_each(|&at| window[at].size = r[operands[0]].array().dims()[at]);
            let mut counts = r.dims(operands[0]);
            dimensions.iter().for_each(|&at| counts[at] = 1);
            reduce_window(r, callee, operands, &window, &counts)
        }
        Op::ReduceWindow { window, .. } => match Scan::recognize(instruction) {
            Some(scan) => {
                let combine: Combine<'_> = &|r, pair, has_earlier| {
                    combine_each(r, callee, &scan.arguments(pair), pair[1], has_earlier)
                };
                scan.emit(r, callee, combine, operands)
            }
            None => reduce_window(r, callee, operands, window, &dims),
        },
        Op::Scatter { dimensions, .. } => scatter(r, callee, operands, dimensions),
        Op::Sort { dimension, .. } => sort(r, callee, operands, *dimension)?,
        _ => vec![map(r, callee, operands, &dims)],
    };
    results.iter_mut().for_each(|result| *result = r.reshape(*result, &dims));
    Ok(r.pack(&results, &instruction.shape))
}

fn load(r: &mut Rewriter<'_>, array: Id, index: &[Id]) -> Id {
    let element = r.dynamic_slice(array, index, &Dims::from_elem(1, index.len()));
    r.reshape(element, &[])
}

fn store(r: &mut Rewriter<'_>, array: Id, index: &[Id], value: Id) -> Id {
    let element = r.reshape(value, &Dims::from_elem(1, index.len()));
    r.dynamic_update_slice(array, element, index)
}

/// The index that is at a row-major `position` in an array of `dims`.
fn unravel(r: &mut Rewriter<'_>, mut position: Id, dims: &[usize]) -> Vec<Id> {
    let mut index = vec![position; dims.len()];
    for (component, &size) in index.iter_mut().zip(dims).rev() {
        *component = r.binary_with(Remainder, position, size as f64);
        position = r.binary_with(Divide, position, size as f64);
    }
    index
}

fn count(dims: &[usize]) -> usize {
    dims.iter().fold(1usize, |count, &size| count.saturating_mul(size)).min(i64::MAX as usize)
}

/// Narrows `valid` to where `0 <= value <= greatest`.
fn and_within(r: &mut Rewriter<'_>, valid: Id, value: Id, greatest: usize) -> Id {
    let unsigned = r.convert(value, U64);
    let is_within = r.compare_with(Direction::Le, unsigned, greatest as f64);
    r.binary(And, valid, is_within)
}

fn map(r: &mut Rewriter<'_>, callee: ComputationId, arrays: &[Id], dims: &[usize]) -> Id {
    let ty = r.module[callee].result_shape().expect_array().element_type();
    let result = r.full(ty, dims, 0.0);
    r.counted_loop(count(dims), &[result], arrays, |r, position, result, arrays| {
        let index = unravel(r, position, dims);
        let arguments: Vec<Id> = arrays.iter().map(|&array| load(r, array, &index)).collect();
        let value = r.call(callee, &arguments);
        vec![store(r, result[0], &index, value)]
    })[0]
}

/// Applies a reducer to each element of `arguments`. If `is_wanted` is given and false, the reducer
/// does not run, and the result is `otherwise`.
fn combine_each(
    r: &mut Rewriter<'_>,
    reducer: ComputationId,
    arguments: &[Id],
    otherwise: &[Id],
    is_wanted: Option<Id>,
) -> Vec<Id> {
    let dims = r.dims(arguments[0]);
    let mut trips = r.scalar(S64, count(&dims) as f64);
    if let Some(is_wanted) = is_wanted {
        let none = r.scalar(S64, 0.0);
        trips = r.select(is_wanted, trips, none);
    }
    loop_up_to(r, trips, otherwise, arguments, |r, position, results, arguments| {
        let index = unravel(r, position, &dims);
        let scalars: Vec<Id> = arguments.iter().map(|&array| load(r, array, &index)).collect();
        let combined = r.call(reducer, &scalars);
        let values = r.results(combined);
        results.iter().zip(values).map(|(&array, value)| store(r, array, &index, value)).collect()
    })
}

/// Combines `values` into the elements of `totals` at `index`, if `valid`. The combiner runs only
/// then, since it may have effects.
fn accumulate(
    r: &mut Rewriter<'_>,
    combiner: ComputationId,
    totals: &[Id],
    index: &[Id],
    values: &[Id],
    valid: Id,
) -> Vec<Id> {
    let old: Vec<Id> = totals.iter().map(|&total| load(r, total, index)).collect();
    let (both, old) = (r.tuple(&[&old[..], values].concat()), r.tuple(&old));
    let combine = r.computation("combine", &[r[both].shape.clone()], |r, parameters| {
        let arguments = r.elements(parameters[0]);
        let combined = r.call(combiner, &arguments);
        let results = r.results(combined);
        r.tuple(&results)
    });
    let shape = r[old].shape.clone();
    let keep = r.computation("keep", std::slice::from_ref(&shape), |_, parameters| parameters[0]);
    let new = r.add(Op::Conditional { branches: vec![combine, keep] }, &[valid, both, old], shape);
    totals.iter().zip(r.elements(new)).map(|(&total, new)| store(r, total, index, new)).collect()
}

fn reduce_window(
    r: &mut Rewriter<'_>,
    reducer: ComputationId,
    operands: &[Id],
    window: &[WindowDimension],
    counts: &[usize],
) -> Vec<Id> {
    let (arrays, initial) = operands.split_at(operands.len() / 2);
    let totals: Vec<Id> = initial.iter().map(|&value| r.broadcast(value, counts, &[])).collect();
    let sizes: Dims = window.iter().map(|along| along.size).collect();
    if count(&sizes) <= r.module[reducer].longest_fold() {
        let space = [counts, &sizes].concat();
        return r.counted_loop(count(&space), &totals, arrays, |r, position, totals, arrays| {
            let mut target = unravel(r, position, &space);
            let tap = target.split_off(counts.len());
            let (values, valid) = under_tap(r, arrays, window, &target, &tap);
            accumulate(r, reducer, totals, &target, &values, valid)
        });
    }

    let combine: Combine<'_> =
        &|r, pair, has_earlier| combine_each(r, reducer, &pair.concat(), pair[1], has_earlier);
    let stack = Pairwise { combine, dimension: 0 };
    let as_vectors = |r: &mut Rewriter<'_>, scalars: &[Id]| -> Vec<Id> {
        scalars.iter().map(|&scalar| r.reshape(scalar, &[1])).collect()
    };
    r.counted_loop(count(counts), &totals, operands, |r, position, totals, operands| {
        let (arrays, initial) = operands.split_at(totals.len());
        let (target, initial) = (unravel(r, position, counts), as_vectors(r, initial));
        let (empty, fixed) = (stack.empty(r, &initial, count(&sizes)), [arrays, &target].concat());
        let state = r.counted_loop(count(&sizes), &empty, &fixed, |r, position, state, fixed| {
            let (arrays, target) = fixed.split_at(totals.len());
            let tap = unravel(r, position, &sizes);
            let (values, valid) = under_tap(r, arrays, window, target, &tap);
            let values = as_vectors(r, &values);
            stack.push(r, state, &values, Some(valid))
        });
        let results = stack.total(r, &state, &initial);
        totals.iter().zip(results).map(|(&total, new)| store(r, total, &target, new)).collect()
    })
}

/// The elements under one tap of the window at `target`, and whether they are not padding or holes.
fn under_tap(
    r: &mut Rewriter<'_>,
    arrays: &[Id],
    window: &[WindowDimension],
    target: &[Id],
    tap: &[Id],
) -> (Vec<Id>, Id) {
    let (dims, mut source) = (r.dims(arrays[0]), Vec::new());
    let mut valid = r.scalar(Pred, 1.0);
    for (at, along) in window.iter().enumerate() {
        let start = r.binary_with(Multiply, target[at], along.stride as f64);
        let start = r.binary_with(Subtract, start, along.padding_low as f64);
        let offset = r.binary_with(Multiply, tap[at], along.window_dilation as f64);
        let dilated = r.binary(Add, start, offset);
        let hole = r.binary_with(Remainder, dilated, along.base_dilation as f64);
        source.push(r.binary_with(Divide, dilated, along.base_dilation as f64));
        valid = and_within(r, valid, hole, 0);
        valid = and_within(r, valid, source[at], dims[at] - 1);
    }
    (arrays.iter().map(|&array| load(r, array, &source)).collect(), valid)
}

fn scatter(
    r: &mut Rewriter<'_>,
    combiner: ComputationId,
    operands: &[Id],
    scatter: &Scatter,
) -> Vec<Id> {
    let (arrays, rest) = operands.split_at(operands.len() / 2);
    let (dims, update_dims) = (r.dims(arrays[0]), r.dims(rest[1]));
    let sizes = scatter_window(scatter, dims.len(), &update_dims);
    let batch_dimensions = other_dimensions(update_dims.len(), &scatter.update_window_dims);
    let space = [pick(&update_dims, &batch_dimensions), sizes.clone()].concat();
    r.counted_loop(count(&space), arrays, rest, |r, position, totals, rest| {
        let (indices, updates) = (rest[0], &rest[1..]);
        let mut batch = unravel(r, position, &space);
        let mut target = batch.split_off(batch_dimensions.len());
        let mut source = vec![position; update_dims.len()];
        batch_dimensions.iter().zip(&batch).for_each(|(&at, &value)| source[at] = value);
        for (&at, dimension) in
            scatter.update_window_dims.iter().zip(window_dimensions(scatter, dims.len()))
        {
            source[at] = target[dimension];
        }
        let has_vectors = scatter.index_vector_dim < r[indices].array().rank();
        if has_vectors {
            batch.insert(scatter.index_vector_dim, position);
        }
        for (&dimension, &at) in
            scatter.input_batching_dims.iter().zip(&scatter.scatter_indices_batching_dims)
        {
            target[dimension] = batch[at];
        }
        let mut valid = r.scalar(Pred, 1.0);
        for (component, &dimension) in scatter.scatter_dims_to_operand_dims.iter().enumerate() {
            if has_vectors {
                batch[scatter.index_vector_dim] = r.scalar(S64, component as f64);
            }
            let start = load(r, indices, &batch);
            let start = r.convert(start, S64);
            valid = and_within(r, valid, start, dims[dimension] - sizes[dimension]);
            target[dimension] = r.binary(Add, target[dimension], start);
        }
        let values: Vec<Id> = updates.iter().map(|&update| load(r, update, &source)).collect();
        accumulate(r, combiner, totals, &target, &values, valid)
    })
}

/// A bitonic network, made stable by breaking ties with the original positions. In each stage,
/// position `i` meets `i ^ mask`, and the lower position takes the element that goes first.
fn sort(
    r: &mut Rewriter<'_>,
    comparator: ComputationId,
    arrays: &[Id],
    dimension: usize,
) -> Result<Vec<Id>> {
    let dims = r.dims(arrays[0]);
    let length = dims[dimension];
    let mut masks: Vec<i64> = Vec::new();
    for level in 1..=length.next_power_of_two().trailing_zeros() {
        masks.push((1 << level) - 1);
        masks.extend((0..level - 1).rev().map(|bit| 1i64 << bit));
    }
    let table = r.constant(ArrayLiteral::from_slice(&[masks.len()], &masks)?);
    let carried = [arrays, &[r.iota(S64, &dims, dimension)]].concat();

    // Takes the two elements of each array and then their two positions.
    let pair = |&array: &Id| std::iter::repeat_n(Shape::scalar(r.element_type(array)), 2);
    let parameters: Vec<Shape> = carried.iter().flat_map(pair).collect();
    let goes_first = r.computation("goes_first", &parameters, |r, parameters| {
        let (elements, positions) = parameters.split_at(parameters.len() - 2);
        let swapped: Vec<Id> = (0..elements.len()).map(|at| elements[at ^ 1]).collect();
        let (is_less, is_greater) = (r.call(comparator, elements), r.call(comparator, &swapped));
        let is_earlier = r.compare(Direction::Lt, positions[0], positions[1]);
        let is_ordered = r.binary(Xor, is_less, is_greater);
        r.select(is_ordered, is_less, is_earlier)
    });

    let mut sorted = r.counted_loop(masks.len(), &carried, &[table], |r, stage, arrays, table| {
        let (own, mask) = (r.iota(S64, &[length], 0), load(r, table[0], &[stage]));
        let partner = r.binary(Xor, own, mask);
        let exists = r.compare_with(Direction::Lt, partner, length as f64);
        let partner = r.select(exists, partner, own);
        let (low, high) = (r.binary(Minimum, own, partner), r.binary(Maximum, own, partner));
        let pairs = arrays.iter().flat_map(|&array| [(array, high), (array, low)]);
        let arguments: Vec<Id> = pairs.map(|(array, at)| r.take(array, at, dimension)).collect();
        let swaps = map(r, goes_first, &arguments, &dims);
        let exchange = |&array: &Id| {
            let other = r.take(array, partner, dimension);
            r.select(swaps, other, array)
        };
        arrays.iter().map(exchange).collect()
    });
    sorted.pop();
    Ok(sorted)
}
