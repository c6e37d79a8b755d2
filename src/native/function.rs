//! A function in Cranelift IR, and the reserved calls that stand for what that IR cannot say.

use cranelift_codegen::ir::condcodes::{FloatCC, IntCC};
use cranelift_codegen::ir::{self, AbiParam, InstructionData, Signature, types};
use cranelift_codegen::isa::CallConv;

use super::object::Relocation;
use crate::literal::ArrayLiteral;

/// A function of a [`Program`](super::Program). It is `extern "C"`, and takes `I64` parameters.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct FunctionId {
    pub(super) index: u32,
    pub(super) parameters: usize,
    pub(super) returns_status: bool,
}

pub(super) fn signature(parameters: usize, returns_status: bool, call_conv: CallConv) -> Signature {
    Signature {
        params: vec![AbiParam::new(types::I64); parameters],
        returns: returns_status.then(|| AbiParam::new(types::I32)).into_iter().collect(),
        call_conv,
    }
}

/// Which instruction selector compiles a function.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum FunctionKind {
    /// Cranelift's own: scalars, vectors of at most 128 bits, and calls.
    Narrow,
    /// Ours: vectors of the target's full width, and no calls but rare ones.
    Wide,
}

/// The instructions that a function may use.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Backend {
    Cranelift,
    Avx2,
    /// Here a vector mask has the type `i16`, a bit for each lane, and lives in a mask register.
    Avx512,
}

/// An operation that a wide function writes as a call, and that the selector expands.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) enum Reserved {
    /// The low part of a register, or a register with anything above it.
    Resize,
    /// The 128 bits at this index.
    Chunk(u8),
    /// Two registers side by side, the first one low.
    Concatenate,
    /// Reorders 32-bit lanes in each 128 bits alike, by four 2-bit indices.
    PermuteInChunks(u8),
    /// Reorders the 64-bit lanes of 256 bits, by four 2-bit indices.
    PermuteQuarters(u8),
    /// (indices, source), on 32-bit lanes.
    Permute,
    /// (indices, first source, second source), on 32-bit lanes. AVX-512.
    PermutePair,
    /// (source, indices), on the bytes of each 128 bits.
    PermuteBytes,
    /// Takes the 32-bit lanes with a set bit from the second operand. AVX2.
    BlendConstant(u8),
    /// (mask, if set, if clear). AVX-512.
    Blend,
    /// AVX-512.
    CompareFloat(FloatCC),
    /// AVX-512.
    CompareInt(IntCC),
    /// Whether two masks share a set bit. AVX-512.
    Any,
    /// A function of three bits, as a table in which the first operand weighs most. AVX-512.
    Logic(u8),
    MinOrSecond,
    MaxOrSecond,
    /// (x, n): `x * 2^n`. AVX-512.
    Scale,
    /// `1 / sqrt(x)` to 14 bits, on f64. AVX-512.
    InverseRoot,
    ShiftLeft,
    ShiftRight {
        signed: bool,
    },
    /// The 64-bit products of the low halves of 64-bit lanes.
    MulLowHalves {
        signed: bool,
    },
    /// Converts the low lanes to the result's lane type. Floats round toward zero, and give the
    /// least signed or the greatest unsigned integer when out of range.
    Convert {
        signed: bool,
    },
    /// Widens packed elements of `bytes` bytes to 32-bit lanes.
    Unpack {
        bytes: u8,
        signed: bool,
    },
    /// Truncates 32-bit lanes to packed elements of `bytes` bytes. AVX-512.
    Pack {
        bytes: u8,
    },
    /// From packed f16.
    HalfToSingle,
    /// To packed f16.
    SingleToHalf,
    /// (base, byte offsets).
    Gather,
    /// (base): brings the cache line at this displacement closer, and never faults.
    Prefetch(i32),
    /// (address, value): stores an aligned vector past the caches.
    StreamingStore,
    /// Puts all streaming stores before any later store.
    StoreFence,
    /// (callee, argument): a call that keeps every register.
    RareCall,
    /// (address, mask), on elements of `bytes` bytes. AVX-512.
    MaskedLoad {
        bytes: u8,
    },
    /// (address, mask, value), on elements of `bytes` bytes. AVX-512.
    MaskedStore {
        bytes: u8,
    },
}

/// A function as the emitter leaves it.
///
/// Its blocks are laid out in source order, so a loop is contiguous and ends with its one jump
/// back. Only jumps pass arguments, and a conditional branch leads to blocks of its own.
#[derive(Clone)]
pub(super) struct Function {
    pub(super) ir: ir::Function,
    pub(super) backend: Backend,
    /// What each function reference stands for. Empty in a narrow function.
    pub(super) reserved: Vec<Reserved>,
    /// What each of its external names stands for, by that name's index.
    pub(super) references: Vec<Reference>,
}

/// Something outside a function, whose address the function holds.
#[derive(Clone)]
pub(super) enum Reference {
    Function(FunctionId),
    /// The function through which [`Emitter::call_rarely`](super::Emitter::call_rarely) goes.
    Trampoline,
    Constant(ArrayLiteral),
    /// A function or a table that whoever loads the code provides.
    Import(&'static str),
}

impl Function {
    pub(super) fn reserved_call(&self, inst: ir::Inst) -> Option<Reserved> {
        reserved_call(&self.ir, &self.reserved, inst)
    }

    /// What a name of the IR stands for.
    pub(super) fn reference(&self, name: ir::UserExternalNameRef) -> Reference {
        self.references[self.ir.params.user_named_funcs()[name].index as usize].clone()
    }

    /// Whether an instruction must run even if nothing uses its result.
    pub(super) fn has_effect(&self, inst: ir::Inst) -> bool {
        let opcode = self.ir.dfg.insts[inst].opcode();
        match self.reserved_call(inst) {
            Some(reserved) => {
                matches!(
                    reserved,
                    Reserved::MaskedStore { .. }
                        | Reserved::StreamingStore
                        | Reserved::StoreFence
                        | Reserved::Prefetch(_)
                        | Reserved::RareCall
                )
            }
            None => opcode.is_terminator() || opcode.is_call() || opcode.can_store(),
        }
    }

    pub(super) fn is_constant(&self, value: ir::Value) -> bool {
        use ir::Opcode::{F32const, F64const, Iconst, Vconst};
        let opcode = self.definition(value).map(|(_, data)| data.opcode());
        matches!(opcode, Some(Iconst | F32const | F64const | Vconst))
    }

    pub(super) fn definition(&self, value: ir::Value) -> Option<(ir::Inst, InstructionData)> {
        definition(&self.ir, value)
    }
}

/// The operation that an instruction stands for, if it is a reserved call.
pub(super) fn reserved_call(
    ir: &ir::Function,
    reserved: &[Reserved],
    inst: ir::Inst,
) -> Option<Reserved> {
    match ir.dfg.insts[inst] {
        InstructionData::Call { func_ref, .. } => reserved.get(func_ref.as_u32() as usize).copied(),
        _ => None,
    }
}

/// The instruction that computes a value, unless it is a block parameter.
pub(super) fn definition(
    ir: &ir::Function,
    value: ir::Value,
) -> Option<(ir::Inst, InstructionData)> {
    ir.dfg.value_def(value).inst().map(|inst| (inst, ir.dfg.insts[inst]))
}

/// A compiled function, before its references are numbered.
pub(super) struct MachineCode {
    pub(super) bytes: Vec<u8>,
    pub(super) relocations: Vec<Relocation<Reference>>,
    /// The assembly text, if it was asked for.
    pub(super) listing: Option<String>,
}
