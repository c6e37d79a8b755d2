//! Calls of routines, and the packing of operands that stay the same from call to call.

use hlojit_runtime::{ContractionRows, Prepacking};
use rustc_hash::FxHashMap;

use super::steps::{Place, RoutineCall, Step, ValueId, Values};
use crate::error::Result;
use crate::hlo::{Computation, Instruction, Op};
use crate::literal::ArrayLiteral;
use crate::shape::{ElementType, Shape};

/// The most that the arena grows by, for operands that are packed before a loop.
const PACKED_BYTES: usize = 6 << 20;

/// An array is packed for at most this many different products, which bounds the memory.
const PACKINGS_OF_ARRAY: usize = 2;

/// Whether an operand of a product is the same at every call.
#[derive(Clone, Copy)]
pub(crate) enum Fixed<'v> {
    No,
    /// It may be packed before the loop, into at most `room` bytes.
    InLoop {
        room: usize,
    },
    Constant(&'v ArrayLiteral),
}

/// What the plan needs to know of the routine for an instruction.
pub(crate) struct RoutineChoice {
    pub(crate) routine: usize,
    pub(crate) workspace_bytes: usize,
    pub(crate) rows: Option<ContractionRows>,
    /// A routine that packs an operand. Its result is this one's last operand.
    pub(crate) packer: Option<(usize, Prepacking)>,
}

/// Called for the instructions that are not a kernel's.
pub(crate) type SelectRoutine<'s> =
    &'s mut dyn FnMut(&Computation, &Instruction, &[Fixed<'_>; 2]) -> Result<RoutineChoice>;

/// A product, the shapes of its operands and result, and those operands that are fixed.
type ProductKey<'m> = (&'m Op, [&'m Shape; 3], [Option<ValueId>; 2]);

#[derive(Clone, Copy)]
struct Chosen {
    routine: usize,
    workspace_bytes: usize,
    rows: Option<ContractionRows>,
    packed: Option<ValueId>,
}

/// A loop that is being planned.
struct OpenLoop<'m> {
    /// The values before this one do not change in it.
    first_value: usize,
    /// The steps to run before it, each with the product that it packs for.
    packing: Vec<(ProductKey<'m>, Step)>,
}

pub(super) struct Routines<'m, 's> {
    select: SelectRoutine<'s>,
    loops: Vec<OpenLoop<'m>>,
    /// Equal products of the same fixed operand share its packed form.
    products: FxHashMap<ProductKey<'m>, Chosen>,
    packings: FxHashMap<ValueId, usize>,
    room: usize,
}

impl<'m, 's> Routines<'m, 's> {
    pub(super) fn new(select: SelectRoutine<'s>) -> Self {
        let (products, packings) = Default::default();
        Self { select, loops: Vec::new(), products, packings, room: PACKED_BYTES }
    }

    /// Comes before any value of a loop is made.
    pub(super) fn enter_loop(&mut self, values: &Values) {
        self.loops.push(OpenLoop { first_value: values.len(), packing: Vec::new() });
    }

    /// Returns the steps that must come before the loop.
    pub(super) fn leave_loop(&mut self) -> impl Iterator<Item = Step> {
        let packing = self.loops.pop().into_iter().flat_map(|open| open.packing);
        // The next product like it may be in another branch, where this step has not run.
        packing.map(|(key, step)| {
            self.products.remove(&key);
            step
        })
    }

    pub(super) fn call(
        &mut self,
        computation: &'m Computation,
        instruction: &'m Instruction,
        inputs: Vec<ValueId>,
        values: &mut Values,
    ) -> Result<RoutineCall> {
        let mut inputs: Vec<_> = inputs.into_iter().map(|input| values.in_memory(input)).collect();
        let Chosen { routine, workspace_bytes, rows, packed } =
            self.choose(computation, instruction, &inputs, values)?;
        inputs.extend(packed);
        let outputs = (instruction.shape.leaves())
            .map(|leaf| values.add(leaf.element_type(), leaf.element_count(), Place::Unassigned))
            .collect();
        Ok(RoutineCall {
            routine,
            inputs,
            outputs,
            workspace: bytes(values, workspace_bytes),
            rows,
            is_packing: false,
        })
    }

    /// The outermost open loop in which a value does not change.
    fn invariant_in(&self, value: ValueId) -> Option<usize> {
        self.loops.iter().position(|open| value.index() < open.first_value)
    }

    fn choose(
        &mut self,
        computation: &'m Computation,
        instruction: &'m Instruction,
        inputs: &[ValueId],
        values: &mut Values,
    ) -> Result<Chosen> {
        let (Op::Dot(_), &[lhs, rhs]) = (&instruction.op, inputs) else {
            let RoutineChoice { routine, workspace_bytes, rows, .. } =
                (self.select)(computation, instruction, &[Fixed::No; 2])?;
            return Ok(Chosen { routine, workspace_bytes, rows, packed: None });
        };
        let fixed_values = [lhs, rhs].map(|id| {
            let is_constant = matches!(values[id].place, Place::Constant(_));
            (is_constant || self.invariant_in(id).is_some()).then_some(id)
        });
        let shape = |position: usize| &computation[instruction.operands[position]].shape;
        let key = (&instruction.op, [shape(0), shape(1), &instruction.shape], fixed_values);
        if let Some(&chosen) = self.products.get(&key) {
            return Ok(chosen);
        }

        let may_pack = |id: &ValueId| self.packings.get(id) < Some(&PACKINGS_OF_ARRAY);
        let fixed = fixed_values.map(|id| match id.filter(may_pack).map(|id| &values[id].place) {
            None => Fixed::No,
            Some(Place::Constant(array)) => Fixed::Constant(array),
            Some(_) => Fixed::InLoop { room: self.room },
        });
        let RoutineChoice { routine, workspace_bytes, rows, packer } =
            (self.select)(computation, instruction, &fixed)?;
        fixed_values
            .into_iter()
            .flatten()
            .for_each(|id| *self.packings.entry(id).or_default() += 1);
        let packed = packer.map(|(routine, prepacking)| {
            let (operand, packed) = (inputs[prepacking.operand], bytes(values, prepacking.bytes));
            let (inputs, outputs, workspace) = (vec![operand], vec![packed], bytes(values, 0));
            let call =
                RoutineCall { routine, inputs, outputs, workspace, rows: None, is_packing: true };
            let depth = self.invariant_in(operand).expect("only such an operand has room");
            self.loops[depth].packing.push((key, Step::Routine(call)));
            self.room -= prepacking.bytes;
            packed
        });
        Ok(*self.products.entry(key).or_insert(Chosen { routine, workspace_bytes, rows, packed }))
    }
}

fn bytes(values: &mut Values, count: usize) -> ValueId {
    values.add(ElementType::U8, count, Place::Unassigned)
}
