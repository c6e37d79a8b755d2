//! Bounds on scalar integers that follow from a loop's counter, and the comparisons that they decide.

use std::ops::RangeInclusive;

use cranelift_codegen::ir::{self, Opcode};

use super::Emitter;
use crate::native::{IntCondition, Value};

/// The most instructions between a counter and an index that is made from it.
const MAX_DEPTH: usize = 4;

impl Emitter {
    /// Promises that the scalar lies in `range`, wherever it can be used.
    pub(crate) fn assume_range(&mut self, value: Value, range: RangeInclusive<i32>) {
        self.ranges.insert(value.raw, [*range.start(), *range.end()]);
    }

    /// Takes back a promise, for the code that follows.
    pub(crate) fn forget_range(&mut self, value: Value) {
        self.ranges.remove(&value.raw);
        // A region may have been folded to a value that outlives the promise.
        self.regions = Default::default();
    }

    /// The least and the greatest value of a scalar integer, if they are known.
    pub(crate) fn known_range(&self, value: Value) -> Option<[i32; 2]> {
        self.range_of(value.raw, MAX_DEPTH)
    }

    /// The outcome of a comparison, if it is the same for all values that the operands can have.
    pub(super) fn decided(&self, condition: IntCondition, a: Value, b: Value) -> Option<bool> {
        use IntCondition::{Above, AboveEq, Below, BelowEq, Eq, Ne};
        if self.ranges.is_empty() || !a.is_scalar() {
            return None;
        }
        let [a_low, a_high] = self.range_of(a.raw, MAX_DEPTH)?.map(i64::from);
        let [b_low, b_high] = self.range_of(b.raw, MAX_DEPTH)?.map(i64::from);
        let is_monotonic = match condition {
            Eq | Ne => a_high < b_low || b_high < a_low,
            Below | BelowEq | Above | AboveEq => a_low >= 0 && b_low >= 0,
            _ => true,
        };
        let outcome = condition.holds(a_low, b_high);
        (is_monotonic && outcome == condition.holds(a_high, b_low)).then_some(outcome)
    }

    /// Bounds that fit 32 bits, so that nothing on the way can have wrapped.
    fn range_of(&self, raw: ir::Value, depth: usize) -> Option<[i32; 2]> {
        if let Some(&range) = self.ranges.get(&raw) {
            return Some(range);
        }
        if let Some(bits) = self.facts[raw].uniform {
            let is_long = self.raw_type(raw).bits() == 64;
            return Some([if is_long { i32::try_from(bits as i64).ok()? } else { bits as i32 }; 2]);
        }
        let (inst, data) = self.definition(raw)?;
        let operand = |position: usize| {
            self.range_of(self.ir().dfg.inst_args(inst)[position], depth.checked_sub(1)?)
        };
        let is_whole =
            |raw: ir::Value| matches!(self.raw_type(raw), ir::types::I32 | ir::types::I64);
        if is_whole(raw) && data.opcode() == Opcode::Select {
            let (a, b) = (operand(1)?, operand(2)?);
            return Some([a[0].min(b[0]), a[1].max(b[1])]);
        }
        if !is_whole(raw) || !self.ir().dfg.inst_args(inst).iter().copied().all(is_whole) {
            return None;
        }
        match data.opcode() {
            Opcode::Sextend | Opcode::Ireduce => operand(0),
            Opcode::Uextend => operand(0).filter(|&[low, _]| low >= 0),
            Opcode::Iadd => {
                let (a, b) = (operand(0)?, operand(1)?);
                Some([a[0].checked_add(b[0])?, a[1].checked_add(b[1])?])
            }
            Opcode::Isub => {
                let (a, b) = (operand(0)?, operand(1)?);
                Some([a[0].checked_sub(b[1])?, a[1].checked_sub(b[0])?])
            }
            Opcode::Band => {
                let masks = [0, 1].into_iter().filter_map(operand).filter(|&[low, _]| low >= 0);
                Some([0, masks.map(|[_, high]| high).min()?])
            }
            Opcode::Ushr => {
                let width = self.raw_type(raw).bits() as i32;
                let [least, _] = operand(1).filter(|&[low, high]| low >= 0 && high < width)?;
                Some([0, i32::try_from(u64::MAX >> (64 - width + least)).ok()?])
            }
            _ => None,
        }
    }
}
