//! From a planned module to Cranelift IR: control flow, loop nests, elements and math.

mod band;
mod calls;
mod chain;
mod compiled;
mod control;
mod element;
mod math;
mod nest;
mod pipeline;
mod profile;
mod routines;
mod scalar;
mod table;

pub(crate) use compiled::{Compiled, Lowered, compile};
pub(crate) use routines::fft_table_bytes;
