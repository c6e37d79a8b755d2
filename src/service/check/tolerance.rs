//! The error that one instruction is permitted, given exact operands.

use crate::error::Result;
use crate::hlo::{
    BinaryOp, Computation, Instruction, Intrinsic, LONGEST_NARROW_FOLD, ManualRegion, Op, UnaryOp,
};
use crate::interpreter::evaluate_instruction;
use crate::literal::{ArrayLiteral, Literal, NarrowFloat};
use crate::shape::{ElementType, Shape};

/// The greatest bound in docs/operations.md, and one more for the interpreter's own error.
const FUNCTION_ULPS: f64 = 5.0;

/// For results that are only accurate as a whole: complex numbers, transforms and factorizations.
const NORMWISE_ULPS: f64 = 100.0;

/// The most that blocks let a sum drift, however long it is: about 1e-5 in `f32`.
const BLOCKED_SUM_ULPS: f64 = 100.0;

/// How far each number of an array may be off. A complex element is two numbers.
pub(super) enum Bounds {
    Exact,
    Uniform(f64),
    Each(Vec<f64>),
}

impl Bounds {
    pub(super) fn at(&self, position: usize) -> Option<f64> {
        match self {
            Self::Exact => None,
            Self::Uniform(bound) => Some(*bound),
            Self::Each(bounds) => Some(bounds[position]),
        }
    }
}

#[derive(PartialEq)]
enum Accuracy {
    Exact,
    Function,
    /// Relative to 1 near a zero, where the terms of a reflection cancel.
    Gamma,
    Complex,
    /// Relative to the sum of the terms' magnitudes.
    Sum,
    /// Relative to the greatest element.
    Normwise,
}

fn accuracy(computations: &[Computation], op: &Op, is_complex: bool) -> Accuracy {
    use BinaryOp::{Add, Atan2, Divide, Multiply, Power, Subtract};
    use UnaryOp::*;
    let rounds = |instruction: &Instruction| {
        matches!(
            instruction.op,
            Op::Binary(Add | Subtract | Multiply) | Op::Call { .. } | Op::Fusion { .. }
        ) || accuracy(computations, &instruction.op, is_complex) != Accuracy::Exact
    };
    match op {
        Op::Unary(Negate | Real | Imag) => Accuracy::Exact,
        Op::Unary(_) | Op::Binary(Multiply | Divide | Power | Atan2) if is_complex => {
            Accuracy::Complex
        }
        Op::Unary(Sqrt | Sign | Ceil | Floor | RoundNearestAfz | RoundNearestEven) => {
            Accuracy::Exact
        }
        // `abs` is inexact only on complex numbers, which its result does not show.
        Op::Unary(_)
        | Op::Binary(Power | Atan2)
        | Op::Intrinsic(Intrinsic::TinyExp | Intrinsic::SmallPower) => Accuracy::Function,
        Op::Intrinsic(Intrinsic::LogGamma | Intrinsic::Digamma) => Accuracy::Gamma,
        Op::CustomCall(_) if op.as_function().is_some() => Accuracy::Gamma,
        Op::Dot(_) | Op::RaggedDot(_) | Op::Convolution(_) => Accuracy::Sum,
        Op::Reduce { .. }
        | Op::ReduceWindow { .. }
        | Op::Scatter { .. }
        | Op::SelectAndScatter { .. }
        | Op::Scan { .. }
        | Op::Map { .. }
            if !op
                .callees()
                .any(|callee| computations[callee.index()].instructions.iter().any(rounds)) =>
        {
            Accuracy::Exact
        }
        Op::Reduce { .. } | Op::ReduceWindow { .. } | Op::Scatter { .. } => Accuracy::Sum,
        Op::SelectAndScatter { .. }
        | Op::Map { .. }
        | Op::Scan { .. }
        | Op::Fft { .. }
        | Op::Cholesky { .. }
        | Op::TriangularSolve(_)
        | Op::BatchNormInference(_)
        | Op::BatchNormTraining(_)
        | Op::BatchNormGrad(_) => Accuracy::Normwise,
        _ if ManualRegion::is_called_by(op) => Accuracy::Normwise,
        _ => Accuracy::Exact,
    }
}

/// Whether the JIT may give later instructions another value than the interpreter does.
pub(super) fn may_round_differently(
    computations: &[Computation],
    instruction: &Instruction,
    strict: bool,
) -> bool {
    let mut types = instruction.shape.leaves().map(|array| array.element_type());
    let Some(ty) = types.find(|ty| ty.real_type().is_float()) else { return false };
    let may_fuse = instruction.op == Op::Binary(BinaryOp::Multiply) && !ty.is_narrow_float();
    may_fuse && !strict
        || accuracy(computations, &instruction.op, ty.is_complex()) != Accuracy::Exact
}

/// The bounds for each array of `result`.
pub(super) fn permitted_errors(
    computations: &[Computation],
    instruction: &Instruction,
    operands: &[Literal],
    result: &Literal,
) -> Result<Vec<Bounds>> {
    let op = &instruction.op;
    let has_complex =
        operands.iter().flat_map(Literal::leaves).any(|array| array.element_type().is_complex());
    let accuracy = match op {
        Op::Unary(UnaryOp::Abs) if !has_complex => Accuracy::Exact,
        _ => accuracy(computations, op, has_complex),
    };
    let scales = match accuracy {
        Accuracy::Sum => {
            let magnitudes = operands.iter().map(magnitudes).collect::<Result<_>>()?;
            evaluate_instruction(computations, op, &instruction.shape, magnitudes)?
        }
        _ => result.clone(),
    };
    let bounds = |scale: &ArrayLiteral| {
        let ty = scale.element_type().real_type();
        if !ty.is_float() || accuracy == Accuracy::Exact {
            return Ok(Bounds::Exact);
        }
        let mut sizes: Vec<f64> = numbers(scale)?.into_iter().map(f64::abs).collect();
        if scale.element_type().is_complex() {
            sizes.chunks_mut(2).for_each(|parts| parts.fill(parts[0] + parts[1]));
        }
        let terms = if accuracy == Accuracy::Sum { terms(op, operands, scale) } else { 1 };
        let is_widened = ty.is_narrow_float() && is_computed_in_f32(computations, op, terms);
        let inner = if is_widened { ElementType::F32 } else { ty };
        let error = |ulps: f64, size: f64| {
            ulps * spacing(inner, size) + if is_widened { spacing(ty, size) } else { 0.0 }
        };
        let ulps = match accuracy {
            Accuracy::Function => FUNCTION_ULPS,
            Accuracy::Sum => sum_ulps(computations, op, inner, terms),
            _ => NORMWISE_ULPS,
        };
        Ok(match accuracy {
            Accuracy::Normwise => {
                Bounds::Uniform(error(ulps, sizes.into_iter().fold(0.0, f64::max)))
            }
            Accuracy::Gamma => {
                Bounds::Each(sizes.into_iter().map(|size| error(ulps, size.max(1.0))).collect())
            }
            _ => Bounds::Each(sizes.into_iter().map(|size| error(ulps, size)).collect()),
        })
    };
    scales.leaves().into_iter().map(bounds).collect()
}

/// Whether both back ends round a narrow float only once, at the end.
fn is_computed_in_f32(computations: &[Computation], op: &Op, terms: usize) -> bool {
    match op {
        Op::Scatter { .. } | Op::SelectAndScatter { .. } => false,
        Op::Reduce { reducer, .. } | Op::ReduceWindow { reducer, .. } => {
            let reducer = &computations[reducer.index()];
            is_addition(reducer) || terms > LONGEST_NARROW_FOLD && reducer.gains_from_widening()
        }
        _ => true,
    }
}

fn is_addition(reducer: &Computation) -> bool {
    reducer.len() == 3 && reducer[reducer.root].op == Op::Binary(BinaryOp::Add)
}

/// The error of an accumulation in the type `ty`, in ulps of the sum of its terms' magnitudes.
fn sum_ulps(computations: &[Computation], op: &Op, ty: ElementType, terms: usize) -> f64 {
    let terms = terms.max(1) as f64;
    // The errors of unlike terms mostly cancel. Those of equal terms add up, until their block ends.
    let (random, drift) = (terms.sqrt(), (terms / 5.0).min(BLOCKED_SUM_ULPS));
    2.0 + match op {
        Op::Scatter { .. } => random,
        // A tree of narrow floats, which rounds about twice at each level.
        _ if ty.is_narrow_float() => random.min(2.0 * terms.log2()),
        // Another reducer may be a product, whose error no grouping bounds.
        Op::Reduce { reducer, .. } | Op::ReduceWindow { reducer, .. }
            if !is_addition(&computations[reducer.index()]) =>
        {
            random.max(drift)
        }
        _ => random.min(BLOCKED_SUM_ULPS).max(drift),
    }
}

/// About how many terms a sum has.
fn terms(op: &Op, operands: &[Literal], result: &ArrayLiteral) -> usize {
    let shape = |number: usize| operands[number].leaves()[0].shape();
    match op {
        Op::Dot(dot) => dot.lhs_contracting.iter().map(|&d| shape(0).dims()[d]).product(),
        Op::RaggedDot(ragged) => {
            ragged.dimensions.lhs_contracting.iter().map(|&d| shape(0).dims()[d]).product()
        }
        Op::Convolution(convolution) => {
            shape(1).element_count()
                / shape(1).dims()[convolution.dimensions.kernel_output_feature].max(1)
        }
        Op::ReduceWindow { window, .. } => {
            window.iter().map(|w| w.size).fold(1, usize::saturating_mul)
        }
        Op::Scatter { .. } => shape(operands.len() / 2).element_count(),
        _ => shape(0).element_count() / result.shape().element_count().max(1),
    }
}

/// Floats lose their signs, and complex numbers become real. Indices stay as they are.
fn magnitudes(operand: &Literal) -> Result<Literal> {
    let Some(array) =
        operand.as_array().filter(|array| array.element_type().real_type().is_float())
    else {
        return Ok(operand.clone());
    };
    let mut values: Vec<f64> = numbers(array)?.into_iter().map(f64::abs).collect();
    if array.element_type().is_complex() {
        values.chunks_mut(2).for_each(|parts| parts.copy_from_slice(&[parts[0] + parts[1], 0.0]));
    }
    from_numbers(array, &values).map(Literal::Array)
}

/// The distance between the floats of a type near `x`, at most twice over.
pub(super) fn spacing(ty: ElementType, x: f64) -> f64 {
    let (mantissa_bits, bias) = match NarrowFloat::of(ty) {
        Some(format) => (format.mantissa_bits as i32, format.bias),
        None if ty == ElementType::F32 => (23, 127),
        None => (52, 1023),
    };
    if x.is_finite() { x.abs().max(2f64.powi(1 - bias)) * 2f64.powi(-mantissa_bits) } else { 0.0 }
}

fn converted(array: ArrayLiteral, ty: ElementType) -> Result<ArrayLiteral> {
    let shape = Shape::array(ty, array.dims());
    Ok(evaluate_instruction(&[], &Op::Convert, &shape, vec![array.into()])?.leaves()[0].clone())
}

/// The elements, or their real and imaginary parts.
pub(super) fn numbers(array: &ArrayLiteral) -> Result<Vec<f64>> {
    let ty = array.element_type().real_type();
    let parts = array.clone().reinterpreted(ty, &[array.bytes().len() / ty.byte_size()]);
    Ok(converted(parts, ElementType::F64)?.raw().to_vec())
}

/// An array like `model`, from its [`numbers`].
pub(super) fn from_numbers(model: &ArrayLiteral, values: &[f64]) -> Result<ArrayLiteral> {
    let (ty, values) = (model.element_type(), ArrayLiteral::from_slice(&[values.len()], values)?);
    Ok(converted(values, ty.real_type())?.reinterpreted(ty, model.dims()))
}
