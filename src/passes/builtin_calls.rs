//! Replaces the custom calls that stand for operations of XLA itself.

use super::PassOptions;
use super::flat_state::{assemble, leaves};
use super::rewriter::{Rewriter, rewrite};
use crate::error::Result;
use crate::hlo::{Builtin, HloModule, Instruction, InstructionId as Id, Op};
use crate::shape::{ElementType, Shape};

pub(super) fn run(module: &mut HloModule, _: &PassOptions<'_>) -> Result<bool> {
    let is_builtin = |instruction: &Instruction| matches!(&instruction.op, Op::CustomCall(call) if Builtin::named(&call.target).is_some());
    rewrite(module, is_builtin, |r, instruction| {
        let Op::CustomCall(call) = &instruction.op else { return Ok(None) };
        let Some(builtin) = Builtin::named(&call.target) else { return Ok(None) };
        let Instruction { operands, shape, .. } = instruction;
        let shapes: Vec<&Shape> = operands.iter().map(|&operand| &r[operand].shape).collect();
        builtin.check(&call.target, &shapes, shape)?;
        Ok(Some(match builtin {
            Builtin::Annotation if shape.leaves().next().is_none() => nothing(r, shape),
            Builtin::Annotation => {
                let all = r.tuple(operands);
                let values = leaves(r, all);
                assemble(r, shape, &mut values.into_iter())
            }
            Builtin::Function(function) => {
                let wide = r.convert(operands[0], ElementType::F64);
                let result = r.elementwise(Op::Intrinsic(function), &[wide], ElementType::F64);
                r.convert(result, r.element_type(operands[0]))
            }
            Builtin::Allocation => {
                r.full(instruction.array().element_type(), instruction.array().dims(), 0.0)
            }
            Builtin::TopK => {
                let k = shape.leaves().find_map(|values| values.dims().last().copied());
                r.add(Op::TopK { k: k.unwrap_or(0), largest: true }, operands, shape.clone())
            }
            Builtin::PadToStatic => {
                let dims = r.dims(operands[0]);
                let bounds: Vec<Id> =
                    dims.iter().map(|&bound| r.scalar(ElementType::S32, bound as f64)).collect();
                let mut results = vec![with_sizes(r, operands[0], &bounds)];
                results
                    .extend((0..dims.len()).map(|dimension| r.live_size(operands[0], dimension)));
                r.tuple(&results)
            }
            Builtin::SliceToDynamic => with_sizes(r, operands[0], &operands[1..]),
        }))
    })
}

/// The value of a shape that holds no array.
fn nothing(r: &mut Rewriter<'_>, shape: &Shape) -> Id {
    let token = r.add(Op::AfterAll, &[], Shape::Token);
    assemble(r, shape, &mut std::iter::repeat(token))
}

fn with_sizes(r: &mut Rewriter<'_>, array: Id, sizes: &[Id]) -> Id {
    sizes.iter().enumerate().fold(array, |array, (dimension, &size)| {
        r.add_with_dims(Op::SetDimensionSize { dimension }, &[array, size], &r.dims(array))
    })
}
