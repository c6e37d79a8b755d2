//! Products, convolutions, Fourier transforms and factorizations.

use super::reduction::window_places;
use super::{Site, array_of, distinct_dimensions, extent, extents_except, resized, same_type};
use crate::error::{Error, Result, bail, ensure};
use crate::hlo::{Convolution, DotDimensions, FftType, TriangularSolve};
use crate::shape::{ArrayShape, ElementType};

/// Text labels each spatial dimension with one digit.
const MAX_SPATIAL_DIMENSIONS: usize = 10;

/// The order of a stack of square matrices.
fn matrix_order(array: &ArrayShape) -> Result<usize> {
    let ty = array.element_type();
    match *array.dims() {
        [.., rows, columns] if rows == columns && (ty.is_float() || ty.is_complex()) => Ok(rows),
        _ => bail!("expected square matrices of floats, but got {array}"),
    }
}

impl Site<'_> {
    /// The declared type, or else the operands' more general one.
    fn product_type(&self, lhs: &ArrayShape, rhs: &ArrayShape) -> Result<ElementType> {
        let generality = |ty: &ElementType| (ty.is_complex(), ty.is_float(), ty.bits());
        let general = std::cmp::max_by_key(rhs.element_type(), lhs.element_type(), generality);
        let Some(declared) = self.declared else { return Ok(general) };
        let ty = declared.try_array()?.element_type();
        ensure!(ty.is_complex() || !general.is_complex(), "a product of {general} cannot be {ty}");
        Ok(ty)
    }

    pub(super) fn dot(&self, dimensions: &DotDimensions) -> Result<ArrayShape> {
        let [lhs, rhs] = self.arrays()?;
        let left = [&dimensions.lhs_batch[..], &dimensions.lhs_contracting];
        let right = [&dimensions.rhs_batch[..], &dimensions.rhs_contracting];
        distinct_dimensions("the left operand", &left, lhs.rank())?;
        distinct_dimensions("the right operand", &right, rhs.rank())?;
        for (left, right) in left.into_iter().zip(right) {
            ensure!(
                left.iter().map(|&d| lhs.dims()[d]).eq(right.iter().map(|&d| rhs.dims()[d])),
                "dimensions {left:?} of {lhs} do not pair with {right:?} of {rhs}"
            );
        }
        let batch = left[0].iter().zip(right[0]).map(|(&l, &r)| extent(lhs, l).max(extent(rhs, r)));
        let extents = batch.chain(extents_except(lhs, left)).chain(extents_except(rhs, right));
        array_of(self.product_type(lhs, rhs)?, extents)
    }

    pub(super) fn convolution(&self, convolution: &Convolution) -> Result<ArrayShape> {
        let [input, kernel] = self.arrays()?;
        let Convolution { window, dimensions: d, feature_group_count, batch_group_count, .. } =
            convolution;
        let rank = window.len() + 2;
        if window.len() > MAX_SPATIAL_DIMENSIONS {
            return Err(Error::resource_exhausted(format!(
                "there are too many spatial dimensions; the limit is {MAX_SPATIAL_DIMENSIONS}"
            )));
        }
        ensure!(
            input.rank() == rank && kernel.rank() == rank,
            "{input} and {kernel} do not fit a window of {} dimension(s)",
            window.len()
        );
        for (others, spatial) in [
            ([d.input_batch, d.input_feature], &d.input_spatial),
            ([d.kernel_input_feature, d.kernel_output_feature], &d.kernel_spatial),
            ([d.output_batch, d.output_feature], &d.output_spatial),
        ] {
            ensure!(spatial.len() == window.len(), "`dim_labels` does not fit the window");
            distinct_dimensions("`dim_labels`", &[&others, spatial], rank)?;
        }
        let (feature_groups, batch_groups) = (*feature_group_count, *batch_group_count);
        ensure!(
            feature_groups.min(batch_groups) == 1,
            "one group count must be 1, and the other at least 1"
        );
        let (batch, features) = (extent(input, d.input_batch), input.dims()[d.input_feature]);
        let outputs = extent(kernel, d.kernel_output_feature);
        ensure!(
            kernel.dims()[d.kernel_input_feature].checked_mul(feature_groups) == Some(features)
                && batch.0.is_multiple_of(batch_groups)
                && outputs.0.is_multiple_of(feature_groups * batch_groups),
            "{input} and {kernel} do not fit {feature_groups} feature and {batch_groups} batch group(s)"
        );
        let mut extents = vec![outputs; rank];
        extents[d.output_batch] = (batch.0 / batch_groups, batch.1);
        for (axis, window) in window.iter().enumerate() {
            ensure!(
                window.size == kernel.dims()[d.kernel_spatial[axis]],
                "the window's size differs from that of the kernel {kernel}"
            );
            extents[d.output_spatial[axis]] =
                window_places(window, extent(input, d.input_spatial[axis]))?;
        }
        array_of(self.product_type(input, kernel)?, extents)
    }

    pub(super) fn fft(&self, fft_type: FftType, lengths: &[usize]) -> Result<ArrayShape> {
        let [operand] = self.arrays()?;
        let (ty, rank) = (operand.element_type(), operand.rank());
        ensure!(
            (1..=rank.min(3)).contains(&lengths.len()),
            "cannot transform {} dimension(s) of {operand}",
            lengths.len()
        );
        let Some(complex) =
            ty.complex_type().filter(|_| ty.is_float() == (fft_type == FftType::Rfft))
        else {
            bail!("{} is not defined on {ty}", fft_type.name());
        };
        let whole = lengths[lengths.len() - 1];
        let half = if whole == 0 { 0 } else { whole / 2 + 1 };
        let (taken, given, result) = match fft_type {
            FftType::Fft | FftType::Ifft => (whole, whole, complex),
            FftType::Rfft => (whole, half, complex),
            FftType::Irfft => (half, whole, ty.real_type()),
        };
        let expected = lengths[..lengths.len() - 1].iter().chain([&taken]);
        ensure!(
            expected.eq(&operand.dims()[rank - lengths.len()..]),
            "the lengths {lengths:?} do not fit {operand}"
        );
        resized(&operand.with_element_type(result), rank - 1, given)
    }

    pub(super) fn cholesky(&self) -> Result<ArrayShape> {
        let [operand] = self.arrays()?;
        matrix_order(operand).map(|_| operand.clone())
    }

    pub(super) fn triangular_solve(&self, solve: &TriangularSolve) -> Result<ArrayShape> {
        let [a, b] = self.arrays()?;
        let (order, rank) = (matrix_order(a)?, a.rank());
        same_type(a, b)?;
        ensure!(
            b.rank() == rank
                && a.dims()[..rank - 2] == b.dims()[..rank - 2]
                && b.dims()[rank - 1 - usize::from(solve.left_side)] == order,
            "the matrices {a} do not fit the right-hand sides {b}"
        );
        Ok(b.clone())
    }
}
