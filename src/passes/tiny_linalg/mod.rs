//! Writes the smallest real `getrf`, `potrf`, `trsm`, `geqrf`, `orgqr`, `syevd` and `gesdd` calls as
//! elementwise operations, where a loop or a batch repeats them enough to repay the longer compilation.
//!
//! Each matrix element becomes an array over the batch. One problem then stays in registers, and a
//! batch of them vectorizes. The steps are those of the runtime's plain loops.

mod jacobi;

use hlojit_runtime::linalg::{Lapack, Operation, Transpose, TriangularSolve};

use super::PassOptions;
use super::flat_state::assemble;
use super::linalg_layouts::lapack_operation;
use super::rewriter::{Rewriter, rewrite_computation};
use crate::context::{CustomCalls, Thresholds};
use crate::error::Result;
use crate::hlo::BinaryOp::{Add, Divide, Maximum, Multiply, Subtract};
use crate::hlo::{Direction, HloModule, Instruction, InstructionId as Id, Op, UnaryOp};
use crate::shape::{Dims, ElementType};

pub(super) fn run(module: &mut HloModule, options: &PassOptions<'_>) -> Result<bool> {
    let Some(custom_calls) = options.custom_calls else { return Ok(false) };
    let mut changed = false;
    let mut pending = vec![(module.entry, false)];
    let mut visited = vec![false; module.computations.len()];
    while let Some((id, repeats)) = pending.pop() {
        if std::mem::replace(&mut visited[id.index()], true) {
            continue;
        }
        let mut has_call = false;
        for Instruction { op, .. } in &module[id].instructions {
            has_call |= matches!(op, Op::CustomCall(_));
            if op.delegates() {
                let repeats = repeats || matches!(op, Op::While { .. } | Op::Call { .. });
                pending.extend(op.callees().map(|callee| (callee, repeats)));
            }
        }
        if has_call {
            changed |= rewrite_computation(module, id, |r, call| {
                Ok(expand(r, call, custom_calls, &options.machine.thresholds, repeats))
            })?;
        }
    }
    Ok(changed)
}

fn expand(
    r: &mut Rewriter<'_>,
    instruction: &Instruction,
    custom_calls: &CustomCalls,
    thresholds: &Thresholds,
    in_loop: bool,
) -> Option<Id> {
    let Instruction { operands, shape, .. } = instruction;
    let operation = lapack_operation(r, instruction, custom_calls)?;
    let (a, last) = (r[operands[0]].array(), r[*operands.last()?].array());
    let &[.., m, n] = a.dims() else { return None };
    if m.min(n) == 0 || m.max(n) > thresholds.generated_order || !a.element_type().is_float() {
        return None;
    }
    let (batch, last_count) = (a.element_count() / (m * n), last.element_count());
    // Long rows keep the routine's loop busy, and would not stay in registers.
    let is_repeated = batch == 1 && in_loop && last_count <= thresholds.unrolled_points;
    if !(is_repeated || batch >= thresholds.generated_batch) || last_count == 0 {
        return None;
    }
    // A sweep of rotations is several times the code of another factorization.
    let takes_rotations = is_repeated && m.max(n) < thresholds.generated_order;
    let results = match operation {
        Operation::Lapack(Lapack::Syevd { lower, vectors, .. }) if takes_rotations => {
            without_batch(r, instruction, |r, a| jacobi::eigh(r, a, lower, vectors))
        }
        Operation::Lapack(Lapack::Gesdd { full, vectors, .. }) if takes_rotations => {
            without_batch(r, instruction, |r, a| jacobi::svd(r, a, full, vectors))
        }
        Operation::Lapack(Lapack::Getrf { .. }) if m == n => lu(r, operands[0], n),
        Operation::Lapack(Lapack::Potrf { lower, .. }) => cholesky(r, operands[0], n, lower),
        // A batch of these runs as fast in the routine, a matrix to a lane.
        Operation::Lapack(Lapack::Geqrf { .. }) if is_repeated => qr(r, operands[0]),
        Operation::Lapack(Lapack::Orgqr { k, .. }) if is_repeated => {
            vec![form_q(r, operands[0], operands[1], k)]
        }
        Operation::TriangularSolve(solve) => {
            vec![triangular_solve(r, operands[0], operands[1], solve)]
        }
        _ => return None,
    };
    Some(assemble(r, shape, &mut results.into_iter()))
}

/// Solves a call whose batch dimensions, if it has any, are all 1.
fn without_batch(
    r: &mut Rewriter<'_>,
    call: &Instruction,
    solve: impl FnOnce(&mut Rewriter<'_>, Id) -> Vec<Id>,
) -> Vec<Id> {
    let dims = r.dims(call.operands[0]);
    let a = r.reshape(call.operands[0], &dims[dims.len() - 2..]);
    let results = solve(r, a).into_iter().zip(call.shape.leaves());
    results.map(|(result, shape)| r.reshape(result, shape.dims())).collect()
}

/// The elements of a matrix, row by row, each with the dimensions of the batch.
fn elements(r: &mut Rewriter<'_>, a: Id) -> Vec<Vec<Id>> {
    let (dims, rank) = (r.dims(a), r.dims(a).len());
    let row = |i| {
        let row = unstack(r, a, rank - 2, i);
        (0..dims[rank - 1]).map(|j| unstack(r, row, rank - 2, j)).collect()
    };
    (0..dims[rank - 2]).map(row).collect()
}

fn matrix(r: &mut Rewriter<'_>, elements: &[Vec<Id>]) -> Id {
    let batch = r.dims(elements[0][0]);
    let flat = stack(r, &elements.concat(), batch.len());
    r.reshape(flat, &[&batch[..], &[elements.len(), elements[0].len()]].concat())
}

/// One position of a dimension, without that dimension.
fn unstack(r: &mut Rewriter<'_>, array: Id, dimension: usize, position: usize) -> Id {
    let mut dims = r.dims(array);
    dims.remove(dimension);
    let slice = r.slice_along(array, dimension, position, position + 1);
    r.reshape(slice, &dims)
}

fn stack(r: &mut Rewriter<'_>, parts: &[Id], dimension: usize) -> Id {
    let mut dims = r.dims(parts[0]);
    dims.insert(dimension, 1);
    let parts: Vec<_> = parts.iter().map(|&part| r.reshape(part, &dims)).collect();
    r.concatenate(&parts, dimension)
}

/// An array like `model`, of `s32` elements that are all `value`.
fn index_like(r: &mut Rewriter<'_>, model: Id, value: usize) -> Id {
    r.full(ElementType::S32, &r.dims(model), value as f64)
}

/// LAPACK's `info`: the position of the first failure, from 1, or 0.
fn first_failure(r: &mut Rewriter<'_>, failures: &[Id]) -> Id {
    let none = index_like(r, failures[0], 0);
    failures.iter().enumerate().rfold(none, |later, (step, &failed)| {
        let position = index_like(r, failed, step + 1);
        r.select(failed, position, later)
    })
}

fn subtract_product(r: &mut Rewriter<'_>, from: Id, a: Id, b: Id) -> Id {
    let product = r.binary(Multiply, a, b);
    r.binary(Subtract, from, product)
}

/// Tests the size of a float by its bits. In scalar code a choice on integers is a branch, which for
/// so rare a case is predicted, and what follows it does not wait for the test.
fn is_below(r: &mut Rewriter<'_>, size: Id, bits: u64) -> Id {
    let is_single = r.element_type(size) == ElementType::F32;
    let size = r.bitcast_convert(size, if is_single { ElementType::S32 } else { ElementType::S64 });
    r.compare_with(Direction::Lt, size, bits as f64)
}

/// A power of two that makes a denormal `size` normal, so that its reciprocal does not overflow.
fn normalizing_scale(r: &mut Rewriter<'_>, size: Id) -> Id {
    let ty = r.element_type(size);
    let is_tiny = is_below(r, size, if ty == ElementType::F32 { 1 << 23 } else { 1 << 52 });
    let [one, boost] = [1.0, 2f64.powi(64)].map(|value| r.scalar(ty, value));
    r.select(is_tiny, boost, one)
}

fn lu(r: &mut Rewriter<'_>, operand: Id, n: usize) -> Vec<Id> {
    let (ty, mut a) = (r.element_type(operand), elements(r, operand));
    let [zero, one] = [0.0, 1.0].map(|value| r.scalar(ty, value));
    let (mut pivots, mut failures) = (Vec::new(), Vec::new());
    for j in 0..n {
        let (pivot, size) = exchange_pivot_row(r, &mut a, j);
        let is_singular = is_below(r, size, 1);
        pivots.push(pivot);
        failures.push(is_singular);
        let scale = normalizing_scale(r, size);
        let divisor = r.binary(Multiply, a[j][j], scale);
        let divisor = r.select(is_singular, one, divisor);
        let reciprocal = r.binary(Divide, one, divisor);
        for i in j + 1..n {
            let scaled = r.binary(Multiply, a[i][j], scale);
            a[i][j] = r.binary(Multiply, scaled, reciprocal);
            for k in j + 1..n {
                // The select also keeps the product from fusing with the subtraction, which would
                // leave a rounding error in place of the zero pivot of a singular matrix.
                let product = r.binary(Multiply, a[i][j], a[j][k]);
                let product = r.select(is_singular, zero, product);
                a[i][k] = r.binary(Subtract, a[i][k], product);
            }
        }
    }
    let batch_rank = r.dims(pivots[0]).len();
    vec![matrix(r, &a), stack(r, &pivots, batch_rank), first_failure(r, &failures)]
}

/// Exchanges row `j` with the first below it that is largest in column `j`. Gives the number of
/// that row, from 1, and the size of the pivot.
fn exchange_pivot_row(r: &mut Rewriter<'_>, a: &mut [Vec<Id>], j: usize) -> (Id, Id) {
    let mut largest = r.unary(UnaryOp::Abs, a[j][j]);
    let mut pivot = index_like(r, largest, j + 1);
    for (i, row) in a.iter().enumerate().skip(j + 1) {
        let size = r.unary(UnaryOp::Abs, row[j]);
        let is_larger = r.compare(Direction::Gt, size, largest);
        let number = index_like(r, size, i + 1);
        (largest, pivot) = (r.select(is_larger, size, largest), r.select(is_larger, number, pivot));
    }
    let original = a[j].clone();
    for i in j + 1..a.len() {
        let is_chosen = r.compare_with(Direction::Eq, pivot, (i + 1) as f64);
        for (k, &displaced) in original.iter().enumerate() {
            a[j][k] = r.select(is_chosen, a[i][k], a[j][k]);
            a[i][k] = r.select(is_chosen, displaced, a[i][k]);
        }
    }
    (pivot, largest)
}

fn cholesky(r: &mut Rewriter<'_>, operand: Id, n: usize, lower: bool) -> Vec<Id> {
    let mut a = elements(r, operand);
    let at = |i: usize, j: usize| if lower { (i, j) } else { (j, i) };
    let get = |a: &[Vec<Id>], (i, j): (usize, usize)| a[i][j];
    let mut failures = Vec::new();
    for j in 0..n {
        for i in j..n {
            let rest = (0..j).fold(get(&a, at(i, j)), |rest, k| {
                subtract_product(r, rest, get(&a, at(i, k)), get(&a, at(j, k)))
            });
            let (row, column) = at(i, j);
            a[row][column] = if i == j {
                let is_positive = r.compare_with(Direction::Gt, rest, 0.0);
                failures.push(r.unary(UnaryOp::Not, is_positive));
                r.unary(UnaryOp::Sqrt, rest)
            } else {
                r.binary(Divide, rest, a[j][j])
            };
        }
    }
    vec![matrix(r, &a), first_failure(r, &failures)]
}

fn qr(r: &mut Rewriter<'_>, operand: Id) -> Vec<Id> {
    let (ty, mut a) = (r.element_type(operand), elements(r, operand));
    let (m, n, batch) = (a.len(), a[0].len(), r.dims(a[0][0]));
    let [zero, one] = [0.0, 1.0].map(|value| r.full(ty, &batch, value));
    let mut taus = Vec::new();
    for j in 0..m.min(n) {
        let sizes: Vec<_> = (j..m).map(|i| r.unary(UnaryOp::Abs, a[i][j])).collect();
        let Some(tail_size) = sizes[1..].iter().copied().reduce(|a, b| r.binary(Maximum, a, b))
        else {
            taus.push(zero);
            continue;
        };
        // In units of the largest element, no square overflows, and none that counts underflows.
        let (has_tail, size) =
            (r.compare(Direction::Ne, tail_size, zero), r.binary(Maximum, sizes[0], tail_size));
        let unit = r.select(has_tail, size, one);
        let x: Vec<_> = (j..m).map(|i| r.binary(Divide, a[i][j], unit)).collect();
        let squares = sum_of_products(r, zero, x.iter().map(|&x| (x, x)));
        let length = r.unary(UnaryOp::Sqrt, squares);
        let (is_negative, opposite) = (is_below(r, a[j][j], 0), r.unary(UnaryOp::Negate, length));
        let beta = r.select(is_negative, length, opposite);
        let gap = r.binary(Subtract, beta, x[0]);
        let (tau, diagonal) = (r.binary(Divide, gap, beta), r.binary(Multiply, beta, unit));
        let divisor = r.unary(UnaryOp::Negate, gap);
        let divisor = r.select(has_tail, divisor, one);
        taus.push(r.select(has_tail, tau, zero));
        a[j][j] = r.select(has_tail, diagonal, a[j][j]);
        let tail: Vec<_> = x[1..].iter().map(|&x| r.binary(Divide, x, divisor)).collect();
        (j + 1..m).for_each(|i| a[i][j] = tail[i - j - 1]);
        reflect(r, &tail, taus[j], &mut a[j..], j + 1);
    }
    vec![matrix(r, &a), stack(r, &taus, batch.len())]
}

fn form_q(r: &mut Rewriter<'_>, reflectors: Id, taus: Id, count: usize) -> Id {
    let (ty, a) = (r.element_type(reflectors), elements(r, reflectors));
    let batch = r.dims(a[0][0]);
    let [zero, one] = [0.0, 1.0].map(|value| r.full(ty, &batch, value));
    let identity_row = |i| (0..a[0].len()).map(|j| if i == j { one } else { zero }).collect();
    let mut q: Vec<Vec<_>> = (0..a.len()).map(identity_row).collect();
    for j in (0..count).rev() {
        let tail: Vec<_> = a[j + 1..].iter().map(|row| row[j]).collect();
        let tau = unstack(r, taus, batch.len(), j);
        reflect(r, &tail, tau, &mut q[j..], j);
    }
    matrix(r, &q)
}

/// Applies a reflector to `rows`, from the column `first` on.
fn reflect(r: &mut Rewriter<'_>, tail: &[Id], tau: Id, rows: &mut [Vec<Id>], first: usize) {
    for k in first..rows[0].len() {
        let sum = sum_of_products(
            r,
            rows[0][k],
            tail.iter().zip(&rows[1..]).map(|(&v, row)| (v, row[k])),
        );
        let factor = r.binary(Multiply, tau, sum);
        rows[0][k] = r.binary(Subtract, rows[0][k], factor);
        for (&v, row) in tail.iter().zip(&mut rows[1..]) {
            row[k] = subtract_product(r, row[k], factor, v);
        }
    }
}

fn sum_of_products(r: &mut Rewriter<'_>, start: Id, pairs: impl Iterator<Item = (Id, Id)>) -> Id {
    pairs.fold(start, |sum, (a, b)| {
        let product = r.binary(Multiply, a, b);
        r.binary(Add, sum, product)
    })
}

/// The unknowns are whole rows of `b`, or for a solve on the right, whole columns.
fn triangular_solve(r: &mut Rewriter<'_>, a: Id, b: Id, solve: TriangularSolve) -> Id {
    let (n, batch_rank) = (solve.order(), r.dims(b).len() - 2);
    let dimension = batch_rank + usize::from(!solve.left);
    let transposed = solve.left == (solve.transpose != Transpose::No);
    let a = elements(r, a);
    let mut x: Vec<_> = (0..n).map(|i| unstack(r, b, dimension, i)).collect();
    let (dims, batch) = (r.dims(x[0]), Dims::from_iter(0..batch_rank));
    let order: Vec<_> =
        if solve.lower == transposed { (0..n).rev().collect() } else { (0..n).collect() };
    for (step, &i) in order.iter().enumerate() {
        for &k in &order[..step] {
            let factor = r.broadcast(if transposed { a[k][i] } else { a[i][k] }, &dims, &batch);
            x[i] = subtract_product(r, x[i], factor, x[k]);
        }
        if !solve.unit_diagonal {
            let diagonal = r.broadcast(a[i][i], &dims, &batch);
            x[i] = r.binary(Divide, x[i], diagonal);
        }
    }
    stack(r, &x, dimension)
}
