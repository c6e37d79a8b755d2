//! The transport between processes. Devices of one rank still share memory.
//!
//! A message is a header and then its bytes in pieces, sent synchronously and without a copy, under
//! a tag for its pair of devices. A send cannot be taken back, so after an abort every rank receives
//! and discards until all devices have left. Each rank then knows every rank's verdict, and nothing
//! is in flight.

use std::ops::Range;
use std::slice;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::thread::yield_now;

use mpi::datatype::DynBufferMut;
use mpi::environment::Universe;
use mpi::point_to_point::Message;
use mpi::request::Request;
use mpi::topology::SimpleCommunicator;
use mpi::traits::*;
use mpi::{Tag, Threading};

use super::{Aborted, Exchange, Progress, SharedMemory, Transport};

/// The most bytes in one MPI message, whose count has 31 bits.
const PIECE: usize = 1 << 24;
/// MPI promises tags only up to 32767, and each pair of devices takes one.
const MAX_DEVICES_PER_RANK: usize = 128;
const PAIR_TAGS: Tag = (MAX_DEVICES_PER_RANK * MAX_DEVICES_PER_RANK) as Tag;
/// Carries the number of a device that has left.
const LEFT: Tag = PAIR_TAGS;
/// Carries a rank's cause of failure, or nothing. Each rank sends it once.
const VERDICT: Tag = PAIR_TAGS + 1;
const GATHER: Tag = PAIR_TAGS + 2;
/// Causes are cut to this many bytes, which MPI sends without waiting for the receiver.
const MAX_CAUSE: usize = 1000;

fn world() -> SimpleCommunicator {
    SimpleCommunicator::world()
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// This process's place in an MPI job.
pub struct MpiWorld {
    /// Never dropped but by [`Self::finalize`]: that waits for the other ranks, which after a
    /// failure here may themselves be waiting for this one.
    universe: std::mem::ManuallyDrop<Universe>,
    rank: usize,
    size: usize,
    /// Whether an execution is using the tags.
    is_busy: AtomicBool,
}

impl MpiWorld {
    /// Starts MPI, which a process can do once.
    pub fn initialize() -> Result<Self, &'static str> {
        let (universe, threading) = mpi::initialize_with_threading(Threading::Multiple)
            .ok_or("MPI has already been initialized")?;
        if threading != Threading::Multiple {
            return Err("the MPI library lacks MPI_THREAD_MULTIPLE");
        }
        let (rank, size) = (world().rank() as usize, world().size() as usize);
        Ok(Self {
            universe: std::mem::ManuallyDrop::new(universe),
            rank,
            size,
            is_busy: false.into(),
        })
    }

    pub fn rank(&self) -> usize {
        self.rank
    }

    pub fn size(&self) -> usize {
        self.size
    }

    /// This rank's share of `count` devices.
    pub fn local_devices(&self, count: usize) -> Result<Range<usize>, String> {
        let (share, size) = (count / self.size, self.size);
        if !count.is_multiple_of(size) || !(1..=MAX_DEVICES_PER_RANK).contains(&share) {
            return Err(format!(
                "{size} ranks cannot share {count} devices: each must get the same number, from 1 \
                 to {MAX_DEVICES_PER_RANK}"
            ));
        }
        Ok(self.rank * share..(self.rank + 1) * share)
    }

    /// Begins an execution on `count` devices, which every rank must do, and poll until it ends.
    pub fn connect(self: Arc<Self>, count: usize) -> Result<impl Transport, String> {
        let devices = self.local_devices(count)?;
        if self.is_busy.swap(true, Ordering::Acquire) {
            return Err("another execution is using MPI".into());
        }
        let control = Control { has_left: vec![false; count], verdicts: 0, has_spoken: false };
        Ok(Mpi {
            world: self,
            local: SharedMemory::new(devices.clone()),
            devices,
            control: Mutex::new(control),
        })
    }

    /// Gives rank 0 the `bytes` of every rank, one after another, and the other ranks nothing.
    pub fn gather(&self, bytes: &[u8]) -> Vec<u8> {
        let world = world();
        if self.rank > 0 {
            for piece in bytes.chunks(PIECE).chain([&[][..]]) {
                world.process_at_rank(0).send_with_tag(piece, GATHER);
            }
            return Vec::new();
        }
        let mut all = bytes.to_vec();
        for rank in 1..self.size as i32 {
            let next = || world.process_at_rank(rank).receive_vec_with_tag::<u8>(GATHER).0;
            all.extend(
                std::iter::repeat_with(next).take_while(|piece| !piece.is_empty()).flatten(),
            );
        }
        all
    }

    /// Ends MPI once every rank has got here.
    pub fn finalize(self) {
        drop(std::mem::ManuallyDrop::into_inner(self.universe));
    }
}

struct Mpi {
    world: Arc<MpiWorld>,
    /// Also holds the cause of an abort.
    local: SharedMemory,
    devices: Range<usize>,
    control: Mutex<Control>,
}

struct Control {
    has_left: Vec<bool>,
    /// How many other ranks have given their verdict.
    verdicts: usize,
    /// Whether this rank has given its own.
    has_spoken: bool,
}

impl Mpi {
    fn rank_of(&self, device: usize) -> i32 {
        (device / self.devices.len()) as i32
    }

    fn tag(&self, sender: usize, receiver: usize) -> Tag {
        let share = self.devices.len();
        (receiver % share * share + sender % share) as Tag
    }

    /// The position in `peers` and the number of each that is in another process.
    fn remote<'a>(&'a self, peers: &'a [usize]) -> impl Iterator<Item = (usize, usize)> + 'a {
        peers.iter().copied().enumerate().filter(|(_, peer)| !self.devices.contains(peer))
    }

    fn tell_other_ranks<T: Buffer + ?Sized>(&self, tag: Tag, message: &T) {
        for rank in (0..self.world.size).filter(|&rank| rank != self.world.rank) {
            world().process_at_rank(rank as i32).send_with_tag(message, tag);
        }
    }

    /// Tells the other ranks, once, of a failure or that every device has left.
    fn give_verdict(&self, control: &mut Control) {
        let cause = self.local.poll().aborted;
        if !control.has_spoken && (cause.is_some() || !control.has_left.contains(&false)) {
            control.has_spoken = true;
            let text = cause.map_or_else(String::new, |cause| format!("!{cause}"));
            self.tell_other_ranks(VERDICT, &text.as_bytes()[..text.floor_char_boundary(MAX_CAUSE)]);
        }
    }

    /// Waits for the next piece from `sender`, and gives its size.
    fn next_message(&self, sender: usize, device: usize) -> Result<(Message, usize), Aborted> {
        let world = world();
        let source = world.process_at_rank(self.rank_of(sender));
        loop {
            if let Some((message, status)) =
                source.immediate_matched_probe_with_tag(self.tag(sender, device))
            {
                return Ok((message, status.count(u8::equivalent_datatype()) as usize));
            }
            // Its sends were synchronous, so all that it sent has been received.
            if lock(&self.control).has_left[sender] {
                self.local.abort(Aborted::deserted(device));
            }
            self.local.poll().aborted.map_or(Ok(()), Err)?;
            yield_now();
        }
    }

    /// # Safety
    /// That of [`Transport::exchange`].
    unsafe fn receive(&self, device: usize, exchange: &Exchange<'_>) -> Result<(), Aborted> {
        for (position, sender) in self.remote(exchange.sources) {
            let mut header = [0u64; 2];
            // Once an abort has begun, pieces are discarded, and the next may not be the expected.
            let receive = |place: *mut u8, bytes: usize| {
                let (message, length) = self.next_message(sender, device)?;
                if length != bytes {
                    message.matched_receive_into(&mut vec![0u8; length]);
                    return Err(Aborted::mismatch(sender, device));
                }
                // SAFETY: the place is valid for `bytes`.
                let mut place = unsafe {
                    DynBufferMut::from_raw(place, bytes as i32, u8::equivalent_datatype())
                };
                message.matched_receive_into(&mut place);
                Ok(())
            };
            receive(header.as_mut_ptr().cast(), size_of_val(&header))?;
            if header != [exchange.operation, exchange.bytes as u64] {
                return Err(Aborted::mismatch(sender, device));
            }
            for start in (0..exchange.bytes).step_by(PIECE) {
                let place = (exchange.incoming)(position).wrapping_add(start);
                receive(place, PIECE.min(exchange.bytes - start))?;
            }
        }
        Ok(())
    }

    /// Receives what the other ranks have said about devices that left, and their verdicts.
    fn listen(&self, control: &mut Control) {
        let world = world();
        let next = |tag| world.any_process().immediate_matched_probe_with_tag(tag);
        while let Some(probed) = next(LEFT) {
            for device in probed.matched_receive_vec::<u64>().0 {
                if let Some(has_left) = control.has_left.get_mut(device as usize) {
                    *has_left = true;
                }
            }
        }
        while let Some(probed) = next(VERDICT) {
            control.verdicts += 1;
            if let [_, cause @ ..] = &probed.matched_receive_vec::<u8>().0[..] {
                self.local.abort(Aborted(String::from_utf8_lossy(cause).into()));
            }
        }
    }

    /// Takes the messages that no device will, so that their senders can go on and fail.
    fn discard(&self, control: &Control) {
        let (world, is_aborted) = (world(), self.local.poll().aborted.is_some());
        for device in self.devices.clone().filter(|&device| is_aborted || control.has_left[device])
        {
            for position in 0..self.devices.len() {
                let tag = self.tag(position, device);
                while let Some(probed) = world.any_process().immediate_matched_probe_with_tag(tag) {
                    let sender = probed.1.source_rank() as usize * self.devices.len() + position;
                    self.local.abort(Aborted::deserted(sender));
                    probed.matched_receive_vec::<u8>();
                }
            }
        }
    }
}

impl Transport for Mpi {
    fn local_devices(&self) -> Range<usize> {
        self.devices.clone()
    }

    unsafe fn exchange(&self, device: usize, exchange: &Exchange<'_>) -> Result<(), Aborted> {
        let (world, header) = (world(), [exchange.operation, exchange.bytes as u64]);
        mpi::request::scope(|scope| {
            let mut sends = Vec::new();
            for (position, receiver) in self.remote(exchange.targets) {
                let message = match exchange.bytes {
                    0 => &[],
                    // SAFETY: the message is valid, and every send ends before this call does.
                    bytes => unsafe { slice::from_raw_parts((exchange.outgoing)(position), bytes) },
                };
                let (target, tag) =
                    (world.process_at_rank(self.rank_of(receiver)), self.tag(device, receiver));
                for piece in [bytemuck::bytes_of(&header)].into_iter().chain(message.chunks(PIECE))
                {
                    sends.push(target.immediate_synchronous_send_with_tag(scope, piece, tag));
                }
            }
            // SAFETY: the contract is that of this function.
            let received = unsafe {
                self.local.exchange(device, exchange).and_then(|()| self.receive(device, exchange))
            };
            if let Err(cause) = received {
                self.local.abort(cause);
            }
            for mut send in sends {
                while let Err(pending) = Request::test(send) {
                    send = pending;
                    yield_now();
                }
            }
        });
        self.local.poll().aborted.map_or(Ok(()), Err)
    }

    fn leave(&self, device: usize) {
        self.local.leave(device);
        let mut control = lock(&self.control);
        control.has_left[device] = true;
        // A failure is told first, so that it is the cause that other ranks see.
        self.give_verdict(&mut control);
        self.tell_other_ranks(LEFT, &(device as u64));
    }

    fn abort(&self, cause: Aborted) {
        let mut control = lock(&self.control);
        // After its verdict, a rank can no longer make the others fail with it.
        if !control.has_spoken {
            self.local.abort(cause);
            self.give_verdict(&mut control);
        }
    }

    fn poll(&self) -> Progress {
        let mut control = lock(&self.control);
        self.listen(&mut control);
        self.discard(&control);
        self.give_verdict(&mut control);
        let is_finished =
            control.verdicts + 1 == self.world.size && !control.has_left.contains(&false);
        if is_finished {
            // Keeps the next execution's messages from a rank that is still discarding.
            world().barrier();
        }
        Progress { aborted: self.local.poll().aborted, is_finished }
    }
}

impl Drop for Mpi {
    fn drop(&mut self) {
        self.world.is_busy.store(false, Ordering::Release);
    }
}
