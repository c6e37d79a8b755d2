//! Feeds, device assignments and the service.

use hlojit::{Backend, Service};

use super::*;

/// Each step reads a value, reduces it with the other replicas', and writes that out.
const FEEDING_LOOP: &str = "
condition { left = s32[] parameter(0)  zero = s32[] constant(0)  ROOT go = pred[] compare(left, zero), direction=GT }
body {
  left = s32[] parameter(0)
  start = token[] after-all()
  fed = (s32[], token[]) infeed(start)
  value = s32[] get-tuple-element(fed), index=0
  read = token[] get-tuple-element(fed), index=1
  total = s32[] all-reduce(value), replica_groups={}, to_apply=digits
  mine = s32[] multiply(total, value)
  written = token[] outfeed(mine, read), outfeed_shape=s32[]
  one = s32[] constant(1)
  ROOT next = s32[] subtract(left, one)
}
ENTRY main { steps = s32[] parameter(0)  ROOT end = s32[] while(steps), condition=condition, body=body }";

const REDUCE: &str = "ENTRY main {
  x = s32[] parameter(0)
  ROOT y = s32[] all-reduce(x), replica_groups={}, to_apply=digits
}";

fn scalar(value: i32) -> Literal {
    array(&[], &[value])
}

#[test]
fn each_replica_has_its_own_feeds_which_a_failure_leaves_empty() {
    for options in options() {
        let runner = HloRunner::with_backend(Backend::new(options).with_device_count(3));
        let feed = |values: [i32; 2], fed: usize, read: i32| {
            let options = ReplicatedOptions::new()
                .with_replica_count(2)
                .with_device_assignment(vec![2, 0])
                .with_infeed(values.map(scalar).into(), fed);
            run(&runner, module("", FEEDING_LOOP), &[scalar(read)], &options)
        };
        assert_fails(feed([7, 8], 2, 3), "no more values");
        feed([7, 8], 5, 1).unwrap();
        let outfeeds: Vec<_> = feed([1, 2], 3, 3).unwrap().into_iter().map(|o| o.outfeed).collect();
        assert_eq!(outfeeds, [vec![scalar(12); 3], vec![scalar(24); 3]]);
    }
}

#[test]
fn many_more_devices_than_cores_make_progress() {
    for options in options() {
        let fed = ReplicatedOptions::new().with_replica_count(48).with_infeed(vec![scalar(0)], 20);
        let outputs = run(&HloRunner::new(options), module("", FEEDING_LOOP), &[scalar(20)], &fed);
        assert_eq!(
            outputs.unwrap().iter().map(|output| output.outfeed.len()).sum::<usize>(),
            48 * 20
        );
    }
}

#[test]
fn the_service_runs_a_group_of_devices_together() {
    for options in options() {
        let service = Service::replicated(Backend::new(options).with_device_count(3), 3).unwrap();
        let x = service.transfer_to_server(&scalar(7)).unwrap();
        let compile = |header| service.backend().compile(module(header, REDUCE)).unwrap();
        let y = service.execute(&*compile(", replica_count=3"), &[x]).unwrap();
        assert_eq!(service.transfer_to_client(y), Ok(scalar(777)));
        assert_fails(service.execute(&*compile(""), &[x]), "compiled for replicas=1");
    }
}

#[test]
fn a_run_on_the_wrong_devices_is_refused() {
    for options in options() {
        let (runner, two) = (HloRunner::new(options), || module(", replica_count=2", REDUCE));
        assert_eq!(runner.execute(module("", REDUCE), &[scalar(5)]), Ok(scalar(5)));
        assert_fails(runner.execute(two(), &[scalar(5)]), "compiled for replicas=2");
        assert_fails(
            run(&runner, two(), &vec![scalar(5); 3], &ReplicatedOptions::new()),
            "3 lists",
        );
        for (ordinals, cause) in [(vec![0, 0], "2 different devices"), (vec![0, 1], "no device 1")]
        {
            let assigned = ReplicatedOptions::new().with_device_assignment(ordinals);
            assert_fails(run(&runner, two(), &[scalar(5)], &assigned), cause);
        }
    }
}

#[test]
fn a_shard_map_that_is_not_partitioned_says_how_to_get_a_dump() {
    let entry = r#"ENTRY main {
      x = s32[8] parameter(0)
      ROOT y = s32[2] custom-call(x), custom_call_target="SPMDFullToShardShape"
    }"#;
    for options in options() {
        assert_fails(
            hlojit::compile(module(", num_partitions=4", entry), &options),
            "--xla_dump_to",
        );
    }
}

#[test]
fn each_device_draws_its_own_random_numbers_and_the_same_on_every_run() {
    let entry = "ENTRY main { ROOT state = u64[2] rng-get-and-update-state(), delta=5 }";
    let expected = [0, 1, 1 << 32, 1 << 32 | 1u64].map(|device| array(&[2], &[0x7012395, device]));
    for options in options() {
        let module = module(", replica_count=2, num_partitions=2", entry);
        let outputs =
            HloRunner::new(options).execute_replicated(module, &[&[]], &ReplicatedOptions::new());
        assert_eq!(
            Vec::from_iter(outputs.unwrap().into_iter().map(|output| output.result)),
            expected
        );
    }
}

#[test]
fn a_replicated_run_leaves_the_feeds_of_its_devices_alone() {
    let entry = "ENTRY main { x = s32[] parameter(0)  t = token[] after-all()
        both = (s32[], token[]) infeed(t)  ROOT y = s32[] get-tuple-element(both), index=0 }";
    let (runner, [zero, queued, fed]) = (HloRunner::default(), [0, 7, 9].map(|x| array(&[], &[x])));
    let (transfers, device) =
        (runner.backend().transfer_manager(), runner.backend().device(0).unwrap());
    transfers.transfer_literal_to_infeed(device, queued.clone());
    let (options, arguments) = (ReplicatedOptions::new().with_infeed(vec![fed.clone()], 1), [zero]);
    assert_eq!(run(&runner, module("", entry), &arguments, &options).unwrap()[0].result, fed);
    assert_eq!(runner.execute(module("", entry), &arguments).unwrap(), queued);
}
