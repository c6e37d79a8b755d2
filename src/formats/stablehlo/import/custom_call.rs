//! Imports custom calls, some of which stand for operations that StableHLO lacks.

use std::fmt::Write;

use super::operations::rng_algorithm;
use super::placement::stated_sharding;
use super::{Importer, Values, exactly, special, windows};
use crate::error::{Error, Result, bail, ensure};
use crate::formats::stablehlo::ir::{Attribute, Attributes, Operation, Type, narrowed};
use crate::hlo::{ComputationId, CustomCall, Op, Value};
use crate::shape::{ArrayShape, Dims, ElementType, Shape};

/// Attributes share their parts, so their text could be far larger than the file.
const MAX_CONFIG_BYTES: usize = 1 << 24;

impl<'b, 'a> Importer<'b, 'a> {
    #[inline(never)]
    pub(super) fn custom_call(
        &mut self,
        operation: &Operation<'a>,
        operands: &[Value<'b>],
        callees: Vec<ComputationId>,
    ) -> Result<Values<'b>> {
        let (a, count) = (&operation.attributes, operation.result_types.len());
        let target = a.text("call_target_name")?;
        let config = ["mhlo.backend_config", "backend_config", "mhlo.attributes"]
            .iter()
            .find_map(|key| a.get(key)?.as_dictionary());
        let result = match (target, &callees[..]) {
            ("shape_assertion", _) => {
                return self.assert_shapes(a, operands).map(|()| Values::new());
            }
            ("Sharding", _) if operands.len() == 1 => {
                self.constrained(operands[0], stated_sharding(a))?
            }
            ("Sharding" | "xla.sdy.FuncResultSharding" | "annotate_device_placement", _) => {
                return Ok(operands.into());
            }
            ("SPMDFullToShardShape" | "SPMDShardToFullShape" | "xla.sdy.GlobalToLocalShape", _) => {
                return Err(Error::unimplemented(
                    "a manual region must be one call between GSPMD's annotations, or an `sdy.manual_computation`",
                ));
            }
            ("mhlo.topk" | "mhlo.erf" | "mhlo.tan", _) => {
                let name = if target == "mhlo.topk" { "top_k" } else { &target["mhlo.".len()..] };
                let expanded = special::chlo(name, operands, config.unwrap_or(a));
                return expanded.unwrap_or_else(|| Err(super::operations::unsupported()));
            }
            // Its rules are for a partitioner. On whole arrays it is the function that they divide.
            ("CustomSPMDPartitioning", &[computation]) => {
                self.builder.add(Op::Call { computation }, operands, None)
            }
            ("stablehlo.dynamic_top_k", _) => {
                let [operand, k] = exactly(operands)?;
                operand.top_k(self.known_size(k)?, true)
            }
            ("ApproxTopK" | "stablehlo.dynamic_approx_top_k", &[comparator]) => {
                return self.sorted_prefixes(operation, operands, config.unwrap_or(a), comparator);
            }
            ("stablehlo.dynamic_reduce_window", &[reducer]) if operands.len() >= 5 => {
                let (arrays, lists) = operands.split_at(operands.len() - 5);
                let mut list = |index: usize| self.known(lists[index]);
                let window = windows::window([list(0)?, list(1)?, list(2)?, list(3)?, list(4)?])?;
                self.builder.add(Op::ReduceWindow { window, reducer }, arrays, None)
            }
            ("stablehlo.dynamic_rng_bit_generator", _) => {
                let [state, sizes] = exactly(operands)?;
                let shape = ArrayShape::new(
                    operation.result_type(1)?.element_type()?,
                    &self.known_dims(sizes)?,
                );
                state.rng_bits(rng_algorithm(a)?, shape)
            }
            _ => self.external(operation, operands, config, callees)?,
        };
        Ok(Self::unpacked(result, count))
    }

    fn known_size(&mut self, value: Value<'b>) -> Result<usize> {
        match self.known_dims(value)?[..] {
            [size] => Ok(size),
            _ => bail!("expected one size"),
        }
    }

    /// The message refers to the operands after the condition as `{0}`, `{1}` and so on.
    fn assert_shapes(&mut self, a: &Attributes, operands: &[Value<'b>]) -> Result<()> {
        let Some((&condition, values)) = operands.split_first() else {
            bail!("expected a condition")
        };
        if self.known(condition)? == [1] {
            return Ok(());
        }
        let mut pieces = a.text("error_message")?.split('{');
        let mut message = pieces.next().unwrap_or_default().to_owned();
        for piece in pieces {
            let reference = piece
                .split_once('}')
                .and_then(|(index, rest)| Some((values.get(index.parse::<usize>().ok()?)?, rest)));
            message += &match reference {
                Some((&value, rest)) => {
                    format!("{}{rest}", self.known(value)?.first().unwrap_or(&0))
                }
                None => format!("{{{piece}"),
            };
        }
        Err(Error::invalid_argument(message))
    }

    /// An exact `ApproxTopK`. The operands are arrays, their initial values, and in a module with
    /// open sizes `k` or the results' dimensions.
    fn sorted_prefixes(
        &mut self,
        operation: &Operation<'a>,
        operands: &[Value<'b>],
        config: &Attributes,
        comparator: ComputationId,
    ) -> Result<Values<'b>> {
        let (count, dimension): (_, usize) =
            (operation.result_types.len(), config.number("reduction_dim")?);
        ensure!(
            operands.len() >= 2 * count,
            "expected an array and an initial value for each result"
        );
        let stated = match operation.result_type(0)? {
            Type::Symbolic(_, dims) => dims.get(dimension).copied().flatten(),
            known => known.shape()?.try_array()?.dims().get(dimension).copied(),
        };
        let has_sizes = operation.attributes.get("indices_of_shape_operands").is_some();
        let k = match (stated, operands[2 * count..].last()) {
            (Some(k), _) => k,
            (_, Some(&sizes)) if has_sizes => {
                self.known_dims(sizes)?.get(dimension).copied().unwrap_or(0)
            }
            (_, Some(&k)) => self.known_size(k)?,
            _ => config.number("top_k")?,
        };
        let sorted = self.builder.add(
            Op::Sort { dimension, is_stable: true, comparator },
            &operands[..count],
            None,
        );
        let prefix = |array: Value<'b>| {
            let shape = array.array();
            let range = |(d, &size)| (0..if d == dimension { k } else { size }, 1);
            array.slice(&Vec::from_iter(shape.dims().iter().enumerate().map(range)))
        };
        Ok(Self::unpacked(sorted, count).into_iter().map(prefix).collect())
    }

    /// A call that stays one.
    fn external(
        &mut self,
        operation: &Operation<'a>,
        all_operands: &[Value<'b>],
        config: Option<&Attributes>,
        called_computations: Vec<ComputationId>,
    ) -> Result<Value<'b>> {
        let a = &operation.attributes;
        // In a module with open sizes, the last operands may be the dimensions of the results.
        let sized = a.dims("indices_of_shape_operands")?;
        let Some(passed) = all_operands
            .len()
            .checked_sub(sized.len())
            .filter(|&passed| sized.iter().copied().eq(passed..all_operands.len()))
        else {
            bail!("`indices_of_shape_operands` must name the last operands");
        };
        let (operands, sizes) = all_operands.split_at(passed);
        let mut results = Vec::new();
        for (index, result) in operation.result_types.iter().enumerate() {
            results.push(match (result.shape(), sizes.get(index)) {
                (Err(_), Some(&sizes)) => {
                    Shape::array(result.element_type()?, &self.known_dims(sizes)?)
                }
                (shape, _) => shape?.clone(),
            });
        }
        let result_layouts = a.array("result_layouts");
        let result = match &results[..] {
            [Shape::Tuple(elements)] => Shape::tuple(laid_out(elements, result_layouts)?),
            [_] => laid_out(&results, result_layouts)?.remove(0),
            _ => Shape::tuple(laid_out(&results, result_layouts)?),
        };
        let shapes = operands.iter().map(|operand| Ok(operand.shape()?.with_default_layout()));
        // A dependency reads no elements, and gives a future the layout of a scalar.
        let is_dependency = a.text("call_target_name")? == "control_dep";
        let layouts = if is_dependency { &[] } else { a.array("operand_layouts") };
        let operand_layouts = laid_out(&shapes.collect::<Result<Vec<_>>>()?, layouts)?;
        let aliases = a
            .array("output_operand_aliases")
            .iter()
            .filter_map(Attribute::as_dictionary)
            .map(|alias| {
                let (output, operand) =
                    (alias.dims("output_tuple_indices")?, alias.dims("operand_tuple_indices")?);
                Ok((output.into_vec(), alias.number_or("operand_index", 0)?, operand.into_vec()))
            });
        let (backend_config, api_version) = match (config, a.get("backend_config")) {
            (Some(config), _) => {
                let mut text = String::new();
                write_dictionary(&mut text, config).map_err(|_| {
                    Error::unimplemented("the backend's configuration is too large, or holds an unsupported attribute")
                })?;
                (text.into_bytes(), CustomCall::TYPED_FFI)
            }
            (_, Some(Attribute::Text(bytes))) => (bytes.to_vec(), a.number_or("api_version", 1)?),
            _ => (Vec::new(), a.number_or("api_version", 1)?),
        };
        let call = CustomCall {
            target: a.text("call_target_name")?.into(),
            backend_config,
            api_version,
            has_side_effect: a.flag("has_side_effect"),
            operand_layouts: Some(operand_layouts),
            output_to_operand_aliasing: aliases.collect::<Result<_>>()?,
            called_computations,
        };
        self.spend((call.target.len() + call.backend_config.len()) / 64)?;
        Ok(self.builder.add(Op::CustomCall(Box::new(call)), operands, Some(&result)))
    }
}

/// Gives each array the layout at its position, if there is one.
fn laid_out(shapes: &[Shape], layouts: &[Attribute]) -> Result<Vec<Shape>> {
    ensure!(layouts.is_empty() || layouts.len() >= shapes.len(), "a layout is missing");
    let shapes =
        shapes.iter().enumerate().map(|(index, shape)| match (shape, layouts.get(index)) {
            (Shape::Array(array), Some(layout)) => {
                let order: Dims =
                    narrowed::<usize, _>("a layout", &layout.integers().unwrap_or_default())?;
                array.clone().with_layout(&order).map(Shape::Array)
            }
            _ => Ok(shape.clone()),
        });
    shapes.collect()
}

fn type_name(ty: ElementType) -> String {
    match ty {
        ElementType::Pred => "i1".into(),
        _ if ty.is_signed_integer() => format!("i{}", ty.bits()),
        _ if ty.is_unsigned_integer() => format!("ui{}", ty.bits()),
        _ => ty.name().into(),
    }
}

/// Writes MLIR text, which is how HLO holds the attributes of a typed call.
fn write_dictionary(out: &mut String, entries: &Attributes) -> std::fmt::Result {
    out.push('{');
    for (index, (key, value)) in entries.0.iter().enumerate() {
        let is_bare =
            key.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"_.$".contains(&byte));
        let (comma, quote) = (if index == 0 { "" } else { ", " }, if is_bare { "" } else { "\"" });
        write!(out, "{comma}{quote}{key}{quote} = ")?;
        write_attribute(out, value, true)?;
    }
    out.write_char('}')
}

fn write_attribute(out: &mut String, attribute: &Attribute, with_type: bool) -> std::fmt::Result {
    let suffix = |ty| if with_type { format!(" : {}", type_name(ty)) } else { String::new() };
    match attribute {
        _ if out.len() > MAX_CONFIG_BYTES => Err(std::fmt::Error),
        Attribute::Integer(value, ElementType::Pred) => write!(out, "{}", *value != 0),
        Attribute::Integer(value, ty) => write!(out, "{value}{}", suffix(*ty)),
        Attribute::Float(value, ty) if value.is_finite() => {
            write!(out, "{value:.17e}{}", suffix(*ty))
        }
        Attribute::Float(value, ElementType::F64) => {
            write!(out, "0x{:016X}{}", value.to_bits(), suffix(ElementType::F64))
        }
        Attribute::Float(value, ElementType::F32) => {
            write!(out, "0x{:08X}{}", (*value as f32).to_bits(), suffix(ElementType::F32))
        }
        Attribute::Text(bytes) => {
            out.push('"');
            for &byte in bytes.iter() {
                let is_plain = matches!(byte, b' '..=b'~') && !b"\"\\".contains(&byte);
                if is_plain { out.push(byte.into()) } else { write!(out, "\\{byte:02X}")? }
            }
            out.write_char('"')
        }
        Attribute::Dictionary(entries) => write_dictionary(out, entries),
        Attribute::Array(items) => {
            out.push('[');
            for (index, item) in items.iter().enumerate() {
                out.push_str(if index == 0 { "" } else { ", " });
                write_attribute(out, item, true)?;
            }
            out.write_char(']')
        }
        Attribute::Dense(dense) if !dense.shape.element_type().is_complex() => {
            let ty = dense.shape.element_type();
            write!(out, "array<{}", type_name(ty))?;
            for index in 0..dense.shape.element_count() {
                out.push_str(if index == 0 { ": " } else { ", " });
                let bytes = dense.elements.element_bytes(if dense.is_splat() { 0 } else { index });
                let bits = bytes.iter().rfold(0, |bits, &byte| bits << 8 | u64::from(byte));
                write_attribute(out, &Attribute::from_bits(ty, bits), false)?;
            }
            out.write_char('>')
        }
        _ => Err(std::fmt::Error),
    }
}
