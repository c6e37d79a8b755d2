//! Steps that make arrays large enough for one of the compiler's paths, whatever the program's size.

use hlojit::ElementType::*;

use super::builder::{Builder, like};
use super::data::Data;
use super::value::{Trust, TypeFacts, Value};

impl Builder<'_> {
    /// Builds with the size of new arrays set to `elements`, and makes a result of what is built.
    pub fn at_size(
        &mut self,
        elements: usize,
        build: impl FnOnce(&mut Self) -> Option<Value>,
    ) -> Option<Value> {
        let (usual, pool) = (self.elements, std::mem::take(&mut self.scope.pool));
        self.elements = elements;
        let result = build(self);
        (self.elements, self.scope.pool) = (usual, pool);
        self.output(result?)
    }

    /// Thin layers with a megabyte of results, which run in bands of rows.
    pub fn tall_layers(&mut self) -> Option<Value> {
        let (width, depth) = (self.choose.pick(&[64, 48, 97, 128]), self.choose.between(4, 7));
        let (batch, rows) =
            (self.choose.pick(&[1, 1, 3]), self.choose.between(263_000, 280_000) / width);
        let dims = [batch, rows.div_ceil(batch), depth];
        self.at_size(rows * width, |this| {
            let x = this.input(F32, &dims[usize::from(batch == 1)..], Data::Between(-3, 3));
            let matrix = this.second_factor(F32, &[depth, width]);
            let mut y = this.projected(&x, &matrix, 0);
            if this.choose.one_in(4) {
                let moved = this.displaced(&y);
                y = this.combined_by("subtract", &y, &moved)?;
            }
            let y = this.finished(y)?;
            if this.choose.one_in(2) {
                return Some(y);
            }
            let matrix = this.second_factor(y.ty, &[depth, width]);
            Some(this.projected(&y, &matrix, 1))
        })
    }

    /// Long rows times a few vectors.
    pub fn thin_product(&mut self) -> Option<Value> {
        let (ty, terms) =
            (self.choose.pick(&[F32, Bf16, F64, S32, S8]), self.choose.between(126, 300));
        let (mut counts, contracted) =
            ([self.choose.size(70), self.choose.size(13)], self.choose.below(2));
        counts.rotate_left(self.choose.below(2));
        self.at_size(5000, |this| {
            let (x, mut dims) = (this.operand(ty, &[counts[0], terms]), [counts[1]; 2]);
            dims[contracted] = terms;
            let matrix = this.second_factor(ty, &dims);
            Some(this.projected(&x, &matrix, contracted))
        })
    }

    /// Many long columns, side by side.
    pub fn stacked_columns(&mut self) -> Option<Value> {
        let (ty, rows) = match self.choose.one_in(2) {
            true => (self.choose.pick(&[F32, F64, S32, S8]), self.choose.between(900, 3000)),
            false => (self.any_type(), self.choose.between(16, 80)),
        };
        self.at_size(rows, |this| {
            let mut columns = Vec::new();
            for _ in 0..this.choose.between(2, 12) {
                let width = this.choose.pick(&[1, 1, 1, 2, 3]);
                columns.push(this.operand(ty, &[rows, width]));
            }
            let dims = [rows, columns.iter().map(|column| column.dims[1]).sum()];
            let trust =
                columns.iter().fold(columns[0].trust, |trust, column| trust.or(column.trust));
            Some(this.op(
                (ty, &dims[..], trust),
                "concatenate",
                &Vec::from_iter(&columns),
                "dimensions={1}",
            ))
        })
    }

    /// Sets some fields of many short records, a few times over.
    pub fn updated_fields(&mut self) -> Option<Value> {
        let mut dims = vec![self.choose.between(1400, 2100), self.choose.between(2, 4)];
        if self.choose.one_in(2) {
            dims.push(self.choose.between(2, 4));
        }
        let ty = self.any_type();
        self.at_size(dims.iter().product(), |this| {
            let mut x = this.operand(ty, &dims);
            for _ in 0..this.choose.between(1, 3) {
                let mut sizes = dims.clone();
                sizes[1..].iter_mut().for_each(|size| *size = this.choose.between(1, *size));
                let mut operands = vec![x.clone(), this.operand(ty, &sizes)];
                for _ in &dims {
                    let start = this.choose.below(4) as i64;
                    operands.push(this.splat(S32, &[], start));
                }
                let result = (ty, &dims[..], x.trust.or(operands[1].trust));
                x = this.op(result, "dynamic-update-slice", &Vec::from_iter(&operands), "");
            }
            Some(x)
        })
    }

    /// A transpose of whole vectors each way, with or without other work in its kernel.
    pub fn wide_transpose(&mut self) -> Option<Value> {
        let dims =
            [self.choose.between(1, 3), self.choose.between(5, 70), self.choose.between(16, 130)];
        let (ty, order) =
            (self.any_type(), self.choose.pick(&[[0, 2, 1], [2, 1, 0], [2, 0, 1], [1, 2, 0]]));
        self.at_size(dims.iter().product(), |this| {
            let x = this.fresh(ty, &dims);
            let x = this.transposed(&x, &order);
            this.scope.next_pick = Some(x.clone());
            let step = this.choose.pick(&[
                Self::unary,
                Self::binary,
                Self::pad,
                Self::conversion,
                Self::slice,
            ]);
            step(this).or(Some(x))
        })
    }

    /// Replaces nearly all of a grid by a function of its neighbours, once or in a loop.
    pub fn stencil(&mut self) -> Option<Value> {
        let sides = [self.choose.between(68, 75), self.choose.between(68, 83)];
        let dims =
            self.choose.pick(&[&sides[..], &sides, &[sides[0] * sides[1]], &[40, 35, 33]]).to_vec();
        let sizes: Vec<usize> = dims.iter().map(|size| size - self.choose.below(3)).collect();
        let step = |this: &mut Self, state: &[Value]| {
            let [a, b] = [(); 2].map(|()| this.fitted(&state[0], &sizes));
            let mut operands =
                vec![state[0].clone(), this.each("subtract", &[&a, &b], Trust::BITS)];
            for _ in &sizes {
                let start = this.choose.pick(&[1, 0, 1, 2, -1, 9]);
                operands.push(this.splat(S32, &[], start));
            }
            vec![this.moved(&dims, "dynamic-update-slice", &Vec::from_iter(&operands), "")]
        };
        self.at_size(5000, |this| {
            let grid = vec![this.input(S32, &dims, Data::Between(-99, 99))];
            if this.choose.one_in(3) {
                return step(this, &grid).pop();
            }
            this.looped(grid, vec![like(S32, &dims, Trust::BITS)], step)
        })
    }

    /// JAX's `argmax` or `argmin` of long rows, which finds the first NaN before any number.
    pub fn first_extreme(&mut self) -> Option<Value> {
        let ty = self.choose.pick(&[F32, S32, F64, Bf16, F16, U8]);
        let dims = [self.choose.size(5), self.choose.size(300), self.choose.pick(&[1, 1, 3, 8])];
        let data = self.choose.pick(&[Data::Edges, Data::Between(0, 3), Data::Between(0, 99)]);
        let (x, is_greatest) = (self.input(ty, &dims, data), self.choose.one_in(2));
        let edges = match ty {
            S32 => ["2147483647", "-2147483648"],
            U8 => ["255", "0"],
            _ => ["inf", "-inf"],
        };
        let index = self.choose.pick(&[S32, S64]);
        let reducer = self.scalar_function(&[ty, index, ty, index], |this, p| {
            let mut keeps = this.compare(&p[0], if is_greatest { "GT" } else { "LT" }, &p[2]);
            if ty.is_real_float() {
                let is_nan = this.compare(&p[0], "NE", &p[0]);
                keeps = this.each("or", &[&keeps, &is_nan], Trust::BITS);
            }
            let (equal, earlier) =
                (this.compare(&p[0], "EQ", &p[2]), this.compare(&p[1], "LT", &p[3]));
            let tie = this.each("and", &[&equal, &earlier], Trust::BITS);
            let wins = this.each("or", &[&keeps, &tie], Trust::BITS);
            [(keeps, 0), (wins, 1)]
                .map(|(flag, n)| this.each("select", &[&flag, &p[n], &p[n + 2]], Trust::BITS))
                .to_vec()
        });
        let initial = self.literal(ty, edges[usize::from(is_greatest)], Trust::BITS);
        let operands = [x, self.iota(index, &dims, 1), initial, self.splat(index, &[], 0)];
        let results = [ty, index]
            .map(|ty| like(ty, &[dims[0], dims[2]], Trust::BITS.computed(f64::INFINITY)));
        let attributes = "dimensions={1}, to_apply=$0";
        let mut results = self.variadic(&results, "reduce", &operands, attributes, &[reducer]);
        let positions = results.pop()?;
        self.output(positions);
        results.pop().filter(|_| self.choose.one_in(4))
    }

    /// A reduction that is long enough to be split into parts.
    pub fn long_reduction(&mut self) -> Option<Value> {
        let width = self.choose.pick(&[1, 1, 3, 17, 256, 300]);
        let length = self.choose.between(132_000, 150_000) / width;
        let ty = self.choose.pick(&[S32, F32]);
        let matrix = self.input(ty, &[length, width], Data::Between(-3, 3));
        let result = if self.choose.one_in(3) {
            let vector = self.input(ty, &[length], Data::Between(-3, 3));
            let attributes = "lhs_contracting_dims={0}, rhs_contracting_dims={0}";
            self.op(
                (ty, &[width], Trust::sum(9.0 * length as f64)),
                "dot",
                &[&vector, &matrix],
                attributes,
            )
        } else {
            let dimensions = if self.choose.one_in(3) { &[0, 1][..] } else { &[0] };
            self.reduced(&matrix, dimensions)
        };
        self.output(result)
    }
}
