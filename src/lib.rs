//! A CPU back end for XLA's HLO. It compiles a program exported from JAX to native code, and runs it
//! in your process.
//!
//! ```
//! use hlojit::{ArrayView, CompileOptions, HloModule};
//!
//! let text = "ENTRY square { x = f32[3] parameter(0)  ROOT y = f32[3] multiply(x, x) }";
//! let executable = hlojit::compile(HloModule::parse(text)?, &CompileOptions::new())?;
//! let result = executable.call(&[ArrayView::vector(&[1.0f32, 2.0, 3.0])])?;
//! assert_eq!(result.as_slice::<f32>(&[])?, [1.0, 4.0, 9.0]);
//! # Ok::<(), hlojit::Error>(())
//! ```
//!
//! | To | Start at |
//! | --- | --- |
//! | read a module, or make one | [`HloModule::from_file`], [`Builder`] |
//! | compile it and run it | [`compile`], [`Executable::call`] |
//! | bind weights once, or run without allocating | [`BoundExecutable`], [`arrays`] |
//! | compile ahead of time | [`save`] and [`load`], [`compile_object`] |
//! | update arguments in place | [`Executable::execute_with_donation`] |
//! | call Rust from a module | [`CustomCalls`] |
//! | stop a run | [`CancellationToken`] |
//! | find what is slow | [`HloExecutionProfile`], [`inspect`] |
//! | pass literals in and out, on one device or several | [`HloRunner`] |
//! | manage memory and devices as XLA does | [`Backend`], [`ShapedBuffer`], [`Stream`], [`Service`] |
//!
//! Every failure is an [`Error`]. The library never prints; it logs through the `log` crate.
//!
//! | Cargo feature | Default | Gives |
//! | --- | --- | --- |
//! | `cli` | on | the `hlojit` command, which an embedder can leave out |
//! | `compiler` | on | the readers, the JIT and the interpreter; without it, only saved executables run |
//! | `objects` | on | object files, and code for both x86-64 and aarch64 |
//! | `linalg` | on | the LAPACK custom calls that JAX emits for `jnp.linalg` |
//! | `fft` | on | Fourier transforms; the compiler implies it |
//! | `quantized` | on | large products of integers and narrow floats; the compiler implies it |
//! | `wide` | on | AVX2 and AVX-512 code; without it, vectors stop at 128 bits |
//! | `static-runtime` | off | the C functions that object files call |
//! | `mpi` | off | replicated execution across processes |

#![warn(missing_docs)]
// The layers that both builds share have helpers that only the compiler calls.
#![cfg_attr(not(feature = "compiler"), allow(dead_code, unused_imports))]

mod artifact;
mod context;
mod device;
mod error;
mod executable;
#[cfg(feature = "compiler")]
mod formats;
mod hlo;
#[cfg(feature = "compiler")]
mod interpreter;
mod literal;
#[cfg(feature = "compiler")]
mod lower;
#[cfg(feature = "compiler")]
mod native;
#[cfg(feature = "compiler")]
mod passes;
#[cfg(feature = "compiler")]
mod plan;
mod service;
mod shape;
mod stored;

#[cfg(feature = "mpi")]
pub use context::Mpi;
pub use context::{
    Attribute, Attributes, CallFrame, CallSite, CustomCallResult, OperandView, ResultView,
};
pub use context::{BackendKind, CancellationToken, CompileOptions, CustomCalls, DumpOptions};
pub use device::{
    ALLOCATION_ALIGNMENT, ArrayView, ArrayViewMut, CachingAllocator, Device, DeviceMemory,
    DeviceMemoryAllocator, Event, OwnedDeviceMemory, Platform, ScopedShapedBuffer, ShapedBuffer,
    SharedShapedBuffer, SharedThreads, Stream, TransferManager,
};
pub use error::{Error, ErrorKind, Result};
pub use executable::{
    BoundExecutable, Executable, ExecutionInput, ExecutionOutput, ExecutionProfile,
    HloExecutionProfile, InputInfo, KernelProfile, NameMatch, OutputInfo, PendingExecution,
    RunOptions, Signature, load, load_bytes,
};
#[cfg(feature = "objects")]
pub use executable::{ObjectFile, compile_object};
#[cfg(feature = "compiler")]
pub use executable::{Stage, compile, inspect, optimize, save};
#[cfg(feature = "compiler")]
pub use formats::{STABLEHLO_VERSION, Snapshot, SymbolicParameter, arrays};
pub use hlo::Sharding;
#[cfg(feature = "compiler")]
pub use hlo::{
    BinaryOp, Builder, Cost, DeviceGroups, Direction, FftType, Function, HloModule, IndexMapping,
    RngAlgorithm, RngDistribution, Transposition, UnaryOp, Value, WindowDimension,
};
pub use hlojit_runtime::{InstructionSet, UnknownInstructionSet};
pub use literal::{ArrayLiteral, Literal, NativeType};
pub use service::{AllocationTracker, Backend, ExecuteRequest, GlobalDataHandle, Service};
#[cfg(feature = "compiler")]
pub use service::{
    BuiltExecutable, DeviceOutput, HloModuleConfig, HloRunner, ReplicatedOptions, Verdict,
};
pub use shape::{ArrayShape, ElementType, Shape, ShapeIndex, ShapeTree};
pub use stored::is_saved;
// The versions whose `f16`, `bf16` and complex numbers are `NativeType`s.
pub use {half, num_complex};

#[cfg(doctest)]
mod manual {
    #[doc = include_str!("../README.md")]
    struct Readme;
    #[doc = include_str!("../docs/ahead-of-time.md")]
    struct AheadOfTime;
    #[doc = include_str!("../docs/custom-calls.md")]
    struct CustomCalls;
    #[doc = include_str!("../docs/embedding.md")]
    struct Embedding;
    #[doc = include_str!("../docs/profiling.md")]
    struct Profiling;
}
