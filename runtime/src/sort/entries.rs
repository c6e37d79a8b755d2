//! Sorting keys that are joined with their positions, which makes any algorithm stable.

use bytemuck::Pod;

use crate::Workers;

/// Shorter rows are sorted by comparing.
const RADIX_FROM: usize = 192;
const DIGITS: usize = 4;

/// A key in the high half of an integer, and a position in the low half.
pub(super) trait Entry: Pod + Ord {
    fn new(key: u64, position: usize) -> Self;
    fn key(self) -> u64;
    fn position(self) -> usize;
}

macro_rules! entries {
    ($($entry:ty: $half:ty),*) => {$(
        impl Entry for $entry {
            #[inline(always)]
            fn new(key: u64, position: usize) -> Self {
                Self::from(key) << <$half>::BITS | position as Self
            }

            #[inline(always)]
            fn key(self) -> u64 {
                (self >> <$half>::BITS) as u64
            }

            #[inline(always)]
            fn position(self) -> usize {
                self as $half as usize
            }
        }
    )*};
}
entries!(u64: u32, u128: u64);

/// Whether `u64` entries are too narrow for a row.
pub(super) fn needs_wide_entries(key_bytes: usize, length: usize) -> bool {
    key_bytes > 4 || u32::try_from(length).is_err()
}

/// Sorts `entries`, whose positions ascend among equal keys, and returns them in one of the two
/// slices. They are in some other order if the run is cancelled.
pub(super) fn sort<'a, E: Entry>(
    mut entries: &'a mut [E],
    mut spare: &'a mut [E],
    workers: &Workers,
) -> &'a [E] {
    if entries.len() < RADIX_FROM {
        entries.sort_unstable();
        return entries;
    }
    // Radix passes cover the highest 32 bits that vary, which tell most wider keys apart too.
    let first = entries[0].key();
    let varying = entries.iter().fold(0, |bits, entry| bits | (entry.key() ^ first));
    let shift = 32u32.saturating_sub(varying.leading_zeros());
    let prefix = |entry: &E| (entry.key() >> shift) as u32;

    let mut counts = [[0usize; 256]; DIGITS];
    for entry in entries.iter() {
        for (counts, digit) in counts.iter_mut().zip(prefix(entry).to_le_bytes()) {
            counts[usize::from(digit)] += 1;
        }
    }
    for (place, next) in counts.iter_mut().enumerate() {
        if (varying >> shift >> (8 * place)) as u8 == 0 || workers.check().is_err() {
            continue;
        }
        next.iter_mut().fold(0, |start, count| start + std::mem::replace(count, start));
        for entry in entries.iter() {
            let next = &mut next[usize::from((prefix(entry) >> (8 * place)) as u8)];
            spare[*next] = *entry;
            *next += 1;
        }
        std::mem::swap(&mut entries, &mut spare);
    }
    if shift > 0 {
        entries.chunk_by_mut(|x, y| prefix(x) == prefix(y)).for_each(<[E]>::sort_unstable);
    }
    entries
}
