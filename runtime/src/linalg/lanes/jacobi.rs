//! The self-adjoint eigendecomposition and the SVD by Jacobi's methods, whose steps do not depend on the data.
//!
//! A sweep visits each pair of rows and columns, and rotates it so that their common element is zero.
//! For the SVD that matrix is `Aᴴ A`, which is never formed: the rotation makes two columns of `A`
//! orthogonal. A lane whose element is already negligible rotates by nothing, and a sweep in which all do
//! is the last.

use bytemuck::Zeroable;

use super::householder::{factor, form_q, set_identity};
use super::{Element, Group, MAX_SPECTRAL_ORDER, constant};
use crate::linalg::scalar::Real;
use crate::linalg::simd::Simd;

/// Convergence is quadratic, and usually takes 3 to 8 sweeps.
const MOST_SWEEPS: usize = 30;
/// The size to which the largest element is scaled: fourth powers do not overflow, and those of elements
/// that count do not underflow.
const SIZE: f64 = (1 << 20) as f64;

/// A vector's sign makes the sum of its real parts with these weights positive. They are incommensurate, so
/// that no vector of a simple matrix is near a tie.
pub fn sign_weight(row: usize) -> f64 {
    1.0 / (row as f64 + std::f64::consts::FRAC_1_PI)
}

/// Scales `a` to [`SIZE`]. Returns the power of two that was its size, and the lanes that are not finite
/// or too near the ends of the range.
#[inline(always)]
fn normalize<R: Real, V: Simd<Real = R>>(a: &mut [V]) -> (V, u32) {
    let (zero, one) = (V::zeroed(), constant::<R, V>(1.0));
    let (mut largest, mut poison) = (zero, zero);
    for &x in &*a {
        (largest, poison) = (x.abs().max(largest), poison + x * zero);
    }
    let power = largest.equal(zero).select(one, largest.power_of_two()) + poison;
    let is_usual = V::splat(R::safe_minimum())
        .less(power)
        .and(power.less(V::splat(R::safe_minimum().recip())));
    let factor = constant::<R, V>(SIZE) / power;
    for x in a {
        *x = is_usual.select(*x * factor, zero);
    }
    (power / constant(SIZE), !is_usual.bits())
}

#[derive(Clone, Copy)]
struct Rotation<V, const P: usize> {
    cosine: V,
    /// These two have the phase of the element that is rotated away.
    sine: Element<V, P>,
    tangent: Element<V, P>,
    /// The lanes that do rotate.
    mask: V,
}

impl<R: Real, V: Simd<Real = R>, const P: usize> Rotation<V, P> {
    /// The smaller rotation that diagonalizes `[first, off; conjugate(off), second]`, or `None` if in every lane
    /// `off` is within `tolerance` of the geometric mean of the diagonal, or below `floor`.
    #[inline(always)]
    fn new(first: V, off: Element<V, P>, second: V, tolerance: R, floor: R) -> Option<Self> {
        let limit = V::splat(tolerance * tolerance) * (first * second).abs();
        let mask = limit.max(V::splat(floor * floor)).less(off.add_square(V::zeroed()));
        if mask.bits() == 0 {
            return None;
        }
        let (one, gap, twice) = (constant::<R, V>(1.0), second - first, off + off);
        let root = twice.add_square(gap * gap).sqrt();
        let tangent = twice.over_real(gap + gap.less(V::zeroed()).select(-root, root));
        let tangent = Element::select(mask, tangent, Element::zeroed());
        let cosine = one / tangent.add_square(one).sqrt();
        Some(Self { cosine, sine: tangent.times_real(cosine), tangent, mask })
    }

    /// Rotates two elements of a row.
    #[inline(always)]
    fn apply(self, x: Element<V, P>, y: Element<V, P>) -> (Element<V, P>, Element<V, P>) {
        (
            x.times_real(self.cosine).minus_product(self.sine.conjugate(), y),
            y.times_real(self.cosine).plus_product(self.sine, x),
        )
    }

    /// Rotates the columns `p < q` of `a`, unless that is empty.
    #[inline(always)]
    fn apply_to_columns(self, a: &mut [Element<V, P>], rows: usize, p: usize, q: usize) {
        if let Some((before, second)) = a.split_at_mut_checked(q * rows) {
            for (x, y) in before[p * rows..][..rows].iter_mut().zip(second) {
                (*x, *y) = self.apply(*x, *y);
            }
        }
    }
}

/// Sorts `keys` in ascending order, and with them the columns of some matrices, which may be empty.
#[inline(always)]
fn sort<V: Simd, const P: usize>(keys: &mut [V], matrices: &mut [(&mut [Element<V, P>], usize)]) {
    for i in 0..keys.len() {
        for j in i + 1..keys.len() {
            let is_misplaced = keys[j].less(keys[i]);
            if is_misplaced.bits() == 0 {
                continue;
            }
            Element::<V, 1>::exchange(bytemuck::cast_slice_mut(keys), i, j, is_misplaced);
            for (a, rows) in matrices.iter_mut().filter(|(a, _)| !a.is_empty()) {
                for row in 0..*rows {
                    Element::exchange(a, i * *rows + row, j * *rows + row, is_misplaced);
                }
            }
        }
    }
}

/// Makes the first element of a vector real, as LAPACK does, and gives it its chosen sign. Returns the factor.
#[inline(always)]
fn standardize<R: Real, V: Simd<Real = R>, const P: usize>(
    vector: &mut [Element<V, P>],
) -> Element<V, P> {
    let mut phase = Element::from_real(constant(1.0));
    if Element::<V, P>::IS_COMPLEX {
        let square = vector[0].add_square(V::zeroed());
        let has_phase = V::splat(R::safe_minimum()).less(square);
        phase = Element::select(has_phase, vector[0].conjugate().over_real(square.sqrt()), phase);
        for x in vector.iter_mut() {
            *x = *x * phase;
        }
        vector[0] = Element::from_real(vector[0].re());
    }
    let mut sum = V::zeroed();
    for (row, x) in vector.iter().enumerate() {
        sum = sum.plus_product(constant(sign_weight(row)), x.re());
    }
    let sign = sum.less(V::zeroed()).select(constant(-1.0), constant(1.0));
    scale(vector, sign);
    phase.times_real(sign)
}

#[inline(always)]
fn scale<V: Simd, const P: usize>(x: &mut [Element<V, P>], factor: V) {
    for x in x {
        *x = x.times_real(factor);
    }
}

#[inline(always)]
fn length<V: Simd, const P: usize>(x: &[Element<V, P>]) -> V {
    let mut sum = V::zeroed();
    for x in x {
        sum = x.add_square(sum);
    }
    sum.sqrt()
}

/// The pairs of `0..n`. Neighbours in this order seldom share an index, so their latencies overlap.
#[inline(always)]
fn pairs(n: usize) -> impl Iterator<Item = (usize, usize)> {
    (1..2 * n - 2).flat_map(move |sum| {
        ((sum + 1).saturating_sub(n)..sum.div_ceil(2)).map(move |p| (p, sum - p))
    })
}

#[inline(always)]
pub(super) fn syevd<R: Real, V: Simd<Real = R>, const P: usize>(
    group: &mut Group,
    n: usize,
    lower: bool,
    vectors: bool,
) -> u32 {
    let (a, u) = (group.load::<R, Element<V, P>>(), group.scratch(if vectors { n * n } else { 0 }));
    for j in 0..n {
        a[j * n + j] = Element::from_real(a[j * n + j].re());
        for i in j + 1..n {
            let element = if lower { a[j * n + i] } else { a[i * n + j].conjugate() };
            (a[j * n + i], a[i * n + j]) = (element, element);
        }
    }
    let (power, unusual) = normalize::<R, V>(bytemuck::cast_slice_mut(a));
    set_identity(u, n);
    let (floor, mut unsettled) = (R::epsilon() * R::epsilon() * R::from_double(SIZE), 0);
    for _ in 0..MOST_SWEEPS {
        unsettled = 0;
        for (p, q) in pairs(n) {
            let (first, off, second) =
                (a[p * n + p].re(), a[p * n + q].conjugate(), a[q * n + q].re());
            let Some(rotation) = Rotation::new(first, off, second, R::epsilon(), floor) else {
                continue;
            };
            unsettled |= rotation.mask.bits();
            // Only the lower triangle is kept.
            for k in 0..p {
                let (x, y) = rotation.apply(a[k * n + p].conjugate(), a[k * n + q].conjugate());
                (a[k * n + p], a[k * n + q]) = (x.conjugate(), y.conjugate());
            }
            for k in p + 1..q {
                let (x, y) = rotation.apply(a[p * n + k], a[k * n + q].conjugate());
                (a[p * n + k], a[k * n + q]) = (x, y.conjugate());
            }
            for k in q + 1..n {
                (a[p * n + k], a[q * n + k]) = rotation.apply(a[p * n + k], a[q * n + k]);
            }
            a[p * n + p] = Element::from_real(
                rotation.tangent.add_real_product(Element::zeroed() - off, first),
            );
            a[q * n + q] = Element::from_real(rotation.tangent.add_real_product(off, second));
            a[p * n + q] = Element::select(rotation.mask, Element::zeroed(), a[p * n + q]);
            rotation.apply_to_columns(u, n, p, q);
        }
        if unsettled == 0 {
            break;
        }
    }
    let values = &mut [V::zeroed(); MAX_SPECTRAL_ORDER][..n];
    for (j, value) in values.iter_mut().enumerate() {
        *value = a[j * n + j].re() * power;
    }
    sort(values, &mut [(u, n)]);
    for vector in u.chunks_exact_mut(n) {
        // Rounding has changed the lengths more than the angles.
        scale(vector, constant::<R, V>(1.0) / length(vector));
        standardize(vector);
    }
    if vectors {
        group.store::<R, _>(u)
    } else {
        group.results::<R>().fill(R::zero())
    }
    group.store::<R, _>(values);
    unusual | unsettled
}

/// Writes the adjoint of `from`, which has `rows` rows.
#[inline(always)]
fn adjoint<V: Simd, const P: usize>(to: &mut [Element<V, P>], from: &[Element<V, P>], rows: usize) {
    let columns = from.len() / rows;
    for j in 0..columns {
        for i in 0..rows {
            to[i * columns + j] = from[j * rows + i].conjugate();
        }
    }
}

/// A wide matrix is decomposed as its adjoint.
#[inline(always)]
pub(super) fn gesdd<R: Real, V: Simd<Real = R>, const P: usize>(
    group: &mut Group,
    rows: usize,
    columns: usize,
    full: bool,
    vectors: bool,
) -> u32 {
    let (m, n) = (rows.max(columns), rows.min(columns));
    let (given, a) = (group.load::<R, Element<V, P>>(), group.scratch(m * m));
    if rows >= columns {
        a[..m * n].copy_from_slice(given)
    } else {
        adjoint(a, given, rows)
    }
    let (room, v) = (a, group.scratch(if vectors { n * n } else { 0 }));
    let a = &mut room[..m * n];
    let (power, unusual) = normalize::<R, V>(bytemuck::cast_slice_mut(a));
    set_identity(v, n);
    let unsettled = orthogonalize_columns(a, m, v, n);

    let values = &mut [V::zeroed(); MAX_SPECTRAL_ORDER][..n];
    for (value, column) in values.iter_mut().zip(a.chunks_exact(m)) {
        *value = -length(column);
    }
    // Rounding has changed the length of a column of `A V` as it has that of `V`.
    for (value, vector) in values.iter_mut().zip(v.chunks_exact_mut(n)) {
        let reciprocal = constant::<R, V>(1.0) / length(vector);
        scale(vector, reciprocal);
        *value = *value * reciprocal;
    }
    sort(values, &mut [(if vectors { &mut *a } else { &mut [] }, m), (v, n)]);
    scale::<V, 1>(bytemuck::cast_slice_mut(values), -power);
    group.results::<R>().fill(R::zero());
    group.store::<R, _>(values);
    if !vectors {
        group.results::<R>().fill(R::zero());
        group.results::<R>().fill(R::zero());
        return unusual | unsettled;
    }

    // The columns are those of `U` times the values. Their Q is `U` up to signs, even where some are zero.
    let (u, taus) = (
        group.scratch(m * if full { m } else { n }),
        &mut [Element::zeroed(); MAX_SPECTRAL_ORDER][..n],
    );
    factor(a, m, taus);
    form_q(a, m, taus, u);
    for (j, vector) in v.chunks_exact_mut(n).enumerate() {
        let sign = a[j * m + j].re().less(V::zeroed()).select(constant(-1.0), constant(1.0));
        let phase = standardize(vector).times_real(sign);
        for x in &mut u[j * m..][..m] {
            *x = *x * phase;
        }
    }
    let (left, right) = if rows >= columns { (u, v) } else { (v, u) };
    adjoint(room, right, columns);
    group.store::<R, _>(left);
    group.store::<R, _>(&mut room[..right.len()]);
    unusual | unsettled
}

/// Rotates the `n` columns of `a` and `v` until those of `a` are orthogonal. Returns the lanes in which
/// they are not.
#[inline(always)]
fn orthogonalize_columns<R: Real, V: Simd<Real = R>, const P: usize>(
    a: &mut [Element<V, P>],
    m: usize,
    v: &mut [Element<V, P>],
    n: usize,
) -> u32 {
    let tolerance = R::epsilon() * R::from_double((m as f64).sqrt());
    let (floor, mut unsettled) = ((R::epsilon() * R::epsilon() * R::from_double(SIZE)).square(), 0);
    for _ in 0..MOST_SWEEPS {
        unsettled = 0;
        for (p, q) in pairs(n) {
            let (mut first, mut off, mut second) = (V::zeroed(), Element::zeroed(), V::zeroed());
            for (&x, &y) in a[p * m..][..m].iter().zip(&a[q * m..]) {
                (first, off, second) =
                    (x.add_square(first), off.plus_product(x.conjugate(), y), y.add_square(second));
            }
            let Some(rotation) = Rotation::new(first, off, second, tolerance, floor) else {
                continue;
            };
            unsettled |= rotation.mask.bits();
            rotation.apply_to_columns(a, m, p, q);
            rotation.apply_to_columns(v, n, p, q);
        }
        if unsettled == 0 {
            break;
        }
    }
    unsettled
}
