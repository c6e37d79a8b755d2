//! A stable merge sort that ends, with a permutation, whatever its comparator says.

use crate::Workers;

/// Runs this short are sorted by insertion.
const RUN: usize = 4;
/// Longer merges poll for cancellation.
const POLL_FROM: usize = 1 << 10;

/// Sorts `items` and returns them in one of the two slices, in some other order if cancelled.
pub(super) fn sort<'a>(
    mut items: &'a mut [usize],
    mut spare: &'a mut [usize],
    precedes: impl Fn(usize, usize) -> bool,
    workers: &Workers,
) -> &'a [usize] {
    for run in items.chunks_mut(RUN) {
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
        for (index, (pair, merged)) in
            items.chunks(2 * width).zip(spare.chunks_mut(2 * width)).enumerate()
        {
            if (width >= POLL_FROM || index % POLL_FROM == 0) && workers.check().is_err() {
                return items;
            }
            let (left, right) = pair.split_at(width.min(pair.len()));
            let (mut l, mut r) = (0, 0);
            while l < left.len() && r < right.len() {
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
