//! Arithmetic on floats.

use cranelift_codegen::ir::condcodes::FloatCC;
use cranelift_codegen::ir::{self, InstructionData, MemFlagsData, Opcode, types};

use super::{Emitter, check_same_type};
use crate::native::function::Reserved;
use crate::native::{FloatCondition, Lane, Value};

impl Emitter {
    pub(crate) fn div(&mut self, a: Value, b: Value) -> Value {
        self.binary(Opcode::Fdiv, a, b)
    }

    pub(crate) fn sqrt(&mut self, a: Value) -> Value {
        self.unary(Opcode::Sqrt, a)
    }

    /// `1 / sqrt(a)` to 14 bits, for a whole vector of f64 with AVX-512.
    pub(crate) fn estimate_inverse_root(&mut self, a: Value) -> Option<Value> {
        let is_there = self.is_avx512() && a.lane == Lane::F64 && a.lanes() == 8;
        is_there
            .then(|| a.with(self.reserved(Reserved::InverseRoot, &[a.raw], self.raw_type(a.raw))))
    }

    pub(crate) fn floor(&mut self, a: Value) -> Value {
        self.unary(Opcode::Floor, a)
    }

    pub(crate) fn ceil(&mut self, a: Value) -> Value {
        self.unary(Opcode::Ceil, a)
    }

    pub(crate) fn trunc(&mut self, a: Value) -> Value {
        self.unary(Opcode::Trunc, a)
    }

    /// Rounds to the nearest integer, and a tie to the even one.
    pub(crate) fn nearest(&mut self, a: Value) -> Value {
        self.unary(Opcode::Nearest, a)
    }

    /// `a * b + c`, rounded once if [`Self::has_fma`].
    pub(crate) fn fma(&mut self, a: Value, b: Value, c: Value) -> Value {
        if !self.has_fma {
            let product = self.mul(a, b);
            return self.add(product, c);
        }
        self.fused_multiply_add(a, b, c)
    }

    /// `a * b + c`, always rounded once. Without [`Self::has_fma`], Cranelift calls C's `fma` for
    /// each lane; such a processor has no wide functions, which could not.
    pub(crate) fn fused_multiply_add(&mut self, a: Value, b: Value, c: Value) -> Value {
        check_same_type(a, c);
        let (a, b) = self.commuted(a, b);
        a.with(self.raw_ternary(Opcode::Fma, [a.raw, b.raw, c.raw]))
    }

    /// `a * 2^exponent` for a whole `exponent`, rounded once, where that is one instruction.
    pub(crate) fn scale(&mut self, a: Value, exponent: Value) -> Option<Value> {
        self.can_scale(a).then(|| self.reserved_binary(Reserved::Scale, a, exponent))
    }

    pub(crate) fn can_scale(&self, a: Value) -> bool {
        self.is_avx512() && !a.is_scalar()
    }

    pub(crate) fn copysign(&mut self, magnitude: Value, sign: Value) -> Value {
        let sign_bit = self.bits_like(sign, sign.lane.sign_bit());
        self.merge_bits(sign_bit, sign, magnitude)
    }

    /// The minimum of IEEE 754-2019: a NaN propagates, and -0 is below 0.
    pub(crate) fn minimum(&mut self, a: Value, b: Value) -> Value {
        let (a, b) = self.commuted(a, b);
        match self.known_float(b) {
            Some(f64::INFINITY) => a,
            _ if !self.is_x86 => self.binary(Opcode::Fmin, a, b),
            Some(bound) if bound.is_nan() => b,
            Some(bound) if bound != 0.0 || bound.is_sign_positive() => self.min_or_second(b, a),
            _ => self.in_vectors([a, b], |emitter, [a, b]| {
                // The two orders differ only on a NaN or on two zeros, and the union of their
                // bits is then a NaN or -0.
                let (first, second) = (emitter.min_or_second(a, b), emitter.min_or_second(b, a));
                emitter.or(first, second)
            }),
        }
    }

    /// The maximum of IEEE 754-2019: a NaN propagates, and 0 is above -0.
    pub(crate) fn maximum(&mut self, a: Value, b: Value) -> Value {
        let (a, b) = self.commuted(a, b);
        match self.known_float(b) {
            Some(f64::NEG_INFINITY) => a,
            _ if !self.is_x86 => self.binary(Opcode::Fmax, a, b),
            Some(bound) if bound.is_nan() => b,
            Some(bound) if bound != 0.0 || bound.is_sign_negative() => self.max_or_second(b, a),
            Some(_) => {
                // Adding 0 turns -0 into 0, and changes nothing else.
                let greater = self.max_or_second(b, a);
                self.add(greater, b)
            }
            None => self.in_vectors([a, b], |emitter, [a, b]| {
                let (first, second) = (emitter.max_or_second(a, b), emitter.max_or_second(b, a));
                if emitter.is_avx512() {
                    let sign = emitter.bits_like(a, a.lane.sign_bit());
                    let args = [first.raw, second.raw, sign.raw];
                    let ty = emitter.raw_type(a.raw);
                    // The sign if both have it, and any other bit if either has it.
                    return a.with(emitter.reserved(Reserved::Logic(0b1101_0100), &args, ty));
                }
                let unordered = emitter.compare_float(FloatCondition::Unordered, a, b);
                let nan = emitter.mask_bits(unordered, a.lane);
                let common = emitter.and(first, second);
                emitter.or(common, nan)
            }),
        }
    }

    /// `a < b ? a : b`.
    pub(crate) fn min_or_second(&mut self, a: Value, b: Value) -> Value {
        if self.is_plain_bound(a) {
            return self.binary(Opcode::Fmin, a, b);
        } else if !self.is_wide() {
            return self.first_if_less(a, b, a, b);
        }
        self.in_vectors([a, b], |emitter, [a, b]| {
            emitter.reserved_binary(Reserved::MinOrSecond, a, b)
        })
    }

    /// `a > b ? a : b`.
    pub(crate) fn max_or_second(&mut self, a: Value, b: Value) -> Value {
        if self.is_plain_bound(a) {
            return self.binary(Opcode::Fmax, a, b);
        } else if !self.is_wide() {
            return self.first_if_less(b, a, a, b);
        }
        self.in_vectors([a, b], |emitter, [a, b]| {
            emitter.reserved_binary(Reserved::MaxOrSecond, a, b)
        })
    }

    /// Whether IEEE's extremes are one instruction, and beside `a` give the other operand just where a
    /// comparison would.
    fn is_plain_bound(&self, a: Value) -> bool {
        !self.is_x86 && self.known_float(a).is_some_and(|bound| bound.abs() > 0.0)
    }

    pub(crate) fn compare_float(&mut self, condition: FloatCondition, a: Value, b: Value) -> Value {
        self.compare_floats_by_code(condition.code(), a, b)
    }

    pub(super) fn compare_floats_by_code(&mut self, cond: FloatCC, a: Value, b: Value) -> Value {
        check_same_type(a, b);
        debug_assert!(a.lane.is_float());
        if a.is_scalar() && self.is_wide() {
            return self
                .in_vectors([a, b], |emitter, [a, b]| emitter.compare_floats_by_code(cond, a, b));
        }
        let args = [a, b].map(|operand| self.compared(operand));
        let raw = if self.is_avx512() {
            self.reserved(Reserved::CompareFloat(cond), &args, types::I16)
        } else {
            let data = InstructionData::FloatCompare { opcode: Opcode::Fcmp, args, cond };
            self.pure(data, self.raw_type(a.raw))
        };
        Value::new(raw, Lane::Mask, a.lanes())
    }

    /// Cranelift folds a load into `cmpps`, which faults on an unaligned address before AVX. A
    /// bitcast to the same type costs nothing, and hides the load from it.
    fn compared(&mut self, operand: Value) -> ir::Value {
        let is_loaded =
            matches!(self.definition(operand.raw), Some((_, InstructionData::Load { .. })));
        if !self.is_sse || operand.is_scalar() || !is_loaded {
            return operand.raw;
        }
        let flags = self.memory_flags(MemFlagsData::new());
        let data =
            InstructionData::LoadNoOffset { opcode: Opcode::Bitcast, arg: operand.raw, flags };
        self.pure(data, self.raw_type(operand.raw))
    }

    /// `x < y ? a : b`, in the form for which Cranelift selects a minimum or a maximum.
    fn first_if_less(&mut self, x: Value, y: Value, a: Value, b: Value) -> Value {
        let less = self.compare_float(FloatCondition::Lt, x, y);
        if a.is_scalar() {
            return a.with(self.raw_ternary(Opcode::Select, [less.raw, a.raw, b.raw]));
        }
        let less = self.mask_bits(less, a.lane);
        a.with(self.raw_ternary(Opcode::Bitselect, [less.raw, a.raw, b.raw]))
    }
}
