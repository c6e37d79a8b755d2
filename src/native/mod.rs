//! From Cranelift IR to machine code: a typed emitter, wide vectors, images and object files.

mod backlog;
mod compiler;
mod emitter;
mod function;
mod link;
mod object;
#[cfg(feature = "objects")]
mod object_file;
mod program;
mod target;
#[cfg(test)]
pub(crate) mod tests;
mod value;
#[cfg(feature = "wide")]
mod wide;

pub(crate) use emitter::{Emitter, Form, PackedOp};
pub(crate) use function::{FunctionId, FunctionKind};
pub(crate) use object::ObjectCode;
#[cfg(feature = "objects")]
pub(crate) use object_file::ObjectContents;
pub(crate) use program::Program;
pub(crate) use target::Target;
pub(crate) use value::{Access, FloatCondition, IntCondition, Lane, Storage, Value};
