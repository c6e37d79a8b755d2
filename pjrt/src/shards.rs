//! Joins the shards of an argument into the stack that a program over a mesh takes, and parts the stack
//! that it gives.
//!
//! Shards that were parted are views of their stack, so they are joined again without a copy.

use std::sync::Arc;

use hlojit::{ArrayShape, DeviceMemory, Result, Shape, ShapedBuffer, Sharding};
use prost::Message;

use crate::buffer::{Buffer, Contents, Storage};
use crate::device::Device;
use crate::error::invalid;
use crate::transfer;

/// How one argument or output is divided among a program's devices.
pub struct Division {
    stack: Shape,
    pub shard: Shape,
    /// For each device, the shard that it has.
    shards: Vec<usize>,
    /// For each shard, a device that has it.
    holders: Vec<usize>,
}

impl Division {
    pub fn new(stack: &ArrayShape, sharding: &Sharding) -> Result<Self> {
        // The stack's leading dimension is its outermost.
        let order = stack.minor_to_major().into_iter().filter_map(|d| d.checked_sub(1));
        let shard = ArrayShape::new(stack.element_type(), &stack.dims()[1..]);
        Ok(Self {
            stack: stack.clone().into(),
            shard: shard.with_layout(&Vec::from_iter(order))?.into(),
            shards: sharding.shards_of_devices(),
            holders: sharding.copies()[0].clone(),
        })
    }

    /// The stack, given the buffer of each device.
    pub fn join(&self, device: &Device, buffers: &[&Buffer]) -> Result<Contents> {
        let shards = self.holders.iter().map(|&holder| buffers[holder].contents());
        let shards = shards.collect::<Result<Vec<_>>>()?;
        if let Some(stack) = self.common_stack(&shards) {
            return Ok(stack);
        }
        let mut parts = Vec::with_capacity(shards.len());
        for shard in &shards {
            let shard = shard.as_shaped_buffer();
            if !are_alike(shard.on_host_shape(), &self.shard) {
                let (needed, given) = (&self.shard, shard.on_host_shape());
                return Err(invalid(format!("a shard must be {needed:#}, but is {given:#}")));
            }
            parts.push(shard.array(&[])?.bytes());
        }
        let stack = Arc::new(transfer::concatenate(device, &self.stack, &parts)?);
        // An argument that is passed again and again, such as a weight, is then copied only once.
        let views = self.part(&stack)?;
        for (&holder, shard) in self.holders.iter().zip(&shards) {
            buffers[holder].move_contents(shard, &views[holder]);
        }
        Ok(stack)
    }

    fn common_stack(&self, shards: &[Contents]) -> Option<Contents> {
        let Storage::Shard { stack, .. } = &*shards[0] else { return None };
        let is_in_place = |(place, shard): (usize, &Contents)| match &**shard {
            Storage::Shard { stack: own, number, .. } => {
                Arc::ptr_eq(own, stack) && *number == place
            }
            _ => false,
        };
        let is_whole = shards.iter().enumerate().all(is_in_place)
            && are_alike(stack.as_shaped_buffer().on_host_shape(), &self.stack);
        is_whole.then(|| stack.clone())
    }

    /// For each device, a view of its shard.
    pub fn part(&self, stack: &Contents) -> Result<Vec<Contents>> {
        let bytes = stack.as_shaped_buffer().array(&[])?.bytes();
        let size = bytes.len() / self.holders.len();
        let mut views = Vec::with_capacity(self.holders.len());
        for number in 0..self.holders.len() {
            let mut view = ShapedBuffer::new(&self.shard, 0);
            if size > 0 {
                let start = bytes[number * size..].as_ptr().cast_mut();
                // SAFETY: the view keeps its stack alive, and is never written.
                view.set_buffer(&[], unsafe { DeviceMemory::from_raw_parts(start, size) })?;
            }
            views.push(Arc::new(Storage::Shard { view, stack: stack.clone(), number }));
        }
        Ok(self.shards.iter().map(|&shard| views[shard].clone()).collect())
    }
}

/// Whether two shapes are arrays with the same elements in the same places.
fn are_alike(a: &Shape, b: &Shape) -> bool {
    let (Some(a), Some(b)) = (a.as_array(), b.as_array()) else { return false };
    let order = |array: &ArrayShape| {
        Vec::from_iter(array.minor_to_major().into_iter().filter(|&d| array.dims()[d] > 1))
    };
    (a.element_type(), a.dims()) == (b.element_type(), b.dims()) && order(a) == order(b)
}

/// The fields of XLA's `OpSharding` that are used. With none set, it says replicated.
#[derive(Message)]
struct OpSharding {
    #[prost(int32, tag = "1")]
    kind: i32,
    #[prost(uint64, repeated, tag = "3")]
    grid: Vec<u64>,
    #[prost(uint64, repeated, tag = "4")]
    devices: Vec<u64>,
    /// What the grid's dimensions after the array's own stand for.
    #[prost(int32, repeated, tag = "8")]
    last_dimensions: Vec<i32>,
}

const REPLICATED: i32 = 0;
const TILED: i32 = 3;
const UNREDUCED: i32 = 6;

/// A serialized `OpSharding`. `None` stands for a replicated array.
pub fn serialize(sharding: Option<&Sharding>) -> Vec<u8> {
    let Some(sharding) = sharding else { return Vec::new() };
    let mut proto = OpSharding { kind: TILED, ..OpSharding::default() };
    proto.grid.extend(sharding.tiles().iter().map(|&count| count as u64));
    for (kind, count) in [(UNREDUCED, sharding.terms()), (REPLICATED, sharding.copies().len())] {
        if count > 1 {
            proto.grid.push(count as u64);
            proto.last_dimensions.push(kind);
        }
    }
    for shard in 0..sharding.shard_count() {
        proto.devices.extend(sharding.copies().iter().map(|copy| copy[shard] as u64));
    }
    proto.encode_to_vec()
}
