//! Arithmetic on complex numbers, in `f64`, with C's branch cuts.

use std::cmp::Ordering;
use std::f64::consts::{FRAC_PI_2, LN_2, PI};

use num_complex::Complex64 as Complex;

use crate::hlo::{BinaryOp, UnaryOp};

const ONE: Complex = Complex::ONE;

/// `abs`, `real` and `imag` leave their result in the real part.
pub(super) fn unary(op: UnaryOp) -> fn(Complex) -> Complex {
    match op {
        UnaryOp::Abs => |z| z.norm().into(),
        UnaryOp::Real => |z| z.re.into(),
        UnaryOp::Imag => |z| z.im.into(),
        UnaryOp::Negate => |z| -z,
        UnaryOp::Sign => sign,
        UnaryOp::Exp => exp,
        UnaryOp::Exp2 => exp2,
        UnaryOp::Log2 => log2,
        UnaryOp::Expm1 => exp_m1,
        UnaryOp::Log => ln,
        UnaryOp::Log1p => ln_1p,
        UnaryOp::Logistic => logistic,
        UnaryOp::Sqrt => sqrt,
        UnaryOp::Rsqrt => rsqrt,
        UnaryOp::Cbrt => |z| polar(libm::cbrt(z.norm()), z.arg() / 3.0),
        UnaryOp::Sinh => sinh,
        UnaryOp::Cosh => cosh,
        UnaryOp::Tanh => tanh,
        UnaryOp::Sin => |z| over_i(sinh(times_i(z))),
        UnaryOp::Cos => |z| cosh(times_i(z)),
        UnaryOp::Tan => |z| over_i(tanh(times_i(z))),
        UnaryOp::Asin => asin,
        UnaryOp::Acos => acos,
        UnaryOp::Asinh => |z| over_i(asin(times_i(z))),
        UnaryOp::Acosh => |z| {
            let angle = acos(z);
            Complex::new(angle.im.abs(), angle.re.copysign(z.im))
        },
        UnaryOp::Atanh => atanh,
        _ => unreachable!("the verifier admits no {} of complex numbers", op.name()),
    }
}

pub(super) fn binary(op: BinaryOp) -> fn(Complex, Complex) -> Complex {
    match op {
        BinaryOp::Add => |a, b| a + b,
        BinaryOp::Subtract => |a, b| a - b,
        BinaryOp::Multiply => |a, b| a * b,
        BinaryOp::Divide => divide,
        BinaryOp::Power => power,
        BinaryOp::Atan2 => atan2,
        BinaryOp::Maximum => |a, b| if order(a, b).is_some_and(Ordering::is_ge) { a } else { b },
        BinaryOp::Minimum => |a, b| if order(a, b).is_some_and(Ordering::is_le) { a } else { b },
        _ => unreachable!("the verifier admits no {} of complex numbers", op.name()),
    }
}

/// The whole part of the exponent is kept apart, so that its power is exact.
fn exp2(z: Complex) -> Complex {
    let whole = z.re.round().clamp(-2200.0, 2200.0) as i32;
    let rest = exp(Complex::new(z.re - f64::from(whole), z.im) * LN_2);
    Complex::new(libm::scalbn(rest.re, whole), libm::scalbn(rest.im, whole))
}

fn log2(z: Complex) -> Complex {
    let scaled = ln(z) / LN_2;
    if z.im == 0.0 { Complex::new(z.re.abs().log2(), scaled.im) } else { scaled }
}

/// By real part, then by imaginary part.
pub(super) fn order(a: Complex, b: Complex) -> Option<Ordering> {
    (a.re, a.im).partial_cmp(&(b.re, b.im))
}

/// Whether either part is, whatever the other.
fn is_infinite(z: Complex) -> bool {
    z.re.is_infinite() || z.im.is_infinite()
}

fn times_i(z: Complex) -> Complex {
    Complex::new(-z.im, z.re)
}

fn over_i(z: Complex) -> Complex {
    Complex::new(z.im, -z.re)
}

/// A product in which a zero `factor` wins over an infinite or NaN `scale`.
fn scaled(scale: f64, factor: f64) -> f64 {
    if factor == 0.0 { factor * 1f64.copysign(scale) } else { scale * factor }
}

fn polar(radius: f64, angle: f64) -> Complex {
    Complex::new(radius * angle.cos(), scaled(radius, angle.sin()))
}

fn larger_part(z: Complex) -> f64 {
    z.re.abs().max(z.im.abs())
}

/// The power of two by which `x` exceeds a number from 1/2 to 1.
fn exponent_of(x: f64) -> i32 {
    libm::frexp(x).1
}

fn times_two_to(z: Complex, exponent: i32) -> Complex {
    Complex::new(libm::scalbn(z.re, exponent), libm::scalbn(z.im, exponent))
}

/// Infinite parts become 1 and the others 0, with their signs.
fn direction(z: Complex) -> Complex {
    let unit = |x: f64| f64::from(x.is_infinite()).copysign(x);
    Complex::new(unit(z.re), unit(z.im))
}

fn sign(z: Complex) -> Complex {
    let near = times_two_to(z, 2 - exponent_of(larger_part(z)));
    if z == Complex::ZERO { z } else { near / near.norm() }
}

/// `a b + c d`, accurate even where the products cancel, as a number near 1 and a power of two.
fn sum_of_products(factors: [f64; 4]) -> (f64, i32) {
    let [a, b, c, d] = factors.map(libm::frexp);
    let products = [(a.0, b.0, a.1 + b.1), (c.0, d.0, c.1 + d.1)];
    let nonzero = products.iter().filter(|(x, y, _)| x * y != 0.0);
    let top = nonzero.map(|product| product.2).max().unwrap_or(0);
    let (mut sum, mut lost) = (0.0, 0.0);
    for (x, y, exponent) in products {
        sum += libm::scalbn(x * y, exponent - top);
        lost += libm::scalbn(x.mul_add(y, -(x * y)), exponent - top);
    }
    (sum + lost, top)
}

/// The textbook's quotient, with the exponents held apart, and C's infinities and zeros.
pub(super) fn divide(a: Complex, b: Complex) -> Complex {
    if b == Complex::ZERO {
        a * f64::INFINITY.copysign(b.re)
    } else if is_infinite(a) && b.is_finite() {
        direction(a) * b.conj() * f64::INFINITY
    } else if a.is_finite() && is_infinite(b) {
        let signs = a * direction(b).conj();
        Complex::new(0f64.copysign(signs.re), 0f64.copysign(signs.im))
    } else if !(a.is_finite() && b.is_finite()) {
        Complex::new(f64::NAN, f64::NAN)
    } else if b.im == 0.0 {
        a / b.re
    } else if b.re == 0.0 {
        over_i(a) / b.im
    } else {
        let (divisor, below) = sum_of_products([b.re, b.re, b.im, b.im]);
        let [re, im] = [[a.re, b.re, a.im, b.im], [a.im, b.re, -a.re, b.im]].map(|factors| {
            let (dividend, above) = sum_of_products(factors);
            libm::scalbn(dividend / divisor, above - below)
        });
        Complex::new(re, im)
    }
}

fn exp(z: Complex) -> Complex {
    if z.re == f64::NEG_INFINITY && !z.im.is_finite() {
        return Complex::ZERO;
    }
    let radius = z.re.exp();
    if radius.is_finite() {
        return polar(radius, z.im);
    }
    Complex::new(times_exp(z.im.cos(), z.re, 1.0), times_exp(z.im.sin(), z.re, 1.0))
}

/// `factor * exp(x) * weight` for an `x` so large that only a tiny factor keeps it finite.
fn times_exp(factor: f64, x: f64, weight: f64) -> f64 {
    let step = (x / 4.0).exp();
    if factor == 0.0 { factor } else { factor * step * weight * step * step * step }
}

fn logistic(z: Complex) -> Complex {
    let angle = if z.re.is_infinite() && !z.im.is_finite() { 0.0 } else { z.im };
    // `1 + t cos` and `t + cos` are formed from parts that are accurate near the poles.
    let (t, t_m1) = ((-z.re.abs()).exp(), (-z.re.abs()).exp_m1());
    let cos_p1 = 2.0 * (angle / 2.0).cos().powi(2);
    let re = match z.re {
        ..-1.0 => t * (t + angle.cos()),
        ..0.0 => t * (t_m1 + cos_p1),
        _ => t * cos_p1 - t_m1,
    };
    Complex::new(re, t * angle.sin()) / (t_m1 * t_m1 + 2.0 * t * cos_p1)
}

fn exp_m1(z: Complex) -> Complex {
    if z.im.is_finite() && (z.re > 1.0 || z.re.is_infinite()) {
        return exp(z) - 1.0;
    }
    let cos_m1 = -2.0 * (z.im / 2.0).sin().powi(2);
    Complex::new(z.re.exp_m1() * z.im.cos() + cos_m1, scaled(z.re.exp(), z.im.sin()))
}

/// `|z|^2 + addend`, in twice the precision.
fn norm_squared_plus(z: Complex, addend: f64) -> f64 {
    let (mut sum, mut lost) = (addend, 0.0);
    for part in [z.re, z.im] {
        let square = part * part;
        let (large, small) = if sum.abs() > square { (sum, square) } else { (square, sum) };
        sum = large + small;
        lost += (large - sum) + small + part.mul_add(part, -square);
    }
    sum + lost
}

fn ln(z: Complex) -> Complex {
    let re = match z.norm() {
        0.5..2.0 => 0.5 * norm_squared_plus(z, -1.0).ln_1p(),
        ..f64::MIN_POSITIVE => times_two_to(z, 64).norm().ln() - 64.0 * LN_2,
        f64::INFINITY => (z * 0.5).norm().ln() + LN_2,
        norm => norm.ln(),
    };
    Complex::new(re, z.arg())
}

fn ln_1p(z: Complex) -> Complex {
    let shifted = Complex::new(z.re + 1.0, z.im);
    match shifted.norm() {
        0.5..2.0 => Complex::new(0.5 * norm_squared_plus(z, 2.0 * z.re).ln_1p(), shifted.arg()),
        _ => ln(shifted),
    }
}

fn rsqrt(z: Complex) -> Complex {
    // Enlarging a small number keeps the digits of its root's lesser part.
    let half = (30 - exponent_of(larger_part(z)) / 2).max(0);
    let root = sqrt(times_two_to(z, 2 * half));
    divide(times_two_to(ONE, half), root)
}

fn sqrt(z: Complex) -> Complex {
    if z.im.is_infinite() {
        return Complex::new(f64::INFINITY, z.im);
    }
    if z == Complex::ZERO {
        return Complex::new(0.0, z.im);
    }
    // A power of four keeps the sum below from overflowing or losing bits to underflow.
    let root_of_scale = if z.norm() > 1.0 { 0.5 } else { 2f64.powi(30) };
    let near = z * (root_of_scale * root_of_scale);
    let major = ((near.re.abs() + near.norm()) / 2.0).sqrt() / root_of_scale;
    let minor = z.im.abs() / (2.0 * major);
    let (re, im) = if z.re >= 0.0 { (major, minor) } else { (minor, major) };
    Complex::new(re, im.copysign(z.im))
}

fn power(base: Complex, exponent: Complex) -> Complex {
    if exponent == Complex::ZERO || base == ONE {
        return ONE;
    }
    // Whole right angles are counted apart, since a rounded pi would swamp a small part.
    let quarters = (base.arg() / FRAC_PI_2).round();
    let (rest, log_radius) = (turned(base, -quarters).arg(), ln(base).re);
    let quarters = scaled(exponent.re, quarters);
    let angle = scaled(exponent.re, rest) + scaled(log_radius, exponent.im)
        - (quarters.round() - quarters) * FRAC_PI_2;
    let radius = base.norm().powf(exponent.re);
    let is_in_range = base.norm().is_normal() && radius.is_finite();
    let is_limit = base == Complex::ZERO || !base.is_finite() || !exponent.is_finite();
    if exponent.im == 0.0 && is_limit && radius == 0.0 {
        return Complex::ZERO;
    }
    let result = if exponent.im == 0.0 && (is_in_range || is_limit) {
        polar(radius, angle)
    } else {
        exp(Complex::new(exponent.re * log_radius - exponent.im * base.arg(), angle))
    };
    turned(result, quarters.round())
}

/// `z` times a whole power of `i`.
fn turned(z: Complex, quarters: f64) -> Complex {
    (0..quarters.rem_euclid(4.0) as u8).fold(z, |z, _| times_i(z))
}

/// `even * cosh(x)` and `odd * sinh(x)`.
fn hyperbolic(x: f64, even: f64, odd: f64) -> (f64, f64) {
    if x.abs() > 700.0 {
        (times_exp(even, x.abs(), 0.5), times_exp(odd * x.signum(), x.abs(), 0.5))
    } else {
        (scaled(x.cosh().abs(), even), scaled(x.sinh(), odd))
    }
}

fn sinh(z: Complex) -> Complex {
    let (im, re) = hyperbolic(z.re, z.im.sin(), z.im.cos());
    Complex::new(re, im)
}

fn cosh(z: Complex) -> Complex {
    let (re, im) = hyperbolic(z.re, z.im.cos(), z.im.sin());
    Complex::new(re, im)
}

fn tanh(z: Complex) -> Complex {
    if z.re.abs() > 22.0 {
        let angle = if z.im.is_finite() { z.im } else { 0.0 };
        let im = 4.0 * angle.sin() * angle.cos() * (-2.0 * z.re.abs()).exp();
        return Complex::new(z.re.signum(), im);
    }
    let (sinh, cos) = (z.re.sinh(), z.im.cos());
    let denominator = sinh * sinh + cos * cos;
    Complex::new(sinh * z.re.cosh() / denominator, scaled(cos / denominator, z.im.sin()))
}

/// `sqrt(1 - z)` and `sqrt(1 + z)`, from which Kahan derives the inverse sine and cosine.
fn roots_around_one(z: Complex) -> (Complex, Complex) {
    (sqrt(Complex::new(1.0 - z.re, -z.im)), sqrt(Complex::new(1.0 + z.re, z.im)))
}

/// The imaginary part of `asin`, if `z` is so far out that the products of its roots could overflow.
fn far_height(z: Complex) -> Option<f64> {
    (larger_part(z) > 1e100).then(|| (ln(z).re + LN_2).copysign(z.im))
}

fn asin(z: Complex) -> Complex {
    if let Some(height) = far_height(z) {
        return Complex::new(z.re.atan2(z.im.abs()), height);
    }
    let (below, above) = roots_around_one(z);
    Complex::new(z.re.atan2((below * above).re), libm::asinh((below.conj() * above).im))
}

fn acos(z: Complex) -> Complex {
    if let Some(height) = far_height(z) {
        return Complex::new(z.arg().abs(), -height);
    }
    let (below, above) = roots_around_one(z);
    Complex::new(2.0 * below.re.atan2(above.re), libm::asinh((above.conj() * below).im))
}

fn atanh(z: Complex) -> Complex {
    if is_infinite(z) {
        let angle = if z.im.is_nan() { z.im } else { FRAC_PI_2.copysign(z.im) };
        return Complex::new(0f64.copysign(z.re), angle);
    }
    // The real parts of the two logarithms cancel, except near the pole.
    let right = Complex::new(z.re.abs(), z.im);
    let logarithms = (ln_1p(right) - ln_1p(-right)) * 0.5;
    let re = match ((ONE - right) * 0.5).norm() {
        ..0.25 => logarithms.re,
        half_distance => (right.re / half_distance / half_distance).ln_1p() / 4.0,
    };
    Complex::new(re.copysign(z.re), logarithms.im)
}

/// XLA defines this as `-i ln((x + i y) / sqrt(x^2 + y^2))`. That loses small parts, so it only
/// chooses between `atan(y / x)` and its opposite.
fn atan2(y: Complex, x: Complex) -> Complex {
    let ratio = match divide(y, x) {
        _ if x == ONE => y,
        ratio if x == Complex::ZERO && is_infinite(ratio) => f64::INFINITY.into(),
        ratio => ratio,
    };
    let angle = over_i(atanh(times_i(ratio)));
    if x.re > 0.0 && x.im == 0.0 {
        return angle;
    }
    let [x, y] = if is_infinite(x) || is_infinite(y) {
        [x, y].map(direction)
    } else {
        [x, y].map(|z| times_two_to(z, -exponent_of(larger_part(x).max(larger_part(y)))))
    };
    let turned = (x + times_i(y)) * sqrt(x * x + y * y).conj() * Complex::cis(-angle.re);
    if turned.re < 0.0 { angle - PI.copysign(angle.re) } else { angle }
}
