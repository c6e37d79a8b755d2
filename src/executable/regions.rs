//! Compiles a module's manual regions, and runs each on all of its devices.
//!
//! A region's body becomes a module of its own, and the module around it keeps a custom call. So the
//! passes and both back ends see nothing new.

use std::sync::{Arc, OnceLock};

use hlojit_runtime::Workers;
use hlojit_runtime::collective::{Aborted, SharedMemory, Transport};
use smallvec::SmallVec;

use super::program::catch_panic;
use super::{Executable, compile};
use crate::context::{Attribute, Attributes, CompileOptions, CompiledCall, RunContext};
use crate::device::ALLOCATION_ALIGNMENT;
use crate::error::{Error, Result, bail, ensure};
use crate::formats::set_entry_layouts;
use crate::hlo::{ComputationId, CustomCall, HloModule, ManualRegion, Op, RngSeed};
use crate::shape::{ArrayShape, Shape};

/// A region that has been taken out of its module.
pub(super) struct Outlined {
    /// What the call that is left has for a target.
    pub(super) target: String,
    pub(super) body: HloModule,
    shards: Vec<Vec<usize>>,
}

/// Takes the regions out of a module, and gives the options with which their calls reach them.
pub(crate) fn compile_regions(
    module: &mut HloModule,
    options: &CompileOptions,
) -> Result<CompileOptions> {
    let regions = outline(module)?;
    with_compiled(regions, options)
}

pub(super) fn with_compiled(
    regions: Vec<Outlined>,
    options: &CompileOptions,
) -> Result<CompileOptions> {
    if regions.is_empty() {
        return Ok(options.clone());
    }
    let mut calls = options.custom_calls().clone();
    for Outlined { target, body, shards } in regions {
        // A profile has the whole region as one kernel.
        let mut own_options = options.clone().with_hlo_profiling(false);
        if let Some(seed) = body.rng_seed {
            own_options = own_options.with_rng_seed(seed.key);
        }
        let devices = body.partition_count;
        calls
            .register_compiled(target, Region::new(compile(body, &own_options)?, devices, shards)?);
    }
    Ok(options.clone().with_custom_calls(calls))
}

pub(super) fn outline(module: &mut HloModule) -> Result<Vec<Outlined>> {
    let mut instructions = module.computations.iter().flat_map(|inner| &inner.instructions);
    if !instructions.any(|instruction| ManualRegion::is_called_by(&instruction.op)) {
        return Ok(Vec::new());
    }
    let effects = module.side_effects();
    let mut regions = Vec::new();
    for id in module.post_order() {
        for position in 0..module[id].len() {
            let Op::CustomCall(call) = &module[id].instructions[position].op else { continue };
            if call.target != ManualRegion::TARGET {
                continue;
            }
            let &[body] = &call.called_computations[..] else {
                bail!("a manual region needs one body")
            };
            let region = extract(module, body, call, regions.len())?;
            module[id].instructions[position].op = Op::CustomCall(Box::new(CustomCall {
                target: region.target.clone(),
                has_side_effect: effects[body.index()],
                ..CustomCall::default()
            }));
            regions.push(region);
        }
    }
    if !regions.is_empty() && module.replica_count * module.partition_count > 1 {
        return Err(Error::unimplemented(
            "a module for several devices cannot have a manual region",
        ));
    }
    let whole =
        HloModule::new(String::new(), std::mem::take(&mut module.computations), module.entry);
    module.entry = module.import_computation(&whole, whole.entry);
    Ok(regions)
}

fn extract(
    module: &HloModule,
    body: ComputationId,
    call: &CustomCall,
    number: usize,
) -> Result<Outlined> {
    let attributes = Attributes::parse(&call.backend_config);
    let devices = attributes.integer("devices")?;
    let Some(shards) = shard_lists(&attributes, devices) else {
        bail!("a manual region's `shards` must have a number for each of its {devices} device(s)")
    };
    let mut own = HloModule::new(format!("{}.region{number}", module.name), Vec::new(), body);
    own.entry = own.import_computation(module, body);
    own.set_device_counts(1, devices)?;
    let mut instructions = own.computations.iter().flat_map(|inner| &inner.instructions);
    if instructions.any(|instruction| ManualRegion::is_called_by(&instruction.op)) {
        return Err(Error::unimplemented("a manual region cannot call another"));
    }
    own.rng_seed = module.rng_seed.map(|seed| {
        let key = seed.key.rotate_left(u32::BITS).wrapping_add(number as u64 + 1);
        RngSeed { key, skipped: 0 }
    });
    let entry = &mut own.computations[own.entry.index()];
    let parameters = Vec::from_iter(entry.parameter_shapes().map(Shape::with_default_layout));
    set_entry_layouts(entry, &parameters, &entry.result_shape().with_default_layout())?;
    Ok(Outlined { target: format!("{}.{number}", ManualRegion::TARGET), body: own, shards })
}

fn shard_lists(attributes: &Attributes, devices: usize) -> Option<Vec<Vec<usize>>> {
    let shard = |attribute: &Attribute| match *attribute {
        Attribute::Integer(number) => usize::try_from(number).ok().filter(|&shard| shard < devices),
        _ => None,
    };
    let list = |attribute: &Attribute| match attribute {
        Attribute::Array(shards) if shards.len() == devices => shards.iter().map(shard).collect(),
        _ => None,
    };
    let Attribute::Array(lists) = attributes.get("shards")? else { return None };
    lists.iter().map(list).collect()
}

/// Where one device finds one of the buffers of the body.
#[derive(Clone, Copy)]
enum Place {
    /// At this offset into the call's own buffer of that number.
    Stack(usize),
    Workspace(usize),
}

struct Region {
    body: Arc<dyn Executable>,
    operands: Vec<ArrayShape>,
    results: Vec<ArrayShape>,
    /// For each device: the body's operands, its results and its arena.
    places: Vec<Vec<Place>>,
    workspace_bytes: usize,
}

impl Region {
    fn new(body: Arc<dyn Executable>, devices: usize, shards: Vec<Vec<usize>>) -> Result<Self> {
        let signature = body.signature();
        let (inputs, outputs) = (signature.inputs(), signature.outputs());
        ensure!(
            signature.is_static && shards.len() == inputs.len() + outputs.len(),
            "a manual region needs static sizes, and shards for each of its arrays"
        );
        let mut workspace_bytes = 0usize;
        let mut reserve = |bytes: usize| {
            let offset = workspace_bytes;
            workspace_bytes = offset.saturating_add(bytes.next_multiple_of(ALLOCATION_ALIGNMENT));
            Place::Workspace(offset)
        };
        let shapes = inputs.iter().map(|input| input.shape());
        let shapes = shapes.chain(outputs.iter().map(|output| output.shape()));
        let (mut stacks, mut places) = (Vec::new(), vec![Vec::new(); devices]);
        for (shape, shards) in shapes.zip(&shards) {
            let is_result = stacks.len() >= inputs.len();
            let mut is_taken = vec![false; shards.iter().max().map_or(0, |last| last + 1)];
            for (own_places, &shard) in places.iter_mut().zip(shards) {
                let is_repeat = std::mem::replace(&mut is_taken[shard], true);
                own_places.push(match is_result && is_repeat {
                    true => reserve(shape.byte_size()),
                    false => Place::Stack(shard * shape.byte_size()),
                });
            }
            ensure!(
                !is_taken.contains(&false),
                "no device of a manual region has one of its shards"
            );
            let dims = [&[is_taken.len()], shape.dims()].concat();
            stacks.push(ArrayShape::new(shape.element_type(), &dims));
        }
        for own_places in &mut places {
            own_places.push(reserve(body.arena_bytes()));
        }
        ArrayShape::new(crate::ElementType::U8, &[workspace_bytes]).check_limits()?;
        let results = stacks.split_off(inputs.len());
        Ok(Self { body, operands: stacks, results, places, workspace_bytes })
    }
}

/// The buffers of one call.
struct Memory<'a> {
    buffers: &'a [*mut u8],
    workspace: *mut u8,
}

// SAFETY: the devices only read the operands, and each writes to places of its own.
unsafe impl Sync for Memory<'_> {}

impl Memory<'_> {
    fn pointers(&self, places: &[Place]) -> SmallVec<[*mut u8; 16]> {
        let pointer = |(number, place): (usize, &Place)| match *place {
            Place::Stack(offset) => self.buffers[number].wrapping_add(offset),
            Place::Workspace(offset) => self.workspace.wrapping_add(offset),
        };
        places.iter().enumerate().map(pointer).collect()
    }
}

impl CompiledCall for Region {
    fn shapes(&self) -> (&[ArrayShape], &[ArrayShape]) {
        (&self.operands, &self.results)
    }

    fn workspace_bytes(&self) -> usize {
        self.workspace_bytes
    }

    fn code_bytes(&self) -> usize {
        self.body.code_bytes()
    }

    unsafe fn run(&self, buffers: &[*mut u8], workspace: *mut u8, workers: &Workers) -> Result<()> {
        let (memory, devices) = (Memory { buffers, workspace }, self.places.len());
        let (transport, stop) = (SharedMemory::new(0..devices), workers.cancellation().child());
        let first_failure = OnceLock::new();
        workers.run_together(devices, &stop, &|device, workers| {
            let mut context = RunContext::new(workers);
            context.partition_id = device as u32;
            context.transport = Some(&transport);
            context.rng_state = Some(&self.body.common().rng_state);
            let pointers = memory.pointers(&self.places[device]);
            // SAFETY: the stacks have the shapes that the places were made for, no two devices write to
            // one place, and the body has no aliases.
            let launch = || unsafe { self.body.launch(&pointers, &context) };
            if let Err(error) = catch_panic("execution", launch) {
                let cause =
                    first_failure.get_or_init(|| error.context(format_args!("device {device}")));
                transport.abort(Aborted(cause.message().into()));
                stop.cancel();
            }
            transport.leave(device);
        })?;
        first_failure.into_inner().map_or(Ok(()), Err)
    }
}
