//! Adds an array that is mostly zeros in place, at the cost of what is not zero.
//!
//! The gradient of a lookup is an update of zeros, which is then added to a sum:
//!
//! ```text
//! sum + update(zeros, row, i)   =>   update(sum + 0, sum[i] + row, i)
//! ```
//!
//! The `+ 0` turns -0 into 0, and [`super::positive_zeros`] avoids it. A scatter's updates are added
//! to the sum one by one, which may round differently.

use super::positive_zeros::{PositiveZeros, is_zeros, uniform};
use super::rewriter::{Rewriter, rewrite_computation};
use super::{PassOptions, commutative_operation, kernel_computations};
use crate::context::Thresholds;
use crate::error::Result;
use crate::hlo::BinaryOp::{Add, Multiply, Subtract};
use crate::hlo::{BinaryOp, HloModule, Instruction, InstructionId as Id, Op, Operands};
use crate::shape::{ArrayShape, ElementType};

/// An array counts as sparse if at most one element in so many is given.
const SPARSITY: usize = 8;

/// How many instructions may stand between the addition and what is sparse.
const MAX_WRAPPERS: usize = 4;

/// Loops must be in the form that `flat_state` gives them.
pub(super) fn run(module: &mut HloModule, options: &PassOptions<'_>) -> Result<bool> {
    let thresholds = &options.machine.thresholds;
    let mut changed = false;
    // Bodies come before the loops that run them.
    for id in kernel_computations(module).into_iter().rev() {
        let instructions = &module[id].instructions;
        let is_sparse = |&term: &Id| Sparse::of(module, instructions, term).is_some();
        let is_wanted = |instruction: &Instruction| match instruction.op {
            Op::While { .. } => changed,
            _ => {
                is_large_sum(instruction, thresholds) && instruction.operands.iter().any(is_sparse)
            }
        };
        if !instructions.iter().any(is_wanted) {
            continue;
        }
        let mut zeros = PositiveZeros::default();
        changed |= rewrite_computation(module, id, |r, instruction| {
            Ok(match instruction.op {
                Op::While { .. } => {
                    zeros.spare_loop(r, instruction, |sum| is_large_sum(sum, thresholds))
                }
                Op::Binary(op) if is_large_sum(instruction, thresholds) => {
                    add_in_place(r, op, &instruction.operands, &mut zeros)
                }
                _ => None,
            })
        })?;
    }
    Ok(changed)
}

fn is_large_sum(instruction: &Instruction, thresholds: &Thresholds) -> bool {
    matches!(instruction.op, Op::Binary(Add | Subtract))
        && instruction.array().byte_size() >= thresholds.sparse_sum_bytes
        && has_plain_zeros(instruction.array().element_type())
}

/// The narrowest floats have no zero, or no negative one.
pub(super) fn has_plain_zeros(ty: ElementType) -> bool {
    ty.bits() > 8 || ty.is_integer()
}

pub(super) fn is_few(given: &ArrayShape, whole: &ArrayShape) -> bool {
    given.element_count().saturating_mul(SPARSITY) <= whole.element_count()
}

fn add_in_place(
    r: &mut Rewriter<'_>,
    op: BinaryOp,
    terms: &[Id],
    zeros: &mut PositiveZeros,
) -> Option<Id> {
    let [first, second] = [0, 1].map(|at| Sparse::of(r.module, r.instructions(), terms[at]));
    if op == Subtract {
        // To subtract 0 changes nothing.
        let second = second.filter(|second| !matches!(r[second.source].op, Op::Scatter { .. }))?;
        return Some(second.apply(r, op, terms[0], terms[0]));
    }
    let (sum, sparse) = match (first, second) {
        (_, Some(second)) => (terms[0], second),
        (Some(first), None) => (terms[1], first),
        (None, None) => return None,
    };
    let rest = zeros.plus_zero(r, sum);
    Some(sparse.apply(r, op, sum, rest))
}

/// Zeros with a few elements put in.
struct Sparse {
    /// An update or a scatter of zeros, or a padding with them.
    source: Id,
    /// Scalings, conversions and transposes, which leave the zeros zero. The last is applied first.
    wrappers: Operands,
}

impl Sparse {
    fn of(module: &HloModule, instructions: &[Instruction], mut id: Id) -> Option<Self> {
        let mut wrappers = Operands::new();
        for _ in 0..=MAX_WRAPPERS {
            let Instruction { op, operands, shape, .. } = &instructions[id.index()];
            let array = shape.as_array().filter(|array| has_plain_zeros(array.element_type()))?;
            let is_few = |given: Id| is_few(instructions[given.index()].array(), array);
            let is_source = match op {
                Op::DynamicUpdateSlice => {
                    is_zeros(instructions, operands[0]) && is_few(operands[1])
                }
                Op::Pad(padding) => {
                    is_zeros(instructions, operands[1])
                        && is_few(operands[0])
                        && padding
                            .iter()
                            .all(|pad| pad.low >= 0 && pad.high >= 0 && pad.interior == 0)
                }
                // Updates of one element are added to the sum one by one, which a narrow float cannot bear.
                Op::Scatter { combiner, .. } => {
                    wrappers.is_empty()
                        && is_zeros(instructions, operands[0])
                        && is_few(operands[2])
                        && commutative_operation(&module[*combiner]) == Some(Add)
                        && !array.element_type().is_narrow_float()
                }
                _ => {
                    let is_transpose =
                        |id: &Id| matches!(instructions[id.index()].op, Op::Transpose { .. });
                    match op {
                        Op::Reshape if !wrappers.iter().any(is_transpose) => {}
                        Op::Convert | Op::Transpose { .. } => wrappers.push(id),
                        Op::Binary(Multiply) if scale_of(instructions, id).is_some() => {
                            wrappers.push(id)
                        }
                        _ => return None,
                    }
                    id = operands[0];
                    continue;
                }
            };
            return is_source.then_some(Self { source: id, wrappers });
        }
        None
    }

    /// `op(sum, self)` where elements are given, and `rest` elsewhere. A scatter adds to `rest`.
    fn apply(&self, r: &mut Rewriter<'_>, op: BinaryOp, sum: Id, rest: Id) -> Id {
        let (source, sum_dims, mut dims) =
            (r[self.source].clone(), r.dims(sum), r.dims(self.source));
        let (mut given, mut starts) = match &source.op {
            Op::DynamicUpdateSlice => {
                (source.operands[1], Operands::from_slice(&source.operands[2..]))
            }
            Op::Pad(padding) => {
                let starts =
                    padding.iter().map(|pad| r.scalar_bits(ElementType::S64, pad.low as u64));
                (source.operands[0], starts.collect())
            }
            _ => {
                let operands = [r.reshape(rest, &dims), source.operands[1], source.operands[2]];
                let scattered = r.add_like(&source, &operands);
                return r.reshape(scattered, &sum_dims);
            }
        };
        for &wrapper in self.wrappers.iter().rev() {
            given = match (r[wrapper].op.clone(), scale_of(r.instructions(), wrapper)) {
                (Op::Transpose { permutation }, _) => {
                    (dims, starts) =
                        (r.dims(wrapper), permutation.iter().map(|&from| starts[from]).collect());
                    r.transpose(given, &permutation)
                }
                (_, Some(scale)) => r.binary_with(Multiply, given, scale),
                _ => r.convert(given, r.element_type(wrapper)),
            };
        }
        let [sum, rest] = [sum, rest].map(|array| r.reshape(array, &dims));
        let old = r.dynamic_slice(sum, &starts, &r.dims(given));
        let new = r.binary(op, old, given);
        let updated = r.dynamic_update_slice(rest, new, &starts);
        r.reshape(updated, &sum_dims)
    }
}

/// The factor of a product of floats, if it is a constant that is positive and finite.
fn scale_of(instructions: &[Instruction], product: Id) -> Option<f64> {
    let product = &instructions[product.index()];
    let factor = product.operands.get(1).filter(|_| product.array().element_type().is_float())?;
    uniform(instructions, *factor)?.real_at(0).filter(|scale| *scale > 0.0 && scale.is_finite())
}
