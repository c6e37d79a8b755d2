//! The exponential, and the functions that are made from it.

use std::f64::consts::{LN_2 as WHOLE_LN_2, LOG2_E};

use super::Expr;
use super::coefficients::{COTH, ERF, ERFC_ROOT, EXP, EXP2, EXPM1, LN_2, LOG_ERFC, SINH};
use super::exact::{from_exponent, rounder, two_sum};
use super::slow_units::{denormal, denormal_shift};
use crate::native::{IntCondition, Lane};

/// `x = n log(2) + high + n * low_per_step`, with `high` exact and the remainder at most `log(2) / 2`.
struct Reduced<'a> {
    n: Expr<'a>,
    /// An integer whose low bits are `n` plus the offset that was asked for.
    exponent: Expr<'a>,
    high: Expr<'a>,
    low_per_step: f64,
}

impl<'a> Reduced<'a> {
    fn new(x: Expr<'a>, offset: i64) -> Self {
        let [ln2_high, ln2_low] = LN_2.pieces(x);
        let rounder = rounder(x) + offset as f64;
        let rounded = x.fma(LOG2_E, rounder);
        let n = rounded - rounder;
        Self { n, exponent: rounded.bits(), high: n.fma(-ln2_high, x), low_per_step: -ln2_low }
    }

    fn remainder(&self) -> Expr<'a> {
        self.n.fma(self.low_per_step, self.high)
    }

    fn exp_of_remainder(&self) -> Expr<'a> {
        let r = self.remainder();
        (r * r).fma(EXP.at(r), r) + 1.0
    }

    /// `x * 2^(n + shift)`, for an offset of twice the bias plus `shift`.
    fn scale(&self, x: Expr<'a>, shift: i64) -> Expr<'a> {
        let n = if shift == 0 { self.n } else { self.n + shift as f64 };
        scale(x, n, self.exponent)
    }
}

/// `x * 2^n`, where the low bits of `exponent` are `n` plus twice the bias. Two factors reach the
/// denormals and infinity.
fn scale<'a>(x: Expr<'a>, n: Expr<'a>, exponent: Expr<'a>) -> Expr<'a> {
    if let Some(scaled) = x.emitter(|e| e.scale(x.value, n.value)) {
        return x.emit(|_| scaled);
    }
    let first = from_exponent(exponent >> 1);
    let second = (from_exponent(exponent).bits() - first.bits()).as_float();
    x * first * second
}

/// Beyond this, `exp` is far outside the range of floats, and its square root is still inside.
pub(super) fn exp_limit(x: Expr) -> f64 {
    x.by_width(170.0, 1400.0)
}

/// `x`, within the range that an exponential handles, which ends at `limit`.
fn limited_for_exp(x: Expr, limit: f64) -> Expr {
    // On Intel processors, the scaling instruction takes 200 cycles for a result that underflows,
    // unless it does so by far. A masked softmax is half made of those.
    let reach = if x.emitter(|e| e.can_scale(x.value)) { 8.0 } else { 1.0 };
    x.at_least(-reach * limit).at_most(limit)
}

/// `exp(x) * 2^shift`, for a small shift, with no overflow on the way.
pub(super) fn scaled_exp(x: Expr, shift: i64) -> Expr {
    let x = limited_for_exp(x, exp_limit(x));
    let reduced = Reduced::new(x, 2 * x.exponent_bias() + shift);
    reduced.scale(reduced.exp_of_remainder(), shift)
}

pub(crate) fn exp(x: Expr) -> Expr {
    scaled_exp(x, 0)
}

/// [`exp`], which makes its denormal results from integers. An Intel processor takes some 160 cycles to
/// round a product to one.
pub(crate) fn exp_of_tail(x: Expr) -> Expr {
    if x.lanes() == 1 {
        return exp(x);
    }
    let [power] = Expr::pure("exp_of_tail", [x], |[x]| {
        let bias = x.exponent_bias();
        let reduced = Reduced::new(limited_for_exp(x, exp_limit(x)), 2 * bias);
        let (n, near_one) = (reduced.n, reduced.exp_of_remainder());
        // Far below, as where a mask has put -1e9, a result underflows at no cost.
        let [first, last] =
            [x.by_width(-87.0, -708.0), -4.0 * exp_limit(x)].map(|end| x.constant(end).bits());
        let is_in_tail = (x.bits() - first).compare_int(IntCondition::Below, last - first);
        let with_denormals = || {
            let is_tiny = (n + near_one).lt((2 - bias) as f64);
            // A tiny result is first counted in least denormals.
            let n = is_tiny.select((n + denormal_shift(x) as f64).at_least(-2.0), n);
            let scaled = scale(near_one, n, (n + (rounder(x) + (2 * bias) as f64)).bits());
            [is_tiny.select(denormal(scaled), scaled)]
        };
        is_in_tail.any().rare_branch(with_denormals, || [reduced.scale(near_one, 0)])
    });
    power
}

pub(crate) fn exp2(x: Expr) -> Expr {
    let x = limited_for_exp(x, x.by_width(245.0, 2020.0));
    let rounder = rounder(x) + (2 * x.exponent_bias()) as f64;
    let rounded = x + rounder;
    let n = rounded - rounder;
    let fraction = x - n;
    scale(fraction.fma(EXP2.at(fraction), 1.0), n, rounded.bits())
}

/// `exp(high + low)`, close enough that a result which is a float comes out exactly.
pub(super) fn exp_of_sum<'a>(high: Expr<'a>, low: Expr<'a>) -> Expr<'a> {
    let limited = limited_for_exp(high, exp_limit(high));
    exp_of_limited_sum(limited, limited.eq(high).select(low, 0.0))
}

/// [`exp_of_sum`], for `|high|` up to [`exp_limit`] and `|low|` up to 0.015.
pub(super) fn exp_of_limited_sum<'a>(high: Expr<'a>, low: Expr<'a>) -> Expr<'a> {
    let reduced = Reduced::new(high, 2 * high.exponent_bias());
    let low = reduced.n.fma(reduced.low_per_step, low);
    let r = reduced.high + low;
    let (head, lost) = two_sum(high.constant(1.0), reduced.high);
    reduced.scale(head + (r * r).fma(EXPM1.at(r), lost + low), 0)
}

pub(crate) fn expm1(x: Expr) -> Expr {
    let limited = x.at_least(-40.0).at_most(x.by_width(89.0, 710.0));
    // Half of the result is computed, because 2^n can overflow where the result does not.
    let reduced = Reduced::new(limited, x.exponent_bias() - 1);
    let scale = from_exponent(reduced.exponent);
    let r = reduced.remainder();
    let tail = (r * r).fma(EXPM1.at(r), reduced.n * reduced.low_per_step);
    let half = scale.fma(tail, scale.fma(reduced.high, scale - 0.5));
    (half + half).unless(x.abs().lt(1e-18), x)
}

pub(crate) fn logistic(x: Expr) -> Expr {
    let small = exp(x | -0.0);
    x.lt(0.0).select(small, 1.0) / (small + 1.0)
}

/// With `|x| = n log(2) / 2 + r` and `c = r coth(r)`, `exp(2 |x|)` is `2^n (c + r) / (c - r)`.
/// That division merges with the one that `tanh` needs anyway, and `c` is a very short series.
pub(crate) fn tanh(x: Expr) -> Expr {
    let magnitude = x.abs().at_most(x.by_width(10.0, 20.0));
    let rounder = rounder(x) + x.exponent_bias() as f64;
    let rounded = magnitude.fma(2.0 * LOG2_E, rounder);
    // The error of this step grows with n, but the slope of tanh falls much faster.
    let r = (rounded - rounder).fma(-0.5 * WHOLE_LN_2, magnitude);
    let scale = from_exponent(rounded.bits());
    let z = r * r;
    let c_minus_one = z * COTH.at(z);
    let (below, above) = (scale - 1.0, scale + 1.0);
    let numerator = below.fma(c_minus_one, above.fma(r, below));
    let denominator = (c_minus_one - r).fma(2.0, numerator) + 2.0;
    (numerator / denominator) | x.sign_bit()
}

pub(crate) fn sinh(x: Expr) -> Expr {
    let magnitude = x.abs();
    let half = scaled_exp(magnitude, -1);
    let near_zero = (magnitude * (x * x)).fma(SINH.at(x * x), magnitude);
    magnitude.lt(1.0).select(near_zero, half - 0.25 / half) | x.sign_bit()
}

pub(crate) fn cosh(x: Expr) -> Expr {
    let half = scaled_exp(x.abs(), -1);
    half + 0.25 / half
}

pub(crate) fn erf(x: Expr) -> Expr {
    let magnitude = x.abs().at_most(x.by_width(4.0, 6.0));
    let near_zero = magnitude.fma(ERF.at_by_horner(magnitude * magnitude), magnitude);
    let far = if x.lane() == Lane::F32 {
        let root = ERFC_ROOT.at_by_horner(magnitude - 1.0);
        let fourth_power = (root * root) * (root * root);
        (-fourth_power).fma(fourth_power, 1.0)
    } else {
        let reduced = Reduced::new(LOG_ERFC.at(magnitude - 1.0), x.exponent_bias());
        (-reduced.exp_of_remainder()).fma(from_exponent(reduced.exponent), 1.0)
    };
    magnitude.ge(1.0).select(far, near_zero) | x.sign_bit()
}
