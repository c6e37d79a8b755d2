//! The vector instruction sets that hlojit has code for.

use std::{fmt, str::FromStr};

/// A family of vector instructions.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum InstructionSet {
    /// Vectors of 128 bits, on any processor. On aarch64 that is NEON. On x86-64 it is SSE4.1, with no
    /// fused multiply-add.
    Portable,
    /// Vectors of 256 bits: x86-64 with AVX2, FMA, F16C, BMI1, BMI2 and LZCNT.
    Avx2,
    /// Vectors of 512 bits: the above with AVX-512 F, BW, DQ and VL.
    Avx512,
}

impl InstructionSet {
    /// Every instruction set, narrowest first.
    pub const ALL: &[Self] = &[Self::Portable, Self::Avx2, Self::Avx512];

    /// Whether this processor has these instructions.
    pub fn is_supported(self) -> bool {
        #[cfg(target_arch = "x86_64")]
        {
            use std::arch::is_x86_feature_detected as has;
            let has_bit_counts = has!("bmi1") && has!("bmi2") && has!("lzcnt") && has!("popcnt");
            let avx2 = has!("avx2") && has!("fma") && has!("f16c") && has_bit_counts;
            let avx512 =
                has!("avx512f") && has!("avx512bw") && has!("avx512dq") && has!("avx512vl");
            match self {
                Self::Portable => has!("sse4.1"),
                Self::Avx2 => avx2,
                Self::Avx512 => avx2 && avx512,
            }
        }
        #[cfg(not(target_arch = "x86_64"))]
        {
            self == Self::Portable
        }
    }

    /// The instruction sets that this processor has, narrowest first.
    pub fn supported() -> impl Iterator<Item = Self> {
        Self::ALL.iter().copied().filter(|isa| isa.is_supported())
    }

    /// The widest instruction set that this processor has.
    pub fn best() -> Self {
        Self::supported().last().unwrap_or(Self::Portable)
    }

    fn name(self) -> &'static str {
        match self {
            Self::Portable => "portable",
            Self::Avx2 => "avx2",
            Self::Avx512 => "avx512",
        }
    }
}

impl fmt::Display for InstructionSet {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.pad(self.name())
    }
}

impl FromStr for InstructionSet {
    type Err = UnknownInstructionSet;

    fn from_str(name: &str) -> Result<Self, Self::Err> {
        let known = Self::ALL.iter().copied().find(|isa| isa.name() == name);
        known.ok_or_else(|| UnknownInstructionSet(name.to_owned()))
    }
}

/// A name that is not that of an [`InstructionSet`].
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct UnknownInstructionSet(String);

impl fmt::Display for UnknownInstructionSet {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "unknown instruction set `{}`: use portable, avx2 or avx512", self.0)
    }
}

impl std::error::Error for UnknownInstructionSet {}

/// Keeps `serde` out of the public interface of [`InstructionSet`].
pub(crate) mod by_name {
    use serde::{Deserialize, Deserializer, Serializer, de};

    use super::InstructionSet;

    pub(crate) fn serialize<S: Serializer>(set: &InstructionSet, to: S) -> Result<S::Ok, S::Error> {
        to.serialize_str(set.name())
    }

    pub(crate) fn deserialize<'a, D: Deserializer<'a>>(
        from: D,
    ) -> Result<InstructionSet, D::Error> {
        <&str>::deserialize(from)?.parse().map_err(de::Error::custom)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_round_trip() {
        for isa in InstructionSet::ALL {
            assert_eq!(isa.to_string().parse(), Ok(*isa));
        }
        assert!("sse".parse::<InstructionSet>().unwrap_err().to_string().contains("`sse`"));
    }
}
