//! Copying a block of an operand, widened, into the order in which the microkernel reads it.

use std::ops::Neg;

use super::vector::{MAX_LANE_TERMS, MAX_LANES, Packed, Source, Vector, transpose_square};
use crate::cache::{CACHE_LINE, prefetch};

/// How many terms ahead a copy prefetches. Rows are too short for the processor to learn them.
const PREFETCH_TERMS: usize = 8;

/// How a block is read.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Packing {
    /// By vectors along the lanes, which are adjacent in runs.
    Copy,
    /// By vectors along the terms, which are adjacent in runs.
    Transpose,
    /// Element by element.
    Gather,
}

/// Elements at `source + terms[t] + lanes[l]`, bound for panels that hold a row of `width` lanes for
/// each term, or for each group of terms that share a lane. Zeros complete the last group. In a
/// transposition, every run of terms but the last must be whole groups.
pub(super) struct Block<'a> {
    pub packing: Packing,
    pub source: *const u8,
    pub terms: &'a [isize],
    pub lanes: &'a [isize],
    pub target: *mut u8,
    /// A whole number of vectors.
    pub width: usize,
    pub panel_bytes: usize,
}

impl Block<'_> {
    #[inline(always)]
    pub fn first_row<V: Vector>(&self, lane: usize) -> *mut u8 {
        let within_panel = lane % self.width * (V::BYTES / V::LANES);
        self.target.wrapping_add(lane / self.width * self.panel_bytes + within_panel)
    }

    #[inline(always)]
    fn row_bytes<V: Vector>(&self) -> usize {
        self.width * (V::BYTES / V::LANES)
    }
}

/// Packs `block`, and returns its [`Packed::least_exponent`].
///
/// # Safety
/// The processor has `A`'s instructions, and the block's elements and panels are in bounds.
#[inline(always)]
pub(super) unsafe fn pack<A: Packed, S: Source<A::Vector>>(block: &Block) -> u8 {
    // SAFETY: the caller's promise.
    unsafe {
        A::least_exponent(match block.packing {
            Packing::Copy => copy::<A, S>(block),
            Packing::Transpose => transpose::<A, S>(block),
            Packing::Gather => gather::<A, S>(block),
        })
    }
}

/// How many of the first `limit` offsets are `stride` apart.
#[inline(always)]
pub(super) fn run_length(offsets: &[isize], stride: usize, limit: usize) -> usize {
    let candidates = &offsets[..limit.min(offsets.len())];
    1 + candidates.windows(2).take_while(|pair| pair[1] - pair[0] == stride as isize).count()
}

#[inline(always)]
unsafe fn load<V: Vector, S: Source<V>>(from: *const u8, count: usize) -> V {
    // SAFETY: the caller vouches for `count` elements.
    unsafe { if count == V::LANES { S::load(from) } else { S::load_first(from, count) } }
}

/// Adjacent elements that go into one vector of each row.
#[derive(Clone, Copy, Default)]
struct Piece {
    source: *const u8,
    target: *mut u8,
    count: usize,
    starts_vector: bool,
}

#[inline(always)]
unsafe fn copy<A: Packed, S: Source<A::Vector>>(block: &Block) -> A::Vector {
    let (vector_lanes, row_bytes) = (A::Vector::LANES, block.row_bytes::<A::Vector>());
    // SAFETY: a piece covers elements of the block, and lanes of one vector of a panel.
    unsafe {
        let mut seen = A::Vector::zero();
        let mut lane = 0;
        while lane < block.lanes.len() {
            let mut pieces = [Piece::default(); 32];
            let mut used = 0;
            while lane < block.lanes.len() && used < pieces.len() {
                let room = vector_lanes - lane % vector_lanes;
                let count = run_length(&block.lanes[lane..], size_of::<S>(), room);
                let source = block.source.wrapping_offset(block.lanes[lane]);
                let target = block.first_row::<A::Vector>(lane);
                pieces[used] = Piece { source, target, count, starts_vector: room == vector_lanes };
                (lane, used) = (lane + count, used + 1);
            }
            for (row, terms) in block.terms.chunks(A::TERMS).enumerate() {
                let ahead = block
                    .terms
                    .get(row * A::TERMS + PREFETCH_TERMS..)
                    .and_then(|rest| rest.get(..A::TERMS))
                    .unwrap_or_default();
                for piece in &pieces[..used] {
                    ahead.iter().for_each(|&term| prefetch(piece.source.wrapping_offset(term)));

                    let mut group = [A::Vector::zero(); MAX_LANE_TERMS];
                    for (index, vector) in group.iter_mut().enumerate().take(A::TERMS) {
                        if let Some(&term) = terms.get(index) {
                            *vector = load::<_, S>(piece.source.wrapping_offset(term), piece.count);
                        }
                    }
                    let value = A::biased(A::join(group));
                    seen = A::watch(seen, value);
                    let to = piece.target.add(row * row_bytes);
                    if piece.starts_vector {
                        value.store(to);
                    } else {
                        value.store_masked(to, A::Vector::mask(piece.count));
                    }
                }
            }
        }
        seen
    }
}

#[inline(always)]
unsafe fn transpose<A: Packed, S: Source<A::Vector>>(block: &Block) -> A::Vector {
    let (side, row_bytes) = (A::Vector::LANES, block.row_bytes::<A::Vector>());
    // SAFETY: each load covers a run of terms, and each store one vector of a panel.
    unsafe {
        let mut seen = A::Vector::zero();
        let mut run_start = 0;
        while run_start < block.terms.len() {
            let run = run_length(&block.terms[run_start..], size_of::<S>(), usize::MAX);
            for (group, lanes) in block.lanes.chunks(side).enumerate() {
                // Lanes past the end repeat the first, and are never read back.
                let mut sources = [lanes[0]; MAX_LANES];
                sources[..lanes.len()].copy_from_slice(lanes);
                let target = block.first_row::<A::Vector>(group * side);
                let next_lanes =
                    block.lanes.get((group + 1) * side..(group + 2) * side).unwrap_or(&[]);
                // Terms that share a lane may lie in memory as they do there, and are then moved as one.
                let is_joined =
                    A::TERMS > 1 && A::TERMS * size_of::<S>() * side == A::Vector::BYTES;
                let joined = if is_joined { run - run % (side * A::TERMS) } else { 0 };
                for term in (run_start..run_start + joined).step_by(side * A::TERMS) {
                    let source = block.source.wrapping_offset(block.terms[term]);
                    let mut square = [A::Vector::zero(); MAX_LANES];
                    for lane in 0..A::Vector::LANES {
                        square[lane] = A::Vector::load(source.wrapping_offset(sources[lane]));
                    }
                    transpose_square(&mut square);
                    for (row, &value) in square[..A::Vector::LANES].iter().enumerate() {
                        seen = A::watch(seen, value);
                        A::biased(value).store(target.add((term / A::TERMS + row) * row_bytes));
                    }
                }
                for term in (run_start + joined..run_start + run).step_by(side) {
                    let count = side.min(run_start + run - term);
                    let source = block.source.wrapping_offset(block.terms[term]);
                    if (term * size_of::<S>()).is_multiple_of(CACHE_LINE) {
                        next_lanes.iter().for_each(|&lane| prefetch(source.wrapping_offset(lane)));
                    }
                    let mut square = [A::Vector::zero(); MAX_LANES];
                    if count == side {
                        for lane in 0..A::Vector::LANES {
                            square[lane] = S::load(source.wrapping_offset(sources[lane]));
                        }
                    } else {
                        for lane in 0..A::Vector::LANES {
                            square[lane] =
                                S::load_first(source.wrapping_offset(sources[lane]), count);
                        }
                    }
                    transpose_square(&mut square);
                    for row in 0..A::Vector::LANES / A::TERMS {
                        if row * A::TERMS < count {
                            let mut group = [A::Vector::zero(); MAX_LANE_TERMS];
                            group[..A::TERMS]
                                .copy_from_slice(&square[row * A::TERMS..][..A::TERMS]);
                            let value = A::biased(A::join(group));
                            seen = A::watch(seen, value);
                            value.store(target.add((term / A::TERMS + row) * row_bytes));
                        }
                    }
                }
            }
            run_start += run;
        }
        seen
    }
}

#[inline(always)]
unsafe fn gather<A: Packed, S: Source<A::Vector>>(block: &Block) -> A::Vector {
    let row_bytes = block.row_bytes::<A::Vector>();
    // SAFETY: each read is an element of the block, and each store one vector of a panel.
    unsafe {
        let mut seen = A::Vector::zero();
        for (group, lanes) in block.lanes.chunks(A::Vector::LANES).enumerate() {
            let target = block.first_row::<A::Vector>(group * A::Vector::LANES);
            let mut staged = [[S::default(); MAX_LANES]; MAX_LANE_TERMS];
            for (row, terms) in block.terms.chunks(A::TERMS).enumerate() {
                let mut group = [A::Vector::zero(); MAX_LANE_TERMS];
                for ((vector, staged), term) in group.iter_mut().zip(&mut staged).zip(terms) {
                    for (element, lane) in staged.iter_mut().zip(lanes) {
                        *element =
                            block.source.wrapping_offset(term + lane).cast::<S>().read_unaligned();
                    }
                    *vector = S::load(staged.as_ptr().cast());
                }
                let value = A::biased(A::join(group));
                seen = A::watch(seen, value);
                value.store(target.add(row * row_bytes));
            }
        }
        seen
    }
}

/// Multiplies every other packed row of complex numbers by i.
///
/// With each row of `b` packed twice, this makes a complex product a real one of the same cost:
/// the real part of an element of `a` meets the row, and the imaginary part meets i times the row.
///
/// # Safety
/// The block has been packed, with lanes of type `T`.
pub(super) unsafe fn rotate_odd_rows<T: Copy + Neg<Output = T>>(block: &Block) {
    for panel in 0..block.lanes.len().div_ceil(block.width) {
        for row in (1..block.terms.len()).step_by(2) {
            // SAFETY: the row is within a panel, which is aligned and initialized.
            let numbers = unsafe {
                let start =
                    block.target.add(panel * block.panel_bytes).cast::<T>().add(row * block.width);
                std::slice::from_raw_parts_mut(start.cast::<[T; 2]>(), block.width / 2)
            };
            numbers.iter_mut().for_each(|number| *number = [-number[1], number[0]]);
        }
    }
}
