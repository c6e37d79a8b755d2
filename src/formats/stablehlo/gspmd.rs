//! Finds the manual regions that GSPMD's annotations mark, and gives them Shardy's form.
//!
//! ```text
//! %1 = custom_call @Sharding(%whole) {mhlo.sharding = IN}
//! %2 = custom_call @SPMDFullToShardShape(%1)
//! %3 = call @body(%2)
//! %4 = custom_call @Sharding(%3) {mhlo.sharding = "{manual}"}
//! %5 = custom_call @SPMDShardToFullShape(%4) {mhlo.sharding = OUT}
//! ```
//!
//! Here the call becomes a manual computation with the shardings `IN` and `OUT`, from whole arrays to
//! whole arrays, and the three operations around it become casts.

use rustc_hash::FxHashMap;

use super::ir::{Attribute, Operation, Type, ValueId};

/// Says whether there are any markers.
pub(super) fn find_manual_regions(top: &mut [Operation]) -> bool {
    let (mut pending, mut has_markers) = (vec![top], false);
    while let Some(operations) = pending.pop() {
        let is_marker = |operation: &Operation| {
            calls(operation, "SPMDFullToShardShape") || calls(operation, "SPMDShardToFullShape")
        };
        if operations.iter().any(is_marker) {
            rewrite(operations);
            has_markers = true;
        }
        let regions = operations.iter_mut().flat_map(|operation| &mut operation.regions);
        pending.extend(regions.map(|region| &mut region.operations[..]));
    }
    has_markers
}

fn calls(operation: &Operation, target: &str) -> bool {
    operation.name == "custom_call"
        && operation.attributes.text("call_target_name") == Ok(target)
        && (operation.operands.len(), operation.result_types.len()) == (1, 1)
}

fn sharding_of<'a>(operation: &Operation<'a>) -> Attribute<'a> {
    operation.attributes.get("mhlo.sharding").cloned().unwrap_or(Attribute::Other)
}

fn rewrite(operations: &mut [Operation]) {
    let mut definitions: FxHashMap<ValueId, usize> = FxHashMap::default();
    let mut users: FxHashMap<ValueId, usize> = FxHashMap::default();
    for (position, operation) in operations.iter().enumerate() {
        definitions.extend(results(operation).map(|id| (id, position)));
        users.extend(operation.operands.iter().map(|&id| (id, position)));
    }
    for position in 0..operations.len() {
        if operations[position].name != "call" {
            continue;
        }
        let find = |table: &FxHashMap<ValueId, usize>, id: ValueId, target: &str| {
            table.get(&id).copied().filter(|&found| calls(&operations[found], target))
        };
        // Tokens and sizes pass unmarked.
        let whole = Attribute::word("{replicated}");
        let (mut markers, mut inputs, mut outputs) = (Vec::new(), Vec::new(), Vec::new());
        for &operand in &operations[position].operands {
            let marked = find(&definitions, operand, "SPMDFullToShardShape").and_then(|cut| {
                Some((cut, find(&definitions, operations[cut].operands[0], "Sharding")?))
            });
            markers.extend(marked.map(|(cut, _)| cut));
            inputs.push(marked.map_or(whole.clone(), |(_, at)| sharding_of(&operations[at])));
        }
        for result in results(&operations[position]) {
            let marked = find(&users, result, "Sharding").and_then(|manual| {
                Some([
                    manual,
                    find(&users, operations[manual].first_result, "SPMDShardToFullShape")?,
                ])
            });
            markers.extend(marked.into_iter().flatten());
            outputs.push(marked.map_or(whole.clone(), |[_, at]| sharding_of(&operations[at])));
        }
        if markers.is_empty() {
            continue;
        }
        let call = &mut operations[position];
        call.name = "sdy.manual_computation";
        call.result_types.fill(Type::Other);
        call.attributes.0.push(("in_shardings", Attribute::Array(inputs.into())));
        call.attributes.0.push(("out_shardings", Attribute::Array(outputs.into())));
        for marker in markers {
            operations[marker].name = "unrealized_conversion_cast";
            operations[marker].result_types.fill(Type::Other);
        }
    }
}

fn results(operation: &Operation) -> std::ops::Range<ValueId> {
    operation.first_result..operation.first_result + operation.result_types.len()
}
