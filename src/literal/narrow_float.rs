//! The encodings of floats narrower than `f32`.
//!
//! No crate covers all of XLA's 8- and 4-bit kinds, and rounding from `f64` must happen once, so
//! one table-driven conversion serves them all.

use crate::shape::ElementType;

/// How a format spends the codes that are not ordinary numbers.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Specials {
    /// The greatest exponent holds infinities and NaNs.
    Ieee,
    /// No infinity; a NaN has all bits set, the sign aside.
    NanIsAllOnes,
    /// No infinity and no negative zero, whose code is the one NaN.
    NanIsNegativeZero,
    /// Every code is a number, and overflow saturates.
    None,
    /// Only positive powers of two, with no zero; the NaN has all bits set.
    ExponentOnly,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct NarrowFloat {
    pub(crate) exponent_bits: u32,
    pub(crate) mantissa_bits: u32,
    pub(crate) bias: i32,
    pub(crate) specials: Specials,
}

impl NarrowFloat {
    pub(crate) const fn of(element_type: ElementType) -> Option<Self> {
        let (exponent_bits, mantissa_bits, bias, specials) = match element_type {
            ElementType::F4E2M1Fn => (2, 1, 1, Specials::None),
            ElementType::F8E3M4 => (3, 4, 3, Specials::Ieee),
            ElementType::F8E4M3 => (4, 3, 7, Specials::Ieee),
            ElementType::F8E4M3Fn => (4, 3, 7, Specials::NanIsAllOnes),
            ElementType::F8E4M3Fnuz => (4, 3, 8, Specials::NanIsNegativeZero),
            ElementType::F8E4M3B11Fnuz => (4, 3, 11, Specials::NanIsNegativeZero),
            ElementType::F8E5M2 => (5, 2, 15, Specials::Ieee),
            ElementType::F8E5M2Fnuz => (5, 2, 16, Specials::NanIsNegativeZero),
            ElementType::F8E8M0Fnu => (8, 0, 127, Specials::ExponentOnly),
            ElementType::F16 => (5, 10, 15, Specials::Ieee),
            ElementType::Bf16 => (8, 7, 127, Specials::Ieee),
            _ => return None,
        };
        Some(Self { exponent_bits, mantissa_bits, bias, specials })
    }

    pub(crate) fn sign_bit(self) -> u32 {
        1 << (self.exponent_bits + self.mantissa_bits)
    }

    /// The code of the greatest finite number.
    pub(crate) fn max_code(self) -> u32 {
        let all_ones = self.sign_bit() - 1;
        match self.specials {
            Specials::Ieee => all_ones - (1 << self.mantissa_bits),
            Specials::NanIsAllOnes | Specials::ExponentOnly => all_ones - 1,
            Specials::NanIsNegativeZero | Specials::None => all_ones,
        }
    }

    pub(crate) fn decode(self, code: u32) -> f64 {
        let magnitude = code & (self.sign_bit() - 1);
        let negative = code & self.sign_bit() != 0;
        let exponent = (magnitude >> self.mantissa_bits) as i32;
        let mantissa = f64::from(magnitude & ((1 << self.mantissa_bits) - 1));
        let unit = |exponent: i32| power_of_two(exponent - self.bias - self.mantissa_bits as i32);
        let value = match self.specials {
            Specials::Ieee if magnitude == self.max_code() + 1 => f64::INFINITY,
            Specials::NanIsNegativeZero if negative && magnitude == 0 => return f64::NAN,
            _ if magnitude > self.max_code() => f64::NAN,
            Specials::ExponentOnly => return unit(exponent),
            _ if exponent == 0 => mantissa * unit(1),
            _ => (mantissa + f64::from(1 << self.mantissa_bits)) * unit(exponent),
        };
        if negative { -value } else { value }
    }

    /// Rounds to the nearest code, ties to even. Overflow gives an infinity where the format has
    /// one, else a NaN where it has one, else the greatest number.
    pub(crate) fn encode(self, value: f64) -> u32 {
        let all_ones = self.sign_bit() - 1;
        let sign = if value.is_sign_negative() { self.sign_bit() } else { 0 };
        let nan = match self.specials {
            Specials::Ieee => sign | (self.max_code() + 1) | 1 << (self.mantissa_bits - 1),
            Specials::NanIsAllOnes => sign | all_ones,
            Specials::NanIsNegativeZero | Specials::None => self.sign_bit(),
            Specials::ExponentOnly => all_ones,
        };
        let exponent_only = self.specials == Specials::ExponentOnly;
        if value.is_nan() || exponent_only && value <= 0.0 {
            return nan;
        }
        let least_exponent = 1 - self.bias;
        let exponent = ((value.abs().to_bits() >> 52) as i32 - 1023).clamp(least_exponent, 512);
        let steps = value.abs() * power_of_two(self.mantissa_bits as i32 - exponent);
        let below = ((exponent - least_exponent) as u32) << self.mantissa_bits;
        let magnitude = below.saturating_add(steps.round_ties_even() as u32);
        match self.specials {
            Specials::NanIsNegativeZero if magnitude == 0 => 0,
            _ if magnitude <= self.max_code() => sign | magnitude,
            Specials::Ieee => sign | (self.max_code() + 1),
            Specials::None => sign | self.max_code(),
            _ => nan,
        }
    }
}

fn power_of_two(exponent: i32) -> f64 {
    f64::from_bits(((exponent + 1023) as u64) << 52)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_number_survives_a_round_trip() {
        for &ty in ElementType::ALL {
            let Some(format) = NarrowFloat::of(ty) else { continue };
            for code in (0..1 << ty.bits()).filter(|&code| !format.decode(code).is_nan()) {
                assert_eq!(format.encode(format.decode(code)), code, "{ty}");
            }
        }
    }

    #[test]
    fn halves_round_as_the_half_crate_does() {
        let f16 = NarrowFloat::of(ElementType::F16).unwrap();
        let bf16 = NarrowFloat::of(ElementType::Bf16).unwrap();
        for value in (0..u32::MAX).step_by(1 << 12).map(f32::from_bits).filter(|x| !x.is_nan()) {
            assert_eq!(f16.encode(value.into()), u32::from(half::f16::from_f32(value).to_bits()));
            assert_eq!(bf16.encode(value.into()), u32::from(half::bf16::from_f32(value).to_bits()));
        }
    }

    #[test]
    fn overflow_follows_the_format() {
        let rounded = |ty, value| {
            let format = NarrowFloat::of(ty).unwrap();
            format.decode(format.encode(value))
        };
        assert_eq!(rounded(ElementType::F8E4M3Fn, 464.0), 448.0);
        assert!(rounded(ElementType::F8E4M3Fn, 465.0).is_nan());
        assert_eq!(rounded(ElementType::F8E5M2, -1e9), f64::NEG_INFINITY);
        assert_eq!(rounded(ElementType::F4E2M1Fn, f64::INFINITY), 6.0);
    }
}
