//! Bitwise operations, masks and selection.
//!
//! A scalar mask is an `i8` of 0 or 1. On AVX-512 a vector mask has a bit for each lane; elsewhere
//! it has lanes of all ones or zeros, as wide as what was compared, and is resized where it is used.

use cranelift_codegen::ir::condcodes::CondCode;
use cranelift_codegen::ir::{InstructionData, Opcode, Type, types};

use super::{Emitter, check_same_type};
use crate::native::function::Reserved;
use crate::native::{IntCondition, Lane, Value};

/// How many logical operations deep a scalar mask is searched for comparisons of floats.
const CONDITION_DEPTH: usize = 2;

impl Emitter {
    pub(crate) fn and(&mut self, a: Value, b: Value) -> Value {
        let (a, b) = self.commuted(a, b);
        match (self.known_bits(a), self.known_bits(b)) {
            (Some(x), Some(y)) => self.bits_like(a, x & y),
            (_, Some(0)) => b,
            _ if a == b || self.is_all_ones(b) => a,
            _ => self.bitwise(Opcode::Band, a, b),
        }
    }

    pub(crate) fn or(&mut self, a: Value, b: Value) -> Value {
        let (a, b) = self.commuted(a, b);
        match (self.known_bits(a), self.known_bits(b)) {
            (Some(x), Some(y)) => self.bits_like(a, x | y),
            (_, Some(0)) => a,
            _ if a == b || self.is_all_ones(b) => b,
            _ => match self.rotation(a, b).or_else(|| self.rotation(b, a)) {
                Some((rotated, amount)) => self.shift_by(Opcode::Rotl, rotated, amount),
                None => self.bitwise_after_and(Opcode::Bor, 0b1111_1000, a, b),
            },
        }
    }

    pub(crate) fn xor(&mut self, a: Value, b: Value) -> Value {
        let (a, b) = self.commuted(a, b);
        match (self.known_bits(a), self.known_bits(b)) {
            (Some(x), Some(y)) if a.lane == Lane::Mask => {
                self.mask(a.lanes(), (x == 0) != (y == 0))
            }
            (Some(x), Some(y)) => self.bits_like(a, x ^ y),
            (_, Some(0)) => a,
            _ if a == b => self.bits_like(a, 0),
            _ => self.bitwise_after_and(Opcode::Bxor, 0b0111_1000, a, b),
        }
    }

    pub(crate) fn not(&mut self, a: Value) -> Value {
        if let Some(inverse) = self.inverse_of(a) {
            return inverse;
        }
        if let Some((_, InstructionData::IntCompare { args, cond, .. })) = self.definition(a.raw)
            && a.is_scalar()
        {
            let data =
                InstructionData::IntCompare { opcode: Opcode::Icmp, args, cond: cond.complement() };
            return a.with(self.pure(data, self.raw_type(args[0])));
        }
        let ones = self.bits_like(a, u64::MAX);
        self.xor(a, ones)
    }

    /// `a` where the mask is set and `b` elsewhere. A scalar mask can also choose between vectors.
    pub(crate) fn select(&mut self, mask: Value, a: Value, b: Value) -> Value {
        check_same_type(a, b);
        assert!(mask.lane == Lane::Mask && (mask.is_scalar() || mask.lanes() == a.lanes()));
        match self.known_bits(mask) {
            Some(0) => return b,
            Some(_) => return a,
            None if a == b => return a,
            None => {}
        }
        if let Some(inverse) = self.inverse_of(mask) {
            return self.select(inverse, b, a);
        }
        if a.is_scalar() {
            return self.select_scalars(mask, a, b);
        }
        let mask = if mask.is_scalar() { self.splat(mask, a.lanes()) } else { mask };
        if a.lane == Lane::Mask {
            let difference = self.xor(a, b);
            let change = self.and(mask, difference);
            return self.xor(b, change);
        }
        let ty = self.raw_type(a.raw);
        if self.is_avx512() {
            return a.with(self.reserved(Reserved::Blend, &[mask.raw, a.raw, b.raw], ty));
        }
        let bits = self.mask_bits(mask, a.lane);
        if self.known_bits(b) == Some(0) {
            self.and(bits, a)
        } else if self.is_x86 {
            let args = [bits, a, b].map(|value| self.cast(value.raw, ty.as_int()));
            let blend = self.raw_ternary(Opcode::Blendv, args);
            a.with(self.cast(blend, ty))
        } else {
            a.with(self.raw_ternary(Opcode::Bitselect, [bits.raw, a.raw, b.raw]))
        }
    }

    /// Whether any lane of a mask is set.
    pub(crate) fn any(&mut self, mask: Value) -> Value {
        debug_assert_eq!(mask.lane, Lane::Mask);
        if let Some(bits) = self.known_bits(mask) {
            return self.mask(1, bits != 0);
        } else if mask.is_scalar() {
            return mask;
        }
        let ty = self.raw_type(mask.raw);
        let raw = if self.is_avx512() {
            let live = if mask.lanes() == 16 {
                mask.raw
            } else {
                self.mask_register((1 << mask.lanes()) - 1)
            };
            self.reserved(Reserved::Any, &[mask.raw, live], types::I8)
        } else {
            let mut whole = Value::new(mask.raw, Lane::I32, 4);
            if mask.lanes() < ty.lane_count() as usize {
                let live = self.int_lanes(Lane::I32, &[-1, -1, 0, 0]);
                whole = self.and(whole, live);
            }
            self.raw_unary(Opcode::VanyTrue, ty, whole.raw)
        };
        Value::new(raw, Lane::Mask, 1)
    }

    pub(super) fn and_constant(&mut self, a: Value, bits: u64) -> Value {
        let bits = self.bits_like(a, bits);
        self.and(a, bits)
    }

    pub(super) fn or_constant(&mut self, a: Value, bits: u64) -> Value {
        let bits = self.bits_like(a, bits);
        self.or(a, bits)
    }

    /// The bits of `a` where the constant `chooser` has ones, and those of `b` elsewhere.
    pub(super) fn merge_bits(&mut self, chooser: Value, a: Value, b: Value) -> Value {
        check_same_type(a, b);
        let are_variable = self.known_bits(a).is_none() && self.known_bits(b).is_none();
        if self.is_avx512() && are_variable {
            let (args, ty) = ([a.raw, b.raw, chooser.raw], self.raw_type(a.raw));
            return a.with(self.reserved(Reserved::Logic(0b1110_0100), &args, ty));
        }
        if !self.is_x86 && !a.is_scalar() && are_variable {
            return a.with(self.raw_ternary(Opcode::Bitselect, [chooser.raw, a.raw, b.raw]));
        }
        let others = self.not(chooser);
        let (a, b) = (self.and(a, chooser), self.and(b, others));
        self.or(a, b)
    }

    /// The mask that `mask` is the negation of.
    pub(super) fn inverse_of(&self, mask: Value) -> Option<Value> {
        let [inverse, ones] = self.operands_of(Opcode::Bxor, mask)?;
        self.is_all_ones(ones).then_some(inverse)
    }

    /// A vector mask as lanes of all ones or zeros.
    pub(super) fn mask_bits(&mut self, mask: Value, lane: Lane) -> Value {
        let ty = self.type_for(lane, mask.lanes());
        if self.is_avx512() {
            let [ones, zeros] = [u64::MAX, 0].map(|b| self.constant_bits(lane, mask.lanes(), b));
            return self.select(mask, ones, zeros);
        }
        let resized = self.mask_of_type(mask, ty.as_int());
        Value::new(self.cast(resized.raw, ty), lane, mask.lanes())
    }

    /// Applies a rearrangement of integer lanes to a mask.
    pub(super) fn rearrange_mask(
        &mut self,
        mask: Value,
        rearrange: impl FnOnce(&mut Self, Value) -> Value,
    ) -> Value {
        let bits = if mask.is_scalar() {
            let bit = self.convert(mask, Lane::I32, false);
            self.neg(bit)
        } else {
            self.mask_bits(mask, self.mask_width(mask))
        };
        let bits = rearrange(self, bits);
        if bits.is_scalar() || self.is_avx512() {
            self.compare_with(IntCondition::Ne, bits, 0)
        } else {
            Value::new(bits.raw, Lane::Mask, bits.lanes())
        }
    }

    /// Resizes the lanes of a vector mask; any other value already has the type `ty`.
    pub(super) fn mask_of_type(&mut self, mask: Value, ty: Type) -> Value {
        if self.raw_type(mask.raw) == ty {
            return mask;
        }
        let bits = Value::new(mask.raw, self.mask_width(mask), mask.lanes());
        let lane = if ty.lane_bits() == 64 { Lane::I64 } else { Lane::I32 };
        mask.with(self.convert(bits, lane, true).raw)
    }

    fn mask_width(&self, mask: Value) -> Lane {
        if self.raw_type(mask.raw).lane_bits() == 64 { Lane::I64 } else { Lane::I32 }
    }

    fn is_all_ones(&self, a: Value) -> bool {
        self.known_bits(a).is_some_and(|bits| match a.lane {
            Lane::Mask => bits != 0,
            lane => bits == lane.all_ones(),
        })
    }

    fn bitwise(&mut self, opcode: Opcode, a: Value, b: Value) -> Value {
        let b = self.mask_of_type(b, self.raw_type(a.raw));
        self.binary(opcode, a, b)
    }

    /// On AVX-512, an operation on `x` and `y & z` is one instruction, whose table is `truths`.
    fn bitwise_after_and(&mut self, opcode: Opcode, truths: u8, a: Value, b: Value) -> Value {
        if self.is_avx512() && a.lane != Lane::Mask && !a.is_scalar() {
            for (x, conjunction) in [(a, b), (b, a)] {
                if let Some([y, z]) = self.operands_of(Opcode::Band, conjunction)
                    && self.known_bits(x).is_none()
                {
                    let ty = self.raw_type(a.raw);
                    return a.with(self.reserved(
                        Reserved::Logic(truths),
                        &[x.raw, y.raw, z.raw],
                        ty,
                    ));
                }
            }
        }
        self.bitwise(opcode, a, b)
    }

    /// The value and the amount of the rotation that `high | low` is, if the back end has one.
    fn rotation(&self, high: Value, low: Value) -> Option<(Value, u32)> {
        let (x, left) = self.constant_shift(Opcode::Ishl, high)?;
        let (y, right) = self.constant_shift(Opcode::Ushr, low)?;
        // Before AVX-512, a vector rotates only by whole bytes.
        let is_native = x.is_scalar() || self.is_avx512() || left % 8 == 0;
        (is_native && x == y && (left + right) as usize == x.lane.bits()).then_some((x, left))
    }

    /// On x86, Cranelift selects between floats with a branch. That suits a condition on indices,
    /// but one on data is often unpredictable, so it is redone in vector registers.
    fn select_scalars(&mut self, mask: Value, a: Value, b: Value) -> Value {
        if a.lane.is_float() && self.is_x86 {
            let vector_mask = match self.is_wide() {
                true => Some(self.splat(mask, 2)),
                false => self.float_condition_in_vector(mask, a.lane, CONDITION_DEPTH),
            };
            if let Some(mask) = vector_mask {
                return self.in_vectors([a, b], |emitter, [a, b]| emitter.select(mask, a, b));
            }
        }
        a.with(self.raw_ternary(Opcode::Select, [mask.raw, a.raw, b.raw]))
    }

    /// Recomputes in lane 0 of a vector a scalar mask that depends only on comparisons of `lane`s.
    fn float_condition_in_vector(
        &mut self,
        mask: Value,
        lane: Lane,
        depth: usize,
    ) -> Option<Value> {
        if let Some(bits) = self.known_bits(mask) {
            return Some(self.mask(2, bits != 0));
        }
        match self.definition(mask.raw)?.1 {
            InstructionData::FloatCompare { args, cond, .. }
                if self.raw_type(args[0]) == lane.scalar_type() =>
            {
                let [a, b] = args.map(|raw| self.in_low_lane(Value::new(raw, lane, 1)));
                Some(self.compare_floats_by_code(cond, a, b))
            }
            InstructionData::Binary { opcode, args } if depth > 0 => {
                let a = self.float_condition_in_vector(mask.with(args[0]), lane, depth - 1)?;
                let b = self.float_condition_in_vector(mask.with(args[1]), lane, depth - 1)?;
                Some(self.bitwise(opcode, a, b))
            }
            _ => None,
        }
    }
}
