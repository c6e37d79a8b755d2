//! The three batch normalizations, in `f64`.

use super::compensated::Summand;
use super::filled;
use super::number::{load_array, store_array};
use crate::error::Result;
use crate::hlo::BatchNorm;
use crate::literal::ArrayLiteral;

/// An operand, seen as elements that each belong to a feature.
struct Batch<'a> {
    operand: &'a ArrayLiteral,
    x: Vec<f64>,
    features: usize,
    /// How many elements in a row belong to one feature.
    run: usize,
    epsilon: f64,
}

impl<'a> Batch<'a> {
    fn new(operand: &'a ArrayLiteral, norm: &BatchNorm) -> Result<Self> {
        Ok(Self {
            operand,
            x: load_array(operand)?,
            features: operand.dims()[norm.feature_index],
            run: operand.dims()[norm.feature_index + 1..].iter().product(),
            epsilon: f32::from_bits(norm.epsilon_bits).into(),
        })
    }

    /// The position and the feature of each element.
    fn elements(&self) -> impl Iterator<Item = (usize, usize)> {
        (0..self.x.len()).map(|position| (position, position / self.run % self.features))
    }

    fn count_per_feature(&self) -> f64 {
        self.x.len() as f64 / self.features as f64
    }

    fn sums(&self, term: impl Fn(usize, usize) -> f64) -> Result<Vec<f64>> {
        let (mut sums, mut parts) = (filled(self.features, 0.0)?, filled(self.features, 0.0)?);
        for (position, feature) in self.elements() {
            parts[feature] += term(position, feature);
            sums[feature].absorb(&mut parts[feature]);
        }
        Ok(sums)
    }

    fn means(&self, term: impl Fn(usize, usize) -> f64) -> Result<Vec<f64>> {
        let mut sums = self.sums(term)?;
        sums.iter_mut().for_each(|sum| *sum /= self.count_per_feature());
        Ok(sums)
    }

    fn deviation(&self, variance: f64) -> f64 {
        (variance + self.epsilon).sqrt()
    }

    fn each_element(&self, value: impl Fn(usize, usize) -> f64) -> Result<ArrayLiteral> {
        let mut values = filled(self.x.len(), 0.0)?;
        self.elements().for_each(|(position, feature)| values[position] = value(position, feature));
        store_array(self.operand.element_type(), self.operand.dims(), &values)
    }

    fn each_feature(&self, values: &[f64]) -> Result<ArrayLiteral> {
        store_array(self.operand.element_type(), &[self.features], values)
    }

    fn normalized(
        &self,
        parameters: &[ArrayLiteral],
        mean: &[f64],
        variance: &[f64],
    ) -> Result<ArrayLiteral> {
        let (scale, offset) =
            (load_array::<f64>(&parameters[0])?, load_array::<f64>(&parameters[1])?);
        self.each_element(|i, f| {
            (self.x[i] - mean[f]) / self.deviation(variance[f]) * scale[f] + offset[f]
        })
    }
}

/// The operands are the array, then the scale, offset, mean and variance.
pub(super) fn inference(operands: &[ArrayLiteral], norm: &BatchNorm) -> Result<ArrayLiteral> {
    let (mean, variance) = (load_array(&operands[3])?, load_array(&operands[4])?);
    Batch::new(&operands[0], norm)?.normalized(&operands[1..], &mean, &variance)
}

/// From the array, the scale and the offset, gives the normalized array, the mean and the variance.
pub(super) fn training(operands: &[ArrayLiteral], norm: &BatchNorm) -> Result<Vec<ArrayLiteral>> {
    let batch = Batch::new(&operands[0], norm)?;
    let mean = batch.means(|i, _| batch.x[i])?;
    let variance = batch.means(|i, f| (batch.x[i] - mean[f]).powi(2))?;
    let normalized = batch.normalized(&operands[1..], &mean, &variance)?;
    Ok(vec![normalized, batch.each_feature(&mean)?, batch.each_feature(&variance)?])
}

/// From the array, the scale, mean and variance, and the result's gradient, gives the gradients of
/// the array, the scale and the offset.
pub(super) fn gradient(operands: &[ArrayLiteral], norm: &BatchNorm) -> Result<Vec<ArrayLiteral>> {
    let batch = Batch::new(&operands[0], norm)?;
    let load = |number: usize| load_array::<f64>(&operands[number]);
    let (scale, mean, variance, incoming) = (load(1)?, load(2)?, load(3)?, load(4)?);
    let standard = |i: usize, f: usize| (batch.x[i] - mean[f]) / batch.deviation(variance[f]);
    let of_scale = batch.sums(|i, f| incoming[i] * standard(i, f))?;
    let of_offset = batch.sums(|i, _| incoming[i])?;
    let of_array = batch.each_element(|i, f| {
        let shared = (of_offset[f] + standard(i, f) * of_scale[f]) / batch.count_per_feature();
        scale[f] / batch.deviation(variance[f]) * (incoming[i] - shared)
    })?;
    Ok(vec![of_array, batch.each_feature(&of_scale)?, batch.each_feature(&of_offset)?])
}
