//! Makes an operation from its opcode and its attributes.

use std::borrow::Cow;

use super::API_VERSIONS;
use super::attributes::Attributes;
use crate::error::{Error, Result, bail, ensure};
use crate::formats::assemble::{custom_call_op, plain_op, unknown_opcode};
use crate::formats::expansion::Expansion;
use crate::formats::scaled_dot::ScaledDot;
use crate::hlo::*;
use crate::shape::{Dims, Shape};

/// Takes what it uses out of `attributes`, and fills in `shape` if only an attribute states it.
pub(super) fn operation(
    opcode: &str,
    attributes: &mut Attributes,
    first_operand: Option<&Shape>,
    shape: &mut Option<Shape>,
) -> Result<Op> {
    let a = attributes;
    let operand_type = first_operand.and_then(Shape::as_array).map(|array| array.element_type());
    Ok(match opcode {
        "broadcast" => Op::Broadcast { dimensions: a.or_default("dimensions") },
        "get-tuple-element" => Op::GetTupleElement(a.required("index")?),
        "iota" => Op::Iota { dimension: a.required("iota_dimension")? },
        "compare" => {
            let total_order = match a.optional("type").or_else(|| a.optional("order")) {
                Some("TOTALORDER" | "TOTAL") => operand_type.is_some_and(|ty| ty.is_float()),
                Some("FLOAT" | "SIGNED" | "UNSIGNED" | "PARTIAL") | None => false,
                Some(other) => bail!("unknown type of comparison `{other}`"),
            };
            Op::Compare { direction: choice(a, "direction", Direction::from_name)?, total_order }
        }
        "reduce-precision" => {
            let mut bits = |key| a.required(key).map(|bits: usize| bits.min(1 << 20) as u32);
            let (exponent_bits, mantissa_bits) = (bits("exponent_bits")?, bits("mantissa_bits")?);
            Op::ReducePrecision { exponent_bits, mantissa_bits }
        }
        "map" => {
            a.optional::<Dims>("dimensions");
            Op::Map { computation: a.required("to_apply")? }
        }
        "transpose" => Op::Transpose { permutation: a.required("dimensions")? },
        "reverse" => Op::Reverse { dimensions: a.required("dimensions")? },
        "slice" => Op::Slice(a.required("slice")?),
        "pad" => Op::Pad(a.or_default("padding")),
        "concatenate" => Op::Concatenate { dimension: one_dimension(a)? },
        "dynamic-slice" => {
            let sizes: Dims = a.required("dynamic_slice_sizes")?;
            match shape {
                Some(shape) => ensure!(
                    shape.try_array()?.dims() == &sizes[..],
                    "`dynamic_slice_sizes` is {sizes:?}, but the result is {shape}"
                ),
                None => *shape = operand_type.map(|ty| Shape::array(ty, &sizes)),
            }
            Op::DynamicSlice
        }
        "gather" => Op::Gather(Box::new(Gather {
            offset_dims: a.required("offset_dims")?,
            collapsed_slice_dims: a.required("collapsed_slice_dims")?,
            start_index_map: a.required("start_index_map")?,
            operand_batching_dims: a.or_default("operand_batching_dims"),
            start_indices_batching_dims: a.or_default("start_indices_batching_dims"),
            index_vector_dim: a.required("index_vector_dim")?,
            slice_sizes: a.required("slice_sizes")?,
            indices_are_sorted: a.or_default("indices_are_sorted"),
        })),
        "scatter" => Op::Scatter {
            dimensions: Box::new(Scatter {
                update_window_dims: a.required("update_window_dims")?,
                inserted_window_dims: a.required("inserted_window_dims")?,
                scatter_dims_to_operand_dims: a.required("scatter_dims_to_operand_dims")?,
                input_batching_dims: a.or_default("input_batching_dims"),
                scatter_indices_batching_dims: a.or_default("scatter_indices_batching_dims"),
                index_vector_dim: a.required("index_vector_dim")?,
                indices_are_sorted: a.or_default("indices_are_sorted"),
                unique_indices: a.or_default("unique_indices"),
            }),
            combiner: a.required("to_apply")?,
        },
        "reduce" => {
            Op::Reduce { dimensions: a.required("dimensions")?, reducer: a.required("to_apply")? }
        }
        "reduce-window" => {
            Op::ReduceWindow { window: a.or_default("window"), reducer: a.required("to_apply")? }
        }
        "select-and-scatter" => Op::SelectAndScatter {
            window: a.or_default("window"),
            select: a.required("select")?,
            scatter: a.required("scatter")?,
        },
        "sort" => Op::Sort {
            dimension: one_dimension(a)?,
            is_stable: a.or_default("is_stable"),
            comparator: a.required("to_apply")?,
        },
        "topk" => {
            a.optional::<bool>("is_stable");
            Op::TopK { k: a.required("k")?, largest: a.optional("largest").unwrap_or(true) }
        }
        "dot" => Op::Dot(Box::new(dot_dimensions(a))),
        "ragged-dot" => {
            let (ragged, group): (Dims, Dims) =
                (a.required("lhs_ragged_dims")?, a.or_default("rhs_group_dims"));
            Op::RaggedDot(Box::new(RaggedDot::new(dot_dimensions(a), &ragged, &group)?))
        }
        "convolution" => Op::Convolution(Box::new(convolution(a)?)),
        "fft" => Op::Fft {
            fft_type: choice(a, "fft_type", FftType::from_name)?,
            lengths: a.required("fft_length")?,
        },
        "cholesky" => Op::Cholesky { lower: a.or_default("lower") },
        "triangular-solve" => Op::TriangularSolve(TriangularSolve {
            left_side: a.or_default("left_side"),
            lower: a.or_default("lower"),
            unit_diagonal: a.or_default("unit_diagonal"),
            transpose_a: choice(a, "transpose_a", Transposition::from_name)?,
        }),
        "batch-norm-inference" => Op::BatchNormInference(batch_norm(a)?),
        "batch-norm-training" => Op::BatchNormTraining(batch_norm(a)?),
        "batch-norm-grad" => Op::BatchNormGrad(batch_norm(a)?),
        "rng" => Op::Rng(choice(a, "distribution", RngDistribution::from_name)?),
        "rng-bit-generator" => {
            Op::RngBitGenerator(choice(a, "algorithm", RngAlgorithm::from_name)?)
        }
        "rng-get-and-update-state" => Op::RngGetAndUpdateState { delta: a.required("delta")? },
        "while" => Op::While { condition: a.required("condition")?, body: a.required("body")? },
        "conditional" => Op::Conditional {
            branches: match a.optional("true_computation") {
                Some(on_true) => vec![on_true, a.required("false_computation")?],
                None => a.required("branch_computations")?,
            },
        },
        "scan" => Op::Scan {
            scan: Scan {
                dimension: one_dimension(a)?,
                carry_count: a.required("num_carries")?,
                is_reverse: a.or_default("is_reverse"),
                is_associative: a.or_default("is_associative"),
            },
            body: a.required("to_apply")?,
        },
        "call" => Op::Call { computation: a.required("to_apply")? },
        "async" => {
            a.or_default::<Vec<(Vec<usize>, usize, Vec<usize>)>>("output_to_operand_aliasing");
            Op::Call { computation: a.required("calls")? }
        }
        "fusion" => {
            a.or_default::<Vec<(Vec<usize>, usize, Vec<usize>)>>("output_to_operand_aliasing");
            let kind = choice(a, "kind", FusionKind::from_name)?;
            Op::Fusion { kind, computation: a.required("calls")? }
        }
        "custom-call" => custom_call_op(custom_call(a)?),
        "get-dimension-size" => Op::GetDimensionSize { dimension: one_dimension(a)? },
        "set-dimension-size" => Op::SetDimensionSize { dimension: one_dimension(a)? },
        _ => match plain_op(opcode) {
            Some(op) => op,
            None => Op::Collective(Box::new(collective(opcode, a)?)),
        },
    })
}

/// `None` unless the opcode is shorthand for others.
pub(super) fn expansion(opcode: &str, a: &mut Attributes) -> Result<Option<Expansion>> {
    Ok(Some(match opcode {
        "shuffle" => {
            choice(a, "mode", |mode| (mode == "rotate").then_some(()))?;
            Expansion::Rotation {
                dimensions: a.required("dimensions")?,
                shifts: a.required("shifts")?,
            }
        }
        "scaled-dot" => Expansion::ScaledDot(ScaledDot::with_two_scales(dot_dimensions(a)).into()),
        "dot-general" => {
            let mut dot = ScaledDot { dimensions: dot_dimensions(a), factors: Default::default() };
            for config in ["block_scaling_config", "sparsity_config"] {
                for (side, key, values) in a.or_default::<Vec<(&str, &str, Dims)>>(config) {
                    dot.set(side, key, &values)?;
                }
            }
            Expansion::ScaledDot(dot.into())
        }
        _ => return Ok(None),
    }))
}

/// The error for an opcode that is not read, which says more than one for its attributes would.
pub(super) fn refusal(opcode: &str) -> Option<Error> {
    let none = &mut Attributes::default();
    if matches!(opcode, "parameter" | "constant") || !matches!(expansion(opcode, none), Ok(None)) {
        return None;
    }
    operation(opcode, none, None, &mut None).err().filter(|error| *error == unknown_opcode(opcode))
}

fn dot_dimensions(a: &mut Attributes) -> DotDimensions {
    a.optional::<&str>("algorithm");
    DotDimensions {
        lhs_batch: a.or_default("lhs_batch_dims"),
        rhs_batch: a.or_default("rhs_batch_dims"),
        lhs_contracting: a.or_default("lhs_contracting_dims"),
        rhs_contracting: a.or_default("rhs_contracting_dims"),
    }
}

fn choice<T>(a: &mut Attributes, key: &str, from_name: impl Fn(&str) -> Option<T>) -> Result<T> {
    let word: &str = a.required(key)?;
    let chosen = from_name(word).or_else(|| from_name(&word.to_ascii_lowercase()));
    match chosen {
        Some(value) => Ok(value),
        None => bail!("`{word}` is not a value for `{key}`"),
    }
}

fn one_dimension(a: &mut Attributes) -> Result<usize> {
    match a.required::<Dims>("dimensions")?[..] {
        [dimension] => Ok(dimension),
        _ => bail!("`dimensions` must hold one dimension"),
    }
}

fn convolution(a: &mut Attributes) -> Result<Convolution> {
    a.optional::<&str>("algorithm");
    Ok(Convolution {
        window: a.or_default("window"),
        feature_group_count: a.optional("feature_group_count").unwrap_or(1),
        batch_group_count: a.optional("batch_group_count").unwrap_or(1),
        dimensions: *a.required::<Box<_>>("dim_labels")?,
        margins: Vec::new(),
    })
}

fn batch_norm(a: &mut Attributes) -> Result<BatchNorm> {
    let epsilon: f32 = choice(a, "epsilon", |word| word.parse().ok())?;
    Ok(BatchNorm { epsilon_bits: epsilon.to_bits(), feature_index: a.required("feature_index")? })
}

fn custom_call(a: &mut Attributes) -> Result<CustomCall> {
    // A custom call may carry a convolution's attributes, which no target here reads.
    drop(convolution(a));
    let version = a.optional("api_version").unwrap_or(API_VERSIONS[1]);
    let Some(api_version) = API_VERSIONS.iter().position(|&known| known == version) else {
        bail!("`{version}` is not a value for `api_version`");
    };
    let mut called_computations: Vec<_> = a.or_default("called_computations");
    called_computations.extend(a.optional::<ComputationId>("to_apply"));
    Ok(CustomCall {
        target: String::from_utf8_lossy(&a.required::<Cow<[u8]>>("custom_call_target")?).into(),
        backend_config: std::mem::take(&mut a.backend_config).into_owned(),
        api_version: api_version as u32,
        has_side_effect: a.or_default("custom_call_has_side_effect"),
        operand_layouts: a.optional("operand_layout_constraints"),
        output_to_operand_aliasing: a.or_default("output_to_operand_aliasing"),
        called_computations,
    })
}

fn collective(opcode: &str, a: &mut Attributes) -> Result<Collective> {
    let kind = match opcode {
        "all-reduce" => CollectiveKind::AllReduce { reducer: a.required("to_apply")? },
        "all-gather" => CollectiveKind::AllGather { dimension: one_dimension(a)? },
        "reduce-scatter" => CollectiveKind::ReduceScatter {
            dimension: one_dimension(a)?,
            reducer: a.required("to_apply")?,
        },
        "all-to-all" => match a.or_default::<Dims>("dimensions")[..] {
            [] => CollectiveKind::AllToAll { split_dimension: None },
            [dimension] => CollectiveKind::AllToAll { split_dimension: Some(dimension) },
            _ => bail!("`dimensions` must hold at most one dimension"),
        },
        "collective-permute" => {
            let pairs: Vec<Vec<usize>> = a.required("source_target_pairs")?;
            ensure!(
                pairs.iter().all(|pair| pair.len() == 2),
                "`source_target_pairs` must hold pairs"
            );
            let source_target_pairs = pairs.iter().map(|pair| (pair[0], pair[1])).collect();
            CollectiveKind::Permute { source_target_pairs }
        }
        "collective-broadcast" => CollectiveKind::broadcast(a.or_default("has_dynamic_root")),
        "collective-reduce" => CollectiveKind::Reduce {
            reducer: a.required("to_apply")?,
            has_dynamic_root: a.or_default("has_dynamic_root"),
        },
        _ => return Err(unknown_opcode(opcode)),
    };
    Ok(Collective {
        kind,
        replica_groups: a.or_default("replica_groups"),
        channel_id: a.optional("channel_id"),
        use_global_device_ids: a.or_default("use_global_device_ids"),
    })
}
