//! Literals in, a literal out.

use super::Backend;
use crate::context::CompileOptions;
use crate::error::{Result, ensure};
use crate::executable::{Executable, ExecutionInput, RunOptions};
use crate::hlo::HloModule;
use crate::literal::Literal;

/// Runs modules on literals, and hides buffers, layouts and donation.
///
/// ```
/// use hlojit::{ArrayLiteral, HloModule, HloRunner};
///
/// let module = HloModule::parse("ENTRY e { x = s32[] parameter(0)  ROOT y = negate(x) }")?;
/// let result = HloRunner::default().execute(module, &[ArrayLiteral::scalar(7).into()])?;
/// assert_eq!(result, ArrayLiteral::scalar(-7).into());
/// # Ok::<(), hlojit::Error>(())
/// ```
#[derive(Clone, Debug, Default)]
pub struct HloRunner {
    backend: Backend,
}

impl HloRunner {
    /// A runner that compiles with `options`, which choose the JIT or the interpreter.
    pub fn new(options: CompileOptions) -> Self {
        Self::with_backend(Backend::new(options))
    }

    /// A runner with the devices and the allocator of `backend`.
    pub fn with_backend(backend: Backend) -> Self {
        Self { backend }
    }

    /// The back end, through which the devices' feeds are reached.
    pub fn backend(&self) -> &Backend {
        &self.backend
    }

    /// Compiles `module`, and runs it on device 0 with a value for each parameter.
    pub fn execute(&self, module: HloModule, arguments: &[Literal]) -> Result<Literal> {
        let executable = self.backend.compile(module)?;
        self.execute_with_executable(&*executable, arguments, &self.backend.run_options(0)?)
    }

    /// Runs a module that is compiled already.
    pub fn execute_with_executable(
        &self,
        executable: &dyn Executable,
        arguments: &[Literal],
        options: &RunOptions,
    ) -> Result<Literal> {
        let mut inputs = self.donated_inputs(executable, arguments, options.device_ordinal())?;
        executable.execute_with_donation(options, &mut inputs)?.result().to_literal()
    }

    pub(super) fn donated_inputs(
        &self,
        executable: &dyn Executable,
        arguments: &[Literal],
        device_ordinal: usize,
    ) -> Result<Vec<ExecutionInput<'static>>> {
        let shapes = executable.signature().parameter_shapes();
        let (needed, given) = (shapes.len(), arguments.len());
        ensure!(needed == given, "the module has {needed} parameters, but got {given} arguments");
        let transfer = |(number, (literal, shape))| {
            let buffer = self.backend.literal_to_buffer(literal, shape, device_ordinal);
            let buffer =
                buffer.map_err(|error| error.context(format_args!("parameter {number}")))?;
            Ok(ExecutionInput::donated(buffer))
        };
        arguments.iter().zip(shapes).enumerate().map(transfer).collect()
    }
}
