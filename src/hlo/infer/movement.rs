//! Operations that rearrange elements in ways known at compile time.

use super::{
    Site, array_of, distinct_dimensions, extent, extents, has_dimension, padded_size, same_type,
    scalar_of,
};
use crate::error::{Result, ensure};
use crate::hlo::{PadDimension, SliceDimension};
use crate::shape::{ArrayShape, ElementType, is_permutation};

pub(super) fn one_for_each(what: &str, count: usize, array: &ArrayShape) -> Result<()> {
    let rank = array.rank();
    ensure!(count == rank, "{array} has {rank} dimension(s), but there are {count} {what}");
    Ok(())
}

fn reshaped(operand: &ArrayShape, result: &ArrayShape) -> Result<ArrayShape> {
    ensure!(
        operand.element_count() == result.element_count(),
        "{operand} and {result} differ in their number of elements"
    );
    Ok(result.with_element_type(operand.element_type()))
}

impl Site<'_> {
    pub(super) fn iota(&self, dimension: usize) -> Result<ArrayShape> {
        let ([], result) = (self.arrays()?, self.declared_array()?);
        has_dimension(result, dimension).map(|()| result.clone())
    }

    pub(super) fn broadcast(&self, dimensions: &[usize]) -> Result<ArrayShape> {
        let ([operand], declared) = (self.arrays()?, self.declared_array()?);
        one_for_each("`dimensions`", dimensions.len(), operand)?;
        distinct_dimensions("`dimensions`", &[dimensions], declared.rank())?;
        let mut result = declared.with_element_type(operand.element_type());
        for ((size, is_dynamic), &target) in extents(operand).zip(dimensions) {
            ensure!(
                size == declared.dims()[target],
                "{operand} does not fit dimensions {dimensions:?} of {declared}"
            );
            if is_dynamic {
                result = result.with_dynamic_dimension(target)?;
            }
        }
        Ok(result)
    }

    pub(super) fn reshape(&self) -> Result<ArrayShape> {
        let [operand] = self.arrays()?;
        reshaped(operand, self.declared_array()?)
    }

    pub(super) fn dynamic_reshape(&self) -> Result<ArrayShape> {
        let (operands, result) = (self.at_least(1)?, self.declared_array()?);
        one_for_each("sizes", operands.len() - 1, result)?;
        operands[1..].iter().try_for_each(|size| scalar_of("a size", size, ElementType::S32))?;
        reshaped(operands[0], result)
    }

    pub(super) fn bitcast(&self) -> Result<ArrayShape> {
        let ([operand], result) = (self.arrays()?, self.declared_array()?);
        let used_bits = |array: &ArrayShape| array.element_type().bits().min(8);
        ensure!(
            operand.byte_size() == result.byte_size() && used_bits(operand) == used_bits(result),
            "{operand} and {result} differ in size"
        );
        Ok(result.clone())
    }

    pub(super) fn transpose(&self, permutation: &[usize]) -> Result<ArrayShape> {
        let [operand] = self.arrays()?;
        ensure!(
            is_permutation(permutation, operand.rank()),
            "{permutation:?} is not an order of the dimensions of {operand}"
        );
        array_of(operand.element_type(), permutation.iter().map(|&d| extent(operand, d)))
    }

    pub(super) fn reverse(&self, dimensions: &[usize]) -> Result<ArrayShape> {
        let [operand] = self.arrays()?;
        distinct_dimensions("`dimensions`", &[dimensions], operand.rank()).map(|()| operand.clone())
    }

    pub(super) fn slice(&self, ranges: &[SliceDimension]) -> Result<ArrayShape> {
        let [operand] = self.arrays()?;
        one_for_each("ranges", ranges.len(), operand)?;
        for (&SliceDimension { start, limit, stride }, &size) in ranges.iter().zip(operand.dims()) {
            ensure!(
                start <= limit && limit <= size && (1..=isize::MAX as usize).contains(&stride),
                "the range [{start}:{limit}:{stride}] does not fit a dimension of {size} in {operand}"
            );
        }
        let sliced = ranges.iter().zip(extents(operand)).map(|(range, (_, is_dynamic))| {
            let size = (range.limit - range.start).div_ceil(range.stride);
            // XLA takes a slice of one element to be static.
            (size, is_dynamic && size != 1)
        });
        array_of(operand.element_type(), sliced)
    }

    pub(super) fn pad(&self, padding: &[PadDimension]) -> Result<ArrayShape> {
        let [operand, value] = self.arrays()?;
        scalar_of("the padding value", value, operand.element_type())?;
        one_for_each("paddings", padding.len(), operand)?;
        let padded = padding.iter().zip(extents(operand)).map(|(pad, (size, is_dynamic))| {
            Ok((padded_size(size, pad.interior.saturating_add(1), pad.low, pad.high)?, is_dynamic))
        });
        array_of(operand.element_type(), padded.collect::<Result<Vec<_>>>()?)
    }

    pub(super) fn concatenate(&self, dimension: usize) -> Result<ArrayShape> {
        let operands = self.at_least(1)?;
        let first = operands[0];
        has_dimension(first, dimension)?;
        let mut joined: Vec<_> = extents(first).collect();
        for other in &operands[1..] {
            same_type(first, other)?;
            let agrees = |d| d == dimension || first.dims()[d] == other.dims()[d];
            ensure!(
                first.rank() == other.rank() && (0..first.rank()).all(agrees),
                "{first} and {other} differ outside dimension {dimension}"
            );
            joined[dimension].0 = joined[dimension].0.saturating_add(other.dims()[dimension]);
            joined.iter_mut().zip(extents(other)).for_each(|(ours, theirs)| ours.1 |= theirs.1);
        }
        array_of(first.element_type(), joined)
    }

    pub(super) fn get_dimension_size(&self, dimension: usize) -> Result<ArrayShape> {
        let [operand] = self.arrays()?;
        counted_in_s32(operand, dimension).map(|()| ArrayShape::scalar(ElementType::S32))
    }

    pub(super) fn set_dimension_size(&self, dimension: usize) -> Result<ArrayShape> {
        let [operand, size] = self.arrays()?;
        scalar_of("the size", size, ElementType::S32)?;
        counted_in_s32(operand, dimension)?;
        operand.clone().with_dynamic_dimension(dimension)
    }
}

pub(super) fn counted_in_s32(array: &ArrayShape, dimension: usize) -> Result<()> {
    has_dimension(array, dimension)?;
    let fits = i32::try_from(array.dims()[dimension]).is_ok();
    ensure!(fits, "dimension {dimension} of {array} is too large for an s32");
    Ok(())
}
