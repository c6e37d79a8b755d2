//! The extension through which callers add passes of their own, on serialized modules.
//!
//! hlojit has no stages like XLA's. The passes see the module as it was given, those for before
//! XLA's scheduler first.

use std::ffi::{c_int, c_void};
use std::mem::size_of;
use std::ptr;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use hlojit::{Error, ErrorKind, HloModule, Result};

use crate::abi::{Arguments, GivenSlice, Lent};
use crate::error::invalid;

/// `PJRT_XlaTransform_Callbacks`.
#[repr(C)]
struct Callbacks {
    _version: i64,
    destroy: Option<extern "C" fn(*mut Callbacks)>,
    transform: Option<extern "C" fn(*mut Callbacks, &mut Call)>,
}

/// `PJRT_XlaTransform_Args`.
#[repr(C)]
struct Call {
    size: usize,
    version: i64,
    /// What `clean_up` frees, with the message and the new module.
    outputs: *mut c_void,
    clean_up: Option<extern "C" fn(*mut c_void)>,
    has_error: bool,
    code: c_int,
    message: GivenSlice<u8>,
    module: Lent<u8>,
    transformed: GivenSlice<u8>,
    is_changed: bool,
    /// Zeros, which are empty, for the fields that later versions append.
    later_fields: [usize; 8],
}

struct Transform {
    name: Vec<u8>,
    stage: c_int,
    callbacks: *mut Callbacks,
}

// SAFETY: the API lets any thread that compiles use the callbacks.
unsafe impl Send for Transform {}
// SAFETY: as above.
unsafe impl Sync for Transform {}

/// In the order in which they run.
fn registered() -> MutexGuard<'static, Vec<Arc<Transform>>> {
    static TRANSFORMS: Mutex<Vec<Arc<Transform>>> = Mutex::new(Vec::new());
    TRANSFORMS.lock().unwrap_or_else(PoisonError::into_inner)
}

/// The structs of this extension have a size, but no list of extensions.
#[repr(C)]
pub struct Register {
    _size: usize,
    name: GivenSlice<u8>,
    stage: c_int,
    callbacks: *mut Callbacks,
}

impl Arguments for Register {
    const SIZE: usize = size_of::<Self>();
}

pub fn register(arguments: &mut Register) -> Result<()> {
    let (name, stage, callbacks) = (arguments.name.get()?, arguments.stage, arguments.callbacks);
    if callbacks.is_null() {
        return Err(invalid("the transformation's callbacks are null"));
    }
    let mut transforms = registered();
    transforms.push(Arc::new(Transform { name: name.into(), stage, callbacks }));
    transforms.sort_by_key(|transform| transform.stage);
    Ok(())
}

#[repr(C)]
pub struct Clear {
    _size: usize,
    stage: c_int,
    name: GivenSlice<u8>,
    _callbacks: *mut Callbacks,
    was_found: bool,
}

impl Arguments for Clear {
    const SIZE: usize = std::mem::offset_of!(Self, was_found) + 1;
}

pub fn clear(arguments: &mut Clear) -> Result<()> {
    let key = (arguments.name.get()?, arguments.stage);
    let removed: Vec<_> = registered().extract_if(.., |t| (&t.name[..], t.stage) == key).collect();
    arguments.was_found = !removed.is_empty();
    // jaxlib's destructor needs Python's lock, which only this thread holds. So one that a
    // compilation is still using is never destroyed.
    for Transform { callbacks, .. } in removed.into_iter().filter_map(Arc::into_inner) {
        // SAFETY: the caller promised the callbacks until they are destroyed.
        if let Some(destroy) = unsafe { (*callbacks).destroy } {
            destroy(callbacks);
        }
    }
    Ok(())
}

pub fn apply_all(mut module: HloModule) -> Result<HloModule> {
    let transforms = registered().clone();
    for transform in transforms {
        let name = String::from_utf8_lossy(&transform.name);
        let failed = |error: Error| {
            Error::new(error.kind(), format!("the transformation `{name}`: {}", error.message()))
        };
        module = transform.apply(&module).map_err(failed)?.unwrap_or(module);
    }
    Ok(module)
}

impl Transform {
    /// Returns the new module, if there is one.
    fn apply(&self, module: &HloModule) -> Result<Option<HloModule>> {
        // SAFETY: the caller promised the callbacks until they are destroyed.
        let Some(transform) = (unsafe { (*self.callbacks).transform }) else { return Ok(None) };
        let serialized = module.to_proto();
        let mut call = Call {
            size: std::mem::offset_of!(Call, later_fields),
            version: 1,
            outputs: ptr::null_mut(),
            clean_up: None,
            has_error: false,
            code: 0,
            message: GivenSlice::EMPTY,
            module: Lent::new(&serialized),
            transformed: GivenSlice::EMPTY,
            is_changed: false,
            later_fields: [0; 8],
        };
        transform(self.callbacks, &mut call);
        let outcome = call.outcome();
        if let Some(clean_up) = call.clean_up {
            clean_up(call.outputs);
        }
        outcome
    }
}

impl Call {
    fn outcome(&self) -> Result<Option<HloModule>> {
        if self.has_error {
            let message = String::from_utf8_lossy(self.message.get()?);
            return Err(Error::new(ErrorKind::Internal, message));
        }
        self.is_changed.then(|| HloModule::from_proto(self.transformed.get()?)).transpose()
    }
}
