//! Dividing a plan among threads.
//!
//! The division follows the thread count, but the order in which an element's terms are added
//! follows the plan alone, so the result has the same bits at any count.

use std::ops::Range;

use super::plan::Plan;

/// The least work, in cycles, that is worth a chunk.
const CHUNK_COST: f64 = 12_000.0;
/// Enough chunks that a thread which starts late or runs slowly can be relieved.
const CHUNKS_PER_THREAD: usize = 4;
/// The largest sum of the partial results of a split sum.
const MAX_PARTIAL_BYTES: usize = 512 << 10;

/// Into how many parts the terms are split, so that a small result still occupies several threads.
pub(super) fn sum_parts(plan: &Plan) -> usize {
    let elements = plan.batches.size * plan.rows.size * plan.columns.size;
    let affordable = MAX_PARTIAL_BYTES / (elements * plan.kernels.lane_bytes).max(1);
    let parts = (plan.terms.size / 1024).min(affordable).min(16) / plan.batches.size.max(1);
    1 << parts.max(1).ilog2()
}

/// A rectangle of the result, and the terms that are added up in it.
#[derive(Clone)]
pub(super) struct Piece {
    pub batch: usize,
    pub sum_part: usize,
    pub rows: Range<usize>,
    pub columns: Range<usize>,
    pub terms: Range<usize>,
}

/// A grid of [`Piece`]s, in chunks.
pub(super) struct Schedule<'a> {
    plan: &'a Plan,
    sum_parts: usize,
    row_parts: usize,
    column_parts: usize,
    pub pieces: usize,
    pub chunks: usize,
}

impl<'a> Schedule<'a> {
    pub fn new(plan: &'a Plan, sum_parts: usize, threads: usize) -> Self {
        let worthwhile = (plan.cost / CHUNK_COST) as usize;
        let wanted =
            if threads == 1 { 1 } else { worthwhile.clamp(1, threads * CHUNKS_PER_THREAD) };
        let wanted = if wanted > threads { wanted - wanted % threads } else { wanted };
        let width = plan.kernels.panel_width();
        let (tiles, panels) =
            (plan.rows.size.div_ceil(plan.kernels.tile_rows()), plan.columns.size.div_ceil(width));
        let outer = plan.batches.size * sum_parts;

        let (mut row_parts, mut column_parts) = (1, panels.div_ceil(plan.block_panels));
        loop {
            let pieces = outer * row_parts * column_parts;
            let is_balanced = pieces.is_multiple_of(threads.min(wanted)) || pieces >= 8 * threads;
            let is_even = row_parts * column_parts == 1
                || panels % column_parts == 0
                || panels >= 4 * column_parts;
            // More rows of pieces pack `B` more often, and more columns read `A` more often.
            let (rows, columns) = (plan.rows.size / row_parts, panels / column_parts * width);
            let is_small = rows <= 256 && columns <= 256;
            if is_balanced && (pieces >= wanted || pieces >= threads && is_small && is_even) {
                break;
            }
            let can_split_rows = 2 * row_parts <= tiles;
            if column_parts < panels && (rows <= 2 * columns || !can_split_rows) {
                column_parts += 1;
            } else if can_split_rows && (rows > 128 || pieces < threads || !is_balanced) {
                row_parts *= 2;
            } else {
                break;
            }
        }
        let pieces = outer * row_parts * column_parts;
        let chunks =
            if wanted == threads * CHUNKS_PER_THREAD { worthwhile.min(4 * wanted) } else { wanted };
        Self { plan, sum_parts, row_parts, column_parts, pieces, chunks: chunks.min(pieces) }
    }

    pub fn pieces_of(&self, chunk: usize) -> Range<usize> {
        share(self.pieces, 1, chunk, self.chunks)
    }

    pub fn piece(&self, index: usize) -> Piece {
        let plan = self.plan;
        let split = |index: usize, parts| {
            if parts == 1 { (index, 0) } else { (index / parts, index % parts) }
        };
        let (index, column_part) = split(index, self.column_parts);
        let (index, row_part) = split(index, self.row_parts);
        let (batch, sum_part) = split(index, self.sum_parts);
        Piece {
            batch,
            sum_part,
            rows: share(plan.rows.size, plan.kernels.tile_rows(), row_part, self.row_parts),
            columns: share(
                plan.columns.size,
                plan.kernels.panel_width(),
                column_part,
                self.column_parts,
            ),
            terms: share(plan.terms.size, 16, sum_part, self.sum_parts),
        }
    }
}

/// One of `parts` nearly equal shares of `0..size`, with boundaries at multiples of `unit`.
fn share(size: usize, unit: usize, part: usize, parts: usize) -> Range<usize> {
    if parts == 1 {
        return 0..size;
    }
    let units = size.div_ceil(unit) as u128;
    let boundary = |part: usize| size.min((units * part as u128 / parts as u128) as usize * unit);
    boundary(part)..boundary(part + 1)
}
