//! Adding up the blocks of a long sum in levels, so that its error does not grow with its length.
//!
//! A short sum adds each block of terms straight to the result. A long one has buffers in between,
//! which carry like the digits of a counter. With a radix of 2 and two buffers:
//!
//! ```text
//! blocks     a  b   c  d   e  f   g  h
//! buffer 0   a+b    c+d    e+f    g+h
//! buffer 1   (a+b)+(c+d)   (e+f)+(g+h)
//! result     the sum of those two
//! ```

use super::plan::Plan;
use super::schedule::Piece;
use crate::cache::CACHE_LINE;

/// The room for all buffers, which is what the rest of a thread's block leaves.
pub(super) const CASCADE_BYTES: usize = 480 << 10;

/// How many sums a level takes before it carries.
const RADIX: usize = 32;

/// The same for a matrix unit, which goes on from the earlier sum, and so rounds against it 16 times a block.
const MATRIX_RADIX: usize = 8;

/// The levels of one piece's sum.
#[derive(Clone, Copy)]
pub(super) struct Cascade {
    radix: usize,
    pub buffers: usize,
    /// The distance between a buffer's rows.
    pub row_bytes: usize,
    /// The rows of each buffer. A piece with more is computed in strips.
    pub rows: usize,
}

/// A move of one level's sums to the next, which is the result after the last buffer.
pub(super) struct Carry {
    pub level: usize,
    /// Whether the next level already holds sums to add to.
    pub accumulate: bool,
}

impl Cascade {
    /// `None` if the sum is short, or exact.
    pub fn of(plan: &Plan, piece: &Piece) -> Option<Self> {
        let radix = if plan.kernels.matrix_unit.is_some() { MATRIX_RADIX } else { RADIX };
        if !plan.rounds || piece.terms.len() <= 2 * radix * plan.block_terms {
            return None;
        }
        let blocks = piece.terms.len().div_ceil(plan.block_terms);
        let buffers = (blocks - 1).ilog(radix) as usize;
        let row_bytes =
            (piece.columns.len() * plan.kernels.lane_bytes).max(1).next_multiple_of(CACHE_LINE);
        let most_rows = plan.cascade_bytes / (buffers * row_bytes);
        let strips = piece.rows.len().div_ceil(most_rows).max(1);
        let even_rows = piece.rows.len().div_ceil(strips).max(1);
        let rows = even_rows.next_multiple_of(plan.kernels.tile_rows()).min(most_rows);
        Some(Self { radix, buffers, row_bytes, rows })
    }

    /// Where a row of a level's buffer starts.
    pub fn offset(&self, level: usize, row: usize) -> usize {
        (level * self.rows + row) * self.row_bytes
    }

    /// Whether the first buffer already holds sums when the block with this number comes.
    pub fn accumulates(&self, block: usize) -> bool {
        !block.is_multiple_of(self.radix)
    }

    /// What follows the block with this number. The last one empties every buffer.
    pub fn carries(&self, block: usize, is_last: bool) -> impl Iterator<Item = Carry> {
        let radix = self.radix;
        (0..self.buffers).map_while(move |level| {
            let span = radix.pow(level as u32 + 1);
            let accumulate = !(block / span).is_multiple_of(radix);
            (is_last || (block + 1).is_multiple_of(span)).then_some(Carry { level, accumulate })
        })
    }
}
