//! The rules for arithmetic, data movement and indexing.

use super::{check, check_becomes, count, interpret, optimized, parse};
use crate::literal::ArrayLiteral;

/// Checks each case after `start`: its instructions, and the opcodes that are left.
#[track_caller]
fn check_all(start: &str, cases: &[(&str, &str)]) {
    for (text, expected) in cases {
        check_becomes(&format!("{start}\n{text}"), expected);
    }
}

#[test]
fn equal_instructions_and_reducers_merge() {
    check_becomes(
        "plus { x = f32[] parameter(0) y = f32[] parameter(1) ROOT z = f32[] add(x, y) }
         ENTRY main { x = f32[9] parameter(0) z = f32[] constant(0) w = f32[] constant(0)
           a = f32[] reduce(x, z), dimensions={0}, to_apply=add
           b = f32[] reduce(x, w), dimensions={0}, to_apply=plus
           ROOT c = f32[] multiply(a, b) }",
        "reduce multiply",
    );
}

#[test]
fn a_barrier_keeps_equal_instructions_apart() {
    check_becomes(
        "x = f32[9] parameter(0) t = (f32[9]) tuple(x) b = (f32[9]) opt-barrier(t)
         y = f32[9] get-tuple-element(b), index=0
         p = f32[9] sine(x) q = f32[9] sine(y) ROOT r = f32[9] add(p, q)",
        "sine sine add",
    );
}

#[test]
fn only_small_arrays_are_folded() {
    let squares = |size: usize| {
        format!("i = s32[{size}] iota(), iota_dimension=0 ROOT s = s32[{size}] multiply(i, i)")
    };
    check_becomes(&squares(100), "");
    check_becomes(&squares(5000), "iota multiply");
    check_becomes("ROOT c = f32[3] constant({2, 2, 2})", "broadcast");
    check_becomes("ROOT c = (f32[], (s32[2])) constant((1, ({1, 2})))", "tuple tuple");
}

#[test]
fn float_identities() {
    let cases = [
        ("multiply", "1", ""),
        ("add", "-0", ""),
        ("add", "0", "add"),
        ("subtract", "0", ""),
        ("multiply", "0", "multiply"),
        ("divide", "-8", "multiply"),
        ("divide", "3", "divide"),
        ("divide", "1.401298464e-45", "divide"),
        ("power", "2", "multiply"),
        ("power", "-1", "divide"),
        ("maximum", "-inf", ""),
        ("minimum", "-inf", "minimum"),
    ];
    for (op, constant, expected) in cases {
        let text = format!(
            "x = f32[] parameter(0) c = f32[] constant({constant}) ROOT y = f32[] {op}(x, c)"
        );
        check_becomes(&text, expected);
        let (original, module) = (parse(&text), optimized(parse(&text)));
        for edge in [-0.0f32, 0.0, f32::INFINITY, f32::MIN, 1e-45] {
            let run = |module| interpret(module, vec![ArrayLiteral::scalar(edge).into()]).unwrap();
            assert_eq!(run(&original), run(&module), "{op}({edge}, {constant})");
        }
    }
}

#[test]
fn integer_identities_hold_for_every_operation_and_edge_constant() {
    let operations = "add subtract multiply divide remainder power and or xor maximum minimum \
                      shift-left shift-right-logical shift-right-arithmetic";
    for (ty, constants) in [("s8", [0, 1, 2, -1, -128, 127]), ("u4", [0, 1, 2, 4, 8, 15])] {
        for (op, constant) in
            operations.split_whitespace().flat_map(|op| constants.map(|c| (op, c)))
        {
            check(&format!(
                "x = {ty}[] parameter(0) c = {ty}[] constant({constant}) a = {ty}[] {op}(x, c)
                 b = {ty}[] {op}(a, c) l = {ty}[] {op}(c, x) s = {ty}[] {op}(x, x)
                 ROOT t = ({ty}[], {ty}[], {ty}[], {ty}[]) tuple(a, b, l, s)"
            ));
        }
    }
}

#[test]
fn comparisons_use_the_ranges_of_their_operands() {
    for direction in ["EQ", "NE", "LT", "LE", "GT", "GE"] {
        for constant in [-1, 0, 1, 2, 1999, 2000] {
            check(&format!(
                "p = pred[2000] parameter(0) x = s32[2000] convert(p) i = s32[2000] iota(), iota_dimension=0
                 k = s32[] constant({constant}) c = s32[2000] broadcast(k), dimensions={{}}
                 a = pred[2000] compare(x, c), direction={direction}
                 b = pred[2000] compare(c, i), direction={direction}
                 ROOT t = (pred[2000], pred[2000]) tuple(a, b)"
            ));
        }
    }
    check_becomes(
        "p = pred[] parameter(0) x = s32[] convert(p) z = s32[] constant(0)
         ROOT q = pred[] compare(x, z), direction=NE",
        "",
    );
}

#[test]
fn counters_are_computed_in_the_type_that_they_end_in() {
    for (stride, stays_wide) in [(1100u64, false), (1 << 31, true)] {
        let module = check(&format!(
            "i = u64[3,1100] iota(), iota_dimension=0 j = u64[3,1100] iota(), iota_dimension=1
             k = u64[] constant({stride}) strides = u64[3,1100] broadcast(k), dimensions={{}}
             w = u64[] constant(32) width = u64[3,1100] broadcast(w), dimensions={{}}
             rows = u64[3,1100] multiply(strides, i) count = u64[3,1100] add(rows, j)
             upper = u64[3,1100] shift-right-logical(count, width)
             low = u32[3,1100] convert(count) high = u32[3,1100] convert(upper)
             ROOT t = (u32[3,1100], u32[3,1100]) tuple(low, high)"
        ));
        assert_eq!(module.to_string().contains("u64["), stays_wide, "{module}");
    }
}

#[test]
fn selects_and_conversions() {
    check_all(
        "p = pred[] parameter(0) x = s32[4] parameter(1) y = s32[4] parameter(2)",
        &[
            ("ROOT s = s32[4] select(p, x, y)", "broadcast select"),
            ("t = pred[] constant(false) ROOT s = s32[4] select(t, x, y)", ""),
            ("s = s32[4] select(p, x, y) ROOT u = s32[4] select(p, s, x)", ""),
            ("w = s64[4] convert(x) ROOT n = s32[4] convert(w)", ""),
            ("w = u64[4] convert(x) ROOT n = f32[4] convert(w)", "convert convert"),
            ("w = u8[4] convert(x) ROOT n = s32[4] convert(w)", "convert convert"),
            ("w = f32[4] bitcast-convert(x) ROOT n = s32[4] bitcast-convert(w)", ""),
            ("l = s32[] constant(0) ROOT c = s32[4] clamp(l, x, y)", "broadcast clamp"),
        ],
    );
}

#[test]
fn elementwise_work_happens_before_a_broadcast() {
    let module = check(
        "x = f32[3] parameter(0) y = f32[5] parameter(1)
         a = f32[3,4,5] broadcast(x), dimensions={0} b = f32[3,4,5] broadcast(y), dimensions={2}
         n = f32[3,4,5] abs(a) ROOT s = f32[3,4,5] add(n, b)",
    );
    let shape_of = |opcode| {
        let found = module.entry().instructions.iter().find(|item| item.op.opcode() == opcode);
        found.unwrap().shape.to_string()
    };
    assert_eq!([shape_of("abs"), shape_of("add")], ["f32[3]", "f32[3,5]"]);
}

#[test]
fn chains_of_movement_merge() {
    check_all(
        "x = f32[4,6] parameter(0) v = f32[] parameter(1)",
        &[
            ("a = f32[24] reshape(x) ROOT b = f32[4,6] reshape(a)", ""),
            ("a = f32[6,4] transpose(x), dimensions={1,0} ROOT b = f32[4,6] transpose(a), dimensions={1,0}", ""),
            ("a = f32[4,1,6] reshape(x) b = f32[4,1,6] abs(a) ROOT c = f32[4,1,2,6] broadcast(b), dimensions={0,1,3}", "abs broadcast"),
            ("a = f32[2,3,4,6] broadcast(x), dimensions={2,3} ROOT b = f32[6,4,6] reshape(a)", "broadcast"),
            ("a = f32[4,2,6] broadcast(x), dimensions={0,2} ROOT b = f32[8,6] reshape(a)", "broadcast reshape"),
            ("a = f32[4,2,6] broadcast(x), dimensions={0,2} ROOT b = f32[6,4,2] transpose(a), dimensions={2,0,1}", "transpose broadcast"),
            ("a = f32[4,6] reverse(x), dimensions={0,1} ROOT b = f32[4,6] reverse(a), dimensions={1}", "reverse"),
            ("a = f32[3,3] slice(x), slice={[1:4], [1:6:2]} ROOT b = f32[1,2] slice(a), slice={[2:3], [0:3:2]}", "slice"),
            ("a = f32[4,2,6] broadcast(x), dimensions={0,2} ROOT b = f32[2,2,6] slice(a), slice={[1:3], [0:2], [0:6]}", "slice broadcast"),
            ("a = f32[6,4] transpose(x), dimensions={1,0} ROOT b = f32[1,3] slice(a), slice={[2:3], [1:4]}", "slice reshape"),
            ("ROOT a = f32[3,4] pad(x, v), padding=-1_0x0_-2", "slice"),
            ("a = f32[4,2] slice(x), slice={[0:4], [0:2]} b = f32[4,4] slice(x), slice={[0:4], [2:6]}
              ROOT c = f32[4,6] concatenate(a, b), dimensions={1}", ""),
            ("a = f32[4,2] slice(x), slice={[0:4], [0:2]} b = f32[4,4] slice(x), slice={[0:4], [2:6]}
              ROOT c = f32[4,6] concatenate(b, a), dimensions={1}", "slice slice concatenate"),
        ],
    );
}

#[test]
fn every_slice_of_a_concatenation_or_of_padding_is_right() {
    let wholes = [
        "concatenate(x, y, x), dimensions={0}",
        "pad(y, v), padding=2_2",
        "pad(y, v), padding=-1_5",
    ];
    for whole in wholes {
        for (start, limit) in
            (0..7usize).flat_map(|start| (start + 1..=7).map(move |limit| (start, limit)))
        {
            for stride in [1, 2] {
                let size = (limit - start).div_ceil(stride);
                check(&format!(
                    "x = f32[2] parameter(0) y = f32[3] parameter(1) v = f32[] parameter(2)
                     w = f32[7] {whole} u = f32[1,7] reshape(w)
                     ROOT s = f32[1,{size}] slice(u), slice={{[0:1], [{start}:{limit}:{stride}]}}"
                ));
            }
        }
    }
    check_becomes(
        "x = f32[2] parameter(0) y = f32[3] parameter(1) w = f32[5] concatenate(x, y), dimensions={0}
         ROOT s = f32[3] slice(w), slice={[2:5]}",
        "",
    );
}

#[test]
fn single_indices_become_slices() {
    let gather = "gather(x, i), offset_dims={0}, collapsed_slice_dims={1}, start_index_map={1,0}, \
                  index_vector_dim=0, slice_sizes={2,1}";
    let scatter = |combiner: &str| {
        format!(
            "scatter(x, i, u), update_window_dims={{0}}, inserted_window_dims={{1}}, \
             scatter_dims_to_operand_dims={{1,0}}, index_vector_dim=0, to_apply={combiner}"
        )
    };
    for index in ["parameter(2)", "constant({1, 2})", "constant({-1, 2})", "constant({4, 4})"] {
        let module = check(&format!(
            "x = f32[5,5] parameter(0) u = f32[2] parameter(1) i = s8[2] {index}
             g = f32[2] {gather} a = f32[5,5] {} s = f32[5,5] {}
             ROOT t = (f32[2], f32[5,5], f32[5,5]) tuple(g, a, s)",
            scatter("add"),
            scatter("assign"),
        ));
        assert_eq!(count(&module, "gather") + count(&module, "scatter"), 0);
        assert_eq!(count(&module, "dynamic-slice") == 0, index.starts_with("constant"));
    }
}

#[test]
fn a_selected_update_selects_only_what_it_updates() {
    let updates = "dynamic-update-slice(x, u, z, i) b = f32[2,9] dynamic-update-slice(a, u, z, z)";
    let scatter = "scatter(x, k, u), update_window_dims={}, inserted_window_dims={1}, \
                   scatter_dims_to_operand_dims={1}, input_batching_dims={0}, \
                   scatter_indices_batching_dims={0}, index_vector_dim=2, to_apply=add b = f32[2,9] copy(a)";
    for update in [updates, scatter] {
        for (predicate, mapping, order) in [("pred[]", "", "b, x"), ("pred[2]", "0", "x, b")] {
            let module = check(&format!(
                "x = f32[2,9] parameter(0) u = f32[2,3] parameter(1) i = s32[] parameter(2)
                 k = u8[2,3] parameter(3) p = {predicate} parameter(4) z = s32[] constant(0)
                 a = f32[2,9] {update} m = pred[2,9] broadcast(p), dimensions={{{mapping}}}
                 ROOT s = f32[2,9] select(m, {order})"
            ));
            assert_ne!(module.entry()[module.entry().root].op.opcode(), "select");
        }
    }
}

#[test]
fn degenerate_reductions_are_elementwise() {
    check_all(
        "x = f32[3,1] parameter(0) y = f32[1,4] parameter(1) v = f32[] parameter(2)",
        &[
            ("ROOT r = f32[3] reduce(x, v), dimensions={1}, to_apply=add", "broadcast reshape add"),
            ("ROOT r = f32[3,1] sort(x), dimensions={1}, to_apply=less", ""),
            ("ROOT r = f32[3,1] map(x, x), to_apply=add", "add"),
        ],
    );
    check_becomes(
        "x = s32[3,2,1] parameter(0) y = s32[1,4,2] parameter(1)
         ROOT d = s32[2,3,4] dot(x, y), lhs_batch_dims={1}, rhs_batch_dims={2}, lhs_contracting_dims={2}, rhs_contracting_dims={0}",
        "reshape transpose broadcast reshape transpose broadcast multiply",
    );
}

#[test]
fn nothing_computes_from_an_empty_array() {
    check_all(
        "e = f32[0,3] parameter(0) x = f32[2,3] parameter(1) v = f32[] parameter(2)
         i = s32[2,0] parameter(3) z = s32[] constant(0)",
        &[
            ("ROOT r = f32[0,3] add(e, e)", ""),
            ("ROOT r = f32[3] reduce(e, v), dimensions={0}, to_apply=add", "broadcast"),
            ("ROOT r = f32[2,3] pad(e, v), padding=1_1x0_0", "broadcast"),
            ("ROOT r = f32[2,3] concatenate(e, x, e), dimensions={0}", ""),
            ("ROOT r = f32[2,3] dynamic-update-slice(x, e, z, z)", ""),
            (
                "ROOT r = f32[3,3] dot(e, e), lhs_contracting_dims={0}, rhs_contracting_dims={0}",
                "broadcast",
            ),
            (
                "ROOT r = f32[2,3] gather(x, i), offset_dims={1}, collapsed_slice_dims={0}, start_index_map={}, index_vector_dim=1, slice_sizes={1,3}",
                "reshape broadcast gather",
            ),
            (
                "ROOT r = f32[2,3] scatter(x, i, x), update_window_dims={1}, inserted_window_dims={0}, scatter_dims_to_operand_dims={}, index_vector_dim=1, to_apply=add",
                "reshape broadcast scatter reshape",
            ),
        ],
    );
}

#[test]
fn a_choice_among_positions_needs_no_test_for_a_negative_one() {
    check_all(
        "p = pred[] parameter(0)  one = s32[] constant(1)  zero = s32[] constant(0)",
        &[
            ("i = select(p, one, s32[] constant(2))  ROOT t = compare(i, zero), direction=LT", ""),
            (
                "i = select(p, one, s32[] constant(-2))  ROOT t = compare(i, zero), direction=LT",
                "select compare",
            ),
        ],
    );
}
