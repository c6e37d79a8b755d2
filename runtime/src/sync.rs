//! What the pool and the collectives synchronize with. `runtime/loom` builds them on a model of these.

pub(crate) use std::sync::atomic::{AtomicBool, AtomicPtr, AtomicU64, AtomicUsize, fence};
pub(crate) use std::sync::{Condvar, Mutex, MutexGuard};
pub(crate) use std::time::Instant;
pub(crate) use std::{hint, thread};

/// How many times a waiting thread spins before it offers its processor to others.
pub(crate) const SPINS_PER_YIELD: u32 = 512;
