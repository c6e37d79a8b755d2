//! Steps that are parts of neural networks: products large enough for the runtime's routines, the
//! work that follows them, and loops around them.

use hlojit::ElementType::{self, *};

use super::builder::{Builder, like};
use super::choices::Random;
use super::data::Data;
use super::elementwise::within_ulps;
use super::program::Form;
use super::value::{Slack, Trust, TypeFacts, Value, list, shape_text};

/// A larger constant would make the text slow to parse.
const MAX_CONSTANT: usize = 40_000;

impl Builder<'_> {
    /// Small whole numbers that are known when compiling, if there are few enough.
    pub fn weights(&mut self, ty: ElementType, dims: &[usize]) -> Value {
        fn nested(dims: &[usize], element: &mut dyn FnMut() -> String) -> String {
            match dims.split_first() {
                None => element(),
                Some((&size, inner)) => {
                    format!("{{{}}}", list((0..size).map(|_| nested(inner, element)), ","))
                }
            }
        }
        let bound = ty.exact_limit().min(3.0) as i64;
        let least = if ty.is_signed() { -bound } else { 0 };
        if !(1..=MAX_CONSTANT).contains(&dims.iter().product()) {
            return self.input(ty, dims, Data::Between(least, bound));
        }
        let mut random = Random(self.program.seed << 16 | self.program.instructions.len() as u64);
        let mut number = || least + (random.bits() % (bound - least + 1) as u64) as i64;
        let text = nested(dims, &mut || match ty.is_complex_float() {
            true => format!("({},{})", number(), number()),
            false => number().to_string(),
        });
        let id = self.push(shape_text(ty, dims), Form::Leaf(format!("constant({text})")));
        self.describe(id, ty, dims, Trust::whole(bound as f64))
    }

    /// A side of a matrix, often next to a multiple of a microkernel's tile.
    fn side(&mut self) -> usize {
        let most = self.elements.isqrt().clamp(40, 300);
        match self.choose.below(4) {
            0 => self.choose.between(16, most),
            1 => 16 * self.choose.between(1, most / 16) + self.choose.pick(&[0, 1]),
            2 => 6 * self.choose.between(3, most / 6) - self.choose.pick(&[0, 1]),
            _ => self.choose.size(2 * most).max(4),
        }
    }

    /// Rows of features, in a type that is common in networks.
    fn activations(&mut self) -> Value {
        let common = [(12, F32), (3, Bf16), (2, F64), (2, S8), (1, F16), (1, S32), (1, C64)];
        let ty = self.choose.weighted(&common);
        let mut dims = vec![self.side(), self.side()];
        if self.choose.one_in(5) {
            dims.splice(..1, [self.choose.between(1, 3), dims[0].div_ceil(2)]);
        }
        self.operand(ty, &dims)
    }

    /// `x` times a matrix, which holds the features along `contracted`.
    pub fn projected(&mut self, x: &Value, matrix: &Value, contracted: usize) -> Value {
        let (last, mut dims) = (x.rank() - 1, x.dims.clone());
        dims[last] = matrix.dims[1 - contracted];
        let (x, matrix, ty, trust) = self.exact_factors(x, matrix, x.dims[last]);
        if x.rank() > 2 || !self.choose.one_in(4) {
            let attributes =
                format!("lhs_contracting_dims={{{last}}}, rhs_contracting_dims={{{contracted}}}");
            return self.op((ty, &dims, trust), "dot", &[&x, &matrix], &attributes);
        }
        let attributes =
            format!("lhs_contracting_dims={{{contracted}}}, rhs_contracting_dims={{1}}");
        let columns = self.op((ty, &[dims[1], dims[0]], trust), "dot", &[&matrix, &x], &attributes);
        self.transposed(&columns, &[1, 0])
    }

    /// What follows a product: biases, scales, residuals, activations and normalizations.
    pub fn finished(&mut self, mut x: Value) -> Option<Value> {
        for _ in 0..self.choose.between(1, 4) {
            let (ty, dims) = (x.ty, x.dims.clone());
            let last = x.rank().checked_sub(1)?;
            x = match self.choose.below(12) {
                0..=3 => {
                    let along =
                        if self.choose.one_in(4) { self.choose.below(last + 1) } else { last };
                    let vector = self.second_factor(ty, &[dims[along]]);
                    let vector = self.tamed(&vector, 9.0);
                    let spread = self.broadcast(&vector, &dims, &[along]);
                    let opcode = self.choose.pick(&["add", "add", "multiply", "subtract"]);
                    self.combined_by(opcode, &x, &spread)?
                }
                4 | 5 if !ty.is_complex_float() => {
                    let zero = self.splat(ty, &dims, 0);
                    self.combined_by("maximum", &x, &zero)?
                }
                6 if !ty.is_complex_float() => {
                    let [zero, slope] = [0, 2].map(|number| self.splat(ty, &dims, number));
                    let (is_positive, leak) =
                        (self.compare(&x, "GT", &zero), self.combined_by("multiply", &x, &slope)?);
                    self.each("select", &[&is_positive, &x, &leak], x.trust.or(leak.trust))
                }
                7 => {
                    let ty = self.choose.pick(&[Bf16, F32, S8, F64, F16]);
                    self.converted(&x, ty)
                }
                8 => self.normalized(x, &[last])?,
                9 if matches!(ty, F32 | F64) && x.trust.slack <= Slack::ZeroSign => {
                    // The sign of a zero goes through these unchanged, or does not matter.
                    let opcode = self.choose.pick(&["tanh", "logistic", "erf"]);
                    let result = self.each(opcode, &[&x], within_ulps(ty, 6.0));
                    self.output(result);
                    return self.choose.one_in(3).then_some(x);
                }
                // A second user needs the value as it is here.
                10 => {
                    self.scope.pool.push(x.clone());
                    self.output(x.clone());
                    x
                }
                _ => {
                    let residual = self.operand(ty, &dims);
                    let residual = self.tamed(&residual, 9.0);
                    self.combined_by("add", &residual, &x)?
                }
            };
        }
        Some(x)
    }

    /// Dense layers, one after another.
    pub fn layers(&mut self) -> Option<Value> {
        let mut x = self.activations();
        for _ in 0..self.choose.between(1, 2) {
            let (contracted, mut dims) = (self.choose.below(2), [self.side(); 2]);
            dims[contracted] = x.dims[x.rank() - 1];
            let matrix = self.second_factor(x.ty, &dims);
            let product = self.projected(&x, &matrix, contracted);
            self.choose.next_step();
            x = self.finished(product)?;
        }
        Some(x)
    }

    /// Convolutions with their channels first, and any other steps between them.
    pub fn image_layers(&mut self) -> Option<Value> {
        let mut dims = vec![self.choose.between(1, 2), self.choose.between(1, 5)];
        dims.extend((0..self.choose.between(1, 2)).map(|_| self.choose.between(3, 9)));
        let ty = self.choose.weighted(&[(6, F32), (1, Bf16), (1, F64), (1, S32)]);
        let image = self.operand(ty, &dims);
        let mut x = self.convolved(&image)?;
        for _ in 0..self.choose.between(1, 4) {
            self.choose.next_step();
            let step = self.choose.pick::<fn(&mut Self) -> Option<Value>>(&[
                Self::any_broadcast,
                Self::any_reshape,
                Self::concatenate,
                Self::normalize,
                Self::pad,
                Self::reduce,
                Self::reduce_window,
                Self::reverse,
                Self::select_and_scatter,
                Self::slice,
            ]);
            let others = std::mem::replace(&mut self.scope.pool, vec![x.clone()]);
            let next = if self.choose.one_in(4) { self.finished(x.clone()) } else { step(self) };
            self.scope.pool = others;
            self.choose.next_step();
            x = next.and_then(|next| self.convolved(&next)).unwrap_or(x);
        }
        Some(self.reduced(&x, &Vec::from_iter(2..x.rank())))
    }

    /// A convolution that keeps the size of an image with its channels first.
    fn convolved(&mut self, x: &Value) -> Option<Value> {
        if !(3..=5).contains(&x.rank()) || !(1..20_000).contains(&x.count()) || x.dims[1] > 100 {
            return None;
        }
        let (spatial, side) = (x.rank() - 2, self.choose.pick(&[1usize, 3]));
        let (mut dims, mut filter) = (x.dims.clone(), vec![side; x.rank()]);
        dims[1] = self.choose.pick(&[32, 33, 48]);
        (filter[0], filter[1]) = (dims[1], x.dims[1]);
        let filter = self.second_factor(x.ty, &filter);
        let (x, filter, ty, trust) = self.exact_factors(x, &filter, filter.count() / dims[1]);
        let [size, pad] = [side.to_string(), format!("{0}_{0}", side / 2)]
            .map(|each| vec![each; spatial].join("x"));
        let axes = &"012"[..spatial];
        let attributes =
            format!("window={{size={size} pad={pad}}}, dim_labels=bf{axes}_oi{axes}->bf{axes}");
        Some(self.op((ty, &dims, trust), "convolution", &[&x, &filter], &attributes))
    }

    /// A loop that multiplies its state by matrices, which mostly stay as they are.
    pub fn recurrence(&mut self) -> Option<Value> {
        if self.scope.depth > 1 {
            return None;
        }
        let state = self.activations();
        let (ty, side) = (state.ty, state.dims[state.rank() - 1]);
        let [first, second] = [(); 2].map(|()| self.second_factor(ty, &[side, side]));
        let values = [state, first, second].map(|value| self.tamed(&value, 9.0));
        let loosened = |value: &Value| like(ty, &value.dims, Trust::sum(9.0));
        let invariants = values.iter().map(loosened).collect();
        self.choose.next_step();
        self.looped(values.into(), invariants, |this, state| {
            let [x, first, second] = state else { unreachable!("the state has three values") };
            let matrix = match this.choose.below(6) {
                0 => this.weights(ty, &first.dims),
                1 => this.transposed(first, &[1, 0]),
                2 => this.combined_by("subtract", first, second).unwrap_or(first.clone()),
                _ => first.clone(),
            };
            let (contracted, change) = (this.choose.below(2), this.choose.below(8));
            let mut next = this.projected(x, &matrix, contracted);
            if this.choose.one_in(3) {
                let (other, contracted) =
                    (this.choose.pick(&[first, second]), this.choose.below(2));
                let other = this.projected(x, other, contracted);
                let other = this.converted(&other, next.ty);
                next = this.combined_by("add", &next, &other).unwrap_or(next);
            }
            let next = this.finished(next.clone()).unwrap_or(next);
            let next = this.converted(&next, ty);
            let [first, second] = match change {
                6 => [second.clone(), first.clone()],
                7 => [this.updated(first), second.clone()],
                _ => [first.clone(), second.clone()],
            };
            let next = [next, first, second];
            if ty.is_whole() {
                next.into()
            } else {
                next.iter().map(|x| this.tamed(x, 9.0)).collect()
            }
        })
    }
}
