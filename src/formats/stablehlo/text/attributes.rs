//! Parses MLIR's attributes and locations.

use std::borrow::Cow;
use std::rc::Rc;

use super::{Alias, Parser, VALUE_NAME, WORD};
use crate::error::{Error, Result};
use crate::formats::scanner::Scanner;
use crate::formats::stablehlo::dense::Dense;
use crate::formats::stablehlo::ir::{
    Attribute, Attributes, Location, Operation, Type, file_location, named_location,
};
use crate::formats::text::{float_bits, integer_bits};
use crate::hlo::limits::{MAX_NESTING, too_deep};
use crate::literal::ArrayLiteral;
use crate::shape::{ArrayShape, ElementType};

impl<'a> Parser<'a> {
    /// Adds a dictionary, if one comes next. Structures are flattened, as VHLO has them.
    pub(super) fn optional_attributes(&mut self, operation: &mut Operation<'a>) -> Result<()> {
        if self.scanner.peek() != b'{' {
            return Ok(());
        }
        let all = &mut operation.attributes.0;
        for (key, value) in self.entries(b"{}")?.0 {
            match (key, value.as_dictionary()) {
                ("channel_handle", Some(fields)) => {
                    all.extend(fields.get("handle").map(|id| ("channel_id", id.clone())))
                }
                (_, Some(fields)) if key.ends_with("dimension_numbers") => {
                    all.extend(fields.0.iter().cloned())
                }
                _ => all.push((key, value)),
            }
        }
        Ok(())
    }

    /// A key with no value is a flag.
    pub(super) fn entries(&mut self, brackets: &[u8; 2]) -> Result<Attributes<'a>> {
        let entries = self.list(brackets, |parser| {
            let scanner = &mut parser.scanner;
            scanner.eat_str("raw ");
            let key =
                if scanner.peek() == b'"' { scanner.raw_string()? } else { scanner.word(&WORD) };
            if key.is_empty() {
                return Err(scanner.expected("an attribute's name"));
            }
            Ok((key, if scanner.eat(b'=') { parser.attribute()? } else { Attribute::flag(true) }))
        });
        entries.map(Attributes)
    }

    pub(super) fn attribute(&mut self) -> Result<Attribute<'a>> {
        self.attribute_in(true)
    }

    /// In a pretty form, the colon after a number starts the signature rather than a type.
    pub(super) fn attribute_in(&mut self, may_be_typed: bool) -> Result<Attribute<'a>> {
        self.nested(|parser| match parser.scanner.peek() {
            b'[' => Ok(Attribute::Array(parser.list(b"[]", Self::attribute)?.into())),
            b'{' => Ok(Attribute::Dictionary(parser.entries(b"{}")?.into())),
            b'"' | b'@' => parser.string_or_symbol(),
            b'#' => parser.dialect_attribute(),
            b'<' if parser.is_at_fields() => {
                Ok(Attribute::Dictionary(parser.entries(b"<>")?.into()))
            }
            b'<' => parser.skip_angles().map(|()| Attribute::Other),
            b'0'..=b'9' | b'-' | b'+' => parser.number(may_be_typed),
            b'(' | b'!' => parser.parse_type().map(|_| Attribute::Other),
            _ => parser.keyword_attribute(),
        })
    }

    /// Whether `<key =` comes next: a structure whose name is left out.
    fn is_at_fields(&self) -> bool {
        let mut ahead = self.scanner;
        ahead.eat(b'<') && !ahead.word(&WORD).is_empty() && ahead.eat(b'=')
    }

    pub(super) fn string_or_symbol(&mut self) -> Result<Attribute<'a>> {
        if self.scanner.eat(b'@') && self.scanner.adjacent() != b'"' {
            return Ok(Attribute::word(self.scanner.word(&VALUE_NAME)));
        }
        Ok(Attribute::Text(unescape(self.scanner.raw_string()?)))
    }

    fn number(&mut self, may_be_typed: bool) -> Result<Attribute<'a>> {
        let (offset, text) = (self.scanner.offset(), self.scanner.number_text());
        let mut ty = if text.contains('.') { ElementType::F64 } else { ElementType::S64 };
        if may_be_typed && self.scanner.eat(b':') {
            let Type::Element(stated) = self.parse_type()? else { return Ok(Attribute::Other) };
            ty = stated;
        }
        let Some(bits) = element_bits(text, ty) else {
            return Err(self.scanner.error_at(offset, format!("expected a value of type {ty}")));
        };
        Ok(Attribute::from_bits(ty, bits))
    }

    fn keyword_attribute(&mut self) -> Result<Attribute<'a>> {
        let (offset, word) = (self.scanner.offset(), self.scanner.word(&WORD));
        let dense = match word {
            "true" | "unit" => return Ok(Attribute::flag(true)),
            "false" => return Ok(Attribute::flag(false)),
            "loc" => return self.enclosed_location().map(Attribute::Location),
            "array" => self.dense_array(),
            "dense" | "dense_resource" => self.dense(word == "dense_resource"),
            "" => return Err(self.scanner.expected("an attribute")),
            _ => return self.skip_angles().map(|()| Attribute::word(word)),
        };
        Ok(Attribute::Dense(Rc::new(dense?.map_err(|error| self.scanner.locate(offset, error))?)))
    }

    /// `<i64: 1, 2>`. The inner error has yet to be located.
    fn dense_array(&mut self) -> Result<Result<Dense>> {
        self.scanner.expect(b'<')?;
        let ty = match self.parse_type()?.element_type() {
            Ok(ty) => ty,
            Err(error) => return Ok(Err(error)),
        };
        self.scanner.eat(b':');
        let bytes = elements(&mut self.scanner, ty)?;
        Ok(Dense::new(&ArrayShape::new(ty, &[bytes.len() / ty.byte_size()]), &bytes))
    }

    /// `<[1, 2]> : type`, `<"0x0102"> : type` or `<name> : type`.
    fn dense(&mut self, is_resource: bool) -> Result<Result<Dense>> {
        self.scanner.expect(b'<')?;
        let mut contents = self.scanner;
        self.scanner.skip_past('>')?;
        self.scanner.expect(b':')?;
        let shape = match self.parse_type()?.shape().and_then(|shape| shape.try_array().cloned()) {
            Ok(shape) => shape,
            Err(error) => return Ok(Err(error)),
        };
        let is_quoted = contents.peek() == b'"';
        if !is_quoted && !is_resource {
            return Ok(Dense::new(&shape, &elements(&mut contents, shape.element_type())?));
        }
        let text = if is_quoted { contents.raw_string()? } else { contents.word(&VALUE_NAME) };
        // A resource starts with its alignment.
        let bytes = match is_resource {
            true => self.resources.get(text).and_then(|text| hexadecimal(text, 4)),
            false => hexadecimal(text, 0),
        };
        let missing = "the bytes of this constant are malformed, or were elided when it was printed; \
             in JAX use `lowered.as_text()`";
        Ok(bytes
            .ok_or_else(|| Error::invalid_argument(missing))
            .and_then(|bytes| Dense::from_raw(&shape, &bytes)))
    }

    /// An alias, an enum's case, a structure, or something to skip.
    fn dialect_attribute(&mut self) -> Result<Attribute<'a>> {
        let offset = self.scanner.offset();
        self.scanner.expect(b'#')?;
        let name = self.scanner.word(&VALUE_NAME);
        if let Some(attribute) = self.shardy_attribute(name)? {
            return Ok(attribute);
        }
        match name.strip_prefix("stablehlo").or(name.strip_prefix("chlo")) {
            Some("") => {
                self.scanner.expect(b'<')?;
                let (_kind, case) = (self.scanner.word(&WORD), self.scanner.word(&WORD));
                return self.scanner.skip_past('>').map(|()| Attribute::word(case));
            }
            Some(".conv") if { self.scanner }.eat_str("<[") => {
                self.scanner.expect(b'<')?;
                let numbers = Attribute::Dictionary(self.convolution_dimensions()?.into());
                return self.scanner.expect(b'>').map(|()| numbers);
            }
            Some(
                ".conv"
                | ".dot"
                | ".ragged_dot"
                | ".block_scaling_config"
                | ".tensor_block_scaling_config"
                | ".sparsity_config"
                | ".tensor_sparsity_config"
                | ".gather"
                | ".scatter"
                | ".channel_handle"
                | ".output_operand_alias"
                | ".replica_group_mesh_axes"
                | ".axis_ref"
                | ".mesh"
                | ".mesh_axis",
            ) => {
                return Ok(Attribute::Dictionary(self.entries(b"<>")?.into()));
            }
            _ => {}
        }
        let (attribute, height) = match self.aliases.get(&(b'#', name)).cloned() {
            Some(Alias::Attribute(attribute, height)) => (attribute, height),
            Some(Alias::Unread(definition)) => {
                let here = self.scanner;
                self.scanner = here.at(definition);
                let attribute = self.attribute()?;
                self.scanner = here;
                let height = attribute.height(MAX_NESTING, &mut { MAX_ALIAS_NODES });
                self.aliases.insert((b'#', name), Alias::Attribute(attribute.clone(), height));
                (attribute, height)
            }
            _ => return self.skip_angles().map(|()| Attribute::Other),
        };
        if self.depth + height > MAX_NESTING {
            return Err(self.scanner.locate(offset, too_deep("aliases", MAX_NESTING)));
        }
        Ok(attribute)
    }

    pub(super) fn optional_location(&mut self) -> Result<Location> {
        if self.scanner.eat_keyword("loc", &WORD) { self.enclosed_location() } else { Ok(None) }
    }

    /// `(location)`. Of a call site or a fusion, only the first part matters.
    fn enclosed_location(&mut self) -> Result<Location> {
        let mut inside = self.scanner;
        self.scanner.group()?;
        inside.expect(b'(')?;
        let after = std::mem::replace(&mut self.scanner, inside);
        // Aliases chain call sites as deeply as the program nests, so this must not recurse.
        let mut entered = Vec::new();
        loop {
            if let Some(name) = self.enter_location_alias() {
                entered.push(name);
                continue;
            } else if self.scanner.eat_keyword("fused", &WORD) {
                self.skip_angles()?;
            } else if !self.scanner.eat_keyword("callsite", &WORD) {
                break;
            }
            let _ = self.scanner.eat(b'(') || self.scanner.eat(b'[');
        }
        let location = match self.scanner.peek() {
            b'#' => match self.dialect_attribute()? {
                Attribute::Location(location) => location,
                _ => None,
            },
            b'"' => {
                let name = unescape(self.scanner.raw_string()?);
                let name = String::from_utf8_lossy(&name);
                match self.scanner.peek() {
                    b':' if self.scanner.eat(b':') => file_location(&name, self.scanner.integer()?),
                    b'(' => named_location(&name, &self.nested(Self::enclosed_location)?),
                    _ => named_location(&name, &None),
                }
            }
            _ => None,
        };
        for name in entered {
            self.define_location(name, location.clone());
        }
        self.scanner = after;
        Ok(location)
    }

    /// If an unread alias of a location comes next, moves into its definition and gives its name.
    fn enter_location_alias(&mut self) -> Option<&'a str> {
        let mut scanner = self.scanner;
        let name = scanner.eat(b'#').then(|| scanner.word(&VALUE_NAME))?;
        let &Alias::Unread(definition) = self.aliases.get(&(b'#', name))? else { return None };
        scanner = scanner.at(definition);
        if !(scanner.eat_keyword("loc", &WORD) && scanner.eat(b'(')) {
            return None;
        }
        // Until it is known it is nowhere, which also ends a cycle.
        self.define_location(name, None);
        self.scanner = scanner;
        Some(name)
    }

    fn define_location(&mut self, name: &'a str, location: Location) {
        self.aliases.insert((b'#', name), Alias::Attribute(Attribute::Location(location), 0));
    }
}

/// Aliases share their parts, so a few lines could describe an exponentially large attribute.
const MAX_ALIAS_NODES: usize = 1 << 12;

impl Attribute<'_> {
    /// How deeply it nests; more than `limit` if that is passed, or if `nodes` run out.
    fn height(&self, limit: usize, nodes: &mut usize) -> usize {
        if limit == 0 || *nodes == 0 {
            return MAX_NESTING;
        }
        *nodes -= 1;
        let mut below = |item: &Self| 1 + item.height(limit - 1, nodes);
        match self {
            Self::Array(items) => items.iter().map(below).max().unwrap_or(0),
            Self::Dictionary(entries) => {
                entries.0.iter().map(|entry| below(&entry.1)).max().unwrap_or(0)
            }
            _ => 0,
        }
    }

    pub(in crate::formats::stablehlo) fn from_bits(ty: ElementType, bits: u64) -> Self {
        let scalar = ArrayLiteral::from_element(ty.real_type(), &bits.to_le_bytes());
        match scalar.integer_at(0) {
            Some(value) => Self::Integer(value, ty),
            None => scalar.real_at(0).map_or(Self::Other, |value| Self::Float(value, ty)),
        }
    }
}

/// Any type may be written as its bits, and an integer with either sign.
fn element_bits(text: &str, ty: ElementType) -> Option<u64> {
    match text.strip_prefix("0x") {
        Some(digits) => u64::from_str_radix(digits, 16).ok(),
        None if ty.is_float() => float_bits(text, ty),
        None if ty.is_complex() => None,
        None => integer_bits(text, ty)
            .or_else(|| integer_bits(text, ElementType::integer(ty.bits(), false)?)),
    }
}

/// The bytes of the numbers up to a `>`. Brackets say nothing that the type does not.
fn elements(scanner: &mut Scanner, ty: ElementType) -> Result<Vec<u8>> {
    let (ty, mut bytes) = (ty.real_type(), Vec::new());
    while !scanner.eat(b'>') {
        if let byte @ (b'[' | b']' | b'(' | b')' | b',') = scanner.peek() {
            scanner.eat(byte);
            continue;
        }
        let offset = scanner.offset();
        match element_bits(scanner.number_text(), ty) {
            Some(bits) => bytes.extend(&bits.to_le_bytes()[..ty.byte_size()]),
            None => return Err(scanner.error_at(offset, format!("expected a value of type {ty}"))),
        }
    }
    Ok(bytes)
}

fn hexadecimal_byte(pair: &[u8]) -> Option<u8> {
    let &[high, low] = pair else { return None };
    Some((char::from(high).to_digit(16)? << 4 | char::from(low).to_digit(16)?) as u8)
}

fn hexadecimal(text: &str, skipped_bytes: usize) -> Option<Vec<u8>> {
    text.strip_prefix("0x")?
        .as_bytes()
        .chunks(2)
        .skip(skipped_bytes)
        .map(hexadecimal_byte)
        .collect()
}

fn unescape(raw: &str) -> Cow<'_, [u8]> {
    if !raw.contains('\\') {
        return raw.as_bytes().into();
    }
    let (mut rest, mut bytes) = (raw.as_bytes(), Vec::new());
    while let Some(&first) = rest.first() {
        let (byte, length) = match (rest, rest.get(1..3).and_then(hexadecimal_byte)) {
            ([b'\\', ..], Some(byte)) => (byte, 3),
            ([b'\\', b'n', ..], _) => (b'\n', 2),
            ([b'\\', b't', ..], _) => (b'\t', 2),
            (&[b'\\', byte, ..], _) => (byte, 2),
            _ => (first, 1),
        };
        bytes.push(byte);
        rest = &rest[length..];
    }
    bytes.into()
}
