//! Affine expressions, which are how a kernel says where an element is.

use std::ops::{Add, Mul, Sub};

use smallvec::SmallVec;

use super::NodeId;

/// A constant plus multiples of a nest's index nodes.
///
/// There is no remainder: `x % c` is written `x - c * (x / c)`, so that taking an offset apart into
/// coordinates and putting it together again cancels by plain algebra.
///
/// Arithmetic wraps. Parts of an expression can be huge, as with a window's padding or dilation, but
/// each value that is used as a position is in range.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub(crate) struct Index {
    /// Sorted by node, and so from outer loops to inner ones. No coefficient is zero.
    pub(crate) terms: SmallVec<[(NodeId, i64); 3]>,
    pub(crate) constant: i64,
}

impl Index {
    pub(crate) fn constant(constant: i64) -> Self {
        Self { terms: SmallVec::new(), constant }
    }

    pub(crate) fn of(node: NodeId) -> Self {
        Self { terms: SmallVec::from_slice(&[(node, 1)]), constant: 0 }
    }

    pub(crate) fn coefficient(&self, node: NodeId) -> i64 {
        self.terms.iter().find(|term| term.0 == node).map_or(0, |term| term.1)
    }

    pub(crate) fn nodes(&self) -> impl Iterator<Item = NodeId> {
        self.terms.iter().map(|term| term.0)
    }

    pub(crate) fn add_multiple(&mut self, other: &Self, factor: i64) {
        self.constant = self.constant.wrapping_add(other.constant.wrapping_mul(factor));
        for &(node, coefficient) in &other.terms {
            let added = coefficient.wrapping_mul(factor);
            match self.terms.binary_search_by_key(&node, |term| term.0) {
                Ok(at) => self.terms[at].1 = self.terms[at].1.wrapping_add(added),
                Err(at) => self.terms.insert(at, (node, added)),
            }
        }
        self.terms.retain(|term| term.1 != 0);
    }

    /// The offset of `coordinates` in a row-major array.
    pub(crate) fn linearize(coordinates: &[Self], dims: &[usize]) -> Self {
        let mut offset = Self::default();
        let mut stride = 1;
        for (coordinate, &size) in coordinates.iter().zip(dims).rev() {
            offset.add_multiple(coordinate, stride);
            stride *= size as i64;
        }
        offset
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

    fn add(mut self, constant: i64) -> Self {
        self.constant = self.constant.wrapping_add(constant);
        self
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
