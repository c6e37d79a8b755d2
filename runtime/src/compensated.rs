//! Sums that keep what rounding takes from them.

/// Adds `part` to `total`, and leaves in `part` what the rounded total lacks: Knuth's two-sum.
///
/// The next terms are added to that remainder, so they are never rounded against the large total.
#[inline(always)]
pub(crate) fn absorb(total: &mut f64, part: &mut f64) {
    let sum = *total + *part;
    let taken = sum - *total;
    let remainder = (*total - (sum - taken)) + (*part - taken);
    // An infinite total lacks nothing, and only -0 leaves the sign of a zero alone.
    *part = if remainder.is_finite() && remainder != 0.0 { remainder } else { -0.0 };
    *total = sum;
}
