//! The types that the emitter computes with.

use cranelift_codegen::ir::condcodes::{FloatCC, IntCC};
use cranelift_codegen::ir::{self, Type, types};

/// What one lane of a value holds. Narrower elements are widened as they are loaded.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Lane {
    Mask,
    I32,
    I64,
    F32,
    F64,
}

impl Lane {
    /// The width of a lane in a vector register; for a mask, the least that it can take.
    pub(crate) fn bits(self) -> usize {
        match self {
            Self::Mask | Self::I32 | Self::F32 => 32,
            Self::I64 | Self::F64 => 64,
        }
    }

    /// How many lanes 128 bits hold.
    pub(crate) fn per_chunk(self) -> usize {
        128 / self.bits()
    }

    pub(crate) fn is_float(self) -> bool {
        matches!(self, Self::F32 | Self::F64)
    }

    /// The integer lane of the same width.
    pub(crate) fn as_int(self) -> Self {
        if self.bits() == 32 { Self::I32 } else { Self::I64 }
    }

    pub(super) fn all_ones(self) -> u64 {
        u64::MAX >> (64 - self.bits())
    }

    pub(super) fn sign_bit(self) -> u64 {
        1 << (self.bits() - 1)
    }

    pub(super) fn scalar_type(self) -> Type {
        match self {
            Self::Mask => types::I8,
            Self::I32 => types::I32,
            Self::I64 => types::I64,
            Self::F32 => types::F32,
            Self::F64 => types::F64,
        }
    }
}

/// How an element is kept in memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Storage {
    I8,
    U8,
    I16,
    U16,
    I32,
    I64,
    F32,
    F64,
}

impl Storage {
    pub(crate) fn bytes(self) -> usize {
        match self {
            Self::I8 | Self::U8 => 1,
            Self::I16 | Self::U16 => 2,
            Self::I32 | Self::F32 => 4,
            Self::I64 | Self::F64 => 8,
        }
    }

    /// The lane that a load gives and a store takes.
    pub(crate) fn lane(self) -> Lane {
        match self {
            Self::I8 | Self::U8 | Self::I16 | Self::U16 | Self::I32 => Lane::I32,
            Self::I64 => Lane::I64,
            Self::F32 => Lane::F32,
            Self::F64 => Lane::F64,
        }
    }
}

/// Whether a load may move.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Access {
    /// Nothing writes there while the function runs, and the address is valid wherever the load
    /// is hoisted to.
    ReadOnly,
    /// The load keeps its place among stores and calls.
    Ordered,
}

/// A scalar, or a vector of 2, 4, 8 or 16 lanes. A pointer is a scalar `I64`.
///
/// A vector of under 128 bits sits in the low lanes of a register whose other lanes hold anything.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Value {
    pub(super) raw: ir::Value,
    pub(super) lane: Lane,
    lanes: u8,
}

impl Value {
    pub(super) fn new(raw: ir::Value, lane: Lane, lanes: usize) -> Self {
        debug_assert!(lanes.is_power_of_two() && lanes <= 16, "a vector of {lanes} lanes");
        Self { raw, lane, lanes: lanes as u8 }
    }

    pub(super) fn lanes(self) -> usize {
        self.lanes.into()
    }

    pub(super) fn is_scalar(self) -> bool {
        self.lanes == 1
    }

    /// Another value of the same type.
    pub(super) fn with(self, raw: ir::Value) -> Self {
        Self { raw, ..self }
    }
}

/// A comparison of floats. Only `Ne` and `Unordered` hold for a NaN.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum FloatCondition {
    Eq,
    Ne,
    Lt,
    Le,
    Gt,
    Ge,
    Unordered,
}

impl FloatCondition {
    pub(super) fn code(self) -> FloatCC {
        match self {
            Self::Eq => FloatCC::Equal,
            Self::Ne => FloatCC::NotEqual,
            Self::Lt => FloatCC::LessThan,
            Self::Le => FloatCC::LessThanOrEqual,
            Self::Gt => FloatCC::GreaterThan,
            Self::Ge => FloatCC::GreaterThanOrEqual,
            Self::Unordered => FloatCC::Unordered,
        }
    }
}

/// A comparison of integers. `Below` and `Above` are unsigned.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum IntCondition {
    Eq,
    Ne,
    Lt,
    Le,
    Gt,
    Ge,
    Below,
    BelowEq,
    Above,
    AboveEq,
}

impl IntCondition {
    pub(super) fn code(self) -> IntCC {
        match self {
            Self::Eq => IntCC::Equal,
            Self::Ne => IntCC::NotEqual,
            Self::Lt => IntCC::SignedLessThan,
            Self::Le => IntCC::SignedLessThanOrEqual,
            Self::Gt => IntCC::SignedGreaterThan,
            Self::Ge => IntCC::SignedGreaterThanOrEqual,
            Self::Below => IntCC::UnsignedLessThan,
            Self::BelowEq => IntCC::UnsignedLessThanOrEqual,
            Self::Above => IntCC::UnsignedGreaterThan,
            Self::AboveEq => IntCC::UnsignedGreaterThanOrEqual,
        }
    }

    /// The outcome for two sign-extended integers.
    pub(super) fn holds(self, a: i64, b: i64) -> bool {
        match self {
            Self::Eq => a == b,
            Self::Ne => a != b,
            Self::Lt => a < b,
            Self::Le => a <= b,
            Self::Gt => a > b,
            Self::Ge => a >= b,
            Self::Below => (a as u64) < b as u64,
            Self::BelowEq => a as u64 <= b as u64,
            Self::Above => a as u64 > b as u64,
            Self::AboveEq => a as u64 >= b as u64,
        }
    }
}
