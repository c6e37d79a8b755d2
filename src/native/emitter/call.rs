//! Calls, which only stock functions make.

use cranelift_codegen::ir::{
    FuncRef, Inst, InstructionData, Opcode, Signature, UserExternalName, ValueList, types,
};
use cranelift_codegen::isa::CallConv;

use super::{Callee, Emitter, PROGRAM_NAMESPACE, import};
use crate::native::function::signature;
use crate::native::{FunctionId, Lane, Value, trampoline};

impl Emitter {
    /// Calls a function of the program, and gives its status if it has one.
    pub(crate) fn call(&mut self, callee: FunctionId, arguments: &[Value]) -> Option<Value> {
        assert_eq!(arguments.len(), callee.parameters);
        let func_ref = self.function_ref(callee);
        let args = self.value_list(arguments.iter());
        let call = InstructionData::Call { opcode: Opcode::Call, args, func_ref };
        self.call_count += 1;
        let inst = self.ordered(call, types::INVALID);
        self.function.ir.dfg.inst_results(inst).first().map(|&raw| Value::new(raw, Lane::I32, 1))
    }

    /// Calls an `extern "C"` function that takes `I64`s and returns an `I32` status.
    pub(crate) fn call_address(&mut self, address: usize, arguments: &[Value]) -> Value {
        self.call_count += 1;
        let address = self.int(Lane::I64, 1, address as i64);
        let signature = signature(arguments.len(), true, self.function.ir.signature.call_conv);
        let call = self.call_indirect(address, arguments, signature);
        Value::new(self.function.ir.dfg.first_result(call), Lane::I32, 1)
    }

    /// [`Self::call_address`] without the status, for a call that seldom runs. It is slower, but
    /// keeps all registers, and so costs the code around it nothing.
    pub(crate) fn call_rarely(
        &mut self,
        address: usize,
        arguments: [Value; trampoline::ARGUMENTS],
    ) {
        let Some(trampoline) = trampoline::address() else {
            self.call_address(address, &arguments);
            return;
        };
        let [trampoline, address] =
            [trampoline, address].map(|at| self.int(Lane::I64, 1, at as i64));
        let arguments = [&arguments[..], &[address]].concat();
        let signature = signature(arguments.len(), false, CallConv::PreserveAll);
        self.call_indirect(trampoline, &arguments, signature);
    }

    /// Emits the whole of the function that [`Self::call_rarely`] goes through.
    pub(in crate::native) fn become_trampoline(&mut self) {
        let ordinary =
            std::mem::replace(&mut self.function.ir.signature.call_conv, CallConv::PreserveAll);
        let arguments: Vec<_> =
            (0..trampoline::ARGUMENTS).map(|index| self.parameter(index)).collect();
        let address = self.parameter(arguments.len());
        self.call_indirect(address, &arguments, signature(arguments.len(), false, ordinary));
        self.finish(None);
    }

    pub(crate) fn function_address(&mut self, function: FunctionId) -> Value {
        let func_ref = self.function_ref(function);
        let data = InstructionData::FuncAddr { opcode: Opcode::FuncAddr, func_ref };
        Value::new(self.place_value(data, types::I64, self.depth()), Lane::I64, 1)
    }

    fn call_indirect(&mut self, address: Value, arguments: &[Value], signature: Signature) -> Inst {
        assert!(!self.is_wide(), "a wide function is a leaf");
        let sig_ref = self.function.ir.import_signature(signature);
        let args = self.value_list([&address].into_iter().chain(arguments));
        let call = InstructionData::CallIndirect { opcode: Opcode::CallIndirect, args, sig_ref };
        self.ordered(call, types::I64)
    }

    fn value_list<'a>(&mut self, values: impl Iterator<Item = &'a Value>) -> ValueList {
        ValueList::from_iter(values.map(|value| value.raw), &mut self.function.ir.dfg.value_lists)
    }

    fn function_ref(&mut self, id: FunctionId) -> FuncRef {
        assert!(!self.is_wide(), "a wide function is a leaf");
        let ir = &mut self.function.ir;
        *self.callees.entry(Callee::Program(id)).or_insert_with(|| {
            let signature = signature(id.parameters, id.returns_status, ir.signature.call_conv);
            import(ir, UserExternalName::new(PROGRAM_NAMESPACE, id.index), signature)
        })
    }
}
