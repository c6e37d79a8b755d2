//! A planned program: steps on values, in the order in which they run.

use std::ops::Index;

use hlojit_runtime::ContractionRows;

use super::kernel::{Kernel, Nest};
use crate::hlo::{ComputationId, HloModule, Instruction, InstructionId};
use crate::literal::ArrayLiteral;
use crate::shape::ElementType;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub(crate) struct ValueId(pub(super) u32);

impl ValueId {
    pub(crate) fn index(self) -> usize {
        self.0 as usize
    }
}

/// Where a value's elements are.
#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Place {
    /// Scalars in the function that defines the value. If other code needs them too, each
    /// definition also stores them in `home`. What a chain defines is only in its home.
    Registers {
        home: Option<ValueId>,
    },
    Constant(ArrayLiteral),
    /// A buffer of the entry's table that nothing writes.
    Argument(usize),
    /// A buffer of the entry's table that holds a result in the end.
    Result(usize),
    /// An offset into the arena.
    Arena(usize),
    /// A buffer that trades its memory with others. This entry of the table of swaps has its address.
    Swapped(usize),
    /// One tile of rows at a time, on the stack of a pipeline. In a chain, its registers.
    Tile,
    /// One band of rows at a time, at this offset into a block of the thread.
    Band(usize),
    /// Memory that buffer assignment has yet to choose. It stays so if the value is never written.
    Unassigned,
}

/// An instruction of the optimized module.
pub(crate) type Source = (ComputationId, InstructionId);

/// One dense array. Reshapes, bitcasts and tuples only give values other names.
#[derive(Clone, Debug)]
pub(crate) struct Value {
    pub(crate) ty: ElementType,
    pub(crate) elements: usize,
    pub(crate) place: Place,
    /// The instruction that it was made for.
    pub(crate) source: Source,
}

impl Value {
    pub(crate) fn bytes(&self) -> usize {
        self.elements * self.ty.byte_size()
    }

    pub(crate) fn instruction<'m>(&self, module: &'m HloModule) -> &'m Instruction {
        &module[self.source.0][self.source.1]
    }

    pub(crate) fn is_in_registers(&self) -> bool {
        matches!(self.place, Place::Registers { .. })
    }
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

/// Kernels in one function. With rows, all run on one tile of rows before any starts the next, so
/// that what they hand on stays in cache.
#[derive(Debug)]
pub(crate) struct Pipeline {
    pub(crate) rows: Option<usize>,
    /// Whether tiles may run on several threads.
    pub(crate) has_independent_rows: bool,
    pub(crate) stages: Vec<Stage>,
}

impl Pipeline {
    /// Whether its stages are so small that they hand on whole arrays in registers.
    pub(crate) fn is_chain(&self) -> bool {
        self.rows.is_none() && self.stages.len() > 1
    }
}

/// A value in registers that a loop carries.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Carry {
    pub(crate) value: ValueId,
    pub(crate) initial: ValueId,
    pub(crate) next: ValueId,
}

/// State in memory is carried by copies before the loop and at the end of its body.
#[derive(Debug)]
pub(crate) struct Loop {
    pub(crate) carries: Vec<Carry>,
    pub(crate) carried_buffers: Vec<ValueId>,
    pub(crate) condition: Vec<Step>,
    pub(crate) predicate: ValueId,
    pub(crate) body: Vec<Step>,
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

#[derive(Debug)]
pub(crate) struct RoutineCall {
    /// The number that the lowering gave the routine.
    pub(crate) routine: usize,
    pub(crate) inputs: Vec<ValueId>,
    pub(crate) outputs: Vec<ValueId>,
    pub(crate) workspace: ValueId,
    /// If it is a product that can be computed a few rows at a time.
    pub(crate) rows: Option<ContractionRows>,
    /// Whether it only packs an operand for a later call.
    pub(crate) is_packing: bool,
}

impl RoutineCall {
    /// The inputs, each with whether a row of the result needs only the same row of it.
    pub(super) fn reads(&self) -> impl Iterator<Item = (ValueId, bool)> {
        let by_rows = self.rows.into_iter().flat_map(|rows| rows.reads_own);
        self.inputs.iter().copied().zip(by_rows.chain(std::iter::repeat(false)))
    }
}

/// Products and pipelines that one thread runs in turn on the same few rows.
#[derive(Debug)]
pub(crate) struct Band {
    /// The number of equal shares into which the rows of every step divide.
    pub(crate) units: usize,
    /// The shares in one band, which are a power of two.
    pub(crate) band_units: usize,
    pub(crate) steps: Vec<Step>,
}

#[derive(Debug)]
pub(crate) enum Step {
    /// A nest that is unrolled into the surrounding function.
    Scalar(Box<Stage<Nest>>),
    Pipeline(Pipeline),
    Routine(RoutineCall),
    Band(Band),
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

impl Step {
    /// The number of rows, for a step that can be run on some of them.
    pub(crate) fn rows(&self) -> Option<usize> {
        match self {
            Self::Pipeline(pipeline) => pipeline.rows,
            Self::Routine(call) => call.rows.map(|rows| rows.count),
            _ => None,
        }
    }

    /// Whether the step overwrites nothing and has no effect, so that it may run sooner.
    pub(super) fn only_defines_values(&self) -> bool {
        match self {
            Self::Scalar(stage) => !stage.updates_in_place,
            Self::Pipeline(pipeline) => pipeline.stages.iter().all(|stage| !stage.updates_in_place),
            Self::Routine(call) => call.rows.is_some(),
            _ => false,
        }
    }

    /// The lists of steps directly inside this one.
    pub(crate) fn blocks(&self) -> Vec<&[Step]> {
        match self {
            Self::Loop(repeated) => vec![&repeated.condition, &repeated.body],
            Self::Conditional(choice) => choice.branches.iter().map(|b| &b.steps[..]).collect(),
            Self::Outlined(steps) | Self::Band(Band { steps, .. }) => vec![steps],
            _ => Vec::new(),
        }
    }

    pub(super) fn blocks_mut(&mut self) -> Vec<&mut Vec<Step>> {
        match self {
            Self::Loop(repeated) => vec![&mut repeated.condition, &mut repeated.body],
            Self::Conditional(choice) => choice.branches.iter_mut().map(|b| &mut b.steps).collect(),
            Self::Outlined(steps) | Self::Band(Band { steps, .. }) => vec![steps],
            _ => Vec::new(),
        }
    }

    /// Visits what the step itself reads, but not what the steps inside it read.
    pub(super) fn for_each_read(&self, mut visit: impl FnMut(ValueId)) {
        match self {
            Self::Scalar(stage) => stage.reads().for_each(visit),
            Self::Pipeline(pipeline) => {
                pipeline.stages.iter().flat_map(Stage::reads).for_each(visit)
            }
            Self::Routine(call) => call.inputs.iter().copied().for_each(visit),
            Self::Copy { from, .. } => visit(*from),
            Self::Loop(repeated) => {
                visit(repeated.predicate);
                repeated
                    .carries
                    .iter()
                    .flat_map(|carry| [carry.initial, carry.next])
                    .for_each(visit);
            }
            Self::Conditional(choice) => {
                visit(choice.selector);
                choice.branches.iter().flat_map(|branch| &branch.yields).copied().for_each(visit);
            }
            Self::Outlined(_) | Self::Band(_) => {}
        }
    }

    /// Visits what the step itself writes, but not what the steps inside it write.
    pub(super) fn for_each_write(&self, mut visit: impl FnMut(ValueId)) {
        match self {
            Self::Scalar(stage) => stage.outputs.iter().copied().for_each(visit),
            Self::Pipeline(pipeline) => {
                pipeline.stages.iter().flat_map(|stage| &stage.outputs).copied().for_each(visit);
            }
            Self::Routine(call) => {
                call.outputs.iter().chain([&call.workspace]).copied().for_each(visit)
            }
            Self::Copy { to, .. } => visit(*to),
            Self::Loop(repeated) => {
                repeated.carries.iter().map(|carry| carry.value).for_each(visit)
            }
            Self::Conditional(choice) => choice.results.iter().copied().for_each(visit),
            Self::Outlined(_) | Self::Band(_) => {}
        }
    }
}

impl<K> Stage<K> {
    pub(super) fn reads(&self) -> impl Iterator<Item = ValueId> {
        let updated = if self.updates_in_place { &self.outputs[..] } else { &[] };
        self.inputs.iter().flatten().chain(updated).copied()
    }
}

/// Visits each step, and then those inside it.
pub(super) fn for_each_step<'s>(steps: &'s [Step], visit: &mut impl FnMut(&'s Step)) {
    for step in steps {
        visit(step);
        step.blocks().into_iter().for_each(|block| for_each_step(block, visit));
    }
}

/// For each value, how many times steps name it, or the registers whose home it is, as an input.
pub(super) fn read_counts(steps: &[Step], values: &Values) -> Vec<usize> {
    let mut reads = vec![0; values.len()];
    for_each_step(steps, &mut |step| {
        step.for_each_read(|value| reads[values.memory_of(value).unwrap_or(value).index()] += 1);
    });
    reads
}

/// The values, and the source of those that are added next.
#[derive(Debug)]
pub(crate) struct Values(pub(super) Vec<Value>, pub(super) Source);

impl Values {
    pub(crate) fn len(&self) -> usize {
        self.0.len()
    }

    pub(super) fn add(&mut self, ty: ElementType, elements: usize, place: Place) -> ValueId {
        self.0.push(Value { ty, elements, place, source: self.1 });
        ValueId(self.0.len() as u32 - 1)
    }

    /// A new value of the same type and size.
    pub(super) fn add_like(&mut self, model: ValueId, place: Place) -> ValueId {
        self.add(self[model].ty, self[model].elements, place)
    }

    /// The value itself, or the one that holds its registers in memory.
    pub(super) fn in_memory(&mut self, id: ValueId) -> ValueId {
        if self[id].place == (Place::Registers { home: None }) {
            let home = self.add_like(id, Place::Unassigned);
            self.0[home.index()].source = self[id].source;
            self.0[id.index()].place = Place::Registers { home: Some(home) };
        }
        self.memory_of(id).unwrap_or(id)
    }

    /// `None` for a value that is only in registers.
    pub(crate) fn memory_of(&self, id: ValueId) -> Option<ValueId> {
        match self[id].place {
            Place::Registers { home } => home,
            _ => Some(id),
        }
    }
}

impl Index<ValueId> for Values {
    type Output = Value;

    fn index(&self, id: ValueId) -> &Value {
        &self.0[id.index()]
    }
}
