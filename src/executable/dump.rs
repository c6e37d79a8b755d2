//! Writing a module's stages and executions to files, under XLA's names.

use std::fs;
use std::path::PathBuf;
use std::sync::atomic::{AtomicUsize, Ordering};

use super::Signature;
use super::frame::{read_arguments, read_result};
use crate::context::CompileOptions;
use crate::error::{Error, Result};
use crate::formats::Snapshot;
use crate::hlo::HloModule;

/// File systems allow 255 bytes for the whole name.
const MAX_NAME_LENGTH: usize = 128;

pub(super) struct Dumper {
    directory: PathBuf,
    /// Such as `module_0000.NAME`.
    stem: String,
    /// The unoptimized module, if executions are dumped.
    snapshot_module: Option<HloModule>,
    executions: AtomicUsize,
    pub(super) wants_passes: bool,
}

impl Dumper {
    /// Writes the unoptimized module, if the options ask for its dumps.
    pub(super) fn start(module: &HloModule, options: &CompileOptions) -> Result<Option<Self>> {
        static MODULES_DUMPED: AtomicUsize = AtomicUsize::new(0);
        let Some(dump) = options.dump().filter(|dump| dump.selects(&module.name)) else {
            return Ok(None);
        };
        let directory = dump.directory().to_owned();
        fs::create_dir_all(&directory).map_err(|error| {
            Error::invalid_argument(format!("cannot create {}: {error}", directory.display()))
        })?;
        let safe = |c: char| if c.is_ascii_alphanumeric() || "-.".contains(c) { c } else { '_' };
        let name: String = module.name.chars().take(MAX_NAME_LENGTH).map(safe).collect();
        let number = MODULES_DUMPED.fetch_add(1, Ordering::Relaxed);
        let dumper = Self {
            directory,
            stem: format!("module_{number:04}.{name}"),
            snapshot_module: dump.snapshots().then(|| module.clone()),
            executions: AtomicUsize::new(0),
            wants_passes: dump.passes(),
        };
        dumper.write("before_optimizations.txt", module.to_string())?;
        Ok(Some(dumper))
    }

    /// Calls `launch`, and writes a snapshot of the call if those were asked for, even if it fails.
    ///
    /// # Safety
    ///
    /// `buffers` must be those of a program with this signature, and `launch` must run it on them.
    pub(super) unsafe fn record(
        &self,
        signature: &Signature,
        buffers: &[*mut u8],
        rng_skipped: u128,
        launch: impl FnOnce() -> Result<()>,
    ) -> Result<()> {
        let Some(module) = &self.snapshot_module else { return launch() };
        // SAFETY: the caller promises the buffers. The run may overwrite aliased arguments.
        let arguments = unsafe { read_arguments(signature, buffers) }?;
        // SAFETY: a run that succeeds has written the results.
        let result = launch().and_then(|()| unsafe { read_result(signature, buffers) });
        let mut snapshot = Snapshot::new(module.clone(), arguments, result.clone().ok());
        snapshot.module.rng_seed.get_or_insert_default().skipped = rng_skipped;
        let number = self.executions.fetch_add(1, Ordering::Relaxed);
        let written =
            self.write(&format!("execution_{number:04}.hlo_snapshot.pb"), snapshot.to_proto());
        result.and(written)
    }

    pub(super) fn write(&self, suffix: &str, contents: impl AsRef<[u8]>) -> Result<()> {
        let path = self.directory.join(format!("{}.{suffix}", self.stem));
        log::debug!("dumping {}", path.display());
        fs::write(&path, contents).map_err(|error| {
            Error::invalid_argument(format!("cannot write {}: {error}", path.display()))
        })
    }
}
