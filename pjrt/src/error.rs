//! `PJRT_Error`, which a caller reads either through the function table or through its own.

use std::ffi::{c_int, c_void};
use std::ptr;

use hlojit::{Error, ErrorKind};

use crate::abi::{self, Lent, Query};

pub fn invalid(message: impl Into<String>) -> Error {
    Error::new(ErrorKind::InvalidArgument, message)
}

pub fn unimplemented(message: impl Into<String>) -> Error {
    Error::new(ErrorKind::Unimplemented, message)
}

/// An error that the caller owns.
#[repr(C)]
pub struct Status {
    methods: &'static Methods,
    pub error: Error,
}

#[repr(C)]
struct Methods {
    size: usize,
    instance_size: usize,
    extensions: *const c_void,
    destroy: extern "C" fn(Option<Box<Status>>),
    message: extern "C" fn(&Status, &mut *const u8, &mut usize),
    code: extern "C" fn(&Status) -> c_int,
    for_each_payload: extern "C" fn(&Status, *const c_void, *mut c_void),
}

impl Status {
    #[cold]
    pub fn give(error: Error) -> *mut Self {
        extern "C" fn destroy(_: Option<Box<Status>>) {}
        extern "C" fn message(status: &Status, start: &mut *const u8, length: &mut usize) {
            Lent(*start, *length) = status.message();
        }
        extern "C" fn code(status: &Status) -> c_int {
            status.code()
        }
        extern "C" fn no_payloads(_: &Status, _visitor: *const c_void, _argument: *mut c_void) {}
        const METHODS: &Methods = &Methods {
            size: size_of::<Methods>(),
            instance_size: size_of::<&Methods>(),
            extensions: ptr::null(),
            destroy,
            message,
            code,
            for_each_payload: no_payloads,
        };
        abi::give(Self { methods: METHODS, error }).cast_mut()
    }

    fn message(&self) -> Lent<u8> {
        abi::text(self.error.message())
    }

    /// Abseil's status code.
    pub fn code(&self) -> c_int {
        match self.error.kind() {
            ErrorKind::Cancelled => 1,
            ErrorKind::InvalidArgument => 3,
            ErrorKind::NotFound => 5,
            ErrorKind::ResourceExhausted => 8,
            ErrorKind::Unimplemented => 12,
            _ => 13,
        }
    }
}

/// The form of the two calls that cannot report a failure of their own.
///
/// # Safety
///
/// As for [`abi::call`].
unsafe fn call_quietly<Answer>(
    arguments: *mut c_void,
    body: impl FnOnce(&mut Query<Status, Answer>) -> hlojit::Result<()>,
) {
    // SAFETY: the caller promises the struct, and a failure comes from `Status::give`.
    unsafe {
        let failure = abi::call("", arguments, body);
        drop((!failure.is_null()).then(|| Box::from_raw(failure)));
    }
}

/// # Safety
///
/// As for [`abi::call`].
pub unsafe extern "C" fn destroy(arguments: *mut c_void) {
    // SAFETY: the caller promises the struct.
    unsafe { call_quietly(arguments, abi::destroy) }
}

/// # Safety
///
/// As for [`abi::call`].
pub unsafe extern "C" fn message(arguments: *mut c_void) {
    // SAFETY: the caller promises the struct.
    unsafe { call_quietly(arguments, abi::property(Status::message)) }
}
