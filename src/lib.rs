#![doc = include_str!("../README.md")]
#![warn(missing_docs)]

mod context;
mod device;
mod error;
mod executable;
mod formats;
mod hlo;
mod interpreter;
mod literal;
mod lower;
mod native;
mod passes;
mod plan;
mod service;
mod shape;

#[cfg(feature = "mpi")]
pub use context::Mpi;
pub use context::{Attribute, Attributes, CallFrame, CustomCallResult, OperandView, ResultView};
pub use context::{BackendKind, CancellationToken, CompileOptions, CustomCalls, DumpOptions};
pub use device::{
    ALLOCATION_ALIGNMENT, ArrayView, ArrayViewMut, CachingAllocator, Device, DeviceMemory,
    DeviceMemoryAllocator, Event, GuardPageAllocator, OwnedDeviceMemory, Platform,
    ScopedShapedBuffer, ShapedBuffer, SharedShapedBuffer, Stream, TransferManager,
};
pub use error::{Error, ErrorKind, Result};
pub use executable::{
    BoundExecutable, Executable, ExecutionInput, ExecutionOutput, ExecutionProfile,
    HloExecutionProfile, InputInfo, KernelProfile, NameMatch, OutputInfo, PendingExecution,
    RunOptions, Signature, Stage, compile, inspect,
};
pub use formats::{Snapshot, SymbolicParameter, arrays};
pub use hlo::{
    BinaryOp, Builder, DeviceGroups, Direction, FftType, Function, HloModule, IndexMapping,
    RngAlgorithm, RngDistribution, Transposition, UnaryOp, Value, WindowDimension,
};
pub use hlojit_runtime::InstructionSet;
pub use literal::{ArrayLiteral, Literal, NativeType};
pub use service::{
    AllocationTracker, Backend, BuiltExecutable, DeviceOutput, ExecuteRequest, GlobalDataHandle,
    HloModuleConfig, HloRunner, ReplicatedOptions, Service, Verdict,
};
pub use shape::{ArrayShape, ElementType, Shape, ShapeIndex, ShapeTree};

#[cfg(doctest)]
#[doc = include_str!("../docs/embedding.md")]
struct EmbeddingGuide;
