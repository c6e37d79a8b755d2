//! Steps that multiply matrices, convolve, transform and factor.

use hlojit::ElementType::{self, *};

use super::builder::{Builder, like};
use super::data::Data;
use super::reductions::{Slide, window_text};
use super::value::{Trust, TypeFacts, Value, braces, list, others, picked, positions};

/// The most multiplications in one step, which keeps the interpreter quick.
const MAX_WORK: usize = 20_000_000;

impl Builder<'_> {
    /// Any value, but often a constant, as a network's weights may be.
    pub fn second_factor(&mut self, ty: ElementType, dims: &[usize]) -> Value {
        if ty != Pred && self.choose.one_in(3) {
            self.weights(ty, dims)
        } else {
            self.operand(ty, dims)
        }
    }

    /// `a`, and something to multiply it by, as `exact_factors` gives them.
    fn factors(
        &mut self,
        a: &Value,
        b_dims: &[usize],
        depth: usize,
    ) -> (Value, Value, ElementType, Trust) {
        let a = if a.ty == Pred { self.converted(a, S32) } else { a.clone() };
        let b = if a.dims == b_dims && self.choose.one_in(4) {
            a.clone()
        } else {
            self.second_factor(a.ty, b_dims)
        };
        self.exact_factors(&a, &b, depth)
    }

    /// Two factors whose sums of `depth` products are exact, and the description of those sums.
    pub fn exact_factors(
        &mut self,
        a: &Value,
        b: &Value,
        depth: usize,
    ) -> (Value, Value, ElementType, Trust) {
        if a.ty.is_whole() {
            let ty = if a.ty.bits() < 32 && self.choose.one_in(2) { S32 } else { a.ty };
            return (a.clone(), b.clone(), ty, Trust::BITS);
        }
        let terms = depth.max(1) as f64 * if a.ty.is_complex_float() { 4.0 } else { 1.0 };
        let widens = a.ty.is_narrow() && (a.ty.exact_limit() < terms || self.choose.one_in(2));
        let ty = if widens { F32 } else { a.ty };
        let each = (ty.exact_limit() / terms).sqrt();
        let (a, b) = (self.tamed(a, each), self.tamed(b, each));
        let trust = Trust::sum(terms * a.trust.bound.max(1.0) * b.trust.bound.max(1.0));
        (a, b, ty, trust)
    }

    /// Ragged rows or ragged terms of a matrix, with sizes that need not add up to its own.
    pub fn ragged_dot(&mut self) -> Option<Value> {
        let a = Some(self.pick_array()).filter(|a| a.rank() == 2)?;
        let (rows, depth) = (a.dims[0], a.dims[1]);
        let (groups, columns) = (1 + self.choose.below(4), 1 + self.choose.below(9));
        let (ragged, b_dims, dims, attributes) = if self.choose.one_in(2) {
            let attributes = "rhs_contracting_dims={1}, rhs_group_dims={0}";
            (0, vec![groups, depth, columns], vec![rows, columns], attributes)
        } else {
            (1, vec![depth, columns], vec![groups, rows, columns], "rhs_contracting_dims={0}")
        };
        if a.count() * columns > MAX_WORK || !self.fits(&b_dims) || !self.fits(&dims) {
            return None;
        }
        let sizes = self.indices(S32, &[groups], a.dims[ragged].div_ceil(2));
        let (a, b, ty, trust) = self.factors(&a, &b_dims, depth);
        let attributes =
            format!("lhs_contracting_dims={{1}}, lhs_ragged_dims={{{ragged}}}, {attributes}");
        Some(self.op((ty, &dims, trust), "ragged-dot", &[&a, &b, &sizes], &attributes))
    }

    pub fn dot(&mut self) -> Option<Value> {
        let a = self.pick_array();
        let mut roles = if self.choose.one_in(2) {
            self.choose.permutation(a.rank())
        } else {
            (0..a.rank()).collect()
        };
        let contracted = roles
            .split_off(a.rank() - self.choose.weighted(&[(10, 1), (2, 2), (1, 0)]).min(a.rank()));
        let batch = &roles[..self.choose.weighted(&[(6, 0), (3, 1), (1, 2)]).min(roles.len())];
        let shared = [batch, &contracted].concat();
        let (free, depth) = (
            picked(&a.dims, &others(a.rank(), &shared)),
            picked(&a.dims, &contracted).iter().product::<usize>(),
        );

        let batches: usize = picked(&a.dims, batch).iter().product();
        let room = 2 * self.elements / (batches * depth.max(free.iter().product())).max(1);
        let rank = self.choose.weighted(&[(8, 1), (2, 0), (1, 2)]);
        let columns = self.choose.dims(rank, room.min(MAX_WORK / a.count().max(1)));
        let plain = [picked(&a.dims, &shared), columns.clone()].concat();
        let order = if self.choose.one_in(2) {
            self.choose.permutation(plain.len())
        } else {
            (0..plain.len()).collect()
        };
        let b_columns: Vec<usize> =
            order.iter().filter(|&&d| d >= shared.len()).map(|&d| plain[d]).collect();
        let dims = [picked(&a.dims, batch), free, b_columns].concat();
        if !self.fits(&dims) || !self.fits(&plain) {
            return None;
        }

        let (a, b, ty, trust) = self.factors(&a, &picked(&plain, &order), depth);
        let mut lists = [
            ("batch", batch.to_vec(), positions(&order, 0..batch.len())),
            ("contracting", contracted, positions(&order, batch.len()..shared.len())),
        ];
        let swapped = dims.len() == batch.len() + 1 && columns.is_empty() && self.choose.one_in(2);
        if swapped {
            lists.iter_mut().for_each(|(_, left, right)| std::mem::swap(left, right));
        }
        let text = |(role, left, right): &(&str, Vec<usize>, Vec<usize>)| {
            format!("lhs_{role}_dims={}, rhs_{role}_dims={}", braces(left), braces(right))
        };
        let operands = if swapped { [&b, &a] } else { [&a, &b] };
        let product =
            self.op((ty, &dims, trust), "dot", &operands, &list(lists.iter().map(text), ", "));
        if self.choose.one_in(4) { self.finished(product) } else { Some(product) }
    }

    pub fn convolution(&mut self) -> Option<Value> {
        let spatial = self.choose.weighted(&[(5, 2), (4, 1), (1, 3), (1, 0)]);
        let groups = self.choose.weighted(&[(6, 1), (2, 2), (1, 3), (1, 8)]);
        let (batch_groups, feature_groups) =
            if self.choose.one_in(4) { (groups, 1) } else { (1, groups) };
        // Enough features fill the routine's tiles, whatever the size of the program's other arrays.
        let is_wide = self.choose.one_in(3);
        let elements = if is_wide { self.elements.max(4000) } else { self.elements };
        let most = if is_wide { 70 / groups } else { (elements as f64).powf(0.3) as usize };
        let (batch, depth, features) =
            (self.choose.between(1, 3), self.choose.size(most), self.choose.size(most) * groups);
        let room = elements / (batch * features.max(depth * groups));
        let side = (room as f64).powf(1.0 / spatial.max(1) as f64) as usize + 1;
        let base: Vec<usize> =
            (0..spatial).map(|_| side - self.choose.below(side / 2 + 1)).collect();
        let window: Vec<Slide> = (0..spatial).map(|_| self.slide(true)).collect();
        let places: Vec<usize> = window
            .iter()
            .zip(&base)
            .map(|(slide, &size)| slide.placements(size))
            .collect::<Option<_>>()?;
        let taps: Vec<usize> = window.iter().map(|slide| slide.size).collect();

        // Each array lists its spatial dimensions between its other two, unless it is shuffled.
        let mut arrange = |first: (char, usize), middle: &[usize], last: (char, usize)| {
            let middle = middle.iter().zip('0'..).map(|(&size, label)| (label, size));
            let plain: Vec<_> = [first].into_iter().chain(middle).chain([last]).collect();
            let order = if self.choose.one_in(2) {
                self.choose.permutation(plain.len())
            } else {
                (0..plain.len()).collect()
            };
            order.into_iter().map(|d| plain[d]).unzip::<_, _, String, Vec<usize>>()
        };
        let (input_labels, input_dims) =
            arrange(('b', batch * batch_groups), &base, ('f', depth * feature_groups));
        let (kernel_labels, kernel_dims) = arrange(('i', depth), &taps, ('o', features));
        let (labels, dims) = arrange(('b', batch), &places, ('f', features));
        let terms = depth * taps.iter().product::<usize>();
        if dims.iter().product::<usize>() * terms > MAX_WORK
            || elements > 1000 && dims.iter().product::<usize>() > 2 * elements
        {
            return None;
        }

        let ty = self.any_type();
        let input = self.operand(ty, &input_dims);
        let (input, kernel, ty, trust) = self.factors(&input, &kernel_dims, terms);
        let reversal = list((0..spatial).map(|_| u8::from(self.choose.one_in(6))), "x");
        let window = if spatial == 0 {
            String::new()
        } else {
            format!("window={{{} rhs_reversal={reversal}}}, ", window_text(&window))
        };
        let attributes = format!(
            "{window}dim_labels={input_labels}_{kernel_labels}->{labels}, \
             feature_group_count={feature_groups}, batch_group_count={batch_groups}"
        );
        let product = self.op((ty, &dims, trust), "convolution", &[&input, &kernel], &attributes);
        if self.choose.one_in(2) && self.choose.next_step() {
            self.finished(product)
        } else {
            Some(product)
        }
    }

    pub fn fft(&mut self) -> Option<Value> {
        let x = Some(self.pick_array()).filter(|x| (1..20_000).contains(&x.count()))?;
        let complex = if x.ty.part() == F64 { C128 } else { C64 };
        let kind = self.choose.pick(&["FFT", "IFFT", "RFFT", "IRFFT"]);
        let (mut dims, last) = (x.dims.clone(), x.rank() - 1);
        let mut lengths = dims[last - self.choose.below(x.rank().min(3))..].to_vec();
        if kind == "RFFT" {
            dims[last] = dims[last] / 2 + 1;
        } else if kind == "IRFFT" {
            dims[last] = (2 * dims[last] - 2 + self.choose.below(2)).max(1);
            *lengths.last_mut()? = dims[last];
        }
        let x = self.converted(&x, if kind == "RFFT" { complex.part() } else { complex });
        let x = self.tamed(&x, 9.0);
        let terms = if kind.starts_with('I') { 4 } else { lengths.iter().product() };
        let trust = Trust::within(0.0, 200.0 * terms as f64 * 2f64.powi(-complex.digits()));
        let ty = if kind == "IRFFT" { complex.part() } else { complex };
        let result = self.op(
            (ty, &dims, trust),
            "fft",
            &[&x],
            &format!("fft_type={kind}, fft_length={}", braces(&lengths)),
        );
        self.output(result)
    }

    /// Factors or solves with a symmetric matrix whose diagonal dominates, which is stable.
    pub fn linear_algebra(&mut self) -> Option<Value> {
        let ty = self.choose.pick(&[F32, F64, C64, C128]);
        let n = self.choose.size(self.elements.isqrt().min(70));
        let batch = if self.choose.one_in(2) { vec![self.choose.size(9)] } else { Vec::new() };
        let (dims, row) = ([&batch[..], &[n, n]].concat(), batch.len());
        let noise = self.input(ty, &dims, Data::Between(-1, 1));
        let (rows, columns) = (self.iota(S32, &dims, row), self.iota(S32, &dims, row + 1));
        let (on_diagonal, diagonal) =
            (self.compare(&rows, "EQ", &columns), self.splat(ty, &dims, 4 * n as i64));
        let a = self.each("select", &[&on_diagonal, &diagonal, &noise], diagonal.trust);
        [&rows, &columns, &on_diagonal, &diagonal, &a]
            .into_iter()
            .for_each(|value| self.pin(value));

        let [lower, left, factors] = [(); 3].map(|()| !self.choose.one_in(2));
        let epsilon = 2f64.powi(-ty.digits());
        let trust = Trust::within(64.0 * epsilon, 64.0 * epsilon);
        let result = if factors {
            self.op((ty, &dims, trust), "cholesky", &[&a], &format!("lower={lower}"))
        } else {
            let mut dims = dims.clone();
            dims[row + usize::from(left)] = self.choose.size(20);
            let b = self.input(ty, &dims, Data::Between(-9, 9));
            let transposition = self.choose.pick(&["NO_TRANSPOSE", "TRANSPOSE", "ADJOINT"]);
            let attributes =
                format!("left_side={left}, lower={lower}, transpose_a={transposition}");
            self.op((ty, &dims, trust), "triangular-solve", &[&a, &b], &attributes)
        };
        self.output(result)
    }

    pub fn batch_norm(&mut self) -> Option<Value> {
        let x = Some(self.pick_array()).filter(|x| (1..5000).contains(&x.count()))?;
        let x = self.converted(&x, F64);
        let (x, feature) = (self.tamed(&x, 9.0), self.choose.below(x.rank()));
        let trust = Trust::within(1e-9, 1e-9);
        let [scale, offset, mean, variance] = [-3, -3, -3, 1]
            .map(|least| self.input(F64, &[x.dims[feature]], Data::Between(least, 4)));
        self.pin(&variance);
        let (whole, each) = (like(F64, &x.dims, trust), like(F64, &scale.dims, trust));
        let (opcode, operands, results) = match self.choose.below(3) {
            0 => ("batch-norm-inference", vec![x, scale, offset, mean, variance], 1),
            1 => ("batch-norm-training", vec![x, scale, offset], 3),
            _ => (
                "batch-norm-grad",
                vec![
                    x.clone(),
                    scale,
                    mean,
                    variance,
                    self.input(F64, &x.dims, Data::Between(-3, 3)),
                ],
                3,
            ),
        };
        let attributes = format!("epsilon=0.25, feature_index={feature}");
        for result in self.variadic(
            &[whole, each.clone(), each][..results],
            opcode,
            &operands,
            &attributes,
            &[],
        ) {
            self.output(result);
        }
        None
    }
}
