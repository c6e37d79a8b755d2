//! Computes an `fma` of narrow floats in `f64`, so that it is still rounded only once.
//!
//! The product is exact there, and so is the sum unless one term dwarfs the other. In bf16,
//! `1.5 * 1.0078125` lies halfway between two numbers, so an addend of `-1e-30` decides the result,
//! though even an `f64` sum would lose it. Such an addend is enlarged until it counts.

use super::PassOptions;
use super::rewriter::rewrite;
use crate::error::Result;
use crate::hlo::{BinaryOp, Direction, HloModule, Instruction, Op, UnaryOp};
use crate::shape::ElementType::F64;

/// Beside a product of at most 22 bits, this fraction of it can only break a tie.
const NEGLIGIBLE: f64 = 1.0 / (1u64 << 30) as f64;

pub(super) fn run(module: &mut HloModule, _: &PassOptions<'_>) -> Result<bool> {
    let is_narrow_fma =
        |item: &Instruction| item.op == Op::Fma && item.array().element_type().is_narrow_float();
    rewrite(module, is_narrow_fma, |r, instruction| {
        if !is_narrow_fma(instruction) {
            return Ok(None);
        }
        let [a, b, addend] = [0, 1, 2].map(|side| r.convert(instruction.operands[side], F64));
        let product = r.binary(BinaryOp::Multiply, a, b);

        let magnitude = r.unary(UnaryOp::Abs, product);
        // An infinite product must not make the addend infinite.
        let magnitude = r.binary_with(BinaryOp::Minimum, magnitude, f64::MAX);
        let least = r.binary_with(BinaryOp::Multiply, magnitude, NEGLIGIBLE);
        let sign = r.unary(UnaryOp::Sign, addend);
        let enlarged = r.binary(BinaryOp::Multiply, sign, least);
        let addend_magnitude = r.unary(UnaryOp::Abs, addend);
        let is_tiny = r.compare(Direction::Lt, addend_magnitude, least);
        let addend = r.select(is_tiny, enlarged, addend);

        let sum = r.binary(BinaryOp::Add, product, addend);
        Ok(Some(r.convert(sum, instruction.array().element_type())))
    })
}
