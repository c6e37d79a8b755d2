//! Parses Shardy's meshes, shardings and manual computations, into the forms that `shardings` lists.

use super::{Parser, WORD};
use crate::error::Result;
use crate::formats::stablehlo::ir::{Attribute, Operation};

impl<'a> Parser<'a> {
    /// What follows the name of an attribute of the dialect, if it is one that matters.
    pub(super) fn shardy_attribute(&mut self, name: &str) -> Result<Option<Attribute<'a>>> {
        Ok(Some(match name {
            "sdy.mesh" => self.mesh()?,
            "sdy.sharding" => self.sharding()?,
            "sdy.sharding_per_value" => {
                self.scanner.expect(b'<')?;
                let shardings = self.shardings()?;
                self.scanner.expect(b'>')?;
                shardings
            }
            "sdy" if self.scanner.eat_str("<manual_axes") => {
                let names = self.list(b"{}", Self::string_or_symbol)?;
                self.scanner.expect(b'>')?;
                Attribute::Array(names.into())
            }
            _ => return Ok(None),
        }))
    }

    /// `<["x"=2, "y"=4], device_ids=[...]>`.
    pub(super) fn mesh(&mut self) -> Result<Attribute<'a>> {
        self.scanner.expect(b'<')?;
        let axes = self.list(b"[]", |parser| {
            let name = parser.string_or_symbol()?;
            parser.scanner.expect(b'=')?;
            let size = Attribute::integer(parser.scanner.integer::<i64>()?);
            Ok(Attribute::fields([("name", name), ("size", size)]))
        })?;
        let mut fields = vec![("axes", Attribute::Array(axes.into()))];
        if self.scanner.eat(b',') {
            self.scanner.expect_str("device_ids")?;
            self.scanner.expect(b'=')?;
            fields.push(("device_ids", self.attribute()?));
        }
        self.scanner.expect(b'>')?;
        Ok(Attribute::fields(fields))
    }

    fn shardings(&mut self) -> Result<Attribute<'a>> {
        Ok(Attribute::Array(self.list(b"[]", Self::sharding)?.into()))
    }

    /// `<@mesh, [{"x", ?}p1, {}], replicated={"y"}, unreduced={"z"}>`.
    pub(super) fn sharding(&mut self) -> Result<Attribute<'a>> {
        self.scanner.expect(b'<')?;
        let is_in_place = self.scanner.eat_keyword("mesh", &WORD);
        let mesh = if is_in_place { self.mesh()? } else { self.string_or_symbol()? };
        self.scanner.expect(b',')?;
        let dimensions = self.list(b"[]", |parser| {
            let (axes, is_open) = parser.axes()?;
            let _priority = parser.scanner.word(&WORD);
            Ok(Attribute::fields([("axes", axes), ("is_open", Attribute::flag(is_open))]))
        })?;
        let mut fields = vec![("mesh", mesh), ("dimensions", Attribute::Array(dimensions.into()))];
        let mut is_known = true;
        while self.scanner.eat(b',') {
            let key = self.scanner.word(&WORD);
            self.scanner.expect(b'=')?;
            // Unreduced axes may name another reduction than a sum.
            is_known &= matches!(self.scanner.word(&WORD), "" | "sum");
            fields.push((key, self.axes()?.0));
        }
        self.scanner.expect(b'>')?;
        Ok(if is_known { Attribute::fields(fields) } else { Attribute::Other })
    }

    /// `{"x", "y":(2)4, ?}`, and whether that ends in the question mark.
    fn axes(&mut self) -> Result<(Attribute<'a>, bool)> {
        let entries = self.list(b"{}", |parser| {
            if parser.scanner.eat(b'?') {
                return Ok(None);
            }
            let mut fields = vec![("name", parser.string_or_symbol()?)];
            if parser.scanner.eat_str(":(") {
                fields.push(("pre_size", Attribute::integer(parser.scanner.integer::<i64>()?)));
                parser.scanner.expect(b')')?;
                fields.push(("size", Attribute::integer(parser.scanner.integer::<i64>()?)));
            }
            Ok(Some(Attribute::fields(fields)))
        })?;
        let is_open = entries.iter().any(Option::is_none);
        Ok((Attribute::Array(entries.into_iter().flatten().collect()), is_open))
    }

    /// `(%a) in_shardings=[...] out_shardings=[...] manual_axes={...} (%b: type) {...} : types`.
    pub(super) fn manual_computation(&mut self, operation: &mut Operation<'a>) -> Result<()> {
        operation.operands = self.list(b"()", Self::operand)?.into();
        for key in ["in_shardings", "out_shardings", "manual_axes"] {
            self.scanner.expect_str(key)?;
            self.scanner.expect(b'=')?;
            let value = match key {
                "manual_axes" => Attribute::Array(self.list(b"{}", Self::string_or_symbol)?.into()),
                _ => self.shardings()?,
            };
            operation.attributes.0.push((key, value));
        }
        let arguments = self.list(b"()", Self::argument)?;
        operation.regions.push(self.region(&arguments)?);
        self.optional_attributes(operation)?;
        self.signature(operation)
    }
}
