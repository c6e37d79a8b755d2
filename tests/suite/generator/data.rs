//! The values of a program's arguments.

use hlojit::{ArrayLiteral, ElementType};

use super::choices::Random;
use super::value::TypeFacts;

#[derive(Clone, Copy, Debug)]
pub enum Data {
    /// Whole numbers from the first to the second. An unsigned type wraps the negative ones.
    Between(i64, i64),
    /// Ordinary numbers among extreme ones: limits, zeros, denormals, infinities and NaNs.
    Edges,
}

pub fn array(ty: ElementType, dims: &[usize], data: Data, seed: u64) -> ArrayLiteral {
    let part = ty.part();
    let count = dims.iter().product::<usize>() * ty.byte_size() / part.byte_size();
    let mut random = Random(seed);
    // Some arrays have no extreme element, since one NaN would hide the rest of a reduction.
    let rarity = [3, 16, u64::MAX][(random.bits() % 3) as usize];
    let mut bytes = Vec::with_capacity(count * part.byte_size() + 8);
    for _ in 0..count {
        let bits = match data {
            Data::Between(least, greatest) => {
                whole(part, least + (random.bits() % (greatest - least + 1) as u64) as i64)
            }
            Data::Edges if random.bits().is_multiple_of(rarity) => extreme(part, &mut random),
            Data::Edges => ordinary(part, &mut random),
        };
        bytes.extend(&bits.to_le_bytes()[..part.byte_size()]);
    }
    ArrayLiteral::from_bytes(ty, dims, &bytes).expect("there is an element for each index")
}

/// The code of the float 1.
fn one(ty: ElementType) -> u64 {
    let mantissa_bits = ty.digits() as u32 - 1;
    let bias = match ty {
        ElementType::F8E4M3B11Fnuz => 11,
        _ => (1 << (ty.bits() - mantissa_bits - 2)) - u64::from(!ty.name().ends_with("fnuz")),
    };
    bias << mantissa_bits
}

fn whole(ty: ElementType, number: i64) -> u64 {
    if ty.is_whole() || number == 0 {
        return number as u64;
    }
    let (magnitude, mantissa_bits) = (number.unsigned_abs(), ty.digits() as u32 - 1);
    let exponent = magnitude.ilog2();
    let fraction = u128::from(magnitude - (1 << exponent)) << mantissa_bits >> exponent;
    let sign = u64::from(number < 0) << (ty.bits() - 1);
    sign | (one(ty) + (u64::from(exponent) << mantissa_bits) + fraction as u64)
}

fn ordinary(ty: ElementType, random: &mut Random) -> u64 {
    let bits = random.bits();
    match ty {
        ElementType::Pred => bits & 1,
        _ if ty.is_whole() => (bits as i64 >> (random.bits() % 64)) as u64,
        _ if ty.bits() <= 8 => bits,
        _ => {
            // Magnitudes from 1/16 to 16.
            let binade = 1 << (ty.digits() - 1);
            bits >> 63 << (ty.bits() - 1) | (one(ty) - 4 * binade + bits % (8 * binade))
        }
    }
}

fn extreme(ty: ElementType, random: &mut Random) -> u64 {
    let top = 1u64 << (ty.bits() - 1);
    let choice = random.bits();
    if ty.is_whole() {
        let width = u64::from(ty.bits());
        let edges = [0, 1, u64::MAX, top, top - 1, top + 1, width, width - 1, 1 << (choice >> 58)];
        return edges[(choice % 9) as usize];
    }
    let binade = 1 << (ty.digits() - 1);
    let (infinity, one) = (top - binade, one(ty));
    let power = one + (choice >> 57) % 66 * binade;
    let halves = [one - binade, one + binade / 2, one + binade + binade / 4];
    let edges = [
        0,
        0,
        1,
        binade - 1,
        binade,
        one,
        infinity - 1,
        infinity,
        infinity + binade / 2,
        power,
        power - 1,
        halves[(choice >> 32) as usize % 3],
        random.bits(),
    ];
    edges[(choice % 13) as usize] ^ (random.bits() & top)
}
