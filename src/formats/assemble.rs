//! What the readers of XLA's own formats share: opcodes, asynchronous pairs and the entry's layouts.

use std::sync::Arc;

use crate::error::{Error, Result, bail, ensure};
use crate::hlo::{
    BinaryOp, Computation, CustomCall, Instruction, InstructionId, Intrinsic, Op, UnaryOp,
};
use crate::shape::Shape;

/// The operations that have no attributes.
pub(super) fn plain_op(opcode: &str) -> Option<Op> {
    Some(match opcode {
        "select" => Op::Select,
        "clamp" => Op::Clamp,
        "fma" => Op::Fma,
        "convert" => Op::Convert,
        "stochastic-convert" => Op::StochasticConvert,
        "bitcast-convert" => Op::BitcastConvert,
        // A domain only fences the propagation of shardings.
        "copy" | "domain" => Op::Copy,
        "reshape" => Op::Reshape,
        "bitcast" => Op::Bitcast,
        "dynamic-update-slice" => Op::DynamicUpdateSlice,
        "tuple" => Op::Tuple,
        "after-all" => Op::AfterAll,
        "add-dependency" => Op::AddDependency,
        "opt-barrier" => Op::OptimizationBarrier,
        "infeed" => Op::Infeed,
        "outfeed" => Op::Outfeed,
        "replica-id" => Op::ReplicaId,
        "partition-id" => Op::PartitionId,
        "dynamic-reshape" => Op::DynamicReshape,
        _ => {
            let binary = BinaryOp::from_name(opcode).map(Op::Binary);
            return binary.or_else(|| UnaryOp::from_name(opcode).map(Op::Unary));
        }
    })
}

pub(super) fn unknown_opcode(opcode: &str) -> Error {
    match opcode {
        "send" | "recv" | "ragged-all-to-all" => {
            Error::unimplemented(format!("`{opcode}` is not supported"))
        }
        _ => Error::invalid_argument(format!("unknown opcode `{opcode}`")),
    }
}

pub(super) fn custom_call_op(call: CustomCall) -> Op {
    Intrinsic::from_name(&call.target).map_or_else(|| Op::CustomCall(Box::new(call)), Op::Intrinsic)
}

/// An instruction's part in an asynchronous operation.
///
/// The start becomes the plain operation, and its updates and its end are other names for that.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Phase {
    Whole,
    Start,
    Update,
    Done,
}

impl Phase {
    /// Splits `all-gather-start` into `all-gather` and its phase.
    pub(super) fn of(opcode: &str) -> (&str, Self) {
        let (plain, phase) = match opcode.rsplit_once('-') {
            Some((plain, "start")) => (plain, Self::Start),
            Some((plain, "update")) => (plain, Self::Update),
            Some((plain, "done")) => (plain, Self::Done),
            _ => (opcode, Self::Whole),
        };
        (plain, phase)
    }

    pub(super) fn is_in_flight(self) -> bool {
        matches!(self, Self::Start | Self::Update)
    }

    /// Checks that an instruction in this phase may use an operand in the other.
    pub(super) fn check_operand(self, operand: Self) -> Result<()> {
        match (matches!(self, Self::Update | Self::Done), operand.is_in_flight()) {
            (true, false) => bail!("the operand is not an asynchronous operation in flight"),
            (false, true) => Err(Error::unimplemented(
                "an asynchronous operation in flight may only be passed to its update or its done",
            )),
            _ => Ok(()),
        }
    }
}

/// Picks the shape of the eventual result out of the shape of `{opcode}-start`.
pub(super) fn started_result_shape(opcode: &str, shape: &Shape) -> Result<Shape> {
    let index: &[usize] = match opcode {
        "all-reduce" => &[],
        "copy" => &[0],
        _ => &[1],
    };
    match shape.subshape(index) {
        Some(result) => Ok(result.clone()),
        None => bail!("{shape} is not a shape for `{opcode}-start`"),
    }
}

/// Gives the parameters and the root of a verified entry the layouts that its caller sees.
pub(crate) fn set_entry_layouts(
    entry: &mut Computation,
    parameters: &[Shape],
    result: &Shape,
) -> Result<()> {
    let (stated, actual) = (parameters.len(), entry.parameters.len());
    ensure!(
        stated == actual,
        "the entry's layout has {stated} parameters, but the entry has {actual}"
    );
    for (number, (stated, actual)) in parameters.iter().zip(entry.parameter_shapes()).enumerate() {
        ensure!(
            stated.is_compatible(actual),
            "the entry's layout has {stated} for parameter {number}, which is {actual}"
        );
    }
    let actual = entry.result_shape();
    ensure!(
        result.is_compatible(actual),
        "the entry's layout returns {result}, but its root is {actual}"
    );

    let mut is_pinned = pinned_layouts(entry);
    let mut copied = vec![None; entry.len()];
    for (id, stated) in entry.parameters.clone().into_iter().zip(parameters) {
        if let Some(shape) = with_layouts_of(&entry[id].shape, stated) {
            let own = std::mem::replace(&mut entry[id].shape, shape);
            copied[id.index()] = is_pinned[id.index()].then_some(own);
        }
    }
    if copied.iter().any(Option::is_some) {
        copy_after(entry, copied);
        is_pinned = pinned_layouts(entry);
    }
    let root = entry.root;
    if let Some(shape) = with_layouts_of(entry.result_shape(), result) {
        if is_pinned[root.index()] || matches!(entry[root].op, Op::Parameter(_)) {
            entry.root = InstructionId::new(entry.len());
            entry.instructions.push(copy_of(root, &entry[root], shape));
        } else {
            entry[root].shape = shape;
        }
    }
    Ok(())
}

/// The instructions whose own layout decides a value.
fn pinned_layouts(computation: &Computation) -> Vec<bool> {
    let mut is_pinned = vec![false; computation.len()];
    for (id, instruction) in computation.iter() {
        if matches!(instruction.op, Op::Bitcast | Op::CustomCall(_)) {
            instruction.operands.iter().chain([&id]).for_each(|id| is_pinned[id.index()] = true);
        }
    }
    is_pinned
}

/// `None` if the layouts are equal already.
fn with_layouts_of(shape: &Shape, model: &Shape) -> Option<Shape> {
    if shape == model {
        return None;
    }
    let mut models = model.leaves();
    let changed = shape.map_arrays(&mut |array| {
        let laid_out =
            models.next().map(|model| array.clone().with_layout(&model.minor_to_major()));
        laid_out.and_then(Result::ok).unwrap_or_else(|| array.clone())
    });
    (changed != *shape).then_some(changed)
}

fn copy_of(id: InstructionId, source: &Instruction, shape: Shape) -> Instruction {
    let operands = [id].into_iter().collect();
    Instruction { op: Op::Copy, operands, shape, origin: Arc::clone(&source.origin) }
}

/// Follows each instruction that has an entry in `shapes` with a copy, which takes over its uses.
fn copy_after(computation: &mut Computation, shapes: Vec<Option<Shape>>) {
    let mut instructions = Vec::new();
    let mut renamed = Vec::<InstructionId>::new();
    for (mut instruction, shape) in computation.instructions.drain(..).zip(shapes) {
        instruction.operands.iter_mut().for_each(|operand| *operand = renamed[operand.index()]);
        let id = InstructionId::new(instructions.len());
        let copy = shape.map(|shape| copy_of(id, &instruction, shape));
        instructions.extend([instruction].into_iter().chain(copy));
        renamed.push(InstructionId::new(instructions.len() - 1));
    }
    let root = renamed[computation.root.index()];
    *computation = Computation::new(Arc::clone(&computation.name), instructions, root);
}

/// XLA's tables of source positions. Ids count from 1.
#[derive(Default)]
pub(super) struct StackFrames {
    pub(super) file_names: Vec<Arc<str>>,
    /// A file name's id, and a line.
    pub(super) locations: Vec<(usize, u32)>,
    /// A location's id.
    pub(super) frames: Vec<usize>,
}

impl StackFrames {
    pub(super) fn resolve(&self, frame: usize) -> Option<(Arc<str>, u32)> {
        let location = self.frames.get(frame.checked_sub(1)?)?;
        let &(file, line) = self.locations.get(location.checked_sub(1)?)?;
        Some((Arc::clone(self.file_names.get(file.checked_sub(1)?)?), line))
    }
}
