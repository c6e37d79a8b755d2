//! Stable sorts of the rows of several arrays at once, and the top `k` of each row.

mod entries;
mod merge;
#[cfg(test)]
mod tests;
mod top_k;

use bytemuck::cast_slice_mut;
use entries::{Entry, needs_wide_entries};
pub use top_k::{Encoding, TopK};

use crate::rows::{Rows, Shared};
use crate::{Interrupted, Workers};

/// Whether the element at position `left` of the whole arrays goes before the one at `right`.
pub type Precedes<'a> = &'a (dyn Fn(usize, usize) -> bool + Sync);

/// A plan for sorting each row of some arrays in one order.
pub struct Sort {
    rows: Rows,
    length: usize,
    element_bytes: Vec<usize>,
}

impl Sort {
    /// There is an array for each of `element_bytes`, which are powers of two up to 16.
    pub fn new([rows, length]: [usize; 2], element_bytes: Vec<usize>) -> Self {
        assert!(element_bytes.iter().all(|bytes| matches!(bytes, 1 | 2 | 4 | 8 | 16)));
        let entry_bytes = if needs_wide_entries(element_bytes[0], length) { 16 } else { 8 };
        let rows =
            Rows::new(if length == 0 { 0 } else { rows }, 30 * length, 2 * length * entry_bytes);
        Self { rows, length, element_bytes }
    }

    /// The bytes of workspace that [`run`](Self::run) needs.
    pub fn workspace_bytes(&self) -> usize {
        self.rows.workspace_bytes()
    }

    /// Sorts by `precedes`, which need not be consistent. Without it, the first array holds
    /// unsigned keys of at most 8 bytes, which are put in ascending order.
    ///
    /// # Safety
    /// `arrays` are the inputs and then the results, all dense, and the results disjoint from all
    /// else. The workspace has its stated size and 16-byte alignment.
    pub unsafe fn run(
        &self,
        arrays: &[*mut u8],
        precedes: Option<Precedes>,
        workspace: *mut u8,
        workers: &Workers,
    ) -> Result<(), Interrupted> {
        assert_eq!(arrays.len(), 2 * self.element_bytes.len());
        let arrays = Shared::new(arrays);
        let is_wide = needs_wide_entries(self.element_bytes[0], self.length);
        // SAFETY: the caller's promise, and each row has results of its own.
        unsafe {
            self.rows.run(workspace, workers, |row, scratch| {
                let (arrays, start) = (arrays.get(), row * self.length);
                match precedes {
                    Some(precedes) => {
                        let (items, spare) =
                            cast_slice_mut(scratch)[..2 * self.length].split_at_mut(self.length);
                        items.iter_mut().zip(start..).for_each(|(item, position)| *item = position);
                        let order = merge::sort(items, spare, precedes, workers);
                        self.permute(arrays, start, order.iter().copied());
                    }
                    None if is_wide => self.sort_by_keys::<u128>(arrays, start, scratch, workers),
                    None => self.sort_by_keys::<u64>(arrays, start, scratch, workers),
                }
            })
        }
    }

    unsafe fn sort_by_keys<E: Entry>(
        &self,
        arrays: &[*mut u8],
        start: usize,
        scratch: &mut [u8],
        workers: &Workers,
    ) {
        unsafe fn join<K: Into<u64>, E: Entry>(keys: *const u8, start: usize, entries: &mut [E]) {
            for (position, entry) in entries.iter_mut().enumerate() {
                // SAFETY: the row has a key for each entry.
                *entry = E::new(
                    unsafe { keys.cast::<K>().add(start + position).read_unaligned() }.into(),
                    position,
                );
            }
        }
        let (entries, spare) =
            cast_slice_mut::<u8, E>(scratch)[..2 * self.length].split_at_mut(self.length);
        // SAFETY: the promises of `run`'s caller, and positions are within the row.
        unsafe {
            match self.element_bytes[0] {
                1 => join::<u8, E>(arrays[0], start, entries),
                2 => join::<u16, E>(arrays[0], start, entries),
                4 => join::<u32, E>(arrays[0], start, entries),
                _ => join::<u64, E>(arrays[0], start, entries),
            }
            let order = entries::sort(entries, spare, workers);
            self.permute(arrays, start, order.iter().map(|entry| start + entry.position()));
        }
    }

    /// Fills each result from `start` on with its input's elements at `order`.
    unsafe fn permute(
        &self,
        arrays: &[*mut u8],
        start: usize,
        order: impl Iterator<Item = usize> + Clone,
    ) {
        unsafe fn gather<const BYTES: usize>(
            from: *const u8,
            to: *mut u8,
            order: impl Iterator<Item = usize>,
        ) {
            let (from, to) = (from.cast::<[u8; BYTES]>(), to.cast::<[u8; BYTES]>());
            for (rank, position) in order.enumerate() {
                // SAFETY: both are within the row.
                unsafe { to.add(rank).write(from.add(position).read()) };
            }
        }
        let (inputs, results) = arrays.split_at(self.element_bytes.len());
        for ((&input, &result), &bytes) in inputs.iter().zip(results).zip(&self.element_bytes) {
            let gather = match bytes {
                1 => gather::<1>,
                2 => gather::<2>,
                4 => gather::<4>,
                8 => gather::<8>,
                _ => gather::<16>,
            };
            // SAFETY: the promises of `run`'s caller, and `order` is a permutation of the row.
            unsafe { gather(input, result.add(start * bytes), order.clone()) };
        }
    }
}
