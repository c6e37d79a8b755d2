//! Parses the attributes after an instruction's operands. An attribute's name decides its syntax.

use std::borrow::Cow;

use super::header::{open_buffer, skip_value};
use super::parser::{Parser, Scope, name};
use super::shape::{dims, shape};
use super::{NAME, window};
use crate::error::{Result, bail};
use crate::formats::scanner::Scanner;
use crate::hlo::{
    ComputationId, ConvolutionDimensions, Metadata, PadDimension, SliceDimension, WindowDimension,
};
use crate::shape::{Dims, Shape, ShapeIndex};

macro_rules! values {
    ($($variant:ident($type:ty),)+) => {
        pub(super) enum Value<'a> {
            $($variant($type),)+
        }

        $(impl<'a> FromValue<'a> for $type {
            fn from_value(value: Value<'a>) -> Option<Self> {
                if let Value::$variant(inner) = value { Some(inner) } else { None }
            }
        })+
    };
}

pub(super) trait FromValue<'a>: Sized {
    fn from_value(value: Value<'a>) -> Option<Self>;
}

values! {
    Flag(bool),
    Count(usize),
    Integer(i64),
    Word(&'a str),
    Bytes(Cow<'a, [u8]>),
    Dims(Dims),
    Integers(Vec<i64>),
    Storage(Vec<(&'a str, &'a str, Dims)>),
    Callee(ComputationId),
    Callees(Vec<ComputationId>),
    Window(Vec<WindowDimension>),
    Padding(Vec<PadDimension>),
    Slice(Vec<SliceDimension>),
    Labels(Box<ConvolutionDimensions>),
    Groups(Vec<Vec<usize>>),
    Shapes(Vec<Shape>),
    Aliasing(Vec<(ShapeIndex, usize, ShapeIndex)>),
}

/// The attributes that the operation has yet to claim.
#[derive(Default)]
pub(super) struct Attributes<'a> {
    entries: Vec<(&'a str, usize, Value<'a>)>,
    pub(super) backend_config: Cow<'a, [u8]>,
    pub(super) metadata: Option<Box<Metadata>>,
}

impl<'a> Attributes<'a> {
    pub(super) fn optional<T: FromValue<'a>>(&mut self, key: &str) -> Option<T> {
        let position = self.entries.iter().position(|entry| entry.0 == key)?;
        T::from_value(self.entries.swap_remove(position).2)
    }

    pub(super) fn or_default<T: FromValue<'a> + Default>(&mut self, key: &str) -> T {
        self.optional(key).unwrap_or_default()
    }

    pub(super) fn required<T: FromValue<'a>>(&mut self, key: &str) -> Result<T> {
        match self.optional(key) {
            Some(value) => Ok(value),
            None => bail!("the attribute `{key}` is missing"),
        }
    }

    /// The name and the offset of an attribute that nothing has claimed.
    pub(super) fn unclaimed(&self) -> Option<(&'a str, usize)> {
        self.entries.first().map(|&(key, offset, _)| (key, offset))
    }
}

impl<'a> Parser<'a> {
    pub(super) fn attributes(&mut self, scope: &Scope, into: &mut Attributes<'a>) -> Result<()> {
        while self.scanner.eat(b',') {
            let offset = self.scanner.offset();
            let key = self.scanner.word(&NAME);
            if key.is_empty() {
                return Err(self.scanner.expected("an attribute"));
            }
            self.scanner.expect(b'=')?;
            let value = match key {
                "metadata" => {
                    into.metadata = Some(self.metadata()?);
                    continue;
                }
                "backend_config" => {
                    into.backend_config = match self.scanner.peek() {
                        b'"' => self.scanner.c_string()?,
                        _ => self.scanner.group()?.as_bytes().into(),
                    };
                    continue;
                }
                // They come earlier in the text, so the order of instructions honours them.
                "control-predecessors" => {
                    self.scanner.list::<(), ()>(b"{}", |scanner| {
                        let offset = scanner.offset();
                        let found = scope.lookup(name(scanner)?);
                        found.map(drop).map_err(|error| scanner.locate(offset, error))
                    })?;
                    continue;
                }
                "to_apply" | "calls" | "condition" | "body" | "select" | "scatter"
                | "true_computation" | "false_computation" => Value::Callee(self.callee()?),
                "branch_computations" | "called_computations" => Value::Callees(self.callees()?),
                _ => match value(&mut self.scanner, key, offset)? {
                    Some(value) => value,
                    None => continue,
                },
            };
            if into.entries.iter().any(|entry| entry.0 == key) {
                return Err(self.scanner.error_at(offset, format!("`{key}` is given twice")));
            }
            into.entries.push((key, offset, value));
        }
        Ok(())
    }

    fn callees(&mut self) -> Result<Vec<ComputationId>> {
        let mut callees = Vec::new();
        self.scanner.expect(b'{')?;
        while self.scanner.next_item(b'}', callees.is_empty())? {
            callees.push(self.callee()?);
        }
        Ok(callees)
    }

    fn metadata(&mut self) -> Result<Box<Metadata>> {
        let scanner = &mut self.scanner;
        let text = |scanner: &mut Scanner| -> Result<String> {
            Ok(String::from_utf8_lossy(&scanner.c_string()?).into_owned())
        };
        let mut metadata = Box::<Metadata>::default();
        scanner.expect(b'{')?;
        while !scanner.eat(b'}') {
            let key = scanner.word(&NAME);
            scanner.expect(b'=')?;
            match key {
                "op_type" => metadata.op_type = text(scanner)?,
                "op_name" => metadata.op_name = text(scanner)?,
                "source_file" => metadata.source_file = Some(text(scanner)?.into()),
                "source_line" => metadata.source_line = scanner.integer::<i64>()?.max(0) as u32,
                "stack_frame_id" => {
                    if let Some((file, line)) = self.stack_frames.resolve(scanner.integer()?) {
                        (metadata.source_file, metadata.source_line) = (Some(file), line);
                    }
                }
                _ => skip_value(scanner)?,
            }
        }
        Ok(metadata)
    }
}

/// `{lhs={scale_idx=2 strides=0x4} rhs={...}}`, as the side, the key and the numbers of each field.
fn storage<'a>(scanner: &mut Scanner<'a>) -> Result<Vec<(&'a str, &'a str, Dims)>> {
    let mut fields = Vec::new();
    scanner.expect(b'{')?;
    while !scanner.eat(b'}') {
        let side = scanner.word(&NAME);
        scanner.expect(b'=')?;
        scanner.expect(b'{')?;
        while !scanner.eat(b'}') {
            let key = scanner.word(&NAME);
            scanner.expect(b'=')?;
            let offset = scanner.offset();
            match scanner.word(&NAME).split('x').map(str::parse::<usize>).collect() {
                Ok(values) => fields.push((side, key, values)),
                Err(_) => return Err(scanner.error_at(offset, format!("`{key}` must be numbers"))),
            }
        }
        scanner.eat(b',');
    }
    Ok(fields)
}

/// `None` for an attribute that cannot change a result here.
fn value<'a>(scanner: &mut Scanner<'a>, key: &str, offset: usize) -> Result<Option<Value<'a>>> {
    Ok(Some(match key {
        "dimensions"
        | "dynamic_slice_sizes"
        | "fft_length"
        | "lhs_batch_dims"
        | "rhs_batch_dims"
        | "lhs_contracting_dims"
        | "rhs_contracting_dims"
        | "lhs_ragged_dims"
        | "rhs_group_dims"
        | "offset_dims"
        | "collapsed_slice_dims"
        | "start_index_map"
        | "operand_batching_dims"
        | "start_indices_batching_dims"
        | "slice_sizes"
        | "update_window_dims"
        | "inserted_window_dims"
        | "scatter_dims_to_operand_dims"
        | "input_batching_dims"
        | "scatter_indices_batching_dims" => Value::Dims(dims(scanner)?),
        "index"
        | "iota_dimension"
        | "index_vector_dim"
        | "k"
        | "num_carries"
        | "exponent_bits"
        | "mantissa_bits"
        | "feature_group_count"
        | "batch_group_count"
        | "feature_index" => Value::Count(scanner.integer()?),
        "channel_id" | "delta" => Value::Integer(scanner.integer()?),
        "is_stable"
        | "is_reverse"
        | "is_associative"
        | "has_dynamic_root"
        | "largest"
        | "lower"
        | "left_side"
        | "unit_diagonal"
        | "indices_are_sorted"
        | "unique_indices"
        | "custom_call_has_side_effect"
        | "use_global_device_ids" => {
            let is_set = scanner.eat_keyword("true", &NAME);
            if !is_set && !scanner.eat_keyword("false", &NAME) {
                return Err(scanner.expected("`true` or `false`"));
            }
            Value::Flag(is_set)
        }
        "direction" | "type" | "order" | "kind" | "fft_type" | "transpose_a" | "distribution"
        | "algorithm" | "api_version" | "epsilon" | "mode" => Value::Word(scanner.number_text()),
        "shifts" => Value::Integers(scanner.list(b"{}", Scanner::integer::<i64>)?),
        "block_scaling_config" | "sparsity_config" => Value::Storage(storage(scanner)?),
        "custom_call_target" => Value::Bytes(scanner.c_string()?),
        "window" => Value::Window(window::window(scanner)?),
        "padding" => Value::Padding(window::padding(scanner)?),
        "slice" => Value::Slice(window::slice(scanner)?),
        "dim_labels" => Value::Labels(Box::new(window::dimension_labels(scanner)?)),
        "replica_groups" | "source_target_pairs" => Value::Groups(window::groups(scanner)?),
        "operand_layout_constraints" => Value::Shapes(scanner.list(b"{}", shape)?),
        "output_to_operand_aliasing" => Value::Aliasing(scanner.list(b"{}", |scanner| {
            let output = dims(scanner)?.into_vec();
            scanner.expect(b':')?;
            let (operand, index) = open_buffer(scanner)?;
            scanner.expect(b')').map(|()| (output, operand, index))
        })?),
        "outfeed_shape" => return shape(scanner).map(|_| None),
        "literal" => {
            if scanner.peek() != b'(' {
                scanner.word(&NAME);
                scanner.group()?;
                if scanner.adjacent() == b'{' {
                    scanner.group()?;
                }
            }
            return skip_value(scanner).map(|()| None);
        }
        "sharding"
        | "frontend_attributes"
        | "statistics"
        | "origin"
        | "parameter_replication"
        | "operand_precision"
        | "result_accuracy"
        | "inferred_dimension"
        | "constrain_layout"
        | "infeed_config"
        | "outfeed_config"
        | "schedule"
        | "padding_type"
        | "convolution_kind"
        | "is_composite"
        | "cross_program_prefetch_index"
        | "async_execution_thread"
        | "execution_thread"
        | "is_host_transfer"
        | "domain" => return skip_value(scanner).map(|()| None),
        _ => return Err(scanner.error_at(offset, format!("unknown attribute `{key}`"))),
    }))
}
