//! Whatever goes wrong on one device ends the execution on all, with the first cause.

use std::time::Duration;

use hlojit::{CancellationToken, CustomCalls, ErrorKind};

use super::*;

/// Each device does what its argument says.
pub(super) const DIVERGING: &str = r#"
reduce { x = s32[] parameter(0)  ROOT y = s32[] all-reduce(x), replica_groups={}, to_apply=digits }
return { ROOT x = s32[] parameter(0) }
permute { x = s32[] parameter(0)  ROOT y = s32[] collective-permute(x), source_target_pairs={{0,3},{3,0}} }
fail {
  x = s32[] parameter(0)
  ROOT y = s32[] custom-call(x), custom_call_target="xla_ffi_python_cpu_callback", backend_config={index = 0 : ui64}
}
condition { i = s32[] parameter(0)  zero = s32[] constant(0)  ROOT go = pred[] compare(i, zero), direction=NE }
body { i = s32[] parameter(0)  ROOT j = s32[] negate(i) }
spin { x = s32[] parameter(0)  ROOT y = s32[] while(x), condition=condition, body=body }
ENTRY main {
  x = s32[] parameter(0)
  ROOT y = s32[] conditional(x, x, x, x, x, x), branch_computations={reduce, return, permute, fail, spin}
}"#;

pub(super) const REDUCE: i32 = 0;
pub(super) const RETURN: i32 = 1;
pub(super) const PERMUTE: i32 = 2;
pub(super) const FAIL: i32 = 3;
pub(super) const SPIN: i32 = 4;

fn diverge(
    options: CompileOptions,
    choices: [i32; 4],
    replicated: ReplicatedOptions,
) -> hlojit::Error {
    let (module, arguments) =
        (module(", replica_count=4", DIVERGING), choices.map(|x| array(&[], &[x])));
    run(&HloRunner::new(options), module, &arguments, &replicated).unwrap_err()
}

#[test]
fn an_error_stops_devices_that_wait_and_devices_that_compute() {
    for options in options() {
        let choices = [REDUCE, SPIN, FAIL, REDUCE];
        let error = diverge(options.clone(), choices, ReplicatedOptions::new());
        assert!(
            error.kind() == ErrorKind::NotFound && error.message().starts_with("device 2: "),
            "{error:?}"
        );

        let mut calls = CustomCalls::new();
        calls.register_python_callback(0, |_| panic!("no luck"));
        let error = diverge(options.with_custom_calls(calls), choices, ReplicatedOptions::new());
        assert!(
            error.kind() == ErrorKind::Internal && error.message().contains("no luck"),
            "{error:?}"
        );
    }
}

#[test]
fn a_deadline_stops_every_device() {
    for options in options() {
        let token = CancellationToken::with_timeout(Duration::from_millis(50)).unwrap();
        let error = diverge(
            options,
            [REDUCE, SPIN, REDUCE, SPIN],
            ReplicatedOptions::new().with_cancellation(token),
        );
        assert!(
            error.kind() == ErrorKind::Cancelled && error.message().contains("deadline"),
            "{error:?}"
        );
    }
}

#[test]
fn devices_that_disagree_about_the_next_collective_fail() {
    for options in options() {
        for (last, cause) in [(RETURN, "never reach"), (PERMUTE, "different collectives")] {
            let error =
                diverge(options.clone(), [REDUCE, REDUCE, REDUCE, last], ReplicatedOptions::new());
            assert!(error.message().contains(cause), "{error:?}");
        }
    }
}
