//! Resolution, and calls on literals.

use hlojit_runtime::{Cancellation, Workers};

use super::*;
use crate::error::ErrorKind;
use crate::literal::{ArrayLiteral, Literal, NativeType};
use crate::shape::{ArrayShape, ElementType};

fn array<T: NativeType>(dims: &[usize], elements: &[T]) -> Literal {
    ArrayLiteral::from_slice(dims, elements).unwrap().into()
}

fn column_major(element_type: ElementType, rows: usize, columns: usize) -> Shape {
    ArrayShape::new(element_type, &[rows, columns]).with_layout(&[0, 1]).unwrap().into()
}

fn call(target: &str, config: &str) -> CustomCall {
    CustomCall { target: target.into(), backend_config: config.into(), ..Default::default() }
}

fn evaluate(
    calls: &CustomCalls,
    call: &CustomCall,
    operands: &[&Literal],
    result: &Shape,
) -> Result<Literal> {
    let shapes: Vec<_> = operands.iter().map(|operand| operand.shape()).collect();
    calls
        .resolve(call, &shapes.iter().collect::<Vec<_>>(), result)?
        .evaluate(operands, &Workers::serial(&Cancellation::default()))
}

#[test]
fn a_function_sees_its_layouts_and_attributes() {
    let mut calls = CustomCalls::new();
    calls.register("offset", |frame| {
        let input = frame.operands[0];
        assert_eq!(input.shape().minor_to_major(), [0, 1]);
        assert_eq!(input.as_slice::<i32>()?, [1, 4, 2, 5, 3, 6]);
        assert!(input.as_slice::<f32>().is_err() && frame.attributes.float("by").is_err());
        assert_eq!(frame.attributes.string("name")?, "x");
        frame.results[0].as_mut_slice::<i32>()?[1] = frame.attributes.integer("by")?;
        frame.results[1].bytes_mut()[0] = 9;
        Ok(())
    });
    let matrix = column_major(ElementType::S32, 2, 3);
    let mut call = call("offset", r#"{by = 7 : i64, name = "x"}"#);
    call.operand_layouts = Some(vec![Shape::Token, matrix.clone()]);
    let result = Shape::tuple([matrix, Shape::Token, Shape::scalar(ElementType::Pred)]);
    let operands = [&Literal::Token, &array(&[2, 3], &[1, 2, 3, 4, 5, 6])];
    let expected = |elements: [i32; 6]| {
        Ok(Literal::Tuple(vec![array(&[2, 3], &elements), Literal::Token, array(&[], &[true])]))
    };
    assert_eq!(evaluate(&calls, &call, &operands, &result), expected([0, 0, 0, 7, 0, 0]));
    call.output_to_operand_aliasing = vec![(vec![0], 1, vec![])];
    assert_eq!(evaluate(&calls, &call, &operands, &result), expected([1, 2, 3, 7, 5, 6]));
    call.output_to_operand_aliasing = vec![(vec![2], 1, vec![])];
    assert!(evaluate(&calls, &call, &operands, &result).unwrap_err().message().contains("alias"));
}

#[test]
fn errors_and_panics_name_the_target() {
    let mut calls = CustomCalls::new();
    calls.register("fails", |_| Err("no luck".into())).register("panics", |_| panic!("at {}", 3));
    for (target, kind, cause) in [
        ("fails", ErrorKind::InvalidArgument, "no luck"),
        ("panics", ErrorKind::Internal, "at 3"),
        ("absent", ErrorKind::NotFound, "unknown target"),
    ] {
        let error = evaluate(&calls, &call(target, ""), &[], &Shape::Token).unwrap_err();
        assert_eq!(error.kind(), kind);
        assert!(error.message().contains(target) && error.message().contains(cause), "{error}");
    }
}

#[test]
fn a_python_callback_is_handled_skipped_or_refused() {
    let mut calls = CustomCalls::new();
    calls.register_python_callback(1, |frame| {
        frame.results[0].as_mut_slice()?[0] = 5u8;
        Ok(())
    });
    let callback = |index| call(PYTHON_CALLBACKS[0], &format!("{{index = {index} : ui64}}"));
    let byte = Shape::scalar(ElementType::U8);
    assert_eq!(evaluate(&calls, &callback(1), &[], &byte), Ok(array(&[], &[5u8])));
    assert_eq!(evaluate(&calls, &callback(0), &[], &Shape::Token), Ok(Literal::Token));
    let unhandled = calls.resolve(&callback(0), &[], &byte).unwrap();
    let outcome = unhandled.evaluate(&[], &Workers::serial(&Cancellation::default()));
    assert!(outcome.unwrap_err().message().contains("run out of steps"));
}

#[test]
fn the_sparse_product_ignores_indices_out_of_range() {
    let call = call("cpu_csr_sparse_dense_ffi", "{}");
    let (values, positions) = (array(&[4], &[1i64, 2, 3, 4]), array(&[4], &[1, 0, -1, 2]));
    let product = |starts: [i32; 3], dense: &Literal, dims: &[usize]| {
        let operands = [&values, &array(&[3], &starts), &positions, dense];
        evaluate(&CustomCalls::new(), &call, &operands, &Shape::array(ElementType::S64, dims))
    };
    let matrix = array(&[2, 2], &[1i64, 10, 100, 1000]);
    assert_eq!(product([0, 1, 4], &matrix, &[2, 2]), Ok(array(&[2, 2], &[100i64, 1000, 2, 20])));
    let vector = array(&[2], &[1i64, 10]);
    assert_eq!(product([-5, 99, 1], &vector, &[2]), Ok(array(&[2], &[12i64, 0])));
    assert!(product([0, 1, 4], &matrix, &[2, 3]).is_err());
    assert!(product([0, 1, 4], &vector, &[3]).is_err());
}

#[cfg(feature = "linalg")]
#[test]
fn lapack_calls_are_checked_before_they_run() {
    use ElementType::{F32, F64, S32};

    let a = array(&[2, 2], &[3.0, 1.0, -4.0, 2.0]);
    let getrf = |target: &str, operand: Shape, results: &[Shape]| {
        let call = CustomCall { operand_layouts: Some(vec![operand]), ..call(target, "{}") };
        evaluate(&CustomCalls::new(), &call, &[&a], &Shape::tuple(results.iter().cloned()))
    };
    let (matrix, pivots, info) =
        (column_major(F64, 2, 2), Shape::array(S32, &[2]), Shape::scalar(S32));
    let results = [matrix.clone(), pivots.clone(), info.clone()];
    let expected =
        [array(&[2, 2], &[-4.0, 2.0, -0.75, 2.5]), array(&[2], &[2, 2]), array(&[], &[0])];
    assert_eq!(
        getrf("lapack_dgetrf_ffi", matrix.clone(), &results),
        Ok(Literal::Tuple(expected.into()))
    );

    let short = [matrix.clone(), Shape::array(S32, &[1]), info.clone()];
    let narrow = [column_major(F32, 2, 2), pivots, info];
    for (target, operand, results, cause) in [
        ("lapack_zgetrf_ffi", &matrix, &results[..], "operand 0 must be c128[2,2]{0,1}"),
        ("lapack_dgetrf_ffi", &Shape::array(F64, &[2, 2]), &results, "but is f64[2,2]{1,0}"),
        ("lapack_dgetrf_ffi", &column_major(F64, 3, 3), &results, "constraints"),
        ("lapack_dgetrf_ffi", &matrix, &results[..2], "expected 3 result arrays"),
        ("lapack_dgetrf_ffi", &matrix, &short, "result 1 must be s32[2]"),
        ("lapack_dgetrf_ffi", &matrix, &narrow, "result 0 must be f64"),
        ("lapack_dpotrf_ffi", &matrix, &results, "`uplo` is missing"),
        ("lapack_dtrsm_ffi", &matrix, &results, "operand 1 is missing"),
        ("lapack_dheevd_ffi", &matrix, &results, "unknown target"),
    ] {
        let error = getrf(target, operand.clone(), results).unwrap_err();
        assert!(error.message().contains(cause), "{error}");
    }
}
