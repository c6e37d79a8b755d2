//! Which executions draw the same numbers from `rng`, and which do not.

use hlojit::{DumpOptions, HloRunner, RunOptions, Snapshot, Verdict};

use super::*;

pub(super) const DRAW: &str = "HloModule draw
ENTRY e { a = s32[] constant(0)  b = s32[] constant(1000000000)  ROOT r = s32[8] rng(a, b), distribution=rng_uniform }";

fn draw(executable: &dyn Executable) -> Vec<i32> {
    let result = executable.call(&[]).unwrap().to_literal().unwrap();
    result.leaves()[0].as_slice().unwrap().to_vec()
}

#[test]
fn no_two_executables_or_runs_share_a_number() {
    let mut numbers = Vec::new();
    for executable in executables(DRAW).chain(executables(DRAW)) {
        (0..3).for_each(|_| numbers.extend(draw(&*executable)));
    }
    numbers.sort_unstable();
    // Among 96 numbers below a billion, even one pair is a chance of one in 200,000.
    assert!(numbers.windows(2).filter(|pair| pair[0] == pair[1]).count() <= 1, "{numbers:?}");
}

#[test]
fn a_seed_gives_the_same_numbers_on_both_back_ends() {
    let draws = |seed| {
        let compile =
            |options: CompileOptions| hlojit::compile(module(DRAW), &options.with_rng_seed(seed));
        Vec::from_iter(options().map(|options| draw(&*compile(options).unwrap())))
    };
    let (first, second) = (draws(u64::MAX - 1), draws(u64::MAX));
    assert_eq!((&first[0], &second[0]), (&first[1], &second[1]));
    assert_ne!(first, second);
}

#[test]
fn a_check_compares_equal_draws() {
    let verdict = HloRunner::default().check(&module(DRAW), &[], &RunOptions::new());
    assert_eq!(verdict.unwrap(), Verdict::Identical);
}

#[test]
fn the_snapshot_of_any_run_draws_its_numbers_again() {
    let folder = tempfile::tempdir().unwrap();
    let dump = DumpOptions::new(folder.path()).with_snapshots(true);
    for options in options() {
        let executable = hlojit::compile(module(DRAW), &options.with_dump(dump.clone())).unwrap();
        assert_ne!(draw(&*executable), draw(&*executable));
    }
    let paths = folder.path().read_dir().unwrap().map(|entry| entry.unwrap().path());
    let snapshots = Vec::from_iter(paths.filter(|path| path.extension().unwrap() == "pb"));
    assert_eq!(snapshots.len(), 4);
    for path in snapshots {
        let Snapshot { module, result, .. } = Snapshot::from_file(path).unwrap();
        for options in options() {
            assert_eq!(HloRunner::new(options).execute(module.clone(), &[]).ok(), result);
        }
        let verdict = HloRunner::default().check(&module, &[], &RunOptions::new());
        assert_eq!(verdict.unwrap(), Verdict::Identical);
    }
}

#[test]
fn a_snapshot_without_a_seed_draws_from_a_key_of_zero() {
    let stored = Snapshot::new(module(DRAW), Vec::new(), None).to_proto();
    let module = Snapshot::from_proto(&stored).unwrap().module;
    let numbers = draw(&*hlojit::compile(module, &CompileOptions::new()).unwrap());
    assert_eq!(numbers[..3], [709610139, 97460565, 147640217]);
}
