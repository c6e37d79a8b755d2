//! Arithmetic on complex numbers, in `f64`, with C's branch cuts.

use std::cmp::Ordering;
use std::f64::consts::{FRAC_PI_2, LN_2};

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
        UnaryOp::Sign => |z| if z == Complex::ZERO { z } else { z / z.norm() },
        UnaryOp::Exp => exp,
        UnaryOp::Expm1 => exp_m1,
        UnaryOp::Log => ln,
        UnaryOp::Log1p => ln_1p,
        UnaryOp::Logistic => |z| divide(ONE, ONE + exp(-z)),
        UnaryOp::Sqrt => sqrt,
        UnaryOp::Rsqrt => |z| divide(ONE, sqrt(z)),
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
        BinaryOp::Atan2 => |y, x| over_i(ln(divide(x + times_i(y), sqrt(x * x + y * y)))),
        BinaryOp::Maximum => |a, b| if order(a, b).is_some_and(Ordering::is_ge) { a } else { b },
        BinaryOp::Minimum => |a, b| if order(a, b).is_some_and(Ordering::is_le) { a } else { b },
        _ => unreachable!("the verifier admits no {} of complex numbers", op.name()),
    }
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

/// Smith's method, which avoids needless overflow, with C's infinities and zeros.
pub(super) fn divide(a: Complex, b: Complex) -> Complex {
    let quotient = if b.re.abs() < b.im.abs() {
        let ratio = b.re / b.im;
        Complex::new(a.re * ratio + a.im, a.im * ratio - a.re) / (b.re * ratio + b.im)
    } else {
        let ratio = b.im / b.re;
        Complex::new(a.im * ratio + a.re, a.im - a.re * ratio) / (b.im * ratio + b.re)
    };
    if !(quotient.re.is_nan() && quotient.im.is_nan()) {
        return quotient;
    }
    let unit = |x: f64| f64::from(x.is_infinite()).copysign(x);
    let direction = |z: Complex| Complex::new(unit(z.re), unit(z.im));
    if b == Complex::ZERO {
        a * f64::INFINITY.copysign(b.re)
    } else if is_infinite(a) && b.is_finite() {
        direction(a) * b.conj() * f64::INFINITY
    } else if a.is_finite() && is_infinite(b) {
        a * direction(b).conj() * 0.0
    } else {
        quotient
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
    let root = (z.re / 2.0).exp();
    let part = polar(root, z.im);
    Complex::new(root * part.re, scaled(root, part.im))
}

fn exp_m1(z: Complex) -> Complex {
    if z.im.is_finite() && (z.re > 1.0 || z.re.is_infinite()) {
        return exp(z) - 1.0;
    }
    let cos_m1 = -2.0 * (z.im / 2.0).sin().powi(2);
    Complex::new(z.re.exp_m1() * z.im.cos() + cos_m1, scaled(z.re.exp(), z.im.sin()))
}

fn ln(z: Complex) -> Complex {
    let (large, small) = (z.re.abs().max(z.im.abs()), z.re.abs().min(z.im.abs()));
    let re = match z.norm() {
        0.5..2.0 => 0.5 * small.mul_add(small, (large - 1.0) * (large + 1.0)).ln_1p(),
        f64::INFINITY => (z * 0.5).norm().ln() + LN_2,
        norm => norm.ln(),
    };
    Complex::new(re, z.arg())
}

fn ln_1p(z: Complex) -> Complex {
    let shifted = Complex::new(z.re + 1.0, z.im);
    if z.norm() < 0.5 {
        Complex::new(0.5 * z.im.mul_add(z.im, z.re * (z.re + 2.0)).ln_1p(), shifted.arg())
    } else {
        ln(shifted)
    }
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
    if exponent.im == 0.0 {
        return polar(base.norm().powf(exponent.re), scaled(exponent.re, base.arg()));
    }
    exp(exponent * ln(base))
}

fn sinh(z: Complex) -> Complex {
    Complex::new(z.re.sinh() * z.im.cos(), scaled(z.re.cosh().abs(), z.im.sin()))
}

fn cosh(z: Complex) -> Complex {
    Complex::new(z.re.cosh() * z.im.cos(), scaled(z.re.sinh(), z.im.sin()))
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

fn asin(z: Complex) -> Complex {
    if is_infinite(z) {
        return Complex::new(z.re.atan2(z.im.abs()), f64::INFINITY.copysign(z.im));
    }
    let (below, above) = roots_around_one(z);
    Complex::new(z.re.atan2((below * above).re), libm::asinh((below.conj() * above).im))
}

fn acos(z: Complex) -> Complex {
    if is_infinite(z) {
        return Complex::new(z.arg().abs(), -f64::INFINITY.copysign(z.im));
    }
    let (below, above) = roots_around_one(z);
    Complex::new(2.0 * below.re.atan2(above.re), libm::asinh((above.conj() * below).im))
}

fn atanh(z: Complex) -> Complex {
    if is_infinite(z) {
        let angle = if z.im.is_nan() { z.im } else { FRAC_PI_2.copysign(z.im) };
        return Complex::new(0f64.copysign(z.re), angle);
    }
    (ln_1p(z) - ln_1p(-z)) * 0.5
}
