//! The compound attributes of operations, with XLA's names.

use super::ComputationId;
use super::elementwise::spelled;
use crate::shape::{Dims, Shape, ShapeIndex};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct SliceDimension {
    pub(crate) start: usize,
    pub(crate) limit: usize,
    pub(crate) stride: usize,
}

/// Negative padding removes elements, after the interior padding is applied.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub(crate) struct PadDimension {
    pub(crate) low: i64,
    pub(crate) high: i64,
    pub(crate) interior: usize,
}

/// One dimension of the window of a convolution or a windowed reduction.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct WindowDimension {
    pub(crate) size: usize,
    pub(crate) stride: usize,
    pub(crate) padding_low: i64,
    pub(crate) padding_high: i64,
    /// `lhs_dilate` in text.
    pub(crate) base_dilation: usize,
    /// `rhs_dilate` in text.
    pub(crate) window_dilation: usize,
    /// `rhs_reversal` in text.
    pub(crate) reversed: bool,
}

impl WindowDimension {
    /// A dense window that moves one element at a time, with no padding.
    pub fn of_size(size: usize) -> Self {
        Self {
            size,
            stride: 1,
            padding_low: 0,
            padding_high: 0,
            base_dilation: 1,
            window_dilation: 1,
            reversed: false,
        }
    }

    /// Moves `stride` elements at a time.
    pub fn with_stride(self, stride: usize) -> Self {
        Self { stride, ..self }
    }

    /// Pads the array at both ends. A negative amount removes elements.
    pub fn with_padding(self, padding_low: i64, padding_high: i64) -> Self {
        Self { padding_low, padding_high, ..self }
    }

    /// Spaces out the elements of the array, and those of the window.
    pub fn with_dilation(self, base_dilation: usize, window_dilation: usize) -> Self {
        Self { base_dilation, window_dilation, ..self }
    }

    /// Reads a convolution's kernel backwards.
    pub fn with_reversal(self) -> Self {
        Self { reversed: true, ..self }
    }
}

/// The result has the batch dimensions, then the other ones of the left operand, then of the right.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub(crate) struct DotDimensions {
    pub(crate) lhs_batch: Dims,
    pub(crate) rhs_batch: Dims,
    pub(crate) lhs_contracting: Dims,
    pub(crate) rhs_contracting: Dims,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub(crate) struct ConvolutionDimensions {
    pub(crate) input_batch: usize,
    pub(crate) input_feature: usize,
    pub(crate) input_spatial: Dims,
    pub(crate) kernel_input_feature: usize,
    pub(crate) kernel_output_feature: usize,
    pub(crate) kernel_spatial: Dims,
    pub(crate) output_batch: usize,
    pub(crate) output_feature: usize,
    pub(crate) output_spatial: Dims,
}

impl ConvolutionDimensions {
    /// Reads `b01f_01io->b01f`.
    pub(crate) fn from_labels(labels: &str) -> Option<Self> {
        fn side(labels: &str, [first, second]: [char; 2]) -> Option<(usize, usize, Dims)> {
            let digits =
                ('0'..='9').take(labels.len().checked_sub(2).filter(|&count| count <= 10)?);
            let spatial = digits.map(|digit| labels.find(digit)).collect::<Option<_>>()?;
            Some((labels.find(first)?, labels.find(second)?, spatial))
        }
        let (operands, output) = labels.split_once("->")?;
        let (input, kernel) = operands.split_once('_')?;
        let (input_batch, input_feature, input_spatial) = side(input, ['b', 'f'])?;
        let (kernel_input_feature, kernel_output_feature, kernel_spatial) =
            side(kernel, ['i', 'o'])?;
        let (output_batch, output_feature, output_spatial) = side(output, ['b', 'f'])?;
        Some(Self {
            input_batch,
            input_feature,
            input_spatial,
            kernel_input_feature,
            kernel_output_feature,
            kernel_spatial,
            output_batch,
            output_feature,
            output_spatial,
        })
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Convolution {
    pub(crate) window: Vec<WindowDimension>,
    pub(crate) dimensions: ConvolutionDimensions,
    pub(crate) feature_group_count: usize,
    pub(crate) batch_group_count: usize,
    /// For each spatial dimension, how many elements at each end of the input are zeros that a pass
    /// has put there for padding, and that meet no weight. Empty if there are none. No file holds it.
    pub(crate) margins: Vec<[usize; 2]>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub(crate) struct Gather {
    pub(crate) offset_dims: Dims,
    pub(crate) collapsed_slice_dims: Dims,
    pub(crate) start_index_map: Dims,
    pub(crate) operand_batching_dims: Dims,
    pub(crate) start_indices_batching_dims: Dims,
    pub(crate) index_vector_dim: usize,
    pub(crate) slice_sizes: Dims,
    pub(crate) indices_are_sorted: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub(crate) struct Scatter {
    pub(crate) update_window_dims: Dims,
    pub(crate) inserted_window_dims: Dims,
    pub(crate) scatter_dims_to_operand_dims: Dims,
    pub(crate) input_batching_dims: Dims,
    pub(crate) scatter_indices_batching_dims: Dims,
    pub(crate) index_vector_dim: usize,
    pub(crate) indices_are_sorted: bool,
    pub(crate) unique_indices: bool,
}

spelled! {
    /// The direction of a Fourier transform, and whether the signal is real.
    pub enum FftType {
        Fft = "FFT",
        Ifft = "IFFT",
        Rfft = "RFFT",
        Irfft = "IRFFT",
    }
}

spelled! {
    /// How a triangular solve reads its matrix.
    pub enum Transposition {
        None = "NO_TRANSPOSE",
        Transpose = "TRANSPOSE",
        Adjoint = "ADJOINT",
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct TriangularSolve {
    pub(crate) left_side: bool,
    pub(crate) lower: bool,
    pub(crate) unit_diagonal: bool,
    pub(crate) transpose_a: Transposition,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct BatchNorm {
    /// The bits of an `f32`, so that operations can be hashed.
    pub(crate) epsilon_bits: u32,
    pub(crate) feature_index: usize,
}

spelled! {
    /// The distribution of random numbers.
    pub enum RngDistribution {
        Uniform = "rng_uniform",
        Normal = "rng_normal",
    }
}

spelled! {
    /// A generator of random bits.
    pub enum RngAlgorithm {
        Default = "rng_default",
        ThreeFry = "rng_three_fry",
        Philox = "rng_philox",
    }
}

spelled! {
    pub(crate) enum FusionKind {
        Loop = "kLoop",
        Input = "kInput",
        Output = "kOutput",
        Custom = "kCustom",
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub(crate) struct CustomCall {
    pub(crate) target: String,
    /// The attribute's text: an MLIR dictionary with its braces, or the contents of a string.
    pub(crate) backend_config: Vec<u8>,
    /// The number of XLA's `CustomCallApiVersion`; 4 is the typed FFI.
    pub(crate) api_version: u32,
    pub(crate) has_side_effect: bool,
    /// `operand_layout_constraints`. Without them, operands are row-major.
    pub(crate) operand_layouts: Option<Vec<Shape>>,
    /// An index into the result, an operand's number, and an index into that operand.
    pub(crate) output_to_operand_aliasing: Vec<(ShapeIndex, usize, ShapeIndex)>,
    pub(crate) called_computations: Vec<ComputationId>,
}

impl CustomCall {
    pub(crate) const TYPED_FFI: u32 = 4;
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) enum CollectiveKind {
    AllReduce {
        reducer: ComputationId,
    },
    AllGather {
        dimension: usize,
    },
    ReduceScatter {
        dimension: usize,
        reducer: ComputationId,
    },
    /// Without a dimension, this is the tuple form.
    AllToAll {
        split_dimension: Option<usize>,
    },
    Permute {
        source_target_pairs: Vec<(usize, usize)>,
    },
    /// From the first member of each group.
    Broadcast,
    DynamicBroadcast,
    /// To one member of each group, by default the first. The others get zeros.
    Reduce {
        reducer: ComputationId,
        has_dynamic_root: bool,
    },
}

impl CollectiveKind {
    /// Whether the last operand gives, for each of the others, a position in the group.
    pub(crate) fn has_dynamic_root(&self) -> bool {
        matches!(self, Self::DynamicBroadcast | Self::Reduce { has_dynamic_root: true, .. })
    }

    pub(crate) fn broadcast(has_dynamic_root: bool) -> Self {
        if has_dynamic_root { Self::DynamicBroadcast } else { Self::Broadcast }
    }
}

/// Readers turn a start and done pair into the plain operation, and any form of groups into lists.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Collective {
    pub(crate) kind: CollectiveKind,
    pub(crate) replica_groups: Vec<Vec<usize>>,
    pub(crate) channel_id: Option<i64>,
    pub(crate) use_global_device_ids: bool,
}

spelled! {
    /// An operation that only hlojit's passes make. Text shows it as a custom call to its name.
    pub(crate) enum Intrinsic {
        // A multiply and an add of f32 or f64 that a pass fused, for a processor that can.
        MultiplyAdd = "hlojit$multiply_add",
        // The logarithm of the gamma function's magnitude, and its derivative, on f64.
        LogGamma = "hlojit$lgamma",
        Digamma = "hlojit$digamma",
        // `exponential` and `divide` of f32 or f64, where the results may well be denormal.
        TinyExp = "hlojit$tiny_exponential",
        TinyDivide = "hlojit$tiny_divide",
        // `power` of f32 or f64, where no exponent's magnitude is above `SMALL_EXPONENT`.
        SmallPower = "hlojit$small_power",
    }
}

impl Intrinsic {
    /// An exponent magnifies the error of its base's logarithm. Up to here, a short series hides that.
    pub(crate) const SMALL_EXPONENT: f64 = 4.0;
}
