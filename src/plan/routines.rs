//! Chooses the routine of each call, and packs the operands that stay the same from call to call.

use cranelift_entity::entity_impl;
use hlojit_runtime::{ContractionRows, Prepacking};
use rustc_hash::FxHashMap;

use super::steps::{RoutineCall, Step};
use super::values::{Place, ValueId, Values};
use crate::context::Thresholds;
use crate::error::Result;
use crate::hlo::{Computation, HloModule, Instruction, Op};
use crate::literal::ArrayLiteral;
use crate::shape::{Dims, Shape};

/// An array is packed for at most this many different products, which bounds the memory.
const PACKINGS_OF_ARRAY: usize = 2;

/// The number that the lowering gives a routine.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) struct RoutineId(u32);
entity_impl!(RoutineId, "routine");

/// Whether an operand of a product is the same at every call.
#[derive(Clone, Copy, Default)]
pub(crate) enum Fixed<'v> {
    #[default]
    No,
    /// It may be packed before the loop, into at most `room` bytes.
    InLoop {
        room: usize,
    },
    Constant(&'v ArrayLiteral),
}

/// What the plan knows of an operand of a product, beyond its shape.
#[derive(Default)]
pub(crate) struct ProductOperand<'v> {
    pub(crate) fixed: Fixed<'v>,
    /// Those of its dimensions, if it is a view.
    pub(crate) strides: Option<Dims>,
}

/// What the plan needs to know of the routine for an instruction.
pub(crate) struct RoutineChoice {
    pub(crate) routine: RoutineId,
    pub(crate) workspace_bytes: usize,
    pub(crate) rows: Option<ContractionRows>,
    /// An operand whose buffer may also be that of the first result.
    pub(crate) overwritable: Option<usize>,
    /// A routine that packs an operand. Its result is this one's last operand.
    pub(crate) packer: Option<(RoutineId, Prepacking)>,
}

/// Called for the instructions that are not a kernel's.
pub(crate) type SelectRoutine<'s> = &'s mut dyn FnMut(
    &Computation,
    &Instruction,
    &[ProductOperand<'_>; 2],
) -> Result<RoutineChoice>;

pub(super) fn choose(
    steps: &mut Vec<Step>,
    values: &mut Values,
    module: &HloModule,
    thresholds: &Thresholds,
    select: SelectRoutine<'_>,
) -> Result<()> {
    let (loops, products, packings) = Default::default();
    let room = thresholds.packed_bytes;
    Chooser { module, values, select, loops, products, packings, room }.block(steps)
}

/// What makes two products the same.
#[derive(Clone, PartialEq, Eq, Hash)]
struct ProductKey<'m> {
    op: &'m Op,
    /// Of the operands and the result.
    shapes: [&'m Shape; 3],
    strides: [Option<Dims>; 2],
    fixed: [Option<ValueId>; 2],
    /// Such a product may compute only one triangle.
    has_one_operand: bool,
}

#[derive(Clone, Copy)]
struct Chosen {
    routine: RoutineId,
    workspace_bytes: usize,
    rows: Option<ContractionRows>,
    packed: Option<ValueId>,
}

/// A loop whose steps are being visited.
struct OpenLoop<'m> {
    first_value: ValueId,
    /// The steps to run before it, each with the product that it packs for.
    packing: Vec<(ProductKey<'m>, Step)>,
}

struct Chooser<'m, 'v, 's> {
    module: &'m HloModule,
    values: &'v mut Values,
    select: SelectRoutine<'s>,
    loops: Vec<OpenLoop<'m>>,
    /// Equal products of the same fixed operand share its packed form.
    products: FxHashMap<ProductKey<'m>, Chosen>,
    packings: FxHashMap<ValueId, usize>,
    /// The bytes that are left for packed operands.
    room: usize,
}

impl<'m> Chooser<'m, '_, '_> {
    fn block(&mut self, steps: &mut Vec<Step>) -> Result<()> {
        let mut position = 0;
        while let Some(step) = steps.get_mut(position) {
            let is_loop = matches!(step, Step::Loop(_));
            match step {
                Step::Routine(call) => self.complete(call)?,
                Step::Loop(repeated) => {
                    let first_value = repeated.first_value;
                    self.loops.push(OpenLoop { first_value, packing: Vec::new() });
                }
                _ => {}
            }
            for block in step.blocks_mut() {
                self.block(block)?;
            }
            for (key, packer) in
                self.loops.pop_if(|_| is_loop).into_iter().flat_map(|open| open.packing)
            {
                // The next product like it may be in another branch, where this step has not run.
                self.products.remove(&key);
                steps.insert(position, packer);
                position += 1;
            }
            position += 1;
        }
        Ok(())
    }

    fn complete(&mut self, call: &mut RoutineCall) -> Result<()> {
        let workspace = &self.values[call.workspace];
        let computation = &self.module[workspace.source.0];
        let instruction = workspace.instruction(self.module);
        let Chosen { routine, workspace_bytes, rows, packed } = match call.inputs[..] {
            [lhs, rhs] if matches!(instruction.op, Op::Dot(_)) => {
                self.product(computation, instruction, [lhs, rhs], call.workspace)?
            }
            _ => {
                let RoutineChoice { routine, workspace_bytes, rows, overwritable, .. } =
                    (self.select)(computation, instruction, &Default::default())?;
                let is_whole = |id: ValueId| self.values[id].view().is_none();
                call.overwritable = overwritable.filter(|&input| {
                    is_whole(call.inputs[input]) && call.outputs.iter().copied().all(is_whole)
                });
                Chosen { routine, workspace_bytes, rows, packed: None }
            }
        };
        let writes_view = call.outputs.iter().any(|&id| self.values[id].view().is_some());
        (call.routine, call.rows) = (routine, rows.filter(|_| !writes_view));
        call.inputs.extend(packed);
        self.values[call.workspace].elements = workspace_bytes;
        Ok(())
    }

    /// The outermost open loop in which a value does not change.
    fn invariant_in(&self, value: ValueId) -> Option<usize> {
        self.loops.iter().position(|open| value < open.first_value)
    }

    fn product(
        &mut self,
        computation: &'m Computation,
        instruction: &'m Instruction,
        inputs: [ValueId; 2],
        workspace: ValueId,
    ) -> Result<Chosen> {
        let operand = |side: usize| &computation[instruction.operands[side]];
        let key = ProductKey {
            op: &instruction.op,
            has_one_operand: instruction.operands[0] == instruction.operands[1],
            shapes: [&operand(0).shape, &operand(1).shape, &instruction.shape],
            strides: [0, 1].map(|side| {
                let strides = &self.values[inputs[side]].view()?.strides;
                Some(strides.along(operand(side).array().dims()).expect("the view was made to fit"))
            }),
            fixed: inputs.map(|id| {
                let is_constant = matches!(self.values[id].place, Place::Constant(_));
                (is_constant || self.invariant_in(id).is_some()).then_some(id)
            }),
        };
        if let Some(&chosen) = self.products.get(&key) {
            return Ok(chosen);
        }

        let may_pack = |id: &ValueId| self.packings.get(id) < Some(&PACKINGS_OF_ARRAY);
        let operands = [0, 1].map(|side| {
            let fixed = match key.fixed[side].filter(may_pack).map(|id| &self.values[id].place) {
                None => Fixed::No,
                Some(Place::Constant(array)) => Fixed::Constant(array),
                Some(_) => Fixed::InLoop { room: self.room },
            };
            ProductOperand { fixed, strides: key.strides[side].clone() }
        });
        let RoutineChoice { routine, workspace_bytes, rows, packer, .. } =
            (self.select)(computation, instruction, &operands)?;
        for id in key.fixed.into_iter().flatten() {
            *self.packings.entry(id).or_default() += 1;
        }
        let packed = packer.map(|(routine, prepacking)| {
            let (operand, source) = (inputs[prepacking.operand], self.values[workspace].source);
            let packed = self.values.add_bytes(prepacking.bytes, source);
            let call = RoutineCall {
                routine,
                inputs: vec![operand],
                outputs: vec![packed],
                workspace: self.values.add_bytes(0, source),
                rows: None,
                overwritable: None,
                is_packing: true,
            };
            let depth = self.invariant_in(operand).expect("only such an operand has room");
            self.loops[depth].packing.push((key.clone(), Step::Routine(call)));
            self.room -= prepacking.bytes;
            packed
        });
        Ok(*self.products.entry(key).or_insert(Chosen { routine, workspace_bytes, rows, packed }))
    }
}
