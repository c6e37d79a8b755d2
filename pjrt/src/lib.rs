//! A PJRT plugin: hlojit behind the C API that JAX and other frameworks load back ends through.
//!
//! Every call is synchronous, so that events are born ready.
//! `table` and `extensions` list the calls, and `abi` has what they share. The rest has one file for each kind of
//! object, with the arguments of each call declared beside it.

mod abi;
mod allocator;
mod analysis;
mod assignment;
mod buffer;
mod callback;
mod client;
mod compile_options;
mod device;
mod element_type;
mod error;
mod event;
mod executable;
mod execute;
mod extensions;
mod ffi;
#[cfg_attr(windows, path = "no_interrupt.rs")]
mod interrupt;
mod layout;
mod memory;
mod profiler;
mod serialized;
mod shards;
mod strided;
mod table;
#[cfg(test)]
mod tests;
mod transfer;
mod transform;
