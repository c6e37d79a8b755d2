//! Buffer assignment: removes copies by merging their two ends, and packs what is left into an arena.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use super::liveness::{Liveness, Span};
use super::steps::{Place, ValueId, Values};
use crate::device::GuardedLayout;

/// Gives a place to each value that needs one, and returns the size of the arena.
pub(super) fn assign(
    values: &mut Values,
    liveness: Liveness,
    guards: Option<&mut GuardedLayout>,
) -> usize {
    let mut buffers = Buffers::new(values, &liveness);
    let mut copies = liveness.copies;
    copies.sort_by_key(|&(_, _, loop_depth)| Reverse(loop_depth));
    for (from, to) in copies.into_iter().map(|(from, to, _)| (from, to)).chain(liveness.overwrites)
    {
        buffers.try_merge(from, to);
    }

    // A buffer is taken at the start of its extent, and released just after the end.
    let mut events = Vec::new();
    for (index, buffer) in buffers.0.iter().enumerate() {
        if let (Some(extent), Place::Unassigned, None) =
            (&buffer.extent, &buffer.place, buffer.merged_into)
        {
            events.extend([(*extent.start(), true, index), (extent.end() + 1, false, index)]);
        }
    }
    events.sort_unstable_by_key(|&(time, is_taken, index)| {
        (time, is_taken, Reverse(values.0[index].bytes()), index)
    });
    let size = match guards {
        Some(layout) => {
            for (_, _, index) in events.into_iter().filter(|&(_, is_taken, _)| is_taken) {
                buffers.0[index].place = Place::Arena(layout.add(values.0[index].bytes()));
            }
            layout.size()
        }
        None => pack(&mut buffers, values, events),
    };
    for index in 0..values.len() {
        values.0[index].place = buffers.0[buffers.find(ValueId(index as u32))].place.clone();
    }
    size
}

/// Lets buffers that are not needed at the same time share memory.
fn pack(buffers: &mut Buffers, values: &Values, events: Vec<(usize, bool, usize)>) -> usize {
    let mut arena = Arena::default();
    for (_, is_taken, index) in events {
        let bytes = values.0[index].bytes().next_multiple_of(Arena::ALIGNMENT);
        match buffers.0[index].place {
            Place::Arena(offset) if !is_taken => arena.release(offset, bytes),
            _ => buffers.0[index].place = Place::Arena(arena.take(bytes)),
        }
    }
    arena.size
}

struct Buffer {
    merged_into: Option<usize>,
    place: Place,
    /// The end of each span by its start. They are disjoint. Filled in only where a merge may come.
    spans: BTreeMap<usize, usize>,
    extent: Option<Span>,
}

/// A union-find structure over values.
struct Buffers(Vec<Buffer>);

impl Buffers {
    fn new(values: &Values, liveness: &Liveness) -> Self {
        let buffer = |(value, extent): (&super::Value, &Option<Span>)| Buffer {
            merged_into: None,
            place: value.place.clone(),
            spans: BTreeMap::new(),
            extent: extent.clone(),
        };
        let mut buffers: Vec<_> = values.0.iter().zip(&liveness.extents).map(buffer).collect();
        let copied = liveness.copies.iter().flat_map(|&(from, to, _)| [from, to]);
        for id in copied.chain(liveness.overwrites.iter().flat_map(|&(from, to)| [from, to])) {
            if buffers[id.index()].spans.is_empty() {
                buffers[id.index()].spans = disjoint(&liveness.spans[id.index()]);
            }
        }
        Self(buffers)
    }

    fn find(&self, value: ValueId) -> usize {
        let parent = |&index: &usize| self.0[index].merged_into;
        std::iter::successors(Some(value.index()), parent).last().unwrap_or(value.index())
    }

    fn try_merge(&mut self, a: ValueId, b: ValueId) {
        let mut pair = [self.find(a), self.find(b)];
        pair.sort_by_key(|&index| self.0[index].spans.len());
        let Ok([small, large]) = self.0.get_disjoint_mut(pair) else { return };
        let place = match (&small.place, &large.place) {
            (Place::Unassigned, place @ (Place::Unassigned | Place::Result(_)))
            | (place @ Place::Result(_), Place::Unassigned) => place.clone(),
            _ => return,
        };
        let overlaps = |(&start, &end): (&usize, &usize)| {
            large.spans.range(..=end).next_back().is_some_and(|(_, &other_end)| other_end >= start)
        };
        if small.spans.iter().any(overlaps) {
            return;
        }
        large.spans.extend(std::mem::take(&mut small.spans));
        large.place = place;
        if let (Some(a), Some(b)) = (&mut large.extent, &small.extent) {
            *a = *a.start().min(b.start())..=*a.end().max(b.end());
        }
        small.merged_into = Some(pair[1]);
    }
}

fn disjoint(spans: &[Span]) -> BTreeMap<usize, usize> {
    let mut sorted: Vec<_> = spans.iter().map(|span| (*span.start(), *span.end())).collect();
    sorted.sort_unstable();
    sorted.dedup_by(|next, kept| {
        let overlaps = next.0 <= kept.1;
        if overlaps {
            kept.1 = kept.1.max(next.1);
        }
        overlaps
    });
    sorted.into_iter().collect()
}

/// Best-fit allocation of offsets. Sizes saturate, and so become an allocation failure.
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
