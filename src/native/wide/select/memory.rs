//! Selects loads and stores.

use cranelift_codegen::ir::{InstructionData, Opcode, Value, types};
use iced_x86::Code::*;

use super::{Selector, by_lane, register_bytes};
use crate::native::wide::analysis::is_in_vector_register;
use crate::native::wide::machine::{Address, Arg, Base};
use crate::native::wide::table;

impl Selector<'_> {
    pub(super) fn load(&mut self, opcode: Opcode, base: Value, offset: i32) {
        let ty = self.result_type();
        let args = [Arg::Write(self.result()), Arg::Memory(self.address(base, offset))];
        if is_in_vector_register(ty) {
            let family = if ty.is_vector() { table::LOAD } else { by_lane(table::LOAD_FLOAT, ty) };
            return self.emit_sized(family, register_bytes(ty), &args);
        }
        let code = match (opcode, ty) {
            (Opcode::Sload8, _) => Movsx_r32_rm8,
            (Opcode::Sload16, _) => Movsx_r32_rm16,
            (Opcode::Uload8, _) | (_, types::I8) => Movzx_r32_rm8,
            (Opcode::Uload16, _) | (_, types::I16) => Movzx_r32_rm16,
            _ => by_lane(&[Mov_r32_rm32, Mov_r64_rm64], ty),
        };
        self.emit(code, &args);
    }

    pub(super) fn store(&mut self, opcode: Opcode, value: Value, base: Value, offset: i32) {
        let ty = self.type_of(value);
        let bytes = match opcode {
            Opcode::Istore8 => 1,
            Opcode::Istore16 => 2,
            _ => ty.bytes() as usize,
        };
        let destination = Arg::Memory(self.address(base, offset));
        if let Some((_, InstructionData::BinaryImm8 { opcode: Opcode::Extractlane, arg, imm })) =
            self.function.definition(value)
        {
            let index = imm * (ty.bytes() as usize / bytes) as u8;
            return self.extract(destination, arg, bytes, index);
        }
        let source = self.register(value);
        if is_in_vector_register(ty) {
            let family =
                if ty.is_vector() { table::STORE } else { by_lane(table::STORE_FLOAT, ty) };
            self.emit_sized(family, register_bytes(ty), &[destination, Arg::Read(source)]);
        } else {
            let code =
                [Mov_rm8_r8, Mov_rm16_r16, Mov_rm32_r32, Mov_rm64_r64][bytes.ilog2() as usize];
            self.emit(code, &[destination, Arg::Read(source.sized(bytes))]);
        }
    }

    pub(super) fn streaming_store(&mut self, base: Value, value: Value) {
        let value = self.register(value);
        let args = [Arg::Memory(self.address(base, 0)), Arg::Read(value)];
        self.emit_sized(table::STREAMING_STORE, value.bytes.into(), &args);
    }

    pub(super) fn masked_load(&mut self, element_bytes: u8, base: Value, mask: Value) {
        let result = self.result();
        let predicate = Arg::Predicate { mask: self.register(mask).vreg, zeroes_others: true };
        let args = [Arg::Write(result), Arg::Memory(self.address(base, 0)), predicate];
        self.emit_sized(
            table::MASKED_LOAD[element_bytes.ilog2() as usize],
            result.bytes.into(),
            &args,
        );
    }

    pub(super) fn masked_store(
        &mut self,
        element_bytes: u8,
        base: Value,
        mask: Value,
        value: Value,
    ) {
        let value = self.register(value);
        let predicate = Arg::Predicate { mask: self.register(mask).vreg, zeroes_others: false };
        let args = [Arg::Memory(self.address(base, 0)), Arg::Read(value), predicate];
        self.emit_sized(
            table::MASKED_STORE[element_bytes.ilog2() as usize],
            value.bytes.into(),
            &args,
        );
    }

    pub(super) fn prefetch(&mut self, base: Value, offset: i32) {
        let address = self.address(base, offset);
        self.emit(Prefetcht0_m8, &[Arg::Memory(address)]);
    }

    pub(super) fn gather(&mut self, base: Value, offsets: Value) {
        let (result, ty) = (self.result(), self.result_type());
        let families =
            by_lane(&[table::GATHER_BY_I32, table::GATHER_BY_I64], self.type_of(offsets));
        let (base, offsets) = (self.register(base), self.register(offsets));
        let address =
            Address { index: Some((offsets, 1)), ..Address::new(Base::Register(base.vreg), 0) };
        // Starting from zeros breaks the dependence on the register's last content.
        let zeros = self.temporary(ty);
        self.clear(zeros);
        // The gather clears its mask, which is harmless since nothing else reads this one.
        let mask = self.temporary(if self.machine.is_avx512 { types::I16 } else { ty });
        let all_ones = [Arg::Write(mask), Arg::Again, Arg::Again];
        let mask = if self.machine.is_avx512 {
            self.emit(VEX_Kxnorw_kr_kr_kr, &all_ones);
            Arg::Predicate { mask: mask.vreg, zeroes_others: false }
        } else {
            self.emit_sized(table::EQUAL[0], mask.bytes.into(), &all_ones);
            Arg::Read(mask)
        };
        let args = [Arg::Update(zeros, result.vreg), Arg::Memory(address), mask];
        self.emit_sized(by_lane(families, ty), result.bytes.max(offsets.bytes).into(), &args);
    }
}
