//! Elementwise operations, a block of elements at a time.

use std::cmp::Ordering;

use hlojit_runtime::Workers;
use num_complex::Complex64;
use smallvec::SmallVec;

use super::number::{Number, combine, update};
use super::{complex, float, integer, movement, poll};
use crate::error::Result;
use crate::hlo::{BinaryOp, Direction, Intrinsic, Op, UnaryOp};
use crate::literal::ArrayLiteral;
use crate::shape::{Dims, ElementType};

/// The elements that are widened at once: few enough to stay in the nearest cache.
const BLOCK: usize = 512;

/// Some elements of one operand.
#[derive(Clone, Copy)]
pub(super) struct Block<'a> {
    pub(super) ty: ElementType,
    pub(super) bytes: &'a [u8],
}

impl Block<'_> {
    fn widen<N: Number>(self, values: &mut Vec<N>) -> &mut [N] {
        values.clear();
        N::load(self.ty, self.bytes, values);
        values
    }
}

/// Room for widened operands, kept between operations.
#[derive(Default)]
pub(super) struct Scratch {
    integers: [Vec<i64>; 2],
    floats: [Vec<f64>; 2],
    complexes: [Vec<Complex64>; 2],
}

pub(super) fn evaluate(
    op: &Op,
    ty: ElementType,
    mut operands: Vec<ArrayLiteral>,
    scratch: &mut Scratch,
    workers: Workers,
) -> Result<ArrayLiteral> {
    let dims = operands.iter().map(ArrayLiteral::dims).max_by_key(|dims| dims.len());
    let dims = Dims::from_slice(dims.unwrap_or_default());
    for scalar in operands.iter_mut().filter(|operand| operand.dims().len() != dims.len()) {
        *scalar = movement::broadcast(scalar, &dims, &[])?;
    }
    let mut result = ArrayLiteral::zeros(ty, &dims)?;
    for (number, output) in result.bytes_mut().chunks_mut(BLOCK * ty.byte_size()).enumerate() {
        poll(workers)?;
        let count = output.len() / ty.byte_size();
        let inputs = operands.iter().map(|operand| {
            let ty = operand.element_type();
            let bytes = &operand.bytes()[number * BLOCK * ty.byte_size()..];
            Block { ty, bytes: &bytes[..count * ty.byte_size()] }
        });
        apply(op, &inputs.collect::<SmallVec<[_; 3]>>(), ty, output, scratch);
    }
    Ok(result)
}

pub(super) fn convert(
    array: &ArrayLiteral,
    ty: ElementType,
    workers: Workers,
) -> Result<ArrayLiteral> {
    if array.element_type() == ty {
        return Ok(array.clone());
    }
    evaluate(&Op::Convert, ty, vec![array.clone()], &mut Scratch::default(), workers)
}

/// Writes the results, of type `ty`, for equally many elements of each operand.
pub(super) fn apply(
    op: &Op,
    inputs: &[Block],
    ty: ElementType,
    output: &mut [u8],
    scratch: &mut Scratch,
) {
    match *op {
        Op::Unary(op) => unary(op, inputs[0], ty, output, scratch),
        Op::Binary(BinaryOp::Complex) => {
            let [first, second] = &mut scratch.floats;
            let parts = inputs[0].widen(first).iter().zip(inputs[1].widen(second));
            let values = refill(
                &mut scratch.complexes[0],
                parts.map(|(&re, &mut im)| Complex64::new(re, im)),
            );
            Complex64::store(ty, values, output);
        }
        Op::Binary(op) => fold(inputs[0], &[(op, inputs[1])], ty, output, scratch),
        Op::Clamp => {
            let bounds = [(BinaryOp::Maximum, inputs[0]), (BinaryOp::Minimum, inputs[2])];
            fold(inputs[1], &bounds, ty, output, scratch);
        }
        Op::Compare { direction, total_order } => {
            compare(direction, total_order, inputs[0], inputs[1], output, scratch);
        }
        Op::Select => match ty.byte_size() {
            1 => select::<1>(inputs, output),
            2 => select::<2>(inputs, output),
            4 => select::<4>(inputs, output),
            8 => select::<8>(inputs, output),
            _ => select::<16>(inputs, output),
        },
        Op::Convert if inputs[0].ty != ty => convert_block(inputs[0], ty, output, scratch),
        Op::StochasticConvert => {
            let range = f64::from(inputs[1].ty.bits()).exp2();
            let values = inputs[1].widen(&mut scratch.integers[0]);
            for (value, &mut x) in values.iter_mut().zip(inputs[0].widen(&mut scratch.floats[0])) {
                let rounds_away = (*value as u64) < (x.abs().fract() * range) as u64;
                *value =
                    integer::from_float(ty, if rounds_away { x.trunc() + x.signum() } else { x });
            }
            i64::store(ty, values, output);
        }
        Op::BitcastConvert if ty == ElementType::Pred => {
            output
                .iter_mut()
                .zip(inputs[0].bytes)
                .for_each(|(to, &from)| *to = u8::from(from != 0));
        }
        Op::Convert | Op::BitcastConvert | Op::Copy => output.copy_from_slice(inputs[0].bytes),
        Op::ReducePrecision { exponent_bits, mantissa_bits } => {
            let values = inputs[0].widen(&mut scratch.floats[0]);
            update(values, |x| float::reduce_precision(ty, x, exponent_bits, mantissa_bits));
            f64::store(ty, values, output);
        }
        Op::Fma | Op::Intrinsic(Intrinsic::MultiplyAdd) => match ty {
            ElementType::F32 => ternary(inputs, output, f32::mul_add),
            ElementType::F64 => ternary(inputs, output, f64::mul_add),
            _ => {
                let [first, second] = &mut scratch.floats;
                let values = inputs[0].widen(first);
                float::binary(BinaryOp::Multiply, values, inputs[1].widen(second));
                combine(values, inputs[2].widen(second), float::sum_rounded_to_odd);
                f64::store(ty, values, output);
            }
        },
        Op::Intrinsic(Intrinsic::TinyExp) => unary(UnaryOp::Exp, inputs[0], ty, output, scratch),
        Op::Intrinsic(Intrinsic::TinyDivide) => {
            fold(inputs[0], &[(BinaryOp::Divide, inputs[1])], ty, output, scratch);
        }
        Op::Intrinsic(Intrinsic::SmallPower) => {
            fold(inputs[0], &[(BinaryOp::Power, inputs[1])], ty, output, scratch);
        }
        Op::Intrinsic(function @ (Intrinsic::LogGamma | Intrinsic::Digamma)) => {
            let values = inputs[0].widen(&mut scratch.floats[0]);
            update(
                values,
                if function == Intrinsic::Digamma { float::digamma } else { libm::lgamma },
            );
            f64::store(ty, values, output);
        }
        _ => unreachable!("{} is not elementwise", op.opcode()),
    }
}

fn refill<N>(values: &mut Vec<N>, new: impl Iterator<Item = N>) -> &[N] {
    values.clear();
    values.extend(new);
    values
}

fn unary(op: UnaryOp, input: Block, ty: ElementType, output: &mut [u8], scratch: &mut Scratch) {
    if input.ty.is_complex() {
        let values = input.widen(&mut scratch.complexes[0]);
        update(values, complex::unary(op));
        if ty.is_complex() {
            Complex64::store(ty, values, output);
        } else {
            f64::store(ty, refill(&mut scratch.floats[0], values.iter().map(|z| z.re)), output);
        }
    } else if op == UnaryOp::IsFinite {
        let values = input.widen(&mut scratch.floats[0]);
        output.iter_mut().zip(values).for_each(|(flag, x)| *flag = x.is_finite().into());
    } else if input.ty.is_float() {
        let values = input.widen(&mut scratch.floats[0]);
        float::unary(op, values);
        f64::store(ty, values, output);
    } else {
        let values = input.widen(&mut scratch.integers[0]);
        integer::unary(op, input.ty, values);
        i64::store(ty, values, output);
    }
}

/// Applies each of `steps` in turn, with the result so far on the left.
fn fold(
    first: Block,
    steps: &[(BinaryOp, Block)],
    ty: ElementType,
    output: &mut [u8],
    scratch: &mut Scratch,
) {
    fn fold_as<N: Number>(
        first: Block,
        steps: &[(BinaryOp, Block)],
        ty: ElementType,
        output: &mut [u8],
        [left, right]: &mut [Vec<N>; 2],
    ) {
        let values = first.widen(left);
        for &(op, operand) in steps {
            N::binary(op, ty, values, operand.widen(right));
        }
        N::store(ty, values, output);
    }
    match ty {
        _ if ty.is_complex() => fold_as(first, steps, ty, output, &mut scratch.complexes),
        _ if ty.is_float() => fold_as(first, steps, ty, output, &mut scratch.floats),
        _ => fold_as(first, steps, ty, output, &mut scratch.integers),
    }
}

fn select<const SIZE: usize>(inputs: &[Block], output: &mut [u8]) {
    let choices = inputs[1].bytes.as_chunks::<SIZE>().0.iter().zip(inputs[2].bytes.as_chunks().0);
    let targets = output.as_chunks_mut().0.iter_mut().zip(inputs[0].bytes);
    for ((target, &flag), (on_true, on_false)) in targets.zip(choices) {
        *target = if flag != 0 { *on_true } else { *on_false };
    }
}

fn ternary<T: bytemuck::Pod>(inputs: &[Block], output: &mut [u8], function: fn(T, T, T) -> T) {
    let [a, b, c] = [0, 1, 2].map(|number| bytemuck::cast_slice::<u8, T>(inputs[number].bytes));
    for (index, target) in bytemuck::cast_slice_mut(output).iter_mut().enumerate() {
        *target = function(a[index], b[index], c[index]);
    }
}

/// Appends integers that are ordered as the real elements of `input` are, floats totally:
/// `-NaN < -inf < -0 < 0 < inf < NaN`.
pub(super) fn order_keys(input: Block, keys: &mut Vec<i64>) {
    let start = keys.len();
    let flip_negative = |bits: i64| if bits < 0 { bits ^ i64::MAX } else { bits };
    if !input.ty.is_float() {
        i64::load(input.ty, input.bytes, keys);
        if input.ty == ElementType::U64 {
            update(&mut keys[start..], |bits| bits ^ i64::MIN);
        }
    } else if let Some(integer) = ElementType::integer(input.ty.bits(), true)
        && input.ty != ElementType::F8E8M0Fnu
    {
        i64::load(integer, input.bytes, keys);
        // A format without a negative zero has its NaN at that code.
        let nan_is_lowest = input.ty.name().ends_with("fnuz");
        let is_lowest = |bits| nan_is_lowest && bits == i64::from(i8::MIN);
        update(&mut keys[start..], |bits| {
            if is_lowest(bits) { i64::MIN } else { flip_negative(bits) + i64::from(nan_is_lowest) }
        });
    } else {
        i64::load(ElementType::U8, input.bytes, keys);
    }
}

fn compare(
    direction: Direction,
    total_order: bool,
    left: Block,
    right: Block,
    output: &mut [u8],
    scratch: &mut Scratch,
) {
    // The answers when the left is less, equal, greater and unordered.
    let answers = match direction {
        Direction::Eq => [0, 1, 0, 0],
        Direction::Ne => [1, 0, 1, 1],
        Direction::Lt => [1, 0, 0, 0],
        Direction::Le => [1, 1, 0, 0],
        Direction::Gt => [0, 0, 1, 0],
        Direction::Ge => [0, 1, 1, 0],
    };
    fn answer<N: Copy>(
        answers: [u8; 4],
        [left, right]: &[Vec<N>; 2],
        output: &mut [u8],
        order: impl Fn(N, N) -> Option<Ordering>,
    ) {
        for (target, (&a, &b)) in output.iter_mut().zip(left.iter().zip(right)) {
            *target = answers[order(a, b).map_or(3, |order| (order as i8 + 1) as usize)];
        }
    }
    if left.ty.is_complex() {
        left.widen(&mut scratch.complexes[0]);
        right.widen(&mut scratch.complexes[1]);
        answer(answers, &scratch.complexes, output, complex::order);
    } else if left.ty.is_float() && !total_order {
        left.widen(&mut scratch.floats[0]);
        right.widen(&mut scratch.floats[1]);
        answer(answers, &scratch.floats, output, |a, b| a.partial_cmp(&b));
    } else {
        for (input, keys) in [left, right].into_iter().zip(&mut scratch.integers) {
            keys.clear();
            order_keys(input, keys);
        }
        answer(answers, &scratch.integers, output, |a, b| a.partial_cmp(&b));
    }
}

/// A complex number becomes real by losing its imaginary part.
fn convert_block(input: Block, ty: ElementType, output: &mut [u8], scratch: &mut Scratch) {
    let Scratch { integers: [integers, _], floats: [floats, _], complexes: [complexes, _] } =
        scratch;
    let is_inexact = |ty: ElementType| ty.is_float() || ty.is_complex();
    let reals: &[f64] = if input.ty.is_complex() {
        let values = input.widen(complexes);
        if ty.is_complex() {
            return Complex64::store(ty, values, output);
        }
        refill(floats, values.iter().map(|z| z.re))
    } else if input.ty.is_float() {
        input.widen(floats)
    } else {
        let values = input.widen(integers);
        if !is_inexact(ty) {
            return i64::store(ty, values, output);
        }
        refill(floats, values.iter().map(|&x| integer::to_float(input.ty, x, ty.real_type())))
    };
    if ty.is_complex() {
        Complex64::store(ty, refill(complexes, reals.iter().map(|&x| x.into())), output);
    } else if ty.is_float() {
        f64::store(ty, reals, output);
    } else {
        i64::store(ty, refill(integers, reals.iter().map(|&x| integer::from_float(ty, x))), output);
    }
}
