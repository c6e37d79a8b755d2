//! No path leaks or frees twice, whichever allocation fails.

use hlojit::{
    ArrayView, ArrayViewMut, BoundExecutable, CustomCalls, ExecutionInput, HloRunner, Service,
};

use super::*;

/// It has an alias, a layout to convert, a nested result and an intermediate that needs scratch.
const BUSY: &str = "HloModule busy, input_output_alias={ {0}: (0, {}) }
less { a = f32[] parameter(0)  b = f32[] parameter(1)  ROOT c = pred[] compare(a, b), direction=LT }
ENTRY e {
  w = f32[4] parameter(0)
  m = f32[30,30]{0,1} parameter(1)
  sorted = f32[30,30] sort(m), dimensions={1}, to_apply=less
  corner = f32[1,1] slice(sorted), slice={[0:1], [0:1]}
  ROOT r = (f32[4], (f32[1,1])) tuple(f32[4] negate(w), (f32[1,1]) tuple(corner))
}";

fn arguments() -> [Literal; 2] {
    [vector(&[1.0; 4]), ArrayLiteral::from_slice(&[30, 30], &[2.0f32; 900]).unwrap().into()]
}

fn views(arguments: &[Literal]) -> Vec<ArrayView<'_>> {
    arguments.iter().flat_map(Literal::leaves).map(ArrayView::from).collect()
}

fn buffers(backend: &Backend, executable: &dyn Executable) -> Result<Vec<ScopedShapedBuffer>> {
    let pairs = arguments().into_iter().zip(executable.signature().parameter_shapes());
    pairs.map(|(literal, shape)| backend.literal_to_buffer(&literal, shape, 0)).collect()
}

/// Runs `path` with its first allocation failing, then its second, and so on until it succeeds.
fn fail_each_allocation(path: impl Fn(Backend, Arc<dyn Executable>) -> Result<()>) {
    for executable in executables(BUSY) {
        for failing in 0.. {
            let allocator = CountingAllocator::failing_at(failing);
            let outcome =
                path(Backend::default().with_allocator(allocator.clone()), executable.clone());
            assert_eq!(allocator.live(), 0, "a leak when allocation {failing} fails");
            if allocator.requests() <= failing {
                assert!(outcome.is_ok() && failing > 0, "{outcome:?}");
                break;
            }
            assert_fails(outcome, ErrorKind::ResourceExhausted, "injected");
        }
    }
}

#[test]
fn in_a_simple_call() {
    fail_each_allocation(|backend, executable| {
        executable
            .call_with(&backend.run_options(0)?, &views(&arguments()))?
            .into_elements()
            .map(drop)
    });
}

#[test]
fn in_a_bound_call() {
    fail_each_allocation(|backend, executable| {
        let arguments = arguments();
        let views = views(&arguments);
        let mut bound = BoundExecutable::with_options(executable, backend.run_options(0)?);
        bound.bind("w", views[0].clone())?;
        let (mut next, mut corner) = ([0.0f32; 4], [0.0f32]);
        let results =
            &mut [ArrayViewMut::vector(&mut next), ArrayViewMut::new(&[1, 1], &mut corner)?];
        bound.into_owned()?.call_into(&views[1..], results)
    });
}

#[test]
fn in_the_runner_which_donates() {
    fail_each_allocation(|backend, executable| {
        let options = backend.run_options(0)?;
        HloRunner::with_backend(backend)
            .execute_with_executable(&*executable, &arguments(), &options)
            .map(drop)
    });
}

#[test]
fn in_an_asynchronous_run() {
    fail_each_allocation(|backend, executable| {
        let mut inputs =
            buffers(&backend, &*executable)?.into_iter().map(ExecutionInput::donated).collect();
        executable.execute_async(&backend.run_options(0)?, &mut inputs)?.wait().map(drop)
    });
}

#[test]
fn in_the_service() {
    fail_each_allocation(|backend, executable| {
        let service = Service::replicated(backend.with_device_count(2), 2)?;
        let pairs = arguments().into_iter().zip(executable.signature().parameter_shapes());
        let handles = pairs.map(|(literal, shape)| service.transfer_to_group(&literal, shape, 0));
        let result = service.execute(&*executable, &handles.collect::<Result<Vec<_>>>()?)?;
        service.allocation_tracker().deconstruct_tuple(result)?;
        service.allocation_tracker().unregister(result)
    });
}

#[test]
fn a_run_that_fails_consumes_and_frees_its_donations() {
    let text = r#"HloModule m, input_output_alias={ {}: (0, {}) }
    ENTRY e { x = f32[4] parameter(0)  ROOT y = f32[4] custom-call(x), custom_call_target="fail" }"#;
    let mut calls = CustomCalls::new();
    calls.register("fail", |_| Err("no".into()));
    for options in options() {
        let allocator = Arc::new(CountingAllocator::default());
        let backend = Backend::new(options.with_custom_calls(calls.clone()))
            .with_allocator(allocator.clone());
        let executable = backend.compile(module(text)).unwrap();
        let argument = backend.literal_to_buffer(&arguments()[0], &arguments()[0].shape(), 0);
        let mut inputs = [ExecutionInput::donated(argument.unwrap())];
        assert!(
            executable
                .execute_with_donation(&backend.run_options(0).unwrap(), &mut inputs)
                .is_err()
        );
        assert!(allocator.live() == 0 && inputs[0].buffer().root_buffer().is_null());
    }
}
