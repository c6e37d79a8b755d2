//! `PJRT_Buffer`: one array or a token, and who keeps its memory alive.

use std::ffi::{c_int, c_void};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use hlojit::{Result, ScopedShapedBuffer, Shape, ShapedBuffer};

use crate::device::Device;
use crate::element_type;
use crate::error::invalid;
use crate::layout::Layout;
use crate::memory::MemoryKind;

/// What callers ask of a buffer, even a deleted one. The outputs of all runs share theirs.
pub struct Description {
    pub device: Arc<Device>,
    pub memory: MemoryKind,
    pub element_type: c_int,
    pub dims: Vec<i64>,
    pub layout: Layout,
    pub byte_size: usize,
}

impl Description {
    pub fn new(device: &Arc<Device>, memory: MemoryKind, shape: &Shape) -> Result<Arc<Self>> {
        let dims = shape.as_array().map_or(&[][..], |array| array.dims());
        Ok(Arc::new(Self {
            device: device.clone(),
            memory,
            element_type: element_type::code_of(shape)?,
            dims: dims.iter().map(|&size| size as i64).collect(),
            layout: Layout::of(shape),
            byte_size: shape.as_array().map_or(0, |array| array.byte_size()),
        }))
    }
}

pub enum Storage {
    Owned(ScopedShapedBuffer),
    /// Another library's memory, which is never written.
    Viewed {
        view: ShapedBuffer<'static>,
        _loan: Loan,
    },
    /// One entry along the leading dimension of another array.
    Shard {
        view: ShapedBuffer<'static>,
        stack: Contents,
        number: usize,
    },
}

impl Storage {
    pub fn as_shaped_buffer(&self) -> &ShapedBuffer<'_> {
        match self {
            Self::Owned(buffer) => buffer.as_shaped_buffer(),
            Self::Viewed { view, .. } | Self::Shard { view, .. } => view,
        }
    }
}

/// Tells the owner of some memory, when it is dropped, that the memory is no longer read.
pub struct Loan {
    pub address: *const u8,
    pub end: Option<extern "C" fn(*const u8, *mut c_void)>,
    pub argument: *mut c_void,
}

// SAFETY: the pointers are only handed back to the owner, whom the API lets any thread call.
unsafe impl Send for Loan {}
// SAFETY: a shared loan does nothing.
unsafe impl Sync for Loan {}

impl Drop for Loan {
    fn drop(&mut self) {
        if let Some(end) = self.end {
            end(self.address, self.argument);
        }
    }
}

/// Each run that reads the memory has a reference, so that deleting a buffer never waits.
pub type Contents = Arc<Storage>;

pub struct Buffer {
    pub description: Arc<Description>,
    state: Mutex<State>,
}

struct State {
    /// `None` once the buffer is deleted or donated.
    contents: Option<Contents>,
    /// One for each view from outside, such as a NumPy array.
    external_references: Vec<Contents>,
    /// Whether a caller knows the address of the contents, which must then stay there.
    is_pinned: bool,
}

pub const DELETED: &str = "the buffer was deleted or donated";

impl Buffer {
    /// Without contents, the buffer is born deleted.
    pub fn new(description: Arc<Description>, contents: Option<Contents>) -> Self {
        let state = State { contents, external_references: Vec::new(), is_pinned: false };
        Self { description, state: Mutex::new(state) }
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn contents(&self) -> Result<Contents> {
        self.state().contents.clone().ok_or_else(|| invalid(DELETED))
    }

    pub fn is_deleted(&self) -> bool {
        self.state().contents.is_none()
    }

    /// Marks the buffer deleted. Its memory is freed when nothing reads it any more.
    pub fn delete(&self) {
        let _freed_after_the_lock = self.state().contents.take();
    }

    /// Undoes [`Self::delete`], for a donation that did not take place.
    pub fn restore(&self, contents: Contents) {
        self.state().contents = Some(contents);
    }

    /// Keeps the same elements in another place, unless someone relies on the old one.
    pub fn move_contents(&self, from: &Contents, to: &Contents) {
        let mut state = self.state();
        let is_unchanged = state.contents.as_ref().is_some_and(|held| Arc::ptr_eq(held, from));
        if is_unchanged && !state.is_pinned && !matches!(**from, Storage::Viewed { .. }) {
            state.contents = Some(to.clone());
        }
    }

    /// The contents, which then stay where they are.
    fn pinned_contents(&self) -> Result<Contents> {
        self.state().is_pinned = true;
        self.contents()
    }

    pub fn add_external_reference(&self) -> Result<()> {
        let contents = self.pinned_contents()?;
        self.state().external_references.push(contents);
        Ok(())
    }

    pub fn drop_external_reference(&self) -> Result<()> {
        let reference = self.state().external_references.pop();
        reference.map(drop).ok_or_else(|| invalid("the buffer has no external reference"))
    }

    pub fn address(&self) -> Result<*const u8> {
        let address = self.pinned_contents()?.as_shaped_buffer().root_buffer().as_ptr();
        // NumPy takes null as a request to allocate.
        let for_no_elements = std::ptr::without_provenance(hlojit::ALLOCATION_ALIGNMENT);
        Ok(if address.is_null() { for_no_elements } else { address })
    }
}
