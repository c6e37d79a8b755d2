//! Decodes Shardy's attributes and VHLO's meshes, into the forms that `shardings` lists.

use super::entries::Entries;
use super::reader::Reader;
use crate::error::Result;
use crate::formats::stablehlo::ir::Attribute;

fn integer<'a>(reader: &mut Reader<'a>) -> Result<Attribute<'a>> {
    reader.signed().map(Attribute::integer)
}

fn factor<'a>(reader: &mut Reader<'a>) -> Result<Attribute<'a>> {
    Ok(Attribute::fields([("pre_size", integer(reader)?), ("size", integer(reader)?)]))
}

/// An axis of a mesh, or a factor of one.
fn axis<'a>(name: Attribute<'a>, factor: Option<Attribute<'a>>) -> Attribute<'a> {
    let factor = factor.as_ref().and_then(Attribute::as_dictionary);
    let sizes = factor.into_iter().flat_map(|fields| fields.0.iter().take(2).cloned());
    Attribute::fields([("name", name)].into_iter().chain(sizes))
}

impl<'a> Entries<'a> {
    fn optional_attribute(&mut self, reader: &mut Reader<'a>) -> Result<Option<Attribute<'a>>> {
        let (index, is_present) = reader.flagged()?;
        is_present.then(|| self.attribute_at(index)).transpose()
    }

    pub(super) fn shardy_attribute(&mut self, reader: &mut Reader<'a>) -> Result<Attribute<'a>> {
        Ok(match reader.unsigned()? {
            // The manual axes, and a sharding for each value.
            0 | 7 | 16 => self.array(reader)?,
            1 => Attribute::fields([("name", self.string(reader)?), ("size", integer(reader)?)]),
            2 => {
                let axes = self.array(reader)?;
                let device_ids = Attribute::Array(reader.list(integer)?.into());
                Attribute::fields([("axes", axes), ("device_ids", device_ids)])
            }
            3 => factor(reader)?,
            4 => axis(self.string(reader)?, self.optional_attribute(reader)?),
            5 => {
                let axes = self.array(reader)?;
                Attribute::fields([
                    ("axes", axes),
                    ("is_open", Attribute::flag(reader.byte()? == 0)),
                ])
            }
            code @ (6 | 15) => {
                let mut fields = vec![
                    ("mesh", self.attribute(reader)?),
                    ("dimensions", self.array(reader)?),
                    ("replicated", self.array(reader)?),
                ];
                if code == 15 {
                    fields.push(("unreduced", self.array(reader)?));
                }
                Attribute::fields(fields)
            }
            _ => Attribute::Other,
        })
    }

    /// The attributes that give replica groups as the axes of a mesh.
    pub(super) fn vhlo_mesh_attribute(
        &mut self,
        code: u64,
        reader: &mut Reader<'a>,
    ) -> Result<Attribute<'a>> {
        Ok(match code {
            21 => factor(reader)?,
            22 => {
                let (name, has_factor) = (self.attribute(reader)?, reader.unsigned()? != 0);
                axis(name, has_factor.then(|| self.attribute(reader)).transpose()?)
            }
            23 => Attribute::fields([
                ("mesh", self.attribute(reader)?),
                ("axes", self.attribute(reader)?),
            ]),
            24 => {
                Attribute::fields([("name", self.attribute(reader)?), ("size", integer(reader)?)])
            }
            25 => {
                let axes = ("axes", self.attribute(reader)?);
                let device_ids = self.optional_attribute(reader)?.map(|ids| ("device_ids", ids));
                Attribute::fields([axes].into_iter().chain(device_ids))
            }
            _ => Attribute::Other,
        })
    }
}
