//! Expands the operations of CHLO, which are mostly special functions that HLO lacks.

use std::f64::consts::{FRAC_2_SQRT_PI, PI};

use super::polynomials::{ERF_INV_CENTRE, ERF_INV_TAIL, I1E_FAR, I1E_NEAR, SCALED_ERFC};
use super::{Values, exactly};
use crate::error::{Result, ensure};
use crate::formats::stablehlo::ir::Attributes;
use crate::hlo::Direction::{Eq, Ge, Gt, Le, Lt, Ne};
use crate::hlo::UnaryOp::{Abs, Cos, Exp, Floor, Imag, Log, Log1p, Real, Sign, Sin, Sqrt};
use crate::hlo::{BinaryOp, Direction, UnaryOp, Value};
use crate::shape::ElementType;

/// `None` if there is no expansion of `chlo.{name}`.
#[inline(never)]
pub(super) fn chlo<'b>(
    name: &str,
    operands: &[Value<'b>],
    attributes: &Attributes,
) -> Option<Result<Values<'b>>> {
    let unary =
        |function: &dyn Fn(Value<'b>) -> Value<'b>| exactly(operands).map(|[x]| function(x));
    let binary = |function: &dyn Fn(Value<'b>, Value<'b>) -> Value<'b>| {
        exactly(operands).map(|[x, y]| function(x, y))
    };
    let widened = |function: fn(Value<'b>) -> Value<'b>| in_float(operands, |[x]| function(x));
    let result = match name {
        "top_k" => {
            let pair = attributes.number("k").and_then(|k| unary(&|x| x.top_k(k, true)));
            return Some(pair.map(|pair| [pair.element(0), pair.element(1)].into()));
        }
        "acos" | "acosh" | "asin" | "asinh" | "atanh" | "cosh" | "sinh" | "erf" | "tan" => {
            let op = UnaryOp::from_name(name)?;
            unary(&|x| x.unary(op))
        }
        "mulhi" => binary(&|x, y| x.binary(BinaryOp::MultiplyHigh, y)),
        "atan" => unary(&|x| x.binary(BinaryOp::Atan2, x.filled_with(1.0))),
        "square" => unary(&square),
        "conj" => unary(&|x| {
            if is_complex(x) { x.unary(Real).binary(BinaryOp::Complex, -x.unary(Imag)) } else { x }
        }),
        "is_inf" => unary(&|x| is(x.unary(Abs), Eq, f64::INFINITY)),
        "is_pos_inf" => unary(&|x| is(x, Eq, f64::INFINITY)),
        "is_neg_inf" => unary(&|x| is(x, Eq, f64::NEG_INFINITY)),
        "constant_like" => {
            let value = attributes
                .float("value")
                .or_else(|_| attributes.number("value").map(|value: i64| value as f64));
            value.and_then(|value| unary(&|x| x.filled_with(value)))
        }
        "next_after" => binary(&next_after),
        "erfc" => widened(erfc),
        "erf_inv" => widened(erf_inv),
        "bessel_i1e" => widened(bessel_i1e),
        "lgamma" => widened(lgamma),
        "digamma" => widened(digamma),
        "zeta" => in_float(operands, |[x, q]| zeta(x, q)),
        "polygamma" => in_float(operands, |[n, x]| polygamma(n, x)),
        _ => return None,
    };
    Some(result.map(|value| [value].into_iter().collect()))
}

/// Computes a function of narrow floats in `f32`.
fn in_float<'b, const N: usize>(
    operands: &[Value<'b>],
    function: impl Fn([Value<'b>; N]) -> Value<'b>,
) -> Result<Value<'b>> {
    let operands = exactly::<N>(operands)?;
    let ty = operands[0].array().element_type();
    ensure!(ty.is_float(), "the operation is not defined on {ty}");
    Ok(if ty.is_narrow_float() {
        function(operands.map(|x| x.convert(ElementType::F32))).convert(ty)
    } else {
        function(operands)
    })
}

fn is_complex(x: Value) -> bool {
    x.array().element_type().is_complex()
}

fn is(x: Value<'_>, direction: Direction, constant: f64) -> Value<'_> {
    x.compare(direction, x.filled_with(constant))
}

fn is_whole(x: Value<'_>) -> Value<'_> {
    x.compare(Eq, x.unary(Floor))
}

/// `value`, except that it is `constant` where `condition` holds.
fn unless<'b>(value: Value<'b>, condition: Value<'b>, constant: f64) -> Value<'b> {
    condition.select(value.filled_with(constant), value)
}

fn square(x: Value<'_>) -> Value<'_> {
    if !is_complex(x) {
        return x * x;
    }
    let (a, b) = (x.unary(Real), x.unary(Imag));
    let cancels = a.unary(UnaryOp::IsFinite) & a.unary(Abs).compare(Eq, b.unary(Abs));
    unless((a - b) * (a + b), cancels, 0.0).binary(BinaryOp::Complex, a * b * 2.0)
}

/// Steps the bits, which for one sign are in the order of the magnitudes.
fn next_after<'b>(from: Value<'b>, to: Value<'b>) -> Value<'b> {
    let ty = from.array().element_type();
    let integer = ElementType::integer(ty.bits(), true).unwrap_or(ElementType::S32);
    let (bits, target) = (from.bitcast_convert(integer), to.bitcast_convert(integer));
    let sign = bits.filled_with(f64::NEG_INFINITY);
    let (magnitude, target_magnitude) = (bits & !sign, target & !sign);
    let shrinks = magnitude.compare(Gt, target_magnitude) | is(bits ^ target, Lt, 0.0);
    let stepped =
        is(magnitude, Eq, 0.0).select(target & sign | 1.0, shrinks.select(bits - 1.0, bits + 1.0));
    let arrived = bits.compare(Eq, target) | is(magnitude | target_magnitude, Eq, 0.0);
    let next = arrived.select(target, stepped).bitcast_convert(ty);
    unless(next, from.compare(Ne, from) | to.compare(Ne, to), f64::NAN)
}

/// `powers` run from the constant term up.
fn polynomial<'b>(t: Value<'b>, powers: &[f64]) -> Value<'b> {
    let (last, rest) = (powers[powers.len() - 1], &powers[..powers.len() - 1]);
    rest.iter().rfold(t.filled_with(last), |sum, &coefficient| sum * t + coefficient)
}

/// A polynomial on an interval, in the variable that runs from -1 to 1 across it.
pub(super) struct Piece {
    pub(super) low: f64,
    pub(super) high: f64,
    /// From the constant term up.
    pub(super) powers: &'static [f64],
}

/// The pieces of a function, in ascending order, for `f32` and for `f64`.
pub(super) struct Table {
    pub(super) single: &'static [Piece],
    pub(super) double: &'static [Piece],
}

impl Table {
    fn at<'b>(&self, x: Value<'b>) -> Value<'b> {
        let pieces =
            if x.array().element_type() == ElementType::F64 { self.double } else { self.single };
        let evaluate = |Piece { low, high, powers }: &Piece| {
            polynomial(x * (2.0 / (high - low)) - (high + low) / (high - low), powers)
        };
        let first = evaluate(&pieces[0]);
        pieces[1..]
            .iter()
            .fold(first, |below, piece| is(x, Lt, piece.low).select(below, evaluate(piece)))
    }
}

fn erf_inv(x: Value<'_>) -> Value<'_> {
    let w = -((1.0 - x) * (1.0 + x)).unary(Log);
    let ratio = is(w, Lt, ERF_INV_CENTRE.single[0].high)
        .select(ERF_INV_CENTRE.at(w), ERF_INV_TAIL.at(w.unary(Sqrt)));
    x * unless(ratio, is(x.unary(Abs), Eq, 1.0), f64::INFINITY)
}

fn erfc(x: Value<'_>) -> Value<'_> {
    // Past `last`, the result underflows and the table ends. A multiple of `1 / grain` below it has
    // half of the type's digits.
    let (last, grain, exp_terms, erf_terms) = match x.array().element_type() {
        ElementType::F64 => (28.0, f64::from(1 << 21), 4, 12),
        _ => (12.0, f64::from(1 << 8), 5, 7),
    };
    // The sum of `coefficient(n) t^n / n!`.
    let taylor = |t, terms: u32, coefficient: fn(f64) -> f64| {
        let factorial = |n| (1..=n).map(f64::from).product::<f64>();
        let powers = (0..terms).map(|n| coefficient(n.into()) / factorial(n));
        polynomial(t, &Vec::from_iter(powers))
    };
    let a = x.unary(Abs).binary(BinaryOp::Minimum, x.filled_with(last));
    // The square of the coarse part is exact, which keeps `exp` from magnifying a rounding error.
    let coarse = (a * grain).unary(Floor) * (1.0 / grain);
    let fine = taylor((coarse - a) * (coarse + a), exp_terms, |_| 1.0);
    let scaled = SCALED_ERFC.at(4.0 / (a + 4.0)) / (1.0 + a * 2.0);
    let tail = scaled * fine * (-(coarse * coarse)).unary(Exp);
    let erf = x * taylor(-(x * x), erf_terms, |n| FRAC_2_SQRT_PI / (2.0 * n + 1.0));
    is(a, Lt, 0.5).select(1.0 - erf, is(x, Lt, 0.0).select(2.0 - tail, tail))
}

fn bessel_i1e(x: Value<'_>) -> Value<'_> {
    let a = x.unary(Abs);
    is(a, Le, 1.0 / I1E_FAR.single[0].high)
        .select(x * I1E_NEAR.at(a), x.unary(Sign) * I1E_FAR.at(1.0 / a) / a.unary(Sqrt))
}

/// Lanczos's approximation of the gamma function, for g = 7.
const LANCZOS_SHIFT: f64 = 7.5;
const LANCZOS_CONSTANT: f64 = 0.999_999_999_999_809_9;
const LANCZOS_TERMS: [f64; 8] = [
    676.520_368_121_885_1,
    -1_259.139_216_722_402_8,
    771.323_428_777_653_1,
    -176.615_029_162_140_6,
    12.507_343_278_686_905,
    -0.138_571_095_265_720_12,
    9.984_369_578_019_572e-6,
    1.505_632_735_149_311_6e-7,
];

/// The parts of `gamma(z + 1) = sqrt(2 pi) t^(z + 1/2) exp(-t) series`. Left of 1/2, `z` is reflected.
struct Lanczos<'b> {
    is_reflected: Value<'b>,
    z: Value<'b>,
    t: Value<'b>,
    log_t: Value<'b>,
    series: Value<'b>,
}

impl<'b> Lanczos<'b> {
    fn at(x: Value<'b>) -> Self {
        let is_reflected = is(x, Lt, 0.5);
        let z = is_reflected.select(-x, x - 1.0);
        let terms = (1..).zip(LANCZOS_TERMS);
        let series = terms.fold(x.filled_with(LANCZOS_CONSTANT), |sum, (k, term)| {
            sum + term / (z + f64::from(k))
        });
        let log_t = (z / LANCZOS_SHIFT).unary(Log1p) + LANCZOS_SHIFT.ln();
        Self { is_reflected, z, t: z + LANCZOS_SHIFT, log_t, series }
    }
}

/// `pi` times the distance from the nearest whole number, which sines then take without loss.
fn reduced_angle(x: Value<'_>) -> Value<'_> {
    (x - x.unary(UnaryOp::RoundNearestEven)) * PI
}

fn lgamma(x: Value<'_>) -> Value<'_> {
    let Lanczos { is_reflected, z, t, log_t, series } = Lanczos::at(x);
    // Factoring the logarithm out keeps the product from overflowing before the difference is taken.
    let direct = (z + 0.5 - t / log_t) * log_t + (2.0 * PI).sqrt().ln() + series.unary(Log);
    let log_sine = reduced_angle(x).unary(Abs).unary(Sin).unary(Log);
    let is_pole = is(x.unary(Abs), Eq, f64::INFINITY) | is_reflected & is_whole(x);
    unless(is_reflected.select(PI.ln() - log_sine - direct, direct), is_pole, f64::INFINITY)
}

fn digamma(x: Value<'_>) -> Value<'_> {
    let Lanczos { is_reflected, z, t, log_t, series } = Lanczos::at(x);
    let slope = (1..).zip(LANCZOS_TERMS).fold(x.filled_with(0.0), |sum, (k, term)| {
        let shifted = z + f64::from(k);
        sum - term / (shifted * shifted)
    });
    let direct = log_t + slope / series - (LANCZOS_SHIFT - 0.5) / t;
    let angle = reduced_angle(x);
    let reflected = direct - angle.unary(Cos) * PI / angle.unary(Sin);
    unless(is_reflected.select(reflected, direct), is_reflected & is_whole(x), f64::NAN)
}

/// Hurwitz's zeta function, by the Euler-Maclaurin formula.
fn zeta<'b>(x: Value<'b>, q: Value<'b>) -> Value<'b> {
    const DIRECT_TERMS: u32 = 9;
    /// The Bernoulli numbers B2, B4, and so on.
    const BERNOULLI: [f64; 12] = [
        1.0 / 6.0,
        -1.0 / 30.0,
        1.0 / 42.0,
        -1.0 / 30.0,
        5.0 / 66.0,
        -691.0 / 2730.0,
        7.0 / 6.0,
        -3617.0 / 510.0,
        43867.0 / 798.0,
        -174_611.0 / 330.0,
        854_513.0 / 138.0,
        -236_364_091.0 / 2730.0,
    ];
    let power = |k: u32| (q + f64::from(k)).binary(BinaryOp::Power, -x);
    let direct = (1..DIRECT_TERMS).fold(power(0), |sum, k| sum + power(k));
    let (a, last) = (q + f64::from(DIRECT_TERMS), power(DIRECT_TERMS));
    let inverse_square = 1.0 / (a * a);
    let corrections =
        BERNOULLI.iter().enumerate().rfold(x.filled_with(0.0), |higher, (index, &number)| {
            let n = 2.0 * index as f64 + 2.0;
            number
                + higher
                    * (x + (n - 1.0))
                    * (x + n)
                    * inverse_square
                    * (1.0 / ((n + 1.0) * (n + 2.0)))
        });
    let tail = last * (a / (x - 1.0) + 0.5 + x / a * 0.5 * corrections);
    let sum = is(last, Eq, 0.0).select(direct, direct + tail);
    let is_undefined = is(x, Lt, 1.0) | is(q, Le, 0.0) & !is_whole(x);
    let is_pole = is(q, Le, 0.0) & is_whole(q);
    let at_pole = unless(x.filled_with(f64::NAN), is_whole(x * 0.5), f64::INFINITY);
    unless(
        is_pole.select(at_pole, unless(sum, is_undefined, f64::NAN)),
        is(x, Eq, 1.0),
        f64::INFINITY,
    )
}

fn polygamma<'b>(n: Value<'b>, x: Value<'b>) -> Value<'b> {
    let sign = n % 2.0 * 2.0 - 1.0;
    let derivative = sign * lgamma(n + 1.0).unary(Exp) * zeta(n + 1.0, x);
    unless(is(n, Eq, 0.0).select(digamma(x), derivative), !(is_whole(n) & is(n, Ge, 0.0)), f64::NAN)
}
