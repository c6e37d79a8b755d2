//! What the selector needs to know about a function's loops and the uses of its values.

use cranelift_codegen::entity::SecondaryMap;
use cranelift_codegen::ir::{Block, Inst, InstructionData, Opcode, Type, Value, ValueDef};

use crate::native::function::{Function, Reserved};

#[derive(Clone, Copy, Default)]
pub(super) struct BlockFacts {
    /// Its position in the layout.
    pub(super) index: usize,
    /// The head of the innermost loop around it.
    pub(super) loop_head: Option<Block>,
    /// Whether it starts a loop with no other inside, rare ones aside.
    pub(super) heads_innermost_loop: bool,
}

#[derive(Clone, Copy, Default)]
struct ValueFacts {
    /// The value whose register this one shares.
    source: Option<Value>,
    uses: u32,
    last_user: Option<Inst>,
}

pub(super) struct Analysis<'a> {
    function: &'a Function,
    pub(super) blocks: SecondaryMap<Block, BlockFacts>,
    values: SecondaryMap<Value, ValueFacts>,
    /// How many stores and branches come before each instruction.
    epochs: SecondaryMap<Inst, u32>,
    pub(super) vector_bytes: usize,
}

pub(super) fn is_in_vector_register(ty: Type) -> bool {
    ty.is_vector() || ty.is_float()
}

impl<'a> Analysis<'a> {
    pub(super) fn new(function: &'a Function) -> Self {
        let dfg = &function.ir.dfg;
        let mut analysis = Self {
            function,
            blocks: SecondaryMap::with_capacity(dfg.num_blocks()),
            values: SecondaryMap::with_capacity(dfg.num_values()),
            epochs: SecondaryMap::with_capacity(dfg.num_insts()),
            vector_bytes: 16,
        };
        analysis.find_loops();
        analysis.count_uses();
        analysis
    }

    /// Looks through the instructions that only read a register as another type.
    pub(super) fn source(&self, value: Value) -> Value {
        self.values[value].source.unwrap_or(value)
    }

    pub(super) fn has_one_use(&self, value: Value) -> bool {
        self.values[self.source(value)].uses == 1
    }

    /// Whether memory is the same at both instructions.
    pub(super) fn is_same_epoch(&self, a: Inst, b: Inst) -> bool {
        self.epochs[a] == self.epochs[b]
    }

    /// Whether a value is computed as often as `user` runs, rather than hoisted out of its loop.
    pub(super) fn is_in_same_loop(&self, value: Value, user: Inst) -> bool {
        let layout = &self.function.ir.layout;
        let block = match self.function.ir.dfg.value_def(self.source(value)) {
            ValueDef::Param(block, _) => Some(block),
            definition => definition.inst().and_then(|inst| layout.inst_block(inst)),
        };
        let head = |block: Option<Block>| self.blocks[block?].loop_head;
        head(block) == head(layout.inst_block(user))
    }

    /// Whether `user` can overwrite a value's register without a copy being made.
    pub(super) fn dies_at(&self, value: Value, user: Inst) -> bool {
        self.values[self.source(value)].last_user == Some(user) && self.is_in_same_loop(value, user)
    }

    fn find_loops(&mut self) {
        let ir = &self.function.ir;
        for (index, block) in ir.layout.blocks().enumerate() {
            self.blocks[block].index = index;
        }
        // Going backward, a loop opens at its jump back and closes at its head.
        let mut open = Vec::new();
        for block in std::iter::successors(ir.layout.last_block(), |&b| ir.layout.prev_block(b)) {
            if let Some(last) = ir.layout.last_inst(block)
                && let InstructionData::Jump { destination, .. } = ir.dfg.insts[last]
                && let head = destination.block(&ir.dfg.value_lists)
                && self.blocks[head].index <= self.blocks[block].index
            {
                let is_hot = !ir.layout.is_cold(head);
                if is_hot && let Some(&outer) = open.last() {
                    self.blocks[outer].heads_innermost_loop = false;
                }
                self.blocks[head].heads_innermost_loop = is_hot;
                open.push(head);
            }
            self.blocks[block].loop_head = open.last().copied();
            open.pop_if(|head| *head == block);
        }
    }

    fn count_uses(&mut self) {
        let ir = &self.function.ir;
        let mut epoch = 0;
        for inst in ir.layout.blocks().flat_map(|block| ir.layout.block_insts(block)) {
            self.epochs[inst] = epoch;
            let is_hint = matches!(self.function.reserved_call(inst), Some(Reserved::Prefetch(_)));
            epoch += u32::from(self.function.has_effect(inst) && !is_hint);
            for &result in ir.dfg.inst_results(inst) {
                let bytes = ir.dfg.value_type(result).bytes() as usize;
                self.vector_bytes = self.vector_bytes.max(bytes);
            }
            if self.is_reinterpretation(inst) {
                let source = self.source(ir.dfg.inst_args(inst)[0]);
                self.values[ir.dfg.first_result(inst)].source = Some(source);
                continue;
            }
            for operand in ir.dfg.inst_values(inst) {
                let source = self.source(operand);
                self.values[source].uses += 1;
                self.values[source].last_user = Some(inst);
            }
        }
    }

    fn is_reinterpretation(&self, inst: Inst) -> bool {
        let dfg = &self.function.ir.dfg;
        let result_type = || dfg.value_type(dfg.first_result(inst));
        match dfg.insts[inst] {
            InstructionData::Unary { opcode: Opcode::Ireduce, .. } => true,
            InstructionData::BinaryImm8 { opcode: Opcode::Extractlane, imm: 0, .. } => {
                result_type().is_float()
            }
            InstructionData::LoadNoOffset { opcode: Opcode::Bitcast, .. } => {
                result_type().is_vector()
            }
            _ => self.function.reserved_call(inst) == Some(Reserved::Resize),
        }
    }
}
