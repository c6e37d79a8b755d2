//! Imports a module through its `main`: parameters, open sizes, names and donations.

use rustc_hash::FxHashMap;

use super::{Bindings, Folder, Importer, Values, origin};
use crate::error::{Error, Result, bail, ensure};
use crate::formats::assemble::set_entry_layouts;
use crate::formats::stablehlo::export::Calling;
use crate::formats::stablehlo::ir::{
    Attribute, Attributes, Location, Operation, Region, Type, ValueId,
};
use crate::formats::stablehlo::{ChooseDims, SymbolicParameter};
use crate::hlo::{Alias, Builder, HloModule, verify};
use crate::shape::Shape;

/// An error comes with the offset of the operation at fault, if one is.
pub(in crate::formats::stablehlo) fn module(
    top: &[Operation],
    calling: Option<Calling>,
    choose: ChooseDims,
) -> Result<HloModule, (Option<usize>, Error)> {
    let no_attributes = Attributes::default();
    let (attributes, operations) = match top {
        [Operation { name: "module", attributes, regions, .. }] if regions.len() == 1 => {
            (attributes, &regions[0].operations[..])
        }
        _ => (&no_attributes, top),
    };
    let functions = Vec::from_iter(operations.iter().filter(|operation| operation.name == "func"));
    let builder = Builder::new(attributes.text("sym_name").unwrap_or("module"));
    let bodies = functions
        .iter()
        .filter_map(|f| Some((f.attributes.text("sym_name").ok()?, f.regions.first()?)));
    let mut importer = Importer {
        builder: &builder,
        functions: FxHashMap::from_iter(bodies),
        folder: Folder::default(),
        depth: Default::default(),
        size: 0,
        is_collective: false,
        culprit: None,
    };
    let imported = main(&functions).and_then(|main| {
        let mut module = importer.entry(main, calling, choose)?;
        module.replica_count = attributes.number_or("mhlo.num_replicas", 1)?;
        // A program that only has sharding annotations computes the same on one device.
        if importer.is_collective {
            module.partition_count = attributes.number_or("mhlo.num_partitions", 1)?;
        }
        if !(module.aliases.is_empty() && module.buffer_donors.is_empty())
            || (module.replica_count, module.partition_count) != (1, 1)
        {
            verify(&module)?;
        }
        Ok(module)
    });
    imported.map_err(|error| (importer.culprit, error))
}

/// `@main`, or else the only public function.
fn main<'o, 'a>(functions: &[&'o Operation<'a>]) -> Result<&'o Operation<'a>> {
    let has = |function: &Operation, key, value| function.attributes.text(key) == Ok(value);
    let public = Vec::from_iter(functions.iter().filter(|f| !has(f, "sym_visibility", "private")));
    match (functions.iter().find(|f| has(f, "sym_name", "main")), &public[..]) {
        (Some(main), _) | (None, &[main]) => Ok(main),
        _ => bail!("the module has no function `@main`"),
    }
}

struct Parameter<'o, 'a> {
    value_type: Type,
    location: Location,
    attributes: Option<&'o Attributes<'a>>,
    is_passed_to_main: bool,
}

impl Parameter<'_, '_> {
    fn name(&self, number: usize) -> String {
        let named = self.location.as_ref().filter(|location| !location.op_name.is_empty());
        let constant = || self.attributes?.text("jax.global_constant").ok();
        let name = named.map(|location| &location.op_name[..]).or_else(constant);
        name.filter(|name| !name.is_empty()).map_or_else(|| format!("Arg_{number}"), str::to_owned)
    }
}

impl<'b, 'a> Importer<'b, 'a> {
    /// Where `jax.export` wraps a function, only the inner one has names. These are its arguments'
    /// locations, by the values that `@main` passes.
    fn wrapped_locations(&self, body: &Region<'a>) -> Option<FxHashMap<ValueId, &'b Location>> {
        const WRAPPED: &str = "_wrapped_jax_export_main";
        let call =
            body.operations.iter().find(|call| call.attributes.text("callee") == Ok(WRAPPED))?;
        let locations = self.function(WRAPPED).ok()?.arguments.iter().map(|inner| &inner.location);
        Some(call.operands.iter().copied().zip(locations).collect())
    }

    fn entry(
        &mut self,
        main: &Operation<'a>,
        calling: Option<Calling>,
        choose: ChooseDims,
    ) -> Result<HloModule> {
        let Some(body) = main.regions.first() else { bail!("`@main` has no body") };
        let attributes = main.attributes.array("arg_attrs");
        let named = self.wrapped_locations(body).unwrap_or_default();
        let mut parameters =
            Vec::from_iter(body.arguments.iter().enumerate().map(|(number, argument)| Parameter {
                value_type: argument.value_type.clone(),
                location: named.get(&argument.id).copied().unwrap_or(&argument.location).clone(),
                attributes: attributes.get(number).and_then(Attribute::as_dictionary),
                is_passed_to_main: true,
            }));
        let mut arguments = Values::new();
        if let Some(Calling { platform_index, dropped }) = calling {
            if let Some(index) = platform_index {
                ensure!(!parameters.is_empty(), "`@main` does not take a platform's index");
                let element_type = parameters.remove(0).value_type.element_type()?;
                arguments.push(self.builder.scalar(element_type, index as f64));
            }
            parameters = with_dropped(parameters, dropped)?;
        }
        let shapes = specialized(&parameters, choose)?;
        for (number, (parameter, shape)) in parameters.iter().zip(&shapes).enumerate() {
            let value = self.builder.parameter_from(
                origin(&parameter.name(number), &parameter.location),
                shape.clone(),
            );
            arguments.extend(parameter.is_passed_to_main.then_some(value));
        }
        let results = self.operations(body, &arguments, &mut Bindings::default())?;
        let result_shapes =
            results.iter().map(|result| result.shape()).collect::<Result<Vec<_>>>()?;
        let mut module = self.builder.build(self.packed(&results))?;

        let result_attributes = main.attributes.array("res_attrs");
        let mut laid_out_results = Vec::new();
        for (number, shape) in result_shapes.iter().enumerate() {
            let attributes = result_attributes.get(number).and_then(Attribute::as_dictionary);
            let for_each_array = |key| {
                let text = attributes.and_then(|a| a.text(key).ok());
                let text = text.filter(|_| shape.as_array().is_some()).unwrap_or_default();
                shape.leaves().map(move |_| text.to_owned())
            };
            module.result_names.extend(for_each_array("jax.result_info"));
            module.result_memory_kinds.extend(for_each_array("mhlo.memory_kind"));
            laid_out_results.push(with_layout_mode(shape.with_default_layout(), attributes)?);
        }
        let result = match &laid_out_results[..] {
            [only] => only.clone(),
            _ => Shape::tuple(laid_out_results),
        };
        let mut laid_out_parameters = Vec::new();
        for (parameter, shape) in parameters.iter().zip(&shapes) {
            laid_out_parameters.push(with_layout_mode(shape.clone(), parameter.attributes)?);
        }
        let entry = module.entry;
        set_entry_layouts(&mut module[entry], &laid_out_parameters, &result)?;
        for (number, (parameter, shape)) in parameters.iter().zip(&shapes).enumerate() {
            let (Some(attributes), Shape::Array(_)) = (parameter.attributes, shape) else {
                continue;
            };
            if let Ok(output) = attributes.number("tf.aliasing_output") {
                let output =
                    if results.len() == 1 && output == 0 { Vec::new() } else { vec![output] };
                module.aliases.push(Alias {
                    output,
                    parameter: number,
                    parameter_index: Vec::new(),
                    must_alias: false,
                });
            } else if attributes.flag("jax.buffer_donor") {
                module.buffer_donors.push((number, Vec::new()));
            }
        }
        Ok(module)
    }
}

/// Gives an array the order of dimensions in its `mhlo.layout_mode`, which is `default`, `auto` or
/// a layout such as `{0,1}`. Tiles, after a colon, are for other processors.
fn with_layout_mode(shape: Shape, attributes: Option<&Attributes>) -> Result<Shape> {
    let mode = attributes.and_then(|a| a.text("mhlo.layout_mode").ok()).unwrap_or_default();
    let (Shape::Array(array), Some(layout)) = (&shape, mode.strip_prefix('{')) else {
        return Ok(shape);
    };
    let order = layout.split([':', '}']).next().unwrap_or_default();
    let order: Result<Vec<usize>, _> =
        order.split_terminator(',').map(|dimension| dimension.trim().parse()).collect();
    let Ok(order) = order else { bail!("`{mode}` is not a layout") };
    Ok(array.clone().with_layout(&order)?.into())
}

/// Puts back, as unused parameters, the arguments that JAX dropped. Tokens stay in front.
fn with_dropped<'o, 'a>(
    kept: Vec<Parameter<'o, 'a>>,
    dropped: Vec<Option<Type>>,
) -> Result<Vec<Parameter<'o, 'a>>> {
    let Some(tokens) = kept.len().checked_sub(dropped.iter().filter(|ty| ty.is_none()).count())
    else {
        bail!("`@main` lacks some of the export's arguments");
    };
    let mut kept = kept.into_iter();
    let mut all = Vec::from_iter(kept.by_ref().take(tokens));
    all.extend(dropped.into_iter().filter_map(|value_type| match value_type {
        Some(value_type) => Some(Parameter {
            value_type,
            location: None,
            attributes: None,
            is_passed_to_main: false,
        }),
        None => kept.next(),
    }));
    Ok(all)
}

/// The shape of each parameter, with open sizes chosen.
fn specialized(parameters: &[Parameter], choose: ChooseDims) -> Result<Vec<Shape>> {
    if !parameters.iter().any(|parameter| matches!(parameter.value_type, Type::Symbolic(..))) {
        return parameters.iter().map(|parameter| parameter.value_type.shape().cloned()).collect();
    }
    let described = Vec::from_iter(parameters.iter().enumerate().map(|(number, parameter)| {
        let (element_type, dims) = match &parameter.value_type {
            Type::Symbolic(element_type, dims) => (*element_type, dims.to_vec()),
            Type::Known(Shape::Array(array)) => {
                (array.element_type(), array.dims().iter().copied().map(Some).collect())
            }
            _ => return None,
        };
        Some(SymbolicParameter { name: parameter.name(number), element_type, dims })
    }));
    let arrays = Vec::from_iter(described.iter().flatten().cloned());
    let chosen = choose(&arrays)?;
    let (needed, given) = (arrays.len(), chosen.len());
    ensure!(
        needed == given,
        "the module has {needed} array parameter(s), but {given} shape(s) were given"
    );
    let mut chosen = chosen.into_iter();
    let shapes = parameters.iter().zip(&described).map(|(parameter, described)| {
        match (
            &parameter.value_type,
            described.as_ref().and_then(|described| Some((described, chosen.next()?))),
        ) {
            (
                open @ Type::Symbolic(..),
                Some((SymbolicParameter { name, element_type, dims }, sizes)),
            ) => {
                let shape = Shape::array(*element_type, &sizes);
                let dims = Vec::from_iter(
                    dims.iter().map(|size| size.map_or("?".into(), |size| size.to_string())),
                );
                ensure!(
                    open.admits(&shape),
                    "`{name}` must be {element_type}[{}], but is {shape}",
                    dims.join(",")
                );
                Ok(shape)
            }
            (known, _) => known.shape().cloned(),
        }
    });
    shapes.collect()
}
