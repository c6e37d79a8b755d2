//! Makes modules from Rust, inferring each shape.

mod arrays;
mod effects;
mod elementwise;
mod functions;
#[cfg(test)]
mod tests;

use std::cell::RefCell;
use std::fmt;
use std::sync::Arc;

use smallvec::SmallVec;

pub use arrays::IndexMapping;
pub use effects::DeviceGroups;

use super::infer::infer_shape;
use super::limits::ShapeBudget;
use super::{
    Alias, Computation, ComputationId, HloModule, Instruction, InstructionId, Op, Operands, Origin,
    verify_whole,
};
use crate::error::{Error, Result, ensure};
use crate::literal::Literal;
use crate::shape::{ArrayShape, ElementType, Shape};

/// Makes an [`HloModule`], one operation at a time.
///
/// Operations do not return errors. The first one is kept, and [`Builder::build`] reports it.
/// As in HLO, nothing is broadcast or converted implicitly, though an `f64` may stand beside a
/// [`Value`] in arithmetic.
///
/// ```
/// use hlojit::{BinaryOp, Builder, ElementType, Shape, UnaryOp};
///
/// let builder = Builder::new("row_norms");
/// let x = builder.parameter("x", Shape::array(ElementType::F32, &[8, 3]));
/// let add = builder.binary_function(BinaryOp::Add, ElementType::F32);
/// let squares = (x * x).reduce(builder.scalar(ElementType::F32, 0.0), &[1], add);
/// let module = builder.build((squares + 1e-6).unary(UnaryOp::Sqrt))?;
/// assert!(module.to_string().contains("f32[8]{0} sqrt"));
/// # Ok::<(), hlojit::Error>(())
/// ```
pub struct Builder {
    name: String,
    state: RefCell<State>,
}

#[derive(Default)]
struct State {
    computations: Vec<Computation>,
    /// The computation that takes new instructions.
    current: Scope,
    /// The computations around it, outermost first.
    outer: Vec<Scope>,
    scopes_opened: u32,
    aliases: Vec<Alias>,
    shapes: ShapeBudget,
    /// Given to new instructions, in place of their opcode's name.
    origin: Option<Arc<Origin>>,
    error: Option<Error>,
}

#[derive(Default)]
struct Scope {
    serial: u32,
    instructions: Vec<Instruction>,
    parameter_count: usize,
}

/// The result of an instruction. It can be used only in the function that made it.
#[derive(Clone, Copy)]
pub struct Value<'b> {
    builder: &'b Builder,
    scope: u32,
    id: InstructionId,
}

/// A computation that operations such as [`Value::reduce`] call.
#[derive(Clone, Copy)]
pub struct Function<'b> {
    builder: &'b Builder,
    id: ComputationId,
}

impl Builder {
    /// Starts a module and its entry computation.
    pub fn new(name: &str) -> Self {
        Self { name: name.into(), state: RefCell::default() }
    }

    /// Adds the next parameter. Arguments can be bound to its name.
    pub fn parameter(&self, name: &str, shape: impl Into<Shape>) -> Value<'_> {
        self.parameter_from(Origin::named(name), shape.into())
    }

    /// A constant.
    pub fn constant(&self, value: impl Into<Literal>) -> Value<'_> {
        self.add(Op::constant(value), &[], None)
    }

    /// Adds a computation. `body` is given its parameters, and returns its result.
    pub fn function<'b>(
        &'b self,
        name: &str,
        parameters: &[Shape],
        body: impl FnOnce(&[Value<'b>]) -> Value<'b>,
    ) -> Function<'b> {
        self.open();
        let parameters = parameters.iter().map(|shape| self.parameter("argument", shape.clone()));
        let root = body(&parameters.collect::<SmallVec<[_; 4]>>());
        self.close(name, root)
    }

    /// Lets the result's array at `output` reuse the buffer of a donated argument's array.
    pub fn alias(&self, output: &[usize], parameter: usize, parameter_index: &[usize]) {
        let (output, parameter_index) = (output.into(), parameter_index.into());
        let alias = Alias { output, parameter, parameter_index, must_alias: false };
        self.state.borrow_mut().aliases.push(alias);
    }

    /// Finishes and verifies the module, with `result` as what it returns.
    pub fn build(&self, result: Value<'_>) -> Result<HloModule> {
        self.check()?;
        let mut state = self.state.borrow_mut();
        ensure!(state.outer.is_empty(), "a module cannot be built inside one of its functions");
        let root = self.id_of(&state, result)?;
        let finished = State {
            error: Some(Error::invalid_argument("the module is already built")),
            ..State::default()
        };
        let State { computations, current, aliases, .. } = std::mem::replace(&mut *state, finished);
        let mut module = HloModule::new(self.name.clone(), computations, ComputationId::new(0));
        module.entry =
            module.add_computation(Computation::new("main".into(), current.instructions, root));
        module.aliases = aliases;
        verify_whole(&module).map_err(|fault| fault.into_error(&module))?;
        Ok(module)
    }

    /// The first error so far.
    pub(crate) fn check(&self) -> Result<()> {
        self.state.borrow().error.clone().map_or(Ok(()), Err)
    }

    pub(crate) fn set_origin(&self, origin: Option<Arc<Origin>>) -> Option<Arc<Origin>> {
        std::mem::replace(&mut self.state.borrow_mut().origin, origin)
    }

    pub(crate) fn parameter_from(&self, origin: Arc<Origin>, shape: Shape) -> Value<'_> {
        let outer_origin = self.set_origin(Some(origin));
        let number = self.state.borrow().current.parameter_count;
        self.state.borrow_mut().current.parameter_count += 1;
        let value = self.add(Op::Parameter(number), &[], Some(&shape));
        self.set_origin(outer_origin);
        value
    }

    /// Starts a computation inside the current one.
    pub(crate) fn open(&self) {
        let state = &mut *self.state.borrow_mut();
        state.scopes_opened += 1;
        let inner = Scope { serial: state.scopes_opened, ..Scope::default() };
        state.outer.push(std::mem::replace(&mut state.current, inner));
    }

    pub(crate) fn close(&self, name: &str, root: Value<'_>) -> Function<'_> {
        let state = &mut *self.state.borrow_mut();
        let root = self.id_of(state, root);
        let inner = std::mem::replace(&mut state.current, state.outer.pop().unwrap_or_default());
        let id = ComputationId::new(state.computations.len());
        match root {
            Ok(root) => {
                state.computations.push(Computation::new(name.into(), inner.instructions, root))
            }
            Err(error) => drop(state.error.get_or_insert(error)),
        }
        Function { builder: self, id }
    }

    /// `declared` is as for [`infer_shape`].
    pub(crate) fn add(
        &self,
        op: Op,
        operands: &[Value<'_>],
        declared: Option<&Shape>,
    ) -> Value<'_> {
        let state = &mut *self.state.borrow_mut();
        let id = InstructionId::new(state.current.instructions.len());
        if state.error.is_none() {
            let opcode = op.opcode();
            state.error = self.push(state, op, operands, declared).err().map(|e| e.context(opcode));
        }
        Value { builder: self, scope: state.current.serial, id }
    }

    fn push(
        &self,
        state: &mut State,
        op: Op,
        operands: &[Value<'_>],
        declared: Option<&Shape>,
    ) -> Result<()> {
        let operands =
            operands.iter().map(|&value| self.id_of(state, value)).collect::<Result<Operands>>()?;
        let instructions = &state.current.instructions;
        let shapes: SmallVec<[_; 4]> =
            operands.iter().map(|id| &instructions[id.index()].shape).collect();
        let shape = infer_shape(&state.computations, &op, &shapes, declared)?;
        drop(shapes);
        state.shapes.admit(&shape)?;
        let origin = state.origin.clone().unwrap_or_else(|| Origin::named(op.opcode()));
        state.current.instructions.push(Instruction { op, operands, shape, origin });
        Ok(())
    }

    fn id_of(&self, state: &State, value: Value<'_>) -> Result<InstructionId> {
        state.error.clone().map_or(Ok(()), Err)?;
        ensure!(
            std::ptr::eq(self, value.builder) && value.scope == state.current.serial,
            "a value is used outside the function that made it; pass it as a parameter"
        );
        Ok(value.id)
    }

    /// Keeps an error, and gives a value that stands for it.
    fn fail(&self, error: Error) -> Value<'_> {
        self.state.borrow_mut().error.get_or_insert(error);
        self.add(Op::Tuple, &[], None)
    }

    pub(crate) fn callee(&self, function: Function<'_>) -> ComputationId {
        if !std::ptr::eq(self, function.builder) {
            self.fail(Error::invalid_argument("a function is used by another builder"));
        }
        function.id
    }
}

impl<'b> Value<'b> {
    /// The inferred shape, or the builder's first error.
    pub fn shape(self) -> Result<Shape> {
        self.inspect(|instructions, id| instructions[id.index()].shape.clone())
    }

    /// Looks at the value's place among the instructions of the current computation.
    pub(crate) fn inspect<T>(
        self,
        look: impl FnOnce(&[Instruction], InstructionId) -> T,
    ) -> Result<T> {
        let state = self.builder.state.borrow();
        Ok(look(&state.current.instructions, self.builder.id_of(&state, self)?))
    }

    /// `other`, if this value is `term + other` or `other + term`.
    pub(crate) fn addend_to(self, term: Self) -> Result<Option<Self>> {
        self.inspect(|instructions, id| {
            let Instruction { op: Op::Binary(super::BinaryOp::Add), operands, .. } =
                &instructions[id.index()]
            else {
                return None;
            };
            let position = operands.iter().position(|&operand| operand == term.id)?;
            Some(Self { id: operands[1 - position], ..self })
        })
    }

    /// After an error, any shape will do.
    pub(crate) fn array(self) -> ArrayShape {
        self.shape().and_then(|shape| shape.try_array().cloned()).unwrap_or_else(|error| {
            self.builder.fail(error);
            ArrayShape::scalar(ElementType::Pred)
        })
    }

    /// An operation whose first operand is this value.
    fn apply(self, op: Op, others: &[Self], declared: Option<Shape>) -> Self {
        let operands: SmallVec<[_; 4]> = [self].into_iter().chain(others.iter().copied()).collect();
        self.builder.add(op, &operands, declared.as_ref())
    }
}

impl fmt::Debug for Builder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Builder").field("name", &self.name).finish_non_exhaustive()
    }
}

impl fmt::Debug for Value<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Value").field(&self.shape()).finish()
    }
}

impl fmt::Debug for Function<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Function").field(&self.id.index()).finish()
    }
}
