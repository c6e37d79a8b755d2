//! Computations on scalars (reducers, combiners and comparators), applied to many elements at once.

use bytemuck::{cast_slice, cast_slice_mut};
use hlojit_runtime::Workers;
use smallvec::SmallVec;

use super::elementwise::{self, Block};
use super::evaluator::{Environment, Evaluator};
use super::poll;
use super::view::{View, copy_elements, for_each_row};
use crate::error::Result;
use crate::hlo::{BinaryOp, Computation, ComputationId, LONGEST_FOLD, Op};
use crate::literal::{ArrayLiteral, Literal};
use crate::shape::{ElementType, Shape};

/// The most sets of arguments that one call takes.
pub(super) const LANES: usize = 64;

/// A scalar for each lane.
struct Register {
    ty: ElementType,
    words: Vec<u64>,
}

impl Register {
    fn new(ty: ElementType) -> Self {
        Self { ty, words: vec![0; LANES * ty.byte_size() / 8] }
    }

    fn block(&self, lanes: usize) -> Block<'_> {
        Block { ty: self.ty, bytes: &cast_slice(&self.words)[..lanes * self.ty.byte_size()] }
    }

    fn bytes_mut(&mut self, lanes: usize) -> &mut [u8] {
        &mut cast_slice_mut(&mut self.words)[..lanes * self.ty.byte_size()]
    }
}

pub(super) struct Function<'a> {
    evaluator: Evaluator<'a>,
    id: ComputationId,
    computation: &'a Computation,
    /// Whether each instruction has a register and runs on all lanes at once. Otherwise the
    /// evaluator runs the computation for each lane, and only parameters and results have one.
    is_elementwise: bool,
    registers: Vec<Register>,
    parameters: Vec<usize>,
    results: Vec<usize>,
    is_widened: bool,
}

impl<'a> Function<'a> {
    pub(super) fn new(environment: Environment<'a>, id: ComputationId) -> Self {
        let computation = &environment.computations[id.index()];
        let is_elementwise =
            computation.iter().all(|(position, instruction)| match &instruction.shape {
                Shape::Array(array) => {
                    let is_leaf = matches!(instruction.op, Op::Parameter(_) | Op::Constant(_));
                    array.rank() == 0 && (is_leaf || instruction.op.is_elementwise())
                }
                _ => position == computation.root && instruction.op == Op::Tuple,
            });
        let mut function = Self {
            evaluator: Evaluator::new(environment),
            id,
            computation,
            is_elementwise,
            registers: Vec::new(),
            parameters: Vec::new(),
            results: Vec::new(),
            is_widened: false,
        };
        if is_elementwise {
            function.give_each_instruction_a_register();
        } else {
            let arrays = computation.parameter_shapes().chain([computation.result_shape()]);
            let types = arrays.flat_map(Shape::leaves).map(|array| array.element_type());
            function.registers = types.map(Register::new).collect();
            function.parameters = (0..computation.parameters.len()).collect();
            function.results = (computation.parameters.len()..function.registers.len()).collect();
        }
        function
    }

    fn give_each_instruction_a_register(&mut self) {
        let computation = self.computation;
        for instruction in &computation.instructions {
            let ty = instruction
                .shape
                .as_array()
                .map_or(ElementType::Pred, |array| array.element_type());
            let mut register = Register::new(ty);
            if let Some(constant) = instruction.as_constant() {
                let lanes = register.bytes_mut(LANES).chunks_mut(ty.byte_size());
                lanes.for_each(|lane| lane.copy_from_slice(constant.bytes()));
            }
            self.registers.push(register);
        }
        self.parameters = computation.parameters.iter().map(|id| id.index()).collect();
        let root = &computation[computation.root];
        self.results = match root.op {
            Op::Tuple => root.operands.iter().map(|id| id.index()).collect(),
            _ => vec![computation.root.index()],
        };
    }

    pub(super) fn workers(&self) -> Workers<'a> {
        self.evaluator.environment.workers
    }

    /// The operation, if the function just applies an associative and commutative one to its two
    /// parameters.
    pub(super) fn as_regroupable(&self) -> Option<BinaryOp> {
        use BinaryOp::{Add, And, Maximum, Minimum, Multiply, Or, Xor};
        let root = &self.computation[self.computation.root];
        let Op::Binary(op @ (Add | And | Maximum | Minimum | Multiply | Or | Xor)) = root.op else {
            return None;
        };
        let &[a, b] = &self.computation.parameters[..] else { return None };
        let takes_both = root.operands[..] == [a, b] || root.operands[..] == [b, a];
        (takes_both && self.computation.len() == 3).then_some(op)
    }

    /// The most elements that it may take in one after another, as a reducer.
    pub(super) fn longest_fold(&self) -> usize {
        let longest = self.computation.longest_fold();
        if self.is_widened { longest.max(LONGEST_FOLD) } else { longest }
    }

    /// Makes a reducer of `terms` elements work on wider floats, if that changes only its rounding.
    pub(super) fn widen(&mut self, terms: usize) {
        let (old_types, wide) = match self.parameter_type(0) {
            ty if ty.is_complex() && self.as_regroupable().is_some() => {
                (vec![ty], ElementType::C128)
            }
            ty if ty.is_float() && self.as_regroupable().is_some() => (vec![ty], ElementType::F64),
            _ if terms > self.longest_fold() && self.computation.gains_from_widening() => {
                (self.computation.narrow_types(), ElementType::F32)
            }
            _ => return,
        };
        for register in self.registers.iter_mut().filter(|old| old_types.contains(&old.ty)) {
            // Converting what the register holds keeps a constant's value.
            let (mut new, old) = (Register::new(wide), [register.block(LANES)]);
            let scratch = &mut self.evaluator.scratch;
            elementwise::apply(&Op::Convert, &old, wide, new.bytes_mut(LANES), scratch);
            *register = new;
        }
        self.is_widened = true;
    }

    pub(super) fn parameter_type(&self, parameter: usize) -> ElementType {
        self.registers[self.parameters[parameter]].ty
    }

    /// Gives each lane of a parameter one element of `source`.
    pub(super) fn load(&mut self, parameter: usize, source: &[u8], positions: &[usize]) {
        let register = &mut self.registers[self.parameters[parameter]];
        let lanes = positions.iter().copied().enumerate();
        copy_elements(register.ty.byte_size(), register.bytes_mut(LANES), source, lanes);
    }

    /// [`Self::load`] for the parameters from `first` on, one for each array.
    pub(super) fn load_each(&mut self, first: usize, arrays: &[ArrayLiteral], positions: &[usize]) {
        for (number, array) in arrays.iter().enumerate() {
            self.load(first + number, array.bytes(), positions);
        }
    }

    /// Calls the function with a lane for each position, and writes each result there in its array.
    pub(super) fn call_into(
        &mut self,
        arrays: &mut [ArrayLiteral],
        positions: &[usize],
    ) -> Result<()> {
        self.call(positions.len())?;
        for (number, array) in arrays.iter_mut().enumerate() {
            self.store(number, array.try_bytes_mut()?, positions);
        }
        Ok(())
    }

    /// Writes each lane of a result to one element of `target`.
    fn store(&self, result: usize, target: &mut [u8], positions: &[usize]) {
        let Block { ty, bytes } = self.registers[self.results[result]].block(LANES);
        copy_elements(ty.byte_size(), target, bytes, positions.iter().copied().zip(0..));
    }

    fn call(&mut self, lanes: usize) -> Result<()> {
        poll(self.workers())?;
        if !self.is_elementwise {
            return (0..lanes).try_for_each(|lane| self.call_one_lane(lane));
        }
        for (index, instruction) in self.computation.instructions.iter().enumerate() {
            if !instruction.op.is_elementwise() {
                continue;
            }
            let (earlier, later) = self.registers.split_at_mut(index);
            let inputs = instruction.operands.iter().map(|id| earlier[id.index()].block(lanes));
            let inputs: SmallVec<[_; 3]> = inputs.collect();
            let (ty, output) = (later[0].ty, later[0].bytes_mut(lanes));
            elementwise::apply(&instruction.op, &inputs, ty, output, &mut self.evaluator.scratch);
        }
        Ok(())
    }

    fn call_one_lane(&mut self, lane: usize) -> Result<()> {
        let argument = |&register: &usize| {
            let Block { ty, bytes } = self.registers[register].block(LANES);
            Literal::from(ArrayLiteral::from_element(ty, &bytes[lane * ty.byte_size()..]))
        };
        let value = self.evaluator.call(self.id, self.parameters.iter().map(argument).collect())?;
        for (&register, scalar) in self.results.iter().zip(value.leaves()) {
            let size = scalar.bytes().len();
            self.registers[register].bytes_mut(LANES)[lane * size..][..size]
                .copy_from_slice(scalar.bytes());
        }
        Ok(())
    }

    /// Calls a predicate on the first lane of its parameters.
    pub(super) fn test(&mut self) -> Result<bool> {
        self.call(1)?;
        Ok(self.registers[self.results[0]].block(1).bytes[0] != 0)
    }

    pub(super) fn map(mut self, operands: &[ArrayLiteral]) -> Result<ArrayLiteral> {
        let mut result =
            ArrayLiteral::zeros(self.registers[self.results[0]].ty, operands[0].dims())?;
        let count = result.shape().element_count();
        for start in (0..count).step_by(LANES) {
            let positions: Vec<usize> = (start..count.min(start + LANES)).collect();
            for (parameter, operand) in operands.iter().enumerate() {
                self.load(parameter, operand.bytes(), &positions);
            }
            self.call(positions.len())?;
            self.store(0, result.bytes_mut(), &positions);
        }
        Ok(result)
    }
}

/// Performs `totals[to] = function(totals[to], values[from])` for a sequence of positions, in order.
///
/// Steps wait, to share one call, for as long as `to` increases, which makes them independent.
pub(super) struct Accumulator<'a> {
    function: Function<'a>,
    totals: Vec<ArrayLiteral>,
    values: Vec<ArrayLiteral>,
    waiting_to: Vec<usize>,
    waiting_from: Vec<usize>,
}

impl<'a> Accumulator<'a> {
    pub(super) fn new(
        function: Function<'a>,
        totals: Vec<ArrayLiteral>,
        values: Vec<ArrayLiteral>,
    ) -> Self {
        Self { function, totals, values, waiting_to: Vec::new(), waiting_from: Vec::new() }
    }

    pub(super) fn add(&mut self, to: usize, from: usize) -> Result<()> {
        if self.waiting_to.len() == LANES || self.waiting_to.last().is_some_and(|&last| last >= to)
        {
            self.flush()?;
        }
        self.waiting_to.push(to);
        self.waiting_from.push(from);
        Ok(())
    }

    /// A step for each index into `dims`, in row-major order.
    pub(super) fn add_all(&mut self, dims: &[usize], to: &View, from: &View) -> Result<()> {
        for_each_row(dims, [to, from], &mut |row| {
            row.positions().try_for_each(|[to, from]| self.add(to, from))
        })
    }

    fn flush(&mut self) -> Result<()> {
        self.function.load_each(0, &self.totals, &self.waiting_to);
        self.function.load_each(self.totals.len(), &self.values, &self.waiting_from);
        self.function.call_into(&mut self.totals, &self.waiting_to)?;
        self.waiting_to.clear();
        self.waiting_from.clear();
        Ok(())
    }

    /// The totals after every step so far.
    pub(super) fn totals(&mut self) -> Result<&[ArrayLiteral]> {
        self.flush()?;
        Ok(&self.totals)
    }

    pub(super) fn finish(mut self) -> Result<Vec<ArrayLiteral>> {
        self.flush()?;
        Ok(self.totals)
    }
}
