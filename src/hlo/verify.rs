//! The verifier. Generated code does not check what it guarantees, so memory safety rests on it.
//!
//! In every computation that the entry reaches:
//! - operands come before their users, and the root and all callees exist;
//! - parameters are numbered from 0 with no gap, and `Computation::parameters` lists them;
//! - no computation calls itself, however indirectly, and calls and regions nest within `hlo::limits`;
//! - every shape is within `hlo::limits` and `ArrayShape::check_limits`, and the bound of a dynamic
//!   dimension fits an `s32`;
//! - every instruction has the shape that `infer_shape` gives, layouts and dynamic flags aside. So
//!   element types suit the operation, dimension numbers exist and are distinct, static slices are in
//!   bounds, dynamic ones fit their operand, and callees take and give the shapes that callers expect;
//! - paddings, windows and dilated extents are at most 2^48 in magnitude. A stride may exceed its
//!   dimension, and a gather's collapsed slice may have size 0, which stands for 1.
//!
//! An alias joins one array of the result to one of a parameter that has as many bytes, and no array
//! is in two aliases or donations. What depends on the number of devices is left to the executable.

use rustc_hash::FxHashSet;
use smallvec::SmallVec;

use super::infer::infer_shape;
use super::limits::{Depth, ShapeBudget, check_device_counts};
use super::{Computation, ComputationId, HloModule, Instruction, InstructionId, Op, stack};
use crate::error::{Error, Result, bail, ensure};
use crate::shape::{ArrayShape, Shape};

/// Checks the computations that the entry reaches. Passes may leave others stale.
pub(crate) fn verify(module: &HloModule) -> Result<()> {
    check(module, [module.entry], Depth::check).map_err(|fault| fault.into_error(module))
}

/// Like [`verify`], after passes, whose loops and fusions may nest a little past the limits.
pub(crate) fn verify_rewritten(module: &HloModule) -> Result<()> {
    check(module, [module.entry], |_| Ok(())).map_err(|fault| fault.into_error(module))
}

/// Checks every computation, as a reader must, and says where the fault is.
pub(crate) fn verify_whole(module: &HloModule) -> Result<(), Fault> {
    let all = (0..module.computations.len()).map(ComputationId::new);
    check(module, all.chain([module.entry]), Depth::check)
}

pub(crate) struct Fault {
    pub(crate) place: Option<(ComputationId, InstructionId)>,
    pub(crate) error: Error,
}

impl Fault {
    /// Names the instruction in the message.
    pub(crate) fn into_error(self, module: &HloModule) -> Error {
        let Some((computation, id)) = self.place else { return self.error };
        let (computation, instruction) = (&module[computation], &module[computation][id]);
        let (opcode, name) = (instruction.op.opcode(), instruction.name());
        self.error.context(format_args!("{opcode} `{name}` in `{}`", computation.name))
    }
}

impl From<Error> for Fault {
    fn from(error: Error) -> Self {
        Self { place: None, error }
    }
}

fn check(
    module: &HloModule,
    roots: impl IntoIterator<Item = ComputationId>,
    check_depth: fn(Depth) -> Result<()>,
) -> Result<(), Fault> {
    let mut verifier = Verifier {
        module,
        states: vec![State::Unseen; module.computations.len()],
        shapes: ShapeBudget::default(),
        check_depth,
    };
    for root in roots {
        verifier.height(root, Depth::default())?;
    }
    Ok(check_header(module)?)
}

#[derive(Clone, Copy)]
enum State {
    Unseen,
    Open,
    /// How deeply calls and regions nest below it.
    Verified(Depth),
}

struct Verifier<'a> {
    module: &'a HloModule,
    states: Vec<State>,
    shapes: ShapeBudget,
    check_depth: fn(Depth) -> Result<()>,
}

impl Verifier<'_> {
    /// Verifies a computation that is `depth` down, after its callees.
    fn height(&mut self, id: ComputationId, depth: Depth) -> Result<Depth, Fault> {
        let invalid = |message| Err(Error::invalid_argument(message).into());
        match self.states.get(id.index()) {
            None => return invalid(format!("computation {} does not exist", id.index())),
            Some(State::Open) => {
                return invalid(format!("`{}` is recursive", self.module[id].name));
            }
            Some(&State::Verified(height)) => {
                (self.check_depth)(depth.plus(height))?;
                return Ok(height);
            }
            Some(State::Unseen) => (self.check_depth)(depth)?,
        }
        self.states[id.index()] = State::Open;
        let computation = &self.module[id];
        let mut height = Depth::default();
        for (position, instruction) in computation.iter() {
            let place = Some((id, position));
            let is_call = matches!(instruction.op, Op::Call { .. } | Op::Fusion { .. });
            let step = if is_call { Depth::CALL } else { Depth::REGION };
            for callee in instruction.op.callees() {
                let below =
                    stack::descend(depth.levels(), || self.height(callee, depth.plus(step)));
                let below = below.map_err(|f| Fault { place: f.place.or(place), ..f })?;
                height = height.max(below.plus(step));
            }
            self.instruction(computation, position).map_err(|error| Fault { place, error })?;
        }
        let is_parameter = |instruction: &&Instruction| matches!(instruction.op, Op::Parameter(_));
        if computation.root.index() >= computation.len()
            || computation.instructions.iter().filter(is_parameter).count()
                != computation.parameters.len()
        {
            return invalid(format!("`{}` lacks its root or a parameter", computation.name));
        }
        self.states[id.index()] = State::Verified(height);
        Ok(height)
    }

    fn instruction(&mut self, computation: &Computation, id: InstructionId) -> Result<()> {
        let Instruction { op, operands, shape, .. } = &computation[id];
        self.shapes.admit(shape)?;
        if let Op::Parameter(number) = *op {
            ensure!(
                computation.parameters.get(number) == Some(&id),
                "parameters must be numbered from 0, with no gap or repeat"
            );
        }
        ensure!(operands.iter().all(|&operand| operand < id), "an operand comes after its user");
        let operands: SmallVec<[_; 8]> =
            operands.iter().map(|&id| &computation[id].shape).collect();
        // Comparing signatures takes time in proportion to the operands' shapes.
        if op.callees().next().is_some() || matches!(op, Op::CustomCall(_)) {
            operands.iter().try_for_each(|operand| self.shapes.admit(operand))?;
        }
        let inferred = infer_shape(&self.module.computations, op, &operands, Some(shape))?;
        if !inferred.is_compatible(shape) {
            self.shapes.admit(&inferred)?;
            bail!("the shape is given as {shape}, but must be {inferred}");
        }
        Ok(())
    }
}

fn check_header(module: &HloModule) -> Result<()> {
    check_device_counts(module.replica_count, module.partition_count)?;
    let entry = module.entry();
    let (mut outputs, mut inputs) = (FxHashSet::default(), FxHashSet::default());
    let mut claim = |number: usize, index| -> Result<&ArrayShape> {
        let index: &[usize] = index;
        let parameter =
            entry.parameters.get(number).and_then(|&id| entry[id].shape.subshape(index));
        let Some(Shape::Array(array)) = parameter else {
            bail!("there is no array at {index:?} of parameter {number} to alias or donate");
        };
        ensure!(inputs.insert((number, index)), "parameter {number} is aliased or donated twice");
        Ok(array)
    };
    for alias in &module.aliases {
        let (input, index) = (claim(alias.parameter, &alias.parameter_index)?, &alias.output);
        let Some(Shape::Array(output)) = entry.result_shape().subshape(index) else {
            bail!("there is no array at {index:?} of the result to alias");
        };
        ensure!(outputs.insert(index), "result {index:?} is aliased twice");
        ensure!(input.byte_size() == output.byte_size(), "{output} cannot alias {input}");
    }
    module.buffer_donors.iter().try_for_each(|(number, index)| claim(*number, index).map(drop))
}
