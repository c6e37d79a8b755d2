//! The threads that work on one problem.
//!
//! Work may be cut by the number of threads only where no cut changes a bit, as between the columns
//! of a product. Once a run is cancelled, tasks are skipped. What follows then computes with arbitrary
//! numbers until its next poll, so it must not trust an index that a task was to write.

use std::cell::Cell;
use std::ops::Range;

use super::matrix::{Matrix, blocks, transpose};
use super::product::Operand;
use super::scalar::Scalar;
use super::simd::lanes;
use crate::rows::Shared;
use crate::threads::with_thread_bytes;
use crate::{Interrupted, Workers};

/// The least work, in cycles, that repays handing it to another thread.
const TASK_CYCLES: usize = 12_000;

/// The cycles of so many multiply-adds in a matrix product.
pub(super) fn cycles<T: Scalar>(rows: usize, columns: usize, depth: usize) -> usize {
    rows.saturating_mul(columns).saturating_mul(depth) / lanes::<T>()
        * if T::IS_COMPLEX { 2 } else { 1 }
        / 2
}

/// Applies the first columns, a finished panel, to the second.
type PanelUpdate<'a> = dyn Fn(Range<usize>, Range<usize>, &Team) + 'a;

pub(super) struct Team<'a> {
    workers: Workers<'a>,
    /// Where products pack their operands, if the thread's block is taken.
    packing: Cell<Option<*mut [u8]>>,
}

impl<'a> Team<'a> {
    #[inline]
    pub fn new(workers: Workers<'a>, packing: Option<&'a mut [u8]>) -> Self {
        Self { workers, packing: Cell::new(packing.map(std::ptr::from_mut)) }
    }

    pub fn threads(&self) -> usize {
        self.workers.threads()
    }

    pub fn is_cancelled(&self) -> bool {
        self.workers.check().is_err()
    }

    /// Lends at least [`PACKING_BYTES`](super::product::PACKING_BYTES).
    pub fn with_packing(&self, work: &mut dyn FnMut(&mut [u8])) {
        let Some(packing) = self.packing.take() else { return with_thread_bytes(work) };
        // SAFETY: it is borrowed for `'a`, and out of its cell while it is lent.
        work(unsafe { &mut *packing });
        self.packing.set(Some(packing));
    }

    /// Calls `task` with each of `0..count`, and the team that it may use. `cycles` is for all.
    ///
    /// # Safety
    /// No task writes what another reads or writes, and none uses this team.
    pub unsafe fn each(&self, count: usize, cycles: usize, task: &dyn Fn(usize, &Team)) {
        if count < 2 || self.threads() < 2 || cycles < 2 * TASK_CYCLES {
            return (0..count)
                .take_while(|_| !self.is_cancelled())
                .for_each(|index| task(index, self));
        }
        let (task, alone) = (Shared::new(task), Workers::serial(self.workers.cancellation()));
        let outcome = self.workers.run(count, &|index| task.get()(index, &Team::new(alone, None)));
        if let Err(Interrupted::Panicked(message)) = outcome {
            std::panic::resume_unwind(Box::new(message));
        }
    }

    /// The length of the pieces, a multiple of `grain`, that gives each thread up to `pieces` of them.
    pub fn piece(&self, length: usize, grain: usize, pieces: usize, cycles: usize) -> usize {
        let most = if self.threads() < 2 { 1 } else { self.threads() * pieces };
        let count = most.min(cycles / TASK_CYCLES).max(1);
        length.div_ceil(count).max(1).next_multiple_of(grain)
    }

    /// Calls `task` on pieces of `0..length`, one for each thread, that start at multiples of `grain`.
    ///
    /// # Safety
    /// As for [`Self::each`].
    pub unsafe fn split(
        &self,
        length: usize,
        grain: usize,
        cycles: usize,
        task: &dyn Fn(Range<usize>, &Team),
    ) {
        if self.threads() < 2 || cycles < 2 * TASK_CYCLES {
            return task(0..length, self);
        }
        let piece = self.piece(length, grain, 1, cycles);
        let task =
            |index: usize, team: &Team| task(index * piece..length.min((index + 1) * piece), team);
        // SAFETY: the caller's promise.
        unsafe { self.each(length.div_ceil(piece), cycles, &task) }
    }

    /// Calls `lead`, and meanwhile `rest` on strips of `columns`.
    ///
    /// # Safety
    /// As for [`Self::each`].
    pub unsafe fn beside(
        &self,
        lead: &dyn Fn(&Team),
        columns: Range<usize>,
        cycles: usize,
        rest: &dyn Fn(Range<usize>, &Team),
    ) {
        /// Each strip packs the same operand again, which takes this many columns to repay.
        const LEAST_STRIP: usize = 48;
        if self.threads() < 2 || columns.len() < LEAST_STRIP {
            lead(self);
            return rest(columns, self);
        }
        let strip = self.piece(columns.len(), 12, 3, cycles).max(LEAST_STRIP);
        let task = |index: usize, team: &Team| match index {
            0 => lead(team),
            _ => {
                let start = columns.start + (index - 1) * strip;
                rest(start..columns.end.min(start + strip), team);
            }
        };
        // SAFETY: the caller's promise.
        unsafe { self.each(1 + columns.len().div_ceil(strip), cycles, &task) }
    }

    /// A right-looking factorization of `a`, `width` columns at a time. `factor`
    /// finishes a panel, and `update` applies one to some later columns.
    ///
    /// The next panel is updated and factored while other threads update the rest, so that its slow,
    /// serial work is hidden. That is known as lookahead.
    ///
    /// # Safety
    /// Each call writes only what belongs to its own columns, and reads only that and its panel's.
    pub unsafe fn in_panels<T: Scalar>(
        &self,
        a: Matrix<T>,
        width: usize,
        factor: &dyn Fn(Range<usize>, &Team),
        update: &PanelUpdate,
    ) {
        let steps = a.rows().min(a.columns());
        factor(0..width.min(steps), self);
        for panel in blocks(0..steps, width).take_while(|_| !self.is_cancelled()) {
            let next = panel.end..steps.min(panel.end + width);
            let lead = |team: &Team| {
                if !next.is_empty() {
                    update(panel.clone(), next.clone(), team);
                    factor(next.clone(), team);
                }
            };
            let rest = |columns: Range<usize>, team: &Team| {
                if !columns.is_empty() {
                    update(panel.clone(), columns, team);
                }
            };
            let cycles = cycles::<T>(a.rows() - panel.start, a.columns() - panel.end, width);
            // SAFETY: the caller's promise.
            unsafe { self.beside(&lead, next.end..a.columns(), cycles, &rest) };
        }
    }

    /// Copies `from` to `to`, which is elsewhere.
    pub fn copy<T: Scalar>(&self, to: Matrix<T>, from: Operand<T>) {
        /// The columns of a transposition that are written side by side.
        const STRIP: usize = 32;
        let is_in_place = to.address(0, 0) == from.stored.address(0, 0);
        if to.is_empty() || is_in_place {
            debug_assert!(to.is_empty() || !from.transposed && !from.conjugated);
            return;
        }
        let task = |columns: Range<usize>, _: &Team| {
            for columns in blocks(columns, STRIP) {
                let (to, source) =
                    (to.block(.., columns.clone()), from.block(0..to.rows(), columns).stored);
                if from.transposed {
                    transpose(to, source)
                } else {
                    to.copy_from(source)
                }
                if from.conjugated {
                    to.conjugate();
                }
            }
        };
        // SAFETY: each task writes its own columns.
        unsafe { self.split(to.columns(), 8, cycles::<T>(to.rows(), to.columns(), 4), &task) }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Cancellation;
    use crate::linalg::matrix::cells;

    #[test]
    fn no_panel_is_begun_after_a_cancellation() {
        let (cancellation, mut elements, factored) =
            (Cancellation::new(), [0f32; 64], Cell::new(0));
        let factor = |panel: Range<usize>, _: &Team| {
            factored.set(panel.end);
            if panel.start == 2 {
                cancellation.cancel();
            }
        };
        let (team, a) = (
            Team::new(Workers::serial(&cancellation), None),
            Matrix::new(cells(&mut elements), 8, 8),
        );
        // SAFETY: there is one thread.
        unsafe { team.in_panels(a, 2, &factor, &|_, _, _| {}) };
        assert_eq!(factored.get(), 4);
    }
}
