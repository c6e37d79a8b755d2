//! The reference semantics: every operation evaluated directly, on literals.
//!
//! Nothing here is shared with the code generator, so that their agreement means something. An
//! array's dimensions are its live sizes, and only `bitcast` looks at a layout.

mod batch_norm;
mod collective;
mod compensated;
mod complex;
mod dynamic;
mod effects;
mod elementwise;
mod evaluator;
mod fft;
mod float;
mod footprint;
mod function;
mod gather;
mod integer;
mod linalg;
mod liveness;
mod movement;
mod number;
mod operations;
mod pairwise;
mod products;
mod ragged_dot;
mod random;
mod reduce;
mod scan;
mod sort;
mod view;
mod window;

use hlojit_runtime::{Cancellation, Workers};

use self::effects::CallTargets;
use self::evaluator::{Environment, Evaluator, Run};
use crate::context::{CustomCalls, RunContext};
use crate::error::{Error, Result};
use crate::hlo::{Computation, ComputationId, HloModule, Instruction, InstructionId, Op, stack};
use crate::literal::{ArrayLiteral, Literal};
use crate::shape::Shape;

/// Watches a run, outside its reducers and comparators.
pub(crate) trait Probe {
    /// Comes before each evaluation.
    fn begin(&self, _: ComputationId, _: InstructionId) {}

    /// Whether to observe this evaluation of an instruction, which costs it its update in place.
    fn wants(&self, _: ComputationId, _: InstructionId) -> bool {
        false
    }

    /// Sees an evaluation, and may change its result.
    fn observe(
        &self,
        _: &Computation,
        _: &Instruction,
        _operands: &[Literal],
        _result: &mut Literal,
    ) -> Result<()> {
        Ok(())
    }
}

/// A verified module, ready to be evaluated any number of times, from any thread.
pub(crate) struct Interpreter {
    module: HloModule,
    depth: usize,
    side_effects: Vec<bool>,
    targets: CallTargets,
}

impl Interpreter {
    /// Fails if the module calls a target that `custom_calls` does not know.
    pub(crate) fn new(module: HloModule, custom_calls: &CustomCalls) -> Result<Self> {
        let targets = CallTargets::resolve(&module, custom_calls)?;
        Ok(Self { depth: module.depth(), side_effects: module.side_effects(), targets, module })
    }

    /// The most bytes that the values of a run take at once.
    pub(crate) fn peak_bytes(&self) -> usize {
        footprint::peak_bytes(&self.module, &self.side_effects)
    }

    /// The most bytes that one FFT takes while it works.
    pub(crate) fn fft_table_bytes(&self) -> usize {
        footprint::fft_bytes(&self.module)
    }

    /// Evaluates the entry. The caller has checked `arguments` against its parameters.
    pub(crate) fn run(&self, arguments: Vec<Literal>, context: &RunContext) -> Result<Literal> {
        self.run_probed(arguments, context, None)
    }

    pub(crate) fn run_probed(
        &self,
        arguments: Vec<Literal>,
        context: &RunContext,
        probe: Option<&dyn Probe>,
    ) -> Result<Literal> {
        let rng_key = self.module.rng_seed.unwrap_or_default().key;
        let run =
            Run { context, side_effects: &self.side_effects, targets: &self.targets, rng_key };
        let environment = Environment {
            computations: &self.module.computations,
            workers: context.workers,
            run: Some(run),
        };
        let mut evaluator = Evaluator::new(environment).with_probe(probe);
        let result =
            stack::with_room_for(self.depth, || evaluator.call(self.module.entry, arguments))?;
        dynamic::conform(result, self.module.entry().result_shape())
    }
}

/// Evaluates an operation that has no side effect and calls no custom target, on static operands.
pub(crate) fn evaluate_instruction(
    computations: &[Computation],
    op: &Op,
    shape: &Shape,
    operands: Vec<Literal>,
) -> Result<Literal> {
    let never = Cancellation::new();
    let environment = Environment { computations, workers: Workers::serial(&never), run: None };
    Evaluator::new(environment).evaluate(op, shape, operands)
}

/// Fails once the execution has been cancelled.
fn poll(workers: Workers) -> Result<()> {
    workers.check().map_err(|_| Error::cancelled("the execution was cancelled"))
}

/// A working buffer, whose allocation may fail.
fn filled<T: Clone>(count: usize, value: T) -> Result<Vec<T>> {
    let mut buffer = reserved(count)?;
    buffer.resize(count, value);
    Ok(buffer)
}

fn reserved<T>(count: usize) -> Result<Vec<T>> {
    let mut buffer = Vec::new();
    buffer.try_reserve_exact(count).map_err(|_| {
        let bytes = count.saturating_mul(size_of::<T>());
        Error::resource_exhausted(format!("cannot allocate {bytes} bytes of working memory"))
    })?;
    Ok(buffer)
}

/// The same elements, in row-major order, under other dimensions.
fn reshaped(array: ArrayLiteral, dims: &[usize]) -> ArrayLiteral {
    let element_type = array.element_type();
    array.reinterpreted(element_type, dims)
}

/// The value of a variadic operation: a tuple only where its shape is one.
fn packed(shape: &Shape, mut arrays: Vec<ArrayLiteral>) -> Literal {
    match shape {
        Shape::Array(_) => arrays.swap_remove(0).into(),
        _ => Literal::Tuple(arrays.into_iter().map(Literal::Array).collect()),
    }
}
