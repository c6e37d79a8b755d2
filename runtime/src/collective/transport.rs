//! What a transport does, and how it fails.

use std::fmt;
use std::ops::Range;

/// One device's part in a collective: it sends a message to each target, and receives one from each
/// source. Neither list repeats a device, and both may include this one.
pub struct Exchange<'a> {
    /// Tells collectives apart. Both ends of a message must agree on it, and on `bytes`.
    pub operation: u64,
    /// The size of every message.
    pub bytes: usize,
    pub targets: &'a [usize],
    pub sources: &'a [usize],
    /// The message for the target at a position in `targets`.
    pub outgoing: &'a dyn Fn(usize) -> *const u8,
    /// The place for the message of the source at a position in `sources`.
    pub incoming: &'a dyn Fn(usize) -> *mut u8,
}

/// Why an execution's collectives stopped. Every device is given the first cause.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Aborted(pub String);

impl fmt::Display for Aborted {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

impl Aborted {
    pub(super) fn deserted(device: usize) -> Self {
        Self(format!("device {device} waits in a collective that others never reach"))
    }

    pub(super) fn mismatch(sender: usize, receiver: usize) -> Self {
        Self(format!("devices {sender} and {receiver} have reached different collectives"))
    }
}

/// The state of a whole execution.
pub struct Progress {
    /// The cause, once any device has aborted.
    pub aborted: Option<Aborted>,
    /// Whether every device has left, in every process.
    pub is_finished: bool,
}

/// What connects the devices of one execution. Each device calls it from a thread of its own.
pub trait Transport: Send + Sync {
    /// The devices that run in this process.
    fn local_devices(&self) -> Range<usize>;

    /// Waits until `device` has received its messages and no longer needs those that it sent.
    /// Even after an error, the transport has let go of the memory.
    ///
    /// # Safety
    /// Each outgoing message is valid and initialized for `bytes`. Each incoming place is valid for
    /// `bytes`, and overlaps no other message.
    unsafe fn exchange(&self, device: usize, exchange: &Exchange<'_>) -> Result<(), Aborted>;

    /// Says that `device` will make no more exchanges, so that none waits for it for ever.
    fn leave(&self, device: usize);

    /// Ends every exchange, present and future. Only the first cause is kept.
    fn abort(&self, cause: Aborted);

    /// Hears from other processes. One thread that runs no device calls it until it says finished.
    fn poll(&self) -> Progress;
}
