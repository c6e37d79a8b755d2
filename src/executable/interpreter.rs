//! The back end that runs the reference interpreter.

use std::time::Instant;

use super::frame::{read_arguments, write_array};
use super::program::{Common, Program};
use crate::context::{CompileOptions, RunContext};
use crate::device::ArrayView;
use crate::error::{Error, Result};
use crate::hlo::HloModule;
use crate::interpreter::Interpreter;

pub(super) struct InterpreterExecutable {
    common: Common,
    interpreter: Interpreter,
}

impl InterpreterExecutable {
    pub(super) fn new(
        module: HloModule,
        common: Common,
        options: &CompileOptions,
        start: Instant,
    ) -> Result<Self> {
        let interpreter = Interpreter::new(module, options.custom_calls())?;
        Ok(Self { common: Common { compile_time: start.elapsed(), ..common }, interpreter })
    }
}

impl Program for InterpreterExecutable {
    fn common(&self) -> &Common {
        &self.common
    }

    fn arena_bytes(&self) -> usize {
        0
    }

    unsafe fn launch(&self, buffers: &[*mut u8], context: &RunContext<'_>) -> Result<()> {
        let signature = &self.common.signature;
        // SAFETY: the caller promises the buffers.
        let result =
            self.interpreter.run(unsafe { read_arguments(signature, buffers) }?, context)?;
        let (shape, declared) = (result.shape(), signature.result_shape());
        if !declared.admits(&shape) {
            return Err(Error::internal(format!("the interpreter gave {shape} for {declared}")));
        }
        for (output, array) in signature.outputs().iter().zip(result.leaves()) {
            // SAFETY: the caller promises the buffers, and the array fits its own.
            unsafe {
                write_array(&ArrayView::from(array), output.shape(), &buffers[output.slot..])
            };
        }
        Ok(())
    }
}
