//! Steps that lose nothing: rounding errors recovered, and floats taken apart.

use super::expr::{Expr, Operand};

pub(crate) fn power_of_two(exponent: i64) -> f64 {
    f64::from_bits(((exponent + 1023) as u64) << 52)
}

pub(super) fn least_normal(x: Expr) -> f64 {
    power_of_two(1 - x.exponent_bias())
}

/// Adding this to a much smaller float rounds it to an integer, which the low bits of the sum then hold.
pub(super) fn rounder(x: Expr) -> f64 {
    1.5 * power_of_two(x.fraction_bits().into())
}

/// The float whose exponent field is the low bits of `integer`, and whose fraction is zero.
pub(super) fn from_exponent(integer: Expr) -> Expr {
    (integer << integer.fraction_bits()).as_float()
}

/// The greatest power of two that is at most `|x|`, or zero for a denormal.
pub(crate) fn binade(x: Expr) -> Expr {
    x & f64::INFINITY
}

/// `x` as two floats with half of its bits each. The first has no more than `fraction_bits / 2 + 1`.
pub(super) fn halves(x: Expr) -> (Expr, Expr) {
    let high = x & x.bits().constant(-1i64 << x.by_width(12, 27)).as_float();
    (high, x - high)
}

/// `a * b + c` for a `c` that nearly cancels the product, which is not rounded first on any target.
pub(super) fn residual<'a>(a: Expr<'a>, b: impl Operand<'a>, c: Expr<'a>) -> Expr<'a> {
    if a.has_fma() {
        return a.fma(b, c);
    }
    let ((a_high, a_low), (b_high, b_low)) = (halves(a), halves(b.like(a)));
    a_high * b_high + c + a_high * b_low + a_low * b_high + a_low * b_low
}

/// The rounded product, and what the rounding lost.
pub(super) fn two_product<'a>(a: Expr<'a>, b: impl Operand<'a>) -> (Expr<'a>, Expr<'a>) {
    let product = a * b;
    (product, residual(a, b, -product))
}

/// The rounded sum, and what the rounding lost. `large` must be zero or have the greater exponent.
pub(super) fn two_sum<'a>(large: Expr<'a>, small: Expr<'a>) -> (Expr<'a>, Expr<'a>) {
    let sum = large + small;
    (sum, small - (sum - large))
}

/// A positive normal float as `2^exponent * significand`.
pub(super) struct Decomposed<'a> {
    /// A float: the exponent plus [`exponent_offset`].
    pub(super) offset_exponent: Expr<'a>,
    /// An integer: the exponent, in the place of a float's exponent field.
    pub(super) exponent_field: Expr<'a>,
    /// Between `sqrt(1/2)` and `sqrt(2)`, whatever the float was.
    pub(super) significand: Expr<'a>,
}

pub(super) fn exponent_offset(x: Expr) -> f64 {
    power_of_two(x.fraction_bits().into()) + x.exponent_bias() as f64
}

pub(super) fn decompose(x: Expr) -> Decomposed {
    let fraction_bits = x.fraction_bits();
    let one = x.exponent_bias() << fraction_bits;
    let sqrt_half: i64 = x.by_width(0x3f35_04f3, 0x3fe6_a09e_667f_3bcd);
    let shifted = x.bits() + (one - sqrt_half);
    let significand = (shifted & ((1i64 << fraction_bits) - 1)) + sqrt_half;
    Decomposed {
        // Converting an integer would take many instructions for f64 lanes before AVX-512.
        offset_exponent: (shifted >> fraction_bits).as_float() | power_of_two(fraction_bits.into()),
        exponent_field: x.bits() - significand,
        significand: significand.as_float(),
    }
}

/// `x` made normal if it is a positive denormal, and the [`exponent_offset`] that undoes that.
pub(super) fn normalize(x: Expr) -> [Expr; 2] {
    let shift = i64::from(x.fraction_bits());
    let is_tiny = x.lt(least_normal(x));
    let offset = exponent_offset(x);
    [
        x.unless(is_tiny, x * power_of_two(shift)),
        x.constant(offset).unless(is_tiny, offset + shift as f64),
    ]
}

/// Holds for all but positive, normal, finite floats.
pub(super) fn is_not_positive_normal(x: Expr) -> Expr {
    // The sum puts those floats at the bottom of the signed integers.
    let least = 1i64 << x.fraction_bits();
    let minimum = i64::MIN >> (64 - x.width());
    (x.bits() + minimum.wrapping_sub(least)).gt(-2 * least - 1)
}
