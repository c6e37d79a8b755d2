//! `XLA_FFI_Api`, version 0.6: the functions that a handler calls.

use std::ffi::{CStr, CString, c_char, c_int, c_void};
use std::mem::offset_of;
use std::ptr;
use std::sync::{Arc, OnceLock};

use hlojit::{Error, ErrorKind, Result};

#[cfg(windows)]
use libc::aligned_free as free_aligned;
#[cfg(unix)]
use libc::free as free_aligned;

use super::attributes::Attrs;
use super::context::{Context, task_threads};
use crate::abi::{Given, Header};
use crate::error::{invalid, unimplemented};

/// `XLA_FFI_Error`, with Abseil's status code.
pub struct Failure {
    message: CString,
    code: c_int,
}

const CODES: [(c_int, ErrorKind); 4] = [
    (3, ErrorKind::InvalidArgument),
    (5, ErrorKind::NotFound),
    (8, ErrorKind::ResourceExhausted),
    (12, ErrorKind::Unimplemented),
];
const INTERNAL: c_int = 13;

impl Failure {
    fn of(error: &Error) -> Box<Self> {
        let code = CODES.iter().find(|entry| entry.1 == error.kind());
        let message = CString::new(error.message()).unwrap_or_default();
        Box::new(Self { message, code: code.map_or(INTERNAL, |entry| entry.0) })
    }

    pub fn into_error(self) -> Error {
        let kind = CODES.iter().find(|entry| entry.0 == self.code);
        Error::new(
            kind.map_or(ErrorKind::Internal, |entry| entry.1),
            self.message.to_string_lossy(),
        )
    }
}

/// `XLA_FFI_Future`: the outcome of a handler that finishes in another thread.
pub struct Future(OnceLock<Result<()>>);

impl Future {
    /// # Safety
    ///
    /// `future` must come from [`create_future`], and not be waited for twice.
    pub unsafe fn wait(future: *const Self) -> Result<()> {
        // SAFETY: this takes back the reference that `create_future` gave away.
        let future = unsafe { Arc::from_raw(future) };
        future.0.wait().clone()
    }

    fn finish(future: &Given<Self>, outcome: Result<()>) -> Result<()> {
        future.get()?;
        // SAFETY: the waiter keeps the future alive until it is set, and this reference does afterwards.
        let future = unsafe {
            Arc::increment_strong_count(future.as_ptr());
            Arc::from_raw(future.as_ptr())
        };
        future.0.set(outcome).map_err(|_| invalid("the future is already set"))
    }
}

/// Declares the struct of a call, and the function that takes it. Handlers of one major version agree
/// on these fields.
macro_rules! functions {
    ($(fn $name:ident($arguments:ident: { $($field:ident: $type:ty),* $(,)? }) $body:block)*) => {$(
        unsafe extern "C" fn $name(arguments: *mut c_void) -> Option<Box<Failure>> {
            #[repr(C)]
            struct Arguments {
                _header: Header,
                $($field: $type,)*
            }
            fn run($arguments: &mut Arguments) -> Result<()> $body
            // SAFETY: a handler passes the struct of this call.
            run(unsafe { &mut *arguments.cast() }).err().as_ref().map(Failure::of)
        }
    )*};
}

type GivenContext = Given<Context<'static>>;

/// A function of a handler, with its argument.
#[derive(Clone, Copy)]
#[repr(C)]
struct Task(unsafe extern "C" fn(*mut c_void), *mut c_void);

// SAFETY: a handler schedules a task so that another thread runs it.
unsafe impl Send for Task {}

impl Task {
    fn run(self) {
        // SAFETY: the handler made the pair.
        unsafe { self.0(self.1) }
    }
}

functions! {
    fn register_nothing(_arguments: {}) {
        Err(unimplemented("register handlers and types through jax.ffi"))
    }

    fn get_stream(_arguments: {}) {
        Err(invalid("XLA FFI GPU context is not available: hlojit runs on the CPU"))
    }

    fn get_user_data(_arguments: {}) {
        Err(Error::new(ErrorKind::NotFound, "the execution has no user data"))
    }

    fn set_state(a: { context: GivenContext, stage: c_int, type_id: Given<i64>, state: *mut c_void }) {
        a.context.get()?.set_state(a.stage, *a.type_id.get()?, a.state)
    }

    fn get_state(a: { context: GivenContext, stage: c_int, type_id: Given<i64>, state: *mut c_void }) {
        a.state = a.context.get()?.state(a.stage, *a.type_id.get()?)?;
        Ok(())
    }

    fn allocate(a: { _context: GivenContext, size: usize, alignment: usize, data: *mut c_void }) {
        let alignment = a.alignment.max(hlojit::ALLOCATION_ALIGNMENT);
        a.data = allocate_aligned(a.size, alignment).ok_or_else(|| {
            Error::new(ErrorKind::ResourceExhausted, format!("no room for {} bytes", a.size))
        })?;
        Ok(())
    }

    fn free(a: { _context: GivenContext, _size: usize, data: *mut c_void }) {
        // SAFETY: a handler frees what it has allocated, once.
        unsafe { free_aligned(a.data) };
        Ok(())
    }

    fn schedule(a: { context: GivenContext, task: Task }) {
        // A task that schedules another may have outlived its context, but then the threads exist.
        let (threads, task) = (task_threads(|| Ok(a.context.get()?.threads))?, a.task);
        threads.spawn_fifo(move || task.run());
        Ok(())
    }

    fn count_threads(a: { context: GivenContext, count: Option<&'static mut usize> }) {
        let count = a.count.as_mut().ok_or_else(|| invalid("there is no room for the count"))?;
        **count = a.context.get()?.threads;
        Ok(())
    }

    fn create_future(a: { future: *const Future }) {
        a.future = Arc::into_raw(Arc::new(Future(OnceLock::new())));
        Ok(())
    }

    fn set_available(a: { future: Given<Future> }) {
        Future::finish(&a.future, Ok(()))
    }

    fn set_error(a: { future: Given<Future>, failure: Option<Box<Failure>> }) {
        let failure = a.failure.take().ok_or_else(|| invalid("the error is null"))?;
        Future::finish(&a.future, Err(failure.into_error()))
    }

    fn get_run_id(a: { context: GivenContext, id: i64 }) {
        a.id = a.context.get()?.run_id;
        Ok(())
    }

    fn get_device_ordinal(a: { _context: GivenContext, ordinal: i32 }) {
        a.ordinal = 0;
        Ok(())
    }

    fn find_extension(a: { _context: GivenContext, _kind: i64, extension: *const c_void }) {
        a.extension = ptr::null();
        Ok(())
    }

    fn get_custom_options(a: { _context: GivenContext, options: *const Attrs }) {
        a.options = const { &Attrs::EMPTY };
        Ok(())
    }

    fn get_logical_device(a: { _context: GivenContext, ids: [i32; 2], counts: [i32; 2] }) {
        (a.ids, a.counts) = ([0; 2], [1; 2]);
        Ok(())
    }

    fn destroy_error(a: { failure: Option<Box<Failure>> }) {
        a.failure = None;
        Ok(())
    }
}

#[repr(C)]
struct NewError {
    _header: Header,
    message: *const c_char,
    code: c_int,
}

unsafe extern "C" fn create_error(arguments: &NewError) -> Box<Failure> {
    // SAFETY: the message is a C string.
    let message = unsafe { CStr::from_ptr(arguments.message) };
    Box::new(Failure { message: message.to_owned(), code: arguments.code })
}

#[repr(C)]
struct ErrorDetails {
    header: Header,
    failure: &'static Failure,
    message: *const c_char,
    /// Older handlers leave this out.
    code: c_int,
}

unsafe extern "C" fn describe_error(arguments: *mut ErrorDetails) {
    // SAFETY: the struct reaches as far as its size says.
    unsafe {
        let failure = (*arguments).failure;
        (*arguments).message = failure.message.as_ptr();
        if (*arguments).header.size > offset_of!(ErrorDetails, code) {
            (*arguments).code = failure.code;
        }
    }
}

type Function = unsafe extern "C" fn(*mut c_void) -> Option<Box<Failure>>;

#[repr(C)]
pub struct Api {
    _header: Header,
    version: Version,
    /// Only XLA's own handlers use this.
    internal_api: *const c_void,
    create_error: unsafe extern "C" fn(&NewError) -> Box<Failure>,
    describe_error: unsafe extern "C" fn(*mut ErrorDetails),
    functions: [Function; 19],
}

#[repr(C)]
struct Version(Header, [c_int; 2]);

// SAFETY: the table is never changed, and its pointers to data are null.
unsafe impl Sync for Api {}

pub static API: Api = Api {
    _header: Header::of::<Api>(),
    version: Version(Header::of::<Version>(), [0, 6]),
    internal_api: ptr::null(),
    create_error,
    describe_error,
    functions: [
        destroy_error,
        register_nothing,
        get_stream,
        register_nothing,
        get_user_data,
        set_state,
        get_state,
        allocate,
        free,
        schedule,
        count_threads,
        create_future,
        set_available,
        set_error,
        get_run_id,
        get_device_ordinal,
        find_extension,
        get_custom_options,
        get_logical_device,
    ],
};

/// A handler frees its memory without giving the alignment, which Rust's allocator would need.
#[cfg(unix)]
fn allocate_aligned(size: usize, alignment: usize) -> Option<*mut c_void> {
    let mut data = std::ptr::null_mut();
    // SAFETY: `data` is valid for the write.
    (unsafe { libc::posix_memalign(&mut data, alignment, size) } == 0).then_some(data)
}

#[cfg(windows)]
fn allocate_aligned(size: usize, alignment: usize) -> Option<*mut c_void> {
    // SAFETY: the alignment is a power of two, and the size is not zero.
    let data = alignment
        .is_power_of_two()
        .then(|| unsafe { libc::aligned_malloc(size.max(1), alignment) });
    data.filter(|data| !data.is_null())
}
