//! High products and integer division.

use cranelift_codegen::ir::{InstructionData, Opcode, types};

use super::convert::TWO_TO_52;
use super::{Emitter, check_same_type};
use crate::native::function::Reserved;
use crate::native::{IntCondition, Lane, Value};

const LOW_HALF: u64 = 0xffff_ffff;

impl Emitter {
    /// The upper half of the double-width product.
    pub(crate) fn mul_high(&mut self, a: Value, b: Value, signed: bool) -> Value {
        let (a, b) = self.commuted(a, b);
        if let (Some(x), Some(y)) = (self.known_wide(a, signed), self.known_wide(b, signed)) {
            return self.int_like(a, (x.wrapping_mul(y) >> a.lane.bits()) as i64);
        }
        match a.lane {
            _ if a.is_scalar() => {
                self.binary(if signed { Opcode::Smulhi } else { Opcode::Umulhi }, a, b)
            }
            Lane::I32 => self.on_even_and_odd_lanes(a, b, |emitter, a, b| {
                let product = emitter.mul_low_halves(a, b, signed);
                emitter.shr_logical_by(product, 32)
            }),
            _ if self.is_wide() => self.mul_high_by_halves(a, b, signed),
            _ => self.lane_by_lane(a, b, |emitter, a, b| emitter.mul_high(a, b, signed)),
        }
    }

    /// The quotient, rounded toward zero. No lane may divide by zero or overflow.
    pub(crate) fn div_int(&mut self, a: Value, b: Value, signed: bool) -> Value {
        check_same_type(a, b);
        match self.known_wide(b, signed) {
            // Division by zero is excluded, so this code never runs.
            Some(0 | 1) => a,
            Some(divisor) if signed => self.div_by_signed_constant(a, divisor),
            Some(divisor) => self.div_by_unsigned_constant(a, divisor as u128),
            None if a.is_scalar() => {
                // Never hoisted, since it traps on what only the loop's test may have excluded.
                let opcode = if signed { Opcode::Sdiv } else { Opcode::Udiv };
                let data = InstructionData::Binary { opcode, args: [a.raw, b.raw] };
                a.with(self.place_value(data, self.raw_type(a.raw), self.depth()))
            }
            None if a.lane == Lane::I32 => self.div_through_floats(a, b, signed),
            None => self.lane_by_lane(a, b, |emitter, a, b| emitter.div_int(a, b, signed)),
        }
    }

    /// The remainder, with the sign of `a`. No lane may divide by zero or overflow.
    pub(crate) fn rem_int(&mut self, a: Value, b: Value, signed: bool) -> Value {
        if let Some(divisor) = self.known_bits(b).filter(|bits| !signed && bits.is_power_of_two()) {
            return self.and_constant(a, divisor - 1);
        }
        let quotient = self.div_int(a, b, signed);
        let product = self.mul(quotient, b);
        self.sub(a, product)
    }

    /// The products of the low 32 bits of `I64` lanes.
    pub(super) fn mul_low_halves(&mut self, a: Value, b: Value, signed: bool) -> Value {
        if self.is_wide() {
            return self.reserved_binary(Reserved::MulLowHalves { signed }, a, b);
        }
        // Cranelift selects one widening multiplication for this.
        let [a, b] = [a, b].map(|value| {
            let low = self.convert(value, Lane::I32, signed);
            self.convert(low, Lane::I64, signed)
        });
        self.binary(Opcode::Imul, a, b)
    }

    fn known_wide(&self, value: Value, signed: bool) -> Option<i128> {
        if signed {
            self.known_int(value).map(From::from)
        } else {
            self.known_bits(value).map(From::from)
        }
    }

    /// Applies to `I32` vectors an operation that reads the low halves of `I64` lanes and gives
    /// results of 32 bits, zero-extended.
    fn on_even_and_odd_lanes(
        &mut self,
        a: Value,
        b: Value,
        operation: impl Fn(&mut Self, Value, Value) -> Value,
    ) -> Value {
        let ty = self.raw_type(a.raw);
        let pairs = self.vector_type(types::I64, ty.bits() as usize);
        let [x, y] = [a, b].map(|value| {
            Value::new(self.cast(value.raw, pairs), Lane::I64, pairs.lane_count() as usize)
        });
        let even = operation(self, x, y);
        let (x, y) = (self.shr_logical_by(x, 32), self.shr_logical_by(y, 32));
        let odd = operation(self, x, y);
        let odd = self.shl_by(odd, 32);
        let both = self.or(even, odd);
        a.with(self.cast(both.raw, ty))
    }

    fn mul_high_by_halves(&mut self, a: Value, b: Value, signed: bool) -> Value {
        let (a_high, b_high) = (self.shr_logical_by(a, 32), self.shr_logical_by(b, 32));
        let [low, first, second, high] = [(a, b), (a_high, b), (a, b_high), (a_high, b_high)]
            .map(|(x, y)| self.mul_low_halves(x, y, false));
        let carry = self.shr_logical_by(low, 32);
        let first = self.add(first, carry);
        let carry = self.and_constant(first, LOW_HALF);
        let second = self.add(second, carry);
        let mut result = high;
        for middle in [first, second] {
            let carry = self.shr_logical_by(middle, 32);
            result = self.add(result, carry);
        }
        if signed {
            // Read as unsigned, a negative factor is too large by 2^64.
            for (factor, other) in [(a, b), (b, a)] {
                let negative = self.compare_with(IntCondition::Lt, factor, 0);
                let zero = self.int_like(a, 0);
                let excess = self.select(negative, other, zero);
                result = self.sub(result, excess);
            }
        }
        result
    }

    /// An f64 quotient of 32-bit integers is never rounded across an integer.
    fn div_through_floats(&mut self, a: Value, b: Value, signed: bool) -> Value {
        let (x, y) = if signed { (self.abs(a), self.abs(b)) } else { (a, b) };
        let magnitude = self.on_even_and_odd_lanes(x, y, |emitter, x, y| {
            let [x, y] = [x, y].map(|value| emitter.low_half_to_f64(value));
            let quotient = emitter.div(x, y);
            let quotient = emitter.trunc(quotient);
            let bias = emitter.float_like(quotient, TWO_TO_52);
            let biased = emitter.add(quotient, bias);
            let bits = emitter.bitcast(biased, Lane::I64);
            emitter.and_constant(bits, LOW_HALF)
        });
        if !signed {
            return magnitude;
        }
        let signs = self.xor(a, b);
        let negative = self.shr_arithmetic_by(signs, 31);
        let flipped = self.xor(magnitude, negative);
        self.sub(flipped, negative)
    }

    /// Multiplies by a rounded reciprocal, as in Granlund and Montgomery's method.
    fn div_by_unsigned_constant(&mut self, a: Value, divisor: u128) -> Value {
        let shift = divisor.ilog2();
        if divisor.is_power_of_two() {
            return self.shr_logical_by(a, shift);
        }
        let width = a.lane.bits() as u32;
        let scale = 1u128 << (width + shift);
        let reciprocal = scale.div_ceil(divisor);
        let scaled = if reciprocal * divisor - scale <= 1 << shift {
            let reciprocal = self.bits_like(a, reciprocal as u64);
            self.mul_high(a, reciprocal, false)
        } else {
            // The reciprocal needs one more bit than a lane has; its top bit adds `a` itself.
            let reciprocal = (((2 << shift) - divisor) << width) / divisor + 1;
            let reciprocal = self.bits_like(a, reciprocal as u64);
            let high = self.mul_high(a, reciprocal, false);
            let difference = self.sub(a, high);
            let half = self.shr_logical_by(difference, 1);
            self.add(high, half)
        };
        self.shr_logical_by(scaled, shift)
    }

    fn div_by_signed_constant(&mut self, a: Value, divisor: i128) -> Value {
        let (magnitude, width) = (divisor.unsigned_abs(), a.lane.bits() as u32);
        let shift = magnitude.ilog2();
        let negative = self.shr_arithmetic_by(a, width - 1);
        let quotient = if magnitude == 1 {
            a
        } else if magnitude.is_power_of_two() {
            let bias = self.shr_logical_by(negative, width - shift);
            let biased = self.add(a, bias);
            self.shr_arithmetic_by(biased, shift)
        } else {
            let reciprocal = self.bits_like(a, ((1 << (width + shift)) / magnitude + 1) as u64);
            let high = self.mul_high(a, reciprocal, true);
            let scaled = self.add(high, a);
            let floor = self.shr_arithmetic_by(scaled, shift);
            self.sub(floor, negative)
        };
        if divisor < 0 { self.neg(quotient) } else { quotient }
    }
}
