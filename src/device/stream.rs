//! Ordered queues of work on a device.

use std::fmt;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError, mpsc};
use std::thread::{self, ThreadId};

use hlojit_runtime::Cancellation;

use super::Device;
use super::feeds::CANCELLATION_POLL;
use crate::error::{Error, Result};

type Task = Box<dyn FnOnce() -> Result<()> + Send>;

/// A queue whose work runs in order, on a thread that starts with the first task.
///
/// Clones are the same stream. Work that is queued when the last is dropped still runs.
#[derive(Clone)]
pub struct Stream(Arc<Queue>);

struct Queue {
    device: Device,
    worker: Mutex<Option<Worker>>,
    enqueued: AtomicU64,
    progress: Arc<Progress>,
}

struct Worker {
    tasks: mpsc::Sender<Task>,
    thread: ThreadId,
}

#[derive(Debug, Default)]
struct Progress {
    finished: AtomicU64,
    /// The first failure that nobody has been told of. `finished` changes only under this lock.
    failure: Mutex<Option<Error>>,
    changed: Condvar,
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

impl Stream {
    /// An empty stream on `device`.
    pub fn new(device: &Device) -> Self {
        Self(Arc::new(Queue {
            device: device.clone(),
            worker: Mutex::new(None),
            enqueued: AtomicU64::new(0),
            progress: Arc::default(),
        }))
    }

    /// The device that the work runs on.
    pub fn device(&self) -> &Device {
        &self.0.device
    }

    /// Runs `task` after all earlier work. [`Self::block_host_until_done`] reports its failure.
    pub fn enqueue(&self, task: impl FnOnce() -> Result<()> + Send + 'static) -> Result<()> {
        self.submit(Box::new(task)).map(drop)
    }

    /// Queues a task, and gives the event of its end.
    pub(crate) fn submit(&self, task: Task) -> Result<Event> {
        let mut worker = lock(&self.0.worker);
        let worker = match &mut *worker {
            Some(worker) => worker,
            none => none.insert(Worker::start(self.0.progress.clone())?),
        };
        self.0.enqueued.fetch_add(1, Ordering::Release);
        worker.tasks.send(task).map_err(|_| Error::internal("a stream's thread ended"))?;
        Ok(self.record_event())
    }

    /// An event that happens when all the work that is queued now has finished.
    pub fn record_event(&self) -> Event {
        Event { progress: self.0.progress.clone(), tasks: self.0.enqueued.load(Ordering::Acquire) }
    }

    /// Holds back later work until `event`, which may be another stream's, has happened.
    pub fn wait_for(&self, event: &Event) -> Result<()> {
        let event = event.clone();
        self.enqueue(move || {
            event.wait();
            Ok(())
        })
    }

    /// Waits for the queued work, and reports the first task that failed since the last such call.
    pub fn block_host_until_done(&self) -> Result<()> {
        self.wait_for_queued_work(None);
        lock(&self.0.progress.failure).take().map_or(Ok(()), Err)
    }

    /// Returns early once `cancellation` is set.
    #[inline]
    pub(crate) fn wait_for_queued_work(&self, cancellation: Option<&Cancellation>) {
        let queued = self.0.enqueued.load(Ordering::Acquire);
        // A task that waits for its own stream is already after all earlier work.
        if self.0.progress.finished.load(Ordering::Acquire) >= queued || self.is_current() {
            return;
        }
        let event = self.record_event();
        let Some(cancellation) = cancellation else { return event.wait() };
        while !event.is_done() && !cancellation.is_cancelled() {
            let Progress { failure, changed, .. } = &*event.progress;
            drop(
                changed.wait_timeout_while(lock(failure), CANCELLATION_POLL, |_| !event.is_done()),
            );
        }
    }

    /// Whether the caller is one of the stream's own tasks.
    pub(crate) fn is_current(&self) -> bool {
        lock(&self.0.worker).as_ref().is_some_and(|worker| worker.thread == thread::current().id())
    }
}

impl fmt::Debug for Stream {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Stream").field("device", &self.device().ordinal()).finish()
    }
}

impl Worker {
    fn start(progress: Arc<Progress>) -> Result<Self> {
        let (tasks, queue) = mpsc::channel::<Task>();
        let work = move || {
            for task in queue {
                let outcome = catch_unwind(AssertUnwindSafe(task))
                    .unwrap_or_else(|_| Err(Error::internal("a stream's task panicked")));
                let mut failure = lock(&progress.failure);
                *failure = failure.take().or(outcome.err());
                progress.finished.fetch_add(1, Ordering::Release);
                progress.changed.notify_all();
            }
        };
        match thread::Builder::new().name("hlojit-stream".into()).spawn(work) {
            Ok(handle) => Ok(Self { tasks, thread: handle.thread().id() }),
            Err(error) => Err(Error::resource_exhausted(format!("cannot start a stream: {error}"))),
        }
    }
}

/// A point in a stream's work.
#[derive(Clone, Debug)]
pub struct Event {
    progress: Arc<Progress>,
    tasks: u64,
}

impl Event {
    /// Whether the work before the event has finished.
    pub fn is_done(&self) -> bool {
        self.progress.finished.load(Ordering::Acquire) >= self.tasks
    }

    /// Blocks until the work before the event has finished.
    pub fn wait(&self) {
        let guard = lock(&self.progress.failure);
        drop(self.progress.changed.wait_while(guard, |_| !self.is_done()));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn work_runs_in_order_and_waits_for_events() {
        let device = Device::new(0);
        let (first, second) = (Stream::new(&device), Stream::new(&device));
        let (open_gate, gate) = mpsc::channel::<()>();
        let (log, entries) = mpsc::channel();
        let note = |entry: u8| {
            let log = log.clone();
            move || log.send(entry).map_err(|_| Error::internal("no log"))
        };
        first.enqueue(move || gate.recv().map_err(|_| Error::internal("no gate"))).unwrap();
        first.enqueue(note(1)).unwrap();
        first.enqueue(note(2)).unwrap();
        let event = first.record_event();
        second.wait_for(&event).unwrap();
        second.enqueue(note(3)).unwrap();
        assert!(!event.is_done());
        open_gate.send(()).unwrap();
        second.block_host_until_done().unwrap();
        assert!(event.is_done());
        assert_eq!(entries.try_iter().collect::<Vec<_>>(), [1, 2, 3]);
    }

    #[test]
    fn the_first_failure_is_reported_once_and_the_stream_goes_on() {
        let stream = Stream::new(&Device::new(0));
        stream.enqueue(|| Err(Error::not_found("first"))).unwrap();
        stream.enqueue(|| panic!("second")).unwrap();
        assert_eq!(stream.block_host_until_done().unwrap_err().message(), "first");
        let same = stream.clone();
        stream.enqueue(move || same.block_host_until_done()).unwrap();
        stream.block_host_until_done().unwrap();
    }
}
