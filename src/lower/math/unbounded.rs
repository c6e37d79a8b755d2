//! Floats whose exponent is held apart, so that products of them neither overflow nor underflow.

use std::ops;

use super::Expr;
use super::exact::{decompose, from_exponent, normalize, rounder, two_product};

/// `significand * 2^exponent`. Both are floats, and the first is near 1 or zero.
#[derive(Clone, Copy)]
pub(super) struct Unbounded<'a> {
    significand: Expr<'a>,
    exponent: Expr<'a>,
}

/// Low enough that a zero never sets the exponent of a sum.
const EXPONENT_OF_ZERO: f64 = -10_000.0;

/// `2^k` for a whole `k` of at most the bias, or zero where that is not normal.
fn two_to_the(k: Expr) -> Expr {
    let bias = k.exponent_bias() as f64;
    from_exponent((k.at_least(-bias) + (rounder(k) + bias)).bits())
}

/// `a b + c d`, accurate even where the products cancel.
pub(super) fn sum_of_products([a, b, c, d]: [Expr; 4]) -> Expr {
    let [(first, first_lost), (second, second_lost)] = [two_product(a, b), two_product(c, d)];
    first + second + (first_lost + second_lost)
}

impl<'a> Unbounded<'a> {
    /// `x` must be finite.
    pub(super) fn new(x: Expr<'a>) -> Self {
        let [normal, offset] = normalize(x.abs());
        let parts = decompose(normal);
        Self {
            significand: parts.significand.unless(x.eq(0.0), 0.0) | x.sign_bit(),
            exponent: (parts.offset_exponent - offset).unless(x.eq(0.0), EXPONENT_OF_ZERO),
        }
    }

    pub(super) fn sum_of_products([a, b, c, d]: [Self; 4]) -> Self {
        let (first, second) = (a.exponent + b.exponent, c.exponent + d.exponent);
        let exponent = first.max_or_second(second);
        let significand = sum_of_products([
            a.significand * two_to_the(first - exponent),
            b.significand,
            c.significand * two_to_the(second - exponent),
            d.significand,
        ]);
        Self { significand, exponent }
    }

    pub(super) fn rounded(self) -> Expr<'a> {
        // Two factors reach both the denormals and infinity.
        let limit = 2.0 * (self.exponent.exponent_bias() - 1) as f64;
        let exponent = self.exponent.at_least(-limit).at_most(limit);
        let half = (exponent * 0.5).floor();
        self.significand * two_to_the(half) * two_to_the(exponent - half)
    }
}

impl ops::Neg for Unbounded<'_> {
    type Output = Self;
    fn neg(self) -> Self {
        Self { significand: -self.significand, ..self }
    }
}

impl ops::Div for Unbounded<'_> {
    type Output = Self;
    fn div(self, divisor: Self) -> Self {
        let significand = self.significand / divisor.significand;
        Self { significand, exponent: self.exponent - divisor.exponent }
    }
}
