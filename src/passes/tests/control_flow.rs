//! The rules for loops and conditionals.

use super::{check, count, optimized, parse};
use crate::hlo::{Computation, HloModule, Op};

/// A loop over a counter `i` and vectors `a` and `b`, of which `step` makes `next_a` and `next_b`.
fn loop_text(trips: &str, start: &str, step: &str, result: &str) -> String {
    let state = "(s32[], (f32[4], f32[4]))";
    format!(
        "more {{ s = {state} parameter(0) i = s32[] get-tuple-element(s), index=0
           n = s32[] constant({trips}) ROOT go = pred[] compare(i, n), direction=LT }}
         step {{ s = {state} parameter(0) i = s32[] get-tuple-element(s), index=0
           v = (f32[4], f32[4]) get-tuple-element(s), index=1
           a = f32[4] get-tuple-element(v), index=0 b = f32[4] get-tuple-element(v), index=1
           one = s32[] constant(1) j = s32[] add(i, one) {step}
           w = (f32[4], f32[4]) tuple(next_a, next_b) ROOT t = {state} tuple(j, w) }}
         ENTRY main {{ x = f32[4] parameter(0) y = f32[4] parameter(1) z = s32[] constant(0)
           k = f32[] constant(3) c = f32[4] broadcast(k), dimensions={{}}
           v = (f32[4], f32[4]) tuple({start}) s = {state} tuple(z, v)
           w = {state} while(s), condition=more, body=step
           both = (f32[4], f32[4]) get-tuple-element(w), index=1
           first = f32[4] get-tuple-element(both), index=0 ROOT r = {result} }}"
    )
}

const BOTH: &str = "(f32[4], f32[4]) copy(both)";
const FIRST: &str = "f32[4] copy(first)";

fn body(module: &HloModule) -> &Computation {
    let bodies = module.entry().instructions.iter().find_map(|instruction| match instruction.op {
        Op::While { body, .. } => Some(&module[body]),
        _ => None,
    });
    bodies.unwrap()
}

fn carries(module: &HloModule) -> usize {
    body(module).result_shape().leaves().count()
}

fn has(computation: &Computation, opcode: &str) -> bool {
    computation.instructions.iter().any(|instruction| instruction.op.opcode() == opcode)
}

#[test]
fn only_short_loops_are_unrolled() {
    let step = "next_a = f32[4] add(a, b) next_b = f32[4] copy(a)";
    for (trips, loops) in [("-2", 0), ("0", 0), ("1", 0), ("5", 0), ("20", 1)] {
        assert_eq!(count(&check(&loop_text(trips, "x, y", step, BOTH)), "while"), loops);
    }
}

#[test]
fn trip_counts_allow_for_the_step_and_for_wrapping() {
    let cases = [
        (0, 3, "LT", 10),
        (0, 3, "LE", 9),
        (9, -4, "GT", 1),
        (9, -4, "GE", 1),
        (100, 20, "LT", 127),
        (5, 60, "GT", 0),
    ];
    for (start, step, direction, bound) in cases {
        check(&format!(
            "more {{ i = s8[] parameter(0) n = s8[] constant({bound})
               ROOT go = pred[] compare(i, n), direction={direction} }}
             step {{ i = s8[] parameter(0) d = s8[] constant({step}) ROOT j = s8[] add(i, d) }}
             ENTRY main {{ z = s8[] constant({}) ROOT w = s8[] while(z), condition=more, body=step }}",
            start + i32::from(bound == 127) * 3
        ));
    }
}

#[test]
fn an_endless_loop_stays() {
    let module = optimized(parse(
        "always { x = f32[] parameter(0) ROOT go = pred[] constant(true) }
         same { ROOT x = f32[] parameter(0) }
         ENTRY main { x = f32[] parameter(0) ROOT w = f32[] while(x), condition=always, body=same }",
    ));
    assert_eq!(count(&module, "while"), 1);
}

#[test]
fn dead_duplicate_and_constant_carries_are_dropped() {
    let dead = "next_a = f32[4] add(a, a) next_b = f32[4] add(a, b)";
    assert_eq!(carries(&check(&loop_text("20", "x, y", dead, FIRST))), 2);
    assert_eq!(carries(&check(&loop_text("20", "x, y", dead, BOTH))), 3);
    let duplicate = "next_a = f32[4] add(a, b) next_b = f32[4] add(a, b)";
    assert_eq!(carries(&check(&loop_text("20", "x, x", duplicate, BOTH))), 2);
    assert_eq!(carries(&check(&loop_text("20", "x, y", duplicate, BOTH))), 3);
    let constant = "next_a = f32[4] add(a, b) next_b = f32[4] copy(b)";
    assert_eq!(carries(&check(&loop_text("20", "x, c", constant, BOTH))), 2);
    let swapped = "next_a = f32[4] copy(b) next_b = f32[4] copy(a)";
    assert_eq!(carries(&check(&loop_text("21", "x, c", swapped, FIRST))), 3);
}

#[test]
fn invariant_work_leaves_the_loop_unless_it_inflates() {
    let step = "m = f32[4] abs(b) next_a = f32[4] add(a, m) next_b = f32[4] copy(b)";
    let module = check(&loop_text("20", "x, y", step, FIRST));
    assert!(has(module.entry(), "abs") && !has(body(&module), "abs"));
    assert_eq!(carries(&module), 3);

    let step = "n = f32[2000,4] iota(), iota_dimension=0 wide = f32[2000,4] broadcast(b), dimensions={1}
                m = f32[2000,4] maximum(n, wide) zero = s32[] constant(0)
                row = f32[1,4] dynamic-slice(m, i, zero), dynamic_slice_sizes={1,4} u = f32[4] reshape(row)
                next_a = f32[4] add(a, u) next_b = f32[4] copy(b)";
    assert!(has(body(&check(&loop_text("20", "x, y", step, FIRST))), "maximum"));
}

#[test]
fn work_that_the_previous_trip_did_is_carried() {
    let step = "f = f32[4] sine(a) half = f32[4] add(b, f) next_a = f32[4] add(a, half)
                g = f32[4] sine(next_a) next_b = f32[4] add(half, g)";
    let module = check(&loop_text("20", "x, y", step, BOTH));
    assert_eq!((count(&module, "sine"), carries(&module)), (2, 4));
    assert!(has(module.entry(), "sine"));
    let cheap = step.replace("sine", "abs");
    assert_eq!(carries(&check(&loop_text("20", "x, y", &cheap, BOTH))), 3);
}

#[test]
fn effects_stay_in_their_loop_even_if_unused() {
    let step = "lo = f32[] constant(0) hi = f32[] constant(1)
                unused = f32[4] rng(lo, hi), distribution=rng_uniform
                noise = f32[4] rng(lo, hi), distribution=rng_uniform
                next_a = f32[4] add(a, noise) next_b = f32[4] copy(b)";
    for (trips, draws) in [("2", 2), ("20", 2)] {
        let module = check(&loop_text(trips, "x, c", step, FIRST));
        assert!(count(&module, "rng-get-and-update-state") >= draws);
    }
}

fn conditional_text(selector: &str, result: &str) -> String {
    let branch = |name: &str, op: &str| {
        format!(
            "{name} {{ s = (f32[4], f32[4], f32[4]) parameter(0) a = f32[4] get-tuple-element(s), index=0
               b = f32[4] get-tuple-element(s), index=1 c = f32[4] get-tuple-element(s), index=2
               r = f32[4] {op}(a, c) ROOT t = (f32[4], f32[4]) tuple(r, b) }}\n"
        )
    };
    format!(
        "{}{}ENTRY main {{ x = f32[4] parameter(0) y = f32[4] parameter(1) i = {selector}
           k = f32[] constant(3) c = f32[4] broadcast(k), dimensions={{}}
           s = (f32[4], f32[4], f32[4]) tuple(x, y, c)
           both = (f32[4], f32[4]) conditional(i, s, s), branch_computations={{plus, times}}
           ROOT r = {result} }}",
        branch("plus", "add"),
        branch("times", "multiply"),
    )
}

#[test]
fn a_constant_selector_picks_its_branch() {
    for selector in [
        "pred[] constant(true)",
        "pred[] constant(false)",
        "s32[] constant(0)",
        "s32[] constant(-1)",
        "s32[] constant(7)",
    ] {
        assert_eq!(count(&check(&conditional_text(selector, BOTH)), "conditional"), 0);
    }
}

#[test]
fn branches_lose_constants_and_what_they_pass_through() {
    let module = check(&conditional_text("s32[] parameter(2)", BOTH));
    let conditional =
        module.entry().instructions.iter().find(|item| item.op.is_control_flow()).unwrap();
    assert_eq!(conditional.shape.to_string(), "(f32[4])");
    assert_eq!(module.entry()[conditional.operands[1]].shape.to_string(), "(f32[4])");

    let second = "f32[4] get-tuple-element(both), index=1";
    assert_eq!(count(&check(&conditional_text("s32[] parameter(2)", second)), "conditional"), 0);
}

#[test]
fn deeply_nested_loops_fit_a_small_stack() {
    let depth = 120;
    let state = "(s32[], s32[], s32[])";
    let unpack = format!(
        "s = {state} parameter(0) i = s32[] get-tuple-element(s), index=0
         n = s32[] get-tuple-element(s), index=1 k = s32[] get-tuple-element(s), index=2"
    );
    let mut text = format!(
        "more {{ {unpack} ROOT go = pred[] compare(i, n), direction=LT }}
         body0 {{ {unpack} j = s32[] add(i, k) ROOT t = {state} tuple(j, n, k) }}\n"
    );
    for level in 1..depth {
        text += &format!(
            "body{level} {{ {unpack} w = {state} while(s), condition=more, body=body{}
               j = s32[] get-tuple-element(w), index=0 ROOT t = {state} tuple(j, n, k) }}\n",
            level - 1
        );
    }
    text += &format!(
        "ENTRY main {{ i = s32[] parameter(0) n = s32[] parameter(1) k = s32[] constant(2)
           s = {state} tuple(i, n, k) ROOT w = {state} while(s), condition=more, body=body{} }}",
        depth - 1
    );
    assert_eq!(count(&optimized(parse(&text)), "while"), depth);
}
