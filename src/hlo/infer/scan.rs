//! `scan`.

use super::{Site, array_of, extents, extents_except, has_dimension, same_shape, static_sizes};
use crate::error::{Result, ensure};
use crate::hlo::{ComputationId, Scan};
use crate::shape::Shape;

impl Site<'_> {
    pub(super) fn scan(&self, scan: &Scan, body: ComputationId) -> Result<Shape> {
        let Scan { dimension, carry_count, .. } = *scan;
        let arrays = self.at_least(carry_count.saturating_add(1))?;
        static_sizes(arrays.iter().copied())?;
        let (inputs, carries) = arrays.split_at(arrays.len() - carry_count);
        inputs.iter().try_for_each(|input| has_dimension(input, dimension))?;
        let length = inputs[0].dims()[dimension];

        let mut arguments: Vec<Shape> = Vec::new();
        for input in inputs {
            ensure!(input.dims()[dimension] == length, "{input} does not have {length} steps");
            let step = extents_except(input, [std::slice::from_ref(&dimension), &[]]);
            arguments.push(array_of(input.element_type(), step)?.into());
        }
        arguments.extend(carries.iter().map(|&carry| carry.clone().into()));
        let returned = self.call(body, &Vec::from_iter(&arguments))?;
        static_sizes(returned.leaves())?;

        let parts = returned.as_tuple().unwrap_or(std::slice::from_ref(returned));
        ensure!(parts.len() >= carry_count, "the body must return {carry_count} carries");
        let (steps, next_carries) = parts.split_at(parts.len() - carry_count);
        let mut results: Vec<Shape> = Vec::new();
        for step in steps {
            let step = step.try_array()?;
            ensure!(dimension <= step.rank(), "{step} cannot be stacked along {dimension}");
            let mut stacked = Vec::from_iter(extents(step));
            stacked.insert(dimension, (length, false));
            results.push(array_of(step.element_type(), stacked)?.into());
        }
        for (next, carry) in next_carries.iter().zip(&arguments[inputs.len()..]) {
            same_shape("the next carry", next, carry)?;
            results.push(carry.with_default_layout());
        }
        Ok(if returned.as_tuple().is_some() { Shape::tuple(results) } else { results.remove(0) })
    }
}
