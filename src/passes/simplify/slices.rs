//! Takes slices from where their elements came from, and joins what was sliced apart.

use super::movement::non_unit_dimensions;
use crate::hlo::{Instruction, InstructionId as Id, Op, Operands, PadDimension, SliceDimension};
use crate::passes::rewriter::Rewriter;
use crate::shape::inverse_permutation;

/// Each slice searches the parts, so many slices of many parts would take quadratic time.
const MAX_SEARCHED_PARTS: usize = 256;

pub(super) fn simplify(r: &mut Rewriter<'_>, instruction: &Instruction) -> Option<Id> {
    let dims = instruction.array().dims();
    match &instruction.op {
        Op::Slice(ranges) => slice(r, instruction.operands[0], dims, ranges),
        Op::Concatenate { dimension } => concatenate(r, &instruction.operands, dims, *dimension),
        _ => None,
    }
}

/// `count` positions from `start`, with the least limit and stride that select them.
fn progression(start: usize, count: usize, stride: usize) -> SliceDimension {
    let stride = if count == 1 { 1 } else { stride };
    SliceDimension { start, limit: start + (count - 1) * stride + 1, stride }
}

fn slice(
    r: &mut Rewriter<'_>,
    operand: Id,
    dims: &[usize],
    ranges: &[SliceDimension],
) -> Option<Id> {
    if r[operand].array().dims() == dims {
        return Some(operand);
    }
    let source = *r[operand].operands.first()?;
    let tight = |at: usize| progression(ranges[at].start, dims[at], ranges[at].stride);
    match &r[operand].op {
        Op::Slice(inner) => {
            let compose = |(at, inner): (usize, &SliceDimension)| {
                let start = inner.start + ranges[at].start * inner.stride;
                progression(start, dims[at], inner.stride.saturating_mul(ranges[at].stride))
            };
            let ranges = inner.iter().enumerate().map(compose).collect();
            Some(r.slice(source, ranges))
        }
        Op::Broadcast { dimensions } => {
            let mapping = dimensions.clone();
            let part = r.slice(source, mapping.iter().map(|&at| ranges[at]).collect());
            Some(r.broadcast(part, dims, &mapping))
        }
        Op::Concatenate { dimension } => {
            let ranges = (0..dims.len()).map(tight).collect();
            slice_of_concatenate(r, operand, *dimension, ranges)
        }
        Op::Pad(padding) => {
            let ranges = (0..dims.len()).map(tight).collect();
            slice_of_pad(r, operand, &padding.clone(), dims, ranges)
        }
        Op::Reshape
            if matches!(r[source].op, Op::Slice(_) | Op::Concatenate { .. } | Op::Pad(_))
                && r.as_unit_reshape(operand).is_some() =>
        {
            let mut outer = non_unit_dimensions(r[operand].array().dims()).into_iter();
            let range = |&size: &usize| match size {
                1 => Some(progression(0, 1, 1)),
                _ => outer.next().map(tight),
            };
            let ranges = r[source].array().dims().iter().map(range).collect::<Option<_>>()?;
            let part = r.slice(source, ranges);
            Some(r.reshape(part, dims))
        }
        Op::Transpose { permutation } if dims.iter().filter(|&&size| size > 1).count() <= 1 => {
            let inverse = inverse_permutation(permutation);
            let part = r.slice(source, inverse.iter().map(|&at| ranges[at]).collect());
            Some(r.reshape(part, dims))
        }
        _ => None,
    }
}

fn slice_of_concatenate(
    r: &mut Rewriter<'_>,
    whole: Id,
    dimension: usize,
    mut ranges: Vec<SliceDimension>,
) -> Option<Id> {
    if r[whole].operands.len() > MAX_SEARCHED_PARTS {
        return None;
    }
    let SliceDimension { start, limit, stride } = ranges[dimension];
    let mut pieces = Vec::new();
    let mut offset = 0;
    for &part in &r[whole].operands {
        let end = offset + r[part].array().dims()[dimension];
        if start < end && offset < limit {
            pieces.push((part, start.max(offset) - offset, limit.min(end) - offset));
        }
        offset = end;
    }
    if let [(part, start, limit)] = pieces[..] {
        ranges[dimension] = SliceDimension { start, limit, stride };
        return Some(r.slice(part, ranges));
    }
    // Several parts are joined again only if that leaves some out and slices none across.
    let dims = r.dims(whole);
    let is_whole = |at: usize| at == dimension || ranges[at] == progression(0, dims[at], 1);
    let drops_parts = pieces.len() < r[whole].operands.len();
    (stride == 1 && drops_parts && (0..dims.len()).all(is_whole)).then(|| {
        let cut = |&(part, start, limit)| r.slice_along(part, dimension, start, limit);
        let parts: Operands = pieces.iter().map(cut).collect();
        r.concatenate(&parts, dimension)
    })
}

/// Applies where the slice holds only padding, or none.
fn slice_of_pad(
    r: &mut Rewriter<'_>,
    padded: Id,
    padding: &[PadDimension],
    dims: &[usize],
    mut ranges: Vec<SliceDimension>,
) -> Option<Id> {
    let (source, value) = (r[padded].operands[0], r[padded].operands[1]);
    if padding.iter().any(|edge| edge.interior > 0) {
        return None;
    }
    let mut is_inside = true;
    for ((range, edge), size) in ranges.iter_mut().zip(padding).zip(r.dims(source)) {
        let start = (range.start as i64).checked_sub(edge.low)?;
        let limit = (range.limit as i64).checked_sub(edge.low)?;
        if limit <= 0 || start >= size as i64 {
            return Some(r.broadcast(value, dims, &[]));
        }
        is_inside &= start >= 0 && limit <= size as i64;
        (range.start, range.limit) = (start as usize, limit as usize);
    }
    is_inside.then(|| r.slice(source, ranges))
}

fn concatenate(r: &mut Rewriter<'_>, parts: &[Id], dims: &[usize], dimension: usize) -> Option<Id> {
    let first = parts[0];
    if parts.len() == 1 {
        return Some(first);
    }
    if let Some(scalar) = r.broadcast_scalar(first)
        && parts.iter().all(|&part| r.broadcast_scalar(part) == Some(scalar))
    {
        return Some(r.broadcast(scalar, dims, &[]));
    }
    // Neighbouring slices of one array.
    let Op::Slice(ranges) = &r[first].op else { return None };
    let (source, mut joined) = (r[first].operands[0], ranges.clone());
    joined[dimension].limit = joined[dimension].start;
    for &part in parts {
        let Op::Slice(ranges) = &r[part].op else { return None };
        let follows = |(at, range): (usize, &SliceDimension)| match at == dimension {
            true => range.stride == 1 && range.start == joined[at].limit,
            false => *range == joined[at],
        };
        if r[part].operands[0] != source || !ranges.iter().enumerate().all(follows) {
            return None;
        }
        joined[dimension].limit = ranges[dimension].limit;
    }
    Some(r.slice(source, joined))
}
