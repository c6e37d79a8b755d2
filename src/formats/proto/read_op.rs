//! Reads the operation of an `HloInstructionProto`.

use super::literal::{decode_literal, decode_shape};
use super::messages::*;
use super::{size, sizes};
use crate::error::{Error, Result, bail};
use crate::formats::assemble::{custom_call_op, plain_op, unknown_opcode};
use crate::formats::expansion::Expansion;
use crate::formats::replica_groups::{self, AxisPart};
use crate::formats::scaled_dot::{ScaledDot, Sparsity, Storage};
use crate::hlo::*;
use crate::shape::{Dims, Shape};

/// The value of an enum whose `all` are numbered from `first`.
fn numbered<T: Copy>(what: &str, all: &[T], first: u32, number: u32) -> Result<T> {
    known(what, all.get(number.wrapping_sub(first) as usize).copied())
}

fn known<T>(what: &str, value: Option<T>) -> Result<T> {
    value.ok_or_else(|| Error::invalid_argument(format!("the {what} is missing or unknown")))
}

fn exactly<const N: usize, T: Copy>(what: &str, items: &[T]) -> Result<[T; N]> {
    match items.try_into() {
        Ok(items) => Ok(items),
        Err(_) => bail!("expected {N} {what}, but got {}", items.len()),
    }
}

pub(super) fn operation(
    opcode: &str,
    p: InstructionProto,
    callees: Vec<ComputationId>,
    first_operand: Option<&Shape>,
) -> Result<Op> {
    let dimensions: Dims = sizes(&p.dimensions);
    let dimension = || exactly("dimension", &dimensions).map(|[dimension]| dimension);
    let callee = || exactly("computation", &callees).map(|[callee]| callee);
    let norm =
        BatchNorm { epsilon_bits: p.epsilon.to_bits(), feature_index: size(p.feature_index) };
    let collective = |kind| -> Result<Op> {
        Ok(Op::Collective(Box::new(Collective {
            kind,
            replica_groups: groups(&p)?,
            channel_id: (p.channel_id > 0).then_some(p.channel_id),
            use_global_device_ids: p.use_global_device_ids,
        })))
    };
    Ok(match opcode {
        "parameter" => Op::Parameter(size(p.parameter_number)),
        "constant" => Op::constant(decode_literal(&known("constant's value", p.literal)?)?),
        "iota" => Op::Iota { dimension: dimension()? },
        "compare" => Op::Compare {
            direction: known("direction", Direction::from_name(&p.comparison_direction))?,
            total_order: (p.comparison_type == "TOTALORDER" || p.comparison_order == "TOTAL")
                && first_operand
                    .and_then(Shape::as_array)
                    .is_some_and(|a| a.element_type().is_float()),
        },
        "reduce-precision" => {
            Op::ReducePrecision { exponent_bits: p.exponent_bits, mantissa_bits: p.mantissa_bits }
        }
        "map" => Op::Map { computation: callee()? },
        "broadcast" => Op::Broadcast { dimensions },
        "transpose" => Op::Transpose { permutation: dimensions },
        "reverse" => Op::Reverse { dimensions },
        "slice" => {
            Op::Slice(Vec::from_iter(p.slice_dimensions.iter().map(|range| SliceDimension {
                start: size(range.start),
                limit: size(range.limit),
                stride: size(range.stride),
            })))
        }
        "pad" => Op::Pad(
            (p.padding_config.iter().flat_map(|padding| &padding.dimensions))
                .map(|axis| PadDimension {
                    low: axis.low,
                    high: axis.high,
                    interior: size(axis.interior),
                })
                .collect(),
        ),
        "concatenate" => Op::Concatenate { dimension: dimension()? },
        "dynamic-slice" => Op::DynamicSlice,
        "gather" => {
            let numbers = p.gather_dimensions.unwrap_or_default();
            Op::Gather(Box::new(Gather {
                offset_dims: sizes(&numbers.window_dims),
                collapsed_slice_dims: sizes(&numbers.dropped_dims),
                start_index_map: sizes(&numbers.indexed_dims),
                operand_batching_dims: sizes(&numbers.operand_batching_dims),
                start_indices_batching_dims: sizes(&numbers.indices_batching_dims),
                index_vector_dim: size(numbers.index_vector_dim),
                slice_sizes: sizes(&p.gather_slice_sizes),
                indices_are_sorted: p.indices_are_sorted,
            }))
        }
        "scatter" => {
            let numbers = p.scatter_dimensions.unwrap_or_default();
            let dimensions = Box::new(Scatter {
                update_window_dims: sizes(&numbers.window_dims),
                inserted_window_dims: sizes(&numbers.dropped_dims),
                scatter_dims_to_operand_dims: sizes(&numbers.indexed_dims),
                input_batching_dims: sizes(&numbers.operand_batching_dims),
                scatter_indices_batching_dims: sizes(&numbers.indices_batching_dims),
                index_vector_dim: size(numbers.index_vector_dim),
                indices_are_sorted: p.indices_are_sorted,
                unique_indices: p.unique_indices,
            });
            Op::Scatter { dimensions, combiner: callee()? }
        }
        "reduce" => Op::Reduce { reducer: callee()?, dimensions },
        "reduce-window" => Op::ReduceWindow { window: window(&p), reducer: callee()? },
        "select-and-scatter" => {
            let [select, scatter] = exactly("computations", &callees)?;
            Op::SelectAndScatter { window: window(&p), select, scatter }
        }
        "sort" => {
            Op::Sort { dimension: dimension()?, is_stable: p.is_stable, comparator: callee()? }
        }
        "topk" => Op::TopK { k: size(p.k), largest: p.largest },
        "dot" => Op::Dot(Box::new(dot_dimensions(p.dot_dimensions))),
        "ragged-dot" => {
            let numbers = p.ragged_dot_dimensions.unwrap_or_default();
            let (ragged, group): (Dims, Dims) =
                (sizes(&numbers.lhs_ragged), sizes(&numbers.rhs_group));
            Op::RaggedDot(Box::new(RaggedDot::new(dot_dimensions(numbers.dot), &ragged, &group)?))
        }
        "convolution" => Op::Convolution(Box::new(convolution(p))),
        "fft" => Op::Fft {
            fft_type: numbered("type of transform", FftType::ALL, 0, p.fft_type)?,
            lengths: sizes(&p.fft_length),
        },
        "cholesky" => {
            Op::Cholesky { lower: p.cholesky_options.is_some_and(|options| options.lower) }
        }
        "triangular-solve" => {
            let TriangularSolveOptions { left_side, lower, unit_diagonal, transpose_a } =
                p.triangular_solve_options.unwrap_or_default();
            let transpose_a = numbered("transposition", Transposition::ALL, 1, transpose_a)?;
            Op::TriangularSolve(TriangularSolve { left_side, lower, unit_diagonal, transpose_a })
        }
        "batch-norm-inference" => Op::BatchNormInference(norm),
        "batch-norm-training" => Op::BatchNormTraining(norm),
        "batch-norm-grad" => Op::BatchNormGrad(norm),
        "rng" => Op::Rng(numbered("distribution", RngDistribution::ALL, 1, p.distribution)?),
        "rng-bit-generator" => {
            Op::RngBitGenerator(numbered("algorithm", RngAlgorithm::ALL, 0, p.rng_algorithm)?)
        }
        "rng-get-and-update-state" => Op::RngGetAndUpdateState { delta: p.delta },
        "get-tuple-element" => Op::GetTupleElement(size(p.tuple_index)),
        "while" => {
            let [body, condition] = exactly("computations", &callees)?;
            Op::While { condition, body }
        }
        "conditional" => Op::Conditional { branches: callees },
        "scan" => Op::Scan {
            scan: Scan {
                dimension: dimension()?,
                carry_count: size(p.num_carries),
                is_reverse: p.is_reverse,
                is_associative: p.is_associative == IS_TRUE,
            },
            body: callee()?,
        },
        "call" | "async" => Op::Call { computation: callee()? },
        "fusion" => Op::Fusion {
            kind: known("kind of fusion", FusionKind::from_name(&p.fusion_kind))?,
            computation: callee()?,
        },
        "custom-call" => custom_call_op(custom_call(p, callees)?),
        "get-dimension-size" => Op::GetDimensionSize { dimension: dimension()? },
        "set-dimension-size" => Op::SetDimensionSize { dimension: dimension()? },
        "all-reduce" => collective(CollectiveKind::AllReduce { reducer: callee()? })?,
        "all-gather" => collective(CollectiveKind::AllGather { dimension: dimension()? })?,
        "reduce-scatter" => collective(CollectiveKind::ReduceScatter {
            dimension: dimension()?,
            reducer: callee()?,
        })?,
        "all-to-all" => {
            collective(CollectiveKind::AllToAll { split_dimension: dimensions.first().copied() })?
        }
        "collective-permute" => {
            let pairs =
                p.source_target_pairs.iter().map(|pair| (size(pair.source), size(pair.target)));
            collective(CollectiveKind::Permute { source_target_pairs: pairs.collect() })?
        }
        "collective-broadcast" => collective(CollectiveKind::broadcast(p.has_dynamic_root))?,
        "collective-reduce" => collective(CollectiveKind::Reduce {
            reducer: callee()?,
            has_dynamic_root: p.has_dynamic_root,
        })?,
        _ => plain_op(opcode).ok_or_else(|| unknown_opcode(opcode))?,
    })
}

/// `None` unless the opcode is shorthand for others.
pub(super) fn expansion(opcode: &str, p: &mut InstructionProto) -> Result<Option<Expansion>> {
    Ok(Some(match opcode {
        "shuffle" => {
            let rotation =
                known("mode of the shuffle", p.shuffle_mode.take().and_then(|mode| mode.rotate))?;
            Expansion::Rotation { dimensions: sizes(&p.dimensions), shifts: rotation.shifts }
        }
        "scaled-dot" => {
            let dimensions = dot_dimensions(p.dot_dimensions.take());
            Expansion::ScaledDot(ScaledDot::with_two_scales(dimensions).into())
        }
        "dot-general" => {
            let scaling = p.block_scaling_config.take().unwrap_or_default();
            let sparsity = p.sparsity_config.take().unwrap_or_default();
            let factors =
                [storage(scaling.lhs, sparsity.lhs)?, storage(scaling.rhs, sparsity.rhs)?];
            let dimensions = dot_dimensions(p.dot_dimensions.take());
            Expansion::ScaledDot(ScaledDot { dimensions, factors }.into())
        }
        _ => return Ok(None),
    }))
}

fn storage(scaling: Option<FactorScaling>, sparsity: Option<FactorSparsity>) -> Result<Storage> {
    let scale = scaling.as_ref().map(|scaling| size(scaling.scale));
    let scaling = scaling.unwrap_or_default();
    if !scaling.scale_subdimensions.is_empty() {
        return Err(Error::unimplemented("`scale_subdimensions` is not supported"));
    }
    Ok(Storage {
        scale,
        zero_point: scaling.zero_point.map(size),
        block_sizes: sizes(&scaling.block_sizes),
        strides: sizes(&scaling.strides),
        steps: sizes(&scaling.steps),
        sparsity: sparsity.map(|sparsity| Sparsity {
            kept: size(sparsity.kept),
            group_size: size(sparsity.group_size),
            dimension: size(sparsity.dimension),
            stride: size(sparsity.stride),
            places: size(sparsity.places),
        }),
    })
}

fn dot_dimensions(numbers: Option<DotNumbers>) -> DotDimensions {
    let numbers = numbers.unwrap_or_default();
    DotDimensions {
        lhs_batch: sizes(&numbers.lhs_batch),
        rhs_batch: sizes(&numbers.rhs_batch),
        lhs_contracting: sizes(&numbers.lhs_contracting),
        rhs_contracting: sizes(&numbers.rhs_contracting),
    }
}

fn window(p: &InstructionProto) -> Vec<WindowDimension> {
    let axes = p.window.iter().flat_map(|window| &window.dimensions);
    Vec::from_iter(axes.map(|axis| WindowDimension {
        size: size(axis.size),
        stride: size(axis.stride),
        padding_low: axis.padding_low,
        padding_high: axis.padding_high,
        base_dilation: size(axis.base_dilation),
        window_dilation: size(axis.window_dilation),
        reversed: axis.reversed,
    }))
}

fn convolution(p: InstructionProto) -> Convolution {
    let window = window(&p);
    let numbers = p.convolution_dimensions.unwrap_or_default();
    Convolution {
        window,
        margins: Vec::new(),
        dimensions: ConvolutionDimensions {
            input_batch: size(numbers.input_batch),
            input_feature: size(numbers.input_feature),
            input_spatial: sizes(&numbers.input_spatial),
            kernel_input_feature: size(numbers.kernel_input_feature),
            kernel_output_feature: size(numbers.kernel_output_feature),
            kernel_spatial: sizes(&numbers.kernel_spatial),
            output_batch: size(numbers.output_batch),
            output_feature: size(numbers.output_feature),
            output_spatial: sizes(&numbers.output_spatial),
        },
        feature_group_count: size(p.feature_group_count).max(1),
        batch_group_count: size(p.batch_group_count).max(1),
    }
}

fn custom_call(p: InstructionProto, called_computations: Vec<ComputationId>) -> Result<CustomCall> {
    let layouts = p.operand_shapes_with_layout.iter().map(decode_shape);
    Ok(CustomCall {
        target: p.custom_call_target,
        backend_config: p.backend_config.into(),
        api_version: p.custom_call_api_version.max(1),
        has_side_effect: p.custom_call_has_side_effect,
        operand_layouts: p.constrain_layout.then(|| layouts.collect()).transpose()?,
        output_to_operand_aliasing: (p.output_operand_aliasing.iter())
            .map(|alias| {
                (sizes(&alias.output_index), size(alias.number), sizes(&alias.input_index))
            })
            .collect(),
        called_computations,
    })
}

fn groups(p: &InstructionProto) -> Result<Vec<Vec<usize>>> {
    let dims = sizes::<Dims>;
    if let Some(iota) = &p.iota_groups {
        let counts = [size(iota.group_count), size(iota.group_size)];
        return replica_groups::from_iota(counts, &dims(&iota.dims), &dims(&iota.permutation));
    }
    if let Some(MeshGroups { mesh: Some(mesh), axes }) = &p.mesh_groups {
        let devices = match &mesh.iota {
            Some(iota) => {
                replica_groups::transposed_iota(&dims(&iota.dims), &dims(&iota.permutation))?
            }
            None => sizes(&mesh.device_ids),
        };
        let parts = Vec::from_iter(axes.iter().map(|part| AxisPart {
            axis: size(part.axis),
            factor: part.factor.as_ref().map(|factor| (size(factor.pre_size), size(factor.size))),
        }));
        let axis_sizes: Dims = mesh.axes.iter().map(|axis| size(axis.size)).collect();
        return replica_groups::from_mesh(&axis_sizes, &devices, &parts);
    }
    let listed = p.listed_groups.as_ref().map_or(&p.replica_groups, |list| &list.groups);
    Ok(listed.iter().map(|group| sizes(&group.ids)).collect())
}
