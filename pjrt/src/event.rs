//! `PJRT_Event`. Work is done, and its failure reported, before a call returns. So two events, both
//! ready, stand for all: one that succeeded, and one for waiting on a deleted buffer.

use std::ffi::c_void;
use std::ptr;

use hlojit::Result;

use crate::abi::{Given, Query, arguments};
use crate::buffer::{self, Buffer};
use crate::error::{Status, invalid};

pub struct Event {
    failure: Option<&'static str>,
}

pub const READY: *const Event = &Event { failure: None };
const DELETED: *const Event = &Event { failure: Some(buffer::DELETED) };

impl Event {
    pub fn of(buffer: &Buffer) -> *const Self {
        if buffer.is_deleted() { DELETED } else { READY }
    }

    pub fn outcome(&self) -> Result<()> {
        self.failure.map_or(Ok(()), |message| Err(invalid(message)))
    }
}

arguments!(OnReady {
    event: Given<Event>,
    callback: Option<extern "C" fn(*mut Status, *mut c_void)>,
    user_argument: *mut c_void,
});

pub fn on_ready(arguments: &mut OnReady) -> Result<()> {
    let callback = arguments.callback.ok_or_else(|| invalid("the callback is null"))?;
    let status = arguments.event.get()?.outcome().map_or_else(Status::give, |()| ptr::null_mut());
    callback(status, arguments.user_argument);
    Ok(())
}

pub fn destroy(_: &mut Query<Event, ()>) -> Result<()> {
    Ok(())
}
