//! `hlojit inspect`.

use clap::{Args, ValueEnum};
use hlojit::{CompileOptions, Result, Stage};

use crate::arguments::Files;
use crate::terminal;

#[derive(Args)]
pub struct Inspect {
    #[command(flatten)]
    files: Files,
    /// How far to compile it
    #[arg(long, value_enum, default_value_t = StageName::Signature)]
    stage: StageName,
    /// Round after every operation: never fuse a multiply with an add
    #[arg(long)]
    strict: bool,
}

#[derive(Clone, Copy, ValueEnum)]
enum StageName {
    /// The names and shapes of the inputs and outputs
    Signature,
    /// The module as it was read
    Hlo,
    /// The module after the passes
    Optimized,
    /// The kernels and their buffers
    Plan,
    /// Cranelift IR
    Clif,
    /// Machine code
    Asm,
    /// The module after the passes, as a Graphviz graph
    Dot,
}

impl Inspect {
    pub fn run(self) -> Result<()> {
        let stage = match self.stage {
            StageName::Signature => Stage::Signature,
            StageName::Hlo => Stage::Hlo,
            StageName::Optimized => Stage::Optimized,
            StageName::Plan => Stage::Plan,
            StageName::Clif => Stage::Clif,
            StageName::Asm => Stage::Assembly,
            StageName::Dot => Stage::Graph,
        };
        let options = CompileOptions::new().with_strict(self.strict);
        let text = hlojit::inspect(self.files.read_module()?, stage, &options)?;
        terminal::print(text.trim_end())
    }
}
