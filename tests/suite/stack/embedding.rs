//! The simple calls: views, names, bound weights and the caller's own result memory.

use hlojit::{ArrayView, ArrayViewMut, BoundExecutable, RunOptions, Signature, arrays};

use super::*;

const AFFINE: &str = r#"ENTRY e {
  p.1 = f32[2,2]{0,1} parameter(0), metadata={op_name="params['layer']['scale']"}
  t = token[] parameter(1)
  x.7 = f32[2,2] parameter(2)
  params__layer____bias__.1 = f32[2,2] parameter(3)
  y = f32[2,2] add(f32[2,2] multiply(p.1, x.7), params__layer____bias__.1)
  ROOT r = (token[], f32[2,2]) tuple(t, y)
}"#;

fn square(elements: &[f32]) -> ArrayView<'_> {
    ArrayView::new(&[2, 2], elements).unwrap()
}

#[test]
fn a_signature_has_names_shapes_and_aliases() {
    let names = |text| {
        let signature = Signature::of(&module(text));
        Vec::from_iter(signature.inputs().iter().map(|input| input.name().to_owned()))
    };
    assert_eq!(names(AFFINE), ["params['layer']['scale']", "x", "params__layer____bias__"]);
    assert_eq!(
        names("ENTRY e { ROOT p = (f32[], (token[], s8[])) parameter(0) }"),
        ["p[0]", "p[1][1]"]
    );
    assert_eq!(
        Signature::of(&module(STEP)).to_string(),
        "input 0: w f32[4]{0}\ninput 1: g f32[4]{0}\n\
         output 0: result[0] f32[4]{0}, may alias input 0\noutput 1: result[1] f32[4]{0}\n"
    );
}

#[test]
fn a_simple_call_hides_tokens_and_layouts() {
    for executable in executables(AFFINE) {
        let arguments = [square(&[1.0, 2.0, 3.0, 4.0]), square(&[2.0; 4]), square(&[0.5; 4])];
        let result = executable.call(&arguments).unwrap();
        assert_eq!(result.arrays().unwrap()[0].as_slice::<f32>().unwrap(), [2.5, 4.5, 6.5, 8.5]);
        let wrong =
            executable.call(&[square(&[0.0; 4]), ArrayView::scalar(&1i32), square(&[0.0; 4])]);
        assert_fails(
            wrong,
            ErrorKind::InvalidArgument,
            "argument 1 (x) must be f32[2,2], but is s32[]",
        );
        assert_fails(executable.call(&arguments[..2]), ErrorKind::InvalidArgument, "takes 3");
    }
}

#[test]
fn weights_are_bound_once_from_a_mapped_checkpoint() {
    let header = r#"{"layer/bias":{"dtype":"F32","shape":[2,2],"data_offsets":[0,16]},"layer/scale":{"dtype":"F32","shape":[2,2],"data_offsets":[16,32]},"step":{"dtype":"F32","shape":[],"data_offsets":[32,36]}}"#;
    let header = format!("{header:256}");
    let data = [0.5f32, 0.5, 0.5, 0.5, 1.0, 2.0, 3.0, 4.0, 9.0];
    let file = tempfile::NamedTempFile::new().unwrap();
    let contents = [&256u64.to_le_bytes(), header.as_bytes(), bytemuck::cast_slice(&data)];
    std::fs::write(&file, contents.concat()).unwrap();
    for executable in executables(AFFINE) {
        // SAFETY: nothing else knows the file.
        let checkpoint = unsafe { arrays::map(&file) }.unwrap();
        let mut model = BoundExecutable::new(executable);
        let unused = model.bind_arrays(&checkpoint).unwrap();
        assert_eq!(Vec::from_iter(unused.iter().map(|array| array.name())), [Some("step")]);
        assert_eq!(Vec::from_iter(model.unbound_inputs().map(|input| input.name())), ["x"]);
        assert_fails(model.call(&[]), ErrorKind::InvalidArgument, "takes 1 argument, but got 0");
        assert_fails(model.bind("y", square(&[0.0; 4])), ErrorKind::NotFound, "`x`");
        let model = model.into_owned().unwrap();
        drop(checkpoint);
        let result = model.call(&[square(&[2.0; 4])]).unwrap();
        assert_eq!(result.as_slice::<f32>(&[1]).unwrap(), [2.5, 4.5, 6.5, 8.5]);
    }
}

#[test]
fn a_call_into_the_callers_memory_takes_none_from_the_allocator_again() {
    for executable in executables(AFFINE) {
        let allocator = Arc::new(CountingAllocator::default());
        let options = RunOptions::new().with_allocator(allocator.clone());
        let mut model = BoundExecutable::with_options(executable, options);
        model.bind("bias", square(&[0.5; 4])).unwrap();
        let mut output = [0.0f32; 4];
        let mut requests = Vec::new();
        for x in [1.0, 2.0] {
            let inputs = [x; 4];
            let results = &mut [ArrayViewMut::new(&[2, 2], &mut output).unwrap()];
            model.call_into(&[square(&[1.0, 2.0, 3.0, 4.0]), square(&inputs)], results).unwrap();
            requests.push(allocator.requests());
        }
        assert_eq!((output, requests[0]), ([2.5, 4.5, 6.5, 8.5], requests[1]));
        let flat = &mut [ArrayViewMut::vector(&mut output)];
        let refused = model.call_into(&[square(&[0.0; 4]), square(&[0.0; 4])], flat);
        assert_fails(refused, ErrorKind::InvalidArgument, "its memory is for f32[4]{0}");
    }
}

#[test]
fn an_aliased_input_is_left_alone_by_a_call_into_other_memory() {
    for executable in executables(STEP) {
        let (weights, mut next, mut squares) = ([5.0f32; 4], [0.0f32; 4], [0.0f32; 4]);
        let arguments = [ArrayView::vector(&weights), ArrayView::vector(&[2.0f32; 4])];
        let results = &mut [&mut next, &mut squares].map(|array| ArrayViewMut::vector(array));
        BoundExecutable::new(executable).call_into(&arguments, results).unwrap();
        assert_eq!((weights, next, squares), ([5.0; 4], [3.0; 4], [4.0; 4]));
    }
}
