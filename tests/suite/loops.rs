//! What the compiler knows of a loop's counter, and where it keeps a loop's short arrays.

use hlojit::{ArrayLiteral, Literal, Stage, inspect};

use crate::forms::{CLOSE, check, check_on};
use crate::plans::{common_machine, loop_over, module, stage};
use crate::support::Slack;

/// A loop that moves each element of 40 to the mirrored place, while `i` goes from `start` to `bound`.
fn mirroring_loop(ty: &str, [start, step, bound]: [i64; 3], direction: &str) -> String {
    let state = format!("({ty}[], f32[40], f32[40])");
    format!(
        "more {{
            state = {state} parameter(0)
            i = get-tuple-element(state), index=0
            ROOT more = compare(i, {ty}[] constant({bound})), direction={direction}
        }}
        step {{
            state = {state} parameter(0)
            i = get-tuple-element(state), index=0
            from = get-tuple-element(state), index=1
            to = get-tuple-element(state), index=2
            one = f32[1] dynamic-slice(from, i), dynamic_slice_sizes={{1}}
            next = dynamic-update-slice(to, one, subtract({ty}[] constant(39), i))
            ROOT new = tuple(add(i, {ty}[] constant({step})), from, next)
        }}
        ENTRY main {{
            start = tuple({ty}[] constant({start}), f32[40] parameter(0), f32[40] parameter(1))
            ROOT end = while(start), condition=more, body=step
        }}"
    )
}

#[test]
fn a_counter_that_stays_in_range_is_not_clamped() {
    for (ty, range, direction) in [("s32", [0, 1, 40], "LT"), ("s64", [39, -1, 0], "GE")] {
        let text = mirroring_loop(ty, range, direction);
        let code = stage(&text, Stage::Clif);
        assert!(!code.contains("smin") && !code.contains("smax"), "{code}");
        check(&text, Slack::None);
    }
}

#[test]
fn a_counter_that_leaves_the_array_is_clamped() {
    let near_the_sign = [(1 << 31) - 10, 1, (1 << 31) + 10];
    let loops = [
        ("s32", [0, 1, 40], "LE"),
        ("s32", [-1, 1, 40], "LT"),
        ("s64", [0, 3, 43], "LT"),
        ("s64", [40, -1, 0], "GT"),
        ("s64", [39, -1, -2], "GT"),
        ("s8", [-120, 1, 127], "LT"),
        ("u8", [0, 1, 200], "LT"),
        ("u32", [0, 1, 45], "LT"),
        ("u64", [0, 1, 45], "LT"),
        ("u32", near_the_sign, "LT"),
        ("s64", near_the_sign, "LT"),
        ("s32", [5, 1, 5], "LT"),
    ];
    for (ty, range, direction) in loops {
        check(&mirroring_loop(ty, range, direction), Slack::None);
    }
}

/// A loop that may end early and starts at one of two places. It reads `x[i]`, as does what follows it.
fn searching_loop(
    ty: &str,
    [start, other_start, step, bound]: [i64; 4],
    direction: &str,
) -> String {
    let state = format!("({ty}[], f32[40], f32[1])");
    format!(
        "more {{
            state = {state} parameter(0)
            i = get-tuple-element(state), index=0
            total = get-tuple-element(state), index=2
            is_small = compare(f32[] reshape(total), f32[] constant(1e30)), direction=LT
            is_inside = compare(i, {ty}[] constant({bound})), direction={direction}
            ROOT more = and(is_small, is_inside)
        }}
        step {{
            state = {state} parameter(0)
            i = get-tuple-element(state), index=0
            x = get-tuple-element(state), index=1
            total = get-tuple-element(state), index=2
            one = f32[1] dynamic-slice(x, i), dynamic_slice_sizes={{1}}
            ROOT new = tuple(add(i, {ty}[] constant({step})), x, add(total, one))
        }}
        ENTRY main {{
            x = f32[40] parameter(0)
            i = select(pred[] parameter(1), {ty}[] constant({start}), {ty}[] constant({other_start}))
            end = while(tuple(i, x, f32[1] constant({{0}}))), condition=more, body=step
            last = get-tuple-element(end), index=0
            total = get-tuple-element(end), index=2
            one = f32[1] dynamic-slice(x, last), dynamic_slice_sizes={{1}}
            ROOT sum = add(total, one)
        }}"
    )
}

#[test]
fn a_loop_that_may_end_early_clamps_only_a_counter_that_can_leave_the_array() {
    let loops = [
        ("s32", [0, 1, 1, 40], "LT", true),
        ("s64", [3, 0, 2, 39], "LE", true),
        ("s64", [39, 20, -1, 0], "GE", true),
        ("s32", [0, 1, 1, 40], "LE", false),
        ("s32", [0, -1, 1, 40], "LT", false),
        ("s64", [39, 40, -1, 0], "GE", false),
        ("s64", [39, 38, -1, -2], "GT", false),
    ];
    let x = ArrayLiteral::from_slice(&[40], &std::array::from_fn::<_, 40, _>(|i| (i * i) as f32));
    let x = Literal::from(x.unwrap());
    let clamps = |text: &str| stage(text, Stage::Clif).matches("select").count();
    for (ty, range, direction, fits) in loops {
        let text = searching_loop(ty, range, direction);
        let clamped = searching_loop(ty, [-1, 50, range[2], range[3]], direction);
        assert!(!fits || clamps(&text) < clamps(&clamped), "{range:?}");
        for choice in [true, false] {
            let choice = ArrayLiteral::from_slice(&[], &[choice]).unwrap();
            check_on(&text, &[x.clone(), choice.into()], "", Slack::None);
        }
    }
}

/// A hash whose next state comes from a table, at an `index` made from the state `h`.
fn table_loop(ty: &str, index: &str) -> String {
    let body = format!(
        "last = slice(x), slice={{[0:1]}}
        h = {ty}[] reshape(last)
        entry = {ty}[1] dynamic-slice(x, {index}), dynamic_slice_sizes={{1}}
        first = add(entry, multiply(last, {ty}[1] constant({{1664525}})))
        next = dynamic-update-slice(x, first, s32[] constant(0))"
    );
    loop_over(&format!("{ty}[256]"), 500, &body)
}

#[test]
fn a_masked_or_shifted_index_is_clamped_only_if_it_can_leave_its_table() {
    let cases = [
        ("u32", "and", 255, true),
        ("u32", "shift-right-logical", 24, true),
        ("u64", "shift-right-logical", 56, true),
        ("u32", "and", 256, false),
        ("s32", "and", -2, false),
        ("u32", "shift-right-logical", 23, false),
        ("u64", "shift-right-logical", 24, false),
    ];
    for (ty, op, constant, stays_inside) in cases {
        let text = table_loop(ty, &format!("{op}(h, {ty}[] constant({constant}))"));
        let code = stage(&text, Stage::Clif);
        assert_eq!(code.contains("select"), !stays_inside, "{op} {constant}: {code}");
        check(&text, Slack::None);
    }
}

#[test]
fn a_fixed_matrix_is_padded_to_whole_vectors_before_its_loop() {
    for summed in [0, 1] {
        let text = format!(
            "more {{
                state = (s32[], f32[50], f32[50,50]) parameter(0)
                i = get-tuple-element(state), index=0
                ROOT more = compare(i, s32[] constant(3)), direction=LT
            }}
            step {{
                state = (s32[], f32[50], f32[50,50]) parameter(0)
                i = get-tuple-element(state), index=0
                x = get-tuple-element(state), index=1
                w = get-tuple-element(state), index=2
                y = f32[50] dot(x, w), lhs_contracting_dims={{0}}, rhs_contracting_dims={{{summed}}}
                ROOT new = tuple(add(i, s32[] constant(1)), sine(y), w)
            }}
            ENTRY main {{
                start = tuple(s32[] constant(0), f32[50] parameter(0), f32[50,50] parameter(1))
                ROOT end = while(start), condition=more, body=step
            }}"
        );
        let plan = stage(&text, Stage::Plan);
        let reads_padded =
            |line: &str| line.starts_with("  kernel y") && !line.contains("f32[2500]");
        assert!(plan.lines().any(reads_padded), "{plan}");
        check(&text, Slack::Error { relative: 1e-3, absolute: 1e-3 });
    }
}

#[test]
fn short_state_is_in_vectors_unless_it_is_assembled_from_scalars() {
    let whole = "next = add(x, multiply(x, tanh(x)))";
    let by_parts = "head = f32[1] slice(x), slice={[11:12]}
                    rest = f32[11] slice(x), slice={[0:11]}
                    shifted = concatenate(negate(head), rest), dimensions={0}
                    next = subtract(shifted, x)";
    for (body, is_in_vectors) in [(whole, true), (by_parts, false)] {
        let text = loop_over("f32[12]", 20, body);
        let plan = stage(&text, Stage::Plan);
        assert_eq!(plan.contains("  kernel"), is_in_vectors, "{plan}");
        check(&text, CLOSE);
    }
}

#[test]
fn a_select_in_place_touches_only_the_rows_that_change() {
    let branches = |text: &str, thresholds: &str| {
        let options = common_machine().with_thresholds(thresholds);
        inspect(module(text), Stage::Clif, &options).unwrap().matches("brif").count()
    };
    for (ty, deciding, sides, skips) in [
        ("f32", "0", "twice, x", true),
        ("f32", "0", "x, twice", true),
        ("u8", "0", "twice, x", true),
        ("f32", "1", "twice, x", false),
        ("f32", "0", "twice, negate(x)", false),
    ] {
        let body = format!(
            "turns = s32[200] iota(), iota_dimension=0
             now = s32[200] broadcast(add(i, i)), dimensions={{}}
             is_done = compare(and(turns, now), now), direction=EQ
             mask = pred[200,200] broadcast(is_done), dimensions={{{deciding}}}
             twice = add(x, x)
             next = select(mask, {sides})"
        );
        let text = loop_over(&format!("{ty}[200,200]"), 20, &body);
        let is_tested = branches(&text, "") != branches(&text, "kept_row_bytes=4096");
        assert_eq!(is_tested, skips, "{ty} {deciding} {sides}");
        check(&text, Slack::None);
    }
}
