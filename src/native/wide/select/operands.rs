//! Turns values into operands: registers, immediates, and the loads and constants that fold in.

use cranelift_codegen::ir::{Inst, InstructionData, Opcode, Type, Value, types};
use iced_x86::Code;
use smallvec::SmallVec;

use super::{Selector, by_lane, register_bytes};
use crate::native::wide::machine::{Address, Arg, Base, INTEGERS, MASKS, Reg, VECTORS};
use crate::native::wide::table::{self, Family};

type Bytes = SmallVec<[u8; 64]>;

impl Selector<'_> {
    pub(super) fn definition(&self, value: Value) -> Option<(Inst, InstructionData)> {
        self.function.definition(self.analysis.source(value))
    }

    /// The operand of `value`, if it is computed in this loop by that unary opcode.
    pub(super) fn operand_of(&self, opcode: Opcode, value: Value) -> Option<Value> {
        match self.definition(value)? {
            (_, InstructionData::Unary { opcode: found, arg }) if found == opcode => {
                self.analysis.is_in_same_loop(value, self.current).then_some(arg)
            }
            _ => None,
        }
    }

    /// Whether a value is a constant that is not being kept in a register.
    fn is_constant(&self, value: Value) -> bool {
        let source = self.analysis.source(value);
        self.function.is_constant(source) && (self.is_cold || !self.resident.contains_key(&source))
    }

    /// A constant integer, sign-extended from 32 bits unless it has 64.
    pub(super) fn integer(&self, value: Value) -> Option<i64> {
        let (_, InstructionData::UnaryImm { imm, .. }) = self.definition(value)? else {
            return None;
        };
        Some(if self.type_of(value) == types::I64 {
            imm.bits()
        } else {
            (imm.bits() as i32).into()
        })
    }

    pub(super) fn small_integer(&self, value: Value) -> Option<i32> {
        self.integer(value)?.try_into().ok()
    }

    /// Whether a value is a vector or a mask register in which every byte is `byte`.
    pub(super) fn is_filled_with(&self, byte: u8, value: Value) -> bool {
        self.constant_bytes(value).is_some_and(|bytes| bytes.iter().all(|&other| other == byte))
    }

    /// A register that holds a value. A constant is made afresh, so it is never spilled.
    pub(super) fn register(&mut self, value: Value) -> Reg {
        let ty = self.type_of(value);
        let source = self.analysis.source(value);
        if self.is_constant(value) {
            let result = self.temporary(ty);
            self.materialize(value, result);
            return result;
        }
        let register = match self.resident.get(&source) {
            Some(&Some(register)) => register,
            Some(None) => {
                let register = self.temporary(self.type_of(source));
                self.resident.insert(source, Some(register));
                register
            }
            None => self.own(source),
        };
        register.sized(register_bytes(ty))
    }

    pub(super) fn materialize(&mut self, value: Value, result: Reg) {
        let (ty, write) = (self.type_of(value), Arg::Write(result));
        match (self.class(ty), self.integer(value)) {
            // `mov` leaves the flags alone, as `xor` would not.
            (INTEGERS, Some(bits)) if ty != types::I64 || u32::try_from(bits).is_ok() => {
                self.emit(
                    Code::Mov_r32_imm32,
                    &[Arg::Write(result.sized(4)), Arg::Dword(bits as i32)],
                );
            }
            (INTEGERS, Some(bits)) => {
                self.emit(Code::Mov_r64_imm64, &[write, Arg::Qword(bits as u64)])
            }
            (VECTORS, _) if self.is_filled_with(0, value) => self.clear(result),
            (MASKS, _) => {
                let address = self.pooled(value, 2);
                self.emit(Code::VEX_Kmovw_kr_km16, &[write, Arg::Memory(address)]);
            }
            _ => {
                let bytes = register_bytes(ty);
                let (family, length) = match [4, 8].into_iter().find(|&n| self.repeats(value, n)) {
                    Some(length) => (table::BROADCAST[length / 8], length),
                    None => (table::LOAD, bytes),
                };
                let address = self.pooled(value, length);
                self.emit_sized(family, bytes, &[write, Arg::Memory(address)]);
            }
        }
    }

    pub(super) fn clear(&mut self, result: Reg) {
        self.emit_sized(table::XOR[0], 16, &[Arg::Write(result.sized(16)), Arg::Again, Arg::Again]);
    }

    pub(super) fn read(&mut self, value: Value) -> Arg {
        Arg::Read(self.register(value))
    }

    /// An integer operand that may be in memory.
    pub(super) fn integer_source(&mut self, value: Value) -> Arg {
        match self.fold_load(value, self.type_of(value).bytes() as usize) {
            Some(address) => Arg::Memory(address),
            None => Arg::ReadAnywhere(self.register(value)),
        }
    }

    /// The operand of a vector operation that may be in memory, where it takes `bytes` bytes.
    pub(super) fn vector_source(&mut self, family: Family, value: Value, bytes: usize) -> Arg {
        let element = if self.machine.is_avx512 { family.broadcast } else { 0 };
        if self.is_constant(value) {
            let broadcast = element != 0 && self.repeats(value, element);
            let address = self.pooled(value, if broadcast { element } else { bytes });
            return Arg::Memory(Address { broadcast, ..address });
        }
        if let Some(scalar) = self.splatted_load(value)
            && let Some(address) = self.fold_load(scalar, element)
        {
            return Arg::Memory(Address { broadcast: true, ..address });
        }
        let loaded = self.operand_of(Opcode::ScalarToVector, value).unwrap_or(value);
        match self.fold_load(loaded, bytes) {
            Some(address) => Arg::Memory(address),
            None => Arg::ReadAnywhere(self.register(value).sized(bytes)),
        }
    }

    /// Whether [`Self::vector_source`] would probably give a memory operand.
    pub(super) fn is_in_memory(&self, value: Value) -> bool {
        self.is_constant(value)
            || self.foldable_load(value, register_bytes(self.type_of(value))).is_some()
            || self.machine.is_avx512 && self.splatted_load(value).is_some()
    }

    /// The address of a load of `bytes` bytes that the current instruction can do itself.
    pub(super) fn fold_load(&mut self, value: Value, bytes: usize) -> Option<Address> {
        let (base, offset) = self.foldable_load(value, bytes)?;
        Some(self.address(base, offset))
    }

    /// Absorbs into an address the additions and the shift that compute `base` in this loop.
    pub(super) fn address(&mut self, base: Value, displacement: i32) -> Address {
        match self.function.definition(base) {
            Some((_, InstructionData::Binary { opcode: Opcode::Iadd, args }))
                if self.analysis.is_in_same_loop(base, self.current) =>
            {
                self.sum_address(args, displacement)
            }
            _ => Address::new(Base::Register(self.register(base).vreg), displacement),
        }
    }

    pub(super) fn sum_address(&mut self, [a, b]: [Value; 2], displacement: i32) -> Address {
        if let Some(sum) = self.small_integer(b).and_then(|b| b.checked_add(displacement)) {
            return Address::new(Base::Register(self.register(a).vreg), sum);
        }
        let (base, (index, scale)) = match self.scaled(a) {
            Some(scaled) => (b, scaled),
            None => (a, self.scaled(b).unwrap_or((b, 1))),
        };
        let base = Address::new(Base::Register(self.register(base).vreg), displacement);
        Address { index: Some((self.register(index).sized(8), scale)), ..base }
    }

    /// The sign bit of each lane of a float, as the memory operand of `xor`.
    pub(super) fn sign_bits(&mut self, ty: Type) -> Arg {
        let lane =
            &by_lane(&[1u64 << 31, 1 << 63], ty).to_le_bytes()[..ty.lane_bits() as usize / 8];
        let broadcast = self.machine.is_avx512;
        let length = if broadcast { lane.len() } else { register_bytes(ty) };
        let offset = self.add_to_pool(lane, length);
        Arg::Memory(Address { broadcast, ..Address::new(Base::Pool, offset) })
    }

    fn scaled(&self, value: Value) -> Option<(Value, u8)> {
        match self.function.definition(value)? {
            (_, InstructionData::Binary { opcode: Opcode::Ishl, args: [index, amount] }) => {
                Some((index, 1 << self.integer(amount).filter(|amount| (0..=3).contains(amount))?))
            }
            _ => None,
        }
    }

    fn foldable_load(&self, value: Value, bytes: usize) -> Option<(Value, i32)> {
        let source = self.analysis.source(value);
        let (load, InstructionData::Load { opcode: Opcode::Load, arg, offset, .. }) =
            self.function.definition(source)?
        else {
            return None;
        };
        (self.type_of(source).bytes() as usize == bytes
            && self.analysis.has_one_use(source)
            && self.analysis.is_same_epoch(load, self.current))
        .then_some((arg, offset.into()))
    }

    fn splatted_load(&self, value: Value) -> Option<Value> {
        let scalar =
            self.operand_of(Opcode::Splat, value).filter(|_| self.analysis.has_one_use(value))?;
        self.foldable_load(scalar, self.type_of(scalar).bytes() as usize).map(|_| scalar)
    }

    /// The bytes that, repeated, fill a constant's register.
    fn constant_bytes(&self, value: Value) -> Option<Bytes> {
        Some(match self.definition(value)?.1 {
            InstructionData::UnaryImm { imm, .. } => (imm.bits() as u16).to_le_bytes()[..].into(),
            InstructionData::UnaryIeee32 { imm, .. } => imm.bits().to_le_bytes()[..].into(),
            InstructionData::UnaryIeee64 { imm, .. } => imm.bits().to_le_bytes()[..].into(),
            InstructionData::UnaryConst { constant_handle, .. } => {
                self.function.ir.dfg.constants.get(constant_handle).as_slice().into()
            }
            _ => return None,
        })
    }

    /// Whether a constant is a repetition of its first `length` bytes.
    fn repeats(&self, value: Value, length: usize) -> bool {
        self.constant_bytes(value).is_some_and(|bytes| {
            bytes.len() <= length || bytes[length..] == bytes[..bytes.len() - length]
        })
    }

    /// The address of the first `length` bytes of a constant.
    fn pooled(&mut self, value: Value, length: usize) -> Address {
        let key = (self.analysis.source(value), length);
        let offset = self.pool_offsets.get(&key).copied().unwrap_or_else(|| {
            let bytes = self.constant_bytes(value).expect("the value is a constant");
            self.add_to_pool(&bytes, length)
        });
        self.pool_offsets.insert(key, offset);
        Address::new(Base::Pool, offset)
    }

    fn add_to_pool(&mut self, pattern: &[u8], length: usize) -> i32 {
        let pool = &mut self.machine.pool;
        let offset = pool.len().next_multiple_of(length);
        pool.resize(offset, 0);
        pool.extend(pattern.iter().cycle().take(length));
        offset as i32
    }
}
