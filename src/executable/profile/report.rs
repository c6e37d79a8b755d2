//! A profile as a table, as JSON and as a trace.

use std::fmt;
use std::time::Duration;

use serde_json::{Value, json};

use super::{HloExecutionProfile, KernelProfile, distinct};

/// A row of the table, or a slice of the trace, names this many instructions.
const NAMES_SHOWN: usize = 4;
const LINES_SHOWN: usize = 3;

impl HloExecutionProfile {
    /// The whole profile as a JSON object, whose `kernels` are those of [`Self::kernels`].
    pub fn to_json(&self) -> String {
        let phases = self.compile_phases.iter();
        let phase =
            |(name, time): &(_, Duration)| json!({"name": name, "seconds": time.as_secs_f64()});
        let profile = json!({
            "module": self.module,
            "run_seconds": self.run_time().as_secs_f64(),
            "compile_phases": phases.map(phase).collect::<Value>(),
            "kernels": self.kernels().iter().map(KernelProfile::json).collect::<Value>(),
        });
        profile.to_string()
    }

    /// The compilation and the run in the Trace Event Format, which Perfetto opens.
    ///
    /// Kernels that were timed together are one slice. A long run has only its first 65,536 slices.
    pub fn to_trace(&self) -> String {
        let slice = |name: &str, start: Duration, end: Duration, arguments: &Value| {
            let [ts, dur] = [start, end - start].map(|time| time.as_nanos() as f64 / 1e3);
            json!({"name": name, "ph": "X", "pid": 1, "tid": 1, "ts": ts, "dur": dur, "args": arguments})
                .to_string()
        };
        let process =
            json!({"name": "process_name", "ph": "M", "pid": 1, "args": {"name": self.module}});
        let (mut events, none) = (vec![process.to_string()], json!({}));
        let mut compiled = Duration::ZERO;
        for &(phase, time) in &self.compile_phases {
            events.push(slice(phase, compiled, compiled + time, &none));
            compiled += time;
        }
        events.push(slice("run", compiled, compiled + self.run_time(), &none));

        let labels: Vec<_> = self.by_span().into_iter().map(label).collect();
        let mut start = Duration::ZERO;
        for &(span, end) in &self.readings.events {
            if let Some((name, arguments)) = &labels[span] {
                events.push(slice(name, compiled + start, compiled + end, arguments));
            }
            start = end;
        }
        format!("{{\"displayTimeUnit\":\"ns\",\"traceEvents\":[\n{}\n]}}", events.join(",\n"))
    }
}

/// The name and the details of a span's slices.
fn label(mut kernels: Vec<KernelProfile<'_>>) -> Option<(String, Value)> {
    kernels.sort_by(|a, b| b.seconds.total_cmp(&a.seconds));
    let kind = kernels.first()?.kind();
    let names = distinct(kernels.iter().flat_map(KernelProfile::instructions));
    let lines = distinct(kernels.iter().flat_map(KernelProfile::source_lines));
    let details = json!({"kind": kind, "kernels": kernels.len(), "source": short_lines(&lines)});
    Some((shortened(&names, NAMES_SHOWN), details))
}

impl KernelProfile<'_> {
    fn json(&self) -> Value {
        let lines = self.source_lines().into_iter();
        json!({
            "instructions": self.instructions(),
            "seconds": self.seconds(),
            "is_estimate": self.is_estimate(),
            "calls": self.calls(),
            "kind": self.kind(),
            "loop": self.enclosing_loop(),
            "flops": self.flops(),
            "bytes": self.bytes(),
            "gflops_per_second": self.billions_per_second(self.flops()),
            "gigabytes_per_second": self.billions_per_second(self.bytes()),
            "source_lines": lines.map(|(file, line)| json!({"file": file, "line": line})).collect::<Value>(),
        })
    }

    fn billions_per_second(&self, count: f64) -> f64 {
        if self.seconds > 0.0 { count / self.seconds / 1e9 } else { 0.0 }
    }
}

impl fmt::Display for HloExecutionProfile {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let phases = self.compile_phases.iter().map(|(name, time)| format!("{name} {time:.2?}"));
        let total: Duration = self.compile_phases.iter().map(|(_, time)| *time).sum();
        writeln!(f, "compile  {total:.2?}: {}", phases.collect::<Vec<_>>().join(", "))?;

        let kernels = self.kernels();
        let seconds =
            |kernels: &[KernelProfile<'_>]| kernels.iter().fold(0.0, |s, k| s + k.seconds);
        let percent = |seconds: f64| 100.0 * seconds / self.run_time().as_secs_f64().max(1e-9);
        let (run, count, covered) = (self.run_time(), kernels.len(), percent(seconds(&kernels)));
        writeln!(f, "run      {run:.2?}: {covered:.1}% in {count} kernels\n")?;

        let (shown, rest) = kernels.split_at(f.precision().unwrap_or(count).min(count));
        let width = shown.iter().map(|kernel| kernel.kind().len()).max().unwrap_or(0).max(4);
        write!(
            f,
            "      time   share     calls  GFLOP/s     GB/s  {:width$}  instructions",
            "kind"
        )?;
        for kernel in shown {
            let mark = if kernel.is_estimate { "~" } else { "" };
            let time = format!("{mark}{:.2?}", Duration::from_secs_f64(kernel.seconds));
            let [flops, bytes] = [kernel.flops(), kernel.bytes()].map(|count| match count {
                0.0 => "-".to_owned(),
                _ => format!("{:.1}", kernel.billions_per_second(count)),
            });
            let (share, calls, kind) = (percent(kernel.seconds), kernel.calls, kernel.kind());
            let mut text = shortened(&kernel.instructions(), NAMES_SHOWN);
            text.extend(kernel.enclosing_loop().map(|name| format!(" in {name}")));
            let lines = kernel.source_lines();
            text.extend((!lines.is_empty()).then(|| format!("  ({})", short_lines(&lines))));
            let text = text.replace(char::is_control, " ");
            write!(
                f,
                "\n{time:>10} {share:6.1}% {calls:9} {flops:>8} {bytes:>8}  {kind:width$}  {text}"
            )?;
        }
        if !rest.is_empty() {
            let (time, share) = (Duration::from_secs_f64(seconds(rest)), percent(seconds(rest)));
            write!(f, "\n{time:>10.2?} {share:6.1}%  in {} more", rest.len())?;
        }
        if shown.iter().any(|kernel| kernel.is_estimate) {
            write!(f, "\n\n~ too short for the clock: a share of the time of several kernels")?;
        }
        Ok(())
    }
}

/// Files without their folders.
fn short_lines(lines: &[(&str, u32)]) -> String {
    let short = |(file, line): &(&str, u32)| {
        format!("{}:{line}", file.rsplit(['/', '\\']).next().unwrap_or(file))
    };
    shortened(&lines.iter().map(short).collect::<Vec<_>>(), LINES_SHOWN)
}

fn shortened<T: std::borrow::Borrow<str>>(items: &[T], shown: usize) -> String {
    match items.split_at_checked(shown) {
        Some((first, rest)) if !rest.is_empty() => format!("{} +{}", first.join(", "), rest.len()),
        _ => items.join(", "),
    }
}
