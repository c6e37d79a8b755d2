//! An argument that is borrowed or donated, leaf by leaf.

use std::fmt;
use std::sync::Arc;

use crate::device::{
    DeviceMemory, DeviceMemoryAllocator, OwnedDeviceMemory, ScopedShapedBuffer, ShapedBuffer,
    SharedShapedBuffer,
};
use crate::error::{Result, bail, ensure};
use crate::shape::Shape;

/// One parameter's argument, in which each leaf is borrowed or donated.
///
/// A donated leaf that the module aliases becomes part of the result, in place, if it comes from
/// the run's allocator and no other leaf shares its memory. Any other aliased leaf is copied.
///
/// ```
/// use hlojit::{ArrayLiteral, Backend, ExecutionInput, HloModule, Literal};
///
/// let backend = Backend::default();
/// let step = backend.compile(HloModule::parse(
///     "HloModule step, input_output_alias={ {}: (0, {}, may-alias) }
///      ENTRY e { w = f32[2] parameter(0)  ROOT next = add(w, w) }",
/// )?)?;
/// let start = Literal::from(ArrayLiteral::from_slice(&[2], &[1.0f32, 2.0])?);
/// let mut weights = backend.literal_to_buffer(&start, &start.shape(), 0)?;
/// for _ in 0..3 {
///     let mut inputs = [ExecutionInput::donated(weights)];
///     weights = step.execute_with_donation(&backend.run_options(0)?, &mut inputs)?.into_result();
/// }
/// assert_eq!(weights.as_slice::<f32>(&[])?, [8.0, 16.0]);
/// # Ok::<(), hlojit::Error>(())
/// ```
///
/// What it borrows must outlive it:
///
/// ```compile_fail,E0505
/// # fn f(weights: hlojit::ScopedShapedBuffer) {
/// let input = hlojit::ExecutionInput::borrowed(weights.as_shaped_buffer());
/// drop(weights);
/// input.shape();
/// # }
/// ```
pub struct ExecutionInput<'a> {
    /// Some of its memory lives only as long as `owners`, so it is never handed out for `'a`.
    buffer: ShapedBuffer<'a>,
    /// For each position of the tree.
    owners: Vec<Owner>,
}

enum Owner {
    Caller,
    Shared { _block: Arc<OwnedDeviceMemory> },
    Donated(Arc<OwnedDeviceMemory>),
}

impl<'a> ExecutionInput<'a> {
    /// An argument with no memory yet, whose parts are to be given with [`Self::set`].
    pub fn new(shape: &Shape, device_ordinal: usize) -> Self {
        Self::borrowed(&ShapedBuffer::new(shape, device_ordinal))
    }

    /// An argument that the run only reads.
    pub fn borrowed(buffer: &ShapedBuffer<'a>) -> Self {
        let owners = buffer.buffers().values().iter().map(|_| Owner::Caller).collect();
        Self { buffer: buffer.clone(), owners }
    }

    /// An argument that the run only reads, and keeps alive: an asynchronous run cannot borrow.
    pub fn shared(buffer: SharedShapedBuffer) -> Self {
        let owners = buffer.owners.into_iter().map(|_block| Owner::Shared { _block }).collect();
        Self { buffer: buffer.buffer, owners }
    }

    /// An argument whose memory the run may reuse.
    pub fn donated(buffer: ScopedShapedBuffer) -> Self {
        let (buffer, owners) = buffer.into_owners();
        Self { buffer, owners: owners.into_iter().map(Owner::Donated).collect() }
    }

    /// Moves `part` in at `index`, where it must have the shape, and leaves the old part in `part`.
    pub fn set(&mut self, index: &[usize], part: &mut Self) -> Result<()> {
        let range = self.buffer.buffers().positions(index)?;
        let (needed, given) = (self.buffer.buffers().shape_at(range.start), part.shape());
        ensure!(needed == given, "the part at {index:?} must be {needed:#}, but is {given:#}");
        let (ours, theirs) = (self.buffer.device_ordinal(), part.buffer.device_ordinal());
        ensure!(ours == theirs, "the part is on device {theirs}, but the rest is on device {ours}");
        self.buffer.buffers_mut()[range.clone()].swap_with_slice(part.buffer.buffers_mut());
        self.owners[range].swap_with_slice(&mut part.owners);
        Ok(())
    }

    /// The argument's on-device shape.
    pub fn shape(&self) -> &Shape {
        self.buffer.on_device_shape()
    }

    /// The argument's memory.
    pub fn buffer(&self) -> &ShapedBuffer<'_> {
        &self.buffer
    }

    /// Whether the argument owns the memory at `index`.
    pub fn is_donated(&self, index: &[usize]) -> bool {
        self.buffer.buffers().positions(index).is_ok_and(|range| self.block(range.start).is_some())
    }

    /// Takes back the part at `index`, as after a refused call, and leaves null in its place.
    ///
    /// All of its memory must be donated, from one allocator, and apart from the rest.
    pub fn take_donated(&mut self, index: &[usize]) -> Result<ScopedShapedBuffer> {
        let range = self.buffer.buffers().positions(index)?;
        let Some(allocator) = range.clone().find_map(|position| self.block(position)) else {
            bail!("nothing at {index:?} is donated");
        };
        let allocator = allocator.allocator().clone();
        let mut uses = rustc_hash::FxHashMap::<_, usize>::default();
        for block in range.clone().filter_map(|position| self.block(position)) {
            *uses.entry(Arc::as_ptr(block)).or_default() += 1;
        }
        let is_ours = |position| match self.block(position) {
            Some(block) => {
                Arc::ptr_eq(block.allocator(), &allocator)
                    && uses[&Arc::as_ptr(block)] == Arc::strong_count(block)
            }
            None => self.buffer.buffers().values()[position].is_null(),
        };
        ensure!(
            range.clone().all(is_ours),
            "the part at {index:?} is not all donated, from one allocator and apart from the rest"
        );

        let part = self.buffer.sub_buffer(index)?;
        for position in range {
            self.take_block(position).map(OwnedDeviceMemory::release);
        }
        // SAFETY: the regions are blocks of this allocator, whose owners have just released them.
        unsafe {
            let mut part = std::mem::transmute::<ShapedBuffer<'a>, ShapedBuffer<'static>>(part);
            Ok(ScopedShapedBuffer::from_shaped_buffer(&mut part, allocator))
        }
    }

    pub(super) fn block(&self, position: usize) -> Option<&Arc<OwnedDeviceMemory>> {
        match &self.owners[position] {
            Owner::Donated(block) => Some(block),
            _ => None,
        }
    }

    /// Whether a result from `allocator` can take over the memory at `position`.
    pub(super) fn is_reusable(
        &self,
        position: usize,
        allocator: &Arc<dyn DeviceMemoryAllocator>,
    ) -> bool {
        self.block(position).is_some_and(|block| {
            Arc::strong_count(block) == 1 && Arc::ptr_eq(block.allocator(), allocator)
        })
    }

    /// Makes a donated position null. Returns its block, unless another position still has it.
    pub(super) fn take_block(&mut self, position: usize) -> Option<OwnedDeviceMemory> {
        self.take_share(position).and_then(Arc::into_inner)
    }

    /// Makes a donated position null, and returns what keeps its memory alive.
    pub(super) fn take_share(&mut self, position: usize) -> Option<Arc<OwnedDeviceMemory>> {
        let block = self.block(position)?.clone();
        self.owners[position] = Owner::Caller;
        self.buffer.buffers_mut()[position] = DeviceMemory::NULL;
        Some(block)
    }

    pub(super) fn position_count(&self) -> usize {
        self.owners.len()
    }
}

impl fmt::Debug for ExecutionInput<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("ExecutionInput").field(&self.buffer).finish()
    }
}
