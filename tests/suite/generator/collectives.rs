//! Steps in which devices meet.

use hlojit::ElementType::*;

use super::builder::{Builder, like, tuple_text};
use super::value::{Trust, TypeFacts, Value, braces, list, shape_text};

impl Builder<'_> {
    /// Attributes that put every device in a group, and the size of the groups.
    fn groups(&mut self, may_be_global: bool) -> (String, usize) {
        let [replicas, partitions] = self.program.devices;
        let (count, mode) = match self.choose.one_in(2) && partitions > 1 {
            false => (replicas, ""),
            true if may_be_global => {
                (replicas * partitions, ", channel_id=1, use_global_device_ids=true")
            }
            true => (partitions, ", channel_id=1"),
        };
        let sizes: Vec<usize> = (1..=count).rev().filter(|size| count % size == 0).collect();
        let size = if self.choose.one_in(2) { self.choose.pick(&sizes) } else { count };
        let groups = match self.choose.below(4) {
            0 if size == count && mode.is_empty() => "{}".to_owned(),
            1 => format!("[{},{size}]<=[{size},{0}]T(1,0)", count / size),
            _ => format!(
                "{{{}}}",
                list(self.choose.permutation(count).chunks(size).map(braces), ",")
            ),
        };
        (format!("replica_groups={groups}{mode}"), size)
    }

    /// A value whose `dimension` is a multiple of `parts`.
    fn divisible(&mut self, parts: usize) -> (Value, usize) {
        let x = self.pick_array();
        let (mut dims, dimension) = (x.dims.clone(), self.choose.below(x.rank()));
        dims[dimension] = dims[dimension].next_multiple_of(parts);
        (self.fitted(&x, &dims), dimension)
    }

    /// Operands and a reducer for them. Devices combine in order, so any reducer has one answer.
    fn across_devices(&mut self, x: &Value, terms: usize) -> (Value, usize, Trust) {
        if !x.ty.is_whole() {
            let mut reduction = self.reduction(x, terms);
            return (reduction.operands.swap_remove(0), reduction.reducer, reduction.trust);
        }
        let reducer = self.scalar_function(&[x.ty; 2], |this, p| {
            vec![this.combined(&p[0], &p[1]).expect("integers are exact")]
        });
        (x.clone(), reducer, Trust::BITS)
    }

    pub fn collective(&mut self) -> Option<Value> {
        if !self.program.is_replicated() || self.scope.may_diverge {
            return None;
        }
        match self.choose.below(9) {
            0 | 1 => self.all_reduce(),
            2 => {
                let (x, (groups, size)) = (self.pick_array(), self.groups(true));
                let (mut dims, dimension) = (x.dims.clone(), self.choose.below(x.rank()));
                dims[dimension] *= size;
                let attributes = format!("{groups}, dimensions={{{dimension}}}");
                self.fits(&dims).then(|| self.moved(&dims, "all-gather", &[&x], &attributes))
            }
            3 => {
                let (groups, size) = self.groups(true);
                let (x, dimension) = self.divisible(size);
                let (x, reducer, trust) = self.across_devices(&x, size);
                let mut result = like(x.ty, &x.dims, trust);
                result.dims[dimension] /= size;
                let attributes = format!("{groups}, dimensions={{{dimension}}}, to_apply=$0");
                self.variadic(&[result], "reduce-scatter", &[x], &attributes, &[reducer]).pop()
            }
            4 => {
                let (groups, size) = self.groups(false);
                let (x, dimension) = self.divisible(size);
                let attributes = format!("{groups}, dimensions={{{dimension}}}");
                Some(self.moved(&x.dims, "all-to-all", &[&x], &attributes))
            }
            5 => self.exchange(),
            6 => {
                let (x, count) = (self.pick(), self.program.devices[0]);
                let (targets, senders) =
                    (self.choose.permutation(count), self.choose.between(1, count));
                let pairs =
                    (count - senders..count).map(|source| braces(&[source, targets[source]]));
                let attributes = format!("source_target_pairs={{{}}}", list(pairs, ","));
                Some(self.moved(&x.dims, "collective-permute", &[&x], &attributes))
            }
            7 => {
                let (x, (groups, _)) = (self.pick(), self.groups(false));
                Some(self.moved(&x.dims, "collective-broadcast", &[&x], &groups))
            }
            _ => {
                let opcode = self.choose.pick(&["replica-id", "partition-id"]);
                Some(self.op((U32, &[], Trust::BITS), opcode, &[], ""))
            }
        }
    }

    fn all_reduce(&mut self) -> Option<Value> {
        let (x, (groups, size)) = (self.pick(), self.groups(true));
        let (x, reducer, trust) = self.across_devices(&x, size);
        let attributes = format!("{groups}, to_apply=$0");
        if self.choose.one_in(4) {
            let shape = shape_text(x.ty, &x.dims);
            let start =
                self.raw(shape.clone(), "all-reduce-start", &[x.id], &attributes, &[reducer]);
            let done = self.raw(shape, "all-reduce-done", &[start], "", &[]);
            return Some(self.describe(done, x.ty, &x.dims, trust));
        }
        let mut operands = vec![x.clone()];
        if x.ty.is_whole() && self.choose.one_in(3) {
            let other = self.pick();
            operands.push(self.converted(&other, x.ty));
        }
        let results: Vec<_> = operands.iter().map(|x| like(x.ty, &x.dims, trust)).collect();
        let results = self.variadic(&results, "all-reduce", &operands, &attributes, &[reducer]);
        self.offer(results)
    }

    /// An `all-to-all` with an operand for each device of the group.
    fn exchange(&mut self) -> Option<Value> {
        let (x, (groups, size)) = (self.pick(), self.groups(false));
        let mut operands = vec![x.clone()];
        operands.extend((1..size).map(|_| self.operand(x.ty, &x.dims)));
        let trust = operands.iter().fold(x.trust, |trust, operand| trust.or(operand.trust));
        let results = vec![like(x.ty, &x.dims, trust); size];
        let ids: Vec<usize> = operands.iter().map(|operand| operand.id).collect();
        let tuple = self.raw(tuple_text(&results), "all-to-all", &ids, &groups, &[]);
        let results = self.unpack(tuple, &results);
        self.offer(results)
    }
}
