//! The fields of XLA's messages that hlojit uses, under XLA's numbers.
//!
//! A count is unsigned here, so a negative one reads as huge and is refused later. Large messages
//! that repeat stay as bytes until their turn, or a small file could decode into gigabytes.

use prost::bytes::Bytes;

/// `TRI_STATE_TRUE`.
pub(super) const IS_TRUE: u32 = 1;

macro_rules! messages {
    ($($(#[$doc:meta])* $name:ident { $($field:ident: $type:ty = [$($encoding:tt)+],)+ })+) => {$(
        $(#[$doc])*
        #[derive(prost::Message)]
        #[prost(skip_debug)]
        pub(super) struct $name {
            $(#[prost($($encoding)+)] pub(super) $field: $type,)+
        }
    )+};
}

messages! {
    ShapeProto {
        element_type: u32 = [uint32, tag = 2],
        dimensions: Vec<u64> = [uint64, repeated, tag = 3],
        tuple_shapes: Vec<ShapeProto> = [message, repeated, tag = 4],
        layout: Option<LayoutProto> = [message, optional, tag = 5],
        is_dynamic_dimension: Vec<bool> = [bool, repeated, tag = 6],
    }
    LayoutProto {
        minor_to_major: Vec<u64> = [uint64, repeated, tag = 1],
    }
    ProgramShapeProto {
        parameters: Vec<ShapeProto> = [message, repeated, tag = 1],
        result: Option<ShapeProto> = [message, optional, tag = 2],
        parameter_names: Vec<String> = [string, repeated, tag = 3],
    }
    ModuleProto {
        name: String = [string, tag = 1],
        entry_computation_name: String = [string, tag = 2],
        computations: Vec<Bytes> = [bytes = "bytes", repeated, tag = 3],
        host_program_shape: Option<ProgramShapeProto> = [message, optional, tag = 4],
        entry_computation_id: u64 = [uint64, tag = 6],
        input_output_alias: Option<Aliases> = [message, optional, tag = 8],
        stack_frame_index: Option<StackFrameIndex> = [message, optional, tag = 17],
        buffer_donor: Option<Donors> = [message, optional, tag = 18],
        payloads: Vec<Bytes> = [bytes = "bytes", repeated, tag = 22],
    }
    Aliases {
        entries: Vec<AliasEntry> = [message, repeated, tag = 1],
    }
    /// Both `AliasEntryProto` and `OutputOperandAliasing`.
    AliasEntry {
        output_index: Vec<u64> = [uint64, repeated, tag = 1],
        number: u64 = [uint64, tag = 2],
        input_index: Vec<u64> = [uint64, repeated, tag = 3],
        kind: u32 = [uint32, tag = 4],
    }
    Donors {
        entries: Vec<DonorEntry> = [message, repeated, tag = 1],
    }
    DonorEntry {
        number: u64 = [uint64, tag = 1],
        index: Vec<u64> = [uint64, repeated, tag = 2],
    }
    StackFrameIndex {
        file_names: Vec<Bytes> = [bytes = "bytes", repeated, tag = 1],
        file_locations: Vec<FileLocation> = [message, repeated, tag = 3],
        stack_frames: Vec<StackFrame> = [message, repeated, tag = 4],
    }
    FileLocation {
        file_name_id: u32 = [uint32, tag = 1],
        line: u32 = [uint32, tag = 3],
    }
    StackFrame {
        file_location_id: u32 = [uint32, tag = 1],
    }
    ComputationProto {
        name: String = [string, tag = 1],
        instructions: Vec<Bytes> = [bytes = "bytes", repeated, tag = 2],
        program_shape: Option<ProgramShapeProto> = [message, optional, tag = 4],
        id: u64 = [uint64, tag = 5],
        root_id: u64 = [uint64, tag = 6],
    }
    InstructionProto {
        name: String = [string, tag = 1],
        opcode: String = [string, tag = 2],
        shape: Option<ShapeProto> = [message, optional, tag = 3],
        metadata: Option<OpMetadata> = [message, optional, tag = 7],
        literal: Option<Bytes> = [bytes = "bytes", optional, tag = 8],
        parameter_number: u64 = [uint64, tag = 9],
        fusion_kind: String = [string, tag = 11],
        tuple_index: u64 = [uint64, tag = 13],
        dimensions: Vec<u64> = [uint64, repeated, tag = 14],
        window: Option<Window> = [message, optional, tag = 15],
        convolution_dimensions: Option<ConvolutionNumbers> = [message, optional, tag = 16],
        slice_dimensions: Vec<SliceRange> = [message, repeated, tag = 17],
        exponent_bits: u32 = [uint32, tag = 18],
        mantissa_bits: u32 = [uint32, tag = 19],
        dynamic_slice_sizes: Vec<u64> = [uint64, repeated, tag = 20],
        padding_config: Option<Padding> = [message, optional, tag = 21],
        distribution: u32 = [uint32, tag = 23],
        epsilon: f32 = [float, tag = 24],
        feature_index: u64 = [uint64, tag = 25],
        channel_id: i64 = [int64, tag = 26],
        custom_call_target: String = [string, tag = 28],
        outfeed_shape: Option<ShapeProto> = [message, optional, tag = 29],
        dot_dimensions: Option<DotNumbers> = [message, optional, tag = 30],
        fft_type: u32 = [uint32, tag = 31],
        fft_length: Vec<u64> = [uint64, repeated, tag = 32],
        gather_dimensions: Option<WindowNumbers> = [message, optional, tag = 33],
        gather_slice_sizes: Vec<u64> = [uint64, repeated, tag = 34],
        id: u64 = [uint64, tag = 35],
        operand_ids: Vec<u64> = [uint64, repeated, tag = 36],
        called_computation_ids: Vec<u64> = [uint64, repeated, tag = 38],
        backend_config: Bytes = [bytes = "bytes", tag = 43],
        scatter_dimensions: Option<WindowNumbers> = [message, optional, tag = 48],
        replica_groups: Vec<ReplicaGroup> = [message, repeated, tag = 49],
        feature_group_count: u64 = [uint64, tag = 50],
        source_target_pairs: Vec<SourceTarget> = [message, repeated, tag = 52],
        constrain_layout: bool = [bool, tag = 56],
        operand_shapes_with_layout: Vec<ShapeProto> = [message, repeated, tag = 57],
        batch_group_count: u64 = [uint64, tag = 58],
        triangular_solve_options: Option<TriangularSolveOptions> = [message, optional, tag = 59],
        is_stable: bool = [bool, tag = 60],
        cholesky_options: Option<CholeskyOptions> = [message, optional, tag = 62],
        comparison_direction: String = [string, tag = 63],
        custom_call_has_side_effect: bool = [bool, tag = 65],
        delta: i64 = [int64, tag = 66],
        indices_are_sorted: bool = [bool, tag = 67],
        unique_indices: bool = [bool, tag = 69],
        rng_algorithm: u32 = [uint32, tag = 70],
        use_global_device_ids: bool = [bool, tag = 71],
        comparison_type: String = [string, tag = 72],
        output_operand_aliasing: Vec<AliasEntry> = [message, repeated, tag = 74],
        custom_call_api_version: u32 = [uint32, tag = 77],
        k: u64 = [uint64, tag = 81],
        largest: bool = [bool, tag = 85],
        listed_groups: Option<ListedGroups> = [message, optional, tag = 87],
        ragged_dot_dimensions: Option<RaggedDotNumbers> = [message, optional, tag = 90],
        iota_groups: Option<IotaGroups> = [message, optional, tag = 92],
        mesh_groups: Option<MeshGroups> = [message, optional, tag = 93],
        is_reverse: bool = [bool, tag = 94],
        num_carries: u64 = [uint64, tag = 95],
        is_associative: u32 = [uint32, tag = 96],
        sparsity_config: Option<SparsityConfig> = [message, optional, tag = 98],
        backend_config_payload: Option<Payload> = [message, optional, tag = 99],
        has_dynamic_root: bool = [bool, tag = 100],
        block_scaling_config: Option<ScalingConfig> = [message, optional, tag = 101],
        comparison_order: String = [string, tag = 102],
        shuffle_mode: Option<ShuffleMode> = [message, optional, tag = 103],
    }
    OpMetadata {
        op_type: Bytes = [bytes = "bytes", tag = 1],
        op_name: Bytes = [bytes = "bytes", tag = 2],
        source_file: Bytes = [bytes = "bytes", tag = 3],
        source_line: u32 = [uint32, tag = 4],
        stack_frame_id: u32 = [uint32, tag = 15],
    }
    Payload {
        value: Bytes = [bytes = "bytes", tag = 1],
        id: Option<u64> = [uint64, optional, tag = 2],
    }
    Window {
        dimensions: Vec<WindowAxis> = [message, repeated, tag = 1],
    }
    WindowAxis {
        size: u64 = [uint64, tag = 1],
        stride: u64 = [uint64, tag = 2],
        padding_low: i64 = [int64, tag = 3],
        padding_high: i64 = [int64, tag = 4],
        window_dilation: u64 = [uint64, tag = 5],
        base_dilation: u64 = [uint64, tag = 6],
        reversed: bool = [bool, tag = 7],
    }
    ConvolutionNumbers {
        kernel_input_feature: u64 = [uint64, tag = 3],
        kernel_output_feature: u64 = [uint64, tag = 4],
        kernel_spatial: Vec<u64> = [uint64, repeated, tag = 6],
        input_batch: u64 = [uint64, tag = 7],
        input_feature: u64 = [uint64, tag = 8],
        output_batch: u64 = [uint64, tag = 9],
        output_feature: u64 = [uint64, tag = 10],
        input_spatial: Vec<u64> = [uint64, repeated, tag = 11],
        output_spatial: Vec<u64> = [uint64, repeated, tag = 12],
    }
    SliceRange {
        start: u64 = [uint64, tag = 1],
        limit: u64 = [uint64, tag = 2],
        stride: u64 = [uint64, tag = 3],
    }
    Padding {
        dimensions: Vec<PaddingAxis> = [message, repeated, tag = 1],
    }
    PaddingAxis {
        low: i64 = [int64, tag = 1],
        high: i64 = [int64, tag = 2],
        interior: u64 = [uint64, tag = 3],
    }
    DotNumbers {
        lhs_contracting: Vec<u64> = [uint64, repeated, tag = 1],
        rhs_contracting: Vec<u64> = [uint64, repeated, tag = 2],
        lhs_batch: Vec<u64> = [uint64, repeated, tag = 3],
        rhs_batch: Vec<u64> = [uint64, repeated, tag = 4],
    }
    RaggedDotNumbers {
        dot: Option<DotNumbers> = [message, optional, tag = 1],
        lhs_ragged: Vec<u64> = [uint64, repeated, tag = 2],
        rhs_group: Vec<u64> = [uint64, repeated, tag = 3],
    }
    ScalingConfig {
        lhs: Option<FactorScaling> = [message, optional, tag = 1],
        rhs: Option<FactorScaling> = [message, optional, tag = 2],
    }
    FactorScaling {
        scale: u64 = [uint64, tag = 1],
        zero_point: Option<u64> = [uint64, optional, tag = 2],
        strides: Vec<u64> = [uint64, repeated, tag = 3],
        steps: Vec<u64> = [uint64, repeated, tag = 4],
        block_sizes: Vec<u64> = [uint64, repeated, tag = 5],
        scale_subdimensions: Vec<Bytes> = [bytes = "bytes", repeated, tag = 6],
    }
    SparsityConfig {
        lhs: Option<FactorSparsity> = [message, optional, tag = 1],
        rhs: Option<FactorSparsity> = [message, optional, tag = 2],
    }
    FactorSparsity {
        kept: u64 = [uint64, tag = 1],
        group_size: u64 = [uint64, tag = 2],
        dimension: u64 = [uint64, tag = 3],
        stride: u64 = [uint64, tag = 4],
        places: u64 = [uint64, tag = 5],
    }
    ShuffleMode {
        rotate: Option<Rotation> = [message, optional, tag = 1],
    }
    Rotation {
        shifts: Vec<i64> = [int64, repeated, tag = 1],
    }
    /// The dimension numbers of both gather and scatter.
    WindowNumbers {
        window_dims: Vec<u64> = [uint64, repeated, tag = 1],
        dropped_dims: Vec<u64> = [uint64, repeated, tag = 2],
        indexed_dims: Vec<u64> = [uint64, repeated, tag = 3],
        index_vector_dim: u64 = [uint64, tag = 4],
        operand_batching_dims: Vec<u64> = [uint64, repeated, tag = 5],
        indices_batching_dims: Vec<u64> = [uint64, repeated, tag = 6],
    }
    TriangularSolveOptions {
        left_side: bool = [bool, tag = 1],
        lower: bool = [bool, tag = 2],
        unit_diagonal: bool = [bool, tag = 3],
        transpose_a: u32 = [uint32, tag = 4],
    }
    CholeskyOptions {
        lower: bool = [bool, tag = 1],
    }
    SourceTarget {
        source: u64 = [uint64, tag = 1],
        target: u64 = [uint64, tag = 2],
    }
    ReplicaGroup {
        ids: Vec<u64> = [uint64, repeated, tag = 1],
    }
    ListedGroups {
        groups: Vec<ReplicaGroup> = [message, repeated, tag = 1],
    }
    IotaGroups {
        group_count: u64 = [uint64, tag = 1],
        group_size: u64 = [uint64, tag = 2],
        dims: Vec<u64> = [uint64, repeated, tag = 3],
        permutation: Vec<u64> = [uint64, repeated, tag = 4],
    }
    MeshGroups {
        mesh: Option<Mesh> = [message, optional, tag = 1],
        axes: Vec<AxisRef> = [message, repeated, tag = 2],
    }
    Mesh {
        axes: Vec<MeshAxis> = [message, repeated, tag = 1],
        device_ids: Vec<u64> = [uint64, repeated, tag = 2],
        iota: Option<IotaTransform> = [message, optional, tag = 3],
    }
    MeshAxis {
        size: u64 = [uint64, tag = 2],
    }
    IotaTransform {
        dims: Vec<u64> = [uint64, repeated, tag = 1],
        permutation: Vec<u64> = [uint64, repeated, tag = 2],
    }
    AxisRef {
        axis: u64 = [uint64, tag = 1],
        factor: Option<SubAxis> = [message, optional, tag = 2],
    }
    SubAxis {
        pre_size: u64 = [uint64, tag = 1],
        size: u64 = [uint64, tag = 2],
    }
    /// `HloProto`, and any other message whose first field holds a module.
    Envelope {
        contents: Bytes = [bytes = "bytes", tag = 1],
    }
    UnoptimizedSnapshotProto {
        partitions: Vec<InputsProto> = [message, repeated, tag = 2],
    }
    InputsProto {
        arguments: Vec<Bytes> = [bytes = "bytes", repeated, tag = 1],
    }
    SnapshotProto {
        hlo: Bytes = [bytes = "bytes", tag = 1],
        arguments: Vec<Bytes> = [bytes = "bytes", repeated, tag = 2],
        result: Option<Bytes> = [bytes = "bytes", optional, tag = 3],
        execution_platform: String = [string, tag = 4],
        // hlojit's own, far from XLA's numbers: the key of `rng`, and the halves of what it skips.
        rng_key: u64 = [uint64, tag = 1000],
        rng_low: u64 = [uint64, tag = 1001],
        rng_high: u64 = [uint64, tag = 1002],
    }
}
