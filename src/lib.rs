//! A CPU back end for XLA's HLO that JIT-compiles with Cranelift.

mod context;
mod device;
mod error;
mod formats;
mod hlo;
mod interpreter;
mod literal;
mod lower;
mod passes;
mod plan;
mod shape;

pub use context::{ArrayView, ArrayViewMut, Attribute, Attributes, CallFrame, CustomCallResult};
pub use context::{BackendKind, CancellationToken, CompileOptions, CustomCalls, DumpOptions};
pub use error::{Error, ErrorKind, Result};
pub use formats::arrays;
pub use hlo::{BinaryOp, Direction, HloModule, UnaryOp};
pub use hlojit_runtime::InstructionSet;
pub use literal::{ArrayLiteral, Literal, NativeType};
pub use shape::{ArrayShape, ElementType, Shape, ShapeIndex};
mod native;
