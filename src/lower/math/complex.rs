//! Functions of complex numbers.
//!
//! On a branch cut, the sign of a zero chooses the side. The square root and the inverse functions
//! are arranged as in Kahan's "Branch Cuts for Complex Elementary Functions".

use std::ops;

use super::exact::{least_normal, power_of_two, two_product};
use super::power::hypot;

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
    /// Smith's division, with C's answers for zeros and infinities.
    fn divide(self, divisor: Self) -> [Expr<'a>; 2] {
        // Turning both by a right angle makes the divisor's real part its larger one.
        let is_steep = divisor.re.abs().lt(divisor.im.abs());
        let [a, b] = [self, divisor].map(|z| z.unless(is_steep, z.over_i()));
        let ratio = b.im / b.re;
        let scale = b.re + b.im * ratio;
        let quotient = complex(a.re + a.im * ratio, a.im - a.re * ratio).map(|part| part / scale);

        let is_lost = quotient.re.is_nan() & quotient.im.is_nan();
        is_lost.rarely([quotient.re, quotient.im], || {
            let by_zero = self.map(|part| part * (divisor.re.sign_bit() | f64::INFINITY));
            let of_infinity =
                (self.direction() * divisor.conjugate()).map(|part| part * f64::INFINITY);
            let by_infinity = (self * divisor.direction().conjugate()).map(|part| part * 0.0);
            let recovered = quotient
                .unless(self.is_finite() & divisor.is_infinite(), by_infinity)
                .unless(self.is_infinite() & divisor.is_finite(), of_infinity)
                .unless(divisor.is_real(0.0), by_zero);
            [recovered.re, recovered.im]
        })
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
        let larger = self.larger_part();
        let step = power_of_two(larger.fraction_bits().into());
        let root = larger.constant(1.0).unless(larger.gt(1e30), 2.0);
        let root = root.unless(larger.lt(least_normal(larger) * step), 1.0 / step);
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
        self.constant(1.0) / self.sqrt()
    }

    pub(crate) fn exp(self) -> Self {
        // The modulus can overflow where the parts do not, so a large one is applied in two halves.
        let is_large = self.re.gt(self.re.by_width(88.0, 709.0));
        let modulus = exp(self.re.unless(is_large, self.re * 0.5));
        let angle = self.im.unless(self.re.eq(f64::NEG_INFINITY) & !self.im.is_finite(), 0.0);
        let result = Self::from_polar(modulus, angle);
        result.unless(is_large, result.map(|part| times_large(part, modulus)))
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
        self.constant(1.0) / (-self).exp().plus(1.0)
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
        first + addend + second + (first_lost + second_lost)
    }

    pub(crate) fn log(self) -> Self {
        self.log_given(self.norm_plus(self.re.constant(-1.0)))
    }

    pub(crate) fn log1p(self) -> Self {
        self.plus(1.0).log_given(self.norm_plus(self.re * 2.0))
    }

    pub(crate) fn pow(self, exponent: Self) -> Self {
        let (modulus, angle) = (self.abs(), self.arg());
        let length = pow(modulus, exponent.re) * exp(-exponent.im * angle);
        let turn = times_large(angle, exponent.re) + times_large(exponent.im, log(modulus));
        Self::from_polar(length, turn)
            .unless(length.eq(0.0), self.constant(0.0))
            .unless(exponent.is_real(0.0) | self.is_real(1.0), self.constant(1.0))
    }

    /// `cosh(x)` and `sinh(x)` times the two parts, with no overflow on the way.
    fn stretched(self, x: Expr<'a>) -> Self {
        let is_large = x.abs().gt(x.by_width(88.0, 709.0));
        let reduced = x.unless(is_large, x * 0.5);
        let even = cosh(reduced);
        let result = complex(times_large(self.re, even), times_large(self.im, sinh(reduced)));
        result.unless(is_large, result.map(|part| times_large(part, even * 2.0)))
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

    pub(crate) fn atan2(self, x: Self) -> Self {
        ((x + self.times_i()) / (x * x + self * self).sqrt()).log().over_i()
    }

    /// The real parts of `asin` and `acos`, each as the two sides of an angle, and the imaginary part of `asin`.
    fn arcs(self) -> (Self, Self, Expr<'a>) {
        let (below, above) = ((-self).plus(1.0).sqrt(), self.plus(1.0).sqrt());
        let of_sine = complex((below * above).re, self.re);
        let of_cosine = complex(above.re, below.re);
        let height = asinh((below.conjugate() * above).im);
        // Far out, the products overflow and the functions are logarithms.
        let is_far = self.larger_part().gt(1e18) | self.is_infinite();
        let far_height = (self.log_given(self.re).re + std::f64::consts::LN_2).copysign(self.im);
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
        let distance = hypot(below, y);
        let is_at_pole = distance.lt(1e-15);
        let growth = is_at_pole.select(2.0 / distance, x / distance * 4.0 / distance);
        let re = log1p(growth) * x.constant(0.25).unless(is_at_pole, 0.5);
        let im = atan2(y, below.fma(x + 1.0, -(y * y)) * 0.5) * 0.5;
        let angle = (y.sign_bit() | std::f64::consts::FRAC_PI_2).unless(y.is_nan(), y);
        let limit = complex(x.constant(0.0), angle);
        let result = complex(re, im).unless(self.is_infinite(), limit);
        complex(result.re.copysign(self.re), result.im)
    }
}
