func.func @main(%x: tensor<4x2xf32>, %sizes: tensor<2xi32>) -> (tensor<4x2xf32>, tensor<2xf32>, tensor<4x1xf32>, tensor<2x2x2xf32>) {
  %zeros = stablehlo.constant dense<0.0> : tensor<2xf32>
  %scan:2 = chlo.scan(%x) inits (%zeros) dimension=0 attributes {is_reverse = true} {
  ^bb0(%row: tensor<2xf32>, %carry: tensor<2xf32>):
    %next = stablehlo.subtract %row, %carry : tensor<2xf32>
    stablehlo.return %carry, %next : tensor<2xf32>, tensor<2xf32>
  } : (tensor<4x2xf32>, tensor<2xf32>) -> (tensor<4x2xf32>, tensor<2xf32>)
  %weights = stablehlo.constant dense<[[[1.0], [10.0]], [[100.0], [1000.0]]]> : tensor<2x2x1xf32>
  %rows = "chlo.ragged_dot"(%x, %weights, %sizes) <{
    precision_config = [#chlo<precision DEFAULT>, #chlo<precision DEFAULT>],
    ragged_dot_dimension_numbers = #chlo.ragged_dot<lhs_contracting_dimensions = [1], rhs_contracting_dimensions = [1], lhs_ragged_dimensions = [0], rhs_group_dimensions = [0]>
  }> : (tensor<4x2xf32>, tensor<2x2x1xf32>, tensor<2xi32>) -> tensor<4x1xf32>
  %terms = "chlo.ragged_dot"(%x, %x, %sizes) <{
    precision_config = [#chlo<precision DEFAULT>, #chlo<precision DEFAULT>],
    ragged_dot_dimension_numbers = #chlo.ragged_dot<lhs_contracting_dimensions = [0], rhs_contracting_dimensions = [0], lhs_ragged_dimensions = [0]>
  }> : (tensor<4x2xf32>, tensor<4x2xf32>, tensor<2xi32>) -> tensor<2x2x2xf32>
  return %scan#0, %scan#1, %rows, %terms : tensor<4x2xf32>, tensor<2xf32>, tensor<4x1xf32>, tensor<2x2x2xf32>
}
