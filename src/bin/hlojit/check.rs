//! `hlojit check`.

use clap::Args;
use hlojit::{
    Backend, Error, ErrorKind, HloModule, HloRunner, Literal, Result, Signature, Snapshot, Verdict,
};

use crate::arguments::Files;
use crate::flags::Engine;
use crate::terminal::{print, with_progress};

#[derive(Args)]
pub struct Check {
    #[command(flatten)]
    files: Files,
    #[command(flatten)]
    engine: Engine,
}

impl Check {
    pub fn run(self) -> Result<()> {
        let backend = Backend::new(self.engine.compile_options());
        let (module, arguments) = with_progress("reading the module", || self.read(&backend))?;
        let options = self.engine.run_options(&backend)?;
        let runner = HloRunner::with_backend(backend);
        match with_progress("checking", || runner.check(&module, &arguments, &options))? {
            fault @ Verdict::Fault { .. } => {
                Err(Error::new(ErrorKind::Internal, fault.to_string()))
            }
            verdict => print(verdict),
        }
    }

    /// A snapshot brings its own arguments, unless others are given.
    fn read(&self, backend: &Backend) -> Result<(HloModule, Vec<Literal>)> {
        if !self.files.gives_arguments()
            && self.files.module.is_file()
            && let Ok(snapshot) = Snapshot::from_file(&self.files.module)
        {
            return Ok((snapshot.module, snapshot.arguments));
        }
        let module = self.files.read_module()?;
        let signature = Signature::of(&module);
        let arguments = self.files.bind(&self.files.read_arrays()?, &signature)?;
        let buffers = arguments.to_buffers(&signature, backend)?;
        Ok((module, buffers.iter().map(|buffer| buffer.to_literal()).collect::<Result<_>>()?))
    }
}
