//! Bounded dynamic shapes: arrays whose live sizes are less than their instructions' bounds.
//!
//! An operation takes its result's sizes from its operands, so all that it needs is that they agree
//! with each other. Sizes that must be equal and are not become the least of them, and an element
//! that a static size reveals is zero.

use std::ops::Range;

use super::evaluator::expect_array;
use super::movement::bitcast;
use super::reshaped;
use super::view::{View, copy, other_dimensions};
use super::window::placements;
use crate::error::Result;
use crate::hlo::{Computation, Instruction, Op};
use crate::literal::{ArrayLiteral, Literal};
use crate::shape::{ArrayShape, Dims, Shape};

pub(super) fn live_size(size: &ArrayLiteral, bound: usize) -> usize {
    size.integer_at(0).unwrap_or_default().clamp(0, bound as i128) as usize
}

pub(super) fn live_sizes(sizes: &[ArrayLiteral], bounds: &[usize]) -> Dims {
    sizes.iter().zip(bounds).map(|(size, &bound)| live_size(size, bound)).collect()
}

/// Cuts each dimension short, or extends it with zeros.
pub(super) fn resized(array: &ArrayLiteral, dims: &[usize]) -> Result<ArrayLiteral> {
    if array.dims() == dims {
        return Ok(array.clone());
    }
    let common: Dims = dims.iter().zip(array.dims()).map(|(&a, &b)| a.min(b)).collect();
    let mut result = ArrayLiteral::zeros(array.element_type(), dims)?;
    copy(&mut result, &View::dense(dims), array, &View::dense(array.dims()), &common)?;
    Ok(result)
}

/// A reshape that drops elements at the end, or adds zeros, if their number changes.
pub(super) fn refilled(array: &ArrayLiteral, dims: &[usize]) -> Result<ArrayLiteral> {
    let flat = reshaped(array.clone(), &[array.shape().element_count()]);
    Ok(reshaped(resized(&flat, &[dims.iter().product()])?, dims))
}

/// Gives each dimension that `shape` calls static its full size.
pub(super) fn conform(value: Literal, shape: &Shape) -> Result<Literal> {
    resize_leaves(value, shape, &|array, dimension| !array.is_dynamic_dimension(dimension))
}

/// Extends the chosen dimensions of each array to their bounds.
fn resize_leaves(
    value: Literal,
    shape: &Shape,
    is_chosen: &dyn Fn(&ArrayShape, usize) -> bool,
) -> Result<Literal> {
    match (value, shape) {
        (Literal::Array(array), Shape::Array(bounds)) if array.dims() != bounds.dims() => {
            let size =
                |d: usize| if is_chosen(bounds, d) { bounds.dims()[d] } else { array.dims()[d] };
            resized(&array, &(0..bounds.rank()).map(size).collect::<Dims>()).map(Literal::Array)
        }
        (Literal::Tuple(elements), Shape::Tuple(shapes)) => {
            let resize = |(element, shape)| resize_leaves(element, shape, is_chosen);
            elements
                .into_iter()
                .zip(shapes.iter())
                .map(resize)
                .collect::<Result<_>>()
                .map(Literal::Tuple)
        }
        (value, _) => Ok(value),
    }
}

/// The live sizes of an instruction's operands, as they are being brought to agree.
struct Sizes<'a> {
    live: Vec<Dims>,
    bounds: Vec<&'a [usize]>,
}

impl Sizes<'_> {
    /// Gives some dimensions, each as an operand's number and its own, the least of their sizes.
    fn equate(&mut self, dimensions: impl IntoIterator<Item = (usize, usize)> + Clone) {
        let least = dimensions.clone().into_iter().map(|(operand, d)| self.live[operand][d]).min();
        dimensions.into_iter().for_each(|(operand, d)| self.live[operand][d] = least.unwrap_or(0));
    }

    fn equate_pairs(&mut self, (a, in_a): (usize, &[usize]), (b, in_b): (usize, &[usize])) {
        in_a.iter().zip(in_b).for_each(|(&in_a, &in_b)| self.equate([(a, in_a), (b, in_b)]));
    }

    /// Equates each dimension, but for `except`, across the operands that have it.
    fn equate_operands(&mut self, operands: Range<usize>, except: Option<usize>) {
        let rank = self.live[operands.clone()].iter().map(Dims::len).max().unwrap_or(0);
        let arrays: Vec<usize> =
            operands.filter(|&operand| self.live[operand].len() == rank).collect();
        for dimension in (0..rank).filter(|&dimension| Some(dimension) != except) {
            self.equate(arrays.iter().map(|&operand| (operand, dimension)));
        }
    }

    fn extend(&mut self, operand: usize, dimensions: impl IntoIterator<Item = usize>) {
        let rank = self.live[operand].len();
        for dimension in dimensions.into_iter().take_while(|&dimension| dimension < rank) {
            self.live[operand][dimension] = self.bounds[operand][dimension];
        }
    }

    fn extend_last(&mut self, operand: usize, count: usize) {
        self.extend(operand, self.live[operand].len() - count..);
    }

    fn agree(&mut self, op: &Op, shape: &Shape) {
        let count = self.live.len();
        let is_static =
            |dimension: &usize| shape.leaves().all(|array| !array.is_dynamic_dimension(*dimension));
        match op {
            Op::BitcastConvert => self.extend(0, shape.expect_array().rank()..),
            _ if op.is_elementwise() => self.equate_operands(0..count, None),
            Op::Map { .. } | Op::Sort { .. } => self.equate_operands(0..count, None),
            Op::Reduce { .. } | Op::ReduceWindow { .. } => self.equate_operands(0..count / 2, None),
            Op::Concatenate { dimension } => self.equate_operands(0..count, Some(*dimension)),
            Op::Slice(ranges) => self.extend(0, (0..ranges.len()).filter(is_static)),
            Op::Dot(dot) => {
                self.equate_pairs((0, &dot.lhs_batch), (1, &dot.rhs_batch));
                self.equate_pairs((0, &dot.lhs_contracting), (1, &dot.rhs_contracting));
            }
            Op::Convolution(convolution) => {
                let numbers = &convolution.dimensions;
                self.extend(1, 0..);
                self.extend(0, [numbers.input_feature]);
                self.extend(0, (convolution.batch_group_count > 1).then_some(numbers.input_batch));
            }
            Op::SelectAndScatter { window, .. } => self.live[1] = placements(&self.live[0], window),
            Op::Gather(gather) => self.extend(1, [gather.index_vector_dim]),
            Op::Scatter { dimensions: scatter, .. } => {
                let indices = count / 2;
                self.extend(indices, [scatter.index_vector_dim]);
                self.equate_operands(0..indices, None);
                let batch =
                    other_dimensions(self.live[indices].len(), &[&[scatter.index_vector_dim]]);
                let updated =
                    other_dimensions(self.live[indices + 1].len(), &[&scatter.update_window_dims]);
                self.equate_operands(indices + 1..count, None);
                self.equate_pairs((indices, &batch), (indices + 1, &updated));
                self.equate_operands(indices + 1..count, None);
            }
            Op::Fft { lengths, .. } => self.extend_last(0, lengths.len()),
            Op::Cholesky { .. } => self.extend_last(0, 2),
            Op::TriangularSolve(_) => {
                self.equate_operands(0..count, None);
                (0..count).for_each(|operand| self.extend_last(operand, 2));
            }
            Op::BatchNormInference(norm)
            | Op::BatchNormTraining(norm)
            | Op::BatchNormGrad(norm) => {
                let vectors = if matches!(op, Op::BatchNormGrad(_)) { 1..4 } else { 1..count };
                self.equate(
                    vectors.clone().map(|operand| (operand, 0)).chain([(0, norm.feature_index)]),
                );
                if vectors.end < count {
                    self.live[4] = self.live[0].clone();
                }
            }
            Op::Bitcast
            | Op::RngBitGenerator(_)
            | Op::Collective(_)
            | Op::Scan { .. }
            | Op::RaggedDot(_) => {
                (0..count).for_each(|operand| self.extend(operand, 0..));
            }
            _ => {}
        }
    }
}

/// Makes the operands' live sizes fit each other. Gives the value of the two operations that depend
/// on their operand's declared shape: a `bitcast`, and a `reshape` of less than the bounds.
#[inline(never)]
pub(super) fn reconcile(
    computation: &Computation,
    instruction: &Instruction,
    operands: &mut [Literal],
) -> Result<Option<Literal>> {
    let declared = |operand: usize| computation[instruction.operands[operand]].shape.as_array();
    let live = |value: &Literal| Dims::from_slice(value.as_array().map_or(&[], ArrayLiteral::dims));
    let is_partial = |(operand, value): (usize, &Literal)| {
        value
            .as_array()
            .zip(declared(operand))
            .is_some_and(|(array, bounds)| array.dims() != bounds.dims())
    };
    let any_partial = operands.iter().enumerate().any(is_partial);
    if any_partial {
        let bounds =
            (0..operands.len()).map(|operand| declared(operand).map_or(&[][..], ArrayShape::dims));
        let mut sizes =
            Sizes { live: operands.iter().map(live).collect(), bounds: bounds.collect() };
        sizes.agree(&instruction.op, &instruction.shape);
        for (operand, dims) in operands.iter_mut().zip(&sizes.live) {
            if let Literal::Array(array) = operand {
                *array = resized(array, dims)?;
            }
        }
        // XLA adds the padding's zeros too, so one live term does not keep the sign of a zero.
        if let Op::Dot(dot) = &instruction.op {
            for (side, summed) in [&dot.lhs_contracting, &dot.rhs_contracting].iter().enumerate() {
                let dims = &mut sizes.live[side];
                summed.iter().for_each(|&d| dims[d] = dims[d].max(sizes.bounds[side][d].min(2)));
                operands[side] = resized(expect_array(&operands[side]), dims)?.into();
            }
        }
    }
    let from = || computation[instruction.operands[0]].array();
    let value = match instruction.op {
        Op::Bitcast => bitcast(expect_array(&operands[0]), from(), instruction.array())?,
        Op::Reshape if any_partial => {
            reshape(expect_array(&operands[0]), from(), instruction.array())?
        }
        _ => return Ok(None),
    };
    Ok(Some(value.into()))
}

/// The bounds fall into groups of dimensions with equal products on both sides. The live elements
/// of a group fill its first dynamic dimension in the result, or failing that its first long one.
fn reshape(array: &ArrayLiteral, from: &ArrayShape, to: &ArrayShape) -> Result<ArrayLiteral> {
    let mut dims = Dims::from_slice(to.dims());
    if from.element_count() == 0 {
        return refilled(array, &dims);
    }
    let mut group_counts = Dims::new();
    let mut filled_counts = Dims::new();
    let (mut source, mut target) = (0, 0);
    while source < from.rank() {
        let (first_source, first_target) = (source, target);
        let (mut taken, mut given) = (from.dims()[source], 1);
        source += 1;
        let wants_dynamic = |target: usize, taken: usize| {
            taken == 1
                && target == first_target
                && from.is_dynamic_dimension(first_source)
                && to.is_dynamic_dimension(target)
                && dims[target] == 1
        };
        while taken != given || wants_dynamic(target, taken) {
            if taken < given {
                taken *= from.dims()[source];
                source += 1;
            } else {
                given *= to.dims()[target];
                target += 1;
            }
        }
        let live: usize = array.dims()[first_source..source].iter().product();
        let mut group = first_target..target;
        let varying =
            group.clone().find(|&d| to.is_dynamic_dimension(d)).or(group.find(|&d| dims[d] > 1));
        if let Some(varying) = varying {
            dims[varying] = live.div_ceil(given / dims[varying]);
        }
        group_counts.push(live);
        filled_counts.push(dims[first_target..target].iter().product());
    }
    Ok(reshaped(resized(&reshaped(array.clone(), &group_counts), &filled_counts)?, &dims))
}
