//! The bits of a division or a square root, without the hardware that Intel processors are slow in.

use super::exact::power_of_two;
use super::{Expr, Scope};
use crate::native::{IntCondition, Lane};

/// The denormal whose bits are `count` rounded to an integer, for a count below `2^fraction_bits`.
pub(super) fn denormal(count: Expr) -> Expr {
    let whole = count.constant(power_of_two(count.fraction_bits().into()));
    ((count + whole).bits() - whole.bits()).as_float()
}

/// The power of two that makes the least denormal 1.
pub(super) fn denormal_shift(x: Expr) -> i64 {
    x.exponent_bias() - 1 + i64::from(x.fraction_bits())
}

/// `a / b`. A quotient that involves a denormal takes some 160 cycles, so a tiny positive `a` is counted in
/// least denormals first. In f32, `2^-140 / 3` becomes `512 / 3`, which rounds to the bits 171.
pub(crate) fn divide_tiny<'a>(a: Expr<'a>, b: Expr<'a>) -> Expr<'a> {
    if a.lanes() == 1 || !a.has_fma() {
        return a / b;
    }
    let is_wide = a.emitter(|e| e.vector_bits() > 128 && e.vector_bits() == 32 * e.lanes(a.value));
    if is_wide
        && a.lane() == Lane::F32
        && let Some(divisor) = b.emitter(|e| e.splatted(b.value))
    {
        return divide_in_f64(a, b.emit(|_| divisor));
    }
    let [quotient] = Expr::pure("divide_tiny", [a, b], |[a, b]| {
        // No greater numerator gives a denormal, for a divisor up to 2^24.
        let limit = a.constant(power_of_two(25 - a.exponent_bias()));
        let is_small = (a.bits() - 1).compare_int(IntCondition::Below, limit.bits() - 1);
        let is_tiny = is_small & b.ge(1.0) & b.le(power_of_two(24));
        is_tiny.any().rare_branch(|| [count_and_divide(a, b, is_tiny)], || [a / b])
    });
    quotient
}

/// `a / b` for f32 lanes and one divisor, as a product in f64. Converting to a denormal costs nothing extra.
///
/// The product is within one unit of the quotient. A quotient of 24-bit numbers is either exactly a tie between
/// two f32, which rounding the product to 51 bits restores, or at least eight units from one.
fn divide_in_f64<'a>(a: Expr<'a>, b: Expr<'a>) -> Expr<'a> {
    let reciprocal = (1.0 / b.convert(Lane::F64, true)).value;
    a.emit(|e| {
        let reciprocals = e.splat(reciprocal, e.lanes(a.value) / 2);
        e.by_halves(a.value, |e, half| {
            let scope = Scope::new(e);
            let product = scope.expr(half).convert(Lane::F64, true) * scope.expr(reciprocals);
            ((product.bits() + 2) & !3).as_float().convert(Lane::F32, true).value
        })
    })
}

fn count_and_divide<'a>(a: Expr<'a>, b: Expr<'a>, is_tiny: Expr<'a>) -> Expr<'a> {
    let whole = a.constant(power_of_two(a.fraction_bits().into()));
    let shift = denormal_shift(a) << a.fraction_bits();
    let is_denormal = a.bits().lt(1i64 << a.fraction_bits());
    let count = is_denormal.select((a | whole) - whole, (a.bits() + shift).as_float());
    let count = is_tiny.select(count, a);
    let quotient = count / b;

    // Rounding twice goes wrong where the first rounding made a tie. The remainder shows its true side.
    let own = is_tiny.select(quotient, 0.0);
    let (nearest, remainder) = (own.nearest(), (-own).fma(b, count));
    let excess = own - nearest;
    let is_past_tie =
        excess.abs().eq(0.5) & (remainder.ne(0.0) & (remainder ^ excess).bits().ge(0));
    let rounded = is_past_tie.select(own + excess, nearest);
    let tiny = own.lt(whole).select(denormal(rounded), (own.bits() - shift).as_float());
    is_tiny.select(tiny, quotient)
}

/// The square root of f64 lanes, by Newton's steps on the multipliers, which are four times as quick as
/// the divider. `estimate` is `1 / sqrt(x)` to 14 bits.
///
/// The last step is taken twice, a little too short and a little too long. If both round alike, so does
/// the true root. If not, or for a zero, a tiny number or one that is not finite, the divider decides.
pub(crate) fn sqrt_by_steps<'a>(x: Expr<'a>, estimate: Expr<'a>) -> Expr<'a> {
    let [root] = Expr::pure("sqrt_by_steps", [x, estimate], |[x, estimate]| {
        let (root, half_inverse) = (x * estimate, estimate * 0.5);
        let error = (-root).fma(half_inverse, 0.5);
        let (root, half_inverse) = (root.fma(error, root), half_inverse.fma(error, half_inverse));
        let root = root.fma((-root).fma(half_inverse, 0.5), root);
        let remainder = (-root).fma(root, x);
        let [short, long] = [-1.0, 1.0]
            .map(|side| remainder.fma(half_inverse * (1.0 + side * power_of_two(-22)), root));
        let is_unsure = short.ne(long) | x.lt(power_of_two(-900));
        is_unsure.any().rare_branch(|| [x.sqrt()], || [short])
    });
    root
}
