//! `PJRT_Device`, which also serves as its own `PJRT_DeviceDescription`.

use std::sync::{Arc, Weak};

use hlojit::{RunOptions, SharedThreads};

use crate::abi::Lent;
use crate::allocator::CountingAllocator;
use crate::client::Platform;
use crate::memory::{Memory, MemoryKind};

pub const KIND: &str = "hlojit";

pub struct Device {
    pub platform: Platform,
    /// The device's address, for lists of devices to point to.
    this: usize,
    /// In the order of [`MemoryKind::ALL`].
    memories: Vec<Memory>,
    memory_addresses: Vec<usize>,
    pub allocator: Arc<CountingAllocator>,
    pub threads: SharedThreads,
    pub run_options: RunOptions,
}

impl Device {
    pub fn new(platform: Platform, threads: SharedThreads) -> Arc<Self> {
        let allocator = Arc::new(CountingAllocator::new());
        Arc::new_cyclic(|this: &Weak<Self>| {
            let this = this.as_ptr().expose_provenance();
            let memories = Vec::from(MemoryKind::ALL.map(|kind| Memory::new(kind, this)));
            let address = |memory: &Memory| std::ptr::from_ref(memory).expose_provenance();
            Self {
                platform,
                this,
                memory_addresses: memories.iter().map(address).collect(),
                memories,
                run_options: RunOptions::new().with_allocator(allocator.clone()),
                allocator,
                threads,
            }
        })
    }

    pub fn handle(&self) -> *const Self {
        self
    }

    pub fn as_list(&self) -> Lent<usize> {
        Lent::new(std::slice::from_ref(&self.this))
    }

    pub fn memory(&self, kind: MemoryKind) -> *const Memory {
        &self.memories[kind as usize]
    }

    pub fn memories(&self) -> Lent<usize> {
        Lent::new(&self.memory_addresses)
    }

    /// Python's `str`, which checkpoints store.
    pub fn name(&self) -> &'static str {
        match self.platform {
            Platform::Hlojit => "hlojit:0",
            Platform::Cpu => "cpu:0",
        }
    }

    /// Python's `repr`.
    pub fn description(&self) -> &'static str {
        match self.platform {
            Platform::Hlojit => "HlojitDevice(id=0)",
            Platform::Cpu => "CpuDevice(id=0)",
        }
    }
}
