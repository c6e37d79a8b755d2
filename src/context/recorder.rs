//! What a program that was compiled for profiling says of its kernels, and measures as it runs.

use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex, PoisonError};
use std::time::{Duration, Instant};

use rustc_hash::FxHashSet;

use crate::hlo::{Instruction, Origin};

/// A trace stops after this many readings of the clock. The totals go on.
const MAX_EVENTS: usize = 1 << 16;

/// The kernels of a program.
///
/// A *span* is code between two readings of the clock. A kernel that is too short for the clock
/// shares its span with its neighbours. A *counter* counts the runs of straight-line code.
#[derive(Debug, Default)]
pub(crate) struct KernelMap {
    pub(crate) kernels: Vec<KernelInfo>,
    pub(crate) spans: usize,
    pub(crate) counters: usize,
}

#[derive(Debug, Default)]
pub(crate) struct KernelInfo {
    pub(crate) kind: &'static str,
    /// The instructions behind it, from the one with the most arithmetic down.
    pub(crate) origins: Vec<Arc<Origin>>,
    /// The innermost `while` that it is in.
    pub(crate) inside: Option<Arc<Origin>>,
    /// For one call.
    pub(crate) flops: f64,
    pub(crate) bytes: f64,
    pub(crate) span: usize,
    pub(crate) counter: usize,
    /// A guess at the cost of a call, by which the kernels of a span share its time.
    pub(crate) weight: f64,
}

impl KernelInfo {
    /// A kernel of these instructions, each with its arithmetic.
    pub(crate) fn new(
        kind: &'static str,
        mut operations: Vec<(&Instruction, f64)>,
        bytes: f64,
    ) -> Self {
        operations.sort_by(|a, b| b.1.total_cmp(&a.1));
        let mut names = FxHashSet::default();
        let distinct = operations.iter().filter(|(operation, _)| {
            // StableHLO's operations have no names of their own, and differ by their locations.
            names.insert(Arc::as_ptr(&operation.origin))
        });
        let origins = distinct.map(|(operation, _)| operation.origin.clone()).collect();
        let flops = operations.iter().fold(0.0, |total, (_, flops)| total + flops);
        Self { kind, origins, flops, bytes, weight: 1.0, ..Self::default() }
    }
}

/// The clock and the counters of one run, which starts in span 0.
pub(crate) struct Recorder {
    start: Instant,
    counts: Box<[AtomicU64]>,
    readings: Mutex<Readings>,
}

/// Times are since the start of the run.
#[derive(Clone, Debug, Default)]
pub(crate) struct Readings {
    pub(crate) span_times: Vec<Duration>,
    pub(crate) counts: Vec<u64>,
    /// The first spans that ran, each with the time at which it ended.
    pub(crate) events: Vec<(usize, Duration)>,
    /// The time of the last reading.
    pub(crate) end: Duration,
    open_span: usize,
}

impl Recorder {
    pub(crate) fn start(map: &KernelMap) -> Self {
        let readings = Readings {
            span_times: vec![Duration::ZERO; map.spans.max(1)],
            events: Vec::with_capacity(map.spans.min(MAX_EVENTS)),
            ..Readings::default()
        };
        let counts = (0..map.counters).map(|_| AtomicU64::new(0)).collect();
        Self { counts, readings: Mutex::new(readings), start: Instant::now() }
    }

    /// Gives the time since the last reading to the open span, and opens `span`.
    pub(crate) fn enter(&self, span: usize) {
        let now = self.start.elapsed();
        let readings = &mut *self.readings.lock().unwrap_or_else(PoisonError::into_inner);
        let closed = std::mem::replace(&mut readings.open_span, span);
        readings.span_times[closed] += now.saturating_sub(readings.end);
        readings.end = now;
        if readings.events.len() < MAX_EVENTS {
            readings.events.push((closed, now));
        }
    }

    /// Generated code adds to these directly.
    pub(crate) fn counters(&self) -> &[AtomicU64] {
        &self.counts
    }

    pub(crate) fn finish(self) -> Readings {
        self.enter(0);
        let counts = self.counts.iter().map(|count| count.load(Ordering::Relaxed)).collect();
        Readings { counts, ..self.readings.into_inner().unwrap_or_else(PoisonError::into_inner) }
    }
}

/// Times the phases of a compilation.
#[derive(Debug)]
pub(crate) struct Stopwatch {
    start: Instant,
    pub(crate) phases: Vec<(&'static str, Duration)>,
}

impl Stopwatch {
    pub(crate) fn start() -> Self {
        Self { start: Instant::now(), phases: Vec::new() }
    }

    /// Ends the phase of this name.
    pub(crate) fn lap(&mut self, phase: &'static str) {
        self.phases.push((phase, self.start.elapsed().saturating_sub(self.total())));
    }

    pub(crate) fn total(&self) -> Duration {
        self.phases.iter().map(|(_, time)| *time).sum()
    }
}
