//! `ragged-dot`: a plain product for each group.

use std::ops::Range;

use hlojit_runtime::Workers;

use super::view::picked;
use super::{movement, poll, products, reserved, reshaped};
use crate::error::Result;
use crate::hlo::{DotDimensions, RaggedDot, RaggedMode, SliceDimension};
use crate::literal::ArrayLiteral;
use crate::shape::{ArrayShape, Dims};

pub(super) fn evaluate(
    operands: &[ArrayLiteral],
    ragged: &RaggedDot,
    shape: &ArrayShape,
    workers: Workers,
) -> Result<ArrayLiteral> {
    let [lhs, rhs, sizes] = operands else { unreachable!("the verifier demands three operands") };
    let (ty, dot) = (shape.element_type(), &ragged.dimensions);
    if ragged.mode() == RaggedMode::Batch {
        return products::dot(lhs, rhs, dot, ty, workers);
    }
    let mut result = ArrayLiteral::zeros(ty, shape.dims())?;
    if operands.iter().any(|operand| operand.dims().contains(&0)) {
        return Ok(result);
    }
    let count = |dimensions: &[usize]| picked(lhs.dims(), dimensions).iter().product::<usize>();
    let (rank, length) = (lhs.dims().len(), lhs.dims()[ragged.lhs_ragged]);
    let (batches, prefixes) = (count(&dot.lhs_batch), count(&ragged.lhs_prefix(rank)));
    let (lhs_free, rhs_free) = (ragged.lhs_free(rank), ragged.rhs_free(rhs.dims().len()));
    let groups = sizes.dims()[sizes.dims().len() - 1];

    // Each factor is a matrix, in which a group is a range of rows.
    let (left, right) = match ragged.rhs_group {
        Some(group) => (
            matrix(lhs, &[&dot.lhs_batch, &lhs_free], &dot.lhs_contracting)?,
            matrix(rhs, &[&dot.rhs_batch, &[group], &dot.rhs_contracting], &rhs_free)?,
        ),
        None => (
            matrix(lhs, &[&dot.lhs_batch, &dot.lhs_contracting], &lhs_free)?,
            matrix(rhs, &[&dot.rhs_batch, &dot.rhs_contracting], &rhs_free)?,
        ),
    };
    let rows_per_position = left.dims()[0] / (prefixes * length);
    let mut ranges: Vec<Range<usize>> = reserved(prefixes.saturating_mul(groups))?;
    for prefix in 0..prefixes {
        let mut position = prefix * length;
        for group in 0..groups {
            let size = sizes.integer_at((prefix * groups + group) % sizes.shape().element_count());
            let room = (prefix + 1) * length - position;
            let end = position + size.unwrap_or(0).clamp(0, room as i128) as usize;
            ranges.push(position * rows_per_position..end * rows_per_position);
            position = end;
        }
    }

    let row_bytes = right.dims()[1] * ty.byte_size();
    let mut write_product =
        |row: usize, a: ArrayLiteral, b: ArrayLiteral, contracted: usize| -> Result<()> {
            poll(workers)?;
            let dimensions = DotDimensions {
                lhs_batch: Dims::new(),
                rhs_batch: Dims::new(),
                lhs_contracting: Dims::from_elem(contracted, 1),
                rhs_contracting: Dims::from_elem(0, 1),
            };
            let product = products::dot(&a, &b, &dimensions, ty, workers)?;
            result.bytes_mut()[row * row_bytes..][..product.bytes().len()]
                .copy_from_slice(product.bytes());
            Ok(())
        };
    for (batch, ranges) in ranges.chunks(ranges.len() / batches).enumerate() {
        for group in 0..groups {
            let own: Vec<_> = ranges[group..].iter().step_by(groups).cloned().collect();
            if ragged.mode() == RaggedMode::Terms {
                let first_row = (group * batches + batch) * left.dims()[1];
                write_product(first_row, rows(&left, &own)?, rows(&right, &own)?, 0)?;
                continue;
            }
            let (depth, number) = (left.dims()[1], batch * groups + group);
            let weights = row_range(&right, &(number * depth..(number + 1) * depth))?;
            for range in &own {
                write_product(range.start, row_range(&left, range)?, weights.clone(), 1)?;
            }
        }
    }
    Ok(result)
}

fn matrix(array: &ArrayLiteral, rows: &[&[usize]], columns: &[usize]) -> Result<ArrayLiteral> {
    let rows = rows.concat();
    let dims = [&rows[..], columns].map(|list| picked(array.dims(), list).iter().product());
    Ok(reshaped(movement::transpose(array, &[&rows[..], columns].concat())?, &dims))
}

fn row_range(matrix: &ArrayLiteral, rows: &Range<usize>) -> Result<ArrayLiteral> {
    let range = |start, limit| SliceDimension { start, limit, stride: 1 };
    movement::slice(matrix, &[range(rows.start, rows.end), range(0, matrix.dims()[1])])
}

fn rows(matrix: &ArrayLiteral, ranges: &[Range<usize>]) -> Result<ArrayLiteral> {
    let parts = ranges.iter().map(|range| row_range(matrix, range));
    movement::concatenate(&parts.collect::<Result<Vec<_>>>()?, 0)
}
