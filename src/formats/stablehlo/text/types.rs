//! Parses MLIR's types.

use smallvec::SmallVec;

use super::{Alias, Parser, VALUE_NAME, WORD};
use crate::error::Result;
use crate::formats::scanner::Scanner;
use crate::formats::stablehlo::ir::{Operation, Type, quantized, six_bit_floats};
use crate::shape::{ElementType, Shape};

type Sizes = SmallVec<[Option<usize>; 4]>;

fn element_type(name: &str) -> Option<ElementType> {
    let integer =
        |prefix, signed| ElementType::integer(name.strip_prefix(prefix)?.parse().ok()?, signed);
    match name {
        "f32" => Some(ElementType::F32),
        "i1" => Some(ElementType::Pred),
        "index" => Some(ElementType::S64),
        _ if name.starts_with(['f', 'b']) => {
            ElementType::ALL.iter().copied().find(|ty| ty.name().eq_ignore_ascii_case(name))
        }
        _ => integer("i", true).or_else(|| integer("ui", false)).or_else(|| integer("si", true)),
    }
}

fn size(scanner: &mut Scanner) -> Result<Option<usize>> {
    if scanner.eat(b'?') { Ok(None) } else { scanner.integer().map(Some) }
}

impl<'a> Parser<'a> {
    /// `: a, b`, `: a -> b` or `: (a, b) -> (c, d)`. Keeps the types after the arrow, or else all.
    pub(super) fn signature(&mut self, operation: &mut Operation<'a>) -> Result<()> {
        self.scanner.expect(b':')?;
        operation.result_types = self.types()?;
        if self.scanner.eat_str("->") {
            operation.result_types = self.types()?;
        }
        Ok(())
    }

    /// With or without parentheses.
    fn types(&mut self) -> Result<SmallVec<[Type; 1]>> {
        let mut types = SmallVec::new();
        if self.scanner.eat(b'(') {
            while self.scanner.next_item(b')', types.is_empty())? {
                types.push(self.parse_type()?);
            }
        } else {
            while types.is_empty() || self.scanner.eat(b',') {
                types.push(self.parse_type()?);
            }
        }
        Ok(types)
    }

    pub(super) fn parse_type(&mut self) -> Result<Type> {
        self.nested(|parser| {
            let offset = parser.scanner.offset();
            if parser.scanner.eat(b'!') {
                return parser.named_type(offset);
            }
            if parser.scanner.peek() == b'(' {
                parser.types()?;
                parser.scanner.expect_str("->")?;
                let results = if parser.scanner.peek() == b'(' {
                    parser.types().map(drop)
                } else {
                    parser.parse_type().map(drop)
                };
                return results.map(|()| Type::Other);
            }
            match parser.scanner.word(&WORD) {
                "tensor" | "memref" => parser.tensor(offset),
                "complex" => Ok(parser
                    .list(b"<>", Self::parse_type)?
                    .first()
                    .map_or(Type::Other, Type::complex)),
                "tuple" => {
                    let tuple = Type::tuple(&parser.list(b"<>", Self::parse_type)?);
                    if let Type::Known(shape) = &tuple {
                        parser
                            .shapes
                            .admit(shape)
                            .map_err(|error| parser.scanner.locate(offset, error))?;
                    }
                    Ok(tuple)
                }
                "f6E2M3FN" | "f6E3M2FN" => Err(parser.scanner.locate(offset, six_bit_floats())),
                "" => Err(parser.scanner.expected("a type")),
                name => parser
                    .skip_angles()
                    .map(|()| element_type(name).map_or(Type::Other, Type::Element)),
            }
        })
    }

    /// What follows a `!`.
    fn named_type(&mut self, offset: usize) -> Result<Type> {
        let name = self.scanner.word(&VALUE_NAME);
        match self.aliases.get(&(b'!', name)).cloned() {
            Some(Alias::Type(known)) => Ok(known),
            Some(Alias::Unread(definition)) => {
                let here = self.scanner;
                self.scanner = here.at(definition);
                let parsed = self.parse_type()?;
                self.scanner = here;
                self.aliases.insert((b'!', name), Alias::Type(parsed.clone()));
                Ok(parsed)
            }
            _ if name == "stablehlo.token" => Ok(Type::Known(Shape::Token)),
            _ if name.starts_with("quant.") => Err(self.scanner.locate(offset, quantized())),
            _ => self.skip_angles().map(|()| Type::Other),
        }
    }

    fn tensor(&mut self, offset: usize) -> Result<Type> {
        self.scanner.expect(b'<')?;
        let is_unranked = self.scanner.eat_str("*x");
        let (mut dims, mut bounds) = (Sizes::new(), Sizes::new());
        while matches!(self.scanner.peek(), b'0'..=b'9' | b'?') {
            dims.push(size(&mut self.scanner)?);
            self.scanner.expect(b'x')?;
        }
        let element = self.parse_type()?;
        if self.scanner.eat(b',') {
            if self.scanner.eat_str("#stablehlo.bounds") {
                bounds = self.scanner.list(b"<>", size)?;
            } else if self.scanner.eat_str("#stablehlo.type_extensions") {
                ["<", "bounds", "="]
                    .into_iter()
                    .try_for_each(|token| self.scanner.expect_str(token))?;
                bounds = self.scanner.list(b"[]", size)?;
                self.scanner.expect(b'>')?;
            } else {
                self.attribute()?;
            }
        }
        self.scanner.expect(b'>')?;
        if is_unranked {
            return Ok(Type::Other);
        }
        Type::tensor(&element, &dims, &bounds).map_err(|error| self.scanner.locate(offset, error))
    }

    /// Passes `<...>`, if that comes at once.
    pub(super) fn skip_angles(&mut self) -> Result<()> {
        let (start, mut depth) = (self.scanner, usize::from(self.scanner.eat_adjacent(b'<')));
        while depth > 0 {
            match self.scanner.peek() {
                b'"' => drop(self.scanner.raw_string()?),
                b'{' | b'[' | b'(' => drop(self.scanner.group()?),
                _ if self.scanner.eat_str("->") => {}
                byte @ 1..0x80 => {
                    self.scanner.eat(byte);
                    depth = depth + usize::from(byte == b'<') - usize::from(byte == b'>');
                }
                _ => return Err({ start }.expected("a `>` to match this")),
            }
        }
        Ok(())
    }
}
