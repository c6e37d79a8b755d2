//! A spin-then-park thread pool in which the caller works too.
//!
//! The chunks of a job are dealt out as one contiguous range for each thread, so that a repeated
//! job finds its data in the same caches. A thread takes from the front of its own range, then
//! from the back of the others'. Nobody waits for a worker that has not claimed a chunk.

use std::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};
use std::sync::{Arc, OnceLock};
use std::time::Duration;
use std::{fmt, mem};

use super::{Interrupted, fork};
use crate::sync::thread::{self, JoinHandle};
use crate::sync::{
    AtomicBool, AtomicPtr, AtomicU64, AtomicUsize, Instant, Mutex, SPINS_PER_YIELD, fence, hint,
};

/// How long an idle worker stays awake: longer than the serial gaps within most programs.
const STAY_AWAKE: Duration = Duration::from_micros(500);
const MAX_THREADS: usize = 1024;
/// How often the caller of a pool that does not stay awake looks at a job that is taking long.
const NAP: Duration = Duration::from_micros(50);

type Task<'a> = dyn Fn(usize) -> Result<(), Interrupted> + Sync + 'a;

/// Threads that run one job at a time. They start with the first job that has several chunks.
pub struct ThreadPool {
    shared: Arc<Shared>,
    crew: Mutex<Option<Crew>>,
}

/// The started workers. Whoever holds its lock owns the pool.
struct Crew {
    /// The thread of lane `i + 1`.
    handles: Vec<JoinHandle<()>>,
    fork_generation: usize,
}

struct Shared {
    lanes: Box<[Lane]>,
    stopping: AtomicBool,
    /// Whether idle threads spin for a while, which pays only if each has a processor.
    stays_awake: bool,
}

/// One thread's share of the job, on cache lines of its own.
#[derive(Default)]
#[repr(align(128))]
struct Lane {
    /// The unclaimed chunks: the start in the low half, the end in the high half.
    range: AtomicU64,
    /// The [`Job`], valid for a thread that has claimed a chunk and not yet reported it finished.
    job: AtomicPtr<()>,
    parked: AtomicBool,
}

#[repr(align(64))]
struct Job<'a> {
    task: &'a Task<'a>,
    lanes: usize,
    unfinished: AtomicUsize,
    failure: OnceLock<Interrupted>,
}

impl ThreadPool {
    /// A pool in which `threads` threads work, the caller included, so that 1 starts none.
    pub fn new(threads: usize) -> Self {
        Self::with_habit(threads.min(MAX_THREADS), true)
    }

    pub(super) fn with_habit(threads: usize, stays_awake: bool) -> Self {
        let lanes = (0..threads.max(1)).map(|_| Lane::default()).collect();
        let shared = Arc::new(Shared { lanes, stopping: AtomicBool::new(false), stays_awake });
        Self { shared, crew: Mutex::new(None) }
    }

    pub(super) fn stays_awake(&self) -> bool {
        self.shared.stays_awake
    }

    /// False in a child that was forked after the workers started.
    pub(super) fn is_in_this_process(&self) -> bool {
        let is_ours = |crew: &Crew| crew.fork_generation == fork::generation();
        self.crew.try_lock().is_ok_and(|crew| crew.as_ref().is_none_or(is_ours))
    }

    /// The number of threads that work, the caller included.
    pub fn threads(&self) -> usize {
        self.shared.lanes.len()
    }

    /// Runs every chunk, or returns `None` if the caller must run them alone. `task` never unwinds.
    pub(super) fn try_run(&self, chunks: usize, task: &Task) -> Option<Result<(), Interrupted>> {
        self.run_on_at_least(1, chunks, task)
    }

    /// Runs every chunk at the same time, or returns `None` if there is not a thread for each. A thread
    /// takes another's chunk only once it has finished its own, so chunks may wait for one another.
    pub(super) fn try_run_together(
        &self,
        chunks: usize,
        task: &Task,
    ) -> Option<Result<(), Interrupted>> {
        // After a failure a job skips its other chunks, which the rest may be waiting for.
        let failure = OnceLock::new();
        let run_chunk = |chunk| {
            if let Err(error) = task(chunk) {
                failure.get_or_init(|| error);
            }
            Ok(())
        };
        let outcome = self.run_on_at_least(chunks, chunks, &run_chunk)?;
        Some(failure.into_inner().map_or(outcome, Err))
    }

    fn run_on_at_least(
        &self,
        threads: usize,
        chunks: usize,
        task: &Task,
    ) -> Option<Result<(), Interrupted>> {
        if chunks < 2 || self.threads() < threads.max(2) || u32::try_from(chunks).is_err() {
            return None;
        }
        let mut crew = self.crew.try_lock().ok()?;
        let crew = crew.get_or_insert_with(|| Crew::start(&self.shared));
        if crew.fork_generation != fork::generation() || crew.handles.len() + 1 < threads {
            return None;
        }

        let lanes = &self.shared.lanes[..chunks.min(crew.handles.len() + 1)];
        let unfinished = AtomicUsize::new(chunks);
        let job = Job { task, lanes: lanes.len(), unfinished, failure: OnceLock::new() };
        let boundary = |lane: usize| (lane as u64 * chunks as u64).div_ceil(lanes.len() as u64);
        for (index, lane) in lanes.iter().enumerate() {
            lane.job.store((&raw const job).cast_mut().cast(), Relaxed);
            lane.range.store(boundary(index) | boundary(index + 1) << 32, Release);
        }
        // Pairs with the fence in `await_work`: it sees the range, or we see that it has parked.
        fence(SeqCst);
        for (lane, handle) in lanes[1..].iter().zip(&crew.handles) {
            if lane.parked.load(Relaxed) {
                handle.thread().unpark();
            }
        }

        let finished = job.drain(lanes, 0);
        let is_done = || job.unfinished.load(Acquire) == finished;
        if self.stays_awake() {
            while !spin_until(is_done) {
                thread::yield_now();
            }
        } else {
            let start = Instant::now();
            while !is_done() {
                if start.elapsed() < STAY_AWAKE { thread::yield_now() } else { thread::sleep(NAP) }
            }
        }
        Some(job.failure.into_inner().map_or(Ok(()), Err))
    }
}

impl Drop for ThreadPool {
    fn drop(&mut self) {
        let Some(crew) = self.crew.get_mut().ok().and_then(Option::take) else { return };
        if crew.fork_generation != fork::generation() {
            // These threads exist only in the parent.
            return mem::forget(crew);
        }
        self.shared.stopping.store(true, SeqCst);
        crew.handles.iter().for_each(|handle| handle.thread().unpark());
        crew.handles.into_iter().for_each(|handle| drop(handle.join()));
    }
}

impl fmt::Debug for ThreadPool {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_struct("ThreadPool").field("threads", &self.threads()).finish()
    }
}

impl Crew {
    /// Starts as many of the workers as the system allows.
    fn start(shared: &Arc<Shared>) -> Self {
        fork::watch();
        let spawn = |index: usize| {
            let shared = Arc::clone(shared);
            let builder = thread::Builder::new().name(format!("hlojit-{index}"));
            builder.spawn(move || shared.serve(index)).ok()
        };
        let handles = (1..shared.lanes.len()).map_while(spawn).collect();
        Self { handles, fork_generation: fork::generation() }
    }
}

impl Shared {
    /// The life of the worker of lane `index`.
    fn serve(&self, index: usize) {
        let lane = &self.lanes[index];
        while self.await_work(lane) {
            let Some(first) = lane.claim_front() else { continue };
            let job = lane.job.load(Relaxed).cast::<Job>();
            // SAFETY: the claim acquired the pointer, and the caller keeps the job alive until the
            // subtraction below reports the claimed chunk finished.
            let (finished, unfinished) = unsafe {
                (*job).run(first);
                (1 + (*job).drain(&self.lanes[..(*job).lanes], index), &(*job).unfinished)
            };
            unfinished.fetch_sub(finished, Release);
        }
    }

    /// Returns true when `lane` has work, and false when the pool is dropped.
    fn await_work(&self, lane: &Lane) -> bool {
        let mut idle_since = None;
        // A range that others emptied before we saw it still shows that the pool is in use.
        let seen = lane.range.load(Relaxed);
        let is_wanted = || lane.has_work() || lane.range.load(Relaxed) != seen;
        while !(is_wanted() || self.stays_awake && spin_until(is_wanted)) {
            if self.stopping.load(Relaxed) {
                return false;
            }
            if self.stays_awake
                && idle_since.get_or_insert_with(Instant::now).elapsed() < STAY_AWAKE
            {
                thread::yield_now();
                continue;
            }
            lane.parked.store(true, Relaxed);
            fence(SeqCst);
            if !lane.has_work() {
                thread::park();
            }
            lane.parked.store(false, Relaxed);
            idle_since = None;
        }
        true
    }
}

impl Lane {
    fn has_work(&self) -> bool {
        !is_empty(self.range.load(Relaxed))
    }

    fn claim_front(&self) -> Option<usize> {
        let shrink = |range| (!is_empty(range)).then(|| range + 1);
        Some(self.range.fetch_update(Acquire, Relaxed, shrink).ok()? as u32 as usize)
    }

    fn claim_back(&self) -> Option<usize> {
        let shrink = |range| (!is_empty(range)).then(|| range - (1 << 32));
        Some((self.range.fetch_update(Acquire, Relaxed, shrink).ok()? >> 32) as usize - 1)
    }
}

impl Job<'_> {
    fn run(&self, chunk: usize) {
        if self.failure.get().is_none()
            && let Err(failure) = (self.task)(chunk)
        {
            self.failure.get_or_init(|| failure);
        }
    }

    /// Runs the chunks of lane `own`, then what is left of the others, and returns their number.
    fn drain(&self, lanes: &[Lane], own: usize) -> usize {
        let mut finished = 0;
        while let Some(chunk) = lanes[own].claim_front() {
            self.run(chunk);
            finished += 1;
        }
        for lane in lanes[own + 1..].iter().chain(&lanes[..own]) {
            while let Some(chunk) = lane.claim_back() {
                self.run(chunk);
                finished += 1;
            }
        }
        finished
    }
}

fn is_empty(range: u64) -> bool {
    range as u32 == (range >> 32) as u32
}

/// Spins for some microseconds, and says whether `condition` came true.
fn spin_until(condition: impl Fn() -> bool) -> bool {
    (0..SPINS_PER_YIELD).any(|_| {
        let met = condition();
        if !met {
            hint::spin_loop();
        }
        met
    })
}
