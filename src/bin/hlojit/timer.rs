//! Times repeated runs on the same arguments.

use std::time::{Duration, Instant};

use hlojit::{Backend, Executable, InputInfo, Result, RunOptions, ScopedShapedBuffer};

use crate::arguments::Arguments;

/// Untimed runs fill the caches and start the threads, until either limit is reached.
const WARM_UP_BUDGET: Duration = Duration::from_millis(50);
const MAX_WARM_UP_RUNS: usize = 1000;

pub struct Timer<'a> {
    executable: &'a dyn Executable,
    arguments: &'a Arguments,
    backend: &'a Backend,
    options: RunOptions,
    buffers: Vec<ScopedShapedBuffer>,
}

impl<'a> Timer<'a> {
    pub fn warmed_up(
        executable: &'a dyn Executable,
        arguments: &'a Arguments,
        backend: &'a Backend,
        options: RunOptions,
    ) -> Result<Self> {
        let buffers = arguments.to_buffers(executable.signature(), backend)?;
        let timer = Self { executable, arguments, backend, options, buffers };
        let start = Instant::now();
        for _ in (0..MAX_WARM_UP_RUNS).take_while(|_| start.elapsed() < WARM_UP_BUDGET) {
            timer.time_run()?;
        }
        Ok(timer)
    }

    /// Includes allocating and freeing the result.
    pub fn time_run(&self) -> Result<Duration> {
        let Self { executable, arguments, backend, options, buffers } = self;
        let signature = executable.signature();
        let buffers: Vec<_> = buffers.iter().map(ScopedShapedBuffer::as_shaped_buffer).collect();
        let must_donate = signature.inputs().iter().any(InputInfo::must_alias);
        let mut inputs =
            must_donate.then(|| arguments.to_inputs(signature, backend)).transpose()?;
        let start = Instant::now();
        match &mut inputs {
            Some(inputs) => drop(executable.execute_with_donation(options, inputs)?),
            None => drop(executable.execute(options, &buffers)?),
        }
        Ok(start.elapsed())
    }
}
