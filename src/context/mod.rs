//! What a compilation or a run is given.

mod cancellation;
mod custom_call;
mod options;
mod routes;
mod run_context;

pub use cancellation::CancellationToken;
pub use custom_call::{
    Attribute, Attributes, CallFrame, CustomCallResult, CustomCalls, OperandView, ResultView,
};
pub(crate) use custom_call::{ResolvedCall, precision_of};
pub use options::{BackendKind, CompileOptions, DumpOptions};
pub(crate) use routes::{Routes, device_count};
pub(crate) use run_context::{RngState, RunContext};
