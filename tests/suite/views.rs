//! Slices that are used in place, and computations that are compiled once.

use std::fmt::Write;

use hlojit::{ArrayLiteral, CompileOptions, Literal, Signature, Stage, inspect};

use crate::plans::{loop_over, module, scratch_bytes, steps};
use crate::support::{interpreter, jits, run_guarded};

fn plan(text: &str) -> String {
    inspect(module(text), Stage::Plan, &CompileOptions::new()).unwrap()
}

/// Runs a module of `s32` arrays on every instruction set, beside the interpreter.
#[track_caller]
fn check(text: &str) {
    let parsed = module(text);
    let argument = |shape: &hlojit::Shape| -> Literal {
        let array = shape.as_array().unwrap();
        let elements =
            Vec::from_iter((0..array.element_count()).map(|at| (at * at % 13) as i32 - 6));
        ArrayLiteral::from_slice(array.dims(), &elements).unwrap().into()
    };
    let signature = Signature::of(&parsed);
    let arguments: Vec<_> = signature.parameter_shapes().iter().map(argument).collect();
    let run = |options| run_guarded(&parsed, &arguments, options).unwrap();
    let expected = run(interpreter());
    for (set, options) in jits() {
        assert_eq!(run(options.clone()), expected, "{set}");
        assert_eq!(run(options.with_guard_pages(true)), expected, "{set}, with guard pages");
    }
}

const PRODUCT: &str = "lhs_contracting_dims={1}, rhs_contracting_dims={0}";

/// A loop whose body turns `x`, `weights` and the counter `i` into `next` and `next_weights`.
fn scan(body: &str) -> String {
    let state = "(s32[], s32[3,16,32], s32[3,32,96])";
    format!(
        "more {{
            state = {state} parameter(0)
            i = get-tuple-element(state), index=0
            ROOT more = compare(i, s32[] constant(3)), direction=LT
        }}
        step {{
            state = {state} parameter(0)
            i = get-tuple-element(state), index=0
            stack = get-tuple-element(state), index=1
            weights = get-tuple-element(state), index=2
            zero = s32[] constant(0)
            j = add(i, s32[] constant(1))
            {body}
            ROOT new = tuple(j, next, next_weights)
        }}
        ENTRY main {{
            stack = s32[3,16,32] parameter(0)
            weights = s32[3,32,96] parameter(1)
            start = tuple(s32[] constant(0), stack, weights)
            ROOT end = while(start), condition=more, body=step
        }}"
    )
}

/// Multiplies entry `i` of the stack by some columns of layer `i`, into `y`.
fn layer(rows: &str) -> String {
    format!(
        "entry = dynamic-slice({rows}, i, zero, zero), dynamic_slice_sizes={{1,16,32}}
         x = s32[16,32] reshape(entry)
         columns = dynamic-slice(weights, i, zero, j), dynamic_slice_sizes={{1,32,32}}
         w = s32[32,32] reshape(columns)
         product = dot(x, w), {PRODUCT}
         y = s32[1,16,32] reshape(product)"
    )
}

fn kernels_in_loop(text: &str) -> usize {
    steps(text).iter().filter(|step| [".kernel", ".copy", ".swap"].contains(&step.as_str())).count()
}

#[test]
fn a_product_reads_and_writes_its_slices_in_place() {
    let text = scan(&format!(
        "rows = s32[3,16,32] slice(weights), slice={{[0:3], [8:24], [64:96]}}
         {}
         next = dynamic-update-slice(stack, y, i, zero, zero)
         next_weights = copy(weights)",
        layer("rows")
    ));
    assert_eq!(kernels_in_loop(&text), 0, "{}", plan(&text));
    check(&text);
}

#[test]
fn a_slice_of_what_the_product_overwrites_is_copied_and_the_array_is_not() {
    let text = scan(&format!(
        "{}
         next = dynamic-update-slice(stack, y, i, zero, zero)
         next_weights = copy(weights)",
        layer("stack")
    ));
    let steps = steps(&text);
    assert_eq!((kernels_in_loop(&text), steps.contains(&".kernel".to_owned())), (1, true));
    check(&text);
}

#[test]
fn a_view_sees_its_array_as_it_was() {
    let text = scan(&format!(
        "old = dynamic-slice(weights, i, zero, zero), dynamic_slice_sizes={{1,32,96}}
         {}
         next_weights = dynamic-update-slice(weights, y, i, zero, zero)
         row = s32[1,16,32] slice(next_weights), slice={{[1:2], [0:16], [0:32]}}
         changed = s32[16,32] reshape(row)
         matrix = s32[32,96] reshape(old)
         wide = dot(changed, matrix), {PRODUCT}
         next = s32[3,16,32] reshape(wide)",
        layer("stack")
    ));
    assert!(!steps(&text).contains(&".copy".to_owned()), "{}", plan(&text));
    check(&text);
}

#[test]
fn a_row_is_read_before_its_table_is_updated() {
    let body = "old = dynamic-slice(x, i), dynamic_slice_sizes={100}
        marks = s32[100] iota(), iota_dimension=0
        marked = dynamic-update-slice(x, marks, i)
        new = dynamic-slice(marked, s32[] constant(50)), dynamic_slice_sizes={100}
        both = multiply(old, new)
        next = dynamic-update-slice(marked, both, s32[] constant(5000))";
    let text = loop_over("s32[10000]", 20, &body.replace("new", "fresh"));
    assert!(!steps(&text).contains(&".copy".to_owned()), "{}", plan(&text));
    check(&text);
}

#[test]
fn an_update_may_hold_its_own_start() {
    check(
        "total { a = s32[] parameter(0)  b = s32[] parameter(1)  ROOT c = add(a, b) }
        ENTRY main {
            x = s32[1024] parameter(0)
            table = s32[8192] parameter(1)
            sums = reduce-window(x, s32[] constant(0)), window={size=1024 pad=1023_0}, to_apply=total
            last = slice(sums), slice={[1023:1024]}
            start = s32[] reshape(last)
            ROOT y = dynamic-update-slice(table, sums, start)
        }",
    );
}

#[test]
fn a_call_that_would_never_end_stays_in_a_loop_that_is_not_entered() {
    let text = "small { x = s32[] parameter(0)  ROOT more = compare(x, s32[] constant(100)), direction=LT }
        squeeze { x = s32[] parameter(0)  ROOT y = minimum(x, s32[] constant(3)) }
        endless { x = s32[] parameter(0)  ROOT y = while(x), condition=small, body=squeeze }
        more {
            state = (s32[], s32[]) parameter(0)
            i = get-tuple-element(state), index=0
            ROOT more = compare(i, s32[] constant(0)), direction=GT
        }
        step {
            state = (s32[], s32[]) parameter(0)
            i = get-tuple-element(state), index=0
            x = get-tuple-element(state), index=1
            a = call(x), to_apply=endless
            b = call(a), to_apply=endless
            ROOT next = tuple(subtract(i, b), x)
        }
        ENTRY main {
            x = s32[] parameter(0)
            ROOT end = while(tuple(x, x)), condition=more, body=step
        }";
    let options = CompileOptions::new().with_thresholds("called_size=1,called_saving=1");
    let plan = inspect(module(text), Stage::Plan, &options).unwrap();
    assert_eq!(plan.lines().filter(|line| line.starts_with("  call")).count(), 2, "{plan}");
}

/// A function of 200 instructions that mixes a row into a table, and `calls` calls of it in a row.
fn repeated_calls(calls: usize) -> String {
    let mut text = "mix {
        table = s32[4096] parameter(0)
        i = s32[] parameter(1)
        x0 = dynamic-slice(table, i), dynamic_slice_sizes={64}\n"
        .to_owned();
    for step in 0..100 {
        let next = step + 1;
        writeln!(text, "r{step} = reverse(x{step}), dimensions={{0}}").unwrap();
        writeln!(text, "x{next} = {}(r{step}, x{step})", ["add", "xor", "multiply"][step % 3])
            .unwrap();
    }
    text += "sum = add(x0, x100)
        updated = dynamic-update-slice(table, sum, i)
        j = add(i, s32[] constant(37))
        ROOT both = tuple(updated, j)
    }
    ENTRY main { t0 = s32[4096] parameter(0) i0 = s32[] parameter(1)\n";
    for call in 0..calls {
        let next = call + 1;
        writeln!(text, "c{call} = call(t{call}, i{call}), to_apply=mix").unwrap();
        writeln!(text, "t{next} = get-tuple-element(c{call}), index=0").unwrap();
        writeln!(text, "i{next} = get-tuple-element(c{call}), index=1").unwrap();
    }
    text + &format!("ROOT last = tuple(t{calls}, i{calls}) }}")
}

#[test]
fn a_large_function_compiles_once_and_updates_its_argument_in_place() {
    let [few, many] = [10, 100].map(|calls| steps(&repeated_calls(calls)));
    let count =
        |steps: &[String], word: &str| steps.iter().filter(|step| step.ends_with(word)).count();
    assert_eq!([count(&many, "callee"), count(&many, "call")], [1, 100]);
    assert_eq!(count(&many, "kernel"), count(&few, "kernel"));
    assert_eq!(
        plan(&repeated_calls(100)).matches("copy v").count(),
        2,
        "{}",
        plan(&repeated_calls(10))
    );
    check(&repeated_calls(10));
}

#[test]
fn a_function_with_few_callers_is_inlined() {
    assert!(!steps(&repeated_calls(2)).contains(&"call".to_owned()));
}

#[test]
fn long_attention_stores_no_scores() {
    let attention = |length: usize, width: usize| {
        format!(
            "ENTRY attention {{
                q = f32[{length},{width}] parameter(0)
                k = f32[{length},{width}] parameter(1)
                v = f32[{length},{width}] parameter(2)
                scores = dot(q, k), lhs_contracting_dims={{1}}, rhs_contracting_dims={{1}}
                top = reduce(scores, f32[] constant(-inf)), dimensions={{1}}, to_apply=greatest
                tops = f32[{length},{length}] broadcast(top), dimensions={{0}}
                e = exponential(subtract(scores, tops))
                total = reduce(e, f32[] constant(0)), dimensions={{1}}, to_apply=sum
                totals = f32[{length},{length}] broadcast(total), dimensions={{0}}
                ROOT y = dot(divide(e, totals), v), {PRODUCT}
            }}"
        )
    };
    for (length, width) in [(2048, 64), (16_384, 64), (131_072, 64), (4096, 256)] {
        let plan = plan(&attention(length, width));
        let arena: usize = plan.split_whitespace().nth(1).unwrap().parse().unwrap();
        assert!(arena <= 1024 * length, "{plan}");
    }
}

/// A scan that makes an `updated` from each `cache` of a stack of 12, sums what it `reads`, and stacks the updated ones.
fn scan_of_caches(trips: usize, updated: &str, reads: &str) -> String {
    let state = "(s32[], s32[12,64,32], s32[12,64,32], s32[32], s32[2,1])";
    format!(
        "plus {{ a = s32[] parameter(0)  b = s32[] parameter(1)  ROOT c = add(a, b) }}
        more {{
            state = {state} parameter(0)
            i = get-tuple-element(state), index=0
            ROOT more = compare(i, s32[] constant({trips})), direction=LT
        }}
        step {{
            state = {state} parameter(0)
            i = get-tuple-element(state), index=0
            old = get-tuple-element(state), index=1
            new = get-tuple-element(state), index=2
            x = get-tuple-element(state), index=3
            positions = get-tuple-element(state), index=4
            zero = s32[] constant(0)
            taken = s32[1,64,32] dynamic-slice(old, i, zero, zero), dynamic_slice_sizes={{1,64,32}}
            cache = s32[64,32] reshape(taken)
            row = s32[1,32] reshape(x)
            rows = s32[2,32] broadcast(x), dimensions={{1}}
            updated = {updated}
            read = s32[32] reduce({reads}, zero), dimensions={{0}}, to_apply=plus
            stacked = dynamic-update-slice(new, s32[1,64,32] reshape(updated), i, zero, zero)
            ROOT next = tuple(add(i, s32[] constant(1)), old, stacked, read, positions)
        }}
        ENTRY main {{
            old = s32[12,64,32] parameter(0)
            new = s32[12,64,32] broadcast(s32[] constant(7)), dimensions={{}}
            start = tuple(s32[] constant(0), old, new, s32[32] parameter(1), s32[2,1] parameter(2))
            end = while(start), condition=more, body=step
            caches = get-tuple-element(end), index=2
            x = get-tuple-element(end), index=3
            ROOT both = tuple(caches, x)
        }}"
    )
}

#[test]
fn a_scan_updates_its_stacked_caches_in_place() {
    let updates = [
        "dynamic-update-slice(cache, row, multiply(i, s32[] constant(9)), zero)",
        "scatter(cache, positions, rows), update_window_dims={1}, inserted_window_dims={0}, \
            scatter_dims_to_operand_dims={0}, index_vector_dim=1, to_apply=plus",
    ];
    for updated in updates {
        for reads in ["updated", "cache"] {
            let text = scan_of_caches(12, updated, reads);
            assert!(scratch_bytes(&text) < 64 * 32 * 4, "{}", plan(&text));
            check(&text);
        }
        // These need both forms of a cache, leave one as it was, or write the last twice.
        for (trips, reads) in [(12, "xor(cache, updated)"), (11, "updated"), (13, "updated")] {
            check(&scan_of_caches(trips, updated, reads));
        }
    }
}
