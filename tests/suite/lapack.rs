//! The JIT writes the smallest LAPACK calls inline, and must agree with the routines that the
//! interpreter calls.

#![cfg(feature = "linalg")]

use hlojit::{
    ArrayLiteral, BackendKind, CompileOptions, CustomCalls, HloModule, HloRunner, Literal,
};

/// Regular, in need of pivoting, singular at two different steps, indefinite, and denormal.
const MATRICES: [[f64; 16]; 6] = [
    [9., 1., 2., 1., 1., 8., 3., 2., 2., 3., 7., 1., 1., 2., 1., 6.],
    [0., 1., 2., 3., -4., 1., 0., 2., 4., 7., 1., 5., 3., 9., -8., 1.],
    [3., 3., 3., 3., 1., 1., 1., 1., 2., 5., 7., 1., 0., 1., 4., 2.],
    [0., 1., 2., 3., 0., 4., 5., 6., 0., 7., 8., 1., 0., 2., 3., 5.],
    [4., 2., 1., 1., 2., -3., 1., 0., 1., 1., 5., 2., 1., 0., 2., 6.],
    [4e-320, 0., 0., 0., 2e-320, 1., 0., 0., 0., 0., 1., 0., 0., 0., 0., 1.],
];

/// Runs `body` on `a`: the leading corners of the matrices, in a batch large enough to be inlined.
fn run(options: CompileOptions, n: usize, body: &str) -> Literal {
    let matrices = MATRICES.repeat(6);
    let text = format!("HloModule m ENTRY main {{ a = f64[B,N,N] parameter(0)\n{body} }}");
    let text =
        text.replace("N,N", &format!("{n},{n}")).replace("[B", &format!("[{}", matrices.len()));
    let rows = matrices.iter().flat_map(|matrix| matrix.chunks(4).take(n));
    let elements: Vec<_> = rows.flat_map(|row| &row[..n]).copied().collect();
    let a = ArrayLiteral::from_slice(&[matrices.len(), n, n], &elements).unwrap();
    HloRunner::new(options).execute(HloModule::parse(&text).unwrap(), &[a.into()]).unwrap()
}

/// Integers must be equal, and floats equal to within a few rounding errors.
fn assert_back_ends_agree(n: usize, body: &str) {
    let [actual, expected] = [BackendKind::Jit, BackendKind::Interpreter]
        .map(|backend| run(CompileOptions::new().with_backend(backend), n, body));
    for (actual, expected) in actual.leaves().into_iter().zip(expected.leaves()) {
        let (Ok(xs), Ok(ys)) = (actual.as_slice::<f64>(), expected.as_slice::<f64>()) else {
            assert_eq!(actual, expected, "{body}");
            continue;
        };
        for (&x, &y) in xs.iter().zip(ys) {
            let is_close = (x - y).abs() <= 1e-13 * y.abs().max(1.0);
            assert!(is_close || !(x.is_finite() || y.is_finite()), "{x}, not {y}, in {body}");
        }
    }
}

fn getrf(n: usize) -> String {
    format!(
        r#"ROOT lu = (f64[B,N,N]{{1,2,0}}, s32[B,{n}], s32[B]) custom-call(a), custom_call_target="lapack_dgetrf_ffi",
           operand_layout_constraints={{f64[B,N,N]{{1,2,0}}}}"#
    )
}

#[test]
fn an_inline_lu_has_the_same_pivots_and_zeros() {
    (1..=4).for_each(|n| assert_back_ends_agree(n, &getrf(n)));
}

#[test]
fn an_inline_cholesky_has_the_same_factor_or_info() {
    for (n, uplo) in [(1, b'L'), (3, b'U'), (4, b'L')] {
        // As in JAX, a factor counts only where `info` is 0.
        let body = format!(
            r#"both = (f64[B,N,N]{{1,2,0}}, s32[B]) custom-call(a), custom_call_target="lapack_dpotrf_ffi",
                 operand_layout_constraints={{f64[B,N,N]{{1,2,0}}}}, backend_config={{uplo = {uplo} : ui8}}
               factor = f64[B,N,N] get-tuple-element(both), index=0
               info = s32[B] get-tuple-element(both), index=1
               failed = pred[B] convert(info)
               mask = pred[B,N,N] broadcast(failed), dimensions={{0}}
               kept = f64[B,N,N] select(mask, a, factor)
               ROOT result = (f64[B,N,N], s32[B]) tuple(kept, info)"#
        );
        assert_back_ends_agree(n, &body);
    }
}

#[test]
fn an_inline_triangular_solve_agrees_in_every_form() {
    for form in 0..16 {
        let [side, uplo, trans, diag] = [(b"LR", 0), (b"LU", 1), (b"NT", 2), (b"NU", 3)]
            .map(|(letters, bit)| letters[form >> bit & 1]);
        let (rows, columns) = if side == b'L' { (3, 2) } else { (2, 3) };
        let body = format!(
            r#"turned = f64[B,N,N] transpose(a), dimensions={{0,2,1}}
               none = f64[] constant(0)
               b = f64[B,{rows},{columns}] pad(turned, none), padding=0_0x0_{}x0_{}
               ROOT x = f64[B,{rows},{columns}]{{1,2,0}} custom-call(a, b), custom_call_target="lapack_dtrsm_ffi",
                 operand_layout_constraints={{f64[B,N,N]{{1,2,0}}, f64[B,{rows},{columns}]{{1,2,0}}}},
                 backend_config={{side = {side} : ui8, uplo = {uplo} : ui8, trans_x = {trans} : ui8, diag = {diag} : ui8}}"#,
            rows - 3,
            columns - 3
        );
        assert_back_ends_agree(3, &body);
    }
}

#[test]
fn a_registered_function_replaces_even_a_small_call() {
    let mut calls = CustomCalls::new();
    calls.register("lapack_dgetrf_ffi", |frame| {
        frame.results[2].as_mut_slice::<i32>()?.fill(9);
        Ok(())
    });
    let result = run(CompileOptions::new().with_custom_calls(calls), 2, &getrf(2));
    assert_eq!(result.leaves()[2].as_slice::<i32>().unwrap(), [9; 36]);
}

#[test]
fn a_batch_on_several_threads_solves_each_problem_as_it_would_alone() {
    let lu = |batch: usize| {
        let text = format!("ENTRY main {{ a = f64[B,N,N] parameter(0)\n{} }}", getrf(9));
        HloModule::parse(&text.replace("N,N", "9,9").replace("[B", &format!("[{batch}"))).unwrap()
    };
    let elements: Vec<_> = (0..301 * 81).map(|at: i32| f64::from(at * at % 1009)).collect();
    let runner = HloRunner::new(CompileOptions::new().with_threads(3));
    let factors = |batch: usize, elements: &[f64]| {
        let a = ArrayLiteral::from_slice(&[batch, 9, 9], elements).unwrap();
        let result = runner.execute(lu(batch), &[a.into()]).unwrap();
        result.leaves()[0].as_slice::<f64>().unwrap().to_vec()
    };
    let all = factors(301, &elements);
    for (matrix, expected) in elements.chunks(81).zip(all.chunks(81)).step_by(20) {
        assert_eq!(factors(1, matrix), expected);
    }
}
