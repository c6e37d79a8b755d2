//! Compiles a module into the file of a saved executable.

use std::io::Write;

use super::{SavedCode, SavedProgram, SavedRegion, StoredSignature, with_regions};
use crate::artifact::BUILD;
use crate::context::{BackendKind, CompileOptions};
use crate::error::{Result, ensure, io_error};
use crate::executable::compile::describe;
use crate::executable::outline::{Outlined, outline};
use crate::executable::program::catch_panic;
use crate::executable::{Signature, choose_rng_seed, jit};
use crate::formats::saved::encode_module;
use crate::hlo::{HloModule, stack};
use crate::stored::{SectionWriter, encode};

/// Compiles a module, and writes a file that [`load`](crate::load) turns into an executable.
///
/// The file also holds the module, so every later release opens it, on any processor. The code is for this
/// processor, unless the options have a [target](CompileOptions::with_target).
///
/// ```
/// use hlojit::{ArrayView, CompileOptions, HloModule};
///
/// let module = HloModule::parse("ENTRY e { x = s32[] parameter(0)  ROOT y = negate(x) }")?;
/// let mut file = Vec::new();
/// hlojit::save(module, &CompileOptions::new(), &mut file)?;
///
/// // SAFETY: this program wrote the bytes.
/// let negate = unsafe { hlojit::load_bytes(&file, &CompileOptions::new()) }?;
/// assert_eq!(negate.call(&[ArrayView::scalar(&7)])?.as_slice::<i32>(&[])?, [-7]);
/// # Ok::<(), hlojit::Error>(())
/// ```
pub fn save(mut module: HloModule, options: &CompileOptions, file: impl Write) -> Result<()> {
    ensure!(options.backend() == BackendKind::Jit, "only the JIT's code can be saved");
    // These two are for whoever loads the file to ask for.
    let options = &options.clone().with_guard_pages(false).with_hlo_profiling(false);
    let (depth, mut sections) = (module.depth(), SectionWriter::default());
    let compile = || {
        choose_rng_seed(&mut module, options);
        module.is_strict |= options.strict();
        let (is_strict, rng_key) = (module.is_strict, module.rng_seed.map(|seed| seed.key));
        let source = encode_module(module.clone(), &mut sections);

        let (signature, mut regions) = (Signature::of(&module), Vec::new());
        let mut with_bodies = options.clone();
        for Outlined { target, body, shards } in outline(&mut module)? {
            let body = compile_program(Signature::of(&body), body, options, &mut sections)?;
            // The module around a region is planned with its loaded body.
            let copy =
                SavedRegion { target: target.clone(), shards: shards.clone(), body: body.clone() };
            // SAFETY: the body has just been compiled.
            with_bodies = unsafe { with_regions([copy], &with_bodies) }
                .map_err(|error| error.context("a manual region cannot be cross-compiled"))?;
            regions.push(SavedRegion { target, shards, body });
        }
        let main = compile_program(signature, module, &with_bodies, &mut sections)?;
        Ok((source, encode(&(BUILD, SavedCode { main, regions, is_strict, rng_key }))))
    };
    let (source, code) = catch_panic("compilation", || stack::with_room_for(depth, compile))?;
    sections.write(&source, &code, file).map_err(io_error)
}

fn compile_program(
    signature: Signature,
    module: HloModule,
    options: &CompileOptions,
    sections: &mut SectionWriter,
) -> Result<SavedProgram> {
    let mut common = describe(&module, signature, options)?;
    let rng_skipped = module.rng_seed.unwrap_or_default().skipped;
    let machine = options.machine(&module)?;
    let (artifact, _) = jit::lower(module, &mut common, &machine, options)?.compile()?;
    Ok(SavedProgram {
        signature: StoredSignature::of(&common.signature),
        name: common.name,
        topology: common.topology,
        rng_skipped,
        constant_sections: artifact.constants.iter().map(|c| sections.add(c.clone())).collect(),
        artifact,
    })
}
