//! The forms that the compiler has for kinds of program: that each is chosen, and what it gives.

use hlojit::{ArrayLiteral, InstructionSet, Literal, Signature, Stage, inspect};

use crate::plans::{common_machine, loop_over, module, scratch_bytes, stage, steps};
use crate::support::{Slack, difference, interpreter, jits, run_guarded};

/// That of a kernel's line of a plan.
fn work(line: &str) -> Option<usize> {
    line.split_once("work ")?.1.split(' ').next()?.parse().ok()
}

pub fn random_arguments(text: &str) -> Vec<Literal> {
    let signature = Signature::of(&module(text));
    let shapes = signature.parameter_shapes().iter().zip(0..);
    let arrays = shapes.map(|(shape, seed)| (shape.as_array().unwrap(), seed));
    arrays
        .map(|(array, seed)| {
            ArrayLiteral::random(array.element_type(), array.dims(), seed).unwrap().into()
        })
        .collect()
}

#[track_caller]
pub fn check_on(text: &str, arguments: &[Literal], thresholds: &str, slack: Slack) {
    let parsed = module(text);
    let expected = run_guarded(&parsed, arguments, interpreter()).unwrap();
    for (set, options) in jits() {
        let actual = run_guarded(&parsed, arguments, options.with_thresholds(thresholds)).unwrap();
        for (expected, actual) in expected.leaves().into_iter().zip(actual.leaves()) {
            assert_eq!(difference(expected, actual, slack), None, "{set}");
        }
    }
}

#[track_caller]
pub fn check(text: &str, slack: Slack) {
    check_on(text, &random_arguments(text), "", slack);
}

pub const CLOSE: Slack = Slack::Error { relative: 1e-5, absolute: 1e-5 };

const ROW_SCATTER: &str = "update_window_dims={1}, inserted_window_dims={0}, \
    scatter_dims_to_operand_dims={0}, index_vector_dim=1, to_apply=sum";

#[test]
fn rows_are_added_to_a_table_in_place() {
    let terms = [
        "dynamic-update-slice(zeros, rows, i, s32[] constant(0))".to_owned(),
        "pad(rows, zero), padding=7_991x0_0".to_owned(),
        format!("scatter(zeros, indices, rows), {ROW_SCATTER}"),
    ];
    for term in terms {
        let body = format!(
            "zero = f32[] constant(0)
             zeros = f32[1000,64] broadcast(zero), dimensions={{}}
             indices = s32[2] broadcast(i), dimensions={{}}
             columns = f32[2,64] iota(), iota_dimension=1
             rows = negate(columns)
             term = {term}
             once = add(x, term)
             next = add(term, once)"
        );
        let from_any = loop_over("f32[1000,64]", 50, &body);
        let from_zeros = from_any.replace(
            "x = f32[1000,64] parameter(0)",
            "x = f32[1000,64] broadcast(f32[] constant(0)), dimensions={}",
        );
        for text in [&from_zeros, &from_any] {
            let plan = stage(text, Stage::Plan);
            let on_each_trip = plan.lines().filter(|line| line.starts_with("  kernel"));
            assert!(on_each_trip.filter_map(work).sum::<usize>() < 10_000, "{plan}");
            assert!(scratch_bytes(text) < 10_000, "{plan}");
        }
        check(&from_zeros, Slack::None);
        let negative_zeros = ArrayLiteral::from_slice(&[1000, 64], &[-0f32; 64_000]).unwrap();
        check_on(&from_any, &[negative_zeros.into()], "", Slack::None);
    }
}

#[test]
fn rows_from_a_branch_are_added_to_a_table_in_place() {
    let table = "zeros = f32[1000,64] broadcast(f32[] constant(0)), dimensions={}";
    for term in [
        "dynamic-update-slice(zeros, rows, i, s32[] constant(0))".to_owned(),
        format!("scatter(zeros, indices, rows), {ROW_SCATTER}"),
    ] {
        let body = "is_odd = pred[] convert(and(i, s32[] constant(1)))
            term = conditional(is_odd, i, i), true_computation=some, false_computation=none
            next = add(x, term)";
        let whole = loop_over("f32[1000,64]", 50, body);
        let branches = format!(
            "none {{ i = s32[] parameter(0)  ROOT {table} }}
             some {{ i = s32[] parameter(0)  {table}
                 indices = s32[2] broadcast(i), dimensions={{}}
                 columns = f32[2,64] iota(), iota_dimension=1
                 rows = negate(columns)
                 ROOT term = {term} }}\n"
        );
        let text = branches + &whole;
        assert!(scratch_bytes(&text) < 10_000, "{}", stage(&text, Stage::Plan));
        let negative_zeros = ArrayLiteral::from_slice(&[1000, 64], &[-0f32; 64_000]).unwrap();
        check_on(&text, &[negative_zeros.into()], "", Slack::None);
    }
}

#[test]
fn a_batch_of_records_is_stored_along_the_lanes() {
    let body = "first = f32[96,1] slice(x), slice={[0:96], [0:1]}
        rest = f32[96,2] slice(x), slice={[0:96], [1:3]}
        turned = sine(first)
        next = f32[96,3] concatenate(rest, turned), dimensions={1}";
    let text = loop_over("f32[96,3]", 20, body);
    assert!(stage(&text, Stage::Optimized).contains("f32[3,3,32]"));
    check(&text, CLOSE);
}

#[test]
fn a_loop_of_small_kernels_is_one_wide_function() {
    for length in [20, 37, 200] {
        let body = format!(
            "turned = reverse(x), dimensions={{0}}
             top = reduce(x, f32[] constant(-inf)), dimensions={{0}}, to_apply=greatest
             tops = f32[{length}] broadcast(top), dimensions={{}}
             next = tanh(subtract(turned, tops))"
        );
        let text = loop_over(&format!("f32[{length}]"), 30, &body);
        assert!(stage(&text, Stage::Plan).contains("in wide code"));
        assert!(!stage(&text, Stage::Clif).contains("; kernel"));
        check(&text, CLOSE);
    }
}

#[test]
fn a_loop_around_a_scalar_loop_is_not_wide() {
    let body = "n = while(i), condition=is_small, body=double
        counts = f32[40] broadcast(f32[] convert(n)), dimensions={}
        next = add(x, counts)";
    let text =
        "is_small { n = s32[] parameter(0)  ROOT c = compare(n, s32[] constant(99)), direction=LT }
        double { n = s32[] parameter(0)  ROOT m = add(add(n, n), s32[] constant(1)) }\n"
            .to_owned()
            + &loop_over("f32[40]", 30, body);
    let plan = stage(&text, Stage::Plan);
    assert!(plan.matches("while").count() == 2 && !plan.contains("in wide code"), "{plan}");
}

#[test]
fn a_large_window_takes_few_operations_an_element() {
    for (reducer, initial) in [("sum", "0"), ("greatest", "-inf")] {
        let text = format!(
            "ENTRY main {{
                x = f32[40,600] parameter(0)
                ROOT y = reduce-window(x, f32[] constant({initial})), window={{size=9x203 pad=4_4x0_7}}, to_apply={reducer}
            }}"
        );
        let plan = stage(&text, Stage::Plan);
        assert!(plan.lines().filter_map(work).sum::<usize>() < 100 * 40 * 600, "{plan}");
        check(&text, Slack::Error { relative: 1e-5, absolute: 1e-3 });
    }
}

#[test]
fn a_pooling_with_its_channels_first_takes_columns_before_rows() {
    let text = "ENTRY main {
        x = f32[8,50,70] parameter(0)
        ROOT y = reduce-window(x, f32[] constant(-inf)), window={size=1x3x3 stride=1x2x2 pad=0_0x1_1x1_1}, to_apply=greatest
    }";
    assert_eq!(stage(text, Stage::Optimized).matches(" reduce-window(").count(), 2);
    check(text, Slack::None);
}

#[test]
fn narrow_weights_are_never_written_out() {
    for ty in ["s8", "u8", "s4", "u4", "f8e4m3fn", "f8e5m2", "bf16"] {
        for (rows, summed) in [(1, 0), (2, 1), (12, 0), (12, 1)] {
            let text = format!(
                "ENTRY main {{
                    x = f32[{rows},256] parameter(0)
                    w = {ty}[256,256] parameter(1)
                    scales = f32[256] parameter(2)
                    spread = f32[256,256] broadcast(scales), dimensions={{{}}}
                    wide = f32[256,256] convert(w)
                    ROOT y = dot(x, multiply(wide, spread)), lhs_contracting_dims={{1}}, rhs_contracting_dims={{{summed}}}
                }}",
                1 - summed
            );
            assert!(scratch_bytes(&text) < 256 * 256, "{ty} {rows} {summed}");
            check(&text, Slack::Error { relative: 1e-5, absolute: 1e-2 });
        }
    }
}

#[test]
fn the_routine_widens_every_byte_as_convert_does() {
    for ty in ["s8", "u8", "f8e4m3fn", "f8e5m2"] {
        let text = format!(
            "ENTRY main {{
                codes = u8[16,256] iota(), iota_dimension=1
                w = {ty}[16,256] bitcast-convert(codes)
                x = f32[16,16] broadcast(f32[] constant(0.0625)), dimensions={{}}
                wide = f32[16,256] convert(w)
                ROOT y = dot(x, wide), lhs_contracting_dims={{1}}, rhs_contracting_dims={{0}}
            }}"
        );
        assert!(steps(&text).contains(&"routine".to_owned()));
        check(&text, Slack::ZeroSign);
    }
}

#[test]
fn bytes_fill_their_vectors_and_index_tables_by_permutes() {
    let text = "ENTRY main {
        x = u8[1000] parameter(0)
        table = u8[200] parameter(1)
        indices = s32[1000] convert(add(x, x))
        ROOT y = gather(table, indices), offset_dims={}, collapsed_slice_dims={0}, start_index_map={0}, index_vector_dim=1, slice_sizes={1}
    }";
    let code = stage(text, Stage::Clif);
    assert!(code.contains("i8x"), "{code}");
    check(text, Slack::None);
}

#[test]
fn mirrored_rows_of_narrow_elements_fill_their_vectors() {
    for ty in ["u8", "pred", "s16", "bf16"] {
        let text = format!(
            "ENTRY main {{ x = {ty}[5,333] parameter(0)  ROOT y = reverse(x), dimensions={{1}} }}"
        );
        let code = stage(&text, Stage::Clif);
        assert!(code.contains("i8x"), "{code}");
        check(&text, Slack::None);
    }
}

#[test]
fn the_extremes_of_short_rows_are_found_along_lanes() {
    for length in 2..=8 {
        let text = format!(
            "ENTRY main {{
                x = f32[4096,{length}] parameter(0)
                ROOT y = reduce(x, f32[] constant(-inf)), dimensions={{1}}, to_apply=greatest
            }}"
        );
        if InstructionSet::Avx2.is_supported() {
            let options = common_machine().with_instruction_set(InstructionSet::Avx2);
            let code = inspect(module(&text), Stage::Clif, &options).unwrap();
            assert!(code.contains("f32x8"), "{length}: {code}");
        }
        check(&text, Slack::None);
    }
}

#[test]
fn only_the_ranks_that_are_read_are_sorted() {
    for (dims, dimension, ranges) in [
        ("3,1001", 1, "[0:3], [500:502]"),
        ("400,3", 0, "[7:8], [0:3]"),
        ("1,40000", 1, "[0:1], [39990:40000:3]"),
    ] {
        let text = format!(
            "less {{ a = s32[] parameter(0)  b = s32[] parameter(1)  ROOT c = compare(a, b), direction=LT }}
            ENTRY main {{
                x = s32[{dims}] parameter(0)
                sorted = sort(x), dimensions={{{dimension}}}, to_apply=less
                middle = slice(sorted), slice={{{ranges}}}
                ROOT y = add(middle, middle)
            }}"
        );
        check(&text, Slack::None);
    }
}

#[test]
fn a_maximum_that_shares_the_pass_of_an_argmax_keeps_the_sign_of_zero() {
    let text = "first {
        a = f32[] parameter(0)  i = s32[] parameter(1)  b = f32[] parameter(2)  j = s32[] parameter(3)
        greater = compare(a, b), direction=GT
        is_nan = compare(a, a), direction=NE
        equal = compare(a, b), direction=EQ
        earlier = compare(i, j), direction=LT
        keeps = or(greater, is_nan)
        ROOT both = tuple(select(keeps, a, b), select(or(keeps, and(equal, earlier)), i, j))
    }
    ENTRY main {
        x = f32[3,125] parameter(0)
        lowest = f32[] constant(-inf)
        top = reduce(x, lowest), dimensions={0}, to_apply=greatest
        positions = s32[3,125] iota(), iota_dimension=0
        pair = reduce(x, positions, lowest, s32[] constant(0)), dimensions={0}, to_apply=first
        position = get-tuple-element(pair), index=1
        ROOT y = tuple(top, position)
    }";
    assert_eq!(steps(text), ["kernel"]);
    let numbers = [-0f32, 0.0, -1.0, f32::NAN, f32::NEG_INFINITY];
    let columns: Vec<_> = [1, 5, 25]
        .into_iter()
        .flat_map(|step| (0..125).map(move |at| numbers[at / step % 5]))
        .collect();
    check_on(
        text,
        &[ArrayLiteral::from_slice(&[3, 125], &columns).unwrap().into()],
        "",
        Slack::NanBits,
    );
}

#[test]
fn a_histogram_goes_by_parts_unless_they_would_round_much() {
    for (ty, op, is_split, slack) in [
        ("s32", "add", true, Slack::None),
        ("f32", "maximum", true, Slack::None),
        ("f64", "add", true, Slack::Error { relative: 0.0, absolute: 1e-10 }),
        ("f32", "multiply", false, Slack::None),
        ("bf16", "add", false, Slack::None),
    ] {
        let text = format!(
            "combine {{ a = {ty}[] parameter(0)  b = {ty}[] parameter(1)  ROOT c = {op}(a, b) }}
            ENTRY histogram {{
                table = {ty}[100] parameter(0)  updates = {ty}[150001] parameter(1)
                numbers = s32[150001] iota(), iota_dimension=0
                moduli = s32[150001] broadcast(s32[] constant(173)), dimensions={{}}
                bins = remainder(multiply(numbers, numbers), moduli)
                ROOT y = scatter(table, bins, updates), update_window_dims={{}}, inserted_window_dims={{0}},
                  scatter_dims_to_operand_dims={{0}}, index_vector_dim=1, to_apply=combine
            }}"
        );
        assert_eq!(stage(&text, Stage::Plan).contains("by 16 rows"), is_split, "{ty} {op}");
        check(&text, slack);
    }
}

#[test]
fn many_columns_are_joined_in_one_pass() {
    let mut text = String::from("ENTRY main { x0 = s32[300,1] parameter(0)\n");
    for n in 0..100 {
        text += &format!("x{} = add(x{n}, x0)\n", n + 1);
    }
    let operands = Vec::from_iter((0..=100).map(|n| format!("x{n}"))).join(", ");
    text += &format!("ROOT all = concatenate({operands}), dimensions={{1}} }}");
    let plan = stage(&text, Stage::Plan);
    let writes_all = |line: &&str| line.split("<-").next().unwrap().contains("s32[30300]");
    assert_eq!(plan.lines().filter(writes_all).count(), 1, "{plan}");
    check(&text, Slack::None);
}

#[test]
fn a_small_matrix_takes_a_wide_one_a_part_at_a_time() {
    let text = "ENTRY main {
        ROOT y = f32[3,40001] dot(f32[3,3] parameter(0), f32[3,40001] parameter(1)), lhs_contracting_dims={1}, rhs_contracting_dims={0}
    }";
    assert!(stage(text, Stage::Plan).contains("by 40001 rows"));
    check(text, CLOSE);
}

#[test]
fn two_long_rows_are_interleaved_by_vectors() {
    let text =
        "ENTRY main { ROOT y = f32[9001,2] transpose(f32[2,9001] parameter(0)), dimensions={1,0} }";
    assert!(stage(text, Stage::Clif).contains("load.f32x"));
    check(text, Slack::None);
}

#[test]
fn a_small_table_of_doubles_is_looked_up_in_registers() {
    for length in [3, 8, 12, 32] {
        let text = format!(
            "ENTRY lookup {{
                table = f64[{length}] parameter(0)
                numbers = s32[203] iota(), iota_dimension=0
                moduli = s32[203] broadcast(s32[] constant(37)), dimensions={{}}
                ROOT y = f64[203] gather(table, remainder(multiply(numbers, numbers), moduli)), offset_dims={{}},
                  collapsed_slice_dims={{0}}, start_index_map={{0}}, index_vector_dim=1, slice_sizes={{1}}
            }}"
        );
        let has_avx512 = hlojit::InstructionSet::Avx512.is_supported() && cfg!(feature = "wide");
        assert!(!has_avx512 || !stage(&text, Stage::Assembly).contains("vgather"));
        check(&text, Slack::None);
    }
}

#[test]
fn a_small_table_that_is_made_by_tiles_is_not_read_before_it_is_written() {
    let text = "ENTRY choose {
        x = f32[16,2,600] parameter(0)
        columns = s32[16,1200] parameter(1)
        table = reduce(multiply(x, x), f32[] constant(0)), dimensions={2}, to_apply=sum
        y = f32[16,1200] gather(table, columns), offset_dims={}, collapsed_slice_dims={1}, start_index_map={1},
          operand_batching_dims={0}, start_indices_batching_dims={0}, index_vector_dim=2, slice_sizes={1,1}
        ROOT both = tuple(table, y)
    }";
    check_on(text, &random_arguments(text), "few_rows=2,tiled_work=1", CLOSE);
}

#[test]
fn a_product_with_short_sums_adds_itself_to_an_array() {
    let dot = |lhs: &str, rhs: &str| {
        format!("dot({lhs}, {rhs}), lhs_contracting_dims={{0}}, rhs_contracting_dims={{0}}")
    };
    let of_rows = |count: usize| {
        format!(
            "some = f32[{count},90] slice(x), slice={{[0:{count}], [0:90]}}
             rows = tanh(some)
             others = negate(rows)
             wide = f32[{count},600] pad(others, f32[] constant(0.5)), padding=0_0x3_507
             p = f32[600,90] {}",
            dot("wide", "rows")
        )
    };
    let of_itself = format!(
        "square = f32[90,90] slice(x), slice={{[0:90], [0:90]}}
         small = tanh(square)
         across = f32[90,600] reshape(x)
         p = f32[600,90] {}",
        dot("across", "small")
    );
    for (product, next, adds) in [
        (of_rows(24), "add(x, p)", true),
        (of_rows(24), "add(p, x)", true),
        (of_itself, "add(x, p)", true),
        (of_rows(24), "subtract(x, p)", false),
        (of_rows(24), "add(p, p)", false),
        (of_rows(600), "add(x, p)", false),
    ] {
        let text = loop_over("f32[600,90]", 3, &format!("{product}\n next = {next}"));
        let plan = stage(&text, Stage::Plan);
        assert_eq!(!plan.contains("kernel next:"), adds, "{plan}");

        // A limit that is never reached keeps the addition in a kernel.
        let limited = format!(
            "{product}
             limit = f32[600,90] broadcast(f32[] constant(1e30)), dimensions={{}}
             next = minimum({next}, limit)"
        );
        let texts = [text, loop_over("f32[600,90]", 3, &limited)];
        let arguments = random_arguments(&texts[0]);
        for (set, options) in jits() {
            let [actual, expected] = texts
                .each_ref()
                .map(|text| run_guarded(&module(text), &arguments, options.clone()).unwrap());
            assert_eq!(actual, expected, "{set}: {next}");
        }
    }
}
