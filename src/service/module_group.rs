//! Compiling several protos together.

use std::sync::Arc;

use super::Service;
use crate::context::CompileOptions;
use crate::device::{Device, DeviceMemoryAllocator, Stream};
use crate::error::{Error, Result, ensure};
use crate::executable::{Executable, RunOptions, compile, in_parallel};
use crate::formats::set_entry_layouts;
use crate::hlo::HloModule;
use crate::shape::Shape;

/// What an `HloModuleProto` does not say about how to compile it.
#[derive(Clone, Debug, Default)]
pub struct HloModuleConfig {
    options: Option<CompileOptions>,
    entry_layout: Option<(Vec<Shape>, Shape)>,
    replicas_and_partitions: Option<(usize, usize)>,
}

impl HloModuleConfig {
    /// One device, the module's own layouts, and the options of the service's back end.
    pub fn new() -> Self {
        Self::default()
    }

    /// Compiles with other options than the back end's.
    pub fn with_compile_options(self, options: CompileOptions) -> Self {
        Self { options: Some(options), ..self }
    }

    /// Gives the parameters and the result the layouts of these shapes.
    pub fn with_entry_layout(self, parameters: Vec<Shape>, result: Shape) -> Self {
        Self { entry_layout: Some((parameters, result)), ..self }
    }

    /// Compiles for a device for each partition of each replica.
    pub fn with_device_counts(self, replicas: usize, partitions: usize) -> Self {
        Self { replicas_and_partitions: Some((replicas, partitions)), ..self }
    }

    fn configure(&self, mut module: HloModule, devices: usize) -> Result<HloModule> {
        let (replicas, partitions) = self.replicas_and_partitions.unwrap_or((1, 1));
        ensure!(
            replicas.checked_mul(partitions) == Some(devices),
            "{replicas} replicas of {partitions} partitions cannot run on {devices} devices"
        );
        module.set_device_counts(replicas, partitions)?;
        if let Some((parameters, result)) = &self.entry_layout {
            let entry = module.entry;
            set_entry_layouts(&mut module[entry], parameters, result)?;
            crate::hlo::verify(&module)?;
        }
        Ok(module)
    }
}

/// One module of [`Service::build_executables`].
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct BuiltExecutable {
    /// The compiled module.
    pub executable: Arc<dyn Executable>,
    /// For [`Executable::execute_on_streams`]: a stream on each of its executors, and the allocator.
    pub run_options: Vec<RunOptions>,
}

impl Service {
    /// Compiles serialized `HloModuleProto`s as a group: in parallel, and all of them or none.
    ///
    /// Each has a config, and a list of executors with a device for each replica and partition.
    pub fn build_executables(
        &self,
        protos: &[impl AsRef<[u8]> + Sync],
        configs: &[HloModuleConfig],
        executors: &[impl AsRef<[Device]> + Sync],
        allocator: &Arc<dyn DeviceMemoryAllocator>,
    ) -> Result<Vec<BuiltExecutable>> {
        let (count, defaults) = (protos.len(), self.backend().compile_options());
        ensure!(
            configs.len() == count && executors.len() == count,
            "{count} modules need as many configs and lists of executors, but there are {} and {}",
            configs.len(),
            executors.len()
        );
        let build = |number: usize| {
            let (config, devices) = (&configs[number], executors[number].as_ref());
            let module =
                config.configure(HloModule::from_proto(protos[number].as_ref())?, devices.len())?;
            let on_device = |device| {
                RunOptions::new().with_stream(Stream::new(device)).with_allocator(allocator.clone())
            };
            Ok(BuiltExecutable {
                executable: compile(module, config.options.as_ref().unwrap_or(defaults))?,
                run_options: devices.iter().map(on_device).collect(),
            })
        };
        let build =
            |number| build(number).map_err(|e: Error| e.context(format_args!("module {number}")));
        let mut built = Vec::new();
        for first in (0..count).step_by(defaults.threads()) {
            let batch = defaults.threads().min(count - first);
            built.extend(in_parallel(batch, |offset| build(first + offset))?);
        }
        Ok(built)
    }
}
