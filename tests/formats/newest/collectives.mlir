module attributes {mhlo.num_replicas = 4 : i32} {
  func.func @main(%x: tensor<1xi32>) -> (tensor<1xi32>, tensor<1xi32>, tensor<1xi32>, tensor<1xi32>) {
    %roots = stablehlo.constant dense<[1, 0]> : tensor<2xi32>
    %broadcast:2 = "stablehlo.collective_broadcast"(%x, %x, %roots) <{has_dynamic_root, replica_groups = dense<[[3, 0], [1, 2]]> : tensor<2x2xi64>}> : (tensor<1xi32>, tensor<1xi32>, tensor<2xi32>) -> (tensor<1xi32>, tensor<1xi32>)
    %root = stablehlo.constant dense<2> : tensor<1xi32>
    %sum = "stablehlo.collective_reduce"(%x, %root) <{has_dynamic_root, replica_groups = dense<[[3, 0, 1, 2]]> : tensor<1x4xi64>}> ({
    ^bb0(%a: tensor<i32>, %b: tensor<i32>):
      %c = stablehlo.add %a, %b : tensor<i32>
      stablehlo.return %c : tensor<i32>
    }) : (tensor<1xi32>, tensor<1xi32>) -> tensor<1xi32>
    %future = "stablehlo.async_start"(%x) ({
    ^bb0(%sent: tensor<1xi32>):
      %received = "stablehlo.collective_permute"(%sent) <{source_target_pairs = dense<[[0, 1], [3, 2]]> : tensor<2x2xi64>}> : (tensor<1xi32>) -> tensor<1xi32>
      stablehlo.return %received : tensor<1xi32>
    }) : (tensor<1xi32>) -> !stablehlo.future<tensor<1xi32>>
    %permuted = "stablehlo.async_done"(%future) : (!stablehlo.future<tensor<1xi32>>) -> tensor<1xi32>
    return %broadcast#0, %broadcast#1, %sum, %permuted : tensor<1xi32>, tensor<1xi32>, tensor<1xi32>, tensor<1xi32>
  }
}
