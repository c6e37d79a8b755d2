//! Elementwise operations and data movement on bounded arrays.

use super::bounded::{Bounded, Size, clamp_size, common_sizes};
use crate::hlo::BinaryOp::{Add, Divide, Maximum, Multiply, Subtract};
use crate::hlo::{Instruction, InstructionId as Id, Op};
use crate::passes::rewriter::Rewriter;
use crate::shape::ArrayShape;
use crate::shape::ElementType::S64;

pub(super) fn elementwise(
    r: &mut Rewriter<'_>,
    instruction: &Instruction,
    mut arrays: Vec<Bounded>,
) -> Vec<Bounded> {
    let rank = instruction.array().rank();
    let sizes = if instruction.op == Op::BitcastConvert {
        arrays[0] = arrays[0].extend(r, |at| at >= rank);
        arrays[0].sizes.clone()
    } else {
        common_sizes(r, &arrays, rank)
    };
    Bounded::results(r, instruction, &arrays, &sizes)
}

/// `declared` is the shape that the first operand had.
pub(super) fn convert(
    r: &mut Rewriter<'_>,
    instruction: &Instruction,
    mut arrays: Vec<Bounded>,
    declared: Option<&ArrayShape>,
) -> Vec<Bounded> {
    let (shape, first) = (instruction.array(), arrays[0].clone());
    let bounds = shape.dims();
    let mut sizes = first.sizes.clone();
    match &instruction.op {
        Op::SetDimensionSize { dimension } => {
            let mut result = first.extend(r, |at| at == *dimension);
            result.sizes[*dimension] = Some(clamp_size(r, arrays[1].data, bounds[*dimension]));
            return vec![result];
        }
        Op::DynamicReshape => {
            let size = |(size, &bound): (&Bounded, &usize)| Some(clamp_size(r, size.data, bound));
            let new: Vec<Size> = arrays[1..].iter().zip(bounds).map(size).collect();
            return vec![first.refill(r, 0..sizes.len(), bounds, &new)];
        }
        Op::Reshape => return vec![reshape(r, first, declared.unwrap_or(shape), shape)],
        Op::Transpose { permutation } => return vec![first.transpose(r, permutation)],
        Op::Reverse { dimensions } => return vec![reverse(r, first, dimensions)],
        Op::Concatenate { dimension } => {
            sizes = common_sizes(r, &arrays, bounds.len());
            if sizes[*dimension].is_some() {
                let (data, total) = concatenate(r, &arrays, *dimension, shape);
                sizes[*dimension] = Some(total);
                return vec![Bounded { data, sizes }];
            }
        }
        Op::Broadcast { dimensions } => {
            sizes = vec![None; bounds.len()];
            dimensions.iter().zip(&first.sizes).for_each(|(&at, &size)| sizes[at] = size);
        }
        Op::Slice(ranges) => {
            arrays[0] = first.extend(r, |at| !shape.is_dynamic_dimension(at));
            for (at, range) in ranges.iter().enumerate() {
                sizes[at] = arrays[0].sizes[at].map(|size| {
                    let span = r.binary_with(Subtract, size, range.start as f64);
                    let count = divide_rounding_up(r, span, range.stride);
                    clamp_size(r, count, bounds[at])
                });
            }
        }
        Op::Pad(padding) => {
            arrays[0] = first.fill(r, arrays[1].data, |at| padding[at].high > 0);
            for (at, edge) in padding.iter().enumerate() {
                sizes[at] = sizes[at].map(|size| {
                    let dilated = dilate(r, size, edge.interior + 1);
                    let padded = r.binary_with(Add, dilated, (edge.low + edge.high) as f64);
                    clamp_size(r, padded, bounds[at])
                });
            }
        }
        _ => {}
    }
    Bounded::results(r, instruction, &arrays, &sizes)
}

/// The extent of `size` elements that are `spacing` apart.
pub(super) fn dilate(r: &mut Rewriter<'_>, size: Id, spacing: usize) -> Id {
    let spread = r.binary_with(Multiply, size, spacing as f64);
    let extent = r.binary_with(Subtract, spread, (spacing - 1) as f64);
    r.binary_with(Maximum, extent, 0.0)
}

/// Gives zero or less for a negative `count`.
pub(super) fn divide_rounding_up(r: &mut Rewriter<'_>, count: Id, divisor: usize) -> Id {
    let padded = r.binary_with(Add, count, (divisor - 1) as f64);
    r.binary_with(Divide, padded, divisor as f64)
}

fn reverse(r: &mut Rewriter<'_>, mut array: Bounded, dimensions: &[usize]) -> Bounded {
    let dims = r.dims(array.data);
    for &at in dimensions {
        array.data = match array.sizes[at].filter(|_| dims[at] > 0) {
            None => r.reverse(array.data, &[at]),
            Some(size) => {
                let (last, positions) =
                    (r.binary_with(Subtract, size, 1.0), r.iota(S64, &[dims[at]], 0));
                let mirrored = r.binary(Subtract, last, positions);
                r.take(array.data, mirrored, at)
            }
        };
    }
    array
}

/// Writes each part over the padding of the one before. Also gives the live size.
fn concatenate(
    r: &mut Rewriter<'_>,
    parts: &[Bounded],
    dimension: usize,
    shape: &ArrayShape,
) -> (Id, Id) {
    let mut data = r.full(shape.element_type(), shape.dims(), 0.0);
    let mut starts = vec![r.scalar(S64, 0.0); shape.rank()];
    for part in parts {
        data = r.dynamic_update_slice(data, part.data, &starts);
        let size = part.size(r, dimension);
        starts[dimension] = r.binary(Add, starts[dimension], size);
    }
    (data, starts[dimension])
}

/// The bounds fall into groups of dimensions with equal products on both sides. The live elements
/// of a group fill its first dynamic dimension in the result, or failing that its first long one.
fn reshape(
    r: &mut Rewriter<'_>,
    mut array: Bounded,
    from: &ArrayShape,
    to: &ArrayShape,
) -> Bounded {
    let (old, new) = (from.dims(), to.dims());
    if from.element_count() == 0 {
        let data = r.reshape(array.data, new);
        return Bounded::whole(r, data);
    }
    // The dimensions before `target` are already the new ones.
    let (mut source, mut target) = (0, 0);
    while source < old.len() {
        let (mut source_end, mut target_end) = (source + 1, target);
        let (mut taken, mut given) = (old[source], 1);
        if taken == 1
            && from.is_dynamic_dimension(source)
            && to.is_dynamic_dimension(target)
            && new[target] == 1
        {
            target_end += 1;
        }
        while taken != given {
            if taken < given {
                taken *= old[source_end];
                source_end += 1;
            } else {
                given *= new[target_end];
                target_end += 1;
            }
        }
        let group = target..target + source_end - source;
        let mut sizes = vec![None; target_end - target];
        let varying = (target..target_end).find(|&at| to.is_dynamic_dimension(at));
        if let Some(at) = varying.or((target..target_end).find(|&at| new[at] > 1))
            && array.sizes[group.clone()].iter().any(Option::is_some)
        {
            let count = array.count(r, group.clone());
            sizes[at - target] = Some(divide_rounding_up(r, count, given / new[at]));
        }
        array = array.refill(r, group, &new[target..target_end], &sizes);
        (source, target) = (source_end, target_end);
    }
    array.sizes.resize(new.len(), None);
    Bounded { data: r.reshape(array.data, new), ..array }
}
