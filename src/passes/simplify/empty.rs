//! Arrays with no elements become constants, and nothing computes from them.

use crate::hlo::{Instruction, InstructionId as Id, Op, Operands};
use crate::literal::ArrayLiteral;
use crate::passes::rewriter::Rewriter;
use crate::shape::{ArrayShape, ElementType, Shape};

fn is_empty(shape: &Shape) -> bool {
    shape.as_array().is_some_and(|array| array.dims().contains(&0))
}

/// The one value of `shape`, if it is an empty array.
pub(super) fn result(r: &mut Rewriter<'_>, shape: &Shape) -> Option<Id> {
    let array = shape.as_array().filter(|_| is_empty(shape))?;
    let literal = ArrayLiteral::zeros(array.element_type(), array.dims()).ok()?;
    Some(r.add(Op::constant(literal), &[], shape.clone()))
}

pub(super) fn simplify(r: &mut Rewriter<'_>, instruction: &Instruction) -> Option<Id> {
    let Instruction { op, operands, shape, .. } = instruction;
    if is_empty(shape) {
        return result(r, shape);
    }
    if !operands.iter().any(|&operand| is_empty(&r[operand].shape)) {
        return None;
    }
    let fill = |r: &mut Rewriter<'_>, values: &[Id]| {
        let spread = |(array, &value): (&ArrayShape, &Id)| r.broadcast(value, array.dims(), &[]);
        let results: Vec<Id> = shape.leaves().zip(values).map(spread).collect();
        r.pack(&results, shape)
    };
    let half = operands.len() / 2;
    Some(match op {
        Op::Reduce { .. } | Op::ReduceWindow { .. } => fill(r, &operands[half..]),
        Op::Pad(_) => fill(r, &operands[1..]),
        Op::DynamicUpdateSlice => operands[0],
        Op::Concatenate { dimension } => {
            let parts: Operands =
                operands.iter().copied().filter(|&part| !is_empty(&r[part].shape)).collect();
            r.concatenate(&parts, *dimension)
        }
        Op::Scatter { .. }
            if is_empty(&r[operands[0]].shape) || is_empty(&r[operands[half + 1]].shape) =>
        {
            r.pack(&operands[..half], shape)
        }
        Op::Scatter { dimensions, combiner } => {
            let mut dimensions = dimensions.clone();
            let rank = r[operands[0]].array().rank();
            dimensions.inserted_window_dims.push(rank);
            dimensions.scatter_dims_to_operand_dims.push(rank);
            let mut new = operands.clone();
            new[..half].iter_mut().for_each(|array| *array = with_unit_dimension(r, *array));
            new[half] = zero_indices(r, operands[half], dimensions.index_vector_dim);
            let shapes: Vec<Shape> = new[..half].iter().map(|&id| r[id].shape.clone()).collect();
            let wider = if half == 1 { shapes[0].clone() } else { Shape::tuple(shapes) };
            let scatter = r.add(Op::Scatter { dimensions, combiner: *combiner }, &new, wider);
            let mut results = r.results(scatter);
            results.iter_mut().for_each(|array| *array = r.reshape(*array, &r.dims(operands[0])));
            r.pack(&results, shape)
        }
        Op::Gather(gather) if !is_empty(&r[operands[0]].shape) => {
            let mut gather = gather.clone();
            let rank = gather.slice_sizes.len();
            gather.collapsed_slice_dims.push(rank);
            gather.start_index_map.push(rank);
            gather.slice_sizes.push(1);
            let array = with_unit_dimension(r, operands[0]);
            let indices = zero_indices(r, operands[1], gather.index_vector_dim);
            r.add(Op::Gather(gather), &[array, indices], shape.clone())
        }
        Op::Gather(_)
        | Op::Dot(_)
        | Op::Convolution(_)
        | Op::Fft { .. }
        | Op::Sort { .. }
        | Op::TopK { .. } => {
            let zeros: Vec<Id> =
                shape.leaves().map(|array| r.scalar(array.element_type(), 0.0)).collect();
            fill(r, &zeros)
        }
        _ => return None,
    })
}

fn with_unit_dimension(r: &mut Rewriter<'_>, array: Id) -> Id {
    let mut dims = r.dims(array);
    dims.push(1);
    r.reshape(array, &dims)
}

/// Index vectors of no components become vectors of one zero, which indexes a new unit dimension.
fn zero_indices(r: &mut Rewriter<'_>, indices: Id, index_vector_dim: usize) -> Id {
    let mut dims = r.dims(indices);
    dims[index_vector_dim] = 1;
    r.full(ElementType::S32, &dims, 0.0)
}
