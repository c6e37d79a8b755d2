//! The chain of extensions that hangs from the function table.

use std::ffi::{c_int, c_void};
use std::ptr;

use crate::abi::{Owned, destroy, give, property};
use crate::buffer::Buffer;
use crate::executable::Executable;
use crate::layout::{self, Layout};
use crate::table::{Slot, slot};
use crate::{profiler, transform};

/// `PJRT_Extension_Base`, and what follows it.
#[repr(C)]
pub struct Extension<Body> {
    size: usize,
    kind: c_int,
    next: *const c_void,
    body: Body,
}

// SAFETY: an extension is never changed, and points only to statics.
unsafe impl<Body: Sync> Sync for Extension<Body> {}

impl<Body> Extension<Body> {
    /// `kind` is a `PJRT_Extension_Type`.
    pub const fn new(kind: c_int, next: *const c_void, body: Body) -> Self {
        Self { size: size_of::<Self>(), kind, next, body }
    }

    pub const fn address(&'static self) -> *const c_void {
        ptr::from_ref(self).cast()
    }
}

pub const FIRST: *const c_void = LAYOUTS.address();

static LAYOUTS: Extension<[Slot; 7]> = Extension::new(
    4,
    SHARDINGS.address(),
    [
        slot!("PJRT_Layouts_MemoryLayout_Destroy", destroy::<Layout>),
        slot!(
            "PJRT_Layouts_MemoryLayout_Serialize",
            property(|l: &Layout| Owned::new(l.0.as_str()))
        ),
        slot!("PJRT_Layouts_PJRT_Client_GetDefaultLayout", layout::default_layout),
        slot!(
            "PJRT_Layouts_PJRT_Buffer_MemoryLayout",
            property(|buffer: &Buffer| give(buffer.description.layout.clone()))
        ),
        slot!("PJRT_Layouts_PJRT_Topology_GetDefaultLayout", layout::default_layout),
        slot!(
            "PJRT_Layouts_PJRT_Executable_GetOutputLayouts",
            property(|e: &Executable| e.lists.output_layouts())
        ),
        slot!(
            "PJRT_Layouts_PJRT_Executable_GetParameterLayouts",
            property(|e: &Executable| e.lists.parameter_layouts())
        ),
    ],
);

static SHARDINGS: Extension<[Slot; 2]> = Extension::new(
    19,
    TRANSFORMS.address(),
    [
        slot!(
            "PJRT_Shardings_PJRT_Executable_ParameterShardings",
            property(|e: &Executable| e.parameter_shardings())
        ),
        slot!(
            "PJRT_Shardings_PJRT_Executable_OutputShardings",
            property(|e: &Executable| e.output_shardings())
        ),
    ],
);

static TRANSFORMS: Extension<[Slot; 2]> = Extension::new(
    24,
    PROFILER.address(),
    [
        slot!("PJRT_Register_Xla_Transform", transform::register),
        slot!("PJRT_Clear_Xla_Transform", transform::clear),
    ],
);

/// The profiler's functions, and an id that only callers set.
#[repr(C)]
struct Profiling(&'static profiler::Api, i64);

static PROFILER: Extension<Profiling> =
    Extension::new(1, ptr::null(), Profiling(&profiler::API, 0));
