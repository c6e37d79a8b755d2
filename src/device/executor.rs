//! Devices: the CPU executors that streams and buffers belong to.

use std::fmt;
use std::sync::{Arc, Mutex, PoisonError, Weak};

use hlojit_runtime::ThreadPool;

use super::Feeds;

/// A kind of device. The JIT and the interpreter share one, and so take each other's buffers.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Platform {
    /// The host's processors and memory.
    Cpu,
}

impl fmt::Display for Platform {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad("cpu")
    }
}

/// A CPU executor with an ordinal, an infeed and an outfeed. Clones are the same device.
#[derive(Clone, Debug)]
pub struct Device(Arc<DeviceState>);

#[derive(Debug)]
struct DeviceState {
    ordinal: usize,
    feeds: Feeds,
    pool: Option<ThreadPool>,
}

impl Device {
    /// A device on which each executable uses the threads that it was compiled for.
    pub fn new(ordinal: usize) -> Self {
        Self(Arc::new(DeviceState { ordinal, feeds: Feeds::default(), pool: None }))
    }

    /// A device with this many threads of its own, the one that calls included.
    pub fn with_threads(ordinal: usize, threads: usize) -> Self {
        let pool = Some(ThreadPool::new(threads));
        Self(Arc::new(DeviceState { ordinal, feeds: Feeds::default(), pool }))
    }

    /// The number by which buffers name the device.
    pub fn ordinal(&self) -> usize {
        self.0.ordinal
    }

    /// The kind of device.
    pub fn platform(&self) -> Platform {
        Platform::Cpu
    }

    pub(crate) fn feeds(&self) -> &Feeds {
        &self.0.feeds
    }

    pub(crate) fn pool(&self) -> Option<&ThreadPool> {
        self.0.pool.as_ref()
    }
}

/// The pool that all executables of one thread count share, so that many do not start many threads.
pub(crate) fn shared_pool(threads: usize) -> Arc<ThreadPool> {
    static POOLS: Mutex<Vec<(usize, Weak<ThreadPool>)>> = Mutex::new(Vec::new());
    let mut pools = POOLS.lock().unwrap_or_else(PoisonError::into_inner);
    pools.retain(|(_, pool)| pool.strong_count() > 0);
    let mut matching = pools.iter().filter(|(count, _)| *count == threads);
    matching.find_map(|(_, pool)| pool.upgrade()).unwrap_or_else(|| {
        let pool = Arc::new(ThreadPool::new(threads));
        pools.push((threads, Arc::downgrade(&pool)));
        pool
    })
}
