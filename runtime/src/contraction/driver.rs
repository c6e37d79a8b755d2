//! The loops around the microkernel, for `C[row, column] = sum A[row, term] * B[term, column]`.
//!
//! They are those of Goto's method. With AVX2, a product of two `f32` matrices of order 1024 runs as:
//!
//! ```text
//! for piece in this thread's rectangles of C {      // 256 columns wide
//!     for block in 0..1024 terms by 256 {
//!         pack B[block, piece] into panels           // 256 KB: stays in the second-level cache
//!         for group in the piece's rows by 48 {
//!             pack A[group, block], if need be
//!             for panel in the piece's columns by 16 {   // 16 KB: stays in the first-level cache
//!                 for tile in the group by 6 {           // the microkernel: 12 vectors of sums
//!                     C[tile, panel] += A[tile, block] * B[block, panel]
//! ```
//!
//! To *pack* is to copy elements into the order in which the microkernel reads them. A panel's sums go
//! straight to `C` if they can. Else they take one of the ways of [`super::output`].

use std::ops::Range;
use std::sync::atomic::{AtomicU8, Ordering::Relaxed};

use super::ContractionArrays;
use super::buffers::{Buffers, PANEL_BYTES, with_buffers};
use super::cascade::Cascade;
use super::microkernel::{Lookahead, Panel, TILE_ROWS};
use super::pack::{Block, run_length};
use super::plan::{GROUP_ROWS, Plan};
use super::prepack;
use super::schedule::{Piece, Schedule};
use super::space::{A, B, C, fill_evenly};
use crate::cache::CACHE_LINE;
use crate::threads::with_thread_block;
use crate::{Interrupted, Workers};

/// One run of a plan.
pub(super) struct Execution<'a> {
    pub plan: &'a Plan,
    pub sum_parts: usize,
    /// Whether the sums are added to what the result holds.
    pub adds: bool,
    a: *const u8,
    pub b: *const u8,
    pub c: *mut u8,
    /// The dense results of the parts of a split sum.
    pub partials: *mut u8,
    workers: &'a Workers<'a>,
    /// Of `A` and of `B`, as far as packing has seen them.
    least_exponents: [AtomicU8; 2],
}

// SAFETY: operands are only read, and each element of the results belongs to one chunk.
unsafe impl Sync for Execution<'_> {}

impl<'a> Execution<'a> {
    /// # Safety
    /// That of [`super::Contraction::run`], for as long as the execution lives.
    pub unsafe fn new(
        plan: &'a Plan,
        sum_parts: usize,
        ContractionArrays { operands: [lhs, rhs], prepacked, result: c }: ContractionArrays,
        partials: *mut u8,
        workers: &'a Workers<'a>,
    ) -> Self {
        let (a, b) = if plan.swapped { (rhs, lhs) } else { (lhs, rhs) };
        let (b, b_exponent) = match plan.is_prepacked {
            // SAFETY: a prepacked operand starts with its least exponent.
            true => (prepacked, unsafe { *prepacked }),
            false => (b, u8::MAX),
        };
        Self {
            plan,
            sum_parts,
            adds: false,
            a,
            b,
            c,
            partials,
            workers,
            least_exponents: [u8::MAX, b_exponent].map(AtomicU8::new),
        }
    }

    /// Computes the result, unless it turns out that the kernels [might flush](Self::might_flush).
    pub fn run(&self) -> Result<(), Interrupted> {
        let schedule = Schedule::new(self.plan, self.sum_parts, self.workers.threads());
        let is_small_batch = self.plan.is_one_panel() && schedule.pieces == self.plan.batches.size;
        self.workers.run(schedule.chunks, &|chunk| {
            with_buffers(self.plan.kernels, |buffers| {
                let own = schedule.pieces_of(chunk);
                if is_small_batch {
                    return self.run_small_products(own, buffers);
                }
                let mut pieces = (own.start..schedule.pieces).map(|index| schedule.piece(index));
                self.run_pieces(&mut pieces, own.len(), buffers);
            });
        })?;
        self.workers.check()?;
        if self.sum_parts > 1 && !self.might_flush() {
            with_thread_block(|buffers| self.add_partials(buffers));
        }
        Ok(())
    }

    /// Computes some rows, counted through the batches, on this thread.
    pub fn run_rows(&self, rows: Range<usize>) {
        let plan = self.plan;
        let (size, columns) = (plan.rows.size, plan.columns.size);
        let block_columns = plan.block_panels * plan.kernels.panel_width();
        let mut pieces = (rows.start / size..rows.end.div_ceil(size)).flat_map(|batch| {
            let first = batch * size;
            (0..columns).step_by(block_columns).map(move |column| Piece {
                batch,
                sum_part: 0,
                rows: rows.start.max(first) - first..size.min(rows.end - first),
                columns: column..columns.min(column + block_columns),
                terms: 0..plan.terms.size,
            })
        });
        with_buffers(plan.kernels, |buffers| self.run_pieces(&mut pieces, usize::MAX, buffers));
    }

    /// Whether kernels that flush denormals have met one, or operands whose sums could be one.
    ///
    /// Products of bf16 numbers are multiples of the product of their last places, which are 7
    /// binades below their exponents. If that is a normal number, so is every non-zero sum.
    pub fn might_flush(&self) -> bool {
        let [a, b] = self.least_exponents.each_ref().map(|least| i32::from(least.load(Relaxed)));
        a == 0 || b == 0 || (a - 127 - 7) + (b - 127 - 7) < -126
    }

    /// Computes whole products that are one panel each, with nothing but the microkernel.
    fn run_small_products(&self, batches: Range<usize>, buffers: &mut Buffers) {
        let plan = self.plan;
        let [a_steps, b_steps] = buffers.terms.of(&plan.terms, [A, B], 0..plan.terms.size);
        let [a_rows, c_rows] = buffers.rows.of(&plan.rows, [A, C], 0..plan.rows.size);
        let (multiply, last_lanes) = plan.microkernel(plan.columns.size);
        for batch in batches.take_while(|_| self.workers.check().is_ok()) {
            let [a, b, c] = plan.batches.offsets(batch);
            let (a, b, c) =
                (self.a.wrapping_offset(a), self.b.wrapping_offset(b), self.c.wrapping_offset(c));
            let panel = Panel {
                a,
                a_rows,
                a_steps,
                b,
                b_steps,
                unpacked_b: None,
                c,
                c_rows,
                last_lanes,
                accumulate: self.adds,
            };
            // SAFETY: the tables hold offsets of elements of the arrays, whose columns are adjacent.
            unsafe { multiply(&panel, &mut Lookahead::default()) };
        }
    }

    /// Computes the first `count` pieces. The one after them is only prefetched.
    fn run_pieces(
        &self,
        pieces: &mut dyn Iterator<Item = Piece>,
        count: usize,
        buffers: &mut Buffers,
    ) {
        let plan = self.plan;
        let lane_bytes = plan.kernels.lane_bytes as isize;
        let steps = plan.kernels.steps(plan.block_terms.min(plan.terms.size));
        if plan.a.packing.is_some() {
            let (width, panel_bytes) = plan.panels_of_a();
            fill_evenly(&mut buffers.packed_steps[A][..steps], 0, width as isize * lane_bytes);
            for (panel, rows) in buffers.packed_a_rows.chunks_mut(width).enumerate() {
                fill_evenly(rows, (panel * panel_bytes) as isize, lane_bytes);
            }
        }
        if plan.b.packing.is_some() {
            fill_evenly(
                &mut buffers.packed_steps[B][..steps],
                0,
                plan.panel_width as isize * lane_bytes,
            );
        }

        let mut pieces = pieces.peekable();
        for _ in 0..count {
            let Some(piece) = pieces.next() else { return };
            let next = if self.prefetches() { pieces.peek() } else { None };
            let goes_on = match Cascade::of(plan, &piece) {
                None => self.run_piece(&piece, next, None, buffers),
                Some(cascade) => self.run_strips(&piece, next, cascade, buffers),
            };
            if !goes_on {
                return;
            }
        }
    }

    /// Computes a piece by as many rows at a time as its cascade holds.
    fn run_strips(
        &self,
        piece: &Piece,
        next: Option<&Piece>,
        cascade: Cascade,
        buffers: &mut Buffers,
    ) -> bool {
        piece.rows.clone().step_by(cascade.rows).all(|first_row| {
            let rows = first_row..piece.rows.end.min(first_row + cascade.rows);
            let next = if rows.end == piece.rows.end { next } else { Some(piece) };
            self.run_piece(&Piece { rows, ..piece.clone() }, next, Some(cascade), buffers)
        })
    }

    /// Takes the terms of a piece block by block, and says whether the run is to go on.
    fn run_piece(
        &self,
        piece: &Piece,
        next: Option<&Piece>,
        cascade: Option<Cascade>,
        buffers: &mut Buffers,
    ) -> bool {
        let prefetches = self.prefetches();
        let (mut start, mut block) = (piece.terms.start, 0);
        loop {
            let end = piece.terms.end.min(start + self.plan.block_terms);
            let is_last = end == piece.terms.end;
            let mut lookahead = if prefetches && !is_last {
                self.lookahead(piece, piece, end)
            } else if prefetches && let Some(next) = next {
                self.lookahead(piece, next, next.terms.start)
            } else {
                Lookahead::default()
            };
            if !self.run_block(piece, start..end, cascade, &mut lookahead, buffers) {
                return false;
            }
            if let Some(cascade) = cascade {
                for carry in cascade.carries(block, is_last) {
                    self.carry(piece, cascade, carry, buffers);
                }
            }
            if is_last {
                return true;
            }
            (start, block) = (end, block + 1);
        }
    }

    pub fn prepacked(&self, batch: usize, column: usize, term: usize) -> *const u8 {
        self.b.wrapping_add(prepack::offset(self.plan, batch, column, term))
    }

    /// Adds some of a piece's terms to its result, or else to the first buffer of its cascade, and
    /// says whether the run is to go on.
    fn run_block(
        &self,
        piece: &Piece,
        terms: Range<usize>,
        cascade: Option<Cascade>,
        lookahead: &mut Lookahead,
        buffers: &mut Buffers,
    ) -> bool {
        let plan = self.plan;
        let kernels = plan.kernels;
        let (width, lane_bytes) = (plan.panel_width, kernels.lane_bytes);
        let (first_term, accumulate) = (terms.start, self.adds || terms.start > piece.terms.start);
        let steps = kernels.steps(terms.len());
        let batch = plan.batches.offsets(piece.batch);
        let (a, b) = (self.a.wrapping_offset(batch[A]), self.b.wrapping_offset(batch[B]));
        let [a_terms, b_terms] = buffers.terms.of(&plan.terms, [A, B], terms);
        let [b_columns, c_columns] =
            buffers.columns.of(&plan.columns, [B, C], piece.columns.clone());
        let is_split = self.sum_parts > 1;
        let c_is_dense = plan.columns.run(C, lane_bytes) == plan.columns.size;

        let panel_bytes = steps * width * lane_bytes + CACHE_LINE;
        let panels = b_columns.len().div_ceil(width);
        assert!(plan.b.packing.is_none() || panels * panel_bytes <= buffers.packed_b.len());
        let first_tile_packs = plan.tiles_can_pack && piece.rows.len() >= TILE_ROWS;
        if let Some(packing) = plan.b.packing.filter(|_| !first_tile_packs && !plan.is_prepacked) {
            let target = buffers.packed_b.as_mut_ptr();
            let block = Block {
                packing,
                source: b,
                terms: b_terms,
                lanes: b_columns,
                target,
                width,
                panel_bytes,
            };
            // SAFETY: the offsets are those of elements of `B`, and the panels fit, as asserted.
            self.note_exponent(B, unsafe { prepack::pack_block(plan, &block) });
        }

        let streams_rows = self.streams_rows();
        for rows in self.groups(piece.rows.clone()) {
            let (first_row, count) = (rows.start, rows.len());
            let [a_rows, c_rows] = buffers.rows.of(&plan.rows, [A, C], rows);
            let (mut a, mut a_rows, mut a_steps) = (a, a_rows, a_terms);
            if let Some(packing) = plan.a.packing {
                let target = buffers.packed_a.as_mut_ptr();
                let (width, panel_bytes) = plan.panels_of_a();
                let block = Block {
                    packing,
                    source: a,
                    terms: a_terms,
                    lanes: a_rows,
                    target,
                    width,
                    panel_bytes,
                };
                // SAFETY: the offsets are those of elements of `A`, and a group's panels fit.
                self.note_exponent(A, unsafe { (plan.a.pack)(&block) });
                (a, a_rows, a_steps) =
                    (target, &buffers.packed_a_rows[..count], &buffers.packed_steps[A][..steps]);
            }
            if self.workers.check().is_err() || self.might_flush() {
                return false;
            }
            if streams_rows {
                *lookahead =
                    self.rows_ahead(a.wrapping_offset(a_rows[0] + a_steps[0]), count, steps);
            }

            for (index, c_columns) in c_columns.chunks(width).enumerate() {
                let first_column = piece.columns.start + index * width;
                let in_place = (b.wrapping_offset(b_columns[index * width]), b_terms);
                let unpacked_b =
                    (first_tile_packs && first_row == piece.rows.start).then_some(in_place);
                let (b, b_steps) = match plan.b.packing {
                    Some(_) if plan.is_prepacked => (
                        self.prepacked(piece.batch, first_column, first_term),
                        &buffers.packed_steps[B][..steps],
                    ),
                    Some(_) => (
                        buffers.packed_b[index * panel_bytes..].as_mut_ptr().cast_const(),
                        &buffers.packed_steps[B][..steps],
                    ),
                    None => in_place,
                };
                let (multiply, last_lanes) = plan.microkernel(c_columns.len());
                let a = a.wrapping_add(if plan.lanewise { first_column * lane_bytes } else { 0 });
                let c = self.c.wrapping_offset(batch[C] + c_columns[0]);
                let mut panel = Panel {
                    a,
                    a_rows,
                    a_steps,
                    b,
                    b_steps,
                    unpacked_b,
                    c,
                    c_rows,
                    last_lanes,
                    accumulate,
                };

                let is_staged = cascade.is_none()
                    && !is_split
                    && !c_is_dense
                    && run_length(c_columns, lane_bytes, width) < c_columns.len();
                let dense_rows = &mut buffers.staged_c_rows[..count];
                if let Some(cascade) = cascade {
                    fill_evenly(dense_rows, 0, cascade.row_bytes as isize);
                    let start = cascade.offset(0, first_row - piece.rows.start);
                    panel = Panel {
                        c: buffers.cascade[start + index * width * lane_bytes..].as_mut_ptr(),
                        c_rows: dense_rows,
                        accumulate: cascade
                            .accumulates((first_term - piece.terms.start) / plan.block_terms),
                        ..panel
                    };
                } else if is_split {
                    fill_evenly(dense_rows, 0, (plan.columns.size * lane_bytes) as isize);
                    let c = self.partial(piece.sum_part, piece.batch, first_row, first_column);
                    panel = Panel { c, c_rows: dense_rows, ..panel };
                } else if is_staged {
                    fill_evenly(dense_rows, 0, PANEL_BYTES as isize);
                    panel = Panel {
                        c: buffers.staged_c.as_mut_ptr(),
                        c_rows: dense_rows,
                        accumulate: false,
                        ..panel
                    };
                }
                // SAFETY: the tables hold offsets of elements of the arrays or of our own buffers,
                // and the plan reads in place only operands whose columns are adjacent.
                unsafe { multiply(&panel, lookahead) };
                if is_staged {
                    // SAFETY: these are the panel's elements of `C`.
                    unsafe {
                        self.unstage(&buffers.staged_c, batch[C], [c_rows, c_columns], accumulate)
                    };
                }
            }
        }
        true
    }

    /// Cuts rows into groups. One or two rows would wait for their own sums, so they take a tile from the group before.
    fn groups(&self, mut rows: Range<usize>) -> impl Iterator<Item = Range<usize>> {
        let unit = self.plan.kernels.matrix_unit;
        std::iter::from_fn(move || {
            let count = match unit {
                Some(unit) => unit.rows,
                None if (GROUP_ROWS + 1..=GROUP_ROWS + 2).contains(&rows.len()) => {
                    GROUP_ROWS - TILE_ROWS
                }
                None => GROUP_ROWS,
            };
            let group = rows.start..rows.end.min(rows.start + count);
            rows.start = group.end;
            (!group.is_empty()).then_some(group)
        })
    }

    fn note_exponent(&self, array: usize, exponent: u8) {
        if exponent < self.least_exponents[array].load(Relaxed) {
            self.least_exponents[array].fetch_min(exponent, Relaxed);
        }
    }
}
