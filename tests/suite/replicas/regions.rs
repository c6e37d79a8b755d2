//! Programs over a mesh, and their manual regions. tests/formats/export_meshes.py writes the files.

use std::time::Duration;

use hlojit::{CancellationToken, ErrorKind, RunOptions, Signature, Stage, Verdict};

use super::failures::{DIVERGING, FAIL, PERMUTE, REDUCE, RETURN, SPIN};
use super::*;

const FORMS: [&[u8]; 4] = [
    include_bytes!("../../formats/mesh_shardy.mlir"),
    include_bytes!("../../formats/mesh_shardy.export"),
    include_bytes!("../../formats/mesh_gspmd.mlir"),
    include_bytes!("../../formats/mesh_gspmd.export"),
];

const X: [i32; 16] = [0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15];
const W: [i32; 8] = [1, 0, 0, 1, 1, 0, 0, 2];
const SWAPPED: [i32; 16] = [2, 3, 0, 1, 6, 7, 4, 5, 110, 111, 108, 109, 114, 115, 112, 113];

#[test]
fn every_form_runs_on_whole_arrays() {
    let arguments = [array(&[4, 4], &X), array(&[4, 2], &W)];
    let expected = Literal::Tuple(vec![
        array(&[4, 2], &[2, 7, 10, 19, 18, 31, 26, 43]),
        array(&[4, 4], &SWAPPED),
        array(&[4, 4], &X.map(|x| 2 * x)),
        array(&[2], &[2, 3]),
    ]);
    for (bytes, options) in FORMS.iter().flat_map(|bytes| options().map(move |o| (bytes, o))) {
        let (runner, module) = (HloRunner::new(options), HloModule::from_bytes(bytes, "").unwrap());
        assert_eq!(module.partition_count(), 1);
        let copies =
            [HloModule::parse(&module.to_string()), HloModule::from_proto(&module.to_proto())];
        for module in copies.into_iter().map(Result::unwrap).chain([module]) {
            assert_eq!(runner.execute(module, &arguments).unwrap(), expected);
        }
    }
}

#[test]
fn a_module_in_shards_takes_and_gives_stacks() {
    for bytes in FORMS {
        let module = HloModule::from_bytes_in_shards(bytes, "").unwrap();
        let signature = Signature::of(&module);
        let inputs = signature.inputs().iter().map(|input| input.sharding());
        let outputs = signature.outputs().iter().map(|output| output.sharding());
        let shards =
            Vec::from_iter(inputs.chain(outputs).map(|s| s.map(|s| s.shards_of_devices())));
        // Of the results, the first is as stated, the second as its region gives it, and the third as `x`.
        let of_x = Some(vec![0, 2, 1, 3]);
        assert_eq!(
            shards,
            [of_x.clone(), None, Some(vec![0, 1, 0, 1]), Some(vec![0, 0, 1, 1]), of_x, None]
        );

        let arguments = [array(&[4, 1, 4], &X), array(&[4, 2], &W)];
        let expected = Literal::Tuple(vec![
            array(&[2, 4, 1], &[2, 10, 18, 26, 7, 19, 31, 43]),
            array(&[2, 2, 4], &SWAPPED),
            array(&[4, 1, 4], &X.map(|x| 2 * x)),
            array(&[2], &[2, 3]),
        ]);
        assert_eq!(HloRunner::default().execute(module, &arguments).unwrap(), expected);
    }
}

#[test]
fn regions_can_be_checked_and_inspected() {
    let module = HloModule::from_bytes(FORMS[0], "").unwrap();
    let arguments = [array(&[4, 4], &X), array(&[4, 2], &W)];
    let verdict = HloRunner::default().check(&module, &arguments, &RunOptions::new());
    assert_eq!(verdict, Ok(Verdict::Identical));
    let describe = |stage| hlojit::inspect(module.clone(), stage, &CompileOptions::new()).unwrap();
    assert!(describe(Stage::Optimized).contains("collective-permute"));
    assert!(describe(Stage::Plan).contains("hlojit.manual_region.1:"));
}

/// A module on a mesh of 2 by 2 devices, whose one region doubles its argument.
fn doubling(
    in_sharding: &str,
    out_sharding: &str,
    [shard, result]: [&str; 2],
) -> Result<HloModule> {
    HloModule::parse(&format!(
        r#"module attributes {{mhlo.num_partitions = 4 : i32}} {{
          sdy.mesh @mesh = <["a"=2, "b"=2], device_ids=[3, 2, 1, 0]>
          func.func @main(%x: tensor<4xi32>) -> tensor<{result}xi32> {{
            %y = sdy.manual_computation(%x) in_shardings=[<@mesh, {in_sharding}>]
                out_shardings=[<@mesh, {out_sharding}>] manual_axes={{"a", "b"}} (%own: tensor<{shard}xi32>) {{
              %twice = stablehlo.add %own, %own : tensor<{shard}xi32>
              sdy.return %twice : tensor<{shard}xi32>
            }} : (tensor<4xi32>) -> tensor<{result}xi32>
            return %y : tensor<{result}xi32>
          }}
        }}"#
    ))
}

#[test]
fn shardings_say_where_each_shard_goes() {
    for (from, to, sizes, expected) in [
        (r#"[{"a", "b"}]"#, r#"[{"b", "a"}]"#, ["1", "4"], &[2, 200, 20, 2000][..]),
        (r#"[{"a"}]"#, r#"[{"a", "b"}]"#, ["2", "8"], &[2, 20, 2, 20, 200, 2000, 200, 2000]),
        (r#"[{"a", "b"}]"#, r#"[{"a"}], unreduced={"b"}"#, ["1", "2"], &[22, 2200]),
        (r#"[{}], unreduced={"a"}"#, r#"[{}], unreduced={"a"}"#, ["4", "4"], &[2, 20, 200, 2000]),
    ] {
        for options in options() {
            let module = doubling(from, to, sizes).unwrap();
            let result =
                HloRunner::new(options).execute(module, &[array(&[4], &[1, 10, 100, 1000])]);
            assert_eq!(result, Ok(array(&[expected.len()], expected)), "{from} to {to}");
        }
    }
}

#[test]
fn a_sharding_that_does_not_fit_is_refused() {
    for (sharding, cause) in [
        (r#"[{"c"}]"#, "no axis `c`"),
        (r#"[{"a", "a"}]"#, "overlap"),
        (r#"[{"a"}, {"b"}]"#, "cannot be cut"),
        (r#"[{"a"}]"#, "argument 0 cannot be s32[2]"),
    ] {
        assert_fails(doubling(sharding, r#"[{"a", "b"}]"#, ["1", "4"]), cause);
    }
}

/// Each of four devices does what its argument says, in a region.
fn diverging(shards: &str) -> HloModule {
    let computations = DIVERGING
        .replace("ENTRY main", "region")
        .replace(
            "replica_groups={}",
            "replica_groups={{0,1,2,3}}, channel_id=1, use_global_device_ids=true",
        )
        .replace("source_target_pairs", "channel_id=2, source_target_pairs");
    let entry = format!(
        r#"ENTRY main {{
          x = s32[4] parameter(0)
          ROOT y = s32[4] custom-call(x), custom_call_target="hlojit.manual_region",
            called_computations={{region}}, backend_config={{devices = 4, shards = [{shards}, array<i64: 0, 1, 2, 3>]}}
        }}"#
    );
    module("", &format!("{computations}\n{entry}"))
}

#[test]
fn a_failure_or_a_cancellation_stops_every_device_and_nothing_after() {
    for options in options().flat_map(|options| [1, 4].map(|n| options.clone().with_threads(n))) {
        let executable = hlojit::compile(diverging("array<i64: 0, 1, 2, 3>"), &options).unwrap();
        let token = CancellationToken::new();
        let run = |choices: [i32; 4], token: &CancellationToken| {
            let options = RunOptions::new().with_cancellation(token.clone());
            executable.call_with(&options, &[hlojit::ArrayView::vector(&choices)])?.to_literal()
        };
        assert_fails(run([REDUCE, SPIN, FAIL, SPIN], &token), "device 2");
        assert_fails(run([REDUCE, REDUCE, RETURN, REDUCE], &token), "never reach");
        let deadline = CancellationToken::with_timeout(Duration::from_millis(20)).unwrap();
        let stopped = run([REDUCE, SPIN, REDUCE, RETURN], &deadline);
        assert_eq!(stopped.unwrap_err().kind(), ErrorKind::Cancelled);
        assert_eq!(run([RETURN; 4], &token), Ok(array(&[4], &[RETURN; 4])));
        assert_eq!(run([PERMUTE; 4], &token), Ok(array(&[4], &[PERMUTE, 0, 0, PERMUTE])));
    }
}

#[test]
fn a_region_whose_shards_do_not_fit_is_refused() {
    for (shards, cause) in [
        ("array<i64: 0, 1, 2>", "a number for each"),
        ("array<i64: 0, 1, 2, 4>", "a number for each"),
        ("array<i64: 0, 0, 2, 3>", "no device"),
        ("array<i64: 0, 0, 1, 1>", "must be s32[2]"),
    ] {
        for options in options() {
            assert_fails(hlojit::compile(diverging(shards), &options), cause);
        }
    }
}
