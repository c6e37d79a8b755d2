//! The runner, the allocation tracker and the service.

use hlojit::{
    AllocationTracker, ArrayShape, ArrayView, ElementType, ExecuteRequest, HloModuleConfig,
    HloRunner, Service, Shape, ShapedBuffer,
};

use super::*;

#[test]
fn the_runner_takes_and_gives_literals() {
    let text = "HloModule m, input_output_alias={ {1}: (0, {0}, must-alias) }
    ENTRY e {
      p = (s32[2,2]{0,1}, token[]) parameter(0)
      m = s32[2,2]{0,1} get-tuple-element(p), index=0
      ROOT r = (s32[2,2]{0,1}, s32[2,2]{0,1}) tuple(s32[2,2]{0,1} negate(m), m)
    }";
    let matrix = |elements: [i32; 4]| ArrayLiteral::from_slice(&[2, 2], &elements).unwrap().into();
    for runner in options().map(HloRunner::new) {
        let argument = Literal::Tuple(vec![matrix([1, 2, 3, 4]), Literal::Token]);
        let expected = Literal::Tuple(vec![matrix([-1, -2, -3, -4]), matrix([1, 2, 3, 4])]);
        assert_eq!(runner.execute(module(text), &[argument]), Ok(expected));
        let wrong = runner.execute(module(NEGATE), &[vector(&[1.0])]);
        assert_fails(
            wrong,
            ErrorKind::InvalidArgument,
            "parameter 0: expected f32[4], but got f32[1]",
        );
    }
}

#[test]
fn a_tuples_elements_outlive_it_in_its_memory() {
    let allocator = Arc::new(CountingAllocator::default());
    let backend = Backend::default().with_allocator(allocator.clone());
    let literal = Literal::Tuple(vec![vector(&[1.0]), vector(&[2.0])]);
    let buffer = backend.literal_to_buffer(&literal, &literal.shape(), 0).unwrap();
    let second_address = address(&buffer, &[1]);
    let tracker = AllocationTracker::new();
    let tuple = tracker.register(buffer);
    let elements = tracker.deconstruct_tuple(tuple).unwrap();
    assert_eq!(allocator.requests(), 3);
    assert_fails(tracker.deconstruct_tuple(elements[0]), ErrorKind::InvalidArgument, "not a tuple");

    tracker.unregister(tuple).unwrap();
    assert_eq!(allocator.live(), 2);
    let second = tracker.resolve_for_replica(elements[1], 0).unwrap();
    elements.into_iter().for_each(|handle| tracker.unregister(handle).unwrap());
    assert_eq!(
        (allocator.live(), second.as_shaped_buffer().root_buffer().as_ptr()),
        (1, second_address)
    );
    drop(second);
    assert_eq!(allocator.live(), 0);

    assert_fails(tracker.unregister(tuple), ErrorKind::InvalidArgument, "handle 1 was freed");
    assert_fails(
        tracker.resolve(AllocationTracker::new().register(super::buffer(&vector(&[1.0])))),
        ErrorKind::NotFound,
        "another tracker",
    );
}

#[test]
fn every_replica_gets_a_buffer_and_a_result() {
    for options in options() {
        let backend = Backend::new(options).with_device_count(2);
        assert!(Service::replicated(backend.clone(), 3).is_err());
        let service = Service::replicated(backend, 2).unwrap();
        let executable = service.backend().compile(module(NEGATE)).unwrap();
        let argument = service.transfer_to_server(&vector(&[1.0; 4])).unwrap();
        let result = service.execute(&*executable, &[argument]).unwrap();
        assert_eq!(service.transfer_to_client(result), Ok(vector(&[-1.0; 4])));
        let replicas = service.allocation_tracker().resolve(result).unwrap();
        assert!(
            replicas.iter().map(|replica| replica.as_shaped_buffer().device_ordinal()).eq([0, 1])
        );
    }
}

#[test]
fn parallel_runs_register_every_result_or_none() {
    for options in options() {
        let allocator = Arc::new(CountingAllocator::default());
        let backend = Backend::new(options).with_device_count(2).with_allocator(allocator.clone());
        let service = Service::new(backend);
        let executable = service.backend().compile(module(NEGATE)).unwrap();
        let values = [vector(&[1.0; 4]), vector(&[-1.0; 4])];
        let transfer =
            |group: usize| service.transfer_to_group(&values[group % 2], &values[0].shape(), group);
        let arguments = [0, 1].map(|group| [transfer(group).unwrap()]);
        assert_fails(transfer(2), ErrorKind::NotFound, "no group 2");
        let request =
            |value: usize, group| ExecuteRequest::new(&*executable, &arguments[value], group);

        let refused = service.execute_parallel(&[request(0, 0), request(0, 1)]);
        assert_fails(refused, ErrorKind::InvalidArgument, "request 1: Device mismatch");
        assert_eq!(allocator.live(), 2);
        let results = service.execute_parallel(&[request(1, 1), request(0, 0)]).unwrap();
        assert!(
            results.iter().map(|&handle| service.transfer_to_client(handle).unwrap()).eq(values)
        );
    }
}

#[test]
fn a_group_of_protos_is_built_for_its_configs_executors_and_allocator() {
    let matrix = "ENTRY e { x = s8[2,2] parameter(0)  ROOT y = s8[2,2] negate(x) }";
    let protos = [NEGATE, matrix].map(|text| module(text).to_proto());
    let rows = ArrayShape::new(ElementType::S8, &[2, 2]);
    let columns = Shape::from(rows.clone().with_layout(&[0, 1]).unwrap());
    for options in options() {
        let service = Service::new(Backend::default().with_device_count(2));
        let config = HloModuleConfig::new().with_compile_options(options.clone());
        let configs = [
            config.clone().with_device_counts(2, 1),
            config.with_entry_layout(vec![rows.clone().into()], columns.clone()),
        ];
        let devices = [0, 1].map(|ordinal| service.backend().device(ordinal).unwrap().clone());
        let counter = Arc::new(CountingAllocator::default());
        let allocator: Arc<dyn DeviceMemoryAllocator> = counter.clone();
        let build = |protos: &[Vec<u8>], executors: [&[_]; 2]| {
            service.build_executables(protos, &configs, &executors, &allocator)
        };

        let built = build(&protos, [&devices, &devices[1..]]).unwrap();
        assert_eq!((built[0].executable.name(), built[0].run_options.len()), ("negate", 2));
        assert_eq!(built[1].executable.backend(), options.backend());
        let argument =
            ShapedBuffer::from_view(&ArrayView::new(&[2, 2], &[-1i8, -2, -3, -4]).unwrap(), 1);
        let result = built[1].executable.execute(&built[1].run_options[0], &[&argument]).unwrap();
        assert_eq!((result.array(&[]).unwrap().bytes(), counter.live()), (&[1, 3, 2, 4][..], 1));

        let invalid = |outcome, words| assert_fails(outcome, ErrorKind::InvalidArgument, words);
        invalid(build(&protos[..1], [&devices, &devices[1..]]), "need as many configs");
        invalid(build(&protos, [&devices, &devices]), "module 1: 1 replicas of 1 partitions");
        invalid(
            build(&[protos[0].clone(), protos[0].clone()], [&devices, &devices[1..]]),
            "layout has",
        );
        invalid(build(&[vec![0xff], protos[1].clone()], [&devices, &devices[1..]]), "module 0");
    }
}
