//! Instructions, and the computations that hold them.

use std::ops::{Index, IndexMut};
use std::sync::Arc;

use smallvec::SmallVec;

use super::Op;
use crate::literal::ArrayLiteral;
use crate::shape::{ArrayShape, Shape};

/// An instruction's position in its computation.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub(crate) struct InstructionId(u32);

impl InstructionId {
    pub(crate) fn new(index: usize) -> Self {
        Self(index as u32)
    }

    pub(crate) fn index(self) -> usize {
        self.0 as usize
    }
}

pub(crate) type Operands = SmallVec<[InstructionId; 4]>;

/// Where an instruction comes from. One that a pass makes shares the origin of the one it replaces.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Origin {
    /// The name in the user's module. The printer makes names unique.
    pub(crate) name: Box<str>,
    pub(crate) metadata: Option<Box<Metadata>>,
}

impl Origin {
    pub(crate) fn named(name: &str) -> Arc<Self> {
        Arc::new(Self { name: name.into(), metadata: None })
    }

    pub(crate) fn has_source_line(&self) -> bool {
        self.metadata.as_ref().is_some_and(|metadata| metadata.source_file.is_some())
    }

    /// This origin, with the source line of the `site` that it was called from if it has none itself.
    pub(crate) fn called_from(self: Arc<Self>, site: Option<&Self>) -> Arc<Self> {
        let site = site.filter(|site| site.has_source_line() && !self.has_source_line());
        let Some(site) = site.and_then(|site| site.metadata.as_deref()) else { return self };
        let mut origin = Arc::unwrap_or_clone(self);
        let own = origin.metadata.get_or_insert_default();
        (own.source_file, own.source_line) = (site.source_file.clone(), site.source_line);
        Arc::new(origin)
    }
}

/// What the framework recorded about an instruction. Readers resolve stack frames into a file and line.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Metadata {
    pub(crate) op_type: String,
    pub(crate) op_name: String,
    pub(crate) source_file: Option<Arc<str>>,
    pub(crate) source_line: u32,
}

#[derive(Clone, Debug)]
pub(crate) struct Instruction {
    pub(crate) op: Op,
    pub(crate) operands: Operands,
    pub(crate) shape: Shape,
    pub(crate) origin: Arc<Origin>,
}

impl Instruction {
    pub(crate) fn name(&self) -> &str {
        &self.origin.name
    }

    /// The result's shape, where the verifier has shown it to be an array.
    #[track_caller]
    pub(crate) fn array(&self) -> &ArrayShape {
        self.shape.expect_array()
    }

    pub(crate) fn as_constant(&self) -> Option<&ArrayLiteral> {
        match &self.op {
            Op::Constant(literal) => literal.as_array(),
            _ => None,
        }
    }
}

/// A function. An instruction comes after its operands, and side effects happen in list order, which
/// therefore also stands for XLA's control dependencies and schedules.
#[derive(Clone, Debug)]
pub(crate) struct Computation {
    pub(crate) name: Arc<str>,
    pub(crate) instructions: Vec<Instruction>,
    /// By parameter number.
    pub(crate) parameters: Vec<InstructionId>,
    pub(crate) root: InstructionId,
}

impl Computation {
    /// Finds the parameters among `instructions`. The verifier checks their numbers.
    pub(crate) fn new(name: Arc<str>, instructions: Vec<Instruction>, root: InstructionId) -> Self {
        let numbered = |(index, instruction): (usize, &Instruction)| match instruction.op {
            Op::Parameter(number) => Some((number, InstructionId::new(index))),
            _ => None,
        };
        let mut parameters: Vec<_> = instructions.iter().enumerate().filter_map(numbered).collect();
        parameters.sort_unstable();
        let parameters = parameters.into_iter().map(|(_, id)| id).collect();
        Self { name, instructions, parameters, root }
    }

    pub(crate) fn len(&self) -> usize {
        self.instructions.len()
    }

    pub(crate) fn iter(&self) -> impl DoubleEndedIterator<Item = (InstructionId, &Instruction)> {
        self.instructions.iter().enumerate().map(|(index, item)| (InstructionId::new(index), item))
    }

    pub(crate) fn result_shape(&self) -> &Shape {
        &self[self.root].shape
    }

    pub(crate) fn parameter_shapes(&self) -> impl ExactSizeIterator<Item = &Shape> {
        self.parameters.iter().map(|&id| &self[id].shape)
    }

    /// How often each instruction is an operand. Being the root counts as a use.
    pub(crate) fn use_counts(&self) -> Vec<u32> {
        let mut counts = vec![0; self.len()];
        counts[self.root.index()] = 1;
        for operand in self.instructions.iter().flat_map(|instruction| &instruction.operands) {
            counts[operand.index()] += 1;
        }
        counts
    }
}

impl Index<InstructionId> for Computation {
    type Output = Instruction;

    fn index(&self, id: InstructionId) -> &Instruction {
        &self.instructions[id.index()]
    }
}

impl IndexMut<InstructionId> for Computation {
    fn index_mut(&mut self, id: InstructionId) -> &mut Instruction {
        &mut self.instructions[id.index()]
    }
}
