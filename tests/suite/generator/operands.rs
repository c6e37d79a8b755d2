//! Finds or makes operands of a given type, shape and range.

use hlojit::ElementType::{self, *};

use super::builder::Builder;
use super::data::Data;
use super::program::Form;
use super::value::{Slack, TYPES, Trust, TypeFacts, Value, braces, list, shape_text};

impl Builder<'_> {
    pub fn any_type(&mut self) -> ElementType {
        if self.choose.one_in(4) { self.choose.weighted(&TYPES) } else { self.main_type }
    }

    pub fn any_dims(&mut self) -> Vec<usize> {
        let rank = self.choose.weighted(&[(6, 1), (10, 2), (7, 3), (3, 4), (1, 0), (1, 6)]);
        self.choose.dims(rank, self.elements)
    }

    /// Whether an array is small enough to keep the program quick.
    pub fn fits(&self, dims: &[usize]) -> bool {
        let count = dims.iter().fold(1usize, |count, &size| count.saturating_mul(size.max(1)));
        count <= 2 * self.elements + 8 && dims.len() <= 7
    }

    /// Mostly one of the latest values, which makes chains.
    pub fn pick(&mut self) -> Value {
        if let Some(value) = self.scope.next_pick.take() {
            return value;
        }
        let count = self.scope.pool.len();
        if count == 0 || self.choose.one_in(12) {
            let (ty, dims) = (self.any_type(), self.any_dims());
            return self.fresh(ty, &dims);
        }
        let age = if self.choose.one_in(3) { self.choose.below(count) } else { 0 };
        self.scope.pool[count - 1 - age].clone()
    }

    /// A value of at least one dimension.
    pub fn pick_array(&mut self) -> Value {
        let value = self.pick();
        if value.rank() > 0 {
            return value;
        }
        let (ty, rank) = (value.ty, self.choose.between(1, 2));
        let dims = self.choose.dims(rank, self.elements);
        self.operand(ty, &dims)
    }

    /// A value that does not depend on any other.
    pub fn fresh(&mut self, ty: ElementType, dims: &[usize]) -> Value {
        let bound = f64::min(self.choose.pick(&[3.0, 9.0, 1.0, 100.0]), ty.exact_limit()) as i64;
        let edges = !ty.is_complex_float() && self.choose.one_in(if ty.is_whole() { 2 } else { 4 });
        let data = if edges {
            Data::Edges
        } else {
            Data::Between(if ty.is_signed() { -bound } else { 0 }, bound)
        };
        let value = self.input(ty, dims, data);
        self.scope.pool.insert(0, value.clone());
        value
    }

    /// An argument, a constant, or where neither will do, a pattern.
    pub fn input(&mut self, ty: ElementType, dims: &[usize], data: Data) -> Value {
        let (least, greatest, trust) = match data {
            Data::Between(least, greatest) => {
                (least, greatest, Trust::whole(greatest.max(-least) as f64))
            }
            Data::Edges => (0, ty.exact_limit().min(99.0) as i64, Trust::BITS),
        };
        if self.scope.depth == 0 && !self.choose.one_in(8) {
            let id = self.push(shape_text(ty, dims), Form::Argument(data));
            let value = self.describe(id, ty, dims, trust);
            if dims.len() > 1 && self.choose.one_in(8) {
                let layout = self.choose.permutation(dims.len());
                self.set_layout(&value, &layout);
            }
            return value;
        }
        let (count, span) = (dims.iter().product::<usize>(), greatest - least + 1);
        let stride = self.choose.pick(&[7, 1, 11, 13]);
        let numbers = if (1..=24).contains(&count) {
            let first = self.choose.below(span as usize) as i64;
            let numbers = (0..count as i64).map(|i| least + (first + i * (i + stride) / 2) % span);
            let text = format!("constant({{{}}})", list(numbers, ", "));
            let id = self.push(shape_text(S32, &[count]), Form::Leaf(text));
            self.describe(id, S32, &[count], trust)
        } else {
            let mut numbers = self.iota(S32, &[count], 0);
            for (opcode, number) in [("multiply", stride), ("remainder", span), ("add", least)] {
                let number = self.splat(S32, &[count], number);
                self.pin(&numbers);
                numbers = self.each(opcode, &[&numbers, &number], trust);
            }
            numbers
        };
        let shaped = self.reshape(&numbers, dims);
        self.pin(&numbers);
        self.pin(&shaped);
        if ty == S32 { shaped } else { self.op((ty, dims, trust), "convert", &[&shaped], "") }
    }

    /// Some value of this type and shape.
    pub fn operand(&mut self, ty: ElementType, dims: &[usize]) -> Value {
        let alike: Vec<Value> =
            self.scope.pool.iter().filter(|value| value.dims == dims).cloned().collect();
        let value = match self.choose.below(10) {
            0..=2 if !alike.is_empty() => self.choose.pick(&alike),
            3 => {
                let number = self.choose.pick(&[2, 1, 0, -1, 3, 4, 8, -5]);
                self.splat(ty, dims, number)
            }
            4 | 5 => {
                let dimensions = self.choose.subset(dims.len());
                let own: Vec<usize> = dimensions.iter().map(|&d| dims[d]).collect();
                let smaller = self.scope.pool.iter().rfind(|value| value.dims == own).cloned();
                let smaller = smaller.unwrap_or_else(|| self.fresh(ty, &own));
                self.broadcast(&smaller, dims, &dimensions)
            }
            6 | 7 => {
                let value = self.pick();
                self.fitted(&value, dims)
            }
            _ => self.fresh(ty, dims),
        };
        self.converted(&value, ty)
    }

    /// Gives a value other dimensions, by cutting and padding.
    pub fn fitted(&mut self, value: &Value, dims: &[usize]) -> Value {
        let count: usize = dims.iter().product();
        if value.count() == count {
            return self.reshape(value, dims);
        }
        if value.rank() == 0 {
            return self.broadcast(value, dims, &[]);
        }
        if value.rank() != dims.len() {
            let flat = self.reshape(value, &[value.count()]);
            let resized = self.fitted(&flat, &[count]);
            return self.reshape(&resized, dims);
        }
        let mut result = value.clone();
        let kept: Vec<usize> =
            value.dims.iter().zip(dims).map(|(&own, &size)| own.min(size)).collect();
        if kept != value.dims {
            let range = |(&own, &size): (&usize, &usize)| {
                let start = self.choose.between(0, own - size);
                format!("[{start}:{}]", start + size)
            };
            let ranges = list(value.dims.iter().zip(&kept).map(range), ", ");
            result = self.moved(&kept, "slice", &[value], &format!("slice={{{ranges}}}"));
        }
        if kept != dims {
            let edges = |(&own, &size): (&usize, &usize)| {
                let low = self.choose.between(0, size - own);
                format!("{low}_{}", size - own - low)
            };
            let padding = list(kept.iter().zip(dims).map(edges), "x");
            let filler = self.splat(value.ty, &[], 1);
            let described = (value.ty, dims, value.trust.or(filler.trust));
            result = self.op(described, "pad", &[&result, &filler], &format!("padding={padding}"));
        }
        result
    }

    pub fn converted(&mut self, value: &Value, ty: ElementType) -> Value {
        if value.ty == ty {
            return value.clone();
        }
        let mut value = value.clone();
        if value.ty.is_complex_float() && !ty.is_complex_float() {
            value = self.op((value.ty.part(), &value.dims, value.trust), "real", &[&value], "");
        }
        // A format without NaNs makes a zero of one, whose sign says which NaN it was.
        let must_be_exact = ty.is_complex_float() || ty == F4E2M1Fn;
        let bound =
            if value.ty.is_whole() { value.ty.exact_limit() + 1.0 } else { value.trust.bound };
        let trust = if bound <= ty.exact_limit() || ty.is_whole() {
            value.trust.computed(bound)
        } else if must_be_exact {
            let bound = ty.exact_limit().min(100.0);
            value = self.tamed(&value, bound);
            value.trust.computed(bound)
        } else {
            value.trust.computed(f64::INFINITY)
        };
        self.op((ty, &value.dims, trust), "convert", &[&value], "")
    }

    /// Whole numbers of at most `bound`, which is at least 1, that depend on `value`.
    pub fn tamed(&mut self, value: &Value, bound: f64) -> Value {
        let bound = bound.floor();
        if value.trust.bound <= bound
            || value.ty.is_whole() && value.ty.exact_limit() < bound
            || value.ty == Pred
        {
            return value.clone();
        }
        let (ty, dims) = (value.ty, &value.dims[..]);
        let bound = bound.min(ty.exact_limit() - 1.0).clamp(1.0, 100.0);
        let trust = Trust { bound, ..value.trust };
        if ty.is_complex_float() {
            let [re, im] = ["real", "imag"].map(|opcode| {
                let part = self.op((ty.part(), dims, value.trust), opcode, &[value], "");
                self.tamed(&part, bound)
            });
            return self.op((ty, dims, trust), "complex", &[&re, &im], "");
        }
        if !ty.is_whole() && value.trust.bound.is_infinite() {
            let integers = self.op((S32, dims, Trust::BITS), "convert", &[value], "");
            let small = self.tamed(&integers, bound);
            return self.op((ty, dims, Trust::whole(bound)), "convert", &[&small], "");
        }
        let tamed = if ty.exact_limit() < 2.0 || self.choose.one_in(3) {
            let [least, greatest] = [-bound, bound].map(|edge| self.splat(ty, dims, edge as i64));
            self.each("clamp", &[&least, value, &greatest], trust)
        } else {
            let modulus = self.splat(ty, dims, bound as i64 + 1);
            self.each("remainder", &[value, &modulus], trust)
        };
        if ty.is_whole() {
            self.pin(&tamed);
        }
        tamed
    }

    /// A value that depends on `value`, and in which right answers differ by at most `slack`.
    pub fn settled(&mut self, value: &Value, slack: Slack) -> Value {
        if value.trust.slack <= slack {
            return value.clone();
        }
        let integers = self.converted(value, S32);
        let bound = value.ty.exact_limit().min(50.0);
        let small = self.tamed(&integers, bound);
        self.op((value.ty, &value.dims, Trust::whole(bound)), "convert", &[&small], "")
    }

    /// A value for which sums of `terms` elements are exact, in a wider type if need be.
    pub fn summable(&mut self, value: &Value, terms: usize) -> Value {
        if value.ty.is_whole() {
            return value.clone();
        }
        let terms = terms.max(1) as f64;
        let value =
            if value.ty.exact_limit() < terms { self.converted(value, F32) } else { value.clone() };
        self.tamed(&value, value.ty.exact_limit() / terms)
    }

    /// Indices into `extent` elements, some of them outside.
    pub fn indices(&mut self, ty: ElementType, dims: &[usize], extent: usize) -> Value {
        let greatest = ty.exact_limit().min(extent as f64 + 1.0) as i64;
        match self.choose.below(8) {
            0..=2 if self.scope.counter.is_some() => {
                let counter = self.scope.counter.clone().expect("it was just seen");
                let factor = self.choose.pick(&[1, 2, 3, -1, 8]);
                let factor = self.splat(counter.ty, &[], factor);
                let scaled = self.each("multiply", &[&counter, &factor], Trust::BITS);
                let index = self.converted(&scaled, ty);
                self.broadcast(&index, dims, &[])
            }
            3 => {
                let (value, modulus) = (self.operand(ty, dims), self.splat(ty, dims, greatest));
                self.each("remainder", &[&value, &modulus], Trust::BITS)
            }
            4 => {
                let index = self.choose.between(0, greatest as usize + 1) as i64 - 1;
                self.splat(ty, dims, index)
            }
            5 => self.input(ty, dims, Data::Edges),
            _ => self.input(ty, dims, Data::Between(if ty.is_signed() { -1 } else { 0 }, greatest)),
        }
    }

    pub fn index_type(&mut self) -> ElementType {
        self.choose.weighted(&[(10, S32), (3, S64), (2, U32), (1, U64), (1, S8), (1, U8), (1, S16)])
    }

    pub fn transposed(&mut self, value: &Value, order: &[usize]) -> Value {
        let dims: Vec<usize> = order.iter().map(|&d| value.dims[d]).collect();
        self.moved(&dims, "transpose", &[value], &format!("dimensions={}", braces(order)))
    }
}
