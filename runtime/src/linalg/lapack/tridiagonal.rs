//! Tridiagonal solves by elimination with partial pivoting (`gtsv`).

use num_traits::{Float, One};

use super::vector::{largest_part, taxicab};
use crate::linalg::plan::Problem;
use crate::linalg::scalar::Scalar;

/// Three diagonals of `n` elements. Elimination leaves U in them, with its second superdiagonal
/// in `below[1..]`.
struct Bands<'a, T> {
    below: &'a mut [T],
    diagonal: &'a mut [T],
    above: &'a mut [T],
}

pub(super) fn gtsv<T: Scalar>(below: &[T], problem: &mut Problem) {
    let operands = [below, problem.operand(), problem.operand(), problem.operand()];
    let [below, diagonal, above, x] = operands.map(|operand| problem.result_from(operand));
    let mut bands = Bands { below, diagonal, above };
    bands.eliminate(x);
    let singular = bands.diagonal.iter().position(T::is_zero);
    if singular.is_none() {
        bands.substitute(x, T::over);
    }
    problem.set_info(singular.map_or(0, |row| row as i32 + 1));
}

/// Solves a system that may be singular, as inverse iteration needs: a pivot that would give an
/// infinite quotient is moved away from zero, by as little as rounding could have.
pub(super) fn perturbed_gtsv<T: Scalar>(below: &[T], problem: &mut Problem) {
    let [below, diagonal, above] = [below, problem.operand(), problem.operand()].map(|operand| {
        let copy = problem.scratch(operand.len());
        copy.copy_from_slice(operand);
        copy
    });
    let b = problem.operand();
    let x = problem.result_from(b);
    let mut bands = Bands { below, diagonal, above };
    bands.eliminate(x);
    let size =
        largest_part(bands.diagonal).max(largest_part(&bands.above[..bands.above.len() - 1]));
    let tiny = T::Part::min_positive_value();
    bands.substitute(x, |numerator, mut pivot| {
        let mut nudge = (size * T::Part::epsilon()).max(tiny).copysign(pivot.re());
        // The nudge doubles, so the pivot reaches 1 within the range of the exponent.
        while taxicab(pivot) < T::Part::one() && taxicab(numerator) * tiny >= taxicab(pivot) {
            pivot += T::from_real(nudge);
            nudge = nudge + nudge;
        }
        numerator.over(pivot)
    });
}

impl<T: Scalar> Bands<'_, T> {
    fn eliminate(&mut self, b: &mut [T]) {
        let Self { below, diagonal, above } = self;
        let n = diagonal.len();
        for i in 1..n {
            if below[i].is_zero() {
                continue;
            }
            let exchange = taxicab(diagonal[i - 1]) < taxicab(below[i]);
            if exchange {
                std::mem::swap(&mut diagonal[i - 1], &mut below[i]);
                std::mem::swap(&mut above[i - 1], &mut diagonal[i]);
            }
            let factor = std::mem::replace(&mut below[i], T::zero()).over(diagonal[i - 1]);
            diagonal[i] -= factor * above[i - 1];
            if exchange && i + 1 < n {
                below[i] = above[i];
                above[i] *= -factor;
            }
            for column in b.chunks_exact_mut(n) {
                if exchange {
                    column.swap(i - 1, i);
                }
                column[i] -= factor * column[i - 1];
            }
        }
    }

    fn substitute(&self, b: &mut [T], divide: impl Fn(T, T) -> T) {
        let n = self.diagonal.len();
        for x in b.chunks_exact_mut(n.max(1)) {
            for i in (0..n).rev() {
                let mut rest = x[i];
                if i + 1 < n {
                    rest -= self.above[i] * x[i + 1];
                }
                if i + 2 < n {
                    rest -= self.below[i + 1] * x[i + 2];
                }
                x[i] = divide(rest, self.diagonal[i]);
            }
        }
    }
}
