//! Parses the line that opens a module, and the tables of stack frames after it.

use super::NAME;
use super::shape::{dims, shape};
use crate::error::Result;
use crate::formats::assemble::StackFrames;
use crate::formats::scanner::Scanner;
use crate::hlo::{Alias, HloModule};
use crate::shape::{Shape, ShapeIndex};

/// `entry_computation_layout`, and where it is written.
pub(super) struct EntryLayout {
    pub(super) offset: usize,
    pub(super) parameters: Vec<Shape>,
    pub(super) result: Shape,
}

/// Reads what follows the keyword `HloModule`.
pub(super) fn header(scanner: &mut Scanner, module: &mut HloModule) -> Result<Option<EntryLayout>> {
    module.name = super::parser::name(scanner)?.into();
    let mut layout = None;
    while scanner.eat(b',') {
        let offset = scanner.offset();
        let key = scanner.word(&NAME);
        scanner.expect(b'=')?;
        match key {
            "entry_computation_layout" => {
                scanner.expect(b'{')?;
                let parameters = scanner.list(b"()", shape)?;
                scanner.expect_str("->")?;
                layout = Some(EntryLayout { offset, parameters, result: shape(scanner)? });
                scanner.expect(b'}')?;
            }
            "replica_count" => module.replica_count = scanner.integer()?,
            "num_partitions" => module.partition_count = scanner.integer()?,
            "input_output_alias" => module.aliases = scanner.list(b"{}", alias)?,
            "buffer_donor" => {
                module.buffer_donors = scanner.list(b"{}", |scanner| {
                    let donor = open_buffer(scanner)?;
                    scanner.expect(b')').map(|()| donor)
                })?;
            }
            "is_scheduled"
            | "alias_passthrough_params"
            | "frontend_attributes"
            | "allow_spmd_sharding_propagation_to_parameters"
            | "allow_spmd_sharding_propagation_to_output"
            | "origin_recovery_table"
            | "debug_attributes"
            | "backend_config" => skip_value(scanner)?,
            _ => return Err(scanner.error_at(offset, format!("a module has no attribute `{key}`"))),
        }
    }
    Ok(layout)
}

/// Passes a group, a string or a word.
pub(super) fn skip_value(scanner: &mut Scanner) -> Result<()> {
    match scanner.peek() {
        b'{' | b'(' | b'[' => scanner.group().map(drop),
        b'"' => scanner.raw_string().map(drop),
        _ if scanner.number_text().is_empty() => Err(scanner.expected("a value")),
        _ => Ok(()),
    }
}

/// `(2, {0,1}`, without its closing parenthesis.
pub(super) fn open_buffer(scanner: &mut Scanner) -> Result<(usize, ShapeIndex)> {
    scanner.expect(b'(')?;
    let number = scanner.integer()?;
    scanner.expect(b',')?;
    Ok((number, dims(scanner)?.into_vec()))
}

fn alias(scanner: &mut Scanner) -> Result<Alias> {
    let output = dims(scanner)?.into_vec();
    scanner.expect(b':')?;
    if scanner.peek() != b'(' {
        let parameter = scanner.integer()?;
        return Ok(Alias { output, parameter, parameter_index: Vec::new(), must_alias: false });
    }
    let (parameter, parameter_index) = open_buffer(scanner)?;
    let mut must_alias = false;
    if scanner.eat(b',') {
        must_alias = scanner.eat_str("must-alias");
        if !must_alias {
            scanner.expect_str("may-alias")?;
        }
    }
    scanner.expect(b')').map(|()| Alias { output, parameter, parameter_index, must_alias })
}

/// Reads whichever tables come next.
pub(super) fn stack_frames(scanner: &mut Scanner, tables: &mut StackFrames) -> Result<()> {
    loop {
        let mut ahead = *scanner;
        let title = ahead.word(&NAME);
        if !matches!(title, "FileNames" | "FunctionNames" | "FileLocations" | "StackFrames")
            || matches!(ahead.peek(), b'{' | b'(')
        {
            return Ok(());
        }
        *scanner = ahead;
        while scanner.peek().is_ascii_digit() {
            scanner.integer::<usize>()?;
            match title {
                "FileNames" => {
                    tables.file_names.push(String::from_utf8_lossy(&scanner.c_string()?).into());
                }
                "FunctionNames" => drop(scanner.raw_string()?),
                "FileLocations" => {
                    let [file, line] = fields(scanner, ["file_name_id", "line"])?;
                    tables.locations.push((file as usize, line));
                }
                _ => tables.frames.push(fields(scanner, ["file_location_id"])?[0] as usize),
            }
        }
    }
}

/// Picks numbers out of `{a=1 b=2}`.
fn fields<const N: usize>(scanner: &mut Scanner, keys: [&str; N]) -> Result<[u32; N]> {
    let mut values = [0; N];
    scanner.expect(b'{')?;
    while !scanner.eat(b'}') {
        let key = scanner.word(&NAME);
        scanner.expect(b'=')?;
        let value: i64 = scanner.integer()?;
        if let Some(position) = keys.iter().position(|&wanted| wanted == key) {
            values[position] = value.try_into().unwrap_or(0);
        }
    }
    Ok(values)
}
