//! `hlojit run --replicas`, in one process and, with the feature `mpi`, in two.

#![cfg(feature = "cli")]

use std::fs::{self, File};
use std::process::Command;

use hlojit::arrays;

use super::failures::{DIVERGING, FAIL, PERMUTE, REDUCE, RETURN, SPIN};
use super::*;

const HLOJIT: &str = env!("CARGO_BIN_EXE_hlojit");

/// Keeps the traffic on this machine.
const MPIRUN: &str = "mpirun --allow-run-as-root --oversubscribe --bind-to none --mca pml ob1 \
                      --mca btl self,vader --mca oob_tcp_if_include lo";

/// Each way to start the command, with the flag that goes with it.
fn launchers() -> Vec<(Vec<&'static str>, &'static str)> {
    let mut launchers = vec![(vec![HLOJIT], "")];
    if cfg!(feature = "mpi") {
        launchers.push((MPIRUN.split_whitespace().chain(["-n", "2", HLOJIT]).collect(), "--mpi"));
    }
    launchers
}

/// The result file, or else standard error, of each launcher on each back end.
fn outcomes(computations: &str, argument: &Literal, flags: &str) -> Vec<Result<Literal, String>> {
    let mut outcomes = Vec::new();
    for ((words, mpi), backend) in
        launchers().iter().flat_map(|l| BACKENDS.iter().map(move |b| (l, b)))
    {
        let folder = tempfile::tempdir().unwrap();
        let path = |name| folder.path().join(name);
        fs::write(path("module.hlo"), module_text("", computations)).unwrap();
        arrays::write_npz(File::create(path("args.npz")).unwrap(), &argument.leaves()).unwrap();
        let line =
            format!("run module.hlo args.npz --out out.npz --backend {backend} {flags} {mpi}");
        let mut command = Command::new(words[0]);
        let output = command
            .args(&words[1..])
            .args(line.split_whitespace())
            .current_dir(&folder)
            .output()
            .unwrap();
        assert_eq!(path("out.npz").exists(), output.status.success());
        outcomes.push(if output.status.success() {
            let result = &arrays::read(path("out.npz")).unwrap()[0];
            Ok(result.to_literal(result.element_type().unwrap()).unwrap().into())
        } else {
            Err(String::from_utf8_lossy(&output.stderr).into())
        });
    }
    outcomes
}

#[test]
fn every_array_has_an_entry_for_each_device() {
    let entry = "ENTRY main {
      x = s32[2] parameter(0)
      ROOT y = s32[2] all-reduce(x), replica_groups={{3,0,1},{2}}, to_apply=digits
    }";
    let argument = array(&[4, 2], &[1, 5, 2, 6, 3, 7, 4, 8]);
    for outcome in outcomes(entry, &argument, "--replicas 4") {
        assert_eq!(outcome, Ok(array(&[4, 2], &[412, 856, 412, 856, 3, 7, 412, 856])));
    }
    for outcome in outcomes(entry, &argument, "--replicas 6") {
        assert!(outcome.unwrap_err().contains("must be s32[2] for each of 6 devices"));
    }
}

/// MPI gets this message in several pieces.
#[test]
fn a_long_message_arrives_whole() {
    let entry = "ENTRY main {
      x = s32[2,2] parameter(0)
      zero = s32[] constant(0)
      long = s32[2,2200001] pad(x, zero), padding=0_0x0_0_2199999
      swapped = s32[2,2200001] collective-permute(long), source_target_pairs={{0,1},{1,0}}
      ROOT y = s32[2,2] slice(swapped), slice={[0:2], [0:2200001:2200000]}
    }";
    for outcome in outcomes(entry, &array(&[2, 2, 2], &[1, 2, 3, 4, 5, 6, 7, 8]), "--replicas 2") {
        assert_eq!(outcome, Ok(array(&[2, 2, 2], &[5, 6, 7, 8, 1, 2, 3, 4])));
    }
}

#[test]
fn a_failure_on_one_device_leaves_its_cause_and_no_result() {
    for (choices, flags, cause) in [
        ([REDUCE, SPIN, REDUCE, FAIL], "", "error: device 3: the program reached Python callback"),
        (
            [RETURN, RETURN, RETURN, FAIL],
            "",
            "error: device 3: the program reached Python callback",
        ),
        ([REDUCE, REDUCE, RETURN, RETURN], "", "never reach"),
        ([REDUCE, REDUCE, REDUCE, PERMUTE], "", "collective"),
        ([REDUCE, REDUCE, REDUCE, SPIN], "--timeout 0.1", "deadline"),
    ] {
        for outcome in outcomes(DIVERGING, &array(&[4], &choices), &format!("--replicas 4 {flags}"))
        {
            let errors = outcome.unwrap_err();
            assert!(errors.contains(cause), "{errors}");
        }
    }
}

#[cfg(feature = "mpi")]
#[test]
fn a_rank_that_dies_ends_the_job_without_a_result() {
    let folder = tempfile::tempdir().unwrap();
    fs::write(folder.path().join("module.hlo"), module_text("", DIVERGING)).unwrap();
    let file = File::create(folder.path().join("args.npz")).unwrap();
    arrays::write_npz(file, &array(&[4], &[REDUCE; 4]).leaves()).unwrap();
    let mut words: Vec<_> = MPIRUN.split_whitespace().collect();
    for module in ["module.hlo", "missing.hlo"] {
        words.extend(["-n", "1", HLOJIT, "run", module]);
        words.extend("args.npz --out out.npz --replicas 4 --mpi :".split(' '));
    }
    let mut command = Command::new(words[0]);
    let output = command.args(&words[1..words.len() - 1]).current_dir(&folder).output().unwrap();
    assert!(!output.status.success() && !folder.path().join("out.npz").exists());
    assert!(String::from_utf8_lossy(&output.stderr).contains("missing.hlo"));
}
