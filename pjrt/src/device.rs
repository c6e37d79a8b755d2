//! `PJRT_Device`, which also serves as its own `PJRT_DeviceDescription`.

use std::ffi::c_int;
use std::ops::Deref;
use std::sync::{Arc, Weak};

use hlojit::{RunOptions, SharedThreads};

use crate::abi::Lent;
use crate::allocator::CountingAllocator;
use crate::client::Platform;
use crate::memory::{Memory, MemoryKind};

pub const KIND: &str = "hlojit";

/// All devices of a client have the same memory, allocator and threads.
pub struct Device {
    pub id: c_int,
    /// Python's `str`, which checkpoints store.
    pub name: String,
    /// Python's `repr`.
    pub description: String,
    this: Weak<Self>,
    /// In the order of [`MemoryKind::ALL`].
    memories: Vec<Memory>,
    memory_addresses: Vec<usize>,
    pub allocator: Arc<CountingAllocator>,
    pub threads: SharedThreads,
    pub run_options: RunOptions,
}

impl Device {
    pub fn new(
        platform: Platform,
        id: c_int,
        allocator: &Arc<CountingAllocator>,
        threads: &SharedThreads,
    ) -> Arc<Self> {
        let class = match platform {
            Platform::Hlojit => "HlojitDevice",
            Platform::Cpu => "CpuDevice",
        };
        Arc::new_cyclic(|this: &Weak<Self>| {
            let memories = Vec::from(MemoryKind::ALL.map(|kind| Memory::new(kind, id, this)));
            let address = |memory: &Memory| std::ptr::from_ref(memory).expose_provenance();
            Self {
                id,
                name: format!("{}:{id}", platform.name()),
                description: format!("{class}(id={id})"),
                this: this.clone(),
                memory_addresses: memories.iter().map(address).collect(),
                memories,
                run_options: RunOptions::new().with_allocator(allocator.clone()),
                allocator: allocator.clone(),
                threads: threads.clone(),
            }
        })
    }

    pub fn shared(&self) -> Arc<Self> {
        self.this.upgrade().expect("a device that is borrowed is alive")
    }

    pub fn handle(&self) -> *const Self {
        self
    }

    pub fn memory(&self, kind: MemoryKind) -> *const Memory {
        &self.memories[kind as usize]
    }

    pub fn memory_addresses(&self) -> &[usize] {
        &self.memory_addresses
    }
}

/// Devices, with their addresses for callers to borrow.
pub struct DeviceList {
    devices: Vec<Arc<Device>>,
    addresses: Vec<usize>,
}

impl DeviceList {
    pub fn new(devices: Vec<Arc<Device>>) -> Self {
        let addresses = devices.iter().map(|device| device.handle().expose_provenance()).collect();
        Self { devices, addresses }
    }

    pub fn handles(&self) -> Lent<usize> {
        Lent::new(&self.addresses)
    }
}

impl Deref for DeviceList {
    type Target = [Arc<Device>];

    fn deref(&self) -> &Self::Target {
        &self.devices
    }
}
