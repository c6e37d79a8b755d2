//! An array with live sizes, and the masks and gathers that its operations are built from.

use std::ops::Range;

use crate::hlo::BinaryOp::{Add, Divide, Maximum, Minimum, Multiply, Remainder};
use crate::hlo::{Direction, Instruction, InstructionId as Id};
use crate::passes::constructors::index_type;
use crate::passes::rewriter::Rewriter;
use crate::shape::ElementType::S64;
use crate::shape::{ArrayShape, Shape};

/// An `s64` scalar within the bound, or `None` for the bound itself.
pub(super) type Size = Option<Id>;

#[derive(Clone)]
pub(super) struct Bounded {
    pub(super) data: Id,
    pub(super) sizes: Vec<Size>,
}

pub(super) fn clamp_size(r: &mut Rewriter<'_>, size: Id, bound: usize) -> Id {
    let size = r.convert(size, S64);
    let size = r.binary_with(Maximum, size, 0.0);
    r.binary_with(Minimum, size, bound as f64)
}

/// Sizes that should be equal are taken to be the least of them.
pub(super) fn least(r: &mut Rewriter<'_>, sizes: impl IntoIterator<Item = Size>) -> Size {
    sizes.into_iter().flatten().reduce(|a, b| r.binary(Minimum, a, b))
}

/// The least sizes of the arrays that have `rank` dimensions.
pub(super) fn common_sizes(r: &mut Rewriter<'_>, arrays: &[Bounded], rank: usize) -> Vec<Size> {
    let arrays = arrays.iter().filter(|array| array.sizes.len() == rank);
    (0..rank).map(|at| least(r, arrays.clone().map(|array| array.sizes[at]))).collect()
}

/// Whether each index of an array of `dims` is below `size` along `dimension`.
pub(super) fn is_live(r: &mut Rewriter<'_>, dims: &[usize], dimension: usize, size: Id) -> Id {
    let ty = index_type(dims[dimension]);
    let (positions, size) = (r.iota(ty, dims, dimension), r.convert(size, ty));
    r.compare(Direction::Lt, positions, size)
}

impl Bounded {
    pub(super) fn whole(r: &Rewriter<'_>, data: Id) -> Self {
        Self { data, sizes: vec![None; r[data].array().rank()] }
    }

    pub(super) fn is_whole(&self) -> bool {
        self.sizes.iter().all(Option::is_none)
    }

    pub(super) fn packed_shape(shape: &ArrayShape) -> Shape {
        let data = Shape::array(shape.element_type(), shape.dims());
        match shape.rank() {
            0 => data,
            rank => Shape::tuple([data].into_iter().chain(vec![Shape::scalar(S64); rank])),
        }
    }

    pub(super) fn pack(&self, r: &mut Rewriter<'_>) -> Id {
        if self.sizes.is_empty() {
            return self.data;
        }
        let mut parts = vec![self.data];
        parts.extend((0..self.sizes.len()).map(|at| self.size(r, at)));
        r.tuple(&parts)
    }

    pub(super) fn unpack(r: &mut Rewriter<'_>, value: Id) -> Self {
        let parts = r.results(value);
        let known = |(&size, &bound): (&Id, &usize)| {
            let constant = r[size].as_constant().and_then(|size| size.integer_at(0));
            (constant != Some(bound as i128)).then_some(size)
        };
        Self {
            data: parts[0],
            sizes: parts[1..].iter().zip(r[parts[0]].array().dims()).map(known).collect(),
        }
    }

    /// Applies `instruction` to the static arrays. Each result's first dimensions have `sizes`.
    pub(super) fn results(
        r: &mut Rewriter<'_>,
        instruction: &Instruction,
        operands: &[Self],
        sizes: &[Size],
    ) -> Vec<Self> {
        let data: Vec<Id> = operands.iter().map(|operand| operand.data).collect();
        let shape = instruction.shape.map_arrays(&mut ArrayShape::to_static);
        let value = r.add(instruction.op.clone(), &data, shape);
        let results = r.results(value);
        let sized = |data: Id| {
            let mut result = Self::whole(r, data);
            result.sizes.iter_mut().zip(sizes).for_each(|(size, given)| *size = *given);
            result
        };
        results.into_iter().map(sized).collect()
    }

    pub(super) fn size(&self, r: &mut Rewriter<'_>, dimension: usize) -> Id {
        let bound = r[self.data].array().dims()[dimension];
        self.sizes[dimension].unwrap_or_else(|| r.scalar(S64, bound as f64))
    }

    /// The product of some live sizes.
    pub(super) fn count(&self, r: &mut Rewriter<'_>, dimensions: Range<usize>) -> Id {
        dimensions.fold(r.scalar(S64, 1.0), |count, at| {
            let size = self.size(r, at);
            r.binary(Multiply, count, size)
        })
    }

    /// Puts the scalar `filler` past the live size of the chosen dimensions, which become whole.
    pub(super) fn fill(
        &self,
        r: &mut Rewriter<'_>,
        filler: Id,
        is_chosen: impl Fn(usize) -> bool,
    ) -> Self {
        let (mut filled, dims) = (self.clone(), r.dims(self.data));
        for at in (0..dims.len()).filter(|&at| is_chosen(at)) {
            if let Some(size) = filled.sizes[at].take() {
                let is_live = is_live(r, &dims, at, size);
                filled.data = r.select(is_live, filled.data, filler);
            }
        }
        filled
    }

    /// [`Self::fill`] with zeros.
    pub(super) fn extend(&self, r: &mut Rewriter<'_>, is_chosen: impl Fn(usize) -> bool) -> Self {
        let zero = r.scalar(r.element_type(self.data), 0.0);
        self.fill(r, zero, is_chosen)
    }

    pub(super) fn transpose(&self, r: &mut Rewriter<'_>, permutation: &[usize]) -> Self {
        let sizes = permutation.iter().map(|&at| self.sizes[at]).collect();
        Self { data: r.transpose(self.data, permutation), sizes }
    }

    /// Replaces a `group` of dimensions with new ones of the same total bound, keeping the order of
    /// the live elements. If there are more places than elements, the rest are zero.
    pub(super) fn refill(
        &self,
        r: &mut Rewriter<'_>,
        group: Range<usize>,
        bounds: &[usize],
        sizes: &[Size],
    ) -> Self {
        let dims = r.dims(self.data);
        let (before, after) = (&dims[..group.start], &dims[group.end..]);
        let length: usize = bounds.iter().product();
        let mut data = r.reshape(self.data, &[before, &[length], after].concat());
        let old: Vec<_> = group.clone().map(|at| (dims[at], self.sizes[at])).collect();
        let new: Vec<_> = bounds.iter().copied().zip(sizes.iter().copied()).collect();

        if !is_dense(&old) && length > 0 {
            let ranks = r.iota(S64, &[length], 0);
            let positions = change_radix(r, ranks, &old, true);
            data = r.take(data, positions, group.start);
        }
        if self.sizes[group.clone()].iter().any(Option::is_some) {
            let mut packed = Self::whole(r, data);
            packed.sizes[group.start] = Some(self.count(r, group.clone()));
            data = packed.extend(r, |_| true).data;
        }
        if !is_dense(&new) && length > 0 {
            let positions = r.iota(S64, &[length], 0);
            let ranks = change_radix(r, positions, &new, false);
            data = r.take(data, ranks, group.start);
        }
        let sizes = [&self.sizes[..group.start], sizes, &self.sizes[group.end..]].concat();
        Self { data: r.reshape(data, &[before, bounds, after].concat()), sizes }
    }
}

/// Whether the live elements of some dimensions, each a bound and a size, come before all others.
fn is_dense(dimensions: &[(usize, Size)]) -> bool {
    let significant = dimensions.iter().skip_while(|&&(bound, _)| bound == 1);
    significant.skip(1).all(|(_, size)| size.is_none())
}

/// Converts between an element's rank among the live ones and its position among all.
fn change_radix(
    r: &mut Rewriter<'_>,
    mut number: Id,
    dimensions: &[(usize, Size)],
    to_position: bool,
) -> Id {
    let (mut result, mut weight) = (r.scalar(S64, 0.0), r.scalar(S64, 1.0));
    for &(bound, size) in dimensions.iter().rev() {
        let bound = r.scalar(S64, bound as f64);
        let size = size.unwrap_or(bound);
        let (from, to) = if to_position { (size, bound) } else { (bound, size) };
        let digit = r.binary(Remainder, number, from);
        let term = r.binary(Multiply, digit, weight);
        result = r.binary(Add, result, term);
        (number, weight) = (r.binary(Divide, number, from), r.binary(Multiply, weight, to));
    }
    result
}
