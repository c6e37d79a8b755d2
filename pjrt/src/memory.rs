//! `PJRT_Memory`: the device's one memory space, to which callers may attach data of their own.

use std::collections::HashMap;
use std::ffi::c_void;
use std::ptr;
use std::sync::{Mutex, PoisonError};

use crate::abi::Header;

pub const KIND: &str = "device";

#[repr(C)]
pub struct Memory {
    methods: &'static Methods,
    /// By the address of the caller's key.
    attachments: Mutex<HashMap<usize, Attachment>>,
}

type Destructor = Option<extern "C" fn(*mut c_void)>;

#[repr(C)]
struct Methods {
    header: Header,
    instance_size: usize,
    get: extern "C" fn(&Memory, *const c_void) -> *mut c_void,
    set: extern "C" fn(&Memory, *const c_void, *mut c_void, Destructor),
}

// SAFETY: the header's pointer is null.
unsafe impl Sync for Methods {}

struct Attachment(*mut c_void, Destructor);

// SAFETY: the data is only handed back to the caller, who may use any thread.
unsafe impl Send for Attachment {}

impl Drop for Attachment {
    fn drop(&mut self) {
        if let Some(destroy) = self.1 {
            destroy(self.0);
        }
    }
}

impl Memory {
    pub fn new() -> Self {
        static METHODS: Methods = Methods {
            header: Header::of::<Methods>(),
            instance_size: size_of::<&Methods>(),
            get: Memory::get,
            set: Memory::set,
        };
        Self { methods: &METHODS, attachments: Mutex::default() }
    }

    extern "C" fn get(&self, key: *const c_void) -> *mut c_void {
        let attachments = self.attachments.lock().unwrap_or_else(PoisonError::into_inner);
        attachments.get(&key.addr()).map_or(ptr::null_mut(), |attachment| attachment.0)
    }

    extern "C" fn set(&self, key: *const c_void, data: *mut c_void, destructor: Destructor) {
        let mut attachments = self.attachments.lock().unwrap_or_else(PoisonError::into_inner);
        let replaced = attachments.insert(key.addr(), Attachment(data, destructor));
        // Its destructor may come back here.
        drop(attachments);
        drop(replaced);
    }
}
