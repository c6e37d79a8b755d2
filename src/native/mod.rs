//! From Cranelift IR to callable code: the target, a typed emitter, wide vectors and linking.

mod code;
mod emitter;
mod function;
mod pages;
mod program;
mod target;
#[cfg(test)]
mod tests;
mod trampoline;
mod value;
#[cfg(feature = "wide")]
mod wide;

pub(crate) use code::Code;
pub(crate) use emitter::Emitter;
pub(crate) use function::{FunctionId, FunctionKind};
pub(crate) use program::Program;
pub(crate) use target::Target;
pub(crate) use value::{Access, FloatCondition, IntCondition, Lane, Storage, Value};
