//! Turns `scan` into loops, or into the window in which JAX writes a running total.

use super::pairwise::{Combine, unless_first};
use super::reducers::identity_of;
use super::rewriter::{Rewriter, rewrite};
use super::{PassOptions, cumulative, inline};
use crate::error::Result;
use crate::hlo::{
    BinaryOp, ComputationId, HloModule, Instruction, InstructionId as Id, Op, Scan, WindowDimension,
};
use crate::shape::{Dims, ElementType};

pub(super) fn run(module: &mut HloModule, options: &PassOptions<'_>) -> Result<bool> {
    let is_scan = |instruction: &Instruction| matches!(instruction.op, Op::Scan { .. });
    let mut has_calls = false;
    let changed = rewrite(module, is_scan, |r, instruction| {
        let Op::Scan { scan, body } = instruction.op else { return Ok(None) };
        let operands = &instruction.operands;
        let length = r.dims(operands[0])[scan.dimension];
        let results = match scan.running_operation(&r.module[body]) {
            Some(op) => running_totals(r, scan, op, operands[0], operands[1]),
            None if scan.is_long_accumulation(&r.module[body], length) => {
                has_calls = true;
                in_blocks(r, scan, body, operands)
            }
            None => in_steps(r, scan, body, instruction),
        };
        Ok(Some(r.pack(&results, &instruction.shape)))
    })?;
    if has_calls {
        inline::run(module, options)?;
    }
    Ok(changed)
}

/// A slice as an array with one position along `dimension`.
fn with_unit_dimension(r: &mut Rewriter<'_>, slice: Id, dimension: usize) -> Id {
    let mut dims = r.dims(slice);
    dims.insert(dimension, 1);
    r.reshape(slice, &dims)
}

/// The initial value is joined to the input as one more step, and then cut from the output.
fn running_totals(
    r: &mut Rewriter<'_>,
    scan: Scan,
    op: BinaryOp,
    input: Id,
    initial: Id,
) -> Vec<Id> {
    let Scan { dimension, is_reverse, .. } = scan;
    let (ty, length) = (r.element_type(input), r.dims(input)[dimension]);
    let first = with_unit_dimension(r, initial, dimension);
    let terms = r.concatenate(&if is_reverse { [input, first] } else { [first, input] }, dimension);

    let dims = r.dims(terms);
    let mut window = vec![WindowDimension::of_size(1); dims.len()];
    window[dimension].size = length + 1;
    if is_reverse {
        window[dimension].padding_high = length as i64;
    } else {
        window[dimension].padding_low = length as i64;
    }
    let (identity, reducer) = (r.constant(identity_of(op, ty)), r.reducer(op, ty));
    let totals = r.add_with_dims(Op::ReduceWindow { window, reducer }, &[terms, identity], &dims);

    let (start, last) = if is_reverse { (0, 0) } else { (1, length) };
    let output = r.slice_along(totals, dimension, start, start + length);
    let carry = r.slice_along(totals, dimension, last, last + 1);
    vec![output, r.reshape(carry, &r.dims(initial))]
}

fn in_blocks(r: &mut Rewriter<'_>, scan: Scan, body: ComputationId, operands: &[Id]) -> Vec<Id> {
    let Scan { dimension, carry_count, is_reverse, .. } = scan;
    let (inputs, initial) = operands.split_at(carry_count);
    let (length, block) = (r.dims(inputs[0])[dimension], r.module[body].longest_fold() / 2);
    let slice_dims: Vec<Dims> = initial.iter().map(|&carry| r.dims(carry)).collect();
    let as_slices = |r: &mut Rewriter<'_>, layers: &[Id]| -> Vec<Id> {
        layers.iter().zip(&slice_dims).map(|(&layer, dims)| r.reshape(layer, dims)).collect()
    };
    let as_layers = |r: &mut Rewriter<'_>, slices: &[Id]| -> Vec<Id> {
        slices.iter().map(|&slice| with_unit_dimension(r, slice, dimension)).collect()
    };
    let combine: Combine<'_> = &|r, [earlier, later], has_earlier| {
        let arguments = [as_slices(r, later), as_slices(r, earlier)].concat();
        let returned = r.call(body, &arguments);
        let results = r.elements(returned);
        let totals = as_layers(r, &results[carry_count..]);
        unless_first(r, has_earlier, totals, later)
    };
    let initial = as_layers(r, initial);
    let outputs = cumulative::Scan { dimension, length, from_end: is_reverse }
        .in_blocks(r, combine, block, inputs, &initial);
    let last = if is_reverse { 0 } else { length - 1 };
    let carries: Vec<Id> =
        outputs.iter().map(|&output| r.slice_along(output, dimension, last, last + 1)).collect();
    [outputs, as_slices(r, &carries)].concat()
}

fn in_steps(
    r: &mut Rewriter<'_>,
    scan: Scan,
    body: ComputationId,
    instruction: &Instruction,
) -> Vec<Id> {
    let Scan { dimension, carry_count, is_reverse, .. } = scan;
    let (inputs, initial) = instruction.operands.split_at(instruction.operands.len() - carry_count);
    let length = r.dims(inputs[0])[dimension];
    let output_count = instruction.shape.leaves().count() - carry_count;
    let mut state = Vec::new();
    for output in instruction.shape.leaves().take(output_count) {
        state.push(r.full(output.element_type(), output.dims(), 0.0));
    }
    state.extend(initial);
    if length == 0 {
        return state;
    }
    r.counted_loop(length, &state, inputs, |r, counter, state, inputs| {
        let (outputs, carries) = state.split_at(output_count);
        let zero = r.scalar(ElementType::S64, 0.0);
        let last = r.scalar(ElementType::S64, (length - 1) as f64);
        let position =
            if is_reverse { r.binary(BinaryOp::Subtract, last, counter) } else { counter };
        let starts = |dims: &Dims| {
            Vec::from_iter((0..dims.len()).map(|d| if d == dimension { position } else { zero }))
        };

        let mut arguments = Vec::new();
        for &input in inputs {
            let mut sizes = r.dims(input);
            sizes[dimension] = 1;
            let slice = r.dynamic_slice(input, &starts(&sizes), &sizes);
            sizes.remove(dimension);
            arguments.push(r.reshape(slice, &sizes));
        }
        arguments.extend(carries);
        let returned = r.inline(body, &arguments);
        let mut next = r.results(returned);
        for (next, &output) in next.iter_mut().zip(outputs) {
            let slice = with_unit_dimension(r, *next, dimension);
            *next = r.dynamic_update_slice(output, slice, &starts(&r.dims(output)));
        }
        next
    })
}
