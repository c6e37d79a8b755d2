//! The types of an array's elements.

use std::fmt;

#[derive(Clone, Copy, PartialEq, Eq)]
enum Family {
    Pred,
    Signed,
    Unsigned,
    Float,
    Complex,
}

macro_rules! element_types {
    ($($variant:ident $name:literal $family:ident $bits:literal;)+) => {
        /// The type of an array's elements: XLA's `PrimitiveType`, without tuples and tokens.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
        #[non_exhaustive]
        pub enum ElementType {
            $(#[doc = concat!("`", $name, "`")] $variant,)+
        }

        impl ElementType {
            pub(crate) const ALL: &[Self] = &[$(Self::$variant),+];

            /// The name in HLO text, such as `f32`.
            pub const fn name(self) -> &'static str {
                match self { $(Self::$variant => $name,)+ }
            }

            /// The type that HLO text calls `name`.
            pub fn from_name(name: &str) -> Option<Self> {
                match name { $($name => Some(Self::$variant),)+ _ => None }
            }

            /// The width of a value. `pred` counts as 8 bits, as in XLA's `bitcast-convert`.
            pub const fn bits(self) -> u32 {
                match self { $(Self::$variant => $bits,)+ }
            }

            const fn family(self) -> Family {
                match self { $(Self::$variant => Family::$family,)+ }
            }
        }
    };
}

element_types! {
    Pred "pred" Pred 8;
    S2 "s2" Signed 2;
    S4 "s4" Signed 4;
    S8 "s8" Signed 8;
    S16 "s16" Signed 16;
    S32 "s32" Signed 32;
    S64 "s64" Signed 64;
    U2 "u2" Unsigned 2;
    U4 "u4" Unsigned 4;
    U8 "u8" Unsigned 8;
    U16 "u16" Unsigned 16;
    U32 "u32" Unsigned 32;
    U64 "u64" Unsigned 64;
    F4E2M1Fn "f4e2m1fn" Float 4;
    F8E3M4 "f8e3m4" Float 8;
    F8E4M3 "f8e4m3" Float 8;
    F8E4M3Fn "f8e4m3fn" Float 8;
    F8E4M3Fnuz "f8e4m3fnuz" Float 8;
    F8E4M3B11Fnuz "f8e4m3b11fnuz" Float 8;
    F8E5M2 "f8e5m2" Float 8;
    F8E5M2Fnuz "f8e5m2fnuz" Float 8;
    F8E8M0Fnu "f8e8m0fnu" Float 8;
    F16 "f16" Float 16;
    Bf16 "bf16" Float 16;
    F32 "f32" Float 32;
    F64 "f64" Float 64;
    C64 "c64" Complex 64;
    C128 "c128" Complex 128;
}

impl ElementType {
    /// The bytes that an element takes in any buffer. One of under 8 bits takes the low bits of a byte.
    pub const fn byte_size(self) -> usize {
        self.bits().div_ceil(8) as usize
    }

    /// The bits that an element in a buffer may have set: as [`Self::bits`], but 1 for `pred`.
    pub(crate) fn used_bits(self) -> u32 {
        if self == Self::Pred { 1 } else { self.bits() }
    }

    /// Whether elements of this type have only their [`Self::used_bits`] set.
    pub(crate) fn is_canonical(self, bytes: &[u8]) -> bool {
        let bits = self.used_bits();
        bits >= 8 || bytes.iter().fold(0, |all, byte| all | byte) >> bits == 0
    }

    /// Makes any `pred` but zero a one, and leaves other small types their low bits.
    pub(crate) fn canonicalize(self, bytes: &mut [u8]) {
        match self.used_bits() {
            1 => bytes.iter_mut().for_each(|byte| *byte = u8::from(*byte != 0)),
            bits @ ..8 => bytes.iter_mut().for_each(|byte| *byte &= (1 << bits) - 1),
            _ => {}
        }
    }

    pub(crate) fn is_signed_integer(self) -> bool {
        self.family() == Family::Signed
    }

    pub(crate) fn is_unsigned_integer(self) -> bool {
        self.family() == Family::Unsigned
    }

    /// True for signed and unsigned integers, but not for `pred`.
    pub(crate) fn is_integer(self) -> bool {
        self.is_signed_integer() || self.is_unsigned_integer()
    }

    /// True for real floating-point types of any width.
    pub(crate) fn is_float(self) -> bool {
        self.family() == Family::Float
    }

    pub(crate) fn is_narrow_float(self) -> bool {
        self.is_float() && self.bits() < 32
    }

    /// True for the floats that have no -0, and their only NaN at its code.
    pub(crate) fn has_nan_for_negative_zero(self) -> bool {
        matches!(self, Self::F8E4M3Fnuz | Self::F8E4M3B11Fnuz | Self::F8E5M2Fnuz)
    }

    pub(crate) fn is_complex(self) -> bool {
        self.family() == Family::Complex
    }

    /// The type of a complex number's parts. Any other type is its own.
    pub(crate) fn real_type(self) -> Self {
        match self {
            Self::C64 => Self::F32,
            Self::C128 => Self::F64,
            real => real,
        }
    }

    pub(crate) fn complex_type(self) -> Option<Self> {
        Self::ALL.iter().copied().find(|ty| ty.is_complex() && ty.real_type() == self.real_type())
    }

    pub(crate) fn integer(bits: u32, signed: bool) -> Option<Self> {
        let family = if signed { Family::Signed } else { Family::Unsigned };
        Self::ALL.iter().copied().find(|ty| ty.family() == family && ty.bits() == bits)
    }
}

impl fmt::Display for ElementType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name())
    }
}
