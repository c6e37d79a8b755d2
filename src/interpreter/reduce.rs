//! Reductions over dimensions and over windows.
//!
//! The initial value is used once for each result. Padding and holes contribute nothing.

use super::elementwise::convert;
use super::filled;
use super::function::{Accumulator, Function};
use super::movement::{broadcast, transpose};
use super::number::{Number, by_kind, load_array, store_array};
use super::view::{View, copy, for_each_row, other_dimensions, picked};
use super::window::{for_each_tap, placements};
use crate::error::Result;
use crate::hlo::{BinaryOp, WindowDimension};
use crate::literal::ArrayLiteral;
use crate::shape::{Dims, ElementType};

fn broadcast_each(scalars: &[ArrayLiteral], dims: &[usize]) -> Result<Vec<ArrayLiteral>> {
    scalars.iter().map(|scalar| broadcast(scalar, dims, &[])).collect()
}

pub(super) fn reduce(
    mut arrays: Vec<ArrayLiteral>,
    dimensions: &[usize],
    reducer: Function,
) -> Result<Vec<ArrayLiteral>> {
    let initial = arrays.split_off(arrays.len() / 2);
    let dims = Dims::from_slice(arrays[0].dims());
    let kept = other_dimensions(dims.len(), &[dimensions]);
    let order: Dims =
        other_dimensions(dims.len(), &[&kept]).into_iter().chain(kept.clone()).collect();
    let totals = broadcast_each(&initial, &picked(&dims, &kept))?;

    if let Some(op) = reducer.as_regroupable() {
        let rows = transpose(&arrays[0], &order)?;
        return Ok(vec![by_kind!(rows.element_type(), add_rows_pairwise(op, &totals[0], &rows))?]);
    }
    let mut to = View::constant(dimensions.len());
    to.steps.extend(View::dense(totals[0].dims()).steps);
    let mut accumulator = Accumulator::new(reducer, totals, arrays);
    accumulator.add_all(&picked(&dims, &order), &to, &View::dense(&dims).along(&order))?;
    accumulator.finish()
}

/// Combines `initial` with each row of its size in `rows`, and rounds once, at the end.
fn add_rows_pairwise<N: Number>(
    op: BinaryOp,
    initial: &ArrayLiteral,
    rows: &ArrayLiteral,
) -> Result<ArrayLiteral> {
    let ty = initial.element_type();
    let (mut totals, mut rows) = (load_array::<N>(initial)?, load_array::<N>(rows)?);
    while rows.len() > totals.len() {
        let remaining = (rows.len() / totals.len()).div_ceil(2) * totals.len();
        let (front, back) = rows.split_at_mut(remaining);
        N::binary(op, ty, front, back);
        rows.truncate(remaining);
    }
    N::binary(op, ty, &mut totals, &rows);
    store_array(ty, initial.dims(), &totals)
}

pub(super) fn reduce_window(
    mut operands: Vec<ArrayLiteral>,
    window: &[WindowDimension],
    mut reducer: Function,
) -> Result<Vec<ArrayLiteral>> {
    let (ty, workers) = (operands[0].element_type(), reducer.workers());
    if !(ty.is_float() && reducer.as_regroupable().is_some()) {
        let initial = operands.split_off(operands.len() / 2);
        return slide(operands, &initial, window, reducer);
    }
    reducer.retype(ElementType::F64);
    let widened = |operand| convert(operand, ElementType::F64, workers);
    let totals = slide(vec![widened(&operands[0])?], &[widened(&operands[1])?], window, reducer)?;
    Ok(vec![convert(&totals[0], ty, workers)?])
}

fn slide(
    arrays: Vec<ArrayLiteral>,
    initial: &[ArrayLiteral],
    window: &[WindowDimension],
    reducer: Function,
) -> Result<Vec<ArrayLiteral>> {
    let (base, workers) = (Dims::from_slice(arrays[0].dims()), reducer.workers());
    if let Some((dimension, backward)) = as_running_total(&base, window)
        && (!backward || reducer.as_regroupable().is_some())
    {
        return running_totals(arrays, initial, dimension, backward, reducer);
    }
    let totals = broadcast_each(initial, &placements(&base, window))?;
    let mut accumulator = Accumulator::new(reducer, totals, arrays);
    for_each_tap(&base, window, workers, &mut |tap| {
        accumulator.add_all(&tap.counts, &tap.placements, &tap.covered)
    })?;
    accumulator.finish()
}

/// Recognizes windows that cover all the elements up to each one along a dimension, or from each
/// one on, which would otherwise take quadratic time.
fn as_running_total(base: &[usize], window: &[WindowDimension]) -> Option<(usize, bool)> {
    let mut wide = window.iter().enumerate().filter(|(_, w)| **w != WindowDimension::of_size(1));
    let (Some((dimension, &wide)), None) = (wide.next(), wide.next()) else { return None };
    let (plain, rest) = (WindowDimension::of_size(wide.size), (wide.size as i64).wrapping_sub(1));
    let forward = wide == WindowDimension { padding_low: rest, ..plain };
    let backward = wide == WindowDimension { padding_high: rest, ..plain };
    (wide.size >= base[dimension] && (forward || backward)).then_some((dimension, backward))
}

fn running_totals(
    arrays: Vec<ArrayLiteral>,
    initial: &[ArrayLiteral],
    dimension: usize,
    backward: bool,
    reducer: Function,
) -> Result<Vec<ArrayLiteral>> {
    let base = Dims::from_slice(arrays[0].dims());
    let mut results = broadcast_each(initial, &base)?;
    if base.contains(&0) {
        return Ok(results);
    }
    let mut layer_dims = base.clone();
    layer_dims[dimension] = 1;
    let whole_layer = View::dense(&layer_dims);
    let mut accumulator = Accumulator::new(reducer, broadcast_each(initial, &layer_dims)?, arrays);
    for step in 0..base[dimension] {
        let mut layer = View::dense(&base);
        layer.restrict(dimension, if backward { base[dimension] - 1 - step } else { step }, 1);
        accumulator.add_all(&layer_dims, &whole_layer, &layer)?;
        for (result, total) in results.iter_mut().zip(accumulator.totals()?) {
            copy(result, &layer, total, &whole_layer, &layer_dims)?;
        }
    }
    Ok(results)
}

/// The operands are the base, a source element for each placement, and the initial value.
pub(super) fn select_and_scatter(
    operands: &[ArrayLiteral],
    window: &[WindowDimension],
    mut select: Function,
    scatter: Function,
) -> Result<ArrayLiteral> {
    let (base, source) = (&operands[0], &operands[1]);
    let mut selected = filled(source.shape().element_count(), None)?;
    for_each_tap(base.dims(), window, select.workers(), &mut |tap| {
        for_each_row(&tap.counts, [&tap.placements, &tap.covered], &mut |row| {
            for [placement, candidate] in row.positions() {
                if let Some(current) = selected[placement] {
                    select.load(0, base.bytes(), &[current]);
                    select.load(1, base.bytes(), &[candidate]);
                    if select.test()? {
                        continue;
                    }
                }
                selected[placement] = Some(candidate);
            }
            Ok(())
        })
    })?;

    let totals = broadcast_each(&operands[2..], base.dims())?;
    let mut accumulator = Accumulator::new(scatter, totals, vec![source.clone()]);
    for (placement, position) in selected.into_iter().enumerate() {
        position.map_or(Ok(()), |position| accumulator.add(position, placement))?;
    }
    Ok(accumulator.finish()?.swap_remove(0))
}
