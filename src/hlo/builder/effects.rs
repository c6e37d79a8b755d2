//! Builds tokens, feeds, random numbers, custom calls and collectives.

use super::{Builder, Function, Value};
use crate::hlo::{Collective, CollectiveKind, CustomCall, Op, RngAlgorithm, RngDistribution};
use crate::shape::{ArrayShape, Shape};

/// The devices that take part in a collective together.
#[derive(Clone, Debug, Default)]
pub struct DeviceGroups {
    groups: Vec<Vec<usize>>,
    crosses_partitions: bool,
}

impl DeviceGroups {
    /// Groups of replicas, within each partition.
    pub fn replicas(groups: &[&[usize]]) -> Self {
        Self {
            groups: groups.iter().map(|group| group.to_vec()).collect(),
            crosses_partitions: false,
        }
    }

    /// Groups under a channel. The numbers are global device ids for the reductions and for
    /// `all_gather`, and are partitions for the other collectives.
    pub fn across_partitions(groups: &[&[usize]]) -> Self {
        Self { crosses_partitions: true, ..Self::replicas(groups) }
    }

    fn op(&self, kind: CollectiveKind) -> Op {
        use CollectiveKind::{AllGather, AllReduce, ReduceScatter};
        let takes_global_ids =
            matches!(kind, AllReduce { .. } | AllGather { .. } | ReduceScatter { .. });
        Op::Collective(Box::new(Collective {
            kind,
            replica_groups: self.groups.clone(),
            channel_id: self.crosses_partitions.then_some(1),
            use_global_device_ids: self.crosses_partitions && takes_global_ids,
        }))
    }
}

impl Builder {
    /// A token that follows all of `tokens`, of which there may be none.
    pub fn after_all(&self, tokens: &[Value<'_>]) -> Value<'_> {
        self.add(Op::AfterAll, tokens, None)
    }

    /// A tuple of the next value of the infeed, and a token.
    pub fn infeed(&self, token: Value<'_>, shape: Shape) -> Value<'_> {
        self.add(Op::Infeed, &[token], Some(&Shape::tuple([shape, Shape::Token])))
    }

    /// Random numbers. `parameters` are scalars: the bounds, or the mean and the deviation.
    pub fn rng(
        &self,
        distribution: RngDistribution,
        parameters: [Value<'_>; 2],
        dims: &[usize],
    ) -> Value<'_> {
        let shape = Shape::array(parameters[0].array().element_type(), dims);
        self.add(Op::Rng(distribution), &parameters, Some(&shape))
    }

    /// Calls a registered target. `attributes` is an MLIR dictionary such as `{n = 3 : i64}`, or empty.
    pub fn custom_call(
        &self,
        target: &str,
        operands: &[Value<'_>],
        result: Shape,
        attributes: &str,
        has_side_effect: bool,
    ) -> Value<'_> {
        let call = CustomCall {
            target: target.into(),
            backend_config: attributes.into(),
            api_version: CustomCall::TYPED_FFI,
            has_side_effect,
            ..CustomCall::default()
        };
        self.add(Op::CustomCall(Box::new(call)), operands, Some(&result))
    }

    /// The number of the running replica, as a `u32`.
    pub fn replica_id(&self) -> Value<'_> {
        self.add(Op::ReplicaId, &[], None)
    }

    /// The number of the running partition, as a `u32`.
    pub fn partition_id(&self) -> Value<'_> {
        self.add(Op::PartitionId, &[], None)
    }
}

impl<'b> Value<'b> {
    /// Sends this value to the outfeed, and gives a token.
    pub fn outfeed(self, token: Self) -> Self {
        self.apply(Op::Outfeed, &[token], None)
    }

    /// The same value, available only after `token`.
    pub fn after(self, token: Self) -> Self {
        self.apply(Op::AddDependency, &[token], None)
    }

    /// A tuple of the state that follows this `u64[2]` or `u64[3]`, and an array of random bits.
    pub fn rng_bits(self, algorithm: RngAlgorithm, shape: ArrayShape) -> Self {
        let result = Shape::tuple([self.array().into(), shape.into()]);
        self.apply(Op::RngBitGenerator(algorithm), &[], Some(result))
    }

    /// Combines the group's arrays. The default groups are all the replicas.
    pub fn all_reduce(self, groups: &DeviceGroups, reducer: Function<'b>) -> Self {
        let reducer = self.builder.callee(reducer);
        self.apply(groups.op(CollectiveKind::AllReduce { reducer }), &[], None)
    }

    /// Joins the group's arrays along a dimension. The groups must be listed.
    pub fn all_gather(self, groups: &DeviceGroups, dimension: usize) -> Self {
        self.apply(groups.op(CollectiveKind::AllGather { dimension }), &[], None)
    }

    /// Combines the group's arrays, and gives each device its slice. The groups must be listed.
    pub fn reduce_scatter(
        self,
        groups: &DeviceGroups,
        dimension: usize,
        reducer: Function<'b>,
    ) -> Self {
        let reducer = self.builder.callee(reducer);
        self.apply(groups.op(CollectiveKind::ReduceScatter { dimension, reducer }), &[], None)
    }

    /// Sends each device of the group its slice along a dimension, and joins those received.
    pub fn all_to_all(self, groups: &DeviceGroups, dimension: usize) -> Self {
        self.apply(
            groups.op(CollectiveKind::AllToAll { split_dimension: Some(dimension) }),
            &[],
            None,
        )
    }

    /// Gives every device the array of its group's first.
    pub fn collective_broadcast(self, groups: &DeviceGroups) -> Self {
        self.apply(groups.op(CollectiveKind::Broadcast), &[], None)
    }

    /// Sends the array along `(source, target)` pairs of replicas, or of partitions.
    pub fn collective_permute(self, pairs: &[(usize, usize)], crosses_partitions: bool) -> Self {
        let groups = DeviceGroups { groups: Vec::new(), crosses_partitions };
        self.apply(
            groups.op(CollectiveKind::Permute { source_target_pairs: pairs.into() }),
            &[],
            None,
        )
    }
}
