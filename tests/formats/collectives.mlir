// Each collective, on two replicas of two partitions.
module @collectives attributes {mhlo.num_replicas = 2 : i32, mhlo.num_partitions = 2 : i32} {
  func.func @main(%x: tensor<2x2xi32>) -> (tensor<2x2xi32>, tensor<2x2xi64>, tensor<2x4xi32>, tensor<1x2xi32>, tensor<4x1xi32>, tensor<2x2xi32>, tensor<2x2xi32>, tensor<ui32>, tensor<ui32>) {
    %uneven = "stablehlo.all_reduce"(%x) ({
    ^bb0(%a: tensor<i32>, %b: tensor<i32>):
      %c = stablehlo.add %a, %b : tensor<i32>
      stablehlo.return %c : tensor<i32>
    }) {replica_groups = dense<[[0, 1, 3], [2, -1, -1]]> : tensor<2x3xi64>, use_global_device_ids,
        channel_handle = #stablehlo.channel_handle<handle = 1, type = 0>} : (tensor<2x2xi32>) -> tensor<2x2xi32>
    %widened = "stablehlo.all_reduce"(%x) ({
    ^bb0(%a: tensor<i64>, %b: tensor<i64>):
      %c = stablehlo.add %a, %b : tensor<i64>
      stablehlo.return %c : tensor<i64>
    }) {replica_groups = dense<[[0, 1]]> : tensor<1x2xi64>} : (tensor<2x2xi32>) -> tensor<2x2xi64>
    %gathered = "stablehlo.all_gather"(%x) {all_gather_dim = 1 : i64,
        replica_groups = dense<[[1, 0]]> : tensor<1x2xi64>} : (tensor<2x2xi32>) -> tensor<2x4xi32>
    %scattered = "stablehlo.reduce_scatter"(%x) ({
    ^bb0(%a: tensor<i32>, %b: tensor<i32>):
      %c = stablehlo.add %a, %b : tensor<i32>
      stablehlo.return %c : tensor<i32>
    }) {scatter_dimension = 0 : i64, replica_groups = dense<[[0, 3], [1, 2]]> : tensor<2x2xi64>,
        use_global_device_ids, channel_handle = #stablehlo.channel_handle<handle = 1, type = 0>}
        : (tensor<2x2xi32>) -> tensor<1x2xi32>
    %exchanged = "stablehlo.all_to_all"(%x) {split_dimension = 1 : i64, concat_dimension = 0 : i64,
        split_count = 2 : i64, replica_groups = dense<[[0, 1]]> : tensor<1x2xi64>,
        channel_handle = #stablehlo.channel_handle<handle = 1, type = 0>} : (tensor<2x2xi32>) -> tensor<4x1xi32>
    %permuted = "stablehlo.collective_permute"(%x)
        {source_target_pairs = dense<[[0, 1]]> : tensor<1x2xi64>} : (tensor<2x2xi32>) -> tensor<2x2xi32>
    %spread = "stablehlo.collective_broadcast"(%x) {replica_groups = dense<[[1, 0]]> : tensor<1x2xi64>,
        channel_handle = #stablehlo.channel_handle<handle = 1, type = 0>} : (tensor<2x2xi32>) -> tensor<2x2xi32>
    %replica = stablehlo.replica_id : tensor<ui32>
    %partition = stablehlo.partition_id : tensor<ui32>
    return %uneven, %widened, %gathered, %scattered, %exchanged, %permuted, %spread, %replica, %partition
        : tensor<2x2xi32>, tensor<2x2xi64>, tensor<2x4xi32>, tensor<1x2xi32>, tensor<4x1xi32>, tensor<2x2xi32>, tensor<2x2xi32>, tensor<ui32>, tensor<ui32>
  }
}
