//! Where a sliding window meets the elements of its base.

use hlojit_runtime::Workers;

use super::poll;
use super::view::{View, for_each_index};
use crate::error::Result;
use crate::hlo::WindowDimension;
use crate::shape::Dims;

/// How many places a window has along each dimension of `base`.
pub(super) fn placements(base: &[usize], window: &[WindowDimension]) -> Dims {
    let dilated = |size: usize, dilation: usize| ((size as i128 - 1) * dilation as i128 + 1).max(0);
    let count = |(&size, window): (&usize, &WindowDimension)| {
        let padding = i128::from(window.padding_low) + i128::from(window.padding_high);
        let room = dilated(size, window.base_dilation) + padding
            - dilated(window.size, window.window_dilation);
        (room.div_euclid(window.stride as i128) + 1).max(0) as usize
    };
    base.iter().zip(window).map(count).collect()
}

/// One element of the window, at all the placements where it covers an element of the base and
/// not padding or a hole.
pub(super) struct Tap<'a> {
    pub(super) index: &'a [usize],
    /// How many such placements there are along each dimension.
    pub(super) counts: Dims,
    /// Their positions in a row-major array with an element for every placement.
    pub(super) placements: View,
    /// The positions of the covered elements in the base.
    pub(super) covered: View,
}

/// Visits the elements of the window in row-major order.
pub(super) fn for_each_tap(
    base: &[usize],
    window: &[WindowDimension],
    workers: Workers,
    visit: &mut dyn FnMut(&Tap) -> Result<()>,
) -> Result<()> {
    let places = placements(base, window);
    if places.contains(&0) || base.contains(&0) {
        return Ok(());
    }
    let sizes: Dims = window.iter().map(|dimension| dimension.size).collect();
    for_each_index(&sizes, |index| {
        poll(workers)?;
        let mut tap = Tap {
            index,
            counts: Dims::new(),
            placements: View::dense(&places),
            covered: View::dense(base),
        };
        for (dimension, window) in window.iter().enumerate() {
            let (stride, dilation) = (window.stride as i128, window.base_dilation as i128);
            // At placement `p`, the tap is over `p * stride + offset` in the dilated base.
            let offset = index[dimension] as i128 * window.window_dilation as i128
                - i128::from(window.padding_low);
            let least = (stride - 1 - offset).div_euclid(stride).max(0);
            let last = ((base[dimension] as i128 - 1) * dilation - offset).div_euclid(stride);
            let last = last.min(places[dimension] as i128 - 1);
            let period = dilation / greatest_common_divisor(stride, dilation);
            let mut candidates = least..=last.min(least + period - 1);
            let Some(first) = candidates.find(|p| (p * stride + offset) % dilation == 0) else {
                return Ok(());
            };
            tap.counts.push(((last - first) / period + 1) as usize);
            tap.placements.restrict(dimension, first as usize, period as isize);
            let element = (first * stride + offset) / dilation;
            tap.covered.restrict(
                dimension,
                element as usize,
                (period * stride / dilation) as isize,
            );
        }
        visit(&tap)
    })
}

fn greatest_common_divisor(a: i128, b: i128) -> i128 {
    if b == 0 { a } else { greatest_common_divisor(b, a % b) }
}
