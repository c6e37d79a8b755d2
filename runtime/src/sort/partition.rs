//! Sorting a long row on several threads: it is dealt into bins by the highest bits in which its
//! keys differ, and then runs of bins are sorted apart, each within a cache.

use std::ops::Range;
use std::slice;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use bytemuck::cast_slice_mut;

use super::entries::{self, Entry};
use crate::rows::Shared;
use crate::threads::with_thread_bytes;
use crate::{Interrupted, Workers};

/// Rows at least this long are partitioned.
pub(super) const PARTITION_FROM: usize = 1 << 15;
const BINS: usize = 1 << 11;
/// The entries that a chunk sorts, unless a bin is larger.
const RUN: usize = 1 << 12;

/// Into how many slices a row is cut for counting and dealing.
fn slices(length: usize) -> usize {
    (length >> 14).min(32)
}

pub(super) fn workspace_bytes(length: usize, entry_bytes: usize) -> usize {
    2 * length * entry_bytes + slices(length) * size_of::<[usize; BINS]>()
}

/// Sorts `keys`, and gives `emit` each run of sorted entries with the rank of its first.
///
/// # Safety
/// The workspace has its stated size and 16-byte alignment, and nothing else uses it.
pub(super) unsafe fn sort<K: Copy + Into<u64> + Sync, E: Entry>(
    keys: &[K],
    workspace: *mut u8,
    workers: &Workers,
    emit: &(dyn Fn(usize, &[E]) + Sync),
) -> Result<(), Interrupted> {
    let (length, slices) = (keys.len(), slices(keys.len()));
    let slice_of =
        |index: usize| -> Range<usize> { index * length / slices..(index + 1) * length / slices };
    let dealt = Shared::new(workspace.cast::<E>());
    let counts = Shared::new(dealt.get().wrapping_add(2 * length).cast::<[usize; BINS]>());

    let varying = AtomicU64::new(0);
    workers.run(slices, &|index| {
        let first = keys[0].into();
        varying.fetch_or(
            keys[slice_of(index)].iter().fold(0, |bits, &key| bits | (key.into() ^ first)),
            Relaxed,
        );
    })?;
    let shift = (u64::BITS - BINS.ilog2()).saturating_sub(varying.into_inner().leading_zeros());
    let bin_of = move |key: K| (key.into() >> shift) as usize % BINS;

    workers.run(slices, &|index| {
        // SAFETY: each slice has a table of its own.
        let counts = unsafe { &mut *counts.get().add(index) };
        counts.fill(0);
        keys[slice_of(index)].iter().for_each(|&key| counts[bin_of(key)] += 1);
    })?;
    // SAFETY: no chunk is running.
    let tables = unsafe { slice::from_raw_parts_mut(counts.get(), slices) };
    let mut start = 0;
    for bin in 0..BINS {
        tables.iter_mut().for_each(|table| start += std::mem::replace(&mut table[bin], start));
    }
    workers.run(slices, &|index| {
        // SAFETY: each slice has a table of its own, of places in `dealt` that no other has.
        let (next, dealt) = (unsafe { &mut *counts.get().add(index) }, dealt.get());
        for (&key, position) in keys[slice_of(index)].iter().zip(slice_of(index).start..) {
            let place = &mut next[bin_of(key)];
            // SAFETY: as above.
            unsafe { dealt.add(*place).write(E::new(key.into(), position)) };
            *place += 1;
        }
    })?;

    // SAFETY: the tables are only read from here on. The last has reached the end of each bin.
    let ends = unsafe { &*counts.get().add(slices - 1) };
    let boundary = |chunk: usize| match chunk {
        0 => 0,
        _ => ends.get(ends.partition_point(|&end| end < chunk * RUN)).copied().unwrap_or(length),
    };
    workers.run(length.div_ceil(RUN), &|chunk| {
        let (start, count) = (boundary(chunk), boundary(chunk + 1) - boundary(chunk));
        // SAFETY: chunks have disjoint ranges of the entries, and of the spare ones behind them.
        let [run, spare] = [0, length]
            .map(|half| unsafe { slice::from_raw_parts_mut(dealt.get().add(half + start), count) });
        with_thread_bytes(|block| {
            // The thread's block is already in its cache.
            let spare = cast_slice_mut(block).get_mut(..count).unwrap_or(spare);
            emit(start, entries::sort(run, spare, workers));
        });
    })?;
    workers.check()
}
