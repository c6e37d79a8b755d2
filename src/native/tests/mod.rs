//! Runs emitted code on every back end that this processor has, against plain Rust.

mod arithmetic;
mod control;
mod lanes;
mod linking;
#[cfg(unix)]
mod memory;
#[cfg(all(target_arch = "x86_64", feature = "wide"))]
mod windows;

use hlojit_runtime::InstructionSet;

use super::{
    Access, Emitter, FunctionId, FunctionKind, IntCondition, Lane, Program, Storage, Target, Value,
};
use crate::artifact::{self, imports};
use crate::context::Machine;

/// Loaded functions, by their ids.
pub(crate) struct Code(super::ObjectCode, artifact::Code);

impl Code {
    pub(crate) fn address(&self, id: FunctionId) -> *const u8 {
        self.1.address(self.0.number(id))
    }
}

const NUMBERS: [Lane; 4] = [Lane::I32, Lane::I64, Lane::F32, Lane::F64];

fn targets() -> impl Iterator<Item = Target> {
    InstructionSet::supported().map(host)
}

fn host(instruction_set: InstructionSet) -> Target {
    Target::new(&Machine::host(instruction_set)).unwrap()
}

fn aarch64() -> Target {
    Target::new(&Machine::generic("aarch64-unknown-linux-gnu", InstructionSet::Portable).unwrap())
        .unwrap()
}

pub(crate) fn load_program(program: Program) -> Code {
    let imports = |name: &str| match name {
        "call_back" => Some(linking::call_back as *const ()),
        "overwrite_registers" => Some(linking::overwrite_registers as _),
        #[cfg(all(target_arch = "x86_64", feature = "wide"))]
        "note_on_windows" => Some(windows::note as _),
        "succeed" => Some(control::succeed as _),
        _ => imports::address_of(name),
    };
    let object = program.compile().unwrap();
    let constants = object.constants.iter().cloned().map(Into::into).collect();
    let loaded = artifact::Code::load(object.link().unwrap(), constants, imports).unwrap();
    Code(object, loaded)
}

/// Every lane count that fits a target, for lanes of this many bits.
fn lane_counts(target: &Target, bits: usize) -> Vec<usize> {
    [1, 2, 4, 8, 16]
        .into_iter()
        .filter(|lanes| lanes * bits <= target.machine.vector_bits)
        .collect()
}

/// A linked function of three parameters.
struct Kernel {
    code: Code,
    id: FunctionId,
}

fn program(target: &Target, body: impl FnOnce(&mut Emitter, [Value; 3])) -> (Program, FunctionId) {
    let mut program = Program::new(target.clone(), 1);
    let id = program.declare("kernel", 3, false);
    let mut emitter = program.emitter(id, FunctionKind::Wide);
    let parameters = [0, 1, 2].map(|index| emitter.parameter(index));
    body(&mut emitter, parameters);
    emitter.finish(None);
    program.define(emitter);
    (program, id)
}

impl Kernel {
    fn new(target: &Target, body: impl FnOnce(&mut Emitter, [Value; 3])) -> Self {
        let (program, id) = program(target, body);
        Self { code: load_program(program), id }
    }

    fn run<I, O>(&self, input: &[I], output: &mut [O], number: i64) {
        type Entry<I, O> = extern "C" fn(*const I, *mut O, i64);
        // SAFETY: that is the function's signature, and each test's body stays in its buffers.
        let entry =
            unsafe { std::mem::transmute::<*const u8, Entry<I, O>>(self.code.address(self.id)) };
        entry(input.as_ptr(), output.as_mut_ptr(), number);
    }
}

fn storage_of(lane: Lane) -> Storage {
    match lane {
        Lane::Mask | Lane::I32 => Storage::I32,
        Lane::I64 => Storage::I64,
        Lane::F32 => Storage::F32,
        Lane::F64 => Storage::F64,
    }
}

/// The offsets of `lanes` consecutive elements, from the element at `first`.
fn run_of(lane: Lane, first: usize, lanes: usize) -> Vec<Option<i64>> {
    (first..first + lanes).map(|index| Some((index * lane.bits() / 8) as i64)).collect()
}

fn load(emitter: &mut Emitter, lane: Lane, base: Value, first: usize, lanes: usize) -> Value {
    let loaded =
        emitter.load(storage_of(lane), base, &run_of(lane, first, lanes), Access::ReadOnly);
    emitter.convert(loaded, lane, true)
}

fn store(emitter: &mut Emitter, base: Value, first: usize, value: Value) {
    let (lane, lanes) = (emitter.lane(value), emitter.lanes(value));
    let value = emitter.convert(value, storage_of(lane).lane(), true);
    emitter.store(storage_of(lane), base, &run_of(lane, first, lanes), value);
}

/// Runs `body` for indices from 0 below `end`, at least once, and gives the carried values.
fn counted_loop(
    emitter: &mut Emitter,
    end: Value,
    step: usize,
    initial: &[Value],
    body: impl FnOnce(&mut Emitter, Value, &[Value]) -> Vec<Value>,
) -> Vec<Value> {
    let zero = emitter.int(Lane::I64, 1, 0);
    let carried = emitter.begin_loop(&[&[zero], initial].concat());
    let results = body(emitter, carried[0], &carried[1..]);
    let step = emitter.int(Lane::I64, 1, step as i64);
    let next = emitter.add(carried[0], step);
    let more = emitter.compare_int(IntCondition::Lt, next, end);
    emitter.exit_unless(more);
    emitter.end_loop(&[&[next], &results[..]].concat());
    results
}

fn element_address(emitter: &mut Emitter, base: Value, index: Value, lane: Lane) -> Value {
    let size = emitter.int(Lane::I64, 1, lane.bits() as i64 / 8);
    let offset = emitter.mul(index, size);
    emitter.add(base, offset)
}

fn to_bytes(lane: Lane, values: impl IntoIterator<Item = u64>) -> Vec<u8> {
    values
        .into_iter()
        .flat_map(|bits| bits.to_le_bytes().into_iter().take(lane.bits() / 8))
        .collect()
}

fn from_bytes(bytes: &[u8], size: usize) -> Vec<u64> {
    let element = |bytes: &[u8]| bytes.iter().rfold(0, |bits, &byte| bits << 8 | u64::from(byte));
    bytes.chunks(size).map(element).collect()
}
