//! Literals in and out of every device of a replicated module.

use std::sync::Arc;

use super::{Backend, HloRunner};
use crate::context::CancellationToken;
#[cfg(feature = "mpi")]
use crate::context::Mpi;
use crate::device::{Device, Feeds};
use crate::error::{Result, ensure};
use crate::executable::{Executable, RunOptions, run_on_devices};
use crate::hlo::HloModule;
use crate::literal::Literal;

/// How [`HloRunner::execute_replicated`] runs a module.
///
/// Lists of devices go replica by replica. With MPI they have only the devices of this rank.
#[derive(Clone, Debug, Default)]
pub struct ReplicatedOptions {
    replica_count: Option<usize>,
    device_assignment: Option<Vec<usize>>,
    infeed: Vec<Literal>,
    infeed_steps: usize,
    common: RunOptions,
}

impl ReplicatedOptions {
    /// The module's own replicas and partitions, on devices 0, 1, ..., with nothing fed in.
    pub fn new() -> Self {
        Self::default()
    }

    /// Runs this many replicas, whatever the module's header says.
    pub fn with_replica_count(self, count: usize) -> Self {
        Self { replica_count: Some(count), ..self }
    }

    /// Gives the ordinal of the back end's device for each replica and partition.
    pub fn with_device_assignment(self, ordinals: Vec<usize>) -> Self {
        Self { device_assignment: Some(ordinals), ..self }
    }

    /// Feeds each device its value, or all the one value, `steps` times. A further infeed fails.
    pub fn with_infeed(self, values: Vec<Literal>, steps: usize) -> Self {
        Self { infeed: values, infeed_steps: steps, ..self }
    }

    /// Lets `token` stop every device.
    pub fn with_cancellation(self, token: CancellationToken) -> Self {
        Self { common: self.common.with_cancellation(token), ..self }
    }

    /// Shares the devices among the ranks of an MPI job.
    #[cfg(feature = "mpi")]
    pub fn with_mpi(self, mpi: Mpi) -> Self {
        Self { common: self.common.with_mpi(mpi), ..self }
    }
}

/// What one device made.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct DeviceOutput {
    /// The module's result.
    pub result: Literal,
    /// What the module wrote to its outfeed, in order.
    pub outfeed: Vec<Literal>,
}

impl HloRunner {
    /// Compiles `module`, and runs it on a device for each replica and partition.
    ///
    /// `arguments` has a list for each device, or one list for all. If the back end has too few
    /// devices and none are assigned, new ones divide its threads. A failure on one device stops
    /// all, and the error is the first cause.
    pub fn execute_replicated(
        &self,
        mut module: HloModule,
        arguments: &[&[Literal]],
        options: &ReplicatedOptions,
    ) -> Result<Vec<DeviceOutput>> {
        if let Some(replicas) = options.replica_count {
            module.set_device_counts(replicas, module.partition_count())?;
        }
        let executable = self.backend().compile(module)?;
        self.execute_replicated_with_executable(&*executable, arguments, options)
    }

    /// Like [`Self::execute_replicated`], for a module that was compiled with its device counts.
    pub fn execute_replicated_with_executable(
        &self,
        executable: &dyn Executable,
        arguments: &[&[Literal]],
        options: &ReplicatedOptions,
    ) -> Result<Vec<DeviceOutput>> {
        let topology = executable.common().topology;
        let (compiled, wanted) =
            (topology.replicas, options.replica_count.unwrap_or(topology.replicas));
        ensure!(
            compiled == wanted,
            "the module was compiled for {compiled} replicas, not {wanted}"
        );
        let count = options.common.local_devices(topology.device_count())?.len();
        let (lists, fed) = (arguments.len(), options.infeed.len());
        ensure!(
            lists == 1 || lists == count,
            "{count} devices were given {lists} lists of arguments"
        );
        ensure!(fed <= 1 || fed == count, "{count} devices were given {fed} values to infeed");

        let mut backend = self.backend().clone();
        if options.device_assignment.is_none() && backend.device_count() < count {
            backend = backend.with_device_count(count);
        }
        let runs = assign(&backend, count, options)?;
        let runner = Self::with_backend(backend);
        run_on_devices(executable, &runs, |position, run| {
            let feeds =
                filled_feeds(runner.backend().device(run.device_ordinal())?, position, options);
            let run = run.clone().with_feeds(feeds.clone());
            let result =
                runner.execute_with_executable(executable, arguments[position % lists], &run)?;
            let outfeed = std::iter::from_fn(|| feeds.outfeed.try_pop()).collect();
            Ok(DeviceOutput { result, outfeed })
        })
    }
}

/// The options of each device's run.
fn assign(backend: &Backend, count: usize, options: &ReplicatedOptions) -> Result<Vec<RunOptions>> {
    let ordinals = options.device_assignment.clone().unwrap_or_else(|| (0..count).collect());
    let mut distinct = ordinals.clone();
    distinct.sort_unstable();
    distinct.dedup();
    ensure!(
        ordinals.len() == count && distinct.len() == count,
        "the device assignment {ordinals:?} must name {count} different devices"
    );
    let common = options.common.clone().with_allocator(backend.memory_allocator().clone());
    let on_device = |ordinal| Ok(common.clone().with_stream(backend.stream(ordinal)?.clone()));
    ordinals.into_iter().map(on_device).collect()
}

/// The feeds of one device's run, which no other run shares. Unless the options give values,
/// they take over what is waiting in the device's infeed.
fn filled_feeds(device: &Device, position: usize, options: &ReplicatedOptions) -> Arc<Feeds> {
    let feeds = Feeds::default();
    if let Some(value) = options.infeed.get(position).or(options.infeed.first()) {
        (0..options.infeed_steps).for_each(|_| feeds.infeed.push(value.clone()));
    } else {
        std::iter::from_fn(|| device.feeds().infeed.try_pop())
            .for_each(|waiting| feeds.infeed.push(waiting));
    }
    feeds.infeed.close();
    Arc::new(feeds)
}
