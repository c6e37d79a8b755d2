//! The eigendecomposition and the SVD of one tiny real matrix, as a loop of Jacobi's rotations on scalars.
//!
//! The steps and the signs of the vectors are those of the runtime's `lanes::jacobi`. For `eigh` of order 3:
//!
//! ```text
//! a, v = a / 2^k, identity                    // the largest element is now near SIZE
//! while some a[p][q] is not negligible:
//!     for (p, q) in (0, 1), (0, 2), (1, 2):   // written out
//!         rotate rows and columns p and q of a, so that a[p][q] = 0, and the columns of v
//! sort the diagonal of a, with the columns of v
//! ```
//!
//! The SVD rotates only the columns of `a`, until they are orthogonal. Its `a[p][q]` is their inner product.

use hlojit_runtime::linalg::sign_weight;

use super::{
    elements, form_q, matrix, normalizing_scale, qr, stack, subtract_product, sum_of_products,
};
use crate::hlo::BinaryOp::{Add, And, Divide, Maximum, Multiply, Or, Subtract};
use crate::hlo::{Direction, InstructionId as Id, UnaryOp};
use crate::passes::rewriter::Rewriter;
use crate::shape::ElementType;

/// Convergence is quadratic, and usually takes 3 to 5 sweeps.
const MOST_SWEEPS: f64 = 30.0;
/// Fourth powers of elements of this size do not overflow, and those of elements that count do not underflow.
const SIZE: f64 = (1 << 20) as f64;

/// LAPACK's `info` for a matrix that is not finite, from `syevd` and from `gesdd`.
const NO_CONVERGENCE: f64 = 1.0;
const NOT_FINITE: f64 = -4.0;

/// A matrix, column by column.
type Columns = Vec<Vec<Id>>;

/// Gives the vectors, the values and `info`. Without `wants_vectors`, those are zeros.
pub(super) fn eigh(r: &mut Rewriter<'_>, operand: Id, lower: bool, wants_vectors: bool) -> Vec<Id> {
    let rows = elements(r, operand);
    let n = rows.len();
    let stored = |i: usize, j: usize| if (i >= j) == lower { rows[i][j] } else { rows[j][i] };
    let mut a: Columns = (0..n).map(|j| (0..n).map(|i| stored(i, j)).collect()).collect();
    let scale = Scale::remove_from(r, &mut a);
    let Jacobi { a, mut v, .. } = Jacobi::new(r, a, true, wants_vectors).converged(r);

    let mut values: Vec<_> = (0..n).map(|j| a[j][j]).collect();
    sort(r, Direction::Lt, &mut values, &mut [&mut v]);
    for vector in &mut v {
        // Rounding has changed the lengths more than the angles.
        let (sign, length) = (chosen_sign(r, vector), length_of(r, vector));
        let factor = r.binary(Divide, sign, length);
        multiply(r, vector, factor);
    }
    let vectors = match wants_vectors {
        true => matrix(r, &transposed(&v)),
        false => r.full(r.element_type(operand), &[n, n], 0.0),
    };
    vec![scale.or_nan(r, vectors), scale.restore(r, &values), scale.info(r, NO_CONVERGENCE)]
}

/// Gives a result of no meaning, the values, `u`, `vᵀ` and `info`. A wide matrix is decomposed as its transpose.
pub(super) fn svd(r: &mut Rewriter<'_>, operand: Id, full: bool, wants_vectors: bool) -> Vec<Id> {
    let (ty, rows) = (r.element_type(operand), elements(r, operand));
    let is_tall = rows.len() >= rows[0].len();
    let mut a = if is_tall { transposed(&rows) } else { rows };
    let (m, n) = (a[0].len(), a.len());
    let scale = Scale::remove_from(r, &mut a);
    let Jacobi { mut a, mut v, .. } = Jacobi::new(r, a, false, wants_vectors).converged(r);

    let mut values: Vec<_> = a.iter().map(|column| length_of(r, column)).collect();
    // Rounding has changed the length of a column of `A V` as it has that of `V`.
    for (value, vector) in values.iter_mut().zip(&mut v) {
        let (one, length) = (r.scalar(ty, 1.0), length_of(r, vector));
        let reciprocal = r.binary(Divide, one, length);
        multiply(r, vector, reciprocal);
        *value = r.binary(Multiply, *value, reciprocal);
    }
    sort(r, Direction::Gt, &mut values, &mut [&mut a, &mut v]);
    let width = if full { m } else { n };
    let (u, v) = if wants_vectors {
        let u = left_vectors(r, &a, &mut v, width);
        (u, v)
    } else {
        let zero = r.scalar(ty, 0.0);
        (vec![vec![zero; m]; width], vec![vec![zero; n]; n])
    };
    let (left, right) = if is_tall { (u, v) } else { (v, u) };
    let [left, right] = [transposed(&left), right].map(|rows| {
        let vectors = matrix(r, &rows);
        scale.or_nan(r, vectors)
    });
    let unused = r.full(ty, &r.dims(operand), 0.0);
    vec![unused, scale.restore(r, &values), left, right, scale.info(r, NOT_FINITE)]
}

/// The columns of `a` are those of `U` times the values. Their Q is `U` up to signs, even where some are zero.
/// This gives `width` columns of it, and chooses their signs together with those of `v`.
fn left_vectors(r: &mut Rewriter<'_>, a: &Columns, v: &mut Columns, width: usize) -> Columns {
    let whole = matrix(r, &transposed(a));
    let factors = qr(r, whole);
    let zero = r.scalar(r.element_type(whole), 0.0);
    let reflectors = r.pad_along(factors[0], zero, 1, 0, (width - a.len()) as i64);
    let q = form_q(r, reflectors, factors[1], a.len());
    let (triangle, mut u) = (elements(r, factors[0]), transposed(&elements(r, q)));
    for (j, vector) in v.iter_mut().enumerate() {
        let sign = chosen_sign(r, vector);
        multiply(r, vector, sign);
        let sign = with_sign_of(r, sign, triangle[j][j]);
        multiply(r, &mut u[j], sign);
    }
    u
}

/// What a matrix was multiplied by: `boost / power * SIZE`, all powers of two.
struct Scale {
    boost: Id,
    power: Id,
    is_finite: Id,
}

impl Scale {
    fn remove_from(r: &mut Rewriter<'_>, a: &mut Columns) -> Self {
        let ty = r.element_type(a[0][0]);
        let mut largest = r.scalar(ty, 0.0);
        for &x in a.iter().flatten() {
            let size = r.unary(UnaryOp::Abs, x);
            largest = r.binary(Maximum, largest, size);
        }
        let boost = normalizing_scale(r, largest);
        let (integer, exponent, least) = match ty {
            ElementType::F32 => (ElementType::S32, 0xff << 23, f32::MIN_POSITIVE.into()),
            _ => (ElementType::S64, 0x7ff << 52, f64::MIN_POSITIVE),
        };
        let boosted = r.binary(Multiply, largest, boost);
        let boosted = r.binary_with(Maximum, boosted, least);
        let (bits, exponent) =
            (r.bitcast_convert(boosted, integer), r.scalar_bits(integer, exponent));
        let power = r.binary(And, bits, exponent);
        let (power, one) = (r.bitcast_convert(power, ty), r.scalar(ty, 1.0));
        let factors = [boost, r.binary(Divide, one, power), r.scalar(ty, SIZE)];
        for column in a {
            for factor in factors {
                multiply(r, column, factor);
            }
        }
        Self { boost, power, is_finite: r.unary(UnaryOp::IsFinite, largest) }
    }

    /// The values as one array, for the matrix as it was given.
    fn restore(&self, r: &mut Rewriter<'_>, values: &[Id]) -> Id {
        let values = stack(r, values, 0);
        let values = r.binary_with(Multiply, values, SIZE.recip());
        let values = r.binary(Multiply, values, self.power);
        let values = r.binary(Divide, values, self.boost);
        self.or_nan(r, values)
    }

    fn or_nan(&self, r: &mut Rewriter<'_>, array: Id) -> Id {
        let nan = r.scalar(r.element_type(array), f64::NAN);
        r.select(self.is_finite, array, nan)
    }

    fn info(&self, r: &mut Rewriter<'_>, failure: f64) -> Id {
        let [success, failure] = [0.0, failure].map(|code| r.scalar(ElementType::S32, code));
        r.select(self.is_finite, success, failure)
    }
}

#[derive(Clone)]
struct Jacobi {
    a: Columns,
    /// Empty if no vectors are wanted.
    v: Columns,
    is_symmetric: bool,
}

impl Jacobi {
    fn new(r: &mut Rewriter<'_>, a: Columns, is_symmetric: bool, wants_vectors: bool) -> Self {
        let n = if wants_vectors { a.len() } else { 0 };
        let [zero, one] = [0.0, 1.0].map(|value| r.scalar(r.element_type(a[0][0]), value));
        let v = (0..n).map(|j| (0..n).map(|i| if i == j { one } else { zero }).collect()).collect();
        Self { a, v, is_symmetric }
    }

    fn pairs(&self) -> Vec<(usize, usize)> {
        (1..self.a.len()).flat_map(|q| (0..q).map(move |p| (p, q))).collect()
    }

    /// The scalars that a loop carries. Of a symmetric matrix that is the lower triangle.
    fn state(&self) -> Vec<Id> {
        let skipped = |j: usize| if self.is_symmetric { j } else { 0 };
        let a = self.a.iter().enumerate().flat_map(|(j, column)| &column[skipped(j)..]);
        a.chain(self.v.iter().flatten()).copied().collect()
    }

    fn with_state(&self, state: &[Id]) -> Self {
        let (mut new, mut state) = (self.clone(), state.iter().copied());
        let mut next = || state.next().expect("there is a scalar for each element");
        for j in 0..new.a.len() {
            for i in 0..new.a[j].len() {
                new.a[j][i] = if self.is_symmetric && i < j { new.a[i][j] } else { next() };
            }
        }
        new.v.iter_mut().flatten().for_each(|x| *x = next());
        new
    }

    fn converged(&self, r: &mut Rewriter<'_>) -> Self {
        let mut initial = vec![r.scalar(ElementType::S32, 0.0)];
        initial.extend(self.state());
        let goes_on = |r: &mut Rewriter<'_>, state: &[Id]| {
            let (this, mut any) = (self.with_state(&state[1..]), r.scalar(ElementType::Pred, 0.0));
            for (p, q) in this.pairs() {
                let block = this.block(r, p, q);
                let counts = this.counts(r, block, 1.0);
                any = r.binary(Or, any, counts);
            }
            let is_early = r.compare_with(Direction::Lt, state[0], MOST_SWEEPS);
            r.binary(And, any, is_early)
        };
        let sweep = |r: &mut Rewriter<'_>, state: &[Id]| {
            let mut this = self.with_state(&state[1..]);
            for (p, q) in this.pairs() {
                this.rotate(r, p, q);
            }
            [vec![r.binary_with(Add, state[0], 1.0)], this.state()].concat()
        };
        self.with_state(&r.while_loop(&initial, goes_on, sweep)[1..])
    }

    /// The two diagonal elements that a rotation changes, and between them the one that it removes.
    fn block(&self, r: &mut Rewriter<'_>, p: usize, q: usize) -> [Id; 3] {
        [(p, p), (p, q), (q, q)].map(|(i, j)| match self.is_symmetric {
            true => self.a[i][j],
            false => inner_product(r, &self.a[i], &self.a[j]),
        })
    }

    /// Whether `off` is over a `share` of what may be neglected beside the diagonal.
    fn counts(&self, r: &mut Rewriter<'_>, [first, off, second]: [Id; 3], share: f64) -> Id {
        let is_single = r.element_type(off) == ElementType::F32;
        let epsilon = if is_single { f32::EPSILON.into() } else { f64::EPSILON };
        let (noise, terms) = (epsilon * epsilon * SIZE, self.a[0].len() as f64);
        let (tolerance, floor) = if self.is_symmetric {
            (epsilon, noise)
        } else {
            (epsilon * terms.sqrt(), noise * noise)
        };
        let diagonal = r.binary(Multiply, first, second);
        let diagonal = r.unary(UnaryOp::Abs, diagonal);
        let limit = r.binary_with(Multiply, diagonal, (share * tolerance).powi(2));
        let limit = r.binary_with(Maximum, limit, (share * floor).powi(2));
        let square = r.binary(Multiply, off, off);
        r.compare(Direction::Gt, square, limit)
    }

    fn rotate(&mut self, r: &mut Rewriter<'_>, p: usize, q: usize) {
        let block @ [first, off, second] = self.block(r, p, q);
        // What keeps the loop going is rotated, even if it is rounded differently here.
        let counts = self.counts(r, block, 0.5);
        let [zero, one] = [0.0, 1.0].map(|value| r.scalar(r.element_type(off), value));
        let (gap, twice) = (r.binary(Subtract, second, first), r.binary(Add, off, off));
        let root = length_of(r, &[gap, twice]);
        let root = with_sign_of(r, root, gap);
        let divisor = r.binary(Add, gap, root);
        let tangent = r.binary(Divide, twice, divisor);
        let tangent = r.select(counts, tangent, zero);
        let secant = length_of(r, &[one, tangent]);
        let cosine = r.binary(Divide, one, secant);
        let sine = r.binary(Multiply, tangent, cosine);

        for columns in [&mut self.a, &mut self.v].into_iter().filter(|all| !all.is_empty()) {
            for row in 0..columns[0].len() {
                let (x, y) = (columns[p][row], columns[q][row]);
                let [cx, cy] = [x, y].map(|element| r.binary(Multiply, cosine, element));
                columns[p][row] = subtract_product(r, cx, sine, y);
                columns[q][row] = sum_of_products(r, cy, [(sine, x)].into_iter());
            }
        }
        if self.is_symmetric {
            self.a[p][p] = subtract_product(r, first, tangent, off);
            self.a[q][q] = sum_of_products(r, second, [(tangent, off)].into_iter());
            self.a[p][q] = r.select(counts, zero, off);
            self.a[q][p] = self.a[p][q];
            for k in 0..self.a.len() {
                (self.a[k][p], self.a[k][q]) = (self.a[p][k], self.a[q][k]);
            }
        }
    }
}

/// Puts each value `before` those after it, and takes along the columns of matrices, which may be empty.
fn sort(r: &mut Rewriter<'_>, before: Direction, values: &mut [Id], matrices: &mut [&mut Columns]) {
    for i in 0..values.len() {
        for j in i + 1..values.len() {
            let is_misplaced = r.compare(before, values[j], values[i]);
            let mut ordered = |x, y| (r.select(is_misplaced, y, x), r.select(is_misplaced, x, y));
            (values[i], values[j]) = ordered(values[i], values[j]);
            for columns in matrices.iter_mut().filter(|columns| !columns.is_empty()) {
                for row in 0..columns[0].len() {
                    (columns[i][row], columns[j][row]) = ordered(columns[i][row], columns[j][row]);
                }
            }
        }
    }
}

/// The factor, 1 or -1, that gives a vector the sign that the routines give it.
fn chosen_sign(r: &mut Rewriter<'_>, vector: &[Id]) -> Id {
    let ty = r.element_type(vector[0]);
    let weights: Vec<_> = (0..vector.len()).map(|row| r.scalar(ty, sign_weight(row))).collect();
    let (sum, one) = (inner_product(r, vector, &weights), r.scalar(ty, 1.0));
    with_sign_of(r, one, sum)
}

/// `x`, negated if `other` is below zero.
fn with_sign_of(r: &mut Rewriter<'_>, x: Id, other: Id) -> Id {
    let (is_negative, negated) =
        (r.compare_with(Direction::Lt, other, 0.0), r.unary(UnaryOp::Negate, x));
    r.select(is_negative, negated, x)
}

fn inner_product(r: &mut Rewriter<'_>, x: &[Id], y: &[Id]) -> Id {
    let first = r.binary(Multiply, x[0], y[0]);
    sum_of_products(r, first, x[1..].iter().copied().zip(y[1..].iter().copied()))
}

fn length_of(r: &mut Rewriter<'_>, x: &[Id]) -> Id {
    let square = inner_product(r, x, x);
    r.unary(UnaryOp::Sqrt, square)
}

fn multiply(r: &mut Rewriter<'_>, vector: &mut [Id], factor: Id) {
    for x in vector {
        *x = r.binary(Multiply, *x, factor);
    }
}

fn transposed(lines: &[Vec<Id>]) -> Vec<Vec<Id>> {
    (0..lines[0].len()).map(|at| lines.iter().map(|line| line[at]).collect()).collect()
}
