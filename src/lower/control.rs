//! Emits loops and conditionals, and the copies that carry their state.

use super::cancellation::polled_work;
use super::function::Function;
use super::table::{POINTER_BYTES, store_pointers};
use crate::native::{Access, IntCondition, Lane, Storage, Value};
use crate::passes::Limit;
use crate::plan::{Carry, Conditional, Loop, Place, ValueId};
use crate::shape::ElementType;

/// A short copy goes in pieces of this size.
const PIECE_BYTES: usize = 16;

impl<'p> Function<'_, 'p> {
    #[inline(never)]
    pub(super) fn copy(&mut self, from: ValueId, to: ValueId) {
        let values = &self.plan.values;
        let bytes = values[to].bytes();
        if !values[to].is_in_registers() && (bytes == 0 || self.plan.shares_memory(from, to)) {
            return;
        }
        if self.plan.is_swap(from, to) {
            return self.swap(from, to);
        }
        if let Some(held) = self.held.as_ref().and_then(|all| all.get(&from)).cloned()
            && !values[to].is_in_registers()
        {
            let to = self.pointer(to);
            return held.write_to(&mut self.e, to);
        }
        // Scalar stores wrote a small value, and a wider load could not take its data from them.
        let thresholds = &self.lowering.settings.machine.thresholds;
        if values[to].elements <= thresholds.register_elements || bytes < PIECE_BYTES {
            let elements = self.elements(from);
            return self.set(to, elements);
        }
        let (from, to) = (self.pointer(from), self.pointer(to));
        if bytes > thresholds.inline_copy_bytes && self.held.is_some() {
            return self.inline_copy(from, to, bytes);
        } else if bytes > thresholds.inline_copy_bytes {
            return self.call_copy(from, to, bytes);
        }
        // The last piece may overlap the one before.
        for start in (0..bytes).step_by(PIECE_BYTES) {
            let start = start.min(bytes - PIECE_BYTES) as i64;
            let offsets = [Some(start), Some(start + 8)];
            let piece = self.e.load(Storage::I64, from, &offsets, Access::Ordered);
            self.e.store(Storage::I64, to, &offsets, piece);
        }
    }

    pub(super) fn swap_entry(&mut self, entry: usize) -> Value {
        self.in_arena(self.plan.swaps.table + entry * POINTER_BYTES)
    }

    fn move_buffer(&mut self, entry: usize, address: Value) {
        let entry = self.swap_entry(entry);
        store_pointers(&mut self.e, entry, &[address]);
    }

    pub(super) fn begin_swaps(&mut self) {
        for (entry, (_, place)) in self.plan.swaps.initial.iter().enumerate() {
            let address = self.address_of(place);
            self.move_buffer(entry, address);
        }
    }

    fn swap(&mut self, a: ValueId, b: ValueId) {
        for (id, address) in [(a, self.pointer(b)), (b, self.pointer(a))] {
            let Place::Swapped(entry) = self.plan.values[id].place else { unreachable!() };
            self.move_buffer(entry, address);
        }
    }

    /// Copies each result that swaps have left in other memory.
    pub(super) fn end_swaps(&mut self) {
        for (entry, (bytes, place)) in self.plan.swaps.initial.iter().enumerate() {
            if let Place::Result(_) = place {
                let (from, to) = (self.address_of(&Place::Swapped(entry)), self.address_of(place));
                let is_away = self.e.compare_int(IntCondition::Ne, from, to);
                self.e.begin_if(is_away);
                self.call_copy(from, to, *bytes);
                self.e.begin_else(&[]);
                self.e.end_if(&[]);
            }
        }
    }

    #[inline(never)]
    pub(super) fn repeat(&mut self, repeated: &'p Loop) {
        let vectors = self.carried_vectors(repeated);
        let mut initial = self.read_vectors(&vectors);
        initial.extend(self.parts(repeated.carries.iter().map(|carry| carry.initial)));
        let at_head = self.e.begin_loop(&initial);
        self.hold_vectors(&vectors, &at_head);
        let carried = || repeated.carries.iter().map(|carry| carry.value);
        self.set_parts(carried(), &at_head[vectors.len()..]);
        // A profile counts each test of the condition, as the module has them.
        let counter = repeated.counter.as_ref().filter(|_| self.lowering.profiler.is_none());
        let mut limited = Vec::new();
        match counter {
            Some(counter) => {
                let value = self.elements(counter.value)[0].value;
                self.e.assume_range(value, counter.range.clone());
            }
            None => {
                self.test(repeated);
                limited.extend(repeated.carries.iter().filter_map(|carry| self.limit(carry)));
            }
        }
        self.block(&repeated.body);
        // These counters are also what the loop gives, and are then past their limits.
        limited.into_iter().for_each(|value| self.e.forget_range(value));

        if self.held.is_none()
            && let Some(work) = polled_work(repeated)
        {
            self.return_if_cancelled(work);
        }
        let mut next = self.read_vectors(&vectors);
        next.extend(self.parts(repeated.carries.iter().map(|carry| carry.next)));
        // A loop that is sure to start tests last, so that a trip takes one jump.
        if counter.is_some() {
            self.set_parts(carried(), &next[vectors.len()..]);
            self.test(repeated);
        }
        self.e.end_loop(&next);
    }

    /// Tells the emitter what a counter can be once the condition has held, and returns that counter.
    fn limit(&mut self, carry: &Carry) -> Option<Value> {
        let limit = carry.limit?;
        let initial = self.elements(carry.initial)[0].value;
        let [least, greatest] = self.e.known_range(initial)?;
        let range = match limit {
            Limit::AtMost(last) => least..=last,
            Limit::AtLeast(last) => last..=greatest,
        };
        let counter = self.elements(carry.value)[0].value;
        if range.is_empty() {
            return None;
        }
        self.e.assume_range(counter, range);
        Some(counter)
    }

    /// Leaves the loop unless its condition holds.
    fn test(&mut self, repeated: &'p Loop) {
        self.block(&repeated.condition);
        let mut goes_on = self.elements(repeated.predicate)[0].value;
        // A wide function cannot return from here. Its loops end, and then its caller returns.
        if self.held.is_some()
            && let Some(work) = polled_work(repeated)
        {
            goes_on = self.unless_cancelled(goes_on, work);
        }
        self.e.exit_unless(goes_on);
    }

    #[inline(never)]
    pub(super) fn choose(&mut self, choice: &'p Conditional) {
        let selector = self.elements(choice.selector)[0].value;
        let results = self.branches(choice, selector, 0..choice.branches.len());
        self.set_parts(choice.results.iter().copied(), &results);
    }

    /// A binary search. It is unsigned, so any selector out of range ends at the last branch.
    fn branches(
        &mut self,
        choice: &'p Conditional,
        selector: Value,
        range: std::ops::Range<usize>,
    ) -> Vec<Value> {
        if range.len() == 1 {
            let branch = &choice.branches[range.start];
            self.nested(None, |f| f.block(&branch.steps));
            return self.parts(branch.yields.iter().copied());
        }
        let middle = range.start + range.len() / 2;
        let is_first = if self.plan.values[choice.selector].ty == ElementType::Pred {
            selector
        } else {
            let middle = self.e.int(Lane::I32, 1, middle as i64);
            self.e.compare_int(IntCondition::Below, selector, middle)
        };
        self.e.begin_if(is_first);
        let first = self.branches(choice, selector, range.start..middle);
        self.e.begin_else(&first);
        let second = self.branches(choice, selector, middle..range.end);
        self.e.end_if(&second)
    }
}
