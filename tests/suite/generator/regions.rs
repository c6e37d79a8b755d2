//! A step that runs other steps, collectives among them, on each device of a manual region.

use super::Step;
use super::builder::{Builder, like, tuple_text};
use super::value::{Value, list};

/// Devices share the host's functions and feeds, so these use none.
const IN_A_REGION: [(usize, Step); 9] = [
    (12, |b| b.collective()),
    (6, |b| b.binary()),
    (2, |b| b.any_transpose()),
    (2, |b| b.any_reshape()),
    (2, |b| b.dynamic_update_slice()),
    (2, |b| b.reduce()),
    (2, |b| b.dot()),
    (2, |b| b.while_loop()),
    (1, |b| b.conditional()),
];

impl Builder<'_> {
    /// The shard of each device. Every shard has a device, and some have several.
    fn shards(&mut self, devices: usize) -> Vec<usize> {
        let count = self.choose.between(1, devices);
        self.choose.permutation(devices).into_iter().map(|place| place % count).collect()
    }

    pub fn manual_region(&mut self) -> Option<Value> {
        if self.program.is_replicated() {
            return None;
        }
        let devices = self.choose.pick(&[2, 4, 3, 6]);
        let (x, operand_shards) = (self.pick_array(), self.shards(devices));
        let stacked =
            |shards: &[usize], dims: &[usize]| [&[shards.iter().max().unwrap() + 1], dims].concat();
        let stack = self.operand(x.ty, &stacked(&operand_shards, &x.dims));

        let outer_devices = std::mem::replace(&mut self.program.devices, [1, devices]);
        let outer_steps = std::mem::replace(&mut self.steps, IN_A_REGION.to_vec());
        let mut shard = like(x.ty, &x.dims, stack.trust);
        let body = self.computation(|this| {
            let parameter = this.array_parameter(shard.ty, &shard.dims, shard.trust);
            this.scope.pool.push(parameter);
            let count = this.choose.between(1, 4);
            this.take_steps(count);
            shard = this.scope.pool.last().expect("it has the parameter").clone();
            this.pack(std::slice::from_ref(&shard))
        });
        (self.program.devices, self.steps) = (outer_devices, outer_steps);

        let result_shards = self.shards(devices);
        let result = [like(shard.ty, &stacked(&result_shards, &shard.dims), shard.trust)];
        let shards =
            [operand_shards, result_shards].map(|all| format!("array<i64: {}>", list(all, ", ")));
        let attributes = format!(
            "custom_call_target=\"hlojit.manual_region\", called_computations={{$0}}, \
             backend_config={{devices = {devices}, shards = [{}]}}",
            list(shards, ", ")
        );
        let call = self.raw(tuple_text(&result), "custom-call", &[stack.id], &attributes, &[body]);
        let result = self.unpack(call, &result).remove(0);
        if self.fits(&result.dims) { Some(result) } else { self.output(result) }
    }
}
