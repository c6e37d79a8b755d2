//! The machine's own limits: multiply-adds a second, and how fast caches and memory are read.

mod support;

use std::hint::black_box;
use std::thread;
use std::time::Instant;

use hlojit::CompileOptions;

use support::{is_selected, print_row, with_best_features};

const ROUNDS: usize = 5;

fn main() {
    if !is_selected("machine") {
        return;
    }
    let counts = [1, CompileOptions::new().threads()];
    print_row("threads", &counts.map(|count| count.to_string()));
    let rates = counts.map(|threads| best_rate(&vec![(); threads], |()| multiply_add()));
    print_row("f32, GFLOP/s", &rates);
    for kilobytes in [16, 512, 8 << 10, 512 << 10] {
        let rates = counts.map(|threads| {
            let blocks = vec![vec![1u64; (kilobytes << 10) / size_of::<u64>() + 8]; threads];
            best_rate(&blocks, |block| read(block))
        });
        print_row(&format!("read {kilobytes} KB, GB/s"), &rates);
    }
}

/// Gives each input a thread. `work` says how much it did, and the rate is in billions a second.
fn best_rate<T: Sync>(inputs: &[T], work: impl Fn(&T) -> usize + Sync) -> String {
    let round = |_| {
        let start = Instant::now();
        let done: usize = thread::scope(|scope| {
            let threads = Vec::from_iter(inputs.iter().map(|input| scope.spawn(|| work(input))));
            threads.into_iter().map(|thread| thread.join().expect("it does not panic")).sum()
        });
        done as f64 / start.elapsed().as_secs_f64()
    };
    format!("{:.0}", (0..ROUNDS).map(round).fold(0.0, f64::max) / 1e9)
}

fn multiply_add() -> usize {
    /// Enough to hide the latency with AVX-512, and few enough for the registers of AVX2.
    const SUMS: usize = 96;
    const STEPS: usize = 40_000_000;
    let (mut sums, factor) = black_box(([1f32; SUMS], 0.5));
    black_box(with_best_features(
        #[inline(always)]
        move || {
            for _ in 0..STEPS {
                for sum in &mut sums {
                    *sum = sum.mul_add(factor, factor);
                }
            }
            sums
        },
    ));
    2 * SUMS * STEPS
}

/// Reads all but eight of the words, from the start of a cache line.
fn read(words: &[u64]) -> usize {
    const BYTES: usize = 2 << 30;
    let block = &words[words.as_ptr().align_offset(64)..][..words.len() - 8];
    with_best_features(
        #[inline(always)]
        || {
            for _ in 0..BYTES / size_of_val(block) {
                let mut sum = 0u64;
                for &word in black_box(block) {
                    sum = sum.wrapping_add(word);
                }
                black_box(sum);
            }
        },
    );
    BYTES
}
