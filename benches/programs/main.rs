//! Times the JIT beside the interpreter and handwritten Rust, on the modules of benches/modules.
//!
//! `cargo bench -- WORD` runs only the modules whose names contain the word.

mod by_hand;
#[path = "../support/mod.rs"]
mod support;

use std::fs;
use std::hint::black_box;

use hlojit::{ArrayLiteral, ArrayView, BackendKind, CompileOptions, HloModule, Result};

use support::{is_selected, median_time, print_row, random_arguments};

fn main() -> std::result::Result<(), Box<dyn std::error::Error>> {
    let options = CompileOptions::new();
    println!("{} threads, {}; medians\n", options.threads(), options.instruction_set()?);
    print_row("module", &["compile", "JIT", "interpreter", "speed-up", "by hand", "JIT/hand"]);
    let folder = fs::read_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/benches/modules"))?;
    let mut paths = folder.map(|entry| Ok(entry?.path())).collect::<std::io::Result<Vec<_>>>()?;
    paths.sort();
    for path in paths {
        let name = path.file_stem().unwrap_or_default().to_string_lossy();
        if is_selected(&name) {
            let text = fs::read_to_string(&path)?;
            print_row(&name, &measure(&text, by_hand::named(&name), &options)?);
        }
    }
    Ok(())
}

fn measure(
    text: &str,
    by_hand: Option<by_hand::Program>,
    options: &CompileOptions,
) -> Result<Vec<String>> {
    let compile = |options| hlojit::compile(HloModule::parse(text)?, options);
    let reference = options.clone().with_backend(BackendKind::Interpreter);
    let (jit, interpreter) = (compile(options)?, compile(&reference)?);
    let arguments = random_arguments(jit.signature())?;
    let views: Vec<_> = arguments.iter().map(ArrayView::from).collect();

    let (compile_time, _) = median_time(|| compile(options))?;
    let (jit_time, result) = median_time(|| jit.call(&views))?;
    let (interpreter_time, expected) = median_time(|| interpreter.call(&views))?;
    let result = result.to_literal()?;
    for (got, expected) in result.leaves().into_iter().zip(expected.to_literal()?.leaves()) {
        assert_close(got, expected);
    }
    let speed_up = format!("{:.1}x", interpreter_time.div_duration_f64(jit_time));
    let mut cells =
        [compile_time, jit_time, interpreter_time].map(|time| format!("{time:.1?}")).to_vec();
    cells.push(speed_up);

    if let Some(program) = by_hand {
        let slices = arguments.iter().map(ArrayLiteral::as_slice).collect::<Result<Vec<_>>>()?;
        let (time, elements) = median_time(|| Ok(program(black_box(&slices))))?;
        let got = result.leaves()[0];
        assert_close(got, &ArrayLiteral::from_slice(got.dims(), &elements)?);
        cells.extend([format!("{time:.1?}"), format!("{:.2}", jit_time.div_duration_f64(time))]);
    }
    Ok(cells)
}

/// A time means nothing if the answer is wrong.
fn assert_close(got: &ArrayLiteral, expected: &ArrayLiteral) {
    if let Some(difference) = got.difference_from(expected, None) {
        panic!("the results disagree: {difference}");
    }
}
