//! The logarithm of the gamma function, and its derivative, on f64 lanes.
//!
//! Polynomials cover 1 to 3, with the functions' zeros factored out, and Stirling's series covers
//! 8 and up. `gamma(x + 1) = x gamma(x)` brings other positive arguments into the first range:
//!
//! ```text
//! lgamma(4.5)  = lgamma(2.5)  + log(3.5 * 2.5)
//! digamma(4.5) = digamma(2.5) + (3.5 + 2.5) / (3.5 * 2.5)
//! lgamma(0.5)  = lgamma(1.5)  - log(0.5)
//! ```
//!
//! Negative arguments are reflected, in code that runs only when there are some.

use std::f64::consts::PI;

use super::coefficients::{DIGAMMA, DIGAMMA_FAR, DIGAMMA_ROOT, LGAMMA, LGAMMA_FAR, SINC};
use super::{Expr, log};

/// Where Stirling's series takes over.
const FAR: f64 = 8.0;

/// A positive argument below [`FAR`], moved to between 1 and 3.
struct Shifted<'a> {
    /// The new argument less 1, which is exact.
    excess: Expr<'a>,
    /// The product of the arguments that a shift down passed through, and its derivative.
    product: Expr<'a>,
    slope: Expr<'a>,
}

impl<'a> Shifted<'a> {
    fn new(x: Expr<'a>) -> Self {
        let (mut argument, mut product, mut slope) = (x, x.constant(1.0), x.constant(0.0));
        for steps in 1..=FAR as u32 - 3 {
            let lower = x - f64::from(steps);
            let moves = lower.ge(2.0);
            argument = argument.unless(moves, lower);
            slope = slope.unless(moves, slope.fma(lower, product));
            product = product.unless(moves, product * lower);
        }
        Self { excess: x.lt(1.0).select(x, argument - 1.0), product, slope }
    }
}

/// `sin(pi x) / pi`, for `|x|` up to 1/2.
fn sine_of_half_turns(x: Expr) -> Expr {
    (x * x * x).fma(SINC.at_by_horner(x * x), x)
}

fn lgamma_of_positive(x: Expr) -> Expr {
    let Shifted { excess, product, .. } = Shifted::new(x);
    let (is_small, is_far) = (x.lt(1.0), x.ge(FAR));
    let logarithm = log((is_small | is_far).select(x, product));
    let centered = excess - 1.0;
    let near = (excess * centered)
        .fma(LGAMMA.at_by_horner(centered), is_small.select(-logarithm, logarithm));
    let reciprocal = 1.0 / x;
    let series =
        reciprocal.fma(LGAMMA_FAR.at(reciprocal * reciprocal), 0.5 * (2.0 * PI).ln() - 0.5);
    is_far.select((x - 0.5).fma(logarithm - 1.0, series), near)
}

pub(crate) fn lgamma(x: Expr) -> Expr {
    let [result] = Expr::pure("lgamma", [x], |[x]| {
        let of_magnitude = lgamma_of_positive(x.abs());
        // Nearer to zero, the sign changes no digit, and the product below would underflow.
        x.lt(-1e-20).rarely([of_magnitude], || {
            // |gamma(x) gamma(-x)| = pi / |x sin(pi x)|
            let sine = sine_of_half_turns(x - x.nearest());
            let reflected = -log((x * sine).abs()) - of_magnitude;
            [reflected.unless(x.eq(x.nearest()), f64::INFINITY)]
        })
    });
    result
}

fn digamma_of_positive(x: Expr) -> Expr {
    let Shifted { excess, product, slope } = Shifted::new(x);
    let is_far = x.ge(FAR);
    let is_outside = x.lt(1.0) | is_far;
    let quotient = slope.unless(is_outside, -1.0) / is_outside.select(x, product);
    let [root_high, root_low] = DIGAMMA_ROOT.pieces(x);
    let near = (excess - root_high - root_low).fma(DIGAMMA.at_by_horner(excess - 1.0), quotient);
    let square = quotient * quotient;
    is_far.select(log(x) + square.fma(DIGAMMA_FAR.at(square), quotient * 0.5), near)
}

pub(crate) fn digamma(x: Expr) -> Expr {
    let [result] = Expr::pure("digamma", [x], |[x]| {
        let is_negative = x.lt(0.0);
        let direct = digamma_of_positive(is_negative.select(1.0 - x, x));
        is_negative.rarely([direct], || {
            // digamma(x) = digamma(1 - x) - pi cot(pi x)
            let offset = x - x.nearest();
            let cosine = sine_of_half_turns(0.5 - offset.abs()) * PI;
            [(direct - cosine / sine_of_half_turns(offset)).unless(offset.eq(0.0), f64::NAN)]
        })
    });
    result
}
