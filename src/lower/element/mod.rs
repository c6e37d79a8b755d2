//! What each elementwise operation means for each element type.
//!
//! | type | held as |
//! | --- | --- |
//! | `pred` | a mask |
//! | integers of up to 32 bits | I32 lanes, sign- or zero-extended from their own width |
//! | `s64`, `u64` | I64 lanes |
//! | `f32` and narrower floats | F32 lanes, rounded to their own type |
//! | `f64` | F64 lanes |
//! | complex | two values |

mod compare;
mod complex;
mod conversion;
mod float;
mod integer;
mod memory;
mod narrow_float;
#[cfg(test)]
mod tests;

pub(crate) use conversion::convert;
pub(crate) use memory::{code, constant, gather, load, load_transposed, store};

use smallvec::SmallVec;

use super::math::{self, Complex, Expr, Scope};
use crate::hlo::{BinaryOp, Intrinsic, Op, UnaryOp};
use crate::native::{Emitter, Form, Lane, Value};
use crate::shape::ElementType;

/// One array element in each lane.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Element {
    pub(crate) value: Value,
    pub(crate) imaginary: Option<Value>,
}

impl Element {
    pub(crate) fn real(value: Value) -> Self {
        Self { value, imaginary: None }
    }

    pub(crate) fn parts(self) -> impl Iterator<Item = Value> {
        std::iter::once(self.value).chain(self.imaginary)
    }

    pub(crate) fn map(self, mut f: impl FnMut(Value) -> Value) -> Self {
        Self { value: f(self.value), imaginary: self.imaginary.map(f) }
    }

    fn as_complex<'a>(self, scope: &'a Scope<'a>) -> Complex<'a> {
        let re = scope.expr(self.value);
        Complex { re, im: self.imaginary.map_or_else(|| re.constant(0.0), |im| scope.expr(im)) }
    }
}

impl From<Expr<'_>> for Element {
    fn from(x: Expr) -> Self {
        Self::real(x.value)
    }
}

impl From<Complex<'_>> for Element {
    fn from(z: Complex) -> Self {
        Self { value: z.re.value, imaginary: Some(z.im.value) }
    }
}

/// The lanes that hold a type, or each part of a complex one.
pub(crate) fn lane_of(ty: ElementType) -> Lane {
    match ty.real_type() {
        ElementType::Pred => Lane::Mask,
        ElementType::S64 | ElementType::U64 => Lane::I64,
        ElementType::F64 => Lane::F64,
        real if real.is_float() => Lane::F32,
        _ => Lane::I32,
    }
}

pub(crate) fn select(e: &mut Emitter, mask: Value, a: Element, b: Element) -> Element {
    let value = e.select(mask, a.value, b.value);
    // Narrow floats that are only moved need never be decoded.
    if let [Some((format, a)), Some((other_format, b))] =
        [a, b].map(|x| e.noted(x.value, Form::Code))
        && format == other_format
    {
        let code = e.select(mask, a, b);
        e.note(value, Form::Code, format, code);
    }
    Element { value, imaginary: a.imaginary.zip(b.imaginary).map(|(a, b)| e.select(mask, a, b)) }
}

/// Applies a verified elementwise operation to operands that have one lane count.
pub(crate) fn apply(
    e: &mut Emitter,
    op: &Op,
    operand_types: &[ElementType],
    result: ElementType,
    operands: &[Element],
) -> Element {
    let quiet =
        |x: &Element| e.noted(x.value, Form::Quiet).map_or(*x, |(_, quiet)| Element::real(quiet));
    let quieted: SmallVec<[_; 2]>;
    let mut operands = operands;
    if operand_types[0] == ElementType::F16 && ignores_signaling(op) {
        quieted = operands.iter().map(quiet).collect();
        operands = &quieted;
    }
    let (ty, first) = (operand_types[0], operands[0]);
    match *op {
        Op::Copy => first,
        Op::Unary(op) => unary(e, op, ty, first),
        Op::Binary(op) => binary(e, op, ty, first, operands[1]),
        Op::Compare { direction, total_order } => {
            compare::compare(e, direction, total_order, ty, first, operands[1])
        }
        Op::Select => select(e, first.value, operands[1], operands[2]),
        Op::Clamp => {
            let raised = binary(e, BinaryOp::Maximum, ty, operands[1], first);
            binary(e, BinaryOp::Minimum, ty, raised, operands[2])
        }
        Op::Convert => convert(e, ty, result, first),
        Op::BitcastConvert => conversion::bitcast(e, ty, result, first),
        Op::ReducePrecision { exponent_bits, mantissa_bits } => {
            let scope = Scope::new(e);
            float::reduce_precision(ty, scope.expr(first.value), exponent_bits, mantissa_bits)
                .into()
        }
        // The passes leave these three only on types that fill their lanes.
        Op::Fma => {
            Element::real(e.fused_multiply_add(first.value, operands[1].value, operands[2].value))
        }
        Op::Intrinsic(Intrinsic::LogGamma) => math::lgamma(Scope::new(e).expr(first.value)).into(),
        Op::Intrinsic(Intrinsic::Digamma) => math::digamma(Scope::new(e).expr(first.value)).into(),
        Op::Intrinsic(Intrinsic::TinyExp) => {
            math::exp_of_tail(Scope::new(e).expr(first.value)).into()
        }
        Op::Intrinsic(Intrinsic::TinyDivide) => {
            let scope = Scope::new(e);
            math::divide_tiny(scope.expr(first.value), scope.expr(operands[1].value)).into()
        }
        Op::Intrinsic(Intrinsic::SmallPower) => {
            let scope = Scope::new(e);
            math::small_power(scope.expr(first.value), scope.expr(operands[1].value)).into()
        }
        Op::Intrinsic(Intrinsic::MultiplyAdd) => {
            Element::real(e.fma(first.value, operands[1].value, operands[2].value))
        }
        _ => unreachable!("{} is not elementwise", op.opcode()),
    }
}

/// Whether the operation treats a signaling NaN as it does a quiet one.
fn ignores_signaling(op: &Op) -> bool {
    match op {
        Op::Unary(op) => {
            !matches!(op, UnaryOp::Abs | UnaryOp::Negate | UnaryOp::Real | UnaryOp::Sign)
        }
        Op::Binary(op) => !matches!(op, BinaryOp::Maximum | BinaryOp::Minimum),
        Op::Compare { total_order, .. } => !total_order,
        _ => matches!(op, Op::Convert),
    }
}

fn unary(e: &mut Emitter, op: UnaryOp, ty: ElementType, x: Element) -> Element {
    let scope = Scope::new(e);
    if ty.is_complex() {
        complex::unary(op, x.as_complex(&scope))
    } else if ty.is_float() {
        float::unary(op, ty, scope.expr(x.value)).into()
    } else {
        integer::unary(op, ty, scope.expr(x.value)).into()
    }
}

fn binary(e: &mut Emitter, op: BinaryOp, ty: ElementType, a: Element, b: Element) -> Element {
    let scope = Scope::new(e);
    if op == BinaryOp::Complex {
        Element { value: a.value, imaginary: Some(b.value) }
    } else if ty.is_complex() {
        complex::binary(op, a.as_complex(&scope), b.as_complex(&scope)).into()
    } else if ty.is_float() {
        float::binary(op, ty, scope.expr(a.value), scope.expr(b.value)).into()
    } else {
        integer::binary(op, ty, scope.expr(a.value), scope.expr(b.value)).into()
    }
}
