//! Lets programs call back into Python, for `jax.debug.print` and `jax.pure_callback`.
//!
//! jaxlib's handler for these calls works only on its own back ends. So the Python package gives
//! the library a handler, and names each program's list of functions in a compile option.

use std::ffi::c_int;
use std::sync::OnceLock;

use hlojit::{ArrayShape, CallFrame, CustomCallResult, CustomCalls, Error, ErrorKind, Result};

use crate::abi::{GivenSlice, Lent};
use crate::{element_type, ffi, interrupt};

/// Each with whether its function writes the results itself, as that of a `buffer_callback` does.
const TARGETS: [(&str, bool); 3] = [
    ("xla_ffi_python_cpu_callback", false),
    ("xla_ffi_partitioned_python_cpu_callback", false),
    ("xla_buffer_python_cpu_callback", true),
];

/// A row-major array. `callbacks.py` declares the same structs.
#[repr(C)]
struct HostArray {
    bytes: Lent<u8>,
    dims: Lent<usize>,
    element_type: c_int,
}

impl HostArray {
    fn new(shape: &ArrayShape, address: *mut u8) -> Result<Self> {
        let element_type = element_type::code_of(&shape.clone().into())?;
        let bytes = Lent(address, shape.byte_size());
        Ok(Self { bytes, dims: Lent::new(shape.dims()), element_type })
    }
}

/// One call of a Python function.
#[repr(C)]
pub struct HostCall {
    /// Which program's list, and which function in it.
    list: i64,
    index: u64,
    takes_buffers: bool,
    operands: Lent<HostArray>,
    /// The handler writes these.
    results: Lent<HostArray>,
    /// Sets `outcome`, which is the first argument. The message, in UTF-8, is empty on success.
    finish: extern "C" fn(&mut Option<String>, &GivenSlice<u8>),
    outcome: *mut Option<String>,
}

type Handler = extern "C" fn(&HostCall);

static HANDLER: OnceLock<Handler> = OnceLock::new();

/// Sets the handler for the programs that are compiled afterwards. Only the first call counts.
#[unsafe(no_mangle)]
pub extern "C" fn hlojit_set_python_handler(handler: Handler) {
    HANDLER.get_or_init(|| handler);
}

/// The custom calls of a program whose Python functions, if it has any, are in this list.
pub fn custom_calls(list: Option<i64>) -> CustomCalls {
    let mut calls = CustomCalls::new();
    if let (Some(&handler), Some(list)) = (HANDLER.get(), list) {
        for (target, takes_buffers) in TARGETS {
            calls.register(target, move |frame| call(handler, list, takes_buffers, frame));
        }
    }
    calls
}

fn call(
    handler: Handler,
    list: i64,
    takes_buffers: bool,
    mut frame: CallFrame<'_, '_>,
) -> CustomCallResult {
    extern "C" fn finish(outcome: &mut Option<String>, message: &GivenSlice<u8>) {
        *outcome = Some(String::from_utf8_lossy(message.get().unwrap_or_default()).into());
    }
    let (operand_addresses, result_addresses) = ffi::addresses(&mut frame);
    let mut operands = Vec::new();
    for (array, address) in frame.operands.iter().zip(operand_addresses) {
        operands.push(HostArray::new(array.shape(), address)?);
    }
    let mut results = Vec::new();
    for (array, address) in frame.results.iter().zip(result_addresses) {
        results.push(HostArray::new(array.shape(), address)?);
    }
    let mut outcome = None;
    // Python raises for a pending signal as it enters the handler, and ctypes drops that.
    if !interrupt::is_requested() {
        handler(&HostCall {
            list,
            index: frame.attributes.integer("index")?,
            takes_buffers,
            operands: Lent::new(&operands),
            results: Lent::new(&results),
            finish,
            outcome: &raw mut outcome,
        });
    }
    match outcome {
        Some(message) if message.is_empty() => Ok(()),
        Some(message) => Err(message.into()),
        None => Err(Error::new(ErrorKind::Cancelled, "a signal interrupted a callback").into()),
    }
}
