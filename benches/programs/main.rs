//! Times the JIT beside the interpreter and handwritten Rust, on modules exported from JAX.
//!
//! `cargo bench -- WORD` runs only the modules whose names contain the word.

mod by_hand;

use std::fmt::Write;
use std::hint::black_box;
use std::time::{Duration, Instant};

use hlojit::{ArrayLiteral, ArrayView, BackendKind, CompileOptions, HloModule, Result, Signature};

/// How long each measurement is repeated for.
const BUDGET: Duration = Duration::from_millis(300);

macro_rules! modules {
    ($($name:literal: $by_hand:expr,)+) => {
        &[$(($name, include_str!(concat!("../modules/", $name, ".hlo")), $by_hand)),+]
    };
}

const MODULES: &[(&str, &str, Option<by_hand::Program>)] = modules! {
    "norm_and_gelu": None,
    "transformer_block": None,
    "image_classifier": None,
    "training_step": None,
    "pendulum": Some(by_hand::pendulum),
    "n_body": Some(by_hand::n_body),
    "kalman_filter": Some(by_hand::kalman_filter),
};

fn main() -> Result<()> {
    let filter = std::env::args().skip(1).find(|word| !word.starts_with('-')).unwrap_or_default();
    let options = CompileOptions::new();
    println!("{} threads, {}; medians\n", options.threads(), options.instruction_set()?);
    row(
        "module",
        &["compile", "JIT", "interpreter", "speed-up", "by hand", "JIT/hand"].map(String::from),
    );
    for &(name, text, by_hand) in MODULES.iter().filter(|(name, ..)| name.contains(&filter)) {
        row(name, &measure(text, by_hand, &options)?);
    }
    if "compile_time_growth".contains(&filter) {
        compile_time_growth(&options)?;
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

/// Compiles ever longer chains of small operations, as unrolled loops are.
fn compile_time_growth(options: &CompileOptions) -> Result<()> {
    println!();
    row("instructions", &["compile", "for each"].map(String::from));
    for length in [1_000, 10_000, 100_000] {
        let mut text =
            "ENTRY chain { v0 = f32[8] parameter(0)  v1 = f32[8] parameter(1)\n".to_owned();
        for (next, opcode) in (2..length).zip(["add", "multiply", "subtract"].iter().cycle()) {
            let (last, before) = (next - 1, next - 2);
            writeln!(text, "v{next} = f32[8] {opcode}(v{last}, v{before})")
                .expect("a string grows");
        }
        text.push('}');
        let (time, _) = median_time(|| hlojit::compile(HloModule::parse(&text)?, options))?;
        row(&length.to_string(), &[time, time / length].map(|time| format!("{time:.1?}")));
    }
    Ok(())
}

fn random_arguments(signature: &Signature) -> Result<Vec<ArrayLiteral>> {
    let shapes = signature.inputs().iter().map(|input| input.shape());
    shapes
        .zip(0..)
        .map(|(shape, seed)| ArrayLiteral::random(shape.element_type(), shape.dims(), seed))
        .collect()
}

/// A time means nothing if the answer is wrong.
fn assert_close(got: &ArrayLiteral, expected: &ArrayLiteral) {
    if let Some(difference) = got.difference_from(expected, None) {
        panic!("the results disagree: {difference}");
    }
}

/// Also returns what the last repetition gave.
fn median_time<T>(mut work: impl FnMut() -> Result<T>) -> Result<(Duration, T)> {
    let (first_start, mut times) = (Instant::now(), Vec::new());
    loop {
        let start = Instant::now();
        let output = black_box(work()?);
        times.push(start.elapsed());
        if first_start.elapsed() > BUDGET {
            times.sort_unstable();
            return Ok((times[times.len() / 2], output));
        }
    }
}

fn row(name: &str, cells: &[String]) {
    println!(
        "{}",
        cells.iter().fold(format!("{name:18}"), |line, cell| format!("{line}{cell:>13}"))
    );
}
