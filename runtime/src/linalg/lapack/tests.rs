//! Each routine's results must rebuild its input, on easy and on awkward matrices.

use num_complex::Complex64;

use super::Lapack::{self, *};
use crate::linalg::testing::{self, Matrix, PRECISIONS};
use crate::linalg::{Element, Operation, Precision};

/// Past the thresholds of the unrolled, the plain and the blocked code.
const SHAPES: [(usize, usize); 10] =
    [(0, 2), (2, 0), (1, 1), (3, 3), (4, 4), (9, 5), (5, 12), (14, 14), (50, 41), (20, 45)];
const ORDERS: [usize; 7] = [0, 1, 2, 3, 4, 9, 24];

fn run<const N: usize>(routine: Lapack, precision: Precision, operands: &[&Matrix]) -> [Matrix; N] {
    testing::run(Operation::Lapack(routine), precision, operands).try_into().unwrap()
}

fn by_rows<const N: usize>(rows: &[[f64; N]]) -> Matrix {
    Matrix::from_fn(rows.len(), N, |i, j| rows[i][j])
}

fn reals(matrix: &Matrix) -> Vec<f64> {
    matrix.elements.iter().map(|x| x.re).collect()
}

fn corner(matrix: &Matrix, rows: usize, columns: usize) -> Matrix {
    Matrix::from_fn(rows, columns, |i, j| matrix[(i, j)])
}

fn scale_columns(matrix: &Matrix, factors: &Matrix) -> Matrix {
    matrix.map(|_, j, x| x * factors.elements[j])
}

#[track_caller]
fn assert_orthonormal(q: &Matrix, precision: Precision) {
    (&q.adjoint() * q).assert_close(&Matrix::identity(q.columns), precision);
}

/// Calls `check` in each precision with a random matrix, and with some that are singular, defective,
/// cyclic, or near the ends of the range.
fn for_each_matrix(shapes: &[(usize, usize)], check: impl Fn(&Matrix, Precision)) {
    for precision in PRECISIONS {
        let single = precision.of(Element::Real) == Some(Precision::F32);
        let huge = 2f64.powi(if single { 90 } else { 900 });
        for &(m, n) in shapes {
            let random = Matrix::random(m, n, precision);
            check(&random, precision);
            if m * n > 600 {
                check(&random.map(|i, j, _| random[(i, j / 2)]), precision);
                continue;
            }
            let flag = |condition: bool| f64::from(u8::from(condition));
            for matrix in [
                random.map(|_, _, x| x * huge),
                random.map(|_, _, x| x / huge),
                random.map(|_, j, x| x * flag(j != 1)),
                random.triangle(true, 0.0),
                random.map(|_, _, _| 0.0),
                random.map(|_, _, _| 1.0),
                random.map(|i, j, _| flag(i == j || i == j + 1)),
                random.map(|i, j, _| flag(i == (j + 1) % m)),
            ] {
                check(&matrix, precision);
            }
        }
    }
}

fn for_each_square(check: impl Fn(&Matrix, usize, Precision)) {
    for_each_matrix(&ORDERS.map(|n| (n, n)), |a, precision| check(a, a.rows, precision));
}

#[test]
fn getrf_restores_the_permuted_matrix() {
    for_each_matrix(&SHAPES, |a, precision| {
        let (m, n, k) = (a.rows, a.columns, a.rows.min(a.columns));
        let [lu, pivots, info] = run(Getrf { m, n }, precision, &[a]);
        let mut order: Vec<_> = (0..m).collect();
        reals(&pivots).iter().enumerate().for_each(|(i, &pivot)| order.swap(i, pivot as usize - 1));
        let l = corner(&lu, m, k)
            .triangle(true, 0.0)
            .map(|i, j, x| if i == j { 1.0.into() } else { x });
        let u = corner(&lu, k, n).triangle(false, 0.0);
        (&l * &u).assert_close(&a.map(|i, j, _| a[(order[i], j)]), precision);
        let first_zero = (0..k).position(|i| u[(i, i)] == Complex64::ZERO);
        assert_eq!(reals(&info), [first_zero.map_or(0, |i| i + 1) as f64]);
    });
}

#[test]
fn pivots_and_signs_are_lapacks() {
    let a = by_rows(&[[3.0, 1.0], [-4.0, 2.0]]);
    let [lu, pivots, _] = run(Getrf { m: 2, n: 2 }, Precision::F64, &[&a]);
    assert_eq!((reals(&lu), reals(&pivots)), (vec![-4.0, -0.75, 2.0, 2.5], vec![2.0, 2.0]));
    let [qr, taus] = run(Geqrf { m: 2, n: 2 }, Precision::F64, &[&a]);
    qr.assert_close(&by_rows(&[[-5.0, 1.0], [-0.5, 2.0]]), Precision::F64);
    assert_eq!(reals(&taus), [1.6, 0.0]);
    let a = by_rows(&[[1.0, 2.0], [3.0, 4.0]]);
    let [_, _, _, vectors, _] = run(Geev { n: 2, left: false, right: true }, Precision::F64, &[&a]);
    let expected =
        [[-0.8245648401323938, -0.4159735579192843], [0.5657674649689923, -0.9093767091321241]];
    vectors.assert_close(&by_rows(&expected), Precision::F64);
}

#[test]
fn potrf_names_the_first_minor_that_is_not_positive() {
    for (n, bad) in [(3, 0), (3, 2), (9, 4), (40, 0), (40, 39), (150, 140)] {
        for (value, lower) in [(0.0, true), (-1.0, false), (f64::NAN, true)] {
            let a =
                Matrix::identity(n).map(|i, j, x| if (i, j) == (bad, bad) { value } else { x.re });
            for precision in [Precision::F64, Precision::C64] {
                let [_, info] = run(Potrf { n, lower }, precision, &[&a]);
                assert_eq!(reals(&info), [bad as f64 + 1.0]);
            }
        }
    }
}

/// The whole Q of a QR factorization.
fn form_q(reflectors: &Matrix, taus: &Matrix, precision: Precision) -> Matrix {
    let (m, k) = (reflectors.rows, taus.rows);
    let padded = Matrix::from_fn(m, m, |i, j| if j < k { reflectors[(i, j)] } else { 7.0.into() });
    let [q] = run(Orgqr { m, n: m, k }, precision, &[&padded, taus]);
    q
}

#[test]
fn qr_restores_the_matrix() {
    for_each_matrix(&SHAPES, |a, precision| {
        let [qr, taus] = run(Geqrf { m: a.rows, n: a.columns }, precision, &[a]);
        let q = form_q(&qr, &taus, precision);
        assert_orthonormal(&q, precision);
        (&q * &qr.triangle(false, 0.0)).assert_close(a, precision);
    });
}

#[test]
fn pivoted_qr_takes_fixed_columns_and_then_the_longest() {
    for_each_matrix(&SHAPES[..8], |a, precision| {
        let (m, n) = (a.rows, a.columns);
        let fixed = Matrix::from_fn(n, 1, |j, _| f64::from(u8::from(j + 1 == n)));
        let [qr, order, taus] = run(Geqp3 { m, n }, precision, &[a, &fixed]);
        let order = reals(&order);
        assert!(n == 0 || order[0] == n as f64);
        let permuted = a.map(|i, j, _| a[(i, order[j] as usize - 1)]);
        (&form_q(&qr, &taus, precision) * &qr.triangle(false, 0.0))
            .assert_close(&permuted, precision);
        assert!((2..m.min(n)).all(|j| qr[(j, j)].norm() <= qr[(j - 1, j - 1)].norm() * 1.001));
    });
}

#[test]
fn ormqr_multiplies_by_q() {
    for precision in PRECISIONS {
        for (order, k, other) in [(5, 3, 2), (45, 41, 20), (3, 0, 2), (3, 2, 0)] {
            let a = Matrix::random(order, k, precision);
            let [qr, taus] = run(Geqrf { m: order, n: k }, precision, &[&a]);
            let q = form_q(&qr, &taus, precision);
            for (left, adjoint) in [(true, true), (true, false), (false, true), (false, false)] {
                let (m, n) = if left { (order, other) } else { (other, order) };
                let c = Matrix::random(m, n, precision);
                let routine = Ormqr { m, n, stored: k, k, left, adjoint };
                let [product] = run(routine, precision, &[&qr, &taus, &c]);
                let q = if adjoint { q.adjoint() } else { q.clone() };
                product.assert_close(&if left { &q * &c } else { &c * &q }, precision);
            }
        }
    }
}

/// The Q of reflectors that are stored below the subdiagonal.
fn form_shifted_q(reflectors: &Matrix, taus: &Matrix, precision: Precision) -> Matrix {
    let k = taus.rows;
    let q = form_q(&Matrix::from_fn(k, k, |i, j| reflectors[(i + 1, j)]), taus, precision);
    Matrix::identity(reflectors.rows)
        .map(|i, j, x| if i > 0 && j > 0 { q[(i - 1, j - 1)] } else { x })
}

#[test]
fn the_hessenberg_form_is_similar() {
    for_each_square(|a, n, precision| {
        let [packed, taus, _] = run(Gehrd { n, low: 0, high: n }, precision, &[a]);
        let q = form_shifted_q(&packed, &taus, precision);
        let h = packed.map(|i, j, x| if i > j + 1 { Complex64::ZERO } else { x });
        (&(&q * &h) * &q.adjoint()).assert_close(a, precision);
    });
}

fn self_adjoint(a: &Matrix) -> Matrix {
    a.map(|i, j, x| x + a[(j, i)].conj())
}

#[test]
fn the_tridiagonal_form_is_similar() {
    for_each_square(|a, n, precision| {
        for lower in [true, false] {
            let a = self_adjoint(a);
            let [packed, d, e, taus, _] =
                run(Sytrd { n, lower }, precision, &[&a.triangle(lower, f64::NAN)]);
            let t = Matrix::from_fn(n, n, |i, j| match i.abs_diff(j) {
                0 => d[(i, 0)],
                1 => e[(i.min(j), 0)],
                _ => Complex64::ZERO,
            });
            let flip = |mut matrix: Matrix| {
                if !lower {
                    matrix.elements.reverse();
                }
                matrix
            };
            let q = flip(form_shifted_q(&flip(packed), &flip(taus), precision));
            (&(&q * &t) * &q.adjoint()).assert_close(&a, precision);
        }
    });
}

#[test]
fn syevd_gives_ascending_values_and_orthonormal_vectors() {
    for_each_square(|a, n, precision| {
        let (a, lower) = (self_adjoint(a), n % 2 == 0);
        let stored = a.triangle(lower, f64::NAN);
        let [u, values, info] = run(Syevd { n, lower, vectors: true }, precision, &[&stored]);
        assert!(reals(&values).is_sorted() && reals(&info) == [0.0]);
        assert_orthonormal(&u, precision);
        (&scale_columns(&u, &values) * &u.adjoint()).assert_close(&a, precision);
        let [_, alone, _] = run(Syevd { n, lower, vectors: false }, precision, &[&stored]);
        alone.assert_close(&values, precision);
    });
}

#[test]
fn syevd_survives_a_large_block_of_denormals() {
    let (n, precision) = (130, Precision::F64);
    let noise = self_adjoint(&Matrix::random(n, n, precision));
    let a = noise.map(|i, j, x| if i + j == 0 { 1.0 } else { x.re * 1e-310 });
    let [u, values, _] = run(Syevd { n, lower: true, vectors: true }, precision, &[&a]);
    (&scale_columns(&u, &values) * &u.adjoint()).assert_close(&a, precision);
}

#[test]
fn gesdd_gives_descending_values_and_orthonormal_vectors() {
    for_each_matrix(&SHAPES, |a, precision| {
        let (m, n, k) = (a.rows, a.columns, a.rows.min(a.columns));
        let [_, alone, ..] = run::<5>(Gesdd { m, n, full: true, vectors: false }, precision, &[a]);
        for full in [false, true] {
            let [_, values, u, vt, info] =
                run(Gesdd { m, n, full, vectors: true }, precision, &[a]);
            assert!(reals(&values).iter().rev().is_sorted() && reals(&info) == [0.0]);
            assert_orthonormal(&u, precision);
            assert_orthonormal(&vt.adjoint(), precision);
            let product = &scale_columns(&corner(&u, m, k), &values) * &corner(&vt, k, n);
            product.assert_close(a, precision);
            alone.assert_close(&values, precision);
        }
    });
}

/// Runs a routine whose eigenvalues start at result `at`, and joins their parts.
fn run_eigen(routine: Lapack, precision: Precision, a: &Matrix, at: usize) -> Vec<Matrix> {
    let mut results = testing::run(Operation::Lapack(routine), precision, &[a]);
    if !precision.is_complex() {
        let im = results.remove(at + 1);
        results[at] = results[at].map(|i, _, re| re + im[(i, 0)] * Complex64::I);
    }
    assert_eq!(reals(&results[results.len() - 1]), [0.0]);
    results
}

#[test]
fn the_schur_form_is_similar_and_standard() {
    for_each_square(|a, n, precision| {
        let results = run_eigen(Gees { n, vectors: true }, precision, a, 2);
        let (t, z, values) = (&results[0], &results[1], &results[2]);
        assert_orthonormal(z, precision);
        (&(z * t) * &z.adjoint()).assert_close(a, precision);
        for j in 0..n {
            assert_eq!(values[(j, 0)].re, t[(j, j)].re);
            for i in (j + 1..n).filter(|&i| t[(i, j)] != Complex64::ZERO) {
                assert!(i == j + 1 && !precision.is_complex() && t[(i, i)] == t[(j, j)]);
                assert!(t[(i, j)].re.signum() != t[(j, i)].re.signum() && values[(j, 0)].im > 0.0);
            }
        }
    });
}

#[test]
fn geev_gives_unit_eigenvectors_on_both_sides() {
    for_each_square(|a, n, precision| {
        let results = run_eigen(Geev { n, left: true, right: true }, precision, a, 0);
        let values = &results[0];
        let conjugates = values.map(|_, _, x| x.conj());
        // A shift keeps the tolerance proportional to the matrix when all eigenvalues are small.
        let size = a.elements.iter().fold(0.0, |size: f64, x| size.max(x.norm()));
        for (a, vectors, values) in
            [(&a.adjoint(), &results[1], &conjugates), (a, &results[2], values)]
        {
            let shifted = a.map(|i, j, x| if i == j { x + size } else { x });
            let expected = scale_columns(vectors, &values.map(|_, _, x| x + size));
            (&shifted * vectors).assert_close(&expected, precision);
            let gram = &vectors.adjoint() * vectors;
            let lengths = Matrix::from_fn(n, 1, |i, _| gram[(i, i)]);
            lengths.assert_close(&lengths.map(|_, _, _| 1.0), precision);
        }
    });
}

#[test]
fn balancing_keeps_the_eigenvalues_of_a_badly_scaled_matrix() {
    let a = self_adjoint(&Matrix::random(5, 5, Precision::F64));
    let [_, expected, _] = run(Syevd { n: 5, lower: true, vectors: false }, Precision::F64, &[&a]);
    let skewed = a.map(|i, j, x| x * 2f64.powi(30 * (i as i32 - j as i32)));
    let routine = Geev { n: 5, left: false, right: false };
    let mut values = run_eigen(routine, Precision::F64, &skewed, 0).remove(0);
    values.elements.sort_by(|a, b| a.re.total_cmp(&b.re));
    values.assert_close(&expected, Precision::F64);
}

#[test]
fn a_matrix_that_is_not_finite_is_reported_or_propagates() {
    for (n, bad) in [(3, f64::NAN), (3, f64::INFINITY), (20, f64::NAN), (20, f64::INFINITY)] {
        for precision in PRECISIONS {
            let a = Matrix::random(n, n, precision)
                .map(|i, j, x| if (i, j) == (2, 1) { bad.into() } else { x });
            let results = |routine| testing::run(Operation::Lapack(routine), precision, &[&a]);
            for routine in [
                Potrf { n, lower: true },
                Syevd { n, lower: true, vectors: true },
                Gesdd { m: n, n, full: true, vectors: true },
                Geev { n, left: true, right: true },
                Gees { n, vectors: true },
            ] {
                assert_ne!(reals(&results(routine).pop().unwrap()), [0.0], "{routine:?}");
            }
            for routine in [Getrf { m: n, n }, Geqrf { m: n, n }, Sytrd { n, lower: true }] {
                assert!(results(routine)[0].elements.iter().any(|x| !x.is_finite()), "{routine:?}");
            }
        }
    }
}

#[test]
fn tridiagonal_systems_are_solved_with_pivoting() {
    for precision in PRECISIONS {
        for n in ORDERS {
            let bands = Matrix::random(n, 3, precision);
            let [below, diagonal, above] =
                [0, 1, 2].map(|k| Matrix::from_fn(n, 1, |i, _| bands[(i, k)]));
            let diagonal =
                diagonal.map(|i, _, x| if i == 0 && n > 1 { Complex64::ZERO } else { x });
            let a = Matrix::from_fn(n, n, |i, j| match (j + 1).wrapping_sub(i) {
                band @ 0..3 => [&below, &diagonal, &above][band][(i, 0)],
                _ => Complex64::ZERO,
            });
            let b = &a * &Matrix::random(n, 2, precision);
            let operands = [&below, &diagonal, &above, &b];
            let [_, _, _, x, info] = run(Gtsv { n, columns: 2 }, precision, &operands);
            assert_eq!(reals(&info), [0.0]);
            (&a * &x).assert_close(&b, precision);
            let [perturbed] = run(PerturbedGtsv { n, columns: 2 }, precision, &operands);
            assert_eq!(perturbed.elements, x.elements);
        }
    }
}

#[test]
fn a_singular_tridiagonal_system_gives_info_or_a_null_vector() {
    let (ones, b) = (by_rows(&[[1.0], [1.0]]), by_rows(&[[1.0], [0.0]]));
    let operands = [&ones, &ones, &ones, &b];
    let [.., info] = run::<5>(Gtsv { n: 2, columns: 1 }, Precision::F64, &operands);
    assert_eq!(reals(&info), [2.0]);
    let [x] = run(PerturbedGtsv { n: 2, columns: 1 }, Precision::F64, &operands);
    x.map(|_, _, value| value / x[(0, 0)]).assert_close(&by_rows(&[[1.0], [-1.0]]), Precision::F64);
}
