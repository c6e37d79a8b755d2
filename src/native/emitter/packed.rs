//! Integers of 8 or 16 bits, several to each `I32` lane of a whole vector.
//!
//! Bitwise operations need nothing more. Nothing here makes a mask, which AVX-512 would keep apart.

use cranelift_codegen::ir::{InstructionData, Opcode, Type, types};

use super::lanes::CHUNK_BYTES;
use super::{Emitter, PerLane};
use crate::native::function::Reserved;
use crate::native::{Access, Lane, Storage, Value};

/// An operation on each of the packed integers. Sums and products wrap.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum PackedOp {
    Add,
    Subtract,
    Multiply,
    Minimum { signed: bool },
    Maximum { signed: bool },
}

impl Emitter {
    pub(crate) fn packed(&mut self, op: PackedOp, bytes: usize, a: Value, b: Value) -> Value {
        let opcode = match op {
            PackedOp::Add => Opcode::Iadd,
            PackedOp::Subtract => Opcode::Isub,
            PackedOp::Multiply if bytes == 1 => return self.multiply_bytes(a, b),
            PackedOp::Multiply => Opcode::Imul,
            PackedOp::Minimum { signed: true } => Opcode::Smin,
            PackedOp::Minimum { signed: false } => Opcode::Umin,
            PackedOp::Maximum { signed: true } => Opcode::Smax,
            PackedOp::Maximum { signed: false } => Opcode::Umax,
        };
        self.on_parts(opcode, if bytes == 1 { types::I8 } else { types::I16 }, a, b)
    }

    /// Reverses the order of the integers within each lane.
    pub(crate) fn reverse_packed(&mut self, bytes: usize, a: Value) -> Value {
        let in_first_lane = if bytes == 1 { 0x0001_0203 } else { 0x0100_0302 };
        let in_lane = |lane: i64| in_first_lane + lane % 4 * 0x0404_0404;
        let indices: PerLane<_> = (0..a.lanes() as i64).map(in_lane).collect();
        let indices = self.int_lanes(Lane::I32, &indices);
        self.swizzle(a, indices)
    }

    /// For each byte of `indices`, which is below `count`, that byte of a table in memory.
    pub(crate) fn look_up_bytes(
        &mut self,
        table: Value,
        count: usize,
        indices: Value,
        access: Access,
    ) -> Value {
        let mut found = self.int_like(indices, 0);
        for first in (0..count).step_by(CHUNK_BYTES) {
            // The last part overlaps the one before, and finds the same bytes there.
            let first = first.min(count.saturating_sub(CHUNK_BYTES));
            let start = self.add_constant(table, first as i64);
            let part = self.byte_table(start, count.min(CHUNK_BYTES), indices.lanes(), access);
            let first = self.int_like(indices, first as i64 * 0x0101_0101);
            let within = self.packed(PackedOp::Subtract, 1, indices, first);
            let own = self.swizzle(part, within);
            found = self.or(found, own);
        }
        found
    }

    /// Up to 16 bytes, in each 128 bits of a vector.
    fn byte_table(&mut self, start: Value, count: usize, lanes: usize, access: Access) -> Value {
        if count == CHUNK_BYTES {
            let offsets: PerLane<_> = (0..lanes as i64).map(|lane| Some(lane % 4 * 4)).collect();
            return self.load(Storage::I32, start, &offsets, access);
        }
        let mut words = [self.int(Lane::I32, 1, 0); 4];
        for position in 0..count {
            let byte = self.load(Storage::U8, start, &[Some(position as i64)], access);
            let byte = self.shl_by(byte, 8 * (position as u32 % 4));
            words[position / 4] = self.or(words[position / 4], byte);
        }
        let words: PerLane<_> = (0..lanes).map(|lane| Some(words[lane % 4])).collect();
        self.vector_of(Lane::I32, &words)
    }

    /// Picks bytes within each 128 bits. An index of 16 or more gives 0.
    fn swizzle(&mut self, table: Value, indices: Value) -> Value {
        if !self.is_wide() {
            return self.on_parts(Opcode::Swizzle, types::I8, table, indices);
        }
        // The instruction gives 0 where the top bit is set.
        let bias = self.int_like(indices, 0x7070_7070);
        let indices = self.on_parts(Opcode::UaddSat, types::I8, indices, bias);
        self.reserved_binary(Reserved::PermuteBytes, table, indices)
    }

    /// No processor multiplies bytes, so the even and the odd ones take a product of 16 bits each.
    fn multiply_bytes(&mut self, a: Value, b: Value) -> Value {
        let even = self.packed(PackedOp::Multiply, 2, a, b);
        let even = self.and_constant(even, 0x00ff_00ff);
        let (a, b) = (self.shr_logical_by(a, 8), self.and_constant(b, 0xff00_ff00));
        let odd = self.packed(PackedOp::Multiply, 2, a, b);
        self.or(even, odd)
    }

    fn on_parts(&mut self, opcode: Opcode, part: Type, a: Value, b: Value) -> Value {
        let whole = self.raw_type(a.raw);
        let ty = self.vector_type(part, whole.bits() as usize);
        let args = [a, b].map(|value| self.cast(value.raw, ty));
        let result = self.pure(InstructionData::Binary { opcode, args }, ty);
        a.with(self.cast(result, whole))
    }
}
