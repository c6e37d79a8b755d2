//! Reads portable bytecode: MLIR's container, with operations of the `vhlo` dialect.

mod entries;
mod meshes;
mod properties;
mod reader;

use super::STABLEHLO_VERSION;
use super::ir::{Argument, Attribute, Location, OUTER_REGIONS, Operation, Region, ValueId};
use crate::error::{Error, Result};
use crate::hlo::limits::check_region_depth;
use crate::hlo::stack;
use entries::Entries;
use reader::{Reader, entry, malformed};

pub(super) const MAGIC: &[u8] = b"ML\xefR";

/// The version of the container since VHLO 0.15.
const CONTAINER_VERSION: u64 = 6;

mod section {
    pub(super) const STRINGS: usize = 0;
    pub(super) const DIALECTS: usize = 1;
    pub(super) const ENTRIES: usize = 2;
    pub(super) const ENTRY_SIZES: usize = 3;
    pub(super) const OPERATIONS: usize = 4;
    pub(super) const PROPERTIES: usize = 8;
    pub(super) const COUNT: usize = 9;
}

/// The parts that an operation's encoding may have.
mod part {
    pub(super) const ATTRIBUTES: u8 = 0x01;
    pub(super) const RESULTS: u8 = 0x02;
    pub(super) const OPERANDS: u8 = 0x04;
    pub(super) const SUCCESSORS: u8 = 0x08;
    pub(super) const REGIONS: u8 = 0x10;
    pub(super) const USE_ORDERS: u8 = 0x20;
    pub(super) const PROPERTIES: u8 = 0x40;
}

/// The operations at the top of the file.
pub(super) fn parse(bytes: &[u8]) -> Result<Vec<Operation<'_>>> {
    let mut file = Reader::new(bytes);
    if file.take(MAGIC.len())?.rest() != MAGIC {
        return Err(malformed("its signature is missing"));
    }
    let version = file.unsigned()?;
    if version != CONTAINER_VERSION {
        return Err(Error::unimplemented(format!(
            "version {version} of MLIR's bytecode is not supported; serialize for StableHLO 1.0.0 or later"
        )));
    }
    while file.byte()? != 0 {}
    let mut sections = [Reader::default(); section::COUNT];
    while !file.rest().is_empty() {
        let (id, contents) = file.section()?;
        *sections.get_mut(usize::from(id)).ok_or_else(|| malformed("a section is unknown"))? =
            contents;
    }
    let strings = strings(sections[section::STRINGS])?;
    let Dialects { names, operations } = dialects(sections[section::DIALECTS], &strings)?;
    let mut properties = sections[section::PROPERTIES];
    let mut parser = Parser {
        operation_names: operations,
        properties: if properties.rest().is_empty() {
            Vec::new()
        } else {
            properties.list(Reader::blob)?
        },
        entries: Entries::new(
            strings,
            &names,
            sections[section::ENTRY_SIZES],
            sections[section::ENTRIES],
        )?,
        scope: Vec::new(),
        next_value: 0,
    };
    Ok(parser.block(&mut sections[section::OPERATIONS], 0..0, 0)?.operations)
}

/// The sizes come first, last string first, and count a closing zero.
fn strings(mut section: Reader<'_>) -> Result<Vec<&[u8]>> {
    let sizes = section.list(Reader::index)?;
    let string =
        |size| Ok(section.take(size)?.rest().split_last().map_or(&[][..], |(_, text)| text));
    sizes.into_iter().rev().map(string).collect()
}

struct Dialects<'a> {
    names: Vec<&'a str>,
    /// What [`describe`] says of each. An error counts only if the operation is used.
    operations: Vec<Result<(&'a str, &'static str)>>,
}

fn dialects<'a>(mut section: Reader<'a>, strings: &[&'a [u8]]) -> Result<Dialects<'a>> {
    const MAX_NAME_BYTES: usize = 256;
    let name = |index| {
        let bytes = Some(*entry(strings, index)?).filter(|bytes| bytes.len() <= MAX_NAME_BYTES);
        bytes
            .and_then(|bytes| str::from_utf8(bytes).ok())
            .ok_or_else(|| malformed("a name is not text"))
    };
    let names = section.list(|section| {
        let (index, has_version) = section.flagged()?;
        if has_version {
            section.section()?;
        }
        name(index)
    })?;
    let mut operations = Vec::new();
    section.index()?;
    while !section.rest().is_empty() {
        let dialect = *entry(&names, section.index()?)?;
        operations
            .extend(section.list(|section| Ok(describe(dialect, name(section.flagged()?.0)?)))?);
    }
    Ok(Dialects { names, operations })
}

struct Parser<'a> {
    operation_names: Vec<Result<(&'a str, &'static str)>>,
    properties: Vec<Reader<'a>>,
    entries: Entries<'a>,
    /// The first id and the number of the values of each open region that is visible. The file
    /// numbers values by their place in the concatenation of these.
    scope: Vec<std::ops::Range<ValueId>>,
    next_value: ValueId,
}

impl<'a> Parser<'a> {
    fn region(&mut self, reader: &mut Reader<'a>, depth: usize) -> Result<Region<'a>> {
        check_region_depth(depth.saturating_sub(OUTER_REGIONS))?;
        match reader.index()? {
            0 => return Ok(Region::default()),
            1 => {}
            _ => return Err(Error::unimplemented("a region of several blocks is not supported")),
        }
        let count = reader.index()?.min(reader.rest().len());
        let values = self.next_value..self.next_value + count;
        self.next_value = values.end;
        self.scope.push(values.clone());
        let region = stack::descend(depth, || self.block(reader, values, depth));
        self.scope.pop();
        region
    }

    fn block(
        &mut self,
        reader: &mut Reader<'a>,
        mut values: std::ops::Range<ValueId>,
        depth: usize,
    ) -> Result<Region<'a>> {
        let mut claim = |count: usize| {
            let first = values.start;
            values.start += count;
            if values.start <= values.end {
                Ok(first)
            } else {
                Err(malformed("a region has too many values"))
            }
        };
        let mut region = Region::default();
        let (operation_count, has_arguments) = reader.flagged()?;
        if has_arguments {
            region.arguments = reader.list(|reader| {
                let (value_type, has_location) = reader.flagged()?;
                let location = if has_location { self.location(reader)? } else { None };
                Ok(Argument {
                    id: claim(1)?,
                    value_type: self.entries.type_at(value_type)?,
                    location,
                })
            })?;
            if reader.byte()? != 0 {
                skip_use_orders(reader, region.arguments.len())?;
            }
        }
        for _ in 0..operation_count {
            let (mut operation, has_regions) = self.operation(reader)?;
            operation.first_result = claim(operation.result_types.len())?;
            if has_regions {
                let (count, is_isolated) = reader.flagged()?;
                let mut section = if is_isolated { Some(reader.section()?.1) } else { None };
                let outer = is_isolated.then(|| std::mem::take(&mut self.scope));
                for _ in 0..count {
                    operation
                        .regions
                        .push(self.region(section.as_mut().unwrap_or(reader), depth + 1)?);
                }
                self.scope.extend(outer.into_iter().flatten());
            }
            region.operations.push(operation);
        }
        Ok(region)
    }

    fn location(&mut self, reader: &mut Reader<'a>) -> Result<Location> {
        Ok(if let Attribute::Location(location) = self.entries.attribute(reader)? {
            location
        } else {
            None
        })
    }

    fn operand(&self, mut index: usize) -> Result<ValueId> {
        for values in &self.scope {
            match index.checked_sub(values.len()) {
                Some(later) => index = later,
                None => return Ok(values.start + index),
            }
        }
        Err(malformed("an operand is out of range"))
    }

    /// All but its regions, and whether it has any.
    fn operation(&mut self, reader: &mut Reader<'a>) -> Result<(Operation<'a>, bool)> {
        let (plain_name, property_names) =
            entry(&self.operation_names, reader.index()?)?.clone()?;
        let parts = reader.byte()?;
        let mut operation = Operation {
            name: plain_name,
            location: self.location(reader)?,
            ..Operation::default()
        };
        if parts & part::ATTRIBUTES != 0 {
            let dictionary = self.entries.attribute(reader)?;
            let entries = dictionary.as_dictionary().map_or(&[][..], |entries| &entries.0);
            self.entries.spend(entries.len())?;
            operation.attributes.0.extend_from_slice(entries);
        }
        if parts & part::PROPERTIES != 0 {
            let mut properties = *entry(&self.properties, reader.index()?)?;
            for key in property_names.split_ascii_whitespace() {
                operation.attributes.0.push((key, self.entries.attribute(&mut properties)?));
            }
            if plain_name == "module"
                && let (index, true) = properties.flagged()?
            {
                operation.attributes.0.push(("sym_name", self.entries.attribute_at(index)?));
            }
        }
        if parts & part::RESULTS != 0 {
            for _ in 0..reader.index()? {
                operation.result_types.push(self.entries.type_at(reader.index()?)?);
            }
        }
        if parts & part::OPERANDS != 0 {
            for _ in 0..reader.index()? {
                operation.operands.push(self.operand(reader.index()?)?);
            }
        }
        if parts & part::SUCCESSORS != 0 {
            reader.list(Reader::index)?;
        }
        if parts & part::USE_ORDERS != 0 {
            skip_use_orders(reader, operation.result_types.len())?;
        }
        Ok((operation, parts & part::REGIONS != 0))
    }
}

/// An operation's name as the importer knows it, and the names of the properties to read.
fn describe<'a>(dialect: &str, name: &'a str) -> Result<(&'a str, &'static str)> {
    Ok(match (dialect, name) {
        ("vhlo", _) => match properties::property_names(name).zip(name.rsplit_once("_v")) {
            Some((properties, (plain, _))) => (plain, properties),
            None => {
                let [major, minor, patch] = STABLEHLO_VERSION;
                let message = format!(
                    "`vhlo.{name}` is newer than StableHLO {major}.{minor}.{patch}; serialize for that version"
                );
                return Err(Error::unimplemented(message));
            }
        },
        ("builtin", _) => (name, ""),
        ("sdy", "mesh") => ("sdy.mesh", "mesh sym_name"),
        ("sdy", "sharding_constraint" | "reshard") => ("sdy.reshard", "sharding"),
        ("sdy", "propagation_barrier") => ("sdy.propagation_barrier", ""),
        ("sdy", "return") => ("return", ""),
        ("sdy", "sharding_group") => ("sdy.sharding_group", ""),
        ("sdy", "manual_computation") => {
            ("sdy.manual_computation", "in_shardings manual_axes out_shardings")
        }
        _ => {
            return Err(Error::unimplemented(format!(
                "`{dialect}.{name}` cannot be read from bytecode; write a portable artifact, or text"
            )));
        }
    })
}

/// The order of a value's uses matters only to MLIR.
fn skip_use_orders(reader: &mut Reader, value_count: usize) -> Result<()> {
    let is_indexed = value_count > 1;
    for _ in 0..if is_indexed { reader.index()? } else { 1 } {
        if is_indexed {
            reader.index()?;
        }
        for _ in 0..reader.flagged()?.0 {
            reader.index()?;
        }
    }
    Ok(())
}
