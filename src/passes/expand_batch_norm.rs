//! Expands the three batch normalizations into sums and elementwise arithmetic.

use super::PassOptions;
use super::rewriter::{Rewriter, rewrite};
use crate::error::Result;
use crate::hlo::BinaryOp::{Add, Divide, Multiply, Subtract};
use crate::hlo::{BatchNorm, BinaryOp, HloModule, Instruction, InstructionId as Id, Op, UnaryOp};
use crate::shape::{ElementType, other_dimensions};

fn attributes(instruction: &Instruction) -> Option<BatchNorm> {
    match instruction.op {
        Op::BatchNormInference(norm) | Op::BatchNormTraining(norm) | Op::BatchNormGrad(norm) => {
            Some(norm)
        }
        _ => None,
    }
}

pub(super) fn run(module: &mut HloModule, _: &PassOptions<'_>) -> Result<bool> {
    rewrite(
        module,
        |instruction| attributes(instruction).is_some(),
        |r, instruction| Ok(attributes(instruction).map(|norm| expand(r, instruction, norm))),
    )
}

fn expand(r: &mut Rewriter<'_>, instruction: &Instruction, norm: BatchNorm) -> Id {
    let ty = r.element_type(instruction.operands[0]);
    let ty = if ty.is_narrow_float() { ElementType::F32 } else { ty };
    let operands: Vec<Id> = instruction.operands.iter().map(|&id| r.convert(id, ty)).collect();
    let (x, scale) = (operands[0], operands[1]);
    let mut batch = Batch { r, norm, x };
    let mut results = match instruction.op {
        Op::BatchNormInference(_) => {
            let centered = batch.by_feature(Subtract, x, operands[3]);
            vec![batch.normalize(centered, scale, operands[2], operands[4])]
        }
        Op::BatchNormTraining(_) => {
            let sum = batch.sum(x);
            let mean = batch.per_element(sum);
            let centered = batch.by_feature(Subtract, x, mean);
            let squares = batch.r.binary(Multiply, centered, centered);
            let sum = batch.sum(squares);
            let variance = batch.per_element(sum);
            vec![batch.normalize(centered, scale, operands[2], variance), mean, variance]
        }
        _ => batch.gradients(scale, operands[2], operands[3], operands[4]),
    };
    for (result, shape) in results.iter_mut().zip(instruction.shape.leaves()) {
        *result = r.convert(*result, shape.element_type());
    }
    r.pack(&results, &instruction.shape)
}

struct Batch<'a, 'm> {
    r: &'a mut Rewriter<'m>,
    norm: BatchNorm,
    x: Id,
}

impl Batch<'_, '_> {
    /// Combines each element of `array` with the entry of `vector` for its feature.
    fn by_feature(&mut self, op: BinaryOp, array: Id, vector: Id) -> Id {
        let spread = self.r.broadcast(vector, &self.r.dims(array), &[self.norm.feature_index]);
        self.r.binary(op, array, spread)
    }

    fn sum(&mut self, array: Id) -> Id {
        let rank = self.r[array].array().rank();
        self.r.sum(array, &other_dimensions(rank, &[self.norm.feature_index]))
    }

    /// Divides a sum by the number of its terms, which may be dynamic.
    fn per_element(&mut self, sum: Id) -> Id {
        let (r, x) = (&mut *self.r, self.x);
        let ty = r.element_type(sum);
        let mut count = r.scalar(ty, 1.0);
        for dimension in other_dimensions(r[x].array().rank(), &[self.norm.feature_index]) {
            let size = match r[x].array().is_dynamic_dimension(dimension) {
                true => r.live_size(x, dimension),
                false => r.scalar(ElementType::S64, r.dims(x)[dimension] as f64),
            };
            let size = r.convert(size, ty);
            count = r.binary(Multiply, count, size);
        }
        r.binary(Divide, sum, count)
    }

    fn inverse_deviation(&mut self, variance: Id) -> Id {
        let padded =
            self.r.binary_with(Add, variance, f32::from_bits(self.norm.epsilon_bits).into());
        self.r.unary(UnaryOp::Rsqrt, padded)
    }

    fn normalize(&mut self, centered: Id, scale: Id, offset: Id, variance: Id) -> Id {
        let inverse = self.inverse_deviation(variance);
        let factor = self.r.binary(Multiply, scale, inverse);
        let scaled = self.by_feature(Multiply, centered, factor);
        self.by_feature(Add, scaled, offset)
    }

    /// The gradients of the array, the scale and the offset.
    fn gradients(&mut self, scale: Id, mean: Id, variance: Id, incoming: Id) -> Vec<Id> {
        let inverse = self.inverse_deviation(variance);
        let centered = self.by_feature(Subtract, self.x, mean);
        let standard = self.by_feature(Multiply, centered, inverse);
        let weighted = self.r.binary(Multiply, incoming, standard);
        let (of_scale, of_offset) = (self.sum(weighted), self.sum(incoming));
        let (slope, intercept) = (self.per_element(of_scale), self.per_element(of_offset));
        let shared = self.by_feature(Multiply, standard, slope);
        let shared = self.by_feature(Add, shared, intercept);
        let residual = self.r.binary(Subtract, incoming, shared);
        let factor = self.r.binary(Multiply, scale, inverse);
        vec![self.by_feature(Multiply, residual, factor), of_scale, of_offset]
    }
}
