//! Rebuilds computations in order, replacing the instructions that a rule chooses.

use std::mem;
use std::ops::Index;
use std::sync::Arc;

use crate::error::Result;
use crate::hlo::{
    Computation, ComputationId, HloModule, Instruction, InstructionId, Op, Operands, Origin,
};
use crate::shape::{Dims, ElementType, Shape};

/// Offers `rule` every instruction of each computation in which some instruction is a `trigger`,
/// callees first, and says whether it replaced any.
///
/// The instruction's operands already name instructions of the rewriter. The rule returns the
/// replacement, or `None` to keep it. What a rule adds is not offered to it again.
pub(super) fn rewrite(
    module: &mut HloModule,
    trigger: impl Fn(&Instruction) -> bool,
    mut rule: impl FnMut(&mut Rewriter<'_>, &Instruction) -> Result<Option<InstructionId>>,
) -> Result<bool> {
    let triggered: Vec<bool> = (module.computations.iter())
        .map(|computation| computation.instructions.iter().any(&trigger))
        .collect();
    if !triggered.contains(&true) {
        return Ok(false);
    }
    let mut changed = false;
    for id in module.post_order().into_iter().filter(|id| triggered[id.index()]) {
        changed |= rewrite_computation(module, id, &mut rule)?;
    }
    Ok(changed)
}

/// [`rewrite`] for one computation. After an error, the module is unusable.
pub(super) fn rewrite_computation(
    module: &mut HloModule,
    id: ComputationId,
    mut rule: impl FnMut(&mut Rewriter<'_>, &Instruction) -> Result<Option<InstructionId>>,
) -> Result<bool> {
    let old = mem::take(&mut module[id].instructions);
    let old_root = module[id].root;
    let mut rewriter = Rewriter::new(module, old[old_root.index()].origin.clone());
    rewriter.instructions.reserve(old.len());
    let mut new_ids: Vec<InstructionId> = Vec::with_capacity(old.len());
    let mut changed = false;
    for mut instruction in old {
        instruction.operands.iter_mut().for_each(|operand| *operand = new_ids[operand.index()]);
        rewriter.origin = instruction.origin.clone();
        let replacement = rule(&mut rewriter, &instruction)?;
        changed |= replacement.is_some();
        new_ids.push(replacement.unwrap_or_else(|| rewriter.push(instruction)));
    }
    let instructions = rewriter.instructions;
    module[id] = Computation::new(module[id].name.clone(), instructions, new_ids[old_root.index()]);
    Ok(changed)
}

/// A computation under construction. Indexing gives its instructions.
pub(super) struct Rewriter<'m> {
    /// The computation that is being rewritten is empty in here.
    pub(super) module: &'m mut HloModule,
    instructions: Vec<Instruction>,
    /// Given to new instructions.
    origin: Arc<Origin>,
}

impl<'m> Rewriter<'m> {
    pub(super) fn new(module: &'m mut HloModule, origin: Arc<Origin>) -> Self {
        Self { module, instructions: Vec::new(), origin }
    }

    fn push(&mut self, instruction: Instruction) -> InstructionId {
        self.instructions.push(instruction);
        InstructionId::new(self.instructions.len() - 1)
    }

    /// Adds any instruction. The other constructors infer the shape.
    pub(super) fn add(
        &mut self,
        op: Op,
        operands: &[InstructionId],
        shape: impl Into<Shape>,
    ) -> InstructionId {
        let (operands, origin) = (Operands::from_slice(operands), self.origin.clone());
        self.push(Instruction { op, operands, shape: shape.into(), origin })
    }

    /// Adds a computation to the module. `body` is given the parameters, and returns the root.
    pub(super) fn computation(
        &mut self,
        name: &str,
        parameters: &[Shape],
        body: impl FnOnce(&mut Rewriter<'_>, &[InstructionId]) -> InstructionId,
    ) -> ComputationId {
        let mut inner = Rewriter::new(self.module, self.origin.clone());
        let parameters: Operands = (parameters.iter().enumerate())
            .map(|(number, shape)| inner.add(Op::Parameter(number), &[], shape.clone()))
            .collect();
        let root = body(&mut inner, &parameters);
        let computation = Computation::new(name.into(), inner.instructions, root);
        self.module.add_computation(computation)
    }

    /// Copies the instructions of `callee` here, and returns its result.
    pub(super) fn inline(
        &mut self,
        callee: ComputationId,
        arguments: &[InstructionId],
    ) -> InstructionId {
        let mut new_ids: Vec<InstructionId> = Vec::with_capacity(self.module[callee].len());
        for index in 0..self.module[callee].len() {
            let instruction = &self.module[callee].instructions[index];
            new_ids.push(if let Op::Parameter(number) = instruction.op {
                arguments[number]
            } else {
                let mut copy = instruction.clone();
                copy.operands.iter_mut().for_each(|operand| *operand = new_ids[operand.index()]);
                self.push(copy)
            });
        }
        new_ids[self.module[callee].root.index()]
    }

    /// A copy of an array's dimensions, which leaves the rewriter free to add instructions.
    pub(super) fn dims(&self, array: InstructionId) -> Dims {
        Dims::from_slice(self[array].array().dims())
    }

    pub(super) fn element_type(&self, array: InstructionId) -> ElementType {
        self[array].array().element_type()
    }
}

impl Index<InstructionId> for Rewriter<'_> {
    type Output = Instruction;

    fn index(&self, id: InstructionId) -> &Instruction {
        &self.instructions[id.index()]
    }
}
