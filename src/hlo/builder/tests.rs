//! Tests of shape inference through the builder.

use super::*;
use crate::hlo::*;
use crate::shape::ElementType::*;

#[test]
fn every_kind_of_operation_infers_its_shape() {
    let b = Builder::new("all");
    let array = |ty, dims: &[usize]| b.parameter("p", Shape::array(ty, dims));
    let (x, square, row, zero) =
        (array(F32, &[4, 6]), array(F32, &[4, 4]), array(F32, &[6]), b.scalar(F32, 0.0));
    let (index, rows, token) = (array(S32, &[]), array(S32, &[3]), b.after_all(&[]));
    let add = b.binary_function(BinaryOp::Add, F32);
    let scalars = [Shape::scalar(F32), Shape::scalar(F32)];
    let less = b.function("less", &scalars, |p| p[0].compare_totally(Direction::Lt, p[1]));
    let small =
        b.function("small", &scalars[..1], |p| p[0].compare(Direction::Lt, p[0].filled_with(9.0)));
    let next = b.function("next", &scalars[..1], |p| 1.0 + p[0]);
    let mapping = IndexMapping {
        window_dims: &[1],
        collapsed_dims: &[0],
        indexed_dims: &[0],
        index_vector_dim: 1,
        ..IndexMapping::default()
    };
    let (picked, pairs) = (x.gather(rows, mapping, &[1, 6]), DeviceGroups::replicas(&[&[0, 1]]));
    let window = [
        WindowDimension::of_size(2).with_stride(2),
        WindowDimension::of_size(3).with_padding(1, 0),
    ];
    let pooled = b.reduce_window(&[x], &[zero], &window, add);
    let dilated = [WindowDimension::of_size(2).with_dilation(1, 2)];
    let bounded = ArrayShape::new(F32, &[24]).with_dynamic_dimension(0).unwrap();
    let cases = [
        (
            x.compare(Direction::Eq, x).select(-x, x.clamp(zero, x)).reduce_precision(5, 2),
            "f32[4,6]",
        ),
        (x.convert(F64).bitcast_convert(U16), "u16[4,6,4]"),
        (
            row.broadcast(&[2, 6], &[1]).transpose(&[1, 0]).reverse(&[0]).reshape(&[3, 4]),
            "f32[3,4]",
        ),
        (x.slice(&[(1..4, 2), (0..6, 1)]).pad(zero, &[(1, 0, 2), (-1, 0, 0)]), "f32[5,5]"),
        (b.concatenate(&[x, b.iota(x.array(), 1)], 0), "f32[8,6]"),
        (row.dynamic_update_slice(row.dynamic_slice(&[index], &[2]), &[index]), "f32[6]"),
        (picked, "f32[3,6]"),
        (b.scatter(&[x], rows, &[picked], mapping, add), "f32[4,6]"),
        (x.with_dimension_size(0, index).reduce(zero, &[1], add), "f32[<=4]"),
        (x.dynamic_reshape(bounded, &[x.dimension_size(1)]), "f32[<=24]"),
        (pooled, "f32[2,5]"),
        (x.select_and_scatter(pooled, zero, &window, less, add), "f32[4,6]"),
        (b.sort(&[b.map(add, &[x, x])], 1, less).top_k(2, true), "(f32[4,2], s32[4,2])"),
        (
            square
                .cholesky(true)
                .triangular_solve(x, true, true, false, Transposition::None)
                .dot(row),
            "f32[4]",
        ),
        (x.dot_general(x, &[(1, 1)], &[(0, 0)], Some(F64)), "f64[4]"),
        (
            array(F32, &[1, 9, 2]).convolution(
                array(F32, &[2, 1, 6]),
                "b0f_0io->bf0",
                &dilated,
                2,
                1,
            ),
            "f32[1,6,7]",
        ),
        (x.fft(FftType::Rfft, &[6]), "c64[4,4]"),
        (
            x.batch_norm_inference([row; 4], 0.1, 1)
                .batch_norm_training([row; 2], 0.1, 1)
                .element(1),
            "f32[6]",
        ),
        (x.batch_norm_grad([row, row, row, x], 0.1, 1), "(f32[4,6], f32[6], f32[6])"),
        (index.conditional(&[(next, b.call(next, &[zero.while_loop(small, next)]))]), "f32[]"),
        (
            b.infeed(x.after(token).optimization_barrier().outfeed(token), Shape::scalar(U8)),
            "(u8[], token[])",
        ),
        (b.rng(RngDistribution::Normal, [zero, zero], &[5]), "f32[5]"),
        (
            array(U64, &[2]).rng_bits(RngAlgorithm::Philox, ArrayShape::new(U32, &[7])),
            "(u64[2], u32[7])",
        ),
        (
            b.custom_call("f", &[b.replica_id(), b.partition_id()], Shape::scalar(S8), "", true),
            "s8[]",
        ),
        (
            x.all_reduce(&DeviceGroups::default(), add)
                .all_gather(&pairs, 0)
                .reduce_scatter(&pairs, 1, add),
            "f32[8,3]",
        ),
        (
            x.all_to_all(&pairs, 0)
                .collective_broadcast(&pairs)
                .collective_permute(&[(0, 1)], true),
            "f32[4,6]",
        ),
    ];
    for (value, expected) in cases {
        assert_eq!(value.shape().unwrap().to_string(), expected);
    }
    let module = b.build(b.tuple(&cases.map(|case| case.0))).unwrap();
    let text = module.to_string();
    assert_eq!(HloModule::parse(&text).unwrap().to_string(), text);
    assert_eq!(HloModule::from_proto(&module.to_proto()).unwrap().to_string(), text);
}

#[test]
fn the_first_error_is_reported() {
    let b = Builder::new("wrong");
    let x = b.parameter("x", Shape::array(F32, &[2]));
    let error = b.build((x + x.convert(S32)).reshape(&[9]) * 2.0).unwrap_err();
    assert_eq!(error.message(), "add: f32[2] and s32[2] differ in their element type");
}

#[test]
fn values_stay_in_their_function_and_builder() {
    let (b, other) = (Builder::new("one"), Builder::new("other"));
    let x = b.scalar(F32, 1.0);
    assert!(other.build(x).unwrap_err().message().contains("outside the function"));
    let captures = b.function("captures", &[Shape::scalar(F32)], |p| p[0] + x);
    assert!(
        b.build(b.call(captures, &[x])).unwrap_err().message().contains("outside the function")
    );
}

#[test]
fn aliases_are_verified() {
    let b = Builder::new("alias");
    b.alias(&[], 0, &[]);
    let wider = b.parameter("x", Shape::array(F32, &[2])).convert(F64);
    assert_eq!(b.build(wider).unwrap_err().message(), "f64[2] cannot alias f32[2]");
}
