//! The file's attributes and types, each decoded when it is first needed.

use std::rc::Rc;

use super::reader::{Reader, entry, malformed};
use crate::error::{Error, Result};
use crate::formats::stablehlo::dense::Dense;
use crate::formats::stablehlo::ir::{
    Attribute, Attributes, Type, file_location, named_location, quantized, six_bit_floats,
};
use crate::hlo::limits::{MAX_NESTING, ShapeBudget, too_deep};
use crate::shape::{ElementType, Shape};

/// Entries are shared, so a small file could otherwise be copied into a huge module.
const MAX_COPIED_ITEMS: usize = 1 << 28;

/// The cases of VHLO's enums, by the code of their attribute.
fn enum_cases(code: u64) -> &'static [&'static str] {
    match code {
        3 => &["EQ", "NE", "GE", "GT", "LE", "LT"],
        4 => &["NOTYPE", "FLOAT", "TOTALORDER", "SIGNED", "UNSIGNED"],
        7 => &["FFT", "IFFT", "RFFT", "IRFFT"],
        12 => &["DEFAULT", "THREE_FRY", "PHILOX"],
        13 => &["INVALID", "UNIFORM", "NORMAL"],
        16 => &["TRANSPOSE_INVALID", "NO_TRANSPOSE", "TRANSPOSE", "ADJOINT"],
        _ => &[],
    }
}

/// VHLO's types of elements, by their codes. An index is an `s64`.
fn element_type(code: u64) -> Option<ElementType> {
    use ElementType::*;
    Some(match code {
        0 => Pred,
        2..=7 => [Bf16, F16, F32, F64, F8E4M3Fn, F8E5M2][code as usize - 2],
        9..=19 => [S64, S4, S8, S16, S32, S64, U4, U8, U16, U32, U64][code as usize - 9],
        27..=29 => [F8E4M3Fnuz, F8E5M2Fnuz, F8E4M3B11Fnuz][code as usize - 27],
        31..=32 => [S2, U2][code as usize - 31],
        35..=37 => [F8E4M3, F8E3M4, F4E2M1Fn][code as usize - 35],
        40 => F8E8M0Fnu,
        _ => return None,
    })
}

struct Entry<'a, T> {
    /// Empty for an entry that is stored as text, which none that matters is.
    dialect: &'a str,
    contents: Reader<'a>,
    /// With how deeply it nests.
    decoded: Option<(T, usize)>,
}

pub(super) struct Entries<'a> {
    strings: Vec<&'a [u8]>,
    attributes: Vec<Entry<'a, Attribute<'a>>>,
    types: Vec<Entry<'a, Type>>,
    depth: usize,
    /// The greatest depth that the entry being decoded has reached.
    deepest: usize,
    copied: usize,
    shapes: ShapeBudget,
}

impl<'a> Entries<'a> {
    pub(super) fn new(
        strings: Vec<&'a [u8]>,
        dialects: &[&'a str],
        mut sizes: Reader<'a>,
        mut contents: Reader<'a>,
    ) -> Result<Self> {
        let (attribute_count, _type_count) = (sizes.index()?, sizes.index()?);
        let (mut attributes, mut types) = (Vec::new(), Vec::new());
        while !sizes.rest().is_empty() {
            let dialect = *entry(dialects, sizes.index()?)?;
            for _ in 0..sizes.index()? {
                let (size, is_binary) = sizes.flagged()?;
                let (dialect, contents) =
                    (if is_binary { dialect } else { "" }, contents.take(size)?);
                if attributes.len() < attribute_count {
                    attributes.push(Entry { dialect, contents, decoded: None });
                } else {
                    types.push(Entry { dialect, contents, decoded: None });
                }
            }
        }
        Ok(Self {
            strings,
            attributes,
            types,
            depth: 0,
            deepest: 0,
            copied: 0,
            shapes: ShapeBudget::default(),
        })
    }

    pub(super) fn spend(&mut self, items: usize) -> Result<()> {
        self.copied += items;
        if self.copied > MAX_COPIED_ITEMS {
            return Err(Error::resource_exhausted("the bytecode expands to too large a module"));
        }
        Ok(())
    }

    fn cached<T: Clone>(
        &mut self,
        table: fn(&mut Self) -> &mut Vec<Entry<'a, T>>,
        index: usize,
        decode: fn(&mut Self, &str, &mut Reader<'a>) -> Result<T>,
    ) -> Result<T> {
        let &Entry { dialect, mut contents, ref decoded } = entry(table(self), index)?;
        let (value, height) = match decoded.clone() {
            Some(decoded) => decoded,
            None if self.depth == MAX_NESTING => {
                return Err(too_deep("attributes and types", MAX_NESTING));
            }
            None => {
                let outer = std::mem::replace(&mut self.deepest, self.depth + 1);
                self.depth += 1;
                let value = decode(self, dialect, &mut contents)?;
                self.depth -= 1;
                let decoded = (value, std::mem::replace(&mut self.deepest, outer) - self.depth);
                table(self)[index].decoded.insert(decoded).clone()
            }
        };
        self.deepest = self.deepest.max(self.depth + height);
        if self.deepest > MAX_NESTING {
            Err(too_deep("attributes and types", MAX_NESTING))
        } else {
            Ok(value)
        }
    }

    pub(super) fn attribute(&mut self, reader: &mut Reader<'a>) -> Result<Attribute<'a>> {
        self.attribute_at(reader.index()?)
    }

    pub(super) fn attribute_at(&mut self, mut index: usize) -> Result<Attribute<'a>> {
        // Call sites chain as deeply as the program nests, so this must not recurse.
        let mut passed = Vec::new();
        while let Some(next) = self.stands_for(index)? {
            // Until it is known it is nothing, which also ends a cycle.
            self.attributes[index].decoded = Some((Attribute::Other, 1));
            passed.push(std::mem::replace(&mut index, next));
        }
        let attribute = self.own_attribute(index)?;
        for other in passed {
            self.attributes[other].decoded = self.attributes[index].decoded.clone();
        }
        Ok(attribute)
    }

    /// The attribute that one not yet decoded is read as, if that is another.
    fn stands_for(&self, index: usize) -> Result<Option<usize>> {
        let &Entry { dialect: "builtin", mut contents, decoded: None } =
            entry(&self.attributes, index)?
        else {
            return Ok(None);
        };
        Ok(match contents.unsigned()? {
            // A symbol is its name, and a call site is its callee.
            4 | 10 => Some(contents.index()?),
            // A fusion of locations is its first.
            12 | 13 if contents.index()? > 0 => Some(contents.index()?),
            _ => None,
        })
    }

    fn own_attribute(&mut self, index: usize) -> Result<Attribute<'a>> {
        self.cached(
            |entries| &mut entries.attributes,
            index,
            |entries, dialect, reader| match dialect {
                "vhlo" => entries.vhlo_attribute(reader),
                "builtin" => entries.builtin_attribute(reader),
                "sdy" => entries.shardy_attribute(reader),
                _ => Ok(Attribute::Other),
            },
        )
    }

    pub(super) fn type_at(&mut self, index: usize) -> Result<Type> {
        self.cached(
            |entries| &mut entries.types,
            index,
            |entries, dialect, reader| match dialect {
                "vhlo" => entries.vhlo_type(reader),
                "builtin" => builtin_type(reader),
                _ => Ok(Type::Other),
            },
        )
    }

    fn read_type(&mut self, reader: &mut Reader<'a>) -> Result<Type> {
        self.type_at(reader.index()?)
    }

    pub(super) fn string(&self, reader: &mut Reader) -> Result<Attribute<'a>> {
        entry(&self.strings, reader.index()?).map(|&bytes| Attribute::Text(bytes.into()))
    }

    /// An attribute that must be a string.
    fn text(&mut self, reader: &mut Reader<'a>) -> Result<&'a str> {
        match self.attribute(reader)? {
            Attribute::Text(std::borrow::Cow::Borrowed(bytes)) => {
                self.spend(bytes.len()).map(|()| str::from_utf8(bytes).unwrap_or_default())
            }
            _ => Err(malformed("a name is not a string")),
        }
    }

    pub(super) fn array(&mut self, reader: &mut Reader<'a>) -> Result<Attribute<'a>> {
        Ok(Attribute::Array(reader.list(|reader| self.attribute(reader))?.into()))
    }

    fn dictionary(&mut self, reader: &mut Reader<'a>) -> Result<Attribute<'a>> {
        let entries = reader.list(|reader| Ok((self.text(reader)?, self.attribute(reader)?)))?;
        Ok(Attribute::Dictionary(Attributes(entries).into()))
    }

    /// An integer or a float, which is stored as its bits.
    fn number(&mut self, reader: &mut Reader<'a>) -> Result<Attribute<'a>> {
        let Type::Element(ty) = self.read_type(reader)? else { return Ok(Attribute::Other) };
        Ok(Attribute::from_bits(
            ty,
            if ty.bits() <= 8 { reader.byte()?.into() } else { reader.signed()? as u64 },
        ))
    }

    fn builtin_attribute(&mut self, reader: &mut Reader<'a>) -> Result<Attribute<'a>> {
        Ok(match reader.unsigned()? {
            0 => self.array(reader)?,
            1 => self.dictionary(reader)?,
            2 | 3 => self.string(reader)?,
            7 => Attribute::flag(true),
            8 | 9 => self.number(reader)?,
            11 => Attribute::Location(file_location(self.text(reader)?, reader.unsigned()? as u32)),
            14 => {
                let name = self.text(reader)?;
                let inner = if let Attribute::Location(inner) = self.attribute(reader)? {
                    inner
                } else {
                    None
                };
                self.spend(
                    inner.as_ref().map_or(0, |inner| inner.op_name.len() + inner.op_type.len()),
                )?;
                Attribute::Location(named_location(name, &inner))
            }
            22 => {
                let (file, range) = (self.text(reader)?, reader.list(Reader::unsigned)?);
                Attribute::Location(file_location(
                    file,
                    range.first().map_or(0, |&line| line as u32),
                ))
            }
            _ => Attribute::Other,
        })
    }

    fn vhlo_attribute(&mut self, reader: &mut Reader<'a>) -> Result<Attribute<'a>> {
        let integers = |reader: &mut Reader| -> Result<Attribute<'a>> {
            Ok(Attribute::Array(
                reader.list(|reader| reader.signed().map(Attribute::integer))?.into(),
            ))
        };
        Ok(match reader.unsigned()? {
            1 => self.array(reader)?,
            2 => Attribute::flag(reader.unsigned()? != 0),
            5 => Attribute::integer(reader.unsigned()?),
            6 => self.dictionary(reader)?,
            8 | 9 => self.number(reader)?,
            10 => Attribute::Dictionary(Rc::new(Attributes(vec![
                ("output_tuple_indices", integers(reader)?),
                ("operand_index", Attribute::integer(reader.signed()?)),
                ("operand_tuple_indices", integers(reader)?),
            ]))),
            14 => self.string(reader)?,
            15 => {
                let tensor = self.read_type(reader)?;
                Attribute::Dense(
                    Dense::from_raw(tensor.shape()?.try_array()?, reader.blob()?.rest())?.into(),
                )
            }
            18 => integers(reader)?,
            code => match enum_cases(code) {
                [] => self.vhlo_mesh_attribute(code, reader)?,
                cases => Attribute::word(entry(cases, reader.index()?)?),
            },
        })
    }

    fn vhlo_type(&mut self, reader: &mut Reader<'a>) -> Result<Type> {
        Ok(match reader.unsigned()? {
            1 => Type::complex(&self.read_type(reader)?),
            // A tensor, one with bounds, and a buffer. A negative size is open.
            code @ (20 | 21 | 41) => {
                let bounds = if code == 21 { self.attribute(reader)?.integers() } else { None };
                let bounds =
                    Vec::from_iter(bounds.into_iter().flatten().map(|bound| bound.try_into().ok()));
                self.spend(bounds.len())?;
                let dims = reader.list(|reader| Ok(reader.signed()?.try_into().ok()))?;
                Type::tensor(&self.read_type(reader)?, &dims, &bounds)?
            }
            22 => Type::Known(Shape::Token),
            23 => {
                let tuple = Type::tuple(&reader.list(|reader| self.read_type(reader))?);
                if let Type::Known(shape) = &tuple {
                    self.shapes.admit(shape)?;
                }
                tuple
            }
            24 | 30 => return Err(quantized()),
            38 | 39 => return Err(six_bit_floats()),
            code => element_type(code).map_or(Type::Other, Type::Element),
        })
    }
}

/// Only integers matter, for the attributes of the module.
fn builtin_type(reader: &mut Reader) -> Result<Type> {
    const UNSIGNED: u64 = 2;
    if reader.unsigned()? != 0 {
        return Ok(Type::Other);
    }
    let encoded = reader.unsigned()?;
    let integer = match u32::try_from(encoded >> 2) {
        Ok(1) => Some(ElementType::Pred),
        bits => bits.ok().and_then(|bits| ElementType::integer(bits, encoded & 3 != UNSIGNED)),
    };
    Ok(integer.map_or(Type::Other, Type::Element))
}
