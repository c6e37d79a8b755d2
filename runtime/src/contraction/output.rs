//! The ways by which sums reach `C`, where the microkernel cannot add to it directly.
//!
//! - A long sum goes through a [`Cascade`], so that its rounding errors stay small.
//! - A sum that is split among threads goes to *partials*, which are added up at the end.
//! - Columns that are not adjacent in `C` are *staged* in a buffer, and transposed or scattered from there.

use super::buffers::{Buffers, PANEL_BYTES};
use super::cascade::{Carry, Cascade};
use super::driver::Execution;
use super::pack::run_length;
use super::plan::{MAX_BLOCK_COLUMNS, Plan};
use super::schedule::Piece;
use super::space::{B, C, Space};
use super::vector::{Arithmetic, MAX_LANES, Vector, transpose_square};

impl Execution<'_> {
    /// Moves the sums in one buffer of a piece's cascade to the next, or from the last to the result.
    pub(super) fn carry(
        &self,
        piece: &Piece,
        cascade: Cascade,
        carry: Carry,
        buffers: &mut Buffers,
    ) {
        let Plan { kernels, batches, rows, columns, .. } = self.plan;
        let (count, lane_bytes) = (piece.columns.len(), kernels.lane_bytes);
        let [_, c_columns] = buffers.columns.of(columns, [B, C], piece.columns.clone());
        let is_dense = run_length(c_columns, lane_bytes, count) == count;
        let (sums, c) =
            (buffers.cascade.as_mut_ptr(), self.c.wrapping_offset(batches.offsets(piece.batch)[C]));
        for (index, row) in piece.rows.clone().enumerate() {
            let from = sums.wrapping_add(cascade.offset(carry.level, index));
            let to = if carry.level + 1 < cascade.buffers {
                sums.wrapping_add(cascade.offset(carry.level + 1, index))
            } else if self.sum_parts > 1 {
                self.partial(piece.sum_part, piece.batch, row, piece.columns.start)
            } else if is_dense {
                c.wrapping_offset(rows.offsets(row)[C] + c_columns[0])
            } else {
                let to = c.wrapping_offset(rows.offsets(row)[C]);
                // SAFETY: these are a row of the buffer, and that row's elements of `C`.
                unsafe { (kernels.scatter)(from, lane_bytes, to, c_columns, carry.accumulate) };
                continue;
            };
            // SAFETY: both are rows of `count` adjacent sums, and they belong to this piece alone.
            unsafe {
                match carry.accumulate {
                    true => (kernels.accumulate)(from, to, count),
                    false => to.copy_from_nonoverlapping(from, count * lane_bytes),
                }
            }
        }
    }

    /// Moves a staged panel to the given rows and columns of `C`, along whichever are closer.
    pub(super) unsafe fn unstage(
        &self,
        staged: &[u8],
        offset: isize,
        [rows, columns]: [&[isize]; 2],
        accumulate: bool,
    ) {
        let Plan { kernels, .. } = self.plan;
        if let Some(store) = kernels.store_transposed.filter(|_| self.plan.stores_transposed()) {
            let mut first = 0;
            while first < rows.len() {
                let count = run_length(&rows[first..], kernels.lane_bytes, kernels.lanes);
                let staged = &staged[first * PANEL_BYTES..][..count * PANEL_BYTES];
                // SAFETY: the caller's promise, and these rows are adjacent.
                unsafe {
                    store(staged, self.c.wrapping_offset(offset + rows[first]), columns, accumulate)
                };
                first += count;
            }
            return;
        }
        let spread = |space: &Space| space.inner.strides[C].unsigned_abs();
        let mut loops = [(rows, PANEL_BYTES), (columns, kernels.lane_bytes)];
        if rows.len() >= 16 && spread(&self.plan.rows) < spread(&self.plan.columns) {
            loops.reverse();
        }
        let [(outer, outer_stride), (inner, inner_stride)] = loops;
        for (index, line) in outer.iter().enumerate() {
            let (from, to) =
                (staged[index * outer_stride..].as_ptr(), self.c.wrapping_offset(offset + line));
            // SAFETY: the caller's promise.
            unsafe { (kernels.scatter)(from, inner_stride, to, inner, accumulate) };
        }
    }

    pub(super) fn partial(&self, part: usize, batch: usize, row: usize, column: usize) -> *mut u8 {
        let Plan { batches, rows, columns, kernels, .. } = self.plan;
        let index = ((part * batches.size + batch) * rows.size + row) * columns.size + column;
        self.partials.wrapping_add(index * kernels.lane_bytes)
    }

    /// Adds up the parts of a split sum, in order, and moves the totals to `C`.
    pub(super) fn add_partials(&self, buffers: &mut Buffers) {
        let Plan { batches, rows, columns, kernels, .. } = self.plan;
        let elements = batches.size * rows.size * columns.size;
        for part in 1..self.sum_parts {
            // SAFETY: the workspace holds this many elements for each part.
            unsafe { (kernels.accumulate)(self.partial(part, 0, 0, 0), self.partials, elements) };
        }
        for column in (0..columns.size).step_by(MAX_BLOCK_COLUMNS) {
            let offsets =
                &mut buffers.columns.tables[0][..MAX_BLOCK_COLUMNS.min(columns.size - column)];
            columns.fill(C, column, offsets);
            for batch in 0..batches.size {
                for row in 0..rows.size {
                    let to =
                        self.c.wrapping_offset(batches.offsets(batch)[C] + rows.offsets(row)[C]);
                    // SAFETY: these are elements of the first part and of `C`.
                    unsafe {
                        (kernels.scatter)(
                            self.partial(0, batch, row, column),
                            kernels.lane_bytes,
                            to,
                            offsets,
                            false,
                        )
                    };
                }
            }
        }
    }
}

/// Stores, or adds, each column of up to a vector's length of `staged` rows at its offset from `to`.
///
/// # Safety
/// The processor has `A`'s instructions, and those elements are in bounds.
// Index loops over arrays of registers are what the compiler unrolls without fail.
#[expect(clippy::needless_range_loop)]
#[inline(always)]
pub(super) unsafe fn store_transposed<A: Arithmetic>(
    staged: &[u8],
    to: *mut u8,
    columns: &[isize],
    accumulate: bool,
) {
    let rows = staged.len() / PANEL_BYTES;
    // SAFETY: the caller's promise. A staged row holds whole vectors, and the mask keeps to the rows.
    unsafe {
        let mask = A::Vector::mask(rows);
        for (vector, columns) in columns.chunks(A::Vector::LANES).enumerate() {
            let mut square = [A::Vector::zero(); MAX_LANES];
            for row in 0..A::Vector::LANES {
                let from = row.min(rows - 1) * PANEL_BYTES + vector * A::Vector::BYTES;
                square[row] = A::Vector::load(staged.as_ptr().add(from));
            }
            transpose_square(&mut square);
            for (&column, mut sums) in columns.iter().zip(square) {
                let to = to.wrapping_offset(column);
                if accumulate {
                    sums = A::add(A::Vector::load_masked(to, mask), sums);
                }
                sums.store_masked(to, mask);
            }
        }
    }
}
