//! Runs single operations as native code, at every instruction set and lane count.

mod accuracy;
mod complex;
mod conversion;
mod fma;
mod integer;

use bytemuck::Pod;
use hlojit_runtime::InstructionSet;

use super::{Element, apply, constant, load, store};
use crate::context::Machine;
use crate::hlo::Op;
use crate::native::tests::{Code, load_program};
use crate::native::{
    Access, Emitter, FunctionId, FunctionKind, IntCondition, Lane, Program, Target,
};
use crate::shape::ElementType;

/// One way to compile an operation.
#[derive(Clone, Copy, Debug)]
struct Variant {
    instruction_set: InstructionSet,
    has_fma: bool,
    is_wide: bool,
    lanes: usize,
}

impl Variant {
    /// Scalars, and for each kind of function its shortest and longest vectors. The longest comes last.
    fn all(types: &[ElementType]) -> Vec<Self> {
        let width = types.iter().map(|ty| ty.real_type().bits().max(32)).max().unwrap() as usize;
        let mut variants = Vec::new();
        for instruction_set in InstructionSet::supported() {
            let Machine { has_fma, vector_bits, .. } = Machine::host(instruction_set);
            let variant = |is_wide, lanes| Self { instruction_set, has_fma, is_wide, lanes };
            if instruction_set == InstructionSet::best() {
                variants.splice(..0, [1, 128 / width].map(|lanes| variant(false, lanes)));
            }
            if vector_bits > 128 {
                variants.extend([2, vector_bits / width].map(|lanes| variant(true, lanes)));
            }
        }
        variants
    }

    /// Those, after the ones for a processor with no fused multiply-add.
    fn with_unfused(ty: ElementType) -> Vec<Self> {
        let all = Self::all(&[ty]);
        let instruction_set = InstructionSet::Portable;
        let unfused =
            all[..2].iter().map(|&variant| Self { instruction_set, has_fma: false, ..variant });
        unfused.chain(all.iter().copied()).collect()
    }
}

/// A loop over one operation.
struct Kernel {
    code: Code,
    function: FunctionId,
    operand_types: Vec<ElementType>,
    result: ElementType,
}

/// Every lane count divides this.
const BLOCK: usize = 16;

impl Kernel {
    /// With `fixed`, the last operand is that constant.
    fn new(
        variant: Variant,
        op: &Op,
        operand_types: &[ElementType],
        result: ElementType,
        fixed: Option<&[u8]>,
    ) -> Self {
        let machine =
            Machine { has_fma: variant.has_fma, ..Machine::host(variant.instruction_set) };
        let target = Target::new(&machine).unwrap();
        let mut program = Program::new(target.clone(), 1);
        let function = program.declare("kernel", 5, false);
        let kind = if variant.is_wide { FunctionKind::Wide } else { FunctionKind::Narrow };
        let mut emitter = program.emitter(function, kind);
        let e = &mut emitter;
        let [count, output, inputs @ ..] = [0, 1, 2, 3, 4].map(|i| e.parameter(i));
        let zero = e.int(Lane::I64, 1, 0);
        let index = e.begin_loop(&[zero])[0];
        let place = |e: &mut Emitter, base, ty: ElementType| {
            let size = e.int(Lane::I64, 1, ty.byte_size() as i64);
            let offset = e.mul(index, size);
            let offsets = (0..variant.lanes).map(|lane| Some((lane * ty.byte_size()) as i64));
            (e.add(base, offset), offsets.collect::<Vec<_>>())
        };
        let mut operands: Vec<Element> = Vec::new();
        for (&ty, base) in operand_types.iter().zip(inputs) {
            let (address, offsets) = place(e, base, ty);
            operands.push(match fixed {
                Some(bytes) if operands.len() + 1 == operand_types.len() => {
                    constant(e, ty, variant.lanes, bytes)
                }
                _ => load(e, ty, address, &offsets, Access::ReadOnly),
            });
        }
        let element = apply(e, op, operand_types, result, &operands);
        let (address, offsets) = place(e, output, result);
        store(e, result, address, &offsets, element);
        let step = e.int(Lane::I64, 1, variant.lanes as i64);
        let next = e.add(index, step);
        let more = e.compare_int(IntCondition::Lt, next, count);
        e.exit_unless(more);
        e.end_loop(&[next]);
        e.finish(None);
        program.define(emitter);
        Self {
            code: load_program(program),
            function,
            operand_types: operand_types.to_vec(),
            result,
        }
    }

    fn run<T: Pod, R: Pod>(&self, operands: &[&[T]]) -> Vec<R> {
        let count = size_of_val(operands[0]) / self.operand_types[0].byte_size();
        let padded_count = count.next_multiple_of(BLOCK).max(BLOCK);
        // No element is larger than this.
        let buffer = || vec![0u128; padded_count];
        let mut inputs = [buffer(), buffer(), buffer()];
        for (input, operand) in inputs.iter_mut().zip(operands) {
            let bytes: &[u8] = bytemuck::cast_slice(operand);
            bytemuck::cast_slice_mut(input)[..bytes.len()].copy_from_slice(bytes);
        }
        let mut output = buffer();
        type Signature = extern "C" fn(usize, *mut u128, *const u128, *const u128, *const u128);
        // SAFETY: the function was emitted with this signature, and `self.code` keeps it alive.
        let function: Signature = unsafe { std::mem::transmute(self.code.address(self.function)) };
        function(
            padded_count,
            output.as_mut_ptr(),
            inputs[0].as_ptr(),
            inputs[1].as_ptr(),
            inputs[2].as_ptr(),
        );
        let bytes: &[u8] = bytemuck::cast_slice(&output);
        bytemuck::pod_collect_to_vec(&bytes[..count * self.result.byte_size()])
    }
}

/// Elements of `ty` as a buffer holds them, from their bits.
fn pack(ty: ElementType, codes: &[u64]) -> Vec<u8> {
    codes.iter().flat_map(|code| code.to_le_bytes().into_iter().take(ty.byte_size())).collect()
}

fn unpack(ty: ElementType, bytes: &[u8]) -> Vec<u64> {
    let code = |bytes: &[u8]| bytes.iter().rev().fold(0, |code, &byte| code << 8 | u64::from(byte));
    bytes.chunks(ty.byte_size()).map(code).collect()
}

/// Runs an operation on the bits of elements, in every variant, and compares bits.
/// `same` may accept others, such as another NaN.
#[track_caller]
fn check_codes(
    op: &Op,
    (ty, result): (ElementType, ElementType),
    operands: &[&[u64]],
    expected: &[u64],
    same: impl Fn(u64, u64) -> bool,
) {
    let buffers: Vec<Vec<u8>> = operands.iter().map(|codes| pack(ty, codes)).collect();
    let buffers: Vec<&[u8]> = buffers.iter().map(Vec::as_slice).collect();
    for variant in Variant::all(&[ty, result]) {
        let kernel = Kernel::new(variant, op, &vec![ty; operands.len()], result, None);
        let actual = unpack(result, &kernel.run(&buffers));
        assert_eq!(actual.len(), expected.len());
        if let Some(i) =
            (0..actual.len()).find(|&i| actual[i] != expected[i] && !same(actual[i], expected[i]))
        {
            let inputs: Vec<u64> = operands.iter().map(|codes| codes[i]).collect();
            panic!(
                "{op:?} of {ty} {inputs:x?} gave {result} {:x}, not {:x}, in {variant:?}",
                actual[i], expected[i]
            );
        }
    }
}

/// SplitMix64.
struct Random(u64);

impl Random {
    fn bits(&mut self) -> u64 {
        self.0 = self.0.wrapping_add(0x9e37_79b9_7f4a_7c15);
        let z = (self.0 ^ self.0 >> 30).wrapping_mul(0xbf58_476d_1ce4_e5b9);
        let z = (z ^ z >> 27).wrapping_mul(0x94d0_49bb_1331_11eb);
        z ^ z >> 31
    }

    fn between(&mut self, low: f64, high: f64) -> f64 {
        low + (high - low) * (self.bits() as f64 / u64::MAX as f64)
    }
}

/// Every pair from a list, as two lists.
fn pairs<T: Copy>(values: &[T]) -> (Vec<T>, Vec<T>) {
    values.iter().flat_map(|&a| values.iter().map(move |&b| (a, b))).unzip()
}
