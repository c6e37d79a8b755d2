//! What a reducer allows a long accumulation to do.
//!
//! HLO requires a reducer to be associative, so its elements may be grouped in any way that keeps
//! their order. That matters only if it rounds.

use super::{BinaryOp, Computation, Op, UnaryOp};
use crate::shape::{ElementType, Shape};

/// The most elements of 32 bits or more that are combined one after another. That many equal terms
/// in `f32` drift by up to 4e-6 of their sum.
pub(crate) const LONGEST_FOLD: usize = 256;

/// The same for narrow floats, some of which cannot count much further.
pub(crate) const LONGEST_NARROW_FOLD: usize = 8;

impl Computation {
    /// Whether a result may have been rounded. That of a maximum or an argmax has not.
    pub(crate) fn rounds(&self) -> bool {
        let mut is_rounded: Vec<bool> = Vec::with_capacity(self.len());
        for instruction in &self.instructions {
            let is_inexact = element_types(&instruction.shape).any(|ty| ty.real_type().is_float());
            let inherits = instruction.operands.iter().any(|operand| is_rounded[operand.index()]);
            is_rounded.push(match instruction.op {
                Op::Compare { .. } => false,
                ref op => inherits || is_inexact && !is_exact(op),
            });
        }
        is_rounded[self.root.index()]
    }

    /// The most elements that this reducer may take in one after another.
    pub(crate) fn longest_fold(&self) -> usize {
        match self.rounds() {
            false => usize::MAX,
            true if self.narrow_types().is_empty() => LONGEST_FOLD,
            true => LONGEST_NARROW_FOLD,
        }
    }

    /// The narrow floats among the parameters.
    pub(crate) fn narrow_types(&self) -> Vec<ElementType> {
        self.parameter_shapes().flat_map(element_types).filter(|ty| ty.is_narrow_float()).collect()
    }

    /// Whether it rounds narrow floats, and means the same with `f32` in place of them.
    pub(crate) fn gains_from_widening(&self) -> bool {
        let suits_any_width = self.iter().all(|(id, instruction)| match &instruction.op {
            Op::Tuple => id == self.root,
            Op::BitcastConvert | Op::ReducePrecision { .. } => false,
            op => {
                (matches!(op, Op::Parameter(_) | Op::Constant(_)) || op.is_elementwise())
                    && instruction.shape.as_array().is_some_and(|array| array.rank() == 0)
            }
        });
        suits_any_width && self.longest_fold() == LONGEST_NARROW_FOLD
    }
}

fn element_types(shape: &Shape) -> impl Iterator<Item = ElementType> {
    shape.leaves().map(|array| array.element_type())
}

/// Whether the operation only chooses or moves numbers, so that no error builds up in it.
fn is_exact(op: &Op) -> bool {
    matches!(
        op,
        Op::Parameter(_)
            | Op::Constant(_)
            | Op::Tuple
            | Op::GetTupleElement(_)
            | Op::Copy
            | Op::Reshape
            | Op::Broadcast { .. }
            | Op::Convert
            | Op::Select
            | Op::Clamp
            | Op::Unary(UnaryOp::Abs | UnaryOp::Negate | UnaryOp::Real | UnaryOp::Imag)
            | Op::Binary(BinaryOp::Maximum | BinaryOp::Minimum | BinaryOp::Complex)
    )
}
