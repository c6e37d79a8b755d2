//! Writes out tiny LU and Cholesky factorizations and triangular solves inside loops, where the call
//! and the trip through memory cost more than the arithmetic.

use hlojit_runtime::linalg::{Lapack, Operation, Transpose, TriangularSolve};

use super::PassOptions;
use super::flat_state::assemble;
use super::rewriter::{Rewriter, rewrite_computation};
use crate::context::CustomCalls;
use crate::error::Result;
use crate::hlo::BinaryOp::{Divide, Multiply, Subtract};
use crate::hlo::{Direction, HloModule, Instruction, InstructionId as Id, Op, UnaryOp};
use crate::shape::ElementType::{F32, F64, S32};
use crate::shape::Shape;

/// A matrix of this order still lives in registers.
const MAX_ORDER: usize = 4;
const MAX_RIGHT_HAND_SIDES: usize = 8;

/// Scalars, by row and then by column.
type Matrix = Vec<Vec<Id>>;

pub(super) fn run(module: &mut HloModule, options: &PassOptions<'_>) -> Result<bool> {
    let Some(custom_calls) = options.custom_calls else { return Ok(false) };
    let mut changed = false;
    let mut pending = vec![(module.entry, false)];
    while let Some((id, repeats)) = pending.pop() {
        let mut has_call = false;
        for Instruction { op, .. } in &module[id].instructions {
            has_call |= matches!(op, Op::CustomCall(_));
            if op.is_control_flow() {
                pending.extend(
                    op.callees().map(|callee| (callee, repeats || matches!(op, Op::While { .. }))),
                );
            }
        }
        if repeats && has_call {
            changed |=
                rewrite_computation(module, id, |r, call| Ok(expand(r, call, custom_calls)))?;
        }
    }
    Ok(changed)
}

fn expand(
    r: &mut Rewriter<'_>,
    instruction: &Instruction,
    custom_calls: &CustomCalls,
) -> Option<Id> {
    let Instruction { op: Op::CustomCall(call), operands, shape, .. } = instruction else {
        return None;
    };
    let shapes: Vec<&Shape> = operands.iter().map(|&operand| &r[operand].shape).collect();
    let operation = custom_calls.resolve(call, &shapes, shape).ok()?.dense_operation()?;
    let a = shapes[0].as_array().filter(|a| matches!(a.element_type(), F32 | F64))?;
    let n = *a
        .dims()
        .last()
        .filter(|&&n| (1..=MAX_ORDER).contains(&n) && a.element_count() == n * n)?;
    let results = match operation {
        Operation::Lapack(Lapack::Getrf { m, .. }) if m == n => lu(r, operands[0], n),
        Operation::Lapack(Lapack::Potrf { lower, .. }) => cholesky(r, operands[0], n, lower),
        Operation::TriangularSolve(solve)
            if shapes[1].as_array().is_some()
                && (1..=MAX_RIGHT_HAND_SIDES).contains(&(solve.rows * solve.columns / n)) =>
        {
            vec![triangular_solve(r, operands[0], operands[1], n, &solve)]
        }
        _ => return None,
    };
    let mut results = shape
        .leaves()
        .zip(results)
        .map(|(leaf, id)| r.reshape(id, leaf.dims()))
        .collect::<Vec<_>>()
        .into_iter();
    Some(assemble(r, shape, &mut results))
}

fn take_apart(r: &mut Rewriter<'_>, matrix: Id, n: usize, transposed: bool) -> Matrix {
    let matrix = r.reshape(matrix, &[n, n]);
    let mut entry = |row: usize, column: usize| {
        let entry =
            r.block(matrix, &if transposed { [column, row] } else { [row, column] }, &[1, 1]);
        r.reshape(entry, &[])
    };
    (0..n).map(|row| (0..n).map(|column| entry(row, column)).collect()).collect()
}

fn vector(r: &mut Rewriter<'_>, scalars: &[Id]) -> Id {
    let entries: Vec<Id> = scalars.iter().map(|&scalar| r.reshape(scalar, &[1])).collect();
    r.concatenate(&entries, 0)
}

fn subtract_product(r: &mut Rewriter<'_>, from: Id, a: Id, b: Id) -> Id {
    let product = r.binary(Multiply, a, b);
    r.binary(Subtract, from, product)
}

/// LAPACK's `info`: the number, from 1, of the first step that failed, or 0.
fn first_failure(r: &mut Rewriter<'_>, failures: &[Id]) -> Id {
    failures.iter().enumerate().rfold(r.scalar(S32, 0.0), |later, (step, &failed)| {
        let number = r.scalar(S32, (step + 1) as f64);
        r.select(failed, number, later)
    })
}

/// `getrf`: the factors, the pivots and `info`.
fn lu(r: &mut Rewriter<'_>, matrix: Id, n: usize) -> Vec<Id> {
    let mut a = take_apart(r, matrix, n, false);
    let (mut pivots, mut failures) = (Vec::new(), Vec::new());
    for step in 0..n {
        let mut pivot = r.scalar(S32, (step + 1) as f64);
        let mut largest = r.unary(UnaryOp::Abs, a[step][step]);
        for (row, entries) in a.iter().enumerate().skip(step + 1) {
            let (size, number) =
                (r.unary(UnaryOp::Abs, entries[step]), r.scalar(S32, (row + 1) as f64));
            let is_larger = r.compare(Direction::Gt, size, largest);
            (largest, pivot) =
                (r.select(is_larger, size, largest), r.select(is_larger, number, pivot));
        }
        pivots.push(pivot);

        let (done, below) = a.split_at_mut(step + 1);
        let (displaced, top) = (done[step].clone(), &mut done[step]);
        for (row, entries) in (step + 2..).zip(below.iter_mut()) {
            let swaps = r.compare_with(Direction::Eq, pivot, row as f64);
            for (column, entry) in entries.iter_mut().enumerate() {
                top[column] = r.select(swaps, *entry, top[column]);
                *entry = r.select(swaps, displaced[column], *entry);
            }
        }

        let is_zero = r.compare_with(Direction::Eq, top[step], 0.0);
        failures.push(is_zero);
        let one = r.scalar(r.element_type(matrix), 1.0);
        let divisor = r.select(is_zero, one, top[step]);
        for entries in below {
            entries[step] = r.binary(Divide, entries[step], divisor);
            for column in step + 1..n {
                entries[column] = subtract_product(r, entries[column], entries[step], top[column]);
            }
        }
    }
    vec![vector(r, &a.concat()), vector(r, &pivots), first_failure(r, &failures)]
}

/// `potrf`: the factor, with the other triangle as it was, and `info`.
fn cholesky(r: &mut Rewriter<'_>, matrix: Id, n: usize, lower: bool) -> Vec<Id> {
    let mut a = take_apart(r, matrix, n, !lower);
    let mut failures = Vec::new();
    for column in 0..n {
        for (earlier, row) in
            (0..column).flat_map(|earlier| (column..n).map(move |row| (earlier, row)))
        {
            a[row][column] =
                subtract_product(r, a[row][column], a[row][earlier], a[column][earlier]);
        }
        let is_positive = r.compare_with(Direction::Gt, a[column][column], 0.0);
        failures.push(r.unary(UnaryOp::Not, is_positive));
        let root = r.unary(UnaryOp::Sqrt, a[column][column]);
        a[column][column] = root;
        a[column + 1..]
            .iter_mut()
            .for_each(|row| row[column] = r.binary(Divide, row[column], root));
    }
    let entry = |at: usize| if lower { a[at / n][at % n] } else { a[at % n][at / n] };
    vec![vector(r, &(0..n * n).map(entry).collect::<Vec<_>>()), first_failure(r, &failures)]
}

/// `trsm`, on a whole row of right-hand sides at a time, or a column if they are on the left.
fn triangular_solve(r: &mut Rewriter<'_>, a: Id, b: Id, n: usize, solve: &TriangularSolve) -> Id {
    let transposed = (solve.transpose != Transpose::No) == solve.left;
    let a = take_apart(r, a, n, transposed);
    let (b, along) = (r.reshape(b, &[solve.rows, solve.columns]), usize::from(!solve.left));
    let mut x: Vec<Id> = (0..n).map(|at| r.slice_along(b, along, at, at + 1)).collect();
    let mut order: Vec<usize> = (0..n).collect();
    if solve.lower == transposed {
        order.reverse();
    }
    for (step, &solved) in order.iter().enumerate() {
        if !solve.unit_diagonal {
            x[solved] = r.binary(Divide, x[solved], a[solved][solved]);
        }
        for &later in &order[step + 1..] {
            x[later] = subtract_product(r, x[later], a[later][solved], x[solved]);
        }
    }
    r.concatenate(&x, along)
}
