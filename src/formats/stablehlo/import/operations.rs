//! The table of StableHLO's operations that have no regions.

use super::{Importer, Values, exactly, special, windows};
use crate::error::{Error, Result, bail, ensure};
use crate::formats::assemble::plain_op;
use crate::formats::stablehlo::ir::{Attributes, Operation, Type, narrowed};
use crate::hlo::*;
use crate::shape::{ArrayShape, Dims, ElementType, Shape};

pub(super) fn unsupported() -> Error {
    Error::unimplemented("this operation is not supported")
}

pub(super) fn rng_algorithm(a: &Attributes) -> Result<RngAlgorithm> {
    a.choice("rng_algorithm", |name| {
        RngAlgorithm::from_name(&format!("rng_{}", name.to_lowercase()))
    })
}

fn slice(lists: [Vec<i128>; 3]) -> Result<Op> {
    ensure!(lists.iter().all(|list| list.len() == lists[0].len()), "the bounds differ in length");
    let [starts, limits, strides] = lists.map(|list| narrowed::<usize, Dims>("a bound", &list));
    let ranges = starts?.into_iter().zip(limits?).zip(strides?);
    Ok(Op::Slice(
        ranges.map(|((start, limit), stride)| SliceDimension { start, limit, stride }).collect(),
    ))
}

fn pad([low, high, interior]: [Vec<i128>; 3]) -> Result<Op> {
    ensure!(
        low.len() == high.len() && low.len() == interior.len(),
        "the paddings differ in length"
    );
    let edges = |list| narrowed::<i64, Vec<_>>("a padding", list);
    let all = edges(&low)?
        .into_iter()
        .zip(edges(&high)?)
        .zip(narrowed::<usize, Dims>("a padding", &interior)?);
    Ok(Op::Pad(all.map(|((low, high), interior)| PadDimension { low, high, interior }).collect()))
}

/// StableHLO may also stretch a dimension of size 1.
pub(super) fn broadcast<'b>(operand: Value<'b>, dims: &[usize], dimensions: &[usize]) -> Value<'b> {
    let shape = operand.array();
    let (sizes, kept): (Dims, Dims) =
        (shape.dims().iter().copied().zip(dimensions.iter().copied()))
            .filter(|&(size, target)| {
                size != 1 || dims.get(target).is_none_or(|&wanted| wanted == 1)
            })
            .unzip();
    if sizes.len() == shape.rank() || dimensions.len() != shape.rank() {
        return operand.broadcast(dims, dimensions);
    }
    operand.reshape(&sizes).broadcast(dims, &kept)
}

pub(super) fn converted(value: Value<'_>, element_type: ElementType) -> Value<'_> {
    if value.array().element_type() == element_type { value } else { value.convert(element_type) }
}

impl<'b, 'a> Importer<'b, 'a> {
    pub(super) fn known_dims(&mut self, value: Value<'b>) -> Result<Dims> {
        narrowed::<usize, _>("a size", &self.known(value)?)
    }

    #[inline(never)]
    pub(super) fn plain(
        &mut self,
        operation: &Operation<'a>,
        operands: &[Value<'b>],
    ) -> Result<Values<'b>> {
        let (builder, a, name) = (self.builder, &operation.attributes, operation.name);
        let count = operation.result_types.len();
        let norm = || -> Result<_> {
            Ok(BatchNorm {
                epsilon_bits: (a.float("epsilon")? as f32).to_bits(),
                feature_index: a.number("feature_index")?,
            })
        };
        let tuple = match name {
            "unrealized_conversion_cast" | "sdy.propagation_barrier" => return Ok(operands.into()),
            "sdy.sharding_constraint" | "sdy.reshard" => {
                let constrained =
                    self.constrained(exactly::<1>(operands)?[0], a.get("sharding"))?;
                return Ok(Self::unpacked(constrained, 1));
            }
            "sdy.sharding_group" => return Ok(Values::new()),
            "optimization_barrier" => {
                return Ok(Self::unpacked(
                    self.packed(operands).optimization_barrier(),
                    operands.len(),
                ));
            }
            "async_done" => return Ok(operands.into()),
            "chlo.ragged_dot" => return self.ragged_dot(operation, a, operands),
            "batch_norm_training" => builder.add(Op::BatchNormTraining(norm()?), operands, None),
            "batch_norm_grad" => builder.add(Op::BatchNormGrad(norm()?), operands, None),
            "batch_norm_inference" => {
                return Ok(Self::unpacked(
                    builder.add(Op::BatchNormInference(norm()?), operands, None),
                    1,
                ));
            }
            "rng_bit_generator" => {
                let shape = operation.result_type(1)?.shape()?.try_array()?;
                exactly::<1>(operands)?[0].rng_bits(rng_algorithm(a)?, shape.clone())
            }
            "infeed" => {
                let data = &operation.result_types[..count.saturating_sub(1)];
                let pair =
                    builder.infeed(exactly::<1>(operands)?[0], Type::tuple(data).shape()?.clone());
                return Ok(Self::elements(pair.element(0), data.len())
                    .into_iter()
                    .chain([pair.element(1)])
                    .collect());
            }
            "all_gather" | "all_to_all" | "collective_broadcast" | "collective_permute" => {
                return self.exchange(operation, operands);
            }
            _ => match name.strip_prefix("chlo.").filter(|&name| name != "constant") {
                Some(name) if name.starts_with("broadcast_") => {
                    return self.broadcasting(&name["broadcast_".len()..], operation, operands);
                }
                Some(name) => {
                    return special::chlo(name, operands, a).unwrap_or_else(|| Err(unsupported()));
                }
                None => return Ok(Self::unpacked(self.single(operation, operands)?, 1)),
            },
        };
        Ok(Self::elements(tuple, count))
    }

    /// `chlo.broadcast_{name}`: the plain operation, on operands stretched as NumPy does it.
    fn broadcasting(
        &mut self,
        name: &'a str,
        operation: &Operation<'a>,
        operands: &[Value<'b>],
    ) -> Result<Values<'b>> {
        let a = &operation.attributes;
        let shapes = Vec::from_iter(operands.iter().map(|operand| operand.array()));
        let rank = shapes.iter().map(ArrayShape::rank).max().unwrap_or(0);
        let stated = a.dims("broadcast_dimensions")?;
        let places = |shape: &ArrayShape| match shape.rank() {
            own if own < rank && own == stated.len() => stated.clone(),
            own => Dims::from_iter(rank - own..rank),
        };
        let mut dims = Dims::from_elem(1, rank);
        for (&size, place) in shapes.iter().flat_map(|s| s.dims().iter().zip(places(s))) {
            ensure!(place < rank, "`broadcast_dimensions` is out of range");
            dims[place] = if size == 1 { dims[place] } else { size };
        }
        let stretch = |(&operand, shape)| broadcast(operand, &dims, &places(shape));
        let operands = Values::from_iter(operands.iter().zip(&shapes).map(stretch));
        special::chlo(name, &operands, a).unwrap_or_else(|| {
            let (attributes, result_types) = (a.clone(), operation.result_types.clone());
            let plain = Operation { name, attributes, result_types, ..Operation::default() };
            self.single(&plain, &operands).map(|result| Self::unpacked(result, 1))
        })
    }

    /// The operations with one result.
    fn single(&mut self, operation: &Operation<'a>, operands: &[Value<'b>]) -> Result<Value<'b>> {
        let (builder, a) = (self.builder, &operation.attributes);
        let result = operation.result_type(0).unwrap_or(&Type::Other);
        let result_dims = || Ok::<_, Error>(result.shape()?.try_array()?.dims());
        let lists = |keys: [&str; 3]| {
            Ok::<_, Error>([a.integers(keys[0])?, a.integers(keys[1])?, a.integers(keys[2])?])
        };
        let mut operands = operands;
        let op = match operation.name {
            "constant" | "chlo.constant" => {
                let dense = a.dense("value")?;
                let constant = builder.constant(dense.elements.clone());
                return Ok(if dense.is_splat() {
                    constant.broadcast(dense.shape.dims(), &[])
                } else {
                    constant
                });
            }
            "broadcast_in_dim" => {
                return Ok(broadcast(
                    exactly::<1>(operands)?[0],
                    result_dims()?,
                    &a.dims("broadcast_dimensions")?,
                ));
            }
            "broadcast" => {
                let ([operand], mut dims) = (exactly(operands)?, a.dims("broadcast_sizes")?);
                let added = dims.len();
                dims.extend_from_slice(operand.array().dims());
                return Ok(operand.broadcast(&dims, &Dims::from_iter(added..dims.len())));
            }
            "reshape" => return Ok(builder.add(Op::Reshape, operands, Some(result.shape()?))),
            "iota" => {
                return Ok(
                    builder.iota(result.shape()?.try_array()?.clone(), a.number("iota_dimension")?)
                );
            }
            "dot" => {
                return exactly(operands).map(|[lhs, rhs]| {
                    lhs.dot_general(
                        rhs,
                        &[(lhs.array().rank().saturating_sub(1), 0)],
                        &[],
                        result.element_type().ok(),
                    )
                });
            }
            "dynamic_slice" if !operands.is_empty() => {
                return Ok(operands[0].dynamic_slice(&operands[1..], &a.dims("slice_sizes")?));
            }
            "outfeed" => match operands.split_last() {
                Some((&token, data)) => return Ok(builder.tuple(data).outfeed(token)),
                None => bail!("expected a token"),
            },
            "rng" => {
                let [first, second, sizes] = exactly(operands)?;
                let from_name = |name: &str| {
                    RngDistribution::from_name(&format!("rng_{}", name.to_lowercase()))
                };
                return Ok(builder.rng(
                    a.choice("rng_distribution", from_name)?,
                    [first, second],
                    &self.known_dims(sizes)?,
                ));
            }

            "dynamic_broadcast_in_dim" => {
                let [operand, sizes] = exactly(operands)?;
                return Ok(broadcast(
                    operand,
                    &self.known_dims(sizes)?,
                    &a.dims("broadcast_dimensions")?,
                ));
            }
            "dynamic_iota" => {
                let shape = ArrayShape::new(
                    result.element_type()?,
                    &self.known_dims(exactly::<1>(operands)?[0])?,
                );
                return Ok(builder.iota(shape, a.number("iota_dimension")?));
            }
            "dynamic_reshape" => return self.dynamic_reshape(exactly(operands)?, result),
            "real_dynamic_slice" => {
                let [_, starts, limits, strides] = exactly(operands)?;
                match self.folder.evaluate(starts)? {
                    Some(starts) => {
                        operands = &operands[..1];
                        slice([starts, self.known(limits)?, self.known(strides)?])?
                    }
                    None => return self.moving_slice(exactly(operands)?, result),
                }
            }
            "dynamic_pad" => {
                let [_, _, low, high, interior] = exactly(operands)?;
                operands = &operands[..2];
                pad([self.known(low)?, self.known(high)?, self.known(interior)?])?
            }
            "dynamic_gather" => {
                let [_, _, sizes] = exactly(operands)?;
                operands = &operands[..2];
                Op::Gather(windows::gather(a, self.known_dims(sizes)?)?)
            }
            "dynamic_conv" => {
                let [_, kernel, padding] = exactly(operands)?;
                operands = &operands[..2];
                Op::Convolution(windows::convolution(a, &kernel.array(), self.known(padding)?)?)
            }

            "compare" => {
                let ([lhs, rhs], direction) =
                    (exactly(operands)?, a.choice("comparison_direction", Direction::from_name)?);
                let is_total =
                    a.get("compare_type").and_then(|kind| kind.as_str()) == Some("TOTALORDER");
                return Ok(if is_total {
                    lhs.compare_totally(direction, rhs)
                } else {
                    lhs.compare(direction, rhs)
                });
            }
            "reduce_precision" => Op::ReducePrecision {
                exponent_bits: a.number("exponent_bits")?,
                mantissa_bits: a.number("mantissa_bits")?,
            },
            "transpose" => Op::Transpose { permutation: a.dims("permutation")? },
            "reverse" => Op::Reverse { dimensions: a.dims("dimensions")? },
            "slice" => slice(lists(["start_indices", "limit_indices", "strides"])?)?,
            "pad" => pad(lists(["edge_padding_low", "edge_padding_high", "interior_padding"])?)?,
            "concatenate" => Op::Concatenate { dimension: a.number("dimension")? },
            "gather" => Op::Gather(windows::gather(a, a.dims("slice_sizes")?)?),
            "dot_general" => return self.dot_general(operation, operands),
            "convolution" => Op::Convolution(windows::convolution(
                a,
                &exactly::<2>(operands)?[1].array(),
                a.integers("padding")?,
            )?),
            "fft" => Op::Fft {
                fft_type: a.choice("fft_type", FftType::from_name)?,
                lengths: a.dims("fft_length")?,
            },
            "cholesky" => Op::Cholesky { lower: a.flag("lower") },
            "triangular_solve" => Op::TriangularSolve(TriangularSolve {
                left_side: a.flag("left_side"),
                lower: a.flag("lower"),
                unit_diagonal: a.flag("unit_diagonal"),
                transpose_a: a.choice("transpose_a", Transposition::from_name)?,
            }),
            "get_tuple_element" => Op::GetTupleElement(a.number("index")?),
            "get_dimension_size" => Op::GetDimensionSize { dimension: a.number("dimension")? },
            "set_dimension_size" => Op::SetDimensionSize { dimension: a.number("dimension")? },
            "create_token" => Op::AfterAll,
            // The rest have HLO's names and no attributes.
            name if name.contains('_') => {
                plain_op(&name.replace('_', "-")).ok_or_else(unsupported)?
            }
            name => plain_op(name).ok_or_else(unsupported)?,
        };
        self.is_collective |= op == Op::PartitionId && !self.is_over_mesh;
        Ok(builder.add(op, operands, result.element_type().ok().map(Shape::scalar).as_ref()))
    }

    fn dynamic_reshape(
        &mut self,
        [operand, sizes]: [Value<'b>; 2],
        result: &Type,
    ) -> Result<Value<'b>> {
        match result {
            Type::Known(Shape::Array(bounded)) if !bounded.is_static() => {
                let sizes = scalars(sizes.convert(ElementType::S32), bounded.rank());
                Ok(operand.dynamic_reshape(bounded.clone(), &sizes))
            }
            Type::Known(Shape::Array(array)) => Ok(operand.reshape(array.dims())),
            _ => Ok(operand.reshape(&self.known_dims(sizes)?)),
        }
    }

    /// A `real_dynamic_slice` whose start is data. Its limit must be the start plus known sizes.
    fn moving_slice(
        &mut self,
        [operand, starts, limits, strides]: [Value<'b>; 4],
        result: &Type,
    ) -> Result<Value<'b>> {
        ensure!(
            self.known(strides)?.iter().all(|&stride| stride == 1),
            "a slice at a computed start cannot have strides"
        );
        let sizes = match (result, limits.addend_to(starts)?) {
            (Type::Known(Shape::Array(array)), _) if array.is_static() => array.dims().into(),
            (_, addend) => self.known_dims(addend.unwrap_or(starts))?,
        };
        Ok(operand.dynamic_slice(&scalars(starts, sizes.len()), &sizes))
    }

    fn exchange(
        &mut self,
        operation: &Operation<'a>,
        operands: &[Value<'b>],
    ) -> Result<Values<'b>> {
        let a = &operation.attributes;
        let kind = match operation.name {
            "all_gather" => CollectiveKind::AllGather { dimension: a.number("all_gather_dim")? },
            "all_to_all" => {
                CollectiveKind::AllToAll { split_dimension: Some(a.number("split_dimension")?) }
            }
            "collective_broadcast" => CollectiveKind::broadcast(a.flag("has_dynamic_root")),
            _ => {
                let ids = a.dims("source_target_pairs")?;
                CollectiveKind::Permute {
                    source_target_pairs: ids.as_chunks().0.iter().map(|&[a, b]| (a, b)).collect(),
                }
            }
        };
        let results = self.collectives(a, kind, operation, operands)?;
        if operation.name != "all_to_all" {
            return Ok(results);
        }
        // HLO leaves the parts where they were, and StableHLO joins them along another dimension.
        let (split, joined): (usize, usize) =
            (a.number("split_dimension")?, a.number("concat_dimension")?);
        let parts: usize = a.number("split_count")?;
        let rejoined = results.into_iter().map(|result| {
            let mut dims = Dims::from_slice(result.shape()?.try_array()?.dims());
            ensure!(
                joined < dims.len() && parts > 0,
                "`concat_dimension` or `split_count` does not fit"
            );
            dims[split] /= parts;
            let (mut apart, mut order) =
                (dims.clone(), Dims::from_iter((0..=dims.len()).filter(|&d| d != split)));
            apart.insert(split, parts);
            order.insert(joined, split);
            dims[joined] = dims[joined].saturating_mul(parts);
            Ok(result.reshape(&apart).transpose(&order).reshape(&dims))
        });
        rejoined.collect()
    }

    /// One collective for each operand.
    pub(super) fn collectives(
        &mut self,
        a: &Attributes,
        kind: CollectiveKind,
        operation: &Operation<'a>,
        operands: &[Value<'b>],
    ) -> Result<Values<'b>> {
        let replica_groups = match kind {
            CollectiveKind::Permute { .. } => Vec::new(),
            _ => self.replica_groups(operation)?,
        };
        let (operands, roots) = match operands.split_last() {
            Some((&roots, data)) if kind.has_dynamic_root() => (data, Some(roots)),
            _ => (operands, None),
        };
        let channel_id = Some(a.number_or("channel_id", 0)?).filter(|&id| id > 0);
        let mut collective = Collective {
            kind,
            replica_groups,
            channel_id,
            use_global_device_ids: a.flag("use_global_device_ids"),
        };
        self.place_collective(&mut collective)?;
        let results = operands.iter().enumerate().map(|(index, &operand)| {
            let declared = operation.result_type(index).and_then(Type::shape).ok();
            // A reducer may work in a wider type than the array has.
            let operand = match operation.regions.first().and_then(|r| r.arguments.first()) {
                Some(argument) => converted(operand, argument.value_type.element_type()?),
                None => operand,
            };
            let op = Op::Collective(Box::new(collective.clone()));
            let root = roots.map(|roots| roots.slice(&[(index..index + 1, 1)]));
            Ok(self.builder.add(
                op,
                &Values::from_iter([operand].into_iter().chain(root)),
                declared,
            ))
        });
        results.collect()
    }
}

/// The first elements of a vector.
fn scalars(vector: Value<'_>, count: usize) -> Vec<Value<'_>> {
    (0..count).map(|index| vector.slice(&[(index..index + 1, 1)]).reshape(&[])).collect()
}
