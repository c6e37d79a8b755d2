//! The paths that only large arrays take: bands, packed operands, swaps, transposes and long rows.

use hlojit::{
    ArrayLiteral, ArrayView, CompileOptions, ElementType, HloModule, HloRunner, InstructionSet,
    Literal, Shape, Stage, compile, inspect,
};

use crate::plans::{common_machine, loop_over, module, scratch_bytes, steps};
use crate::support::{interpreter, jits, run_guarded};

/// Whole numbers from -3 to 3, whose sums are exact in any order.
fn whole_numbers(shape: &Shape, seed: usize) -> Literal {
    let shape = shape.as_array().unwrap();
    let (ty, dims) = (shape.element_type(), format!("{:?}", shape.dims()));
    let number = |at: usize| ((at + seed).wrapping_mul(0x9e37_79b9) >> 13) % 7;
    let numbers: Vec<_> = (0..shape.element_count()).map(|at| number(at) as i32 - 3).collect();
    let numbers = ArrayLiteral::from_slice(shape.dims(), &numbers).unwrap();
    let text =
        format!("ENTRY main {{ x = s32{dims} parameter(0)  ROOT y = {ty}{dims} convert(x) }}");
    HloRunner::new(CompileOptions::new()).execute(module(&text), &[numbers.into()]).unwrap()
}

#[track_caller]
fn assert_agrees_on(text: &str, arguments: &[Literal]) {
    let expected = HloRunner::new(interpreter()).execute(module(text), arguments).unwrap();
    let planned = ("common caches".into(), common_machine());
    for (index, (name, options)) in jits().chain([planned]).enumerate() {
        let options = options.with_threads(1 + index).with_guard_pages(index == 1);
        assert!(
            run_guarded(&module(text), arguments, options).unwrap() == expected,
            "{name}: {text}"
        );
    }
}

/// Compares the back ends, and returns the steps of the plan.
#[track_caller]
fn checked_steps(text: &str) -> Vec<String> {
    let executable = compile(module(text), &interpreter()).unwrap();
    let shapes = executable.signature().parameter_shapes().iter().enumerate();
    let arguments: Vec<_> = shapes.map(|(seed, shape)| whole_numbers(shape, seed * 977)).collect();
    assert_agrees_on(text, &arguments);
    steps(text)
}

fn count(steps: &[String], step: &str) -> usize {
    steps.iter().filter(|other| *other == step).count()
}

#[test]
fn a_bias_and_an_activation_find_the_rows_of_a_product_in_cache() {
    let text = "ENTRY main {
        x = f32[4133,5] parameter(0)  w = f32[5,64] parameter(1)  b = f32[64] parameter(2)
        product = dot(x, w), lhs_contracting_dims={1}, rhs_contracting_dims={0}
        biases = f32[4133,64] broadcast(b), dimensions={1}
        zeros = f32[4133,64] broadcast(f32[] constant(0)), dimensions={}
        ROOT y = maximum(add(product, biases), zeros)
    }";
    assert_eq!(checked_steps(text), ["in", ".routine", ".kernel"]);
    assert!(scratch_bytes(text) < 1024);
}

#[test]
fn a_vector_times_a_wide_matrix_is_a_kernel_apart_from_its_activation() {
    for (ty, rows, columns) in [("f32", 96, 256), ("f32", 131, 139), ("f64", 70, 108)] {
        let text = format!(
            "ENTRY main {{
                x = {ty}[{rows}] parameter(0)  w = {ty}[{rows},{columns}] parameter(1)
                product = dot(x, w), lhs_contracting_dims={{0}}, rhs_contracting_dims={{0}}
                sevens = {ty}[{columns}] broadcast({ty}[] constant(7)), dimensions={{}}
                ROOT y = remainder(product, sevens)
            }}"
        );
        assert_eq!(checked_steps(&text).len(), 2);
    }
}

#[test]
fn distances_between_all_pairs_of_a_few_vectors_of_points() {
    for (ty, points) in [("f64", 9), ("f64", 16), ("f32", 13), ("f32", 24), ("f32", 31)] {
        let text = format!(
            "plus {{ a = {ty}[] parameter(0)  b = {ty}[] parameter(1)  ROOT c = add(a, b) }}
            ENTRY main {{
                x = {ty}[{points},3] parameter(0)
                from = {ty}[{points},{points},3] broadcast(x), dimensions={{0,2}}
                to = {ty}[{points},{points},3] broadcast(x), dimensions={{1,2}}
                apart = subtract(from, to)
                ROOT y = reduce(multiply(apart, apart), {ty}[] constant(0)), dimensions={{2}}, to_apply=plus
            }}"
        );
        assert_eq!(checked_steps(&text), ["kernel"]);
    }
}

#[test]
fn attention_never_stores_its_scores() {
    let text = "ENTRY main {
        q = f32[3,700,4] parameter(0)  k = f32[3,128,4] parameter(1)  v = f32[3,128,16] parameter(2)
        scores = dot(q, k), lhs_batch_dims={0}, rhs_batch_dims={0},
            lhs_contracting_dims={2}, rhs_contracting_dims={2}
        top = reduce(scores, f32[] constant(-inf)), dimensions={2}, to_apply=greatest
        tops = f32[3,700,128] broadcast(top), dimensions={0,1}
        values = negate(v)
        ROOT y = dot(subtract(scores, tops), values), lhs_batch_dims={0}, rhs_batch_dims={0},
            lhs_contracting_dims={2}, rhs_contracting_dims={1}
    }";
    let steps = checked_steps(text);
    assert_eq!((count(&steps, "in"), count(&steps, ".routine")), (1, 2), "{steps:?}");
    assert!(scratch_bytes(text) < 64 << 10);
}

#[test]
fn a_band_does_not_overwrite_what_its_later_rows_read() {
    let body = "w = f32[4,64] slice(x), slice={[4090:4094], [0:64]}
        narrow = f32[4200,4] slice(x), slice={[0:4200], [7:11]}
        product = dot(narrow, w), lhs_contracting_dims={1}, rhs_contracting_dims={0}
        flipped = reverse(x), dimensions={0}
        next = clamp(f32[] constant(-2), subtract(product, flipped), f32[] constant(3))";
    let text = loop_over("f32[4200,64]", 2, body);
    assert!(checked_steps(&text).iter().any(|step| step.ends_with("in")));
}

/// Twelve steps, each of which multiplies its `rows` by the transpose of a square matrix twice.
fn recurrence(rows: usize, width: usize) -> String {
    let state = format!("(s32[], f32[{rows},{width}], f32[{width},{width}])");
    format!(
        "more {{
            state = {state} parameter(0)
            i = get-tuple-element(state), index=0
            ROOT more = compare(i, s32[] constant(12)), direction=LT
        }}
        step {{
            state = {state} parameter(0)
            i = get-tuple-element(state), index=0
            x = get-tuple-element(state), index=1
            w = get-tuple-element(state), index=2
            y = dot(x, w), lhs_contracting_dims={{1}}, rhs_contracting_dims={{1}}
            z = clamp(f32[] constant(-2), y, f32[] constant(3))
            again = dot(z, w), lhs_contracting_dims={{1}}, rhs_contracting_dims={{1}}
            next = clamp(f32[] constant(-2), again, f32[] constant(3))
            ROOT new = tuple(add(i, s32[] constant(1)), next, w)
        }}
        ENTRY main {{
            x = f32[{rows},{width}] parameter(0)  w = f32[{width},{width}] parameter(1)
            end = while(tuple(s32[] constant(0), x, w)), condition=more, body=step
            ROOT y = get-tuple-element(end), index=1
        }}"
    )
}

#[test]
fn a_small_matrix_is_transposed_before_the_loop_that_reads_its_rows() {
    let steps = checked_steps(&recurrence(2, 21));
    let before = steps.iter().take_while(|step| *step != "while");
    assert_eq!(before.filter(|step| *step == "kernel").count(), 1, "{steps:?}");
}

#[test]
fn weights_are_packed_before_the_loop_that_uses_them() {
    let steps = checked_steps(&recurrence(6, 90));
    assert_eq!((count(&steps, "pack"), count(&steps, ".pack")), (1, 0), "{steps:?}");
}

#[test]
fn constant_weights_are_packed_at_compile_time() {
    for ty in ["f32", "bf16", "s8"] {
        let row = |row: usize| (0..40).map(|at| (row * at % 5) as i32 - 2).collect::<Vec<_>>();
        let rows = format!("{:?}", (0..70).map(row).collect::<Vec<_>>());
        let (rows, sum) = (rows.replace('[', "{").replace(']', "}"), ty.replace("bf16", "f32"));
        let text = format!(
            "ENTRY main {{
                x = {ty}[9,40] parameter(0)  w = {ty}[70,40] constant({rows})
                ROOT y = {}[9,70] dot(x, w), lhs_contracting_dims={{1}}, rhs_contracting_dims={{1}}
            }}",
            sum.replace("s8", "s32")
        );
        assert_eq!(checked_steps(&text), ["routine"]);
    }
}

#[test]
fn long_rows_times_a_few_vectors_run_along_the_lanes() {
    for (x, y, numbers) in [("50,131", "131,3", [1, 0]), ("2,131", "5,7,131", [1, 2])] {
        let [lhs, rhs] = numbers;
        let text = format!(
            "ENTRY main {{
                x = f32[{x}] parameter(0)  y = f32[{y}] parameter(1)
                ROOT z = dot(x, y), lhs_contracting_dims={{{lhs}}}, rhs_contracting_dims={{{rhs}}}
            }}"
        );
        assert_eq!(checked_steps(&text), ["kernel", "kernel"]);
    }
}

#[test]
fn state_that_cannot_be_overwritten_is_swapped() {
    let bodies = [
        "r = reverse(x), dimensions={0}  next = clamp(f32[] constant(-5), subtract(x, add(r, r)), f32[] constant(4))",
        "above = slice(x), slice={[0:68], [1:79]}  right = slice(x), slice={[1:69], [2:80]}
         inside = minimum(negate(above), right)
         next = dynamic-update-slice(x, inside, s32[] constant(1), s32[] constant(1))",
    ];
    for body in bodies {
        // The result ends in its own memory after an even number of swaps, and not after an odd one.
        for trips in [10, 11] {
            let steps = checked_steps(&loop_over("f32[70,80]", trips, body));
            let counts = [".kernel", ".swap", ".copy"].map(|step| count(&steps, step));
            assert_eq!(counts, [1, 1, 0], "{body}");
        }
    }
}

#[test]
fn three_buffers_rotate_under_two_results() {
    let state = "(s32[], s32[500], s32[500])";
    for trips in 9..12 {
        let text = format!(
            "more {{
                state = {state} parameter(0)
                i = get-tuple-element(state), index=0
                ROOT more = compare(i, s32[] constant({trips})), direction=LT
            }}
            step {{
                state = {state} parameter(0)
                i = get-tuple-element(state), index=0
                before = get-tuple-element(state), index=1
                now = get-tuple-element(state), index=2
                flipped = reverse(before), dimensions={{0}}
                ROOT new = tuple(add(i, s32[] constant(1)), now, subtract(flipped, now))
            }}
            ENTRY main {{
                a = s32[500] parameter(0)  b = s32[500] parameter(1)
                ROOT end = while(tuple(s32[] constant(0), a, b)), condition=more, body=step
            }}"
        );
        assert_eq!(count(&checked_steps(&text), ".copy"), 0);
    }
}

#[test]
fn a_step_that_reads_a_pivot_row_updates_its_matrix_in_place() {
    let body = "row = dynamic-slice(x, i, s32[] constant(0)), dynamic_slice_sizes={1,40}
        rows = f32[40,40] broadcast(f32[40] reshape(row)), dimensions={1}
        next = minimum(x, negate(rows))";
    let steps = checked_steps(&loop_over("f32[40,40]", 10, body));
    assert_eq!(count(&steps, ".swap") + count(&steps, ".copy"), 0);
}

#[test]
fn transposes_of_any_type_and_odd_sizes() {
    let shapes =
        [("131,259", "1,0"), ("3,67,101", "0,2,1"), ("2,9,1201", "0,2,1"), ("21,35,37", "2,1,0")];
    for ty in ["f32", "f64", "bf16", "s8", "pred", "c64"] {
        for (dims, order) in shapes {
            checked_steps(&format!(
                "ENTRY main {{ x = {ty}[{dims}] parameter(0)  ROOT y = transpose(x), dimensions={{{order}}} }}"
            ));
        }
    }
    checked_steps(
        "ENTRY main {
            x = f32[3,70,90] parameter(0)
            turned = transpose(x), dimensions={0,2,1}
            ROOT y = pad(turned, f32[] constant(9)), padding=1_0x3_5x2_1
        }",
    );
}

#[test]
fn only_a_large_transposition_prefetches() {
    let text = |n: usize| {
        format!(
            "ENTRY main {{
                x = f32[{n},{n}] parameter(0)
                turned = transpose(x), dimensions={{1,0}}
                ROOT y = add(x, turned)
            }}"
        )
    };
    let options = CompileOptions::new()
        .with_target("x86_64-unknown-linux-gnu")
        .with_instruction_set(InstructionSet::Avx2);
    for (n, is_large) in [(131, false), (523, true)] {
        let assembly = inspect(module(&text(n)), Stage::Assembly, &options).unwrap();
        assert_eq!(assembly.contains("prefetch"), is_large, "{n}");
        checked_steps(&text(n));
    }
}

#[test]
fn a_value_for_each_channel_is_not_gathered() {
    let text = "ENTRY main {
        x = f32[24,37,9,31] parameter(0)  mean = f32[37] parameter(1)
        means = f32[24,37,9,31] broadcast(mean), dimensions={1}
        ROOT y = reduce(subtract(x, means), f32[] constant(1)), dimensions={2,3}, to_apply=sum
    }";
    checked_steps(text);
    let assembly = inspect(module(text), Stage::Assembly, &CompileOptions::new()).unwrap();
    assert!(!assembly.contains("gather"));
}

fn argmax(ty: &str, dims: &str, direction: &str, first: &str) -> String {
    format!(
        "pick {{
            a = {ty}[] parameter(0)  i = s64[] parameter(1)  b = {ty}[] parameter(2)  j = s64[] parameter(3)
            better = compare(a, b), direction={direction}
            nan = compare(a, a), direction=NE
            equal = compare(a, b), direction=EQ
            earlier = compare(i, j), direction=LT
            keeps = or(better, nan)
            ROOT picked = tuple(select(keeps, a, b), select(or(keeps, and(equal, earlier)), i, j))
        }}
        ENTRY main {{
            x = {ty}[{dims}] parameter(0)
            positions = s64[{dims}] iota(), iota_dimension=1
            both = reduce(x, positions, {ty}[] constant({first}), s64[] constant(0)),
                dimensions={{1}}, to_apply=pick
            ROOT y = get-tuple-element(both), index=1
        }}"
    )
}

#[test]
fn the_first_extreme_of_a_long_row_is_found_across_the_lanes() {
    let is_split = |text: &str| {
        let optimized = inspect(module(text), Stage::Optimized, &CompileOptions::new()).unwrap();
        !optimized.contains("to_apply=%pick")
    };
    let mut rows = [[f32::NEG_INFINITY; 99], [0.0; 99], [1.0; 99], [-0.0; 99]];
    (rows[1][70], rows[1][80], rows[1][5]) = (f32::NAN, f32::NAN, f32::INFINITY);
    (rows[2][98], rows[2][33], rows[3][40]) = (2.0, 2.0, 0.0);
    let rows = ArrayLiteral::from_slice(&[4, 99], rows.as_flattened()).unwrap();
    for (direction, first) in [("GT", "-inf"), ("LT", "inf")] {
        let text = argmax("f32", "4,99", direction, first);
        assert!(is_split(&text));
        assert_agrees_on(&text, &[rows.clone().into()]);
    }
    for (ty, first) in [("s32", "-2147483648"), ("pred", "false"), ("bf16", "-inf")] {
        let text = argmax(ty, "2,301,3", "GT", first);
        assert!(is_split(&text), "{ty}");
        checked_steps(&text);
    }
    // These reducers find something else.
    let last = argmax("f32", "4,99", "GT", "-inf").replace("compare(i, j)", "compare(j, i)");
    for text in [last, argmax("f32", "4,99", "GT", "1.5")] {
        assert!(!is_split(&text));
        assert_agrees_on(&text, &[rows.clone().into()]);
    }
}

#[test]
fn a_scatter_of_single_elements_skips_every_index_out_of_range() {
    let text = "ENTRY main {
        at = s64[1003] parameter(0)  x = f32[1003] parameter(1)  old = f32[50] parameter(2)
        ROOT y = scatter(old, at, x), update_window_dims={}, inserted_window_dims={0},
            scatter_dims_to_operand_dims={0}, index_vector_dim=1, to_apply=sum
    }";
    let wild = [i64::MIN, -1, 0, 49, 50, i64::MAX, 1 << 32, 1 << 62, 7, 7, -50];
    let at = ArrayLiteral::from_slice(&[1003], &wild.repeat(92)[..1003]).unwrap();
    let floats = |count| whole_numbers(&Shape::array(ElementType::F32, &[count]), count);
    assert_agrees_on(text, &[at.into(), floats(1003), floats(50)]);
}

#[test]
fn a_long_sum_of_odd_length_stores_none_of_its_terms() {
    let text = "ENTRY main {
        x = f32[1000003] parameter(0)
        ROOT y = reduce(exponential(x), f32[] constant(0)), dimensions={0}, to_apply=sum
    }";
    assert!(scratch_bytes(text) < 4096);
}

#[test]
fn indices_past_two_to_the_31_are_right() {
    const ROWS: usize = (1 << 16) + 3;
    const COLUMNS: usize = 1 << 15;
    const LAST: usize = ROWS * COLUMNS - 1;
    // Pages that are never written take no memory.
    let mut bytes = vec![0u8; ROWS * COLUMNS];
    (bytes[5], bytes[(1 << 31) + 5], bytes[LAST]) = (1, 7, 3);
    let run = |body: &str| {
        let text = format!(
            "add {{ a = s64[] parameter(0)  b = s64[] parameter(1)  ROOT c = add(a, b) }}
            ENTRY main {{
                x = u8[{ROWS},{COLUMNS}] parameter(0)  at = s64[2] parameter(1)
                flat = u8[{}] reshape(x)
                {body}
            }}",
            ROWS * COLUMNS
        );
        let executable = compile(HloModule::parse(&text).unwrap(), &CompileOptions::new()).unwrap();
        let at = [(1i64 << 31) + 5, LAST as i64];
        let arguments = [ArrayView::new(&[ROWS, COLUMNS], &bytes).unwrap(), ArrayView::vector(&at)];
        executable.call(&arguments).unwrap()
    };

    let gathered = run("ROOT y = gather(flat, at), offset_dims={}, collapsed_slice_dims={0},
        start_index_map={0}, index_vector_dim=1, slice_sizes={1}");
    assert_eq!(gathered.as_slice::<u8>(&[]).unwrap(), [7, 3]);

    let column = run(&format!("ROOT y = slice(x), slice={{[0:{ROWS}], [5:6]}}"));
    let column = column.as_slice::<u8>(&[]).unwrap();
    assert_eq!((column[0], column[1 << 16], column[ROWS - 1]), (1, 7, 0));

    let weighted = run(&format!(
        "positions = s64[{count}] iota(), iota_dimension=0
        weighted = multiply(s64[{count}] convert(flat), positions)
        ROOT y = reduce(weighted, s64[] constant(0)), dimensions={{0}}, to_apply=add",
        count = ROWS * COLUMNS
    ));
    assert_eq!(weighted.as_slice::<i64>(&[]).unwrap(), [5 + 7 * ((1 << 31) + 5) + 3 * LAST as i64]);

    let updated = run("backwards = reverse(flat), dimensions={0}
        first = slice(at), slice={[0:1]}
        ROOT y = dynamic-update-slice(backwards, u8[2] constant({8, 9}), s64[] reshape(first))");
    let updated = updated.as_slice::<u8>(&[]).unwrap();
    let marks = [0, LAST - (1 << 31) - 5, (1 << 31) + 6, LAST - 5, LAST].map(|at| updated[at]);
    assert_eq!(marks, [3, 7, 9, 1, 0]);
}

#[test]
fn complex_numbers_are_loaded_and_stored_in_pairs() {
    for (ty, part) in [("c64", "f32"), ("c128", "f64")] {
        checked_steps(&format!(
            "ENTRY main {{
               a = {part}[37,45] parameter(0)  b = {part}[37,45] parameter(1)
               z = complex(a, b)  w = add(z, complex(b, a))
               turned = {ty}[45,37] transpose(w), dimensions={{1,0}}
               backwards = {ty}[37,45] reverse(w), dimensions={{1}}
               thinned = {ty}[37,23] slice(w), slice={{[0:37], [0:45:2]}}
               ROOT all = tuple(w, turned, backwards, thinned, imag(w)) }}"
        ));
    }
}

#[test]
fn the_fields_of_short_records_are_read_together() {
    for (ty, rows, fields) in [("f32", 203, 7), ("f64", 37, 5), ("s8", 1001, 8), ("bf16", 19, 11)] {
        let field = |at| format!("f{at} = slice(x), slice={{[0:{rows}], [{at}:{}]}}\n", at + 1);
        let slices = [0, 1, 3, 4].map(field).concat();
        checked_steps(&format!(
            "most {{ a = {ty}[] parameter(0)  b = {ty}[] parameter(1)  ROOT c = maximum(a, b) }}
             ENTRY main {{
               x = {ty}[{rows},{fields}] parameter(0)
               greatest = {ty}[{rows}] reduce(x, {ty}[] constant(-9)), dimensions={{1}}, to_apply=most
               {slices} mixed = subtract(multiply(f0, f1), maximum(f3, f4))
               ROOT all = tuple(greatest, mixed) }}"
        ));
    }
}

#[test]
fn interior_padding_of_any_length_keeps_its_pattern() {
    for (size, padding) in
        [("70001", "0_0_1"), ("41,333", "0_0_1x3_2_3"), ("9,1000", "1_0_0x-3_0_2")]
    {
        checked_steps(&format!(
            "ENTRY main {{ x = s32[{size}] parameter(0)
               ROOT y = pad(x, s32[] constant(7)), padding={padding} }}"
        ));
    }
}

#[test]
fn a_roll_by_a_computed_amount_joins_its_rows_first() {
    let steps = checked_steps(
        "ENTRY main { x = f32[30,500] parameter(0)  k = s32[] parameter(1)
           twice = concatenate(x, x), dimensions={1}
           start = add(k, s32[] constant(77))
           ROOT y = dynamic-slice(twice, s32[] constant(0), start), dynamic_slice_sizes={30,500} }",
    );
    assert_eq!(steps, ["scalar", "kernel", ".then"]);
}

/// The offset is `3048 * i - 249912 * (i / 82) + ...`, and its second term alone passes 2^31 bytes.
#[test]
fn the_terms_of_an_offset_may_be_far_larger_than_their_sum() {
    checked_steps(
        "ENTRY main {
            x = f32[82,127,8,3] parameter(0)
            reversed = f32[3,8,127,82] transpose(x), dimensions={3,2,1,0}
            mixed = f32[82,127,8,3] reshape(reversed)
            sum = add(x, mixed)
            ROOT y = multiply(sum, x)
        }",
    );
}
