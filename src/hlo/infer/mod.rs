//! Shape inference: the one statement of what each operation accepts and gives.

mod collective;
mod control;
mod elementwise;
mod indexing;
mod linear;
mod movement;
mod ragged_dot;
mod reduction;
mod scan;

use smallvec::SmallVec;

use super::{Computation, ComputationId, Op};
use crate::error::{Error, Result, bail, ensure};
use crate::shape::{ArrayShape, ElementType, MAX_ARRAY_BYTES, Shape};

/// Checks an operation against its operands, which are within the limits, and gives its result.
///
/// `declared` supplies what the operation does not say, such as a reshape's sizes or a dot's type,
/// and is otherwise ignored. Layouts are ignored too. A dimension that comes from a dynamic one is
/// dynamic, but the two kinds are accepted for each other, as in XLA.
pub(crate) fn infer_shape(
    computations: &[Computation],
    op: &Op,
    operands: &[&Shape],
    declared: Option<&Shape>,
) -> Result<Shape> {
    let site = Site { computations, operands, declared };
    let array = match op {
        Op::Unary(op) => site.unary(*op),
        Op::Binary(op) => site.binary(*op),
        Op::Compare { direction, total_order } => site.compare(*direction, *total_order),
        Op::Select => site.select(),
        Op::Clamp => site.clamp(),
        Op::Fma => site.fma(),
        Op::Convert => site.convert(),
        Op::BitcastConvert => site.bitcast_convert(),
        Op::StochasticConvert => site.stochastic_convert(),
        Op::ReducePrecision { exponent_bits, .. } => site.reduce_precision(*exponent_bits),
        Op::Map { computation } => site.map(*computation),
        Op::Intrinsic(intrinsic) => site.intrinsic(*intrinsic),
        Op::Rng(distribution) => site.rng(*distribution),

        Op::Iota { dimension } => site.iota(*dimension),
        Op::Broadcast { dimensions } => site.broadcast(dimensions),
        Op::Reshape => site.reshape(),
        Op::Bitcast => site.bitcast(),
        Op::Transpose { permutation } => site.transpose(permutation),
        Op::Reverse { dimensions } => site.reverse(dimensions),
        Op::Slice(ranges) => site.slice(ranges),
        Op::Pad(padding) => site.pad(padding),
        Op::Concatenate { dimension } => site.concatenate(*dimension),
        Op::GetDimensionSize { dimension } => site.get_dimension_size(*dimension),
        Op::SetDimensionSize { dimension } => site.set_dimension_size(*dimension),
        Op::DynamicReshape => site.dynamic_reshape(),

        Op::DynamicSlice => site.dynamic_slice(),
        Op::DynamicUpdateSlice => site.dynamic_update_slice(),
        Op::Gather(gather) => site.gather(gather),
        Op::Scatter { dimensions, combiner } => return site.scatter(dimensions, *combiner),

        Op::Reduce { dimensions, reducer } => return site.reduce(dimensions, *reducer),
        Op::ReduceWindow { window, reducer } => return site.reduce_window(window, *reducer),
        Op::SelectAndScatter { window, select, scatter } => {
            site.select_and_scatter(window, *select, *scatter)
        }
        Op::Sort { dimension, comparator, .. } => return site.sort(*dimension, *comparator),
        Op::TopK { k, .. } => return site.top_k(*k),
        Op::BatchNormInference(norm) => site.batch_norm_inference(norm),
        Op::BatchNormTraining(norm) => return site.batch_norm_training(norm),
        Op::BatchNormGrad(norm) => return site.batch_norm_grad(norm),

        Op::Dot(dimensions) => site.dot(dimensions),
        Op::RaggedDot(ragged) => site.ragged_dot(ragged),
        Op::Convolution(convolution) => site.convolution(convolution),
        Op::Fft { fft_type, lengths } => site.fft(*fft_type, lengths),
        Op::Cholesky { .. } => site.cholesky(),
        Op::TriangularSolve(solve) => site.triangular_solve(solve),

        Op::Parameter(_) => return site.shapes::<0>().and(site.declared().cloned()),
        Op::Constant(literal) => return site.shapes::<0>().map(|[]| literal.shape()),
        Op::Copy | Op::OptimizationBarrier => return site.shapes().map(|[shape]| shape.clone()),
        Op::Tuple => return Ok(Shape::tuple(operands.iter().copied().cloned())),
        Op::GetTupleElement(index) => return site.get_tuple_element(*index),
        Op::While { condition, body } => return site.while_loop(*condition, *body),
        Op::Scan { scan, body } => return site.scan(scan, *body),
        Op::Conditional { branches } => return site.conditional(branches),
        Op::Call { computation } | Op::Fusion { computation, .. } => {
            return site.call(*computation, operands).cloned();
        }
        Op::CustomCall(call) => return site.custom_call(call),
        Op::AfterAll => return site.after_all(),
        Op::AddDependency => return site.before_token().cloned(),
        Op::Outfeed => return site.before_token().map(|_| Shape::Token),
        Op::Infeed => return site.infeed(),
        Op::RngBitGenerator(_) => return site.rng_bit_generator(),
        Op::RngGetAndUpdateState { .. } => {
            site.shapes::<0>().map(|[]| ArrayShape::new(ElementType::U64, &[2]))
        }
        Op::ReplicaId | Op::PartitionId => {
            site.shapes::<0>().map(|[]| ArrayShape::scalar(ElementType::U32))
        }
        Op::Collective(collective) => return site.collective(collective),
    }?;
    array.check_limits()?;
    Ok(array.with_default_layout().into())
}

/// Where an operation is applied.
struct Site<'a> {
    computations: &'a [Computation],
    operands: &'a [&'a Shape],
    declared: Option<&'a Shape>,
}

type Arrays<'a> = SmallVec<[&'a ArrayShape; 4]>;

impl<'a> Site<'a> {
    fn shapes<const N: usize>(&self) -> Result<[&'a Shape; N]> {
        match self.operands.try_into() {
            Ok(shapes) => Ok(shapes),
            Err(_) => bail!("expected {N} operand(s), but got {}", self.operands.len()),
        }
    }

    fn arrays<const N: usize>(&self) -> Result<[&'a ArrayShape; N]> {
        let shapes = self.shapes::<N>()?;
        shapes.iter().try_for_each(|shape| shape.try_array().map(drop))?;
        Ok(shapes.map(Shape::expect_array))
    }

    fn at_least(&self, count: usize) -> Result<Arrays<'a>> {
        let given = self.operands.len();
        ensure!(given >= count, "expected at least {count} operand(s), but got {given}");
        self.operands.iter().map(|shape| shape.try_array()).collect()
    }

    fn declared(&self) -> Result<&'a Shape> {
        match self.declared {
            Some(shape) => Ok(shape),
            None => bail!("the result's shape must be stated"),
        }
    }

    fn declared_array(&self) -> Result<&'a ArrayShape> {
        let array = self.declared()?.try_array()?;
        array.check_limits().map(|()| array)
    }

    /// The result of a computation, if it takes these arguments.
    fn call(&self, callee: ComputationId, arguments: &[&Shape]) -> Result<&'a Shape> {
        let Some(callee) = self.computations.get(callee.index()) else {
            bail!("computation {} does not exist", callee.index());
        };
        let (name, taken, given) = (&callee.name, callee.parameters.len(), arguments.len());
        ensure!(taken == given, "`{name}` has {taken} parameter(s), but is given {given}");
        for (number, (parameter, argument)) in callee.parameter_shapes().zip(arguments).enumerate()
        {
            ensure!(
                parameter.is_compatible(argument),
                "parameter {number} of `{name}` is {parameter}, but is given {argument}"
            );
        }
        Ok(callee.result_shape())
    }

    fn call_on_scalars(
        &self,
        callee: ComputationId,
        types: impl Iterator<Item = ElementType>,
    ) -> Result<&'a Shape> {
        let scalars: SmallVec<[_; 2]> = types.map(Shape::scalar).collect();
        self.call(callee, &scalars.iter().collect::<SmallVec<[_; 2]>>())
    }

    /// Checks that a computation folds two elements of each array into one.
    fn check_reducer(&self, reducer: ComputationId, arrays: &[&ArrayShape]) -> Result<()> {
        let types = arrays.iter().map(|array| array.element_type());
        let result = self.call_on_scalars(reducer, types.clone().chain(types.clone()))?;
        same_shape("the reducer's result", result, &one_or_tuple(types.map(ArrayShape::scalar))?)
    }
}

/// A size, and whether it is only a bound.
type Extent = (usize, bool);

fn extent(array: &ArrayShape, dimension: usize) -> Extent {
    (array.dims()[dimension], array.is_dynamic_dimension(dimension))
}

fn extents(array: &ArrayShape) -> impl Iterator<Item = Extent> {
    (0..array.rank()).map(|dimension| extent(array, dimension))
}

/// The extents of the dimensions that are in none of the lists.
fn extents_except<'a>(
    array: &'a ArrayShape,
    lists: [&'a [usize]; 2],
) -> impl Iterator<Item = Extent> {
    let kept = (0..array.rank()).filter(move |d| !lists.iter().any(|list| list.contains(d)));
    kept.map(|dimension| extent(array, dimension))
}

fn array_of(ty: ElementType, extents: impl IntoIterator<Item = Extent>) -> Result<ArrayShape> {
    let (sizes, flags): (SmallVec<[_; 8]>, SmallVec<[_; 8]>) = extents.into_iter().unzip();
    let array = ArrayShape::new(ty, &sizes);
    array.check_limits()?;
    (0..sizes.len()).filter(|&d| flags[d]).try_fold(array, ArrayShape::with_dynamic_dimension)
}

/// The same array with another size in one dimension.
fn resized(array: &ArrayShape, dimension: usize, size: usize) -> Result<ArrayShape> {
    let changed = |(d, (old, dynamic))| (if d == dimension { size } else { old }, dynamic);
    array_of(array.element_type(), extents(array).enumerate().map(changed))
}

/// The result of a variadic operation.
fn one_or_tuple(arrays: impl IntoIterator<Item = ArrayShape>) -> Result<Shape> {
    let mut shapes = SmallVec::<[Shape; 1]>::new();
    for array in arrays {
        array.check_limits()?;
        shapes.push(array.with_default_layout().into());
    }
    Ok(if shapes.len() == 1 { shapes.remove(0) } else { Shape::tuple(shapes) })
}

/// The first array, dynamic wherever any is, if all have its dimensions.
fn common_dims(arrays: &[&ArrayShape]) -> Result<ArrayShape> {
    let mut common = arrays[0].clone();
    for other in &arrays[1..] {
        ensure!(common.dims() == other.dims(), "{common} and {other} differ in their dimensions");
        if !other.is_static() {
            let mut dynamic = (0..other.rank()).filter(|&d| other.is_dynamic_dimension(d));
            common = dynamic.try_fold(common, ArrayShape::with_dynamic_dimension)?;
        }
    }
    Ok(common)
}

fn same_type(a: &ArrayShape, b: &ArrayShape) -> Result<()> {
    ensure!(a.element_type() == b.element_type(), "{a} and {b} differ in their element type");
    Ok(())
}

fn same_shape(what: &str, actual: &Shape, expected: &Shape) -> Result<()> {
    ensure!(actual.is_compatible(expected), "{what} must be {expected}, but is {actual}");
    Ok(())
}

fn scalar_of(what: &str, array: &ArrayShape, ty: ElementType) -> Result<()> {
    ensure!(
        array.rank() == 0 && array.element_type() == ty,
        "{what} must be {ty}[], but is {array}"
    );
    Ok(())
}

fn static_sizes<'a>(arrays: impl IntoIterator<Item = &'a ArrayShape>) -> Result<()> {
    match arrays.into_iter().find(|array| !array.is_static()) {
        Some(array) => Err(Error::unimplemented(format!("{array} must not have a dynamic size"))),
        None => Ok(()),
    }
}

fn has_dimension(array: &ArrayShape, dimension: usize) -> Result<()> {
    ensure!(dimension < array.rank(), "{array} has no dimension {dimension}");
    Ok(())
}

/// Checks that the lists name dimensions below `rank`, none of them twice.
fn distinct_dimensions(what: &str, lists: &[&[usize]], rank: usize) -> Result<()> {
    let mut seen = SmallVec::<[bool; 16]>::from_elem(false, rank);
    for &dimension in lists.iter().copied().flatten() {
        ensure!(dimension < rank, "{what}: there is no dimension {dimension} at rank {rank}");
        ensure!(!seen[dimension], "{what}: dimension {dimension} is named twice");
        seen[dimension] = true;
    }
    Ok(())
}

/// `size` elements, `spacing` apart, between two paddings. Every term must be of modest magnitude.
fn padded_size(size: usize, spacing: usize, low: i64, high: i64) -> Result<usize> {
    let spread = if size == 0 { 0 } else { (size - 1).saturating_mul(spacing).saturating_add(1) };
    let magnitudes = [spread as u64, spacing as u64, low.unsigned_abs(), high.unsigned_abs()];
    ensure!(
        magnitudes.into_iter().all(|magnitude| magnitude <= MAX_ARRAY_BYTES as u64),
        "a padding or a dilation is too large; the limit is 2^48 elements"
    );
    match usize::try_from(low + spread as i64 + high) {
        Ok(padded) => Ok(padded),
        Err(_) => bail!("the padding {low}_{high} removes more than all {spread} elements"),
    }
}
