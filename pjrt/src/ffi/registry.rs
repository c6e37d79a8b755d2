//! The handlers and the types of state that the Python package has passed on.

use std::collections::BTreeMap;
use std::ffi::{CStr, c_char, c_void};
use std::sync::{Mutex, MutexGuard, PoisonError};

use hlojit::{Error, ErrorKind, Result};

use super::frame::Handler;
use crate::abi::Header;

/// A handler's function for each stage. `ffi.py` declares the same struct.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct Bundle {
    pub instantiate: Option<Handler>,
    pub prepare: Option<Handler>,
    pub initialize: Option<Handler>,
    pub execute: Option<Handler>,
}

pub type Deleter = unsafe extern "C" fn(*mut c_void);

/// `XLA_FFI_TypeInfo`.
#[repr(C)]
pub struct TypeInfo {
    _header: Header,
    deleter: Option<Deleter>,
}

struct Registry {
    bundles: BTreeMap<Vec<u8>, Bundle>,
    /// By the id that XLA gave the type.
    deleters: BTreeMap<i64, Option<Deleter>>,
}

fn registry() -> MutexGuard<'static, Registry> {
    static REGISTRY: Mutex<Registry> =
        Mutex::new(Registry { bundles: BTreeMap::new(), deleters: BTreeMap::new() });
    REGISTRY.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Makes a handler the meaning of `target`, for the programs that are compiled afterwards.
///
/// # Safety
///
/// `target` must be a C string. The functions must follow XLA's interface, and stay loaded.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn hlojit_register_ffi_target(target: *const c_char, bundle: &Bundle) {
    // SAFETY: the caller promises the string.
    let target = unsafe { CStr::from_ptr(target) };
    registry().bundles.insert(target.to_bytes().to_vec(), *bundle);
}

/// Says how to free state of the type `id`.
///
/// # Safety
///
/// The deleter must take what handlers give as state of that type, and stay loaded.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn hlojit_register_ffi_type(id: &i64, info: Option<&TypeInfo>) {
    registry().deleters.insert(*id, info.and_then(|info| info.deleter));
}

pub fn bundle(target: &str) -> Result<Bundle> {
    registry().bundles.get(target.as_bytes()).copied().ok_or_else(|| {
        let message = "no handler is registered for this target on the platform `cpu`; \
            use jax.ffi.register_ffi_target, with api_version=1";
        Error::new(ErrorKind::NotFound, message)
    })
}

pub fn deleter(type_id: i64) -> Result<Option<Deleter>> {
    registry().deleters.get(&type_id).copied().ok_or_else(|| {
        let message = "the type of the state is not registered; use jax.ffi.register_ffi_type";
        Error::new(ErrorKind::NotFound, message)
    })
}
