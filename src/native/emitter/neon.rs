//! The forms in which Cranelift's aarch64 back end finds single instructions.

use cranelift_codegen::ir::{self, InstructionData, Opcode, types};

use super::Emitter;
use super::lanes::byte_indices;
use crate::native::{Lane, Value};

/// The words that one instruction takes from two registers, of which the second has words 4 to 7.
const ONE_INSTRUCTION: [[usize; 4]; 16] = [
    // dup
    [0, 0, 0, 0],
    [1, 1, 1, 1],
    [2, 2, 2, 2],
    [3, 3, 3, 3],
    // rev64
    [1, 0, 3, 2],
    // ext
    [1, 2, 3, 4],
    [2, 3, 4, 5],
    [3, 4, 5, 6],
    // zip1 and zip2, of words and of pairs of them
    [0, 4, 1, 5],
    [2, 6, 3, 7],
    [0, 1, 4, 5],
    [2, 3, 6, 7],
    // uzp1 and uzp2
    [0, 2, 4, 6],
    [1, 3, 5, 7],
    // trn1 and trn2
    [0, 4, 2, 6],
    [1, 5, 3, 7],
];

impl Emitter {
    /// Picks words from two registers, which may be the same. A general shuffle needs neighbouring
    /// registers and loads its indices each time, so words that may hold anything are chosen to avoid it.
    pub(super) fn neon_shuffle(
        &mut self,
        sources: [ir::Value; 2],
        words: &[Option<usize>],
    ) -> ir::Value {
        let [a, b] = sources;
        for operands in [[a, a], [b, b], [a, b], [b, a]] {
            let gives = |taken: usize, wanted: usize| {
                operands[taken / 4] == sources[wanted / 4] && taken % 4 == wanted % 4
            };
            let suits = |pattern: &[usize; 4]| {
                pattern
                    .iter()
                    .zip(words)
                    .all(|(&taken, wanted)| wanted.is_none_or(|word| gives(taken, word)))
            };
            if let Some(pattern) = ONE_INSTRUCTION.into_iter().find(suits) {
                return self.shuffle_bytes(
                    operands[0],
                    operands[1],
                    byte_indices(&pattern.map(Some)),
                );
            }
        }
        match a == b {
            true => self.neon_table_lookup(a, byte_indices(words).map(|byte| byte % 16)),
            false => self.shuffle_bytes(a, b, byte_indices(words)),
        }
    }

    /// Reorders the bytes of one register, by indices that can stay in another.
    pub(super) fn neon_table_lookup(&mut self, raw: ir::Value, bytes: [u8; 16]) -> ir::Value {
        let args =
            [self.cast(raw, types::I8X16), self.vector_constant(types::I8X16, bytes.to_vec())];
        let found =
            self.pure(InstructionData::Binary { opcode: Opcode::Swizzle, args }, types::I8X16);
        self.cast(found, self.raw_type(raw))
    }

    /// Counts the bits of each byte, and adds up neighbours.
    pub(super) fn neon_popcount(&mut self, a: Value) -> Value {
        let bytes = self.cast(a.raw, types::I8X16);
        let mut counts = self.raw_unary(Opcode::Popcnt, types::I8X16, bytes);
        for wider in [types::I16X8, types::I32X4] {
            let args = [Opcode::UwidenLow, Opcode::UwidenHigh]
                .map(|opcode| self.raw_unary(opcode, self.raw_type(counts), counts));
            counts =
                self.pure(InstructionData::Binary { opcode: Opcode::IaddPairwise, args }, wider);
        }
        let counts = a.with(self.cast(counts, self.raw_type(a.raw)));
        if a.lane == Lane::I32 {
            return counts;
        }
        let upper = self.shr_logical_by(counts, 32);
        let sums = self.add(counts, upper);
        self.and_constant(sums, 0x7f)
    }

    /// Narrows a vector of `I64` to the nearest `I32`.
    pub(super) fn neon_saturate(&mut self, a: Value, signed: bool) -> Value {
        let opcode = if signed { Opcode::Snarrow } else { Opcode::Uunarrow };
        let raw = self.pure(InstructionData::Binary { opcode, args: [a.raw; 2] }, types::I64X2);
        Value::new(raw, Lane::I32, a.lanes())
    }

    /// Splits a displacement that a load or a store of so many bytes cannot hold. Cranelift would add it
    /// for each access, while neighbours share this sum, which it does not look into since it is a difference.
    pub(super) fn neon_addressing(
        &mut self,
        base: ir::Value,
        offset: i32,
        bytes: i32,
    ) -> (ir::Value, i32) {
        let is_scaled = offset % bytes == 0 && (0..4096).contains(&(offset / bytes));
        if is_scaled || (-256..256).contains(&offset) {
            return (base, offset);
        }
        let near = offset.rem_euclid(256);
        let far = self.int(Lane::I64, 1, i64::from(near) - i64::from(offset));
        (self.binary(Opcode::Isub, Value::new(base, Lane::I64, 1), far).raw, near)
    }
}
