//! A planned function: steps on values, in the order in which they run.

use std::ops::RangeInclusive;

use hlojit_runtime::ContractionRows;

use super::CalleeId;
use super::kernel::{DraftId, Kernel, Nest};
use super::routines::RoutineId;
use super::values::{ValueId, Values};
use crate::passes::Limit;

#[derive(Debug)]
pub(crate) enum Step {
    /// A nest that is unrolled into the surrounding function.
    Scalar(Box<Stage<Nest>>),
    /// A kernel whose loops grouping has yet to choose. No finished plan has one.
    Draft(Box<Stage<DraftId>>),
    Kernel(Box<Stage>),
    Routine(RoutineCall),
    Group(Group),
    Call(Call),
    /// Does nothing where both values were given the same place, and may be a swap of their memory.
    Copy {
        from: ValueId,
        to: ValueId,
    },
    Loop(Box<Loop>),
    Conditional(Conditional),
    /// Steps in a function of their own, which keeps functions short and compile time linear.
    Outlined(Vec<Step>),
}

/// A kernel with the values that it works on.
#[derive(Debug)]
pub(crate) struct Stage<K = Kernel> {
    pub(crate) kernel: K,
    /// `None` for an input that the kernel never loads.
    pub(crate) inputs: Vec<Option<ValueId>>,
    pub(crate) outputs: Vec<ValueId>,
    /// Whether the outputs keep the elements that the kernel does not store.
    pub(crate) updates_in_place: bool,
}

impl<K> Stage<K> {
    pub(super) fn reads(&self) -> impl Iterator<Item = ValueId> {
        let updated = if self.updates_in_place { &self.outputs[..] } else { &[] };
        self.inputs.iter().flatten().chain(updated).copied()
    }

    /// The same values with another kernel, which leaves this stage empty.
    pub(super) fn take_with<T>(&mut self, kernel: T) -> Box<Stage<T>> {
        let (inputs, outputs) =
            (std::mem::take(&mut self.inputs), std::mem::take(&mut self.outputs));
        Box::new(Stage { kernel, inputs, outputs, updates_in_place: self.updates_in_place })
    }
}

/// Two or more steps that share their outer loop. See [`super::group`].
#[derive(Debug)]
pub(crate) struct Group {
    pub(crate) level: Level,
    pub(crate) steps: Vec<Step>,
}

/// How much of its arrays one step of a group covers, before the next step starts.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Level {
    /// All, with no loop left. The steps are kernels.
    Unrolled,
    /// A tile of rows. The steps are kernels with equally many rows.
    Tiles,
    /// A band of rows. The steps are products, kernels and groups of tiles.
    Bands(Bands),
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Bands {
    /// The number of equal shares into which the rows of every step divide.
    pub(crate) units: usize,
    /// The shares in one band, which are a power of two.
    pub(crate) band_units: usize,
    /// The size of the thread's block.
    pub(crate) block_bytes: usize,
}

#[derive(Debug)]
pub(crate) struct RoutineCall {
    pub(crate) routine: RoutineId,
    pub(crate) inputs: Vec<ValueId>,
    pub(crate) outputs: Vec<ValueId>,
    /// Its source is the routine's instruction.
    pub(crate) workspace: ValueId,
    /// If it is a product that can be computed a few rows at a time.
    pub(crate) rows: Option<ContractionRows>,
    /// The input, if any, that may be one buffer with the first output.
    pub(crate) overwritable: Option<usize>,
    /// Whether it only packs an operand for a later call.
    pub(crate) is_packing: bool,
}

impl RoutineCall {
    /// Whether it is a product that is [added](super::additions) to its output.
    pub(crate) fn adds(&self) -> bool {
        self.inputs.last().is_some_and(|input| self.outputs.contains(input))
    }

    /// The inputs, each with whether a row of the result needs only the same row of it.
    pub(super) fn reads(&self) -> impl Iterator<Item = (ValueId, bool)> {
        let by_rows = self.rows.into_iter().flat_map(|rows| rows.reads_own);
        self.inputs.iter().copied().zip(by_rows.chain(std::iter::repeat(false)))
    }
}

#[derive(Debug)]
pub(crate) struct Call {
    pub(crate) callee: CalleeId,
    /// An argument that the callee updates in place is one of the outputs.
    pub(crate) inputs: Vec<ValueId>,
    pub(crate) outputs: Vec<ValueId>,
    /// Holds the callee's table.
    pub(crate) table: ValueId,
    /// The callee's arena, unless it shares the caller's.
    pub(crate) arena: Option<ValueId>,
}

/// A value in registers that a loop carries.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Carry {
    pub(crate) value: ValueId,
    pub(crate) initial: ValueId,
    pub(crate) next: ValueId,
    /// Set if it is a counter that the condition limits.
    pub(crate) limit: Option<Limit>,
}

/// State in memory is carried by copies before the loop and at the end of its body.
#[derive(Debug)]
pub(crate) struct Loop {
    pub(crate) carries: Vec<Carry>,
    pub(crate) carried_buffers: Vec<ValueId>,
    pub(crate) condition: Vec<Step>,
    pub(crate) predicate: ValueId,
    pub(crate) body: Vec<Step>,
    pub(crate) counter: Option<Counter>,
    /// Whether it is all of a wide function, with its kernels inside.
    pub(crate) is_wide: bool,
    /// The values before this one do not change in the loop.
    pub(super) first_value: ValueId,
}

/// A carried scalar that alone decides when its loop ends. There is at least one trip.
#[derive(Debug)]
pub(crate) struct Counter {
    pub(crate) value: ValueId,
    /// What it is in the body.
    pub(crate) range: RangeInclusive<i32>,
    pub(crate) trips: usize,
}

impl Loop {
    /// The values that change from one iteration to the next.
    pub(crate) fn state(&self) -> impl Iterator<Item = ValueId> {
        self.carries.iter().map(|carry| carry.value).chain(self.carried_buffers.iter().copied())
    }
}

#[derive(Debug)]
pub(crate) struct Branch {
    pub(crate) steps: Vec<Step>,
    /// A value for each of the conditional's results in registers. Copies give it the others.
    pub(crate) yields: Vec<ValueId>,
}

#[derive(Debug)]
pub(crate) struct Conditional {
    pub(crate) selector: ValueId,
    pub(crate) branches: Vec<Branch>,
    pub(crate) results: Vec<ValueId>,
    pub(crate) result_buffers: Vec<ValueId>,
}

impl Step {
    /// The number of rows, for a step that can be run on some of them.
    pub(crate) fn rows(&self) -> Option<usize> {
        match self {
            Self::Kernel(stage) => stage.kernel.rows,
            Self::Group(Group { level: Level::Tiles, steps }) => steps[0].rows(),
            Self::Routine(call) => call.rows.map(|rows| rows.count),
            _ => None,
        }
    }

    /// Whether it is the function of a wide loop.
    pub(crate) fn is_wide_loop(&self) -> bool {
        matches!(self, Self::Outlined(steps) if matches!(&steps[..], [Self::Loop(repeated)] if repeated.is_wide))
    }

    /// The step itself, or the kernels and products of a group, in order.
    pub(crate) fn members(&self) -> impl DoubleEndedIterator<Item = &Step> + Clone {
        fn inside(step: &Step) -> &[Step] {
            match step {
                Step::Group(group) => &group.steps,
                _ => std::slice::from_ref(step),
            }
        }
        // Only bands hold further groups.
        inside(self).iter().flat_map(inside)
    }

    /// The kernels among its [members](Self::members).
    pub(crate) fn kernels(&self) -> impl Iterator<Item = &Stage> + Clone {
        self.members().filter_map(|step| match step {
            Self::Kernel(stage) => Some(&**stage),
            _ => None,
        })
    }

    /// The lists of steps directly inside this one. A group counts as one step, and has none.
    pub(crate) fn blocks(&self) -> Vec<&[Step]> {
        match self {
            Self::Loop(repeated) => vec![&repeated.condition, &repeated.body],
            Self::Conditional(choice) => choice.branches.iter().map(|b| &b.steps[..]).collect(),
            Self::Outlined(steps) => vec![steps],
            _ => Vec::new(),
        }
    }

    pub(super) fn blocks_mut(&mut self) -> Vec<&mut Vec<Step>> {
        match self {
            Self::Loop(repeated) => vec![&mut repeated.condition, &mut repeated.body],
            Self::Conditional(choice) => choice.branches.iter_mut().map(|b| &mut b.steps).collect(),
            Self::Outlined(steps) => vec![steps],
            _ => Vec::new(),
        }
    }

    /// Visits the values that the step names as inputs, but not those of the blocks inside it.
    pub(super) fn for_each_input(&self, mut visit: impl FnMut(ValueId)) {
        for step in self.members() {
            match step {
                Self::Scalar(stage) => stage.reads().for_each(&mut visit),
                Self::Draft(stage) => stage.reads().for_each(&mut visit),
                Self::Kernel(stage) => stage.reads().for_each(&mut visit),
                Self::Routine(RoutineCall { inputs, .. }) | Self::Call(Call { inputs, .. }) => {
                    inputs.iter().copied().for_each(&mut visit);
                }
                Self::Copy { from, .. } => visit(*from),
                Self::Loop(repeated) => {
                    visit(repeated.predicate);
                    for carry in &repeated.carries {
                        visit(carry.initial);
                        visit(carry.next);
                    }
                }
                Self::Conditional(choice) => {
                    visit(choice.selector);
                    for branch in &choice.branches {
                        branch.yields.iter().copied().for_each(&mut visit);
                    }
                }
                Self::Outlined(_) | Self::Group(_) => {}
            }
        }
    }

    /// Visits the values that the step names as outputs, but not those of the blocks inside it.
    pub(super) fn for_each_output(&self, mut visit: impl FnMut(ValueId)) {
        for step in self.members() {
            match step {
                Self::Scalar(stage) => stage.outputs.iter().copied().for_each(&mut visit),
                Self::Draft(stage) => stage.outputs.iter().copied().for_each(&mut visit),
                Self::Kernel(stage) => stage.outputs.iter().copied().for_each(&mut visit),
                Self::Routine(call) => {
                    call.outputs.iter().chain([&call.workspace]).copied().for_each(&mut visit);
                }
                Self::Call(Call { outputs, table, arena, .. }) => {
                    outputs.iter().chain([table]).chain(arena).copied().for_each(&mut visit);
                }
                Self::Copy { to, .. } => visit(*to),
                Self::Loop(repeated) => {
                    repeated.carries.iter().for_each(|carry| visit(carry.value))
                }
                Self::Conditional(choice) => choice.results.iter().copied().for_each(&mut visit),
                Self::Outlined(_) | Self::Group(_) => {}
            }
        }
    }

    /// Visits what the step needs the contents of. A view stands for its parts, and to write one
    /// is to keep the rest of its base.
    pub(super) fn for_each_read(&self, values: &Values, mut visit: impl FnMut(ValueId)) {
        self.for_each_input(|id| values.for_each_part(id, &mut visit));
        if let Self::Routine(call) = self {
            for &id in call.outputs.iter().filter(|&&id| values[id].view().is_some()) {
                values.for_each_part(id, &mut visit);
            }
        }
    }
}

/// Visits each step, and then those in the blocks inside it.
pub(super) fn for_each_step<'s>(steps: &'s [Step], visit: &mut impl FnMut(&'s Step)) {
    for step in steps {
        visit(step);
        step.blocks().into_iter().for_each(|block| for_each_step(block, visit));
    }
}
