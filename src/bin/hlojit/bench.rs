//! `hlojit bench`.

use std::fs;
use std::sync::Arc;
use std::time::{Duration, Instant};

use clap::Args;
use hlojit::{Backend, Executable, InputInfo, Result, ScopedShapedBuffer};

use crate::arguments::{Arguments, Files};
use crate::flags::Engine;
use crate::terminal::{self, file_error, with_progress};

/// Compilation is repeated until either limit is reached.
const COMPILE_BUDGET: Duration = Duration::from_millis(300);
const MAX_COMPILATIONS: usize = 25;
/// Untimed runs fill the caches and start the threads, until either limit is reached.
const WARM_UP_BUDGET: Duration = Duration::from_millis(50);
const MAX_WARM_UP_RUNS: usize = 1000;

#[derive(Args)]
pub struct Bench {
    #[command(flatten)]
    files: Files,
    /// How many runs to time
    #[arg(long, value_name = "N", default_value_t = 100, value_parser = clap::value_parser!(u32).range(1..))]
    repeats: u32,
    /// Print every time, as JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    engine: Engine,
}

impl Bench {
    pub fn run(self) -> Result<()> {
        let backend = Backend::new(self.engine.compile_options());
        let (executable, compilations) =
            with_progress("compiling", || self.time_compilations(&backend))?;
        let runs = with_progress("running", || {
            let arguments = self.files.bind(&self.files.read_arrays()?, executable.signature())?;
            self.time_runs(&*executable, &arguments, &backend)
        })?;
        let scratch = executable.scratch_bytes();
        if !self.json {
            let (compilations, runs) = (summary(compilations), summary(runs));
            return terminal::print(format_args!(
                "compile  {compilations}\nrun      {runs}\nscratch  {scratch} bytes"
            ));
        }
        let seconds = |times: &[Duration]| Vec::from_iter(times.iter().map(Duration::as_secs_f64));
        terminal::print(serde_json::json!({
            "compile_seconds": seconds(&compilations),
            "run_seconds": seconds(&runs),
            "scratch_bytes": scratch,
        }))
    }

    /// Each goes from the module's bytes to callable code.
    fn time_compilations(&self, backend: &Backend) -> Result<(Arc<dyn Executable>, Vec<Duration>)> {
        let path = &self.files.module;
        let bytes = fs::read(path).map_err(|error| file_error("read", path, &error))?;
        let mut times = Vec::new();
        let mut previous = None;
        loop {
            let start = Instant::now();
            let executable = backend.compile(self.files.parse_module(&bytes)?)?;
            let time = start.elapsed();
            times.push(time);
            let after_another = times.iter().sum::<Duration>() + time;
            if times.len() == MAX_COMPILATIONS || after_another > COMPILE_BUDGET {
                return Ok((executable, times));
            }
            // Keeps the thread pool alive, as any program with an executable does.
            previous.replace(executable);
        }
    }

    /// Each includes allocating and freeing the result.
    fn time_runs(
        &self,
        executable: &dyn Executable,
        arguments: &Arguments,
        backend: &Backend,
    ) -> Result<Vec<Duration>> {
        let signature = executable.signature();
        let buffers = arguments.to_buffers(signature, backend)?;
        let buffers: Vec<_> = buffers.iter().map(ScopedShapedBuffer::as_shaped_buffer).collect();
        let must_donate = signature.inputs().iter().any(InputInfo::must_alias);
        let options = self.engine.run_options(backend)?;
        let time_run = || -> Result<Duration> {
            let mut inputs =
                must_donate.then(|| arguments.to_inputs(signature, backend)).transpose()?;
            let start = Instant::now();
            match &mut inputs {
                Some(inputs) => drop(executable.execute_with_donation(&options, inputs)?),
                None => drop(executable.execute(&options, &buffers)?),
            }
            Ok(start.elapsed())
        };

        let start = Instant::now();
        for _ in (0..MAX_WARM_UP_RUNS).take_while(|_| start.elapsed() < WARM_UP_BUDGET) {
            time_run()?;
        }
        (0..self.repeats).map(|_| time_run()).collect()
    }
}

fn summary(mut times: Vec<Duration>) -> String {
    times.sort_unstable();
    let (count, least, greatest) = (times.len(), times[0], times[times.len() - 1]);
    format!("{:.2?} (the median of {count}, from {least:.2?} to {greatest:.2?})", times[count / 2])
}
