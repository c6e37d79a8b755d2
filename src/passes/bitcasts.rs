//! Spells out the operations that reinterpret memory: `bitcast`, and `bitcast-convert` between widths.

use rustc_hash::FxHashSet;

use super::constructors::pick;
use super::rewriter::{Rewriter, rewrite_computation};
use super::{PassOptions, layouts};
use crate::error::Result;
use crate::hlo::{BinaryOp, ComputationId, HloModule, InstructionId as Id, Op, UnaryOp};
use crate::shape::{ArrayShape, ElementType, inverse_permutation};

/// Turns each `bitcast` into transposes and a reshape, after which no inner layout has a meaning.
pub(super) fn run(module: &mut HloModule, _: &PassOptions<'_>) -> Result<bool> {
    layouts::pin_result(module);
    // A rewritten operand has lost the layout that the bitcast reads it in.
    for id in module.post_order() {
        let computation = &module[id];
        let bitcasts = computation.instructions.iter().filter(|item| item.op == Op::Bitcast);
        let orders: Vec<_> = bitcasts
            .map(|item| layouts::major_to_minor(computation[item.operands[0]].array()))
            .collect();
        if orders.is_empty() {
            continue;
        }
        let mut orders = orders.into_iter();
        rewrite_computation(module, id, |r, instruction| {
            let Some(order) = (instruction.op == Op::Bitcast).then(|| orders.next()).flatten()
            else {
                return Ok(None);
            };
            let shape = instruction.array();
            let stored = r.transpose(instruction.operands[0], &order);
            let stored = reinterpret(r, stored, shape.element_type());
            let order = layouts::major_to_minor(shape);
            let stored = r.reshape(stored, &pick(shape.dims(), &order));
            Ok(Some(r.transpose(stored, &inverse_permutation(&order))))
        })?;
    }
    Ok(true)
}

/// Leaves only conversions between real types of one width, and `bitcast`s of an argument's bytes.
pub(super) fn expand_conversions(module: &mut HloModule, _: &PassOptions<'_>) -> Result<bool> {
    let changes_width = |id: ComputationId| {
        let computation = &module[id];
        computation.instructions.iter().any(|item| {
            item.op == Op::BitcastConvert
                && !is_simple(
                    computation[item.operands[0]].array().element_type(),
                    item.array().element_type(),
                )
        })
    };
    let mut chosen = module.post_order();
    chosen.retain(|&id| changes_width(id));
    let overwritten: FxHashSet<_> = module.aliases.iter().map(|alias| alias.parameter).collect();
    for &id in &chosen {
        let is_entry = id == module.entry;
        let is_only_read = |number: usize| is_entry && !overwritten.contains(&number);
        rewrite_computation(module, id, |r, instruction| {
            Ok((instruction.op == Op::BitcastConvert).then(|| {
                let (operand, shape) = (instruction.operands[0], instruction.array());
                // The planner reads such an argument where it lies, however it is aligned.
                if matches!(r[operand].op, Op::Parameter(number) if is_only_read(number))
                    && is_bytes_of(r[operand].array(), shape.element_type())
                {
                    return r.add(Op::Bitcast, &[operand], shape.clone().with_default_layout());
                }
                let elements = reinterpret(r, operand, shape.element_type());
                r.reshape(elements, shape.dims())
            }))
        })?;
    }
    Ok(!chosen.is_empty())
}

/// Whether the buffer of `bytes` is also that of a row-major array of the wider type `ty`.
fn is_bytes_of(bytes: &ArrayShape, ty: ElementType) -> bool {
    let is_plain = bytes.is_static() && bytes.is_row_major() && bytes.element_count() > 0;
    is_plain && bytes.element_type() == ElementType::U8 && ty.bits() > 8
}

fn is_simple(from: ElementType, to: ElementType) -> bool {
    from == to || from.bits() == to.bits() && !from.is_complex() && !to.is_complex()
}

/// The bits of `array`, in order, as elements of `ty`. The dimensions are unspecified.
fn reinterpret(r: &mut Rewriter<'_>, array: Id, ty: ElementType) -> Id {
    let from = r.element_type(array);
    if is_simple(from, ty) {
        return r.bitcast_convert(array, ty);
    }
    let count = r[array].array().element_count();
    if from.is_complex() {
        let column = r.reshape(array, &[count, 1]);
        let parts = [UnaryOp::Real, UnaryOp::Imag].map(|part| r.unary(part, column));
        let pairs = r.concatenate(&parts, 1);
        return reinterpret(r, pairs, ty);
    }
    if ty.is_complex() {
        let parts = reinterpret(r, array, ty.real_type());
        let pairs = r.reshape(parts, &[r[parts].array().element_count() / 2, 2]);
        let [real, imaginary] = [0, 1].map(|part| r.slice_along(pairs, 1, part, part + 1));
        return r.binary(BinaryOp::Complex, real, imaginary);
    }
    let unsigned = |ty: ElementType| ElementType::integer(ty.bits(), false).unwrap_or(ty);
    let bits = match from {
        ElementType::Pred => r.convert(array, ElementType::U8),
        _ => r.bitcast_convert(array, unsigned(from)),
    };
    let bits = if from.bits() > ty.bits() {
        split(r, bits, unsigned(ty))
    } else {
        join(r, bits, unsigned(ty))
    };
    match ty {
        ElementType::Pred => r.convert(bits, ty),
        _ => r.bitcast_convert(bits, ty),
    }
}

/// Splits each word into narrower ones, low bits first.
fn split(r: &mut Rewriter<'_>, words: Id, narrow: ElementType) -> Id {
    let wide = r.element_type(words);
    let dims = [r[words].array().element_count(), (wide.bits() / narrow.bits()) as usize];
    let words = r.flatten(words);
    let copies = r.broadcast(words, &dims, &[0]);
    let places = r.iota(wide, &dims, 1);
    let shifts = r.binary_with(BinaryOp::Multiply, places, narrow.bits().into());
    let shifted = r.binary(BinaryOp::ShiftRightLogical, copies, shifts);
    r.convert(shifted, narrow)
}

fn join(r: &mut Rewriter<'_>, parts: Id, wide: ElementType) -> Id {
    let width = r.element_type(parts).bits();
    let ratio = (wide.bits() / width) as usize;
    let parts = r.reshape(parts, &[r[parts].array().element_count() / ratio, ratio]);
    let mut words = r.scalar(wide, 0.0);
    for place in 0..ratio {
        let part = r.slice_along(parts, 1, place, place + 1);
        let part = r.convert(part, wide);
        let part = r.binary_with(BinaryOp::ShiftLeft, part, f64::from(place as u32 * width));
        words = r.binary(BinaryOp::Or, words, part);
    }
    words
}
