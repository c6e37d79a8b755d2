//! `sort` and `topk`. Both are stable.

use hlojit_runtime::Workers;

use super::elementwise::{Block, order_keys};
use super::function::Function;
use super::view::{View, copy_elements, for_each_index, other_dimensions, picked};
use super::{filled, poll, reserved};
use crate::error::Result;
use crate::literal::ArrayLiteral;
use crate::shape::{Dims, ElementType};

pub(super) fn sort(
    arrays: &[ArrayLiteral],
    dimension: usize,
    mut comparator: Function,
) -> Result<Vec<ArrayLiteral>> {
    let (dims, mut results) = (arrays[0].dims(), arrays.to_vec());
    if dims.contains(&0) || dims[dimension] == 1 {
        return Ok(results);
    }
    let (whole, others) = (View::dense(dims), other_dimensions(dims.len(), &[&[dimension]]));
    let (lines, step) = (whole.along(&others), whole.steps[dimension] as usize);
    let (mut order, mut spare) = (filled(dims[dimension], 0)?, filled(dims[dimension], 0)?);
    for_each_index(&picked(dims, &others), |index| {
        let line = (lines.position(index)..).step_by(step);
        order.iter_mut().zip(line.clone()).for_each(|(slot, position)| *slot = position);
        merge_sort(&mut order, &mut spare, |a, b| {
            for (number, array) in arrays.iter().enumerate() {
                comparator.load(2 * number, array.bytes(), &[a]);
                comparator.load(2 * number + 1, array.bytes(), &[b]);
            }
            comparator.test()
        })?;
        for (result, array) in results.iter_mut().zip(arrays) {
            let (size, moves) =
                (array.element_type().byte_size(), line.clone().zip(order.iter().copied()));
            copy_elements(size, result.try_bytes_mut()?, array.bytes(), moves);
        }
        Ok(())
    })?;
    Ok(results)
}

/// Unlike the standard sorts, this takes a comparison that can fail or be inconsistent.
fn merge_sort(
    items: &mut Vec<usize>,
    spare: &mut Vec<usize>,
    mut is_before: impl FnMut(usize, usize) -> Result<bool>,
) -> Result<()> {
    let mut run = 1;
    while run < items.len() {
        for (pair, merged) in items.chunks(2 * run).zip(spare.chunks_mut(2 * run)) {
            let (mut left, mut right) = pair.split_at(run.min(pair.len()));
            for slot in merged {
                let from_right =
                    left.is_empty() || !right.is_empty() && is_before(right[0], left[0])?;
                let side = if from_right { &mut right } else { &mut left };
                (*slot, *side) = (side[0], &side[1..]);
            }
        }
        std::mem::swap(items, spare);
        run *= 2;
    }
    Ok(())
}

/// The first `k` values of each row, floats in their total order, and their indices.
pub(super) fn top_k(
    array: &ArrayLiteral,
    k: usize,
    largest: bool,
    workers: Workers,
) -> Result<Vec<ArrayLiteral>> {
    let (ty, last) = (array.element_type(), array.dims().len() - 1);
    let (length, mut dims) = (array.dims()[last], Dims::from_slice(array.dims()));
    let k = k.min(length);
    dims[last] = k;
    let (mut values, mut indices) =
        (ArrayLiteral::zeros(ty, &dims)?, ArrayLiteral::zeros(ElementType::S32, &dims)?);
    if dims.contains(&0) {
        return Ok(vec![values, indices]);
    }
    let (size, mut keys, mut order) = (ty.byte_size(), reserved(length)?, reserved(length)?);
    let outputs =
        values.bytes_mut().chunks_mut(k * size).zip(indices.raw_mut::<i32>().chunks_mut(k));
    for (bytes, (values, indices)) in array.bytes().chunks(length * size).zip(outputs) {
        poll(workers)?;
        keys.clear();
        order_keys(Block { ty, bytes }, &mut keys);
        order.clear();
        order.extend(0..length);
        order.sort_unstable_by_key(|&index| {
            (if largest { !keys[index] } else { keys[index] }, index)
        });
        copy_elements(size, values, bytes, order[..k].iter().copied().enumerate());
        indices.iter_mut().zip(&order).for_each(|(slot, &index)| *slot = index as i32);
    }
    Ok(vec![values, indices])
}
