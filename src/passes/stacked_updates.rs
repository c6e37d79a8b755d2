//! Updates a stack in place, where a scan takes each of its entries, changes a part and stacks it again.
//!
//! That is how a scan over layers keeps their caches of keys and values. As written, each token copies them all:
//!
//! ```text
//! new = zeros                                new = old
//! for i in layers:                           for i in layers:
//!     cache = old[i]                   =>        new[i, position] = key
//!     cache[position] = key                      attend(new[i])
//!     attend(cache); new[i] = cache
//! ```
//!
//! Trip `i` is the only one to touch `new[i]`, which until then equals `old[i]`.

use rustc_hash::FxHashMap;

use super::PassOptions;
use super::counting::Counting;
use super::positive_zeros::uniform;
use super::rewriter::{Rewriter, rewrite_computation};
use super::simplify::{parameter_slot, passes_through};
use crate::error::Result;
use crate::hlo::{Computation, HloModule, Instruction, InstructionId as Id, Op, Scatter};
use crate::shape::{Dims, ElementType};

/// A stack that a loop builds from the updated entries of another. The instructions are those of its body.
struct Restacking {
    old_slot: usize,
    new_slot: usize,
    /// Puts the entry into the new stack.
    stacking: Id,
    /// The entry as it is taken, and after each update.
    versions: Vec<Id>,
}

pub(super) fn run(module: &mut HloModule, options: &PassOptions<'_>) -> Result<bool> {
    let least_bytes = options.machine.thresholds.view_bytes;
    let mut changed = false;
    for id in module.post_order() {
        let instructions = &module[id].instructions;
        if instructions.iter().all(|item| find(module, instructions, item, least_bytes).is_empty())
        {
            continue;
        }
        changed |= rewrite_computation(module, id, |r, instruction| {
            let found = find(r.module, r.instructions(), instruction, least_bytes);
            Ok((!found.is_empty()).then(|| rebuild(r, instruction, &found)))
        })?;
    }
    Ok(changed)
}

/// The restackings of `instruction`, if it is a scan, whose entries have at least `least_bytes`.
fn find(
    module: &HloModule,
    caller: &[Instruction],
    instruction: &Instruction,
    least_bytes: usize,
) -> Vec<Restacking> {
    let Op::While { condition, body } = instruction.op else { return Vec::new() };
    let (condition, body) = (&module[condition], &module[body]);
    let initial = &caller[instruction.operands[0].index()].operands;
    let counting =
        Counting::of(condition, body, |slot| uniform(caller, initial[slot])?.integer_at(0));
    let Some(Counting { slot: counter, start: 0, step: 1, trips }) = counting else {
        return Vec::new();
    };
    let mut found: Vec<_> = (0..initial.len())
        .filter_map(|slot| restacking(body, slot, counter))
        .filter(|found| {
            let stack = body[found.stacking].array();
            stack.dims()[0] == trips && stack.byte_size() >= least_bytes.max(1) * trips.max(1)
        })
        .collect();
    if found.is_empty() {
        return found;
    }

    // Nothing may see a new stack before it is finished, and each update can go into only one.
    let mut uses = vec![0; body.len()];
    let mut slot_uses = vec![0; initial.len()];
    for &operand in body.instructions.iter().flat_map(|item| &item.operands) {
        uses[operand.index()] += 1;
        parameter_slot(body, operand).into_iter().for_each(|slot| slot_uses[slot] += 1);
    }
    for (id, _) in condition.iter() {
        parameter_slot(condition, id).into_iter().for_each(|slot| slot_uses[slot] += 1);
    }
    let mut is_taken = vec![false; body.len()];
    found.retain(|found| {
        uses[found.stacking.index()] == 1
            && slot_uses[found.new_slot] == 1
            && !std::mem::replace(&mut is_taken[found.versions[0].index()], true)
    });
    found
}

fn restacking(body: &Computation, new_slot: usize, counter: usize) -> Option<Restacking> {
    let stacking = body[body.root].operands[new_slot];
    let (Op::DynamicUpdateSlice, &[new, entry, layer, ..]) =
        (&body[stacking].op, &body[stacking].operands[..])
    else {
        return None;
    };
    let stack = body[stacking].array();
    let is_entry = |id: Id| body[id].array().dims() == [&[1], &stack.dims()[1..]].concat();
    if parameter_slot(body, new) != Some(new_slot)
        || parameter_slot(body, layer) != Some(counter)
        || body[entry].op != Op::Reshape
        || !is_entry(entry)
    {
        return None;
    }

    let mut version = body[entry].operands[0];
    let mut versions = vec![version];
    while can_move_into_stack(body, &body[version]) {
        version = body[version].operands[0];
        versions.push(version);
    }
    versions.reverse();
    if body[version].op != Op::Reshape || body[version].array().dims() != &stack.dims()[1..] {
        return None;
    }
    let taken = &body[body[version].operands[0]];
    let (Op::DynamicSlice, &[old, taken_layer, ..]) = (&taken.op, &taken.operands[..]) else {
        return None;
    };
    let old_slot = parameter_slot(body, old).filter(|&slot| passes_through(body, slot))?;
    let is_same_entry =
        taken_layer == layer && body[old].array() == stack && is_entry(body[version].operands[0]);
    (is_same_entry && versions.len() > 1).then_some(Restacking {
        old_slot,
        new_slot,
        stacking,
        versions,
    })
}

/// Whether it is an update of one array, with indices that keep their meaning as `s64`.
fn can_move_into_stack(body: &Computation, update: &Instruction) -> bool {
    let is_signed = |&id: &Id| body[id].array().element_type().is_signed_integer();
    match (&update.op, &update.operands[..]) {
        (Op::DynamicUpdateSlice, [_, _, starts @ ..]) => starts.iter().all(is_signed),
        (Op::Scatter { .. }, [_, indices, _]) => is_signed(indices),
        _ => false,
    }
}

fn rebuild(r: &mut Rewriter<'_>, instruction: &Instruction, found: &[Restacking]) -> Id {
    let Op::While { condition, body: old_body } = instruction.op else {
        unreachable!("only a loop restacks")
    };
    let old = r.module[old_body].clone();
    let mut roles = FxHashMap::default();
    for (number, restacking) in found.iter().enumerate() {
        roles.extend(
            restacking.versions.iter().chain([&restacking.stacking]).map(|&id| (id, number)),
        );
    }
    let shapes = std::slice::from_ref(&instruction.shape);
    let body = r.computation(&old.name, shapes, |r, parameters| {
        // Each new stack as it is so far, and the one that each version of an entry is part of.
        let mut stacks: Vec<_> =
            found.iter().map(|f| r.element(parameters[0], f.new_slot)).collect();
        let mut holders = FxHashMap::default();
        let new_ids = r.inline_except(old_body, parameters, |r, id, new_ids| {
            let operands: Vec<_> = old[id].operands.iter().map(|id| new_ids[id.index()]).collect();
            r.take_origin_of(&old[id]);
            let Some(&number) = roles.get(&id) else {
                let &(stack, layer) = holders.get(old[id].operands.first()?)?;
                return part_of_entry(r, &old[id], &operands, stack, layer);
            };
            let Restacking { stacking, versions, .. } = &found[number];
            if id == *stacking {
                return Some(stacks[number]);
            }
            let layer = new_ids[old[*stacking].operands[2].index()];
            if id != versions[0] {
                stacks[number] = update_entry(r, &old[id], &operands, stacks[number], layer);
            }
            holders.insert(id, (stacks[number], layer));
            Some(slice_of_entry(r, stacks[number], layer, &[], old[id].array().dims()))
        });
        new_ids[old.root.index()]
    });

    let mut initial = r[instruction.operands[0]].operands.clone();
    found.iter().for_each(|found| initial[found.new_slot] = initial[found.old_slot]);
    let state = r.tuple(&initial);
    r.add(Op::While { condition, body }, &[state], instruction.shape.clone())
}

/// Where something in an entry starts in the stack. No `starts` stand for zeros.
fn starts_in_stack(r: &mut Rewriter<'_>, stack: Id, layer: Id, starts: &[Id]) -> Vec<Id> {
    let mut all: Vec<_> = [&[layer], starts].concat();
    all.iter_mut().for_each(|start| *start = r.convert(*start, ElementType::S64));
    all.resize(r.dims(stack).len(), r.scalar(ElementType::S64, 0.0));
    all
}

fn slice_of_entry(
    r: &mut Rewriter<'_>,
    stack: Id,
    layer: Id,
    starts: &[Id],
    sizes: &[usize],
) -> Id {
    let starts = starts_in_stack(r, stack, layer, starts);
    let slice = r.dynamic_slice(stack, &starts, &[&[1], sizes].concat());
    r.reshape(slice, sizes)
}

/// A slice of an entry, read straight from the stack. Fusion can then tell how little it reads.
fn part_of_entry(
    r: &mut Rewriter<'_>,
    read: &Instruction,
    operands: &[Id],
    stack: Id,
    layer: Id,
) -> Option<Id> {
    let starts = &operands[1..];
    (read.op == Op::DynamicSlice && starts.iter().all(|&id| r.element_type(id).is_signed_integer()))
        .then(|| slice_of_entry(r, stack, layer, starts, read.array().dims()))
}

/// The stack after the update of one entry.
fn update_entry(
    r: &mut Rewriter<'_>,
    update: &Instruction,
    operands: &[Id],
    stack: Id,
    layer: Id,
) -> Id {
    let Op::Scatter { dimensions, combiner } = &update.op else {
        let starts = starts_in_stack(r, stack, layer, &operands[2..]);
        let part = r.reshape(operands[1], &[&[1], &r.dims(operands[1])[..]].concat());
        return r.dynamic_update_slice(stack, part, &starts);
    };
    // The layer becomes the first component of each index vector.
    let (along, mut dims) = (dimensions.index_vector_dim, r.dims(operands[1]));
    if along == dims.len() {
        dims.push(1);
    }
    let indices = r.reshape(operands[1], &dims);
    let [indices, layer] = [indices, layer].map(|id| r.convert(id, ElementType::S64));
    dims[along] = 1;
    let layers = r.broadcast(layer, &dims, &[]);
    let indices = r.concatenate(&[layers, indices], along);

    let shifted = |dims: &Dims| dims.iter().map(|dimension| dimension + 1).collect::<Dims>();
    let with_layer = |dims: &Dims| [0].into_iter().chain(shifted(dims)).collect();
    let dimensions = Box::new(Scatter {
        inserted_window_dims: with_layer(&dimensions.inserted_window_dims),
        scatter_dims_to_operand_dims: with_layer(&dimensions.scatter_dims_to_operand_dims),
        input_batching_dims: shifted(&dimensions.input_batching_dims),
        ..Scatter::clone(dimensions)
    });
    let op = Op::Scatter { dimensions, combiner: *combiner };
    r.add_with_dims(op, &[stack, indices, operands[2]], &r.dims(stack))
}
