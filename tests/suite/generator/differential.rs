//! Runs a program on every back end, and reports where they disagree.

use std::fs::{self, File};
use std::path::{Path, PathBuf};

use hlojit::{HloModule, HloRunner, Literal};

use super::Program;
use crate::support::{Slack, difference, interpreter, jits, run_guarded};

/// What went wrong.
#[derive(Clone, Debug)]
pub struct Finding(pub String);

/// Compares the JIT, at each instruction set and with one thread and several, with the interpreter.
pub fn compare(program: &Program) -> Result<(), Finding> {
    let module =
        HloModule::parse(&program.text()).map_err(|error| Finding(format!("parser: {error}")))?;
    let arguments = program.arguments();
    let expected = HloRunner::new(interpreter()).execute(module.clone(), &arguments);
    let expected = expected.map_err(|error| Finding(format!("interpreter: {error}")))?;
    let slacks: Vec<Slack> = program.outputs.iter().map(|output| output.trust.slack).collect();
    for (number, (name, options)) in jits().enumerate() {
        let options = options.with_strict(program.strict);
        let failed = |how: String| Finding(format!("{name}: {how}"));
        let actual = run_guarded(&module, &arguments, options.clone().with_threads(1));
        let actual = actual.map_err(|error| failed(error.to_string()))?;
        same(&expected, &actual, |index| slacks[index]).map_err(failed)?;
        // The second run takes as long to compile as the first, so the sets take turns at it.
        if number == program.seed as usize % jits().count() {
            let failed = |how| {
                Finding(format!("{name}, donated, with guard pages and three threads: {how}"))
            };
            let runner = HloRunner::new(options.with_threads(3).with_guard_pages(true));
            let again = runner
                .execute(module.clone(), &arguments)
                .map_err(|error| failed(error.to_string()))?;
            same(&actual, &again, |_| Slack::None).map_err(failed)?;
        }
    }
    Ok(())
}

fn same(
    expected: &Literal,
    actual: &Literal,
    slack: impl Fn(usize) -> Slack,
) -> Result<(), String> {
    for (index, (expected, actual)) in
        expected.leaves().into_iter().zip(actual.leaves()).enumerate()
    {
        if let Some(how) = difference(expected, actual, slack(index)) {
            return Err(format!("result {index} is wrong: {how}"));
        }
    }
    Ok(())
}

impl Finding {
    /// The finding without its details. Shrinking keeps it the same.
    pub fn kind(&self) -> String {
        let message = self.0.split_once(": ").map_or(&self.0[..], |(_, message)| message);
        let words = message.split(' ').take_while(|&word| word != "wrong:").take(14);
        words
            .filter(|word| !word.contains(|c: char| c.is_ascii_digit() || c == '['))
            .collect::<Vec<_>>()
            .join(" ")
    }

    /// Writes `NAME.hlo` and `NAME.npz`, and returns the text of the first.
    pub fn save(&self, program: &Program, folder: &Path, name: &str) -> String {
        let path = |extension: &str| PathBuf::from(folder).join(name).with_extension(extension);
        let (module, arrays, strict) =
            (path("hlo"), path("npz"), if program.strict { " --strict" } else { "" });
        let comment: String = self.0.lines().map(|line| format!("// {line}\n")).collect();
        let command = format!("hlojit check {} {}{strict}", module.display(), arrays.display());
        let text = format!("{comment}// {command}\n{}", program.text());
        let arguments = Literal::Tuple(program.arguments());
        fs::create_dir_all(folder).unwrap();
        fs::write(module, &text).unwrap();
        hlojit::arrays::write_npz(File::create(arrays).unwrap(), &arguments.leaves()).unwrap();
        text
    }
}
