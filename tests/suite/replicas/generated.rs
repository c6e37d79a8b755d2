//! Random chains of collectives from the builder: the JIT, the text and the proto against the
//! interpreter.

use arbitrary::{Result, Unstructured};
use hlojit::{BinaryOp, Builder, DeviceGroups, ElementType, Shape, Value};

use super::*;

const DEVICES: usize = 6;
const STEPS: usize = 6;
/// The last is large enough for a reduction to be shared among the devices.
const DIMS: [[usize; 2]; 3] = [[6, 6], [12, 18], [66, 90]];

/// Ends by giving each device an array of the size that it began with.
fn step<'b>(
    u: &mut Unstructured,
    builder: &'b Builder,
    x: Value<'b>,
    dims: [usize; 2],
    crosses_partitions: bool,
) -> Result<Value<'b>> {
    let mut order = Vec::from_iter(0..DEVICES);
    for last in 1..DEVICES {
        order.swap(last, u.choose_index(last + 1)?);
    }
    let (size, axis) = (*u.choose(&[2, 3, 6, 1])?, u.choose_index(2)?);
    let lists = Vec::from_iter(order.chunks(size));
    let groups = match crosses_partitions {
        true => DeviceGroups::across_partitions(&lists),
        false => DeviceGroups::replicas(&lists),
    };
    let scalars = [(); 2].map(|()| Shape::scalar(ElementType::S32));
    let ordered = builder.function("ordered", &scalars, |pair| pair[0] * 3.0 + pair[1]);
    let reducer =
        *u.choose(&[ordered, builder.binary_function(BinaryOp::Add, ElementType::S32)])?;
    Ok(match u.choose_index(6)? {
        0 => x.all_reduce(&groups, reducer),
        1 => x.all_gather(&groups, axis).reduce_scatter(&groups, 1 - axis, reducer).reshape(&dims),
        2 => x.reduce_scatter(&groups, axis, reducer).all_gather(&groups, 1 - axis).reshape(&dims),
        3 => x.all_to_all(&groups, axis),
        4 => x.collective_broadcast(&groups),
        _ => x.collective_permute(&Vec::from_iter((0..size).zip(order)), crosses_partitions),
    })
}

#[test]
fn the_back_ends_and_the_forms_agree() {
    for seed in 0..12 {
        let noise = ArrayLiteral::random(ElementType::F64, &[64], seed).unwrap();
        let u = &mut Unstructured::new(noise.bytes());
        let (dims, crosses_partitions) = (DIMS[seed as usize % 3], seed % 2 == 1);
        let builder = Builder::new("chain");
        let mut x = builder.parameter("x", Shape::array(ElementType::S32, &dims));
        for _ in 0..STEPS {
            let id = (builder.replica_id() + builder.partition_id()).convert(ElementType::S32);
            let moved = step(u, &builder, x, dims, crosses_partitions).unwrap();
            x = x + moved + id.broadcast(&dims, &[]);
        }
        let built = builder.build(x).unwrap();

        let random = |device| ArrayLiteral::random(ElementType::S32, &dims, device).unwrap().into();
        let arguments = Vec::from_iter((0..DEVICES as u64).map(random));
        let results = |mut module: HloModule, backend| {
            let (replicas, partitions) =
                if crosses_partitions { (1, DEVICES) } else { (DEVICES, 1) };
            module.set_device_counts(replicas, partitions).unwrap();
            let runner = HloRunner::new(CompileOptions::new().with_backend(backend));
            let outputs = run(&runner, module, &arguments, &ReplicatedOptions::new()).unwrap();
            Vec::from_iter(outputs.into_iter().map(|output| output.result))
        };
        let text = built.to_string();
        let read = [HloModule::parse(&text), HloModule::from_proto(&built.to_proto())];
        let expected = results(built, BackendKind::Interpreter);
        for module in read {
            assert!(results(module.unwrap(), BackendKind::Jit) == expected, "{text}");
        }
    }
}
