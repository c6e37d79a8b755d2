//! The innermost loop: a tile of sums that stays in registers.
//!
//! Addresses are sums of byte offsets from tables, which cost next to nothing beside the
//! multiplications, so the same loop reads packed blocks, strided matrices and convolution windows.

use super::vector::{Arithmetic, Vector};
use crate::cache::{CACHE_LINE, prefetch};

/// The rows of a whole tile.
pub(super) const TILE_ROWS: usize = 6;
/// The steps of the sum between two rounds of prefetching.
pub(super) const STEPS_PER_PREFETCH: usize = 16;

/// An element of `a` multiplies a row of `b`, which is a whole number of vectors.
pub(super) const WHOLE: usize = 0;
/// The same, with a partial last vector.
pub(super) const PARTIAL: usize = 1;
/// A row of `a` multiplies a row of `b` lane by lane, as in a depthwise convolution.
pub(super) const LANEWISE: usize = 2;

/// Some rows of a few vectors of the result. Columns are adjacent in `b` and `c`.
pub(super) struct Panel<'a> {
    pub a: *const u8,
    pub a_rows: &'a [isize],
    pub a_steps: &'a [isize],
    pub b: *const u8,
    /// As long as `a_steps`.
    pub b_steps: &'a [isize],
    /// Where `b` has yet to be packed from, with the offsets of its rows. The first tile, which must
    /// be whole, then packs it on the way, in time that the multiplications take anyway.
    pub unpacked_b: Option<(*const u8, &'a [isize])>,
    pub c: *mut u8,
    /// As long as `a_rows`.
    pub c_rows: &'a [isize],
    /// The lanes of the last vector that are in use.
    pub last_lanes: usize,
    /// Whether to add to `c` rather than overwrite it.
    pub accumulate: bool,
}

/// A cursor over the rows of the block that will be packed next, which is fetched from memory
/// little by little while the present one is multiplied.
#[derive(Default)]
pub(super) struct Lookahead {
    pub row: *const u8,
    pub rows: usize,
    pub row_stride: isize,
    pub row_bytes: usize,
    pub position: usize,
    pub lines_per_round: usize,
}

impl Lookahead {
    #[inline(always)]
    pub fn advance(&mut self) {
        for _ in 0..self.lines_per_round {
            prefetch(self.row.wrapping_add(self.position));
            self.position += CACHE_LINE;
            if self.position >= self.row_bytes {
                self.position = 0;
                self.row = self.row.wrapping_offset(self.row_stride);
                self.rows -= 1;
                if self.rows == 0 {
                    self.lines_per_round = 0;
                    return;
                }
            }
        }
    }
}

/// Computes `panel`.
///
/// # Safety
/// The processor has `A`'s instructions, and every element that the panel describes is in bounds.
#[inline(always)]
pub(super) unsafe fn multiply<A: Arithmetic, const VECTORS: usize, const MODE: usize>(
    panel: &Panel,
    lookahead: &mut Lookahead,
) {
    // Operands with several terms to a lane are always packed, and so never multiplied lane by lane.
    if const { A::TERMS > 1 && MODE == LANEWISE } {
        unreachable!();
    }
    // SAFETY: the caller's promise.
    let start = unsafe { initial_sums::<A, VECTORS, MODE>(panel) };
    // With AVX2 such panels are for one or two rows, since the sums of more would not fit the registers.
    if const { VECTORS > 2 && A::Vector::BYTES == 32 } {
        // SAFETY: the caller's promise, and the tile has the panel's rows.
        unsafe {
            match panel.a_rows.len() {
                1 => tile::<A, 1, VECTORS, MODE, false>(panel, 0, start, lookahead),
                2 => tile::<A, 2, VECTORS, MODE, false>(panel, 0, start, lookahead),
                rows => unreachable!("a wide panel has {rows} rows"),
            };
        }
        return;
    }
    let mut row = 0;
    if A::TERMS == 1 && MODE != LANEWISE && panel.unpacked_b.is_some() {
        // SAFETY: the caller's promise.
        row = unsafe { tile::<A, TILE_ROWS, VECTORS, MODE, true>(panel, 0, start, lookahead) };
    }
    while row < panel.a_rows.len() {
        // SAFETY: each tile has no more rows than are left.
        row += unsafe {
            match panel.a_rows.len() - row {
                1 => tile::<A, 1, VECTORS, MODE, false>(panel, row, start, lookahead),
                2 => tile::<A, 2, VECTORS, MODE, false>(panel, row, start, lookahead),
                3 | 7 | 9 => tile::<A, 3, VECTORS, MODE, false>(panel, row, start, lookahead),
                4 | 5 | 8 => tile::<A, 4, VECTORS, MODE, false>(panel, row, start, lookahead),
                _ => tile::<A, TILE_ROWS, VECTORS, MODE, false>(panel, row, start, lookahead),
            }
        };
    }
}

/// What the sums of each row start from. Where there is no bias, the loop has no effect and compiles to nothing.
#[inline(always)]
unsafe fn initial_sums<A: Arithmetic, const VECTORS: usize, const MODE: usize>(
    panel: &Panel,
) -> [A::Vector; VECTORS] {
    // SAFETY: the promises of `multiply`'s caller. An operand with several terms to a lane is packed.
    unsafe {
        let (mut sums, mask) = ([A::Vector::zero(); VECTORS], A::Vector::mask(panel.last_lanes));
        if const { A::TERMS > 1 } {
            for &step in panel.b_steps {
                for (vector, sum) in sums.iter_mut().enumerate() {
                    let b = load::<A::Vector, VECTORS, MODE>(
                        panel.b.wrapping_offset(step),
                        vector,
                        mask,
                    );
                    *sum = A::remove_bias(*sum, b);
                }
            }
        }
        sums
    }
}

/// Computes `ROWS` rows from `first_row` on, and returns their number.
// Index loops over arrays of registers are what the compiler unrolls without fail.
#[expect(clippy::needless_range_loop)]
#[inline(always)]
unsafe fn tile<
    A: Arithmetic,
    const ROWS: usize,
    const VECTORS: usize,
    const MODE: usize,
    const PACKS: bool,
>(
    panel: &Panel,
    first_row: usize,
    start: [A::Vector; VECTORS],
    lookahead: &mut Lookahead,
) -> usize {
    // SAFETY: the promises of `multiply`'s caller; indices stay below the tables' lengths.
    unsafe {
        let steps = panel.a_steps.len();
        let mask = A::Vector::mask(panel.last_lanes);
        let c_rows = panel.c_rows.as_ptr().add(first_row);
        let mut a_rows = [panel.a; ROWS];
        for row in 0..ROWS {
            a_rows[row] = panel.a.wrapping_offset(*panel.a_rows.get_unchecked(first_row + row));
        }
        if steps > STEPS_PER_PREFETCH {
            for row in 0..ROWS {
                let c = panel.c.wrapping_offset(*c_rows.add(row));
                for line in 0..(VECTORS * A::Vector::BYTES).div_ceil(CACHE_LINE) {
                    prefetch(c.wrapping_add(line * CACHE_LINE));
                }
            }
        }

        let mut sums = [start; ROWS];
        macro_rules! add_terms {
            ($($step:expr),*) => {$(
                add_term::<A, ROWS, VECTORS, MODE, PACKS>(&mut sums, panel, &a_rows, $step, mask);
            )*};
        }
        let mut step = 0;
        while step < steps {
            let mut pause = steps;
            if lookahead.lines_per_round > 0 {
                lookahead.advance();
                pause = steps.min(step + STEPS_PER_PREFETCH);
            }
            // Only the tile that does most of the work is worth the code of unrolling. The steps are
            // written out, since LLVM does not unroll Arm's assembly.
            if const { !PACKS && MODE == WHOLE && ROWS == TILE_ROWS } {
                while step + 4 <= pause {
                    add_terms!(step, step + 1, step + 2, step + 3);
                    step += 4;
                }
            }
            while step < pause {
                add_terms!(step);
                step += 1;
            }
        }

        if panel.accumulate {
            for row in 0..ROWS {
                let c = panel.c.wrapping_offset(*c_rows.add(row));
                for vector in 0..VECTORS {
                    let earlier = load::<A::Vector, VECTORS, MODE>(c, vector, mask);
                    sums[row][vector] = A::add(earlier, sums[row][vector]);
                }
            }
        }
        let whole = MODE == WHOLE || panel.last_lanes == A::Vector::LANES;
        for row in 0..ROWS {
            let c = panel.c.wrapping_offset(*c_rows.add(row));
            for vector in 0..VECTORS {
                let to = c.add(vector * A::Vector::BYTES);
                if vector + 1 < VECTORS || whole {
                    sums[row][vector].store(to);
                } else {
                    sums[row][vector].store_masked(to, mask);
                }
            }
        }
    }
    ROWS
}

#[expect(clippy::needless_range_loop)]
#[inline(always)]
unsafe fn add_term<
    A: Arithmetic,
    const ROWS: usize,
    const VECTORS: usize,
    const MODE: usize,
    const PACKS: bool,
>(
    sums: &mut [[A::Vector; VECTORS]; ROWS],
    panel: &Panel,
    a_rows: &[*const u8; ROWS],
    step: usize,
    mask: <A::Vector as Vector>::Mask,
) {
    // SAFETY: the promises of `multiply`'s caller, and `step` is below the tables' length.
    unsafe {
        let a_step = *panel.a_steps.get_unchecked(step);
        let b_row = panel.b.wrapping_offset(*panel.b_steps.get_unchecked(step));
        let mut b = [A::Vector::zero(); VECTORS];
        for vector in 0..VECTORS {
            if PACKS {
                let (source, steps) = panel.unpacked_b.unwrap_unchecked();
                let source = source.wrapping_offset(*steps.get_unchecked(step));
                prefetch(source.wrapping_add((VECTORS + vector) * A::Vector::BYTES));
                b[vector] = load::<A::Vector, VECTORS, MODE>(source, vector, mask);
                b[vector].store(b_row.cast_mut().add(vector * A::Vector::BYTES));
            } else {
                b[vector] = load::<A::Vector, VECTORS, MODE>(b_row, vector, mask);
            }
        }
        for row in 0..ROWS {
            let a_row = a_rows[row].wrapping_offset(a_step);
            for vector in 0..VECTORS {
                let sum = sums[row][vector];
                sums[row][vector] = if MODE == LANEWISE {
                    A::mul_add(
                        load::<A::Vector, VECTORS, MODE>(a_row, vector, mask),
                        b[vector],
                        sum,
                    )
                } else {
                    A::mul_add_factor(A::factor(a_row), b[vector], sum)
                };
            }
        }
    }
}

#[inline(always)]
unsafe fn load<V: Vector, const VECTORS: usize, const MODE: usize>(
    row: *const u8,
    vector: usize,
    mask: V::Mask,
) -> V {
    // SAFETY: the row is in bounds up to the mask's end in its last vector.
    unsafe {
        let from = row.add(vector * V::BYTES);
        if MODE == WHOLE || vector + 1 < VECTORS {
            V::load(from)
        } else {
            V::load_masked(from, mask)
        }
    }
}
