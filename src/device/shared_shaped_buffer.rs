//! A tree of device memory whose allocations are counted references.

use std::fmt;
use std::sync::Arc;

use super::{OwnedDeviceMemory, ScopedShapedBuffer, ShapedBuffer};
use crate::error::Result;

/// A read-only value on a device. An allocation is freed with the last clone or subtree that has it.
#[derive(Clone)]
pub struct SharedShapedBuffer {
    /// Its memory lives only as long as `owners`, so it is never handed out with this lifetime.
    pub(crate) buffer: ShapedBuffer<'static>,
    /// For each position of the tree.
    pub(crate) owners: Vec<Arc<OwnedDeviceMemory>>,
}

impl SharedShapedBuffer {
    /// Borrows the tree, to read it or to pass it as an argument.
    pub fn as_shaped_buffer(&self) -> &ShapedBuffer<'_> {
        &self.buffer
    }

    /// The part at `index`, in the same memory.
    pub fn subtree(&self, index: &[usize]) -> Result<Self> {
        let owners = self.owners[self.buffer.buffers().positions(index)?].to_vec();
        Ok(Self { buffer: self.buffer.sub_buffer(index)?, owners })
    }
}

impl fmt::Debug for SharedShapedBuffer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.buffer.fmt(f)
    }
}

impl From<ScopedShapedBuffer> for SharedShapedBuffer {
    fn from(buffer: ScopedShapedBuffer) -> Self {
        let (buffer, owners) = buffer.into_owners();
        Self { buffer, owners }
    }
}
