//! From a planned module to Cranelift IR.

mod element;
mod math;
pub(crate) mod routines;
