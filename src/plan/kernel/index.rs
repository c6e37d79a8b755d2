//! Affine expressions, which are how a kernel says where an element is.

use std::ops::{Add, Mul, Sub};

use smallvec::SmallVec;

use super::NodeId;

/// A constant plus multiples of a nest's index nodes.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub(crate) struct Index {
    /// Sorted by node, and so from outer loops to inner ones. No coefficient is zero.
    pub(crate) terms: SmallVec<[(NodeId, i64); 3]>,
    pub(crate) constant: i64,
    /// Whether any arithmetic that led to it left 64 bits. It then has no bounds, so nothing is
    /// concluded from it, and a nest that holds it fails verification.
    pub(super) has_overflowed: bool,
}

impl Index {
    pub(crate) fn constant(constant: i64) -> Self {
        Self { constant, ..Self::default() }
    }

    pub(crate) fn of(node: NodeId) -> Self {
        Self { terms: SmallVec::from_slice(&[(node, 1)]), ..Self::default() }
    }

    pub(crate) fn coefficient(&self, node: NodeId) -> i64 {
        self.terms.iter().find(|term| term.0 == node).map_or(0, |term| term.1)
    }

    pub(crate) fn nodes(&self) -> impl Iterator<Item = NodeId> {
        self.terms.iter().map(|term| term.0)
    }

    pub(crate) fn add_multiple(&mut self, other: &Self, factor: i64) {
        self.has_overflowed |= other.has_overflowed;
        let mut add = |sum: &mut i64, multiplicand: i64| match multiplicand
            .checked_mul(factor)
            .and_then(|product| sum.checked_add(product))
        {
            Some(exact) => *sum = exact,
            None => self.has_overflowed = true,
        };
        add(&mut self.constant, other.constant);
        for &(node, coefficient) in &other.terms {
            let at = self.terms.partition_point(|term| term.0 < node);
            if self.terms.get(at).is_none_or(|term| term.0 != node) {
                self.terms.insert(at, (node, 0));
            }
            add(&mut self.terms[at].1, coefficient);
        }
        self.terms.retain(|term| term.1 != 0);
    }

    /// Its range, given that of each node.
    pub(super) fn bounds(&self, bounds_of: impl Fn(NodeId) -> Bounds) -> Bounds {
        let (mut low, mut high) = (i128::from(self.constant), i128::from(self.constant));
        let is_small = |x: i128| x.unsigned_abs() < Bounds::UNKNOWN.high as u128;
        let mut is_known = !self.has_overflowed && is_small(low);
        for &(node, coefficient) in &self.terms {
            let bounds = bounds_of(node);
            let [a, b] = [bounds.low, bounds.high].map(|x| i128::from(x) * i128::from(coefficient));
            is_known &= is_small(a) && is_small(b);
            if is_known {
                low += a.min(b);
                high += a.max(b);
            }
        }
        if is_known && is_small(low) && is_small(high) {
            Bounds { low: low as i64, high: high as i64 }
        } else {
            Bounds::UNKNOWN
        }
    }

    /// The terms whose coefficients `factor` divides, divided by it, and the rest with the constant.
    pub(super) fn split_multiples(&self, factor: i64) -> (Self, Self) {
        let mut multiples = Self::default();
        let mut rest = Self { terms: SmallVec::new(), ..*self };
        for &(node, coefficient) in &self.terms {
            if coefficient % factor == 0 {
                multiples.terms.push((node, coefficient / factor));
            } else {
                rest.terms.push((node, coefficient));
            }
        }
        (multiples, rest)
    }
}

impl Add<&Index> for Index {
    type Output = Self;

    fn add(mut self, other: &Self) -> Self {
        self.add_multiple(other, 1);
        self
    }
}

impl Sub<&Index> for Index {
    type Output = Self;

    fn sub(mut self, other: &Self) -> Self {
        self.add_multiple(other, -1);
        self
    }
}

impl Add<i64> for Index {
    type Output = Self;

    fn add(self, constant: i64) -> Self {
        self + &Self::constant(constant)
    }
}

impl Mul<i64> for &Index {
    type Output = Index;

    fn mul(self, factor: i64) -> Index {
        let mut product = Index::default();
        product.add_multiple(self, factor);
        product
    }
}

/// The least and the greatest value that an index can take.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub(crate) struct Bounds {
    pub(crate) low: i64,
    pub(crate) high: i64,
}

impl Bounds {
    /// Stands for every range that is too wide to compute with. Its ends may be negated or subtracted.
    pub(crate) const UNKNOWN: Self = Self { low: -(1 << 61), high: 1 << 61 };

    /// The positions along a dimension of this size.
    pub(crate) fn below(size: usize) -> Self {
        Self { low: 0, high: size as i64 - 1 }
    }

    pub(crate) fn contains(self, other: Self) -> bool {
        self.low <= other.low && other.high <= self.high
    }
}

pub(crate) fn gcd(a: u64, b: u64) -> u64 {
    if b == 0 { a } else { gcd(b, a % b) }
}
