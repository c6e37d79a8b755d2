//! Devices, their memory, and transfers to and from them.

mod allocator;
mod array_view;
mod caching_allocator;
mod executor;
mod feeds;
mod guard_pages;
mod memory;
mod scoped_shaped_buffer;
mod shaped_buffer;
mod shared_shaped_buffer;
mod stream;
mod threads;
mod transfer_manager;

pub use allocator::{ALLOCATION_ALIGNMENT, DeviceMemoryAllocator};
pub use array_view::{ArrayView, ArrayViewMut};
pub use caching_allocator::CachingAllocator;
pub(crate) use caching_allocator::default_allocator;
pub(crate) use executor::shared_pool;
pub use executor::{Device, Platform};
pub(crate) use feeds::Feeds;
pub(crate) use guard_pages::{GuardPageAllocator, GuardedLayout};
pub(crate) use memory::non_null;
pub use memory::{DeviceMemory, OwnedDeviceMemory};
pub use scoped_shaped_buffer::ScopedShapedBuffer;
pub use shaped_buffer::ShapedBuffer;
pub(crate) use shaped_buffer::{buffer_bytes, live_shape, write_live_sizes};
pub use shared_shaped_buffer::SharedShapedBuffer;
pub use stream::{Event, Stream};
pub use threads::SharedThreads;
pub use transfer_manager::TransferManager;
