//! A product whose factors are stored in blocks with a scale each, or with only one element of
//! each group. It is read as the plain product of the restored factors.

use super::expansion::{slice_along, static_dims};
use crate::error::{Error, Result, bail, ensure};
use crate::hlo::{Builder, Direction, DotDimensions, Op, Value};
use crate::shape::{ArrayShape, Dims, ElementType, Shape};

pub(super) struct ScaledDot {
    pub(super) dimensions: DotDimensions,
    pub(super) factors: [Storage; 2],
}

/// How one factor is stored.
#[derive(Default)]
pub(super) struct Storage {
    /// The numbers of operands: an element stands for `(element - zero_point) * scale`.
    pub(super) scale: Option<usize>,
    pub(super) zero_point: Option<usize>,
    /// For each dimension, unless empty. A block consists of runs of `step` elements that start
    /// `stride` apart, and is one run if those are 0. Without a size, the scales divide evenly.
    pub(super) block_sizes: Dims,
    pub(super) strides: Dims,
    pub(super) steps: Dims,
    pub(super) sparsity: Option<Sparsity>,
}

/// Along `dimension`, `kept` of each `group_size` elements that lie `stride` apart are stored.
#[derive(Default)]
pub(super) struct Sparsity {
    pub(super) kept: usize,
    pub(super) group_size: usize,
    pub(super) dimension: usize,
    pub(super) stride: usize,
    /// The number of the operand that gives each stored element's place in its group.
    pub(super) places: usize,
}

impl ScaledDot {
    /// The opcode `scaled-dot`, whose last two operands are the scales.
    pub(super) fn with_two_scales(dimensions: DotDimensions) -> Self {
        let factors = [2, 3].map(|scale| Storage { scale: Some(scale), ..Storage::default() });
        Self { dimensions, factors }
    }

    /// Takes one field of a `block_scaling_config` or a `sparsity_config`, by its name in HLO text
    /// or in StableHLO.
    pub(super) fn set(&mut self, side: &str, key: &str, values: &[usize]) -> Result<()> {
        let storage = match side {
            "lhs" => &mut self.factors[0],
            "rhs" => &mut self.factors[1],
            _ => bail!("expected `lhs` or `rhs`, but got `{side}`"),
        };
        match (key, values) {
            ("scale_idx", &[operand]) => storage.scale = Some(operand),
            ("zero_idx", &[operand]) => storage.zero_point = Some(operand),
            ("block_sizes", _) => storage.block_sizes = values.into(),
            ("strides", _) => storage.strides = values.into(),
            ("steps", _) => storage.steps = values.into(),
            _ => {
                let sparsity = storage.sparsity.get_or_insert_default();
                match (key, values) {
                    ("sparsity", &[kept, size]) => {
                        (sparsity.kept, sparsity.group_size) = (kept, size)
                    }
                    ("num_non_zero", &[kept]) => sparsity.kept = kept,
                    ("block_size", &[size]) => sparsity.group_size = size,
                    ("dimension", &[dimension]) => sparsity.dimension = dimension,
                    ("stride", &[stride]) => sparsity.stride = stride,
                    ("idx", &[operand]) => sparsity.places = operand,
                    _ => {
                        return Err(Error::unimplemented(format!(
                            "`{key}` of {values:?} is not supported"
                        )));
                    }
                }
            }
        }
        Ok(())
    }

    /// Without a `result_type`, the result has that of the arithmetic.
    pub(super) fn build<'b>(
        &self,
        builder: &'b Builder,
        operands: &[Value<'b>],
        result_type: Option<ElementType>,
    ) -> Result<Value<'b>> {
        let operand = |number: usize| match operands.get(number) {
            Some(&value) => static_dims(value).map(|_| value),
            None => bail!("there is no operand {number}"),
        };
        // No scaled element is rounded to a narrow type.
        let mut types = Vec::from_iter(result_type);
        let scales = self.factors.iter().flat_map(|storage| [storage.scale, storage.zero_point]);
        for number in scales.flatten().chain([0, 1]) {
            let ty = operand(number)?.array().element_type();
            types.push(ty);
        }
        let generality = |ty: &ElementType| (ty.is_complex(), ty.is_float(), ty.bits());
        let ty = match types.into_iter().max_by_key(generality) {
            Some(ty) if !ty.is_narrow_float() => ty,
            _ => ElementType::F32,
        };

        let mut factors = Vec::new();
        for (side, storage) in self.factors.iter().enumerate() {
            let mut factor = operand(side)?.convert(ty);
            let dims = static_dims(factor)?;
            if let Some(zero_point) = storage.zero_point {
                factor = factor - storage.spread(operand(zero_point)?.convert(ty), &dims)?;
            }
            if let Some(scale) = storage.scale {
                factor = factor * storage.spread(operand(scale)?.convert(ty), &dims)?;
            }
            if let Some(sparsity) = &storage.sparsity {
                factor = sparsity.restore(builder, factor, operand(sparsity.places)?)?;
            }
            factors.push(factor);
        }
        let dot = Op::Dot(Box::new(self.dimensions.clone()));
        Ok(builder.add(dot, &factors, Some(&Shape::scalar(ty))).convert(result_type.unwrap_or(ty)))
    }
}

/// The number of elements in the dimensions before `dimension`, and in those after it.
fn sizes_around(dims: &[usize], dimension: usize) -> (usize, usize) {
    (dims[..dimension].iter().product(), dims[dimension + 1..].iter().product())
}

impl Storage {
    /// Repeats the value of each block for all its elements, in an array of `dims`.
    fn spread<'b>(&self, mut values: Value<'b>, dims: &[usize]) -> Result<Value<'b>> {
        let mut own = static_dims(values)?;
        if own.is_empty() {
            return Ok(values.broadcast(dims, &[]));
        }
        ensure!(own.len() == dims.len(), "scales of {own:?} do not fit a factor of {dims:?}");
        for (dimension, &size) in dims.iter().enumerate() {
            let stated = |list: &Dims| list.get(dimension).copied().filter(|&value| value > 0);
            let divided =
                size.checked_div(own[dimension]).filter(|_| size.is_multiple_of(own[dimension]));
            let Some(block) = stated(&self.block_sizes).or(divided).or((size == 0).then_some(1))
            else {
                bail!("{} scales do not divide a dimension of {size}", own[dimension]);
            };
            let block = block.clamp(1, size.max(1));
            let step = stated(&self.steps).unwrap_or(block);
            let stride = stated(&self.strides).unwrap_or(step);
            let (blocks, interleaved) = (size.div_ceil(block), stride / step);
            ensure!(
                blocks <= own[dimension]
                    && block.is_multiple_of(step)
                    && stride.is_multiple_of(step)
                    && blocks.is_multiple_of(interleaved),
                "the blocks do not fit dimension {dimension} of a factor of {dims:?}"
            );
            let (outer, inner) = sizes_around(&own, dimension);
            let regions = blocks / interleaved;
            let used = slice_along(values, dimension, 0..blocks);
            let repeated = used.reshape(&[outer, regions, interleaved, inner]).broadcast(
                &[outer, regions, block / step, interleaved, step, inner],
                &[0, 1, 3, 5],
            );
            own[dimension] = blocks * block;
            values = slice_along(repeated.reshape(&own), dimension, 0..size);
            own = static_dims(values)?;
        }
        Ok(values)
    }
}

impl Sparsity {
    fn restore<'b>(
        &self,
        builder: &'b Builder,
        stored: Value<'b>,
        places: Value<'b>,
    ) -> Result<Value<'b>> {
        let Self { kept, group_size, dimension, stride, .. } = *self;
        if kept != 1 {
            return Err(Error::unimplemented(format!(
                "a sparsity of {kept}:{group_size} is not supported"
            )));
        }
        let mut dims = static_dims(stored)?;
        ensure!(
            static_dims(places)? == dims
                && stride > 0
                && dims.get(dimension).is_some_and(|size| size.is_multiple_of(stride)),
            "the sparsity does not fit a factor of {dims:?}"
        );
        let ((outer, inner), regions) = (sizes_around(&dims, dimension), dims[dimension] / stride);
        let whole = [outer, regions, group_size, stride, inner];
        let in_groups = |array: Value<'b>| {
            array.reshape(&[outer, regions, stride, inner]).broadcast(&whole, &[0, 1, 3, 4])
        };
        let (values, places) = (in_groups(stored), in_groups(places.convert(ElementType::S32)));
        let place = builder.iota(ArrayShape::new(ElementType::S32, &whole), 2);
        let restored = places.compare(Direction::Eq, place).select(values, values.filled_with(0.0));
        dims[dimension] = dims[dimension].saturating_mul(group_size);
        Ok(restored.reshape(&dims))
    }
}
