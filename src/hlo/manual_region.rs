//! A computation that runs on every device of a mesh, inside a program that runs once.

use std::fmt::Write;

use super::{ComputationId, CustomCall, Op};

/// A custom call of one computation, the body. Each array of its operands and of its result is a stack
/// of shards, and the body takes and gives one shard of each.
///
/// Here four devices get half of the operand each, in pairs, and all give the same result:
///
/// ```text
/// y = (f32[1,3]) custom-call(f32[2,8] x), custom_call_target="hlojit.manual_region", called_computations={body},
///     backend_config={devices = 4, shards = [array<i64: 0, 0, 1, 1>, array<i64: 0, 0, 0, 0>]}
/// ```
///
/// In the body the devices are the partitions. Of those that give one shard, the first one counts.
pub(crate) struct ManualRegion {
    pub(crate) devices: usize,
    /// For each array of the operands and then of the result, the shard of each device.
    pub(crate) shards: Vec<Vec<usize>>,
}

impl ManualRegion {
    pub(crate) const TARGET: &str = "hlojit.manual_region";

    /// Whether the operation is a region, or what is left of one once its body is compiled.
    pub(crate) fn is_called_by(op: &Op) -> bool {
        matches!(op, Op::CustomCall(call) if call.target.starts_with(Self::TARGET))
    }

    pub(crate) fn to_call(&self, body: ComputationId) -> CustomCall {
        let mut config = format!("{{devices = {}, shards = [", self.devices);
        for (position, shards) in self.shards.iter().enumerate() {
            let numbers = Vec::from_iter(shards.iter().map(usize::to_string)).join(", ");
            let comma = if position == 0 { "" } else { ", " };
            write!(config, "{comma}array<i64: {numbers}>").expect("a string grows");
        }
        CustomCall {
            target: Self::TARGET.into(),
            backend_config: (config + "]}").into_bytes(),
            api_version: CustomCall::TYPED_FFI,
            called_computations: vec![body],
            ..CustomCall::default()
        }
    }
}
