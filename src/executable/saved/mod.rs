//! Saved executables: native code that loads without being compiled, beside the module that it came from.

mod signature;
#[cfg(feature = "compiler")]
mod write;

use std::fs::File;
use std::path::Path;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use self::signature::StoredSignature;
#[cfg(feature = "compiler")]
pub use self::write::save;
use super::program::{Common, catch_panic};
use super::regions::Region;
use super::replicated::Topology;
use super::{Executable, Signature, native};
use crate::artifact::{Artifact, BUILD};
use crate::context::{CompileOptions, Stopwatch};
use crate::error::{Error, Result, io_error};
use crate::stored::{ALIGNMENT, CODE_SECTION, SavedFile, SharedBytes, decode};

/// What follows the build's name in a file's section of code.
#[derive(Serialize, Deserialize)]
struct SavedCode {
    main: SavedProgram,
    regions: Vec<SavedRegion>,
    is_strict: bool,
    rng_key: Option<u64>,
}

#[derive(Clone, Serialize, Deserialize)]
struct SavedProgram {
    name: String,
    signature: StoredSignature,
    topology: Topology,
    rng_skipped: u128,
    artifact: Artifact,
    /// The section of each of the artifact's constants.
    constant_sections: Vec<usize>,
}

#[derive(Serialize, Deserialize)]
struct SavedRegion {
    target: String,
    shards: Vec<Vec<usize>>,
    body: SavedProgram,
}

/// Loads the file that [`save`](crate::save) or `hlojit compile` wrote. It is mapped, so that its constants
/// are not copied.
///
/// The module is compiled again if another release wrote the file, if this processor cannot run its code,
/// or if `options` ask for other code. A build without the compiler then fails, and says what to do. A
/// truncated or damaged file is an error.
///
/// # Safety
///
/// The file holds native code, so to load it is to trust it as much as a program that you run. The
/// checksum catches accidents, and not attacks. Nothing may change or truncate the file while the
/// executable lives, though it may be replaced or removed.
pub unsafe fn load(
    path: impl AsRef<Path>,
    options: &CompileOptions,
) -> Result<Arc<dyn Executable>> {
    let (path, stopwatch) = (path.as_ref(), Stopwatch::start());
    // Windows would refuse to replace a file that is mapped.
    if cfg!(windows) {
        // SAFETY: the caller trusts the file.
        let load = |bytes: Vec<u8>| unsafe { load_bytes(&bytes, options) };
        return std::fs::read(path)
            .map_err(io_error)
            .and_then(load)
            .map_err(|error| error.context(path.display()));
    }
    // SAFETY: the caller keeps the file unchanged.
    let mapped = File::open(path).and_then(|file| unsafe { memmap2::Mmap::map(&file) });
    // SAFETY: the caller trusts the file.
    let load = |mapped| unsafe { load_shared(&SharedBytes::new(mapped), options, stopwatch) };
    mapped.map_err(io_error).and_then(load).map_err(|error| error.context(path.display()))
}

/// Like [`load`], from the contents of a file, which are copied.
///
/// # Safety
///
/// The bytes hold native code, so to load them is to trust them as much as a program that you run.
pub unsafe fn load_bytes(bytes: &[u8], options: &CompileOptions) -> Result<Arc<dyn Executable>> {
    let stopwatch = Stopwatch::start();
    let copy = SharedBytes::aligned(bytes.len(), |copy| copy.copy_from_slice(bytes))?;
    // SAFETY: the caller's promise.
    unsafe { load_shared(&copy, options, stopwatch) }
}

unsafe fn load_shared(
    bytes: &SharedBytes,
    options: &CompileOptions,
    stopwatch: Stopwatch,
) -> Result<Arc<dyn Executable>> {
    debug_assert!(bytes.as_ptr().addr().is_multiple_of(ALIGNMENT));
    let file = SavedFile::parse(bytes)?;
    let mut code = match read_code(&file)? {
        Ok(code) => code,
        Err(obstacle) => return compile_again(&file, &obstacle, options),
    };
    if let Some(obstacle) = code.obstacle(options)? {
        return compile_again(&file, &obstacle, options);
    }
    let bodies = code.regions.iter_mut().map(|region| &mut region.body);
    for program in bodies.chain([&mut code.main]) {
        for &section in &program.constant_sections {
            program.artifact.constants.push(bytes.slice(file.range(section)?));
        }
    }
    catch_panic("loading", || {
        // SAFETY: the caller trusts the file, which this build wrote.
        unsafe { code.main.load(&with_regions(code.regions, options)?, stopwatch) }
    })
}

/// The code, or else why this build cannot read it.
fn read_code(file: &SavedFile<'_>) -> Result<Result<SavedCode, String>> {
    let (build, rest) = decode::<&str>(file.section(CODE_SECTION)?)?;
    if build != BUILD {
        let build = build.escape_debug();
        return Ok(Err(format!("its code is from hlojit {build}, and this is {BUILD}")));
    }
    Ok(Ok(decode(rest)?.0))
}

impl SavedCode {
    /// Why the code does not serve here with these options, if it does not.
    fn obstacle(&self, options: &CompileOptions) -> Result<Option<String>> {
        let artifact = &self.main.artifact;
        let is_other_set = |set| set != artifact.routines.processor.instruction_set;
        let is_other_seed = |(asked, saved)| asked != saved;
        let asks_for_other_code = options.changes_the_code()
            || options.strict() && !self.is_strict
            || options.chosen_instruction_set()?.is_some_and(is_other_set)
            || options.rng_seed().zip(self.rng_key).is_some_and(is_other_seed);
        let mut artifacts =
            self.regions.iter().map(|region| &region.body.artifact).chain([artifact]);
        Ok(match asks_for_other_code {
            true => Some("the options ask for other code than it has".into()),
            false => artifacts.find_map(Artifact::obstacle),
        })
    }
}

impl SavedProgram {
    /// # Safety
    ///
    /// That of [`native::load`].
    unsafe fn load(
        self,
        options: &CompileOptions,
        stopwatch: Stopwatch,
    ) -> Result<Arc<dyn Executable>> {
        let Self { name, signature, topology, rng_skipped, artifact, .. } = self;
        let mut common = Common::new(name, signature.restore(), topology, rng_skipped, options);
        common.stopwatch = stopwatch;
        // SAFETY: the caller's promise.
        unsafe { native::load(common, artifact, None, options) }
    }
}

/// The options with which calls reach the regions.
///
/// # Safety
///
/// That of [`native::load`], for each body.
unsafe fn with_regions(
    regions: impl IntoIterator<Item = SavedRegion>,
    options: &CompileOptions,
) -> Result<CompileOptions> {
    let mut calls = options.custom_calls().clone();
    for SavedRegion { target, shards, body } in regions {
        // SAFETY: the caller's promise.
        let body = unsafe { body.load(options, Stopwatch::start()) }?;
        calls.register_compiled(target, Region::new(body, shards)?);
    }
    Ok(options.clone().with_custom_calls(calls))
}

#[cfg(feature = "compiler")]
fn compile_again(
    file: &SavedFile<'_>,
    reason: &str,
    options: &CompileOptions,
) -> Result<Arc<dyn Executable>> {
    log::info!("compiling a saved executable again: {reason}");
    super::compile(crate::formats::saved::read_module(file)?, options)
}

#[cfg(not(feature = "compiler"))]
fn compile_again(
    _: &SavedFile<'_>,
    reason: &str,
    _: &CompileOptions,
) -> Result<Arc<dyn Executable>> {
    Err(Error::unimplemented(format!(
        "the saved executable must be compiled again, since {reason}, but this build has no \
         compiler. Run `hlojit compile SAVED --out NEW` with the command of this release, on this \
         machine or with its --target and --instruction-set"
    )))
}

impl Signature {
    /// The signature of a saved executable, given the contents of its file. None of its code runs.
    pub fn of_saved(bytes: &[u8]) -> Result<Self> {
        let file = SavedFile::parse(bytes)?;
        let code = read_code(&file)?;
        #[cfg(feature = "compiler")]
        if code.is_err() {
            return Ok(Self::of(&crate::formats::saved::read_module(&file)?));
        }
        code.map(|code| code.main.signature.restore()).map_err(Error::unimplemented)
    }
}
