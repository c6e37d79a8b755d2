//! Functions of complex numbers.
//!
//! On a branch cut, the sign of a zero chooses the side. The square root and the inverse functions
//! are arranged as in Kahan's "Branch Cuts for Complex Elementary Functions".

use std::f64::consts::{FRAC_PI_2, LN_2, PI, SQRT_2};
use std::ops;

use super::exact::{is_not_positive_normal, least_normal, power_of_two, two_product};
use super::power::{hypot, nearby_scale};
use super::unbounded::{Unbounded, sum_of_products};
use super::{Expr, asinh, atan2, cos, cosh, exp, expm1, log, log1p, pow, sin, sinh};

#[derive(Clone, Copy)]
pub(crate) struct Complex<'a> {
    pub(crate) re: Expr<'a>,
    pub(crate) im: Expr<'a>,
}

fn complex<'a>(re: Expr<'a>, im: Expr<'a>) -> Complex<'a> {
    Complex { re, im }
}

fn sin_cos(x: Expr) -> (Expr, Expr) {
    (sin(x), cos(x))
}

/// `factor * x`, except that a zero factor stays zero when `x` has overflowed.
fn times_large<'a>(factor: Expr<'a>, x: Expr<'a>) -> Expr<'a> {
    factor * x.unless(factor.eq(0.0), x.sign_bit() | 1.0)
}

/// From here on, `exp(x)` overflows. Its product with a denormal does so only past twice as much,
/// so a large `x` is applied in four equal steps.
fn is_large(x: Expr) -> Expr {
    x.gt(x.by_width(88.0, 709.0))
}

/// The dividends of the two parts of `(a + b i) / (c + d i)`, and their divisor, as sums of products.
fn quotient_terms<T: Copy + ops::Neg<Output = T>>([a, b, c, d]: [T; 4]) -> [[T; 4]; 3] {
    [[a, c, b, d], [b, c, -a, d], [c, c, d, d]]
}

impl ops::Add for Complex<'_> {
    type Output = Self;
    fn add(self, other: Self) -> Self {
        complex(self.re + other.re, self.im + other.im)
    }
}

impl ops::Sub for Complex<'_> {
    type Output = Self;
    fn sub(self, other: Self) -> Self {
        complex(self.re - other.re, self.im - other.im)
    }
}

impl ops::Neg for Complex<'_> {
    type Output = Self;
    fn neg(self) -> Self {
        self.map(|part| -part)
    }
}

impl ops::Mul for Complex<'_> {
    type Output = Self;
    fn mul(self, other: Self) -> Self {
        complex(self.re * other.re - self.im * other.im, self.re * other.im + self.im * other.re)
    }
}

impl ops::Div for Complex<'_> {
    type Output = Self;
    fn div(self, divisor: Self) -> Self {
        let parts = [self.re, self.im, divisor.re, divisor.im];
        let [re, im] = Expr::pure("complex division", parts, |[a, b, c, d]| {
            complex(a, b).divide(complex(c, d))
        });
        complex(re, im)
    }
}

impl<'a> Complex<'a> {
    /// A quotient of which each part is accurate, whatever the magnitudes.
    fn divide(self, divisor: Self) -> [Expr<'a>; 2] {
        let parts = [self.re, self.im, divisor.re, divisor.im];
        let [re, im, norm] = quotient_terms(parts).map(sum_of_products);
        // A divisor on an axis divides each part in one rounding.
        let is_on_axis = divisor.re.eq(0.0) | divisor.im.eq(0.0);
        let straight = self.unless(divisor.re.eq(0.0), self.over_i());
        let norm = norm.unless(is_on_axis, divisor.re + divisor.im);
        let usual = complex(re, im).unless(is_on_axis, straight).map(|part| part / norm);

        // Within these bounds, the products and their rounding errors are normal.
        let bound = power_of_two(re.by_width(36, 400));
        let is_ordinary = |x: Expr<'a>| x.abs().lt(bound) & (x.abs().gt(1.0 / bound) | x.eq(0.0));
        let [a, b, c, d] = parts.map(is_ordinary);
        (!(a & b & c & d) | norm.eq(0.0)).rarely([usual.re, usual.im], || {
            let terms = quotient_terms(parts.map(Unbounded::new));
            let [re, im, norm] = terms.map(Unbounded::sum_of_products);
            let result =
                complex((re / norm).rounded(), (im / norm).rounded()).unless(is_on_axis, usual);
            let is_defined = self.is_finite() & divisor.is_finite() & !divisor.is_real(0.0);
            let result = result.unless(!is_defined, self.limit_of_quotient(divisor));
            [result.re, result.im]
        })
    }

    /// C's quotient, where the divisor is zero or an operand is not finite.
    fn limit_of_quotient(self, divisor: Self) -> Self {
        let by_zero = self.map(|part| part * (divisor.re.sign_bit() | f64::INFINITY));
        let of_infinity = (self.direction() * divisor.conjugate()).map(|part| part * f64::INFINITY);
        let by_infinity = (self * divisor.direction().conjugate()).map(|part| part.sign_bit());
        self.map(|part| part.constant(f64::NAN))
            .unless(self.is_finite() & divisor.is_infinite(), by_infinity)
            .unless(self.is_infinite() & divisor.is_finite(), of_infinity)
            .unless(divisor.is_real(0.0), by_zero)
    }

    fn map(self, f: impl Fn(Expr<'a>) -> Expr<'a>) -> Self {
        complex(f(self.re), f(self.im))
    }

    fn unless(self, mask: Expr<'a>, replacement: Self) -> Self {
        complex(self.re.unless(mask, replacement.re), self.im.unless(mask, replacement.im))
    }

    fn constant(self, re: f64) -> Self {
        complex(self.re.constant(re), self.re.constant(0.0))
    }

    fn plus(self, real: f64) -> Self {
        complex(self.re + real, self.im)
    }

    fn conjugate(self) -> Self {
        complex(self.re, -self.im)
    }

    fn times_i(self) -> Self {
        complex(-self.im, self.re)
    }

    fn over_i(self) -> Self {
        complex(self.im, -self.re)
    }

    fn is_real(self, value: f64) -> Expr<'a> {
        self.re.eq(value) & self.im.eq(0.0)
    }

    fn is_finite(self) -> Expr<'a> {
        self.re.is_finite() & self.im.is_finite()
    }

    fn is_infinite(self) -> Expr<'a> {
        self.re.is_infinite() | self.im.is_infinite()
    }

    /// Infinite parts become 1 and the others 0, with their signs.
    fn direction(self) -> Self {
        self.map(|part| part.sign_bit() | part.constant(0.0).unless(part.is_infinite(), 1.0))
    }

    fn larger_part(self) -> Expr<'a> {
        self.re.abs().maximum(self.im.abs())
    }

    /// A multiple whose modulus neither overflows nor is denormal, and the square root of the divisor.
    fn moderated(self) -> (Self, Expr<'a>) {
        self.moderated_below(least_normal(self.re) * power_of_two(self.re.fraction_bits().into()))
    }

    /// The same, which enlarges any number whose parts are below `least`.
    fn moderated_below(self, least: f64) -> (Self, Expr<'a>) {
        let larger = self.larger_part();
        let step = power_of_two(larger.fraction_bits().into());
        let root = larger.constant(1.0).unless(larger.gt(1e30), 2.0);
        let root = root.unless(larger.lt(least), 1.0 / step);
        let factor = 1.0 / (root * root);
        (self.map(|part| part * factor), root)
    }

    pub(crate) fn abs(self) -> Expr<'a> {
        hypot(self.re, self.im)
    }

    fn arg(self) -> Expr<'a> {
        atan2(self.im, self.re)
    }

    fn from_polar(modulus: Expr<'a>, angle: Expr<'a>) -> Self {
        let (sine, cosine) = sin_cos(angle);
        complex(modulus * cosine, times_large(sine, modulus))
    }

    pub(crate) fn sign(self) -> Self {
        let (z, _) = self.moderated();
        let modulus = z.abs();
        z.map(|part| part / modulus).unless(modulus.eq(0.0), self)
    }

    pub(crate) fn sqrt(self) -> Self {
        let (z, root) = self.moderated();
        let larger = ((z.re.abs() + z.abs()) * 0.5).sqrt() * root;
        let smaller = (self.im.abs() / (larger + larger)).unless(larger.eq(0.0), 0.0);
        let [larger, smaller] =
            [larger, smaller].map(|x| x.unless(self.im.is_infinite(), f64::INFINITY));
        let result = complex(larger, smaller).unless(self.re.lt(0.0), complex(smaller, larger));
        complex(result.re, result.im.copysign(self.im))
    }

    pub(crate) fn rsqrt(self) -> Self {
        // A denormal part of the root would have lost digits that the division makes count.
        let (z, root) = self.moderated_below(1.0);
        let modulus = z.abs() * root;
        let pole = complex(modulus.constant(f64::INFINITY), modulus.constant(f64::NAN));
        let result = z.sqrt().map(|part| part / modulus).conjugate().unless(modulus.eq(0.0), pole);
        result.unless(self.is_infinite(), complex(modulus.constant(0.0), (-self.im).sign_bit()))
    }

    /// `self`, times the cube of `step` where `is_large` holds. A zero part stays zero.
    fn three_more_steps(self, is_large: Expr<'a>, step: Expr<'a>) -> Self {
        let step = is_large.select(step.at_most(step.by_width(1e38, 1e308)), 1.0);
        self.map(|part| part * step * step * step)
    }

    pub(crate) fn exp(self) -> Self {
        let is_large = is_large(self.re);
        let modulus = exp(self.re.unless(is_large, self.re * 0.25));
        let angle = self.im.unless(self.re.eq(f64::NEG_INFINITY) & !self.im.is_finite(), 0.0);
        Self::from_polar(modulus, angle).three_more_steps(is_large, modulus)
    }

    /// The whole part of the exponent is kept apart, so that its power is exact. That is applied in
    /// two halves, so that it overflows only if the result does.
    pub(crate) fn exp2(self) -> Self {
        let limit = 2.0 * (self.re.exponent_bias() - 1) as f64;
        let whole = self.re.nearest().at_least(-limit).at_most(limit).unless(self.re.is_nan(), 0.0);
        let ln_2 = std::f64::consts::LN_2;
        let power = Self { re: (self.re - whole) * ln_2, im: self.im * ln_2 }.exp();
        let half = (whole * 0.5).floor();
        let (first, second) = (super::exp2(half), super::exp2(whole - half));
        Self { re: power.re * first * second, im: power.im * first * second }
    }

    pub(crate) fn log2(self) -> Self {
        let (natural, log2_e) = (self.log(), std::f64::consts::LOG2_E);
        let on_axis = super::log2(self.re.abs());
        Self { re: self.im.eq(0.0).select(on_axis, natural.re * log2_e), im: natural.im * log2_e }
    }

    pub(crate) fn expm1(self) -> Self {
        let power = self.exp();
        let half_sine = sin(self.im * 0.5);
        let cosine_minus_one = half_sine * half_sine * -2.0;
        let near_zero = expm1(self.re).fma(cosine_minus_one + 1.0, cosine_minus_one);
        let result = complex(self.re.abs().lt(1.0).select(near_zero, power.re - 1.0), power.im);
        // As in XLA, an angle that is not finite gives NaN even where the magnitude is zero.
        result.unless(half_sine.is_nan(), complex(half_sine, half_sine))
    }

    pub(crate) fn logistic(self) -> Self {
        // With t = exp(-|x|), the divisor |1 + t exp(i y)|^2 is a sum of terms that cannot cancel.
        let angle = self.im.unless(self.re.is_infinite() & !self.im.is_finite(), 0.0);
        let (t, one_minus_t) = (exp(-self.re.abs()), -expm1(-self.re.abs()));
        let ((sine, cosine), half_cosine) = (sin_cos(angle), cos(angle * 0.5));
        let one_plus_cosine = half_cosine * half_cosine * 2.0;
        let divisor = one_minus_t.fma(one_minus_t, t * one_plus_cosine * 2.0);
        let on_the_left = t * t.gt(0.5).select(one_plus_cosine - one_minus_t, t + cosine);
        let re = self.re.lt(0.0).select(on_the_left, t.fma(one_plus_cosine, one_minus_t));
        complex(re / divisor, sine / divisor * t)
    }

    /// The logarithm, given `|self|^2 - 1`, which need only be accurate near the unit circle.
    fn log_given(self, excess: Expr<'a>) -> Self {
        let larger = self.larger_part();
        let ratio = self.re.abs().min_or_second(self.im.abs()) / larger;
        let is_near = larger.gt(0.5) & larger.lt(2.0);
        let rest = is_near.select(excess, (ratio * ratio).max_or_second(0.0));
        let re = log1p(rest).fma(0.5, log(larger.unless(is_near, 1.0)));
        complex(re.unless(self.is_infinite(), f64::INFINITY), self.arg())
    }

    /// `|self|^2 + addend`, accurate where they cancel.
    fn norm_plus(self, addend: Expr<'a>) -> Expr<'a> {
        let (re, im) = (self.re.abs(), self.im.abs());
        let [(first, first_lost), (second, second_lost)] =
            [re.max_or_second(im), re.min_or_second(im)].map(|part| two_product(part, part));
        let sum = first + addend;
        let added = sum - first;
        let sum_lost = (first - (sum - added)) + (addend - added);
        sum + second + (first_lost + second_lost + sum_lost)
    }

    pub(crate) fn log(self) -> Self {
        self.log_given(self.norm_plus(self.re.constant(-1.0)))
    }

    pub(crate) fn log1p(self) -> Self {
        self.plus(1.0).log_given(self.norm_plus(self.re * 2.0))
    }

    pub(crate) fn pow(self, exponent: Self) -> Self {
        // Whole right angles are counted apart, since a rounded pi would swamp a small part.
        let (quarters, rest) = self.arg_in_quarters();
        let operands =
            [self.re, self.im, exponent.re, -exponent.im * quarters.fma(FRAC_PI_2, rest)];
        let [length, factor, log_modulus] =
            Expr::pure("complex power", operands, |[x, y, p, q]| {
                complex(x, y).length_of_power(p, q)
            });
        let quarters = times_large(quarters, exponent.re);
        let whole = quarters.nearest();
        let turn = times_large(rest, exponent.re) + times_large(exponent.im, log_modulus);
        Self::from_polar(length, turn - (whole - quarters) * FRAC_PI_2)
            .map(|part| times_large(part, factor))
            .turned(whole)
            .unless(length.eq(0.0), self.constant(0.0))
            .unless(exponent.is_real(0.0) | self.is_real(1.0), self.constant(1.0))
    }

    /// The argument as a number of right angles, and a rest of at most half of one.
    fn arg_in_quarters(self) -> (Expr<'a>, Expr<'a>) {
        let is_steep = self.re.abs().lt(self.im.abs());
        let count = self.re.constant(0.0).unless(self.re.lt(0.0), 2.0).unless(is_steep, 1.0);
        let quarters = count | self.im.sign_bit();
        (quarters, self.turned(-quarters).arg())
    }

    /// `self` times a whole power of `i`.
    fn turned(self, quarters: Expr<'a>) -> Self {
        let quarters = quarters - (quarters * 0.25).floor() * 4.0;
        let z = self.unless(quarters.eq(1.0) | quarters.eq(3.0), self.times_i());
        z.unless(quarters.ge(2.0), -z)
    }

    /// `|self|^p exp(q)` as two factors, and `log|self|`.
    fn length_of_power(self, p: Expr<'a>, q: Expr<'a>) -> [Expr<'a>; 3] {
        let modulus = self.abs();
        let (first, second) = (pow(modulus, p), exp(q));
        let [a, b, c, d] = [modulus, first, second, first * second].map(is_not_positive_normal);
        let is_out_of_range = (a | b | c | d) & self.is_finite() & modulus.ne(0.0) & p.is_finite();
        is_out_of_range.rarely([first * second, p.constant(1.0), log(modulus)], || {
            let log_modulus = self.log().re;
            let root = exp(p.fma(log_modulus, q) * 0.5);
            [root, root, log_modulus]
        })
    }

    /// `cosh(x)` and `sinh(x)` times the two parts, with no overflow on the way.
    fn stretched(self, x: Expr<'a>) -> Self {
        let is_large = is_large(x.abs());
        let reduced = x.unless(is_large, x * 0.25);
        let even = cosh(reduced);
        complex(times_large(self.re, even), times_large(self.im, sinh(reduced)))
            .three_more_steps(is_large, even * 2.0)
    }

    pub(crate) fn cosh(self) -> Self {
        let (sine, cosine) = sin_cos(self.im);
        complex(cosine, sine).stretched(self.re)
    }

    pub(crate) fn sinh(self) -> Self {
        let (sine, cosine) = sin_cos(self.im);
        let swapped = complex(sine, cosine).stretched(self.re);
        complex(swapped.im, swapped.re)
    }

    pub(crate) fn tanh(self) -> Self {
        let (sine, cosine) =
            sin_cos(self.im.unless(self.re.is_infinite() & !self.im.is_finite(), 0.0));
        let odd = sinh(self.re);
        let scale = odd.fma(odd, cosine * cosine);
        let result =
            complex(odd * odd.fma(odd, 1.0).sqrt(), sine * cosine).map(|part| part / scale);
        let far = complex(
            self.re.sign_bit() | (sine * 0.0 + 1.0),
            sine * cosine * 4.0 * exp(self.re.abs() * -2.0),
        );
        let result = result.unless(self.re.abs().gt(20.0), far);
        complex(result.re, result.im.unless(self.im.eq(0.0), self.im))
    }

    pub(crate) fn cos(self) -> Self {
        self.times_i().cosh()
    }

    pub(crate) fn sin(self) -> Self {
        self.times_i().sinh().over_i()
    }

    pub(crate) fn tan(self) -> Self {
        self.times_i().tanh().over_i()
    }

    /// `-i log((x + i y) / sqrt(x^2 + y^2))`, which is `atan(y / x)` or half a turn from it. The first
    /// form is only good enough to tell which.
    pub(crate) fn atan2(self, x: Self) -> Self {
        let ratio = (self / x).unless(x.is_real(1.0), self);
        let ratio = ratio.unless(x.is_real(0.0) & ratio.is_infinite(), x.constant(f64::INFINITY));
        let Self { re, im } = ratio.times_i().atanh().over_i();

        let scale = 1.0 / nearby_scale(self.larger_part().maximum(x.larger_part()));
        let is_infinite = self.is_infinite() | x.is_infinite();
        let [u, v] =
            [x, self].map(|z| z.map(|part| part * scale).unless(is_infinite, z.direction()));
        let rough = (u + v.times_i()).arg() - (u * u + v * v).arg() * 0.5;
        let is_positive = x.re.gt(0.0) & x.im.eq(0.0);
        let is_opposite = ((rough - re).abs() - PI).abs().lt(FRAC_PI_2) & !is_positive;
        complex(re.unless(is_opposite, re - (re.sign_bit() | PI)), im)
    }

    /// The real parts of `asin` and `acos`, each as the two sides of an angle, and the imaginary part of `asin`.
    fn arcs(self) -> (Self, Self, Expr<'a>) {
        let (below, above) = ((-self).plus(1.0).sqrt(), self.plus(1.0).sqrt());
        let of_sine = complex((below * above).re, self.re);
        let of_cosine = complex(above.re, below.re);
        let height = asinh((below.conjugate() * above).im);
        // Far out, the products overflow and the functions are logarithms.
        let is_far = self.larger_part().gt(1e18) | self.is_infinite();
        let far_height = (self.log_given(self.re).re + LN_2).copysign(self.im);
        let of_sine = of_sine.unless(is_far, complex(self.im.abs(), self.re));
        (of_sine, of_cosine, height.unless(is_far, far_height))
    }

    pub(crate) fn asin(self) -> Self {
        let (of_sine, _, height) = self.arcs();
        complex(of_sine.arg(), height)
    }

    pub(crate) fn acos(self) -> Self {
        let (_, of_cosine, height) = self.arcs();
        complex((of_cosine.arg() * 2.0).unless(self.is_infinite(), self.arg().abs()), -height)
    }

    pub(crate) fn asinh(self) -> Self {
        self.times_i().asin().over_i()
    }

    pub(crate) fn acosh(self) -> Self {
        let arc = self.acos();
        complex(arc.im.abs(), arc.re.copysign(self.im))
    }

    pub(crate) fn atanh(self) -> Self {
        let (x, y) = (self.re.abs(), self.im);
        let below = 1.0 - x;
        // Dividing twice by the distance from 1 avoids the overflow of its square.
        let half_distance = hypot(below * 0.5, y * 0.5);
        let is_at_pole = half_distance.lt(1e-17);
        let growth =
            is_at_pole.select(SQRT_2 / y.abs().sqrt() - 1.0, x / half_distance / half_distance);
        let re = log1p(growth) * x.constant(0.25).unless(is_at_pole, 1.0);
        let im = atan2(y, below.fma(x + 1.0, -(y * y)) * 0.5) * 0.5;
        let angle = (y.sign_bit() | FRAC_PI_2).unless(y.is_nan(), y);
        let limit = complex(x.constant(0.0), angle);
        let result = complex(re, im).unless(self.is_infinite(), limit);
        complex(result.re.copysign(self.re), result.im)
    }
}
