//! Makes a factorization of a structured matrix from bytes, and checks it by what defines it.
//!
//! Both back ends call the same routines, so their agreement would show nothing. The factors must
//! instead restore the matrix, and be orthonormal and ordered where that is promised. Products are
//! compared on a random vector, which costs far less than forming them.

#![cfg_attr(not(feature = "linalg"), allow(dead_code))]

use hlojit::ElementType::{self, C64, C128, F32, F64};
use hlojit::{ArrayLiteral, BackendKind, CompileOptions, HloModule, HloRunner, Literal};
use num_complex::Complex64;

use super::choices::{Choices, Random};
use super::matrices::{Matrix, Structure, flag, uniform};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Factorization {
    Svd,
    FullSvd,
    Lu,
    Qr,
    PivotedQr,
    Eigh,
    Cholesky,
    Tridiagonal,
    Hessenberg,
    Schur,
    Eig,
}

use Factorization::*;

impl Factorization {
    pub const ALL: [Self; 11] =
        [Svd, FullSvd, Lu, Qr, PivotedQr, Eigh, Cholesky, Tridiagonal, Hessenberg, Schur, Eig];

    pub fn needs_square(self) -> bool {
        !matches!(self, Svd | FullSvd | Lu | Qr | PivotedQr)
    }
}

/// One factorization of one matrix.
#[derive(Clone, Copy, Debug)]
pub struct Problem {
    pub factorization: Factorization,
    pub structure: Structure,
    pub ty: ElementType,
    pub rows: usize,
    pub columns: usize,
    /// Chooses what the structure leaves open, and the back end.
    pub seed: u64,
}

type Outcome<T = ()> = Result<T, String>;

/// The element type and the dimensions of an operand or a result.
type Array<'a> = (ElementType, &'a [usize]);

const INFO: Array = (ElementType::S32, &[]);

impl Problem {
    /// A problem whose lesser dimension is at most `largest`.
    pub fn from_bytes(bytes: &[u8], largest: usize) -> Self {
        /// The last orders before a routine changes its algorithm, its blocks or its depth.
        const EDGES: [usize; 12] = [2, 4, 6, 8, 16, 24, 32, 48, 64, 96, 128, 192];
        let mut choose = Choices::new(bytes);
        let factorization = choose.pick(&Factorization::ALL);
        let edges = Vec::from_iter(EDGES.into_iter().filter(|&edge| edge < largest));
        let order = match choose.one_in(3) {
            true => choose.between(1, largest),
            false => choose.pick(&edges) + choose.below(2),
        };
        let longer =
            choose.pick(&[order, order + 1, order * 11 / 6, order * 11 / 6 + 1, 4 * order]);
        let (rows, columns) = match factorization.needs_square() {
            true => (order, order),
            false => choose.pick(&[(longer, order), (order, longer)]),
        };
        let (structure, ty) = (choose.pick(&Structure::ALL), choose.pick(&[F64, C128, F32, C64]));
        Self { factorization, structure, ty, rows, columns, seed: choose.below(1 << 16) as u64 }
    }

    /// Says what is wrong with the factors, if anything is.
    pub fn check(&self) -> Outcome {
        let a = self.matrix();
        let outcome = match self.factorization {
            Svd | FullSvd => self.check_svd(&a),
            Lu => self.check_lu(&a),
            Qr | PivotedQr => self.check_qr(&a),
            Eigh => self.check_eigh(&a),
            Cholesky => self.check_cholesky(&a),
            Tridiagonal | Hessenberg => self.check_reduction(&a),
            Schur => self.check_schur(&a),
            Eig => self.check_eig(&a),
        };
        outcome.map_err(|fault| format!("{self:?}: {fault}"))
    }

    fn matrix(&self) -> Matrix {
        let mut a = self.structure.matrix(self.rows, self.columns, &mut Random(self.seed));
        if self.is_complex() {
            a = a.map(|i, j, x| x * Complex64::cis((i * i) as f64 - (j * j) as f64));
        }
        if matches!(self.factorization, Eigh | Tridiagonal) {
            a = a.map(|i, j, x| x + a[(j, i)].conj());
        } else if self.factorization == Cholesky {
            a = &a * &a.adjoint();
            let shift = self.tolerance() * a.norm() + 1e-30;
            a = a.map(|i, j, x| x + shift * flag(i == j));
        }
        a
    }

    fn is_complex(&self) -> bool {
        matches!(self.ty, C64 | C128)
    }

    fn real_type(&self) -> ElementType {
        if matches!(self.ty, F32 | C64) { F32 } else { F64 }
    }

    /// What a stable algorithm may be off by, relative to the norm of the matrix.
    fn tolerance(&self) -> f64 {
        let epsilon = if self.real_type() == F32 { f32::EPSILON.into() } else { f64::EPSILON };
        epsilon * (30 + 2 * self.rows.max(self.columns)) as f64
    }

    /// Calls the routine with the first name, or for complex numbers the last.
    fn call(
        &self,
        names: &[&str],
        attributes: &str,
        operands: &[(Array, &Matrix)],
        results: &[Array],
    ) -> Outcome<Vec<Matrix>> {
        let shape =
            |&(ty, dims): &Array| format!("{ty}{dims:?}{}", ["", "{0}", "{0,1}"][dims.len()]);
        let list = |items: &mut dyn Iterator<Item = String>| Vec::from_iter(items).join(", ");
        let (mut text, mut arguments) = (String::new(), Vec::<Literal>::new());
        for (n, ((ty, dims), matrix)) in operands.iter().enumerate() {
            text +=
                &format!("p{n} = c128{dims:?} parameter({n})\nx{n} = {ty}{dims:?} convert(p{n})\n");
            arguments.push(ArrayLiteral::from_slice(dims, &matrix.elements).unwrap().into());
        }
        let letter = ["s", "d", "c", "z"]
            [[F32, F64, C64, C128].iter().position(|&ty| ty == self.ty).unwrap()];
        let name = names[if self.is_complex() { names.len() - 1 } else { 0 }];
        text += &format!(
            "all = ({}) custom-call({}), custom_call_target=\"lapack_{letter}{name}_ffi\", \
             operand_layout_constraints={{{}}}, backend_config={{{attributes}}}\n",
            list(&mut results.iter().map(shape)),
            list(&mut (0..operands.len()).map(|n| format!("x{n}"))),
            list(&mut operands.iter().map(|(array, _)| shape(array))),
        );
        for (n, (_, dims)) in results.iter().enumerate() {
            text += &format!(
                "y{n} = get-tuple-element(all), index={n}\nr{n} = c128{dims:?} convert(y{n})\n"
            );
        }
        let root = list(&mut (0..results.len()).map(|n| format!("r{n}")));
        let module = HloModule::parse(&format!("ENTRY main {{\n{text}ROOT r = tuple({root})\n}}"));
        let backend = [BackendKind::Jit, BackendKind::Interpreter][self.seed as usize % 2];
        let runner = HloRunner::new(CompileOptions::new().with_backend(backend).with_threads(1));
        let result = module.and_then(|module| runner.execute(module, &arguments));
        let result = result.map_err(|error| error.to_string())?;
        let matrices = result.leaves().into_iter().map(|array| {
            let [rows, columns] = [0, 1].map(|axis| array.dims().get(axis).copied().unwrap_or(1));
            Matrix { rows, columns, elements: array.as_slice().unwrap().to_vec() }
        });
        Ok(matrices.collect())
    }

    fn call_on(
        &self,
        a: &Matrix,
        names: &[&str],
        attributes: &str,
        results: &[Array],
    ) -> Outcome<Vec<Matrix>> {
        self.call(names, attributes, &[((self.ty, &[a.rows, a.columns]), a)], results)
    }

    fn require_near(&self, what: &str, actual: &Matrix, expected: &Matrix, size: f64) -> Outcome {
        let error = actual.map(|i, j, x| x - expected[(i, j)]).norm();
        // Elements this small are lost in single precision.
        let underflow = if self.real_type() == F32 { 1e-36 } else { 1e-300 };
        let is_near = error <= self.tolerance() * size + underflow;
        require(is_near, &format!("{what}, but is off by {:e}", error / size))
    }

    /// Requires that two products of matrices agree, relative to `size`.
    fn require_equal(&self, what: &str, products: [&[&Matrix]; 2], size: f64) -> Outcome {
        let mut random = Random(self.seed);
        let length = products[0].last().unwrap().columns;
        let probe = Matrix::from_fn(length, 1, |_, _| uniform(&mut random));
        let [actual, expected] = products
            .map(|factors| factors.iter().rfold(probe.clone(), |vector, &factor| factor * &vector));
        self.require_near(what, &actual, &expected, size)
    }

    fn require_restored(&self, a: &Matrix, factors: &[&Matrix]) -> Outcome {
        self.require_equal("the product should be the matrix", [factors, &[a]], a.norm())
    }

    fn require_orthonormal(&self, q: &Matrix) -> Outcome {
        self.require_equal("a basis should be orthonormal", [&[&q.adjoint(), q], &[]], q.norm())
    }

    fn require_similar(&self, a: &Matrix, q: &Matrix, form: &Matrix) -> Outcome {
        self.require_orthonormal(q)?;
        self.require_restored(a, &[q, form, &q.adjoint()])
    }

    fn check_svd(&self, a: &Matrix) -> Outcome {
        let (ty, m, n, k) = (self.ty, a.rows, a.columns, a.rows.min(a.columns));
        let (mode, p, q) = if self.factorization == FullSvd { ('A', m, n) } else { ('S', k, k) };
        let results: [Array; 5] =
            [(ty, &[m, n]), (self.real_type(), &[k]), (ty, &[m, p]), (ty, &[q, n]), INFO];
        let [all, alone] = [mode, 'N']
            .map(|mode| self.call_on(a, &["gesdd"], &letters(&[("mode", mode)]), &results));
        let [_, values, u, vt, _] = &all?[..] else { unreachable!() };
        require(
            values.elements.is_sorted_by(|a, b| a.re >= b.re && b.re >= 0.0),
            "values should fall",
        )?;
        self.require_orthonormal(u)?;
        self.require_orthonormal(&vt.adjoint())?;
        let (u, vt) = (u.part(m, k, |_, _| true), vt.part(k, n, |_, _| true));
        self.require_restored(a, &[&u, &Matrix::diagonal(values), &vt])?;
        self.require_near("values should not depend on vectors", &alone?[1], values, a.norm())
    }

    fn check_eigh(&self, a: &Matrix) -> Outcome {
        let results: [Array; 3] = [(self.ty, &[a.rows; 2]), (self.real_type(), &[a.rows]), INFO];
        let [all, alone] = [('V', 'L'), ('N', 'U')].map(|(mode, uplo)| {
            self.call_on(
                a,
                &["syevd", "heevd"],
                &letters(&[("mode", mode), ("uplo", uplo)]),
                &results,
            )
        });
        let [u, values, _] = &all?[..] else { unreachable!() };
        require(values.elements.is_sorted_by_key(|x| x.re), "values should rise")?;
        self.require_similar(a, u, &Matrix::diagonal(values))?;
        self.require_near("values should not depend on vectors", &alone?[1], values, a.norm())
    }

    fn check_lu(&self, a: &Matrix) -> Outcome {
        let (m, n, k) = (a.rows, a.columns, a.rows.min(a.columns));
        let results =
            self.call_on(a, &["getrf"], "", &[(self.ty, &[m, n]), (INFO.0, &[k]), INFO])?;
        let mut order = Vec::from_iter(0..m);
        for (i, pivot) in results[1].elements.iter().enumerate() {
            order.swap(i, pivot.re as usize - 1);
        }
        let l = results[0].part(m, k, |i, j| i > j).map(|i, j, x| x + flag(i == j));
        require(l.elements.iter().all(|x| x.norm() < 1.5), "a pivot should be the largest")?;
        let u = results[0].part(k, n, |i, j| i <= j);
        self.require_restored(&a.map(|i, j, _| a[(order[i], j)]), &[&l, &u])
    }

    fn check_cholesky(&self, a: &Matrix) -> Outcome {
        let (n, is_lower) = (a.rows, self.seed % 4 < 2);
        let uplo = letters(&[("uplo", if is_lower { 'L' } else { 'U' })]);
        let factor = self.call_on(a, &["potrf"], &uplo, &[(self.ty, &[n, n]), INFO])?.remove(0);
        let l = if is_lower { factor } else { factor.adjoint() }.part(n, n, |i, j| i >= j);
        require(
            (0..n).all(|j| l[(j, j)].re > 0.0 && l[(j, j)].im == 0.0),
            "pivots should be positive",
        )?;
        self.require_restored(a, &[&l, &l.adjoint()])
    }

    fn check_qr(&self, a: &Matrix) -> Outcome {
        let (m, n, k) = (a.rows, a.columns, a.rows.min(a.columns));
        let [whole, order, taus]: [Array; 3] =
            [(self.ty, &[m, n]), (INFO.0, &[n]), (self.ty, &[k])];
        let (results, a) = if self.factorization == Qr {
            (self.call_on(a, &["geqrf"], "", &[whole, taus])?, a.clone())
        } else {
            let free = Matrix::from_fn(n, 1, |_, _| 0.0);
            let mut results =
                self.call(&["geqp3"], "", &[(whole, a), (order, &free)], &[whole, order, taus])?;
            let (order, length) = (results.remove(1), |j: usize| results[0][(j, j)].norm());
            let slack = self.tolerance() * a.norm();
            require(
                (1..k).all(|j| length(j) <= length(j - 1) + slack),
                "the diagonal should fall",
            )?;
            (results, a.map(|i, j, _| a[(i, order[(j, 0)].re as usize - 1)]))
        };
        let reflectors = results[0].part(m, k, |_, _| true);
        let thin: Array = (self.ty, &[m, k]);
        let operands = [(thin, &reflectors), (taus, &results[1])];
        let q = self.call(&["orgqr", "ungqr"], "", &operands, &[thin])?.remove(0);
        self.require_orthonormal(&q)?;
        self.require_restored(&a, &[&q, &results[0].part(k, n, |i, j| i <= j)])
    }

    fn check_reduction(&self, a: &Matrix) -> Outcome {
        let (ty, real, n) = (self.ty, self.real_type(), a.rows);
        let (packed, taus, form) = if self.factorization == Hessenberg {
            let bounds = format!("low = 1 : i32, high = {n} : i32");
            let results =
                self.call_on(a, &["gehrd"], &bounds, &[(ty, &[n, n]), (ty, &[n - 1]), INFO])?;
            (results[0].clone(), results[1].clone(), results[0].part(n, n, |i, j| i <= j + 1))
        } else {
            let results: [Array; 5] =
                [(ty, &[n, n]), (real, &[n]), (real, &[n - 1]), (ty, &[n - 1]), INFO];
            let results =
                self.call_on(a, &["sytrd", "hetrd"], &letters(&[("uplo", 'L')]), &results)?;
            let band = a.map(|i, j, _| match i.abs_diff(j) {
                distance @ 0..2 => results[1 + distance][(i.min(j), 0)],
                _ => Complex64::ZERO,
            });
            (results[0].clone(), results[3].clone(), band)
        };
        // These are the reflectors of a QR factorization whose first one does nothing.
        let reflectors = packed.map(|i, j, _| packed[(i, j.max(1) - 1)]);
        let taus = Matrix::from_fn(n, 1, |j, _| if j == 0 { 0.0.into() } else { taus[(j - 1, 0)] });
        let operands: [(Array, _); 2] = [((ty, &[n, n]), &reflectors), ((ty, &[n]), &taus)];
        let q = self.call(&["orgqr", "ungqr"], "", &operands, &[(ty, &[n, n])])?.remove(0);
        self.require_similar(a, &q, &form)
    }

    /// A real matrix has its eigenvalues in two results.
    fn eigenvalue_results(&self) -> usize {
        if self.is_complex() { 1 } else { 2 }
    }

    fn check_schur(&self, a: &Matrix) -> Outcome {
        let (square, vector): (Array, Array) = ((self.ty, &[a.rows; 2]), (self.ty, &[a.rows]));
        let results = [vec![square; 2], vec![vector; self.eigenvalue_results()], vec![INFO; 2]];
        let attributes = letters(&[("mode", 'V'), ("sort", 'N')]);
        let results = self.call_on(a, &["gees"], &attributes, &results.concat())?;
        let form = results[0].part(a.rows, a.rows, |i, j| i < j + self.eigenvalue_results());
        self.require_similar(a, &results[1], &form)
    }

    fn check_eig(&self, a: &Matrix) -> Outcome {
        let complex = if self.real_type() == F32 { C64 } else { C128 };
        let (square, vector): (Array, Array) = ((complex, &[a.rows; 2]), (self.ty, &[a.rows]));
        let results = [vec![vector; self.eigenvalue_results()], vec![square; 2], vec![INFO]];
        let attributes = letters(&[("compute_left", 'V'), ("compute_right", 'V')]);
        let results = self.call_on(a, &["geev"], &attributes, &results.concat())?;
        let [parts @ .., left, right, _] = &results[..] else { unreachable!() };
        let im = |i: usize| parts.get(1).map_or(0.0, |im| im[(i, 0)].re);
        let values = parts[0].map(|i, _, x| x + Complex64::I * im(i));
        let trace = |elements: Vec<Complex64>| {
            Matrix::from_fn(1, 1, |_, _| elements.iter().sum::<Complex64>())
        };
        let size = a.norm() * (a.rows as f64).sqrt();
        let diagonal = (0..a.rows).map(|i| a[(i, i)]).collect();
        self.require_near(
            "values should add up to the trace",
            &trace(values.elements.clone()),
            &trace(diagonal),
            size,
        )?;
        let values = Matrix::diagonal(&values);
        for (a, vectors, values) in [(a, right, &values), (&a.adjoint(), left, &values.adjoint())] {
            require(
                (vectors.norm().powi(2) / a.rows as f64 - 1.0).abs() < 1e-5,
                "vectors should be units",
            )?;
            // As in LAPACK, undoing the balancing of a badly scaled matrix magnifies the residuals.
            if !matches!(self.structure, Structure::Graded | Structure::Ragged) {
                self.require_equal(
                    "a vector should only stretch",
                    [&[a, vectors], &[vectors, values]],
                    size,
                )?;
            }
        }
        Ok(())
    }
}

fn require(holds: bool, otherwise: &str) -> Outcome {
    if holds { Ok(()) } else { Err(otherwise.to_owned()) }
}

/// LAPACK's options, as attributes.
fn letters(options: &[(&str, char)]) -> String {
    let attributes =
        options.iter().map(|&(name, letter)| format!("{name} = {} : ui8", letter as u8));
    Vec::from_iter(attributes).join(", ")
}
