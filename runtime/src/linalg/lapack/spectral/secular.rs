//! The eigenvalues and eigenvectors of a diagonal matrix plus `z zᵀ`.
//!
//! With the diagonal `p`, the eigenvalues are the roots of the secular function
//!
//! ```text
//! f(x) = 1 + z[0]² / (p[0] - x) + z[1]² / (p[1] - x) + ...
//! ```
//!
//! It climbs from minus to plus infinity between two poles, so there is one root in each gap and one
//! past the last pole. The eigenvector of a root `x` has the elements `z[i] / (p[i] - x)`. A root may
//! be far closer to a pole than their last digit, so it is held as an offset from the nearer pole.

/// What the poles are.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Poles {
    /// The values, for an eigendecomposition.
    Values,
    /// Their squares, for an SVD.
    Squares,
}

impl Poles {
    /// The pole of `a` minus that of `b`, accurate however close they are.
    #[inline(always)]
    fn gap(self, a: f64, b: f64) -> f64 {
        if self == Self::Squares { (a - b) * (a + b) } else { a - b }
    }

    fn moved(self, value: f64, offset: f64) -> f64 {
        if self == Self::Squares { (value * value + offset).sqrt() } else { value + offset }
    }
}

/// Writes the new values to `roots`, and their eigenvectors, not normalized, to the columns of
/// `vectors`. `values` must strictly ascend, and `z` hold no zero. `exact` is work.
pub(super) fn solve(
    poles: Poles,
    values: &[f64],
    z: &[f64],
    roots: &mut [f64],
    vectors: &mut [f64],
    exact: &mut [f64],
) {
    let n = values.len();
    exact.fill(1.0);
    for (j, distances) in vectors.chunks_exact_mut(n).enumerate() {
        roots[j] = find_root(poles, values, z, j, distances);
        // Gu and Eisenstat: the `z` for which the rounded roots are exact gives orthogonal vectors.
        for others in [0..j, j + 1..n] {
            let inputs = distances[others.clone()].iter().zip(&values[others.clone()]);
            for (product, (distance, &value)) in exact[others].iter_mut().zip(inputs) {
                *product *= distance / poles.gap(value, values[j]);
            }
        }
        exact[j] *= -distances[j];
    }
    exact.iter_mut().zip(z).for_each(|(square, &z)| *square = square.sqrt().copysign(z));
    for column in vectors.chunks_exact_mut(n) {
        column.iter_mut().zip(&*exact).for_each(|(distance, z)| *distance = z / *distance);
    }
}

/// The sum of some terms of the secular function, and of their slopes.
fn terms(poles: &[f64], z: &[f64], x: f64) -> (f64, f64) {
    const CHAINS: usize = 4;
    let (mut sums, mut slopes) = ([0.0; CHAINS], [0.0; CHAINS]);
    let mut add = |chain: usize, pole: f64, z: f64| {
        let ratio = z / (pole - x);
        sums[chain] += z * ratio;
        slopes[chain] += ratio * ratio;
    };
    let ((poles, last_poles), (z, last_z)) = (poles.as_chunks::<CHAINS>(), z.as_chunks::<CHAINS>());
    for (poles, z) in poles.iter().zip(z) {
        for chain in 0..CHAINS {
            add(chain, poles[chain], z[chain]);
        }
    }
    last_poles.iter().zip(last_z).for_each(|(&pole, &z)| add(0, pole, z));
    (sums.iter().sum(), slopes.iter().sum())
}

/// Returns the value of root `j`, and writes each pole minus that root to `distances`.
fn find_root(poles: Poles, values: &[f64], z: &[f64], j: usize, distances: &mut [f64]) -> f64 {
    /// The interpolation nearly always ends within this many steps. After them, every other step
    /// bisects, which is sure to end.
    const PATIENCE: usize = 12;
    const MOST_STEPS: usize = 200;
    let measure_from = |origin: usize, distances: &mut [f64]| {
        for (distance, &value) in distances.iter_mut().zip(values) {
            *distance = poles.gap(value, values[origin]);
        }
    };
    let sides = |distances: &[f64], x: f64| {
        [terms(&distances[..=j], &z[..=j], x), terms(&distances[j + 1..], &z[j + 1..], x)]
    };
    measure_from(j, distances);
    let width = distances.get(j + 1).copied();
    let mut offset = width.map_or_else(|| z.iter().map(|z| z * z).sum(), |width| width / 2.0);
    let [mut below, mut above] = sides(distances, offset);

    // The root is at `direction * offset` from the origin, and `offset` is within the bracket.
    let is_nearer_above = width.is_some() && 1.0 + below.0 + above.0 < 0.0;
    let (origin, direction) = if is_nearer_above { (j + 1, -1.0) } else { (j, 1.0) };
    if is_nearer_above {
        measure_from(origin, distances);
    }
    let (mut low, mut high) = (0.0, offset);
    for step in 0..MOST_STEPS {
        let value = direction * (1.0 + below.0 + above.0);
        if value.abs() <= 2.0 * f64::EPSILON * (1.0 - below.0 + above.0) {
            break;
        }
        *(if value > 0.0 { &mut high } else { &mut low }) = offset;
        let slopes = if is_nearer_above { [above.1, below.1] } else { [below.1, above.1] };
        let mut next = interpolate(offset, value, slopes, width);
        if (next - offset).abs() <= f64::EPSILON * offset || high - low <= 2.0 * f64::EPSILON * high
        {
            break;
        }
        if !(low < next && next < high) || (step >= PATIENCE && step % 2 == 0) {
            next = if low > 0.0 { (low * high).sqrt() } else { high / 16.0 };
        }
        offset = next;
        [below, above] = sides(distances, direction * offset);
    }
    distances.iter_mut().for_each(|distance| *distance -= direction * offset);
    poles.moved(values[origin], direction * offset)
}

/// The root of `constant - near / t + far / (width - t)`, fitted to the function's `value` at `t`
/// and to the slopes of the terms on either side. This is Li's "middle way".
fn interpolate(t: f64, value: f64, [near_slope, far_slope]: [f64; 2], width: Option<f64>) -> f64 {
    let (near, constant) = (near_slope * t * t, value + near_slope * t);
    let Some(width) = width else { return near / constant };
    let rest = width - t;
    let (far, constant) = (far_slope * rest * rest, constant - far_slope * rest);
    let linear = constant * width + near + far;
    let root = ((constant * width - near + far).powi(2) + 4.0 * near * far).sqrt();
    if linear >= 0.0 {
        2.0 * near * width / (linear + root)
    } else {
        (linear - root) / (2.0 * constant)
    }
}
