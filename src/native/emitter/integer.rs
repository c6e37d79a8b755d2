//! Arithmetic on integers, and the operations that they share with floats.

use cranelift_codegen::ir::condcodes::{CondCode, IntCC};
use cranelift_codegen::ir::{InstructionData, Opcode, types};

use super::{Emitter, check_same_type};
use crate::native::function::{Backend, Reserved};
use crate::native::{IntCondition, Lane, Value};

impl Emitter {
    pub(crate) fn add(&mut self, a: Value, b: Value) -> Value {
        let (a, b) = self.commuted(a, b);
        if a.lane.is_float() {
            return self.binary(Opcode::Fadd, a, b);
        }
        match (self.known_int(a), self.known_int(b)) {
            (Some(x), Some(y)) => return self.int_like(a, x.wrapping_add(y)),
            (_, Some(0)) => return a,
            _ => {}
        }
        // Constant terms move outward, where a load or a store takes them as its displacement.
        let ((x, x_offset), (y, y_offset)) = (self.split_offset(a), self.split_offset(b));
        if x_offset == 0 && y_offset == 0 {
            return self.binary(Opcode::Iadd, a, b);
        }
        match self.known_int(b) {
            Some(offset) => self.add_constant(x, x_offset.wrapping_add(offset)),
            None => {
                let sum = self.add(x, y);
                self.add_constant(sum, x_offset.wrapping_add(y_offset))
            }
        }
    }

    pub(crate) fn sub(&mut self, a: Value, b: Value) -> Value {
        check_same_type(a, b);
        if a.lane.is_float() {
            return self.binary(Opcode::Fsub, a, b);
        }
        match self.known_int(b) {
            Some(y) => self.add_constant(a, y.wrapping_neg()),
            None if a == b => self.int_like(a, 0),
            None => self.binary(Opcode::Isub, a, b),
        }
    }

    pub(crate) fn mul(&mut self, a: Value, b: Value) -> Value {
        let (a, b) = self.commuted(a, b);
        if a.lane.is_float() {
            return self.binary(Opcode::Fmul, a, b);
        }
        if let Some(factor) = self.known_int(b) {
            if let Some(x) = self.known_int(a) {
                return self.int_like(a, x.wrapping_mul(factor));
            }
            let (x, offset) = self.split_offset(a);
            if factor == 0 {
                return b;
            } else if offset != 0 {
                let product = self.mul(x, b);
                return self.add_constant(product, offset.wrapping_mul(factor));
            } else if (factor as u64).is_power_of_two() {
                return self.shl_by(a, factor.trailing_zeros());
            }
        }
        if a.lane == Lane::I64 && !a.is_scalar() && self.backend == Backend::Avx2 {
            let (a_high, b_high) = (self.shr_logical_by(a, 32), self.shr_logical_by(b, 32));
            let first = self.mul_low_halves(a_high, b, false);
            let second = self.mul_low_halves(a, b_high, false);
            let middle = self.add(first, second);
            let middle = self.shl_by(middle, 32);
            let low = self.mul_low_halves(a, b, false);
            return self.add(low, middle);
        }
        self.binary(Opcode::Imul, a, b)
    }

    pub(crate) fn neg(&mut self, a: Value) -> Value {
        if !a.lane.is_float() {
            let zero = self.int_like(a, 0);
            self.sub(zero, a)
        } else if let Some(bits) = self.known_bits(a) {
            self.bits_like(a, bits ^ a.lane.sign_bit())
        } else if let Some([negated]) = self.operands_of(Opcode::Fneg, a) {
            negated
        } else {
            self.unary(Opcode::Fneg, a)
        }
    }

    pub(crate) fn abs(&mut self, a: Value) -> Value {
        if a.lane.is_float() {
            if !self.is_x86 && self.known_bits(a).is_none() {
                return self.unary(Opcode::Fabs, a);
            }
            return self.and_constant(a, !a.lane.sign_bit());
        }
        if self.is_wide() && !self.has_full_vector_ops(a) || self.known_int(a).is_some() {
            let negated = self.neg(a);
            return self.max_int(a, negated, true);
        }
        self.unary(Opcode::Iabs, a)
    }

    pub(crate) fn min_int(&mut self, a: Value, b: Value, signed: bool) -> Value {
        match signed {
            true => self.extreme(Opcode::Smin, IntCondition::Lt, a, b),
            false => self.extreme(Opcode::Umin, IntCondition::Below, a, b),
        }
    }

    pub(crate) fn max_int(&mut self, a: Value, b: Value, signed: bool) -> Value {
        match signed {
            true => self.extreme(Opcode::Smax, IntCondition::Gt, a, b),
            false => self.extreme(Opcode::Umax, IntCondition::Above, a, b),
        }
    }

    pub(crate) fn compare_int(&mut self, condition: IntCondition, a: Value, b: Value) -> Value {
        check_same_type(a, b);
        debug_assert!(matches!(a.lane, Lane::I32 | Lane::I64));
        match (self.known_int(a), self.known_int(b)) {
            (Some(x), Some(y)) => self.mask(a.lanes(), condition.holds(x, y)),
            _ if a == b => self.mask(a.lanes(), condition.holds(0, 0)),
            _ if let Some(outcome) = self.decided(condition, a, b) => self.mask(1, outcome),
            (Some(_), None) => self.compare_by_code(condition.code().swap_args(), b, a),
            _ => self.compare_by_code(condition.code(), a, b),
        }
    }

    /// Shifts each lane by its own amount, which is below the width.
    pub(crate) fn shl(&mut self, a: Value, amounts: Value) -> Value {
        self.shift(Opcode::Ishl, a, amounts)
    }

    pub(crate) fn shr_logical(&mut self, a: Value, amounts: Value) -> Value {
        self.shift(Opcode::Ushr, a, amounts)
    }

    pub(crate) fn shr_arithmetic(&mut self, a: Value, amounts: Value) -> Value {
        self.shift(Opcode::Sshr, a, amounts)
    }

    pub(crate) fn shl_by(&mut self, a: Value, amount: u32) -> Value {
        self.shift_by(Opcode::Ishl, a, amount)
    }

    pub(crate) fn shr_logical_by(&mut self, a: Value, amount: u32) -> Value {
        self.shift_by(Opcode::Ushr, a, amount)
    }

    pub(crate) fn shr_arithmetic_by(&mut self, a: Value, amount: u32) -> Value {
        self.shift_by(Opcode::Sshr, a, amount)
    }

    pub(crate) fn popcount(&mut self, a: Value) -> Value {
        let in_vectors = self.is_avx512() && self.has_vector_popcount;
        let is_native = if a.is_scalar() { !self.is_wide() } else { in_vectors };
        if is_native {
            return self.unary(Opcode::Popcnt, a);
        } else if !self.is_x86 {
            return self.neon_popcount(a);
        }
        let odd_bits = self.shr_logical_by(a, 1);
        let odd_bits = self.and_constant(odd_bits, 0x5555_5555_5555_5555);
        let pairs = self.sub(a, odd_bits);
        let odd_pairs = self.shr_logical_by(pairs, 2);
        let odd_pairs = self.and_constant(odd_pairs, 0x3333_3333_3333_3333);
        let even_pairs = self.and_constant(pairs, 0x3333_3333_3333_3333);
        let nibbles = self.add(even_pairs, odd_pairs);
        let odd_nibbles = self.shr_logical_by(nibbles, 4);
        let bytes = self.add(nibbles, odd_nibbles);
        let mut sums = self.and_constant(bytes, 0x0f0f_0f0f_0f0f_0f0f);
        for step in 3..a.lane.bits().ilog2() {
            let upper = self.shr_logical_by(sums, 1 << step);
            sums = self.add(sums, upper);
        }
        self.and_constant(sums, 0x7f)
    }

    pub(crate) fn leading_zeros(&mut self, a: Value) -> Value {
        if a.is_scalar() && !self.is_wide() {
            return self.unary(Opcode::Clz, a);
        }
        let mut smeared = a;
        for step in 0..a.lane.bits().ilog2() {
            let shifted = self.shr_logical_by(smeared, 1 << step);
            smeared = self.or(smeared, shifted);
        }
        let zeros = self.not(smeared);
        self.popcount(zeros)
    }

    /// The same integer, as a value that nothing is known of and that is made right here.
    pub(crate) fn opaque(&mut self, a: Value) -> Value {
        let data = InstructionData::Binary { opcode: Opcode::Bor, args: [a.raw; 2] };
        a.with(self.place_value(data, self.raw_type(a.raw), self.depth()))
    }

    pub(super) fn add_constant(&mut self, a: Value, constant: i64) -> Value {
        let constant = self.int_like(a, constant);
        self.add(a, constant)
    }

    pub(super) fn compare_with(&mut self, condition: IntCondition, a: Value, b: i64) -> Value {
        let b = self.int_like(a, b);
        self.compare_int(condition, a, b)
    }

    /// Writes an index or an address as a value plus a constant.
    pub(super) fn split_offset(&self, a: Value) -> (Value, i64) {
        if a.lane == Lane::I64
            && a.is_scalar()
            && let Some([x, y]) = self.operands_of(Opcode::Iadd, a)
            && let Some(offset) = self.known_int(y)
        {
            return (x, offset);
        }
        (a, 0)
    }

    /// The operand and the amount of a shift by a constant.
    pub(super) fn constant_shift(&self, opcode: Opcode, a: Value) -> Option<(Value, u32)> {
        let [shifted, amount] = self.operands_of(opcode, a)?;
        Some((shifted, self.known_bits(amount)? as u32))
    }

    /// Shifts or rotates by an amount below the width.
    pub(super) fn shift_by(&mut self, opcode: Opcode, a: Value, amount: u32) -> Value {
        debug_assert!(matches!(a.lane, Lane::I32 | Lane::I64));
        let amount = amount % a.lane.bits() as u32;
        if amount == 0 {
            return a;
        }
        if let (Some(signed), Some(bits)) = (self.known_int(a), self.known_bits(a)) {
            match opcode {
                Opcode::Ishl => return self.bits_like(a, bits << amount),
                Opcode::Ushr => return self.bits_like(a, bits >> amount),
                Opcode::Sshr => return self.int_like(a, signed >> amount),
                _ => {}
            }
        }
        if opcode == Opcode::Ishl {
            if let Some((x, right)) = self.constant_shift(Opcode::Ushr, a)
                && right == amount
                && !a.is_scalar()
            {
                return self.and_constant(x, u64::MAX << amount);
            }
            let (x, offset) = self.split_offset(a);
            if offset != 0 {
                let shifted = self.shl_by(x, amount);
                return self.add_constant(shifted, offset << amount);
            }
        }
        if opcode == Opcode::Rotl && !a.is_scalar() && !self.is_avx512() {
            return self.rotate_bytes(a, amount as usize / 8);
        }
        if opcode == Opcode::Sshr && self.lacks_arithmetic_shift(a) {
            let amounts = self.int_like(a, amount.into());
            return self.shr_arithmetic_from_logical(a, amounts);
        }
        let amount = self.int(Lane::I32, 1, amount.into());
        self.shift_all_lanes(opcode, a, amount)
    }

    /// Whether `a` is a vector with one-instruction minimum, maximum and absolute value.
    fn has_full_vector_ops(&self, a: Value) -> bool {
        !a.is_scalar() && (a.lane == Lane::I32 || self.is_avx512())
    }

    fn extreme(&mut self, opcode: Opcode, wins: IntCondition, a: Value, b: Value) -> Value {
        let (a, b) = self.commuted(a, b);
        for (loser, winner) in [(a, b), (b, a)] {
            if self.decided(wins, loser, winner) == Some(false) {
                return winner;
            }
        }
        if self.has_full_vector_ops(a) && self.known_int(a).is_none() {
            return self.binary(opcode, a, b);
        }
        let first = self.compare_int(wins, a, b);
        self.select(first, a, b)
    }

    pub(super) fn compare_by_code(&mut self, cond: IntCC, a: Value, b: Value) -> Value {
        use IntCC::*;
        let raw = match cond {
            _ if !a.is_scalar() && self.is_avx512() => {
                self.reserved(Reserved::CompareInt(cond), &[a.raw, b.raw], types::I16)
            }
            _ if a.is_scalar() || !self.is_x86 || matches!(cond, Equal | SignedGreaterThan) => {
                let args = [a.raw, b.raw];
                let data = InstructionData::IntCompare { opcode: Opcode::Icmp, args, cond };
                self.pure(data, self.raw_type(a.raw))
            }
            SignedLessThan | UnsignedLessThan => self.compare_by_code(cond.swap_args(), b, a).raw,
            UnsignedGreaterThan => {
                let sign = self.bits_like(a, a.lane.sign_bit());
                let (a, b) = (self.xor(a, sign), self.xor(b, sign));
                self.compare_by_code(SignedGreaterThan, a, b).raw
            }
            _ => {
                let opposite = self.compare_by_code(cond.complement(), a, b);
                self.not(opposite).raw
            }
        };
        Value::new(raw, Lane::Mask, a.lanes())
    }

    fn shift(&mut self, opcode: Opcode, a: Value, amounts: Value) -> Value {
        check_same_type(a, amounts);
        if let Some(amount) = self.known_int(amounts) {
            return self.shift_by(opcode, a, amount as u32);
        }
        match opcode {
            _ if a.is_scalar() => self.shift_all_lanes(opcode, a, amounts),
            _ if !self.is_wide() => self.lane_by_lane(a, amounts, |emitter, a, amount| {
                emitter.shift_all_lanes(opcode, a, amount)
            }),
            Opcode::Ishl => self.reserved_binary(Reserved::ShiftLeft, a, amounts),
            Opcode::Sshr if self.lacks_arithmetic_shift(a) => {
                self.shr_arithmetic_from_logical(a, amounts)
            }
            _ => {
                let signed = opcode == Opcode::Sshr;
                self.reserved_binary(Reserved::ShiftRight { signed }, a, amounts)
            }
        }
    }

    fn shift_all_lanes(&mut self, opcode: Opcode, a: Value, amount: Value) -> Value {
        let data = InstructionData::Binary { opcode, args: [a.raw, amount.raw] };
        a.with(self.pure(data, self.raw_type(a.raw)))
    }

    fn rotate_bytes(&mut self, a: Value, count: usize) -> Value {
        let size = a.lane.bits() / 8;
        let source = |to: usize| (to / size * size + (to + size - count) % size) as u8;
        a.with(self.shuffle_bytes_in_chunks(a.raw, std::array::from_fn(source)))
    }

    fn lacks_arithmetic_shift(&self, a: Value) -> bool {
        self.backend == Backend::Avx2 && a.lane == Lane::I64 && !a.is_scalar()
    }

    fn shr_arithmetic_from_logical(&mut self, a: Value, amounts: Value) -> Value {
        let sign = self.bits_like(a, a.lane.sign_bit());
        let sign = self.shr_logical(sign, amounts);
        let shifted = self.shr_logical(a, amounts);
        let flipped = self.xor(shifted, sign);
        self.sub(flipped, sign)
    }
}
