//! Comparing a result with the one that was expected.

use super::{ArrayLiteral, NarrowFloat};
use crate::shape::ElementType;

impl ArrayLiteral {
    /// Says how this array differs from `expected`, or gives `None` if they agree.
    ///
    /// Integers must be equal, and so must NaNs and infinities. Any other float may be off by
    /// `tolerance` times the sum of its expected magnitude and the mean of those in the array. The
    /// default is 1e-9 for `f64`, 1e-4 for `f32`, and one unit in the last place for narrower types.
    pub fn difference_from(&self, expected: &Self, tolerance: Option<f64>) -> Option<String> {
        if self.shape() != expected.shape() {
            return Some(format!("the shape is {}, not {}", self.shape(), expected.shape()));
        }
        let part = self.element_type().real_type();
        let count = self.bytes().len() / part.byte_size();
        let [got, wanted] =
            [self, expected].map(|array| array.clone().reinterpreted(part, &[count]));
        let tolerance = tolerance.unwrap_or(match (part, NarrowFloat::of(part)) {
            (_, Some(format)) => 0.5f64.powi(format.mantissa_bits as i32),
            (ElementType::F32, _) => 1e-4,
            _ => 1e-9,
        });
        let magnitudes = (0..count).filter_map(|index| wanted.real_at(index)).map(f64::abs);
        let mean: f64 = magnitudes.filter(|m| m.is_finite()).map(|m| m / count as f64).sum();

        let agrees = |index| match (got.real_at(index), wanted.real_at(index)) {
            (Some(a), Some(b)) if part.is_float() => {
                let allowed = tolerance * b.abs() + tolerance * mean;
                a == b || a.is_nan() && b.is_nan() || b.is_finite() && (a - b).abs() <= allowed
            }
            _ => got.element_bytes(index) == wanted.element_bytes(index),
        };
        let parts = self.element_type().byte_size() / part.byte_size();
        let mut wrong = (0..count / parts).filter(|i| !(i * parts..(i + 1) * parts).all(agrees));
        let first = wrong.next()?;
        let [got, wanted] = [self, expected]
            .map(|array| Self::from_element(array.element_type(), array.element_bytes(first)));
        let (wrong, all) = (wrong.count() + 1, count / parts);
        Some(format!("{wrong} of {all} elements differ; element {first} is {got}, not {wanted}"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn floats_have_a_tolerance_and_integers_none() {
        let floats = |x: f32, y: f32| ArrayLiteral::from_slice(&[3], &[f32::NAN, x, y]).unwrap();
        let expected = floats(f32::INFINITY, 3.0);
        assert_eq!(floats(f32::INFINITY, 3.0001).difference_from(&expected, None), None);
        assert!(floats(f32::INFINITY, 3.0001).difference_from(&expected, Some(0.0)).is_some());
        assert_eq!(
            floats(1e38, f32::NAN).difference_from(&expected, None).unwrap(),
            "2 of 3 elements differ; element 1 is 1e38, not inf"
        );
        let [large, next] = [u64::MAX - 1, u64::MAX].map(ArrayLiteral::scalar);
        assert!(large.difference_from(&next, Some(1.0)).is_some());
        assert!(large.difference_from(&expected, None).unwrap().contains("u64[], not f32[3]"));
    }
}
