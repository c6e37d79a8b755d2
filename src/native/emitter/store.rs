//! Stores, in the cheapest form for their pattern of offsets.

use cranelift_codegen::ir::{self, InstructionData, MemFlagsData, Opcode, types};

use super::lanes::CHUNK_BYTES;
use super::load::{Footprint, is_one_piece, paired_offsets, pieces};
use super::{Emitter, PerLane};
use crate::native::function::{Backend, Reserved};
use crate::native::{Lane, Storage, Value};

impl Emitter {
    /// Stores each lane at its constant byte offset, and writes nothing for a `None`.
    pub(crate) fn store(
        &mut self,
        storage: Storage,
        base: Value,
        offsets: &[Option<i64>],
        value: Value,
    ) {
        assert!(value.lane == storage.lane() && value.lanes() == offsets.len(), "{value:?}");
        if let Some(footprint) = Footprint::of(storage, offsets)
            && (2..=value.lanes()).contains(&footprint.span)
        {
            let mut sources = PerLane::from_elem(None, footprint.span);
            for (lane, position) in footprint.positions.iter().enumerate() {
                if let Some(position) = *position {
                    sources[position] = Some(lane);
                }
            }
            if self.is_avx512() || sources.iter().all(Option::is_some) {
                let start = self.add_constant(base, footprint.start);
                return self.store_run(storage, start, &sources, value);
            }
        }
        if let Some(footprint) = Footprint::of(storage, offsets)
            && self.is_avx512()
            && footprint.span > value.lanes()
            && let Some(windows) = footprint.windows()
        {
            for first in windows {
                let lane_at = |at| footprint.positions.iter().rposition(|&own| own == Some(at));
                let sources: PerLane<_> = (first..first + value.lanes()).map(lane_at).collect();
                let offset = footprint.start + (first * storage.bytes()) as i64;
                let start = self.add_constant(base, offset);
                self.store_run(storage, start, &sources, value);
            }
            return;
        }
        for (lane, offset) in offsets.iter().enumerate() {
            if let Some(offset) = *offset {
                let address = self.add_constant(base, offset);
                let scalar = self.extract(value, lane);
                let opcode = match storage.bytes() {
                    1 => Opcode::Istore8,
                    2 => Opcode::Istore16,
                    _ => Opcode::Store,
                };
                self.store_raw(opcode, address, scalar.raw);
            }
        }
    }

    /// Stores a whole vector at an address that is aligned for it, in a wide function. Other threads
    /// may see it only after [`Self::fence_stores`].
    pub(crate) fn store_past_caches(&mut self, address: Value, value: Value) {
        let call = self.reserved_call(Reserved::StreamingStore, &[address.raw, value.raw], None);
        self.ordered(call, types::INVALID);
    }

    pub(crate) fn fence_stores(&mut self) {
        let call = self.reserved_call(Reserved::StoreFence, &[], None);
        self.ordered(call, types::INVALID);
    }

    /// Stores a lane of the first value at each offset, and that of the second right after it.
    pub(crate) fn store_pairs(
        &mut self,
        storage: Storage,
        base: Value,
        offsets: &[Option<i64>],
        [first, second]: [Value; 2],
    ) {
        let lanes = offsets.len();
        for (half, offsets) in paired_offsets(storage, offsets).chunks(lanes).enumerate() {
            let source = |to: usize| Some((half * lanes + to) / 2 + to % 2 * lanes);
            let value = match lanes {
                1 => [first, second][half],
                _ => self.shuffle_pair(
                    first,
                    second,
                    &(0..lanes).map(source).collect::<PerLane<_>>(),
                ),
            };
            self.store(storage, base, offsets, value);
        }
    }

    /// Truncates `I32` lanes to narrow elements, packed at the start of a register.
    pub(super) fn pack(&mut self, value: Value, storage: Storage) -> ir::Value {
        debug_assert_eq!(value.lane, Lane::I32);
        let bytes = storage.bytes();
        for signed in [false, true] {
            let unpack = Reserved::Unpack { bytes: bytes as u8, signed };
            if let Some(packed) = self.reserved_operand(unpack, value.raw) {
                return packed;
            }
        }
        let ty = self.vector_type(types::I32, 8 * bytes * value.lanes());
        let low_bytes = std::array::from_fn(|to| ((to / bytes * 4 + to % bytes) % 16) as u8);
        match self.backend {
            Backend::Cranelift => self.shuffle_bytes_in_chunks(value.raw, low_bytes),
            Backend::Avx512 => {
                self.reserved(Reserved::Pack { bytes: bytes as u8 }, &[value.raw], ty)
            }
            Backend::Avx2 => {
                let chunks = self.raw_type(value.raw).bytes() as usize / CHUNK_BYTES;
                let in_chunks = self.shuffle_bytes_in_chunks(value.raw, low_bytes);
                let words: PerLane<_> =
                    (0..chunks * bytes).map(|to| Some(to / bytes * 4 + to % bytes)).collect();
                let packed = self.shuffle_words(in_chunks, &words);
                self.cast(packed, ty)
            }
        }
    }

    /// Stores consecutive elements, each from the lane that `sources` names. Only AVX-512 can
    /// skip one.
    fn store_run(
        &mut self,
        storage: Storage,
        start: Value,
        sources: &[Option<usize>],
        value: Value,
    ) {
        let (bytes, length) = (storage.bytes(), storage.bytes() * sources.len());
        let ordered = self.shuffle(value, sources);
        let packed = if bytes < 4 { self.pack(ordered, storage) } else { ordered.raw };
        let element = self.raw_type(packed).lane_type();
        let is_whole = is_one_piece(length) && sources.iter().all(Option::is_some);
        if is_whole && length >= CHUNK_BYTES {
            let piece = self.cast(packed, self.piece_type(length, element));
            self.store_raw(Opcode::Store, start, piece);
        } else if self.masks_run(length) || sources.contains(&None) {
            let written =
                sources.iter().rfold(0, |bits, lane| bits << 1 | u64::from(lane.is_some()));
            let args = [start.raw, self.mask_register(written), packed];
            let call =
                self.reserved_call(Reserved::MaskedStore { bytes: bytes as u8 }, &args, None);
            self.ordered(call, types::INVALID);
        } else {
            for (position, length) in pieces(length) {
                let piece = match length {
                    CHUNK_BYTES => self.chunk_at(packed, element, position),
                    _ => self.extract_at(packed, self.piece_type(length, element), position),
                };
                let address = self.add_constant(start, position as i64);
                self.store_raw(Opcode::Store, address, piece);
            }
        }
    }

    fn store_raw(&mut self, opcode: Opcode, address: Value, raw: ir::Value) {
        let (base, offset) = self.addressing(address, self.raw_type(raw));
        let flags = self.memory_flags(MemFlagsData::new().with_notrap());
        let data =
            InstructionData::Store { opcode, args: [raw, base], flags, offset: offset.into() };
        self.ordered(data, self.raw_type(raw));
    }
}
