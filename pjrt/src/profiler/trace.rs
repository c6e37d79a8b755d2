//! Runs and their kernels as an `XSpace`, the message that XLA's profilers exchange.

use std::collections::{BTreeMap, HashMap};
use std::ops::Range;
use std::thread::{self, ThreadId};
use std::time::{Duration, SystemTime};

use hlojit::{HloExecutionProfile, KernelProfile};
use prost::Message;

/// A trace stops growing here, as JAX's viewer does.
const MAX_EVENTS: usize = 1_000_000;
/// An event names this many instructions or lines.
const MAX_NAMES: usize = 16;

/// The details of an event, under the names that XLA's tools know. An id is a position plus one.
const STATISTICS: [&str; 6] = ["hlo_module", "hlo_op", "long_name", "tf_op", "source", "kind"];

/// What the events of one kernel share: a name, and the first few of [`STATISTICS`].
#[derive(PartialEq, Eq, Hash)]
struct Label {
    name: String,
    details: Vec<String>,
}

#[derive(Default)]
pub struct Trace {
    label_ids: HashMap<Label, i64>,
    /// One for each thread that called a program.
    lines: Vec<(ThreadId, Line)>,
    event_count: usize,
}

impl Trace {
    pub fn add_run(&mut self, module: &str, start: SystemTime, profile: &HloExecutionProfile) {
        let start = start.duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default();
        let whole = Label { name: module.into(), details: vec![module.into()] };
        self.add_events(whole, start, &[Duration::ZERO..profile.run_time()]);
        for (kernels, intervals) in profile.timeline() {
            self.add_events(label(module, &kernels), start, &intervals);
        }
    }

    /// The intervals are since `start`, which is since the epoch.
    fn add_events(&mut self, label: Label, start: Duration, intervals: &[Range<Duration>]) {
        if self.event_count >= MAX_EVENTS {
            return;
        }
        self.event_count += intervals.len();
        let next_id = self.label_ids.len() as i64 + 1;
        let label = *self.label_ids.entry(label).or_insert(next_id);
        let line = self.line_of_this_thread(start);
        let start_ns = start.as_nanos() as i64 - line.timestamp_ns;
        for interval in intervals {
            line.events.push(Event {
                label,
                offset_ps: (start_ns + interval.start.as_nanos() as i64).saturating_mul(1000),
                duration_ps: (interval.end - interval.start).as_nanos() as i64 * 1000,
            });
        }
    }

    fn line_of_this_thread(&mut self, now: Duration) -> &mut Line {
        let thread = thread::current().id();
        let position = self.lines.iter().position(|(known, _)| *known == thread);
        let position = position.unwrap_or(self.lines.len());
        if position == self.lines.len() {
            let (id, timestamp_ns) = (position as i64 + 1, now.as_nanos() as i64);
            let name = format!("hlojit/{id}");
            self.lines.push((thread, Line { id, name, timestamp_ns, events: Vec::new() }));
        }
        &mut self.lines[position].1
    }

    /// Empty if nothing ran, so that other back ends' traces stay as they are.
    pub fn serialize(&self) -> Vec<u8> {
        if self.lines.is_empty() {
            return Vec::new();
        }
        let mut plane = Plane { name: "/host:CPU".into(), ..Plane::default() };
        plane.lines = self.lines.iter().map(|(_, line)| line.clone()).collect();
        for (id, name) in (1..).zip(STATISTICS) {
            plane.statistics.insert(id, Named { id, name: name.into(), details: Vec::new() });
        }
        for (label, &id) in &self.label_ids {
            let details = (1..).zip(&label.details).filter(|(_, text)| !text.is_empty());
            let details = details.map(|(id, text)| Statistic { id, text: text.clone() }).collect();
            plane.labels.insert(id, Named { id, name: label.name.clone(), details });
        }
        Space { planes: vec![plane] }.encode_to_vec()
    }
}

/// Of kernels that were timed together, the slowest first.
fn label(module: &str, kernels: &[KernelProfile<'_>]) -> Label {
    let instructions = distinct(kernels.iter().flat_map(KernelProfile::instructions));
    let lines = distinct(kernels.iter().flat_map(KernelProfile::source_lines));
    let lines = Vec::from_iter(lines.iter().map(|(file, line)| format!("{file}:{line}")));
    let kind = kernels[0].kind();
    let name = instructions.first().copied().unwrap_or(kind);
    let scope = kernels[0].operation_names().first().copied().unwrap_or_default();
    let details = [module, name, &instructions.join(", "), scope, &lines.join(", "), kind];
    Label { name: name.into(), details: details.map(String::from).into() }
}

fn distinct<T: PartialEq>(items: impl Iterator<Item = T>) -> Vec<T> {
    let mut kept = Vec::new();
    for item in items {
        if kept.len() < MAX_NAMES && !kept.contains(&item) {
            kept.push(item);
        }
    }
    kept
}

#[derive(Message)]
struct Space {
    #[prost(message, repeated, tag = "1")]
    planes: Vec<Plane>,
}

#[derive(Message)]
struct Plane {
    #[prost(string, tag = "2")]
    name: String,
    #[prost(message, repeated, tag = "3")]
    lines: Vec<Line>,
    #[prost(btree_map = "int64, message", tag = "4")]
    labels: BTreeMap<i64, Named>,
    #[prost(btree_map = "int64, message", tag = "5")]
    statistics: BTreeMap<i64, Named>,
}

#[derive(Clone, Message)]
struct Line {
    #[prost(int64, tag = "1")]
    id: i64,
    #[prost(string, tag = "2")]
    name: String,
    #[prost(int64, tag = "3")]
    timestamp_ns: i64,
    #[prost(message, repeated, tag = "4")]
    events: Vec<Event>,
}

#[derive(Clone, Message)]
struct Event {
    #[prost(int64, tag = "1")]
    label: i64,
    #[prost(int64, required, tag = "2")]
    offset_ps: i64,
    #[prost(int64, tag = "3")]
    duration_ps: i64,
}

/// `XEventMetadata`, or without details `XStatMetadata`.
#[derive(PartialEq, Message)]
struct Named {
    #[prost(int64, tag = "1")]
    id: i64,
    #[prost(string, tag = "2")]
    name: String,
    #[prost(message, repeated, tag = "5")]
    details: Vec<Statistic>,
}

#[derive(PartialEq, Message)]
struct Statistic {
    #[prost(int64, tag = "1")]
    id: i64,
    #[prost(string, tag = "5")]
    text: String,
}
