//! Several axes seen as one index, and the byte offsets of its values.

/// The operand whose elements are broadcast, the one that is read by vectors, and the result.
pub(super) const A: usize = 0;
pub(super) const B: usize = 1;
pub(super) const C: usize = 2;

/// An axis with its byte strides in `A`, `B` and `C`.
#[derive(Clone, Copy, Debug)]
pub(super) struct Loop {
    pub size: usize,
    pub strides: [isize; 3],
}

/// A nest of loops, outermost first, counted through as one.
#[derive(Clone, Debug)]
pub(super) struct Space {
    outer: Vec<Loop>,
    pub inner: Loop,
    pub size: usize,
}

impl Space {
    /// Merges the loops that every array holds one right after the other.
    pub fn new(loops: impl IntoIterator<Item = Loop>) -> Self {
        let mut space =
            Self { outer: Vec::new(), inner: Loop { size: 1, strides: [0; 3] }, size: 1 };
        for next in loops.into_iter().filter(|next| next.size != 1) {
            let spans = next.strides.map(|stride| stride.wrapping_mul(next.size as isize));
            if space.inner.size == 1 || space.inner.strides == spans {
                space.inner = Loop { size: space.inner.size * next.size, ..next };
            } else {
                space.outer.push(std::mem::replace(&mut space.inner, next));
            }
            space.size *= next.size;
        }
        space
    }

    /// The space that counts through all of `inner` at each index of this one.
    pub fn around(&self, inner: &Self) -> Self {
        let spaces = [self, inner].into_iter();
        Self::new(spaces.flat_map(|space| space.outer.iter().chain([&space.inner])).copied())
    }

    /// The length of the runs of indices that are `stride` bytes apart in `array`.
    pub fn run(&self, array: usize, stride: usize) -> usize {
        let mut run = 1;
        for next in std::iter::once(&self.inner).chain(self.outer.iter().rev()) {
            if next.strides[array] != (run * stride) as isize {
                break;
            }
            run *= next.size;
        }
        run
    }

    /// The offsets of `index` in the three arrays.
    pub fn offsets(&self, mut index: usize) -> [isize; 3] {
        let (mut offsets, mut next) = ([0; 3], &self.inner);
        let mut add = |steps: usize, strides: [isize; 3]| {
            offsets = [A, B, C].map(|array| offsets[array] + steps as isize * strides[array]);
        };
        for outer in self.outer.iter().rev() {
            add(index % next.size, next.strides);
            (index, next) = (index / next.size, outer);
        }
        add(index, next.strides);
        offsets
    }

    /// Writes the offsets in `array` of the indices from `start` on.
    pub fn fill(&self, array: usize, start: usize, table: &mut [isize]) {
        if !table.is_empty() {
            self.fill_from(0, self.size, array, 0, start, table);
        }
    }

    /// Does so for the loops from `depth` inwards, which count to `size`.
    fn fill_from(
        &self,
        depth: usize,
        size: usize,
        array: usize,
        base: isize,
        start: usize,
        table: &mut [isize],
    ) {
        let Some(outer) = self.outer.get(depth) else {
            return fill_evenly(
                table,
                base + start as isize * self.inner.strides[array],
                self.inner.strides[array],
            );
        };
        let inner_size = size / outer.size;
        let (stride, within) = (outer.strides[array], start % inner_size);
        let base = base + (start / inner_size) as isize * stride;
        let period = table.len().min(inner_size);
        let (first, second) = table[..period].split_at_mut(period.min(inner_size - within));
        self.fill_from(depth + 1, inner_size, array, base, within, first);
        if !second.is_empty() {
            self.fill_from(depth + 1, inner_size, array, base.wrapping_add(stride), 0, second);
        }
        // The inner loops then repeat, a step of this one further on.
        for index in period..table.len() {
            table[index] = table[index - period].wrapping_add(stride);
        }
    }
}

/// Writes an arithmetic progression.
pub(super) fn fill_evenly(table: &mut [isize], mut offset: isize, stride: isize) {
    for entry in table {
        *entry = offset;
        offset = offset.wrapping_add(stride);
    }
}
