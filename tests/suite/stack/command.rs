//! The `hlojit` command, as a user runs it.

#![cfg(feature = "cli")]

use std::fs::{self, File};
use std::process::Command;

use hlojit::arrays::{self, Format};
use tempfile::TempDir;

use super::*;

/// A folder with `module.hlo`, and `args.npz` holding one `f32[4]`.
struct Folder(TempDir);

struct Outcome {
    code: i32,
    stdout: String,
    stderr: String,
}

impl Folder {
    fn new(module: &str) -> Self {
        let folder = Self(TempDir::new().unwrap());
        fs::write(folder.path("module.hlo"), module).unwrap();
        let file = File::create(folder.path("args.npz")).unwrap();
        arrays::write_npz(file, &vector(&[1.0, 2.0, 3.0, 4.5]).leaves()).unwrap();
        folder
    }

    fn path(&self, name: &str) -> std::path::PathBuf {
        self.0.path().join(name)
    }

    fn save(&self, name: &str, format: Format, arrays: &[(&str, &ArrayLiteral)]) {
        format.write(File::create(self.path(name)).unwrap(), arrays).unwrap();
    }

    /// The names of the folder's files, hidden ones included.
    fn listing(&self) -> Vec<String> {
        let names = self.0.path().read_dir().unwrap().map(|entry| entry.unwrap().file_name());
        let mut names = Vec::from_iter(names.map(|name| name.into_string().unwrap()));
        names.sort();
        names
    }

    fn hlojit(&self, line: &str) -> Outcome {
        let mut command = Command::new(env!("CARGO_BIN_EXE_hlojit"));
        let output = command.args(line.split(' ')).current_dir(&self.0).output().unwrap();
        let [stdout, stderr] =
            [output.stdout, output.stderr].map(|b| String::from_utf8(b).unwrap());
        Outcome { code: output.status.code().unwrap(), stdout, stderr }
    }

    /// The output of a line that succeeds, which must be the same on both back ends.
    #[track_caller]
    fn succeeds(&self, line: &str) -> String {
        let outcomes =
            BACKENDS.iter().map(|backend| self.hlojit(&format!("{line} --backend {backend}")));
        let outcomes: Vec<_> = outcomes.collect();
        for outcome in &outcomes {
            assert_eq!(
                (outcome.code, &outcome.stdout),
                (0, &outcomes[0].stdout),
                "{}",
                outcome.stderr
            );
        }
        outcomes[0].stdout.clone()
    }

    #[track_caller]
    fn fails(&self, line: &str, words: &str) {
        for backend in BACKENDS {
            let Outcome { code, stderr, .. } = self.hlojit(&format!("{line} --backend {backend}"));
            assert!(
                code == 1 && stderr.starts_with("error: ") && stderr.contains(words),
                "{code}: {stderr}"
            );
        }
    }
}

#[test]
fn run_prints_or_saves_the_result() {
    let folder = Folder::new(NEGATE);
    assert_eq!(
        folder.succeeds("run module.hlo args.npz"),
        "result: f32[4]\n[-1.0 -2.0 -3.0 -4.5]\n"
    );
    assert_eq!(folder.succeeds("run module.hlo args.npz --out out.npz --threads 1 --strict"), "");
    let saved = arrays::read(folder.path("out.npz")).unwrap();
    let saved = saved[0].to_literal(hlojit::ElementType::F32).unwrap();
    assert_eq!(saved.as_slice::<f32>().unwrap(), [-1.0, -2.0, -3.0, -4.5]);
    assert_eq!(folder.0.path().read_dir().unwrap().count(), 3);
}

#[test]
fn a_failure_names_its_cause_and_leaves_the_output_alone() {
    let folder = Folder::new(&NEGATE.replace('4', "5"));
    fs::write(folder.path("out.npz"), "old").unwrap();
    folder.fails(
        "run module.hlo args.npz --out out.npz",
        "argument 0 (x) must be f32[5], but is f32[4]",
    );
    folder.fails("run module.hlo args.npz args.npz --out out.npz", "keep_unused=True");
    folder.fails("run module.hlo --out out.npz", "no array for `x`");
    folder.fails("run missing.hlo --out out.npz", "missing.hlo");
    folder.fails("run module.hlo out.npz", "out.npz: this is not a .npy");
    folder.fails("run module.hlo --random --out nowhere/out.npz", "cannot write nowhere/out.npz");
    folder.fails("run module.hlo --random --memory-limit 1 --out out.npz", "memory limit");
    assert_eq!(fs::read(folder.path("out.npz")).unwrap(), b"old");
}

#[test]
fn wrong_usage_exits_with_2() {
    let folder = Folder::new(NEGATE);
    for flags in ["--threads 0", "--timeout=-1", "--backend gpu", "--dump-snapshots"] {
        assert_eq!(folder.hlojit(&format!("run module.hlo {flags}")).code, 2, "{flags}");
    }
}

#[test]
fn random_arguments_follow_the_seed_and_fill_the_gaps() {
    let folder = Folder::new(STEP);
    let unseeded = folder.succeeds("run module.hlo --random");
    assert_eq!(unseeded, folder.succeeds("run module.hlo --random 0"));
    assert_ne!(unseeded, folder.succeeds("run module.hlo --random 1"));
    assert_ne!(unseeded, folder.succeeds("run module.hlo args.npz --random"));
}

#[test]
fn nothing_waits_for_ever() {
    let endless =
        Folder::new(&ENDLESS.replace("start = s32[] parameter(0)", "start = s32[] constant(1)"));
    endless.fails("run module.hlo --timeout 0.05", "deadline");
    let starved =
        Folder::new("ENTRY e { t = token[] after-all()  ROOT i = (f32[], token[]) infeed(t) }");
    starved.fails("run module.hlo", "infeed");
}

#[test]
fn bench_reports_every_run() {
    for text in [NEGATE.to_owned(), STEP.replace("may-alias", "must-alias")] {
        for backend in BACKENDS {
            let line = format!("bench module.hlo --random --repeats 7 --json --backend {backend}");
            let report: serde_json::Value =
                Folder::new(&text).hlojit(&line).stdout.parse().unwrap();
            assert_eq!(report["run_seconds"].as_array().unwrap().len(), 7);
            assert!(report["compile_seconds"][0].as_f64().unwrap() > 0.0);
            assert!(report["scratch_bytes"].is_u64());
        }
    }
}

#[test]
fn a_dumped_snapshot_replays_and_a_changed_one_fails() {
    let folder = Folder::new(STEP);
    let printed = folder.succeeds("run module.hlo args.npz args.npz --dump-to . --dump-snapshots");
    let name = "module_0000.step.execution_0000.hlo_snapshot.pb";
    assert_eq!(folder.succeeds(&format!("replay {name}")), printed);

    // The first argument was donated and overwritten, but the snapshot has what it was.
    let mut snapshot = hlojit::Snapshot::from_file(folder.path(name)).unwrap();
    assert_eq!(snapshot.arguments[0], vector(&[1.0, 2.0, 3.0, 4.5]));
    snapshot.result =
        Some(Literal::Tuple(vec![vector(&[0.0; 4]), vector(&[1.0, 4.0, 9.1, 20.25])]));
    fs::write(folder.path("changed.pb"), snapshot.to_proto()).unwrap();
    folder.fails(
        "replay changed.pb --out out.npz",
        "in result[1], 1 of 4 elements differ; element 2 is 9.0, not 9.1",
    );
    assert!(!folder.path("out.npz").exists());
    assert_eq!(folder.succeeds("replay changed.pb --tolerance 0.01"), printed);

    fs::write(folder.path("module.pb"), snapshot.module.to_proto()).unwrap();
    folder.fails("replay module.pb", "not an HloSnapshot");
    folder.succeeds("run module.pb --random --dump-to other --dump-filter negate");
    assert!(!folder.path("other").exists());
}

#[test]
fn a_repeated_command_draws_the_same_numbers_and_another_module_others() {
    let folder = Folder::new(random::DRAW);
    let printed = folder.succeeds("run module.hlo --dump-to . --dump-snapshots");
    assert_eq!(folder.succeeds("replay module_0000.draw.execution_0000.hlo_snapshot.pb"), printed);
    assert_eq!(folder.succeeds("run module_0000.draw.before_optimizations.txt"), printed);
    let other = Folder::new(&random::DRAW.replace("ROOT", "c = s32[] negate(a) ROOT"));
    assert_ne!(other.succeeds("run module.hlo"), printed);
}

#[test]
fn an_unoptimized_snapshot_replays() {
    let field = |tag: u8, contents: &[u8]| {
        let mut bytes = vec![tag << 3 | 2];
        prost::encode_length_delimiter(contents.len(), &mut bytes).unwrap();
        [&bytes, contents].concat()
    };
    let program = field(1, &module(NEGATE).to_proto());
    let partition = field(2, &field(1, &vector(&[1.0; 4]).to_proto()));
    let folder = Folder::new("");
    let write =
        |count| fs::write(folder.path("s.pb"), [program.clone(), partition.repeat(count)].concat());
    write(1).unwrap();
    assert!(folder.succeeds("replay s.pb").ends_with("[-1.0 -1.0 -1.0 -1.0]\n"));
    write(2).unwrap();
    folder.fails("replay s.pb", "HloUnoptimizedSnapshot of 2 partitions");
}

#[test]
fn the_example_model_runs_on_its_checkpoint() {
    let folder = Folder::new(include_str!("../../../examples/models/classify.hlo"));
    let models = std::path::Path::new(env!("CARGO_MANIFEST_DIR")).join("examples/models");
    for name in ["classify.safetensors", "points.npy"] {
        fs::copy(models.join(name), folder.path(name)).unwrap();
    }
    folder.succeeds("run module.hlo points.npy classify.safetensors --out out.npz");
    let saved = arrays::read(folder.path("out.npz")).unwrap();
    let saved = saved[0].to_literal(hlojit::ElementType::F32).unwrap();
    let rows = saved.as_slice::<f32>().unwrap().chunks(3);
    assert!(rows.map(|row| row.iter().position(|&p| p > 0.9)).eq([0, 0, 1, 1, 2, 2].map(Some)));
}

#[test]
fn profile_prints_a_table_or_json_and_writes_a_trace() {
    let folder = Folder::new(STEP);
    for backend in BACKENDS {
        let line = format!("profile module.hlo --random --repeats 2 --backend {backend}");
        let table = folder.hlojit(&format!("{line} --top 1 --trace trace.json")).stdout;
        assert!(table.contains("GFLOP/s") && table.contains(" more"), "{table}");
        assert!(fs::read_to_string(folder.path("trace.json")).unwrap().contains("traceEvents"));
        let json: serde_json::Value =
            folder.hlojit(&format!("{line} --json")).stdout.parse().unwrap();
        let kernels = json["kernels"].as_array().unwrap();
        assert!(kernels.iter().any(|kernel| kernel["instructions"][0] == "square"), "{json}");
        assert!(kernels.iter().all(|kernel| kernel["seconds"].is_f64()), "{json}");
    }
}

#[test]
#[cfg(target_os = "linux")]
fn a_perf_map_names_the_kernels() {
    let folder = Folder::new("HloModule m ENTRY e { x = f32[99] parameter(0) ROOT y = tanh(x) }");
    let mut command = Command::new(env!("CARGO_BIN_EXE_hlojit"));
    command.args("run module.hlo --random --perf-map --out out.npz".split(' '));
    let mut child = command.current_dir(&folder.0).spawn().unwrap();
    assert!(child.wait().unwrap().success());
    let path = format!("/tmp/perf-{}.map", child.id());
    let map = fs::read_to_string(&path).unwrap();
    fs::remove_file(path).unwrap();
    let line = map.lines().find(|line| line.ends_with(" y")).expect(&map);
    let [address, size, name, _] = line.split(' ').collect::<Vec<_>>()[..] else {
        panic!("{line}")
    };
    assert!([address, size].iter().all(|text| u64::from_str_radix(text, 16).unwrap() > 0));
    assert!(name.starts_with("kernel#"), "{line}");
}

#[test]
fn the_module_is_dumped_after_each_pass_that_changes_it() {
    let folder = Folder::new("ENTRY e { x = f32[4] parameter(0) y = tanh(x) ROOT z = abs(y) }");
    assert_eq!(folder.hlojit("run module.hlo args.npz --dump-to d --dump-passes").code, 0);
    let mut paths = fs::read_dir(folder.path("d")).unwrap().map(|entry| entry.unwrap().path());
    let fused = paths.find(|path| path.to_string_lossy().ends_with(".after_fusion.txt")).unwrap();
    assert!(HloModule::from_file(fused).unwrap().to_string().contains("kind=kLoop"));
}

#[test]
fn ordinary_mistakes_are_named() {
    let folder = Folder::new(NEGATE);
    folder.fails("run args.npz module.hlo", "the module must come first");
    folder.fails("run module.hlo", "or --random");
    let unmarked = NEGATE.encode_utf16().flat_map(u16::to_le_bytes).collect();
    for (contents, words) in [
        (format!("WARNING: no GPU\n{NEGATE}").into_bytes(), "1:1: expected a module"),
        (format!("{NEGATE}\nNone\n").into(), "3:1: expected a computation, or the end"),
        (NEGATE.replace("  ", "\u{a0}").into(), "found the character U+00A0"),
        (unmarked, "byte-order mark"),
    ] {
        fs::write(folder.path("saved.hlo"), contents).unwrap();
        folder.fails("run saved.hlo args.npz", words);
    }
}

#[test]
fn open_sizes_come_from_the_arguments_for_inspection_and_on_replicas() {
    let folder = Folder::new(
        "func.func @main(%x: tensor<?xf32>) {
            %y = stablehlo.negate %x : tensor<?xf32>
            return %y : tensor<?xf32>
        }",
    );
    assert!(folder.hlojit("inspect module.hlo args.npz").stdout.contains("f32[4]"));
    let rows = hlojit::ArrayLiteral::from_slice(&[2, 3], &[1f32, 2.0, 3.0, 4.0, 5.0, 6.0]).unwrap();
    arrays::write_npz(File::create(folder.path("rows.npz")).unwrap(), &[&rows]).unwrap();
    let printed = folder.succeeds("run module.hlo rows.npz --replicas 2");
    assert!(printed.contains("f32[2,3]") && printed.contains("-6"), "{printed}");
}

#[test]
fn a_file_is_not_written_over_the_module_or_into_nowhere() {
    let folder = Folder::new(NEGATE);
    folder.fails("run module.hlo args.npz --out ./module.hlo", "it is an input");
    folder.fails("profile module.hlo args.npz --trace args.npz", "it is an input");
    assert_eq!(fs::read_to_string(folder.path("module.hlo")).unwrap(), NEGATE);

    let folder =
        Folder::new(ENDLESS.replace("parameter(0)  ROOT end", "constant(1)  ROOT end").as_str());
    folder.fails("run module.hlo --out .", "is a directory");
    folder.fails("profile module.hlo --trace missing/trace.json", "missing/trace.json");
}

#[test]
fn check_takes_arrays_or_a_snapshot() {
    let folder = Folder::new(NEGATE);
    let verdict = folder.succeeds("check module.hlo args.npz");
    assert!(verdict.contains("agree") || verdict.contains("identical"), "{verdict}");
    assert_eq!(folder.hlojit("run module.hlo args.npz --dump-to . --dump-snapshots").code, 0);
    let snapshot = "module_0000.negate.execution_0000.hlo_snapshot.pb";
    assert_eq!(folder.succeeds(&format!("check {snapshot}")), verdict);
}

#[test]
fn inspect_prints_each_stage() {
    let folder = Folder::new("ENTRY main { x = f32[99] parameter(0)  ROOT y = negate(abs(x)) }");
    for (stage, words) in [
        ("signature", "input 0: x f32[99]"),
        ("hlo", "negate("),
        ("optimized", "fusion("),
        ("plan", "kernel y"),
        ("clif", "block0"),
        ("asm", "ret"),
        ("dot", "subgraph cluster"),
    ] {
        let Outcome { code, stdout, .. } =
            folder.hlojit(&format!("inspect module.hlo --stage {stage}"));
        assert!(code == 0 && stdout.contains(words), "{stage}: {stdout}");
    }
}

#[test]
fn a_text_may_end_with_ctrl_z() {
    let folder = Folder::new(NEGATE);
    let clean = folder.succeeds("run module.hlo args.npz");
    for padding in [0, 600] {
        fs::write(folder.path("module.hlo"), format!("{NEGATE}{:padding$}\r\n\x1a", "")).unwrap();
        assert_eq!(folder.succeeds("run module.hlo args.npz"), clean);
    }
}

const SUBTRACT: &str = "ENTRY main {
  Arg_0 = s32[] parameter(0)
  Arg_1 = s32[] parameter(1)
  ROOT left = subtract(Arg_0, Arg_1)
}";

/// A `.safetensors` file with a string, `note`, and the `s32` scalar `Arg_1`.
fn with_a_string(note: &str) -> Vec<u8> {
    let header = format!(
        r#"{{"Arg_1":{{"dtype":"I32","shape":[],"data_offsets":[0,4]}},
            "{note}":{{"dtype":"STRING","shape":[],"data_offsets":[4,6]}}}}"#
    );
    [&(header.len() as u64).to_le_bytes(), header.as_bytes(), b"\x01\0\0\0hi"].concat()
}

#[test]
fn names_that_match_nothing_bind_only_in_an_order_that_the_user_gave() {
    let folder = Folder::new(SUBTRACT);
    let [total, spent] = [10, 1].map(ArrayLiteral::scalar::<i32>);
    let both = [("total", &total), ("spent", &spent)];
    folder.save("both.npz", Format::Npz, &both);
    folder.save("keyword.npz", Format::Npz, &[("spent", &spent), ("arr_0", &total)]);
    folder.save(
        "extra.npz",
        Format::Npz,
        &[("step", &total), ("arr_0", &total), ("arr_1", &spent)],
    );
    folder.save(
        "numbered.safetensors",
        Format::Safetensors,
        &[("arr_1", &spent), ("arr_0", &total)],
    );
    for file in ["both.npz", "keyword.npz", "extra.npz", "numbered.safetensors"] {
        assert_eq!(folder.succeeds(&format!("run module.hlo {file}")), "result: s32[]\n9\n");
    }
    folder.save("both.safetensors", Format::Safetensors, &both);
    folder.fails("run module.hlo both.safetensors", "`Arg_0`, `Arg_1`");
    folder.fails("run module.hlo both.safetensors", "way to bind `total`, `spent`");
    folder.save("one.safetensors", Format::Safetensors, &both[..1]);
    folder.fails("run module.hlo one.safetensors --random", "way to bind `total`");
}

#[test]
fn safetensors_bind_by_shape_and_type_where_those_leave_one_choice() {
    let counting = |dims: &[usize]| {
        ArrayLiteral::from_slice(dims, &Vec::from_iter(0..dims.iter().product::<usize>() as i32))
            .unwrap()
    };
    let folder = Folder::new(
        "ENTRY main { p = s32[<=4] parameter(0)  q = f32[4] parameter(1)  r = s32[<=2] parameter(2)
           ROOT t = tuple(p, q, r) }",
    );
    let (short, long, spare) = (counting(&[1]), counting(&[3]), counting(&[]));
    folder.save(
        "w.safetensors",
        Format::Safetensors,
        &[("a", &short), ("b", &long), ("c", &spare)],
    );
    assert_eq!(
        folder.succeeds("run module.hlo args.npz w.safetensors"),
        "result[0]: s32[3]\n[0 1 2]\nresult[1]: f32[4]\n[1.0 2.0 3.0 4.5]\nresult[2]: s32[1]\n[0]\n"
    );
    folder.save("w.safetensors", Format::Safetensors, &[("a", &long), ("b", &long)]);
    folder.fails("run module.hlo args.npz w.safetensors", "way to bind `a`, `b`");

    let folder = Folder::new(
        "func.func @main(%x: tensor<?x3xi32>, %y: tensor<?xi32>) {
            return %x, %y : tensor<?x3xi32>, tensor<?xi32>
        }",
    );
    let (rows, matrices) = (counting(&[2, 5]), counting(&[2, 4, 3]));
    folder.save("w.safetensors", Format::Safetensors, &[("a", &rows), ("b", &matrices)]);
    let printed = folder.succeeds("run module.hlo w.safetensors --replicas 2");
    assert!(printed.contains("[0]: s32[2,4,3]") && printed.contains("[1]: s32[2,5]"), "{printed}");
}

#[test]
fn a_string_in_a_file_matters_only_to_a_parameter_that_needs_it() {
    let folder = Folder::new(SUBTRACT);
    folder.save("x.npy", Format::Npy, &[("", &ArrayLiteral::scalar(10))]);
    fs::write(folder.path("shard.safetensors"), with_a_string("note")).unwrap();
    let index = r#"{"weight_map": {"note": "shard.safetensors", "Arg_1": "shard.safetensors"}}"#;
    fs::write(folder.path("model.safetensors.index.json"), index).unwrap();
    for file in ["shard.safetensors", "model.safetensors.index.json"] {
        assert_eq!(folder.succeeds(&format!("run module.hlo {file} x.npy")), "result: s32[]\n9\n");
    }
    fs::write(folder.path("needed.safetensors"), with_a_string("Arg_0")).unwrap();
    folder.fails("run module.hlo needed.safetensors", "cannot read the entry `Arg_0`");
    fs::write(folder.path("surplus.safetensors"), with_a_string("arr_0")).unwrap();
    folder.fails("run module.hlo x.npy surplus.safetensors", "cannot read the entry `arr_0`");

    // Where names match nothing, the string is passed over, but never if it may be an argument.
    let mut archive = zip::ZipWriter::new(File::create(folder.path("first.npz")).unwrap());
    for (name, contents) in [("note", b"hi".into()), ("x", fs::read(folder.path("x.npy")).unwrap())]
    {
        archive.start_file(name, zip::write::SimpleFileOptions::default()).unwrap();
        std::io::Write::write_all(&mut archive, &contents).unwrap();
    }
    archive.finish().unwrap();
    assert_eq!(folder.succeeds("run module.hlo first.npz x.npy"), "result: s32[]\n0\n");
    folder.fails("run module.hlo first.npz --random", "(Arg_0): cannot read the entry `note`");
}

const OUTFEED: &str = "HloModule fed
ENTRY main {
  x = u32[] replica-id()
  y = f32[] constant(2.5)
  start = token[] after-all()
  next = token[] outfeed(tuple(x, y), start)
  end = token[] outfeed(add(x, x), next)
  ROOT z = negate(y)
}";

#[test]
fn the_outfeed_follows_the_result() {
    let folder = Folder::new(OUTFEED);
    let printed = folder.succeeds("run module.hlo --dump-to . --dump-snapshots");
    let outfeed = "outfeed_0: u32[]\n0\noutfeed_1: f32[]\n2.5\noutfeed_2: u32[]\n0\n";
    assert_eq!(printed, format!("result: f32[]\n-2.5\n{outfeed}"));
    let replayed = folder.succeeds("replay module_0000.fed.execution_0000.hlo_snapshot.pb");
    assert_eq!(replayed, printed);
    for name in ["out.npz", "out.safetensors"] {
        folder.succeeds(&format!("run module.hlo --replicas 3 --out {name}"));
        let saved = arrays::read(folder.path(name)).unwrap();
        let listed = "[arr_0: f32[3], outfeed_0: u32[3], outfeed_1: f32[3], outfeed_2: u32[3]]";
        assert_eq!(format!("{saved:?}"), listed);
        let last = saved[3].to_literal(hlojit::ElementType::U32).unwrap();
        assert_eq!(last.as_slice::<u32>().unwrap(), [0, 2, 4]);
    }
    folder.fails("run module.hlo --out out.npy", "no room for the outfeed");

    let uneven = Folder::new(
        "quiet { t = token[] parameter(0) }
         loud { t = token[] parameter(0)  x = s32[] constant(1)  ROOT u = token[] outfeed(x, t) }
         ENTRY main { t = token[] after-all()  id = u32[] replica-id()  i = s32[] convert(id)
           u = token[] conditional(i, t, t), branch_computations={quiet, loud}  ROOT r = negate(i) }",
    );
    uneven.fails("run module.hlo --replicas 2", "nothing on device 0, and s32[] on device 1");
}

#[test]
fn the_result_has_the_format_that_its_name_says() {
    let folder = Folder::new(NEGATE);
    for (name, opening) in [
        ("r.npy", &b"\x93NUMPY"[..]),
        ("R.NPY", b"\x93NUMPY"),
        ("r", b"PK"),
        ("r.safetensors", b"@\0"),
    ] {
        folder.succeeds(&format!("run module.hlo args.npz --out {name}"));
        assert!(fs::read(folder.path(name)).unwrap().starts_with(opening), "{name}");
        let printed = folder.succeeds(&format!("run module.hlo {name}"));
        assert_eq!(printed, "result: f32[4]\n[1.0 2.0 3.0 4.5]\n");
    }
}

#[test]
fn a_result_that_cannot_be_saved_is_refused_before_the_run() {
    // A run would fail with another message.
    let folder = Folder::new(
        "ENTRY e { t = token[] after-all()  ROOT i = ((f32[], c128[]), token[]) infeed(t) }",
    );
    folder.fails("run module.hlo --out r.npy", "one array, not 2; use .npz");
    folder.fails("run module.hlo --out r.safetensors", "cannot hold c128");
    folder.fails("run module.hlo --out r.csv", "not .csv");
    folder.fails("run module.hlo --out new/", "is a directory");
    folder.fails(&format!("run module.hlo --out {}.npz", "r".repeat(300)), "cannot write rrr");
    if cfg!(target_os = "linux") {
        // Not even root can make a file here.
        folder.fails("run module.hlo --out /proc/r.npz", "cannot write /proc/r.npz");
    }
    assert_eq!(folder.listing(), ["args.npz", "module.hlo"]);
}

#[test]
#[cfg(unix)]
fn a_write_that_runs_out_of_room_gives_one_message_and_keeps_the_old_file() {
    let folder = Folder::new("ENTRY e { ROOT x = s32[99999] iota(), iota_dimension=0 }");
    for name in ["r.npz", "r.npy", "r.safetensors"] {
        fs::write(folder.path(name), "old").unwrap();
        let script = format!("ulimit -f 8; exec \"$0\" run module.hlo --out {name}");
        let mut command = Command::new("sh");
        command.args(["-c", &script, env!("CARGO_BIN_EXE_hlojit")]).current_dir(&folder.0);
        let output = command.output().unwrap();
        let cause = std::io::Error::from_raw_os_error(libc::EFBIG);
        let message = format!("error: cannot write {name}: {cause}\n");
        assert_eq!(String::from_utf8_lossy(&output.stderr), message);
        assert_eq!(output.status.code(), Some(1));
        assert_eq!(fs::read(folder.path(name)).unwrap(), b"old");
    }
    assert_eq!(folder.listing(), ["args.npz", "module.hlo", "r.npy", "r.npz", "r.safetensors"]);
}

#[test]
#[cfg(unix)]
fn a_signal_while_saving_leaves_no_partial_file() {
    use std::os::unix::process::{CommandExt, ExitStatusExt};

    let folder = Folder::new("ENTRY e { ROOT x = s32[16000000] iota(), iota_dimension=0 }");
    let is_partial = |name: &String| {
        name.starts_with('.') && fs::metadata(folder.path(name)).is_ok_and(|file| file.len() > 0)
    };
    for signal in [libc::SIGINT, libc::SIGTERM] {
        fs::write(folder.path("r.npz"), "old").unwrap();
        let mut command = Command::new(env!("CARGO_BIN_EXE_hlojit"));
        command.args("run module.hlo --out r.npz".split(' ')).current_dir(&folder.0);
        // SAFETY: `signal` is async-signal-safe. A test in the background inherits an ignored SIGINT.
        unsafe {
            command.pre_exec(move || {
                libc::signal(signal, libc::SIG_DFL);
                Ok(())
            })
        };
        let mut child = command.spawn().unwrap();
        while child.try_wait().unwrap().is_none() {
            if folder.listing().iter().any(is_partial) {
                // SAFETY: the child has not been waited for, so the id is still its own.
                unsafe { libc::kill(child.id() as i32, signal) };
                break;
            }
        }
        // On a busy machine the command may have finished first, and then its file is whole.
        let status = child.wait().unwrap();
        assert!(status.success() || status.signal() == Some(signal), "{status}");
        assert_eq!(folder.listing(), ["args.npz", "module.hlo", "r.npz"]);
        let is_old = fs::read(folder.path("r.npz")).unwrap() == b"old";
        assert!(is_old || arrays::read(folder.path("r.npz")).is_ok());
    }
}
