//! The JIT writes the smallest LAPACK calls inline, and drops transposes around others. It must agree
//! with the routines as the interpreter calls them.

#![cfg(feature = "linalg")]

use hlojit::{
    ArrayLiteral, BackendKind, CompileOptions, CustomCalls, HloModule, HloRunner, Literal, Stage,
    inspect,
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
    assert_close(&actual, &expected, body);
}

fn assert_close(actual: &Literal, expected: &Literal, body: &str) {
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

/// Requires that the back ends agree on `a`, and returns the optimized module and the plan.
fn compare(text: &str, dims: &[usize], a: &[f64]) -> [String; 2] {
    let module = || HloModule::parse(text).unwrap();
    let [actual, expected] = [BackendKind::Jit, BackendKind::Interpreter].map(|backend| {
        let a = ArrayLiteral::from_slice(dims, a).unwrap();
        HloRunner::new(CompileOptions::new().with_backend(backend))
            .execute(module(), &[a.into()])
            .unwrap()
    });
    assert_close(&actual, &expected, text);
    [Stage::Optimized, Stage::Plan]
        .map(|stage| inspect(module(), stage, &CompileOptions::new()).unwrap())
}

/// Small integers in no order, with a large diagonal.
fn dominant(rows: usize, columns: usize) -> Vec<f64> {
    let element = |at: usize| {
        (at * at % 1009 % 5) as f64 - 2.0 + if at / columns == at % columns { 64.0 } else { 0.0 }
    };
    (0..rows * columns).map(element).collect()
}

#[test]
fn a_qr_in_a_loop_is_inline_and_has_the_same_reflectors() {
    for (m, n) in [(1, 1), (4, 4), (4, 2), (3, 4)] {
        let k = m.min(n);
        let (a, q) = (format!("f64[{m},{n}]"), format!("f64[{m},{k}]"));
        let state = format!("(s32[], {a}, {q})");
        let text = format!(
            r#"body {{ s = {state} parameter(0)
                 i = s32[] get-tuple-element(s), index=0
                 a = {a} get-tuple-element(s), index=1
                 qr = ({a}{{0,1}}, f64[{k}]) custom-call(a), custom_call_target="lapack_dgeqrf_ffi",
                   operand_layout_constraints={{{a}{{0,1}}}}
                 r = {a} get-tuple-element(qr), index=0
                 taus = f64[{k}] get-tuple-element(qr), index=1
                 v = {q} slice(r), slice={{[0:{m}], [0:{k}]}}
                 q = {q}{{0,1}} custom-call(v, taus), custom_call_target="lapack_dorgqr_ffi",
                   operand_layout_constraints={{{q}{{0,1}}, f64[{k}]{{0}}}}
                 next = s32[] add(i, i)
                 ROOT t = {state} tuple(next, r, q) }}
               going {{ s = {state} parameter(0)
                 i = s32[] get-tuple-element(s), index=0
                 ROOT c = pred[] compare(i, s32[] constant(3)), direction=LT }}
               ENTRY main {{ a = {a} parameter(0)
                 q = {q} slice(a), slice={{[0:{m}], [0:{k}]}}
                 s = {state} tuple(s32[] constant(1), a, q)
                 ROOT w = {state} while(s), condition=going, body=body }}"#
        );
        for (matrix, scale) in [(1, 1.0), (3, -1.0), (4, 1e-200), (5, 1.0)] {
            let rows = MATRICES[matrix].chunks(4).take(m);
            let elements: Vec<_> = rows.flat_map(|row| &row[..n]).map(|x| x * scale).collect();
            assert!(!compare(&text, &[m, n], &elements)[0].contains("lapack_"));
        }
    }
}

/// A loop that makes one call on the argument. The module gives those of the call's results that have a meaning.
fn call_in_loop(a: &str, routine: &str, config: &str, results: &[String]) -> String {
    let all = results.join(", ");
    let state = format!("(pred[], {a}, ({all}))");
    let (mut zeros, mut reads) = (Vec::new(), Vec::new());
    for (index, shape) in results.iter().enumerate() {
        zeros.push(format!("{shape} broadcast({}[] constant(0)), dimensions={{}}", &shape[..3]));
        if (routine, index) != ("gesdd", 0) {
            reads.push(format!("get-tuple-element(r), index={index}"));
        }
    }
    let [zeros, reads] =
        [("zeros", zeros), ("all", reads)].map(|(name, parts)| tuple_of(name, &parts));
    format!(
        r#"body {{ s = {state} parameter(0)
             a = {a} get-tuple-element(s), index=1
             r = ({all}) custom-call(a), custom_call_target="lapack_d{routine}_ffi",
               operand_layout_constraints={{{a}{{0,1}}}}, backend_config={{{config}}}
             ROOT t = {state} tuple(pred[] constant(false), a, r) }}
           going {{ s = {state} parameter(0)  ROOT c = pred[] get-tuple-element(s), index=0 }}
           ENTRY main {{ a = {a} parameter(0)
             {zeros}
             s = {state} tuple(pred[] constant(true), a, zeros)
             w = {state} while(s), condition=going, body=body
             r = get-tuple-element(w), index=2
             {reads} }}"#
    )
}

/// Instructions for these expressions, and last a tuple of them.
fn tuple_of(name: &str, parts: &[String]) -> String {
    let (mut text, mut names) = (String::new(), Vec::new());
    for (index, part) in parts.iter().enumerate() {
        text += &format!("{name}{index} = {part}\n");
        names.push(format!("{name}{index}"));
    }
    text + &format!("{name} = tuple({})", names.join(", "))
}

#[test]
fn a_tiny_eigh_or_svd_in_a_loop_is_inline_and_has_the_same_vectors() {
    let matrix = |m: usize, n: usize| format!("f64[{m},{n}]{{0,1}}");
    for (m, n) in [(1, 1), (2, 2), (3, 3), (4, 4), (4, 2), (3, 4)] {
        let (a, k) = (format!("f64[{m},{n}]"), m.min(n));
        let (values, info) = (format!("f64[{k}]"), "s32[]".to_owned());
        let mut texts = Vec::new();
        for (mode, u, vt) in
            [(b'S', matrix(m, k), matrix(k, n)), (b'N', matrix(m, m), matrix(n, n))]
        {
            let results = [matrix(m, n), values.clone(), u, vt, info.clone()];
            texts.push(call_in_loop(&a, "gesdd", &format!("mode = {mode} : ui8"), &results));
        }
        for (uplo, mode) in
            [(b'L', b'V'), (b'U', b'V'), (b'L', b'N')].into_iter().filter(|_| m == n)
        {
            let config = format!("uplo = {uplo} : ui8, mode = {mode} : ui8");
            texts.push(call_in_loop(
                &a,
                "syevd",
                &config,
                &[matrix(n, n), values.clone(), info.clone()],
            ));
        }
        for (matrix, scale) in [(0, 1.0), (4, -1e-200), (0, 0.0), (4, f64::INFINITY), (0, f64::NAN)]
        {
            let rows = MATRICES[matrix].chunks(4).take(m);
            let elements: Vec<_> = rows.flat_map(|row| &row[..n]).map(|x| x * scale).collect();
            for text in &texts {
                assert!(!compare(text, &[m, n], &elements)[0].contains("lapack_"));
            }
        }
    }
}

#[test]
fn a_factorization_overwrites_an_operand_that_nothing_reads_later() {
    let square = "f64[40,40]{0,1}";
    for (routine, others, config) in [
        ("getrf", "s32[40], s32[]", ""),
        ("geqrf", "f64[40]", ""),
        ("potrf", "s32[]", "uplo = 76 : ui8"),
        ("syevd", "f64[40], s32[]", "uplo = 85 : ui8, mode = 86 : ui8"),
        ("gesdd", "f64[40], f64[40,40]{0,1}, f64[40,40]{0,1}, s32[]", "mode = 83 : ui8"),
    ] {
        for root in ["tuple(r)", "tuple(r, b)"] {
            let text = format!(
                r#"ENTRY main {{ a = f64[40,40] parameter(0)
                     b = {square} multiply(a, a)
                     r = ({square}, {others}) custom-call(b), custom_call_target="lapack_d{routine}_ffi",
                       operand_layout_constraints={{{square}}}, backend_config={{{config}}}
                     ROOT all = {root} }}"#
            );
            let [_, plan] = compare(&text, &[40, 40], &dominant(40, 40));
            let call = plan.lines().find(|line| line.starts_with("routine")).unwrap();
            let places = Vec::from_iter(
                call.split("f64[1600] ").skip(1).map(|rest| rest.split([',', ';']).next()),
            );
            assert_eq!(places[0] == places[places.len() - 1], root == "tuple(r)", "{plan}");
        }
    }
}

#[test]
fn a_row_major_argument_is_not_transposed_before_a_call() {
    let (square, tall, wide) = ("f64[20,20]{0,1}", "f64[20,17]{0,1}", "f64[17,20]{0,1}");
    let thin = "f64[17,17]{0,1}";
    for (routine, (m, n), results, config) in [
        ("getrf", (20, 17), format!("{tall}, s32[17], s32[]"), ""),
        ("geqrf", (17, 20), format!("{wide}, f64[17]"), ""),
        ("potrf", (20, 20), format!("{square}, s32[]"), "uplo = 76 : ui8"),
        (
            "syevd",
            (20, 20),
            format!("{square}, f64[20], s32[]"),
            "uplo = 85 : ui8, mode = 86 : ui8",
        ),
        ("gesdd", (17, 20), format!("{wide}, f64[17], {thin}, {wide}, s32[]"), "mode = 83 : ui8"),
    ] {
        let text = format!(
            r#"ENTRY main {{ a = f64[{m},{n}] parameter(0)
                 ROOT r = ({results}) custom-call(a), custom_call_target="lapack_d{routine}_ffi",
                   operand_layout_constraints={{f64[{m},{n}]{{0,1}}}}, backend_config={{{config}}} }}"#
        );
        let [_, plan] = compare(&text, &[m, n], &dominant(m, n));
        assert!(plan.lines().nth(1).unwrap().starts_with("routine"), "{plan}");
    }
}

#[test]
fn a_large_solve_reads_a_row_major_triangle_in_place() {
    for (columns, trans) in [(1, b'N'), (1, b'T'), (3, b'N'), (20, b'T')] {
        let text = format!(
            r#"ENTRY main {{ a = f64[20,20] parameter(0)
                 b = f64[20,{columns}] slice(a), slice={{[0:20], [0:{columns}]}}
                 ROOT x = f64[20,{columns}]{{0,1}} custom-call(a, b), custom_call_target="lapack_dtrsm_ffi",
                   operand_layout_constraints={{f64[20,20]{{0,1}}, f64[20,{columns}]{{0,1}}}},
                   backend_config={{side = 76 : ui8, uplo = 76 : ui8, trans_x = {trans} : ui8, diag = 78 : ui8}} }}"#
        );
        assert!(compare(&text, &[20, 20], &dominant(20, 20))[0].contains("triangular-solve"));
    }
}

/// The other product has the same shapes, and must not share the routine.
#[test]
fn a_matrix_times_its_transpose_is_one_triangle_mirrored() {
    for (dims, summed) in [([128, 97], 0), ([97, 128], 1)] {
        let numbers =
            format!("lhs_contracting_dims={{{summed}}}, rhs_contracting_dims={{{summed}}}");
        let text = format!(
            "ENTRY main {{ a = f64{dims:?} parameter(0)
               b = f64{dims:?} abs(a)
               own = f64[97,97] dot(a, a), {numbers}
               other = f64[97,97] dot(a, b), {numbers}
               ROOT both = (f64[97,97], f64[97,97]) tuple(own, other) }}"
        );
        compare(&text, &dims, &dominant(dims[0], dims[1]));
    }
}
