//! Custom calls and HLO's own linear algebra inside whole programs, on both back ends.

use std::sync::{Arc, Mutex};

use hlojit::{
    ArrayLiteral, BackendKind, CompileOptions, CustomCalls, ErrorKind, HloModule, HloRunner,
    Literal, NativeType, Result,
};

const BACKENDS: &[BackendKind] = &[BackendKind::Interpreter, BackendKind::Jit];

fn array<T: NativeType>(dims: &[usize], elements: &[T]) -> Literal {
    ArrayLiteral::from_slice(dims, elements).unwrap().into()
}

/// Runs on each back end in turn, as the iterator is advanced.
fn run<'a>(
    text: &'a str,
    calls: &'a CustomCalls,
    arguments: &'a [Literal],
) -> impl Iterator<Item = Result<Literal>> + 'a {
    BACKENDS.iter().map(|&backend| {
        let options = CompileOptions::new().with_backend(backend).with_custom_calls(calls.clone());
        HloRunner::new(options).execute(HloModule::parse(text).unwrap(), arguments)
    })
}

/// Both calls have unused results, and the first is the same in every iteration.
const NOTES_IN_A_LOOP: &str = r#"HloModule notes
condition { i = s32[] parameter(0)  n = s32[] constant(3)  ROOT go = pred[] compare(i, n), direction=LT }
body {
  i = s32[] parameter(0)
  mark = s32[] constant(-1)
  a = () custom-call(mark), custom_call_target="note", custom_call_has_side_effect=true
  b = () custom-call(mark), custom_call_target="note", custom_call_has_side_effect=true
  c = s32[] custom-call(i), custom_call_target="note", custom_call_has_side_effect=true
  one = s32[] constant(1)
  ROOT next = s32[] add(i, one)
}
ENTRY main {
  start = s32[] parameter(0)
  unused = s32[] while(start), condition=condition, body=body
  ROOT result = s32[] negate(start)
}"#;

#[test]
fn a_fallback_prepares_each_call_of_an_unknown_target() {
    let text = r#"ENTRY main {
        x = s32[] parameter(0)
        y = s32[] custom-call(x), custom_call_target="add_2", output_to_operand_aliasing={{}: (0, {})}
        z = s32[] custom-call(y), custom_call_target="add_30", output_to_operand_aliasing={{}: (0, {})}
        ROOT registered = s32[] custom-call(z), custom_call_target="add_nothing"
    }"#;
    let mut calls = CustomCalls::new();
    calls.register("add_nothing", |frame| {
        assert_eq!(frame.results[0].aliased_operand(), None);
        frame.results[0].bytes_mut().copy_from_slice(frame.operands[0].bytes());
        Ok(())
    });
    calls.register_fallback(|site| {
        let refusal = hlojit::Error::new(ErrorKind::NotFound, "not a number");
        let step: i32 = site.target["add_".len()..].parse().or(Err(refusal))?;
        Ok(move |frame: hlojit::CallFrame| {
            assert_eq!(frame.results[0].aliased_operand(), Some(0));
            frame.results[0].as_mut_slice::<i32>()?[0] += step;
            Ok(())
        })
    });
    for outcome in run(text, &calls, &[array(&[], &[100])]) {
        assert_eq!(outcome, Ok(array(&[], &[132])));
    }
    for outcome in run(&text.replace("add_30", "add_many"), &calls, &[array(&[], &[100])]) {
        assert!(outcome.unwrap_err().message().contains(r#""add_many": not a number"#));
    }
}

#[test]
fn side_effects_in_a_loop_happen_each_time_and_in_order() {
    let (notes, mut calls) = (Arc::new(Mutex::new(Vec::new())), CustomCalls::new());
    let shared = notes.clone();
    calls.register("note", move |frame| {
        shared.lock().unwrap().push(frame.operands[0].as_slice::<i32>()?[0]);
        Ok(())
    });
    for outcome in run(NOTES_IN_A_LOOP, &calls, &[array(&[], &[1])]) {
        assert_eq!(outcome, Ok(array(&[], &[-1])));
        assert_eq!(std::mem::take(&mut *notes.lock().unwrap()), [-1, -1, 1, -1, -1, 2]);
    }
}

#[test]
fn a_failure_in_a_loop_ends_the_execution() {
    let (mut failing, mut panicking) = (CustomCalls::new(), CustomCalls::new());
    failing.register("note", |_| Err("the disk is full".into()));
    panicking.register("note", |_| panic!("out of range"));
    for (calls, kind, cause) in [
        (failing, ErrorKind::InvalidArgument, "the disk is full"),
        (panicking, ErrorKind::Internal, "out of range"),
        (CustomCalls::new(), ErrorKind::NotFound, "unknown target"),
    ] {
        for outcome in run(NOTES_IN_A_LOOP, &calls, &[array(&[], &[0])]) {
            let error = outcome.unwrap_err();
            let names_both =
                error.message().contains("\"note\"") && error.message().contains(cause);
            assert!(error.kind() == kind && names_both, "{error:?}");
        }
    }
}

#[test]
fn a_function_gets_its_layouts_and_an_aliased_operand_survives() {
    let text = r#"HloModule layouts
    ENTRY main {
      x = s32[2,3] parameter(0)
      y = s32[2,3]{0,1} custom-call(x), custom_call_target="bump", operand_layout_constraints={s32[2,3]{0,1}},
        output_to_operand_aliasing={{}: (0, {})}, api_version=API_VERSION_TYPED_FFI, backend_config={at = 1 : i64}
      ROOT sum = s32[2,3] add(x, y)
    }"#;
    let mut calls = CustomCalls::new();
    calls.register("bump", |frame| {
        assert_eq!(frame.operands[0].as_slice::<i32>()?, [1, 4, 2, 5, 3, 6]);
        frame.results[0].as_mut_slice::<i32>()?[frame.attributes.integer::<usize>("at")?] += 100;
        Ok(())
    });
    for outcome in run(text, &calls, &[array(&[2, 3], &[1, 2, 3, 4, 5, 6])]) {
        assert_eq!(outcome, Ok(array(&[2, 3], &[2, 4, 6, 108, 10, 12])));
    }
}

/// Halves `x` until it is below 1, in at most 4 steps, and reports failure as Diffrax does.
const SOLVER: &str = r#"HloModule solver
condition {
  state = (f32[], s32[]) parameter(0)
  x = f32[] get-tuple-element(state), index=0
  steps = s32[] get-tuple-element(state), index=1
  one = f32[] constant(1)
  limit = s32[] constant(4)
  large = pred[] compare(x, one), direction=GE
  allowed = pred[] compare(steps, limit), direction=LT
  ROOT go = pred[] and(large, allowed)
}
body {
  state = (f32[], s32[]) parameter(0)
  x = f32[] get-tuple-element(state), index=0
  steps = s32[] get-tuple-element(state), index=1
  print = () custom-call(x), custom_call_target="xla_ffi_python_cpu_callback", custom_call_has_side_effect=true,
    api_version=API_VERSION_TYPED_FFI, backend_config={index = 0 : ui64}
  half = f32[] constant(0.5)
  one = s32[] constant(1)
  smaller = f32[] multiply(x, half)
  more = s32[] add(steps, one)
  ROOT next = (f32[], s32[]) tuple(smaller, more)
}
keep { ROOT x = f32[] parameter(0) }
raise {
  x = f32[] parameter(0)
  ROOT y = f32[] custom-call(x), custom_call_target="xla_ffi_python_cpu_callback",
    api_version=API_VERSION_TYPED_FFI, backend_config={index = 1 : ui64}
}
ENTRY main {
  start = f32[] parameter(0)
  zero = s32[] constant(0)
  first = (f32[], s32[]) tuple(start, zero)
  last = (f32[], s32[]) while(first), condition=condition, body=body
  x = f32[] get-tuple-element(last), index=0
  one = f32[] constant(1)
  solved = pred[] compare(x, one), direction=LT
  ROOT result = f32[] conditional(solved, x, x), true_computation=keep, false_computation=raise
}"#;

#[test]
fn a_solve_that_succeeds_never_reaches_its_callback() {
    for outcome in run(SOLVER, &CustomCalls::new(), &[array(&[], &[6f32])]) {
        assert_eq!(outcome, Ok(array(&[], &[0.75f32])));
    }
}

#[test]
fn a_solve_that_runs_out_of_steps_says_so_or_calls_its_handler() {
    let (arguments, mut calls) = ([array(&[], &[64f32])], CustomCalls::new());
    for outcome in run(SOLVER, &calls, &arguments) {
        let message = outcome.unwrap_err().to_string();
        assert!(
            message.contains("callback 1") && message.contains("run out of steps"),
            "{message}"
        );
    }
    calls.register_python_callback(1, |frame| {
        frame.results[0].as_mut_slice()?[0] = -frame.operands[0].as_slice::<f32>()?[0];
        Ok(())
    });
    for outcome in run(SOLVER, &calls, &arguments) {
        assert_eq!(outcome, Ok(array(&[], &[-4f32])));
    }
}

/// Every intermediate is a small dyadic number, which even the narrow types hold exactly.
#[test]
fn cholesky_and_two_triangular_solves_invert_a_matrix_in_every_type() {
    for ty in ["f8e4m3fn", "f16", "bf16", "f32", "f64", "c64", "c128"] {
        for (lower, first, second) in
            [(true, "NO_TRANSPOSE", "ADJOINT"), (false, "ADJOINT", "NO_TRANSPOSE")]
        {
            let text = format!(
                "HloModule solve
                ENTRY main {{
                  a32 = f32[2,2] parameter(0)
                  b32 = f32[2,3] parameter(1)
                  a = {ty}[2,2] convert(a32)
                  b = {ty}[2,3] convert(b32)
                  factor = {ty}[2,2] cholesky(a), lower={lower}
                  y = {ty}[2,3] triangular-solve(factor, b), left_side=true, lower={lower}, transpose_a={first}
                  x = {ty}[2,3] triangular-solve(factor, y), left_side=true, lower={lower}, transpose_a={second}
                  ROOT x32 = f32[2,3] convert(x)
                }}"
            );
            let arguments =
                [array(&[2, 2], &[4f32, 2., 2., 2.]), array(&[2, 3], &[6f32, 4., 0., 4., 2., 1.])];
            for outcome in run(&text, &CustomCalls::new(), &arguments) {
                assert_eq!(outcome, Ok(array(&[2, 3], &[1f32, 1., -0.5, 1., 0., 1.])), "{ty}");
            }
        }
    }
}
