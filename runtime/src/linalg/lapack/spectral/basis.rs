//! Plane rotations, and the real orthogonal matrices in which they accumulate.

#[derive(Clone, Copy)]
pub(super) struct Rotation {
    pub cosine: f64,
    pub sine: f64,
}

impl Rotation {
    pub const NONE: Self = Self { cosine: 1.0, sine: 0.0 };

    /// The rotation that takes `(x, y)` to `(length, 0)`, and that length. Neither may be huge.
    #[inline]
    pub fn zeroing(x: f64, y: f64) -> (Self, f64) {
        const TINY: f64 = f64::from_bits((1023 - 600) << 52);
        let square = x * x + y * y;
        if square > f64::MIN_POSITIVE / f64::EPSILON {
            let length = square.sqrt();
            return (Self { cosine: x / length, sine: y / length }, length);
        }
        if y == 0.0 {
            return (Self::NONE, x);
        }
        // The squares have underflowed.
        let (x, y) = (x / TINY, y / TINY);
        let length = (x * x + y * y).sqrt();
        (Self { cosine: x / length, sine: y / length }, length * TINY)
    }

    #[inline(always)]
    pub fn apply(self, x: f64, y: f64) -> (f64, f64) {
        (self.cosine * x + self.sine * y, self.cosine * y - self.sine * x)
    }
}

/// A square block on the diagonal of a column-major matrix, whose columns are vectors. Where no
/// vectors are wanted it is empty, and rotating, negating and swapping do nothing.
pub(super) struct Basis<'a> {
    elements: &'a mut [f64],
    stride: usize,
    pub order: usize,
}

impl<'a> Basis<'a> {
    /// The identity, in `zeros`, which is square or empty.
    pub fn identity(zeros: &'a mut [f64]) -> Self {
        let order = zeros.len().isqrt();
        zeros.iter_mut().step_by(order + 1).for_each(|diagonal| *diagonal = 1.0);
        Self { elements: zeros, stride: order, order }
    }

    /// The rows and columns from `start` to `end`.
    pub fn block(&mut self, start: usize, end: usize) -> Basis<'_> {
        let elements = &mut self.elements[start * (self.stride + 1)..];
        Basis { elements, stride: self.stride, order: end - start }
    }

    pub fn column(&mut self, j: usize) -> &mut [f64] {
        &mut self.elements[j * self.stride..][..self.order]
    }

    fn two_columns(&mut self, i: usize, j: usize) -> [&mut [f64]; 2] {
        let rows = [i, j].map(|j| j * self.stride..j * self.stride + self.order);
        self.elements.get_disjoint_mut(rows).expect("the columns differ")
    }

    #[inline]
    pub fn rotate(&mut self, i: usize, j: usize, rotation: Rotation) {
        if self.order > 0 {
            let [first, second] = self.two_columns(i, j);
            for (x, y) in first.iter_mut().zip(second) {
                (*x, *y) = rotation.apply(*x, *y);
            }
        }
    }

    pub fn negate(&mut self, j: usize) {
        self.column(j).iter_mut().for_each(|x| *x = -*x);
    }

    fn swap(&mut self, i: usize, j: usize) {
        if self.order > 0 && i != j {
            let [first, second] = self.two_columns(i, j);
            first.swap_with_slice(second);
        }
    }
}

/// Sorts `values` and their vectors by selection, which moves each vector once.
pub(super) fn sort(
    values: &mut [f64],
    bases: &mut [Basis],
    goes_before: impl Fn(f64, f64) -> bool,
) {
    for i in 0..values.len() {
        let mut first = i;
        for j in i + 1..values.len() {
            if goes_before(values[j], values[first]) {
                first = j;
            }
        }
        values.swap(i, first);
        bases.iter_mut().for_each(|basis| basis.swap(i, first));
    }
}
