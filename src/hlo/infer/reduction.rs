//! Reductions, windows, sorting and batch normalization.

use super::movement::{counted_in_s32, one_for_each};
use super::{
    Arrays, Extent, Site, array_of, common_dims, distinct_dimensions, extent, extents,
    extents_except, has_dimension, one_or_tuple, padded_size, same_shape, scalar_of,
};
use crate::error::{Result, ensure};
use crate::hlo::{BatchNorm, ComputationId, WindowDimension};
use crate::shape::{ArrayShape, ElementType, MAX_ARRAY_BYTES, Shape};

/// How many places a window takes along a dimension.
pub(super) fn window_places(
    window: &WindowDimension,
    (size, is_dynamic): Extent,
) -> Result<Extent> {
    let factors = [window.size, window.stride, window.base_dilation, window.window_dilation];
    ensure!(
        factors.iter().all(|factor| (1..=MAX_ARRAY_BYTES).contains(factor)),
        "a window's sizes, strides and dilations must be between 1 and 2^48"
    );
    let base = padded_size(size, window.base_dilation, window.padding_low, window.padding_high)?;
    let span = padded_size(window.size, window.window_dilation, 0, 0)?;
    Ok((base.checked_sub(span).map_or(0, |slack| slack / window.stride + 1), is_dynamic))
}

fn windowed(operand: &ArrayShape, window: &[WindowDimension]) -> Result<ArrayShape> {
    one_for_each("dimensions in the window", window.len(), operand)?;
    let volume = window.iter().fold(1usize, |volume, w| volume.saturating_mul(w.size));
    ensure!(volume <= MAX_ARRAY_BYTES, "the window is too large; the limit is 2^48 elements");
    let places = window.iter().zip(extents(operand)).map(|(w, extent)| window_places(w, extent));
    array_of(operand.element_type(), places.collect::<Result<Vec<_>>>()?)
}

impl<'a> Site<'a> {
    /// The arrays to reduce, once their initial values and the reducer are checked.
    fn reduced_arrays(&self, reducer: ComputationId) -> Result<Arrays<'a>> {
        let mut arrays = self.at_least(2)?;
        ensure!(arrays.len() % 2 == 0, "expected arrays and an initial value for each");
        let count = arrays.len() / 2;
        for (array, initial) in arrays.iter().zip(&arrays[count..]) {
            scalar_of("the initial value", initial, array.element_type())?;
        }
        arrays.truncate(count);
        self.check_reducer(reducer, &arrays).map(|()| arrays)
    }

    pub(super) fn reduce(&self, dimensions: &[usize], reducer: ComputationId) -> Result<Shape> {
        let arrays = self.reduced_arrays(reducer)?;
        let common = common_dims(&arrays)?;
        distinct_dimensions("`dimensions`", &[dimensions], common.rank())?;
        let result = array_of(common.element_type(), extents_except(&common, [dimensions, &[]]))?;
        one_or_tuple(arrays.iter().map(|array| result.with_element_type(array.element_type())))
    }

    pub(super) fn reduce_window(
        &self,
        window: &[WindowDimension],
        reducer: ComputationId,
    ) -> Result<Shape> {
        let arrays = self.reduced_arrays(reducer)?;
        let result = windowed(&common_dims(&arrays)?, window)?;
        one_or_tuple(arrays.iter().map(|array| result.with_element_type(array.element_type())))
    }

    pub(super) fn select_and_scatter(
        &self,
        window: &[WindowDimension],
        select: ComputationId,
        scatter: ComputationId,
    ) -> Result<ArrayShape> {
        let [operand, source, initial] = self.arrays()?;
        scalar_of("the initial value", initial, operand.element_type())?;
        self.check_comparator(select, &[operand])?;
        self.check_reducer(scatter, &[operand])?;
        same_shape("the source", &source.clone().into(), &windowed(operand, window)?.into())?;
        Ok(operand.clone())
    }

    fn check_comparator(&self, comparator: ComputationId, arrays: &[&ArrayShape]) -> Result<()> {
        let types = arrays.iter().flat_map(|array| [array.element_type(); 2]);
        let result = self.call_on_scalars(comparator, types)?;
        same_shape("the comparison's result", result, &Shape::scalar(ElementType::Pred))
    }

    pub(super) fn sort(&self, dimension: usize, comparator: ComputationId) -> Result<Shape> {
        let arrays = self.at_least(1)?;
        let common = common_dims(&arrays)?;
        has_dimension(&common, dimension)?;
        self.check_comparator(comparator, &arrays)?;
        one_or_tuple(arrays.iter().map(|array| common.with_element_type(array.element_type())))
    }

    pub(super) fn top_k(&self, k: usize) -> Result<Shape> {
        let [operand] = self.arrays()?;
        let (ty, last) = (operand.element_type(), operand.rank().saturating_sub(1));
        counted_in_s32(operand, last)?;
        ensure!(!ty.is_complex(), "{ty} has no order");
        ensure!(k <= operand.dims()[last], "the rows of {operand} do not have {k} elements");
        let values = super::resized(operand, last, k)?;
        let indices = values.with_element_type(ElementType::S32);
        one_or_tuple([values, indices])
    }

    /// The operand and the shape of its statistics, which operands `1..=statistics` must have.
    fn batch_norm<const N: usize>(
        &self,
        norm: &BatchNorm,
        statistics: usize,
    ) -> Result<(ArrayShape, ArrayShape)> {
        let operand = self.arrays::<N>()?[0];
        ensure!(operand.element_type().is_float(), "expected floats, but got {operand}");
        has_dimension(operand, norm.feature_index)?;
        let features = array_of(operand.element_type(), [extent(operand, norm.feature_index)])?;
        for (number, shape) in self.operands.iter().enumerate().skip(1) {
            let expected = if number <= statistics { &features } else { operand };
            same_shape(&format!("operand {number}"), shape, &expected.clone().into())?;
        }
        Ok((operand.clone(), features))
    }

    pub(super) fn batch_norm_inference(&self, norm: &BatchNorm) -> Result<ArrayShape> {
        Ok(self.batch_norm::<5>(norm, 4)?.0)
    }

    pub(super) fn batch_norm_training(&self, norm: &BatchNorm) -> Result<Shape> {
        let (operand, features) = self.batch_norm::<3>(norm, 2)?;
        one_or_tuple([operand, features.clone(), features])
    }

    pub(super) fn batch_norm_grad(&self, norm: &BatchNorm) -> Result<Shape> {
        let (operand, features) = self.batch_norm::<5>(norm, 3)?;
        one_or_tuple([operand, features.clone(), features])
    }
}
