//! A stable merge sort that ends, with a permutation, whatever its comparator says.

use crate::Workers;

/// Runs this short are sorted by insertion.
const RUN: usize = 4;
/// Cancellation is polled at each merge, and after this many runs or steps of one merge.
const POLL_FROM: usize = 1 << 10;

/// Sorts `items` and returns them in one of the two slices, in some other order if cancelled.
pub(super) fn sort<'a>(
    mut items: &'a mut [usize],
    mut spare: &'a mut [usize],
    precedes: impl Fn(usize, usize) -> bool,
    workers: &Workers,
) -> &'a [usize] {
    for (index, run) in items.chunks_mut(RUN).enumerate() {
        if index % POLL_FROM == 0 && workers.check().is_err() {
            break;
        }
        for end in 1..run.len() {
            let mut place = end;
            while place > 0 && precedes(run[place], run[place - 1]) {
                run.swap(place, place - 1);
                place -= 1;
            }
        }
    }
    let mut width = RUN;
    while width < items.len() {
        for (pair, merged) in items.chunks(2 * width).zip(spare.chunks_mut(2 * width)) {
            let (left, right) = pair.split_at(width.min(pair.len()));
            let (mut l, mut r) = (0, 0);
            while l < left.len() && r < right.len() {
                if (l + r) % POLL_FROM == 0 && workers.check().is_err() {
                    return items;
                }
                let right_first = precedes(right[r], left[l]);
                merged[l + r] = std::hint::select_unpredictable(right_first, right[r], left[l]);
                (l, r) = (l + usize::from(!right_first), r + usize::from(right_first));
            }
            merged[l + r..].copy_from_slice(if l < left.len() { &left[l..] } else { &right[r..] });
        }
        std::mem::swap(&mut items, &mut spare);
        width *= 2;
    }
    items
}

#[cfg(test)]
mod tests {
    use std::cell::Cell;

    use super::*;
    use crate::Cancellation;

    #[test]
    fn few_comparisons_follow_a_cancellation_at_any_stage() {
        // Each of the 14 levels of merges takes about 60,000 comparisons.
        for cancelled_at in [10, 300_000, 860_000] {
            let (cancellation, count) = (Cancellation::new(), Cell::new(0));
            let precedes = |left: usize, right: usize| {
                count.set(count.get() + 1);
                if count.get() == cancelled_at {
                    cancellation.cancel();
                }
                left.reverse_bits() < right.reverse_bits()
            };
            let (mut items, mut spare) = (Vec::from_iter(0..1 << 16), vec![0; 1 << 16]);
            sort(&mut items, &mut spare, precedes, &Workers::serial(&cancellation));
            assert!((cancelled_at..cancelled_at + 8 * POLL_FROM).contains(&count.get()));
        }
    }
}
