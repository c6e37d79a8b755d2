//! Turns indexed reads and writes into simpler ones, and keeps updates in place.

use crate::hlo::{
    BinaryOp, ComputationId, Direction, Gather, Instruction, InstructionId as Id, Op, Operands,
    Scatter, UnaryOp,
};
use crate::passes::constructors::{pick, scatter_window};
use crate::passes::rewriter::Rewriter;
use crate::passes::scalar_computation::{is_plain, vectorize};
use crate::shape::{Dims, ElementType};

/// The longest run of updates that one select is moved through.
const MAX_SELECTED_UPDATES: usize = 8;

pub(super) fn simplify(r: &mut Rewriter<'_>, instruction: &Instruction) -> Option<Id> {
    let operands = &instruction.operands;
    if matches!(instruction.op, Op::DynamicSlice | Op::Gather(_))
        && let Some(scalar) = r.broadcast_scalar(operands[0])
    {
        return Some(r.broadcast(scalar, instruction.array().dims(), &[]));
    }
    match &instruction.op {
        Op::DynamicSlice => {
            dynamic_slice(r, operands[0], &operands[1..], instruction.array().dims())
        }
        Op::DynamicUpdateSlice => {
            let earlier = &r[operands[0]];
            if earlier.op == Op::DynamicUpdateSlice && earlier.operands[1..] == operands[1..] {
                return Some(operands[0]);
            }
            if r[operands[1]].shape == instruction.shape {
                return Some(operands[1]);
            }
            sets_fields(r, instruction).then(|| frame(r, instruction))?
        }
        Op::Gather(gather) => {
            let slice = gather_one(r, gather, operands[0], operands[1])?;
            Some(r.reshape(slice, instruction.array().dims()))
        }
        Op::Scatter { dimensions, combiner } => {
            let results = scatter_one(r, dimensions, *combiner, operands)?;
            Some(r.pack(&results, &instruction.shape))
        }
        _ => None,
    }
}

/// Whether an update sets some fields in each of many short records. In place it would touch every
/// cache line all the same, and fuse with nothing.
fn sets_fields(r: &Rewriter<'_>, instruction: &Instruction) -> bool {
    let thresholds = &r.state().shared.thresholds;
    let (whole, part) = (instruction.array(), r[instruction.operands[1]].array());
    let batch_rank = whole.dims().iter().zip(part.dims()).take_while(|(a, b)| a == b).count();
    let fields: usize = whole.dims()[batch_rank..].iter().product();
    // A loop's state needs no copy, so there a few fields of a long record are quicker in place.
    let is_state = matches!(r[instruction.operands[0]].op, Op::GetTupleElement(_));
    let most_fields = thresholds.stacked_fields / if is_state { 2 } else { 1 };
    fields <= most_fields && whole.element_count() >= thresholds.stencil_elements
}

/// Concatenates an update with the edges around it, from the innermost dimension outwards. `None`
/// unless its start is constant.
pub(in crate::passes) fn frame(r: &mut Rewriter<'_>, instruction: &Instruction) -> Option<Id> {
    let (array, mut framed) = (instruction.operands[0], instruction.operands[1]);
    let (dims, mut sizes) = (r.dims(array), r.dims(framed));
    let start = |(dimension, &start): (usize, &Id)| {
        let start = r[start].as_constant()?.integer_at(0)?;
        Some(start.clamp(0, (dims[dimension] - sizes[dimension]) as i128) as usize)
    };
    let mut starts: Dims =
        instruction.operands[2..].iter().enumerate().map(start).collect::<Option<_>>()?;
    for dimension in (0..dims.len()).rev() {
        let (low, high) = (starts[dimension], starts[dimension] + sizes[dimension]);
        let [before, after] = [0..low, high..dims[dimension]].map(|edge| {
            (starts[dimension], sizes[dimension]) = (edge.start, edge.len());
            (!edge.is_empty()).then(|| r.block(array, &starts, &sizes))
        });
        let pieces: Vec<_> = [before, Some(framed), after].into_iter().flatten().collect();
        framed = r.concatenate(&pieces, dimension);
        (starts[dimension], sizes[dimension]) = (0, dims[dimension]);
    }
    Some(framed)
}

fn dynamic_slice(r: &mut Rewriter<'_>, array: Id, starts: &[Id], sizes: &[usize]) -> Option<Id> {
    if let Some((source, mapping)) = r.as_broadcast(array) {
        let starts: Operands = mapping.iter().map(|&at| starts[at]).collect();
        let part = r.dynamic_slice(source, &starts, &pick(sizes, &mapping));
        return Some(r.broadcast(part, sizes, &mapping));
    }
    // Reads back what was just written.
    if r[array].op == Op::DynamicUpdateSlice
        && let [_, update, written_at @ ..] = &r[array].operands[..]
        && written_at == starts
        && r[*update].array().dims() == sizes
    {
        return Some(*update);
    }
    let dims = r[array].array().dims();
    let clamped = |at: usize| match dims[at] - sizes[at] {
        0 => Some(0),
        slack => Some(r.uniform_integer(starts[at])?.clamp(0, slack as i128) as usize),
    };
    let starts = (0..dims.len()).map(clamped).collect::<Option<Dims>>()?;
    Some(r.block(array, &starts, sizes))
}

/// If `indices` is a single index vector, the start that it gives in each of `rank` dimensions.
fn single_start(
    r: &mut Rewriter<'_>,
    indices: Id,
    mapping: &[usize],
    rank: usize,
) -> Option<Operands> {
    (r[indices].array().element_count() == mapping.len()).then(|| {
        let zero = r.scalar(r.element_type(indices), 0.0);
        let mut starts = Operands::from_elem(zero, rank);
        let vector = r.flatten(indices);
        for (component, &dimension) in mapping.iter().enumerate() {
            let start = r.slice_along(vector, 0, component, component + 1);
            starts[dimension] = r.reshape(start, &[]);
        }
        starts
    })
}

fn gather_one(r: &mut Rewriter<'_>, gather: &Gather, array: Id, indices: Id) -> Option<Id> {
    let sizes = &gather.slice_sizes;
    if sizes.contains(&0) {
        return None;
    }
    let starts = single_start(r, indices, &gather.start_index_map, sizes.len())?;
    Some(r.dynamic_slice(array, &starts, sizes))
}

/// Where a dynamic update would be moved into range, a scatter's is dropped.
fn scatter_one(
    r: &mut Rewriter<'_>,
    scatter: &Scatter,
    combiner: ComputationId,
    operands: &[Id],
) -> Option<Vec<Id>> {
    let (arrays, rest) = operands.split_at(operands.len() / 2);
    let (indices, updates) = (rest[0], &rest[1..]);
    let (dims, mapping) = (r.dims(arrays[0]), &scatter.scatter_dims_to_operand_dims);
    if r[indices].array().element_count() != mapping.len() || !is_plain(&r.module[combiner]) {
        return None;
    }
    let sizes = scatter_window(scatter, dims.len(), r[updates[0]].array().dims());
    let starts = single_start(r, indices, mapping, dims.len())?;
    let mut in_range = r.scalar(ElementType::Pred, 1.0);
    for &dimension in mapping {
        // A negative start becomes a huge one.
        let start = r.convert(starts[dimension], ElementType::U64);
        let fits =
            r.compare_with(Direction::Le, start, (dims[dimension] - sizes[dimension]) as f64);
        in_range = r.binary(BinaryOp::And, in_range, fits);
    }
    let old: Vec<Id> =
        arrays.iter().map(|&array| r.dynamic_slice(array, &starts, &sizes)).collect();
    let updates: Vec<Id> = updates.iter().map(|&update| r.reshape(update, &sizes)).collect();
    let combined = vectorize(r, combiner, &[&old[..], &updates[..]].concat());
    let combined = r.results(combined);
    let write = |at: usize| {
        let update = r.select(in_range, combined[at], old[at]);
        r.dynamic_update_slice(arrays[at], update, &starts)
    };
    Some((0..arrays.len()).map(write).collect())
}

/// A choice between an array and an update of it becomes an update that may change nothing, so it
/// costs the size of the update rather than of the array.
pub(super) fn select_of_update(
    r: &mut Rewriter<'_>,
    predicate: Id,
    on_true: Id,
    on_false: Id,
) -> Option<Id> {
    let (condition, mapping) = r.as_broadcast(predicate)?;
    let (updates, original, condition) = match updates_between(r, on_false, on_true, &mapping) {
        Some(updates) => (updates, on_false, condition),
        None => {
            let updates = updates_between(r, on_true, on_false, &mapping)?;
            (updates, on_true, r.unary(UnaryOp::Not, condition))
        }
    };
    let predicate = r.broadcast(condition, &r.dims(original), &mapping);
    let mut array = original;
    for id in updates.into_iter().rev() {
        let mut update = r[id].clone();
        let operands = &mut update.operands;
        operands[0] = array;
        if let Op::Scatter { dimensions, .. } = &mut update.op {
            // A negative index drops its update.
            let wide = match r.element_type(operands[1]) {
                signed if signed.is_signed_integer() => operands[1],
                _ => r.convert(operands[1], ElementType::S64),
            };
            let batch = batch_dimensions(dimensions, &mapping)?;
            let applies = r.broadcast(condition, &r.dims(wide), &batch);
            let outside = r.scalar(r.element_type(wide), -1.0);
            operands[1] = r.select(applies, wide, outside);
            (dimensions.indices_are_sorted, dimensions.unique_indices) = (false, false);
        } else {
            let sizes = r.dims(operands[1]);
            let applies = r.dynamic_slice(predicate, &operands[2..], &sizes);
            let old = r.dynamic_slice(array, &operands[2..], &sizes);
            operands[1] = r.select(applies, operands[1], old);
        }
        array = r.add(update.op, &update.operands, update.shape);
    }
    Some(array)
}

/// The updates that make `updated` from `original`, last first, if each can be made conditional on
/// a predicate that varies only along `varying`.
fn updates_between(
    r: &Rewriter<'_>,
    original: Id,
    mut updated: Id,
    varying: &[usize],
) -> Option<Operands> {
    let mut updates = Operands::new();
    while updated != original {
        let is_update = match &r[updated].op {
            Op::DynamicUpdateSlice => true,
            Op::Scatter { dimensions, .. } => batch_dimensions(dimensions, varying).is_some(),
            _ => false,
        };
        if !is_update || updates.len() == MAX_SELECTED_UPDATES {
            return None;
        }
        updates.push(updated);
        updated = r[updated].operands[0];
    }
    Some(updates)
}

/// The dimensions of the indices that are batched with `dimensions` of the operand.
fn batch_dimensions(scatter: &Scatter, dimensions: &[usize]) -> Option<Dims> {
    let batched = |dimension: &usize| {
        let position = scatter.input_batching_dims.iter().position(|other| other == dimension)?;
        Some(scatter.scatter_indices_batching_dims[position])
    };
    dimensions.iter().map(batched).collect()
}
