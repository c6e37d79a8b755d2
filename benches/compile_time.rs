//! How the time and the memory of a compilation grow from 10,000 to 100,000 instructions.
//!
//! A compilation starts from text. Its memory is the peak of the heap, which leaves out the code.

mod support;

use std::alloc::{GlobalAlloc, Layout, System};
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicIsize};
use std::time::Duration;

use hlojit::{CompileOptions, HloModule, Result};

use support::{is_selected, median_time, print_row};

const SIZES: [usize; 2] = [10_000, 100_000];
const ROUNDS: usize = 3;

#[derive(Clone, Copy)]
enum Link {
    Arithmetic,
    Transpose,
    /// Of a computation of its own.
    Call,
}

const KINDS: [(&str, &str, Link); 4] = [
    ("scalars", "f32[]", Link::Arithmetic),
    ("arrays", "f32[1000]", Link::Arithmetic),
    ("transposes", "f32[8,8,8]", Link::Transpose),
    ("calls", "f32[8]", Link::Call),
];

fn main() -> Result<()> {
    let options = CompileOptions::new();
    print_row("instructions", &["10,000", "100,000", "growth"].repeat(2));
    for (name, shape, link) in KINDS.into_iter().filter(|(name, ..)| is_selected(name)) {
        let texts = SIZES.map(|size| chain(shape, link, size));
        let compile = |text| hlojit::compile(HloModule::parse(text)?, &options);
        let (mut times, mut megabytes) = ([Duration::MAX; 2], [0.0; 2]);
        for (size, text) in texts.iter().enumerate() {
            megabytes[size] = peak_bytes(|| compile(text))? as f64 / 1e6;
            for _ in 0..ROUNDS {
                times[size] = times[size].min(median_time(|| compile(text))?.0);
            }
        }
        let mut cells = times.map(|time| format!("{time:.1?}")).to_vec();
        cells.push(format!("{:.1}x", times[1].div_duration_f64(times[0])));
        cells.extend(megabytes.map(|size| format!("{size:.1} MB")));
        cells.push(format!("{:.1}x", megabytes[1] / megabytes[0]));
        print_row(name, &cells);
    }
    Ok(())
}

/// A module in which each value is made of the two before it, as in an unrolled loop.
fn chain(shape: &str, link: Link, instructions: usize) -> String {
    let mut callees = String::new();
    let mut entry = format!("v0 = {shape} parameter(0)\nv1 = {shape} parameter(1)\n");
    let links = match link {
        Link::Arithmetic => instructions,
        Link::Transpose => instructions / 2,
        Link::Call => instructions / 5,
    };
    for n in 2..links {
        let (last, before, opcode) = (n - 1, n - 2, ["add", "multiply", "subtract"][n % 3]);
        entry += &match link {
            Link::Arithmetic => format!("v{n} = {shape} {opcode}(v{last}, v{before})\n"),
            Link::Transpose => format!(
                "t{n} = {shape} transpose(v{last}), dimensions={{{order}}}\n\
                 v{n} = {shape} {opcode}(t{n}, v{before})\n",
                order = ["1,2,0", "0,2,1"][n % 2]
            ),
            Link::Call => {
                callees += &format!(
                    "f{n} {{\na = {shape} parameter(0)\nb = {shape} parameter(1)\n\
                     c = {shape} {opcode}(a, b)\nROOT d = {shape} maximum(c, a)\n}}\n"
                );
                format!("v{n} = {shape} call(v{last}, v{before}), to_apply=f{n}\n")
            }
        };
    }
    format!("{callees}ENTRY chain {{\n{entry}}}")
}

/// How far the heap grows during `work`.
fn peak_bytes<T>(work: impl FnOnce() -> Result<T>) -> Result<isize> {
    HEAP.used.store(0, Relaxed);
    HEAP.peak.store(0, Relaxed);
    HEAP.is_counting.store(true, Relaxed);
    let outcome = work();
    HEAP.is_counting.store(false, Relaxed);
    outcome.map(|_| HEAP.peak.load(Relaxed))
}

/// Counts only on request, since threads that share a counter slow each other down.
struct CountingHeap {
    is_counting: AtomicBool,
    used: AtomicIsize,
    peak: AtomicIsize,
}

#[global_allocator]
static HEAP: CountingHeap = CountingHeap {
    is_counting: AtomicBool::new(false),
    used: AtomicIsize::new(0),
    peak: AtomicIsize::new(0),
};

impl CountingHeap {
    fn count(&self, change: isize) {
        if self.is_counting.load(Relaxed) {
            self.peak.fetch_max(self.used.fetch_add(change, Relaxed) + change, Relaxed);
        }
    }
}

// SAFETY: every call is handed to the system's allocator as it is.
unsafe impl GlobalAlloc for CountingHeap {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        self.count(layout.size() as isize);
        // SAFETY: the caller's promise.
        unsafe { System.alloc(layout) }
    }

    unsafe fn realloc(&self, block: *mut u8, layout: Layout, size: usize) -> *mut u8 {
        self.count(size as isize - layout.size() as isize);
        // SAFETY: the caller's promise.
        unsafe { System.realloc(block, layout, size) }
    }

    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        self.count(-(layout.size() as isize));
        // SAFETY: the caller's promise.
        unsafe { System.dealloc(block, layout) }
    }
}
