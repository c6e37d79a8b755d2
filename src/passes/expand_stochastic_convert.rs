//! Spells out `stochastic-convert`: a magnitude is rounded up if the random bits, read as a
//! fraction, are below its own fraction.

use super::PassOptions;
use super::rewriter::rewrite;
use crate::error::Result;
use crate::hlo::{BinaryOp, Direction, HloModule, Instruction, Op, UnaryOp};
use crate::shape::ElementType;

pub(super) fn run(module: &mut HloModule, _: &PassOptions<'_>) -> Result<bool> {
    let is_stochastic = |instruction: &Instruction| instruction.op == Op::StochasticConvert;
    rewrite(module, is_stochastic, |r, instruction| {
        let (Op::StochasticConvert, &[x, random]) = (&instruction.op, &instruction.operands[..])
        else {
            return Ok(None);
        };
        let (from, bits) = (r.element_type(x), r.element_type(random));
        let wide = if from.is_narrow_float() { ElementType::F32 } else { from };
        let x = r.convert(x, wide);
        let magnitude = r.unary(UnaryOp::Abs, x);
        let whole = r.unary(UnaryOp::Floor, magnitude);
        let fraction = r.binary(BinaryOp::Subtract, magnitude, whole);
        let threshold = r.binary_with(BinaryOp::Multiply, fraction, f64::from(bits.bits()).exp2());
        let threshold = r.convert(threshold, bits);
        let rounds_up = r.compare(Direction::Lt, random, threshold);
        let step = r.convert(rounds_up, wide);
        let rounded = r.binary(BinaryOp::Add, whole, step);
        let sign = r.unary(UnaryOp::Sign, x);
        let signed = r.binary(BinaryOp::Multiply, rounded, sign);
        Ok(Some(r.convert(signed, instruction.array().element_type())))
    })
}
