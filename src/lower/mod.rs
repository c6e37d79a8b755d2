//! From a planned module to an artifact or an object file, by way of Cranelift IR.

mod bands;
#[cfg(feature = "objects")]
mod c_function;
mod calls;
mod cancellation;
mod control;
mod element;
mod function;
mod kernel;
mod lowered;
mod math;
mod nest;
mod profile;
mod routines;
mod scalar;
mod table;
mod unrolled;
mod wide_loop;

#[cfg(feature = "objects")]
pub(crate) use c_function::CArrays;
#[cfg(feature = "objects")]
pub(crate) use lowered::CompiledObject;
pub(crate) use lowered::Lowered;
pub(crate) use routines::fft_table_bytes;
