//! Compiles for machines other than this one, and loads from an artifact alone.

use std::hash::BuildHasher;
use std::process::Command;

use hlojit_runtime::{Cancellation, InstructionSet, Workers};
use rustc_hash::FxBuildHasher;

use super::*;
use crate::artifact::Loaded;
use crate::context::RunContext;
use crate::passes::{PassOptions, optimize};

/// It has every kind of reference: constants, routines, a comparator, threads, and a table of digits.
const MODULE: &str = "HloModule references
    by_size { a = f32[] parameter(0) b = f32[] parameter(1) x = f32[] abs(a) y = f32[] sine(b)
      ROOT c = pred[] compare(x, y), direction=LT }
    ENTRY main {
      x = f32[512,64] parameter(0)
      i = f32[64,64] iota(), iota_dimension=0
      j = f32[64,64] iota(), iota_dimension=1
      is_diagonal = pred[64,64] compare(i, j), direction=EQ
      identity = f32[64,64] convert(is_diagonal)
      product = f32[512,64] dot(x, identity), lhs_contracting_dims={1}, rhs_contracting_dims={0}
      sine = f32[512,64] sine(product)
      table = f32[4] constant({5, 6, 7, 8})
      shifts = f32[512,16,4] broadcast(table), dimensions={2}
      flat = f32[512,64] reshape(shifts)
      sum = f32[512,64] add(sine, flat)
      ROOT sorted = f32[512,64] sort(sum), dimensions={1}, to_apply=by_size
    }";

fn lowered(text: &str, machine: &Machine) -> Lowered {
    lowered_on(1, text, machine)
}

fn lowered_on(threads: usize, text: &str, machine: &Machine) -> Lowered {
    let mut module = HloModule::parse(text).unwrap();
    let machine = &optimize(&mut module, &PassOptions::new(machine)).unwrap();
    let options = CompileOptions::new().with_guard_pages(false).with_threads(threads);
    Lowered::new(&module, machine, &options, &mut Stopwatch::start()).unwrap()
}

fn other_machines() -> [Machine; 3] {
    [
        Machine::generic("aarch64-unknown-linux-gnu", InstructionSet::Portable).unwrap(),
        Machine::generic("x86_64-unknown-linux-gnu", InstructionSet::Avx512).unwrap(),
        Machine::generic("x86_64-pc-windows-msvc", InstructionSet::Avx2).unwrap(),
    ]
}

#[test]
fn two_processes_compile_the_same_bytes_for_another_machine() {
    const CHILD: &str = "HLOJIT_TEST_PRINTS_ARTIFACT";
    let is_child = std::env::var_os(CHILD).is_some();
    let digests = other_machines().map(|machine| {
        let (artifact, _) =
            lowered_on(if is_child { 3 } else { 1 }, MODULE, &machine).compile().unwrap();
        let text = format!("{artifact:?}");
        assert!(text.contains("Import(\"hlojit_run_routine\")") && text.contains("Constant(0)"));
        FxBuildHasher.hash_one(text)
    });
    if is_child {
        return println!("{digests:?}");
    }
    let name = std::thread::current().name().unwrap().to_owned();
    let mut child = Command::new(std::env::current_exe().unwrap());
    let output = child.args([&name, "--exact", "--nocapture"]).env(CHILD, "1").output().unwrap();
    let printed = String::from_utf8(output.stdout).unwrap();
    assert!(printed.contains(&format!("{digests:?}")), "{digests:?} is not in {printed}");
}

#[test]
fn code_for_another_machine_is_not_loaded() {
    let foreign = other_machines().into_iter().find(|m| m.triple != target_lexicon::HOST).unwrap();
    let (artifact, prepared) = lowered(MODULE, &foreign).compile().unwrap();
    // SAFETY: the artifact has just been compiled.
    let error = unsafe { Loaded::new(artifact, prepared) }.err().unwrap();
    assert!(error.to_string().contains(&foreign.triple.to_string()), "{error}");
}

#[test]
fn an_artifact_alone_is_enough_to_run() {
    let (artifact, _) = lowered(MODULE, &Machine::host(InstructionSet::best())).compile().unwrap();
    let prepared = artifact.routines.prepare(&CustomCalls::default()).unwrap();
    // SAFETY: the artifact has just been compiled.
    let loaded = unsafe { Loaded::new(artifact, prepared) }.unwrap();

    let (mut argument, mut result) = (vec![0f32; 512 * 64], vec![0f32; 512 * 64]);
    let mut arena = vec![0u8; loaded.arena_bytes() + 64];
    let arena = arena.as_mut_ptr().map_addr(|address| address.next_multiple_of(64));
    let buffers = [argument.as_mut_ptr().cast(), result.as_mut_ptr().cast(), arena];
    let cancellation = Cancellation::new();
    // SAFETY: these are the module's argument, its result and an aligned arena.
    unsafe { loaded.run(&buffers, &RunContext::new(Workers::serial(&cancellation))) }.unwrap();
    // Nothing is less than anything by that comparator, so the stable sort moves nothing.
    assert_eq!(result, [5.0, 6.0, 7.0, 8.0].repeat(512 * 16));
}

#[test]
fn the_portable_set_has_no_instruction_past_sse4_1() {
    let machine = Machine::generic("x86_64-unknown-linux-gnu", InstructionSet::Portable).unwrap();
    let assembly = lowered(MODULE, &machine).program.assembly_text().unwrap();
    let mut mnemonics = assembly.lines().filter_map(|line| line.split_whitespace().next());
    assert!(assembly.contains("mulps"), "{assembly}");
    assert_eq!(mnemonics.find(|word| word.starts_with('v') || word.starts_with("shlx")), None);
}

#[test]
fn modules_compile_to_aarch64_machine_code() {
    let [aarch64, ..] = other_machines();
    let mut assembly = String::new();
    for file in ["control", "conversions", "functions", "indexing", "integers", "reductions"] {
        let path = format!("{}/tests/cases/{file}.hlo", env!("CARGO_MANIFEST_DIR"));
        let text = std::fs::read_to_string(path).unwrap();
        let mut parts = text.split("\nHloModule ");
        let shared = parts.next().unwrap();
        for (header, body) in parts.map(|case| case.split_once('\n').unwrap()) {
            let text = format!("HloModule {header}\n{shared}\n{body}");
            assembly += &lowered(&text, &aarch64).program.assembly_text().unwrap();
        }
    }
    // Four-lane NEON arithmetic, and a call.
    assert!(assembly.contains("fadd v") && assembly.contains(".4s") && assembly.contains("bl "));
}

/// The mnemonics of the first innermost loop of `ROOT y = {root}` on aarch64, where `x` has 4,096 of `ty`.
fn arm_inner_loop(ty: &str, root: &str) -> Vec<String> {
    let [aarch64, ..] = other_machines();
    let text = format!("ENTRY main {{ x = {ty}[4096] parameter(0)  ROOT y = {root} }}");
    let assembly = lowered(&text, &aarch64).program.assembly_text().unwrap();
    let block = assembly.split("block").find(|block| block.contains("ldr q")).expect(&assembly);
    block
        .lines()
        .skip(1)
        .filter_map(|line| Some(line.split_whitespace().next()?.to_owned()))
        .collect()
}

#[test]
fn an_arm_loop_takes_four_vectors_and_makes_no_constant() {
    let body = arm_inner_loop("f32", "tanh(x)");
    assert_eq!(body.iter().filter(|mnemonic| *mnemonic == "fdiv").count(), 4, "{body:?}");
    let makes_constant =
        |mnemonic: &String| ["movz", "movk", "movi", "dup", "fmov"].contains(&&mnemonic[..]);
    assert!(!body.iter().any(makes_constant), "{body:?}");
}

#[test]
fn arm_conversions_and_shuffles_are_its_own_instructions() {
    for (ty, root, instruction) in [
        ("s64", "f64[4096] convert(x)", "scvtf"),
        ("u64", "f64[4096] convert(x)", "ucvtf"),
        ("f64", "s64[4096] convert(x)", "fcvtzs"),
        ("f64", "u32[4096] convert(x)", "uqxtn"),
        ("s64", "s32[4096] convert(x)", "uzp1"),
        ("u32", "popcnt(x)", "uaddlp"),
        ("f64", "reverse(x), dimensions={0}", "ext"),
    ] {
        let body = arm_inner_loop(ty, root);
        assert!(body.iter().any(|mnemonic| mnemonic == instruction), "{root}: {body:?}");
        // Neither a call, nor a lane on its way to an integer register.
        assert!(
            !body.iter().any(|mnemonic| ["bl", "blr", "umov", "tbl"].contains(&&mnemonic[..])),
            "{body:?}"
        );
    }
}
