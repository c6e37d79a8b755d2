//! Three loop programs of `jax_programs.py` in tuned Rust, as the limit for the JIT to approach.
//!
//! They use fused multiply-adds and layouts that vectorize, and are compiled for the processor.

use std::array::from_fn;
use std::f64::consts::{FRAC_1_PI, FRAC_PI_2, PI};

use crate::support::with_best_features;

/// From the elements of each argument to those of the result.
pub type Program = fn(&[&[f64]]) -> Vec<f64>;

pub fn named(name: &str) -> Option<Program> {
    macro_rules! for_this_processor {
        ($program:ident) => {
            Some(|arguments| {
                with_best_features(
                    #[inline(always)]
                    || $program(arguments),
                )
            })
        };
    }
    match name {
        "pendulum" => for_this_processor!(pendulum),
        "n_body" => for_this_processor!(n_body),
        "kalman_filter" => for_this_processor!(kalman_filter),
        _ => None,
    }
}

/// `scale * x + y`.
#[inline(always)]
fn scaled_sum<const N: usize>(scale: f64, x: [f64; N], mut y: [f64; N]) -> [f64; N] {
    for lane in 0..N {
        y[lane] = scale.mul_add(x[lane], y[lane]);
    }
    y
}

#[inline(always)]
fn pendulum(arguments: &[&[f64]]) -> Vec<f64> {
    const DT: f64 = 0.002;
    #[inline(always)]
    fn slope([angle, speed]: [f64; 2]) -> [f64; 2] {
        [speed, sine(angle).mul_add(-9.81, -0.1 * speed)]
    }
    let mut state = [arguments[0][0], arguments[0][1]];
    let mut path = vec![[0.0; 2]; 5000];
    for point in &mut path {
        let k1 = slope(state);
        let k2 = slope(scaled_sum(DT / 2.0, k1, state));
        let k3 = slope(scaled_sum(DT / 2.0, k2, state));
        let k4 = slope(scaled_sum(DT, k3, state));
        for (weight, k) in [(DT / 6.0, k1), (DT / 3.0, k2), (DT / 3.0, k3), (DT / 6.0, k4)] {
            state = scaled_sum(weight, k, state);
        }
        *point = state;
    }
    path.into_flattened()
}

/// Taylor's series by Estrin's scheme, since each step of the pendulum waits for a sine.
#[inline(always)]
fn sine(mut x: f64) -> f64 {
    const PI_REMAINDER: f64 = 1.224_646_799_147_353_2e-16;
    /// The coefficients of `x^3`, `x^5` and so on.
    const C: [f64; 10] = {
        let (mut terms, mut index) = ([-1.0 / 6.0; 10], 1);
        while index < terms.len() {
            terms[index] = -terms[index - 1] / ((2 * index + 2) * (2 * index + 3)) as f64;
            index += 1;
        }
        terms
    };
    if x.abs() > FRAC_PI_2 {
        std::hint::cold_path();
        let turns = (x * FRAC_1_PI).round();
        x = turns.mul_add(-PI_REMAINDER, turns.mul_add(-PI, x));
        x = if turns as i64 % 2 == 0 { x } else { -x };
    }
    let x2 = x * x;
    let x4 = x2 * x2;
    let x8 = x4 * x4;
    let low = C[3].mul_add(x2, C[2]).mul_add(x4, C[1].mul_add(x2, C[0]));
    let middle = C[7].mul_add(x2, C[6]).mul_add(x4, C[5].mul_add(x2, C[4]));
    let series = C[9].mul_add(x2, C[8]).mul_add(x8 * x8, middle.mul_add(x8, low));
    series.mul_add(x2 * x, x)
}

/// Each coordinate of all the bodies is one array, and the lanes are the bodies that are pulled.
#[inline(always)]
fn n_body(arguments: &[&[f64]]) -> Vec<f64> {
    const DT: f64 = 0.001;
    const BODIES: usize = 16;
    let by_axis = |rows: &[f64]| -> [[f64; BODIES]; 3] {
        from_fn(|axis| from_fn(|body| rows[3 * body + axis]))
    };
    let (mut positions, mut velocities) = (by_axis(arguments[0]), by_axis(arguments[1]));
    let masses: [f64; BODIES] = from_fn(|body| arguments[2][body].abs());
    for _ in 0..500 {
        let ([x, y, z], mut pulls) = (&positions, [[0.0; BODIES]; 3]);
        for (other, mass) in masses.into_iter().enumerate() {
            for body in 0..BODIES {
                let (dx, dy, dz) = (x[other] - x[body], y[other] - y[body], z[other] - z[body]);
                let softened = dx.mul_add(dx, dy.mul_add(dy, dz.mul_add(dz, 0.05)));
                let pull = mass / (softened * softened.sqrt());
                pulls[0][body] = pull.mul_add(dx, pulls[0][body]);
                pulls[1][body] = pull.mul_add(dy, pulls[1][body]);
                pulls[2][body] = pull.mul_add(dz, pulls[2][body]);
            }
        }
        for axis in 0..3 {
            velocities[axis] = scaled_sum(DT, pulls[axis], velocities[axis]);
            positions[axis] = scaled_sum(DT, velocities[axis], positions[axis]);
        }
    }
    (0..3 * BODIES).map(|index| positions[index % 3][index / 3]).collect()
}

/// A row of a small matrix, padded with zeros to whole vectors.
type Row = [f64; 8];

/// Vectors are rows, and the constant matrices are transposed once.
#[inline(always)]
fn kalman_filter(arguments: &[&[f64]]) -> Vec<f64> {
    let diagonal = |value: f64| move |i: usize, j: usize| if i == j { value } else { 0.0 };
    let motion = matrix::<6>(6, |i, j| diagonal(0.9)(i, j) + 0.02 * arguments[0][6 * i + j]);
    let sensor = matrix::<3>(6, |i, j| arguments[1][6 * i + j]);
    let (motion_t, sensor_t) =
        (matrix::<6>(6, |i, j| motion[j][i]), matrix::<6>(3, |i, j| sensor[j][i]));
    let (drift, noise) = (matrix::<6>(6, diagonal(0.02)), matrix::<3>(3, diagonal(0.2)));

    let (mut mean, mut covariance) = ([[0.0; 8]], matrix::<6>(6, diagonal(1.0)));
    let mut means = vec![[0.0; 6]; arguments[2].len() / 3];
    for (reading, estimate) in arguments[2].as_chunks::<3>().0.iter().zip(&mut means) {
        mean = product(&mean, &motion_t, [[0.0; 8]]);
        covariance = product(&product(&motion, &covariance, [[0.0; 8]; 6]), &motion_t, drift);
        let seen = product(&sensor, &covariance, [[0.0; 8]; 3]);
        let gain_t = solve(product(&seen, &sensor_t, noise), seen);
        let [expected] = product(&mean, &sensor_t, [[0.0; 8]]);
        for k in 0..3 {
            mean[0] = scaled_sum(reading[k] - expected[k], gain_t[k], mean[0]);
            for (row, gain) in covariance.iter_mut().zip(gain_t[k]) {
                *row = scaled_sum(-gain, seen[k], *row);
            }
        }
        estimate.copy_from_slice(&mean[0][..6]);
    }
    means.into_flattened()
}

fn matrix<const R: usize>(columns: usize, element: impl Fn(usize, usize) -> f64) -> [Row; R] {
    from_fn(|i| from_fn(|j| if j < columns { element(i, j) } else { 0.0 }))
}

/// `a b + sum`. With the lanes outermost, the compiler makes each row a vector.
#[inline(always)]
fn product<const R: usize, const K: usize>(
    a: &[Row; R],
    b: &[Row; K],
    mut sum: [Row; R],
) -> [Row; R] {
    for lane in 0..8 {
        for row in 0..R {
            for k in 0..K {
                sum[row][lane] = a[row][k].mul_add(b[k][lane], sum[row][lane]);
            }
        }
    }
    sum
}

/// The `x` of `a x = b`, by Gauss-Jordan elimination with partial pivoting.
#[inline(always)]
fn solve<const N: usize>(mut a: [Row; N], mut b: [Row; N]) -> [Row; N] {
    for step in 0..N {
        for row in step + 1..N {
            if a[row][step].abs() > a[step][step].abs() {
                a.swap(step, row);
                b.swap(step, row);
            }
        }
        let inverse = a[step][step].recip();
        a[step] = scaled_sum(inverse, a[step], [0.0; 8]);
        b[step] = scaled_sum(inverse, b[step], [0.0; 8]);
        for row in 0..N {
            if row != step {
                let factor = -a[row][step];
                a[row] = scaled_sum(factor, a[step], a[row]);
                b[row] = scaled_sum(factor, b[step], b[row]);
            }
        }
    }
    b
}
