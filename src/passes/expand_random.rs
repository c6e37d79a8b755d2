//! Expands `rng-bit-generator`, bit for bit as XLA does, and `rng` into elementwise arithmetic.

use std::f64::consts::TAU;

use super::PassOptions;
use super::rewriter::{Rewriter, rewrite};
use crate::error::Result;
use crate::hlo::BinaryOp::{
    Add, Multiply, Or, Remainder, ShiftLeft, ShiftRightLogical, Subtract, Xor,
};
use crate::hlo::{
    Direction, HloModule, Instruction, InstructionId as Id, Op, RngAlgorithm, RngDistribution,
    UnaryOp,
};
use crate::shape::ElementType::{self, F64, S64, U32, U64};
use crate::shape::{ArrayShape, Dims, Shape};

pub(super) fn run(module: &mut HloModule, _: &PassOptions<'_>) -> Result<bool> {
    let is_random =
        |instruction: &Instruction| matches!(instruction.op, Op::Rng(_) | Op::RngBitGenerator(_));
    let key = module.rng_seed.unwrap_or_default().key;
    rewrite(module, is_random, |r, instruction| {
        let operands = &instruction.operands;
        Ok(match instruction.op {
            Op::Rng(distribution) => {
                Some(sample(r, distribution, [operands[0], operands[1]], instruction.array(), key))
            }
            Op::RngBitGenerator(algorithm) => instruction
                .shape
                .leaves()
                .last()
                .map(|shape| generate(r, algorithm, operands[0], shape)),
            _ => None,
        })
    })
}

/// The next state and the bits. An element of under 32 bits takes the low ones of 32.
fn generate(r: &mut Rewriter<'_>, algorithm: RngAlgorithm, state: Id, shape: &ArrayShape) -> Id {
    let (ty, state_type) = (shape.element_type(), r.element_type(state));
    let state = r.bitcast_convert(state, U64);
    let mut words = scalars(r, state);
    let is_wide = ty.bits() == 64;
    let bits = if algorithm == RngAlgorithm::ThreeFry {
        let (bits, used) = three_fry_bits(r, words[0], words[1], shape.dims(), is_wide);
        words[1] = r.binary_with(Add, words[1], used as f64);
        bits
    } else {
        // A state of two words lends its key to the upper half of the counter.
        let counter = [words[1], *words.get(2).unwrap_or(&words[0])];
        let (bits, used) = philox_bits(r, words[0], counter, shape.dims(), is_wide);
        let used = r.scalar(U64, used as f64);
        words[1..].iter_mut().zip(advance(r, counter, used)).for_each(|(word, next)| *word = next);
        bits
    };
    let words: Vec<Id> = words.into_iter().map(|word| r.reshape(word, &[1])).collect();
    let state = r.concatenate(&words, 0);
    let bits = r.convert(bits, ElementType::integer(ty.bits(), false).unwrap_or(ty));
    let results = [r.bitcast_convert(state, state_type), r.bitcast_convert(bits, ty)];
    r.tuple(&results)
}

fn scalars(r: &mut Rewriter<'_>, vector: Id) -> Vec<Id> {
    let length = r[vector].array().element_count();
    let scalar = |at: usize| {
        let entry = r.slice_along(vector, 0, at, at + 1);
        r.reshape(entry, &[])
    };
    (0..length).map(scalar).collect()
}

/// The low and the high 32 bits.
fn halves(r: &mut Rewriter<'_>, word: Id) -> [Id; 2] {
    let high = r.binary_with(ShiftRightLogical, word, 32.0);
    [r.convert(word, U32), r.convert(high, U32)]
}

fn join(r: &mut Rewriter<'_>, low: Id, high: Id) -> Id {
    let [low, high] = [low, high].map(|half| r.convert(half, U64));
    let high = r.binary_with(ShiftLeft, high, 32.0);
    r.binary(Or, low, high)
}

/// Takes an element from each of `parts` in turn along `dimension`, until there are `size`.
fn interleave(r: &mut Rewriter<'_>, parts: &[Id], dimension: usize, size: usize) -> Id {
    let mut dims = r.dims(parts[0]);
    let split = [dims[..=dimension].iter().product(), 1, dims[dimension + 1..].iter().product()];
    let parts: Vec<Id> = parts.iter().map(|&part| r.reshape(part, &split)).collect();
    let joined = r.concatenate(&parts, 1);
    dims[dimension] *= parts.len();
    let joined = r.reshape(joined, &dims);
    r.slice_along(joined, dimension, 0, size)
}

/// The bits, and how many counters they used.
fn three_fry_bits(
    r: &mut Rewriter<'_>,
    key: Id,
    counter: Id,
    dims: &[usize],
    is_wide: bool,
) -> (Id, usize) {
    // A block serves one wide element, or two neighbours along the first even dimension, or failing
    // that along the first of the longest.
    let mut blocks = Dims::from_slice(if dims.is_empty() { &[1] } else { dims });
    let longest = (0..blocks.len()).rev().max_by_key(|&at| blocks[at]).unwrap_or(0);
    let paired = blocks.iter().position(|size| size % 2 == 0).unwrap_or(longest);
    let size = blocks[paired];
    if !is_wide {
        blocks[paired] = size.div_ceil(2);
    }
    let offsets = r.positions(U64, &blocks);
    let counters = r.binary(Add, offsets, counter);
    let [low, high] = three_fry(r, key, counters);
    let bits = if is_wide { join(r, low, high) } else { interleave(r, &[low, high], paired, size) };
    (r.reshape(bits, dims), blocks.iter().product())
}

/// Threefry-2x32 with 20 rounds.
fn three_fry(r: &mut Rewriter<'_>, key: Id, counters: Id) -> [Id; 2] {
    const ROTATIONS: [[f64; 4]; 2] = [[13.0, 15.0, 26.0, 6.0], [17.0, 29.0, 16.0, 24.0]];
    let ([low, high], [a, b]) = (halves(r, key), halves(r, counters));
    let parity = r.binary(Xor, low, high);
    let keys = [low, high, r.binary_with(Xor, parity, 0x1bd1_1bda.into())];
    let (mut a, mut b) = (r.binary(Add, a, low), r.binary(Add, b, high));
    for group in 1..=5 {
        for distance in ROTATIONS[(group - 1) % 2] {
            a = r.binary(Add, a, b);
            let left = r.binary_with(ShiftLeft, b, distance);
            let right = r.binary_with(ShiftRightLogical, b, 32.0 - distance);
            let rotated = r.binary(Or, left, right);
            b = r.binary(Xor, rotated, a);
        }
        let injected = r.binary_with(Add, keys[(group + 1) % 3], group as f64);
        (a, b) = (r.binary(Add, a, keys[group % 3]), r.binary(Add, b, injected));
    }
    [a, b]
}

/// Adds `steps` to a counter of two words, low first.
fn advance(r: &mut Rewriter<'_>, [low, high]: [Id; 2], steps: Id) -> [Id; 2] {
    let sum = r.binary(Add, steps, low);
    let carry = r.compare(Direction::Lt, sum, low);
    let carry = r.convert(carry, U64);
    [sum, r.binary(Add, carry, high)]
}

/// The bits, and how many counters they used.
fn philox_bits(
    r: &mut Rewriter<'_>,
    key: Id,
    counter: [Id; 2],
    dims: &[usize],
    is_wide: bool,
) -> (Id, usize) {
    let count: usize = dims.iter().product();
    let blocks = count.div_ceil(if is_wide { 2 } else { 4 });
    let offsets = r.iota(U64, &[blocks], 0);
    let [[a, b], [c, d]] = advance(r, counter, offsets).map(|word| halves(r, word));
    let x = philox(r, key, [a, b, c, d]);
    let parts = if is_wide { vec![join(r, x[0], x[1]), join(r, x[2], x[3])] } else { x.to_vec() };
    let bits = interleave(r, &parts, 0, count);
    (r.reshape(bits, dims), blocks)
}

/// Philox-4x32 with 10 rounds.
fn philox(r: &mut Rewriter<'_>, key: Id, mut x: [Id; 4]) -> [Id; 4] {
    const MULTIPLIERS: [u32; 2] = [0xcd9e_8d57, 0xd251_1f53];
    const KEY_STEPS: [u32; 2] = [0x9e37_79b9, 0xbb67_ae85];
    let mut key = halves(r, key);
    for _ in 0..10 {
        let [[a, b], [c, d]] = [0, 1].map(|side| {
            let wide = r.convert(x[2 - 2 * side], U64);
            let product = r.binary_with(Multiply, wide, MULTIPLIERS[side].into());
            let [low, high] = halves(r, product);
            let mixed = r.binary(Xor, high, x[1 + 2 * side]);
            [r.binary(Xor, mixed, key[side]), low]
        });
        x = [a, b, c, d];
        key = [0, 1].map(|side| r.binary_with(Add, key[side], KEY_STEPS[side].into()));
    }
    x
}

/// Draws each element from 64 bits of Philox, with the executable's key and the execution's counter.
fn sample(
    r: &mut Rewriter<'_>,
    distribution: RngDistribution,
    [a, b]: [Id; 2],
    shape: &ArrayShape,
    key: u64,
) -> Id {
    let ty = shape.element_type();
    let delta = shape.element_count() as i64;
    let state = r.add(Op::RngGetAndUpdateState { delta }, &[], Shape::array(U64, &[2]));
    let (key, state) = (r.scalar_bits(U64, key), scalars(r, state));
    let (bits, _) = philox_bits(r, key, [state[0], state[1]], shape.dims(), true);
    if !ty.is_float() {
        let [a, b] = [a, b].map(|bound| {
            let signed = r.convert(bound, S64);
            r.convert(signed, U64)
        });
        let range = r.binary(Subtract, b, a);
        let offset = r.binary(Remainder, bits, range);
        let value = r.binary(Add, a, offset);
        return r.convert(value, ty);
    }

    let [start, second] = [a, b].map(|parameter| r.convert(parameter, F64));
    let (standard, scale) = match distribution {
        RngDistribution::Uniform => {
            let mantissa = r.binary_with(ShiftRightLogical, bits, 11.0);
            let mantissa = r.convert(mantissa, F64);
            (r.binary_with(Multiply, mantissa, 2f64.powi(-53)), r.binary(Subtract, second, start))
        }
        RngDistribution::Normal => (box_muller(r, bits), second),
    };
    let scaled = r.binary(Multiply, standard, scale);
    let value = r.binary(Add, start, scaled);
    let value = r.convert(value, ty);
    if distribution == RngDistribution::Normal {
        return value;
    }
    // Rounding may have reached the upper bound, which is excluded.
    let is_below = r.compare(Direction::Lt, value, b);
    r.select(is_below, value, a)
}

fn box_muller(r: &mut Rewriter<'_>, bits: Id) -> Id {
    let unit = 2f64.powi(-32);
    let [turn, tail] = halves(r, bits).map(|half| r.convert(half, F64));
    let tail = r.binary_with(Add, tail, 1.0);
    let tail = r.binary_with(Multiply, tail, unit);
    let log = r.unary(UnaryOp::Log, tail);
    let square = r.binary_with(Multiply, log, -2.0);
    let radius = r.unary(UnaryOp::Sqrt, square);
    let angle = r.binary_with(Multiply, turn, TAU * unit);
    let cosine = r.unary(UnaryOp::Cos, angle);
    r.binary(Multiply, radius, cosine)
}
