//! Residuals and orthogonality in units of `n * epsilon`, as LAPACK tests them, on every path: plain,
//! blocked, a matrix to a lane, on several threads, and without AVX2.
//!
//! Products are compared on a random vector, which costs far less than forming them.

mod families;

use families::Family;
use num_complex::Complex64;

use super::Lapack::{self, *};
use crate::linalg::simd::FORCED;
use crate::linalg::testing::{Matrix, PRECISIONS, epsilon, run_batch};
use crate::linalg::{Operation, Precision, Transpose, TriangularSolve};
use crate::{Cancellation, InstructionSet, Interrupted, ThreadPool, Workers};

/// LAPACK's own tests allow 20 to 50.
const THRESHOLD: f64 = 10.0;

/// Matrices of one shape, which are factored as one batch.
struct Trial {
    precision: Precision,
    families: Vec<Family>,
    matrices: Vec<Matrix>,
    m: usize,
    n: usize,
}

type Check = fn(&Trial);
const CHECKS: [Check; 8] = [lu, cholesky, qr, pivoted_qr, svd, eigh, schur, eig];

fn largest(a: &Matrix) -> f64 {
    a.elements.iter().fold(0.0, |largest: f64, x| largest.max(x.l1_norm()))
}

/// The Frobenius norm of `a / unit`.
fn norm(a: &Matrix, unit: f64) -> f64 {
    a.elements.iter().map(|x| (x / unit).norm_sqr()).sum::<f64>().sqrt()
}

fn corner(a: &Matrix, rows: usize, columns: usize) -> Matrix {
    Matrix::from_fn(rows, columns, |i, j| a[(i, j)])
}

fn scale_columns(a: &Matrix, factors: &Matrix) -> Matrix {
    a.map(|_, j, x| x * factors.elements[j])
}

impl Trial {
    fn new(precision: Precision, families: &[Family], (m, n): (usize, usize)) -> Self {
        let matrices = families.iter().map(|family| family.matrix(m, n, precision)).collect();
        Self { precision, families: families.to_vec(), matrices, m, n }
    }

    /// The results for each matrix. `operands` has, for each operand, its value in each problem.
    fn run(&self, routine: Lapack, operands: &[&[Matrix]]) -> Vec<Vec<Matrix>> {
        let problems = Vec::from_iter(
            (0..self.matrices.len()).map(|k| Vec::from_iter(operands.iter().map(|all| &all[k]))),
        );
        let problems = Vec::from_iter(problems.iter().map(Vec::as_slice));
        run_batch(
            Operation::Lapack(routine),
            self.precision,
            &problems,
            &Workers::serial(&Cancellation::new()),
        )
        .unwrap()
    }

    /// Requires that two products agree to within the rounding errors of `size`, in problem `k`.
    #[track_caller]
    fn assert_equal(&self, k: usize, left: &[&Matrix], right: &[&Matrix], size: &Matrix) {
        let probe = Matrix::random(left[left.len() - 1].columns, 1, self.precision);
        let [left, right] =
            [left, right].map(|factors| factors.iter().rfold(probe.clone(), |x, &a| a * &x));
        let unit = largest(size).max(f64::MIN_POSITIVE);
        let error = norm(&left.map(|i, _, x| x - right[(i, 0)]), unit) / norm(size, unit).max(1.0);
        let ratio = error / (self.m.max(self.n) as f64 * epsilon(self.precision));
        assert!(
            ratio < THRESHOLD,
            "{ratio}: {:?} {:?} {}x{}",
            self.precision,
            self.families[k],
            self.m,
            self.n
        );
    }

    #[track_caller]
    fn assert_orthonormal(&self, k: usize, q: &Matrix) {
        let identity = Matrix::identity(q.columns);
        self.assert_equal(k, &[&q.adjoint(), q], &[&identity], &identity);
    }

    /// Requires that the reflectors and `R` of each problem give its matrix in `expected`.
    fn assert_qr(&self, results: &[Vec<Matrix>], expected: &[Matrix]) {
        let (m, n, k) = (self.m, self.n, self.m.min(self.n));
        let reflectors = Vec::from_iter(results.iter().map(|all| corner(&all[0], m, k)));
        let taus = Vec::from_iter(results.iter().map(|all| all[all.len() - 1].clone()));
        for (index, q) in self.run(Orgqr { m, n: k, k }, &[&reflectors, &taus]).iter().enumerate() {
            let r = corner(&results[index][0], k, n).triangle(false, 0.0);
            self.assert_orthonormal(index, &q[0]);
            self.assert_equal(index, &[&q[0], &r], &[&expected[index]], &expected[index]);
        }
    }

    /// The eigenvalues that start at result `at`, with their parts joined.
    fn eigenvalues(&self, results: &[Matrix], at: usize) -> Matrix {
        let im =
            |i: usize| if self.precision.is_complex() { 0.0 } else { results[at + 1][(i, 0)].re };
        results[at].map(|i, _, x| x + Complex64::new(0.0, im(i)))
    }
}

fn lu(trial: &Trial) {
    let (m, n, k) = (trial.m, trial.n, trial.m.min(trial.n));
    for (index, results) in trial.run(Getrf { m, n }, &[&trial.matrices]).iter().enumerate() {
        let (a, mut order) = (&trial.matrices[index], Vec::from_iter(0..m));
        results[1]
            .elements
            .iter()
            .enumerate()
            .for_each(|(i, pivot)| order.swap(i, pivot.re as usize - 1));
        let l = corner(&results[0], m, k)
            .map(|i, j, x| if i > j { x } else { f64::from(u8::from(i == j)).into() });
        let u = corner(&results[0], k, n).triangle(false, 0.0);
        trial.assert_equal(index, &[&l, &u], &[&a.map(|i, j, _| a[(order[i], j)])], a);
        let first_zero = (0..k).position(|i| u[(i, i)] == Complex64::ZERO);
        assert_eq!(results[2][(0, 0)].re, first_zero.map_or(0, |i| i + 1) as f64);
    }
}

fn self_adjoint(a: &Matrix) -> Matrix {
    a.map(|i, j, x| match i.cmp(&j) {
        std::cmp::Ordering::Less => a[(j, i)].conj(),
        std::cmp::Ordering::Equal => x.re.into(),
        std::cmp::Ordering::Greater => x,
    })
}

fn cholesky(trial: &Trial) {
    let n = trial.n;
    let dominant = |a: &Matrix| {
        let diagonal = f64::from(1u32 << (2 * n).ilog2())
            * 2.0
            * if largest(a) == 0.0 { 1.0 } else { largest(a).log2().ceil().exp2() };
        self_adjoint(a).map(|i, j, x| if i == j { diagonal.into() } else { x })
    };
    for lower in [true, false].into_iter().filter(|_| trial.m == n) {
        let matrices = Vec::from_iter(trial.matrices.iter().map(dominant));
        let stored = Vec::from_iter(matrices.iter().map(|a| a.triangle(lower, 7.0)));
        for (index, results) in trial.run(Potrf { n, lower }, &[&stored]).iter().enumerate() {
            assert_eq!(results[0].elements, results[0].triangle(lower, 7.0).elements);
            let factor = results[0].triangle(lower, 0.0);
            let l = if lower { factor } else { factor.adjoint() };
            trial.assert_equal(index, &[&l, &l.adjoint()], &[&matrices[index]], &matrices[index]);
        }
    }
}

fn qr(trial: &Trial) {
    trial.assert_qr(
        &trial.run(Geqrf { m: trial.m, n: trial.n }, &[&trial.matrices]),
        &trial.matrices,
    );
}

fn pivoted_qr(trial: &Trial) {
    let (m, n) = (trial.m, trial.n);
    let free = vec![Matrix::from_fn(n, 1, |_, _| 0.0); trial.matrices.len()];
    let results = trial.run(Geqp3 { m, n }, &[&trial.matrices, &free]);
    let permuted = trial
        .matrices
        .iter()
        .zip(&results)
        .map(|(a, all)| a.map(|i, j, _| a[(i, all[1][(j, 0)].re as usize - 1)]));
    trial.assert_qr(&results, &Vec::from_iter(permuted));
    for r in results.iter().map(|all| &all[0]) {
        let noise = largest(r) * m as f64 * epsilon(trial.precision);
        assert!((1..m.min(n)).all(|j| r[(j, j)].norm() <= r[(j - 1, j - 1)].norm() * 1.01 + noise));
    }
}

fn svd(trial: &Trial) {
    let (m, n, k) = (trial.m, trial.n, trial.m.min(trial.n));
    let alone = trial.run(Gesdd { m, n, full: false, vectors: false }, &[&trial.matrices]);
    for (index, results) in trial
        .run(Gesdd { m, n, full: m % 2 == 1, vectors: true }, &[&trial.matrices])
        .iter()
        .enumerate()
    {
        let (a, [_, values, u, vh, _]) = (&trial.matrices[index], &results[..]) else {
            unreachable!()
        };
        assert!(
            values.elements.iter().rev().map(|x| x.re).is_sorted() && values[(k - 1, 0)].re >= 0.0
        );
        trial.assert_orthonormal(index, u);
        trial.assert_orthonormal(index, &vh.adjoint());
        trial.assert_equal(
            index,
            &[&scale_columns(&corner(u, m, k), values), &corner(vh, k, n)],
            &[a],
            a,
        );
        trial.assert_equal(index, &[&alone[index][1]], &[values], a);
    }
}

fn eigh(trial: &Trial) {
    let (n, lower) = (trial.n, trial.n.is_multiple_of(2));
    if trial.m != n {
        return;
    }
    let matrices = Vec::from_iter(trial.matrices.iter().map(self_adjoint));
    let stored = Vec::from_iter(matrices.iter().map(|a| a.triangle(lower, f64::NAN)));
    let alone = trial.run(Syevd { n, lower, vectors: false }, &[&stored]);
    for (index, results) in
        trial.run(Syevd { n, lower, vectors: true }, &[&stored]).iter().enumerate()
    {
        let (a, u, values) = (&matrices[index], &results[0], &results[1]);
        assert!(values.elements.iter().map(|x| x.re).is_sorted());
        trial.assert_orthonormal(index, u);
        trial.assert_equal(index, &[a, u], &[&scale_columns(u, values)], a);
        trial.assert_equal(index, &[&alone[index][1]], &[values], a);
    }
}

fn schur(trial: &Trial) {
    let n = trial.n;
    if trial.m != n {
        return;
    }
    for (index, results) in
        trial.run(Gees { n, vectors: true }, &[&trial.matrices]).iter().enumerate()
    {
        let (a, t, z) = (&trial.matrices[index], &results[0], &results[1]);
        trial.assert_orthonormal(index, z);
        trial.assert_equal(index, &[a, z], &[z, t], a);
        for j in 0..n {
            for i in (j + 1..n).filter(|&i| t[(i, j)] != Complex64::ZERO) {
                assert!(i == j + 1 && !trial.precision.is_complex() && t[(i, i)] == t[(j, j)]);
                assert!(t[(i, j)].re.signum() != t[(j, i)].re.signum());
            }
        }
    }
}

fn eig(trial: &Trial) {
    let n = trial.n;
    if trial.m != n {
        return;
    }
    let alone = trial.run(Geev { n, left: false, right: false }, &[&trial.matrices]);
    for (index, results) in
        trial.run(Geev { n, left: true, right: true }, &[&trial.matrices]).iter().enumerate()
    {
        let (a, values, [.., left, right, _]) =
            (&trial.matrices[index], trial.eigenvalues(results, 0), &results[..])
        else {
            unreachable!()
        };
        trial.assert_equal(index, &[a, right], &[&scale_columns(right, &values)], a);
        trial.assert_equal(
            index,
            &[&a.adjoint(), left],
            &[&scale_columns(left, &values.map(|_, _, x| x.conj()))],
            a,
        );
        for vector in [left, right].into_iter().flat_map(|all| all.elements.chunks(n)) {
            let square = vector.iter().map(Complex64::norm_sqr).sum::<f64>();
            assert!((square - 1.0).abs() < THRESHOLD * n as f64 * epsilon(trial.precision));
        }
        let (ones, diagonal) =
            (Matrix::from_fn(1, n, |_, _| 1.0), Matrix::from_fn(n, 1, |i, _| a[(i, i)]));
        trial.assert_equal(
            index,
            &[&ones, &trial.eigenvalues(&alone[index], 0)],
            &[&ones, &diagonal],
            a,
        );
    }
}

fn check_all(precisions: &[Precision], families: &[Family], shapes: &[(usize, usize)]) {
    for &precision in precisions {
        for &shape in shapes {
            let trial = Trial::new(precision, families, shape);
            CHECKS.iter().for_each(|check| check(&trial));
        }
    }
}

/// Batches of this size run a matrix to a lane, and some of their lanes again alone.
#[test]
fn small_matrices_in_a_batch() {
    check_all(&PRECISIONS, &Family::ALL, &[(1, 1), (2, 2), (3, 3), (5, 2), (4, 7), (8, 8)]);
    check_all(&PRECISIONS[..3], &Family::ALL, &[(16, 16)]);
}

#[test]
fn small_matrices_alone() {
    for family in Family::ALL {
        check_all(&PRECISIONS[..2], &[family], &[(2, 2), (4, 4), (5, 5), (11, 6)]);
    }
}

/// Past the leaves of divide and conquer.
#[test]
fn every_family_at_a_middling_order() {
    check_all(&PRECISIONS, &Family::ALL, &[(27, 27)]);
}

/// Past the thresholds of blocked reflectors and reductions, and of early deflation.
#[test]
fn blocked_algorithms() {
    check_all(&PRECISIONS[1..3], &[Family::Random, Family::GradedColumns], &[(70, 70)]);
    check_all(&PRECISIONS, &[Family::Geometric], &[(130, 52), (61, 105)]);
    check_all(&PRECISIONS[..1], &[Family::Cycle, Family::Glued], &[(85, 85)]);
}

/// Unoptimized, the other types would take minutes.
#[test]
fn an_order_over_500() {
    let trial = Trial::new(Precision::F32, &[Family::Random], (513, 513));
    for check in [lu, cholesky, qr, eigh] {
        check(&trial);
    }
}

#[test]
#[ignore = "takes many minutes, unless optimized"]
fn every_family_at_large_orders() {
    check_all(
        &PRECISIONS,
        &Family::ALL,
        &[(100, 100), (257, 257), (520, 520), (700, 150), (300, 410)],
    );
}

#[test]
fn the_portable_kernels() {
    FORCED.set(Some(InstructionSet::Portable));
    check_all(&PRECISIONS, &Family::ALL[..5], &[(5, 5)]);
    check_all(&PRECISIONS, &[Family::Random], &[(35, 35)]);
}

#[test]
fn a_lane_gets_the_results_of_a_matrix_alone() {
    let n = 7;
    let mut operations = [
        Syevd { n, lower: true, vectors: true },
        Syevd { n, lower: false, vectors: true },
        Gesdd { m: n, n, full: true, vectors: true },
        Geqrf { m: n, n },
        Getrf { m: n, n },
    ]
    .map(Operation::Lapack)
    .to_vec();
    for transpose in [Transpose::No, Transpose::Plain, Transpose::Adjoint] {
        operations.extend([true, false].map(|left| {
            let (lower, unit_diagonal) = (true, false);
            Operation::TriangularSolve(TriangularSolve {
                rows: n,
                columns: n,
                left,
                lower,
                transpose,
                unit_diagonal,
            })
        }));
    }
    let never = Cancellation::new();
    for precision in [Precision::F64, Precision::C128] {
        let a = Matrix::random(n, n, precision);
        let operands = [&a, &a];
        for &operation in &operations {
            let [alone, batch] = [1, 5].map(|count| {
                let problems = vec![&operands[..]; count];
                run_batch(operation, precision, &problems, &Workers::serial(&never))
                    .unwrap()
                    .remove(0)
            });
            let skipped = usize::from(matches!(operation, Operation::Lapack(Gesdd { .. })));
            for (alone, batch) in alone.iter().zip(&batch).skip(skipped) {
                batch.assert_close(alone, precision);
            }
        }
    }
}

#[test]
fn a_lane_that_is_not_finite_leaves_its_neighbours_alone() {
    let n = 3;
    let mut trial = Trial::new(Precision::F32, &[Family::Identity; 9], (n, n));
    trial.matrices[2].elements[1] = f64::NAN.into();
    trial.matrices[8].elements[1] = f64::INFINITY.into();
    for routine in [
        Potrf { n, lower: true },
        Syevd { n, lower: true, vectors: true },
        Gesdd { m: n, n, full: true, vectors: true },
    ] {
        for (index, results) in trial.run(routine, &[&trial.matrices]).iter().enumerate() {
            let is_bad = index == 2 || index == 8;
            assert_eq!(results[results.len() - 1][(0, 0)].re != 0.0, is_bad, "{routine:?}");
            assert_eq!(results.iter().flat_map(|x| &x.elements).all(|x| x.is_finite()), !is_bad);
        }
    }
}

/// Each is large enough for its steps to be shared among threads.
fn large_problems(precision: Precision) -> Vec<(Operation, Vec<Matrix>)> {
    let random = |m, n| Matrix::random(m, n, precision);
    let dominant = |n| random(n, n).map(|i, j, x| if i == j { (2.0 * n as f64).into() } else { x });
    let (n, transpose) = (120, Transpose::Adjoint);
    let solve = TriangularSolve {
        rows: n,
        columns: 70,
        left: true,
        lower: true,
        transpose,
        unit_diagonal: false,
    };
    let lapack = [
        (Getrf { m: n, n }, vec![random(n, n)]),
        (Potrf { n, lower: false }, vec![dominant(n)]),
        (Geqrf { m: n, n: 90 }, vec![random(n, 90)]),
        (Geqp3 { m: 300, n: 24 }, vec![random(300, 24), Matrix::from_fn(24, 1, |_, _| 0.0)]),
        (Sytrd { n: 170, lower: true }, vec![random(170, 170)]),
        (Gehrd { n, low: 0, high: n }, vec![random(n, n)]),
        (Syevd { n: 80, lower: true, vectors: true }, vec![random(80, 80)]),
        (Gesdd { m: 80, n: 70, full: true, vectors: true }, vec![random(80, 70)]),
        (Geev { n: 70, left: false, right: true }, vec![random(70, 70)]),
    ];
    let mut all =
        Vec::from_iter(lapack.map(|(routine, operands)| (Operation::Lapack(routine), operands)));
    all.push((Operation::TriangularSolve(solve), vec![dominant(n), random(n, 70)]));
    all
}

#[test]
fn threads_change_no_bit() {
    let (precision, never, pool) = (Precision::C128, Cancellation::new(), ThreadPool::new(3));
    for (operation, operands) in large_problems(precision) {
        let bits = |workers: Workers| {
            let results = run_batch(operation, precision, &[&Vec::from_iter(&operands)], &workers)
                .unwrap()
                .remove(0);
            Vec::from_iter(
                results.iter().flat_map(|x| &x.elements).map(|x| [x.re.to_bits(), x.im.to_bits()]),
            )
        };
        assert!(
            bits(Workers::serial(&never)) == bits(Workers::new(&pool, &never)),
            "{operation:?}"
        );
    }
}

/// Wherever the flag is set, what is skipped must lead to neither a panic nor a hang.
#[test]
fn a_factorization_can_be_cancelled_at_any_time() {
    let (precision, pool) = (Precision::F32, ThreadPool::new(2));
    for (operation, operands) in large_problems(precision) {
        for microseconds in [0, 300, 3_000, 30_000] {
            let cancellation = Cancellation::new();
            let cancel = || {
                std::thread::sleep(std::time::Duration::from_micros(microseconds));
                cancellation.cancel();
            };
            let outcome = std::thread::scope(|scope| {
                if microseconds == 0 {
                    cancel()
                } else {
                    _ = scope.spawn(cancel)
                }
                run_batch(
                    operation,
                    precision,
                    &[&Vec::from_iter(&operands)],
                    &Workers::new(&pool, &cancellation),
                )
            });
            assert!(
                matches!(outcome, Err(Interrupted::Cancelled))
                    || outcome.is_ok() && microseconds > 0
            );
        }
    }
}
