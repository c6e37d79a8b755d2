//! Rough costs of operations, in units of one addition, for the choices that fusion and planning make.

use crate::hlo::{BinaryOp, Computation, Instruction, Intrinsic, Op, UnaryOp};
use crate::shape::ElementType;

/// The longest reduction that is unrolled, and so always runs in one order.
pub(crate) const SHORT_REDUCTION: usize = 8;

/// The cost of one element of an elementwise operation whose result has the type `ty`.
pub(crate) fn element_cost(op: &Op, ty: ElementType) -> usize {
    use {BinaryOp as B, UnaryOp as U};
    let real_cost = match op {
        Op::Unary(U::Abs | U::Negate | U::Not | U::Real | U::Imag | U::IsFinite) => 1,
        Op::Unary(U::Ceil | U::Floor | U::RoundNearestEven) => 1,
        Op::Unary(U::Sqrt | U::Sign | U::RoundNearestAfz) | Op::ReducePrecision { .. } => 4,
        Op::Unary(U::Rsqrt | U::CountLeadingZeros | U::PopulationCount) => 6,
        Op::Unary(_) | Op::Intrinsic(Intrinsic::TinyExp) => 24,
        Op::Intrinsic(Intrinsic::SmallPower) => 36,
        Op::Intrinsic(Intrinsic::LogGamma | Intrinsic::Digamma) => 96,
        Op::Binary(B::Divide) | Op::Intrinsic(Intrinsic::TinyDivide) => 4,
        Op::Binary(B::Remainder) if ty.is_integer() => 4,
        Op::Binary(B::Atan2 | B::Power | B::Remainder) => 48,
        _ => 1,
    };
    if ty.is_complex() { 3 * real_cost } else { real_cost }
}

/// How many operand elements are combined into each element of a reduction's or a dot's result.
pub(crate) fn reduction_length(computation: &Computation, instruction: &Instruction) -> usize {
    let size_along = |dimensions: &[usize]| {
        let dims = computation[instruction.operands[0]].array().dims();
        dimensions.iter().map(|&dimension| dims[dimension]).product()
    };
    match &instruction.op {
        Op::Reduce { dimensions, .. } => size_along(dimensions),
        Op::Dot(dimensions) => size_along(&dimensions.lhs_contracting),
        Op::ReduceWindow { window, .. } => {
            window.iter().fold(1, |length, dimension| length.saturating_mul(dimension.size))
        }
        _ => 1,
    }
}
