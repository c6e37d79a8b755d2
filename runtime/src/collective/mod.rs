//! Messages between the devices of one replicated execution.
//!
//! Every collective is made of one step, the [`Exchange`]. Reductions are an exchange followed by
//! generated code, so a transport only moves bytes, and cannot change a result.

#[cfg(feature = "mpi")]
mod mpi;
mod shared_memory;
#[cfg(test)]
mod tests;
mod transport;

#[cfg(feature = "mpi")]
pub use self::mpi::MpiWorld;
pub use shared_memory::SharedMemory;
pub use transport::{Aborted, Exchange, Progress, Transport};
