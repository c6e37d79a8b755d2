//! What compilation ends in, and all that loading and running it takes. Nothing here needs the compiler.

pub(crate) mod angles;
mod image;
pub(crate) mod imports;
#[cfg(any(feature = "objects", feature = "static-runtime"))]
pub(crate) mod linked;
mod loaded;
mod pages;
pub(crate) mod routines;
mod table;

use std::sync::Arc;

use hlojit_runtime::Processor;
use serde::{Deserialize, Serialize};
use target_lexicon::Triple;

pub(crate) use self::image::{Address, AddressField, Code, Image, ImageFunction};
pub(crate) use self::loaded::Loaded;
pub(crate) use self::table::{ConstantOperand, Prepared, RoutineEntry, RoutineTable};
use crate::context::KernelMap;
use crate::device::GuardedLayout;
use crate::stored::SharedBytes;

/// Tells this build from any other whose routines or conventions may differ.
pub(crate) const BUILD: &str = concat!(env!("CARGO_PKG_VERSION"), "+", env!("HLOJIT_BUILD"));

/// A compiled module. It holds no address of this process, and need not be for this machine.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Artifact {
    pub(crate) triple: String,
    pub(crate) image: Image,
    /// The function that takes a table of buffers and the state of a run, and returns a status.
    pub(crate) entry: usize,
    pub(crate) routines: RoutineTable,
    pub(crate) arena_bytes: usize,
    /// How many functions may be on the stack, each with tens of kilobytes of spilled values.
    pub(crate) function_depth: usize,
    /// What the code and the routines read. A file has a section for each.
    #[serde(skip)]
    pub(crate) constants: Vec<SharedBytes>,
    /// With guard pages, each run maps an arena of this layout in place of the one it is given.
    #[serde(skip)]
    pub(crate) guards: Option<GuardedLayout>,
    /// With profiling, each run needs a recorder that was started for this.
    #[serde(skip)]
    pub(crate) kernel_map: Option<Arc<KernelMap>>,
}

impl Artifact {
    /// Why this process cannot run the code, if it cannot.
    pub(crate) fn obstacle(&self) -> Option<String> {
        let (triple, processor) = (&self.triple, &self.routines.processor);
        (!triple.parse().is_ok_and(|triple| runs_here(&triple, processor))).then(|| {
            let set = processor.instruction_set;
            format!("this processor cannot run its code, which is for {triple} with {set}")
        })
    }
}

/// The C library does not matter, since generated code calls none.
pub(crate) fn runs_here(triple: &Triple, processor: &Processor) -> bool {
    let host = Triple::host();
    triple.architecture == host.architecture
        && triple.default_calling_convention() == host.default_calling_convention()
        && processor.runs_here()
}
