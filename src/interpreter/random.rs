//! Random bits, as XLA lays them out, and the distributions of `rng`.

use std::array;
use std::f64::consts::TAU;

use hlojit_runtime::Workers;

use super::number::{load_array, store_array};
use super::{filled, poll};
use crate::error::Result;
use crate::hlo::{RngAlgorithm, RngDistribution};
use crate::literal::ArrayLiteral;
use crate::shape::{ArrayShape, ElementType};

/// Gives the next state and the bits. An element of under 32 bits takes the low ones of 32.
pub(super) fn generate_bits(
    state: &ArrayLiteral,
    algorithm: RngAlgorithm,
    shape: &ArrayShape,
    workers: Workers,
) -> Result<Vec<ArrayLiteral>> {
    let ty = shape.element_type();
    let mut words = state.raw::<u64>().to_vec();
    let mut bits = filled(shape.element_count(), 0)?;
    if algorithm == RngAlgorithm::ThreeFry {
        let used = fill_with_three_fry(&mut bits, shape, words[0], words[1], workers)?;
        words[1] = words[1].wrapping_add(used);
    } else {
        // A state of two words lends its key to the counter's upper half.
        let counter = u128::from(words[1]) | u128::from(*words.get(2).unwrap_or(&words[0])) << 64;
        let next = fill_with_philox(&mut bits, ty.bits() == 64, words[0], counter, workers)?;
        words[1..]
            .iter_mut()
            .zip([next as u64, (next >> 64) as u64])
            .for_each(|(word, new)| *word = new);
    }
    let unsigned = ElementType::integer(ty.bits(), false).unwrap_or(ty);
    Ok(vec![
        ArrayLiteral::from_bytes(state.element_type(), state.dims(), bytemuck::cast_slice(&words))?,
        store_array(unsigned, shape.dims(), &bits)?.reinterpreted(ty, shape.dims()),
    ])
}

fn halves(word: u64) -> [u32; 2] {
    [word as u32, (word >> 32) as u32]
}

fn joined(low: u32, high: u32) -> i64 {
    (u64::from(low) | u64::from(high) << 32) as i64
}

/// Threefry-2x32 with 20 rounds.
fn three_fry(key: u64, counter: u64) -> [u32; 2] {
    const ROTATIONS: [[u32; 4]; 2] = [[13, 15, 26, 6], [17, 29, 16, 24]];
    let ([low, high], [a, b]) = (halves(key), halves(counter));
    let keys = [low, high, low ^ high ^ 0x1bd1_1bda];
    let (mut a, mut b) = (a.wrapping_add(low), b.wrapping_add(high));
    for group in 1..=5 {
        for rotation in ROTATIONS[(group - 1) % 2] {
            a = a.wrapping_add(b);
            b = b.rotate_left(rotation) ^ a;
        }
        a = a.wrapping_add(keys[group % 3]);
        b = b.wrapping_add(keys[(group + 1) % 3]).wrapping_add(group as u32);
    }
    [a, b]
}

/// Returns how many counters it used.
fn fill_with_three_fry(
    bits: &mut [i64],
    shape: &ArrayShape,
    key: u64,
    counter: u64,
    workers: Workers,
) -> Result<u64> {
    if bits.is_empty() {
        return Ok(0);
    }
    // A block of 64 bits serves one wide element, or two neighbours along the first even dimension,
    // or failing that along the first of the longest.
    let dims = if shape.rank() == 0 { &[1] } else { shape.dims() };
    let longest = (0..dims.len()).rev().max_by_key(|&d| dims[d]).unwrap_or(0);
    let split = dims.iter().position(|size| size % 2 == 0).unwrap_or(longest);
    let (size, inner) = (dims[split], dims[split + 1..].iter().product::<usize>());
    let is_wide = shape.element_type().bits() == 64;
    for (position, element) in bits.iter_mut().enumerate() {
        poll(workers)?;
        let (outer, along) = (position / inner / size, position / inner % size);
        let pair = (outer * size.div_ceil(2) + along / 2) * inner + position % inner;
        let block =
            three_fry(key, counter.wrapping_add(if is_wide { position } else { pair } as u64));
        *element = if is_wide { joined(block[0], block[1]) } else { block[along % 2].into() };
    }
    Ok(if is_wide { bits.len() } else { bits.len() / size * size.div_ceil(2) } as u64)
}

/// Philox-4x32 with 10 rounds.
fn philox(key: u64, counter: u128) -> [u32; 4] {
    let mut key = halves(key);
    let mut x: [u32; 4] = array::from_fn(|word| (counter >> (32 * word)) as u32);
    for _ in 0..10 {
        let [low0, high0] = halves(u64::from(x[0]) * 0xd251_1f53);
        let [low2, high2] = halves(u64::from(x[2]) * 0xcd9e_8d57);
        x = [high2 ^ x[1] ^ key[0], low2, high0 ^ x[3] ^ key[1], low0];
        key = [key[0].wrapping_add(0x9e37_79b9), key[1].wrapping_add(0xbb67_ae85)];
    }
    x
}

/// Returns the next counter.
fn fill_with_philox(
    bits: &mut [i64],
    is_wide: bool,
    key: u64,
    mut counter: u128,
    workers: Workers,
) -> Result<u128> {
    for elements in bits.chunks_mut(if is_wide { 2 } else { 4 }) {
        poll(workers)?;
        let block = philox(key, counter);
        for (i, element) in elements.iter_mut().enumerate() {
            *element =
                if is_wide { joined(block[2 * i], block[2 * i + 1]) } else { block[i].into() };
        }
        counter = counter.wrapping_add(1);
    }
    Ok(counter)
}

/// Draws each element from 64 bits of Philox, starting at `counter`.
pub(super) fn sample(
    distribution: RngDistribution,
    [a, b]: [&ArrayLiteral; 2],
    shape: &ArrayShape,
    key: u64,
    counter: u128,
    workers: Workers,
) -> Result<ArrayLiteral> {
    let (ty, dims) = (shape.element_type(), shape.dims());
    let mut bits = filled(shape.element_count(), 0)?;
    fill_with_philox(&mut bits, true, key, counter, workers)?;
    if !ty.is_float() {
        let [a, b] = [a, b].map(|bound| bound.integer_at(0).unwrap_or_default() as u64);
        let within = |bits: u64| bits.checked_rem(b.wrapping_sub(a)).unwrap_or(bits);
        bits.iter_mut().for_each(|bits| *bits = a.wrapping_add(within(*bits as u64)) as i64);
        return store_array(ty, dims, &bits);
    }

    let [a, b] = [a, b].map(|parameter| parameter.real_at(0).unwrap_or_default());
    let draw = |bits: u64| match distribution {
        RngDistribution::Uniform => a + (bits >> 11) as f64 * 2f64.powi(-53) * (b - a),
        RngDistribution::Normal => {
            let ([turn, tail], unit) = (halves(bits).map(f64::from), 2f64.powi(-32));
            a + b * ((-2.0 * ((tail + 1.0) * unit).ln()).sqrt() * (turn * (TAU * unit)).cos())
        }
    };
    let values: Vec<f64> = bits.into_iter().map(|bits| draw(bits as u64)).collect();
    let rounded = store_array(ty, dims, &values)?;
    if distribution == RngDistribution::Normal {
        return Ok(rounded);
    }
    // Rounding may have reached the upper bound, which is excluded.
    let mut values = load_array::<f64>(&rounded)?;
    values.iter_mut().for_each(|x| *x = if *x < b { *x } else { a });
    store_array(ty, dims, &values)
}
