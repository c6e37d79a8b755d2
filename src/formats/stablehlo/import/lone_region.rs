//! Finds a program that is one manual region and nothing else, whose body can be each device's program.
//!
//! Each device then reads its own copy of a replicated argument, and keeps its own copy of a replicated
//! result. That matters where copies differ although JAX's types say that they cannot. Outside `jit`,
//! `shard_map` makes such a program of each operation, and a callback's result passes from one to the next.

use rustc_hash::FxHashMap;

use super::placement::stated_sharding;
use crate::formats::stablehlo::ir::{Argument, Attribute, Operation, Region, Type, ValueId};
use crate::formats::stablehlo::shardings::{Meshes, is_left_open};
use crate::hlo::Sharding;
use crate::shape::Shape;

pub(super) struct LoneRegion<'o, 'a> {
    pub(super) operation: &'o Operation<'a>,
    /// Those of `@main`, with the types of their shards.
    pub(super) arguments: Vec<Argument>,
    /// For each array, its sharding unless every device has all of it.
    pub(super) parameter_shardings: Vec<Option<Sharding>>,
    pub(super) result_shardings: Vec<Option<Sharding>>,
}

impl<'o, 'a> LoneRegion<'o, 'a> {
    /// A program that has no copies, or that updates its arguments in place, is better served by stacks.
    pub(super) fn of(main: &'o Operation<'a>, meshes: &Meshes<'_, 'a>) -> Option<Self> {
        let body = main.regions.first()?;
        let (operation, result_types) = only_region(body)?;
        let [of_arguments, of_results] =
            ["arg_attrs", "res_attrs"].map(|k| main.attributes.array(k));
        let donates = of_arguments.iter().filter_map(Attribute::as_dictionary).any(|attributes| {
            attributes.get("tf.aliasing_output").is_some() || attributes.flag("jax.buffer_donor")
        });
        if donates {
            return None;
        }

        let types = Vec::from_iter(body.arguments.iter().map(|argument| &argument.value_type));
        let inputs = kept_shardings(meshes, operation, "in_shardings", &types, of_arguments)?;
        let outputs =
            kept_shardings(meshes, operation, "out_shardings", &result_types, of_results)?;
        let has_copies = inputs.iter().chain(&outputs).any(|sharding| sharding.copies().len() > 1);
        let divided =
            |all: Vec<Sharding>| all.into_iter().map(|s| s.is_divided().then_some(s)).collect();
        has_copies.then_some(Self {
            operation,
            arguments: in_shards(&body.arguments, &inputs)?,
            parameter_shardings: divided(inputs),
            result_shardings: divided(outputs),
        })
    }
}

/// The manual region to which a function passes its arguments, and whose results it returns. Also the
/// types of those.
fn only_region<'o, 'a>(body: &'o Region<'a>) -> Option<(&'o Operation<'a>, Vec<&'o Type>)> {
    // Bytecode casts each value to and from Shardy's operations, whose own types are not read.
    let (mut casts, mut others) = (FxHashMap::default(), Vec::new());
    for operation in &body.operations {
        match (operation.name, &operation.operands[..], &operation.result_types[..]) {
            ("unrealized_conversion_cast", &[source], [to]) => {
                casts.insert(operation.first_result, (source, to));
            }
            _ => others.push(operation),
        }
    }
    let [region, end] = others[..] else { return None };
    let uncast = |id: &ValueId| casts.get(id).map_or(*id, |cast| cast.0);
    let arguments = body.arguments.iter().map(|argument| argument.id);
    let results = (region.first_result..).take(region.result_types.len());
    let is_wired = (region.name, end.name) == ("sdy.manual_computation", "return")
        && arguments.eq(region.operands.iter().map(uncast))
        && results.eq(end.operands.iter().map(uncast));
    let returned = end.operands.iter().zip(&region.result_types);
    let types = returned.map(|(id, own)| casts.get(id).map_or(own, |cast| cast.1));
    is_wired.then(|| (region, types.collect()))
}

fn in_shards(arguments: &[Argument], shardings: &[Sharding]) -> Option<Vec<Argument>> {
    let (mut arguments, mut shardings) = (arguments.to_vec(), shardings.iter());
    for argument in &mut arguments {
        if let Type::Known(Shape::Array(whole)) = &argument.value_type {
            let stack = shardings.next()?.stack_dims(whole).ok()?;
            argument.value_type = Type::Known(Shape::array(whole.element_type(), &stack[1..]));
        }
    }
    Some(arguments)
}

/// The shardings of the region's arrays on one side, if `@main` has the same there.
fn kept_shardings<'a>(
    meshes: &Meshes<'_, 'a>,
    region: &Operation<'a>,
    key: &str,
    types: &[&Type],
    of_main: &[Attribute<'a>],
) -> Option<Vec<Sharding>> {
    let (listed, manual_axes) =
        (region.attributes.array(key), region.attributes.array("manual_axes"));
    let mut shardings = Vec::new();
    for (position, value_type) in types.iter().enumerate() {
        let rank = match value_type.shape().ok()? {
            Shape::Token => continue,
            shape => shape.as_array()?.rank(),
        };
        let inside = listed.get(position)?;
        let outside =
            of_main.get(position).and_then(Attribute::as_dictionary).and_then(stated_sharding);
        let outside = match outside.filter(|stated| !is_left_open(stated)) {
            Some(stated) => meshes.sharding(stated, rank, None).ok()?,
            None if key == "out_shardings" => meshes.sharding(inside, rank, None).ok()?,
            None => Sharding::replicated(rank, meshes.devices),
        };
        if meshes.sharding(inside, rank, Some(manual_axes)).ok()? != outside {
            return None;
        }
        shardings.push(outside);
    }
    Some(shardings)
}
