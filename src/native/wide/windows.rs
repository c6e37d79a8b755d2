//! Fits a wide function to Windows' calling convention. Its body keeps to that of System V.
//!
//! Windows passes four parameters in other registers and the rest on the stack, and has a callee keep
//! `rsi`, `rdi` and the low 128 bits of `xmm6` to `xmm15`.

use iced_x86::Register::{self, R8, R9, RCX, RDI, RDX, RSI, RSP};
use iced_x86::{Code, IcedError, Instruction, MemoryOperand};

pub(super) const KEPT_VECTORS: std::ops::Range<usize> = 6..16;

/// A callee may use so many bytes above its return address. It is more than Windows asks, to keep alignment.
const SHADOW_BYTES: i32 = 64;

type Instructions = Result<Vec<Instruction>, IcedError>;

fn on_stack(offset: usize) -> MemoryOperand {
    MemoryOperand::with_base_displ(RSP, offset as i64)
}

/// What comes before the prologue of a function that changes these of the kept vectors.
pub(super) fn entry(parameters: usize, vectors: &[Register]) -> Instructions {
    let saved_bytes = 16 * vectors.len();
    let mut code = vec![
        Instruction::with1(Code::Push_r64, RSI)?,
        Instruction::with1(Code::Push_r64, RDI)?,
        Instruction::with2(Code::Sub_rm64_imm32, RSP, saved_bytes as i32)?,
    ];
    for (slot, &vector) in vectors.iter().enumerate() {
        code.push(Instruction::with2(Code::VEX_Vmovups_xmmm128_xmm, on_stack(16 * slot), vector)?);
    }
    for (to, from) in [(RDI, RCX), (RSI, RDX), (RDX, R8), (RCX, R9)].into_iter().take(parameters) {
        code.push(Instruction::with2(Code::Mov_r64_rm64, to, from)?);
    }
    for (number, to) in (4..parameters).zip([R8, R9]) {
        // Above the two pushes and the return address, every parameter has a slot.
        let slot = on_stack(saved_bytes + 8 * (3 + number));
        code.push(Instruction::with2(Code::Mov_r64_rm64, to, slot)?);
    }
    Ok(code)
}

/// What comes between the epilogue and the return.
pub(super) fn exit(vectors: &[Register]) -> Instructions {
    let mut code = Vec::new();
    for (slot, &vector) in vectors.iter().enumerate() {
        code.push(Instruction::with2(Code::VEX_Vmovups_xmm_xmmm128, vector, on_stack(16 * slot))?);
    }
    code.push(Instruction::with2(Code::Add_rm64_imm32, RSP, 16 * vectors.len() as i32)?);
    code.push(Instruction::with1(Code::Pop_r64, RDI)?);
    code.push(Instruction::with1(Code::Pop_r64, RSI)?);
    Ok(code)
}

/// Calls the function in `rax` with the argument in `rdi`.
pub(super) fn call() -> Instructions {
    Ok(vec![
        Instruction::with2(Code::Mov_r64_rm64, RCX, RDI)?,
        Instruction::with2(Code::Sub_rm64_imm32, RSP, SHADOW_BYTES)?,
        Instruction::with1(Code::Call_rm64, Register::RAX)?,
        Instruction::with2(Code::Add_rm64_imm32, RSP, SHADOW_BYTES)?,
    ])
}
