//! Operations that combine elements, on bounded arrays: the padding is given a value that has no
//! effect. As in XLA, a reduction's initial value is taken to be one.

use super::bounded::{Bounded, Size, clamp_size, common_sizes, is_live, least};
use super::convolution::past_live_end;
use super::movement::{dilate, divide_rounding_up};
use crate::hlo::BinaryOp::{Add, And, Or};
use crate::hlo::{
    ComputationId, Convolution, DotDimensions, Instruction, InstructionId as Id, Op, UnaryOp,
    WindowDimension,
};
use crate::passes::expand_select_and_scatter;
use crate::passes::rewriter::Rewriter;
use crate::shape::{ElementType, Shape, other_dimensions};

pub(super) fn convert(
    r: &mut Rewriter<'_>,
    instruction: &Instruction,
    mut arrays: Vec<Bounded>,
) -> Vec<Bounded> {
    let rank = arrays[0].sizes.len();
    let bounds = instruction.shape.leaves().next().map_or(&[][..], |array| array.dims());
    let sizes = match &instruction.op {
        Op::Reduce { dimensions, .. } => {
            let sizes = fill_with_initial(r, &mut arrays, |at| dimensions.contains(&at));
            other_dimensions(rank, dimensions).iter().map(|&at| sizes[at]).collect()
        }
        Op::ReduceWindow { window, .. } => {
            let sizes = fill_with_initial(r, &mut arrays, |at| is_windowed(&window[at]));
            (0..rank).map(|at| placements(r, sizes[at], &window[at], bounds[at])).collect()
        }
        Op::SelectAndScatter { window, .. } => {
            return vec![select_and_scatter(r, &instruction.op, window, &arrays)];
        }
        Op::Dot(numbers) => dot(r, numbers, &mut arrays),
        Op::Convolution(convolution) => {
            let input = arrays[0].clone();
            let sizes = convolve(r, convolution, &mut arrays, bounds);
            let operands = [arrays[0].data, arrays[1].data];
            if let Some(data) = past_live_end(r, instruction, convolution, &input, operands) {
                return vec![Bounded { data, sizes }];
            }
            sizes
        }
        Op::Sort { dimension, comparator, .. } => {
            let sizes = common_sizes(r, &arrays, rank);
            if let Some(size) = sizes[*dimension] {
                let sorted = sort(r, &arrays, *dimension, size, *comparator);
                return sorted
                    .into_iter()
                    .map(|data| Bounded { data, sizes: sizes.clone() })
                    .collect();
            }
            sizes
        }
        Op::TopK { k, largest } => {
            let mut sizes = arrays[0].sizes.clone();
            let last = extreme(r, r.element_type(arrays[0].data), !largest);
            arrays[0] = arrays[0].fill(r, last, |at| at == rank - 1);
            sizes[rank - 1] = sizes[rank - 1].map(|size| clamp_size(r, size, *k));
            sizes
        }
        op => {
            let batch = match op {
                Op::Fft { lengths, .. } => rank - lengths.len(),
                Op::Cholesky { .. } | Op::TriangularSolve(_) => rank - 2,
                _ => 0,
            };
            arrays.iter_mut().for_each(|array| *array = array.extend(r, |at| at >= batch));
            common_sizes(r, &arrays, rank)
        }
    };
    Bounded::results(r, instruction, &arrays, &sizes)
}

fn is_windowed(along: &WindowDimension) -> bool {
    *along != WindowDimension::of_size(1)
}

/// Fills the first half of `operands` with the second half, and gives the sizes that they had.
fn fill_with_initial(
    r: &mut Rewriter<'_>,
    operands: &mut [Bounded],
    is_chosen: impl Fn(usize) -> bool,
) -> Vec<Size> {
    let (arrays, initial) = operands.split_at_mut(operands.len() / 2);
    let sizes = common_sizes(r, arrays, arrays[0].sizes.len());
    for (array, initial) in arrays.iter_mut().zip(initial) {
        *array =
            Bounded { data: array.data, sizes: sizes.clone() }.fill(r, initial.data, &is_chosen);
    }
    sizes
}

/// The number of places that a window has along a dimension.
fn placements(r: &mut Rewriter<'_>, size: Size, along: &WindowDimension, bound: usize) -> Size {
    let extent = dilate(r, size?, along.base_dilation);
    let reach = ((along.size - 1) * along.window_dilation) as f64;
    let starts =
        r.binary_with(Add, extent, along.padding_low as f64 + along.padding_high as f64 - reach);
    let count = divide_rounding_up(r, starts, along.stride);
    Some(clamp_size(r, count, bound))
}

/// The greatest or the least value of a type, in the total order.
fn extreme(r: &mut Rewriter<'_>, ty: ElementType, is_greatest: bool) -> Id {
    match ty {
        ElementType::Pred => r.scalar(ty, f64::from(u8::from(is_greatest))),
        ElementType::F16 | ElementType::Bf16 | ElementType::F32 | ElementType::F64 => {
            r.scalar_bits(ty, u64::MAX >> (64 - ty.bits() + u32::from(is_greatest)))
        }
        _ => r.scalar(ty, if is_greatest { f64::INFINITY } else { f64::NEG_INFINITY }),
    }
}

/// No padding value loses under every selection, so this one is expanded at once, with a mask.
fn select_and_scatter(
    r: &mut Rewriter<'_>,
    op: &Op,
    window: &[WindowDimension],
    arrays: &[Bounded],
) -> Bounded {
    let (operand, initial) = (&arrays[0], arrays[2].data);
    let (sizes, counts) = (operand.sizes.clone(), r.dims(arrays[1].data));
    let live_windows = |at: usize| placements(r, sizes[at], &window[at], counts[at]);
    let source =
        Bounded { data: arrays[1].data, sizes: (0..sizes.len()).map(live_windows).collect() };
    let source = source.fill(r, initial, |at| is_windowed(&window[at]));

    let yes = r.scalar(ElementType::Pred, 1.0);
    let all = Bounded { data: r.broadcast(yes, &r.dims(operand.data), &[]), sizes: sizes.clone() };
    let liveness = all.extend(r, |at| is_windowed(&window[at])).data;
    let data = expand_select_and_scatter::expand(
        r,
        op,
        &[operand.data, source.data, initial],
        Some(liveness),
    );
    Bounded { data: data.expect("the operation is a select-and-scatter"), sizes }
}

fn dot(r: &mut Rewriter<'_>, numbers: &DotDimensions, operands: &mut [Bounded]) -> Vec<Size> {
    let batch = numbers.lhs_batch.iter().zip(&numbers.rhs_batch);
    let mut sizes: Vec<Size> =
        batch.map(|(&a, &b)| least(r, [operands[0].sizes[a], operands[1].sizes[b]])).collect();
    for (&a, &b) in numbers.lhs_contracting.iter().zip(&numbers.rhs_contracting) {
        let depth = least(r, [operands[0].sizes[a], operands[1].sizes[b]]);
        (operands[0].sizes[a], operands[1].sizes[b]) = (depth, depth);
    }
    let sides = [
        (&numbers.lhs_batch, &numbers.lhs_contracting),
        (&numbers.rhs_batch, &numbers.rhs_contracting),
    ];
    for (operand, (batch, contracting)) in operands.iter_mut().zip(sides) {
        let free = other_dimensions(operand.sizes.len(), &[&batch[..], contracting].concat());
        sizes.extend(free.iter().map(|&at| operand.sizes[at]));
        *operand = operand.extend(r, |at| contracting.contains(&at));
    }
    sizes
}

fn convolve(
    r: &mut Rewriter<'_>,
    convolution: &Convolution,
    operands: &mut [Bounded],
    bounds: &[usize],
) -> Vec<Size> {
    let (numbers, input) = (&convolution.dimensions, operands[0].clone());
    operands[0] =
        input.extend(r, |at| at != numbers.input_batch || convolution.batch_group_count > 1);
    operands[1] = operands[1].extend(r, |_| true);
    let mut sizes = vec![None; bounds.len()];
    sizes[numbers.output_batch] = operands[0].sizes[numbers.input_batch];
    for (place, along) in convolution.window.iter().enumerate() {
        let at = numbers.output_spatial[place];
        sizes[at] = placements(r, input.sizes[numbers.input_spatial[place]], along, bounds[at]);
    }
    sizes
}

/// Sorts with one more key, which puts the padding last.
fn sort(
    r: &mut Rewriter<'_>,
    arrays: &[Bounded],
    dimension: usize,
    size: Id,
    comparator: ComputationId,
) -> Vec<Id> {
    let mut operands: Vec<Id> = arrays.iter().map(|array| array.data).collect();
    operands.push(is_live(r, &r.dims(operands[0]), dimension, size));
    let pair = |&array: &Id| std::iter::repeat_n(Shape::scalar(r.element_type(array)), 2);
    let parameters: Vec<Shape> = operands.iter().flat_map(pair).collect();
    let comparator = r.computation("live_first", &parameters, |r, parameters| {
        let (elements, liveness) = parameters.split_at(parameters.len() - 2);
        let (is_less, precedes_padding) =
            (r.map(comparator, elements), r.unary(UnaryOp::Not, liveness[1]));
        let goes_first = r.binary(Or, is_less, precedes_padding);
        r.binary(And, liveness[0], goes_first)
    });
    let shape = Shape::tuple(operands.iter().map(|&operand| r[operand].shape.clone()));
    let sorted = r.add(Op::Sort { dimension, is_stable: true, comparator }, &operands, shape);
    (0..arrays.len()).map(|index| r.element(sorted, index)).collect()
}
