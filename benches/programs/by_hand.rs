//! The loop programs of `export_modules.py` in plain Rust, as the limit for the JIT to approach.

use std::array::from_fn;

/// From the elements of each argument to those of the result.
pub type Program = fn(&[&[f64]]) -> Vec<f64>;

type Matrix<const ROWS: usize, const COLUMNS: usize> = [[f64; COLUMNS]; ROWS];

pub fn pendulum(arguments: &[&[f64]]) -> Vec<f64> {
    const DT: f64 = 0.002;
    const STEPS: usize = 5000;
    let slope = |[angle, speed]: [f64; 2]| [speed, -9.81 * angle.sin() - 0.1 * speed];
    let [mut state] = matrix::<1, 2>(arguments[0]);
    let mut path = Vec::with_capacity(2 * STEPS);
    for _ in 0..STEPS {
        let ahead = |time: f64, slope: [f64; 2]| from_fn(|i| state[i] + time * slope[i]);
        let k1 = slope(state);
        let k2 = slope(ahead(DT / 2.0, k1));
        let k3 = slope(ahead(DT / 2.0, k2));
        let k4 = slope(ahead(DT, k3));
        state = ahead(DT / 6.0, from_fn(|i| k1[i] + 2.0 * k2[i] + 2.0 * k3[i] + k4[i]));
        path.extend(state);
    }
    path
}

pub fn n_body(arguments: &[&[f64]]) -> Vec<f64> {
    const DT: f64 = 0.001;
    const BODIES: usize = 16;
    let mut positions = matrix::<BODIES, 3>(arguments[0]);
    let mut velocities = matrix::<BODIES, 3>(arguments[1]);
    let masses: [f64; BODIES] = from_fn(|body| arguments[2][body].abs());
    for _ in 0..500 {
        for (position, velocity) in positions.iter().zip(&mut velocities) {
            let mut acceleration = [0.0; 3];
            for (other, mass) in positions.iter().zip(masses) {
                let offset: [f64; 3] = from_fn(|axis| other[axis] - position[axis]);
                let softened = offset.iter().map(|part| part * part).sum::<f64>() + 0.05;
                let pull = mass / (softened * softened.sqrt());
                acceleration = from_fn(|axis| acceleration[axis] + pull * offset[axis]);
            }
            *velocity = from_fn(|axis| velocity[axis] + DT * acceleration[axis]);
        }
        positions = add(&positions, DT, &velocities);
    }
    positions.as_flattened().to_vec()
}

pub fn kalman_filter(arguments: &[&[f64]]) -> Vec<f64> {
    let motion = add(&diagonal::<6>(0.9), 0.02, &matrix(arguments[0]));
    let sensor = matrix::<3, 6>(arguments[1]);
    let (mut mean, mut covariance) = ([[0.0]; 6], diagonal::<6>(1.0));
    let mut means = Vec::with_capacity(2 * arguments[2].len());
    for reading in arguments[2].chunks_exact(3) {
        mean = multiply(&motion, &mean);
        covariance = multiply(&multiply(&motion, &covariance), &transpose(&motion));
        covariance = add(&covariance, 1.0, &diagonal(0.02));
        let seen = multiply(&sensor, &covariance);
        let spread = add(&multiply(&seen, &transpose(&sensor)), 1.0, &diagonal(0.2));
        let gain = transpose(&solve(spread, seen));
        let surprise = add(&matrix(reading), -1.0, &multiply(&sensor, &mean));
        mean = add(&mean, 1.0, &multiply(&gain, &surprise));
        covariance = add(&covariance, -1.0, &multiply(&gain, &seen));
        means.extend(mean.as_flattened());
    }
    means
}

fn matrix<const R: usize, const C: usize>(elements: &[f64]) -> Matrix<R, C> {
    from_fn(|row| from_fn(|column| elements[row * C + column]))
}

fn diagonal<const N: usize>(value: f64) -> Matrix<N, N> {
    from_fn(|row| from_fn(|column| if row == column { value } else { 0.0 }))
}

fn transpose<const R: usize, const C: usize>(a: &Matrix<R, C>) -> Matrix<C, R> {
    from_fn(|row| from_fn(|column| a[column][row]))
}

/// `a + scale * b`.
fn add<const R: usize, const C: usize>(
    a: &Matrix<R, C>,
    scale: f64,
    b: &Matrix<R, C>,
) -> Matrix<R, C> {
    from_fn(|row| from_fn(|column| a[row][column] + scale * b[row][column]))
}

fn multiply<const R: usize, const K: usize, const C: usize>(
    a: &Matrix<R, K>,
    b: &Matrix<K, C>,
) -> Matrix<R, C> {
    from_fn(|row| from_fn(|column| (0..K).map(|k| a[row][k] * b[k][column]).sum()))
}

/// The `x` of `a x = b`, by elimination with partial pivoting.
fn solve<const N: usize, const C: usize>(mut a: Matrix<N, N>, mut b: Matrix<N, C>) -> Matrix<N, C> {
    for step in 0..N {
        let larger = |best: usize, row: usize| {
            if a[row][step].abs() > a[best][step].abs() { row } else { best }
        };
        let pivot = (step..N).fold(step, larger);
        a.swap(step, pivot);
        b.swap(step, pivot);
        for row in step + 1..N {
            let factor = a[row][step] / a[step][step];
            a[row] = from_fn(|column| a[row][column] - factor * a[step][column]);
            b[row] = from_fn(|column| b[row][column] - factor * b[step][column]);
        }
    }
    for row in (0..N).rev() {
        let known = |column: usize| (row + 1..N).map(|k| a[row][k] * b[k][column]).sum::<f64>();
        b[row] = from_fn(|column| (b[row][column] - known(column)) / a[row][row]);
    }
    b
}
