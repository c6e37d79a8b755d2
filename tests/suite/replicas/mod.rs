//! Replicated execution, on both back ends.

mod collectives;
mod command;
mod failures;
mod generated;
mod regions;
mod runner;
mod stablehlo;

use hlojit::{
    ArrayLiteral, BackendKind, CompileOptions, DeviceOutput, HloModule, HloRunner, Literal,
    NativeType, ReplicatedOptions, Result,
};

const BACKENDS: &[BackendKind] = &[BackendKind::Interpreter, BackendKind::Jit];

/// `digits` is neither commutative nor associative, so its result shows the order of a reduction.
const REDUCERS: &str = "
digits {
  a = s32[] parameter(0)  b = s32[] parameter(1)  ten = s32[] constant(10)
  shifted = s32[] multiply(a, ten)
  ROOT c = s32[] add(shifted, b)
}";

/// A module with these words in its header, and these computations after the reducers.
fn module_text(header: &str, computations: &str) -> String {
    format!("HloModule test{header}\n{REDUCERS}\n{computations}")
}

fn module(header: &str, computations: &str) -> HloModule {
    HloModule::parse(&module_text(header, computations)).unwrap()
}

fn array<T: NativeType>(dims: &[usize], elements: &[T]) -> Literal {
    ArrayLiteral::from_slice(dims, elements).unwrap().into()
}

fn options() -> impl Iterator<Item = CompileOptions> {
    BACKENDS.iter().map(|&backend| CompileOptions::new().with_backend(backend))
}

/// Runs with one argument for each device.
fn run(
    runner: &HloRunner,
    module: HloModule,
    arguments: &[Literal],
    options: &ReplicatedOptions,
) -> Result<Vec<DeviceOutput>> {
    runner.execute_replicated(module, &Vec::from_iter(arguments.chunks(1)), options)
}

#[track_caller]
fn assert_fails<T: std::fmt::Debug>(outcome: Result<T>, words: &str) {
    let error = outcome.unwrap_err();
    assert!(error.message().contains(words), "{error:?}");
}
