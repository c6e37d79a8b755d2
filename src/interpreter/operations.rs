//! Sends each operation on arrays to its definition.

use super::evaluator::Evaluator;
use super::function::Function;
use super::{
    batch_norm, dynamic, elementwise, fft, gather, linalg, movement, packed, products, ragged_dot,
    random, reduce, reshaped, sort,
};
use crate::error::{Error, Result};
use crate::hlo::Op;
use crate::literal::{ArrayLiteral, Literal};
use crate::shape::Shape;

// Its large frame stays out of the recursion through calls and loops.
#[inline(never)]
pub(super) fn evaluate(
    evaluator: &mut Evaluator,
    op: &Op,
    shape: &Shape,
    mut operands: Vec<ArrayLiteral>,
) -> Result<Literal> {
    let environment = evaluator.environment;
    let workers = environment.workers;
    let function = |id| Function::new(environment, id);
    let results = match op {
        Op::Scatter { dimensions, combiner } => {
            gather::scatter(operands, dimensions, function(*combiner))?
        }
        Op::Reduce { dimensions, reducer } => {
            reduce::reduce(operands, dimensions, function(*reducer))?
        }
        Op::ReduceWindow { window, reducer } => {
            reduce::reduce_window(operands, window, function(*reducer))?
        }
        Op::SelectAndScatter { window, select, scatter } => {
            let (select, scatter) = (function(*select), function(*scatter));
            vec![reduce::select_and_scatter(&operands, window, select, scatter)?]
        }
        Op::Map { computation } => vec![function(*computation).map(&operands)?],
        Op::Sort { dimension, comparator, .. } => {
            sort::sort(&operands, *dimension, function(*comparator))?
        }
        Op::TopK { k, largest } => sort::top_k(&operands[0], *k, *largest, workers)?,
        Op::BatchNormInference(norm) => vec![batch_norm::inference(&operands, norm)?],
        Op::BatchNormTraining(norm) => batch_norm::training(&operands, norm)?,
        Op::BatchNormGrad(norm) => batch_norm::gradient(&operands, norm)?,
        Op::RngBitGenerator(algorithm) => {
            let bits = shape.leaves().nth(1).expect("the verifier demands a state and bits");
            random::generate_bits(&operands[0], *algorithm, bits, workers)?
        }
        Op::Reshape => {
            return Ok(reshaped(operands.swap_remove(0), shape.expect_array().dims()).into());
        }
        _ => return evaluate_array(evaluator, op, shape, operands).map(Literal::Array),
    };
    Ok(packed(shape, results))
}

/// The operations that give one array and call no computation.
fn evaluate_array(
    evaluator: &mut Evaluator,
    op: &Op,
    shape: &Shape,
    mut operands: Vec<ArrayLiteral>,
) -> Result<ArrayLiteral> {
    let workers = evaluator.environment.workers;
    let shape = shape.expect_array();
    let ty = shape.element_type();
    match op {
        Op::BitcastConvert => movement::bitcast_convert(operands.swap_remove(0), ty, shape.dims()),
        _ if op.is_elementwise() => {
            elementwise::evaluate(op, ty, operands, &mut evaluator.scratch, workers)
        }
        Op::Iota { dimension } => movement::iota(ty, shape.dims(), *dimension),
        Op::Broadcast { dimensions } => movement::broadcast(&operands[0], shape.dims(), dimensions),
        // Only a folded constant comes this way, and it is row-major.
        Op::Bitcast => movement::bitcast(&operands[0], operands[0].shape(), shape),
        Op::Transpose { permutation } => movement::transpose(&operands[0], permutation),
        Op::Reverse { dimensions } => movement::reverse(&operands[0], dimensions),
        Op::Slice(ranges) => movement::slice(&operands[0], ranges),
        Op::Pad(padding) => movement::pad(&operands[0], &operands[1], padding),
        Op::Concatenate { dimension } => movement::concatenate(&operands, *dimension),
        Op::DynamicSlice => movement::dynamic_slice(&operands[0], &operands[1..], shape.dims()),
        Op::DynamicUpdateSlice => {
            let array = operands.remove(0);
            movement::dynamic_update_slice(array, &operands[0], &operands[1..])
        }
        Op::Gather(gather) => gather::gather(&operands[0], &operands[1], gather, workers),
        Op::Dot(dimensions) => products::dot(&operands[0], &operands[1], dimensions, ty, workers),
        Op::RaggedDot(ragged) => ragged_dot::evaluate(&operands, ragged, shape, workers),
        Op::Convolution(convolution) => {
            products::convolve(&operands[0], &operands[1], convolution, ty, workers)
        }
        Op::Fft { fft_type, lengths } => fft::fft(&operands[0], *fft_type, lengths, ty, workers),
        Op::Cholesky { lower } => linalg::cholesky(&operands[0], *lower, workers),
        Op::TriangularSolve(options) => {
            linalg::triangular_solve(&operands[0], &operands[1], options, workers)
        }
        Op::GetDimensionSize { dimension } => {
            Ok(ArrayLiteral::scalar(operands[0].dims()[*dimension] as i32))
        }
        Op::SetDimensionSize { dimension } => {
            let mut dims = operands[0].dims().to_vec();
            dims[*dimension] = dynamic::live_size(&operands[1], shape.dims()[*dimension]);
            dynamic::resized(&operands[0], &dims)
        }
        Op::DynamicReshape => {
            dynamic::refilled(&operands[0], &dynamic::live_sizes(&operands[1..], shape.dims()))
        }
        _ => Err(Error::internal(format!("{} is not an operation on arrays", op.opcode()))),
    }
}
