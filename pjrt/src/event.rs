//! `PJRT_Event`. Work is done, and its failure reported, before a call returns, so one event that
//! has already succeeded stands for all.

use std::ffi::c_void;
use std::ptr;

use hlojit::Result;

use crate::abi::{Given, Query, arguments};
use crate::error::{Status, invalid};

pub struct Event;

pub const READY: *const Event = &Event;

arguments!(OnReady {
    _event: Given<Event>,
    callback: Option<extern "C" fn(*mut Status, *mut c_void)>,
    user_argument: *mut c_void,
});

pub fn on_ready(arguments: &mut OnReady) -> Result<()> {
    let callback = arguments.callback.ok_or_else(|| invalid("the callback is null"))?;
    callback(ptr::null_mut(), arguments.user_argument);
    Ok(())
}

/// Waits for the event, asks for its error or destroys it.
pub fn nothing_to_do(_: &mut Query<Event, ()>) -> Result<()> {
    Ok(())
}
