//! All of `B`, packed once for many runs: a header, then each batch's panels with all their terms.

use super::pack::{Block, rotate_odd_rows};
use super::plan::{MAX_BLOCK_COLUMNS, MAX_BLOCK_TERMS, Plan};
use super::space::B;
use crate::cache::CACHE_LINE;

/// Its first byte is the least exponent that packing saw.
const HEADER_BYTES: usize = CACHE_LINE;

/// The distance between panels.
pub(super) fn panel_bytes(plan: &Plan) -> usize {
    term_bytes(plan, plan.terms.size).next_multiple_of(CACHE_LINE)
}

/// The size of so many terms of a panel.
pub(super) fn term_bytes(plan: &Plan, terms: usize) -> usize {
    plan.kernels.steps(terms) * plan.panel_width * plan.kernels.lane_bytes
}

pub(super) fn bytes(plan: &Plan) -> usize {
    offset(plan, plan.batches.size, 0, 0)
}

/// Where a term is in the panel that starts at `column`.
pub(super) fn offset(plan: &Plan, batch: usize, column: usize, term: usize) -> usize {
    let panel = batch * plan.columns.size.div_ceil(plan.panel_width) + column / plan.panel_width;
    HEADER_BYTES + panel * panel_bytes(plan) + term_bytes(plan, term)
}

/// # Safety
/// That of [`super::Contraction::prepack`].
pub(super) unsafe fn pack(plan: &Plan, b: *const u8, target: *mut u8) {
    let packing = plan.b.packing.expect("a prepacked operand is not read in place");
    let (mut terms, mut lanes) = ([0; MAX_BLOCK_TERMS], [0; MAX_BLOCK_COLUMNS]);
    let mut least_exponent = u8::MAX;
    for batch in 0..plan.batches.size {
        for column in (0..plan.columns.size).step_by(MAX_BLOCK_COLUMNS) {
            let lanes = &mut lanes[..MAX_BLOCK_COLUMNS.min(plan.columns.size - column)];
            plan.columns.fill(B, column, lanes);
            for term in (0..plan.terms.size).step_by(MAX_BLOCK_TERMS) {
                let terms = &mut terms[..MAX_BLOCK_TERMS.min(plan.terms.size - term)];
                plan.terms.fill(B, term, terms);
                let block = Block {
                    packing,
                    source: b.wrapping_offset(plan.batches.offsets(batch)[B]),
                    terms,
                    lanes,
                    target: target.wrapping_add(offset(plan, batch, column, term)),
                    width: plan.panel_width,
                    panel_bytes: panel_bytes(plan),
                };
                // SAFETY: the offsets are those of elements of `B`, and the target holds every panel.
                least_exponent = least_exponent.min(unsafe { pack_block(plan, &block) });
            }
        }
    }
    // SAFETY: the target starts with the header.
    unsafe { target.write(least_exponent) };
}

/// Packs a block of `B`, and returns its least exponent.
///
/// # Safety
/// The block's elements and panels are in bounds.
pub(super) unsafe fn pack_block(plan: &Plan, block: &Block) -> u8 {
    // SAFETY: the caller's promise.
    unsafe {
        let least_exponent = (plan.b.pack)(block);
        match (plan.complex, plan.kernels.lane_bytes) {
            (false, _) => {}
            (true, 4) => rotate_odd_rows::<f32>(block),
            (true, _) => rotate_odd_rows::<f64>(block),
        }
        least_exponent
    }
}
