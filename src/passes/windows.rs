//! Reduces large windows in time that grows with the logarithm of their size.
//!
//! A window is taken one dimension at a time, and a long one is built from runs of 4, 16, 64 and so on.
//! A moving sum of 100 takes 11 additions in place of 99:
//!
//! ```text
//! s4[i]  = x[i]  + x[i + 1]  + x[i + 2]  + x[i + 3]
//! s16[i] = s4[i] + s4[i + 4] + s4[i + 8] + s4[i + 12]
//! y[i]   = s16[i] + s16[i + 16] + ... + s16[i + 80] + s4[i + 96]
//! ```
//!
//! Nothing is subtracted, so an infinity reaches only the windows that hold it.

use super::cumulative::is_cumulative;
use super::rewriter::{Rewriter, rewrite};
use super::{PassOptions, commutative_operation, identity_of};
use crate::context::Thresholds;
use crate::error::Result;
use crate::hlo::{
    BinaryOp, ComputationId, HloModule, Instruction, InstructionId as Id, Op, SliceDimension,
    WindowDimension,
};
use crate::passes::cost::SHORT_REDUCTION;

/// The runs of one level in a run of the next.
const RADIX: usize = 4;

pub(super) fn run(module: &mut HloModule, options: &PassOptions<'_>) -> Result<bool> {
    let thresholds = &options.machine.thresholds;
    let is_window = |instruction: &Instruction| matches!(instruction.op, Op::ReduceWindow { .. });
    rewrite(module, is_window, |r, instruction| Ok(split(r, instruction, thresholds)))
}

fn split(r: &mut Rewriter<'_>, instruction: &Instruction, thresholds: &Thresholds) -> Option<Id> {
    let Op::ReduceWindow { window, reducer } = &instruction.op else { return None };
    let op = commutative_operation(&r.module[*reducer])?;
    let (mut array, initial) = (instruction.operands[0], instruction.operands[1]);
    let dims = r.dims(array);
    let work = window.iter().map(|along| along.size);
    let work = work.fold(instruction.array().element_count(), usize::saturating_mul);
    // Padding is written out, so it must be in proportion to the array.
    let is_plain = |(along, &size): (&WindowDimension, &usize)| {
        let is_modest = |padding: i64| (0..=size as i64).contains(&padding);
        along.base_dilation == 1
            && along.window_dilation == 1
            && is_modest(along.padding_low)
            && is_modest(along.padding_high)
    };
    // A stride along the rows costs a shuffle for each tap, so the other dimensions go first.
    let shares_shuffles = window.split_last().is_some_and(|(last, others)| {
        last.stride > 1 && last.size > 2 && others.iter().any(|along| along.size > 2)
    });
    let overlaps_much = work / thresholds.window_overlap >= r[array].array().element_count();
    if work < thresholds.tiled_work
        || !(overlaps_much || shares_shuffles)
        || !window.iter().zip(&dims).all(is_plain)
        || is_cumulative(instruction)
    {
        return None;
    }
    let identity = r.constant(identity_of(op, r.element_type(array)));
    for (dimension, &along) in window.iter().enumerate() {
        let line = Line { op, reducer: *reducer, identity, dimension };
        array = match along.size / along.stride > SHORT_REDUCTION {
            true => line.reduce_by_runs(r, array, along),
            false => line.reduce(r, array, along),
        };
    }
    Some(r.binary(op, array, initial))
}

/// Windows along one dimension.
struct Line {
    op: BinaryOp,
    reducer: ComputationId,
    identity: Id,
    dimension: usize,
}

impl Line {
    fn reduce(&self, r: &mut Rewriter<'_>, array: Id, along: WindowDimension) -> Id {
        if along == WindowDimension::of_size(1) {
            return array;
        }
        let mut dims = r.dims(array);
        let padded = dims[self.dimension] + (along.padding_low + along.padding_high) as usize;
        let span = (along.size - 1) * along.window_dilation + 1;
        dims[self.dimension] = (padded - span) / along.stride + 1;
        let mut window = vec![WindowDimension::of_size(1); dims.len()];
        window[self.dimension] = along;
        let op = Op::ReduceWindow { window, reducer: self.reducer };
        r.add_with_dims(op, &[array, self.identity], &dims)
    }

    fn reduce_by_runs(&self, r: &mut Rewriter<'_>, array: Id, along: WindowDimension) -> Id {
        let WindowDimension { size, stride, padding_low, padding_high, .. } = along;
        let padded = r.pad_along(array, self.identity, self.dimension, padding_low, padding_high);
        let last_start = (r.dims(padded)[self.dimension] - size) / stride * stride;

        // Each level is an array of runs, with their length.
        let mut levels = vec![(padded, 1)];
        while let Some(&(runs, length)) = levels.last()
            && size / length >= 2 * RADIX
        {
            let taps =
                WindowDimension { window_dilation: length, ..WindowDimension::of_size(RADIX) };
            levels.push((self.reduce(r, runs, taps), RADIX * length));
        }

        let may_overlap =
            matches!(self.op, BinaryOp::Maximum | BinaryOp::Minimum | BinaryOp::And | BinaryOp::Or);
        let (mut terms, mut covered) = (Vec::new(), 0);
        for &(runs, length) in levels.iter().rev() {
            while covered < size && (may_overlap || covered + length <= size) {
                let start = covered.min(size - length);
                let whole = |&limit: &usize| SliceDimension { start: 0, limit, stride: 1 };
                let mut ranges: Vec<_> = r.dims(runs).iter().map(whole).collect();
                ranges[self.dimension] =
                    SliceDimension { start, limit: start + last_start + 1, stride };
                terms.push(r.slice(runs, ranges));
                covered += length;
            }
        }
        terms[1..].iter().fold(terms[0], |total, &term| r.binary(self.op, total, term))
    }
}
