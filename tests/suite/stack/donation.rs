//! Donated arguments, and the results that take over their memory.

use hlojit::{ArrayView, CancellationToken, ExecutionInput, RunOptions, Shape, ShapedBuffer};

use super::*;

const WEIGHTS: [f32; 4] = [5.0, 6.0, 7.0, 8.0];
const GRADIENT: [f32; 4] = [2.0; 4];
const UPDATED: [f32; 4] = [3.0, 4.0, 5.0, 6.0];

fn gradient() -> ExecutionInput<'static> {
    ExecutionInput::borrowed(&ShapedBuffer::from_view(&ArrayView::vector(&GRADIENT), 0))
}

#[test]
fn a_donated_step_returns_its_arguments_address() {
    let as_donor =
        STEP.replace("input_output_alias={ {0}: (0, {}, may-alias) }", "buffer_donor={ (0, {}) }");
    for executable in executables(STEP).chain(executables(&as_donor)) {
        assert_eq!(executable.signature().outputs()[0].aliased_input(), Some(0));
        let (weights, spare) = (buffer(&vector(&WEIGHTS)), buffer(&vector(&GRADIENT)));
        let addresses = [&weights, &spare].map(|buffer| address(buffer, &[]));
        let mut inputs = [weights, spare].map(ExecutionInput::donated);
        let output = executable.execute_with_donation(&RunOptions::new(), &mut inputs).unwrap();
        assert_eq!(output.result().as_slice::<f32>(&[0]).unwrap(), UPDATED);
        assert_eq!(address(output.result(), &[0]), addresses[0]);
        let table = output.result().as_shaped_buffer().root_buffer().bytes();
        assert!(table.starts_with(&addresses[0].addr().to_ne_bytes()));
        let released: Vec<_> =
            output.to_be_released().iter().map(|b| b.memory().as_ptr()).collect();
        assert_eq!(released, [addresses[1]]);

        let again = executable.execute_with_donation(&RunOptions::new(), &mut inputs);
        assert_fails(again, ErrorKind::InvalidArgument, "was moved or donated");
    }
}

#[test]
fn may_alias_copies_what_is_not_donated() {
    let weights = buffer(&vector(&WEIGHTS));
    for executable in executables(STEP) {
        let mut inputs = [ExecutionInput::borrowed(weights.as_shaped_buffer()), gradient()];
        let output = executable.execute_with_donation(&RunOptions::new(), &mut inputs).unwrap();
        assert_eq!(output.result().as_slice::<f32>(&[0]).unwrap(), UPDATED);
        assert_eq!(weights.as_slice::<f32>(&[]).unwrap(), WEIGHTS);
    }
}

#[test]
fn must_alias_demands_donation() {
    for executable in executables(&STEP.replace("may-alias", "must-alias")) {
        let refused = executable.call(&[ArrayView::vector(&WEIGHTS), ArrayView::vector(&GRADIENT)]);
        assert_fails(refused, ErrorKind::InvalidArgument, "w, of parameter 0, is must-alias");
        let run =
            |mut inputs: [_; 2]| executable.execute_with_donation(&RunOptions::new(), &mut inputs);
        assert_fails(run([gradient(), gradient()]), ErrorKind::InvalidArgument, "not donated");
        assert!(run([ExecutionInput::donated(buffer(&vector(&WEIGHTS))), gradient()]).is_ok());
    }
}

#[test]
fn a_refused_call_loses_no_argument() {
    let cancelled = CancellationToken::new();
    cancelled.cancel();
    for executable in executables(STEP) {
        let mut inputs = [ExecutionInput::donated(buffer(&vector(&WEIGHTS))), gradient()];
        assert!(executable.execute_with_donation(&RunOptions::new(), &mut inputs[..1]).is_err());
        let no_memory = RunOptions::new().with_allocator(CountingAllocator::failing_at(1));
        for options in [no_memory, RunOptions::new().with_cancellation(cancelled.clone())] {
            assert!(executable.execute_with_donation(&options, &mut inputs).is_err());
        }
        assert_eq!(inputs[0].take_donated(&[]).unwrap().to_literal(), Ok(vector(&WEIGHTS)));
        assert_fails(inputs[0].take_donated(&[]), ErrorKind::InvalidArgument, "is donated");
    }
}

#[test]
fn memory_of_another_allocator_is_copied_and_released() {
    let options = RunOptions::new().with_allocator(Arc::new(CountingAllocator::default()));
    for executable in executables(STEP) {
        let mut inputs = [ExecutionInput::donated(buffer(&vector(&WEIGHTS))), gradient()];
        let (result, released) =
            executable.execute_with_donation(&options, &mut inputs).unwrap().into_parts();
        assert_eq!(result.as_slice::<f32>(&[0]).unwrap(), UPDATED);
        assert_eq!(released[0].memory().bytes(), ArrayView::vector(&WEIGHTS).bytes());
    }
}

const SWAP: &str = "HloModule swap, input_output_alias={ {0}: (0, {0}), {1}: (0, {1}) }
ENTRY e {
  p = (f32[4], f32[4]) parameter(0)
  a = f32[4] get-tuple-element(p), index=0
  b = f32[4] get-tuple-element(p), index=1
  ROOT t = (f32[4], f32[4]) tuple(f32[4] negate(b), a)
}";

#[test]
fn a_tuple_is_donated_leaf_by_leaf() {
    for executable in executables(SWAP) {
        let weights = buffer(&vector(&WEIGHTS));
        let donated_address = address(&weights, &[]);
        let mut pair = ExecutionInput::new(&executable.signature().parameter_shapes()[0], 0);
        assert_fails(pair.set(&[], &mut gradient()), ErrorKind::InvalidArgument, "must be (f32[4]");
        pair.set(&[0], &mut ExecutionInput::donated(weights)).unwrap();
        pair.set(&[1], &mut gradient()).unwrap();
        assert!(pair.is_donated(&[0]) && !pair.is_donated(&[1]));
        assert_fails(pair.take_donated(&[]), ErrorKind::InvalidArgument, "not all donated");
        let result = executable
            .execute_with_donation(&RunOptions::new(), &mut [pair])
            .unwrap()
            .into_result();
        assert_eq!(
            result.to_literal(),
            Ok(Literal::Tuple(vec![vector(&[-2.0; 4]), vector(&WEIGHTS)]))
        );
        assert_eq!(address(&result, &[0]), donated_address);
    }
}

#[test]
fn leaves_that_share_memory_are_not_overwritten() {
    let allocator = Arc::new(CountingAllocator::default());
    let backend = Backend::default().with_allocator(allocator.clone());
    for executable in executables(SWAP) {
        let leaf = vector(&WEIGHTS).shape();
        let memory =
            backend.literal_to_buffer(&vector(&WEIGHTS), &leaf, 0).unwrap().release().root_buffer();
        let mut pair = ShapedBuffer::new(&Shape::tuple([leaf.clone(), leaf]), 0);
        [0, 1].into_iter().for_each(|index| pair.set_buffer(&[index], memory).unwrap());
        // SAFETY: the block is the allocator's, and `memory` is not used again.
        let pair = unsafe { ScopedShapedBuffer::from_shaped_buffer(&mut pair, allocator.clone()) };
        let options = backend.run_options(0).unwrap();
        let output = executable
            .execute_with_donation(&options, &mut [ExecutionInput::donated(pair)])
            .unwrap();
        assert_eq!(output.result().as_slice::<f32>(&[0]).unwrap(), WEIGHTS.map(|w| -w));
        assert_eq!(output.result().as_slice::<f32>(&[1]).unwrap(), WEIGHTS);
        assert_eq!(output.to_be_released().len(), 1);
    }
    assert_eq!(allocator.live(), 0);
}

#[test]
fn a_run_on_too_few_devices_keeps_its_donations() {
    let text = "HloModule m, replica_count=2, input_output_alias={ {}: (0, {}, may-alias) }
        ENTRY main { x = f32[4] parameter(0)
          ROOT y = f32[4] collective-permute(x), source_target_pairs={{0,1}} }";
    for executable in executables(text) {
        let mut inputs = [ExecutionInput::donated(buffer(&vector(&[1.0; 4])))];
        let outcome = executable.execute_with_donation(&RunOptions::new(), &mut inputs);
        assert_fails(outcome, ErrorKind::InvalidArgument, "cannot run on 1 device");
        assert_eq!(inputs[0].take_donated(&[]).unwrap().to_literal().unwrap(), vector(&[1.0; 4]));
    }
}

#[test]
fn a_donor_may_become_a_result_of_another_shape() {
    let text = "HloModule m, buffer_donor={ (0, {}) }
        ENTRY main { x = f32[4] parameter(0)  z = reverse(x), dimensions={0}  ROOT y = f32[2,2] reshape(z) }";
    for executable in executables(text) {
        let x = buffer(&vector(&[1.0, 2.0, 3.0, 4.0]));
        let (start, mut inputs) = (address(&x, &[]), [ExecutionInput::donated(x)]);
        let y = executable
            .execute_with_donation(&RunOptions::new(), &mut inputs)
            .unwrap()
            .into_result();
        assert_eq!(
            (address(&y, &[]), y.as_slice::<f32>(&[]).unwrap()),
            (start, &[4.0, 3.0, 2.0, 1.0][..])
        );
    }
}
