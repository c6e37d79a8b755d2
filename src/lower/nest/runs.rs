//! Cuts the loop of a long reduction into runs, so that its error does not grow with its length.
//!
//! Each run starts afresh, and so does each run of runs. With runs of 512 and of 32 steps:
//!
//! ```text
//! for i in (0..n).step_by(512):
//!     outer = nothing
//!     for j in (i..min(i + 512, n)).step_by(32):
//!         inner = nothing
//!         for k in j..min(j + 32, n): inner = reduce(inner, element[k])
//!         outer = reduce(outer, inner)
//!     total = reduce(total, outer)
//! ```
//!
//! The bounds are computed, so the body is emitted once however many levels there are.

use std::ops::Range;

use super::point::Position;
use super::{BlockBody, NestEmitter};
use crate::hlo::{LONGEST_FOLD, LONGEST_NARROW_FOLD};
use crate::lower::element::Element;
use crate::native::Value;

/// How long the runs of a reduction are, in terms for each accumulator.
#[derive(Clone, Copy)]
pub(super) struct RunLengths {
    /// With no more terms than this, there are no runs.
    longest_fold: usize,
    /// The terms of an innermost run.
    terms: usize,
    /// The runs in a run of the next level.
    radix: usize,
}

impl RunLengths {
    /// For a plain sum, whose runs cost next to nothing.
    pub(super) const SHORT: Self = Self { longest_fold: 128, terms: 32, radix: 16 };

    /// For a dot, whose accumulators fill the registers, and for a reducer that each level repeats.
    pub(super) const LONG: Self = Self { longest_fold: LONGEST_FOLD, terms: 128, radix: 32 };

    /// For narrow floats that cannot be widened.
    pub(super) const NARROW: Self = Self { longest_fold: LONGEST_NARROW_FOLD, terms: 4, radix: 4 };

    /// The steps in a run of each level, from the outermost, for a loop that takes `block` of its
    /// `extent` steps at a time. An accumulator takes `terms` in all, and `block_terms` in a block.
    pub(super) fn steps(
        self,
        extent: usize,
        block: usize,
        [terms, block_terms]: [usize; 2],
    ) -> Vec<usize> {
        let mut steps = Vec::new();
        let mut run = block * (self.terms / block_terms).max(1);
        while terms > self.longest_fold && run < extent {
            steps.insert(0, run);
            run = run.saturating_mul(self.radix);
        }
        steps
    }
}

/// Joins the totals so far with those of the run that follows them.
type Join<'j, 'n> = &'j dyn Fn(&mut NestEmitter<'n>, Vec<Element>, Vec<Element>) -> Vec<Element>;

/// The runs of one loop.
pub(super) struct Runs<'r, 'n> {
    /// From [`RunLengths::steps`].
    pub(super) steps: &'r [usize],
    /// What the accumulators start each run as.
    pub(super) fresh: &'r [Element],
    pub(super) join: Join<'r, 'n>,
}

impl<'n> NestEmitter<'n> {
    /// [`Self::repeat`], in runs.
    pub(super) fn repeat_in_runs(
        &mut self,
        extent: usize,
        block: usize,
        runs: &Runs<'_, 'n>,
        totals: Vec<Element>,
        body: BlockBody<'_, 'n>,
    ) -> Vec<Element> {
        let whole = extent / block * block;
        let all = self.scalar(0)..self.scalar(whole);
        let totals = self.take_runs(all, [whole, block], runs, totals, body);
        if whole == extent {
            return totals;
        }
        body(self, &Position::constant(whole as i64), extent - whole, totals)
    }

    /// Takes the steps in `range`, which is a run of the level above, or all `whole` of them.
    fn take_runs(
        &mut self,
        range: Range<Value>,
        [whole, block]: [usize; 2],
        runs: &Runs<'_, 'n>,
        totals: Vec<Element>,
        body: BlockBody<'_, 'n>,
    ) -> Vec<Element> {
        let Some((&run, finer)) = runs.steps.split_first() else {
            return self.count_through(range, block, totals, &mut |this, counter, totals| {
                let start = Position::of(this.e, counter);
                body(this, &start, block, totals)
            });
        };
        self.count_through(range, run, totals, &mut |this, first, totals| {
            let fresh = runs.fresh.to_vec();
            let own = if run == block {
                let start = Position::of(this.e, first);
                body(this, &start, block, fresh)
            } else {
                let (length, last_end) = (this.scalar(run), this.scalar(whole));
                let mut end = this.e.add(first, length);
                if !whole.is_multiple_of(run) {
                    end = this.e.min_int(end, last_end, true);
                }
                let finer = Runs { steps: finer, ..*runs };
                this.take_runs(first..end, [whole, block], &finer, fresh, body)
            };
            (runs.join)(this, totals, own)
        })
    }
}
