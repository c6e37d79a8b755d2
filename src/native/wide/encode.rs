//! Writes a function's machine code: the frame, the instructions, the branches and the constants.

use std::fmt::Write;

use cranelift_codegen::binemit::Reloc;
use cranelift_codegen::ir::{Signature, UserExternalNameRef};
use cranelift_codegen::isa::CallConv;
use iced_x86::{
    Code, Decoder, DecoderOptions, Encoder, Formatter, Instruction, IntelFormatter, MemoryOperand,
    OpKind, Register,
};
use regalloc2::{Allocation, Block, Edit, InstOrEdit, Output, PReg, SpillSlot};

use super::machine::{
    Address, Arg, Base, CALLEE_SAVED, Condition, INTEGERS, Kind, MASKS, MachineFunction,
    SLOT_BYTES, VECTORS, register_name,
};
use super::{table, windows};
use crate::error::{Error, Result};
use crate::native::function::{Function, MachineCode};
use crate::native::object::Relocation;

const LOOP_ALIGNMENT: usize = 32;
/// Of the stack frame and of the constants.
const VECTOR_ALIGNMENT: usize = 64;
/// A frame is touched this often as it grows, so that it cannot skip the guard page.
const PROBE_INTERVAL: usize = 4096;

pub(super) fn encode(
    function: &Function,
    machine: &MachineFunction,
    allocation: &Output,
    wants_listing: bool,
) -> Result<MachineCode> {
    let mut assembler = Assembler::new(&function.ir.signature, machine, allocation);
    assembler.function().map_err(|error| Error::internal(format!("cannot encode: {error}")))?;

    let mut bytes = assembler.encoder.take_buffer();
    let code_length = bytes.len();
    let pool_start = code_length.next_multiple_of(VECTOR_ALIGNMENT);
    bytes.resize(pool_start, 0xcc);
    bytes.extend(&machine.pool);
    for (position, target) in assembler.references {
        let target = target.map_or(Some(pool_start), |block| assembler.block_starts[block.index()]);
        let target = target.expect("a jump leads to a block with code");
        let field = bytes[position..].first_chunk_mut().expect("a displacement has four bytes");
        *field = (i32::from_le_bytes(*field) + target as i32).to_le_bytes();
    }
    let listing = wants_listing.then(|| disassemble(&bytes[..code_length]));
    let (kind, addend) =
        if machine.is_position_independent { (Reloc::X86GOTPCRel4, -4) } else { (Reloc::Abs8, 0) };
    let relocation = |(offset, name): (usize, UserExternalNameRef)| Relocation {
        offset: offset as u32,
        kind,
        symbol: function.reference(name),
        addend,
    };
    for &(position, _) in &assembler.symbols {
        bytes[position..][..4].fill(0);
    }
    let relocations = assembler.symbols.into_iter().map(relocation).collect();
    Ok(MachineCode { bytes, relocations, listing })
}

type Encoded = Result<(), iced_x86::IcedError>;

struct Assembler<'a> {
    signature: &'a Signature,
    machine: &'a MachineFunction,
    allocation: &'a Output,
    encoder: Encoder,
    position: usize,
    /// Of the blocks written so far.
    block_starts: Vec<Option<usize>>,
    /// Displacements to which the start of a block, or else of the pool, must be added.
    references: Vec<(usize, Option<Block>)>,
    /// Immediates that stand for addresses.
    symbols: Vec<(usize, UserExternalNameRef)>,
    saved: Vec<Register>,
    /// Those that it changes of the vectors that Windows has a callee keep.
    saved_vectors: Vec<Register>,
    /// Spill slots are at the stack pointer, and stack buffers above them.
    spill_bytes: usize,
}

impl<'a> Assembler<'a> {
    fn new(signature: &'a Signature, machine: &'a MachineFunction, allocation: &'a Output) -> Self {
        let moved = allocation.edits.iter().map(|(_, Edit::Move { to, .. })| to);
        let used: regalloc2::PRegSet =
            allocation.allocs.iter().chain(moved).filter_map(|place| place.as_reg()).collect();
        let saved = CALLEE_SAVED.into_iter().filter(|&register| used.contains(register));
        let vectors = windows::KEPT_VECTORS.map(|number| PReg::new(number, VECTORS));
        let saved_vectors = vectors.filter(|&register| used.contains(register));
        let mut encoder = Encoder::new(64);
        encoder.set_buffer(Vec::with_capacity(
            8 * machine.instructions.len() + 128 + machine.pool.len(),
        ));
        Self {
            signature,
            machine,
            allocation,
            encoder,
            position: 0,
            block_starts: vec![None; machine.blocks.len()],
            references: Vec::new(),
            symbols: Vec::new(),
            saved: saved.map(|register| register_name(register, 8)).collect(),
            saved_vectors: saved_vectors.map(|register| register_name(register, 16)).collect(),
            spill_bytes: allocation.num_spillslots * SLOT_BYTES,
        }
    }

    fn function(&mut self) -> Encoded {
        let blocks = (0..self.machine.blocks.len()).map(Block::new);
        let mut order: Vec<_> = blocks.filter(|&block| self.bypass(block).is_none()).collect();
        order.sort_by_key(|block| self.machine.blocks[block.index()].is_cold);
        self.prologue()?;
        for (position, &block) in order.iter().enumerate() {
            self.block(block, order.get(position + 1).copied())?;
        }
        Ok(())
    }

    fn block(&mut self, block: Block, next: Option<Block>) -> Encoded {
        let data = &self.machine.blocks[block.index()];
        if data.heads_innermost_loop {
            self.align();
        }
        self.block_starts[block.index()] = Some(self.position);
        for item in self.allocation.block_insts_and_edits(self.machine, block) {
            let inst = match item {
                InstOrEdit::Inst(inst) => inst,
                InstOrEdit::Edit(&Edit::Move { from, to }) => {
                    self.copy(from, to)?;
                    continue;
                }
            };
            let instruction = &self.machine.instructions[inst.index()];
            match instruction.kind {
                Kind::Entry => {}
                Kind::Plain(code) => {
                    self.plain(code, &instruction.args, self.allocation.inst_allocs(inst))?;
                }
                Kind::RareCall => self.rare_call()?,
                Kind::Jump => self.jump(None, data.successors[0], next),
                Kind::Branch(condition) => {
                    let (if_true, if_false) = (data.successors[0], data.successors[1]);
                    if Some(self.destination(if_true)) == next {
                        self.jump(Some(condition.opposite()), if_false, next);
                    } else {
                        self.jump(Some(condition), if_true, next);
                        self.jump(None, if_false, next);
                    }
                }
                Kind::Return => self.epilogue()?,
            }
        }
        Ok(())
    }

    /// Where a block leads if it does nothing but jump, in which case it gets no code.
    fn bypass(&self, block: Block) -> Option<Block> {
        let data = &self.machine.blocks[block.index()];
        let is_jump = self.machine.instructions[data.instructions.start].kind == Kind::Jump;
        (is_jump && self.allocation.block_insts_and_edits(self.machine, block).count() == 1)
            .then(|| data.successors[0])
    }

    /// The first block with code from this one on. There is one, since every loop has a test.
    fn destination(&self, mut block: Block) -> Block {
        while let Some(next) = self.bypass(block) {
            block = next;
        }
        block
    }

    fn jump(&mut self, condition: Option<Condition>, target: Block, next: Option<Block>) {
        let target = self.destination(target);
        if condition.is_none() && Some(target) == next {
            return;
        }
        let start = self.block_starts[target.index()];
        let short =
            start.and_then(|start| i8::try_from(start as isize - self.position as isize - 2).ok());
        match (condition, short) {
            (Some(condition), Some(distance)) => {
                return self.bytes(&[0x70 + condition.0, distance as u8]);
            }
            (None, Some(distance)) => return self.bytes(&[0xeb, distance as u8]),
            (Some(condition), None) => self.bytes(&[0x0f, 0x80 + condition.0]),
            (None, None) => self.bytes(&[0xe9]),
        }
        self.references.push((self.position, Some(target)));
        self.bytes(&(-(self.position as i32 + 4)).to_le_bytes());
    }

    /// Pads with as few `nop`s as decode quickly.
    fn align(&mut self) {
        const NOP: [u8; 11] = [0x66, 0x66, 0x66, 0x0f, 0x1f, 0x84, 0, 0, 0, 0, 0];
        loop {
            match self.position.next_multiple_of(LOOP_ALIGNMENT) - self.position {
                0 => return,
                1 => self.bytes(&[0x90]),
                2 => self.bytes(&[0x66, 0x90]),
                3 => self.bytes(&[0x0f, 0x1f, 0]),
                4..8 => self.bytes(&[0x0f, 0x1f, 0x40, 0]),
                length => self.bytes(&NOP[NOP.len().saturating_sub(length)..]),
            }
        }
    }

    fn frame_bytes(&self) -> usize {
        (self.spill_bytes + self.machine.stack_bytes).next_multiple_of(VECTOR_ALIGNMENT)
    }

    fn is_for_windows(&self) -> bool {
        self.signature.call_conv == CallConv::WindowsFastcall
    }

    fn prologue(&mut self) -> Encoded {
        use Register::{EAX, RBP, RSP};
        if self.is_for_windows() {
            self.write_all(&windows::entry(self.signature.params.len(), &self.saved_vectors)?)?;
        }
        for register in self.saved.clone() {
            self.write(&Instruction::with1(Code::Push_r64, register)?)?;
        }
        let mut remaining = self.frame_bytes();
        if remaining > 0 {
            self.write(&Instruction::with1(Code::Push_r64, RBP)?)?;
            self.write(&Instruction::with2(Code::Mov_r64_rm64, RBP, RSP)?)?;
            self.write(&Instruction::with2(Code::And_rm64_imm8, RSP, -(VECTOR_ALIGNMENT as i32))?)?;
        }
        while remaining > 0 {
            let step = remaining.min(PROBE_INTERVAL - VECTOR_ALIGNMENT);
            self.write(&Instruction::with2(Code::Sub_rm64_imm32, RSP, step as i32)?)?;
            remaining -= step;
            if remaining > 0 {
                self.write(&Instruction::with2(
                    Code::Mov_rm32_r32,
                    MemoryOperand::with_base(RSP),
                    EAX,
                )?)?;
            }
        }
        Ok(())
    }

    fn epilogue(&mut self) -> Encoded {
        if self.frame_bytes() > 0 {
            self.write(&Instruction::with(Code::Leaveq))?;
        }
        for register in self.saved.clone().into_iter().rev() {
            self.write(&Instruction::with1(Code::Pop_r64, register)?)?;
        }
        // Dirty upper halves would slow the caller's SSE code.
        self.write(&Instruction::with(Code::VEX_Vzeroupper))?;
        if self.is_for_windows() {
            self.write_all(&windows::exit(&self.saved_vectors)?)?;
        }
        self.write(&Instruction::with(Code::Retnq))
    }

    /// Saves every register that a callee may change in a frame of its own, around the call.
    fn rare_call(&mut self) -> Encoded {
        use Register::{R8, R9, R10, R11, RAX, RBP, RCX, RDI, RDX, RSI, RSP};
        let integers = [RAX, RCX, RDX, RSI, RDI, R8, R9, R10, R11];
        let (vectors, masks) = if self.machine.is_avx512 { (0..32, 1..8) } else { (0..16, 0..0) };
        let vectors = vectors.map(|number| PReg::new(number, VECTORS));
        // A function with no vector may still have scalars in those registers.
        let vector_bytes = self.machine.vector_bytes.max(16);
        let (mut saved, mut slots) = (Vec::new(), 0);
        for register in vectors.chain(masks.map(|number| PReg::new(number, MASKS))) {
            saved.push((Allocation::reg(register), Allocation::stack(SpillSlot::new(slots))));
            slots += if register.class() == VECTORS { vector_bytes / SLOT_BYTES } else { 1 };
        }

        for register in integers.into_iter().chain([RBP]) {
            self.write(&Instruction::with1(Code::Push_r64, register)?)?;
        }
        self.write(&Instruction::with2(Code::Mov_r64_rm64, RBP, RSP)?)?;
        self.write(&Instruction::with2(Code::Sub_rm64_imm32, RSP, (slots * SLOT_BYTES) as i32)?)?;
        self.write(&Instruction::with2(Code::And_rm64_imm8, RSP, -(VECTOR_ALIGNMENT as i32))?)?;
        saved.iter().try_for_each(|&(register, slot)| self.copy(register, slot))?;
        self.write(&Instruction::with(Code::VEX_Vzeroupper))?;
        if self.is_for_windows() {
            self.write_all(&windows::call()?)?;
        } else {
            self.write(&Instruction::with1(Code::Call_rm64, RAX)?)?;
        }
        saved.iter().try_for_each(|&(register, slot)| self.copy(slot, register))?;
        self.write(&Instruction::with(Code::Leaveq))?;
        for register in integers.into_iter().rev() {
            self.write(&Instruction::with1(Code::Pop_r64, register)?)?;
        }
        Ok(())
    }

    /// A move, a spill or a reload.
    fn copy(&mut self, from: Allocation, to: Allocation) -> Encoded {
        let class = from.as_reg().or(to.as_reg()).expect("a move involves a register").class();
        let bytes = if class == VECTORS { self.machine.vector_bytes.max(16) } else { 8 };
        let mut instruction = Instruction::default();
        instruction.set_code(match (class, to.is_stack()) {
            (INTEGERS, false) => Code::Mov_r64_rm64,
            (INTEGERS, true) => Code::Mov_rm64_r64,
            (MASKS, false) => Code::VEX_Kmovw_kr_km16,
            (MASKS, true) => Code::VEX_Kmovw_m16_kr,
            (VECTORS, false) => table::MOVE[0].code(self.machine.is_avx512, bytes),
            (VECTORS, true) => table::STORE.code(self.machine.is_avx512, bytes),
        });
        set_place(&mut instruction, 0, to, bytes);
        set_place(&mut instruction, 1, from, bytes);
        self.write(&instruction)
    }

    fn plain(&mut self, code: Code, args: &[Arg], places: &[Allocation]) -> Encoded {
        let mut instruction = Instruction::default();
        instruction.set_code(code);
        let mut places = places.iter().copied();
        let mut place = || places.next().expect("each register operand has a place");
        // Operands that the instruction does not name come last.
        for (operand, &arg) in (0..).zip(args) {
            let mut immediate = |kind, value| {
                instruction.set_op_kind(operand, kind);
                instruction.set_immediate_i64(operand, value);
            };
            match arg {
                Arg::Byte(value) => immediate(OpKind::Immediate8, value.into()),
                Arg::Dword(value) => immediate(OpKind::Immediate32, value.into()),
                Arg::Extended(value) => immediate(OpKind::Immediate32to64, value.into()),
                Arg::Qword(value) => immediate(OpKind::Immediate64, value as i64),
                Arg::Symbol(_) if self.machine.is_position_independent => {
                    instruction.set_code(Code::Mov_r64_rm64);
                    set_memory(&mut instruction, operand, Register::RIP, 0);
                }
                Arg::Symbol(_) => immediate(OpKind::Immediate64, 0),
                Arg::Write(reg) | Arg::Read(reg) | Arg::ReadAnywhere(reg) => {
                    set_place(&mut instruction, operand, place(), reg.bytes.into());
                }
                Arg::Update(reg, _) => {
                    place();
                    set_place(&mut instruction, operand, place(), reg.bytes.into());
                }
                Arg::Again => instruction.set_op_register(operand, instruction.op0_register()),
                Arg::Memory(address) => {
                    self.set_address(&mut instruction, operand, address, &mut place)
                }
                Arg::Predicate { zeroes_others, .. } => {
                    instruction.set_op_mask(name_of(place(), 8));
                    instruction.set_zeroing_masking(zeroes_others);
                }
                Arg::Implicit(_) => {}
            }
        }
        let start = self.position;
        self.write(&instruction)?;
        if let Some(&Arg::Symbol(name)) = args.last() {
            let field_bytes = if self.machine.is_position_independent { 4 } else { 8 };
            self.symbols.push((self.position - field_bytes, name));
        } else if instruction.memory_base() == Register::RIP {
            let offset = self.encoder.get_constant_offsets().displacement_offset();
            self.references.push((start + offset, None));
        }
        Ok(())
    }

    fn set_address(
        &self,
        instruction: &mut Instruction,
        operand: u32,
        address: Address,
        mut place: impl FnMut() -> Allocation,
    ) {
        let (base, offset) = match address.base {
            Base::Register(_) => (name_of(place(), 8), 0),
            Base::Stack => (Register::RSP, self.spill_bytes as i32),
            Base::Pool => (Register::RIP, 0),
        };
        set_memory(instruction, operand, base, address.displacement + offset);
        instruction.set_is_broadcast(address.broadcast);
        if let Some((index, scale)) = address.index {
            instruction.set_memory_index(name_of(place(), index.bytes.into()));
            instruction.set_memory_index_scale(scale.into());
        }
    }

    fn write(&mut self, instruction: &Instruction) -> Encoded {
        self.position += self.encoder.encode(instruction, self.position as u64)?;
        Ok(())
    }

    fn write_all(&mut self, instructions: &[Instruction]) -> Encoded {
        instructions.iter().try_for_each(|instruction| self.write(instruction))
    }

    fn bytes(&mut self, bytes: &[u8]) {
        bytes.iter().for_each(|&byte| self.encoder.write_u8(byte));
        self.position += bytes.len();
    }
}

fn name_of(place: Allocation, bytes: usize) -> Register {
    register_name(place.as_reg().expect("the operand is in a register"), bytes)
}

fn set_place(instruction: &mut Instruction, operand: u32, place: Allocation, bytes: usize) {
    match place.as_stack() {
        Some(slot) => {
            set_memory(instruction, operand, Register::RSP, (slot.index() * SLOT_BYTES) as i32)
        }
        None => instruction.set_op_register(operand, name_of(place, bytes)),
    }
}

fn set_memory(instruction: &mut Instruction, operand: u32, base: Register, displacement: i32) {
    instruction.set_op_kind(operand, OpKind::Memory);
    instruction.set_memory_base(base);
    instruction.set_memory_displacement64(i64::from(displacement) as u64);
    // Asked for one byte, the encoder takes four where it must.
    let size = if base == Register::RIP { 8 } else { (displacement != 0).into() };
    instruction.set_memory_displ_size(size);
}

fn disassemble(code: &[u8]) -> String {
    let mut formatter = IntelFormatter::new();
    formatter.options_mut().set_space_after_operand_separator(true);
    formatter.options_mut().set_branch_leading_zeros(false);
    let mut text = String::new();
    for instruction in Decoder::new(64, code, DecoderOptions::NONE) {
        let _ = write!(text, "{:5X}  ", instruction.ip());
        formatter.format(&instruction, &mut text);
        text.push('\n');
    }
    text
}
