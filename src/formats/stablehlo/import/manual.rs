//! Imports manual regions: the bodies of `shard_map` and `pmap`, which run on every device.
//!
//! Around a region the program works on whole arrays. It stacks each operand's shards, makes the call
//! that [`ManualRegion`] describes, and unstacks the results. Where the axes of a mesh are not all manual,
//! the devices along the others repeat the same work.
//!
//! A region inside another is already on every device. There each device picks its shard from the stack,
//! and gathers the others' results.

use super::control::Captures;
use super::{Bindings, Importer, Place, Values};
use crate::error::{Result, bail, ensure};
use crate::formats::stablehlo::ir::{Attribute, Operation, Region};
use crate::hlo::{Collective, CollectiveKind, ManualRegion, Op, Sharding, Value};
use crate::literal::{ArrayLiteral, Literal};
use crate::shape::Shape;

/// How a region's body gets one of its arguments.
enum Source {
    Parameter(usize),
    /// Made again inside, where sizes can be folded.
    Constant(Literal),
    /// Effects keep the order of the program, so a token need not be passed.
    Token,
}

impl<'b, 'a> Importer<'b, 'a> {
    #[inline(never)]
    pub(super) fn manual_region(
        &mut self,
        operation: &Operation<'a>,
        operands: &[Value<'b>],
    ) -> Result<Values<'b>> {
        let body = self.manual_body(operation)?;
        self.spend((operands.len() + operation.result_types.len()) * self.meshes.devices)?;
        match self.place {
            Place::Region => self.inner_region(operation, body, operands),
            _ => self.outer_region(operation, body, operands),
        }
    }

    /// GSPMD's annotations stand around a call.
    pub(super) fn manual_body<'o>(&self, operation: &'o Operation<'a>) -> Result<&'o Region<'a>>
    where
        'b: 'o,
    {
        match operation.regions.first() {
            Some(region) => Ok(region),
            None => self.function(operation.attributes.text("callee")?),
        }
    }

    /// The sharding of the operand or the result at `position`, unless that is a token.
    fn region_sharding(
        &self,
        operation: &Operation<'a>,
        (key, position): (&str, usize),
        value: Value<'b>,
    ) -> Result<Option<Sharding>> {
        let shape = value.shape()?;
        if shape == Shape::Token {
            return Ok(None);
        }
        let attributes = &operation.attributes;
        let Some(sharding) = attributes.array(key).get(position) else {
            bail!("`{key}` has no entry {position}")
        };
        let manual_axes = attributes.array("manual_axes");
        self.meshes.sharding(sharding, shape.try_array()?.rank(), Some(manual_axes)).map(Some)
    }

    fn outer_region(
        &mut self,
        operation: &Operation<'a>,
        body: &Region<'a>,
        operands: &[Value<'b>],
    ) -> Result<Values<'b>> {
        let builder = self.builder;
        let (mut sources, mut stacks, mut shard_shapes) = (Vec::new(), Vec::new(), Vec::new());
        let mut shards = Vec::new();
        for (position, &operand) in operands.iter().enumerate() {
            let Some(sharding) =
                self.region_sharding(operation, ("in_shardings", position), operand)?
            else {
                sources.push(Source::Token);
                continue;
            };
            if !sharding.is_divided()
                && let Some(constant) = self.as_constant(operand)?
            {
                sources.push(Source::Constant(constant));
                continue;
            }
            let stack = self.stack(operand, &sharding)?;
            let shape = stack.shape()?.try_array()?.clone();
            sources.push(Source::Parameter(stacks.len()));
            stacks.push(stack);
            shard_shapes.push(Shape::array(shape.element_type(), &shape.dims()[1..]));
            shards.push(sharding.shards_of_devices());
        }

        let (mut result_shardings, mut result_shapes) = (Vec::new(), Vec::new());
        let build_body = |importer: &mut Self, parameters: &[Value<'b>], _: &mut Bindings<'b>| {
            importer.place = Place::Region;
            let arguments = Values::from_iter(sources.iter().map(|source| match source {
                Source::Parameter(number) => parameters[*number],
                Source::Constant(literal) => builder.constant(literal.clone()),
                Source::Token => builder.after_all(&[]),
            }));
            let results = importer.inline(body, &arguments, &mut Bindings::default())?;
            let mut arrays = Values::new();
            for (position, result) in results.into_iter().enumerate() {
                let sharding =
                    importer.region_sharding(operation, ("out_shardings", position), result)?;
                if let Some(sharding) = &sharding {
                    let shard = result.array();
                    let dims = [&[sharding.shard_count()], shard.dims()].concat();
                    result_shapes.push(Shape::array(shard.element_type(), &dims));
                    shards.push(sharding.shards_of_devices());
                    arrays.push(result);
                }
                result_shardings.push(sharding);
            }
            Ok(builder.tuple(&arrays))
        };
        let function =
            self.computation("manual", &shard_shapes, &Captures::default(), build_body)?;

        let region = ManualRegion { devices: self.meshes.devices, shards };
        let op = Op::CustomCall(Box::new(region.to_call(builder.callee(function))));
        let call = builder.add(op, &stacks, Some(&Shape::tuple(result_shapes)));
        let (mut results, mut arrays) = (Values::new(), 0);
        let stated = operation.attributes.array("out_shardings");
        for (sharding, stated) in result_shardings.iter().zip(stated) {
            let Some(sharding) = sharding else {
                results.push(builder.after_all(&[]));
                continue;
            };
            let whole = self.unstack(call.element(arrays), sharding)?;
            results.push(self.constrained(whole, Some(stated))?);
            arrays += 1;
        }
        Ok(results)
    }

    fn inner_region(
        &mut self,
        operation: &Operation<'a>,
        body: &Region<'a>,
        operands: &[Value<'b>],
    ) -> Result<Values<'b>> {
        let mut arguments = Values::from_slice(operands);
        for (position, argument) in arguments.iter_mut().enumerate() {
            let sharding =
                self.region_sharding(operation, ("in_shardings", position), *argument)?;
            if let Some(sharding) = sharding.filter(Sharding::is_divided) {
                *argument = self.own_shard(*argument, &sharding)?;
            }
        }
        let mut results = self.inline(body, &arguments, &mut Bindings::default())?;
        for (position, result) in results.iter_mut().enumerate() {
            let sharding = self.region_sharding(operation, ("out_shardings", position), *result)?;
            if let Some(sharding) = sharding.filter(Sharding::is_divided) {
                *result = self.gathered(*result, &sharding)?;
            }
        }
        Ok(results)
    }

    fn own_shard(&self, whole: Value<'b>, sharding: &Sharding) -> Result<Value<'b>> {
        let builder = self.builder;
        let dims = sharding.stack_dims(&whole.array())?;
        let shards = Vec::from_iter(sharding.shards_of_devices().into_iter().map(|n| n as u32));
        let table = builder.constant(ArrayLiteral::from_slice(&[shards.len()], &shards)?);
        let shard = table.dynamic_slice(&[builder.partition_id()], &[1]).reshape(&[]);
        let size = dims[1..].iter().product();
        let rows = sharding.stack(builder, whole)?.reshape(&[dims[0], size]);
        let starts = [shard, builder.constant(ArrayLiteral::scalar(0u32))];
        Ok(rows.dynamic_slice(&starts, &[1, size]).reshape(&dims[1..]))
    }

    fn gathered(&self, shard: Value<'b>, sharding: &Sharding) -> Result<Value<'b>> {
        let shape = shard.array();
        let gather = Collective {
            kind: CollectiveKind::AllGather { dimension: 0 },
            replica_groups: sharding.copies().to_vec(),
            channel_id: Some(1),
            use_global_device_ids: true,
        };
        let [row, stack] = [1, sharding.shard_count()].map(|rows| [&[rows], shape.dims()].concat());
        let (op, stack) =
            (Op::Collective(gather.into()), Shape::array(shape.element_type(), &stack));
        sharding.unstack(self.builder, self.builder.add(op, &[shard.reshape(&row)], Some(&stack)))
    }

    /// The groups of a collective: lists, or the axes of a mesh.
    pub(super) fn replica_groups(&self, operation: &Operation<'a>) -> Result<Vec<Vec<usize>>> {
        let attributes = &operation.attributes;
        if let Some(axes) = attributes.get("replica_groups").and_then(Attribute::as_dictionary) {
            return self.meshes.replica_groups(axes);
        }
        // Short groups are padded with -1.
        let width = attributes.dense("replica_groups")?.shape.dims().last().copied();
        let ids = attributes.integers("replica_groups")?;
        let rows = ids.chunks(width.unwrap_or(1).max(1));
        Ok(rows
            .map(|row| row.iter().filter_map(|&id| usize::try_from(id).ok()).collect())
            .collect())
    }

    /// Notes a collective. JAX makes no region where all manual axes have one device, so a program over
    /// a mesh may have collectives outside its regions, in which each device meets only itself.
    pub(super) fn place_collective(&mut self, collective: &mut Collective) -> Result<()> {
        if self.place == Place::Region {
            return Ok(());
        }
        let groups = &collective.replica_groups;
        let is_alone = match &collective.kind {
            CollectiveKind::Permute { source_target_pairs: pairs } => {
                pairs.iter().all(|(source, target)| source == target)
            }
            _ => !groups.is_empty() && groups.iter().all(|group| group.len() == 1),
        };
        if !(self.is_over_mesh && is_alone) {
            ensure!(
                !self.is_in_shards(),
                "a program over a mesh has a collective outside its regions"
            );
            self.is_collective = true;
            return Ok(());
        }
        match &mut collective.kind {
            CollectiveKind::Permute { source_target_pairs: pairs } => {
                pairs.retain(|pair| pair.0 == 0)
            }
            _ => collective.replica_groups = vec![vec![0]],
        }
        Ok(())
    }
}
