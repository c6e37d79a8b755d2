//! Parses MLIR text: operations, regions and the names of values.

mod attributes;
mod pretty;
mod shardy;
mod types;

use rustc_hash::FxHashMap;

use super::ir::{Argument, Attribute, OUTER_REGIONS, Operation, Region, Type, ValueId};
use crate::error::Result;
use crate::formats::scanner::{Alphabet, Scanner};
use crate::hlo::limits::{MAX_NESTING, ShapeBudget, check_region_depth, too_deep};
use crate::hlo::stack;

static WORD: Alphabet = Alphabet::with(b".$");
static VALUE_NAME: Alphabet = Alphabet::with(b".$-");

/// Whether text opens as MLIR does, rather than as HLO.
pub(in crate::formats) fn is_stablehlo(text: &str) -> bool {
    let mut scanner = Scanner::new(text, "");
    matches!(scanner.peek(), b'#' | b'!' | b'"')
        || matches!(scanner.word(&WORD), "module" | "builtin.module" | "func.func")
}

/// The operations at the top of the file.
pub(super) fn parse<'a>(text: &'a str, scanner: Scanner<'a>) -> Result<Vec<Operation<'a>>> {
    let mut parser = Parser {
        scanner,
        aliases: FxHashMap::default(),
        resources: FxHashMap::default(),
        values: FxHashMap::default(),
        defined: Vec::new(),
        next_value: 0,
        depth: 0,
        open_regions: 0,
        shapes: ShapeBudget::default(),
    };
    parser.find_aliases(text)?;
    let mut operations = Vec::new();
    while !parser.scanner.at_end() && !parser.scanner.eat_str("{-#") {
        if matches!(parser.scanner.peek(), b'#' | b'!') {
            parser.skip_alias()?;
        } else {
            operations.push(parser.operation()?);
        }
    }
    Ok(operations)
}

/// An alias may be defined after its use, so each is read when it is first needed.
#[derive(Clone)]
enum Alias<'a> {
    Unread(usize),
    /// With how deeply it nests.
    Attribute(Attribute<'a>, usize),
    Type(Type),
}

struct Parser<'a> {
    scanner: Scanner<'a>,
    aliases: FxHashMap<(u8, &'a str), Alias<'a>>,
    /// The hexadecimal text of each `dense_resource`.
    resources: FxHashMap<&'a str, &'a str>,
    /// The first id and the count of each name in scope.
    values: FxHashMap<&'a str, (ValueId, usize)>,
    /// The same names, in order, so that a region can take its own away.
    defined: Vec<&'a str>,
    next_value: ValueId,
    /// Of types and attributes.
    depth: usize,
    open_regions: usize,
    shapes: ShapeBudget,
}

impl<'a> Parser<'a> {
    /// Definitions of aliases, and the section of resources, start their lines.
    fn find_aliases(&mut self, text: &'a str) -> Result<()> {
        let mut start = self.scanner.offset();
        for line in text[start..].split_inclusive('\n') {
            let indent = line.len() - line.trim_ascii_start().len();
            let mut scanner = self.scanner.at(start + indent);
            start += line.len();
            let sigil = scanner.adjacent();
            if let Some(alias) = line[indent..].strip_prefix(['#', '!']) {
                if let Some((name, definition)) = alias.split_once('=') {
                    self.aliases
                        .insert((sigil, name.trim_end()), Alias::Unread(start - definition.len()));
                }
            } else if sigil == b'{' && scanner.eat_str("{-#") {
                while !scanner.eat_str("#-}") {
                    let key = if scanner.peek() == b'"' {
                        scanner.raw_string()?
                    } else {
                        scanner.word(&VALUE_NAME)
                    };
                    scanner.expect(b':')?;
                    if scanner.peek() == b'"' {
                        self.resources.insert(key, scanner.raw_string()?);
                    } else if !scanner.eat(b'{') {
                        scanner.number_text();
                    }
                    while scanner.eat(b'}') || scanner.eat(b',') {}
                }
                break;
            }
        }
        Ok(())
    }

    fn skip_alias(&mut self) -> Result<()> {
        let is_type = self.scanner.eat(b'!');
        self.scanner.eat(b'#');
        self.scanner.word(&VALUE_NAME);
        self.scanner.expect(b'=')?;
        if is_type {
            self.parse_type().map(drop)
        } else if self.scanner.eat_keyword("loc", &WORD) {
            self.scanner.group().map(drop)
        } else {
            self.attribute().map(drop)
        }
    }

    /// Runs `inside` one level deeper.
    fn nested<T>(&mut self, inside: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        if self.depth >= MAX_NESTING {
            let offset = self.scanner.offset();
            return Err(self.scanner.locate(offset, too_deep("types and attributes", MAX_NESTING)));
        }
        self.depth += 1;
        let result = inside(self);
        self.depth -= 1;
        result
    }

    fn inside_region<T>(&mut self, inside: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        let offset = self.scanner.offset();
        self.open_regions += 1;
        check_region_depth(self.open_regions.saturating_sub(OUTER_REGIONS))
            .map_err(|error| self.scanner.locate(offset, error))?;
        let result = stack::descend(self.open_regions, || inside(self));
        self.open_regions -= 1;
        result
    }

    fn list<T>(
        &mut self,
        [open, close]: &[u8; 2],
        mut item: impl FnMut(&mut Self) -> Result<T>,
    ) -> Result<Vec<T>> {
        let mut items = Vec::new();
        self.scanner.expect(*open)?;
        while self.scanner.next_item(*close, items.is_empty())? {
            items.push(item(self)?);
        }
        Ok(items)
    }

    fn value_name(&mut self) -> Result<&'a str> {
        self.scanner.expect(b'%').map(|()| self.scanner.word(&VALUE_NAME))
    }

    fn define(&mut self, name: &'a str, count: usize) -> Result<ValueId> {
        let first = self.next_value;
        self.next_value += count;
        self.defined.push(name);
        if self.values.insert(name, (first, count)).is_some() {
            let offset = self.scanner.offset();
            return Err(self.scanner.error_at(offset, format!("`%{name}` is defined twice")));
        }
        Ok(first)
    }

    fn operand(&mut self) -> Result<ValueId> {
        let (offset, name) = (self.scanner.offset(), self.value_name()?);
        let index = if self.scanner.eat_adjacent(b'#') { self.scanner.integer()? } else { 0 };
        match self.values.get(name) {
            Some(&(first, count)) if index < count => Ok(first + index),
            _ => Err(self
                .scanner
                .error_at(offset, format!("this value of `%{name}` is not defined"))),
        }
    }

    fn operation(&mut self) -> Result<Operation<'a>> {
        let mut operation = Operation { offset: self.scanner.offset(), ..Operation::default() };
        let mut results = smallvec::SmallVec::<[(&str, u32); 1]>::new();
        if self.scanner.peek() == b'%' {
            while self.scanner.next_item(b'=', results.is_empty())? {
                let name = self.value_name()?;
                results
                    .push((name, if self.scanner.eat(b':') { self.scanner.integer()? } else { 1 }));
            }
        }
        let is_generic = self.scanner.peek() == b'"';
        let name = if is_generic { self.scanner.raw_string()? } else { self.scanner.word(&WORD) };
        operation.name = match name.split_once('.') {
            Some(("stablehlo" | "func" | "builtin", name)) => name,
            Some(("sdy", "return")) => "return",
            _ if name.is_empty() => return Err(self.scanner.expected("an operation")),
            _ => name,
        };
        if is_generic { self.generic(&mut operation) } else { self.pretty(&mut operation) }?;
        operation.location = self.optional_location()?;

        // A pretty form lists the results' types last, and may list others before them.
        let count: usize = results.iter().map(|result| result.1 as usize).sum();
        let Some(others) = operation.result_types.len().checked_sub(count) else {
            return Err(self.scanner.error_at(operation.offset, "a result has no type"));
        };
        operation.result_types.drain(..others);
        operation.first_result = self.next_value;
        results
            .into_iter()
            .try_for_each(|(name, count)| self.define(name, count as usize).map(drop))?;
        Ok(operation)
    }

    /// `(%a) <{properties}> ({regions}) {attributes} : (types) -> types`.
    fn generic(&mut self, operation: &mut Operation<'a>) -> Result<()> {
        operation.operands = self.list(b"()", Self::operand)?.into();
        if self.scanner.eat(b'<') {
            self.optional_attributes(operation)?;
            self.scanner.expect(b'>')?;
        }
        if self.scanner.peek() == b'(' {
            operation.regions = self.list(b"()", |parser| parser.region(&[]))?;
        }
        self.optional_attributes(operation)?;
        self.signature(operation)
    }

    /// `%name: type {attributes} loc(...)`.
    fn argument(&mut self) -> Result<Declared<'a>> {
        let name = self.value_name()?;
        self.scanner.expect(b':')?;
        let value_type = self.parse_type()?;
        let attributes =
            if self.scanner.peek() == b'{' { self.attribute()? } else { Attribute::Other };
        Ok(Declared { name, value_type, attributes, location: self.optional_location()? })
    }

    /// Its arguments are `declared`, or else follow a block's label.
    fn region(&mut self, declared: &[Declared<'a>]) -> Result<Region<'a>> {
        self.inside_region(|parser| {
            let outer_names = parser.defined.len();
            parser.scanner.expect(b'{')?;
            let mut labelled = Vec::new();
            if parser.scanner.eat(b'^') {
                parser.scanner.word(&VALUE_NAME);
                if parser.scanner.peek() == b'(' {
                    labelled = parser.list(b"()", Self::argument)?;
                }
                parser.scanner.expect(b':')?;
            }
            let mut region = Region::default();
            for Declared { name, value_type, location, .. } in
                declared.iter().cloned().chain(labelled)
            {
                region.arguments.push(Argument {
                    id: parser.define(name, 1)?,
                    value_type,
                    location,
                });
            }
            while !parser.scanner.eat(b'}') {
                region.operations.push(parser.operation()?);
            }
            for name in parser.defined.drain(outer_names..) {
                parser.values.remove(name);
            }
            Ok(region)
        })
    }
}

/// An argument of a region that has yet to open.
#[derive(Clone)]
struct Declared<'a> {
    name: &'a str,
    value_type: Type,
    attributes: Attribute<'a>,
    location: super::ir::Location,
}
