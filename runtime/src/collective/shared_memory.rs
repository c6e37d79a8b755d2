//! The transport between threads: a receiver copies straight from its sender's buffer.

use std::ops::Range;
use std::sync::PoisonError;
use std::sync::atomic::Ordering;
use std::time::Duration;

use super::{Aborted, Exchange, Progress, Transport};
use crate::sync::{AtomicBool, Condvar, Instant, Mutex, MutexGuard, thread};

/// Well over what waking a thread costs. Otherwise a device that parks comes late to the next
/// exchange, its peer parks in turn, and neither ever catches up.
const SPIN: Duration = Duration::from_micros(300);

/// Connects a range of devices in this process. It ignores messages to and from any others.
pub struct SharedMemory {
    devices: Range<usize>,
    state: Mutex<State>,
    bells: Box<[Bell]>,
}

/// Tells a device that something it may be waiting for has happened.
#[derive(Default)]
#[repr(align(128))]
struct Bell {
    /// Changed only under the lock, but read without it while spinning.
    is_waiting: AtomicBool,
    parked: Condvar,
}

/// Devices are numbered from 0 in here.
struct State {
    /// For each receiver, the message that each sender is offering.
    offers: Vec<Option<Offer>>,
    devices: Vec<Device>,
    /// How many devices have neither left nor begun to wait. Only those can wake the others.
    running: usize,
    waiting: usize,
    aborted: Option<Aborted>,
}

#[derive(Clone, Copy, Default)]
struct Device {
    /// Messages of this device that are on offer or being copied.
    lent: usize,
    is_parked: bool,
}

#[derive(Clone, Copy)]
struct Offer {
    operation: u64,
    bytes: usize,
    start: *const u8,
}

// SAFETY: the sender keeps the message alive and unchanged while it is lent.
unsafe impl Send for Offer {}

type Guard<'a> = MutexGuard<'a, State>;

impl SharedMemory {
    /// Takes memory in proportion to the square of the number of devices.
    pub fn new(devices: Range<usize>) -> Self {
        let count = devices.len();
        let state = State {
            offers: vec![None; count * count],
            devices: vec![Device::default(); count],
            running: count,
            waiting: 0,
            aborted: None,
        };
        let bells = devices.clone().map(|_| Bell::default()).collect();
        Self { devices, state: Mutex::new(state), bells }
    }

    fn lock(&self) -> Guard<'_> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// The position in `peers` and the local number of each that is here.
    fn local<'a>(&'a self, peers: &'a [usize]) -> impl Iterator<Item = (usize, usize)> + 'a {
        let here = peers.iter().enumerate().filter(|(_, peer)| self.devices.contains(peer));
        here.map(|(position, peer)| (position, peer - self.devices.start))
    }

    fn slot(&self, sender: usize, receiver: usize) -> usize {
        receiver * self.devices.len() + sender
    }

    fn wake(&self, state: &mut State, device: usize) {
        let bell = &self.bells[device];
        if bell.is_waiting.load(Ordering::Relaxed) {
            bell.is_waiting.store(false, Ordering::Relaxed);
            state.waiting -= 1;
            state.running += 1;
            if state.devices[device].is_parked {
                bell.parked.notify_one();
            }
        }
    }

    fn fail(&self, state: &mut State, cause: Aborted) {
        state.aborted.get_or_insert(cause);
        (0..self.bells.len()).for_each(|device| self.wake(state, device));
    }

    fn stop_running(&self, state: &mut State) {
        state.running -= 1;
        if state.running == 0 && state.waiting > 0 {
            let waiter = self.bells.iter().position(|bell| bell.is_waiting.load(Ordering::Relaxed));
            self.fail(state, Aborted::deserted(self.devices.start + waiter.unwrap_or(0)));
        }
    }

    /// Returns when something has changed for `device`.
    fn wait<'a>(&'a self, mut state: Guard<'a>, device: usize) -> Guard<'a> {
        let bell = &self.bells[device];
        let is_waiting = || bell.is_waiting.load(Ordering::Relaxed);
        bell.is_waiting.store(true, Ordering::Relaxed);
        state.waiting += 1;
        self.stop_running(&mut state);
        drop(state);
        // Yielding lets the awaited device run when there are more devices than cores.
        let start = Instant::now();
        while is_waiting() && start.elapsed() < SPIN {
            thread::yield_now();
        }
        let mut state = self.lock();
        state.devices[device].is_parked = true;
        while is_waiting() {
            state = bell.parked.wait(state).unwrap_or_else(PoisonError::into_inner);
        }
        state.devices[device].is_parked = false;
        state
    }

    /// Copies the message of each source, unless the execution is aborted first.
    unsafe fn receive<'a>(
        &'a self,
        mut state: Guard<'a>,
        device: usize,
        exchange: &Exchange<'_>,
    ) -> Guard<'a> {
        for (position, sender) in self.local(exchange.sources) {
            let slot = self.slot(sender, device);
            while state.aborted.is_none() && state.offers[slot].is_none() {
                state = self.wait(state, device);
            }
            let (None, Some(offer)) = (&state.aborted, state.offers[slot]) else { break };
            if (offer.operation, offer.bytes) != (exchange.operation, exchange.bytes) {
                let first = self.devices.start;
                self.fail(&mut state, Aborted::mismatch(first + sender, first + device));
                break;
            }
            state.offers[slot] = None;
            drop(state);
            // SAFETY: the sender waits while its message is lent, the sizes agree, and the caller
            // vouches for the place.
            unsafe {
                (exchange.incoming)(position).copy_from_nonoverlapping(offer.start, offer.bytes)
            };
            state = self.lock();
            state.devices[sender].lent -= 1;
            if state.devices[sender].lent == 0 {
                self.wake(&mut state, sender);
            }
        }
        state
    }
}

impl Transport for SharedMemory {
    fn local_devices(&self) -> Range<usize> {
        self.devices.clone()
    }

    unsafe fn exchange(&self, device: usize, exchange: &Exchange<'_>) -> Result<(), Aborted> {
        let device = device - self.devices.start;
        let &Exchange { operation, bytes, .. } = exchange;
        let mut state = self.lock();
        for (position, receiver) in self.local(exchange.targets) {
            let start = (exchange.outgoing)(position);
            state.offers[self.slot(device, receiver)] = Some(Offer { operation, bytes, start });
            state.devices[device].lent += 1;
            self.wake(&mut state, receiver);
        }
        // SAFETY: the contract is that of this function.
        state = unsafe { self.receive(state, device, exchange) };
        loop {
            if state.aborted.is_some() {
                // Offers are withdrawn, but a copy that has begun must be allowed to end.
                for (_, receiver) in self.local(exchange.targets) {
                    let offer = state.offers[self.slot(device, receiver)].take();
                    state.devices[device].lent -= usize::from(offer.is_some());
                }
            }
            if state.devices[device].lent == 0 {
                return state.aborted.clone().map_or(Ok(()), Err);
            }
            state = self.wait(state, device);
        }
    }

    fn leave(&self, _: usize) {
        self.stop_running(&mut self.lock());
    }

    fn abort(&self, cause: Aborted) {
        self.fail(&mut self.lock(), cause);
    }

    fn poll(&self) -> Progress {
        let state = self.lock();
        Progress { aborted: state.aborted.clone(), is_finished: state.running + state.waiting == 0 }
    }
}
