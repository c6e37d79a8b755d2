//! Complex functions against textbook formulas in f64, and at their edges.

use std::f64::consts::{FRAC_PI_2, FRAC_PI_4, LN_2, PI};

use num_complex::{Complex32, Complex64, c32, c64};

use super::{Kernel, Random, Variant};
use crate::hlo::{BinaryOp, Op, UnaryOp};
use crate::shape::ElementType::{self, C64, C128};

fn kernel(variant: Variant, op: &Op, ty: ElementType) -> Kernel {
    Kernel::new(variant, op, &vec![ty; if matches!(op, Op::Unary(_)) { 1 } else { 2 }], ty, None)
}

/// The narrowest variant and the widest.
fn variants(ty: ElementType) -> [Variant; 2] {
    let all = Variant::all(&[ty]);
    [all[0], all[all.len() - 1]]
}

#[test]
fn functions_agree_with_their_definitions() {
    use UnaryOp::*;
    type Reference = fn(Complex64, Complex64) -> Complex64;
    let functions: [(Op, Reference); 23] = [
        (Op::Unary(Acos), |z, _| z.acos()),
        (Op::Unary(Acosh), |z, _| z.acosh()),
        (Op::Unary(Asin), |z, _| z.asin()),
        (Op::Unary(Asinh), |z, _| z.asinh()),
        (Op::Unary(Atanh), |z, _| z.atanh()),
        (Op::Unary(Cos), |z, _| z.cos()),
        (Op::Unary(Cosh), |z, _| z.cosh()),
        (Op::Unary(Exp), |z, _| z.exp()),
        (Op::Unary(Expm1), |z, _| z.exp() - 1.0),
        (Op::Unary(Log), |z, _| z.ln()),
        (Op::Unary(Log1p), |z, _| (z + 1.0).ln()),
        (Op::Unary(Logistic), |z, _| 1.0 / (1.0 + (-z).exp())),
        (Op::Unary(Rsqrt), |z, _| 1.0 / z.sqrt()),
        (Op::Unary(Sign), |z, _| z / z.norm()),
        (Op::Unary(Sin), |z, _| z.sin()),
        (Op::Unary(Sinh), |z, _| z.sinh()),
        (Op::Unary(Sqrt), |z, _| z.sqrt()),
        (Op::Unary(Tan), |z, _| z.tan()),
        (Op::Unary(Tanh), |z, _| z.tanh()),
        (Op::Binary(BinaryOp::Atan2), |y, x| {
            ((x + Complex64::I * y) / (x * x + y * y).sqrt()).ln() / Complex64::I
        }),
        (Op::Binary(BinaryOp::Divide), |a, b| a / b),
        (Op::Binary(BinaryOp::Multiply), |a, b| a * b),
        (Op::Binary(BinaryOp::Power), |a, b| a.powc(b)),
    ];
    let mut random = Random(5);
    let mut part = || (random.between(-1.0, 1.0) * random.between(-3.0, 2.5).exp2()) as f32;
    let single: [Vec<Complex32>; 2] =
        [(); 2].map(|()| (0..300).map(|_| c32(part(), part())).collect());
    let widen = |zs: &[Complex32]| zs.iter().map(|z| c64(z.re, z.im)).collect::<Vec<_>>();
    let double = [widen(&single[0]), widen(&single[1])];
    for (op, reference) in functions {
        let is_composite =
            matches!(op, Op::Binary(BinaryOp::Atan2 | BinaryOp::Power) | Op::Unary(Logistic));
        for ty in [C64, C128] {
            // In f64, the reference's own cancellation sets the limit.
            let tolerance = if ty == C128 {
                1e-12
            } else if is_composite {
                1e-5
            } else {
                6e-7
            };
            for variant in variants(ty) {
                let kernel = kernel(variant, &op, ty);
                let actual = match ty {
                    C64 => widen(&kernel.run(&[&single[0], &single[1]])),
                    _ => kernel.run(&[&double[0], &double[1]]),
                };
                for ((&a, &b), actual) in double[0].iter().zip(&double[1]).zip(actual) {
                    let expected = reference(a, b);
                    let error = (actual - expected).norm() / expected.norm();
                    assert!(
                        error <= tolerance,
                        "{op:?} of {a}, {b} is {actual}, not {expected}, in {ty} {variant:?}"
                    );
                }
            }
        }
    }
}

#[test]
fn branch_cuts_and_extremes() {
    use UnaryOp::*;
    const INF: f64 = f64::INFINITY;
    let unary = |op, z, expected| (Op::Unary(op), z, z, expected);
    let binary = |op, a, b, expected| (Op::Binary(op), a, b, expected);
    let acosh_of_two = 2f64.acosh();
    let cases = [
        unary(Sqrt, (-4.0, 0.0), (0.0, 2.0)),
        unary(Sqrt, (-4.0, -0.0), (0.0, -2.0)),
        unary(Sqrt, (0.0, -0.0), (0.0, -0.0)),
        unary(Sqrt, (0.0, 1.62e308), (9e153, 9e153)),
        unary(Sqrt, (0.0, 2f64.powi(-1000) * 2f64.powi(-73)), (2f64.powi(-537), 2f64.powi(-537))),
        unary(Sqrt, (f64::NAN, -INF), (INF, -INF)),
        unary(Sqrt, (-INF, 1.0), (0.0, INF)),
        unary(Log, (-1.0, -0.0), (0.0, -PI)),
        unary(Log, (0.0, 0.0), (-INF, 0.0)),
        unary(Log, (1.0, 1e-10), (5e-21, 1e-10)),
        unary(Log, (1.5e308, 1.5e308), (1.5e308f64.ln() + LN_2 / 2.0, FRAC_PI_4)),
        unary(Log1p, (1e-30, 1e-20), (1e-30 + 5e-41, 1e-20)),
        unary(Expm1, (1e-30, 1e-20), (1e-30 - 5e-41, 1e-20)),
        unary(Exp, (INF, 0.0), (INF, 0.0)),
        unary(Exp, (-INF, INF), (0.0, 0.0)),
        unary(Exp, (710.0, 1.0), (355f64.exp() * 1f64.cos() * 355f64.exp(), INF)),
        unary(Sin, (0.0, 2000.0), (0.0, INF)),
        unary(Cos, (0.0, 0.0), (1.0, -0.0)),
        unary(Tanh, (-1000.0, 1.0), (-1.0, 0.0)),
        unary(Tan, (0.0, INF), (0.0, 1.0)),
        unary(Sign, (0.0, 0.0), (0.0, 0.0)),
        unary(Sign, (1.2e308, -1.6e308), (0.6, -0.8)),
        unary(Asin, (2.0, -0.0), (FRAC_PI_2, -acosh_of_two)),
        unary(Asin, (1e308, 1e308), (FRAC_PI_4, 1e308f64.ln() + 1.5 * LN_2)),
        unary(Acos, (-2.0, 0.0), (PI, -acosh_of_two)),
        unary(Acosh, (-2.0, -0.0), (acosh_of_two, -PI)),
        unary(Asinh, (-0.0, 2.0), (-acosh_of_two, FRAC_PI_2)),
        unary(Atanh, (1.0, 0.0), (INF, 0.0)),
        unary(Atanh, (-2.0, -0.0), (-0.5f64.atanh(), -FRAC_PI_2)),
        unary(Atanh, (1e200, 1.0), (1e-200, FRAC_PI_2)),
        binary(BinaryOp::Divide, (1e300, 1e300), (2e300, 2e300), (0.5, 0.0)),
        binary(BinaryOp::Divide, (1.0, -1.0), (0.0, 0.0), (INF, -INF)),
        binary(BinaryOp::Divide, (2.0, 1.0), (INF, INF), (0.0, -0.0)),
        binary(BinaryOp::Divide, (INF, INF), (1.0, 0.0), (INF, INF)),
        binary(BinaryOp::Power, (0.0, 0.0), (0.0, 0.0), (1.0, 0.0)),
        binary(BinaryOp::Power, (0.0, 0.0), (2.0, 1.0), (0.0, 0.0)),
        binary(BinaryOp::Power, (0.5, 0.0), (-INF, 0.0), (INF, -0.0)),
        binary(BinaryOp::Power, (INF, 0.0), (2.0, 0.0), (INF, 0.0)),
        binary(BinaryOp::Power, (1.0, 0.0), (INF, INF), (1.0, 0.0)),
    ];
    let close = |actual: f64, expected: f64| {
        actual.to_bits() == expected.to_bits() || (actual / expected - 1.0).abs() < 1e-15
    };
    for (op, a, b, expected) in cases {
        for variant in variants(C128) {
            let actual: Vec<f64> = kernel(variant, &op, C128).run(&[&[a.0, a.1], &[b.0, b.1]]);
            let is_right = close(actual[0], expected.0) && close(actual[1], expected.1);
            assert!(
                is_right,
                "{op:?} of {a:?}, {b:?} is {actual:?}, not {expected:?}, in {variant:?}"
            );
        }
    }
}
