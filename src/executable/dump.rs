//! Writing a module's stages and executions to files, under XLA's names.

use std::fs;
use std::path::PathBuf;
use std::sync::atomic::{AtomicUsize, Ordering};

use crate::context::CompileOptions;
use crate::error::{Error, Result};
use crate::hlo::HloModule;

/// File systems allow 255 bytes for the whole name.
const MAX_NAME_LENGTH: usize = 128;

pub(super) struct Dumper {
    directory: PathBuf,
    /// Such as `module_0000.NAME`.
    stem: String,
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
        let dumper = Self { directory, stem: format!("module_{number:04}.{name}") };
        dumper.write("before_optimizations.txt", module.to_string())?;
        Ok(Some(dumper))
    }

    pub(super) fn write(&self, suffix: &str, contents: impl AsRef<[u8]>) -> Result<()> {
        let path = self.directory.join(format!("{}.{suffix}", self.stem));
        log::debug!("dumping {}", path.display());
        fs::write(&path, contents).map_err(|error| {
            Error::invalid_argument(format!("cannot write {}: {error}", path.display()))
        })
    }
}
