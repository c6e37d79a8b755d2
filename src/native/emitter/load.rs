//! Loads, in the cheapest form for their pattern of offsets.

use cranelift_codegen::ir::{
    self, InstructionData, MemFlags, MemFlagsData, Opcode, StackSlotData, StackSlotKind, Type,
    types,
};

use super::lanes::CHUNK_BYTES;
use super::{Emitter, PerLane};
use crate::native::function::Reserved;
use crate::native::{Access, Lane, Storage, Value};

/// Beyond this many whole vectors, picking lanes out of them costs more than loading each lane.
const MAX_WINDOWS: usize = 4;
/// More pieces than this cost more than waiting for a masked store.
const MAX_PIECES: usize = 3;
const STACK_BUFFER_ALIGNMENT: usize = 64;

/// The listed lanes of an access, as positions in a run of elements.
pub(super) struct Footprint {
    /// The least offset.
    pub(super) start: i64,
    /// For each lane, how many elements after the start it is.
    pub(super) positions: PerLane<Option<usize>>,
    /// How many elements there are from the first to the last.
    pub(super) span: usize,
}

impl Footprint {
    /// `None` if no lane is listed, or the offsets are not whole elements apart.
    pub(super) fn of(storage: Storage, offsets: &[Option<i64>]) -> Option<Self> {
        let start = *offsets.iter().flatten().min()?;
        let distance = |offset: i64| offset.abs_diff(start) as usize;
        if offsets.iter().flatten().any(|&offset| distance(offset) % storage.bytes() != 0) {
            return None;
        }
        let positions: PerLane<_> =
            offsets.iter().map(|&offset| Some(distance(offset?) / storage.bytes())).collect();
        let span = positions.iter().flatten().max()?.checked_add(1)?;
        Some(Self { start, positions, span })
    }

    /// The starts of a few runs of a vector's length that stay in the span and cover all lanes.
    pub(super) fn windows(&self) -> Option<PerLane<usize>> {
        let lanes = self.positions.len();
        let mut positions: PerLane<usize> = self.positions.iter().flatten().copied().collect();
        positions.sort_unstable();
        positions.dedup();
        let mut windows = PerLane::<usize>::new();
        for &position in &positions {
            if windows.last().is_none_or(|&start| position >= start + lanes) {
                windows.push(position.min(self.span - lanes));
            }
        }
        (windows.len() <= MAX_WINDOWS.min(positions.len() / 2)).then_some(windows)
    }
}

impl Emitter {
    /// Loads a lane from each constant byte offset; `None` is a lane whose content does not matter.
    /// Touches nothing outside the span from the least to the greatest listed element.
    pub(crate) fn load(
        &mut self,
        storage: Storage,
        base: Value,
        offsets: &[Option<i64>],
        access: Access,
    ) -> Value {
        let lanes = offsets.len();
        if let Some(footprint) = Footprint::of(storage, offsets) {
            let start = self.add_constant(base, footprint.start);
            if footprint.span == 1 {
                let scalar = self.load_scalar(storage, start, access);
                return self.splat(scalar, lanes);
            } else if footprint.span <= lanes {
                let run = self.load_run(storage, start, footprint.span, lanes, access);
                return self.shuffle(run, &footprint.positions);
            } else if let Some(windows) = footprint.windows() {
                return self.load_windows(storage, start, &windows, &footprint.positions, access);
            }
        } else if offsets.iter().all(Option::is_none) {
            return self.constant_bits(storage.lane(), lanes, 0);
        }
        let addresses: PerLane<_> =
            offsets.iter().map(|&offset| Some(self.add_constant(base, offset?))).collect();
        self.load_each(storage, &addresses, access)
    }

    /// What [`Self::load`] gives for `offsets`, and for the elements right after those.
    pub(crate) fn load_pairs(
        &mut self,
        storage: Storage,
        base: Value,
        offsets: &[Option<i64>],
        access: Access,
    ) -> [Value; 2] {
        let (lanes, paired) = (offsets.len(), paired_offsets(storage, offsets));
        let is_run = Footprint::of(storage, &paired).is_some_and(|all| all.span == 2 * lanes);
        let of_part = |part: usize| (0..lanes).map(move |lane| 2 * lane + part);
        if lanes == 1 || !is_run {
            let offsets = |part| of_part(part).map(|at| paired[at]).collect::<PerLane<_>>();
            return [0, 1].map(|part| self.load(storage, base, &offsets(part), access));
        }
        let [low, high] =
            [&paired[..lanes], &paired[lanes..]].map(|half| self.load(storage, base, half, access));
        let sources = |part| of_part(part).map(Some).collect::<PerLane<_>>();
        [0, 1].map(|part| self.shuffle_pair(low, high, &sources(part)))
    }

    /// Says whether the accesses that follow may read what was stored a moment ago. A processor
    /// hands no masked store on to a load, so short runs are then moved in pieces.
    pub(crate) fn expect_reloads(&mut self, expects: bool) {
        self.expects_reloads = expects;
    }

    /// Whether a run of this many bytes is moved under a mask.
    pub(super) fn masks_run(&self, bytes: usize) -> bool {
        let is_split =
            self.expects_reloads && bytes.is_multiple_of(4) && pieces(bytes).count() <= MAX_PIECES;
        self.is_avx512() && !is_one_piece(bytes) && !is_split
    }

    /// What [`Self::load`] gives for `offsets`, for the elements after those, and so on for as many
    /// as 128 bits have lanes. It reads each lane's run at once, and transposes in registers.
    pub(crate) fn load_transposed(
        &mut self,
        storage: Storage,
        base: Value,
        offsets: &[i64],
        access: Access,
    ) -> Vec<Value> {
        let (lane, lanes, side) = (storage.lane(), offsets.len(), storage.lane().per_chunk());
        let runs_of = |row: usize| {
            let run = |(chunk, &start): (usize, &i64)| {
                let elements = (0..side).map(|step| Some(start + (step * storage.bytes()) as i64));
                let run = self.load(storage, base, &elements.collect::<PerLane<_>>(), access);
                (chunk * CHUNK_BYTES, self.cast(run.raw, types::I32X4))
            };
            let runs: PerLane<_> =
                offsets[row..].iter().step_by(side).enumerate().map(run).collect();
            Value::new(self.assemble(&runs, self.type_for(lane, lanes)), lane, lanes)
        };
        let mut rows: Vec<_> = (0..side).map(runs_of).collect();
        for distance in (0..side.ilog2()).map(|bit| 1 << bit) {
            let exchanged = |row: usize| {
                let source = |to: usize| match to & distance == row & distance {
                    true => Some(to),
                    false => Some(lanes + (to ^ distance)),
                };
                let sources: PerLane<_> = (0..lanes).map(source).collect();
                self.shuffle_pair(rows[row], rows[row ^ distance], &sources)
            };
            rows = (0..side).map(exchanged).collect();
        }
        rows
    }

    /// Loads a lane from each of a vector of signed byte offsets, all of which are valid.
    pub(crate) fn gather(
        &mut self,
        storage: Storage,
        base: Value,
        byte_offsets: Value,
        access: Access,
    ) -> Value {
        let (lane, lanes) = (storage.lane(), byte_offsets.lanes());
        if self.is_wide() && storage.bytes() >= 4 && lanes >= self.gather_lanes {
            let (args, ty) = ([base.raw, byte_offsets.raw], self.type_for(lane, lanes));
            return Value::new(
                self.reserved_load(Reserved::Gather, &args, ty, access),
                lane,
                lanes,
            );
        }
        let address = |index| {
            let offset = self.extract_offset(byte_offsets, index);
            Some(self.add(base, offset))
        };
        let addresses: PerLane<_> = (0..lanes).map(address).collect();
        match addresses[..] {
            [Some(address)] => self.load_scalar(storage, address, access),
            _ => self.load_each(storage, &addresses, access),
        }
    }

    /// A lane of signed offsets, in 64 bits.
    fn extract_offset(&mut self, offsets: Value, index: usize) -> Value {
        if offsets.lane != Lane::I32 || offsets.is_scalar() || !self.is_x86 {
            let offset = self.extract(offsets, index);
            return self.convert(offset, Lane::I64, true);
        }
        // Leaving a vector register is the slow step, so two lanes take it together.
        let pair = self.extract_at(offsets.raw, types::I64, index / 2 * 8);
        let pair = Value::new(pair, Lane::I64, 1);
        if index % 2 == 1 {
            return self.shr_arithmetic_by(pair, 32);
        }
        let low = self.convert(pair, Lane::I32, true);
        self.convert(low, Lane::I64, true)
    }

    /// Hints that the byte at `offset`, which need not exist, will soon be read. Cranelift has no
    /// such instruction, so this does nothing in a narrow function.
    pub(crate) fn prefetch(&mut self, base: Value, offset: i64) {
        if self.is_wide() {
            let address = self.add_constant(base, offset);
            let (base, offset) = self.addressing(address, types::I8);
            let call = self.reserved_call(Reserved::Prefetch(offset), &[base], None);
            self.ordered(call, types::INVALID);
        }
    }

    /// The address of new memory on the stack, 64-byte aligned, that lasts until the function ends.
    pub(crate) fn stack_buffer(&mut self, bytes: usize) -> Value {
        // Cranelift aligns a frame only to 16 bytes.
        let size = u32::try_from(bytes + STACK_BUFFER_ALIGNMENT).expect("a stack buffer is small");
        let slot = StackSlotData::new(StackSlotKind::ExplicitSlot, size, 4);
        let stack_slot = self.builder.edit(|ir| ir.create_sized_stack_slot(slot));
        let offset = (STACK_BUFFER_ALIGNMENT as i32 - 1).into();
        let data = InstructionData::StackAddr { opcode: Opcode::StackAddr, stack_slot, offset };
        let unaligned = Value::new(self.pure(data, types::I64), Lane::I64, 1);
        self.and_constant(unaligned, !(STACK_BUFFER_ALIGNMENT as u64 - 1))
    }

    pub(super) fn memory_flags(&mut self, flags: MemFlagsData) -> MemFlags {
        self.builder.edit(|ir| ir.dfg.mem_flags.insert_unchecked(flags))
    }

    /// The address of a `ty` as a register and a displacement.
    pub(super) fn addressing(&mut self, address: Value, ty: Type) -> (ir::Value, i32) {
        assert!(address.lane == Lane::I64 && address.is_scalar(), "not an address");
        let (base, offset) = self.split_offset(address);
        match i32::try_from(offset) {
            Ok(offset) if self.is_x86 => (base.raw, offset),
            Ok(offset) => self.neon_addressing(base.raw, offset, ty.bytes() as i32),
            Err(_) => (address.raw, 0),
        }
    }

    /// Widens packed narrow elements to `I32` lanes.
    pub(super) fn unpack(&mut self, packed: ir::Value, storage: Storage, lanes: usize) -> Value {
        let signed = matches!(storage, Storage::I8 | Storage::I16);
        let ty = self.type_for(Lane::I32, lanes);
        if self.is_wide() {
            let unpack = Reserved::Unpack { bytes: storage.bytes() as u8, signed };
            return Value::new(self.reserved(unpack, &[packed], ty), Lane::I32, lanes);
        }
        let opcode = if signed { Opcode::SwidenLow } else { Opcode::UwidenLow };
        let mut raw = self.cast(packed, self.vector_type(integer_type(storage.bytes()), 128));
        while self.raw_type(raw) != ty {
            raw = self.raw_unary(opcode, self.raw_type(raw), raw);
        }
        Value::new(raw, Lane::I32, lanes)
    }

    /// The type of the `length` bytes that one instruction moves: a scalar or a vector.
    pub(super) fn piece_type(&self, length: usize, element: Type) -> Type {
        match length {
            CHUNK_BYTES.. => self.vector_type(element, 8 * length),
            // On Arm an integer would go by way of its own registers.
            4 if !self.is_x86 => types::F32,
            8 if !self.is_x86 => types::F64,
            _ => integer_type(length),
        }
    }

    fn load_raw(&mut self, opcode: Opcode, ty: Type, address: Value, access: Access) -> ir::Value {
        let (arg, offset) = self.addressing(address, ty);
        let flags = MemFlagsData::new().with_notrap();
        let flags = self.memory_flags(if access == Access::ReadOnly {
            flags.with_readonly()
        } else {
            flags
        });
        let data = InstructionData::Load { opcode, arg, flags, offset: offset.into() };
        match access {
            Access::ReadOnly => self.pure(data, ty),
            Access::Ordered => self.place_value(data, ty, self.depth()),
        }
    }

    fn load_scalar(&mut self, storage: Storage, address: Value, access: Access) -> Value {
        let opcode = match storage {
            Storage::I8 => Opcode::Sload8,
            Storage::U8 => Opcode::Uload8,
            Storage::I16 => Opcode::Sload16,
            Storage::U16 => Opcode::Uload16,
            _ => Opcode::Load,
        };
        let lane = storage.lane();
        Value::new(self.load_raw(opcode, lane.scalar_type(), address, access), lane, 1)
    }

    /// Loads `count` consecutive elements into the low lanes.
    fn load_run(
        &mut self,
        storage: Storage,
        start: Value,
        count: usize,
        lanes: usize,
        access: Access,
    ) -> Value {
        let (lane, bytes) = (storage.lane(), storage.bytes());
        let ty = self.vector_type(lane.scalar_type(), 8 * bytes * lanes);
        let packed = if count.is_power_of_two() && count * bytes >= CHUNK_BYTES {
            let whole = self.piece_type(count * bytes, lane.scalar_type());
            let raw = self.load_raw(Opcode::Load, whole, start, access);
            self.cast(raw, ty)
        } else if self.masks_run(count * bytes) {
            let args = [start.raw, self.mask_register((1 << count) - 1)];
            self.reserved_load(Reserved::MaskedLoad { bytes: bytes as u8 }, &args, ty, access)
        } else {
            let load = |(position, length)| {
                let address = self.add_constant(start, position as i64);
                let piece = self.piece_type(length, types::I32);
                (position, self.load_raw(Opcode::Load, piece, address, access))
            };
            let pieces: PerLane<_> = pieces(count * bytes).map(load).collect();
            self.assemble(&pieces, ty)
        };
        if bytes < 4 {
            self.unpack(packed, storage, lanes)
        } else {
            Value::new(packed, lane, lanes)
        }
    }

    /// Loads whole vectors, and picks lanes from each in turn.
    fn load_windows(
        &mut self,
        storage: Storage,
        start: Value,
        windows: &[usize],
        positions: &[Option<usize>],
        access: Access,
    ) -> Value {
        let lanes = positions.len();
        let window = |emitter: &mut Self, first: usize| {
            let address = emitter.add_constant(start, (first * storage.bytes()) as i64);
            let within =
                |&position: &Option<usize>| position?.checked_sub(first).filter(|&i| i < lanes);
            let indices: PerLane<_> = positions.iter().map(within).collect();
            (emitter.load_run(storage, address, lanes, lanes, access), indices)
        };
        // `found` says where in `result` each lane is, if it has been loaded.
        let (mut result, mut found) = window(self, windows[0]);
        for &first in &windows[1..] {
            let (next, indices) = window(self, first);
            let sources: PerLane<_> = found
                .iter()
                .zip(indices)
                .map(|(old, new)| old.or(new.map(|i| lanes + i)))
                .collect();
            result = self.shuffle_pair(result, next, &sources);
            found =
                sources.iter().enumerate().map(|(lane, source)| source.and(Some(lane))).collect();
        }
        result
    }

    fn load_each(
        &mut self,
        storage: Storage,
        addresses: &[Option<Value>],
        access: Access,
    ) -> Value {
        // x86 inserts an integer straight from memory, and Arm moves floats without leaving its vectors.
        let moved = match (storage.bytes(), self.is_x86) {
            (4, true) => Storage::I32,
            (8, true) => Storage::I64,
            (4, false) => Storage::F32,
            (8, false) => Storage::F64,
            _ => storage,
        };
        let load = |&address: &Option<Value>| Some(self.load_scalar(moved, address?, access));
        let scalars: PerLane<_> = addresses.iter().map(load).collect();
        let vector = self.vector_of(moved.lane(), &scalars);
        self.bitcast(vector, storage.lane())
    }
}

/// Each offset, followed by that of the next element.
pub(super) fn paired_offsets(storage: Storage, offsets: &[Option<i64>]) -> Vec<Option<i64>> {
    let pair = |&offset: &Option<i64>| [offset, offset.map(|at| at + storage.bytes() as i64)];
    offsets.iter().flat_map(pair).collect()
}

/// Splits a run of bytes into the (position, length) of aligned pieces of at most a chunk.
pub(super) fn pieces(bytes: usize) -> impl Iterator<Item = (usize, usize)> {
    let mut position = 0;
    std::iter::from_fn(move || {
        let length = CHUNK_BYTES.min(1 << (bytes - position).checked_ilog2()?);
        position += length;
        Some((position - length, length))
    })
}

/// Whether AVX-512 moves this many bytes without a mask. Two bytes cannot be a piece there, since
/// `i16` is the type of masks.
pub(super) fn is_one_piece(bytes: usize) -> bool {
    bytes.is_power_of_two() && bytes >= 4
}

fn integer_type(bytes: usize) -> Type {
    Type::int_with_byte_size(bytes as u16).expect("an integer has 1, 2, 4 or 8 bytes")
}
