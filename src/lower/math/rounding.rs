//! Functions with exact results: the remainder, and rounding half away from zero.

use super::Expr;
use super::exact::{binade, halves, least_normal, power_of_two};

/// C's `fmod`.
pub(crate) fn remainder<'a>(x: Expr<'a>, y: Expr<'a>) -> Expr<'a> {
    let [result] = Expr::pure("remainder", [x, y], |[x, y]| [long_division(x, y)]);
    result
}

/// Each step finds nearly as many bits of the quotient as a float holds.
fn long_division<'a>(x: Expr<'a>, y: Expr<'a>) -> Expr<'a> {
    let divisor = y.abs();
    let fraction_bits = i64::from(x.fraction_bits());
    let normal = divisor.unless(divisor.lt(least_normal(x)), divisor * power_of_two(fraction_bits));
    let significand = (normal ^ binade(normal)) | 1.0;
    // Without a fused multiply-add, a quotient must multiply half of a divisor exactly.
    let quotient_bits = if x.has_fma() { fraction_bits - 1 } else { fraction_bits / 2 - 1 };

    let [rest] = Expr::repeat([divisor.gt(0.0).select(x.abs(), f64::NAN)], |[rest]| {
        let multiple = significand * binade(rest) * power_of_two(-quotient_bits);
        let step = multiple.max_or_second(divisor);
        let quotient = (rest / step).trunc();
        let reduced = if x.has_fma() {
            (-quotient).fma(step, rest)
        } else {
            let (high, low) = halves(step);
            rest - quotient * high - quotient * low
        };
        // The division may have rounded up to the next integer.
        let reduced = reduced.unless(reduced.lt(0.0), reduced + step);
        let next = rest.unless(rest.ge(divisor), reduced);
        ([next], next.ge(divisor))
    });
    rest | x.sign_bit()
}

pub(crate) fn round_half_away(x: Expr) -> Expr {
    let below_half = 0.5 - power_of_two(-i64::from(x.fraction_bits()) - 2);
    (x + (x.sign_bit() | below_half)).trunc()
}
