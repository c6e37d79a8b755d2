//! Prints the attributes of operations.

use std::fmt::{self, Display, Formatter, Write};

use super::API_VERSIONS;
use crate::formats::names::UniqueNames;
use crate::hlo::*;
use crate::shape::ElementType;

pub(super) fn joined<T>(
    separator: &str,
    items: &[T],
    write_item: impl Fn(&mut Formatter<'_>, &T) -> fmt::Result,
) -> impl Display {
    fmt::from_fn(move |f| {
        items.iter().enumerate().try_for_each(|(position, item)| {
            f.write_str(if position == 0 { "" } else { separator })?;
            write_item(f, item)
        })
    })
}

pub(super) fn braced(numbers: &[usize]) -> impl Display {
    fmt::from_fn(move |f| write!(f, "{{{}}}", joined(",", numbers, |f, number| number.fmt(f))))
}

pub(super) fn quoted(bytes: &[u8]) -> impl Display {
    fmt::from_fn(move |f| {
        f.write_char('"')?;
        bytes.iter().try_for_each(|&byte| match byte {
            b'"' | b'\\' => write!(f, "\\{}", byte as char),
            b' '..=b'~' => f.write_char(byte as char),
            _ => write!(f, "\\{byte:03o}"),
        })?;
        f.write_char('"')
    })
}

pub(super) fn attributes(
    f: &mut Formatter<'_>,
    computation: &Computation,
    id: InstructionId,
    names: &UniqueNames,
) -> fmt::Result {
    let mut printer = Printer { f, names, status: Ok(()) };
    printer.operation(computation, &computation[id]);
    printer.status
}

struct Printer<'a, 'f> {
    f: &'a mut Formatter<'f>,
    names: &'a UniqueNames<'a>,
    status: fmt::Result,
}

impl Printer<'_, '_> {
    fn value(&mut self, key: &str, value: impl Display) -> &mut Self {
        self.status = self.status.and_then(|()| write!(self.f, ", {key}={value}"));
        self
    }

    fn value_if(&mut self, is_needed: bool, key: &str, value: impl Display) -> &mut Self {
        if is_needed { self.value(key, value) } else { self }
    }

    fn flag(&mut self, key: &str, is_set: bool) -> &mut Self {
        self.value_if(is_set, key, true)
    }

    fn dims(&mut self, key: &str, dims: &[usize]) -> &mut Self {
        self.value(key, braced(dims))
    }

    fn dims_if_any(&mut self, key: &str, dims: &[usize]) -> &mut Self {
        self.value_if(!dims.is_empty(), key, braced(dims))
    }

    fn list<T>(
        &mut self,
        key: &str,
        items: &[T],
        write_item: impl Fn(&mut Formatter<'_>, &T) -> fmt::Result,
    ) -> &mut Self {
        self.value(key, format_args!("{{{}}}", joined(", ", items, write_item)))
    }

    fn callee(&mut self, key: &str, id: ComputationId) -> &mut Self {
        let name = self.names.computation(id);
        self.value(key, format_args!("%{name}"))
    }

    fn callees(&mut self, key: &str, ids: &[ComputationId]) -> &mut Self {
        let names = self.names;
        self.list(key, ids, |f, &id| write!(f, "%{}", names.computation(id)))
    }

    fn operation(&mut self, computation: &Computation, instruction: &Instruction) -> &mut Self {
        let first_operand = || &computation[instruction.operands[0]].shape;
        let dims = instruction.shape.as_array().map_or(&[][..], |array| array.dims());
        match &instruction.op {
            Op::Iota { dimension } => self.value("iota_dimension", dimension),
            Op::Compare { direction, total_order } => self
                .value("direction", direction.name())
                .value_if(*total_order, "type", "TOTALORDER"),
            Op::ReducePrecision { exponent_bits, mantissa_bits } => {
                self.value("exponent_bits", exponent_bits).value("mantissa_bits", mantissa_bits)
            }
            Op::Map { computation } => self
                .dims("dimensions", &Vec::from_iter(0..dims.len()))
                .callee("to_apply", *computation),
            Op::Broadcast { dimensions }
            | Op::Reverse { dimensions }
            | Op::Transpose { permutation: dimensions } => self.dims("dimensions", dimensions),
            Op::Concatenate { dimension }
            | Op::GetDimensionSize { dimension }
            | Op::SetDimensionSize { dimension } => self.dims("dimensions", &[*dimension]),
            Op::Slice(ranges) => self.list("slice", ranges, |f, range| match range.stride {
                1 => write!(f, "[{}:{}]", range.start, range.limit),
                stride => write!(f, "[{}:{}:{stride}]", range.start, range.limit),
            }),
            Op::Pad(padding) => {
                let text =
                    joined("x", padding, |f, p| write!(f, "{}_{}_{}", p.low, p.high, p.interior));
                self.value_if(!padding.is_empty(), "padding", text)
            }
            Op::DynamicSlice => self.dims("dynamic_slice_sizes", dims),
            Op::Gather(gather) => self
                .dims("offset_dims", &gather.offset_dims)
                .dims("collapsed_slice_dims", &gather.collapsed_slice_dims)
                .dims("start_index_map", &gather.start_index_map)
                .dims_if_any("operand_batching_dims", &gather.operand_batching_dims)
                .dims_if_any("start_indices_batching_dims", &gather.start_indices_batching_dims)
                .value("index_vector_dim", gather.index_vector_dim)
                .dims("slice_sizes", &gather.slice_sizes)
                .flag("indices_are_sorted", gather.indices_are_sorted),
            Op::Scatter { dimensions: scatter, combiner } => self
                .dims("update_window_dims", &scatter.update_window_dims)
                .dims("inserted_window_dims", &scatter.inserted_window_dims)
                .dims("scatter_dims_to_operand_dims", &scatter.scatter_dims_to_operand_dims)
                .dims_if_any("input_batching_dims", &scatter.input_batching_dims)
                .dims_if_any(
                    "scatter_indices_batching_dims",
                    &scatter.scatter_indices_batching_dims,
                )
                .value("index_vector_dim", scatter.index_vector_dim)
                .flag("indices_are_sorted", scatter.indices_are_sorted)
                .flag("unique_indices", scatter.unique_indices)
                .callee("to_apply", *combiner),
            Op::Reduce { dimensions, reducer } => {
                self.dims("dimensions", dimensions).callee("to_apply", *reducer)
            }
            Op::ReduceWindow { window, reducer } => {
                self.window(window).callee("to_apply", *reducer)
            }
            Op::SelectAndScatter { window, select, scatter } => {
                self.window(window).callee("select", *select).callee("scatter", *scatter)
            }
            Op::Sort { dimension, is_stable, comparator } => self
                .dims("dimensions", &[*dimension])
                .flag("is_stable", *is_stable)
                .callee("to_apply", *comparator),
            Op::TopK { k, largest } => self.value("k", k).value("largest", largest),
            Op::Dot(dot) => self.dot(dot),
            Op::RaggedDot(ragged) => self
                .dot(&ragged.dimensions)
                .dims("lhs_ragged_dims", &[ragged.lhs_ragged])
                .dims_if_any("rhs_group_dims", ragged.rhs_group.as_slice()),
            Op::Convolution(convolution) => self.convolution(convolution),
            Op::Fft { fft_type, lengths } => {
                self.value("fft_type", fft_type.name()).dims("fft_length", lengths)
            }
            Op::Cholesky { lower } => self.flag("lower", *lower),
            Op::TriangularSolve(solve) => self
                .flag("left_side", solve.left_side)
                .flag("lower", solve.lower)
                .flag("unit_diagonal", solve.unit_diagonal)
                .value("transpose_a", solve.transpose_a.name()),
            Op::BatchNormInference(norm)
            | Op::BatchNormTraining(norm)
            | Op::BatchNormGrad(norm) => self
                .value("epsilon", format_args!("{:?}", f32::from_bits(norm.epsilon_bits)))
                .value("feature_index", norm.feature_index),
            Op::Rng(distribution) => self.value("distribution", distribution.name()),
            Op::RngBitGenerator(algorithm) => self.value("algorithm", algorithm.name()),
            Op::RngGetAndUpdateState { delta } => self.value("delta", delta),
            Op::GetTupleElement(index) => self.value("index", index),
            Op::While { condition, body } => {
                self.callee("condition", *condition).callee("body", *body)
            }
            Op::Conditional { branches } => match (&branches[..], first_operand().as_array()) {
                (&[on_true, on_false], Some(selector))
                    if selector.element_type() == ElementType::Pred =>
                {
                    self.callee("true_computation", on_true).callee("false_computation", on_false)
                }
                _ => self.callees("branch_computations", branches),
            },
            Op::Scan { scan, body } => self
                .dims("dimensions", &[scan.dimension])
                .value("num_carries", scan.carry_count)
                .flag("is_reverse", scan.is_reverse)
                .flag("is_associative", scan.is_associative)
                .callee("to_apply", *body),
            Op::Call { computation } => self.callee("to_apply", *computation),
            Op::Fusion { kind, computation } => {
                self.value("kind", kind.name()).callee("calls", *computation)
            }
            Op::CustomCall(call) => self.custom_call(call),
            Op::Intrinsic(intrinsic) => {
                self.value("custom_call_target", quoted(intrinsic.name().as_bytes()))
            }
            Op::Outfeed => self.value("outfeed_shape", format_args!("{:#}", first_operand())),
            Op::Collective(collective) => self.collective(collective),
            _ => self,
        }
    }

    fn dot(&mut self, dot: &DotDimensions) -> &mut Self {
        self.dims_if_any("lhs_batch_dims", &dot.lhs_batch)
            .dims("lhs_contracting_dims", &dot.lhs_contracting)
            .dims_if_any("rhs_batch_dims", &dot.rhs_batch)
            .dims("rhs_contracting_dims", &dot.rhs_contracting)
    }

    fn window(&mut self, window: &[WindowDimension]) -> &mut Self {
        type Field = (&'static str, fn(&WindowDimension) -> String);
        let fields: [Field; 6] = [
            ("size", |w| w.size.to_string()),
            ("stride", |w| w.stride.to_string()),
            ("pad", |w| format!("{}_{}", w.padding_low, w.padding_high)),
            ("lhs_dilate", |w| w.base_dilation.to_string()),
            ("rhs_dilate", |w| w.window_dilation.to_string()),
            ("rhs_reversal", |w| u8::from(w.reversed).to_string()),
        ];
        let is_needed = |(_, text): &Field| {
            window.iter().any(|w| text(w) != text(&WindowDimension::of_size(0)))
        };
        let needed: Vec<_> = fields.into_iter().filter(is_needed).collect();
        let text = joined(" ", &needed, |f, (key, text)| {
            write!(f, "{key}={}", joined("x", window, |f, w| f.write_str(&text(w))))
        });
        self.value_if(!window.is_empty(), "window", format_args!("{{{text}}}"))
    }

    fn convolution(&mut self, convolution: &Convolution) -> &mut Self {
        let labels = |lettered: [(usize, char); 2], spatial: &[usize]| -> String {
            let mut all: Vec<_> = spatial.iter().copied().zip('0'..).chain(lettered).collect();
            all.sort_unstable();
            all.into_iter().map(|(_, label)| label).collect()
        };
        let Convolution { window, dimensions: d, feature_group_count, batch_group_count, .. } =
            convolution;
        let input = labels([(d.input_batch, 'b'), (d.input_feature, 'f')], &d.input_spatial);
        let kernel = labels(
            [(d.kernel_input_feature, 'i'), (d.kernel_output_feature, 'o')],
            &d.kernel_spatial,
        );
        let output = labels([(d.output_batch, 'b'), (d.output_feature, 'f')], &d.output_spatial);
        self.window(window)
            .value("dim_labels", format_args!("{input}_{kernel}->{output}"))
            .value_if(*feature_group_count != 1, "feature_group_count", feature_group_count)
            .value_if(*batch_group_count != 1, "batch_group_count", batch_group_count)
    }

    fn custom_call(&mut self, call: &CustomCall) -> &mut Self {
        self.value("custom_call_target", quoted(call.target.as_bytes()));
        if let Some(layouts) = &call.operand_layouts {
            self.list("operand_layout_constraints", layouts, |f, shape| write!(f, "{shape:#}"));
        }
        if !call.output_to_operand_aliasing.is_empty() {
            self.list(
                "output_to_operand_aliasing",
                &call.output_to_operand_aliasing,
                |f, alias| write!(f, "{}: ({}, {})", braced(&alias.0), alias.1, braced(&alias.2)),
            );
        }
        if !call.called_computations.is_empty() {
            self.callees("called_computations", &call.called_computations);
        }
        // XLA refuses the unspecified version, and assumes the original one.
        if let Some(version) =
            API_VERSIONS.get(call.api_version as usize).filter(|_| call.api_version > 1)
        {
            self.value("api_version", version);
        }
        let config = &call.backend_config;
        self.flag("custom_call_has_side_effect", call.has_side_effect).value_if(
            !config.is_empty(),
            "backend_config",
            quoted(config),
        )
    }

    fn collective(&mut self, collective: &Collective) -> &mut Self {
        if let Some(channel) = collective.channel_id {
            self.value("channel_id", channel);
        }
        match &collective.kind {
            CollectiveKind::Permute { source_target_pairs: pairs } => {
                return self
                    .list("source_target_pairs", pairs, |f, &(a, b)| braced(&[a, b]).fmt(f));
            }
            CollectiveKind::AllReduce { reducer } | CollectiveKind::Reduce { reducer, .. } => {
                self.callee("to_apply", *reducer)
            }
            CollectiveKind::AllGather { dimension } => self.dims("dimensions", &[*dimension]),
            CollectiveKind::ReduceScatter { dimension, reducer } => {
                self.dims("dimensions", &[*dimension]).callee("to_apply", *reducer)
            }
            CollectiveKind::AllToAll { split_dimension } => {
                self.dims_if_any("dimensions", split_dimension.as_slice())
            }
            CollectiveKind::Broadcast | CollectiveKind::DynamicBroadcast => self,
        }
        .flag("has_dynamic_root", collective.kind.has_dynamic_root())
        .list("replica_groups", &collective.replica_groups, |f, group| braced(group).fmt(f))
        .flag("use_global_device_ids", collective.use_global_device_ids)
    }
}
