//! The same element of the matrix in each lane: one vector, or two for a real and an imaginary part.

use std::ops::{Add, Mul, Sub};

use bytemuck::{Pod, Zeroable};

use crate::linalg::simd::Simd;

/// `PARTS` is 1 for real numbers, and 2 for complex ones. Only the methods that say so fuse products.
#[derive(Clone, Copy)]
#[repr(transparent)]
pub(super) struct Element<V, const PARTS: usize>([V; PARTS]);

// SAFETY: it is an array of such vectors.
unsafe impl<V: Pod, const PARTS: usize> Zeroable for Element<V, PARTS> {}
// SAFETY: as above.
unsafe impl<V: Pod, const PARTS: usize> Pod for Element<V, PARTS> {}

impl<V: Simd, const PARTS: usize> Element<V, PARTS> {
    pub const IS_COMPLEX: bool = PARTS == 2;

    /// A real number drops `im`.
    #[inline(always)]
    fn new(re: V, im: V) -> Self {
        let mut parts = [im; PARTS];
        parts[0] = re;
        Self(parts)
    }

    #[inline(always)]
    pub fn from_real(re: V) -> Self {
        Self::new(re, V::zeroed())
    }

    #[inline(always)]
    pub fn re(self) -> V {
        self.0[0]
    }

    /// Only for complex numbers.
    #[inline(always)]
    pub fn im(self) -> V {
        self.0[PARTS - 1]
    }

    #[inline(always)]
    pub fn conjugate(self) -> Self {
        Self::new(self.re(), -self.im())
    }

    #[inline(always)]
    pub fn times_real(self, factor: V) -> Self {
        Self::new(self.re() * factor, self.im() * factor)
    }

    #[inline(always)]
    pub fn over_real(self, divisor: V) -> Self {
        Self::new(self.re() / divisor, self.im() / divisor)
    }

    /// The quotient, by Smith's method, which squares nothing.
    #[inline(always)]
    pub fn over(self, divisor: Self) -> Self {
        if !Self::IS_COMPLEX {
            return self.over_real(divisor.re());
        }
        let is_steep = divisor.re().abs().less(divisor.im().abs());
        // Dividing both by i makes the real part of such a divisor the larger.
        let a = Self::select(is_steep, Self::new(self.im(), -self.re()), self);
        let b = Self::select(is_steep, Self::new(divisor.im(), -divisor.re()), divisor);
        let ratio = b.im() / b.re();
        Self::new(a.re() + a.im() * ratio, a.im() - a.re() * ratio)
            .over_real(b.re() + b.im() * ratio)
    }

    /// `|re| + |im|`, by which LAPACK compares sizes.
    #[inline(always)]
    pub fn taxicab(self) -> V {
        if Self::IS_COMPLEX { self.re().abs() + self.im().abs() } else { self.re().abs() }
    }

    /// `sum` plus the real part of `conjugate(self) * other`, fused.
    #[inline(always)]
    pub fn add_real_product(self, other: Self, sum: V) -> V {
        let sum = sum.plus_product(self.re(), other.re());
        if Self::IS_COMPLEX { sum.plus_product(self.im(), other.im()) } else { sum }
    }

    /// `sum + |self|²`, fused.
    #[inline(always)]
    pub fn add_square(self, sum: V) -> V {
        self.add_real_product(self, sum)
    }

    /// `self + a * b`, fused.
    #[inline(always)]
    pub fn plus_product(self, a: Self, b: Self) -> Self {
        let re = self.re().plus_product(a.re(), b.re());
        if !Self::IS_COMPLEX {
            return Self::from_real(re);
        }
        let im = self.im().plus_product(a.re(), b.im());
        Self::new(re.minus_product(a.im(), b.im()), im.plus_product(a.im(), b.re()))
    }

    /// `self - a * b`, fused.
    #[inline(always)]
    pub fn minus_product(self, a: Self, b: Self) -> Self {
        self.plus_product(Self::new(-a.re(), -a.im()), b)
    }

    #[inline(always)]
    pub fn select(mask: V, if_set: Self, if_clear: Self) -> Self {
        Self::new(mask.select(if_set.re(), if_clear.re()), mask.select(if_set.im(), if_clear.im()))
    }

    /// Exchanges the lanes of `mask` between two elements.
    #[inline(always)]
    pub fn exchange(a: &mut [Self], i: usize, j: usize, mask: V) {
        (a[i], a[j]) = (Self::select(mask, a[j], a[i]), Self::select(mask, a[i], a[j]));
    }
}

impl<V: Simd, const PARTS: usize> Add for Element<V, PARTS> {
    type Output = Self;

    #[inline(always)]
    fn add(self, other: Self) -> Self {
        Self::new(self.re() + other.re(), self.im() + other.im())
    }
}

impl<V: Simd, const PARTS: usize> Sub for Element<V, PARTS> {
    type Output = Self;

    #[inline(always)]
    fn sub(self, other: Self) -> Self {
        Self::new(self.re() - other.re(), self.im() - other.im())
    }
}

impl<V: Simd, const PARTS: usize> Mul for Element<V, PARTS> {
    type Output = Self;

    #[inline(always)]
    fn mul(self, other: Self) -> Self {
        if !Self::IS_COMPLEX {
            return self.times_real(other.re());
        }
        Self::new(
            self.re() * other.re() - self.im() * other.im(),
            self.re() * other.im() + self.im() * other.re(),
        )
    }
}
