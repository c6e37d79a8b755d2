//! Writes an `HloModuleProto`.

use prost::Message;
use prost::bytes::Bytes;

use super::literal::{encode_literal, encode_shape};
use super::messages::*;
use super::numbers;
use super::read::{MAY_ALIAS, MUST_ALIAS};
use crate::formats::names::UniqueNames;
use crate::hlo::*;

pub(super) fn module(module: &HloModule) -> ModuleProto {
    let names = UniqueNames::new(module);
    let mut first_id = 0;
    let computations = names.order.iter().map(|&id| {
        let computation = &module[id];
        // Older readers want ids that are unique in the module.
        let wire_id = |id: InstructionId| (first_id + id.index()) as u64;
        let instructions = computation.iter().map(|(position, instruction)| {
            let mut proto = InstructionProto {
                name: names.instruction(id, position).into(),
                opcode: instruction.op.opcode().into(),
                shape: Some(encode_shape(&instruction.shape)),
                metadata: instruction.origin.metadata.as_deref().map(metadata),
                id: wire_id(position),
                operand_ids: instruction.operands.iter().copied().map(wire_id).collect(),
                called_computation_ids: instruction.op.callees().map(computation_id).collect(),
                ..InstructionProto::default()
            };
            attributes(&mut proto, computation, instruction);
            proto.encode_to_vec().into()
        });
        let proto = ComputationProto {
            name: names.computation(id).into(),
            instructions: instructions.collect(),
            program_shape: Some(program_shape(module, &names, id)),
            id: computation_id(id),
            root_id: wire_id(computation.root),
        };
        first_id += computation.len();
        proto.encode_to_vec().into()
    });
    let aliases = module.aliases.iter().map(|alias| AliasEntry {
        output_index: numbers(&alias.output),
        number: alias.parameter as u64,
        input_index: numbers(&alias.parameter_index),
        kind: if alias.must_alias { MUST_ALIAS } else { MAY_ALIAS },
    });
    let donors = (module.buffer_donors.iter())
        .map(|(number, index)| DonorEntry { number: *number as u64, index: numbers(index) });
    ModuleProto {
        name: module.name.trim_start_matches(char::is_control).into(),
        entry_computation_name: names.computation(module.entry).into(),
        computations: computations.collect(),
        host_program_shape: Some(program_shape(module, &names, module.entry)),
        entry_computation_id: computation_id(module.entry),
        input_output_alias: Some(Aliases { entries: aliases.collect() }),
        buffer_donor: Some(Donors { entries: donors.collect() }),
        ..ModuleProto::default()
    }
}

fn computation_id(id: ComputationId) -> u64 {
    id.index() as u64 + 1
}

fn program_shape(module: &HloModule, names: &UniqueNames, id: ComputationId) -> ProgramShapeProto {
    let computation = &module[id];
    ProgramShapeProto {
        parameters: computation.parameter_shapes().map(encode_shape).collect(),
        result: Some(encode_shape(computation.result_shape())),
        parameter_names: computation
            .parameters
            .iter()
            .map(|&p| names.instruction(id, p).into())
            .collect(),
    }
}

fn metadata(metadata: &Metadata) -> OpMetadata {
    let bytes = |text: &str| Bytes::copy_from_slice(text.as_bytes());
    OpMetadata {
        op_type: bytes(&metadata.op_type),
        op_name: bytes(&metadata.op_name),
        source_file: bytes(metadata.source_file.as_deref().unwrap_or_default()),
        source_line: metadata.source_line,
        stack_frame_id: 0,
    }
}

fn attributes(p: &mut InstructionProto, computation: &Computation, instruction: &Instruction) {
    let dims = instruction.shape.as_array().map_or(&[][..], |array| array.dims());
    match &instruction.op {
        Op::Parameter(number) => p.parameter_number = *number as u64,
        Op::Constant(literal) => {
            p.literal = Some(encode_literal(literal, &instruction.shape).into())
        }
        Op::Compare { direction, total_order } => {
            p.comparison_direction = direction.name().into();
            p.comparison_type = if *total_order { "TOTALORDER" } else { "" }.into();
            p.comparison_order = if *total_order { "TOTAL" } else { "" }.into();
        }
        Op::ReducePrecision { exponent_bits, mantissa_bits } => {
            (p.exponent_bits, p.mantissa_bits) = (*exponent_bits, *mantissa_bits);
        }
        Op::Map { .. } => p.dimensions = (0..dims.len() as u64).collect(),
        Op::Broadcast { dimensions }
        | Op::Reverse { dimensions }
        | Op::Reduce { dimensions, .. }
        | Op::Transpose { permutation: dimensions } => p.dimensions = numbers(dimensions),
        Op::Iota { dimension }
        | Op::Concatenate { dimension }
        | Op::GetDimensionSize { dimension }
        | Op::SetDimensionSize { dimension } => p.dimensions = numbers(&[*dimension]),
        Op::Slice(ranges) => {
            p.slice_dimensions = Vec::from_iter(ranges.iter().map(|range| SliceRange {
                start: range.start as u64,
                limit: range.limit as u64,
                stride: range.stride as u64,
            }));
        }
        Op::Pad(padding) => {
            let axis = |&PadDimension { low, high, interior }| PaddingAxis {
                low,
                high,
                interior: interior as u64,
            };
            p.padding_config = Some(Padding { dimensions: padding.iter().map(axis).collect() });
        }
        Op::DynamicSlice => p.dynamic_slice_sizes = numbers(dims),
        Op::Gather(gather) => {
            p.gather_dimensions = Some(WindowNumbers {
                window_dims: numbers(&gather.offset_dims),
                dropped_dims: numbers(&gather.collapsed_slice_dims),
                indexed_dims: numbers(&gather.start_index_map),
                index_vector_dim: gather.index_vector_dim as u64,
                operand_batching_dims: numbers(&gather.operand_batching_dims),
                indices_batching_dims: numbers(&gather.start_indices_batching_dims),
            });
            p.gather_slice_sizes = numbers(&gather.slice_sizes);
            p.indices_are_sorted = gather.indices_are_sorted;
        }
        Op::Scatter { dimensions: scatter, .. } => {
            p.scatter_dimensions = Some(WindowNumbers {
                window_dims: numbers(&scatter.update_window_dims),
                dropped_dims: numbers(&scatter.inserted_window_dims),
                indexed_dims: numbers(&scatter.scatter_dims_to_operand_dims),
                index_vector_dim: scatter.index_vector_dim as u64,
                operand_batching_dims: numbers(&scatter.input_batching_dims),
                indices_batching_dims: numbers(&scatter.scatter_indices_batching_dims),
            });
            (p.indices_are_sorted, p.unique_indices) =
                (scatter.indices_are_sorted, scatter.unique_indices);
        }
        Op::ReduceWindow { window, .. } | Op::SelectAndScatter { window, .. } => {
            set_window(p, window)
        }
        Op::Sort { dimension, is_stable, .. } => {
            (p.dimensions, p.is_stable) = (numbers(&[*dimension]), *is_stable);
        }
        Op::TopK { k, largest } => (p.k, p.largest) = (*k as u64, *largest),
        Op::Dot(dot) => p.dot_dimensions = Some(dot_numbers(dot)),
        Op::RaggedDot(ragged) => {
            p.ragged_dot_dimensions = Some(RaggedDotNumbers {
                dot: Some(dot_numbers(&ragged.dimensions)),
                lhs_ragged: numbers(&[ragged.lhs_ragged]),
                rhs_group: numbers(ragged.rhs_group.as_slice()),
            });
        }
        Op::Scan { scan, .. } => {
            p.dimensions = numbers(&[scan.dimension]);
            (p.num_carries, p.is_reverse) = (scan.carry_count as u64, scan.is_reverse);
            p.is_associative = if scan.is_associative { IS_TRUE } else { 0 };
        }
        Op::Convolution(convolution) => set_convolution(p, convolution),
        Op::Fft { fft_type, lengths } => {
            (p.fft_type, p.fft_length) = (*fft_type as u32, numbers(lengths))
        }
        Op::Cholesky { lower } => p.cholesky_options = Some(CholeskyOptions { lower: *lower }),
        &Op::TriangularSolve(TriangularSolve { left_side, lower, unit_diagonal, transpose_a }) => {
            let transpose_a = transpose_a as u32 + 1;
            p.triangular_solve_options =
                Some(TriangularSolveOptions { left_side, lower, unit_diagonal, transpose_a });
        }
        Op::BatchNormInference(norm) | Op::BatchNormTraining(norm) | Op::BatchNormGrad(norm) => {
            (p.epsilon, p.feature_index) =
                (f32::from_bits(norm.epsilon_bits), norm.feature_index as u64);
        }
        Op::Rng(distribution) => p.distribution = *distribution as u32 + 1,
        Op::RngBitGenerator(algorithm) => p.rng_algorithm = *algorithm as u32,
        Op::RngGetAndUpdateState { delta } => p.delta = *delta,
        Op::GetTupleElement(index) => p.tuple_index = *index as u64,
        // XLA lists the body first.
        Op::While { .. } => p.called_computation_ids.reverse(),
        Op::Fusion { kind, .. } => p.fusion_kind = kind.name().into(),
        Op::CustomCall(call) => set_custom_call(p, call),
        Op::Intrinsic(intrinsic) => p.custom_call_target = intrinsic.name().into(),
        Op::Outfeed => {
            p.outfeed_shape = Some(encode_shape(&computation[instruction.operands[0]].shape))
        }
        Op::Collective(collective) => set_collective(p, collective),
        _ => {}
    }
}

fn dot_numbers(dot: &DotDimensions) -> DotNumbers {
    DotNumbers {
        lhs_contracting: numbers(&dot.lhs_contracting),
        rhs_contracting: numbers(&dot.rhs_contracting),
        lhs_batch: numbers(&dot.lhs_batch),
        rhs_batch: numbers(&dot.rhs_batch),
    }
}

fn set_window(p: &mut InstructionProto, window: &[WindowDimension]) {
    let axes = window.iter().map(|axis| WindowAxis {
        size: axis.size as u64,
        stride: axis.stride as u64,
        padding_low: axis.padding_low,
        padding_high: axis.padding_high,
        window_dilation: axis.window_dilation as u64,
        base_dilation: axis.base_dilation as u64,
        reversed: axis.reversed,
    });
    p.window = Some(Window { dimensions: axes.collect() });
}

fn set_convolution(p: &mut InstructionProto, convolution: &Convolution) {
    let d = &convolution.dimensions;
    set_window(p, &convolution.window);
    p.feature_group_count = convolution.feature_group_count as u64;
    p.batch_group_count = convolution.batch_group_count as u64;
    p.convolution_dimensions = Some(ConvolutionNumbers {
        kernel_input_feature: d.kernel_input_feature as u64,
        kernel_output_feature: d.kernel_output_feature as u64,
        kernel_spatial: numbers(&d.kernel_spatial),
        input_batch: d.input_batch as u64,
        input_feature: d.input_feature as u64,
        output_batch: d.output_batch as u64,
        output_feature: d.output_feature as u64,
        input_spatial: numbers(&d.input_spatial),
        output_spatial: numbers(&d.output_spatial),
    });
}

fn set_custom_call(p: &mut InstructionProto, call: &CustomCall) {
    p.custom_call_target = call.target.clone();
    p.backend_config = call.backend_config.clone().into();
    p.custom_call_api_version = call.api_version;
    p.custom_call_has_side_effect = call.has_side_effect;
    p.constrain_layout = call.operand_layouts.is_some();
    p.operand_shapes_with_layout =
        call.operand_layouts.iter().flatten().map(encode_shape).collect();
    for (output, number, index) in &call.output_to_operand_aliasing {
        let (output_index, input_index) = (numbers(output), numbers(index));
        p.output_operand_aliasing.push(AliasEntry {
            output_index,
            number: *number as u64,
            input_index,
            kind: 0,
        });
    }
}

fn set_collective(p: &mut InstructionProto, collective: &Collective) {
    let groups = collective.replica_groups.iter().map(|group| ReplicaGroup { ids: numbers(group) });
    p.replica_groups = groups.collect();
    // Zero means that there is no channel, and only a channel's presence affects the groups.
    p.channel_id = collective.channel_id.map_or(0, |channel| channel.max(1));
    p.has_dynamic_root = collective.kind.has_dynamic_root();
    p.use_global_device_ids = collective.use_global_device_ids;
    match &collective.kind {
        CollectiveKind::AllGather { dimension }
        | CollectiveKind::ReduceScatter { dimension, .. }
        | CollectiveKind::AllToAll { split_dimension: Some(dimension) } => {
            p.dimensions = numbers(&[*dimension])
        }
        CollectiveKind::Permute { source_target_pairs: pairs } => {
            let pair =
                |&(source, target)| SourceTarget { source: source as u64, target: target as u64 };
            p.source_target_pairs = pairs.iter().map(pair).collect();
        }
        _ => {}
    }
}
