//! `PJRT_Memory`: a device's memory spaces, to which callers may attach data of their own.

use std::collections::HashMap;
use std::ffi::{c_int, c_void};
use std::ptr;
use std::sync::{Arc, Mutex, PoisonError, Weak};

use hlojit::Result;

use crate::abi::{Header, Lent};
use crate::device::Device;
use crate::error::unimplemented;

/// All kinds are the host's memory. An array only remembers which one it was put in.
#[derive(Clone, Copy, Default)]
pub enum MemoryKind {
    #[default]
    Device,
    PinnedHost,
    UnpinnedHost,
}

impl MemoryKind {
    pub const ALL: [Self; 3] = [Self::Device, Self::PinnedHost, Self::UnpinnedHost];

    pub fn name(self) -> &'static str {
        match self {
            Self::Device => "device",
            Self::PinnedHost => "pinned_host",
            Self::UnpinnedHost => "unpinned_host",
        }
    }

    pub fn from_name(name: &str) -> Result<Self> {
        let kind = Self::ALL.into_iter().find(|kind| kind.name() == name);
        kind.ok_or_else(|| unimplemented(format!("hlojit has no memory of the kind `{name}`")))
    }
}

#[repr(C)]
pub struct Memory {
    methods: &'static Methods,
    pub id: c_int,
    pub kind: MemoryKind,
    pub description: String,
    device: Weak<Device>,
    device_address: usize,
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
    pub fn new(kind: MemoryKind, device_id: c_int, device: &Weak<Device>) -> Self {
        static METHODS: Methods = Methods {
            header: Header::of::<Methods>(),
            instance_size: size_of::<&Methods>(),
            get: Memory::get,
            set: Memory::set,
        };
        let id = device_id * MemoryKind::ALL.len() as c_int + kind as c_int;
        Self {
            methods: &METHODS,
            id,
            kind,
            description: format!("HlojitMemory(id={id}, kind={})", kind.name()),
            device: device.clone(),
            device_address: device.as_ptr().expose_provenance(),
            attachments: Mutex::default(),
        }
    }

    pub fn device(&self) -> Arc<Device> {
        self.device.upgrade().expect("a memory is part of its device")
    }

    pub fn devices(&self) -> Lent<usize> {
        Lent::new(std::slice::from_ref(&self.device_address))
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
