//! Constructors that infer static, row-major shapes, and add nothing where nothing would change.

use super::rewriter::Rewriter;
use crate::hlo::{
    BinaryOp, ComputationId, Direction, DotDimensions, Gather, InstructionId as Id, Op, Operands,
    PadDimension, Scatter, SliceDimension, UnaryOp,
};
use crate::literal::ArrayLiteral;
use crate::shape::{Dims, ElementType, Shape, other_dimensions};

/// The entries of `values` at `positions`.
pub(super) fn pick(values: &[usize], positions: &[usize]) -> Dims {
    positions.iter().map(|&position| values[position]).collect()
}

/// The narrower of `s32` and `s64` that can count to `count`.
pub(super) fn index_type(count: usize) -> ElementType {
    if i32::try_from(count).is_ok() { ElementType::S32 } else { ElementType::S64 }
}

pub(super) fn is_identity(permutation: &[usize]) -> bool {
    permutation.iter().copied().eq(0..permutation.len())
}

/// The operand dimension for each of a scatter's `update_window_dims`.
pub(super) fn window_dimensions(scatter: &Scatter, rank: usize) -> Dims {
    other_dimensions(
        rank,
        &[&scatter.inserted_window_dims[..], &scatter.input_batching_dims[..]].concat(),
    )
}

/// The size of a scatter's window in each of the `rank` dimensions of its operand.
pub(super) fn scatter_window(scatter: &Scatter, rank: usize, update_dims: &[usize]) -> Dims {
    let mut sizes = Dims::from_elem(1, rank);
    for (dimension, &at) in
        window_dimensions(scatter, rank).into_iter().zip(&scatter.update_window_dims)
    {
        sizes[dimension] = update_dims[at];
    }
    sizes
}

impl Rewriter<'_> {
    /// Adds an instruction whose result has the element type of its first operand.
    pub(super) fn add_with_dims(&mut self, op: Op, operands: &[Id], dims: &[usize]) -> Id {
        self.add(op, operands, Shape::array(self.element_type(operands[0]), dims))
    }

    pub(super) fn constant(&mut self, value: ArrayLiteral) -> Id {
        let shape = value.shape().clone();
        self.add(Op::constant(value), &[], shape)
    }

    /// A scalar constant of any type. Floats round, and integers saturate.
    pub(super) fn scalar(&mut self, ty: ElementType, value: f64) -> Id {
        self.constant(ArrayLiteral::scalar_from_f64(ty, value))
    }

    /// A scalar constant with the low bits of `bits`.
    pub(super) fn scalar_bits(&mut self, ty: ElementType, bits: u64) -> Id {
        let bits = bits & u64::MAX >> 64u32.saturating_sub(ty.bits());
        self.constant(ArrayLiteral::from_element(ty, &u128::from(bits).to_le_bytes()))
    }

    /// An array whose elements are all `value`.
    pub(super) fn full(&mut self, ty: ElementType, dims: &[usize], value: f64) -> Id {
        let scalar = self.scalar(ty, value);
        self.broadcast(scalar, dims, &[])
    }

    pub(super) fn iota(&mut self, ty: ElementType, dims: &[usize], dimension: usize) -> Id {
        self.add(Op::Iota { dimension }, &[], Shape::array(ty, dims))
    }

    /// Adds an elementwise operation. Scalar operands are broadcast to the others' dimensions.
    pub(super) fn elementwise(&mut self, op: Op, operands: &[Id], ty: ElementType) -> Id {
        let array = operands.iter().find(|&&operand| self[operand].array().rank() > 0);
        let dims = array.map_or_else(Dims::new, |&array| self.dims(array));
        let mut operands = Operands::from_slice(operands);
        for operand in &mut operands {
            if self[*operand].array().rank() < dims.len() {
                *operand = self.broadcast(*operand, &dims, &[]);
            }
        }
        self.add(op, &operands, Shape::array(ty, &dims))
    }

    pub(super) fn unary(&mut self, op: UnaryOp, operand: Id) -> Id {
        let ty = match op {
            UnaryOp::Abs | UnaryOp::Real | UnaryOp::Imag => self.element_type(operand).real_type(),
            UnaryOp::IsFinite => ElementType::Pred,
            _ => self.element_type(operand),
        };
        self.elementwise(Op::Unary(op), &[operand], ty)
    }

    /// Either operand may be a scalar.
    pub(super) fn binary(&mut self, op: BinaryOp, lhs: Id, rhs: Id) -> Id {
        let ty = self.element_type(lhs);
        let ty = if op == BinaryOp::Complex { ty.complex_type().unwrap_or(ty) } else { ty };
        self.elementwise(Op::Binary(op), &[lhs, rhs], ty)
    }

    /// A binary operation with a constant on the right.
    pub(super) fn binary_with(&mut self, op: BinaryOp, lhs: Id, rhs: f64) -> Id {
        let rhs = self.scalar(self.element_type(lhs), rhs);
        self.binary(op, lhs, rhs)
    }

    /// Either operand may be a scalar.
    pub(super) fn compare(&mut self, direction: Direction, lhs: Id, rhs: Id) -> Id {
        let op = Op::Compare { direction, total_order: false };
        self.elementwise(op, &[lhs, rhs], ElementType::Pred)
    }

    /// A comparison with a constant on the right.
    pub(super) fn compare_with(&mut self, direction: Direction, lhs: Id, rhs: f64) -> Id {
        let rhs = self.scalar(self.element_type(lhs), rhs);
        self.compare(direction, lhs, rhs)
    }

    /// Any operand may be a scalar.
    pub(super) fn select(&mut self, predicate: Id, on_true: Id, on_false: Id) -> Id {
        self.elementwise(Op::Select, &[predicate, on_true, on_false], self.element_type(on_true))
    }

    pub(super) fn convert(&mut self, operand: Id, ty: ElementType) -> Id {
        if self.element_type(operand) == ty {
            return operand;
        }
        self.elementwise(Op::Convert, &[operand], ty)
    }

    /// Only between types of one width.
    pub(super) fn bitcast_convert(&mut self, operand: Id, ty: ElementType) -> Id {
        if self.element_type(operand) == ty {
            return operand;
        }
        self.elementwise(Op::BitcastConvert, &[operand], ty)
    }

    /// Operand dimension `i` becomes dimension `dimensions[i]` of `dims`.
    pub(super) fn broadcast(&mut self, operand: Id, dims: &[usize], dimensions: &[usize]) -> Id {
        if dimensions.len() == dims.len() && is_identity(dimensions) {
            return operand;
        }
        self.add_with_dims(Op::Broadcast { dimensions: dimensions.into() }, &[operand], dims)
    }

    pub(super) fn reshape(&mut self, operand: Id, dims: &[usize]) -> Id {
        if self[operand].array().dims() == dims {
            return operand;
        }
        self.add_with_dims(Op::Reshape, &[operand], dims)
    }

    /// Result dimension `i` is operand dimension `permutation[i]`.
    pub(super) fn transpose(&mut self, operand: Id, permutation: &[usize]) -> Id {
        if is_identity(permutation) {
            return operand;
        }
        let dims = pick(self[operand].array().dims(), permutation);
        self.add_with_dims(Op::Transpose { permutation: permutation.into() }, &[operand], &dims)
    }

    pub(super) fn reverse(&mut self, operand: Id, dimensions: &[usize]) -> Id {
        if dimensions.is_empty() {
            return operand;
        }
        let op = Op::Reverse { dimensions: dimensions.into() };
        self.add_with_dims(op, &[operand], &self.dims(operand))
    }

    pub(super) fn slice(&mut self, operand: Id, ranges: Vec<SliceDimension>) -> Id {
        let size = |range: &SliceDimension| (range.limit - range.start).div_ceil(range.stride);
        let dims: Dims = ranges.iter().map(size).collect();
        if self[operand].array().dims() == &dims[..] {
            return operand;
        }
        self.add_with_dims(Op::Slice(ranges), &[operand], &dims)
    }

    /// The block of `sizes` whose first element is at `starts`.
    pub(super) fn block(&mut self, operand: Id, starts: &[usize], sizes: &[usize]) -> Id {
        let range = |(&start, size)| SliceDimension { start, limit: start + size, stride: 1 };
        self.slice(operand, starts.iter().zip(sizes).map(range).collect())
    }

    /// The positions `start..limit` of one dimension, and all of the others.
    pub(super) fn slice_along(
        &mut self,
        operand: Id,
        dimension: usize,
        start: usize,
        limit: usize,
    ) -> Id {
        let mut sizes = self.dims(operand);
        let mut starts = Dims::from_elem(0, sizes.len());
        (starts[dimension], sizes[dimension]) = (start, limit - start);
        self.block(operand, &starts, &sizes)
    }

    pub(super) fn pad(&mut self, operand: Id, value: Id, padding: Vec<PadDimension>) -> Id {
        if padding.iter().all(|edge| *edge == PadDimension::default()) {
            return operand;
        }
        let padded = |(&size, edge): (&usize, &PadDimension)| {
            let dilated = size + size.saturating_sub(1) * edge.interior;
            (dilated as i64).wrapping_add(edge.low).wrapping_add(edge.high) as usize
        };
        let dims: Dims = self[operand].array().dims().iter().zip(&padding).map(padded).collect();
        self.add_with_dims(Op::Pad(padding), &[operand, value], &dims)
    }

    /// Pads the two ends of one dimension.
    pub(super) fn pad_along(
        &mut self,
        operand: Id,
        value: Id,
        dimension: usize,
        low: i64,
        high: i64,
    ) -> Id {
        let mut padding = vec![PadDimension::default(); self[operand].array().rank()];
        padding[dimension] = PadDimension { low, high, interior: 0 };
        self.pad(operand, value, padding)
    }

    pub(super) fn concatenate(&mut self, operands: &[Id], dimension: usize) -> Id {
        if let [only] = operands {
            return *only;
        }
        let mut dims = self.dims(operands[0]);
        dims[dimension] = operands.iter().map(|&part| self[part].array().dims()[dimension]).sum();
        self.add_with_dims(Op::Concatenate { dimension }, operands, &dims)
    }

    pub(super) fn dynamic_slice(&mut self, operand: Id, starts: &[Id], sizes: &[usize]) -> Id {
        self.add_with_dims(Op::DynamicSlice, &[&[operand], starts].concat(), sizes)
    }

    pub(super) fn dynamic_update_slice(&mut self, operand: Id, update: Id, starts: &[Id]) -> Id {
        let operands = [&[operand, update], starts].concat();
        self.add_with_dims(Op::DynamicUpdateSlice, &operands, &self.dims(operand))
    }

    /// The entries along `dimension` that a vector of `positions` chooses, each clamped into range.
    pub(super) fn take(&mut self, array: Id, positions: Id, dimension: usize) -> Id {
        let mut dims = self.dims(array);
        let mut gather = Gather {
            offset_dims: other_dimensions(dims.len(), &[dimension]),
            collapsed_slice_dims: Dims::from_elem(dimension, 1),
            start_index_map: Dims::from_elem(dimension, 1),
            index_vector_dim: 1,
            slice_sizes: dims.clone(),
            ..Gather::default()
        };
        gather.slice_sizes[dimension] = 1;
        dims[dimension] = self[positions].array().element_count();
        self.add_with_dims(Op::Gather(Box::new(gather)), &[array, positions], &dims)
    }

    /// A computation that applies `op` to two scalars.
    pub(super) fn reducer(&mut self, op: BinaryOp, ty: ElementType) -> ComputationId {
        let parameters = [Shape::scalar(ty), Shape::scalar(ty)];
        self.computation(op.name(), &parameters, |r, pair| r.binary(op, pair[0], pair[1]))
    }

    pub(super) fn reduce(
        &mut self,
        op: BinaryOp,
        operand: Id,
        initial: Id,
        dimensions: &[usize],
    ) -> Id {
        let reducer = self.reducer(op, self.element_type(operand));
        let dims = self.dims(operand);
        let dims = pick(&dims, &other_dimensions(dims.len(), dimensions));
        let op = Op::Reduce { dimensions: dimensions.into(), reducer };
        self.add_with_dims(op, &[operand, initial], &dims)
    }

    pub(super) fn sum(&mut self, operand: Id, dimensions: &[usize]) -> Id {
        let zero = self.scalar(self.element_type(operand), 0.0);
        self.reduce(BinaryOp::Add, operand, zero, dimensions)
    }

    pub(super) fn dot(&mut self, lhs: Id, rhs: Id, numbers: DotDimensions, ty: ElementType) -> Id {
        let free = |operand: Id, batch: &[usize], contracting: &[usize]| {
            let dims = self[operand].array().dims();
            pick(dims, &other_dimensions(dims.len(), &[batch, contracting].concat()))
        };
        let mut dims = pick(self[lhs].array().dims(), &numbers.lhs_batch);
        dims.extend(free(lhs, &numbers.lhs_batch, &numbers.lhs_contracting));
        dims.extend(free(rhs, &numbers.rhs_batch, &numbers.rhs_contracting));
        self.add(Op::Dot(Box::new(numbers)), &[lhs, rhs], Shape::array(ty, &dims))
    }

    pub(super) fn tuple(&mut self, elements: &[Id]) -> Id {
        let shape = Shape::tuple(elements.iter().map(|&element| self[element].shape.clone()));
        self.add(Op::Tuple, elements, shape)
    }

    /// An element of a tuple.
    pub(super) fn element(&mut self, tuple: Id, index: usize) -> Id {
        if self[tuple].op == Op::Tuple {
            return self[tuple].operands[index];
        }
        let shape = self[tuple].shape.subshape(&[index]).expect("the tuple has the element");
        self.add(Op::GetTupleElement(index), &[tuple], shape.clone())
    }

    pub(super) fn elements(&mut self, tuple: Id) -> Vec<Id> {
        let count = self[tuple].shape.as_tuple().map_or(0, <[Shape]>::len);
        (0..count).map(|index| self.element(tuple, index)).collect()
    }

    /// The results of a variadic operation, which is a tuple unless there is just one.
    pub(super) fn results(&mut self, value: Id) -> Vec<Id> {
        if self[value].shape.as_tuple().is_some() { self.elements(value) } else { vec![value] }
    }

    /// Undoes [`Self::results`] for an instruction of `shape`.
    pub(super) fn pack(&mut self, results: &[Id], shape: &Shape) -> Id {
        if shape.as_tuple().is_some() { self.tuple(results) } else { results[0] }
    }

    /// The `s32` size of a dimension that may be dynamic.
    pub(super) fn live_size(&mut self, array: Id, dimension: usize) -> Id {
        self.add(Op::GetDimensionSize { dimension }, &[array], Shape::scalar(ElementType::S32))
    }

    pub(super) fn flatten(&mut self, array: Id) -> Id {
        self.reshape(array, &[self[array].array().element_count()])
    }

    /// The row-major position of each element of an array of `dims`.
    pub(super) fn positions(&mut self, ty: ElementType, dims: &[usize]) -> Id {
        let flat = self.iota(ty, &[dims.iter().product()], 0);
        self.reshape(flat, dims)
    }

    /// Applies a computation of scalars, with one result, to each element.
    pub(super) fn map(&mut self, computation: ComputationId, operands: &[Id]) -> Id {
        let ty = self.module[computation].result_shape().expect_array().element_type();
        self.elementwise(Op::Map { computation }, operands, ty)
    }

    pub(super) fn call(&mut self, computation: ComputationId, operands: &[Id]) -> Id {
        let shape = self.module[computation].result_shape().clone();
        self.add(Op::Call { computation }, operands, shape)
    }

    /// A loop of `trips` steps. `step` is given an `s64` counter, the `carried` values and the
    /// `fixed` ones, and returns the next carried values. The result is their last state.
    pub(super) fn counted_loop(
        &mut self,
        trips: usize,
        carried: &[Id],
        fixed: &[Id],
        step: impl FnOnce(&mut Rewriter<'_>, Id, &[Id], &[Id]) -> Vec<Id>,
    ) -> Vec<Id> {
        let zero = self.scalar(ElementType::S64, 0.0);
        let is_early = |r: &mut Rewriter<'_>, state: &[Id]| {
            let limit = r.scalar_bits(ElementType::S64, trips as u64);
            r.compare(Direction::Lt, state[0], limit)
        };
        let last = self.while_loop(&[&[zero], carried, fixed].concat(), is_early, |r, state| {
            let (carried, fixed) = state[1..].split_at(carried.len());
            let next = step(r, state[0], carried, fixed);
            let counter = r.binary_with(BinaryOp::Add, state[0], 1.0);
            [&[counter], &next[..], fixed].concat()
        });
        last[1..=carried.len()].to_vec()
    }

    /// Replaces a state by what `step` makes of it for as long as it `goes_on`, and gives the last one.
    pub(super) fn while_loop(
        &mut self,
        initial: &[Id],
        goes_on: impl FnOnce(&mut Rewriter<'_>, &[Id]) -> Id,
        step: impl FnOnce(&mut Rewriter<'_>, &[Id]) -> Vec<Id>,
    ) -> Vec<Id> {
        let initial = self.tuple(initial);
        let state = [self[initial].shape.clone()];
        let condition = self.computation("more", &state, |r, parameters| {
            let state = r.elements(parameters[0]);
            goes_on(r, &state)
        });
        let body = self.computation("step", &state, |r, parameters| {
            let state = r.elements(parameters[0]);
            let next = step(r, &state);
            r.tuple(&next)
        });
        let [shape] = state;
        let last = self.add(Op::While { condition, body }, &[initial], shape);
        self.elements(last)
    }
}
