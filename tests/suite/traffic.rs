//! Kernels on arrays that outgrow the caches: what they prefetch, and how their results reach memory.

use hlojit::{Stage, inspect};

use crate::forms::{CLOSE, check_on, random_arguments};
use crate::plans::module;
use crate::support::{Slack, jits};

/// Checks that the instruction is in all code with wide vectors.
#[track_caller]
fn assert_uses(text: &str, thresholds: &str, instruction: &str) {
    for (set, options) in jits() {
        let options = options.with_thresholds(thresholds);
        let code = inspect(module(text), Stage::Assembly, &options).unwrap();
        assert!(code.contains(instruction) || !code.contains("vzeroupper"), "{set}: {code}");
    }
}

#[test]
fn results_that_no_cache_holds_are_written_past_the_caches() {
    // Tiles that start and end within a line, and a last one that is shorter than a line.
    for shape in ["f32[40001]", "f64[1031,37]", "s8[4099,13]", "c64[3001,7]", "bf16[65,1001]"] {
        let text = format!(
            "ENTRY main {{
                x = {shape} parameter(0)  y = {shape} parameter(1)
                sum = add(x, y)
                ROOT both = tuple(sum, subtract(sum, negate(y)))
            }}"
        );
        assert_uses(&text, "streamed_bytes=1", "vmovntps");
        check_on(&text, &random_arguments(&text), "streamed_bytes=1", Slack::None);
    }
}

#[test]
fn the_interior_of_a_grid_is_stored_from_whole_vectors_on() {
    for [low, high] in [[1, 1], [5, 27], [16, 0], [15, 2]] {
        let inner = 320 - low - high;
        let text = format!(
            "ENTRY main {{
                x = negate(f32[70,{inner}] parameter(0))
                ROOT y = f32[72,320] pad(x, f32[] constant(7)), padding=1_1x{low}_{high}
            }}"
        );
        check_on(&text, &random_arguments(&text), "", Slack::None);
    }
}

#[test]
fn a_softmax_and_a_stack_of_columns_fetch_their_next_tile() {
    let softmax = "ENTRY main {
            e = exponential(f32[300,200] parameter(0))
            total = reduce(e, f32[] constant(0)), dimensions={1}, to_apply=sum
            totals = f32[300,200] broadcast(total), dimensions={0}
            ROOT y = divide(e, totals)
        }";
    let stack = "ENTRY main {
            a = f32[9001,1] parameter(0)  b = f32[9001,1] parameter(1)
            c = exponential(a)  d = add(a, b)
            ROOT y = concatenate(a, b, c, d, b, a, d, c, a, c, b, d, d, b, c, a, b), dimensions={1}
        }";
    for text in [softmax, stack] {
        assert_uses(text, "prefetched_bytes=1000", "prefetcht0");
        check_on(text, &random_arguments(text), "prefetched_bytes=1000", CLOSE);
    }
}
