//! A typed builder of Cranelift IR, for any lane count.
//!
//! Pure operations are folded, numbered, and hoisted out of loops as they are made, so Cranelift's
//! own optimizer never runs. What a back end lacks is expanded here from what it has.

mod builder;
mod call;
mod constants;
mod control;
mod convert;
mod divide;
mod float;
mod integer;
mod isolate;
mod lanes;
mod load;
mod logic;
mod neon;
mod notes;
mod packed;
mod ranges;
mod region;
mod store;
mod sweep;

use cranelift_codegen::entity::SecondaryMap;
use cranelift_codegen::ir::{
    self, AbiParam, Block, ExtFuncData, ExternalName, FuncRef, Inst, InstructionData, Opcode,
    Signature, Type, UserExternalName, UserFuncName, ValueList, types,
};
use cranelift_frontend::Variable;
use hlojit_runtime::InstructionSet;
use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use self::builder::Builder;
pub(super) use self::call::RARE_ARGUMENTS;
use self::call::ReferenceKey;
use self::control::{Level, Scope};
pub(crate) use self::notes::Form;
pub(crate) use self::packed::PackedOp;
use super::function::{self, Backend, Function, Reference, Reserved, signature};
use super::{Access, FunctionId, FunctionKind, Lane, Target, Value};

/// The namespaces of the names that a function refers to.
const PROGRAM_NAMESPACE: u32 = 0;
const RESERVED_NAMESPACE: u32 = 1;
pub(super) const REFERENCE_NAMESPACE: u32 = 2;

/// One item for each lane of a vector.
type PerLane<T> = SmallVec<[T; 16]>;

/// Builds one function.
pub(crate) struct Emitter {
    id: FunctionId,
    builder: Builder,
    backend: Backend,
    reserved: Vec<Reserved>,
    references: Vec<Reference>,
    symbols: FxHashMap<ReferenceKey, ir::GlobalValue>,
    is_x86: bool,
    /// Whether it is x86 without AVX.
    is_sse: bool,
    has_fma: bool,
    has_vector_popcount: bool,
    /// The fewest lanes for which a gather instruction pays.
    gather_lanes: usize,
    is_for_object_file: bool,
    expects_reloads: bool,
    entry: Block,
    facts: SecondaryMap<ir::Value, Facts>,
    numbers: FxHashMap<Key, ir::Value>,
    regions: FxHashMap<(&'static str, region::Values), region::Values>,
    notes: FxHashMap<(Value, Form), (u32, Value)>,
    ranges: FxHashMap<ir::Value, [i32; 2]>,
    /// The block after which the next one is laid out.
    last_block: Block,
    /// The function's body, then each open loop or branch.
    levels: Vec<Level>,
    scopes: Vec<Scope>,
    spare_variables: FxHashMap<Type, Vec<Variable>>,
    callees: FxHashMap<Callee, FuncRef>,
    shuffles: FxHashMap<[u8; 16], ir::Immediate>,
    /// The cold block that returns its parameter.
    failure: Option<Block>,
    call_count: usize,
    /// The outermost loops that make no call.
    leaf_loops: Vec<isolate::LeafLoop>,
}

#[derive(Clone, Copy, Default)]
struct Facts {
    /// Where the value can be used, as an index into `scopes`.
    scope: u32,
    /// The bits of every lane, if the value is such a constant.
    uniform: Option<u64>,
}

/// What makes two pure values the same.
#[derive(PartialEq, Eq, Hash)]
enum Key {
    Uniform(Type, u64),
    Instruction(InstructionData, Type),
    Reserved(Reserved, [Option<ir::Value>; 3], Type),
}

#[derive(PartialEq, Eq, Hash)]
enum Callee {
    Outside(ReferenceKey),
    Reserved(Reserved, [Type; 3], Option<Type>),
}

impl Emitter {
    pub(super) fn new(target: &Target, id: FunctionId, kind: FunctionKind) -> Self {
        let signature = signature(id.parameters, id.returns_status, target.isa.default_call_conv());
        let name = UserFuncName::user(PROGRAM_NAMESPACE, id.index);
        let mut builder = Builder::for_function(ir::Function::with_name_signature(name, signature));
        let entry = builder.build(|builder| {
            let entry = builder.create_block();
            builder.append_block_params_for_function_params(entry);
            builder.switch_to_block(entry);
            builder.seal_block(entry);
            builder.ensure_inserted_block();
            entry
        });
        Self {
            id,
            builder,
            backend: target.backend(kind),
            reserved: Vec::new(),
            references: Vec::new(),
            symbols: FxHashMap::default(),
            is_x86: target.machine.is_x86(),
            is_sse: target.machine.is_x86()
                && target.machine.processor.instruction_set == InstructionSet::Portable,
            has_fma: target.machine.has_fma,
            has_vector_popcount: target.machine.processor.extensions.vector_popcount,
            gather_lanes: target.machine.thresholds.gather_lanes,
            is_for_object_file: target.machine.is_for_object_file,
            expects_reloads: false,
            entry,
            facts: SecondaryMap::with_capacity(128),
            numbers: FxHashMap::with_capacity_and_hasher(100, Default::default()),
            regions: FxHashMap::default(),
            notes: FxHashMap::default(),
            ranges: FxHashMap::default(),
            last_block: entry,
            levels: vec![Level::body(entry)],
            scopes: vec![Scope::Open { depth: 0 }],
            spare_variables: FxHashMap::default(),
            callees: FxHashMap::default(),
            shuffles: FxHashMap::default(),
            failure: None,
            call_count: 0,
            leaf_loops: Vec::new(),
        }
    }

    pub(super) fn into_function(self) -> (FunctionId, Function) {
        assert!(self.levels.is_empty(), "the function was not finished");
        let Self { builder, backend, reserved, references, .. } = self;
        let mut function = Function { ir: builder.into_function(), backend, reserved, references };
        if self.call_count > 0 && !self.leaf_loops.is_empty() {
            isolate::isolate(&mut function.ir, &self.leaf_loops);
        }
        sweep::sweep(&mut function, self.is_x86, &self.leaf_loops);
        (self.id, function)
    }

    fn ir(&self) -> &ir::Function {
        self.builder.function()
    }

    fn definition(&self, raw: ir::Value) -> Option<(Inst, InstructionData)> {
        function::definition(self.ir(), raw)
    }

    pub(crate) fn parameter(&self, index: usize) -> Value {
        Value::new(self.ir().dfg.block_params(self.entry)[index], Lane::I64, 1)
    }

    pub(crate) fn lane(&self, value: Value) -> Lane {
        value.lane
    }

    pub(crate) fn lanes(&self, value: Value) -> usize {
        value.lanes()
    }

    /// The width of this function's widest vectors.
    pub(crate) fn vector_bits(&self) -> usize {
        self.backend.vector_bits()
    }

    pub(crate) fn has_fma(&self) -> bool {
        self.has_fma
    }

    pub(crate) fn is_for_object_file(&self) -> bool {
        self.is_for_object_file
    }

    /// How many instructions have been made, unused ones included.
    #[cfg(test)]
    pub(crate) fn instruction_count(&self) -> usize {
        self.ir().dfg.num_insts()
    }

    fn is_wide(&self) -> bool {
        self.backend != Backend::Cranelift
    }

    fn is_avx512(&self) -> bool {
        self.backend == Backend::Avx512
    }

    fn raw_type(&self, raw: ir::Value) -> Type {
        self.ir().dfg.value_type(raw)
    }

    /// The narrowest vector of `element`s with at least `bits` bits.
    fn vector_type(&self, element: Type, bits: usize) -> Type {
        assert!(bits <= self.vector_bits(), "{bits} bits do not fit this function's vectors");
        let lanes = bits.max(128).next_power_of_two() as u32 / element.bits();
        element.by(lanes).expect("Cranelift has every such vector")
    }

    /// The IR type of a value. A vector mask may also have the type of an `I64` vector.
    fn type_for(&self, lane: Lane, lanes: usize) -> Type {
        match lane {
            _ if lanes == 1 => lane.scalar_type(),
            Lane::Mask if self.is_avx512() => types::I16,
            Lane::Mask => self.vector_type(types::I32, 32 * lanes),
            _ => self.vector_type(lane.scalar_type(), lane.bits() * lanes),
        }
    }

    /// The operands of `value`, if `opcode` computes it.
    fn operands_of<const N: usize>(&self, opcode: Opcode, value: Value) -> Option<[Value; N]> {
        let (inst, data) = self.definition(value.raw)?;
        if data.opcode() != opcode {
            return None;
        }
        let operands: [ir::Value; N] = self.ir().dfg.inst_args(inst).try_into().ok()?;
        Some(operands.map(|raw| value.with(raw)))
    }

    /// The first operand of `raw`, if that reserved call computes it.
    fn reserved_operand(&self, reserved: Reserved, raw: ir::Value) -> Option<ir::Value> {
        let (inst, _) = self.definition(raw)?;
        (function::reserved_call(self.ir(), &self.reserved, inst) == Some(reserved))
            .then(|| self.ir().dfg.inst_args(inst)[0])
    }

    /// Makes an instruction at the end of what the level at `depth` has so far.
    fn place(&mut self, data: InstructionData, control: Type, depth: usize) -> Inst {
        let Level { block, scope, .. } = self.levels[depth];
        let facts = &mut self.facts;
        self.builder.edit(|ir| {
            let inst = ir.dfg.make_inst(data);
            if ir.dfg.make_inst_results(inst, control) > 0 {
                facts[ir.dfg.first_result(inst)].scope = scope;
            }
            match ir.layout.last_inst(block) {
                Some(last) if ir.dfg.insts[last].opcode().is_terminator() => {
                    ir.layout.insert_inst(inst, last);
                }
                _ => ir.layout.append_inst(inst, block),
            }
            inst
        })
    }

    fn place_value(&mut self, data: InstructionData, control: Type, depth: usize) -> ir::Value {
        let inst = self.place(data, control, depth);
        self.ir().dfg.first_result(inst)
    }

    /// Makes an instruction that stays where it is written.
    fn ordered(&mut self, data: InstructionData, control: Type) -> Inst {
        self.place(data, control, self.depth())
    }

    fn numbered(&self, key: &Key) -> Option<ir::Value> {
        self.numbers.get(key).copied().filter(|&raw| self.depth_of(raw).is_some())
    }

    /// Finds or makes an instruction with no effect, in the outermost loop that it can be in.
    fn pure(&mut self, data: InstructionData, control: Type) -> ir::Value {
        let key = Key::Instruction(data, control);
        if let Some(raw) = self.numbered(&key) {
            return raw;
        }
        let depth = self.hoisted_depth(data.arguments(&self.ir().dfg.value_lists));
        let raw = self.place_value(data, control, depth);
        self.numbers.insert(key, raw);
        raw
    }

    /// `control` is the type that the opcode is polymorphic in.
    fn raw_unary(&mut self, opcode: Opcode, control: Type, arg: ir::Value) -> ir::Value {
        self.pure(InstructionData::Unary { opcode, arg }, control)
    }

    fn raw_ternary(&mut self, opcode: Opcode, args: [ir::Value; 3]) -> ir::Value {
        self.pure(InstructionData::Ternary { opcode, args }, self.raw_type(args[1]))
    }

    fn unary(&mut self, opcode: Opcode, a: Value) -> Value {
        a.with(self.raw_unary(opcode, self.raw_type(a.raw), a.raw))
    }

    fn binary(&mut self, opcode: Opcode, a: Value, b: Value) -> Value {
        check_same_type(a, b);
        let data = InstructionData::Binary { opcode, args: [a.raw, b.raw] };
        a.with(self.pure(data, self.raw_type(a.raw)))
    }

    /// Orders the operands of a commutative operation: a constant goes second.
    fn commuted(&self, a: Value, b: Value) -> (Value, Value) {
        check_same_type(a, b);
        let rank = |value: Value| (self.known_bits(value).is_some(), value.raw);
        if rank(a) <= rank(b) { (a, b) } else { (b, a) }
    }

    /// A pure reserved call.
    fn reserved(&mut self, reserved: Reserved, args: &[ir::Value], result: Type) -> ir::Value {
        let key = Key::Reserved(reserved, std::array::from_fn(|i| args.get(i).copied()), result);
        if let Some(raw) = self.numbered(&key) {
            return raw;
        }
        let data = self.reserved_call(reserved, args, Some(result));
        let raw = self.place_value(data, types::INVALID, self.hoisted_depth(args));
        self.numbers.insert(key, raw);
        raw
    }

    fn reserved_binary(&mut self, reserved: Reserved, a: Value, b: Value) -> Value {
        check_same_type(a, b);
        a.with(self.reserved(reserved, &[a.raw, b.raw], self.raw_type(a.raw)))
    }

    fn reserved_load(
        &mut self,
        reserved: Reserved,
        args: &[ir::Value],
        result: Type,
        access: Access,
    ) -> ir::Value {
        if access == Access::ReadOnly {
            return self.reserved(reserved, args, result);
        }
        let data = self.reserved_call(reserved, args, Some(result));
        self.place_value(data, types::INVALID, self.depth())
    }

    fn reserved_call(
        &mut self,
        reserved: Reserved,
        args: &[ir::Value],
        result: Option<Type>,
    ) -> InstructionData {
        debug_assert!(self.is_wide());
        let parameters =
            std::array::from_fn(|i| args.get(i).map_or(types::INVALID, |&raw| self.raw_type(raw)));
        let callee = self.callees.entry(Callee::Reserved(reserved, parameters, result));
        let func_ref = *callee.or_insert_with(|| {
            self.reserved.push(reserved);
            self.builder.edit(|ir| {
                let signature = Signature {
                    params: parameters[..args.len()].iter().copied().map(AbiParam::new).collect(),
                    returns: result.into_iter().map(AbiParam::new).collect(),
                    call_conv: ir.signature.call_conv,
                };
                let name = UserExternalName::new(RESERVED_NAMESPACE, 0);
                let name = ExternalName::user(ir.declare_imported_user_function(name));
                import(ir, name, signature, true)
            })
        });
        let args = self.builder.edit(|ir| ValueList::from_slice(args, &mut ir.dfg.value_lists));
        InstructionData::Call { opcode: Opcode::Call, args, func_ref }
    }
}

/// A function that is `colocated` is within a branch's reach.
fn import(
    ir: &mut ir::Function,
    name: ExternalName,
    signature: Signature,
    colocated: bool,
) -> FuncRef {
    let signature = ir.import_signature(signature);
    ir.import_function(ExtFuncData { name, signature, colocated, patchable: false })
}

/// A release build verifies nothing, so a mismatch would otherwise become a wrong answer.
#[track_caller]
fn check_same_type(a: Value, b: Value) {
    assert!(a.lane == b.lane && a.lanes() == b.lanes(), "operands differ in type: {a:?}, {b:?}");
}
