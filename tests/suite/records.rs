//! Kernels that stack columns into short records, or mask by position.

use hlojit::{ArrayLiteral, Stage};

use crate::forms::{check, check_on};
use crate::plans::{scratch_bytes, stage, steps};
use crate::support::Slack;

/// Reverses the order of the columns of each record, and negates every other one.
fn restacked(ty: &str, rows: usize, fields: usize) -> String {
    let mut text = format!("ENTRY main {{ x = {ty}[{rows},{fields}] parameter(0)\n");
    let change = if ty == "pred" { "not" } else { "negate" };
    for field in 0..fields {
        let op = if field % 2 == 0 { change } else { "copy" };
        text += &format!("s{field} = slice(x), slice={{[0:{rows}], [{field}:{}]}}\n", field + 1);
        text += &format!("c{field} = {op}(s{field})\n");
    }
    let columns = Vec::from_iter((0..fields).rev().map(|field| format!("c{field}")));
    text + &format!("ROOT y = concatenate({}), dimensions={{1}} }}", columns.join(", "))
}

#[test]
fn the_columns_of_a_short_record_are_one_nest() {
    assert!(stage(&restacked("f32", 1000, 3), Stage::Plan).contains("; 1 nests"));
}

#[test]
fn records_of_every_length_are_interleaved() {
    for fields in 2..=17 {
        for (ty, rows) in [("f32", 77), ("f64", 35)] {
            check(&restacked(ty, rows, fields), Slack::None);
        }
    }
    for ty in ["pred", "s4", "s8", "bf16", "s64", "c64"] {
        check(&restacked(ty, 9001, 3), Slack::None);
    }
}

#[test]
fn records_with_gaps_between_them_leave_the_gaps_alone() {
    let text = "ENTRY main {
        a = f32[2,5000,1] parameter(0)  b = f32[2,5000,1] parameter(1)
        pairs = concatenate(a, b), dimensions={2}
        i = s32[] constant(0)
        ROOT y = dynamic-update-slice(f32[2,5000,4] parameter(2), pairs, i, i, s32[] parameter(3))
    }";
    check(text, Slack::None);
}

#[test]
fn updates_of_fields_become_one_kernel() {
    // The last start is out of range, and is clamped.
    let text = "ENTRY main {
        x = f32[3001,3,3] parameter(0)
        one = f32[3001,1,1] parameter(1)  row = f32[3001,1,2] parameter(2)
        i = s32[] constant(0)  j = s32[] constant(1)  k = s32[] constant(7)
        a = dynamic-update-slice(x, one, i, j, j)
        b = dynamic-update-slice(a, row, i, j, i)
        ROOT c = dynamic-update-slice(b, row, k, k, k)
    }";
    assert_eq!(steps(text), ["kernel"]);
    check(text, Slack::None);
}

#[test]
fn a_kernel_of_indices_does_not_keep_padded_images_in_memory() {
    let text = "ENTRY main {
        padded = pad(f32[100,20,20] parameter(0), f32[] constant(0)), padding=0_0x4_4x4_4
        corners = negate(s32[100,2] parameter(1))
        ROOT crops = f32[100,20,20] gather(padded, corners), offset_dims={1,2}, collapsed_slice_dims={},
            start_index_map={1,2}, operand_batching_dims={0}, start_indices_batching_dims={0},
            index_vector_dim=1, slice_sizes={1,20,20}
    }";
    assert!(scratch_bytes(text) < 4096);
    check(text, Slack::None);
}

#[test]
fn a_mask_of_positions_takes_a_bound_of_any_size() {
    let bounds = [i64::MIN, -(1 << 32), -2, -1, 0, 1, 98, 99, 100, 101, 1 << 31, 1 << 32, i64::MAX];
    for direction in ["LT", "LE", "EQ", "NE", "GE", "GT"] {
        for (ty, sides) in [("s64", "at, ends"), ("u64", "at, ends"), ("s64", "ends, at")] {
            let text = format!(
                "ENTRY main {{
                    bounds = {ty}[13] bitcast-convert(s64[13] parameter(0))
                    ends = {ty}[13,100] broadcast(bounds), dimensions={{0}}
                    at = {ty}[13,100] iota(), iota_dimension=1
                    ROOT mask = compare({sides}), direction={direction}
                }}"
            );
            assert!(!stage(&text, Stage::Optimized).contains("64[13,100]"), "{text}");
            let bounds = ArrayLiteral::from_slice(&[13], &bounds).unwrap();
            check_on(&text, &[bounds.into()], "", Slack::None);
        }
    }
}
