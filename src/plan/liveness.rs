//! Finds when each buffer holds something that will still be read.
//!
//! Time is the order of the steps as they are written, with two instants for each: it reads at the
//! first and writes at the second. A buffer has gaps in its life where no path leads to a read, as in
//! a loop's body after the last use of its state.

use std::ops::RangeInclusive;

use cranelift_entity::SecondaryMap;
use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use super::kernel::Reading;
use super::steps::{Conditional, Group, Level, Loop, RoutineCall, Stage, Step};
use super::values::{ValueId, Values};

pub(super) type Span = RangeInclusive<usize>;

#[derive(Clone, Copy)]
pub(super) struct BufferCopy {
    pub(super) from: ValueId,
    pub(super) to: ValueId,
    pub(super) loop_depth: usize,
    pub(super) writes_at: usize,
}

pub(super) struct Liveness {
    /// For each value. Two values of one size may be one buffer unless their spans overlap.
    pub(super) spans: SecondaryMap<ValueId, SmallVec<[Span; 1]>>,
    /// For each value, from the start of the first step that touches it to the end of the last.
    /// Unrelated values may share memory unless these overlap.
    pub(super) extents: SecondaryMap<ValueId, Option<Span>>,
    pub(super) copies: Vec<BufferCopy>,
    /// Inputs, each with an output of the same step that would do well to overwrite it.
    pub(super) overwrites: Vec<(ValueId, ValueId)>,
}

/// The values that are live, each with the time until which it is.
type Live = FxHashMap<ValueId, usize>;

/// Walks backwards, so time counts down from here.
const END: usize = usize::MAX / 2;

pub(super) fn analyze(steps: &[Step], values: &Values, results: &[ValueId]) -> Liveness {
    let (spans, extents) =
        (SecondaryMap::with_capacity(values.len()), SecondaryMap::with_capacity(values.len()));
    let liveness = Liveness { spans, extents, copies: Vec::new(), overwrites: Vec::new() };
    let mut walk = Walk { values, liveness, now: END, loop_depth: 0 };
    let mut live = results.iter().map(|&result| (result, END)).collect();
    walk.block(steps, &mut live);
    walk.tick();
    walk.close_all(&live);
    walk.liveness
}

struct Walk<'v> {
    values: &'v Values,
    liveness: Liveness,
    /// The reading instant of the current step.
    now: usize,
    loop_depth: usize,
}

impl Walk<'_> {
    fn tick(&mut self) {
        self.now -= 2;
    }

    fn record(&mut self, value: ValueId, span: Span) {
        self.extend(value, &span);
        self.liveness.spans[value].push(span);
    }

    fn extend(&mut self, value: ValueId, span: &Span) {
        let extent = self.liveness.extents[value].get_or_insert(span.clone());
        *extent = *extent.start().min(span.start())..=*extent.end().max(span.end());
    }

    fn read(&mut self, value: ValueId, until: usize, live: &mut Live) {
        self.values.for_each_part(value, |part| {
            if let Some(part) = self.values.memory_of(part) {
                let end = live.entry(part).or_insert(until);
                *end = until.max(*end);
            }
        });
    }

    /// To write a view ends no life, since the rest of its base is kept.
    fn write(&mut self, value: ValueId, live: &mut Live) {
        if let Some(value) =
            self.values.memory_of(value).filter(|_| self.values[value].view().is_none())
        {
            let end = live.remove(&value).unwrap_or(self.now + 1);
            self.record(value, self.now + 1..=end);
        }
    }

    /// Ends spans at the start of a region.
    fn close_all(&mut self, live: &Live) {
        live.iter().for_each(|(&value, &end)| self.record(value, self.now..=end));
    }

    fn block(&mut self, steps: &[Step], live: &mut Live) {
        for step in steps.iter().rev() {
            match step {
                Step::Outlined(steps) => self.block(steps, live),
                Step::Loop(repeated) => self.repeat(repeated, live),
                Step::Conditional(choice) => self.choose(choice, live),
                Step::Kernel(_) | Step::Group(_) => self.interleaved(step, live),
                Step::Routine(call @ RoutineCall { overwritable: Some(input), .. }) => {
                    self.factorization(call, *input, live)
                }
                _ => self.simple_step(step, live),
            }
        }
    }

    fn simple_step(&mut self, step: &Step, live: &mut Live) {
        self.tick();
        let (start, end) = (self.now, self.now + 1);
        if !matches!(step, Step::Scalar(stage) if stage.updates_in_place) {
            step.for_each_output(|value| self.write(value, live));
        }
        let mut read_until = end;
        if let Step::Copy { from, to } = *step
            && let (Some(from), Some(to)) = (self.values.memory_of(from), self.values.memory_of(to))
            && self.values[from].view().is_none()
        {
            self.liveness.copies.push(BufferCopy {
                from,
                to,
                loop_depth: self.loop_depth,
                writes_at: end,
            });
            self.extend(to, &(start..=end));
            read_until = start;
        }
        step.for_each_read(self.values, |value| self.read(value, read_until, live));
    }

    /// A routine that is done with one input in time for its first output, and for no other.
    fn factorization(&mut self, call: &RoutineCall, overwritable: usize, live: &mut Live) {
        self.tick();
        let whole = self.now..=self.now + 1;
        self.write(call.outputs[0], live);
        for &other in call.outputs[1..].iter().chain([&call.workspace]) {
            self.write(other, live);
            self.record(other, whole.clone());
        }
        for (position, &input) in call.inputs.iter().enumerate() {
            self.read(input, self.now + usize::from(position != overwritable), live);
        }
        self.extend(call.inputs[overwritable], &whole);
        self.liveness.overwrites.push((call.inputs[overwritable], call.outputs[0]));
    }

    /// A group interleaves its members, so one is done with an input early, or starts an output
    /// late, only if it keeps to rows.
    fn interleaved(&mut self, step: &Step, live: &mut Live) {
        match step {
            Step::Group(Group { level: Level::Bands(_), steps }) => {
                steps.iter().for_each(|inner| self.note_overwrites(inner));
            }
            _ => self.note_overwrites(step),
        }
        let whole = self.now - 2 * step.members().count()..=self.now - 1;
        for member in step.members().rev() {
            self.tick();
            match member {
                Step::Kernel(stage) => self.kernel(stage, &whole, live),
                Step::Routine(call) => self.product(call, &whole, live),
                _ => unreachable!("a group holds kernels and products"),
            }
        }
    }

    /// Reads an input of a group's member. The rows of a view are not those of its base.
    fn read_in_group(&mut self, input: ValueId, until: usize, whole: &Span, live: &mut Live) {
        self.extend(self.values.storage_of(input), whole);
        let is_view = self.values[input].view().is_some();
        self.read(input, if is_view { *whole.end() } else { until }, live);
    }

    fn product(&mut self, call: &RoutineCall, whole: &Span, live: &mut Live) {
        self.write(call.outputs[0], live);
        self.extend(call.outputs[0], whole);
        if !call.rows.is_some_and(|rows| rows.writes_own) {
            self.record(call.outputs[0], whole.clone());
        }
        for (input, by_rows) in call.reads() {
            let until = if by_rows { self.now + 1 } else { *whole.end() };
            self.read_in_group(input, until, whole, live);
        }
    }

    fn kernel(&mut self, stage: &Stage, whole: &Span, live: &mut Live) {
        for &output in &stage.outputs {
            self.extend(output, whole);
            if stage.updates_in_place {
                self.read(output, *whole.end(), live);
            } else {
                self.write(output, live);
            }
        }
        for (input, reading) in stage.inputs.iter().zip(&stage.kernel.readings) {
            let Some(input) = *input else { continue };
            let until = match reading {
                Reading::SameOffset => self.now,
                Reading::SameRow => self.now + 1,
                _ => *whole.end(),
            };
            self.read_in_group(input, until, whole, live);
        }
    }

    /// Memory that a tile has just read is in cache, and using it again keeps the arena small.
    fn note_overwrites(&mut self, step: &Step) {
        let mut candidates = Vec::new();
        for stage in step.kernels().filter(|stage| stage.kernel.rows.is_some()) {
            let inputs = stage.inputs.iter().zip(&stage.kernel.readings);
            let inputs = inputs.filter(|(_, reading)| **reading == Reading::SameOffset);
            candidates.extend(inputs.filter_map(|(input, _)| *input));
            let size = |id: ValueId| (self.values[id].elements, self.values[id].bytes());
            for &output in &stage.outputs {
                let fitting = candidates.iter().filter(|&&input| size(input) == size(output));
                self.liveness.overwrites.extend(fitting.map(|&input| (input, output)));
            }
        }
    }

    #[inline(never)]
    fn repeat(&mut self, repeated: &Loop, live: &mut Live) {
        self.loop_depth += 1;
        self.tick();
        let end = self.now + 1;
        let mut inside = Live::default();
        for &buffer in &repeated.carried_buffers {
            self.read(buffer, end, &mut inside);
        }
        repeated.carries.iter().for_each(|carry| self.read(carry.next, end, &mut inside));
        self.block(&repeated.body, &mut inside);

        // The loop leaves from here, with whatever of its state is read afterwards.
        self.tick();
        let state = repeated.carries.iter().map(|carry| carry.value);
        for value in state.chain(repeated.carried_buffers.iter().copied()) {
            self.read(value, self.now + 1, &mut inside);
            if let Some(value) = self.values.memory_of(value)
                && let Some(last_read) = live.remove(&value)
            {
                self.record(value, end..=last_read);
            }
        }
        self.read(repeated.predicate, self.now + 1, &mut inside);
        self.block(&repeated.condition, &mut inside);
        self.tick();
        repeated.carries.iter().for_each(|carry| self.write(carry.value, &mut inside));
        self.loop_depth -= 1;

        for &buffer in &repeated.carried_buffers {
            live.extend(inside.remove_entry(&buffer));
        }
        // What remains comes from outside, and the next iteration reads it again.
        inside.into_keys().for_each(|value| self.read(value, end, live));
        repeated.carries.iter().for_each(|carry| self.read(carry.initial, self.now + 1, live));
    }

    #[inline(never)]
    fn choose(&mut self, choice: &Conditional, live: &mut Live) {
        self.tick();
        choice.results.iter().for_each(|&result| self.write(result, live));
        let merge = self.now;
        let written: Live =
            choice.result_buffers.iter().filter_map(|buffer| live.remove_entry(buffer)).collect();
        written.iter().for_each(|(&buffer, &end)| self.record(buffer, merge..=end));

        let mut needed = Vec::new();
        for branch in choice.branches.iter().rev() {
            self.tick();
            let mut inside: Live = written.keys().map(|&buffer| (buffer, self.now + 1)).collect();
            branch.yields.iter().for_each(|&value| self.read(value, self.now + 1, &mut inside));
            self.block(&branch.steps, &mut inside);
            self.tick();
            self.close_all(&inside);
            needed.extend(inside.into_keys());
        }
        self.tick();
        for value in needed.into_iter().chain([choice.selector]) {
            self.read(value, self.now + 1, live);
        }
    }
}
