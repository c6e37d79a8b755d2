//! What the command tells its user: output, warnings and progress.

use std::fmt::Display;
use std::io::{self, IsTerminal, Write};
use std::path::Path;
use std::sync::{Mutex, PoisonError, mpsc};
use std::thread;
use std::time::Duration;

use hlojit::{Error, ErrorKind, Result};
use indicatif::{ProgressBar, ProgressStyle};

const QUIET_TIME: Duration = Duration::from_secs(1);
const TICK: Duration = Duration::from_millis(100);

/// The spinner on the screen, which a message must not be written over.
static SPINNER: Mutex<Option<ProgressBar>> = Mutex::new(None);

/// Writes to standard output. A reader that has gone, such as `head`, is not an error.
pub fn print(text: impl Display) -> Result<()> {
    let mut output = io::BufWriter::new(io::stdout().lock());
    match writeln!(output, "{text}").and_then(|()| output.flush()) {
        Err(error) if error.kind() != io::ErrorKind::BrokenPipe => {
            Err(file_error("write", Path::new("standard output"), &error))
        }
        _ => Ok(()),
    }
}

/// Writes a line such as `warning: ...` to standard error.
pub fn report(level: &str, message: &dyn Display) {
    // There is nowhere left to report a failure of standard error.
    let write = || drop(writeln!(io::stderr(), "{level}: {message}"));
    match &*SPINNER.lock().unwrap_or_else(PoisonError::into_inner) {
        Some(spinner) => spinner.suspend(write),
        None => write(),
    }
}

pub fn file_error(verb: &str, path: &Path, error: &io::Error) -> Error {
    let kind = match error.kind() {
        io::ErrorKind::NotFound => ErrorKind::NotFound,
        _ => ErrorKind::InvalidArgument,
    };
    Error::new(kind, format!("cannot {verb} {}: {error}", path.display()))
}

/// Does `work`, with a spinner on a terminal once it has lasted a second.
pub fn with_progress<T>(activity: &'static str, work: impl FnOnce() -> T) -> T {
    if !io::stderr().is_terminal() {
        return work();
    }
    thread::scope(|scope| {
        let (_working, finished) = mpsc::channel::<()>();
        // The work does not need the spinner, so a thread that cannot start is no error.
        drop(thread::Builder::new().spawn_scoped(scope, move || spin(activity, &finished)));
        work()
    })
}

fn spin(activity: &'static str, finished: &mpsc::Receiver<()>) {
    let goes_on_for = |time| finished.recv_timeout(time) == Err(mpsc::RecvTimeoutError::Timeout);
    if !goes_on_for(QUIET_TIME) {
        return;
    }
    let style = ProgressStyle::with_template("{spinner} {msg} ({elapsed})").expect("it is valid");
    let spinner = ProgressBar::new_spinner().with_style(style).with_message(activity);
    let spinner = spinner.with_elapsed(QUIET_TIME);
    let show = |shown| *SPINNER.lock().unwrap_or_else(PoisonError::into_inner) = shown;
    show(Some(spinner.clone()));
    while goes_on_for(TICK) {
        spinner.tick();
    }
    spinner.finish_and_clear();
    show(None);
}

/// Sends the library's log to standard error, at the level of `HLOJIT_LOG`.
pub fn start_logging() {
    let level = std::env::var("HLOJIT_LOG").ok().and_then(|level| level.parse().ok());
    if log::set_logger(&Logger).is_ok() {
        log::set_max_level(level.unwrap_or(log::LevelFilter::Warn));
    }
}

struct Logger;

impl log::Log for Logger {
    fn enabled(&self, metadata: &log::Metadata<'_>) -> bool {
        metadata.target().starts_with("hlojit")
    }

    fn log(&self, record: &log::Record<'_>) {
        if self.enabled(record.metadata()) {
            match record.level() {
                log::Level::Warn => report("warning", record.args()),
                level => report(&level.as_str().to_lowercase(), record.args()),
            }
        }
    }

    fn flush(&self) {}
}
