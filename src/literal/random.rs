//! Made-up arrays, to run a module without its data.

use super::{ArrayLiteral, NarrowFloat};
use crate::error::Result;
use crate::shape::ElementType;

/// Small integers are harmless as indices and as trip counts.
const INTEGER_LIMIT: u64 = 10;

impl ArrayLiteral {
    /// An array that depends only on the arguments: floats from -1 to 1, and integers from 0 to 9.
    pub fn random(element_type: ElementType, dims: &[usize], seed: u64) -> Result<Self> {
        let mut array = Self::zeros(element_type, dims)?;
        let part = element_type.real_type();
        let narrow = NarrowFloat::of(part);
        let mut state = mix(seed);
        for element in array.bytes_mut().chunks_exact_mut(part.byte_size()) {
            state = state.wrapping_add(0x9e37_79b9_7f4a_7c15);
            let random = mix(state) >> 11;
            let real = random as f64 / (1u64 << 52) as f64 - 1.0;
            let bits = match (part, &narrow) {
                (_, Some(format)) => {
                    let is_signed = format.decode(format.encode(-1.0)) == -1.0;
                    format.encode(if is_signed { real } else { real.abs() }).into()
                }
                (ElementType::F32, _) => (real as f32).to_bits().into(),
                (ElementType::F64, _) => real.to_bits(),
                (ElementType::Pred, _) => random & 1,
                _ => {
                    let magnitude_bits = part.bits() - u32::from(part.is_signed_integer());
                    random % INTEGER_LIMIT.min(1 << magnitude_bits.min(8))
                }
            };
            element.copy_from_slice(&bits.to_le_bytes()[..element.len()]);
        }
        Ok(array)
    }
}

/// The output function of SplitMix64.
fn mix(bits: u64) -> u64 {
    let bits = (bits ^ bits >> 30).wrapping_mul(0xbf58_476d_1ce4_e5b9);
    let bits = (bits ^ bits >> 27).wrapping_mul(0x94d0_49bb_1331_11eb);
    bits ^ bits >> 31
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn values_are_in_range_and_follow_the_seed() {
        for name in ["pred", "s2", "u64", "f8e8m0fnu", "f4e2m1fn", "bf16", "f32", "f64"] {
            let element_type = ElementType::from_name(name).unwrap();
            let random = |seed| ArrayLiteral::random(element_type, &[200], seed).unwrap();
            let range = if element_type.is_float() { -1.0..=1.0 } else { 0.0..=9.0 };
            let array = random(1);
            assert!((0..200).all(|index| range.contains(&array.real_at(index).unwrap())), "{name}");
            assert!(array == random(1) && array != random(2), "{name}");
        }
    }
}
