//! Buffer assignment: removes copies by merging their two ends, and packs what is left into an arena.
//!
//! A copy in a loop that must stay, but whose source is dead afterwards, becomes a swap: the two
//! buffers trade their memory. Buffers that can come to hold each other's memory form a *ring*.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use rustc_hash::{FxHashMap, FxHashSet};

use super::arena::Arena;
use super::liveness::{BufferCopy, Liveness, Span};
use super::steps::{Place, ValueId, Values};
use crate::device::GuardedLayout;

/// A shorter copy costs less than finding the buffers through a table.
const LEAST_SWAPPED_BYTES: usize = 512;

#[derive(Default)]
pub(crate) struct Swaps {
    /// The offset in the arena of a table, which has the present address of each swapped buffer.
    pub(crate) table: usize,
    /// For each entry, the buffer's size and its memory at the start. A result must end up there too.
    pub(crate) homes: Vec<(usize, Place)>,
    /// The source and the target of each copy that is a swap.
    pub(crate) copies: FxHashSet<(ValueId, ValueId)>,
}

/// Gives a place to each value that needs one, and returns the size of the arena.
pub(super) fn assign(
    values: &mut Values,
    liveness: Liveness,
    guards: Option<&mut GuardedLayout>,
) -> (usize, Swaps) {
    let mut buffers = Buffers::new(values, &liveness);
    let mut copies = liveness.copies;
    copies.sort_by_key(|copy| Reverse(copy.loop_depth));
    let (in_loops, outside) = copies.split_at(copies.partition_point(|copy| copy.loop_depth > 0));
    in_loops.iter().for_each(|copy| buffers.try_merge(copy.from, copy.to));
    let mut swaps = Swaps { copies: buffers.choose_swaps(in_loops, values), ..Swaps::default() };
    for (from, to) in outside.iter().map(|copy| (copy.from, copy.to)).chain(liveness.overwrites) {
        buffers.try_merge(from, to);
    }
    let ends = swaps.copies.iter().flat_map(|&(from, to)| [from, to]);
    let mut swapped: Vec<_> = ends.map(|value| buffers.find(value)).collect();
    swapped.sort_unstable();
    swapped.dedup();
    buffers.share_extents(&swapped);

    let table_bytes = swapped.len() * size_of::<usize>();
    let size = match guards {
        Some(layout) => {
            for (_, _, index) in buffers.events(values).into_iter().filter(|event| event.1) {
                buffers.0[index].place = Place::Arena(layout.add(values.0[index].bytes()));
            }
            swaps.table = layout.add(table_bytes);
            layout.size()
        }
        None => {
            let mut arena = Arena::default();
            swaps.table = arena.take(table_bytes.next_multiple_of(Arena::ALIGNMENT));
            buffers.pack(values, &mut arena);
            arena.size
        }
    };
    for (entry, index) in swapped.into_iter().enumerate() {
        let home = std::mem::replace(&mut buffers.0[index].place, Place::Swapped(entry));
        swaps.homes.push((values.0[index].bytes(), home));
    }
    for index in 0..values.len() {
        values.0[index].place = buffers.0[buffers.find(ValueId(index as u32))].place.clone();
    }
    (size, swaps)
}

struct Buffer {
    merged_into: Option<usize>,
    place: Place,
    /// The end of each span by its start. They are disjoint. Filled in only where a merge may come.
    spans: BTreeMap<usize, usize>,
    extent: Option<Span>,
    /// Another buffer of its ring, nearer to the one that stands for the ring.
    ring: Option<usize>,
    /// For the buffer that stands for a ring: its size, and whether it has a result's memory.
    ring_size: usize,
    ring_has_result: bool,
}

impl Buffer {
    fn is_live_in(&self, start: usize, end: usize) -> bool {
        self.spans.range(..=end).next_back().is_some_and(|(_, &own_end)| own_end >= start)
    }

    fn is_writable(&self) -> bool {
        matches!(self.place, Place::Unassigned | Place::Result(_))
    }
}

/// Two union-find structures over values: of buffers, and of rings.
struct Buffers(Vec<Buffer>);

impl Buffers {
    fn new(values: &Values, liveness: &Liveness) -> Self {
        let buffer = |(value, extent): (&super::Value, &Option<Span>)| Buffer {
            merged_into: None,
            place: value.place.clone(),
            spans: BTreeMap::new(),
            extent: extent.clone(),
            ring: None,
            ring_size: 1,
            ring_has_result: matches!(value.place, Place::Result(_)),
        };
        let mut buffers: Vec<_> = values.0.iter().zip(&liveness.extents).map(buffer).collect();
        let copied = liveness.copies.iter().flat_map(|copy| [copy.from, copy.to]);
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

    fn ring_of(&self, index: usize) -> usize {
        std::iter::successors(Some(index), |&index| self.0[index].ring).last().unwrap_or(index)
    }

    /// Fails if both rings have a result, since those could end in each other's memory.
    fn try_join_rings(&mut self, pair: [usize; 2]) -> bool {
        let mut rings = pair.map(|index| self.ring_of(index));
        rings.sort_by_key(|&ring| self.0[ring].ring_size);
        let Ok([small, large]) = self.0.get_disjoint_mut(rings) else { return true };
        if small.ring_has_result && large.ring_has_result {
            return false;
        }
        small.ring = Some(rings[1]);
        large.ring_size += small.ring_size;
        large.ring_has_result |= small.ring_has_result;
        true
    }

    fn try_merge(&mut self, a: ValueId, b: ValueId) {
        let mut pair = [self.find(a), self.find(b)];
        pair.sort_by_key(|&index| self.0[index].spans.len());
        let [small, large] = pair.map(|index| &self.0[index]);
        let can_merge = pair[0] != pair[1]
            && small.is_writable()
            && large.is_writable()
            && !small.spans.iter().any(|(&start, &end)| large.is_live_in(start, end));
        if !can_merge || !self.try_join_rings(pair) {
            return;
        }
        let [small, large] = self.0.get_disjoint_mut(pair).expect("they differ");
        large.spans.extend(std::mem::take(&mut small.spans));
        if small.place != Place::Unassigned {
            large.place = small.place.clone();
        }
        if let (Some(a), Some(b)) = (&mut large.extent, &small.extent) {
            *a = hull(a, b);
        }
        small.merged_into = Some(pair[1]);
    }

    /// Later merges cannot undo this: only the target comes to life as a copy writes.
    fn choose_swaps(
        &mut self,
        copies: &[BufferCopy],
        values: &Values,
    ) -> FxHashSet<(ValueId, ValueId)> {
        let ends = |copy: &BufferCopy| (copy.from, copy.to);
        let is_live = |copy: &&BufferCopy| {
            self.0[self.find(copy.from)].is_live_in(copy.writes_at, copy.writes_at)
        };
        // Two branches may hold the same copy, and it must suit both.
        let keeps_source: FxHashSet<_> = copies.iter().filter(is_live).map(ends).collect();
        let is_swap = |&(from, to): &(ValueId, ValueId)| {
            let pair = [self.find(from), self.find(to)];
            values[to].bytes() >= LEAST_SWAPPED_BYTES
                && !keeps_source.contains(&(from, to))
                && pair.iter().all(|&index| self.0[index].is_writable())
                && self.try_join_rings(pair)
        };
        copies.iter().map(ends).filter(is_swap).collect()
    }

    /// Keeps all the memory of a ring for as long as any of its buffers lives.
    fn share_extents(&mut self, swapped: &[usize]) {
        let mut extents = FxHashMap::<usize, Span>::default();
        for &index in swapped {
            if let Some(own) = &self.0[index].extent {
                let all = extents.entry(self.ring_of(index)).or_insert(own.clone());
                *all = hull(all, own);
            }
        }
        for &index in swapped {
            self.0[index].extent = extents.get(&self.ring_of(index)).cloned();
        }
    }

    /// When each buffer of the arena is taken (`true`), and when it is released, in order.
    fn events(&self, values: &Values) -> Vec<(usize, bool, usize)> {
        let mut events = Vec::new();
        for (index, buffer) in self.0.iter().enumerate() {
            if let (Some(extent), Place::Unassigned, None) =
                (&buffer.extent, &buffer.place, buffer.merged_into)
            {
                events.extend([(*extent.start(), true, index), (extent.end() + 1, false, index)]);
            }
        }
        events.sort_unstable_by_key(|&(time, is_taken, index)| {
            (time, is_taken, Reverse(values.0[index].bytes()), index)
        });
        events
    }

    /// Lets buffers that are not needed at the same time share memory.
    fn pack(&mut self, values: &Values, arena: &mut Arena) {
        for (_, is_taken, index) in self.events(values) {
            let bytes = values.0[index].bytes().next_multiple_of(Arena::ALIGNMENT);
            match self.0[index].place {
                Place::Arena(offset) if !is_taken => arena.release(offset, bytes),
                _ => self.0[index].place = Place::Arena(arena.take(bytes)),
            }
        }
    }
}

fn hull(a: &Span, b: &Span) -> Span {
    *a.start().min(b.start())..=*a.end().max(b.end())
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
