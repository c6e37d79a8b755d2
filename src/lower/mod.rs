//! From a planned module to Cranelift IR.

pub(crate) mod routines;
