//! Decides where profiled code reads the clock, and describes its kernels.
//!
//! A reading takes longer than a small kernel does. So only a block with enough work is *clocked*:
//! its long steps and its loops get a span each, and its short steps share spans. Any other block
//! stays in the span around it, and only counts its runs.

use std::sync::Arc;

use rustc_hash::FxHashMap;

use super::table::load_pointer;
use crate::artifact::imports;
use crate::context::{KernelInfo, KernelMap};
use crate::hlo::{HloModule, Instruction, Origin, Work};
use crate::native::{Access, Emitter, Lane, Storage};
use crate::plan::{FunctionPlan, Group, Level, Stage, Step, ValueId};

/// The work that makes a reading of the clock small beside it. All times here are guesses.
const SPAN_NANOSECONDS: f64 = 300.0;
const CALL_NANOSECONDS: f64 = 3.0;
const SCALAR_WORK_PER_NANOSECOND: f64 = 4.0;
const VECTOR_WORK_PER_NANOSECOND: f64 = 16.0;
const COPIED_BYTES_PER_NANOSECOND: f64 = 32.0;

pub(super) struct Profiler<'p> {
    module: &'p HloModule,
    /// Of the function that is being emitted.
    plan: &'p FunctionPlan,
    pub(super) map: KernelMap,
    /// The span of the code being emitted.
    span: usize,
    inside: Option<Arc<Origin>>,
}

/// A block that is being emitted.
pub(super) struct Block {
    counter: usize,
    is_clocked: bool,
    /// The work that the open span can still take.
    room: f64,
}

/// Where the profiler was before a loop or a branch.
pub(super) struct Outside {
    span: usize,
    inside: Option<Arc<Origin>>,
}

/// Where the profiler was when it began a function.
pub(super) struct Caller<'p> {
    plan: &'p FunctionPlan,
    outside: Outside,
}

/// The work of one instruction within a step.
struct Part<'s> {
    /// A value that was made for the instruction.
    named_by: ValueId,
    inputs: Vec<Option<ValueId>>,
    outputs: &'s [ValueId],
}

impl<'s> Part<'s> {
    fn of_stage<K>(stage: &'s Stage<K>) -> Self {
        Self { named_by: stage.outputs[0], inputs: stage.inputs.clone(), outputs: &stage.outputs }
    }

    /// Those of a kernel, a routine or a group.
    fn all(step: &'s Step) -> impl Iterator<Item = Self> {
        step.members().filter_map(|member| match member {
            Step::Kernel(stage) => Some(Self::of_stage(stage)),
            Step::Routine(call) => {
                let inputs = call.inputs.iter().copied().map(Some).collect();
                Some(Self { named_by: call.workspace, inputs, outputs: &call.outputs })
            }
            _ => None,
        })
    }
}

impl<'p> Profiler<'p> {
    pub(super) fn new(module: &'p HloModule, plan: &'p FunctionPlan) -> Self {
        let map = KernelMap { spans: 1, ..KernelMap::default() };
        Self { module, plan, map, span: 0, inside: None }
    }

    pub(super) fn begin_block(&mut self, e: &mut Emitter, steps: &[Step]) -> Block {
        let counter = self.map.counters;
        self.map.counters += 1;
        let counters = load_pointer(e, 1, imports::COUNTERS_SLOT);
        let offset = [Some((counter * size_of::<u64>()) as i64)];
        let count = e.load(Storage::I64, counters, &offset, Access::Ordered);
        let one = e.int(Lane::I64, 1, 1);
        let count = e.add(count, one);
        e.store(Storage::I64, counters, &offset, count);
        let is_entry = counter == 0;
        Block { counter, is_clocked: is_entry || self.guess(steps) >= SPAN_NANOSECONDS, room: 0.0 }
    }

    /// Comes before the code of each step of `block`.
    pub(super) fn begin_step(&mut self, e: &mut Emitter, block: &mut Block, step: &Step) {
        let weight = match step {
            Step::Outlined(_) | Step::Call(_) => return block.room = 0.0,
            Step::Copy { from, to } if self.is_free_copy(*from, *to) => return,
            Step::Loop(_) => SPAN_NANOSECONDS,
            _ => self.guess(std::slice::from_ref(step)),
        };
        // Whatever is worth half a span gets a whole one, and so is measured rather than guessed.
        let taken = if weight >= SPAN_NANOSECONDS / 2.0 { f64::INFINITY } else { weight };
        if block.is_clocked && (taken > block.room || block.room == 0.0) {
            block.room = SPAN_NANOSECONDS;
            if block.counter > 0 || !self.map.kernels.is_empty() {
                self.map.spans += 1;
                self.enter(e, self.map.spans - 1);
            }
        }
        block.room = (block.room - taken).max(0.0);
        if let Some(kernel) = self.describe(step) {
            let (span, counter, inside) = (self.span, block.counter, self.inside.clone());
            self.map.kernels.push(KernelInfo { span, counter, inside, weight, ..kernel });
        }
    }

    /// Comes first in a function. A callee has spans of its own, whoever calls it.
    pub(super) fn begin_function(&mut self, e: &mut Emitter, plan: &'p FunctionPlan) -> Caller<'p> {
        let caller = Caller { plan: self.plan, outside: self.descend(None) };
        self.plan = plan;
        if !std::ptr::eq(caller.plan, plan) {
            self.map.spans += 1;
            self.enter(e, self.map.spans - 1);
        }
        caller
    }

    pub(super) fn end_function(&mut self, Caller { plan, outside }: Caller<'p>) {
        (self.plan, self.span, self.inside) = (plan, outside.span, outside.inside);
    }

    /// Comes after a call, and returns to the caller's span.
    pub(super) fn resume(&mut self, e: &mut Emitter) {
        self.enter(e, self.span);
    }

    /// Comes before a branch, or before a loop with the value `carried`.
    pub(super) fn descend(&mut self, carried: Option<ValueId>) -> Outside {
        let outside = Outside { span: self.span, inside: self.inside.clone() };
        if let Some(carried) = carried {
            self.inside = Some(self.instruction(carried).origin.clone());
        }
        outside
    }

    /// Comes at the end of that branch, or after that loop.
    pub(super) fn ascend(&mut self, e: &mut Emitter, outside: Outside) {
        self.inside = outside.inside;
        if self.span != outside.span {
            self.enter(e, outside.span);
        }
    }

    fn enter(&mut self, e: &mut Emitter, span: usize) {
        self.span = span;
        let span = e.int(Lane::I64, 1, span as i64);
        e.call_rarely(imports::ENTER_SPAN, &[e.parameter(1), span]);
    }

    fn is_free_copy(&self, from: ValueId, to: ValueId) -> bool {
        let value = &self.plan.values[to];
        value.is_in_registers()
            || value.bytes() == 0
            || self.plan.shares_memory(from, to)
            || self.plan.is_swap(from, to)
    }

    /// The nanoseconds of some steps, without the loops and branches among them.
    fn guess(&self, steps: &[Step]) -> f64 {
        let each = steps.iter().map(|step| match step {
            Step::Scalar(stage) => {
                let (arithmetic, accesses) = stage.kernel.cost();
                arithmetic.max(accesses / 4).max(1) as f64 / SCALAR_WORK_PER_NANOSECOND
            }
            // Its work is unknown, and it may wait for the host or for other devices.
            Step::Routine(_) | Step::Group(Group { level: Level::Bands(_), .. }) => {
                SPAN_NANOSECONDS
            }
            Step::Kernel(_) | Step::Group(_) => {
                let work: f64 = step.kernels().map(|stage| stage.kernel.work as f64).sum();
                CALL_NANOSECONDS + work / VECTOR_WORK_PER_NANOSECOND
            }
            Step::Copy { from, to } if self.is_free_copy(*from, *to) => 0.0,
            Step::Copy { to, .. } => {
                self.plan.values[*to].bytes() as f64 / COPIED_BYTES_PER_NANOSECOND
            }
            Step::Outlined(steps) => self.guess(steps),
            Step::Draft(_) | Step::Call(_) | Step::Loop(_) | Step::Conditional(_) => 0.0,
        });
        each.sum()
    }

    fn instruction(&self, value: ValueId) -> &'p Instruction {
        self.plan.values[value].instruction(self.module)
    }

    fn work(&self, value: ValueId) -> Work<'p> {
        let (computation, _) = self.plan.values[value].source;
        Work::of(self.module, &self.module[computation], self.instruction(value))
    }

    fn describe(&self, step: &Step) -> Option<KernelInfo> {
        Some(match step {
            Step::Scalar(stage) => self.describe_parts("scalar", [Part::of_stage(stage)]),
            Step::Group(Group { level: Level::Bands(_), .. }) => {
                self.describe_parts("band", Part::all(step))
            }
            Step::Kernel(_) | Step::Group(_) => self.describe_parts("kernel", Part::all(step)),
            Step::Routine(call) if call.is_packing => {
                let bytes = 2.0 * self.plan.values[call.outputs[0]].bytes() as f64;
                KernelInfo::new("packing", vec![(self.instruction(call.workspace), 0.0)], bytes)
            }
            Step::Routine(call) => {
                let outputs = &call.outputs;
                let addition =
                    call.adds().then(|| Part { named_by: outputs[0], inputs: Vec::new(), outputs });
                let kind = self.instruction(call.workspace).op.opcode();
                self.describe_parts(kind, Part::all(step).chain(addition))
            }
            Step::Copy { to, .. } => {
                let bytes = 2.0 * self.plan.values[*to].bytes() as f64;
                KernelInfo::new("copy", vec![(self.instruction(*to), 0.0)], bytes)
            }
            _ => return None,
        })
    }

    /// An array counts once however many stages touch it, and not at all unless it is in memory.
    fn describe_parts<'s>(
        &self,
        kind: &'static str,
        parts: impl IntoIterator<Item = Part<'s>>,
    ) -> KernelInfo {
        let mut operations = Vec::new();
        let mut traffic = FxHashMap::<ValueId, f64>::default();
        for Part { named_by, inputs, outputs } in parts {
            let work = self.work(named_by);
            let read = inputs.into_iter().zip(work.bytes_read);
            let share = work.bytes_written / outputs.len() as f64;
            let written = outputs.iter().map(|&output| (output, share));
            for (id, bytes) in read.filter_map(|(id, bytes)| Some((id?, bytes))).chain(written) {
                if self.plan.values[id].place.is_buffer() {
                    let most = traffic.entry(id).or_default();
                    *most = most.max(bytes);
                }
            }
            operations.extend(work.operations);
        }
        KernelInfo::new(kind, operations, traffic.values().fold(0.0, |sum, bytes| sum + bytes))
    }
}
