//! Checks, options, streams, feeds and cancellation.

use std::sync::mpsc;
use std::thread;
use std::time::Duration;

use hlojit::{
    ArrayShape, ArrayView, CancellationToken, CustomCalls, Device, DumpOptions, ElementType,
    ExecutionInput, ExecutionProfile, HloRunner, RunOptions, ShapedBuffer, Stream,
};

use super::*;

#[test]
fn arguments_are_checked() {
    let text = "ENTRY e { a = f32[] parameter(0)  b = f32[2,3]{1,0} parameter(1)  ROOT c = f32[2,3] negate(b) }";
    let matrix = |dims: &[usize], layout: &[usize], device| {
        let shape = ArrayShape::new(ElementType::F32, dims).with_layout(layout).unwrap();
        let bytes = bytemuck::cast_slice(&[0.0f32; 6]);
        ShapedBuffer::from_view(&ArrayView::from_bytes(shape, bytes).unwrap(), device)
    };
    let scalar = ShapedBuffer::from_view(&ArrayView::scalar(&1.0f32), 0);
    for executable in executables(text) {
        let run =
            |second: &ShapedBuffer| executable.execute(&RunOptions::new(), &[&scalar, second]);
        let error = |second| run(&second).unwrap_err().to_string();
        assert!(run(&matrix(&[2, 3], &[1, 0], 0)).is_ok());
        assert_eq!(
            error(matrix(&[3, 2], &[1, 0], 0)),
            "Shape mismatch on parameter 1. Expected f32[2,3]{1,0}, but was f32[3,2]{1,0}."
        );
        assert!(error(matrix(&[2, 3], &[0, 1], 0)).ends_with("but was f32[2,3]{0,1}."));
        assert!(error(matrix(&[2, 3], &[1, 0], 1)).starts_with("Device mismatch on parameter 1."));
        let null = ShapedBuffer::new(&executable.signature().parameter_shapes()[1], 0);
        assert!(error(null).starts_with("parameter 1: the buffer of f32[2,3] is null"));
        let too_few = executable.execute(&RunOptions::new(), &[&scalar]);
        assert_fails(too_few, ErrorKind::InvalidArgument, "takes 2 arguments, but got 1");
    }
}

#[test]
fn a_result_has_the_runs_allocator_and_device_and_valid_tables() {
    let allocator = Arc::new(CountingAllocator::default());
    let profile = ExecutionProfile::new();
    let options = RunOptions::new()
        .with_allocator(allocator.clone())
        .with_device_ordinal(2)
        .with_profile(profile.clone());
    let argument = ShapedBuffer::from_view(&ArrayView::vector(&[1.0f32; 4]), 2);
    for executable in executables(STEP) {
        let result = executable.execute(&options, &[&argument, &argument]).unwrap();
        assert_eq!((allocator.live(), result.as_shaped_buffer().device_ordinal()), (3, 2));
        let table = [0, 1].map(|index| address(&result, &[index]).addr().to_ne_bytes());
        assert_eq!(result.as_shaped_buffer().root_buffer().bytes(), table.as_flattened());
        assert!(profile.compute_time_ns() >= 1);
        assert_eq!(profile.compile_time(), executable.compile_time());

        let elsewhere = options.clone().with_stream(Stream::new(&Device::new(0)));
        let refused = executable.execute(&elsewhere, &[&argument, &argument]);
        assert_fails(refused, ErrorKind::InvalidArgument, "its stream is on device 0");
    }
}

#[test]
fn many_threads_run_one_executable() {
    for executable in executables(NEGATE) {
        let run = |value: f32| {
            for _ in 0..200 {
                let result = executable.call(&[ArrayView::vector(&[value; 4])]).unwrap();
                assert_eq!(result.as_slice::<f32>(&[]).unwrap(), [-value; 4]);
            }
        };
        thread::scope(|scope| (1..5u8).for_each(|n| drop(scope.spawn(move || run(n.into())))));
    }
}

#[test]
fn several_streams_each_get_a_result() {
    let backend = Backend::default().with_device_count(2);
    let options = [0, 1].map(|device| backend.run_options(device).unwrap());
    let first = ShapedBuffer::from_view(&ArrayView::vector(&[1.0f32; 4]), 0);
    let second = ShapedBuffer::from_view(&ArrayView::vector(&[2.0f32; 4]), 1);
    for executable in executables(NEGATE) {
        let results = executable.execute_on_streams(&options, &[&[&first], &[&second]]).unwrap();
        let results: Vec<_> = results.iter().map(|result| result.to_literal().unwrap()).collect();
        assert_eq!(results, [vector(&[-1.0; 4]), vector(&[-2.0; 4])]);
        let refused = executable.execute_on_streams(&options, &[&[&first], &[&first]]);
        assert_fails(refused, ErrorKind::InvalidArgument, "Device mismatch");
    }
}

#[test]
fn an_asynchronous_run_waits_its_turn_and_a_synchronous_one_follows() {
    let stream = Stream::new(&Device::new(0));
    let options = RunOptions::new().with_stream(stream.clone());
    for executable in executables(NEGATE) {
        let mut inputs = vec![ExecutionInput::shared(buffer(&vector(&[1.0; 4])).into())];
        let refused = executable.clone().execute_async(&RunOptions::new(), &mut inputs);
        assert_fails(refused, ErrorKind::InvalidArgument, "needs a stream");

        let (open_gate, gate) = mpsc::channel::<()>();
        stream.enqueue(move || gate.recv().or(Ok(()))).unwrap();
        let pending = executable.clone().execute_async(&options, &mut inputs).unwrap();
        assert!(inputs.is_empty() && !pending.event().is_done());
        drop(open_gate);
        executable.call_with(&options, &[ArrayView::vector(&[0.0f32; 4])]).unwrap();
        assert!(pending.event().is_done());
        assert_eq!(pending.wait().unwrap().result().to_literal(), Ok(vector(&[-1.0; 4])));
    }
}

#[test]
fn values_pass_through_the_feeds_of_a_loop() {
    let text = "
    condition { s = (s32[], token[]) parameter(0)  i = s32[] get-tuple-element(s), index=0
      n = s32[] constant(2)  ROOT go = pred[] compare(i, n), direction=LT }
    body {
      s = (s32[], token[]) parameter(0)
      i = s32[] get-tuple-element(s), index=0
      t = token[] get-tuple-element(s), index=1
      fed = ((f32[2], f32[1]), token[]) infeed(t)
      pair = (f32[2], f32[1]) get-tuple-element(fed), index=0
      u = token[] get-tuple-element(fed), index=1
      x = f32[2] get-tuple-element(pair), index=0
      y = f32[1] get-tuple-element(pair), index=1
      out = (f32[1], f32[2]) tuple(y, f32[2] negate(x))
      v = token[] outfeed(out, u), outfeed_shape=(f32[1], f32[2])
      ROOT next = (s32[], token[]) tuple(s32[] add(i, s32[] constant(1)), v)
    }
    ENTRY e { start = (s32[], token[]) tuple(s32[] constant(0), token[] after-all())
      ROOT end = (s32[], token[]) while(start), condition=condition, body=body }";
    for executable in executables(text) {
        let backend = Backend::default();
        let (transfers, device) = (backend.transfer_manager(), backend.device(0).unwrap());
        let options = backend.run_options(0).unwrap();
        let pending = executable.clone().execute_async(&options, &mut Vec::new()).unwrap();
        for value in [1.0, 2.0] {
            let fed = Literal::Tuple(vec![vector(&[value, 5.0]), vector(&[value])]);
            transfers.transfer_literal_to_infeed(device, fed);
            let expected = Literal::Tuple(vec![vector(&[value]), vector(&[-value, -5.0])]);
            assert_eq!(transfers.transfer_literal_from_outfeed(device), Some(expected));
        }
        pending.wait().unwrap();
        transfers.close_outfeed(device);
        assert_eq!(transfers.transfer_literal_from_outfeed(device), None);

        let run = |options: &RunOptions| executable.execute(options, &[]);
        let soon = CancellationToken::with_timeout(Duration::from_millis(10)).unwrap();
        assert_fails(
            run(&options.clone().with_cancellation(soon)),
            ErrorKind::Cancelled,
            "deadline",
        );
        transfers.transfer_literal_to_infeed(device, vector(&[1.0]));
        assert_fails(run(&options), ErrorKind::InvalidArgument, "but was given f32[1]");
        transfers.close_infeed(device);
        assert_fails(run(&options), ErrorKind::InvalidArgument, "no more values");
        assert_fails(
            run(&RunOptions::new()),
            ErrorKind::InvalidArgument,
            "needs a run on a stream",
        );
    }
}

#[test]
fn a_token_or_a_deadline_stops_an_endless_loop() {
    for executable in executables(ENDLESS) {
        let run = |token: CancellationToken, start: i32| {
            executable.call_with(
                &RunOptions::new().with_cancellation(token),
                &[ArrayView::scalar(&start)],
            )
        };
        let deadline = CancellationToken::with_timeout(Duration::from_millis(20)).unwrap();
        assert_fails(run(deadline, 1), ErrorKind::Cancelled, "the timeout is 20ms");
        let token = CancellationToken::new();
        thread::scope(|scope| {
            let running = scope.spawn(|| run(token.clone(), 1));
            thread::sleep(Duration::from_millis(10));
            token.cancel();
            assert_fails(running.join().unwrap(), ErrorKind::Cancelled, "was cancelled");
        });
        assert!(run(CancellationToken::with_timeout(Duration::MAX).unwrap(), 0).is_ok());
    }
}

#[test]
fn a_panic_is_an_internal_error() {
    let text = r#"ENTRY e { ROOT c = f32[] custom-call(), custom_call_target="explode" }"#;
    let mut calls = CustomCalls::new();
    calls.register("explode", |_| panic!("boom"));
    for options in options() {
        let runner = HloRunner::new(options.with_custom_calls(calls.clone()));
        assert_fails(runner.execute(module(text), &[]), ErrorKind::Internal, "boom");
    }
}

#[test]
fn memory_that_is_not_there_is_an_error() {
    let text = "ENTRY e { x = f32[] parameter(0)  ROOT b = f32[8000000,8000000] broadcast(x), dimensions={} }";
    for options in options() {
        let outcome = HloRunner::new(options.clone())
            .execute(module(text), &[ArrayLiteral::scalar(1f32).into()]);
        assert_fails(outcome, ErrorKind::ResourceExhausted, "f32[8000000,8000000]");
        let limited =
            |bytes| hlojit::compile(module(NEGATE), &options.clone().with_memory_limit(bytes));
        assert_fails(limited(15), ErrorKind::ResourceExhausted, "the memory limit is 15");
        assert!(limited(1000).is_ok());
    }
}

#[test]
fn dumps_have_xlas_names_and_parse() {
    for options in options() {
        let directory = tempfile::tempdir().unwrap();
        let is_jit = options.backend() == BackendKind::Jit;
        let options =
            options.with_dump(DumpOptions::new(directory.path()).with_module_filter("neg"));
        for text in [NEGATE, STEP] {
            hlojit::compile(module(text), &options).unwrap();
        }
        let mut names = Vec::new();
        for entry in directory.path().read_dir().unwrap().map(Result::unwrap) {
            let name = entry.file_name().into_string().unwrap();
            assert!(name.starts_with("module_0"), "{name}");
            if name.ends_with("optimizations.txt") {
                assert_eq!(HloModule::from_file(entry.path()).unwrap().name(), "negate");
            }
            names.push(name["module_0000.".len()..].to_owned());
        }
        names.sort();
        let all = [
            "negate.before_optimizations.txt",
            "negate.cpu_after_optimizations-buffer-assignment.txt",
            "negate.cpu_after_optimizations.txt",
        ];
        assert_eq!(names, all[..if is_jit { 3 } else { 1 }]);
    }
}

#[test]
fn cancellation_ends_the_wait_for_a_stream() {
    let stream = Stream::new(&Device::new(0));
    let (open_gate, gate) = std::sync::mpsc::channel::<()>();
    stream.enqueue(move || gate.recv().or(Ok(()))).unwrap();
    for executable in executables(NEGATE) {
        let token = CancellationToken::with_timeout(Duration::from_millis(5)).unwrap();
        let options = RunOptions::new().with_stream(stream.clone()).with_cancellation(token);
        let outcome = executable.call_with(&options, &[ArrayView::vector(&[0f32; 4])]);
        assert_fails(outcome, ErrorKind::Cancelled, "deadline");
    }
    drop(open_gate);
}

#[test]
fn a_task_may_run_on_several_streams_and_its_own() {
    for executable in executables(NEGATE) {
        let backend = Backend::default();
        let runs = [RunOptions::new(), backend.run_options(0).unwrap()];
        let task = move || {
            let x = buffer(&vector(&[1.0; 4]));
            executable.execute_on_streams(&runs, &[&[x.as_shaped_buffer()][..]; 2]).map(drop)
        };
        backend.stream(0).unwrap().enqueue(task).unwrap();
        backend.stream(0).unwrap().block_host_until_done().unwrap();
    }
}
