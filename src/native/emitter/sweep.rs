//! The last step of emitting: drops unused instructions and moves constants near their uses.

use cranelift_codegen::cursor::{Cursor, FuncCursor};
use cranelift_codegen::ir::condcodes::FloatCC;
use cranelift_codegen::ir::{
    self, Inst, InstBuilder, InstructionData, MemFlagsData, Opcode, types,
};
use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use super::isolate::LeafLoop;
use crate::native::function::{Backend, Function};

/// One backward pass suffices, since a definition is laid out before all its uses.
pub(super) fn sweep(function: &mut Function, is_x86: bool, leaf_loops: &[LeafLoop]) {
    let mut used = vec![false; function.ir.dfg.num_values()];
    // The loops whose heads are still to come, and the constants that the last of them has been given.
    let (mut loops, mut is_in_loop, mut hoisted) = (leaf_loops, false, FxHashMap::default());
    let mut next_block = function.ir.layout.last_block();
    while let Some(block) = next_block {
        next_block = function.ir.layout.prev_block(block);
        let hot_loop = loops.last().filter(|_| is_in_loop && !function.ir.layout.is_cold(block));
        let mut next_inst = function.ir.layout.last_inst(block);
        while let Some(inst) = next_inst {
            next_inst = function.ir.layout.prev_inst(inst);
            // The copies are beyond the table.
            if !function.has_effect(inst)
                && used.get(function.ir.dfg.first_result(inst).as_u32() as usize) == Some(&false)
            {
                function.ir.layout.remove_inst(inst);
                continue;
            }
            if !is_x86 {
                let place = hot_loop.map(|repeated| (repeated.entry, &mut hoisted));
                hoist_constants(function, inst, place);
            } else if function.backend == Backend::Cranelift {
                order_factors(function, inst, &used);
                copy_constants(function, inst);
            }
            for value in function.ir.dfg.inst_values(inst) {
                if let Some(used) = used.get_mut(value.as_u32() as usize) {
                    *used = true;
                }
            }
        }
        if let Some((_, earlier)) = loops.split_last().filter(|(last, _)| last.head == block) {
            (loops, is_in_loop) = (earlier, false);
            hoisted.clear();
        }
        is_in_loop |= loops.last().is_some_and(|last| last.after == block);
    }
}

/// On Arm a constant takes up to five instructions, and none is an operand in memory. So a loop without
/// calls gets its own before it starts, at the jump in `place`. One that finds no register then costs a load.
fn hoist_constants(
    function: &mut Function,
    inst: Inst,
    mut place: Option<(Inst, &mut FxHashMap<ir::Value, ir::Value>)>,
) {
    let mut operands: SmallVec<[ir::Value; 4]> = function.ir.dfg.inst_values(inst).collect();
    for operand in &mut operands {
        let constant = *operand;
        if function.is_constant(constant) {
            *operand = match &mut place {
                Some((jump, hoisted)) => *hoisted
                    .entry(constant)
                    .or_insert_with(|| copy_before(function, *jump, constant)),
                None => copy_before(function, inst, constant),
            };
        }
    }
    function.ir.dfg.overwrite_inst_values(inst, operands.into_iter());
}

/// On x86, Cranelift overwrites the first factor of a fused product, and copies it if it is still
/// needed. So the second goes first if it is a constant, or is not used later; being the newer of
/// the two, it is also the less likely to be a loop's invariant.
fn order_factors(function: &mut Function, inst: Inst, used_later: &[bool]) {
    if let InstructionData::Ternary { opcode: Opcode::Fma, args: [_, second, _] } =
        function.ir.dfg.insts[inst]
        && (function.is_constant(second) || !used_later[second.as_u32() as usize])
    {
        function.ir.dfg.inst_args_mut(inst).swap(0, 1);
    }
}

/// On x86, gives an instruction its own copies of its constants. Cranelift cannot remake a constant that
/// it has no register for, and would spill it.
fn copy_constants(function: &mut Function, inst: Inst) {
    let mut operands: SmallVec<[ir::Value; 4]> = function.ir.dfg.inst_values(inst).collect();
    let mut changed = false;
    for (position, operand) in operands.iter_mut().enumerate() {
        let Some((_, constant)) = function.definition(*operand) else { continue };
        if !needs_register(constant, function.ir.dfg.insts[inst].opcode(), position) {
            continue;
        }
        *operand = load_before(function, inst, *operand);
        changed = true;
    }
    if changed {
        if let Some(condition) = condition_on_copies(function, inst, &operands) {
            operands[0] = condition;
        }
        function.ir.dfg.overwrite_inst_values(inst, operands.into_iter());
    }
}

/// [`copy_before`], with a float as the first lane of a vector. That is one load, where a scalar would go
/// through an integer register.
fn load_before(function: &mut Function, user: Inst, constant: ir::Value) -> ir::Value {
    let (bits, vector) = match function.definition(constant) {
        Some((_, InstructionData::UnaryIeee32 { imm, .. })) => (imm.bits().into(), types::F32X4),
        Some((_, InstructionData::UnaryIeee64 { imm, .. })) => (imm.bits(), types::F64X2),
        _ => (0, types::INVALID),
    };
    if bits == 0 {
        return copy_before(function, user, constant);
    }
    let mut cursor = FuncCursor::new(&mut function.ir).at_inst(user);
    let handle = cursor.func.dfg.constants.insert(u128::from(bits).to_le_bytes()[..].into());
    let loaded = cursor.ins().vconst(vector, handle);
    cursor.ins().extractlane(loaded, 0)
}

fn copy_before(function: &mut Function, user: Inst, constant: ir::Value) -> ir::Value {
    let (_, data) = function.definition(constant).expect("an instruction makes a constant");
    let ty = function.ir.dfg.value_type(constant);
    let mut cursor = FuncCursor::new(&mut function.ir).at_inst(user);
    let copy = cursor.func.dfg.make_inst(data);
    cursor.func.dfg.make_inst_results(copy, ty);
    cursor.insert_inst(copy);
    cursor.func.dfg.first_result(copy)
}

/// Cranelift sees a minimum or a maximum only where the very values that are compared are selected.
/// If `inst` is one, this makes its condition again from its new operands.
fn condition_on_copies(
    function: &mut Function,
    inst: Inst,
    copies: &[ir::Value],
) -> Option<ir::Value> {
    let InstructionData::Ternary {
        opcode: Opcode::Select | Opcode::Bitselect,
        args: [condition, a, b],
    } = function.ir.dfg.insts[inst]
    else {
        return None;
    };
    let comparison = match function.definition(condition)?.1 {
        InstructionData::LoadNoOffset { opcode: Opcode::Bitcast, arg, .. } => {
            function.definition(arg)?.1
        }
        other => other,
    };
    let InstructionData::FloatCompare { cond: cond @ FloatCC::LessThan, args, .. } = comparison
    else {
        return None;
    };
    let (x, y) = match args {
        _ if args == [a, b] => (copies[1], copies[2]),
        _ if args == [b, a] => (copies[2], copies[1]),
        _ => return None,
    };
    let ty = function.ir.dfg.value_type(condition);
    let mut cursor = FuncCursor::new(&mut function.ir).at_inst(inst);
    let less = cursor.ins().fcmp(cond, x, y);
    Some(if ty.lane_type().is_float() {
        cursor.ins().bitcast(ty, MemFlagsData::new(), less)
    } else {
        less
    })
}

/// Whether an operand is a constant that does not become part of its user's encoding.
fn needs_register(operand: InstructionData, user: Opcode, position: usize) -> bool {
    use Opcode::*;
    match operand.opcode() {
        Iconst => {
            position != 1 || !matches!(user, Iadd | Band | Bor | Bxor | Ishl | Ushr | Sshr | Rotl)
        }
        F32const | F64const if user == Fma => position != 2,
        F32const | F64const => position != 1 || !matches!(user, Fadd | Fsub | Fmul | Fdiv),
        Vconst => true,
        _ => false,
    }
}
