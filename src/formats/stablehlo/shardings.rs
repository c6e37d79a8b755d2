//! Reads meshes and shardings, in Shardy's attributes and in GSPMD's strings.
//!
//! Both readers give Shardy's attributes as dictionaries and arrays:
//!
//! | Attribute | Form |
//! | --- | --- |
//! | mesh | `axes`, each with a `name` and a `size`; perhaps `device_ids` |
//! | axis | a `name`; for a factor of it, `pre_size` and `size` |
//! | sharding | a `mesh` or its name; `dimensions`, each with `axes` and `is_open`; `unreduced` axes |
//! | replica groups | a `mesh` or its name, and `axes` |

use rustc_hash::FxHashMap;

use super::ir::{Attribute, Attributes, Operation};
use crate::error::{Error, Result, bail, ensure};
use crate::formats::replica_groups::{AxisPart, from_mesh, transposed_iota};
use crate::formats::scanner::Scanner;
use crate::hlo::Sharding;
use crate::shape::Dims;

/// The meshes of a module, and the number of its devices.
pub(super) struct Meshes<'o, 'a> {
    named: FxHashMap<&'o str, &'o Attributes<'a>>,
    pub(super) devices: usize,
}

fn dictionary<'o, 'a>(attribute: &'o Attribute<'a>) -> Result<&'o Attributes<'a>> {
    attribute
        .as_dictionary()
        .ok_or_else(|| Error::unimplemented("this form of sharding is unknown"))
}

/// Whether a sharding leaves some dimensions to the compiler, and tiles none of the others.
pub(super) fn is_left_open(sharding: &Attribute) -> bool {
    let dimensions = sharding.as_dictionary().map_or(&[][..], |fields| fields.array("dimensions"));
    let mut dimensions = dimensions.iter().filter_map(Attribute::as_dictionary);
    dimensions.clone().any(|dimension| dimension.flag("is_open"))
        && dimensions.all(|dimension| dimension.array("axes").is_empty())
}

impl<'o, 'a> Meshes<'o, 'a> {
    pub(super) fn of(operations: &'o [Operation<'a>], devices: usize) -> Self {
        let mut named = FxHashMap::default();
        for Operation { attributes, .. } in operations.iter().filter(|op| op.name == "sdy.mesh") {
            let mesh = attributes.get("mesh").and_then(Attribute::as_dictionary);
            named.extend(attributes.text("sym_name").ok().zip(mesh));
        }
        Self { named, devices }
    }

    pub(super) fn is_empty(&self) -> bool {
        self.named.is_empty()
    }

    /// The mesh that a sharding or a set of groups is on.
    fn mesh(&self, owner: &Attributes<'a>) -> Result<Mesh> {
        let fields = match owner.get("mesh").and_then(Attribute::as_dictionary) {
            Some(written_in_place) => written_in_place,
            None => {
                let name = owner.text("mesh")?;
                let Some(&named) = self.named.get(name) else {
                    bail!("there is no mesh `@{name}`")
                };
                named
            }
        };
        let mut mesh = Mesh::default();
        for axis in fields.array("axes") {
            mesh.names.push(dictionary(axis)?.text("name")?.to_owned());
            mesh.sizes.push(dictionary(axis)?.number("size")?);
        }
        mesh.device_ids = fields.dims("device_ids")?;
        Ok(mesh)
    }

    /// The devices that differ only along some axes.
    pub(super) fn replica_groups(&self, groups: &Attributes<'a>) -> Result<Vec<Vec<usize>>> {
        let mesh = self.mesh(groups)?;
        let mut parts = Vec::new();
        mesh.add_parts(groups.array("axes"), None, &mut parts)?;
        from_mesh(&mesh.sizes, &mesh.device_ids, &parts)
    }

    /// The sharding of an array of this rank. With `only`, other axes count as replicating it.
    pub(super) fn sharding(
        &self,
        attribute: &Attribute<'a>,
        rank: usize,
        only: Option<&[Attribute<'a>]>,
    ) -> Result<Sharding> {
        if let Some(text) = attribute.as_str() {
            return gspmd_sharding(text, rank, self.devices);
        }
        let fields = dictionary(attribute)?;
        let mesh = self.mesh(fields)?;
        let (mut tiles, mut parts) = (Dims::new(), Vec::new());
        for dimension in fields.array("dimensions") {
            tiles.push(mesh.add_parts(dictionary(dimension)?.array("axes"), only, &mut parts)?);
        }
        let terms = mesh.add_parts(fields.array("unreduced"), only, &mut parts)?;
        if parts.is_empty() {
            return Ok(Sharding::replicated(rank, self.devices));
        }
        Sharding::new(tiles, terms, from_mesh(&mesh.sizes, &mesh.device_ids, &parts)?, self.devices)
    }
}

#[derive(Default)]
struct Mesh {
    names: Vec<String>,
    sizes: Vec<usize>,
    device_ids: Dims,
}

impl Mesh {
    /// Adds those of `axes` that `only` names, and returns the number of positions along them.
    fn add_parts(
        &self,
        axes: &[Attribute],
        only: Option<&[Attribute]>,
        parts: &mut Vec<AxisPart>,
    ) -> Result<usize> {
        let mut positions = 1usize;
        for axis in axes {
            let fields = dictionary(axis)?;
            let name = fields.text("name")?;
            let Some(axis) = self.names.iter().position(|known| known == name) else {
                bail!("the mesh has no axis `{name}`")
            };
            if only.is_some_and(|only| !only.iter().any(|listed| listed.as_str() == Some(name))) {
                continue;
            }
            let factor = match fields.get("pre_size") {
                Some(_) => Some((fields.number("pre_size")?, fields.number("size")?)),
                None => None,
            };
            positions = positions.saturating_mul(factor.map_or(self.sizes[axis], |(_, size)| size));
            parts.push(AxisPart { axis, factor });
        }
        Ok(positions)
    }
}

/// Reads XLA's form, such as `{devices=[2,1,2]<=[2,2]T(1,0) last_tile_dim_replicate}`: a grid of devices,
/// with a dimension for each of the array's, and then some along which the devices have the same tile.
fn gspmd_sharding(text: &str, rank: usize, devices: usize) -> Result<Sharding> {
    let mut scanner = Scanner::new(text, "a sharding");
    scanner.expect(b'{')?;
    if !scanner.eat_str("devices=") {
        let is_whole = ["replicated", "maximal", "manual"].iter().any(|kind| scanner.eat_str(kind));
        return match is_whole {
            true => Ok(Sharding::replicated(rank, devices)),
            false => Err(Error::unimplemented(format!("the sharding `{text}` is not supported"))),
        };
    }
    let grid: Dims = scanner.list(b"[]", Scanner::integer::<usize>)?;
    let listed = if scanner.eat_str("<=") {
        let dims: Vec<usize> = scanner.list(b"[]", Scanner::integer::<usize>)?;
        let order: Vec<usize> = match scanner.eat(b'T') {
            true => scanner.list(b"()", Scanner::integer::<usize>)?,
            false => Vec::new(),
        };
        transposed_iota(&dims, &order)?
    } else {
        let mut listed = vec![scanner.integer()?];
        while scanner.eat(b',') {
            listed.push(scanner.integer()?);
        }
        listed
    };
    if text.contains("unreduced") {
        return Err(Error::unimplemented("an unreduced sharding needs Shardy's annotations"));
    }
    ensure!(rank <= grid.len(), "the sharding `{text}` does not fit an array of rank {rank}");
    let parts = Vec::from_iter((0..rank).map(|axis| AxisPart { axis, factor: None }));
    Sharding::new(grid[..rank].into(), 1, from_mesh(&grid, &listed, &parts)?, devices)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn gspmd_shardings_give_each_device_its_shard() {
        let shards = |text| gspmd_sharding(text, 2, 4).map(|sharding| sharding.shards_of_devices());
        assert_eq!(shards("{replicated}"), Ok(vec![0; 4]));
        assert_eq!(shards("{devices=[2,2]3,1,0,2}"), Ok(vec![2, 1, 3, 0]));
        assert_eq!(shards("{devices=[4,1]<=[2,2]T(1,0)}"), Ok(vec![0, 2, 1, 3]));
        assert_eq!(shards("{devices=[1,2,2]<=[4] last_tile_dim_replicate}"), Ok(vec![0, 0, 1, 1]));
        for wrong in ["{devices=[2,1]0,1}", "{devices=[2,2]0,1,1,2}", "{devices=[4]<=[4]}", "{"] {
            assert!(shards(wrong).is_err(), "{wrong}");
        }
    }
}
