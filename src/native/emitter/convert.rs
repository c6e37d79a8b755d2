//! Conversions between lane types.

use cranelift_codegen::ir::{Opcode, types};

use super::Emitter;
use crate::native::function::{Backend, Reserved};
use crate::native::{FloatCondition, IntCondition, Lane, Storage, Value};

const TWO_TO_31: f64 = (1u64 << 31) as f64;
const TWO_TO_32: f64 = (1u64 << 32) as f64;
/// Adding this to a small integer puts the integer in the low bits of an f64.
pub(super) const TWO_TO_52: f64 = (1u64 << 52) as f64;

impl Emitter {
    /// The same bits as another lane type of the same width.
    pub(crate) fn bitcast(&mut self, a: Value, to: Lane) -> Value {
        if a.lane == to {
            return a;
        }
        assert!(a.lane.bits() == to.bits() && a.lane != Lane::Mask && to != Lane::Mask);
        match self.known_bits(a) {
            Some(bits) => self.constant_bits(to, a.lanes(), bits),
            None => Value::new(self.cast(a.raw, self.type_for(to, a.lanes())), to, a.lanes()),
        }
    }

    /// Converts as Rust's `as` does; `signed` describes the integer side, or the source if both
    /// are integers. A mask becomes 0 or 1, and a number becomes whether it is not zero.
    pub(crate) fn convert(&mut self, a: Value, to: Lane, signed: bool) -> Value {
        if a.lane == to {
            return a;
        } else if let Some(folded) = self.convert_constant(a, to, signed) {
            return folded;
        } else if let Some(simpler) = self.simplify_resize(a, to, signed) {
            return simpler;
        }
        match (a.lane, to) {
            (Lane::Mask, _) => self.mask_to_number(a, to),
            (Lane::I32 | Lane::I64, Lane::Mask) => self.compare_with(IntCondition::Ne, a, 0),
            (Lane::F32 | Lane::F64, Lane::Mask) => self.compare_to(FloatCondition::Ne, a, 0.0),
            (from, _) if a.is_scalar() && self.is_wide() && (from.is_float() || to.is_float()) => {
                self.in_vectors([a], |emitter, [a]| emitter.convert(a, to, signed))
            }
            _ if a.is_scalar() => self.convert_by(scalar_opcode(a.lane, to, signed), a, to),
            (from, _) if from.is_float() == to.is_float() => self.resize_lanes(a, to, signed),
            (Lane::I32 | Lane::I64, _) => self.ints_to_floats(a, to, signed),
            (Lane::F32 | Lane::F64, _) => self.floats_to_ints(a, to, signed),
        }
    }

    /// Widens the f16 in the low bits of each `I32` lane.
    pub(crate) fn f16_to_f32(&mut self, bits: Value) -> Value {
        if self.is_wide() {
            return self.in_vectors([bits], |emitter, [bits]| {
                let packed = emitter.pack(bits, Storage::U16);
                let ty = emitter.type_for(Lane::F32, bits.lanes());
                let raw = emitter.reserved(Reserved::HalfToSingle, &[packed], ty);
                Value::new(raw, Lane::F32, bits.lanes())
            });
        }
        let magnitude = self.and_constant(bits, 0x7fff);
        let shifted = self.shl_by(magnitude, 13);
        let normal = self.add_constant(shifted, 112 << 23);
        // A denormal is the difference between two normal numbers.
        let biased = self.add_constant(shifted, 113 << 23);
        let biased = self.bitcast(biased, Lane::F32);
        let bias = self.bits_like(biased, 113 << 23);
        let denormal = self.sub(biased, bias);
        let denormal = self.bitcast(denormal, Lane::I32);
        let infinity = self.int_like(bits, 0x7f80_0000);
        let nan = self.or_constant(shifted, 0x7fc0_0000);
        let mut result = denormal;
        for (above, case) in [(0x3ff, normal), (0x7bff, infinity), (0x7c00, nan)] {
            let applies = self.compare_with(IntCondition::Gt, magnitude, above);
            result = self.select(applies, case, result);
        }
        let sign = self.and_constant(bits, 0x8000);
        let sign = self.shl_by(sign, 16);
        let result = self.or(result, sign);
        self.bitcast(result, Lane::F32)
    }

    /// Rounds to the nearest f16, and gives its bits in `I32` lanes.
    pub(crate) fn f32_to_f16(&mut self, a: Value) -> Value {
        if self.is_wide() {
            return self.in_vectors([a], |emitter, [a]| {
                let ty = emitter.vector_type(types::I32, 16 * a.lanes());
                let packed = emitter.reserved(Reserved::SingleToHalf, &[a.raw], ty);
                emitter.unpack(packed, Storage::U16, a.lanes())
            });
        }
        let bits = self.bitcast(a, Lane::I32);
        let magnitude = self.and_constant(bits, 0x7fff_ffff);
        // Next to 0.5, an f32 has the spacing of f16's denormals.
        let (absolute, half) = (self.abs(a), self.float_like(a, 0.5));
        let denormal = self.add(absolute, half);
        let denormal = self.bitcast(denormal, Lane::I32);
        let denormal = self.and_constant(denormal, 0x7ff);
        let truncated = self.shr_logical_by(magnitude, 13);
        let odd = self.and_constant(truncated, 1);
        let biased = self.add_constant(magnitude, 0xfff - (112 << 23));
        let biased = self.add(biased, odd);
        let normal = self.shr_logical_by(biased, 13);
        let infinity = self.int_like(bits, 0x7c00);
        let payload = self.and_constant(truncated, 0x3ff);
        let nan = self.or_constant(payload, 0x7e00);
        let mut result = denormal;
        for (above, case) in [(0x387f_ffff, normal), (0x477f_ffff, infinity), (0x7f80_0000, nan)] {
            let applies = self.compare_with(IntCondition::Gt, magnitude, above);
            result = self.select(applies, case, result);
        }
        let sign = self.shr_logical_by(bits, 16);
        let sign = self.and_constant(sign, 0x8000);
        self.or(result, sign)
    }

    /// The low 32 bits of each `I64` lane, unsigned.
    pub(super) fn low_half_to_f64(&mut self, a: Value) -> Value {
        let low = self.and_constant(a, 0xffff_ffff);
        let biased = self.or_constant(low, TWO_TO_52.to_bits());
        let biased = self.bitcast(biased, Lane::F64);
        self.add_float(biased, -TWO_TO_52)
    }

    fn add_float(&mut self, a: Value, constant: f64) -> Value {
        let constant = self.float_like(a, constant);
        self.add(a, constant)
    }

    fn compare_to(&mut self, condition: FloatCondition, a: Value, constant: f64) -> Value {
        let constant = self.float_like(a, constant);
        self.compare_float(condition, a, constant)
    }

    fn convert_constant(&mut self, a: Value, to: Lane, signed: bool) -> Option<Value> {
        if to.is_float()
            && let Some(value) = self.known_float(a).filter(|value| !value.is_nan())
        {
            return Some(self.float(to, a.lanes(), value));
        }
        let value = i128::from(self.known_int(a)?);
        let value = if signed { value } else { value & i128::from(a.lane.all_ones()) };
        let bits = match to {
            Lane::F32 => (value as f32).to_bits().into(),
            Lane::F64 => (value as f64).to_bits(),
            Lane::Mask | Lane::I32 | Lane::I64 => value as u64,
        };
        Some(self.constant_bits(to, a.lanes(), bits))
    }

    /// Index arithmetic often widens a splat, or narrows what it has just widened.
    fn simplify_resize(&mut self, a: Value, to: Lane, signed: bool) -> Option<Value> {
        if !matches!((a.lane, to), (Lane::I32, Lane::I64) | (Lane::I64, Lane::I32)) {
            return None;
        }
        if let Some([scalar]) = self.operands_of(Opcode::Splat, a) {
            let resized = self.convert(Value::new(scalar.raw, a.lane, 1), to, signed);
            return Some(self.splat(resized, a.lanes()));
        }
        let [narrow] =
            self.operands_of(Opcode::Sextend, a).or(self.operands_of(Opcode::Uextend, a))?;
        (self.raw_type(narrow.raw) == to.scalar_type()).then(|| Value::new(narrow.raw, to, 1))
    }

    fn mask_to_number(&mut self, mask: Value, to: Lane) -> Value {
        if !mask.is_scalar() {
            let one = self.int(Lane::I32, 1, 1);
            let one = self.convert(one, to, true);
            let one = self.splat(one, mask.lanes());
            let zero = self.bits_like(one, 0);
            return self.select(mask, one, zero);
        }
        let bit = self.convert_by(Opcode::Uextend, mask, to.as_int());
        self.convert(bit, to, true)
    }

    /// Converts by an opcode that is polymorphic in its result.
    fn convert_by(&mut self, opcode: Opcode, a: Value, to: Lane) -> Value {
        Value::new(self.raw_unary(opcode, self.type_for(to, a.lanes()), a.raw), to, a.lanes())
    }

    /// Converts by one instruction of a wide function.
    fn convert_directly(&mut self, a: Value, to: Lane, signed: bool) -> Value {
        let ty = self.type_for(to, a.lanes());
        Value::new(self.reserved(Reserved::Convert { signed }, &[a.raw], ty), to, a.lanes())
    }

    /// Widens or narrows a vector of integers or of floats.
    fn resize_lanes(&mut self, a: Value, to: Lane, signed: bool) -> Value {
        let raw = match (to, self.backend) {
            (Lane::I32, Backend::Cranelift | Backend::Avx2) => {
                let low_halves = [Some(0), Some(2), Some(4), Some(6)];
                let packed = self.shuffle_words(a.raw, &low_halves[..a.lanes()]);
                self.cast(packed, self.type_for(to, a.lanes()))
            }
            (_, Backend::Avx2 | Backend::Avx512) => return self.convert_directly(a, to, signed),
            (Lane::F32, _) => self.unary(Opcode::Fvdemote, a).raw,
            (Lane::F64, _) => self.unary(Opcode::FvpromoteLow, a).raw,
            _ => self.unary(if signed { Opcode::SwidenLow } else { Opcode::UwidenLow }, a).raw,
        };
        Value::new(raw, to, a.lanes())
    }

    fn ints_to_floats(&mut self, a: Value, to: Lane, signed: bool) -> Value {
        match (a.lane, to, self.backend) {
            (_, _, Backend::Avx512) => self.convert_directly(a, to, signed),
            (Lane::I32, _, Backend::Avx2) if signed => self.convert_directly(a, to, true),
            (Lane::I32, Lane::F32, Backend::Avx2) => {
                let halves = [self.shr_logical_by(a, 16), self.and_constant(a, 0xffff)];
                let [high, low] = halves.map(|half| self.convert(half, to, true));
                let scale = self.float_like(high, 65536.0);
                self.fma(high, scale, low)
            }
            (Lane::I32, Lane::F32, _) => self.convert_by(scalar_opcode(a.lane, to, signed), a, to),
            (Lane::I32, _, _) => {
                let wide = self.convert(a, Lane::I64, signed);
                match signed || !self.is_x86 {
                    true => self.convert_by(Opcode::FcvtFromSint, wide, to),
                    false => self.low_half_to_f64(wide),
                }
            }
            (_, Lane::F64, _) if !self.is_x86 => {
                self.convert_by(scalar_opcode(a.lane, to, signed), a, to)
            }
            (_, Lane::F64, _) => self.i64_to_f64(a, signed),
            _ => {
                let exact = self.round_to_odd(a, signed);
                let exact = self.convert(exact, Lane::F64, signed);
                self.convert(exact, to, signed)
            }
        }
    }

    /// Converts each half exactly, so that only their sum is rounded.
    fn i64_to_f64(&mut self, a: Value, signed: bool) -> Value {
        let bias = TWO_TO_32 * if signed { TWO_TO_52 + TWO_TO_31 } else { TWO_TO_52 };
        let high = self.shr_logical_by(a, 32);
        let bias_bits = self.bits_like(a, bias.to_bits());
        let high = self.xor(high, bias_bits);
        let high = self.bitcast(high, Lane::F64);
        let high = self.add_float(high, -bias);
        let low = self.low_half_to_f64(a);
        self.add(high, low)
    }

    /// Makes an integer fit an f64 without changing the f32 that it rounds to.
    fn round_to_odd(&mut self, a: Value, signed: bool) -> Value {
        let low = self.and_constant(a, 0x7ff);
        let sticky = self.add_constant(low, 0x7ff);
        let rounded = self.or(a, sticky);
        let rounded = self.and_constant(rounded, !0x7ff);
        let magnitude = if signed { self.abs(a) } else { a };
        let large = self.compare_with(IntCondition::Above, magnitude, 1 << 53);
        self.select(large, rounded, a)
    }

    fn floats_to_ints(&mut self, a: Value, to: Lane, signed: bool) -> Value {
        let is_single = a.lane == Lane::F32 && to == Lane::I32;
        if is_single && !self.is_wide() {
            return self.convert_by(scalar_opcode(a.lane, to, signed), a, to);
        }
        if !self.is_x86 {
            let doubles = self.convert(a, Lane::F64, signed);
            let long =
                self.convert_by(scalar_opcode(Lane::F64, Lane::I64, signed), doubles, Lane::I64);
            return if to == Lane::I64 { long } else { self.neon_saturate(long, signed) };
        }
        let is_direct = self.is_avx512() || is_single && signed;
        let a = if is_direct || is_single { a } else { self.convert(a, Lane::F64, signed) };
        let zero = self.float_like(a, 0.0);
        let a = if signed {
            let is_number = self.compare_float(FloatCondition::Eq, a, a);
            self.select(is_number, a, zero)
        } else {
            self.max_or_second(a, zero)
        };
        let greatest = if signed { to.sign_bit() - 1 } else { to.all_ones() };
        let limit = (u128::from(greatest) + 1) as f64;
        let converted = if is_direct {
            self.convert_directly(a, to, signed)
        } else if is_single {
            self.f32_to_u32(a)
        } else {
            let least = self.float_like(a, -limit);
            let a = if signed { self.max_or_second(a, least) } else { a };
            self.f64_to_int(a, to)
        };
        if is_direct && !signed {
            return converted;
        }
        let overflows = self.compare_to(FloatCondition::Ge, a, limit);
        let greatest = self.bits_like(converted, greatest);
        self.select(overflows, greatest, converted)
    }

    /// For values in range.
    fn f32_to_u32(&mut self, a: Value) -> Value {
        let is_large = self.compare_to(FloatCondition::Ge, a, TWO_TO_31);
        let wrapped = self.add_float(a, -TWO_TO_32);
        let wrapped = self.select(is_large, wrapped, a);
        self.convert_directly(wrapped, Lane::I32, true)
    }

    /// For values in range, signed or not.
    fn f64_to_int(&mut self, a: Value, to: Lane) -> Value {
        let low_bits = |emitter: &mut Self, integer| {
            let biased = emitter.add_float(integer, 1.5 * TWO_TO_52);
            emitter.bitcast(biased, Lane::I64)
        };
        let whole = self.trunc(a);
        if to == Lane::I32 {
            let bits = low_bits(self, whole);
            return self.convert(bits, to, true);
        }
        let (down, up) = (self.float_like(a, TWO_TO_32.recip()), self.float_like(a, -TWO_TO_32));
        let high = self.mul(whole, down);
        let high = self.floor(high);
        let low = self.fma(high, up, whole);
        let (high, low) = (low_bits(self, high), low_bits(self, low));
        let (high, low) = (self.shl_by(high, 32), self.and_constant(low, 0xffff_ffff));
        self.or(high, low)
    }
}

fn scalar_opcode(from: Lane, to: Lane, signed: bool) -> Opcode {
    match (from, to) {
        (Lane::I32, Lane::I64) if signed => Opcode::Sextend,
        (Lane::I32, Lane::I64) => Opcode::Uextend,
        (Lane::I64, Lane::I32) => Opcode::Ireduce,
        (Lane::F32, Lane::F64) => Opcode::Fpromote,
        (Lane::F64, Lane::F32) => Opcode::Fdemote,
        (Lane::F32 | Lane::F64, _) if signed => Opcode::FcvtToSintSat,
        (Lane::F32 | Lane::F64, _) => Opcode::FcvtToUintSat,
        _ if signed => Opcode::FcvtFromSint,
        _ => Opcode::FcvtFromUint,
    }
}
