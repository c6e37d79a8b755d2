//! The JIT against the interpreter, on generated programs.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};
use std::{env, fs};

use hlojit::HloModule;

use crate::generator::{
    Finding, Program, check_accumulation, compare, generate, seeded_bytes, shrink,
};
use crate::support::{assert_compiles_or_is_refused, assert_round_trips};

type Comparison = fn(&Program) -> Result<(), Finding>;

fn failures() -> PathBuf {
    env::var_os("HLOJIT_FAILURES")
        .map_or_else(|| Path::new(env!("CARGO_TARGET_TMPDIR")).join("failures"), PathBuf::from)
}

/// Shrinks and saves the program of a seed that fails, and returns its text.
fn report(seed: u64, finding: Finding, compare: Comparison) -> String {
    shrink_and_save(&seeded_bytes(seed), &format!("seed{seed}"), finding, compare)
}

fn shrink_and_save(bytes: &[u8], name: &str, finding: Finding, compare: Comparison) -> String {
    let mut fails_alike =
        |program: &Program| compare(program).is_err_and(|other| other.kind() == finding.kind());
    let program = shrink(bytes, &mut fails_alike);
    compare(&program).err().unwrap_or(finding).save(&program, &failures(), name)
}

fn check_seeds(seeds: std::ops::Range<u64>) {
    for seed in seeds {
        if let Err(finding) = compare(&generate(&seeded_bytes(seed))) {
            panic!("the program of seed {seed} fails:\n{}", report(seed, finding, compare));
        }
    }
}

/// How many programs the next two tests share.
fn program_count() -> u64 {
    setting("HLOJIT_PROGRAMS", 500)
}

#[test]
fn the_jit_agrees_with_the_interpreter() {
    check_seeds(0..program_count() / 2);
}

#[test]
fn the_jit_agrees_with_the_interpreter_on_more_programs() {
    check_seeds(program_count() / 2..program_count());
}

fn check_accumulation_of_seed(seed: u64, elements: usize) {
    if let Err(finding) = check_accumulation(&seeded_bytes(seed), elements) {
        panic!("the accumulation of seed {seed} fails on {}", finding.0);
    }
}

#[test]
fn long_accumulations_stay_accurate() {
    (0..60).for_each(|seed| check_accumulation_of_seed(seed, 20_000));
}

#[test]
fn printing_and_parsing_changes_nothing() {
    for seed in 0..500 {
        let text = generate(&seeded_bytes(seed)).text();
        assert_round_trips(
            &HloModule::parse(&text).unwrap_or_else(|error| panic!("{error}\n{text}")),
        );
    }
}

/// Most of these are refused. The rest probe what the compiler assumes beyond the verifier.
#[test]
fn a_program_with_a_wrong_number_compiles_or_is_refused() {
    const NUMBERS: [&str; 7] = ["0", "1", "2", "-1", "65", "4294967296", "9223372036854775807"];
    for seed in 0..300 {
        let bytes = seeded_bytes(seed);
        let text = generate(&bytes[..bytes.len() / 3]).text();
        let follows_punctuation =
            |&start: &usize| text[..start].ends_with(['{', ',', '=', ':', '_']);
        let starts: Vec<_> = text
            .match_indices(char::is_numeric)
            .map(|(start, _)| start)
            .filter(follows_punctuation)
            .collect();
        for (choices, _) in bytes.chunks(2).zip(0..starts.len().min(4)) {
            let (before, rest) = text.split_at(starts[usize::from(choices[0]) % starts.len()]);
            let (number, after) = (
                NUMBERS[usize::from(choices[1]) % NUMBERS.len()],
                rest.trim_start_matches(char::is_numeric),
            );
            if let Ok(module) = HloModule::parse(&format!("{before}{number}{after}")) {
                assert_compiles_or_is_refused(&module);
            }
        }
    }
}

#[test]
fn a_failure_shrinks_to_a_few_lines() {
    // Only the entry's instructions can be dropped one by one.
    let mut has_a_pad =
        |program: &Program| program.text().split_once("ENTRY").unwrap().1.contains(" pad(");
    let long = |program: &Program| program.text().lines().count() > 80;
    let mut programs = (0..).map(seeded_bytes);
    let bytes =
        programs.find(|bytes| long(&generate(bytes)) && has_a_pad(&generate(bytes))).unwrap();
    let text = shrink(&bytes, &mut has_a_pad).text();
    assert!(text.contains(" pad(") && text.lines().count() < 12, "{text}");
}

fn setting(name: &str, default: u64) -> u64 {
    env::var(name).map_or(default, |text| text.parse().unwrap())
}

/// Goes on after failures, crashes and hangs, and saves each distinct one. Run it alone.
#[test]
#[ignore = "runs for HLOJIT_SOAK_SECONDS, from the seed HLOJIT_SOAK_START"]
fn soak() {
    let deadline = Instant::now() + Duration::from_secs(setting("HLOJIT_SOAK_SECONDS", 60));
    let (mut seen, mut passed, mut failed) = (BTreeSet::new(), 0, 0);
    for seed in (setting("HLOJIT_SOAK_START", 0)..).take_while(|_| Instant::now() < deadline) {
        let Err(finding) = compare_in_a_child(&generate(&seeded_bytes(seed))) else {
            passed += 1;
            continue;
        };
        failed += 1;
        let is_vague = finding.0.contains("is wrong") || finding.0.starts_with("crash");
        if is_vague || seen.insert(finding.kind()) {
            println!("{}", report(seed, finding, compare_in_a_child));
        }
    }
    println!("{passed} programs passed");
    assert_eq!(failed, 0, "programs failed; see {}", failures().display());
}

#[test]
#[ignore = "runs for HLOJIT_SOAK_SECONDS, from the seed HLOJIT_SOAK_START"]
fn longer_accumulations_stay_accurate() {
    let deadline = Instant::now() + Duration::from_secs(setting("HLOJIT_SOAK_SECONDS", 60));
    for seed in (setting("HLOJIT_SOAK_START", 0)..).take_while(|_| Instant::now() < deadline) {
        check_accumulation_of_seed(seed, 1 << (12 + seed % 8));
    }
}

/// A fuzzer that crashes in generated code leaves only its input. This makes a program of it.
#[test]
#[ignore = "runs the input of the lowering fuzzer in the file HLOJIT_FUZZ_INPUT"]
fn replay() {
    let bytes = fs::read(env::var_os("HLOJIT_FUZZ_INPUT").unwrap()).unwrap();
    if let Err(finding) = compare_in_a_child(&generate(&bytes)) {
        panic!("{}", shrink_and_save(&bytes, "replayed", finding, compare_in_a_child));
    }
}

/// Without `fork`, a crash ends the test.
#[cfg(not(unix))]
fn compare_in_a_child(program: &Program) -> Result<(), Finding> {
    compare(program)
}

#[cfg(unix)]
fn compare_in_a_child(program: &Program) -> Result<(), Finding> {
    use std::io::{self, Read, Write};
    use std::panic::{self, AssertUnwindSafe};

    let (mut reader, writer) = io::pipe().unwrap();
    // SAFETY: the harness's other thread only waits, so it holds no lock that the child needs.
    let child = unsafe { libc::fork() };
    if child == 0 {
        // SAFETY: `alarm` has no preconditions.
        unsafe { libc::alarm(60) };
        let mut log = writer.try_clone().unwrap();
        panic::set_hook(Box::new(move |panic| {
            drop(writeln!(&writer, "panic: {}", panic.to_string().replace('\n', " ")))
        }));
        if let Ok(Err(finding)) = panic::catch_unwind(AssertUnwindSafe(|| compare(program))) {
            log.write_all(finding.0.as_bytes()).unwrap();
        }
        // SAFETY: the child must not return into the harness, and has nothing to flush.
        unsafe { libc::_exit(0) };
    }
    drop(writer);
    let (mut message, mut status) = (String::new(), 0);
    reader.read_to_string(&mut message).unwrap();
    // SAFETY: `status` is valid for the write.
    unsafe { libc::waitpid(child, &mut status, 0) };
    if libc::WIFSIGNALED(status) {
        message = format!("crash: killed by signal {}", libc::WTERMSIG(status));
    }
    if message.is_empty() { Ok(()) } else { Err(Finding(message)) }
}
