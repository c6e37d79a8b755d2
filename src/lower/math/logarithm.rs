//! The logarithm, and the functions that are made from it.

use std::f64::consts::{LN_2 as WHOLE_LN_2, LOG2_E};

use super::Expr;
use super::coefficients::{LN_2, LOG, LOG_RATIO};
use super::exact::{decompose, exponent_offset, is_not_positive_normal, normalize};
use crate::native::Lane;

/// `log(2^k (1 + f))`, where `1 + f` is between `sqrt(1/2)` and `sqrt(2)`.
fn log_of_parts<'a>(k: Expr<'a>, f: Expr<'a>) -> Expr<'a> {
    if f.lane() == Lane::F32 {
        return k.fma(WHOLE_LN_2, (f * f).fma(LOG.at(f), f));
    }
    // A polynomial in f would need 20 terms. log(1 + f) = 2 s + s^3 P(s^2), and 2 s = f - s f.
    let [ln2_high, ln2_low] = LN_2.pieces(f);
    let s = f / (f + 2.0);
    let z = s * s;
    s.fma(z.fma(LOG_RATIO.at(z), -f), k * ln2_low) + k.fma(ln2_high, f)
}

/// `k` and `f`, where `x = 2^k (1 + f)`. Where the logarithm is not finite, it is `k`.
fn parts_for_log(x: Expr) -> (Expr, Expr) {
    let [normal, offset] = Expr::pure("log", [x], |[x]| {
        is_not_positive_normal(x).rarely([x, x.constant(exponent_offset(x))], || {
            // An offset that is not finite passes to the result with its sign changed.
            let [normal, offset] = normalize(x);
            let offset = x.lt(f64::INFINITY).select(offset, -x);
            [normal, offset.unless(x.eq(0.0), f64::INFINITY).unless(x.lt(0.0), f64::NAN)]
        })
    });
    let parts = decompose(normal);
    (parts.offset_exponent - offset, parts.significand - 1.0)
}

pub(crate) fn log(x: Expr) -> Expr {
    let (k, f) = parts_for_log(x);
    log_of_parts(k, f)
}

pub(crate) fn log2(x: Expr) -> Expr {
    let (k, f) = parts_for_log(x);
    // log(1 + f) - f, by the series of `log_of_parts`.
    let tail = if f.lane() == Lane::F32 {
        f * f * LOG.at(f)
    } else {
        let s = f / (f + 2.0);
        s * (s * s).fma(LOG_RATIO.at(s * s), -f)
    };
    f.fma(LOG2_E, tail * LOG2_E) + k
}

/// `log(1 + x)` for a finite `x` above -1. A zero result may have either sign.
fn log1p_of_ordinary(x: Expr) -> Expr {
    let parts = decompose(x + 1.0);
    // f = (1 + x) / 2^k - 1, without rounding 1 + x. The 4 keeps the power normal at the largest k.
    let [scaled, four] =
        [x, x.constant(4.0)].map(|value| (value.bits() - parts.exponent_field).as_float());
    log_of_parts(parts.offset_exponent - exponent_offset(x), scaled + four.fma(0.25, -1.0))
}

pub(crate) fn log1p(x: Expr) -> Expr {
    let [result] = Expr::pure("log1p", [x], |[x]| {
        is_not_positive_normal(x + 1.0).rarely([log1p_of_ordinary(x) | x.sign_bit()], || {
            [x.unless(x.eq(-1.0), f64::NEG_INFINITY).unless(x.lt(-1.0), f64::NAN)]
        })
    });
    result
}

/// From here on, adding 1 changes no float, and squaring does not yet overflow.
const LARGE: f64 = 1e18;

/// `log1p(argument)`, or `log(2 x)` if `x` is large.
fn log1p_or_log_of_double<'a>(x: Expr<'a>, argument: Expr<'a>) -> Expr<'a> {
    let is_large = x.gt(LARGE);
    let logarithm = log1p_of_ordinary(is_large.select(x, argument));
    x.lt(f64::INFINITY).select(logarithm.unless(is_large, logarithm + WHOLE_LN_2), x)
}

pub(crate) fn asinh(x: Expr) -> Expr {
    let magnitude = x.abs();
    let argument = magnitude + x * x / (x.fma(x, 1.0).sqrt() + 1.0);
    log1p_or_log_of_double(magnitude, argument) | x.sign_bit()
}

pub(crate) fn acosh(x: Expr) -> Expr {
    let excess = x - 1.0;
    let argument = excess + excess.fma(excess, excess + excess).sqrt();
    log1p_or_log_of_double(x, argument).unless(x.lt(1.0), f64::NAN)
}

pub(crate) fn atanh(x: Expr) -> Expr {
    let magnitude = x.abs();
    let twice = magnitude + magnitude;
    let inside = log1p_of_ordinary(twice.fma(magnitude / (1.0 - magnitude), twice)) * 0.5;
    let outside = x.constant(f64::NAN).unless(magnitude.eq(1.0), f64::INFINITY);
    magnitude.lt(1.0).select(inside, outside) | x.sign_bit()
}
