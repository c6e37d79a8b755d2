//! Runs that leave the caller's thread: queued on a stream, or on several streams at once.

use std::sync::{Arc, mpsc};
use std::thread;

use super::execution::{Execution, execute};
use super::program::Program;
use super::{ExecutionInput, PendingExecution, RunOptions, run_on_devices};
use crate::device::{ScopedShapedBuffer, ShapedBuffer};
use crate::error::{Error, Result, bail, ensure};

pub(super) fn execute_async(
    program: Arc<dyn Program>,
    options: &RunOptions,
    arguments: &mut Vec<ExecutionInput<'static>>,
) -> Result<PendingExecution> {
    let Some(stream) = options.stream() else { bail!("an asynchronous run needs a stream") };
    // Starts the stream's thread while the call can still be refused.
    stream.enqueue(|| Ok(()))?;
    let mut execution = Execution::prepare(&*program, options, arguments)?;
    execution.take_donations(&*program, arguments);
    let (arguments, options) = (std::mem::take(arguments), options.clone());
    let (report, outcome) = mpsc::channel();
    let done = stream.submit(Box::new(move || {
        // SAFETY: this closure owns the arguments.
        let output = unsafe { execution.run(&*program, &options) };
        drop((arguments, program, options));
        // Nobody may be waiting, and then the output is dropped here.
        drop(report.send(output));
        Ok(())
    }))?;
    Ok(PendingExecution { done, outcome })
}

pub(super) fn execute_on_streams(
    program: &dyn Program,
    options: &[RunOptions],
    arguments: &[&[&ShapedBuffer<'_>]],
) -> Result<Vec<ScopedShapedBuffer>> {
    let (runs, lists) = (options.len(), arguments.len());
    ensure!(runs == lists, "there are options for {runs} runs, but arguments for {lists}");
    if program.common().topology.device_count() > 1 {
        return run_on_devices(program, options, |run, options| {
            execute(program, options, arguments[run])
        });
    }
    let options = Vec::from_iter(options.iter().map(RunOptions::for_another_thread));
    in_parallel(runs, |run| execute(program, &options[run], arguments[run]))
}

/// Runs each job on a thread of its own, the first on the caller's, and gives the first error.
pub(crate) fn in_parallel<T: Send>(
    jobs: usize,
    job: impl Fn(usize) -> Result<T> + Sync,
) -> Result<Vec<T>> {
    thread::scope(|scope| {
        let job = &job;
        let start = |number| thread::Builder::new().spawn_scoped(scope, move || job(number));
        let others: Vec<_> = (1..jobs).map(start).collect();
        let first = (jobs > 0).then(|| job(0));
        let others = others.into_iter().map(|started| {
            let thread = started.map_err(|error| {
                Error::resource_exhausted(format!("cannot start a thread: {error}"))
            })?;
            thread.join().unwrap_or_else(|_| Err(Error::internal("a thread panicked")))
        });
        let outcomes: Vec<_> = first.into_iter().chain(others).collect();
        outcomes.into_iter().collect()
    })
}
