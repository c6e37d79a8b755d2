//! Prints a module as text that both XLA and our parser read back.

use std::fmt::{self, Display, Formatter, Write};

use super::literal::{float_bits, nan_payload_mask};
use super::print_attributes::{attributes, braced, joined, quoted};
use crate::formats::names::{UniqueNames, sanitized};
use crate::hlo::{ComputationId, HloModule, Instruction, InstructionId, Metadata, Op};
use crate::literal::{ArrayLiteral, Literal};

/// Writes HLO text: the computations that the entry reaches, with every constant in full.
impl Display for HloModule {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        header(f, self)?;
        let names = UniqueNames::new(self);
        for &id in &names.order {
            let mark = if id == self.entry { "ENTRY " } else { "" };
            writeln!(f, "\n{mark}%{} {{", names.computation(id))?;
            for (position, _) in self[id].iter() {
                instruction(f, self, &names, id, position)?;
            }
            f.write_str("}\n")?;
        }
        Ok(())
    }
}

fn header(f: &mut Formatter<'_>, module: &HloModule) -> fmt::Result {
    write!(f, "HloModule %{}", sanitized(&module.name))?;
    if !module.aliases.is_empty() {
        let aliases = joined(", ", &module.aliases, |f, alias| {
            let kind = if alias.must_alias { "must" } else { "may" };
            let (output, index) = (braced(&alias.output), braced(&alias.parameter_index));
            write!(f, "{output}: ({}, {index}, {kind}-alias)", alias.parameter)
        });
        write!(f, ", input_output_alias={{ {aliases} }}")?;
    }
    if !module.buffer_donors.is_empty() {
        let donors = joined(", ", &module.buffer_donors, |f, (number, index)| {
            write!(f, "({number}, {})", braced(index))
        });
        write!(f, ", buffer_donor={{ {donors} }}")?;
    }
    let entry = module.entry();
    let parameters = joined(", ", &entry.parameters, |f, &id| write!(f, "{:#}", entry[id].shape));
    write!(f, ", entry_computation_layout={{({parameters})->{:#}}}", entry.result_shape())?;
    for (key, count) in
        [("replica_count", module.replica_count), ("num_partitions", module.partition_count)]
    {
        if count != 1 {
            write!(f, ", {key}={count}")?;
        }
    }
    f.write_char('\n')
}

fn instruction(
    f: &mut Formatter<'_>,
    module: &HloModule,
    names: &UniqueNames,
    computation: ComputationId,
    id: InstructionId,
) -> fmt::Result {
    let Instruction { op, operands, shape, origin } = &module[computation][id];
    let mark = if id == module[computation].root { "ROOT " } else { "" };
    write!(f, "  {mark}%{} = {shape:#} {}(", names.instruction(computation, id), op.opcode())?;
    match op {
        Op::Parameter(number) => write!(f, "{number}"),
        Op::Constant(value) => literal(f, value),
        _ => joined(", ", operands, |f, &id| write!(f, "%{}", names.instruction(computation, id)))
            .fmt(f),
    }?;
    f.write_char(')')?;
    attributes(f, &module[computation], id, names)?;
    if let Some(recorded) = &origin.metadata {
        metadata(f, recorded)?;
    }
    f.write_char('\n')
}

fn metadata(f: &mut Formatter<'_>, metadata: &Metadata) -> fmt::Result {
    let file = metadata.source_file.as_deref().unwrap_or_default();
    let texts =
        [("op_type", &*metadata.op_type), ("op_name", &metadata.op_name), ("source_file", file)];
    let mut fields: Vec<_> = (texts.iter().filter(|(_, text)| !text.is_empty()))
        .map(|(key, text)| format!("{key}={}", quoted(text.as_bytes())))
        .collect();
    if metadata.source_line != 0 {
        fields.push(format!("source_line={}", metadata.source_line));
    }
    if fields.is_empty() { Ok(()) } else { write!(f, ", metadata={{{}}}", fields.join(" ")) }
}

fn literal(f: &mut Formatter<'_>, value: &Literal) -> fmt::Result {
    /// An empty array of more rows than this is written as one pair of braces.
    const MAX_EMPTY_ROWS: usize = 1 << 16;
    match value {
        Literal::Token => f.write_str("token"),
        Literal::Tuple(elements) => write!(f, "({})", joined(", ", elements, literal)),
        Literal::Array(array) => {
            let rows: usize = array.dims().iter().take_while(|&&size| size > 0).product();
            if array.bytes().is_empty() && rows > MAX_EMPTY_ROWS {
                return f.write_str("{}");
            }
            let ty = array.element_type().real_type();
            let parts = array.clone().reinterpreted(ty, &[array.bytes().len() / ty.byte_size()]);
            let mut numbers = Numbers { parts, next: 0, buffer: String::new() };
            numbers.write(f, array.dims(), array.element_type().is_complex())
        }
    }
}

/// The real numbers of an array, in order.
struct Numbers {
    parts: ArrayLiteral,
    next: usize,
    buffer: String,
}

impl Numbers {
    fn write(&mut self, f: &mut Formatter<'_>, dims: &[usize], is_complex: bool) -> fmt::Result {
        let (brackets, size, inner) = match dims.split_first() {
            Some((&size, inner)) => (['{', '}'], size, inner),
            None if is_complex => (['(', ')'], 2, dims),
            None => return self.write_one(f),
        };
        f.write_char(brackets[0])?;
        for position in 0..size {
            f.write_str(if position == 0 { "" } else { ", " })?;
            self.write(f, inner, is_complex && !dims.is_empty())?;
        }
        f.write_char(brackets[1])
    }

    fn write_one(&mut self, f: &mut Formatter<'_>) -> fmt::Result {
        let (index, ty) = (self.next, self.parts.element_type());
        self.next += 1;
        match self.parts.integer_at(index) {
            Some(value) if ty.is_integer() => return write!(f, "{value}"),
            Some(value) => return write!(f, "{}", value != 0),
            None => {}
        }
        let value = self.parts.real_at(index).ok_or(fmt::Error)?;
        let bits =
            self.parts.element_bytes(index).iter().rfold(0, |bits, &b| bits << 8 | u64::from(b));
        if value.is_nan() {
            let plain = if value.is_sign_negative() { "-nan" } else { "nan" };
            f.write_str(plain)?;
            if float_bits(plain, ty) != Some(bits) {
                write!(f, "({:#x})", bits & nan_payload_mask(ty))?;
            }
            return Ok(());
        }
        self.buffer.clear();
        write!(self.buffer, "{:?}", value as f32)?;
        if float_bits(&self.buffer, ty) == Some(bits) {
            f.write_str(self.buffer.strip_suffix(".0").unwrap_or(&self.buffer))
        } else {
            write!(f, "{value:?}")
        }
    }
}
