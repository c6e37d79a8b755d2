//! Handles for values that stay on the devices.

use std::fmt;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Mutex, MutexGuard, PoisonError};

use rustc_hash::FxHashMap;

use crate::device::{ScopedShapedBuffer, SharedShapedBuffer};
use crate::error::{Error, Result, bail, ensure};

/// Names a value that an [`AllocationTracker`] holds. No two values ever get the same handle.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct GlobalDataHandle {
    tracker: u64,
    number: u64,
}

impl fmt::Display for GlobalDataHandle {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "global data handle {}", self.number)
    }
}

/// Holds a buffer for each replica of each value, and counts the references to each allocation.
#[derive(Debug, Default)]
pub struct AllocationTracker(Mutex<Records>);

#[derive(Debug)]
struct Records {
    last_handle: GlobalDataHandle,
    values: FxHashMap<GlobalDataHandle, Vec<SharedShapedBuffer>>,
}

impl Default for Records {
    fn default() -> Self {
        static TRACKERS: AtomicU64 = AtomicU64::new(0);
        let tracker = TRACKERS.fetch_add(1, Ordering::Relaxed);
        Self { last_handle: GlobalDataHandle { tracker, number: 0 }, values: FxHashMap::default() }
    }
}

impl AllocationTracker {
    /// A tracker that holds nothing.
    pub fn new() -> Self {
        Self::default()
    }

    /// Takes over a value that has one replica.
    pub fn register(&self, buffer: ScopedShapedBuffer) -> GlobalDataHandle {
        self.records().insert(vec![buffer.into()])
    }

    /// Takes over a value with a buffer for each replica.
    pub fn register_replicated(
        &self,
        buffers: Vec<ScopedShapedBuffer>,
    ) -> Result<GlobalDataHandle> {
        ensure!(!buffers.is_empty(), "a value needs at least one replica");
        Ok(self.records().insert(buffers.into_iter().map(Into::into).collect()))
    }

    /// Frees the handle, and each allocation of its value that nothing else refers to.
    pub fn unregister(&self, handle: GlobalDataHandle) -> Result<()> {
        let mut records = self.records();
        records.get(handle)?;
        let buffers = records.values.remove(&handle);
        // An embedder's allocator must not run under the lock.
        drop(records);
        drop(buffers);
        Ok(())
    }

    /// A new handle for each element of a tuple, in the tuple's memory.
    pub fn deconstruct_tuple(&self, handle: GlobalDataHandle) -> Result<Vec<GlobalDataHandle>> {
        let replicas = self.resolve(handle)?;
        let shape = replicas[0].as_shaped_buffer().on_host_shape();
        let Some(elements) = shape.as_tuple() else { bail!("{handle} is {shape}, not a tuple") };
        let element = |index| replicas.iter().map(|replica| replica.subtree(&[index])).collect();
        let elements = (0..elements.len()).map(element).collect::<Result<Vec<_>>>()?;
        let mut records = self.records();
        Ok(elements.into_iter().map(|replicas| records.insert(replicas)).collect())
    }

    /// The buffer of each replica. They keep their memory alive even if the handle is freed.
    ///
    /// Another tracker's handle is not found, and a freed one is an invalid argument.
    pub fn resolve(&self, handle: GlobalDataHandle) -> Result<Vec<SharedShapedBuffer>> {
        self.records().get(handle).map(<[_]>::to_vec)
    }

    /// The buffer of one replica.
    pub fn resolve_for_replica(
        &self,
        handle: GlobalDataHandle,
        replica: usize,
    ) -> Result<SharedShapedBuffer> {
        let records = self.records();
        let replicas = records.get(handle)?;
        ensure!(replica < replicas.len(), "{handle} has no replica {replica}");
        Ok(replicas[replica].clone())
    }

    fn records(&self) -> MutexGuard<'_, Records> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Records {
    fn insert(&mut self, replicas: Vec<SharedShapedBuffer>) -> GlobalDataHandle {
        self.last_handle.number += 1;
        self.values.insert(self.last_handle, replicas);
        self.last_handle
    }

    fn get(&self, handle: GlobalDataHandle) -> Result<&[SharedShapedBuffer]> {
        match self.values.get(&handle) {
            Some(replicas) => Ok(replicas),
            None if handle.tracker == self.last_handle.tracker => bail!("{handle} was freed"),
            None => {
                Err(Error::not_found(format!("there is no {handle} here: it is another tracker's")))
            }
        }
    }
}
