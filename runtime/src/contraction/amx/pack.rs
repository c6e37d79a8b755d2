//! Packing for the matrix unit, which reads `B` by steps as vector kernels do, and `A` by rows.

use std::arch::x86_64::*;
use std::mem::MaybeUninit;

use super::{LANE_BYTES, ROWS, SIDE, VECTOR_BYTES};
use crate::contraction::pack::{Block, Packing, pack, run_length};
use crate::contraction::plan::MAX_BLOCK_TERMS;
use crate::contraction::space::fill_evenly;
use crate::contraction::vector::{Packed, Source, Unchanged, Vector};

const MAX_STEPS: usize = MAX_BLOCK_TERMS / 2;
/// A packed `A` has the first vector of every row, then the second, since a register loads fastest
/// from adjacent lines.
pub(super) const SLAB_BYTES: usize = ROWS * VECTOR_BYTES;

/// Where a byte of a row's terms is packed.
#[inline(always)]
fn place(block: &Block, row: usize, byte: usize) -> *mut u8 {
    let within_slab = row * VECTOR_BYTES + byte % VECTOR_BYTES;
    block.target.wrapping_add(byte / VECTOR_BYTES * SLAB_BYTES + within_slab)
}

/// [`pack`], except that a transposition may end in part of a group of terms.
#[target_feature(enable = "avx512f,avx512bw,avx512dq,avx512vl,bmi2")]
pub(super) unsafe fn pack_columns<P: Packed<Vector = __m512>, S: Source<__m512>>(
    block: &Block,
) -> u8 {
    if block.packing != Packing::Transpose {
        // SAFETY: the caller's promise.
        return unsafe { pack::<P, S>(block) };
    }
    // A group of adjacent terms is a lane already, so whole lanes are transposed.
    let (groups, mut steps) = (block.terms.chunks_exact(P::TERMS), [0; MAX_STEPS]);
    let (steps, rest) = (&mut steps[..groups.len()], groups.remainder());
    steps.iter_mut().zip(groups).for_each(|(step, group)| *step = group[0]);
    let row_bytes = block.width * LANE_BYTES;
    // SAFETY: the two packings share the block between them, and the first wrote what is watched.
    unsafe {
        transpose_lanes(&Block { terms: steps, ..*block });
        let mut seen = __m512::zero();
        for lane in (0..block.lanes.len()).step_by(SIDE) {
            let first = block.first_row::<__m512>(lane);
            for step in 0..steps.len() {
                seen = P::watch(seen, __m512::load(first.add(step * row_bytes)));
            }
        }
        let target = block.target.wrapping_add(steps.len() * row_bytes);
        let last = Block { packing: Packing::Gather, terms: rest, target, ..*block };
        P::least_exponent(seen).min(pack_columns::<P, S>(&last))
    }
}

#[target_feature(enable = "avx512f,avx512bw,avx512dq,avx512vl,bmi2")]
unsafe fn transpose_lanes(block: &Block) {
    // SAFETY: the caller's promise.
    unsafe { pack::<__m512, Unchanged<f32>>(&Block { packing: Packing::Transpose, ..*block }) };
}

/// Gives each lane of the block a row of terms, with zeros up to a whole vector.
#[target_feature(enable = "avx512f,avx512bw,avx512dq,avx512vl,bmi2")]
pub(super) unsafe fn pack_rows<P: Packed<Vector = __m512>, S: Source<__m512>>(block: &Block) -> u8 {
    // SAFETY: the caller's promise, by which the target has room for a tile's rows.
    unsafe {
        let exponent = match block.packing {
            Packing::Transpose => copy_rows::<P, S>(block),
            Packing::Copy | Packing::Gather => turn_into_rows::<P, S>(block),
        };
        let bytes = block.terms.len() * size_of::<S>();
        if !bytes.is_multiple_of(VECTOR_BYTES) {
            for row in 0..block.lanes.len() {
                let last = place(block, row, bytes - bytes % VECTOR_BYTES);
                _mm512_mask_storeu_epi8(
                    last.cast(),
                    !0 << (bytes % VECTOR_BYTES),
                    _mm512_setzero_si512(),
                );
            }
        }
        exponent
    }
}

/// For terms that are adjacent in runs.
#[inline(always)]
unsafe fn copy_rows<P: Packed<Vector = __m512>, S>(block: &Block) -> u8 {
    // SAFETY: each load covers a run of terms, and each store as much of a row.
    unsafe {
        let (mut seen, mut start) = (__m512::zero(), 0);
        while start < block.terms.len() {
            let run = run_length(&block.terms[start..], size_of::<S>(), usize::MAX);
            let [first, end] = [start, start + run].map(|term| term * size_of::<S>());
            for (row, &lane) in block.lanes.iter().enumerate() {
                let from = block.source.wrapping_offset(block.terms[start] + lane);
                let mut byte = first;
                while byte < end {
                    let count = (VECTOR_BYTES - byte % VECTOR_BYTES).min(end - byte);
                    let mask = _bzhi_u64(!0, count as u32);
                    let terms = _mm512_maskz_loadu_epi8(mask, from.add(byte - first).cast());
                    _mm512_mask_storeu_epi8(place(block, row, byte).cast(), mask, terms);
                    seen = P::watch(seen, _mm512_castsi512_ps(terms));
                    byte += count;
                }
            }
            start += run;
        }
        P::least_exponent(seen)
    }
}

/// Packs a vector of lanes for each step, as for `B`, and transposes those.
#[inline(always)]
unsafe fn turn_into_rows<P: Packed<Vector = __m512>, S: Source<__m512>>(block: &Block) -> u8 {
    let (mut lane_offsets, mut step_offsets) = ([0; SIDE], [0; MAX_STEPS]);
    let step_offsets = &mut step_offsets[..block.terms.len().div_ceil(P::TERMS)];
    fill_evenly(&mut lane_offsets, 0, LANE_BYTES as isize);
    fill_evenly(step_offsets, 0, VECTOR_BYTES as isize);
    let mut columns = MaybeUninit::<[__m512; MAX_STEPS]>::uninit();
    let columns = columns.as_mut_ptr().cast::<u8>();
    let mut exponent = u8::MAX;
    for (group, lanes) in block.lanes.chunks(SIDE).enumerate() {
        // SAFETY: the packing writes each vector that the transposition reads.
        unsafe {
            let by_steps = Block { lanes, target: columns, width: SIDE, ..*block };
            exponent = exponent.min(pack_columns::<P, S>(&by_steps));
            transpose_lanes(&Block {
                source: columns,
                terms: &lane_offsets[..lanes.len()],
                lanes: step_offsets,
                target: place(block, group * SIDE, 0),
                width: SIDE,
                panel_bytes: SLAB_BYTES,
                ..*block
            });
        }
    }
    exponent
}
