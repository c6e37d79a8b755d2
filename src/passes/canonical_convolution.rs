//! Puts convolutions in the form that their routine takes.
//!
//! The routine reads any dimension order, so transposes and a reversal of the kernel are folded
//! in. It avoids padding by treating each edge apart, which reads the kernel again for each; where
//! that costs more than a copy of the input, the input is padded first. The convolution then records
//! those margins, so that an infinite or NaN weight does not meet their zeros.

use super::PassOptions;
use super::canonical_dot::{narrowest_operands, rewrite_products, sum_type};
use super::rewriter::Rewriter;
use crate::error::Result;
use crate::hlo::{Convolution, HloModule, Instruction, InstructionId as Id, Op, PadDimension};
use crate::shape::{ArrayShape, Dims, Shape};

/// With more edge regions than this, each is too thin to run well.
const MAX_REGIONS: usize = 32;

pub(super) fn run(module: &mut HloModule, _: &PassOptions<'_>) -> Result<bool> {
    let is_convolution = |instruction: &Instruction| matches!(instruction.op, Op::Convolution(_));
    rewrite_products(module, is_convolution, canonicalize, fold_result_transpose)
}

fn canonicalize(r: &mut Rewriter<'_>, instruction: &Instruction) -> Option<Id> {
    let Op::Convolution(old) = &instruction.op else { return None };
    let (result, mut convolution) = (instruction.array(), old.clone());
    let mut operands = [instruction.operands[0], instruction.operands[1]];
    let sum =
        sum_type([r.element_type(operands[0]), r.element_type(operands[1]), result.element_type()]);

    // A float saturates as it becomes an integer, so it must not go straight to the wider sum.
    operands = operands.map(|operand| match r.element_type(operand).is_float() {
        true if sum.is_integer() => r.convert(operand, result.element_type()),
        _ => operand,
    });
    fold_reorderings(r, &mut operands, &mut convolution);
    // Groups are often so small that nothing is packed, and so nothing could be widened.
    operands = match convolution.feature_group_count * convolution.batch_group_count {
        1 => narrowest_operands(r, operands, sum),
        _ => operands.map(|operand| r.convert(operand, sum)),
    };
    operands[0] = pad_if_cheaper(r, operands, &mut convolution, result);

    if operands[..] == instruction.operands[..] && sum == result.element_type() {
        return None;
    }
    let sums = r.add(Op::Convolution(convolution), &operands, Shape::array(sum, result.dims()));
    Some(r.convert(sums, result.element_type()))
}

fn renumber(first: &mut usize, second: &mut usize, spatial: &mut Dims, new_numbers: &[usize]) {
    spatial.iter_mut().chain([first, second]).for_each(|number| *number = new_numbers[*number]);
}

fn fold_reorderings(
    r: &Rewriter<'_>,
    [input, kernel]: &mut [Id; 2],
    convolution: &mut Convolution,
) {
    let Convolution { window, dimensions: numbers, .. } = convolution;
    if let Op::Transpose { permutation } = &r[*input].op {
        renumber(
            &mut numbers.input_batch,
            &mut numbers.input_feature,
            &mut numbers.input_spatial,
            permutation,
        );
        *input = r[*input].operands[0];
    }
    loop {
        let spatial = &mut numbers.kernel_spatial;
        match &r[*kernel].op {
            Op::Transpose { permutation } => {
                renumber(
                    &mut numbers.kernel_input_feature,
                    &mut numbers.kernel_output_feature,
                    spatial,
                    permutation,
                );
            }
            Op::Reverse { dimensions }
                if dimensions.iter().all(|number| spatial.contains(number)) =>
            {
                for (window, number) in window.iter_mut().zip(spatial) {
                    window.reversed ^= dimensions.contains(number);
                }
            }
            _ => return,
        }
        *kernel = r[*kernel].operands[0];
    }
}

fn fold_result_transpose(
    r: &mut Rewriter<'_>,
    instruction: &Instruction,
    permutation: &[usize],
) -> Option<Id> {
    let Op::Convolution(convolution) = &instruction.op else { return None };
    let (old, mut convolution) = (instruction.array(), convolution.clone());
    // Another last dimension would be stored element by element, which a transpose does better.
    if permutation.last() != Some(&(old.rank() - 1)) {
        return None;
    }
    let (mut new_numbers, mut dims) = (Dims::from_slice(permutation), Dims::new());
    for (new, &number) in permutation.iter().enumerate() {
        new_numbers[number] = new;
        dims.push(old.dims()[number]);
    }
    let numbers = &mut convolution.dimensions;
    renumber(
        &mut numbers.output_batch,
        &mut numbers.output_feature,
        &mut numbers.output_spatial,
        &new_numbers,
    );
    Some(r.add(
        Op::Convolution(convolution),
        &instruction.operands,
        Shape::array(old.element_type(), &dims),
    ))
}

/// Returns the input, with the window's padding moved into it if that is the faster way.
fn pad_if_cheaper(
    r: &mut Rewriter<'_>,
    [input, kernel]: [Id; 2],
    convolution: &mut Convolution,
    result: &ArrayShape,
) -> Id {
    let (mut dims, mut window) = (r.dims(input), convolution.window.clone());
    let mut padding = vec![PadDimension::default(); dims.len()];
    let (mut regions, mut margins) = (1usize, Vec::new());
    for (window, &number) in window.iter_mut().zip(&convolution.dimensions.input_spatial) {
        let mut edges = 0usize;
        let [low, high] = [&mut window.padding_low, &mut window.padding_high].map(|edge| {
            let width = usize::try_from(*edge).unwrap_or(0);
            edges = edges.saturating_add(width.div_ceil(window.stride).min(window.size));
            // Whole elements that overshoot are cut back by negative padding.
            let elements = width.div_ceil(window.base_dilation);
            *edge = (i128::from(*edge) - elements as i128 * window.base_dilation as i128) as i64;
            elements
        });
        regions = regions.saturating_mul(edges.saturating_add(1));
        margins.push([low, high]);
        padding[number] = PadDimension { low: low as i64, high: high as i64, interior: 0 };
        dims[number] = dims[number].saturating_add(low).saturating_add(high);
    }

    let padded = dims.iter().copied().fold(1, usize::saturating_mul);
    let [inputs, weights] = [input, kernel].map(|operand| r[operand].array().element_count());
    let is_affordable = inputs > 0 && padded <= 8 * (inputs + weights + result.element_count());
    // Regions would cut the rows along which the result is stored by vectors.
    let last_long = result.dims().iter().rposition(|&size| size > 1);
    let rows_are_spatial =
        last_long.is_some_and(|last| convolution.dimensions.output_spatial.contains(&last));
    let is_faster =
        regions > MAX_REGIONS || rows_are_spatial || padded <= 4 * weights + 1024 * regions;
    if !(is_affordable && is_faster) || regions == 1 {
        return input;
    }
    (convolution.window, convolution.margins) = (window, margins);
    let zero = r.scalar(r.element_type(input), 0.0);
    r.pad(input, zero, padding)
}
