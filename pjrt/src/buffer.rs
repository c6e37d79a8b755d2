//! `PJRT_Buffer`: one row-major array or a token, and who keeps its memory alive.

use std::ffi::c_int;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use hlojit::{Result, ScopedShapedBuffer, Shape};

use crate::abi::Lent;
use crate::client::Device;
use crate::element_type;
use crate::error::invalid;

/// Each run that reads the memory has a reference, so that deleting a buffer never waits.
pub type Contents = Arc<ScopedShapedBuffer>;

pub struct Buffer {
    pub device: Arc<Device>,
    pub element_type: c_int,
    dims: Vec<i64>,
    state: Mutex<State>,
}

struct State {
    /// `None` once the buffer is deleted or donated.
    contents: Option<Contents>,
    /// One for each view from outside, such as a NumPy array.
    external_references: Vec<Contents>,
}

pub fn dims_of(shape: &Shape) -> impl Iterator<Item = i64> {
    shape.as_array().map_or(&[][..], |array| array.dims()).iter().map(|&size| size as i64)
}

impl Buffer {
    pub fn new(device: &Arc<Device>, contents: ScopedShapedBuffer) -> Result<Self> {
        Ok(Self {
            device: device.clone(),
            element_type: element_type::code_of(contents.on_host_shape())?,
            dims: dims_of(contents.on_host_shape()).collect(),
            state: Mutex::new(State {
                contents: Some(Arc::new(contents)),
                external_references: Vec::new(),
            }),
        })
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn dims(&self) -> Lent<i64> {
        Lent::new(&self.dims)
    }

    pub fn contents(&self) -> Result<Contents> {
        self.state().contents.clone().ok_or_else(|| invalid("the buffer was deleted or donated"))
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

    pub fn add_external_reference(&self) -> Result<()> {
        let contents = self.contents()?;
        self.state().external_references.push(contents);
        Ok(())
    }

    pub fn drop_external_reference(&self) -> Result<()> {
        let reference = self.state().external_references.pop();
        reference.map(drop).ok_or_else(|| invalid("the buffer has no external reference"))
    }

    pub fn address(&self) -> Result<*const u8> {
        let address = self.contents()?.as_shaped_buffer().root_buffer().as_ptr();
        // NumPy takes null as a request to allocate.
        let for_no_elements = std::ptr::without_provenance(hlojit::ALLOCATION_ALIGNMENT);
        Ok(if address.is_null() { for_no_elements } else { address })
    }

    pub fn byte_size(&self) -> usize {
        let element_size = element_type::from_code(self.element_type).map_or(0, |t| t.byte_size());
        self.dims.iter().fold(element_size, |size, &dim| size.saturating_mul(dim as usize))
    }
}
