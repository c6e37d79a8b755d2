//! Reads the attributes of windows, gathers and scatters.

use crate::error::{Result, ensure};
use crate::formats::stablehlo::ir::{Attributes, narrowed};
use crate::hlo::{Convolution, ConvolutionDimensions, Gather, Scatter, WindowDimension};
use crate::shape::{ArrayShape, Dims};

/// Takes the sizes, strides, base dilations, window dilations and padding. All but the first may be empty.
pub(super) fn window(lists: [Vec<i128>; 5]) -> Result<Vec<WindowDimension>> {
    let [sizes, factors @ .., padding] = &lists;
    ensure!(
        factors.iter().all(|list| list.is_empty() || list.len() == sizes.len())
            && (padding.is_empty() || padding.len() == 2 * sizes.len()),
        "the window's attributes differ in length"
    );
    let padding: Vec<i64> = narrowed::<i64, _>("the padding", padding)?;
    let lists = lists[..4].iter().map(|list| narrowed::<usize, Dims>("the window", list));
    let lists = lists.collect::<Result<Vec<_>>>()?;
    let dimension = |d: usize| {
        let factor = |list: usize| lists[list].get(d).copied().unwrap_or(1);
        let edge = |side: usize| padding.get(2 * d + side).copied().unwrap_or(0);
        WindowDimension::of_size(factor(0))
            .with_stride(factor(1))
            .with_dilation(factor(2), factor(3))
            .with_padding(edge(0), edge(1))
    };
    Ok((0..sizes.len()).map(dimension).collect())
}

pub(super) fn of_reduction(a: &Attributes) -> Result<Vec<WindowDimension>> {
    window([
        a.integers("window_dimensions")?,
        a.integers("window_strides")?,
        a.integers("base_dilations")?,
        a.integers("window_dilations")?,
        a.integers("padding")?,
    ])
}

pub(super) fn convolution(
    a: &Attributes,
    kernel: &ArrayShape,
    padding: Vec<i128>,
) -> Result<Box<Convolution>> {
    let dimensions = ConvolutionDimensions {
        input_batch: a.number("input_batch_dimension")?,
        input_feature: a.number("input_feature_dimension")?,
        input_spatial: a.dims("input_spatial_dimensions")?,
        kernel_input_feature: a.number("kernel_input_feature_dimension")?,
        kernel_output_feature: a.number("kernel_output_feature_dimension")?,
        kernel_spatial: a.dims("kernel_spatial_dimensions")?,
        output_batch: a.number("output_batch_dimension")?,
        output_feature: a.number("output_feature_dimension")?,
        output_spatial: a.dims("output_spatial_dimensions")?,
    };
    let sizes = dimensions
        .kernel_spatial
        .iter()
        .filter_map(|&d| Some(*kernel.dims().get(d)? as i128))
        .collect();
    let mut window = window([
        sizes,
        a.integers("window_strides")?,
        a.integers("lhs_dilation")?,
        a.integers("rhs_dilation")?,
        padding,
    ])?;
    for (dimension, reversal) in window.iter_mut().zip(a.integers("window_reversal")?) {
        dimension.reversed = reversal != 0;
    }
    Ok(Box::new(Convolution {
        window,
        dimensions,
        feature_group_count: a.number_or("feature_group_count", 1)?,
        batch_group_count: a.number_or("batch_group_count", 1)?,
        margins: Vec::new(),
    }))
}

pub(super) fn gather(a: &Attributes, slice_sizes: Dims) -> Result<Box<Gather>> {
    Ok(Box::new(Gather {
        offset_dims: a.dims("offset_dims")?,
        collapsed_slice_dims: a.dims("collapsed_slice_dims")?,
        start_index_map: a.dims("start_index_map")?,
        operand_batching_dims: a.dims("operand_batching_dims")?,
        start_indices_batching_dims: a.dims("start_indices_batching_dims")?,
        index_vector_dim: a.number_or("index_vector_dim", 0)?,
        slice_sizes,
        indices_are_sorted: a.flag("indices_are_sorted"),
    }))
}

pub(super) fn scatter(a: &Attributes) -> Result<Box<Scatter>> {
    Ok(Box::new(Scatter {
        update_window_dims: a.dims("update_window_dims")?,
        inserted_window_dims: a.dims("inserted_window_dims")?,
        scatter_dims_to_operand_dims: a.dims("scatter_dims_to_operand_dims")?,
        input_batching_dims: a.dims("input_batching_dims")?,
        scatter_indices_batching_dims: a.dims("scatter_indices_batching_dims")?,
        index_vector_dim: a.number_or("index_vector_dim", 0)?,
        indices_are_sorted: a.flag("indices_are_sorted"),
        unique_indices: a.flag("unique_indices"),
    }))
}
