//! Best-fit allocation of offsets.

use std::collections::{BTreeMap, BTreeSet};

/// Sizes saturate, and so become an allocation failure.
#[derive(Default)]
pub(super) struct Arena {
    pub(super) size: usize,
    gaps_by_offset: BTreeMap<usize, usize>,
    gaps_by_size: BTreeSet<(usize, usize)>,
}

impl Arena {
    /// A cache line, which is also the widest vector.
    pub(super) const ALIGNMENT: usize = 64;

    pub(super) fn take(&mut self, bytes: usize) -> usize {
        if bytes == 0 {
            return 0;
        }
        let best =
            self.gaps_by_size.range((bytes, 0)..).next().map(|&(size, offset)| (offset, size));
        let last = self.gaps_by_offset.last_key_value().map(|(&offset, &size)| (offset, size));
        let at_end = last.filter(|(offset, size)| offset.saturating_add(*size) == self.size);
        let (offset, size) = best.or(at_end).unwrap_or((self.size, 0));
        self.remove_gap(offset, size);
        self.add_gap(offset.saturating_add(bytes), size.saturating_sub(bytes));
        self.size = self.size.max(offset.saturating_add(bytes));
        offset
    }

    pub(super) fn release(&mut self, mut offset: usize, mut bytes: usize) {
        if bytes == 0 || self.size == usize::MAX {
            return;
        }
        if let Some(&size) = self.gaps_by_offset.get(&(offset + bytes)) {
            self.remove_gap(offset + bytes, size);
            bytes += size;
        }
        if let Some((&before, &size)) = self.gaps_by_offset.range(..offset).next_back()
            && before + size == offset
        {
            self.remove_gap(before, size);
            (offset, bytes) = (before, bytes + size);
        }
        self.add_gap(offset, bytes);
    }

    fn add_gap(&mut self, offset: usize, size: usize) {
        if size > 0 {
            self.gaps_by_offset.insert(offset, size);
            self.gaps_by_size.insert((size, offset));
        }
    }

    fn remove_gap(&mut self, offset: usize, size: usize) {
        self.gaps_by_offset.remove(&offset);
        self.gaps_by_size.remove(&(size, offset));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn released_neighbours_make_one_gap() {
        let mut arena = Arena::default();
        let offsets = [64, 128, 64, 64].map(|bytes| arena.take(bytes));
        assert_eq!(offsets, [0, 64, 192, 256]);
        arena.release(0, 64);
        arena.release(192, 64);
        arena.release(64, 128);
        assert_eq!((arena.take(256), arena.size), (0, 320));
    }

    #[test]
    fn a_gap_at_the_end_grows() {
        let mut arena = Arena::default();
        let [_, last] = [64, 64].map(|bytes| arena.take(bytes));
        arena.release(last, 64);
        assert_eq!((arena.take(128), arena.size), (64, 192));
    }
}
