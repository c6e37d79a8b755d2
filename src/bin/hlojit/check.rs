//! `hlojit check`.

use clap::Args;
use hlojit::{Backend, Error, ErrorKind, HloRunner, Result, Signature, Verdict};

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
        let module = with_progress("reading the module", || self.files.read_module())?;
        let signature = Signature::of(&module);
        let backend = Backend::new(self.engine.compile_options());
        let arguments = self.files.bind(&self.files.read_arrays()?, &signature)?;
        let buffers = arguments.to_buffers(&signature, &backend)?;
        let arguments =
            buffers.iter().map(|buffer| buffer.to_literal()).collect::<Result<Vec<_>>>()?;
        let options = self.engine.run_options(&backend)?;
        let runner = HloRunner::with_backend(backend);
        match with_progress("checking", || runner.check(&module, &arguments, &options))? {
            fault @ Verdict::Fault { .. } => {
                Err(Error::new(ErrorKind::Internal, fault.to_string()))
            }
            verdict => print(verdict),
        }
    }
}
