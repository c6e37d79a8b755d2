//! The three kinds of number that arithmetic happens in: `i64`, `f64` and `Complex64`.
//!
//! Elements are widened as they are loaded and rounded or wrapped as they are stored. For the
//! basic operations, rounding an `f64` result gives exactly what a narrower float would have.

use bytemuck::{Pod, cast_slice, cast_slice_mut};
use num_complex::{Complex32, Complex64};

use super::{complex, float, integer, reserved};
use crate::error::Result;
use crate::hlo::BinaryOp;
use crate::literal::{ArrayLiteral, NarrowFloat};
use crate::shape::ElementType;

pub(super) trait Number: Copy + Default {
    /// Adding it changes nothing, not even the sign of a zero.
    const NEUTRAL: Self;

    /// Appends the elements in `bytes`, whose type is of this kind.
    fn load(ty: ElementType, bytes: &[u8], values: &mut Vec<Self>);

    fn store(ty: ElementType, values: &[Self], bytes: &mut [u8]);

    /// Replaces each of `left` by its result, as for elements of type `ty`.
    fn binary(op: BinaryOp, ty: ElementType, left: &mut [Self], right: &[Self]);

    /// `self + a * b`.
    fn add_product(self, a: Self, b: Self) -> Self;
}

/// Calls a function that is generic over [`Number`] with the kind of an element type.
macro_rules! by_kind {
    ($ty:expr, $function:ident($($argument:expr),*)) => {
        match $ty {
            ty if ty.is_complex() => $function::<num_complex::Complex64>($($argument),*),
            ty if ty.is_float() => $function::<f64>($($argument),*),
            _ => $function::<i64>($($argument),*),
        }
    };
}

pub(super) use by_kind;

pub(super) fn load_array<N: Number>(array: &ArrayLiteral) -> Result<Vec<N>> {
    let mut values = reserved(array.shape().element_count())?;
    N::load(array.element_type(), array.bytes(), &mut values);
    Ok(values)
}

pub(super) fn store_array<N: Number>(
    ty: ElementType,
    dims: &[usize],
    values: &[N],
) -> Result<ArrayLiteral> {
    let mut array = ArrayLiteral::zeros(ty, dims)?;
    N::store(ty, values, array.bytes_mut());
    Ok(array)
}

pub(super) fn update<N: Copy>(values: &mut [N], change: impl Fn(N) -> N) {
    values.iter_mut().for_each(|value| *value = change(*value));
}

pub(super) fn combine<N: Copy>(left: &mut [N], right: &[N], change: impl Fn(N, N) -> N) {
    left.iter_mut().zip(right).for_each(|(a, &b)| *a = change(*a, b));
}

fn widen<T: Pod, N>(bytes: &[u8], values: &mut Vec<N>, convert: impl Fn(T) -> N) {
    values.extend(cast_slice::<u8, T>(bytes).iter().map(|&element| convert(element)));
}

fn narrow<T: Pod, N: Copy>(values: &[N], bytes: &mut [u8], convert: impl Fn(N) -> T) {
    let elements = cast_slice_mut::<u8, T>(bytes);
    elements.iter_mut().zip(values).for_each(|(element, &value)| *element = convert(value));
}

/// Signed types are sign-extended. The rest are zero-extended, so a `u64` keeps its bits.
impl Number for i64 {
    const NEUTRAL: Self = 0;

    fn load(ty: ElementType, bytes: &[u8], values: &mut Vec<Self>) {
        match (ty.byte_size(), ty.is_signed_integer()) {
            (1, true) => {
                let unused = 8 - ty.bits();
                widen(bytes, values, |x: i8| (x << unused >> unused).into());
            }
            (1, false) => widen::<u8, _>(bytes, values, i64::from),
            (2, true) => widen::<i16, _>(bytes, values, i64::from),
            (2, false) => widen::<u16, _>(bytes, values, i64::from),
            (4, true) => widen::<i32, _>(bytes, values, i64::from),
            (4, false) => widen::<u32, _>(bytes, values, i64::from),
            _ => values.extend_from_slice(cast_slice(bytes)),
        }
    }

    fn store(ty: ElementType, values: &[Self], bytes: &mut [u8]) {
        match ty.byte_size() {
            _ if ty == ElementType::Pred => narrow(values, bytes, |x| u8::from(x != 0)),
            1 => {
                let mask = u8::MAX >> (8 - ty.bits());
                narrow(values, bytes, |x| x as u8 & mask);
            }
            2 => narrow(values, bytes, |x| x as u16),
            4 => narrow(values, bytes, |x| x as u32),
            _ => narrow(values, bytes, |x| x),
        }
    }

    fn binary(op: BinaryOp, ty: ElementType, left: &mut [Self], right: &[Self]) {
        integer::binary(op, ty, left, right);
    }

    fn add_product(self, a: Self, b: Self) -> Self {
        self.wrapping_add(a.wrapping_mul(b))
    }
}

impl Number for f64 {
    const NEUTRAL: Self = -0.0;

    fn load(ty: ElementType, bytes: &[u8], values: &mut Vec<Self>) {
        match (NarrowFloat::of(ty), ty.byte_size()) {
            (Some(format), 1) => widen(bytes, values, |x: u8| format.decode(x.into())),
            (Some(format), _) => widen(bytes, values, |x: u16| format.decode(x.into())),
            (None, 4) => widen::<f32, _>(bytes, values, f64::from),
            (None, _) => values.extend_from_slice(cast_slice(bytes)),
        }
    }

    fn store(ty: ElementType, values: &[Self], bytes: &mut [u8]) {
        match (NarrowFloat::of(ty), ty.byte_size()) {
            (Some(format), 1) => narrow(values, bytes, |x| format.encode(x) as u8),
            (Some(format), _) => narrow(values, bytes, |x| format.encode(x) as u16),
            (None, 4) => narrow(values, bytes, |x| x as f32),
            (None, _) => narrow(values, bytes, |x| x),
        }
    }

    fn binary(op: BinaryOp, ty: ElementType, left: &mut [Self], right: &[Self]) {
        float::binary(op, left, right);
        // Narrow floats are computed in f32, which shows only in the one that makes a NaN of zero.
        if ty == ElementType::F8E8M0Fnu {
            update(left, |x| f64::from(x as f32));
        }
    }

    fn add_product(self, a: Self, b: Self) -> Self {
        self + a * b
    }
}

impl Number for Complex64 {
    const NEUTRAL: Self = Self::new(-0.0, -0.0);

    fn load(ty: ElementType, bytes: &[u8], values: &mut Vec<Self>) {
        match ty {
            ElementType::C64 => {
                widen(bytes, values, |z: Complex32| Self::new(z.re.into(), z.im.into()))
            }
            _ => values.extend_from_slice(cast_slice(bytes)),
        }
    }

    fn store(ty: ElementType, values: &[Self], bytes: &mut [u8]) {
        f64::store(ty.real_type(), cast_slice(values), bytes);
    }

    fn binary(op: BinaryOp, _: ElementType, left: &mut [Self], right: &[Self]) {
        combine(left, right, complex::binary(op));
    }

    fn add_product(self, a: Self, b: Self) -> Self {
        self + a * b
    }
}
