//! Builds the operations that act on each element alone.

use std::ops::{Add, BitAnd, BitOr, BitXor, Div, Mul, Neg, Not, Rem, Sub};

use super::{Builder, Value};
use crate::hlo::{BinaryOp, Direction, Op, UnaryOp};
use crate::literal::ArrayLiteral;
use crate::shape::{ElementType, Shape};

impl Builder {
    /// A scalar constant of any type. Floats round, and integers saturate.
    pub fn scalar(&self, element_type: ElementType, value: f64) -> Value<'_> {
        self.constant(ArrayLiteral::scalar_from_f64(element_type, value))
    }
}

impl Value<'_> {
    /// An array of this one's shape, filled with `value`.
    pub fn filled_with(self, value: f64) -> Self {
        let shape = self.array();
        let scalar = self.builder.scalar(shape.element_type(), value);
        if shape.rank() == 0 { scalar } else { scalar.broadcast(shape.dims(), &[]) }
    }

    /// Applies a function to each element.
    pub fn unary(self, op: UnaryOp) -> Self {
        self.apply(Op::Unary(op), &[], None)
    }

    /// Combines two arrays of one shape.
    pub fn binary(self, op: BinaryOp, other: Self) -> Self {
        self.apply(Op::Binary(op), &[other], None)
    }

    /// Compares as IEEE 754 does: a NaN is unordered, and the zeros are equal.
    pub fn compare(self, direction: Direction, other: Self) -> Self {
        self.apply(Op::Compare { direction, total_order: false }, &[other], None)
    }

    /// Compares in an order that also ranks NaNs and the two zeros.
    pub fn compare_totally(self, direction: Direction, other: Self) -> Self {
        let total_order = self.array().element_type().is_float();
        self.apply(Op::Compare { direction, total_order }, &[other], None)
    }

    /// Chooses elements by this predicate, which may be a scalar.
    pub fn select(self, on_true: Self, on_false: Self) -> Self {
        self.apply(Op::Select, &[on_true, on_false], None)
    }

    /// Limits the elements to bounds, which may be scalars.
    pub fn clamp(self, least: Self, greatest: Self) -> Self {
        least.apply(Op::Clamp, &[self, greatest], None)
    }

    /// `self * factor + addend` for floats, rounded once.
    pub fn fma(self, factor: Self, addend: Self) -> Self {
        self.apply(Op::Fma, &[factor, addend], None)
    }

    /// Converts the elements' values.
    pub fn convert(self, element_type: ElementType) -> Self {
        self.apply(Op::Convert, &[], Some(Shape::scalar(element_type)))
    }

    /// Reinterprets the elements' bits. A narrower type adds a last dimension; a wider one takes it.
    pub fn bitcast_convert(self, element_type: ElementType) -> Self {
        self.apply(Op::BitcastConvert, &[], Some(Shape::scalar(element_type)))
    }

    /// Rounds floats as if to a format of these widths.
    pub fn reduce_precision(self, exponent_bits: u32, mantissa_bits: u32) -> Self {
        self.apply(Op::ReducePrecision { exponent_bits, mantissa_bits }, &[], None)
    }
}

macro_rules! operators {
    ($($trait:ident $method:ident $op:ident,)+) => {$(
        impl $trait for Value<'_> {
            type Output = Self;

            fn $method(self, other: Self) -> Self {
                self.binary(BinaryOp::$op, other)
            }
        }

        impl $trait<f64> for Value<'_> {
            type Output = Self;

            fn $method(self, other: f64) -> Self {
                self.binary(BinaryOp::$op, self.filled_with(other))
            }
        }

        impl<'b> $trait<Value<'b>> for f64 {
            type Output = Value<'b>;

            fn $method(self, other: Value<'b>) -> Value<'b> {
                other.filled_with(self).binary(BinaryOp::$op, other)
            }
        }
    )+};
}

operators! {
    Add add Add,
    Sub sub Subtract,
    Mul mul Multiply,
    Div div Divide,
    Rem rem Remainder,
    BitAnd bitand And,
    BitOr bitor Or,
    BitXor bitxor Xor,
}

impl Neg for Value<'_> {
    type Output = Self;

    fn neg(self) -> Self {
        self.unary(UnaryOp::Negate)
    }
}

impl Not for Value<'_> {
    type Output = Self;

    fn not(self) -> Self {
        self.unary(UnaryOp::Not)
    }
}
