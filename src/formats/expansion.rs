//! The opcodes that are shorthand for a few others. A reader makes each a call to those.

use super::scaled_dot::ScaledDot;
use crate::error::{Error, Result, bail, ensure};
use crate::hlo::{Builder, Computation, Value};
use crate::shape::{Dims, Shape};

pub(super) enum Expansion {
    /// `shuffle`: along each dimension, the element at its shift moves to the front.
    Rotation { dimensions: Dims, shifts: Vec<i64> },
    /// `scaled-dot` and `dot-general`.
    ScaledDot(Box<ScaledDot>),
}

impl Expansion {
    /// A computation of the operands, which calls no other.
    pub(super) fn computation(
        &self,
        opcode: &str,
        operands: &[&Shape],
        declared: Option<&Shape>,
    ) -> Result<Computation> {
        let builder = Builder::new(opcode);
        let parameter = |shape: &&Shape| builder.parameter("operand", shape.with_default_layout());
        let operands = Vec::from_iter(operands.iter().map(parameter));
        let result = match self {
            Self::Rotation { dimensions, shifts } => {
                rotate(&builder, &operands, dimensions, shifts)
            }
            Self::ScaledDot(dot) => {
                let ty = declared.and_then(Shape::as_array).map(|array| array.element_type());
                dot.build(&builder, &operands, ty)
            }
        };
        let module = result.and_then(|result| builder.build(result));
        let mut computation = module.map_err(|error| error.context(opcode))?.computations.remove(0);
        computation.name = opcode.into();
        Ok(computation)
    }
}

/// The dimensions of an array that has no dynamic one.
pub(super) fn static_dims(value: Value) -> Result<Dims> {
    let shape = value.shape()?;
    if !shape.is_static() {
        return Err(Error::unimplemented(format!("{shape} must not have a dynamic size")));
    }
    Ok(shape.try_array()?.dims().into())
}

/// The positions of `range` along one dimension of an array.
pub(super) fn slice_along<'b>(
    array: Value<'b>,
    dimension: usize,
    range: std::ops::Range<usize>,
) -> Value<'b> {
    let mut ranges = Vec::from_iter(array.array().dims().iter().map(|&size| (0..size, 1)));
    if let Some(chosen) = ranges.get_mut(dimension) {
        chosen.0 = range;
    }
    array.slice(&ranges)
}

fn rotate<'b>(
    builder: &'b Builder,
    operands: &[Value<'b>],
    dimensions: &[usize],
    shifts: &[i64],
) -> Result<Value<'b>> {
    let &[mut array] = operands else { bail!("expected one operand") };
    let dims = static_dims(array)?;
    ensure!(dimensions.len() == shifts.len(), "expected a shift for each dimension");
    for (&dimension, &shift) in dimensions.iter().zip(shifts) {
        let Some(&size) = dims.get(dimension) else { bail!("there is no dimension {dimension}") };
        let cut = shift.rem_euclid(size.max(1) as i64) as usize;
        let parts = [cut..size, 0..cut].map(|range| slice_along(array, dimension, range));
        array = builder.concatenate(&parts, dimension);
    }
    Ok(array)
}
