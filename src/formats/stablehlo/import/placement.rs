//! Chooses the sharding of each result that a program over a mesh leaves open.
//!
//! There is no partitioner. A result takes the sharding of the nearest value of its shape that it depends on
//! and that has one: an argument, a constraint or the result of a manual region. Without one it is replicated.

use rustc_hash::FxHashMap;

use super::{Importer, Place};
use crate::error::Result;
use crate::formats::stablehlo::ir::{Attribute, Attributes};
use crate::formats::stablehlo::shardings::is_left_open;
use crate::hlo::{Instruction, InstructionId, Op, Sharding, Value};
use crate::shape::{Dims, Shape};

/// What is known of where the entry's instructions are.
#[derive(Default)]
pub(super) struct Placements<'b> {
    shardings: FxHashMap<InstructionId, Sharding>,
    /// The stacks that whole arrays were made of.
    stacks: FxHashMap<InstructionId, (Sharding, Value<'b>)>,
}

/// What the attributes of an argument, a result or a `Sharding` call say of its sharding.
pub(super) fn stated_sharding<'o, 'a>(attributes: &'o Attributes<'a>) -> Option<&'o Attribute<'a>> {
    attributes.get("sdy.sharding").or(attributes.get("mhlo.sharding"))
}

impl<'b, 'a> Importer<'b, 'a> {
    /// Whether the entry takes and gives stacks of shards.
    pub(super) fn is_in_shards(&self) -> bool {
        self.placements.is_some()
    }

    /// The sharding of an argument or a result, unless that is left open or does not matter.
    pub(super) fn boundary_sharding(
        &mut self,
        shape: &Shape,
        attributes: Option<&Attributes<'a>>,
    ) -> Result<Option<Sharding>> {
        let stated = attributes.and_then(stated_sharding).filter(|stated| !is_left_open(stated));
        let (true, Some(array), Some(stated)) = (self.is_in_shards(), shape.as_array(), stated)
        else {
            return Ok(None);
        };
        self.spend(self.meshes.devices)?;
        self.meshes.sharding(stated, array.rank(), None).map(Some)
    }

    /// The same value, noted as having this sharding. One that cannot be had is only a hint, and is dropped.
    pub(super) fn constrained(
        &mut self,
        value: Value<'b>,
        stated: Option<&Attribute<'a>>,
    ) -> Result<Value<'b>> {
        let stated = stated.filter(|stated| !is_left_open(stated));
        let (true, Some(stated)) = (self.is_in_shards() && self.place == Place::Entry, stated)
        else {
            return Ok(value);
        };
        let Shape::Array(shape) = value.shape()? else { return Ok(value) };
        self.spend(self.meshes.devices)?;
        match self.meshes.sharding(stated, shape.rank(), None) {
            Ok(sharding) if sharding.divides(&shape) => self.placed(value, sharding),
            _ => Ok(value),
        }
    }

    /// An instruction of its own, since one value may be given several shardings.
    pub(super) fn placed(&mut self, value: Value<'b>, sharding: Sharding) -> Result<Value<'b>> {
        let copy = self.builder.add(Op::Copy, &[value], None);
        let (original, id) = (value.inspect(|_, id| id)?, copy.inspect(|_, id| id)?);
        let Placements { shardings, stacks } = self.placements.get_or_insert_default();
        if let Some(known) = stacks.get(&original).filter(|known| known.0 == sharding) {
            stacks.insert(id, known.clone());
        }
        shardings.insert(id, sharding);
        Ok(copy)
    }

    /// The whole array of a stack.
    pub(super) fn unstack(&mut self, stack: Value<'b>, sharding: &Sharding) -> Result<Value<'b>> {
        let whole = sharding.unstack(self.builder, stack)?;
        if let (Some(placements), Place::Entry) = (&mut self.placements, self.place) {
            placements.stacks.insert(whole.inspect(|_, id| id)?, (sharding.clone(), stack));
        }
        Ok(whole)
    }

    /// The stack of a whole array. If it was made of one, that is used, so unreduced terms stay apart.
    pub(super) fn stack(&self, whole: Value<'b>, sharding: &Sharding) -> Result<Value<'b>> {
        if let (Some(placements), Place::Entry) = (&self.placements, self.place)
            && let Some((known, stack)) = placements.stacks.get(&whole.inspect(|_, id| id)?)
            && known == sharding
        {
            return Ok(*stack);
        }
        sharding.stack(self.builder, whole)
    }

    /// Fills in the shardings of `results` that are open.
    pub(super) fn place_results(
        &self,
        results: &[Value<'b>],
        shardings: &mut [Option<Sharding>],
    ) -> Result<()> {
        let Some(Placements { shardings: placements, .. }) = &self.placements else {
            return Ok(());
        };
        let mut open: FxHashMap<Dims, Vec<usize>> = FxHashMap::default();
        for (number, result) in results.iter().enumerate() {
            if let (Shape::Array(array), None) = (result.shape()?, &shardings[number]) {
                open.entry(array.dims().into()).or_default().push(number);
            }
        }
        for (dims, numbers) in open {
            let nearest =
                results[0].inspect(|all, _| nearest_placements(all, placements, &dims))?;
            for number in numbers {
                let found = nearest[results[number].inspect(|_, id| id.index())?];
                shardings[number] = found.map(|found| placements[&found.source].clone());
            }
        }
        Ok(())
    }
}

/// In the order of preference.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Nearest {
    /// The operations on the way that are not elementwise.
    distance: usize,
    is_replicated: bool,
    source: InstructionId,
}

/// For each instruction, the nearest one that it depends on, that has these dimensions and is placed.
fn nearest_placements(
    instructions: &[Instruction],
    placements: &FxHashMap<InstructionId, Sharding>,
    dims: &[usize],
) -> Vec<Option<Nearest>> {
    let mut nearest: Vec<Option<Nearest>> = Vec::with_capacity(instructions.len());
    for (index, instruction) in instructions.iter().enumerate() {
        let source = InstructionId::new(index);
        let own = placements.get(&source).filter(|_| instruction.array().dims() == dims);
        nearest.push(match own {
            Some(own) => Some(Nearest { distance: 0, is_replicated: !own.is_divided(), source }),
            None => {
                let step = usize::from(!instruction.op.is_elementwise());
                let operands = instruction.operands.iter().filter_map(|id| nearest[id.index()]);
                operands.min().map(|found| Nearest { distance: found.distance + step, ..found })
            }
        });
    }
    nearest
}
