//! This process's place in an MPI job.

use std::fmt;
use std::ops::Range;
use std::sync::Arc;

use hlojit_runtime::collective::{MpiWorld, Transport};

use crate::error::{Error, Result};

/// The MPI job of this process, whose ranks share the devices of replicated executions.
///
/// Every rank must start the same executions in the same order, one at a time. A process that ends
/// without [`Self::finalize`] counts as failed, and the launcher then stops the others.
#[derive(Clone)]
pub struct Mpi(Arc<MpiWorld>);

impl Mpi {
    /// Starts MPI, which a process can do once.
    pub fn initialize() -> Result<Self> {
        MpiWorld::initialize().map(|world| Self(Arc::new(world))).map_err(Error::invalid_argument)
    }

    /// The number of this process, from 0.
    pub fn rank(&self) -> usize {
        self.0.rank()
    }

    /// The number of processes.
    pub fn rank_count(&self) -> usize {
        self.0.size()
    }

    /// This rank's share of `count` devices, which the ranks must divide evenly.
    pub fn local_devices(&self, count: usize) -> Result<Range<usize>> {
        self.0.local_devices(count).map_err(Error::invalid_argument)
    }

    /// Gives rank 0 the `bytes` of every rank, one after another, and the other ranks nothing.
    pub fn gather(&self, bytes: &[u8]) -> Vec<u8> {
        self.0.gather(bytes)
    }

    /// Ends MPI once every rank has got here. Call it on the thread that started MPI, after the
    /// last clone of this value has been dropped.
    pub fn finalize(self) -> Result<()> {
        let world = Arc::into_inner(self.0);
        world.map(MpiWorld::finalize).ok_or_else(|| Error::invalid_argument("MPI is still in use"))
    }

    pub(crate) fn connect(&self, count: usize) -> Result<Arc<dyn Transport>> {
        Ok(Arc::new(self.0.clone().connect(count).map_err(Error::invalid_argument)?))
    }
}

impl fmt::Debug for Mpi {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Mpi(rank {} of {})", self.rank(), self.rank_count())
    }
}
