//! Operations on complex numbers.

use super::Element;

use crate::hlo::{BinaryOp, UnaryOp};
use crate::lower::math::Complex;

pub(super) fn unary(op: UnaryOp, z: Complex) -> Element {
    let result = match op {
        UnaryOp::Abs => return z.abs().into(),
        UnaryOp::Imag => return z.im.into(),
        UnaryOp::Real => return z.re.into(),
        UnaryOp::Acos => z.acos(),
        UnaryOp::Acosh => z.acosh(),
        UnaryOp::Asin => z.asin(),
        UnaryOp::Asinh => z.asinh(),
        UnaryOp::Atanh => z.atanh(),

        UnaryOp::Cos => z.cos(),
        UnaryOp::Cosh => z.cosh(),
        UnaryOp::Exp => z.exp(),
        UnaryOp::Exp2 => z.exp2(),
        UnaryOp::Expm1 => z.expm1(),
        UnaryOp::Log => z.log(),
        UnaryOp::Log1p => z.log1p(),
        UnaryOp::Log2 => z.log2(),
        UnaryOp::Logistic => z.logistic(),
        UnaryOp::Negate => -z,
        UnaryOp::Rsqrt => z.rsqrt(),
        UnaryOp::Sign => z.sign(),
        UnaryOp::Sin => z.sin(),
        UnaryOp::Sinh => z.sinh(),
        UnaryOp::Sqrt => z.sqrt(),
        UnaryOp::Tan => z.tan(),
        UnaryOp::Tanh => z.tanh(),
        _ => unreachable!("the verifier refuses {} of a complex number", op.name()),
    };
    result.into()
}

pub(super) fn binary<'a>(op: BinaryOp, a: Complex<'a>, b: Complex<'a>) -> Complex<'a> {
    match op {
        BinaryOp::Add => a + b,
        BinaryOp::Atan2 => a.atan2(b),
        BinaryOp::Divide => a / b,
        BinaryOp::Multiply => a * b,
        BinaryOp::Power => a.pow(b),
        BinaryOp::Subtract => a - b,
        _ => unreachable!("the verifier refuses {} of complex numbers", op.name()),
    }
}
