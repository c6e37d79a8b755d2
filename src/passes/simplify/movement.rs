//! Merges chains of broadcasts, reshapes, transposes, reversals and padding.
//!
//! In simplest form a broadcast adds elements, keeps the order of its operand's dimensions, and has
//! an operand without unit dimensions. An iota has one dimension.

use crate::hlo::{Instruction, InstructionId as Id, Op, PadDimension, SliceDimension};
use crate::passes::constructors::pick;
use crate::passes::rewriter::Rewriter;
use crate::shape::{Dims, inverse_permutation};

pub(super) fn simplify(r: &mut Rewriter<'_>, instruction: &Instruction) -> Option<Id> {
    let shape = instruction.array();
    let dims = shape.dims();
    if let Op::Iota { dimension } = instruction.op {
        if dims[dimension] == 1 {
            return Some(r.full(shape.element_type(), dims, 0.0));
        }
        return (dims.len() > 1).then(|| {
            let line = r.iota(shape.element_type(), &[dims[dimension]], 0);
            r.broadcast(line, dims, &[dimension])
        });
    }
    let operand = instruction.operands[0];
    match &instruction.op {
        Op::Broadcast { dimensions } => broadcast(r, operand, dims, dimensions),
        Op::Reshape => reshape(r, operand, dims),
        Op::Transpose { permutation } => transpose(r, operand, dims, permutation),
        Op::Reverse { dimensions } => reverse(r, operand, dimensions),
        Op::Pad(padding) => pad(r, operand, instruction.operands[1], dims, padding),
        Op::Bitcast if r[operand].op == Op::Bitcast => {
            Some(r[operand].operands[0]).filter(|&source| r[source].shape == instruction.shape)
        }
        _ => None,
    }
}

impl Rewriter<'_> {
    /// The operand and the dimensions of a broadcast.
    pub(super) fn as_broadcast(&self, id: Id) -> Option<(Id, Dims)> {
        let Op::Broadcast { dimensions } = &self[id].op else { return None };
        Some((self[id].operands[0], dimensions.clone()))
    }

    /// The operand of a reshape that only adds or drops unit dimensions.
    pub(super) fn as_unit_reshape(&self, id: Id) -> Option<Id> {
        let source = *self[id].operands.first().filter(|_| self[id].op == Op::Reshape)?;
        let sizes = |id: Id| self[id].array().dims().iter().filter(|&&size| size != 1);
        sizes(id).eq(sizes(source)).then_some(source)
    }
}

pub(super) fn non_unit_dimensions(dims: &[usize]) -> Dims {
    (0..dims.len()).filter(|&dimension| dims[dimension] != 1).collect()
}

fn broadcast(r: &mut Rewriter<'_>, operand: Id, dims: &[usize], mapping: &[usize]) -> Option<Id> {
    if !mapping.is_sorted() {
        let mut order: Dims = (0..mapping.len()).collect();
        order.sort_unstable_by_key(|&dimension| mapping[dimension]);
        let ordered = r.transpose(operand, &order);
        return Some(r.broadcast(ordered, dims, &pick(mapping, &order)));
    }
    if r[operand].array().element_count() == dims.iter().product::<usize>() {
        return Some(r.reshape(operand, dims));
    }
    if let Some((source, inner)) = r.as_broadcast(operand) {
        return Some(r.broadcast(source, dims, &pick(mapping, &inner)));
    }
    r[operand].array().dims().contains(&1).then(|| {
        let sizes = r.dims(operand);
        let kept = non_unit_dimensions(&sizes);
        let squeezed = r.reshape(operand, &pick(&sizes, &kept));
        r.broadcast(squeezed, dims, &pick(mapping, &kept))
    })
}

fn reshape(r: &mut Rewriter<'_>, operand: Id, dims: &[usize]) -> Option<Id> {
    if r[operand].array().dims() == dims {
        return Some(operand);
    }
    if r[operand].op == Op::Reshape {
        return Some(r.reshape(r[operand].operands[0], dims));
    }
    // The broadcast absorbs the reshape if each dimension of its operand comes through whole.
    let (source, mapping) = r.as_broadcast(operand)?;
    let old = r.dims(operand);
    let span = |dims: &[usize], at: usize| (dims[..at].iter().product::<usize>(), dims[at]);
    let find = |&at: &usize| (0..dims.len()).find(|&new| span(dims, new) == span(&old, at));
    let mapping = mapping.iter().map(find).collect::<Option<Dims>>()?;
    (!r[source].array().dims().contains(&1)).then(|| r.broadcast(source, dims, &mapping))
}

fn transpose(r: &mut Rewriter<'_>, operand: Id, dims: &[usize], order: &[usize]) -> Option<Id> {
    if pick(order, &non_unit_dimensions(dims)).is_sorted() {
        return Some(r.reshape(operand, dims));
    }
    if let Op::Transpose { permutation } = &r[operand].op {
        let merged = pick(permutation, order);
        return Some(r.transpose(r[operand].operands[0], &merged));
    }
    let (source, mapping) = r.as_broadcast(operand)?;
    Some(r.broadcast(source, dims, &pick(&inverse_permutation(order), &mapping)))
}

fn reverse(r: &mut Rewriter<'_>, operand: Id, dimensions: &[usize]) -> Option<Id> {
    let dims = r.dims(operand);
    if let Some((source, mapping)) = r.as_broadcast(operand) {
        let inner: Dims =
            (0..mapping.len()).filter(|&at| dimensions.contains(&mapping[at])).collect();
        let reversed = r.reverse(source, &inner);
        return Some(r.broadcast(reversed, &dims, &mapping));
    }
    let (source, earlier) = match &r[operand].op {
        Op::Reverse { dimensions } => (r[operand].operands[0], &dimensions[..]),
        _ => (operand, &[][..]),
    };
    let mut net = non_unit_dimensions(&dims);
    net.retain(|dimension| dimensions.contains(dimension) != earlier.contains(dimension));
    (source != operand || net[..] != *dimensions || net.is_empty()).then(|| r.reverse(source, &net))
}

fn pad(
    r: &mut Rewriter<'_>,
    operand: Id,
    value: Id,
    dims: &[usize],
    padding: &[PadDimension],
) -> Option<Id> {
    if r.broadcast_scalar(operand) == Some(value) {
        return Some(r.broadcast(value, dims, &[]));
    }
    let as_range = |(edge, &size): (&PadDimension, &usize)| {
        let start = edge.low.unsigned_abs() as usize;
        (edge.low <= 0 && edge.high <= 0 && edge.interior == 0).then(|| SliceDimension {
            start,
            limit: start + size,
            stride: 1,
        })
    };
    let ranges = padding.iter().zip(dims).map(as_range).collect::<Option<_>>()?;
    Some(r.slice(operand, ranges))
}
