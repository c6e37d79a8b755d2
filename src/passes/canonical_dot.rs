//! Puts large dots in the form that the matrix routine takes.
//!
//! The routine reads any strides and widens while it packs, so transposes and widening conversions
//! around a dot are folded into it. Types that it lacks are converted to ones that it has.

use hlojit_runtime::Scalar;

use super::PassOptions;
use super::constructors::pick;
use super::rewriter::{Rewriter, rewrite_computation};
use crate::context::Thresholds;
use crate::error::Result;
use crate::hlo::{Computation, DotDimensions, HloModule, Instruction, InstructionId as Id, Op};
use crate::shape::{ArrayShape, Dims, ElementType, other_dimensions};

pub(super) fn run(module: &mut HloModule, options: &PassOptions<'_>) -> Result<bool> {
    let thresholds = &options.machine.thresholds;
    let is_dot = |instruction: &Instruction| matches!(instruction.op, Op::Dot(_));
    rewrite_products(
        module,
        is_dot,
        |r, dot| canonicalize(r, dot, thresholds),
        |r, dot, permutation| fold_result_transpose(r, dot, permutation, thresholds),
    )
}

/// Whether the routine, rather than a generated kernel, computes `instruction`.
pub(crate) fn is_library_dot(
    computation: &Computation,
    instruction: &Instruction,
    thresholds: &Thresholds,
) -> bool {
    let Op::Dot(numbers) = &instruction.op else { return false };
    let operands = [0, 1].map(|index| computation[instruction.operands[index]].array());
    routine_sums_in(operands.map(ArrayShape::element_type), instruction.array().element_type())
        && suits_routine(numbers, operands, thresholds)
}

/// The runtime's name for an element type that its products take.
pub(crate) fn routine_scalar(ty: ElementType) -> Option<Scalar> {
    Some(match ty {
        ElementType::S4 => Scalar::S4,
        ElementType::U4 => Scalar::U4,
        ElementType::F8E4M3Fn => Scalar::F8E4M3Fn,
        ElementType::F8E5M2 => Scalar::F8E5M2,
        ElementType::S8 => Scalar::S8,
        ElementType::U8 => Scalar::U8,
        ElementType::S32 | ElementType::U32 => Scalar::S32,
        ElementType::S64 | ElementType::U64 => Scalar::S64,
        ElementType::Bf16 => Scalar::BF16,
        ElementType::F16 => Scalar::F16,
        ElementType::F32 => Scalar::F32,
        ElementType::F64 => Scalar::F64,
        ElementType::C64 => Scalar::C64,
        ElementType::C128 => Scalar::C128,
        _ => return None,
    })
}

fn suits_routine(
    numbers: &DotDimensions,
    operands: [&ArrayShape; 2],
    thresholds: &Thresholds,
) -> bool {
    let is_by_rows = side_of_few_vectors(numbers, operands, thresholds) == Some(1)
        && numbers.rhs_contracting[0] + 1 == operands[1].rank();
    let has_rows_for_lanes = operands[1].rank().checked_sub(1).is_some_and(|last| {
        !numbers.rhs_contracting.contains(&last) && !numbers.rhs_batch.contains(&last)
    });
    is_large(numbers, operands, thresholds)
        && !is_by_rows
        && !(has_rows_for_lanes && suits_kernel_by_rows(numbers, operands, thresholds))
}

/// Whether a kernel would beat the routine, if the right operand's own dimension were its last.
pub(super) fn suits_kernel_by_rows(
    numbers: &DotDimensions,
    [lhs, rhs]: [&ArrayShape; 2],
    thresholds: &Thresholds,
) -> bool {
    let shared = numbers.rhs_contracting.iter().chain(&numbers.rhs_batch);
    let columns = rhs.element_count() / shared.map(|&d| rhs.dims()[d]).product::<usize>().max(1);
    let is_native = |operand: &ArrayShape| {
        matches!(operand.element_type(), ElementType::F32 | ElementType::F64)
    };
    is_native(lhs)
        && is_native(rhs)
        && columns >= thresholds.vector_elements
        && lhs.element_count().saturating_mul(columns) < thresholds.row_product_work
}

/// The operand that is a few vectors, if the other is a matrix whose long rows they multiply.
fn side_of_few_vectors(
    numbers: &DotDimensions,
    operands: [&ArrayShape; 2],
    thresholds: &Thresholds,
) -> Option<usize> {
    let (&[left], &[right]) = (&numbers.lhs_contracting[..], &numbers.rhs_contracting[..]) else {
        return None;
    };
    let terms = operands[0].dims()[left];
    let is_thin = |&side: &usize| {
        let (vectors, matrix) = (operands[side], operands[1 - side]);
        // A kernel widens the matrix again for each vector, which is costly from a float of 8 bits.
        let is_costly = matrix.element_type().is_float() && matrix.element_type().bits() <= 8;
        let most = if is_costly { 1 } else { thresholds.few_vectors };
        vectors.element_count() <= most * terms
            && matrix.element_count() > thresholds.few_vectors * terms
            && [right, left][side] + 1 == matrix.rank()
    };
    let is_real = operands.iter().any(|operand| operand.element_type().is_float())
        && !operands.iter().any(|operand| operand.element_type().is_complex());
    (0..2)
        .find(is_thin)
        .filter(|_| is_real && terms >= thresholds.long_row && numbers.lhs_batch.is_empty())
}

/// Multiplies each row of the matrix by every vector before the next row, in a generated kernel.
fn multiply_by_rows(
    r: &mut Rewriter<'_>,
    numbers: &DotDimensions,
    operands: [Id; 2],
    side: usize,
    sum: ElementType,
) -> Id {
    let (vectors, matrix) = (operands[side], operands[1 - side]);
    let summed = [&numbers.lhs_contracting, &numbers.rhs_contracting][side];
    let mut order = other_dimensions(r[vectors].array().rank(), summed);
    let (own, rows) = (order.len(), r[matrix].array().rank() - 1);
    order.extend_from_slice(summed);
    let vectors = r.transpose(vectors, &order);
    let [lhs_contracting, rhs_contracting] = [rows, own].map(|last| Dims::from_elem(last, 1));
    let by_rows = DotDimensions { lhs_contracting, rhs_contracting, ..numbers.clone() };
    let product = r.dot(matrix, vectors, by_rows, sum);
    let vectors_first: Dims = (rows..rows + own).chain(0..rows).collect();
    if side == 0 { r.transpose(product, &vectors_first) } else { product }
}

pub(super) fn is_large(
    numbers: &DotDimensions,
    [lhs, rhs]: [&ArrayShape; 2],
    thresholds: &Thresholds,
) -> bool {
    let size =
        |dimensions: &[usize]| dimensions.iter().map(|&index| lhs.dims()[index]).product::<usize>();
    let (batch, terms) = (size(&numbers.lhs_batch), size(&numbers.lhs_contracting));
    if batch == 0 || terms < 4 {
        return false;
    }
    let [rows, columns] = [lhs, rhs].map(|operand| operand.element_count() / (batch * terms));
    let work = (rows * terms).saturating_mul(columns);
    // A tiny matrix leaves most of the routine's tile idle, unless its rows are whole vectors.
    let parts = if rhs.element_type().is_complex() { 2 } else { 1 };
    let is_tiny = batch == 1
        && parts * terms * rows.min(columns) <= thresholds.tiny_matrix
        && (columns > rows
            || !(columns * rhs.element_type().byte_size())
                .is_multiple_of(4 * thresholds.vector_elements));
    rows.min(columns) >= 2
        && rows.max(columns) >= 4
        && !is_tiny
        && work >= thresholds.routine_matrix_work
        && work.saturating_mul(batch) >= thresholds.routine_work
}

/// Offers each product to `canonicalize`, and each transpose that is a product's only user to
/// `fold_transpose`, with the product as it has been rewritten.
pub(super) fn rewrite_products(
    module: &mut HloModule,
    is_product: impl Fn(&Instruction) -> bool,
    canonicalize: impl Fn(&mut Rewriter<'_>, &Instruction) -> Option<Id>,
    fold_transpose: impl Fn(&mut Rewriter<'_>, &Instruction, &[usize]) -> Option<Id>,
) -> Result<bool> {
    let mut changed = false;
    for id in module.post_order() {
        let computation = &module[id];
        if !computation.instructions.iter().any(&is_product) {
            continue;
        }
        let uses = computation.use_counts();
        let is_only_user = |user: &Instruction| {
            user.operands.first().is_some_and(|first| uses[first.index()] == 1)
        };
        let mut only_users =
            computation.instructions.iter().map(is_only_user).collect::<Vec<_>>().into_iter();
        changed |= rewrite_computation(module, id, |r, instruction| {
            let is_only_user = only_users.next() == Some(true);
            Ok(match &instruction.op {
                Op::Transpose { permutation }
                    if is_only_user && is_product(&r[instruction.operands[0]]) =>
                {
                    let product = r[instruction.operands[0]].clone();
                    fold_transpose(r, &product, permutation)
                }
                _ if is_product(instruction) => canonicalize(r, instruction),
                _ => None,
            })
        })?;
    }
    Ok(changed)
}

/// The type in which the routines sum a product whose operands and result have these types.
pub(super) fn sum_type(types: [ElementType; 3]) -> ElementType {
    let result = types[2];
    let is_inexact = |ty: ElementType| ty.is_float() || ty.is_complex();
    let is_wide =
        types.iter().any(|&ty| is_inexact(ty) == is_inexact(result) && ty.real_type().bits() == 64);
    if is_inexact(result) {
        let real = if is_wide { ElementType::F64 } else { ElementType::F32 };
        return real.complex_type().filter(|_| result.is_complex()).unwrap_or(real);
    }
    match (is_wide, result.is_signed_integer()) {
        (true, true) => ElementType::S64,
        (true, false) => ElementType::U64,
        (false, true) => ElementType::S32,
        (false, false) => ElementType::U32,
    }
}

/// Whether the routines take operands of these types as they are, for a sum in `sum`.
fn routine_sums_in(operands: [ElementType; 2], sum: ElementType) -> bool {
    match [operands[0], operands[1], sum].map(routine_scalar) {
        [Some(lhs), Some(rhs), sum @ Some(_)] => Scalar::sum_of([lhs, rhs]) == sum,
        _ => false,
    }
}

/// Gives operands types that the routines sum in `sum`, as narrow as they can be.
pub(super) fn narrowest_operands(
    r: &mut Rewriter<'_>,
    operands: [Id; 2],
    sum: ElementType,
) -> [Id; 2] {
    let narrow = operands.map(|operand| match r[operand].op {
        Op::Convert if r.element_type(operand) == sum => r[operand].operands[0],
        _ => operand,
    });
    let mut types = [sum; 2];
    for side in [1, 0] {
        let mut narrower = types;
        narrower[side] = r.element_type(narrow[side]);
        if narrower[side].bits() < sum.bits() && routine_sums_in(narrower, sum) {
            types = narrower;
        }
    }
    [0, 1]
        .map(|side| if types[side] == sum { r.convert(operands[side], sum) } else { narrow[side] })
}

fn canonicalize(r: &mut Rewriter<'_>, dot: &Instruction, thresholds: &Thresholds) -> Option<Id> {
    let Op::Dot(old_numbers) = &dot.op else { return None };
    let old_operands = [dot.operands[0], dot.operands[1]];
    if !is_large(old_numbers, old_operands.map(|operand| r[operand].array()), thresholds) {
        return without_large_transposes(r, dot, old_numbers, thresholds);
    }
    let result = dot.array().element_type();
    let sum = sum_type([r.element_type(old_operands[0]), r.element_type(old_operands[1]), result]);
    let (mut numbers, mut operands) = (DotDimensions::clone(old_numbers), old_operands);
    // A conversion may come before or after a transpose.
    for _ in 0..2 {
        let DotDimensions { lhs_batch, lhs_contracting, rhs_batch, rhs_contracting } = &mut numbers;
        operands[0] = fold_operand_transpose(r, operands[0], lhs_batch, lhs_contracting);
        operands[1] = fold_operand_transpose(r, operands[1], rhs_batch, rhs_contracting);
        operands = narrowest_operands(r, operands, sum);
    }
    let dot =
        match side_of_few_vectors(&numbers, operands.map(|operand| r[operand].array()), thresholds)
        {
            Some(side) => multiply_by_rows(r, &numbers, operands, side, sum),
            None if operands == old_operands && sum == result => return None,
            None => r.dot(operands[0], operands[1], numbers, sum),
        };
    Some(r.convert(dot, result))
}

/// Shows a kernel's product how a large matrix lies in memory, which decides how it is divided.
fn without_large_transposes(
    r: &mut Rewriter<'_>,
    dot: &Instruction,
    numbers: &DotDimensions,
    thresholds: &Thresholds,
) -> Option<Id> {
    let (mut numbers, mut operands) = (numbers.clone(), dot.operands.clone());
    let DotDimensions { lhs_batch, lhs_contracting, rhs_batch, rhs_contracting } = &mut numbers;
    for (operand, (batch, summed)) in
        operands.iter_mut().zip([(lhs_batch, lhs_contracting), (rhs_batch, rhs_contracting)])
    {
        if r[*operand].array().byte_size() > thresholds.transposed_weight_bytes {
            *operand = fold_operand_transpose(r, *operand, batch, summed);
        }
    }
    (operands != dot.operands)
        .then(|| r.dot(operands[0], operands[1], numbers, dot.array().element_type()))
}

/// Looks through a transpose that keeps the order of the dimensions that reach the result.
fn fold_operand_transpose(
    r: &Rewriter<'_>,
    operand: Id,
    batch: &mut Dims,
    contracting: &mut Dims,
) -> Id {
    let Op::Transpose { permutation } = &r[operand].op else { return operand };
    let free = other_dimensions(permutation.len(), &[&batch[..], contracting].concat());
    if !pick(permutation, &free).is_sorted() {
        return operand;
    }
    (*batch, *contracting) = (pick(permutation, batch), pick(permutation, contracting));
    r[operand].operands[0]
}

/// Absorbs a transpose that reorders the batch dimensions, or swaps the two operands' own.
fn fold_result_transpose(
    r: &mut Rewriter<'_>,
    dot: &Instruction,
    permutation: &[usize],
    thresholds: &Thresholds,
) -> Option<Id> {
    let Op::Dot(numbers) = &dot.op else { return None };
    let [lhs, rhs] = [dot.operands[0], dot.operands[1]];
    let (batch, free) = permutation.split_at(numbers.lhs_batch.len());
    let rhs_start = r[lhs].array().rank() - numbers.lhs_contracting.len();
    let is_kept = free.iter().copied().eq(batch.len()..permutation.len());
    let is_swapped =
        free.iter().copied().eq((rhs_start..permutation.len()).chain(batch.len()..rhs_start));
    if !(is_kept || is_swapped)
        || !suits_routine(numbers, [r[lhs].array(), r[rhs].array()], thresholds)
    {
        return None;
    }
    let mut sides = [
        (lhs, pick(&numbers.lhs_batch, batch), numbers.lhs_contracting.clone()),
        (rhs, pick(&numbers.rhs_batch, batch), numbers.rhs_contracting.clone()),
    ];
    if !is_kept {
        sides.reverse();
    }
    let [(lhs, lhs_batch, lhs_contracting), (rhs, rhs_batch, rhs_contracting)] = sides;
    let numbers = DotDimensions { lhs_batch, rhs_batch, lhs_contracting, rhs_contracting };
    Some(r.dot(lhs, rhs, numbers, dot.array().element_type()))
}
