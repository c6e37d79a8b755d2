//! Selects operations on vector registers.

use cranelift_codegen::ir::condcodes::{CondCode, FloatCC, IntCC};
use cranelift_codegen::ir::{InstructionData, Opcode, Value};
use iced_x86::Code;
use smallvec::SmallVec;

use regalloc2::Operand;

use super::{Selector, by_lane, register_bytes};
use crate::native::function::Reserved;
use crate::native::wide::machine::Arg;
use crate::native::wide::machine::{Kind, PARAMETERS, RAX};
use crate::native::wide::table::{self, Family};

/// Added to a rounding mode, keeps the inexact flag from being raised.
const QUIETLY: u8 = 8;

impl Selector<'_> {
    pub(super) fn vector(&mut self, data: InstructionData) -> Option<()> {
        let ty = self.result_type();
        match data {
            InstructionData::Unary { opcode, arg } => self.vector_unary(opcode, arg)?,
            InstructionData::Binary { opcode, args: [a, b] } => self.vector_binary(opcode, a, b)?,
            InstructionData::Ternary { opcode: Opcode::Fma, args } => self.fused_product(args),
            InstructionData::Ternary { opcode: Opcode::Blendv, args: [mask, a, b] } => {
                let mask = self.read(mask);
                self.binary(table::BLEND_BY_VECTOR, b, a, Some(mask));
            }
            InstructionData::FloatCompare { args: [a, b], cond, .. } => {
                self.compare_floats(cond, a, b)?
            }
            InstructionData::IntCompare { args: [a, b], cond: IntCC::Equal, .. } => {
                self.commutative(by_lane(table::EQUAL, ty), a, b);
            }
            InstructionData::IntCompare {
                args: [a, b], cond: IntCC::SignedGreaterThan, ..
            } => {
                self.binary(by_lane(table::GREATER, ty), a, b, None);
            }
            InstructionData::LoadNoOffset { opcode: Opcode::Bitcast, arg, .. } => {
                self.vector_unary(Opcode::ScalarToVector, arg)?;
            }
            InstructionData::BinaryImm8 { opcode: Opcode::Extractlane, arg, imm } => {
                let pattern = by_lane(&[imm, 0b1110], ty);
                self.unary(table::PERMUTE_IN_CHUNKS, arg, Some(Arg::Byte(pattern)));
            }
            InstructionData::TernaryImm8 {
                opcode: Opcode::Insertlane,
                args: [vector, scalar],
                imm,
            } => {
                let family = table::INSERT[self.type_of(scalar).bytes().ilog2() as usize];
                let write = Arg::Write(self.result());
                let args = [write, self.read(vector), self.integer_source(scalar), Arg::Byte(imm)];
                self.emit_sized(family, 16, &args);
            }
            _ => return None,
        }
        Some(())
    }

    pub(super) fn reserved(&mut self, reserved: Reserved) -> Option<()> {
        if reserved == Reserved::StoreFence {
            self.emit(iced_x86::Code::Sfence, &[]);
            return Some(());
        }
        let ty = self.type_of(self.operands()[0]);
        let byte = |immediate| Some(Arg::Byte(immediate));
        match (reserved, self.operands()) {
            (Reserved::Chunk(index), &[a]) => self.narrowing(table::EXTRACT_CHUNK, a, byte(index)),
            (Reserved::Concatenate, &[low, high]) => self.concatenate(low, high),
            (Reserved::PermuteInChunks(pattern), &[a]) => {
                self.unary(table::PERMUTE_IN_CHUNKS, a, byte(pattern))
            }
            (Reserved::PermuteQuarters(pattern), &[a]) => {
                self.unary(table::PERMUTE_QUARTERS, a, byte(pattern))
            }
            (Reserved::Permute, &[indices, a]) => self.binary(table::PERMUTE, indices, a, None),
            (Reserved::PermutePair, &[indices, a, b]) => {
                self.ternary(table::PERMUTE_PAIR, [a, indices, b], None)
            }
            (Reserved::PermuteBytes, &[a, indices]) => {
                self.binary(table::PERMUTE_BYTES, a, indices, None)
            }
            (Reserved::BlendConstant(lanes), &[a, b]) => {
                self.binary(table::BLEND_BY_CONSTANT, a, b, byte(lanes))
            }
            (Reserved::Blend, &[mask, a, b]) => self.blend(mask, a, b),
            (Reserved::CompareFloat(condition), &[a, b]) => self.compare_floats(condition, a, b)?,
            (Reserved::CompareInt(condition), &[a, b]) => self.compare_integers(condition, a, b),
            (Reserved::Any, _) => self.flags_to_register(),
            (Reserved::Logic(truths), &[a, b, c]) => {
                self.ternary(by_lane(table::LOGIC, ty), [a, b, c], byte(truths))
            }
            (Reserved::MinOrSecond, &[a, b]) => {
                self.binary(by_lane(table::MIN_FLOAT, ty), a, b, None)
            }
            (Reserved::MaxOrSecond, &[a, b]) => {
                self.binary(by_lane(table::MAX_FLOAT, ty), a, b, None)
            }
            (Reserved::Scale, &[a, b]) => self.binary(by_lane(table::SCALE, ty), a, b, None),
            (Reserved::InverseRoot, &[a]) => self.unary(table::INVERSE_ROOT, a, None),
            (Reserved::ShiftLeft, &[a, b]) => self.binary(by_lane(table::SHL, ty), a, b, None),
            (Reserved::ShiftRight { signed }, &[a, b]) => {
                let pair = if signed { table::SHR_ARITHMETIC } else { table::SHR_LOGICAL };
                self.binary(by_lane(pair, ty), a, b, None);
            }
            (Reserved::MulLowHalves { signed: true }, &[a, b]) => {
                self.commutative(table::MUL_LOW_HALVES_SIGNED, a, b)
            }
            (Reserved::MulLowHalves { signed: false }, &[a, b]) => {
                self.commutative(table::MUL_LOW_HALVES_UNSIGNED, a, b)
            }
            (Reserved::Convert { signed }, &[a]) => self.convert(a, signed),
            (Reserved::Unpack { bytes, signed }, &[a]) => {
                let families = if signed { table::SIGN_EXTEND } else { table::ZERO_EXTEND };
                self.widening(families[usize::from(bytes) - 1], a, 4 / usize::from(bytes));
            }
            (Reserved::Pack { bytes }, &[a]) => {
                self.narrowing(table::TRUNCATE[usize::from(bytes) - 1], a, None)
            }
            (Reserved::HalfToSingle, &[a]) => self.widening(table::HALF_TO_SINGLE, a, 2),
            (Reserved::SingleToHalf, &[a]) => self.narrowing(table::SINGLE_TO_HALF, a, byte(0)),
            (Reserved::Prefetch(offset), &[base]) => self.prefetch(base, offset),
            (Reserved::StreamingStore, &[base, value]) => self.streaming_store(base, value),
            (Reserved::RareCall, &[callee, argument]) => {
                let args = [(callee, RAX), (argument, PARAMETERS[0])].map(|(value, register)| {
                    Arg::Implicit(Operand::reg_fixed_use(self.register(value).vreg, register))
                });
                self.push(Kind::RareCall, &args);
            }
            (Reserved::Gather, &[base, offsets]) => self.gather(base, offsets),
            (Reserved::MaskedLoad { bytes }, &[base, mask]) => self.masked_load(bytes, base, mask),
            (Reserved::MaskedStore { bytes }, &[base, mask, a]) => {
                self.masked_store(bytes, base, mask, a)
            }
            _ => return None,
        }
        Some(())
    }

    /// Writes `a & b` as `!x & y`, if one of them is an inversion.
    pub(super) fn and_not(&self, a: Value, b: Value) -> Option<(Value, Value)> {
        let inverted = |value| match self.function.definition(value)?.1 {
            InstructionData::Binary { opcode: Opcode::Bxor, args: [x, ones] } => {
                self.is_filled_with(0xff, ones).then_some(x)
            }
            _ => None,
        };
        inverted(a).map(|x| (x, b)).or_else(|| inverted(b).map(|x| (x, a)))
    }

    fn vector_unary(&mut self, opcode: Opcode, a: Value) -> Option<()> {
        let (write, ty) = (Arg::Write(self.result()), self.result_type());
        let rounding = |mode| (table::ROUND, Some(Arg::Byte(QUIETLY + mode)));
        let (pair, immediate) = match opcode {
            Opcode::Sqrt => (table::SQRT, None),
            Opcode::Popcnt => (table::POPCOUNT, None),
            Opcode::Iabs => (table::ABS, None),
            Opcode::Nearest => rounding(0),
            Opcode::Floor => rounding(1),
            Opcode::Ceil => rounding(2),
            Opcode::Trunc => rounding(3),
            Opcode::Fneg => {
                let args = [write, self.read(a), self.sign_bits(ty)];
                self.emit_sized(by_lane(table::XOR, ty), register_bytes(ty), &args);
                return Some(());
            }
            Opcode::ScalarToVector => {
                let args = [write, self.integer_source(a)];
                self.emit_sized(by_lane(table::FROM_INTEGER, ty), 16, &args);
                return Some(());
            }
            Opcode::Splat => {
                self.splat(a);
                return Some(());
            }
            _ => return None,
        };
        self.unary(by_lane(pair, ty), a, immediate);
        Some(())
    }

    fn vector_binary(&mut self, opcode: Opcode, a: Value, b: Value) -> Option<()> {
        let ty = self.result_type();
        let family = match ty.lane_bits() {
            8 | 16 => narrow_family(opcode, ty.lane_bits() == 16)?,
            _ => by_lane(binary_families(opcode)?, ty),
        };
        match opcode {
            Opcode::Fsub | Opcode::Fdiv | Opcode::Isub => self.binary(family, a, b, None),
            Opcode::Ishl | Opcode::Ushr | Opcode::Sshr | Opcode::Rotl => {
                let args =
                    [Arg::Write(self.result()), self.read(a), Arg::Byte(self.integer(b)? as u8)];
                self.emit_sized(family, register_bytes(ty), &args);
            }
            Opcode::Band if let Some((inverted, other)) = self.and_not(a, b) => {
                self.binary(by_lane(table::AND_NOT, ty), inverted, other, None);
            }
            _ => self.commutative(family, a, b),
        }
        Some(())
    }

    /// Emits `args`, and then an immediate or a mask if there is one.
    fn emit_with(&mut self, family: Family, bytes: usize, args: &[Arg], last: Option<Arg>) {
        let mut args: SmallVec<[Arg; 4]> = args.into();
        args.extend(last);
        self.emit_sized(family, bytes, &args);
    }

    fn unary(&mut self, family: Family, a: Value, last: Option<Arg>) {
        let bytes = register_bytes(self.type_of(a));
        let args = [Arg::Write(self.result()), self.vector_source(family, a, bytes)];
        self.emit_with(family, bytes, &args, last);
    }

    fn binary(&mut self, family: Family, a: Value, b: Value, last: Option<Arg>) {
        let bytes = register_bytes(self.type_of(a));
        let args = [Arg::Write(self.result()), self.read(a), self.vector_source(family, b, bytes)];
        self.emit_with(family, bytes, &args, last);
    }

    fn commutative(&mut self, family: Family, a: Value, b: Value) {
        let (a, b) = if self.prefers_swapped(a, b) { (b, a) } else { (a, b) };
        self.binary(family, a, b, None);
    }

    /// Only the last operand can be in memory, which includes being spilled.
    fn prefers_swapped(&self, a: Value, b: Value) -> bool {
        let rank =
            |value| (self.is_in_memory(value), !self.analysis.is_in_same_loop(value, self.current));
        rank(a) > rank(b)
    }

    /// An operation that overwrites its first operand.
    fn ternary(&mut self, family: Family, [a, b, c]: [Value; 3], last: Option<Arg>) {
        let result = self.result();
        let bytes = result.bytes.into();
        let first = Arg::Update(self.register(a), result.vreg);
        let args = [first, self.read(b), self.vector_source(family, c, bytes)];
        self.emit_with(family, bytes, &args, last);
    }

    /// An operation whose result is `factor` times as wide as the part of `a` that it reads.
    fn widening(&mut self, family: Family, a: Value, factor: usize) {
        let result = self.result();
        let bytes = usize::from(result.bytes);
        let args = [Arg::Write(result), self.vector_source(family, a, bytes / factor)];
        self.emit_sized(family, bytes, &args);
    }

    /// An operation that reads a register, and whose result is narrower.
    fn narrowing(&mut self, family: Family, a: Value, last: Option<Arg>) {
        let args = [Arg::Write(self.result()), self.read(a)];
        self.emit_with(family, register_bytes(self.type_of(a)), &args, last);
    }

    fn fused_product(&mut self, operands: [Value; 3]) {
        let negated = operands.map(|value| {
            self.operand_of(Opcode::Fneg, value).filter(|&x| self.type_of(x) == self.type_of(value))
        });
        let [a, b, c] = [0, 1, 2].map(|i| negated[i].unwrap_or(operands[i]));
        let forms = match (negated[0].is_some() != negated[1].is_some(), negated[2].is_some()) {
            (false, false) => table::FMADD,
            (false, true) => table::FMSUB,
            (true, false) => table::FNMADD,
            (true, true) => table::FNMSUB,
        };
        let (a, b) = if self.prefers_swapped(a, b) { (b, a) } else { (a, b) };
        // The result overwrites one operand, best one that is not needed afterward.
        let is_free =
            |value| self.is_in_memory(value) || self.analysis.dies_at(value, self.current);
        let (order, operands) = match (self.is_in_memory(b), self.is_in_memory(c)) {
            (true, _) if is_free(a) && !is_free(c) => (0, [a, c, b]),
            (false, true) if is_free(a) => (1, [a, b, c]),
            (false, true) if is_free(b) => (1, [b, a, c]),
            _ if is_free(c) => (2, [c, a, b]),
            _ if is_free(b) && !self.is_in_memory(b) => (1, [b, a, c]),
            _ => (0, [a, c, b]),
        };
        self.ternary(by_lane(&forms[2 * order..], self.result_type()), operands, None);
    }

    fn splat(&mut self, scalar: Value) {
        let (result, ty) = (self.result(), self.type_of(scalar));
        let (pair, source) = if let Some(address) = self.fold_load(scalar, ty.bytes() as usize) {
            (table::BROADCAST, Arg::Memory(address))
        } else if ty.is_float() {
            (table::BROADCAST, Arg::ReadAnywhere(self.register(scalar)))
        } else if self.machine.is_avx512 {
            (table::BROADCAST_INTEGER, self.read(scalar))
        } else {
            let (low, source) = (self.temporary(self.result_type()).sized(16), self.read(scalar));
            self.emit_sized(by_lane(table::FROM_INTEGER, ty), 16, &[Arg::Write(low), source]);
            (table::BROADCAST, Arg::Read(low))
        };
        self.emit_sized(by_lane(pair, ty), result.bytes.into(), &[Arg::Write(result), source]);
    }

    fn concatenate(&mut self, low: Value, high: Value) {
        let result = self.result();
        let bytes = usize::from(result.bytes);
        let low = Arg::Read(self.register(low).sized(bytes));
        let high = self.vector_source(table::INSERT_CHUNK, high, bytes / 2);
        let args = [Arg::Write(result), low, high, Arg::Byte(1)];
        match bytes {
            64 => self.emit(Code::EVEX_Vinsertf64x4_zmm_k1z_zmm_ymmm256_imm8, &args),
            _ => self.emit_sized(table::INSERT_CHUNK, bytes, &args),
        }
    }

    fn blend(&mut self, mask: Value, a: Value, b: Value) {
        let (ty, zeroes_others) = (self.result_type(), self.is_filled_with(0, b));
        let predicate = Some(Arg::Predicate { mask: self.register(mask).vreg, zeroes_others });
        if zeroes_others {
            // A move from memory would have to be aligned.
            self.narrowing(by_lane(table::MOVE, ty), a, predicate);
        } else {
            self.binary(by_lane(table::BLEND_BY_MASK, ty), b, a, predicate);
        }
    }

    fn compare_floats(&mut self, condition: FloatCC, a: Value, b: Value) -> Option<()> {
        let (condition, a, b) = if self.prefers_swapped(a, b) {
            (condition.swap_args(), b, a)
        } else {
            (condition, a, b)
        };
        let predicate = match condition {
            FloatCC::Equal => 0x00,
            FloatCC::Unordered => 0x03,
            FloatCC::NotEqual => 0x04,
            FloatCC::LessThan => 0x11,
            FloatCC::LessThanOrEqual => 0x12,
            FloatCC::GreaterThanOrEqual => 0x1d,
            FloatCC::GreaterThan => 0x1e,
            _ => return None,
        };
        self.binary(
            by_lane(table::COMPARE_FLOAT, self.type_of(a)),
            a,
            b,
            Some(Arg::Byte(predicate)),
        );
        Some(())
    }

    fn compare_integers(&mut self, condition: IntCC, a: Value, b: Value) {
        let unsigned = condition.unsigned();
        let predicate = match unsigned {
            IntCC::Equal => 0,
            IntCC::UnsignedLessThan => 1,
            IntCC::UnsignedLessThanOrEqual => 2,
            IntCC::NotEqual => 4,
            IntCC::UnsignedGreaterThanOrEqual => 5,
            _ => 6,
        };
        let pair =
            if condition == unsigned { table::COMPARE_UNSIGNED } else { table::COMPARE_SIGNED };
        self.binary(by_lane(pair, self.type_of(a)), a, b, Some(Arg::Byte(predicate)));
    }

    fn convert(&mut self, a: Value, signed: bool) {
        let (from, to) = (self.type_of(a).lane_type(), self.result_type().lane_type());
        let by_widths = |families: &[Family]| by_lane(&families[by_lane(&[0, 2], from)..], to);
        let family = match (from.is_float(), to.is_float(), signed) {
            (true, true, _) => by_lane(&[table::DEMOTE, table::PROMOTE], to),
            (true, false, true) => by_widths(table::FLOAT_TO_SIGNED),
            (true, false, false) => by_widths(table::FLOAT_TO_UNSIGNED),
            (false, true, true) => by_widths(table::SIGNED_TO_FLOAT),
            (false, true, false) => by_widths(table::UNSIGNED_TO_FLOAT),
            _ if to.bits() == 32 => return self.narrowing(table::TRUNCATE[2], a, None),
            (_, _, true) => table::SIGN_EXTEND[2],
            (_, _, false) => table::ZERO_EXTEND[2],
        };
        if to.bits() > from.bits() {
            self.widening(family, a, 2);
        } else {
            self.unary(family, a, None);
        }
    }
}

fn narrow_family(opcode: Opcode, has_words: bool) -> Option<Family> {
    let pair = match opcode {
        Opcode::UaddSat if !has_words => return Some(table::SATURATING_ADD_BYTES),
        Opcode::Imul if has_words => return Some(table::MUL_WORDS),
        Opcode::Iadd => table::ADD_NARROW,
        Opcode::Isub => table::SUB_NARROW,
        Opcode::Smin => table::MIN_SIGNED_NARROW,
        Opcode::Umin => table::MIN_UNSIGNED_NARROW,
        Opcode::Smax => table::MAX_SIGNED_NARROW,
        Opcode::Umax => table::MAX_UNSIGNED_NARROW,
        _ => return None,
    };
    Some(pair[usize::from(has_words)])
}

fn binary_families(opcode: Opcode) -> Option<&'static [Family]> {
    Some(match opcode {
        Opcode::Fadd => table::ADD_FLOAT,
        Opcode::Fsub => table::SUB_FLOAT,
        Opcode::Fmul => table::MUL_FLOAT,
        Opcode::Fdiv => table::DIV_FLOAT,
        Opcode::Iadd => table::ADD,
        Opcode::Isub => table::SUB,
        Opcode::Imul => table::MUL,
        Opcode::Smin => table::MIN_SIGNED,
        Opcode::Umin => table::MIN_UNSIGNED,
        Opcode::Smax => table::MAX_SIGNED,
        Opcode::Umax => table::MAX_UNSIGNED,
        Opcode::Band => table::AND,
        Opcode::Bor => table::OR,
        Opcode::Bxor => table::XOR,
        Opcode::Ishl => table::SHL_BY,
        Opcode::Ushr => table::SHR_LOGICAL_BY,
        Opcode::Sshr => table::SHR_ARITHMETIC_BY,
        Opcode::Rotl => table::ROTATE_BY,
        _ => return None,
    })
}
