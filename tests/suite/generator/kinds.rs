//! Kinds of program for which the compiler has a form of its own.

use hlojit::ElementType::{self, *};

use super::builder::{Builder, like, tuple_text};
use super::data::Data;
use super::value::{Trust, TypeFacts, Value, braces, list};

impl Builder<'_> {
    /// Adds updates of zeros to an array with zeros of both signs, in a loop or not.
    pub fn sparse_sums(&mut self) -> Option<Value> {
        let ty = self.choose.pick(&[F32, F32, F64, S32]);
        let dims = [self.choose.pick(&[20, 90, 600]), self.choose.between(1, 12)];
        let start = if self.choose.one_in(2) {
            self.splat(ty, &dims, 0)
        } else {
            self.with_signed_zeros(ty, &dims)
        };
        let rows = self.with_signed_zeros(ty, &[2, dims[1]]);
        let add_some = |this: &mut Self, mut sum: Value, rows: &Value| {
            for _ in 0..this.choose.between(1, 3) {
                let term = match this.choose.one_in(4) {
                    true => this.sparse_in_branches(&dims, rows),
                    false => this.scaled_sparse(&dims, rows),
                };
                let (opcode, terms) = this.choose.pick(&[
                    ("add", [&sum, &term]),
                    ("add", [&term, &sum]),
                    ("subtract", [&sum, &term]),
                ]);
                sum = this.each(opcode, &terms, Trust::whole(1e4));
            }
            sum
        };
        if self.choose.one_in(3) {
            let sum = add_some(self, start, &rows);
            return self.output(sum);
        }
        let invariants = vec![like(ty, &dims, Trust::whole(1e4)), like(ty, &rows.dims, rows.trust)];
        let sum = self.looped(vec![start, rows], invariants, |this, state| {
            vec![add_some(this, state[0].clone(), &state[1]), state[1].clone()]
        })?;
        self.output(sum)
    }

    fn with_signed_zeros(&mut self, ty: ElementType, dims: &[usize]) -> Value {
        let [a, b] = [(); 2].map(|()| self.input(ty, dims, Data::Between(-1, 1)));
        self.each("multiply", &[&a, &b], Trust::whole(1.0))
    }

    fn scaled_sparse(&mut self, dims: &[usize], rows: &Value) -> Value {
        let (term, factor) = (self.sparse(dims, rows), self.choose.pick(&[1, 1, 2, -1]));
        let factor = self.splat(rows.ty, dims, factor);
        self.each("multiply", &[&term, &factor], term.trust)
    }

    /// A conditional, each of whose branches gives zeros or [`Self::sparse`].
    fn sparse_in_branches(&mut self, dims: &[usize], rows: &Value) -> Value {
        let (given, result) =
            ([like(rows.ty, &rows.dims, rows.trust)], [like(rows.ty, dims, Trust::whole(4.0))]);
        let (selector, argument) =
            (self.indices(S32, &[], 1), self.pack(std::slice::from_ref(rows)));
        let branches = [(); 2].map(|()| {
            self.computation(|this| {
                let tuple = this.parameter(tuple_text(&given));
                let rows = this.unpack(tuple, &given).remove(0);
                let term = if this.choose.one_in(2) {
                    this.sparse(dims, &rows)
                } else {
                    this.splat(rows.ty, dims, 0)
                };
                this.pack(&[term])
            })
        });
        let (operands, attributes) =
            ([selector.id, argument, argument], "branch_computations={$0, $1}");
        let tuple = self.raw(tuple_text(&result), "conditional", &operands, attributes, &branches);
        self.unpack(tuple, &result).remove(0)
    }

    /// Zeros with two rows put in.
    fn sparse(&mut self, dims: &[usize], rows: &Value) -> Value {
        let (zero, zeros) = (self.splat(rows.ty, &[], 0), self.splat(rows.ty, dims, 0));
        let result = (rows.ty, dims, Trust::whole(4.0));
        match self.choose.below(3) {
            0 => {
                let low = self.choose.below(3);
                self.op(
                    result,
                    "pad",
                    &[rows, &zero],
                    &format!("padding={low}_{}x0_0", dims[0] - 2 - low),
                )
            }
            1 => {
                let (row, column) = (self.indices(S32, &[], 4), self.splat(S32, &[], 0));
                self.op(result, "dynamic-update-slice", &[&zeros, rows, &row, &column], "")
            }
            _ => {
                let (indices, add) =
                    (self.indices(S32, &[2], 3), self.binary_function(rows.ty, "add"));
                let attributes = "update_window_dims={1}, inserted_window_dims={0}, scatter_dims_to_operand_dims={0}, index_vector_dim=1, to_apply=$0";
                let operands = [zeros, indices, rows.clone()];
                self.variadic(
                    &[like(rows.ty, dims, result.2)],
                    "scatter",
                    &operands,
                    attributes,
                    &[add],
                )
                .remove(0)
            }
        }
    }

    /// Elementwise steps on integers of one narrow width, with long rows.
    pub fn narrow_arithmetic(&mut self) -> Option<Value> {
        let types = self.choose.pick(&[[U8, S8], [U8, U8], [S16, U16]]);
        let dims = [self.choose.between(1, 3), self.choose.pick(&[16, 33, 64, 100, 150, 3000])];
        let mut x = self.input(types[0], &dims, Data::Edges);
        for _ in 0..self.choose.between(1, 6) {
            let (ty, along) = (x.ty, self.choose.below(3));
            let other = match dims.get(along) {
                Some(&size) => {
                    let line = self.input(ty, &[size], Data::Edges);
                    self.broadcast(&line, &dims, &[along])
                }
                None if self.choose.one_in(3) => {
                    self.moved(&dims, "reverse", &[&x], "dimensions={1}")
                }
                None => self.input(ty, &dims, Data::Edges),
            };
            x = match self.choose.below(8) {
                0 | 1 => {
                    let opcode = self
                        .choose
                        .pick(&["add", "subtract", "multiply", "maximum", "minimum", "xor", "and"]);
                    self.each(opcode, &[&x, &other], Trust::BITS)
                }
                2 => {
                    let opcode = self.choose.pick(&[
                        "shift-left",
                        "shift-right-logical",
                        "shift-right-arithmetic",
                    ]);
                    let amount = self.choose.below(ty.bits() as usize + 1);
                    let amount = self.splat(ty, &dims, amount as i64);
                    self.each(opcode, &[&x, &amount], Trust::BITS)
                }
                3 | 4 => {
                    let direction = self.choose.pick(&["EQ", "NE", "LT", "LE", "GT", "GE"]);
                    let (truth, negated) = (
                        self.compare(&x, direction, &other),
                        self.each("not", &[&other], Trust::BITS),
                    );
                    if self.choose.one_in(3) {
                        self.output(truth.clone());
                    }
                    self.each("select", &[&truth, &x, &negated], Trust::BITS)
                }
                5 if ty == U8 => {
                    let (length, ty) = (
                        self.choose.pick(&[1, 3, 16, 21, 256, 300]),
                        self.choose.pick(&[U8, U8, S8, F32]),
                    );
                    let table = self.input(ty, &[length], Data::Between(0, 99));
                    let attributes = "offset_dims={}, collapsed_slice_dims={0}, start_index_map={0}, index_vector_dim=2, slice_sizes={1}";
                    let indices = self.converted(&x, S32);
                    let found = self.moved(&dims, "gather", &[&table, &indices], attributes);
                    self.converted(&found, U8)
                }
                6 if ty.is_signed() => {
                    let opcode = self.choose.pick(&["abs", "negate"]);
                    self.each(opcode, &[&x], Trust::BITS)
                }
                _ => self.op(
                    (types[usize::from(ty == types[0])], &dims, Trust::BITS),
                    "convert",
                    &[&x],
                    "",
                ),
            };
        }
        self.output(x)
    }

    /// A loop that replaces some rows of its state at each step, as a batch of simulations restarts.
    pub fn restarts(&mut self) -> Option<Value> {
        let ty = self.choose.pick(&[S32, S32, U8, S16]);
        let (rank, elements) = (self.choose.between(2, 3), self.choose.pick(&[100, 2000, 20_000]));
        let dims = self.choose.dims(rank, elements);
        let values = [(); 2].map(|()| self.input(ty, &dims, Data::Between(0, 99)));
        let invariants = vec![like(ty, &dims, Trust::BITS); 2];
        let body = |this: &mut Self, state: &[Value]| {
            let deciding: Vec<usize> = (0..rank).filter(|_| this.choose.one_in(2)).collect();
            let sizes: Vec<usize> = deciding.iter().map(|&axis| dims[axis]).collect();
            let (levels, least) = (this.fitted(&state[0], &sizes), this.splat(ty, &sizes, 50));
            let is_high = this.compare(&levels, "GT", &least);
            let is_high = this.broadcast(&is_high, &dims, &deciding);
            let new = this.each("add", &[&state[0], &state[1]], Trust::BITS);
            let mut sides = [if this.choose.one_in(2) { &new } else { &state[1] }, &state[0]];
            if this.choose.one_in(2) {
                sides.reverse();
            }
            vec![
                this.each("select", &[&is_high, sides[0], sides[1]], Trust::BITS),
                state[1].clone(),
            ]
        };
        self.at_size(elements, |this| this.looped(values.into(), invariants, body))
    }

    /// A loop of any steps on a batch of short records.
    pub fn batched_loop(&mut self) -> Option<Value> {
        let (batch, record) = (self.choose.pick(&[16, 17, 40, 96, 100]), self.choose.between(2, 5));
        let shapes =
            [vec![batch, record], vec![3, batch, record], vec![batch, 2, record], vec![batch]];
        let shapes = [self.choose.pick(&shapes[..3]), self.choose.pick(&shapes)];
        let values = shapes.each_ref().map(|dims| self.input(S32, dims, Data::Between(-99, 99)));
        let invariants = shapes.iter().map(|dims| like(S32, dims, Trust::BITS)).collect();
        let last = self.at_size(3 * batch * record, |this| {
            this.looped(values.into(), invariants, Self::next_state)
        })?;
        self.output(last)
    }

    /// Many updates of a small table, which may have a batch, in an order that does not matter.
    pub fn histogram(&mut self) -> Option<Value> {
        let (ty, opcode) = self.choose.pick(&[
            (S32, "add"),
            (F32, "add"),
            (F32, "maximum"),
            (U8, "xor"),
            (S64, "minimum"),
        ]);
        let (bins, count) = (self.choose.pick(&[1, 7, 40]), self.choose.between(1, 2500));
        let (batch, attributes) = match self.choose.pick(&[0, 0, 2, 5]) {
            0 => (
                vec![],
                "inserted_window_dims={0}, scatter_dims_to_operand_dims={0}, index_vector_dim=1",
            ),
            rows => (
                vec![rows],
                "inserted_window_dims={1}, scatter_dims_to_operand_dims={1}, input_batching_dims={0}, scatter_indices_batching_dims={0}, index_vector_dim=2",
            ),
        };
        let [table_dims, dims] = [bins, count].map(|last| [&batch[..], &[last]].concat());
        let table = self.input(ty, &table_dims, Data::Between(0, 99));
        let indices = self.input(S32, &dims, Data::Between(-2, bins as i64 + 2));
        let operands = [table, indices, self.input(ty, &dims, Data::Between(0, 99))];
        let attributes = format!("update_window_dims={{}}, {attributes}, to_apply=$0");
        let (like, combiner) =
            (like(ty, &table_dims, Trust::BITS), self.binary_function(ty, opcode));
        let counts =
            self.variadic(&[like], "scatter", &operands, &attributes, &[combiner]).remove(0);
        self.output(counts)
    }

    pub fn large_window(&mut self) -> Option<Value> {
        let (ty, opcode) =
            self.choose.pick(&[(S32, "add"), (F32, "maximum"), (S32, "xor"), (U8, "minimum")]);
        let dims = [self.choose.pick(&[1, 3, 40]), self.choose.pick(&[70, 150, 400])];
        let (mut result, mut parts) = (Vec::new(), [Vec::new(), Vec::new(), Vec::new()]);
        for length in dims {
            let size = self.choose.between(1, length.min(150));
            let [stride, low, high] = [[1, 1, 2, 5], [0, 0, 1, size / 2], [0, 0, 2, size - 1]]
                .map(|all| self.choose.pick(&all));
            result.push((length + low + high - size) / stride + 1);
            parts[0].push(size.to_string());
            parts[1].push(stride.to_string());
            parts[2].push(format!("{low}_{high}"));
        }
        let [size, stride, pad] = parts.map(|part| list(part, "x"));
        let attributes = format!("window={{size={size} stride={stride} pad={pad}}}, to_apply=$0");
        let operands = [self.input(ty, &dims, Data::Between(0, 250)), self.splat(ty, &[], 0)];
        let reducer = self.binary_function(ty, opcode);
        let like = like(ty, &result, Trust::whole(250.0));
        let reduced =
            self.variadic(&[like], "reduce-window", &operands, &attributes, &[reducer]).remove(0);
        self.output(reduced)
    }

    /// A product with narrow weights, which have scales or are packed in nibbles.
    pub fn quantized_product(&mut self) -> Option<Value> {
        let (rows, blocks, columns) = (
            self.choose.pick(&[1, 1, 2, 7, 20]),
            self.choose.between(1, 9),
            self.choose.between(5, 70),
        );
        let half = self.choose.pick(&[8, 16, 16, 5]);
        let terms = 2 * half * blocks;
        let narrow = if self.choose.one_in(3) {
            let packed = self.input(U8, &[columns, blocks, half], Data::Edges);
            let parts = [("and", 15), ("shift-right-logical", 4)].map(|(opcode, number)| {
                let number = self.splat(U8, &packed.dims, number);
                self.each(opcode, &[&packed, &number], Trust::BITS)
            });
            let nibbles = self.moved(
                &[columns, blocks, 2 * half],
                "concatenate",
                &[&parts[0], &parts[1]],
                "dimensions={2}",
            );
            self.reshape(&nibbles, &[columns, terms])
        } else {
            let ty = self.choose.pick(&[S8, U8, S4, U4, F8E4M3Fn, F8E5M2, Bf16, F16]);
            self.input(ty, &[columns, terms], Data::Between(if ty.is_signed() { -7 } else { 0 }, 7))
        };
        let trust = Trust::sum(1e6);
        let wide = self.op((F32, &narrow.dims, trust), "convert", &[&narrow], "");
        let along = usize::from(self.choose.one_in(5));
        let scales = self.input(F32, &[wide.dims[along]], Data::Between(-4, 4));
        let scales = self.broadcast(&scales, &wide.dims, &[along]);
        let mut weights = self.each("multiply", &[&wide, &scales], trust);
        let summed = self.choose.below(2);
        if summed == 0 {
            weights = self.transposed(&weights, &[1, 0]);
        }
        let x = self.input(F32, &[rows, terms], Data::Between(-9, 9));
        let attributes =
            format!("lhs_contracting_dims={{1}}, rhs_contracting_dims={}", braces(&[summed]));
        let product = self.op((F32, &[rows, columns], trust), "dot", &[&x, &weights], &attributes);
        self.output(product)
    }
}
