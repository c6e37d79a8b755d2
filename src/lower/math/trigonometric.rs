//! The sine, cosine and tangent, and their inverses.

use super::Expr;
use super::coefficients::{ASIN, ATAN, COS, HALF_PI, SIN};
use super::exact::two_sum;
use super::quadrant::{Angle, reduce};

impl<'a> Angle<'a> {
    /// The sine and cosine of the remainder.
    fn sine_and_cosine(&self) -> (Expr<'a>, Expr<'a>) {
        let (r, z) = (self.remainder, self.square);
        // Adding zero makes the last step keep the sign of a zero.
        (r.fma(z, 0.0).fma(SIN.at(z), r), z.fma(COS.at(z), 1.0))
    }

    /// The sine of this angle plus a number of right angles.
    fn sine(&self, right_angles: i64) -> Expr<'a> {
        let (sine, cosine) = self.sine_and_cosine();
        let quadrant = self.quadrant + right_angles;
        let sign = (quadrant << (quadrant.width() - 2)).as_float().sign_bit();
        let [if_even, if_odd] = if right_angles % 2 == 0 { [sine, cosine] } else { [cosine, sine] };
        self.is_in_even_quadrant().select(if_even, if_odd) ^ sign
    }

    fn is_in_even_quadrant(&self) -> Expr<'a> {
        (self.quadrant & 1).eq(0)
    }
}

pub(crate) fn sin(x: Expr) -> Expr {
    reduce(x).sine(0)
}

pub(crate) fn cos(x: Expr) -> Expr {
    reduce(x).sine(1)
}

pub(crate) fn tan(x: Expr) -> Expr {
    let angle = reduce(x);
    let (sine, cosine) = angle.sine_and_cosine();
    let is_even = angle.is_in_even_quadrant();
    is_even.select(sine, -cosine) / is_even.select(cosine, sine)
}

/// `quarter_turns * pi / 2 + head + tail`, for 0, 1 or 2 quarter turns and a small tail.
fn add_quarter_turns<'a>(quarter_turns: Expr<'a>, head: Expr<'a>, tail: Expr<'a>) -> Expr<'a> {
    let [high, low] = HALF_PI.pieces(head);
    quarter_turns.fma(high, head) + quarter_turns.fma(low, tail)
}

/// Whether `|x|` is above 1/2, and as a head and a tail, `acos(|x|)` if so and `asin(|x|)` if not.
fn smaller_arc(x: Expr) -> (Expr, Expr, Expr) {
    let magnitude = x.abs();
    let is_steep = magnitude.gt(0.5);
    // acos(x) = 2 asin(sqrt((1 - x) / 2))
    let z = is_steep.select(magnitude.fma(-0.5, 0.5), x * x);
    let head = is_steep.select(z.sqrt() * 2.0, magnitude);
    (is_steep, head, head * z * ASIN.at(z))
}

pub(crate) fn asin(x: Expr) -> Expr {
    let (is_steep, head, tail) = smaller_arc(x);
    // The difference of the heads may round in a higher binade than the result's.
    let [high, low] = HALF_PI.pieces(x);
    let (difference, lost) = two_sum(x.constant(high), -head);
    is_steep.select(difference + (lost + low - tail), head + tail) | x.sign_bit()
}

pub(crate) fn acos(x: Expr) -> Expr {
    let (is_steep, head, tail) = smaller_arc(x);
    let quarter_turns = is_steep.select(1.0 - (x.sign_bit() | 1.0), 1.0);
    let sign = is_steep.select(x, -x).sign_bit();
    add_quarter_turns(quarter_turns, head ^ sign, tail ^ sign)
}

pub(crate) fn atan2<'a>(y: Expr<'a>, x: Expr<'a>) -> Expr<'a> {
    let (rise, run) = (y.abs(), x.abs());
    let is_steep = rise.gt(run);
    let ratio = is_steep.select(run, rise) / is_steep.select(rise, run);
    // Two zeros and two infinities have no quotient.
    let ratio = ratio.unless(rise.eq(run), x.constant(1.0).unless(rise.eq(0.0), 0.0));
    let quarter_turns = (1.0 - (x.sign_bit() | 1.0)).unless(is_steep, 1.0);
    let head = ratio ^ is_steep.select(-x, x).sign_bit();
    let z = ratio * ratio;
    add_quarter_turns(quarter_turns, head, head * z * ATAN.at(z)) | y.sign_bit()
}
