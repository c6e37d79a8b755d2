//! Slices that go to or come from products, loops and calls, which the JIT uses in place.

use hlojit::ElementType::*;

use super::builder::{Builder, like, tuple_text};
use super::data::Data;
use super::value::{Trust, Value, list};

impl Builder<'_> {
    /// A loop over stacked matrices, which may also stack its products or update the matrices.
    pub fn stacked_layers(&mut self) -> Option<Value> {
        let ty = self.choose.weighted(&[(8, F32), (2, F64), (2, S32)]);
        let [layers, rows, side] =
            [(2, 4), (2, 20), (8, 40)].map(|(a, b)| self.choose.between(a, b));
        let columns = side * self.choose.between(1, 3);
        let shapes = [&[rows, side][..], &[layers, side, columns], &[layers, rows, side]];
        let values = shapes.map(|dims| self.input(ty, dims, Data::Between(-3, 3)));
        let invariants = shapes.iter().map(|dims| like(ty, dims, Trust::sum(1e4))).collect();
        self.looped(values.into(), invariants, |this, state| {
            let [x, weights, stack] = state else { unreachable!("the state has three values") };
            // The types keep sums exact only for small numbers, which is what these two hold.
            let weights = Value { trust: Trust::sum(9.0), ..weights.clone() };
            let x = this.tamed(x, 9.0);
            let matrix = this.layer_of(&weights, side);
            let next_weights = if this.choose.one_in(3) { this.updated(&weights) } else { weights };
            let contracted = this.choose.below(2);
            let product = this.projected(&x, &matrix, contracted);
            let product = this.converted(&product, ty);

            let entry = this.reshape(&product, &[1, rows, side]);
            let [layer, zero] = [this.layer_number(layers), this.splat(S32, &[], 0)];
            let operands = [stack, &entry, &layer, &zero, &zero];
            let stack =
                this.op((ty, &stack.dims, stack.trust), "dynamic-update-slice", &operands, "");
            let next = match this.choose.below(3) {
                0 => product,
                1 => x,
                _ => {
                    let earlier = this.layer_of(&stack, side);
                    this.scope.pool.push(earlier.clone());
                    let mixed = this.call().filter(|made| made.count() > 0).unwrap_or(earlier);
                    let mixed = this.converted(&mixed, ty);
                    this.fitted(&mixed, &x.dims)
                }
            };
            vec![this.tamed(&next, 1e4), next_weights, stack]
        })
    }

    /// A scan that takes each entry of a stack, updates it, and stacks it again. It may miss an entry, or read either stack.
    pub fn cached_layers(&mut self) -> Option<Value> {
        let dims = [(2, 5), (1, 40), (2, 30)].map(|(a, b)| self.choose.between(a, b));
        let trips = dims[0] + self.choose.pick(&[1, 1, 1, 1, 0, 2]) - 1;
        let [old, new] = [(); 2].map(|()| self.input(S32, &dims, Data::Between(-99, 99)));
        let values = [self.splat(S32, &[], 0), old, new, self.splat(S32, &dims[1..], 0)];
        let invariants: Vec<_> = values.iter().map(|x| like(S32, &x.dims, Trust::BITS)).collect();
        let shape = tuple_text(&invariants);
        let condition = self.computation(|this| {
            let tuple = this.parameter(shape.clone());
            let (state, limit) =
                (this.unpack(tuple, &invariants), this.splat(S32, &[], trips as i64));
            this.compare(&state[0], "LT", &limit).id
        });
        let body = self.computation(|this| {
            let tuple = this.parameter(shape.clone());
            let state = this.unpack(tuple, &invariants);
            this.scope.counter = Some(state[0].clone());
            let [zero, one] = [0, 1].map(|number| this.splat(S32, &[], number));
            let sizes = [1, dims[1], dims[2]];
            let attributes = format!("dynamic_slice_sizes={{{}}}", list(sizes, ","));
            let operands = [&state[1], &state[0], &zero, &zero];
            let taken =
                this.op((S32, &sizes, Trust::BITS), "dynamic-slice", &operands, &attributes);
            let (mut entry, mut total) = (this.reshape(&taken, &dims[1..]), state[3].clone());
            for _ in 0..this.choose.between(1, 3) {
                let read = match this.choose.below(12) {
                    stack @ (1 | 2) => this.layer_of(&state[stack], dims[2]),
                    3..6 => entry.clone(),
                    _ => total.clone(),
                };
                let scattered = this.choose.one_in(2).then(|| this.scattered(&entry)).flatten();
                entry = scattered.unwrap_or_else(|| this.updated(&entry));
                let both = this.each("xor", &[&read, &entry], Trust::BITS);
                total = this.each("add", &[&total, &both], Trust::BITS);
            }
            let entry = this.reshape(&entry, &sizes);
            let operands = [&state[2], &entry, &state[0], &zero, &zero];
            let new = this.op((S32, &dims, Trust::BITS), "dynamic-update-slice", &operands, "");
            let next = this.each("add", &[&state[0], &one], Trust::BITS);
            this.pack(&[next, state[1].clone(), new, total])
        });
        let initial = self.pack(&values);
        let tuple =
            self.raw(shape, "while", &[initial], "condition=$0, body=$1", &[condition, body]);
        let results = self.unpack(tuple, &invariants);
        self.output(results[3].clone());
        self.output(results[2].clone())
    }

    fn layer_number(&mut self, layers: usize) -> Value {
        match self.scope.counter.clone().filter(|_| !self.choose.one_in(4)) {
            Some(counter) => self.converted(&counter, S32),
            None => self.indices(S32, &[], layers),
        }
    }

    /// Some adjacent columns of one matrix of a stack.
    fn layer_of(&mut self, stack: &Value, columns: usize) -> Value {
        let sizes = [1, stack.dims[1], columns];
        let [layer, zero] = [self.layer_number(stack.dims[0]), self.splat(S32, &[], 0)];
        let column = self.indices(S32, &[], stack.dims[2] - columns + 1);
        let attributes = format!("dynamic_slice_sizes={{{}}}", list(sizes, ","));
        let operands = [stack, &layer, &zero, &column];
        let slice =
            self.op((stack.ty, &sizes, stack.trust), "dynamic-slice", &operands, &attributes);
        self.reshape(&slice, &sizes[1..])
    }
}
