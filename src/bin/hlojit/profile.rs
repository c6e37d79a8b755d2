//! `hlojit profile`.

use std::path::PathBuf;
use std::time::{Duration, Instant};

use clap::Args;
use hlojit::{Backend, Executable, ExecutionProfile, HloExecutionProfile, Result};

use crate::arguments::{Arguments, Files};
use crate::flags::Engine;
use crate::output_file::{check_writable, save};
use crate::terminal::{self, with_progress};
use crate::timer::Timer;

/// Unless the number of runs is given, they go on until either limit is reached.
const RUN_BUDGET: Duration = Duration::from_millis(500);
const MAX_RUNS: u16 = 25;

#[derive(Args)]
pub struct Profile {
    #[command(flatten)]
    files: Files,
    /// Show the median of this many runs [default: up to 25, for half a second]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u16).range(1..=1000))]
    repeats: Option<u16>,
    /// How many kernels the table shows
    #[arg(long, value_name = "N", default_value_t = 30)]
    top: u16,
    /// Print every kernel, as JSON
    #[arg(long)]
    json: bool,
    /// Also write a trace that Perfetto opens
    #[arg(long, value_name = "FILE.json")]
    trace: Option<PathBuf>,
    #[command(flatten)]
    engine: Engine,
}

impl Profile {
    pub fn run(self) -> Result<()> {
        self.trace.iter().try_for_each(|path| check_writable(path, self.files.paths()))?;
        let module = with_progress("reading the module", || self.files.read_module())?;
        let backend = Backend::new(self.engine.compile_options().with_hlo_profiling(true));
        let executable = with_progress("compiling", || backend.compile(module))?;
        let profile = with_progress("running", || {
            let arguments = self.files.bind(&self.files.read_arrays()?, executable.signature())?;
            self.median_run(&*executable, &arguments, &backend)
        })?;
        if let Some(path) = &self.trace {
            save(path, |file| file.write_all(profile.to_trace().as_bytes()))?;
        }
        match self.json {
            true => terminal::print(profile.to_json()),
            false => terminal::print(format_args!("{profile:.0$}", usize::from(self.top))),
        }
    }

    fn median_run(
        &self,
        executable: &dyn Executable,
        arguments: &Arguments,
        backend: &Backend,
    ) -> Result<HloExecutionProfile> {
        let times = ExecutionProfile::new();
        let options = self.engine.run_options(backend)?.with_profile(times.clone());
        let timer = Timer::warmed_up(executable, arguments, backend, options)?;
        let (start, mut profiles) = (Instant::now(), Vec::new());
        for _ in 0..self.repeats.unwrap_or(MAX_RUNS) {
            timer.time_run()?;
            profiles.extend(times.hlo_execution_profile());
            if self.repeats.is_none() && start.elapsed() > RUN_BUDGET {
                break;
            }
        }
        profiles.sort_by_key(HloExecutionProfile::run_time);
        Ok(profiles.swap_remove(profiles.len() / 2))
    }
}
