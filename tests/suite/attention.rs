//! Masked attention, which goes by blocks.

use hlojit::ArrayLiteral;

use crate::forms::{CLOSE, check_on, random_arguments};
use crate::plans::{scratch_bytes, steps};

/// Attention of two heads, where `mask` makes `keeps` of `row` and `column`.
fn attention([rows, columns]: [usize; 2], mask: &str, fill: &str) -> String {
    let scores = format!("f32[2,{rows},{columns}]");
    format!(
        "ENTRY attention {{
            q = f32[2,{rows},8] parameter(0)
            k = f32[2,{columns},8] parameter(1)
            v = f32[2,{columns},4] parameter(2)
            row = s32[{rows},{columns}] iota(), iota_dimension=0
            column = s32[{rows},{columns}] iota(), iota_dimension=1
            {mask}
            mask = pred[2,{rows},{columns}] broadcast(keeps), dimensions={{1,2}}
            fill = {scores} broadcast(f32[] constant({fill})), dimensions={{}}
            scores = dot(q, k), lhs_batch_dims={{0}}, rhs_batch_dims={{0}}, lhs_contracting_dims={{2}}, rhs_contracting_dims={{2}}
            masked = select(mask, scores, fill)
            top = reduce(masked, f32[] constant(-inf)), dimensions={{2}}, to_apply=greatest
            tops = {scores} broadcast(top), dimensions={{0,1}}
            e = exponential(subtract(masked, tops))
            total = reduce(e, f32[] constant(0)), dimensions={{2}}, to_apply=sum
            totals = {scores} broadcast(total), dimensions={{0,1}}
            ROOT y = dot(divide(e, totals), v), lhs_batch_dims={{0}}, rhs_batch_dims={{0}}, lhs_contracting_dims={{2}}, rhs_contracting_dims={{1}}
        }}"
    )
}

const CAUSAL: &str = "keeps = compare(row, column), direction=GE";
const SMALL_BLOCKS: &str = "attention_side=8,attention_block=1";

#[test]
fn causal_attention_goes_by_blocks_in_linear_memory() {
    for length in [2048, 32_768] {
        let text = attention([length; 2], CAUSAL, "-inf");
        assert!(
            steps(&text).iter().any(|step| step.starts_with("..") && step.contains("conditional")),
            "{:?}",
            steps(&text)
        );
        let scratch = scratch_bytes(&text);
        assert!(scratch < 1024 * length, "{scratch} bytes for {length} tokens");
    }
}

#[test]
fn skipped_blocks_change_no_result() {
    let masks = [
        CAUSAL,
        // The first row keeps nothing.
        "keeps = compare(row, column), direction=GT",
        "after = compare(row, column), direction=LE
         near = compare(column, add(row, row)), direction=LE
         keeps = and(after, near)",
    ];
    for sizes in [[48, 48], [45, 67], [70, 33]] {
        for mask in masks {
            // The last is so near the scores that nothing may be skipped.
            for fill in ["-inf", "-1e9", "-3"] {
                let text = attention(sizes, mask, fill);
                check_on(&text, &random_arguments(&text), SMALL_BLOCKS, CLOSE);
            }
        }
    }
}

#[test]
fn a_masked_value_that_is_not_finite_still_reaches_every_row() {
    let text = attention([48, 45], CAUSAL, "-inf");
    let mut arguments = random_arguments(&text);
    let mut values = [1f32; 2 * 45 * 4];
    (values[44 * 4], values[36 * 4 + 1]) = (f32::NAN, f32::INFINITY);
    arguments[2] = ArrayLiteral::from_slice(&[2, 45, 4], &values).unwrap().into();
    check_on(&text, &arguments, SMALL_BLOCKS, CLOSE);
}
