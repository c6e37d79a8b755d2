//! Kernels that stack columns into short records, or mask by position.

use hlojit::{ArrayLiteral, Stage};

use crate::forms::{check, check_on};
use crate::plans::stage;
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
