//! The flags that several subcommands have.

use std::path::PathBuf;
use std::time::Duration;

use clap::{Args, ValueEnum};
use hlojit::{
    Backend, BackendKind, CancellationToken, CompileOptions, DumpOptions, Result, RunOptions,
};

/// How to compile and run.
#[derive(Args)]
pub struct Engine {
    /// What runs the module
    #[arg(long, value_enum, default_value_t = BackendName::Jit)]
    backend: BackendName,
    /// How many threads to use [default: every processor that the process may use]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u16).range(1..))]
    threads: Option<u16>,
    /// Round after every operation: never fuse a multiply with an add
    #[arg(long)]
    strict: bool,
    /// Stop executing after this long
    #[arg(long, value_name = "SECONDS", value_parser = parse_seconds)]
    timeout: Option<Duration>,
    /// Refuse a module whose result and scratch memory take more than this
    #[arg(long, value_name = "BYTES")]
    memory_limit: Option<usize>,
    /// Write the module before and after optimization, and its buffer assignment
    #[arg(long, value_name = "DIR")]
    dump_to: Option<PathBuf>,
    /// Also write each execution's module, arguments and result, for `hlojit replay`
    #[arg(long, requires = "dump_to")]
    dump_snapshots: bool,
    /// Also write the module after each pass that changes it
    #[arg(long, requires = "dump_to")]
    dump_passes: bool,
    /// Dump only if the module's name contains this text
    #[arg(long, value_name = "TEXT", requires = "dump_to")]
    dump_filter: Option<String>,
    /// Name the generated code for Linux's perf, in /tmp/perf-PID.map
    #[arg(long)]
    perf_map: bool,
}

#[derive(Clone, Copy, ValueEnum)]
enum BackendName {
    /// Native code
    Jit,
    /// The reference interpreter
    Interpreter,
}

impl Engine {
    pub fn compile_options(&self) -> CompileOptions {
        let mut options = CompileOptions::new()
            .with_backend(match self.backend {
                BackendName::Jit => BackendKind::Jit,
                BackendName::Interpreter => BackendKind::Interpreter,
            })
            .with_threads(self.threads.map_or(0, usize::from))
            .with_strict(self.strict)
            .with_perf_map(self.perf_map);
        if let Some(bytes) = self.memory_limit {
            options = options.with_memory_limit(bytes);
        }
        if let Some(directory) = &self.dump_to {
            let dump = DumpOptions::new(directory)
                .with_snapshots(self.dump_snapshots)
                .with_passes(self.dump_passes);
            options = options.with_dump(
                dump.with_module_filter(self.dump_filter.as_deref().unwrap_or_default()),
            );
        }
        options
    }

    /// The options of a run on device 0. The timeout starts now.
    pub fn run_options(&self, backend: &Backend) -> Result<RunOptions> {
        // The command feeds nothing in, so an infeed must fail rather than wait.
        backend.transfer_manager().close_infeed(backend.device(0)?);
        let options = backend.run_options(0)?;
        Ok(match self.timeout {
            Some(timeout) => options.with_cancellation(CancellationToken::with_timeout(timeout)?),
            None => options,
        })
    }
}

fn parse_seconds(text: &str) -> Result<Duration, String> {
    let seconds = text.parse().ok().and_then(|seconds| Duration::try_from_secs_f64(seconds).ok());
    seconds.ok_or_else(|| "expected a number of seconds, such as 2.5".to_owned())
}
