//! Long sums that keep what rounding takes from them, so that even `f64` terms do not drift.

use num_complex::Complex64;

use super::number::Number;

pub(super) trait Summand: Number {
    /// Adds `part` to `self`, and leaves in `part` what the rounded total lacks. Further terms go
    /// to that remainder.
    fn absorb(&mut self, part: &mut Self);
}

pub(super) fn absorb_each<N: Summand>(totals: &mut [N], parts: &mut [N]) {
    totals.iter_mut().zip(parts).for_each(|(total, part)| total.absorb(part));
}

impl Summand for i64 {
    fn absorb(&mut self, part: &mut Self) {
        *self = self.wrapping_add(std::mem::take(part));
    }
}

impl Summand for f64 {
    fn absorb(&mut self, part: &mut Self) {
        let (large, small) = if self.abs() < part.abs() { (*part, *self) } else { (*self, *part) };
        *self = large + small;
        *part = if self.is_finite() { small - (*self - large) } else { 0.0 };
    }
}

impl Summand for Complex64 {
    fn absorb(&mut self, part: &mut Self) {
        self.re.absorb(&mut part.re);
        self.im.absorb(&mut part.im);
    }
}
