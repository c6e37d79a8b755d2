//! `dot` and `convolution`. Sums are kept in 64 bits, taken in blocks, and rounded once.

use hlojit_runtime::Workers;

use super::compensated::{Summand, absorb_each};
use super::elementwise::convert;
use super::movement::{slice, transpose};
use super::number::{Number, by_kind, load_array, store_array};
use super::view::{View, for_each_row, other_dimensions, picked};
use super::window::{for_each_tap, placements};
use super::{filled, poll};
use crate::error::Result;
use crate::hlo::{Convolution, DotDimensions, SliceDimension, WindowDimension};
use crate::literal::ArrayLiteral;
use crate::shape::{Dims, ElementType, inverse_permutation};

/// How many terms are summed before they join the total, which limits the growth of
/// rounding errors and keeps their rows of the right operand in cache.
const DEPTH_BLOCK: usize = 128;

/// The elements of a factor with its dimensions in `order`, as numbers of the result's kind.
fn factor<N: Number>(
    array: &ArrayLiteral,
    order: &[usize],
    ty: ElementType,
    workers: Workers,
) -> Result<Vec<N>> {
    let kind = |ty: ElementType| (ty.is_float(), ty.is_complex());
    let array = transpose(array, order)?;
    load_array(&if kind(array.element_type()) == kind(ty) {
        array
    } else {
        convert(&array, ty, workers)?
    })
}

/// Adds to `totals` each of `scales` times its row of `rows`, which are `spacing` apart.
fn add_scaled_rows<N: Number>(totals: &mut [N], scales: &[N], rows: &[N], spacing: usize) {
    if let [total] = totals {
        let terms = scales.iter().zip(rows.iter().step_by(spacing));
        *total = terms.fold(*total, |sum, (&a, &b)| sum.add_product(a, b));
        return;
    }
    for (&scale, row) in scales.iter().zip(rows.chunks(spacing)) {
        totals.iter_mut().zip(row).for_each(|(total, &x)| *total = total.add_product(scale, x));
    }
}

pub(super) fn dot(
    left: &ArrayLiteral,
    right: &ArrayLiteral,
    dimensions: &DotDimensions,
    ty: ElementType,
    workers: Workers,
) -> Result<ArrayLiteral> {
    by_kind!(ty, dot_as(left, right, dimensions, ty, workers))
}

fn dot_as<N: Summand>(
    left: &ArrayLiteral,
    right: &ArrayLiteral,
    DotDimensions { lhs_batch, rhs_batch, lhs_contracting, rhs_contracting }: &DotDimensions,
    ty: ElementType,
    workers: Workers,
) -> Result<ArrayLiteral> {
    let left_free = other_dimensions(left.dims().len(), &[lhs_batch, lhs_contracting]);
    let right_free = other_dimensions(right.dims().len(), &[rhs_batch, rhs_contracting]);
    let (row_dims, column_dims) =
        (picked(left.dims(), &left_free), picked(right.dims(), &right_free));
    let dims = [&picked(left.dims(), lhs_batch)[..], &row_dims, &column_dims].concat();
    if left.dims().contains(&0) || right.dims().contains(&0) {
        return store_zeros::<N>(ty, &dims);
    }
    let (rows, columns): (usize, usize) = (row_dims.iter().product(), column_dims.iter().product());
    let depth: usize = picked(left.dims(), lhs_contracting).iter().product();

    let left =
        factor::<N>(left, &[&lhs_batch[..], &left_free, lhs_contracting].concat(), ty, workers)?;
    let right =
        factor::<N>(right, &[&rhs_batch[..], rhs_contracting, &right_free].concat(), ty, workers)?;
    // As in XLA, a sum of one term is a plain product, which may be -0.
    let empty_sum = if depth == 1 { N::NEUTRAL } else { N::default() };
    let mut totals = filled(dims.iter().product(), empty_sum)?;
    let mut parts = filled(rows * columns, empty_sum)?;
    let matrices = left.chunks(rows * depth).zip(right.chunks(depth * columns));
    for ((left, right), totals) in matrices.zip(totals.chunks_mut(rows * columns)) {
        parts.fill(empty_sum);
        for start in (0..depth).step_by(DEPTH_BLOCK) {
            for (row, parts) in left.chunks(depth).zip(parts.chunks_mut(columns)) {
                poll(workers)?;
                let scales = &row[start..depth.min(start + DEPTH_BLOCK)];
                add_scaled_rows(parts, scales, &right[start * columns..], columns);
            }
            absorb_each(totals, &mut parts);
        }
    }
    store_array(ty, &dims, &totals)
}

/// Empty sums. Not every type's zero has all bits clear.
fn store_zeros<N: Number>(ty: ElementType, dims: &[usize]) -> Result<ArrayLiteral> {
    store_array(ty, dims, &filled(dims.iter().product(), N::default())?)
}

pub(super) fn convolve(
    input: &ArrayLiteral,
    kernel: &ArrayLiteral,
    convolution: &Convolution,
    ty: ElementType,
    workers: Workers,
) -> Result<ArrayLiteral> {
    if !convolution.margins.is_empty() {
        let (input, convolution) = without_margins(input, convolution)?;
        return convolve(&input, kernel, &convolution, ty, workers);
    }
    let numbers = &convolution.dimensions;
    let order =
        [&numbers.output_spatial[..], &[numbers.output_batch, numbers.output_feature]].concat();
    let result = by_kind!(ty, convolve_as(input, kernel, convolution, ty, workers))?;
    transpose(&result, &inverse_permutation(&order))
}

/// Turns the input's margins back into the padding that they stand for.
fn without_margins(
    input: &ArrayLiteral,
    convolution: &Convolution,
) -> Result<(ArrayLiteral, Convolution)> {
    let whole = |&size: &usize| SliceDimension { start: 0, limit: size, stride: 1 };
    let mut ranges: Vec<_> = input.dims().iter().map(whole).collect();
    let mut plain = Convolution { margins: Vec::new(), ..convolution.clone() };
    for (axis, &[low, high]) in convolution.margins.iter().enumerate() {
        let (range, window) =
            (&mut ranges[plain.dimensions.input_spatial[axis]], &mut plain.window[axis]);
        (range.start, range.limit) = (low, range.limit - high);
        let width = |elements: usize| elements.wrapping_mul(window.base_dilation) as i64;
        window.padding_low = window.padding_low.wrapping_add(width(low));
        window.padding_high = window.padding_high.wrapping_add(width(high));
    }
    Ok((slice(input, &ranges)?, plain))
}

/// The result has its spatial dimensions first, then the batch, then the features.
fn convolve_as<N: Summand>(
    input: &ArrayLiteral,
    kernel: &ArrayLiteral,
    convolution: &Convolution,
    ty: ElementType,
    workers: Workers,
) -> Result<ArrayLiteral> {
    let Convolution { window, dimensions: numbers, feature_group_count, batch_group_count, .. } =
        convolution;
    let base = picked(input.dims(), &numbers.input_spatial);
    let [input_batch, input_features] =
        [numbers.input_batch, numbers.input_feature].map(|d| input.dims()[d]);
    let [depth, features] =
        [numbers.kernel_input_feature, numbers.kernel_output_feature].map(|d| kernel.dims()[d]);
    let batch = input_batch / batch_group_count;
    let dims = [&placements(&base, window)[..], &[batch, features]].concat();
    if input.dims().contains(&0) || kernel.dims().contains(&0) || dims.contains(&0) {
        return store_zeros::<N>(ty, &dims);
    }

    let taps = View::dense(&picked(kernel.dims(), &numbers.kernel_spatial));
    let input_order =
        [&numbers.input_spatial[..], &[numbers.input_batch, numbers.input_feature]].concat();
    let kernel_features = [numbers.kernel_input_feature, numbers.kernel_output_feature];
    let input = factor::<N>(input, &input_order, ty, workers)?;
    let kernel = factor::<N>(
        kernel,
        &[&numbers.kernel_spatial[..], &kernel_features].concat(),
        ty,
        workers,
    )?;
    let mut totals = filled(dims.iter().product(), N::default())?;
    let mut parts = filled(totals.len(), N::default())?;
    let mut terms_in_parts = filled(totals.len() / (batch * features), 0)?;

    // Each group of output features reads its own part of the input's features, or of its batch.
    let group_features = features / (feature_group_count * batch_group_count);
    let group_step = if *batch_group_count > 1 { batch * input_features } else { depth };
    for_each_tap(&base, window, workers, &mut |tap| {
        let flip =
            |(&i, w): (&usize, &WindowDimension)| if w.reversed { w.size - 1 - i } else { i };
        let index: Dims = tap.index.iter().zip(window).map(flip).collect();
        let weights = &kernel[taps.position(&index) * depth * features..];
        for start in (0..depth).step_by(DEPTH_BLOCK) {
            let (terms, weights) = (DEPTH_BLOCK.min(depth - start), &weights[start * features..]);
            for_each_row(&tap.counts, [&tap.placements, &tap.covered], &mut |row| {
                for [placement, covered] in row.positions() {
                    poll(workers)?;
                    let own = placement * batch * features..(placement + 1) * batch * features;
                    let parts = &mut parts[own.clone()];
                    for (sample, parts) in parts.chunks_mut(features).enumerate() {
                        let input = &input[(covered * input_batch + sample) * input_features..];
                        for (group, parts) in parts.chunks_mut(group_features).enumerate() {
                            let scales = &input[group * group_step + start..][..terms];
                            let weights = &weights[group * group_features..];
                            add_scaled_rows(parts, scales, weights, features);
                        }
                    }
                    terms_in_parts[placement] += terms;
                    if terms_in_parts[placement] >= DEPTH_BLOCK {
                        absorb_each(&mut totals[own], parts);
                        terms_in_parts[placement] = 0;
                    }
                }
                Ok(())
            })?;
        }
        Ok(())
    })?;
    absorb_each(&mut totals, &mut parts);
    store_array(ty, &dims, &totals)
}
