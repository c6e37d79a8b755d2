//! Powers and roots.

use super::Expr;
use super::coefficients::{CBRT, LN_2, LOG_RATIO, LOG_RATIO_TAIL, TWO_THIRDS};
use super::exact::{
    binade, decompose, exponent_offset, from_exponent, is_not_positive_normal, least_normal,
    normalize, residual, rounder, two_product, two_sum,
};
use super::exponential::{exp_limit, exp_of_limited_sum, exp_of_sum};
use crate::native::Lane;

/// `log(2^k m)` as a sum of two floats, with about 12 more bits than one holds.
fn extended_log<'a>(k: Expr<'a>, m: Expr<'a>) -> (Expr<'a>, Expr<'a>) {
    // log(m) = 2 s + s^3 (2/3 + s^2 P(s^2)) for s = (m - 1) / (m + 1).
    let f = m - 1.0;
    let (divisor, divisor_low) = two_sum(m.constant(2.0), f);
    let reciprocal = 1.0 / divisor;
    let s = f * reciprocal;
    let s_low = (-s).fma(divisor_low, residual(-s, divisor, f)) * reciprocal;

    let (z, z_low) = two_product(s, s);
    let (cube, cube_low) = two_product(z, s);
    let [two_thirds, two_thirds_low] = TWO_THIRDS.pieces(m);
    let (factor, factor_low) =
        two_sum(m.constant(two_thirds), z.fma(LOG_RATIO_TAIL.at(z), two_thirds_low));
    let (term, term_low) = two_product(cube, factor);
    let term_low = z_low.fma(s, cube_low).fma(factor, cube.fma(factor_low, term_low));

    let [ln2_high, ln2_low] = LN_2.pieces(m);
    let (head, first_lost) = two_sum(k * ln2_high, s + s);
    let (head, second_lost) = two_sum(head, term);
    // The slope of log(m) in s is 2 / (1 - s^2).
    let slope = z.fma(2.0, 2.0).fma(z, 2.0);
    two_sum(head, k.fma(ln2_low, s_low.fma(slope, term_low) + (first_lost + second_lost)))
}

pub(crate) fn pow<'a>(x: Expr<'a>, y: Expr<'a>) -> Expr<'a> {
    let [result] = Expr::pure("pow", [x, y], |[x, y]| [power(x, y)]);
    result
}

/// `k` and `m`, where `|x| = 2^k m`, if `x` is finite and not zero.
fn exponent_and_significand(x: Expr) -> (Expr, Expr) {
    let usual = [x.abs(), x.constant(exponent_offset(x))];
    let [normal, offset] = x.abs().lt(least_normal(x)).rarely(usual, || normalize(x.abs()));
    let parts = decompose(normal);
    (parts.offset_exponent - offset, parts.significand)
}

/// `log|x|` as two floats. It stands alone so that a constant base is not taken apart in every iteration.
fn log_of_magnitude(x: Expr) -> [Expr; 2] {
    Expr::pure("log of magnitude", [x], |[x]| {
        let (k, m) = exponent_and_significand(x);
        extended_log(k, m).into()
    })
}

fn power<'a>(x: Expr<'a>, y: Expr<'a>) -> Expr<'a> {
    let [log_high, log_low] = log_of_magnitude(x);
    // At this size, any base but 1 has long overflowed or vanished.
    let limited = y.at_least(-1e30).at_most(1e30);
    let (high, low) = two_product(limited, log_high);
    let power = exp_of_sum(high, limited.fma(log_low, low));
    with_special_bases(x, y, power).unless(x.eq(1.0), 1.0)
}

/// [`pow`], for an exponent no further from zero than [`SMALL_EXPONENT`](crate::hlo::Intrinsic::SMALL_EXPONENT).
///
/// The series of the logarithm then needs no second float, and the exponential can reduce its argument without
/// waiting for it. That shortens the chain of operations that each step of an adaptive solver waits for.
pub(crate) fn small_power<'a>(x: Expr<'a>, y: Expr<'a>) -> Expr<'a> {
    let [result] = Expr::pure("small power", [x, y], |[x, y]| {
        let (k, m) = exponent_and_significand(x);
        // From here on the result has long overflowed or vanished, whatever `m` is.
        let reach = 1.4 * exp_limit(x) / y.abs();
        let k = k.min_or_second(reach).max_or_second(-reach);

        // log(m) = 2 s + s^3 P(s^2), for s = f / (2 + f).
        let f = m - 1.0;
        let s = f / (m + 1.0);
        let z = s * s;
        let series = match x.lane() {
            Lane::F32 => z.fma(LOG_RATIO_TAIL.at(z), 2.0 / 3.0),
            _ => LOG_RATIO.at(z),
        };
        // Rounding `s` has taken `remainder / (1 + s)` from the logarithm.
        let remainder = residual(-s, f, s.fma(-2.0, f));
        let [ln2_high, ln2_low] = LN_2.pieces(x);
        let (head, lost) = two_sum(k * ln2_high, s + s);
        let log_low = remainder.fma(z - s, k.fma(ln2_low, remainder)) + lost;

        let (high, low) = two_product(y, head);
        let low = (y * s * z).fma(series, y.fma(log_low, low));
        [with_special_bases(x, y, exp_of_limited_sum(high, low))]
    });
    result
}

/// `x^y`, given the `power` that is `|x|^y` where `x` is finite and not zero.
fn with_special_bases<'a>(x: Expr<'a>, y: Expr<'a>, power: Expr<'a>) -> Expr<'a> {
    let [result] = is_not_positive_normal(x).rarely([power], || {
        let magnitude = x.abs();
        let is_extreme = magnitude.eq(0.0) | magnitude.eq(f64::INFINITY);
        let extreme = y.gt(0.0).select(magnitude, y.lt(0.0).select(1.0 / magnitude, y));
        let is_integer = y.trunc().eq(y);
        let is_odd = is_integer & (y * 0.5).trunc().ne(y * 0.5);
        let is_undefined = x.is_nan() | (x.lt(0.0) & !is_integer);
        let unsigned = power.unless(is_undefined, f64::NAN).unless(is_extreme, extreme);
        [(unsigned | is_odd.select(x.sign_bit(), 0.0)).unless(y.eq(0.0), 1.0)]
    });
    result
}

pub(crate) fn cbrt(x: Expr) -> Expr {
    let magnitude = x.abs();
    let [normal, offset] = normalize(magnitude);
    let parts = decompose(normal);
    // |x| = 8^third * reduced, and reduced = 2^rest * significand for a rest of -1, 0 or 1.
    let k = parts.offset_exponent - offset;
    let rounder = rounder(x) + x.exponent_bias() as f64;
    let third = k.fma(1.0 / 3.0, rounder);
    let rest = (third - rounder).fma(-3.0, k);
    let at_rest =
        |up: f64| rest.fma((up + 1.0 / up) / 2.0 - 1.0, (up - 1.0 / up) / 2.0).fma(rest, 1.0);
    let reduced = parts.significand * at_rest(2.0);
    let mut root = CBRT.at(parts.significand) * at_rest(1.259_921_049_894_873_2);
    for _ in 0..x.by_width(1, 2) {
        let square = root * root;
        root = root - residual(square, root, -reduced) / (square * 3.0);
    }
    let is_ordinary = magnitude.gt(0.0) & magnitude.lt(f64::INFINITY);
    is_ordinary.select((root * from_exponent(third.bits())) | x.sign_bit(), x)
}

/// A power of two near `x`, which is not negative, that is normal and has a normal reciprocal.
pub(super) fn nearby_scale(x: Expr) -> Expr {
    binade(x).at_least(least_normal(x)).at_most(1.0 / least_normal(x))
}

/// `sqrt(x^2 + y^2)`, with no overflow or underflow on the way. An infinity outweighs NaN.
pub(super) fn hypot<'a>(x: Expr<'a>, y: Expr<'a>) -> Expr<'a> {
    let scale = nearby_scale(x.abs().max_or_second(y.abs()));
    // The exponents of a power of two and of its reciprocal add up to twice the bias.
    let twice_bias = scale.bits().constant((2 * x.exponent_bias()) << x.fraction_bits());
    let reciprocal = (twice_bias - scale.bits()).as_float();
    let (a, b) = (x * reciprocal, y * reciprocal);
    (a.fma(a, b * b).sqrt() * scale).unless(x.is_infinite() | y.is_infinite(), f64::INFINITY)
}
