//! What an instruction does.

use smallvec::SmallVec;

use super::attributes::*;
use super::{BinaryOp, ComputationId, Direction, RaggedDot, Scan, UnaryOp};
use crate::literal::Literal;
use crate::shape::Dims;

/// An opcode with its attributes. Operands are in XLA's order, and whatever the result's shape
/// already says (a reshape's sizes, a conversion's type) is not repeated here.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Op {
    Parameter(usize),
    Constant(Box<Literal>),
    Iota {
        dimension: usize,
    },

    Unary(UnaryOp),
    Binary(BinaryOp),
    /// `total_order` is set only on floats.
    Compare {
        direction: Direction,
        total_order: bool,
    },
    /// The predicate may be a scalar.
    Select,
    /// Operands: least, value, greatest. The bounds may be scalars.
    Clamp,
    /// `a * b + c`, rounded once on every processor.
    Fma,
    Convert,
    BitcastConvert,
    /// Operands: floats, and random bits that decide whether each is rounded away from zero.
    StochasticConvert,
    ReducePrecision {
        exponent_bits: u32,
        mantissa_bits: u32,
    },
    Copy,
    Map {
        computation: ComputationId,
    },

    /// Operand dimension `i` is result dimension `dimensions[i]`.
    Broadcast {
        dimensions: Dims,
    },
    Reshape,
    /// Reads the operand's buffer, in the operand's layout, as a buffer in the result's layout.
    Bitcast,
    /// Result dimension `i` is operand dimension `permutation[i]`.
    Transpose {
        permutation: Dims,
    },
    Reverse {
        dimensions: Dims,
    },
    Slice(Vec<SliceDimension>),
    Pad(Vec<PadDimension>),
    Concatenate {
        dimension: usize,
    },
    /// Operands: the array, and a scalar start for each dimension.
    DynamicSlice,
    /// Operands: the array, the update, and a scalar start for each dimension.
    DynamicUpdateSlice,
    Gather(Box<Gather>),
    /// Operands: N arrays, the indices, N updates.
    Scatter {
        dimensions: Box<Scatter>,
        combiner: ComputationId,
    },

    /// Operands: N arrays, N initial values.
    Reduce {
        dimensions: Dims,
        reducer: ComputationId,
    },
    ReduceWindow {
        window: Vec<WindowDimension>,
        reducer: ComputationId,
    },
    SelectAndScatter {
        window: Vec<WindowDimension>,
        select: ComputationId,
        scatter: ComputationId,
    },
    Sort {
        dimension: usize,
        is_stable: bool,
        comparator: ComputationId,
    },
    TopK {
        k: usize,
        largest: bool,
    },

    Dot(Box<DotDimensions>),
    /// Operands: two factors, and the sizes of the groups.
    RaggedDot(Box<RaggedDot>),
    Convolution(Box<Convolution>),
    Fft {
        fft_type: FftType,
        lengths: Dims,
    },
    Cholesky {
        lower: bool,
    },
    TriangularSolve(TriangularSolve),
    BatchNormInference(BatchNorm),
    BatchNormTraining(BatchNorm),
    BatchNormGrad(BatchNorm),
    Rng(RngDistribution),
    RngBitGenerator(RngAlgorithm),
    RngGetAndUpdateState {
        delta: i64,
    },

    Tuple,
    GetTupleElement(usize),
    While {
        condition: ComputationId,
        body: ComputationId,
    },
    /// Operands: the selector, and an argument for each branch. A true `pred` selects branch 0,
    /// and an `s32` out of range selects the last.
    Conditional {
        branches: Vec<ComputationId>,
    },
    /// Operands: the inputs, and the initial carries. The body is given a slice of each input and
    /// the carries, and returns a slice of each output and the next carries.
    Scan {
        scan: Scan,
        body: ComputationId,
    },
    Call {
        computation: ComputationId,
    },
    Fusion {
        kind: FusionKind,
        computation: ComputationId,
    },
    CustomCall(Box<CustomCall>),
    Intrinsic(Intrinsic),

    AfterAll,
    /// Gives its first operand; the second is a token.
    AddDependency,
    OptimizationBarrier,
    Infeed,
    Outfeed,
    ReplicaId,
    PartitionId,
    Collective(Box<Collective>),

    GetDimensionSize {
        dimension: usize,
    },
    SetDimensionSize {
        dimension: usize,
    },
    /// Operands: the array, and the live size of each result dimension.
    DynamicReshape,
}

/// Lists the computations that an operation calls, by shared or by mutable reference.
macro_rules! callees {
    ($op:expr, $($mutable:tt)?) => {{
        let mut callees = SmallVec::<[_; 2]>::new();
        match $op {
            Op::Map { computation }
            | Op::Call { computation }
            | Op::Fusion { computation, .. }
            | Op::Scan { body: computation, .. }
            | Op::Scatter { combiner: computation, .. }
            | Op::Reduce { reducer: computation, .. }
            | Op::ReduceWindow { reducer: computation, .. }
            | Op::Sort { comparator: computation, .. } => callees.push(computation),
            Op::SelectAndScatter { select: first, scatter: second, .. }
            | Op::While { condition: first, body: second } => callees.extend([first, second]),
            Op::Conditional { branches } => callees.extend(branches),
            Op::CustomCall(call) => callees.extend(&$($mutable)? call.called_computations),
            Op::Collective(collective) => {
                if let CollectiveKind::AllReduce { reducer }
                | CollectiveKind::Reduce { reducer, .. }
                | CollectiveKind::ReduceScatter { reducer, .. } = &$($mutable)? collective.kind
                {
                    callees.push(reducer);
                }
            }
            _ => {}
        }
        callees.into_iter()
    }};
}

impl Op {
    pub(crate) fn constant(value: impl Into<Literal>) -> Self {
        Self::Constant(Box::new(value.into()))
    }

    pub(crate) fn callees(&self) -> impl Iterator<Item = ComputationId> {
        callees!(self,).copied()
    }

    pub(crate) fn callees_mut(&mut self) -> impl Iterator<Item = &mut ComputationId> {
        callees!(self, mut)
    }

    /// Whether each result element depends only on the operands' elements at its own index.
    ///
    /// `Select` and `Clamp` may also have scalar operands, and a `BitcastConvert` between widths
    /// adds or drops a dimension, until the expanders have run.
    pub(crate) fn is_elementwise(&self) -> bool {
        matches!(
            self,
            Self::Unary(_)
                | Self::Binary(_)
                | Self::Compare { .. }
                | Self::Select
                | Self::Clamp
                | Self::Fma
                | Self::Convert
                | Self::BitcastConvert
                | Self::StochasticConvert
                | Self::ReducePrecision { .. }
                | Self::Copy
                | Self::Intrinsic(_)
        )
    }

    pub(crate) fn is_control_flow(&self) -> bool {
        matches!(self, Self::While { .. } | Self::Conditional { .. })
    }

    /// Whether all its work is done by its callees, on whole arrays rather than on elements.
    pub(crate) fn delegates(&self) -> bool {
        self.is_control_flow() || matches!(self, Self::Call { .. } | Self::Fusion { .. })
    }

    /// Whether the operation itself has a side effect. See `HloModule::side_effects` for its callees.
    pub(crate) fn has_side_effect(&self) -> bool {
        match self {
            Self::CustomCall(call) => call.has_side_effect,
            Self::Rng(_)
            | Self::RngGetAndUpdateState { .. }
            | Self::Infeed
            | Self::Outfeed
            | Self::Collective(_) => true,
            _ => false,
        }
    }

    /// The opcode in HLO text.
    pub(crate) fn opcode(&self) -> &'static str {
        match self {
            Self::Parameter(_) => "parameter",
            Self::Constant(_) => "constant",
            Self::Iota { .. } => "iota",
            Self::Unary(op) => op.name(),
            Self::Binary(op) => op.name(),
            Self::Compare { .. } => "compare",
            Self::Select => "select",
            Self::Clamp => "clamp",
            Self::Fma => "fma",
            Self::Convert => "convert",
            Self::BitcastConvert => "bitcast-convert",
            Self::StochasticConvert => "stochastic-convert",
            Self::ReducePrecision { .. } => "reduce-precision",
            Self::Copy => "copy",
            Self::Map { .. } => "map",
            Self::Broadcast { .. } => "broadcast",
            Self::Reshape => "reshape",
            Self::Bitcast => "bitcast",
            Self::Transpose { .. } => "transpose",
            Self::Reverse { .. } => "reverse",
            Self::Slice(_) => "slice",
            Self::Pad(_) => "pad",
            Self::Concatenate { .. } => "concatenate",
            Self::DynamicSlice => "dynamic-slice",
            Self::DynamicUpdateSlice => "dynamic-update-slice",
            Self::Gather(_) => "gather",
            Self::Scatter { .. } => "scatter",
            Self::Reduce { .. } => "reduce",
            Self::ReduceWindow { .. } => "reduce-window",
            Self::SelectAndScatter { .. } => "select-and-scatter",
            Self::Sort { .. } => "sort",
            Self::TopK { .. } => "topk",
            Self::Dot(_) => "dot",
            Self::RaggedDot(_) => "ragged-dot",
            Self::Convolution(_) => "convolution",
            Self::Fft { .. } => "fft",
            Self::Cholesky { .. } => "cholesky",
            Self::TriangularSolve(_) => "triangular-solve",
            Self::BatchNormInference(_) => "batch-norm-inference",
            Self::BatchNormTraining(_) => "batch-norm-training",
            Self::BatchNormGrad(_) => "batch-norm-grad",
            Self::Rng(_) => "rng",
            Self::RngBitGenerator(_) => "rng-bit-generator",
            Self::RngGetAndUpdateState { .. } => "rng-get-and-update-state",
            Self::Tuple => "tuple",
            Self::GetTupleElement(_) => "get-tuple-element",
            Self::While { .. } => "while",
            Self::Conditional { .. } => "conditional",
            Self::Scan { .. } => "scan",
            Self::Call { .. } => "call",
            Self::Fusion { .. } => "fusion",
            Self::CustomCall(_) | Self::Intrinsic(_) => "custom-call",
            Self::AfterAll => "after-all",
            Self::AddDependency => "add-dependency",
            Self::OptimizationBarrier => "opt-barrier",
            Self::Infeed => "infeed",
            Self::Outfeed => "outfeed",
            Self::ReplicaId => "replica-id",
            Self::PartitionId => "partition-id",
            Self::Collective(collective) => match collective.kind {
                CollectiveKind::AllReduce { .. } => "all-reduce",
                CollectiveKind::AllGather { .. } => "all-gather",
                CollectiveKind::ReduceScatter { .. } => "reduce-scatter",
                CollectiveKind::AllToAll { .. } => "all-to-all",
                CollectiveKind::Permute { .. } => "collective-permute",
                CollectiveKind::Broadcast | CollectiveKind::DynamicBroadcast => {
                    "collective-broadcast"
                }
                CollectiveKind::Reduce { .. } => "collective-reduce",
            },
            Self::GetDimensionSize { .. } => "get-dimension-size",
            Self::SetDimensionSize { .. } => "set-dimension-size",
            Self::DynamicReshape => "dynamic-reshape",
        }
    }
}
