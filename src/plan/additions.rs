//! Has a product add itself to an array, as each step of a scan does to the gradient of its weights.
//!
//! ```text
//! p   = routine dot(x, y)         =>   sum = copy total
//! sum = kernel add(total, p)           sum = routine dot(x, y), added to sum
//! ```
//!
//! The copy vanishes where `total` is not needed again. Each sum is finished before it is added, so no bit changes.

use super::steps::{Step, for_each_step};
use super::values::{Place, ValueId, Values};
use super::{ReadCounts, read_counts};

pub(super) fn fold(steps: &mut [Step], values: &Values) {
    let mut has_product = false;
    for_each_step(steps, &mut |step| has_product |= adding_product(step).is_some());
    if has_product {
        fold_block(steps, values, &read_counts(steps, values));
    }
}

fn fold_block(steps: &mut [Step], values: &Values, reads: &ReadCounts) {
    for position in 1..steps.len() {
        let Some(product) = adding_product(&steps[position - 1]).filter(|&id| reads[id] == 1)
        else {
            continue;
        };
        let Some((total, sum)) = addition_of(product, &steps[position], values) else { continue };
        steps.swap(position - 1, position);
        steps[position - 1] = Step::Copy { from: total, to: sum };
        let Step::Routine(call) = &mut steps[position] else { unreachable!("it was a product") };
        call.inputs.push(sum);
        (call.outputs, call.rows) = (vec![sum], None);
    }
    for block in steps.iter_mut().flat_map(Step::blocks_mut) {
        fold_block(block, values, reads);
    }
}

/// The result of the step, if it is a product that could be added to an array.
fn adding_product(step: &Step) -> Option<ValueId> {
    let Step::Routine(call) = step else { return None };
    call.rows?.can_add.then(|| call.outputs[0])
}

/// The other term and the sum, if the step only adds `product` to a whole array.
fn addition_of(product: ValueId, step: &Step, values: &Values) -> Option<(ValueId, ValueId)> {
    let Step::Kernel(stage) = step else { return None };
    let [first, second] = stage.kernel.as_plain_sum()?.map(|input| stage.inputs[input]);
    let (total, sum) = match (first?, second?) {
        (total, term) | (term, total) if term == product => (total, stage.outputs[0]),
        _ => return None,
    };
    let is_whole_buffer = |id: ValueId| {
        values[id].place == Place::Unassigned && values[id].elements == values[product].elements
    };
    let is_plain = [product, total, sum].into_iter().all(is_whole_buffer);
    (is_plain && total != product && !stage.updates_in_place).then_some((total, sum))
}
