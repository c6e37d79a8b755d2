//! Matrices with structure, on which factorizations go wrong as they never do on random ones.

#![cfg_attr(not(feature = "linalg"), allow(dead_code))]

use std::f64::consts::TAU;
use std::ops::{Index, Mul};

use num_complex::Complex64;

use super::choices::Random;

/// A row-major matrix. A vector is one column.
#[derive(Clone)]
pub struct Matrix {
    pub rows: usize,
    pub columns: usize,
    pub elements: Vec<Complex64>,
}

impl Matrix {
    pub fn from_fn<T: Into<Complex64>>(
        rows: usize,
        columns: usize,
        mut element: impl FnMut(usize, usize) -> T,
    ) -> Self {
        let elements = (0..rows * columns).map(|at| element(at / columns, at % columns).into());
        Self { rows, columns, elements: elements.collect() }
    }

    pub fn map<T: Into<Complex64>>(&self, change: impl Fn(usize, usize, Complex64) -> T) -> Self {
        Self::from_fn(self.rows, self.columns, |i, j| change(i, j, self[(i, j)]))
    }

    /// The first rows and columns, with zeros where `keeps` does not hold.
    pub fn part(&self, rows: usize, columns: usize, keeps: impl Fn(usize, usize) -> bool) -> Self {
        Self::from_fn(rows, columns, |i, j| if keeps(i, j) { self[(i, j)] } else { 0.0.into() })
    }

    pub fn diagonal(vector: &Self) -> Self {
        Self::from_fn(vector.rows, vector.rows, |i, j| vector[(i, 0)] * flag(i == j))
    }

    pub fn adjoint(&self) -> Self {
        Self::from_fn(self.columns, self.rows, |i, j| self[(j, i)].conj())
    }

    /// Frobenius's.
    pub fn norm(&self) -> f64 {
        self.elements.iter().fold(0.0, |norm, x| x.norm().hypot(norm))
    }
}

impl Index<(usize, usize)> for Matrix {
    type Output = Complex64;

    fn index(&self, (row, column): (usize, usize)) -> &Complex64 {
        &self.elements[row * self.columns + column]
    }
}

impl Mul for &Matrix {
    type Output = Matrix;

    fn mul(self, other: Self) -> Matrix {
        assert_eq!(self.columns, other.rows);
        Matrix::from_fn(self.rows, other.columns, |i, j| {
            (0..self.columns).map(|k| self[(i, k)] * other[(k, j)]).sum::<Complex64>()
        })
    }
}

pub fn flag(condition: bool) -> f64 {
    f64::from(u8::from(condition))
}

/// From -1 to 1.
pub fn uniform(random: &mut Random) -> f64 {
    (random.bits() >> 11) as f64 / (1u64 << 52) as f64 - 1.0
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Structure {
    /// Every row repeats with a short period.
    Periodic,
    LowRank,
    /// Half of the singular values are 1, and the others 0.
    Projector,
    /// A few singular values, each many times and a little blurred.
    Clusters,
    /// Singular values that fall geometrically, down to rounding errors.
    Decaying,
    /// Elements that fall or rise along the diagonal, by as much as the range of a float.
    Graded,
    /// A band whose elements have any magnitudes.
    Ragged,
    /// Wilkinson's tridiagonal matrix, whose eigenvalues come in very close pairs.
    Wilkinson,
    /// Small copies of that, weakly joined.
    Glued,
    Sparse,
    /// A cyclic shift, on which the plain QR iteration stands still.
    Cyclic,
    Jordan,
}

impl Structure {
    pub const ALL: [Self; 12] = [
        Self::Periodic,
        Self::LowRank,
        Self::Projector,
        Self::Clusters,
        Self::Decaying,
        Self::Graded,
        Self::Ragged,
        Self::Wilkinson,
        Self::Glued,
        Self::Sparse,
        Self::Cyclic,
        Self::Jordan,
    ];

    /// A real matrix of this kind.
    pub fn matrix(self, m: usize, n: usize, random: &mut Random) -> Matrix {
        let order = m.min(n) as f64;
        let few = 2 + random.bits() as usize % 6;
        let slight = 10f64.powi(-3 - (random.bits() % 14) as i32);
        let decades = [20.0, -20.0, 150.0, -300.0, 320.0][random.bits() as usize % 5];
        let mut noise = || uniform(random);
        let wilkinson = |i: usize, j: usize, period: usize| match i.abs_diff(j) {
            0 => ((i % period) as f64 - (period - 1) as f64 / 2.0).abs(),
            1 if i.max(j).is_multiple_of(period) => slight,
            distance => flag(distance == 1),
        };
        match self {
            Self::Periodic => Matrix::from_fn(m, n, |i, j| ((i + j) % few) as f64),
            Self::LowRank => with_spectrum(m, n, |k| flag(k < few - 1) * noise()),
            Self::Projector => with_spectrum(m, n, |_| flag(noise() < 0.0)),
            Self::Clusters => with_spectrum(m, n, |k| (k % few) as f64 - 1.0 + slight * noise()),
            Self::Decaying => with_spectrum(m, n, |k| 1e-16f64.powf(k as f64 / order)),
            Self::Graded => Matrix::from_fn(m, n, |i, j| {
                let along = (i + j) as f64 / (m + n) as f64;
                noise() * 0.1f64.powf(decades * along - f64::min(decades, 0.0))
            }),
            Self::Ragged => Matrix::from_fn(m, n, |i, j| {
                flag(j == i || j == i + 1) * 0.1f64.powf(decades.abs() * noise().abs())
                    + flag(i + j == 0)
            }),
            Self::Wilkinson => Matrix::from_fn(m, n, |i, j| wilkinson(i, j, m.max(n))),
            Self::Glued => Matrix::from_fn(m, n, |i, j| wilkinson(i, j, 4 * few + 1)),
            Self::Sparse => Matrix::from_fn(m, n, |_, _| flag(noise().abs() * order < 1.5)),
            Self::Cyclic => Matrix::from_fn(m, n, |i, j| flag(i == (j + 1) % m)),
            Self::Jordan => Matrix::from_fn(m, n, |i, j| flag(i == j + 1) + flag(i == j) * slight),
        }
    }
}

/// A full matrix whose singular values are the moduli of `value`. A square one is symmetric.
fn with_spectrum(m: usize, n: usize, value: impl FnMut(usize) -> f64) -> Matrix {
    let values = Vec::from_iter((0..m.min(n)).map(value));
    // The columns of Hartley's transform are orthonormal.
    let [left, right] = [m, n].map(|size| {
        let element = |at: usize| {
            let turns = (at / values.len() * (at % values.len()) % size) as f64 / size as f64;
            ((TAU * turns).cos() + (TAU * turns).sin()) / (size as f64).sqrt()
        };
        Vec::from_iter((0..size * values.len()).map(element))
    });
    Matrix::from_fn(m, n, |i, j| {
        let (left, right) = (&left[i * values.len()..], &right[j * values.len()..]);
        (0..values.len()).map(|k| left[k] * values[k] * right[k]).sum::<f64>()
    })
}
