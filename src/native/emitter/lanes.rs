//! Moves lanes within and between registers.

use cranelift_codegen::ir::{self, Endianness, InstructionData, MemFlagsData, Opcode, Type, types};

use super::{Emitter, PerLane};
use crate::native::function::{Backend, Reserved};
use crate::native::{Lane, Value};

/// The bytes of the 128-bit parts of a register, within which x86 inserts and extracts lanes.
pub(super) const CHUNK_BYTES: usize = 16;

impl Emitter {
    pub(crate) fn splat(&mut self, scalar: Value, lanes: usize) -> Value {
        assert!(scalar.is_scalar());
        if lanes == 1 {
            scalar
        } else if let Some(bits) = self.known_bits(scalar) {
            self.constant_bits(scalar.lane, lanes, bits)
        } else if scalar.lane == Lane::Mask {
            self.rearrange_mask(scalar, |emitter, bits| emitter.splat(bits, lanes))
        } else {
            let ty = self.type_for(scalar.lane, lanes);
            Value::new(self.raw_unary(Opcode::Splat, ty, scalar.raw), scalar.lane, lanes)
        }
    }

    pub(crate) fn extract(&mut self, vector: Value, index: usize) -> Value {
        assert!(index < vector.lanes());
        let lane = vector.lane;
        if vector.is_scalar() {
            return vector;
        } else if let Some(bits) = self.known_bits(vector) {
            return self.constant_bits(lane, 1, bits);
        } else if lane == Lane::Mask {
            return self.rearrange_mask(vector, |emitter, bits| emitter.extract(bits, index));
        } else if let Some(scalar) = self.splatted(vector) {
            return scalar;
        }
        let position = index * lane.bits() / 8;
        Value::new(self.extract_at(vector.raw, lane.scalar_type(), position), lane, 1)
    }

    /// The scalar that the vector is known to have in every lane.
    pub(crate) fn splatted(&mut self, vector: Value) -> Option<Value> {
        let [scalar] = self.operands_of(Opcode::Splat, vector)?;
        Some(Value::new(scalar.raw, vector.lane, 1))
    }

    /// Applies `function` to each half of a vector that fills a wide register, so that it has room to widen
    /// the lanes. It must give back the type that it took.
    pub(crate) fn by_halves(
        &mut self,
        vector: Value,
        mut function: impl FnMut(&mut Self, Value) -> Value,
    ) -> Value {
        let (ty, half) = (self.raw_type(vector.raw), vector.lanes() / 2);
        assert!(self.is_wide() && ty.bits() as usize == self.vector_bits());
        let halves = [0, half].map(|first| {
            let part = self.pick(vector, &(first..first + half).map(Some).collect::<PerLane<_>>());
            function(self, part).raw
        });
        vector.with(self.reserved(Reserved::Concatenate, &halves, ty))
    }

    /// The vector whose lane `i` is lane `indices[i]` of `vector`.
    pub(crate) fn permute(&mut self, vector: Value, indices: &[usize]) -> Value {
        assert!(indices.len() == vector.lanes() && indices.iter().all(|&i| i < indices.len()));
        let indices: PerLane<_> = indices.iter().copied().map(Some).collect();
        if vector.lane == Lane::Mask {
            return self.rearrange_mask(vector, |emitter, bits| emitter.shuffle(bits, &indices));
        }
        self.shuffle(vector, &indices)
    }

    /// The vector whose lane `i` is the lane of `table` that the low bits of `indices[i]` number,
    /// where that is one permutation.
    pub(crate) fn permute_by(&mut self, table: Value, indices: Value) -> Value {
        assert!(self.can_permute_by(table.lane, table.lanes()) && indices.lane == Lane::I32);
        let mut words = indices;
        if table.lane.bits() == 64 {
            // Lane `i` is the words `2 i` and `2 i + 1`.
            let pairs: PerLane<_> = (0..2 * table.lanes()).map(|word| Some(word / 2)).collect();
            let (doubled, halves) = (self.add(indices, indices), [0, 1].repeat(table.lanes()));
            let (firsts, halves) = (self.pick(doubled, &pairs), self.int_lanes(Lane::I32, &halves));
            words = self.add(firsts, halves);
        }
        table.with(self.reserved(
            Reserved::Permute,
            &[words.raw, table.raw],
            self.raw_type(table.raw),
        ))
    }

    pub(crate) fn can_permute_by(&self, lane: Lane, lanes: usize) -> bool {
        self.is_wide() && lane != Lane::Mask && lanes >= 8
    }

    /// [`Self::permute`] to any number of lanes, of which those with `None` may hold anything.
    pub(crate) fn pick(&mut self, vector: Value, indices: &[Option<usize>]) -> Value {
        let (lane, lanes) = (vector.lane, indices.len());
        let stays = |(to, from): (usize, &Option<usize>)| from.is_none_or(|from| from == to);
        if lanes == vector.lanes() && indices.iter().enumerate().all(stays) {
            return vector;
        } else if vector.is_scalar() {
            return self.splat(vector, lanes);
        } else if let [index] = indices {
            return self.extract(vector, index.unwrap_or(0));
        } else if lane == Lane::Mask {
            // The 64-bit lanes of a wide comparison might not fit in the new number.
            let narrow = self.mask_of_type(vector, self.type_for(lane, vector.lanes()));
            return self.rearrange_mask(narrow, |emitter, bits| emitter.pick(bits, indices));
        }
        let widest = lanes.max(vector.lanes());
        let source = self.cast(vector.raw, self.type_for(lane, widest));
        let picked = self.shuffle(Value::new(source, lane, widest), indices);
        Value::new(self.cast(picked.raw, self.type_for(lane, lanes)), lane, lanes)
    }

    /// Lane 0 of each of the vectors, then lane 1 of each, and so on, in as many vectors again.
    ///
    /// Each half of the vectors is interleaved first, so that a result draws on at most four.
    pub(crate) fn interleave_all(&mut self, vectors: &[Value]) -> Vec<Value> {
        let (count, lanes) = (vectors.len(), vectors[0].lanes());
        if count == 1 || lanes == 1 {
            return vectors.to_vec();
        }
        let half = count / 2;
        let mut sources = self.interleave_all(&vectors[..half]);
        sources.extend(self.interleave_all(&vectors[half..]));
        let source_of = |position: usize| match (position / count, position % count) {
            (lane, vector) if vector < half => lane * half + vector,
            (lane, vector) => lanes * half + lane * (count - half) + vector - half,
        };
        let mut results = Vec::with_capacity(count);
        for first in (0..count * lanes).step_by(lanes) {
            let wanted: PerLane<_> = (first..first + lanes).map(source_of).collect();
            results.push(self.pick_among(&sources, &wanted));
        }
        results
    }

    /// The lanes `wanted`, which count through all of `sources`.
    fn pick_among(&mut self, sources: &[Value], wanted: &[usize]) -> Value {
        let lanes = wanted.len();
        let mut result = sources[wanted[0] / lanes];
        // For each lane, where `result` holds its element, once it does.
        let mut found: PerLane<_> = (wanted.iter())
            .map(|index| (index / lanes == wanted[0] / lanes).then_some(index % lanes))
            .collect();
        while let Some(missing) = found.iter().position(Option::is_none) {
            let source = wanted[missing] / lanes;
            for (found, index) in found.iter_mut().zip(wanted) {
                if index / lanes == source {
                    *found = Some(lanes + index % lanes);
                }
            }
            result = self.shuffle_pair(result, sources[source], &found);
            for (lane, found) in found.iter_mut().enumerate() {
                *found = found.map(|_| lane);
            }
        }
        self.shuffle(result, &found)
    }

    /// [`Self::permute`], in which `None` and missing lanes may hold anything.
    pub(super) fn shuffle(&mut self, vector: Value, indices: &[Option<usize>]) -> Value {
        if vector.is_scalar() || self.known_bits(vector).is_some() {
            return vector;
        }
        let words = word_indices(vector.lane, indices, 0);
        vector.with(self.shuffle_words(vector.raw, &words))
    }

    /// [`Self::shuffle`] on the lanes of `a` followed by those of `b`.
    pub(super) fn shuffle_pair(&mut self, a: Value, b: Value, indices: &[Option<usize>]) -> Value {
        let ty = self.raw_type(a.raw);
        let count = ty.bytes() as usize / 4;
        // Lanes of `b` start after the whole of `a`'s register.
        let padding = ty.lane_count() as usize - a.lanes();
        let padded = |index: usize| if index < a.lanes() { index } else { index + padding };
        let indices: PerLane<_> = indices.iter().map(|index| index.map(padded)).collect();
        let words = word_indices(a.lane, &indices, count);
        a.with(match self.backend {
            Backend::Cranelift if !self.is_x86 => self.neon_shuffle([a.raw, b.raw], &words),
            Backend::Cranelift => self.shuffle_bytes(a.raw, b.raw, byte_indices(&words)),
            Backend::Avx512 => {
                let indices = self.index_vector(&words, count);
                self.reserved(Reserved::PermutePair, &[indices, a.raw, b.raw], ty)
            }
            Backend::Avx2 => {
                let sources = [(a, 0), (b, 1)].map(|(source, part)| {
                    let own = |word: &Option<usize>| word.filter(|word| word / count == part);
                    let words: PerLane<_> = words.iter().map(|w| Some(own(w)? % count)).collect();
                    self.shuffle_words(source.raw, &words)
                });
                let from_b =
                    words.iter().rfold(0, |bits, &w| bits << 1 | u8::from(w >= Some(count)));
                self.reserved(Reserved::BlendConstant(from_b), &sources, ty)
            }
        })
    }

    /// Reorders the 32-bit words of a register.
    pub(super) fn shuffle_words(&mut self, raw: ir::Value, words: &[Option<usize>]) -> ir::Value {
        let ty = self.raw_type(raw);
        let listed = || words.iter().enumerate().filter_map(|(to, from)| Some((to, (*from)?)));
        if listed().all(|(to, from)| to == from) {
            return raw;
        } else if !self.is_x86 {
            return self.neon_shuffle([raw; 2], words);
        } else if !self.is_wide() {
            return self.shuffle_bytes(raw, raw, byte_indices(words));
        }
        if listed().all(|(to, from)| to / 4 == from / 4)
            && let Some(pattern) = two_bit_pattern(listed().map(|(to, from)| (to % 4, from % 4)))
        {
            return self.reserved(Reserved::PermuteInChunks(pattern), &[raw], ty);
        }
        if ty.bits() == 256
            && listed().all(|(to, from)| to % 2 == from % 2)
            && let Some(pattern) = two_bit_pattern(listed().map(|(to, from)| (to / 2, from / 2)))
        {
            return self.reserved(Reserved::PermuteQuarters(pattern), &[raw], ty);
        }
        let indices = self.index_vector(words, ty.bytes() as usize / 4);
        self.reserved(Reserved::Permute, &[indices, raw], ty)
    }

    /// Reorders the bytes in each 128 bits of a register alike.
    pub(super) fn shuffle_bytes_in_chunks(&mut self, raw: ir::Value, bytes: [u8; 16]) -> ir::Value {
        if !self.is_x86 {
            return self.neon_table_lookup(raw, bytes);
        } else if !self.is_wide() {
            return self.shuffle_bytes(raw, raw, bytes);
        }
        let ty = self.raw_type(raw);
        let indices = self.vector_constant(ty, bytes.repeat(ty.bytes() as usize / CHUNK_BYTES));
        self.reserved(Reserved::PermuteBytes, &[raw, indices], ty)
    }

    /// Picks bytes from two 128-bit registers, in a narrow function.
    pub(super) fn shuffle_bytes(
        &mut self,
        a: ir::Value,
        b: ir::Value,
        bytes: [u8; 16],
    ) -> ir::Value {
        let imm = *self
            .shuffles
            .entry(bytes)
            .or_insert_with(|| self.builder.edit(|ir| ir.dfg.immediates.push(bytes[..].into())));
        let args = [a, b].map(|raw| self.cast(raw, types::I8X16));
        let data = InstructionData::Shuffle { opcode: Opcode::Shuffle, args, imm };
        let shuffled = self.pure(data, types::INVALID);
        self.cast(shuffled, self.raw_type(a))
    }

    /// Reads a register as another type. If that is wider, the added part holds anything.
    pub(super) fn cast(&mut self, mut raw: ir::Value, ty: Type) -> ir::Value {
        if self.raw_type(raw) == ty {
            return raw;
        }
        if let Some((_, InstructionData::LoadNoOffset { arg, .. })) = self.definition(raw) {
            raw = arg;
        }
        if self.raw_type(raw) == ty {
            raw
        } else if let Some(bytes) = self.constant_bytes(raw) {
            let bytes = bytes.iter().copied().cycle().take(ty.bytes() as usize).collect();
            self.vector_constant(ty, bytes)
        } else if self.raw_type(raw).bits() != ty.bits() {
            self.reserved(Reserved::Resize, &[raw], ty)
        } else {
            let flags = self.memory_flags(MemFlagsData::new().with_endianness(Endianness::Little));
            self.pure(
                InstructionData::LoadNoOffset { opcode: Opcode::Bitcast, arg: raw, flags },
                ty,
            )
        }
    }

    /// The 128 bits of a register that hold the byte at `position`, as a vector of `element`s.
    pub(super) fn chunk_at(&mut self, raw: ir::Value, element: Type, position: usize) -> ir::Value {
        let ty = self.vector_type(element, 128);
        match position / CHUNK_BYTES {
            0 => self.cast(raw, ty),
            index => self.reserved(Reserved::Chunk(index as u8), &[raw], ty),
        }
    }

    /// The `element` that starts at a byte of a register.
    pub(super) fn extract_at(
        &mut self,
        raw: ir::Value,
        element: Type,
        position: usize,
    ) -> ir::Value {
        let arg = self.chunk_at(raw, element, position);
        let imm = (position % CHUNK_BYTES / element.bytes() as usize) as u8;
        let data = InstructionData::BinaryImm8 { opcode: Opcode::Extractlane, arg, imm };
        self.pure(data, self.raw_type(arg))
    }

    /// Builds a register of type `ty` from scalars and whole chunks, each with the byte at which
    /// it starts, in ascending order. Other bytes hold anything.
    pub(super) fn assemble(&mut self, pieces: &[(usize, ir::Value)], ty: Type) -> ir::Value {
        let mut chunks = PerLane::from_elem(None, ty.bytes() as usize / CHUNK_BYTES);
        for &(position, piece) in pieces {
            let chunk = &mut chunks[position / CHUNK_BYTES];
            *chunk = Some(self.insert_at(*chunk, piece, position % CHUNK_BYTES));
        }
        let mut bits = 128;
        while chunks.len() > 1 {
            bits *= 2;
            let joined = self.vector_type(types::I32, bits);
            let join = |pair: &[Option<ir::Value>]| match (pair[0], pair[1]) {
                (low, None) => low,
                (low, Some(high)) => {
                    let args = [low.unwrap_or(high), high];
                    Some(self.reserved(Reserved::Concatenate, &args, joined))
                }
            };
            chunks = chunks.chunks(2).map(join).collect();
        }
        match chunks[0] {
            Some(raw) => self.cast(raw, ty),
            None => self.uniform(ty, 0),
        }
    }

    /// A vector of scalars, in which `None` is a lane that holds anything.
    pub(super) fn vector_of(&mut self, lane: Lane, scalars: &[Option<Value>]) -> Value {
        let piece =
            |(i, scalar): (usize, &Option<Value>)| Some((i * lane.bits() / 8, (*scalar)?.raw));
        let pieces: PerLane<_> = scalars.iter().enumerate().filter_map(piece).collect();
        Value::new(self.assemble(&pieces, self.type_for(lane, scalars.len())), lane, scalars.len())
    }

    /// Applies an operation on scalars to each lane of two integer vectors.
    pub(super) fn lane_by_lane(
        &mut self,
        a: Value,
        b: Value,
        operation: impl Fn(&mut Self, Value, Value) -> Value,
    ) -> Value {
        let result = |index| {
            let (x, y) = (self.extract(a, index), self.extract(b, index));
            Some(operation(self, x, y))
        };
        let results: PerLane<_> = (0..a.lanes()).map(result).collect();
        self.vector_of(a.lane, &results)
    }

    /// Applies an operation that exists only for vectors to operands that may be scalars.
    pub(super) fn in_vectors<const N: usize>(
        &mut self,
        operands: [Value; N],
        operation: impl FnOnce(&mut Self, [Value; N]) -> Value,
    ) -> Value {
        if !operands[0].is_scalar() {
            return operation(self, operands);
        }
        let vectors = operands.map(|scalar| self.in_low_lane(scalar));
        let result = operation(self, vectors);
        self.extract(result, 0)
    }

    /// A vector of two lanes, the first of which is `scalar`.
    pub(super) fn in_low_lane(&mut self, scalar: Value) -> Value {
        match self.definition(scalar.raw) {
            Some((_, InstructionData::BinaryImm8 { arg, imm: 0, .. })) => {
                Value::new(arg, scalar.lane, 2)
            }
            _ => self.splat(scalar, 2),
        }
    }

    fn insert_at(
        &mut self,
        chunk: Option<ir::Value>,
        piece: ir::Value,
        position: usize,
    ) -> ir::Value {
        let element = self.raw_type(piece);
        if element.is_vector() {
            return piece;
        }
        let ty = self.vector_type(element, 128);
        let chunk = match chunk {
            None if position == 0 && element.bits() >= 32 => {
                return self.raw_unary(Opcode::ScalarToVector, ty, piece);
            }
            None => self.uniform(ty, 0),
            Some(chunk) => self.cast(chunk, ty),
        };
        let (args, imm) = ([chunk, piece], (position / element.bytes() as usize) as u8);
        self.pure(InstructionData::TernaryImm8 { opcode: Opcode::Insertlane, args, imm }, ty)
    }

    fn index_vector(&mut self, words: &[Option<usize>], count: usize) -> ir::Value {
        let index = |to| words.get(to).copied().flatten().unwrap_or(to) as i64;
        let indices: PerLane<_> = (0..count).map(index).collect();
        self.int_lanes(Lane::I32, &indices).raw
    }
}

/// Turns indices of lanes into indices of 32-bit words, at least `count` of them.
fn word_indices(lane: Lane, indices: &[Option<usize>], count: usize) -> PerLane<Option<usize>> {
    let size = lane.bits() / 32;
    let word = |to: usize| Some((*indices.get(to / size)?)? * size + to % size);
    (0..count.max(indices.len() * size)).map(word).collect()
}

pub(super) fn byte_indices(words: &[Option<usize>]) -> [u8; 16] {
    std::array::from_fn(|to| {
        words.get(to / 4).copied().flatten().map_or(to, |word| word * 4 + to % 4) as u8
    })
}

/// Packs moves between four positions into an immediate, unless two of them disagree.
fn two_bit_pattern(moves: impl Iterator<Item = (usize, usize)>) -> Option<u8> {
    let mut sources = [None; 4];
    for (to, from) in moves {
        if *sources[to].get_or_insert(from) != from {
            return None;
        }
    }
    Some(sources.iter().rfold(0, |pattern, from| pattern << 2 | from.unwrap_or(0) as u8))
}
