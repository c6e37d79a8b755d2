//! The pool and the transport between threads, built from their own sources on `loom`'s model of memory.
//!
//! x86 hides a missing barrier, and so does QEMU on it. `loom` fails on a data race, a lost wake-up or a
//! deadlock in any order of events that it tries.

#![cfg(test)]
#![allow(dead_code, reason = "the models use only part of each module")]

#[path = "../src/collective/shared_memory.rs"]
mod shared_memory;
#[path = "../src/collective/transport.rs"]
mod transport;

#[path = "../src/threads/pool.rs"]
mod pool;

use std::sync::Arc;

use loom::cell::UnsafeCell;
use loom::thread;
use pool::ThreadPool;
use shared_memory::SharedMemory;
use transport::{Aborted, Exchange, Progress, Transport};

mod sync {
    pub use loom::hint;
    pub use loom::sync::atomic::{AtomicBool, AtomicPtr, AtomicU64, AtomicUsize, fence};
    pub use loom::sync::{Condvar, Mutex, MutexGuard};

    pub const SPINS_PER_YIELD: u32 = 1;

    /// Every wait has always lasted too long, so a thread goes on to sleep.
    pub struct Instant;

    impl Instant {
        pub fn now() -> Self {
            Self
        }

        pub fn elapsed(&self) -> std::time::Duration {
            std::time::Duration::MAX
        }
    }

    pub mod thread {
        pub use loom::thread::*;

        pub fn sleep(_: std::time::Duration) {
            yield_now();
        }
    }
}

mod fork {
    pub fn generation() -> usize {
        0
    }

    pub fn watch() {}
}

#[derive(Debug, PartialEq)]
struct Interrupted;

/// Memory that only the code under test keeps threads from racing for.
#[derive(Default)]
struct Plain(UnsafeCell<usize>);

// SAFETY: `loom` fails the test before an access that races.
unsafe impl Sync for Plain {}

impl Plain {
    fn get(&self) -> usize {
        // SAFETY: as above.
        self.0.with(|value| unsafe { *value })
    }

    fn set(&self, new: usize) {
        // SAFETY: as above.
        self.0.with_mut(|value| unsafe { *value = new });
    }
}

fn model(preemptions: usize, body: impl Fn() + Send + Sync + 'static) {
    let mut builder = loom::model::Builder::new();
    builder.preemption_bound = Some(preemptions);
    builder.check(body);
}

/// Each chunk sees what the caller wrote before the job, runs once, and is seen after it.
fn run_jobs(pool: &ThreadPool, chunks: usize, jobs: usize) {
    let cells = Vec::from_iter((0..chunks).map(|_| Plain::default()));
    for job in 0..jobs {
        cells.iter().for_each(|cell| cell.set(10 * job));
        let increment = |chunk: usize| {
            cells[chunk].set(cells[chunk].get() + 1);
            Ok(())
        };
        assert_eq!(pool.try_run(chunks, &increment), Some(Ok(())));
        assert!(cells.iter().all(|cell| cell.get() == 10 * job + 1));
    }
}

#[test]
fn jobs_hand_memory_to_a_worker_and_back() {
    for stays_awake in [true, false] {
        model(2, move || run_jobs(&ThreadPool::with_habit(2, stays_awake), 3, 2));
    }
}

/// Neither chunk ends before the other has begun, so the job needs the worker to wake.
#[test]
fn no_wake_up_is_lost() {
    use std::sync::atomic::Ordering::Relaxed;
    model(2, || {
        let (pool, begun) = (ThreadPool::with_habit(2, false), sync::AtomicUsize::new(0));
        let meet = |_| {
            begun.fetch_add(1, Relaxed);
            while begun.load(Relaxed) < 2 {
                thread::yield_now();
            }
            Ok(())
        };
        assert_eq!(pool.try_run_together(2, &meet), Some(Ok(())));
    });
}

/// Each device sends its number to the others. The accesses to `messages` stand for the transport's copies.
fn gather(
    transport: &SharedMemory,
    device: usize,
    messages: &[Plain],
) -> Result<Vec<usize>, Aborted> {
    let everyone = Vec::from_iter(0..messages.len());
    let mut received = vec![usize::MAX; messages.len()];
    let places = received.as_mut_ptr();
    let exchange = Exchange {
        operation: 0,
        bytes: size_of::<usize>(),
        targets: &everyone,
        sources: &everyone,
        outgoing: &|_| (&raw const device).cast(),
        incoming: &|sender| {
            assert_eq!(messages[sender].get(), 1);
            places.wrapping_add(sender).cast()
        },
    };
    messages[device].set(1);
    // SAFETY: there is a place for each source.
    let outcome = unsafe { transport.exchange(device, &exchange) };
    messages[device].set(0);
    outcome.map(|()| received)
}

/// Runs `body` on two devices, each of which then leaves.
fn on_two_devices(body: fn(&SharedMemory, usize, &[Plain])) {
    model(3, move || {
        let shared = Arc::new((SharedMemory::new(0..2), [Plain::default(), Plain::default()]));
        let run = |device| {
            let shared = Arc::clone(&shared);
            move || {
                body(&shared.0, device, &shared.1);
                shared.0.leave(device);
            }
        };
        let other = thread::spawn(run(1));
        run(0)();
        other.join().unwrap();
        assert!(shared.0.poll().is_finished);
    });
}

#[test]
fn a_message_is_read_only_while_it_is_lent() {
    on_two_devices(|transport, device, messages| {
        for _ in 0..2 {
            assert_eq!(gather(transport, device, messages), Ok(vec![0, 1]));
        }
    });
}

#[test]
fn an_abort_or_a_departure_ends_the_wait_of_a_peer() {
    on_two_devices(|transport, device, messages| match device {
        0 => assert_eq!(gather(transport, 0, messages), Err(Aborted("stop".into()))),
        _ => transport.abort(Aborted("stop".into())),
    });
    on_two_devices(|transport, device, messages| {
        assert!(device == 1 || gather(transport, 0, messages).is_err());
    });
}
