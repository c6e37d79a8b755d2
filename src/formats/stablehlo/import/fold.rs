//! Evaluates the integer arithmetic that computes shapes.

use crate::error::Result;
use crate::hlo::{BinaryOp, Direction, Instruction, Op, UnaryOp, Value};
use crate::shape::{ElementType, MAX_RANK};

/// Enough for a padding of both ends of every dimension.
const MAX_ELEMENTS: usize = 2 * MAX_RANK;

/// The values of a computation's instructions, as far as any has been asked for.
#[derive(Default)]
pub(super) struct Folder {
    values: Vec<Option<Vec<i128>>>,
}

impl Folder {
    pub(super) fn evaluate(&mut self, value: Value) -> Result<Option<Vec<i128>>> {
        value.inspect(|instructions, id| {
            for instruction in instructions.iter().take(id.index() + 1).skip(self.values.len()) {
                self.values.push(self.fold(instructions, instruction));
            }
            self.values[id.index()].clone()
        })
    }

    fn fold(&self, instructions: &[Instruction], instruction: &Instruction) -> Option<Vec<i128>> {
        let shape = instruction.shape.as_array().filter(|shape| shape.is_static())?;
        let (ty, count) = (shape.element_type(), shape.element_count());
        if count > MAX_ELEMENTS || ty.is_float() || ty.is_complex() {
            return None;
        }
        if let Op::GetDimensionSize { dimension } = instruction.op {
            let array = instructions[instruction.operands[0].index()].array();
            return (!array.is_dynamic_dimension(dimension))
                .then(|| vec![array.dims()[dimension] as i128]);
        }
        let operands = instruction.operands.iter().map(|id| self.values[id.index()].as_deref());
        let operands = operands.collect::<Option<Vec<_>>>()?;
        // A scalar operand stands for all elements.
        let at = |operand: usize, index: usize| operands[operand][index % operands[operand].len()];
        let is_vector = shape.dims().iter().filter(|&&size| size != 1).count() <= 1;
        let element = |i: usize| {
            Some(match &instruction.op {
                Op::Constant(_) => instruction.as_constant()?.integer_at(i)?,
                Op::Iota { dimension } if shape.dims()[*dimension] == count => i as i128,
                Op::Convert | Op::Reshape | Op::Copy => at(0, i),
                Op::Broadcast { .. } if operands[0].len() == 1 || is_vector => at(0, i),
                Op::Slice(ranges) if ranges.len() == 1 => {
                    at(0, ranges[0].start + i * ranges[0].stride)
                }
                Op::Concatenate { dimension }
                    if shape.dims()[..*dimension].iter().all(|&size| size == 1) =>
                {
                    *operands.iter().copied().flatten().nth(i)?
                }
                Op::Select => at(if at(0, i) != 0 { 1 } else { 2 }, i),
                Op::Clamp => at(1, i).max(at(0, i)).min(at(2, i)),
                Op::Compare { direction, .. } => compare(*direction, at(0, i), at(1, i)).into(),
                Op::Unary(op) => unary(*op, ty, at(0, i))?,
                Op::Binary(op) => binary(*op, at(0, i), at(1, i))?,
                _ => return None,
            })
        };
        (0..count).map(|index| element(index).map(|value| wrapped(ty, value))).collect()
    }
}

fn wrapped(ty: ElementType, value: i128) -> i128 {
    let unused = 128 - ty.bits();
    match ty {
        ElementType::Pred => (value != 0).into(),
        _ if ty.is_signed_integer() => value << unused >> unused,
        _ => ((value as u128) << unused >> unused) as i128,
    }
}

fn compare(direction: Direction, a: i128, b: i128) -> bool {
    match direction {
        Direction::Eq => a == b,
        Direction::Ne => a != b,
        Direction::Lt => a < b,
        Direction::Le => a <= b,
        Direction::Gt => a > b,
        Direction::Ge => a >= b,
    }
}

fn unary(op: UnaryOp, ty: ElementType, a: i128) -> Option<i128> {
    Some(match op {
        UnaryOp::Abs => a.abs(),
        UnaryOp::Negate => -a,
        UnaryOp::Sign => a.signum(),
        UnaryOp::Not if ty == ElementType::Pred => a ^ 1,
        UnaryOp::Not => !a,
        _ => return None,
    })
}

fn binary(op: BinaryOp, a: i128, b: i128) -> Option<i128> {
    Some(match op {
        BinaryOp::Add => a + b,
        BinaryOp::Subtract => a - b,
        BinaryOp::Multiply => a.wrapping_mul(b),
        BinaryOp::Divide => a.checked_div(b)?,
        BinaryOp::Remainder => a.checked_rem(b)?,
        BinaryOp::Maximum => a.max(b),
        BinaryOp::Minimum => a.min(b),
        BinaryOp::And => a & b,
        BinaryOp::Or => a | b,
        BinaryOp::Xor => a ^ b,
        _ => return None,
    })
}
