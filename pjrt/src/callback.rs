//! Lets programs call back into Python, for `jax.debug.print` and `jax.pure_callback`.
//!
//! jaxlib's handler for these calls works only on its own back ends. So the Python package gives
//! the library a handler, through the one export that is not part of PJRT.

use std::sync::OnceLock;

use hlojit::{CallFrame, CustomCallResult, CustomCalls, Error, ErrorKind};

use crate::abi::{GivenSlice, Lent};

const TARGETS: [&str; 2] =
    ["xla_ffi_python_cpu_callback", "xla_ffi_partitioned_python_cpu_callback"];

/// One call of a Python function. `callbacks.py` declares the same struct.
#[repr(C)]
pub struct HostCall {
    /// Which function.
    index: u64,
    /// The bytes of each array, in row-major order.
    operands: Lent<Lent<u8>>,
    /// The same for the results, which the handler writes.
    results: Lent<Lent<u8>>,
    /// Sets `outcome`, which is the first argument. The message, in UTF-8, is empty on success.
    finish: extern "C" fn(&mut Option<String>, &GivenSlice<u8>),
    outcome: *mut Option<String>,
}

type Handler = extern "C" fn(&HostCall);

static HANDLER: OnceLock<Handler> = OnceLock::new();

/// Sets the handler for the clients that are created afterwards. Only the first call counts.
#[unsafe(no_mangle)]
pub extern "C" fn hlojit_set_python_handler(handler: Handler) {
    HANDLER.get_or_init(|| handler);
}

pub fn custom_calls() -> CustomCalls {
    let mut calls = CustomCalls::new();
    if let Some(&handler) = HANDLER.get() {
        for target in TARGETS {
            calls.register(target, move |frame| call(handler, frame));
        }
    }
    calls
}

fn call(handler: Handler, frame: CallFrame<'_, '_>) -> CustomCallResult {
    extern "C" fn finish(outcome: &mut Option<String>, message: &GivenSlice<u8>) {
        *outcome = Some(String::from_utf8_lossy(message.get().unwrap_or_default()).into());
    }
    let writable = |bytes: &mut [u8]| Lent(bytes.as_mut_ptr().cast_const(), bytes.len());
    let operands = Vec::from_iter(frame.operands.iter().map(|array| Lent::new(array.bytes())));
    let results = Vec::from_iter(frame.results.iter_mut().map(|array| writable(array.bytes_mut())));
    let mut outcome = None;
    handler(&HostCall {
        index: frame.attributes.integer("index")?,
        operands: Lent::new(&operands),
        results: Lent::new(&results),
        finish,
        outcome: &raw mut outcome,
    });
    match outcome {
        Some(message) if message.is_empty() => Ok(()),
        Some(message) => Err(message.into()),
        // Python raises for a pending signal as it enters the handler, and ctypes drops that.
        None => {
            Err(Error::new(ErrorKind::Cancelled, "a callback was interrupted, as by Ctrl-C").into())
        }
    }
}
