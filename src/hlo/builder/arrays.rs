//! Builds the operations that move elements, and those of linear algebra.

use std::ops::Range;

use super::{Builder, Function, Value};
use crate::error::Error;
use crate::hlo::*;
use crate::shape::{ArrayShape, Dims, ElementType, Shape};

/// How a gather or a scatter pairs windows of its operand with a stack of them: a gather's result,
/// or a scatter's updates.
#[derive(Clone, Copy, Debug, Default)]
pub struct IndexMapping<'a> {
    /// The stack's dimensions that run inside a window (XLA's `offset_dims`, `update_window_dims`).
    pub window_dims: &'a [usize],
    /// The operand's dimensions in which a window has one element, and which the stack leaves out.
    pub collapsed_dims: &'a [usize],
    /// The operand's dimension for each entry of an index (XLA's `start_index_map`).
    pub indexed_dims: &'a [usize],
    /// Dimensions of the operand and of the indices that advance together.
    pub batching_dims: &'a [(usize, usize)],
    /// The dimension of the indices that runs along one index. Their rank means a scalar index.
    pub index_vector_dim: usize,
}

fn sides(pairs: &[(usize, usize)]) -> (Dims, Dims) {
    pairs.iter().copied().unzip()
}

impl Builder {
    /// An array whose elements are their own index along `dimension`.
    pub fn iota(&self, shape: ArrayShape, dimension: usize) -> Value<'_> {
        self.add(Op::Iota { dimension }, &[], Some(&shape.into()))
    }

    /// Joins arrays along a dimension.
    pub fn concatenate(&self, arrays: &[Value<'_>], dimension: usize) -> Value<'_> {
        self.add(Op::Concatenate { dimension }, arrays, None)
    }

    /// Combines windows of `updates` into `arrays`. The result is a tuple if there are several.
    pub fn scatter<'b>(
        &'b self,
        arrays: &[Value<'b>],
        indices: Value<'b>,
        updates: &[Value<'b>],
        mapping: IndexMapping<'_>,
        combiner: Function<'b>,
    ) -> Value<'b> {
        let (input_batching_dims, scatter_indices_batching_dims) = sides(mapping.batching_dims);
        let dimensions = Box::new(Scatter {
            update_window_dims: mapping.window_dims.into(),
            inserted_window_dims: mapping.collapsed_dims.into(),
            scatter_dims_to_operand_dims: mapping.indexed_dims.into(),
            input_batching_dims,
            scatter_indices_batching_dims,
            index_vector_dim: mapping.index_vector_dim,
            ..Scatter::default()
        });
        let op = Op::Scatter { dimensions, combiner: self.callee(combiner) };
        self.add(op, &[arrays, &[indices], updates].concat(), None)
    }
}

impl Value<'_> {
    fn with_dims(self, dims: &[usize]) -> Option<Shape> {
        Some(Shape::array(self.array().element_type(), dims))
    }

    /// Repeats the array to fill `dims`. Its dimension `i` becomes dimension `dimensions[i]`.
    pub fn broadcast(self, dims: &[usize], dimensions: &[usize]) -> Self {
        self.apply(Op::Broadcast { dimensions: dimensions.into() }, &[], self.with_dims(dims))
    }

    /// The same elements, in row-major order, under other dimensions.
    pub fn reshape(self, dims: &[usize]) -> Self {
        self.apply(Op::Reshape, &[], self.with_dims(dims))
    }

    /// Dimension `i` of the result is dimension `permutation[i]` of the array.
    pub fn transpose(self, permutation: &[usize]) -> Self {
        self.apply(Op::Transpose { permutation: permutation.into() }, &[], None)
    }

    /// Reverses the order along each of `dimensions`.
    pub fn reverse(self, dimensions: &[usize]) -> Self {
        self.apply(Op::Reverse { dimensions: dimensions.into() }, &[], None)
    }

    /// Takes a range and a stride for each dimension.
    pub fn slice(self, ranges: &[(Range<usize>, usize)]) -> Self {
        let ranges = ranges.iter().map(|&(Range { start, end }, stride)| SliceDimension {
            start,
            limit: end,
            stride,
        });
        self.apply(Op::Slice(ranges.collect()), &[], None)
    }

    /// Takes `(low, high, interior)` for each dimension. A negative edge removes elements.
    pub fn pad(self, value: Self, padding: &[(i64, i64, usize)]) -> Self {
        let padding =
            padding.iter().map(|&(low, high, interior)| PadDimension { low, high, interior });
        self.apply(Op::Pad(padding.collect()), &[value], None)
    }

    /// A slice of `sizes` at scalar `starts`, which are clamped so that it fits.
    pub fn dynamic_slice(self, starts: &[Self], sizes: &[usize]) -> Self {
        self.apply(Op::DynamicSlice, starts, self.with_dims(sizes))
    }

    /// Overwrites a slice at scalar `starts`, which are clamped so that it fits.
    pub fn dynamic_update_slice(self, update: Self, starts: &[Self]) -> Self {
        self.apply(Op::DynamicUpdateSlice, &[&[update], starts].concat(), None)
    }

    /// Stacks the windows of `slice_sizes` that start at `indices`.
    pub fn gather(self, indices: Self, mapping: IndexMapping<'_>, slice_sizes: &[usize]) -> Self {
        let (operand_batching_dims, start_indices_batching_dims) = sides(mapping.batching_dims);
        let gather = Gather {
            offset_dims: mapping.window_dims.into(),
            collapsed_slice_dims: mapping.collapsed_dims.into(),
            start_index_map: mapping.indexed_dims.into(),
            operand_batching_dims,
            start_indices_batching_dims,
            index_vector_dim: mapping.index_vector_dim,
            slice_sizes: slice_sizes.into(),
            indices_are_sorted: false,
        };
        self.apply(Op::Gather(Box::new(gather)), &[indices], None)
    }

    /// The live size of a dimension, as an `s32`.
    pub fn dimension_size(self, dimension: usize) -> Self {
        self.apply(Op::GetDimensionSize { dimension }, &[], None)
    }

    /// Makes a dimension dynamic, with the `s32` live `size`.
    pub fn with_dimension_size(self, dimension: usize, size: Self) -> Self {
        self.apply(Op::SetDimensionSize { dimension }, &[size], None)
    }

    /// Reshapes to the bounded `shape`, given an `s32` live size for each of its dimensions.
    pub fn dynamic_reshape(self, shape: ArrayShape, sizes: &[Self]) -> Self {
        self.apply(Op::DynamicReshape, sizes, Some(shape.into()))
    }

    /// Contracts this array's last dimension with the first of `other`.
    pub fn dot(self, other: Self) -> Self {
        self.dot_general(other, &[(self.array().rank().saturating_sub(1), 0)], &[], None)
    }

    /// Contracts pairs of dimensions. The result has the `batch` pairs, then this array's other
    /// dimensions, then those of `other`; its type is by default the operands'.
    pub fn dot_general(
        self,
        other: Self,
        contracting: &[(usize, usize)],
        batch: &[(usize, usize)],
        result_type: Option<ElementType>,
    ) -> Self {
        let ((lhs_contracting, rhs_contracting), (lhs_batch, rhs_batch)) =
            (sides(contracting), sides(batch));
        let dimensions = DotDimensions { lhs_batch, rhs_batch, lhs_contracting, rhs_contracting };
        self.apply(Op::Dot(Box::new(dimensions)), &[other], result_type.map(Shape::scalar))
    }

    /// A convolution whose dimensions are labelled as in HLO text, such as `b01f_01io->b01f`.
    pub fn convolution(
        self,
        kernel: Self,
        labels: &str,
        window: &[WindowDimension],
        feature_group_count: usize,
        batch_group_count: usize,
    ) -> Self {
        let Some(dimensions) = ConvolutionDimensions::from_labels(labels) else {
            let message = format!("`{labels}` are not labels such as `b01f_01io->b01f`");
            return self.builder.fail(Error::invalid_argument(message));
        };
        let window = window.into();
        let convolution = Convolution {
            window,
            dimensions,
            feature_group_count,
            batch_group_count,
            margins: Vec::new(),
        };
        self.apply(Op::Convolution(Box::new(convolution)), &[kernel], None)
    }

    /// Transforms the last dimensions, whose sizes in the signal are `lengths`.
    pub fn fft(self, fft_type: FftType, lengths: &[usize]) -> Self {
        self.apply(Op::Fft { fft_type, lengths: lengths.into() }, &[], None)
    }

    /// The lower or the upper Cholesky factor of each matrix.
    pub fn cholesky(self, lower: bool) -> Self {
        self.apply(Op::Cholesky { lower }, &[], None)
    }

    /// Solves `op(a) x = b` if `left_side`, else `x op(a) = b`, where `a` is this array's triangle.
    pub fn triangular_solve(
        self,
        b: Self,
        left_side: bool,
        lower: bool,
        unit_diagonal: bool,
        transpose_a: Transposition,
    ) -> Self {
        let solve = TriangularSolve { left_side, lower, unit_diagonal, transpose_a };
        self.apply(Op::TriangularSolve(solve), &[b], None)
    }

    /// A tuple of the `k` largest or smallest elements of each row, and their `s32` indices.
    pub fn top_k(self, k: usize, largest: bool) -> Self {
        self.apply(Op::TopK { k, largest }, &[], None)
    }

    /// Normalizes with a given `[scale, offset, mean, variance]`.
    pub fn batch_norm_inference(
        self,
        others: [Self; 4],
        epsilon: f32,
        feature_index: usize,
    ) -> Self {
        let norm = BatchNorm { epsilon_bits: epsilon.to_bits(), feature_index };
        self.apply(Op::BatchNormInference(norm), &others, None)
    }

    /// Takes `[scale, offset]`, and gives a tuple of the result, the mean and the variance.
    pub fn batch_norm_training(
        self,
        others: [Self; 2],
        epsilon: f32,
        feature_index: usize,
    ) -> Self {
        let norm = BatchNorm { epsilon_bits: epsilon.to_bits(), feature_index };
        self.apply(Op::BatchNormTraining(norm), &others, None)
    }

    /// Takes `[scale, mean, variance, result's gradient]`, and gives a tuple of the gradients of
    /// this array, the scale and the offset.
    pub fn batch_norm_grad(self, others: [Self; 4], epsilon: f32, feature_index: usize) -> Self {
        let norm = BatchNorm { epsilon_bits: epsilon.to_bits(), feature_index };
        self.apply(Op::BatchNormGrad(norm), &others, None)
    }
}
