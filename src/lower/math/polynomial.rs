//! Tables of constants for both precisions, and their evaluation as polynomials.

use smallvec::SmallVec;

use super::Expr;

/// Numbers for f32 and for f64. A polynomial's begin with the constant term.
pub(super) struct Table {
    pub(super) single: &'static [f32],
    pub(super) double: &'static [f64],
}

impl Table {
    /// The numbers for the precision of `x`.
    pub(super) fn numbers(&self, x: Expr) -> SmallVec<[f64; 24]> {
        if x.by_width(true, false) {
            self.single.iter().map(|&number| f64::from(number)).collect()
        } else {
            self.double.into()
        }
    }

    /// The first `N` numbers for the precision of `x`.
    pub(super) fn pieces<const N: usize>(&self, x: Expr) -> [f64; N] {
        let numbers = self.numbers(x);
        std::array::from_fn(|i| numbers[i])
    }

    /// The polynomial at `x`.
    pub(super) fn at<'a>(&self, x: Expr<'a>) -> Expr<'a> {
        estrin(&self.numbers(x), x)
    }

    /// The polynomial at `x` by Horner's rule, which is slower to finish but rounds less.
    pub(super) fn at_by_horner<'a>(&self, x: Expr<'a>) -> Expr<'a> {
        let terms = self.numbers(x).into_iter().rev().map(|number| x.constant(number));
        terms.reduce(|sum, term| sum.fma(x, term)).expect("a polynomial has coefficients")
    }
}

/// Estrin's scheme, whose depth is the logarithm of the degree.
fn estrin<'a>(coefficients: &[f64], x: Expr<'a>) -> Expr<'a> {
    match *coefficients {
        [constant] => x.constant(constant),
        // As deep as the general case, with no square.
        [c0, c1, c2] => x.fma(c2, c1).fma(x, c0),
        _ => {
            let squarings = (coefficients.len() - 1).ilog2();
            let (low, high) = coefficients.split_at(1 << squarings);
            let power = (0..squarings).fold(x, |power, _| power * power);
            estrin(high, x).fma(power, estrin(low, x))
        }
    }
}
