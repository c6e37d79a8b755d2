//! The last step of emitting: drops unused instructions and moves constants next to their uses.

use cranelift_codegen::ir::{self, Inst, InstructionData, Opcode};
use smallvec::SmallVec;

use crate::native::function::{Backend, Function};

/// One backward pass suffices, since a definition is laid out before all its uses.
pub(super) fn sweep(function: &mut Function) {
    let mut used = vec![false; function.ir.dfg.num_values()];
    let mut next_block = function.ir.layout.last_block();
    while let Some(block) = next_block {
        next_block = function.ir.layout.prev_block(block);
        let mut next_inst = function.ir.layout.last_inst(block);
        while let Some(inst) = next_inst {
            next_inst = function.ir.layout.prev_inst(inst);
            if !function.has_effect(inst)
                && !used[function.ir.dfg.first_result(inst).as_u32() as usize]
            {
                function.ir.layout.remove_inst(inst);
                continue;
            }
            if function.backend == Backend::Stock {
                copy_constants(function, inst);
            }
            for value in function.ir.dfg.inst_values(inst) {
                // The copies are beyond the table, and are never visited.
                if let Some(used) = used.get_mut(value.as_u32() as usize) {
                    *used = true;
                }
            }
        }
    }
}

/// Gives an instruction its own copies of its constants. Cranelift cannot remake a constant that
/// it has no register for, and would spill it.
fn copy_constants(function: &mut Function, inst: Inst) {
    let mut operands: SmallVec<[ir::Value; 4]> = function.ir.dfg.inst_values(inst).collect();
    let mut changed = false;
    for (position, operand) in operands.iter_mut().enumerate() {
        let Some((_, constant)) = function.definition(*operand) else { continue };
        if !needs_register(constant, function.ir.dfg.insts[inst].opcode(), position) {
            continue;
        }
        let ty = function.ir.dfg.value_type(*operand);
        let copy = function.ir.dfg.make_inst(constant);
        function.ir.dfg.make_inst_results(copy, ty);
        function.ir.layout.insert_inst(copy, inst);
        *operand = function.ir.dfg.first_result(copy);
        changed = true;
    }
    if changed {
        function.ir.dfg.overwrite_inst_values(inst, operands.into_iter());
    }
}

/// Whether an operand is a constant that does not become part of its user's encoding.
fn needs_register(operand: InstructionData, user: Opcode, position: usize) -> bool {
    use Opcode::*;
    match operand.opcode() {
        Iconst => {
            position != 1 || !matches!(user, Iadd | Band | Bor | Bxor | Ishl | Ushr | Sshr | Rotl)
        }
        F32const | F64const => position != 1 || !matches!(user, Fadd | Fsub | Fmul | Fdiv),
        Vconst => true,
        _ => false,
    }
}
