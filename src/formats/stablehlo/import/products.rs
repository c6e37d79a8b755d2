//! Imports `dot_general`, with its scaled and sparse forms, and `chlo.ragged_dot`.

use super::{Importer, Values};
use crate::error::{Result, bail};
use crate::formats::scaled_dot::ScaledDot;
use crate::formats::stablehlo::ir::{Attribute, Attributes, Operation};
use crate::hlo::{DotDimensions, Op, RaggedDot, Value};
use crate::shape::Shape;

/// A composite lists them in this order, without their names.
const RAGGED_FIELDS: [&str; 6] = [
    "lhs_batching_dimensions",
    "rhs_batching_dimensions",
    "lhs_contracting_dimensions",
    "rhs_contracting_dimensions",
    "lhs_ragged_dimensions",
    "rhs_group_dimensions",
];

fn dot_dimensions(a: &Attributes) -> Result<DotDimensions> {
    Ok(DotDimensions {
        lhs_batch: a.dims("lhs_batching_dimensions")?,
        rhs_batch: a.dims("rhs_batching_dimensions")?,
        lhs_contracting: a.dims("lhs_contracting_dimensions")?,
        rhs_contracting: a.dims("rhs_contracting_dimensions")?,
    })
}

/// The entries of an attribute, if it is a dictionary.
fn fields<'o, 'a>(attribute: Option<&'o Attribute<'a>>) -> &'o [(&'a str, Attribute<'a>)] {
    attribute.and_then(Attribute::as_dictionary).map_or(&[], |entries| &entries.0)
}

impl<'b, 'a> Importer<'b, 'a> {
    pub(super) fn dot_general(
        &self,
        operation: &Operation<'a>,
        operands: &[Value<'b>],
    ) -> Result<Value<'b>> {
        let a = &operation.attributes;
        let ty = operation.result_type(0).and_then(|result| result.element_type()).ok();
        let dimensions = dot_dimensions(a)?;
        let configs = ["block_scaling_config", "sparsity_config"].map(|key| fields(a.get(key)));
        if configs.iter().all(|sides| sides.is_empty()) {
            let declared = ty.map(Shape::scalar);
            return Ok(self.builder.add(
                Op::Dot(Box::new(dimensions)),
                operands,
                declared.as_ref(),
            ));
        }
        let mut dot = ScaledDot { dimensions, factors: Default::default() };
        for (side, config) in configs.into_iter().flatten() {
            let Some(config) = config.as_dictionary() else {
                bail!("the storage of `{side}` is malformed")
            };
            for (key, value) in &config.0 {
                match value {
                    Attribute::Integer(..) => dot.set(side, key, &[config.number(key)?])?,
                    _ => dot.set(side, key, &config.dims(key)?)?,
                }
            }
        }
        dot.build(self.builder, operands, ty)
    }

    #[inline(never)]
    pub(super) fn ragged_dot(
        &self,
        operation: &Operation<'a>,
        a: &Attributes<'a>,
        operands: &[Value<'b>],
    ) -> Result<Values<'b>> {
        let numbers = "ragged_dot_dimension_numbers";
        let listed =
            Attributes(RAGGED_FIELDS.into_iter().zip(a.array(numbers).iter().cloned()).collect());
        let named = a.get(numbers).and_then(Attribute::as_dictionary).unwrap_or(a);
        let a = if listed.0.is_empty() { named } else { &listed };
        let (ragged, group) = (a.dims("lhs_ragged_dimensions")?, a.dims("rhs_group_dimensions")?);
        let op = Op::RaggedDot(Box::new(RaggedDot::new(dot_dimensions(a)?, &ragged, &group)?));
        let declared = Shape::scalar(operation.result_type(0)?.element_type()?);
        Ok(Self::unpacked(self.builder.add(op, operands, Some(&declared)), 1))
    }
}
