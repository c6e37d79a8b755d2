//! What the benchmarks share: timing, made-up arguments, tables and the processor's features.

#![allow(dead_code, reason = "each benchmark uses a part")]

use std::hint::black_box;
use std::time::{Duration, Instant};

use hlojit::{ArrayLiteral, Result, Signature};

/// How long each measurement is repeated for.
const BUDGET: Duration = Duration::from_millis(300);

/// Whether `name` contains the word of `cargo bench -- WORD`, if there is one.
pub fn is_selected(name: &str) -> bool {
    let word = std::env::args().skip(1).find(|word| !word.starts_with('-'));
    word.is_none_or(|word| name.contains(&word))
}

pub fn median<T: Copy + PartialOrd>(mut values: Vec<T>) -> T {
    values.sort_by(|a, b| a.partial_cmp(b).expect("a measurement is a number"));
    values[values.len() / 2]
}

/// Also returns what the last repetition gave.
pub fn median_time<T>(mut work: impl FnMut() -> Result<T>) -> Result<(Duration, T)> {
    let (first_start, mut times) = (Instant::now(), Vec::new());
    loop {
        let start = Instant::now();
        let output = black_box(work()?);
        times.push(start.elapsed());
        if first_start.elapsed() > BUDGET {
            return Ok((median(times), output));
        }
    }
}

pub fn random_arguments(signature: &Signature) -> Result<Vec<ArrayLiteral>> {
    let shapes = signature.inputs().iter().map(|input| input.shape());
    shapes
        .zip(0..)
        .map(|(shape, seed)| ArrayLiteral::random(shape.element_type(), shape.dims(), seed))
        .collect()
}

pub fn print_row(name: &str, cells: &[impl AsRef<str>]) {
    let cells = cells.iter().map(|cell| format!("{:>13}", cell.as_ref()));
    println!("{name:22}{}", String::from_iter(cells));
}

/// Compiles `work` for each of the JIT's instruction sets, and runs the best that the processor has.
/// It and all that it calls must be `#[inline(always)]`.
pub fn with_best_features<T>(work: impl FnOnce() -> T) -> T {
    #[cfg(target_arch = "x86_64")]
    {
        #[target_feature(enable = "avx512f")]
        fn avx512<T>(work: impl FnOnce() -> T) -> T {
            work()
        }
        #[target_feature(enable = "avx2,fma")]
        fn avx2<T>(work: impl FnOnce() -> T) -> T {
            work()
        }
        if is_x86_feature_detected!("avx512f") {
            // SAFETY: the processor has the feature.
            return unsafe { avx512(work) };
        }
        if is_x86_feature_detected!("avx2") && is_x86_feature_detected!("fma") {
            // SAFETY: the processor has the features.
            return unsafe { avx2(work) };
        }
    }
    work()
}
