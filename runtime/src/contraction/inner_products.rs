//! Products of a few rows with many, where both operands hold each row's terms side by side, as `x @ w.T` does.
//!
//! The [`microkernel`](super::microkernel) would have to transpose `w`, which takes longer than a few
//! rows take to multiply by it. So here the lanes run along the terms, `w` is read once and in place, and
//! each sum adds up its lanes at the end. Call the rows of `w` *columns*, as they are in the result:
//!
//! ```text
//! for tile in this thread's columns by 6 {       // prefetches the tile after the next
//!     for block in the terms by 4096 {
//!         for rows in `x` by 4 {                 // 24 vectors of sums
//!             result[rows, tile] += x[rows, block] . w[tile, block]
//! ```

use std::ops::Range;

use super::ContractionArrays;
use super::plan::Problem;
use super::space::{A, B, C, Space};
use super::vector::{Arithmetic, Number, Vector};
use crate::cache::{CACHE_LINE, prefetch};
use crate::{Interrupted, Workers};

/// More rows fill the vectors of the other microkernel, with `w` in place.
const MAX_ROWS: usize = 28;
/// A shorter row spends too much of its time on adding up the lanes.
const MIN_ROW_BYTES: usize = 16 * CACHE_LINE;
/// The terms that a lane adds up from zero.
const BLOCK_STEPS: usize = 256;
/// The rounding errors of more blocks would call for a [cascade](super::cascade).
const MAX_BLOCKS: usize = 64;
/// The prefetches for each vector of terms.
const PREFETCHES: usize = 3;
/// Threads share the columns in strips, which are whole tiles and whole cache lines of the result.
const STRIP_COLUMNS: usize = 48;
/// The multiplications that are worth a chunk.
const CHUNK_WORK: usize = 1 << 18;
const TILE_ROWS: usize = 4;
const MAX_TILE_SUMS: usize = 24;

/// The inner loops of one instruction set and type.
#[derive(Clone, Copy)]
pub(super) struct InnerKernels {
    /// The columns of a tile.
    pub columns: usize,
    /// Indexed by a tile's rows less one.
    pub multiply: [unsafe fn(&Tile); TILE_ROWS],
}

/// As many columns as leave registers for themselves, for their sums and for one row.
pub(super) const fn tile_columns<V: Vector>() -> usize {
    (V::REGISTERS - 1) / (TILE_ROWS + 1)
}

/// `c[row, column] = sum a[row, term] * b[column, term]`. The tables hold offsets in bytes.
pub(super) struct Tile<'a> {
    a: *const u8,
    a_rows: &'a [isize],
    b: *const u8,
    /// A narrower tile than the kernel's computes its last column several times.
    b_columns: &'a [isize],
    terms: usize,
    c: *mut u8,
    c_rows: &'a [isize],
    c_columns: &'a [isize],
    accumulate: bool,
    /// Where to start prefetching, and how many bytes to move on at each prefetch.
    ahead: (*const u8, usize),
}

/// A contraction that is computed in this way.
pub(super) struct InnerProducts {
    kernels: InnerKernels,
    /// Whether `A`, which has the few rows, is the right operand.
    swapped: bool,
    batches: Space,
    rows: Space,
    columns: Space,
    terms: usize,
    element_bytes: usize,
    lanes: usize,
}

impl InnerProducts {
    /// `None` if the problem is of another kind.
    pub fn new(problem: &Problem) -> Option<Self> {
        let is_plain = problem.operands == [problem.result.real(); 2];
        let kernels = problem.kernels.inner_products.filter(|_| is_plain)?;
        [false, true].into_iter().find_map(|swapped| Self::oriented(problem, kernels, swapped))
    }

    fn oriented(problem: &Problem, kernels: InnerKernels, swapped: bool) -> Option<Self> {
        let (outputs, sums) = problem.ordered_loops(swapped);
        let select = |in_operands: [bool; 2]| {
            let varies = |strides: [isize; 3]| [strides[A] != 0, strides[B] != 0];
            Space::new(
                outputs.iter().copied().filter(|output| varies(output.strides) == in_operands),
            )
        };
        let (batches, rows, columns) =
            (select([true, true]), select([true, false]), select([false, true]));
        let (terms, element_bytes) = (Space::new(sums), problem.result.bytes());
        let lanes = problem.kernels.lanes;
        let is_suited = select([false, false]).size == 1
            && [A, B].iter().all(|&operand| terms.run(operand, element_bytes) == terms.size)
            && (MIN_ROW_BYTES / element_bytes..=MAX_BLOCKS * BLOCK_STEPS * lanes)
                .contains(&terms.size)
            && rows.size <= MAX_ROWS.min(columns.size)
            && !rows.size.is_multiple_of(problem.kernels.panel_width());
        let terms = terms.size;
        is_suited.then_some(Self {
            kernels,
            swapped,
            batches,
            rows,
            columns,
            terms,
            element_bytes,
            lanes,
        })
    }

    /// # Safety
    /// That of [`super::Contraction::run`].
    pub unsafe fn run(
        &self,
        arrays: ContractionArrays,
        workers: &Workers,
    ) -> Result<(), Interrupted> {
        let [lhs, rhs] = arrays.operands;
        let (a, b) = if self.swapped { (rhs, lhs) } else { (lhs, rhs) };
        let run = Run { plan: self, a, b, c: arrays.result };
        let strips = self.batches.size * self.strips();
        let strip_work = self.rows.size.max(8) * STRIP_COLUMNS.min(self.columns.size) * self.terms;
        let worthwhile = strips.saturating_mul(strip_work) / CHUNK_WORK;
        let chunks = worthwhile.clamp(1, strips.min(4 * workers.threads()));
        workers.run(chunks, &|chunk| {
            for strip in strips * chunk / chunks..strips * (chunk + 1) / chunks {
                if workers.check().is_ok() {
                    run.multiply_strip(strip);
                }
            }
        })?;
        workers.check()
    }

    fn strips(&self) -> usize {
        self.columns.size.div_ceil(STRIP_COLUMNS)
    }

    /// The batch and the columns of a strip, counted through the batches.
    fn strip(&self, index: usize) -> (usize, Range<usize>) {
        let first = index % self.strips() * STRIP_COLUMNS;
        (index / self.strips(), first..self.columns.size.min(first + STRIP_COLUMNS))
    }
}

struct Run<'a> {
    plan: &'a InnerProducts,
    a: *const u8,
    b: *const u8,
    c: *mut u8,
}

// SAFETY: operands are only read, and each element of the result belongs to one strip.
unsafe impl Sync for Run<'_> {}

impl Run<'_> {
    fn multiply_strip(&self, index: usize) {
        let plan = self.plan;
        let InnerKernels { columns: width, multiply } = plan.kernels;
        let (batch, columns) = plan.strip(index);
        let (batch, count) = (plan.batches.offsets(batch), columns.len());
        let [mut a_rows, mut c_rows] = [[0; MAX_ROWS]; 2];
        let [a_rows, c_rows] = [&mut a_rows, &mut c_rows].map(|table| &mut table[..plan.rows.size]);
        plan.rows.fill(A, 0, a_rows);
        plan.rows.fill(C, 0, c_rows);
        let [mut b_columns, mut c_columns] = [[0; STRIP_COLUMNS]; 2];
        let [b_columns, c_columns] =
            [&mut b_columns, &mut c_columns].map(|table| &mut table[..count]);
        plan.columns.fill(B, columns.start, b_columns);
        plan.columns.fill(C, columns.start, c_columns);

        let (a, b) = (self.a.wrapping_offset(batch[A]), self.b.wrapping_offset(batch[B]));
        let block_terms = BLOCK_STEPS * plan.lanes;
        // The tiles of all rows together prefetch as much as one of them reads.
        let prefetches = PREFETCHES * a_rows.len().div_ceil(TILE_ROWS);
        let stride = (width * plan.lanes * plan.element_bytes).div_ceil(prefetches);
        let distance = 2 * width as isize * plan.columns.inner.strides[B];
        for (b_columns, c_columns) in b_columns.chunks(width).zip(c_columns.chunks(width)) {
            let mut ahead = b.wrapping_offset(b_columns[0].wrapping_add(distance));
            for first_term in (0..plan.terms).step_by(block_terms) {
                let terms = block_terms.min(plan.terms - first_term);
                let start = first_term * plan.element_bytes;
                for (a_rows, c_rows) in a_rows.chunks(TILE_ROWS).zip(c_rows.chunks(TILE_ROWS)) {
                    let tile = Tile {
                        a: a.wrapping_add(start),
                        a_rows,
                        b: b.wrapping_add(start),
                        b_columns,
                        terms,
                        c: self.c.wrapping_offset(batch[C]),
                        c_rows,
                        c_columns,
                        accumulate: first_term > 0,
                        ahead: (ahead, stride),
                    };
                    // SAFETY: the tables hold the offsets of rows and columns of the arrays.
                    unsafe { multiply[a_rows.len() - 1](&tile) };
                    ahead = ahead.wrapping_add(terms / plan.lanes * PREFETCHES * stride);
                }
            }
        }
    }
}

/// Computes `tile`, whose sums are of type `T`.
///
/// # Safety
/// The processor has `A`'s instructions. The tile has `ROWS` rows and from 1 to `COLUMNS` columns, and all
/// of its elements are in bounds.
// Index loops over arrays of registers are what the compiler unrolls without fail.
#[expect(clippy::needless_range_loop)]
#[inline(always)]
pub(super) unsafe fn multiply<A: Arithmetic, T: Number, const ROWS: usize, const COLUMNS: usize>(
    tile: &Tile,
) {
    let lanes = A::Vector::LANES;
    let a: [_; ROWS] = std::array::from_fn(|row| tile.a.wrapping_offset(tile.a_rows[row]));
    let last = tile.b_columns.len() - 1;
    let b: [_; COLUMNS] =
        std::array::from_fn(|column| tile.b.wrapping_offset(tile.b_columns[column.min(last)]));
    // SAFETY: the caller's promise. The last vector of a row is read only as far as its terms go.
    unsafe {
        let mut sums = [A::Vector::zero(); MAX_TILE_SUMS];
        macro_rules! add_terms {
            ($offset:expr, $load:ident $(, $mask:expr)?) => {{
                let mut columns = [A::Vector::zero(); COLUMNS];
                for column in 0..COLUMNS {
                    columns[column] = A::Vector::$load(b[column].add($offset) $(, $mask)?);
                }
                for row in 0..ROWS {
                    let terms = A::Vector::$load(a[row].add($offset) $(, $mask)?);
                    for column in 0..COLUMNS {
                        let sum = &mut sums[row * COLUMNS + column];
                        *sum = A::mul_add(terms, columns[column], *sum);
                    }
                }
            }};
        }
        let (end, mut offset) = (tile.terms / lanes * A::Vector::BYTES, 0);
        let (mut ahead, stride) = tile.ahead;
        while offset < end {
            for _ in 0..PREFETCHES {
                prefetch(ahead);
                ahead = ahead.wrapping_add(stride);
            }
            add_terms!(offset, load);
            offset += A::Vector::BYTES;
        }
        if !tile.terms.is_multiple_of(lanes) {
            let mask = A::Vector::mask(tile.terms % lanes);
            add_terms!(end, load_masked, mask);
        }

        // Each round halves the lanes of every sum, and joins two vectors. With four lanes, it makes
        // `a b a b` and `c d c d` of the sums `a a a a` to `d d d d`, and the next `a c b d`.
        macro_rules! join_pairs {
            ($($round:literal)*) => {$(
                if const { 1 << $round < A::Vector::LANES } {
                    let count = (ROWS * COLUMNS).div_ceil(1 << $round);
                    for pair in 0..count.div_ceil(2) {
                        let other = sums[(2 * pair + 1).min(count - 1)];
                        let [low, high] = sums[2 * pair].interleave(other);
                        sums[pair] = A::add(low, high);
                    }
                }
            )*};
        }
        join_pairs!(0 1 2 3);
        let mut totals = [T::zero(); MAX_TILE_SUMS.next_power_of_two()];
        for vector in 0..(ROWS * COLUMNS).div_ceil(lanes) {
            sums[vector].store(totals[vector * lanes..].as_mut_ptr().cast());
        }
        let c: [_; ROWS] = std::array::from_fn(|row| tile.c.wrapping_offset(tile.c_rows[row]));
        let Tile { c_columns, accumulate, .. } = *tile;
        for column in 0..COLUMNS {
            if let Some(&offset) = c_columns.get(column) {
                for row in 0..ROWS {
                    let index = row * COLUMNS + column;
                    let lane = (index % lanes).reverse_bits().rotate_left(lanes.ilog2());
                    let total = totals[index / lanes * lanes + lane];
                    let to = c[row].wrapping_offset(offset).cast::<T>();
                    *to = if accumulate { *to + total } else { total };
                }
            }
        }
    }
}
