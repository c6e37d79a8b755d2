//! Reductions over dimensions and over windows.
//!
//! The initial value is used once for each result. Padding and holes contribute nothing. A long
//! reduction that rounds is widened where it can be, and combined as a tree.

use super::elementwise::convert;
use super::filled;
use super::function::{Accumulator, Function};
use super::movement::{broadcast, transpose};
use super::number::{Number, by_kind, load_array, store_array};
use super::pairwise::{Layers, WindowTree};
use super::view::{View, copy, for_each_row, other_dimensions, picked};
use super::window::{for_each_tap, placements};
use crate::error::Result;
use crate::hlo::{BinaryOp, LONGEST_FOLD, WindowDimension};
use crate::literal::ArrayLiteral;
use crate::shape::Dims;

/// Up to this length, a scan from the end with an unknown reducer is computed by its definition.
const SHORT_SCAN: usize = 16;

fn broadcast_each(scalars: &[ArrayLiteral], dims: &[usize]) -> Result<Vec<ArrayLiteral>> {
    scalars.iter().map(|scalar| broadcast(scalar, dims, &[])).collect()
}

/// Gives `reduce` the arrays, the initial values and the reducer, each as wide as a reduction of
/// `terms` elements may make it, and rounds the results once.
fn widened<'a>(
    operands: Vec<ArrayLiteral>,
    terms: usize,
    mut reducer: Function<'a>,
    reduce: impl FnOnce(Vec<ArrayLiteral>, &[ArrayLiteral], Function<'a>) -> Result<Vec<ArrayLiteral>>,
) -> Result<Vec<ArrayLiteral>> {
    let types: Vec<_> = operands.iter().map(ArrayLiteral::element_type).collect();
    let (workers, mut arrays) = (reducer.workers(), Vec::new());
    reducer.widen(terms);
    for (parameter, operand) in operands.into_iter().enumerate() {
        arrays.push(convert(&operand, reducer.parameter_type(parameter), workers)?);
    }
    let initial = arrays.split_off(arrays.len() / 2);
    let totals = reduce(arrays, &initial, reducer)?;
    totals.iter().zip(types).map(|(total, ty)| convert(total, ty, workers)).collect()
}

/// Arrays of `dims` that combine the initial values with the first elements of `values`.
fn after_initial(
    initial: &[ArrayLiteral],
    dims: &[usize],
    values: Vec<ArrayLiteral>,
    reducer: Function,
) -> Result<Vec<ArrayLiteral>> {
    let mut accumulator = Accumulator::new(reducer, broadcast_each(initial, dims)?, values);
    accumulator.add_all(dims, &View::dense(dims), &View::dense(dims))?;
    accumulator.finish()
}

pub(super) fn reduce(
    operands: Vec<ArrayLiteral>,
    dimensions: &[usize],
    reducer: Function,
) -> Result<Vec<ArrayLiteral>> {
    let dims = Dims::from_slice(operands[0].dims());
    let kept = other_dimensions(dims.len(), &[dimensions]);
    let order: Dims =
        other_dimensions(dims.len(), &[&kept]).into_iter().chain(kept.clone()).collect();
    let result_dims = picked(&dims, &kept);

    if let Some(op) = reducer.as_regroupable() {
        let totals = broadcast(&operands[1], &result_dims, &[])?;
        let rows = transpose(&operands[0], &order)?;
        return Ok(vec![by_kind!(rows.element_type(), add_rows_pairwise(op, &totals, &rows))?]);
    }
    let results: usize = result_dims.iter().product();
    let terms = operands[0].shape().element_count() / results.max(1);
    widened(operands, terms, reducer, |arrays, initial, mut reducer| {
        if terms > reducer.longest_fold() {
            let rows = arrays.iter().map(|array| transpose(array, &order));
            let mut rows = rows.collect::<Result<Vec<_>>>()?;
            Layers { arrays: &mut rows, dims: [1, terms, results] }.reduce(&mut reducer)?;
            return after_initial(initial, &result_dims, rows, reducer);
        }
        let mut to = View::constant(dimensions.len());
        to.steps.extend(View::dense(&result_dims).steps);
        let totals = broadcast_each(initial, &result_dims)?;
        let mut accumulator = Accumulator::new(reducer, totals, arrays);
        accumulator.add_all(&picked(&dims, &order), &to, &View::dense(&dims).along(&order))?;
        accumulator.finish()
    })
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
    operands: Vec<ArrayLiteral>,
    window: &[WindowDimension],
    reducer: Function,
) -> Result<Vec<ArrayLiteral>> {
    widened(operands, taps(window), reducer, |arrays, initial, reducer| {
        slide(arrays, initial, window, reducer)
    })
}

fn taps(window: &[WindowDimension]) -> usize {
    window.iter().map(|dimension| dimension.size).fold(1, usize::saturating_mul)
}

fn slide(
    arrays: Vec<ArrayLiteral>,
    initial: &[ArrayLiteral],
    window: &[WindowDimension],
    reducer: Function,
) -> Result<Vec<ArrayLiteral>> {
    let (base, workers) = (Dims::from_slice(arrays[0].dims()), reducer.workers());
    if let Some((dimension, backward)) = as_running_total(&base, window)
        && !base.contains(&0)
    {
        let (length, is_regroupable) = (base[dimension], reducer.as_regroupable().is_some());
        let is_short = length <= reducer.longest_fold().min(LONGEST_FOLD);
        if is_short && (!backward || is_regroupable) {
            return running_totals(arrays, initial, dimension, backward, reducer);
        }
        if !is_short || length > SHORT_SCAN {
            return scan_as_tree(arrays, initial, dimension, backward, reducer);
        }
    }
    let totals = broadcast_each(initial, &placements(&base, window))?;
    if taps(window) > reducer.longest_fold() {
        let mut tree = WindowTree::new(reducer, totals, arrays)?;
        for_each_tap(&base, window, workers, &mut |tap| {
            tree.add_tap(&tap.counts, &tap.placements, &tap.covered)
        })?;
        return tree.finish();
    }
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

fn scan_as_tree(
    mut arrays: Vec<ArrayLiteral>,
    initial: &[ArrayLiteral],
    dimension: usize,
    backward: bool,
    mut reducer: Function,
) -> Result<Vec<ArrayLiteral>> {
    let base = Dims::from_slice(arrays[0].dims());
    let (outer, inner) = (&base[..dimension], &base[dimension + 1..]);
    let dims = [outer.iter().product(), base[dimension], inner.iter().product()];
    Layers { arrays: &mut arrays, dims }.scan(&mut reducer, backward)?;
    after_initial(initial, &base, arrays, reducer)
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
