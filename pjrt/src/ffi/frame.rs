//! `XLA_FFI_CallFrame`: what one stage of a handler is called with.

use std::ffi::{c_int, c_void};
use std::mem::offset_of;
use std::ptr;

use hlojit::{Result, Shape};

use super::api::{self, Api, Failure, Future};
use super::attributes::{Attrs, Dictionary};
use super::context::Context;
use super::data_type;
use crate::abi::{Header, Listed};

pub type Handler = unsafe extern "C" fn(&mut Frame<'_>) -> Option<Box<Failure>>;

/// `XLA_FFI_ExecutionStage`.
#[derive(Clone, Copy)]
#[repr(C)]
pub enum Stage {
    Instantiate,
    Prepare,
    Initialize,
    Execute,
}

/// The types and dimensions of a call's operands, or of its results. Tokens count too.
pub struct Buffers(Vec<(c_int, Vec<usize>)>);

impl Buffers {
    pub fn of(shapes: &[&Shape]) -> Result<Self> {
        let mut leaves = Vec::new();
        let mut pending: Vec<&Shape> = shapes.iter().rev().copied().collect();
        while let Some(shape) = pending.pop() {
            if let Some(elements) = shape.as_tuple() {
                pending.extend(elements.iter().rev());
            } else if let Some(array) = shape.as_array() {
                leaves.push((data_type::code_of(array.element_type())?, array.dims().to_vec()));
            } else {
                leaves.push((data_type::TOKEN, Vec::new()));
            }
        }
        Ok(Self(leaves))
    }

    /// The buffers, given the address of each that is an array.
    pub fn at(&self, mut addresses: impl Iterator<Item = *mut u8>) -> Vec<Buffer> {
        let mut buffers = Vec::with_capacity(self.0.len());
        for &(data_type, ref dims) in &self.0 {
            let data = if data_type == data_type::TOKEN { None } else { addresses.next() };
            buffers.push(Buffer {
                _header: Header::of::<Buffer>(),
                data_type,
                data: data.unwrap_or(ptr::null_mut()),
                dims: Listed::new(dims),
            });
        }
        buffers
    }
}

/// `XLA_FFI_Buffer`. It points into the [`Buffers`] that made it.
#[repr(C)]
pub struct Buffer {
    _header: Header,
    data_type: c_int,
    data: *mut u8,
    dims: Listed<usize>,
}

/// `XLA_FFI_Args` and `XLA_FFI_Rets`.
#[repr(C)]
struct List<'a> {
    _header: Header,
    length: usize,
    kinds: *const c_int,
    buffers: *const &'a Buffer,
}

#[repr(C)]
pub struct Frame<'a> {
    _header: Header,
    api: &'static Api,
    context: &'a Context<'a>,
    stage: Stage,
    operands: List<'a>,
    results: List<'a>,
    attributes: Attrs,
    /// A handler that goes on in other threads sets this.
    future: *const c_void,
}

/// Runs one stage to its end.
pub fn invoke(
    handler: Handler,
    stage: Stage,
    context: &Context<'_>,
    operands: &[Buffer],
    results: &[Buffer],
    attributes: &Dictionary,
) -> Result<()> {
    /// The only kind of argument and of result.
    const BUFFER: c_int = 1;
    let kinds = vec![BUFFER; operands.len().max(results.len())];
    let pointers = [operands, results].map(Vec::from_iter);
    let [operands, results] = pointers.each_ref().map(|buffers| List {
        _header: Header::of::<List>(),
        length: buffers.len(),
        kinds: kinds.as_ptr(),
        buffers: buffers.as_ptr(),
    });
    // A handler demands exactly this size, which leaves the future out.
    let mut header = Header::of::<Frame>();
    header.size = offset_of!(Frame, future);
    let mut frame = Frame {
        _header: header,
        api: &api::API,
        context,
        stage,
        operands,
        results,
        attributes: attributes.as_attrs(),
        future: ptr::null(),
    };
    // SAFETY: whoever registered the handler vouched for it, and what the frame points to outlives the call.
    if let Some(failure) = unsafe { handler(&mut frame) } {
        return Err(failure.into_error());
    }
    if frame.future.is_null() {
        return Ok(());
    }
    // SAFETY: a handler gets a future from the function table, and hands it back once.
    unsafe { Future::wait(frame.future.cast()) }
}
