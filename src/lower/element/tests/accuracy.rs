//! The error bounds of the real functions. `--nocapture` prints what is measured.
//!
//! The reference is pxfm's correctly rounded f64. So an f32's error is its distance from the true value,
//! and an f64's is a whole number: its distance from the correctly rounded one.

use bytemuck::Pod;
use num_traits::{AsPrimitive, Float};

use super::{Kernel, Random, Variant, pairs};
use crate::hlo::{BinaryOp, Intrinsic, Op, UnaryOp};
use crate::interpreter::evaluate_instruction;
use crate::literal::ArrayLiteral;
use crate::lower::element::{apply, load};
use crate::native::{Access, FunctionKind, Program, Target};
use crate::shape::ElementType;

const SMALL_POWER: Op = Op::Intrinsic(Intrinsic::SmallPower);

struct Function {
    op: Op,
    reference: Box<dyn Fn(f64, f64) -> f64>,
    /// The bound in ulps where multiply-add is fused, and where it is not.
    bounds: [f64; 2],
}

fn functions() -> Vec<Function> {
    let unary = |op, f: fn(f64) -> f64, bounds| Function {
        op: Op::Unary(op),
        reference: Box::new(move |x, _| f(x)),
        bounds,
    };
    let binary = |op, f: fn(f64, f64) -> f64, bounds| Function {
        op: Op::Binary(op),
        reference: Box::new(f),
        bounds,
    };
    let logistic = |x: f64| if x < -40.0 { pxfm::f_exp(x) } else { pxfm::f_logistic(x) };
    let sign = |x: f64| if x == 0.0 { x } else { x.signum() };
    let extreme =
        |a: f64, b: f64, first: bool| if a.is_nan() || first && !b.is_nan() { a } else { b };
    vec![
        unary(UnaryOp::Acos, pxfm::f_acos, [2.0, 2.0]),
        unary(UnaryOp::Acosh, pxfm::f_acosh, [3.0, 3.0]),
        unary(UnaryOp::Asin, pxfm::f_asin, [2.0, 2.0]),
        unary(UnaryOp::Asinh, pxfm::f_asinh, [3.0, 3.0]),
        unary(UnaryOp::Atanh, pxfm::f_atanh, [3.0, 3.0]),
        unary(UnaryOp::Cbrt, pxfm::f_cbrt, [1.0, 1.0]),
        unary(UnaryOp::Cos, pxfm::f_cos, [2.0, 3.0]),
        unary(UnaryOp::Cosh, pxfm::f_cosh, [2.0, 2.0]),
        unary(UnaryOp::Erf, pxfm::f_erf, [3.0, 3.0]),
        unary(UnaryOp::Exp, pxfm::f_exp, [1.5, 1.5]),
        unary(UnaryOp::Exp2, pxfm::f_exp2, [1.5, 2.0]),
        unary(UnaryOp::Expm1, pxfm::f_expm1, [2.0, 2.0]),
        unary(UnaryOp::Log, pxfm::f_log, [2.0, 2.0]),
        unary(UnaryOp::Log1p, pxfm::f_log1p, [2.0, 2.0]),
        unary(UnaryOp::Log2, pxfm::f_log2, [2.0, 3.0]),
        unary(UnaryOp::Logistic, logistic, [3.0, 3.0]),
        unary(UnaryOp::Rsqrt, pxfm::f_rsqrt, [1.5, 1.5]),
        unary(UnaryOp::Sin, pxfm::f_sin, [2.0, 3.0]),
        unary(UnaryOp::Sinh, pxfm::f_sinh, [2.0, 2.0]),
        unary(UnaryOp::Tan, pxfm::f_tan, [4.0, 4.0]),
        unary(UnaryOp::Tanh, pxfm::f_tanh, [3.0, 3.0]),
        binary(BinaryOp::Atan2, pxfm::f_atan2, [2.0, 2.0]),
        binary(BinaryOp::Power, pxfm::f_pow, [1.5, 1.5]),
        Function { op: SMALL_POWER, reference: Box::new(pxfm::f_pow), bounds: [1.5, 1.5] },
        unary(UnaryOp::Ceil, f64::ceil, [0.0; 2]),
        unary(UnaryOp::Floor, f64::floor, [0.0; 2]),
        unary(UnaryOp::RoundNearestAfz, f64::round, [0.0; 2]),
        unary(UnaryOp::RoundNearestEven, f64::round_ties_even, [0.0; 2]),
        unary(UnaryOp::Sign, sign, [0.0; 2]),
        unary(UnaryOp::Sqrt, f64::sqrt, [0.5; 2]),
        binary(BinaryOp::Remainder, libm::fmod, [0.0; 2]),
        Function {
            op: Op::Binary(BinaryOp::Maximum),
            reference: Box::new(move |a, b| extreme(a, b, a.total_cmp(&b).is_gt())),
            bounds: [0.0; 2],
        },
        Function {
            op: Op::Binary(BinaryOp::Minimum),
            reference: Box::new(move |a, b| extreme(a, b, a.total_cmp(&b).is_lt())),
            bounds: [0.0; 2],
        },
    ]
}

pub(super) trait Real: Float + Pod + Into<f64> + std::fmt::LowerExp {
    const TYPE: ElementType;
    fn of(x: f64) -> Self;
}

impl Real for f32 {
    const TYPE: ElementType = ElementType::F32;
    fn of(x: f64) -> Self {
        x.as_()
    }
}

impl Real for f64 {
    const TYPE: ElementType = ElementType::F64;
    fn of(x: f64) -> Self {
        x
    }
}

/// Infinite where NaN is wrong or missing, or the sign is wrong, that of a zero too.
fn ulps<F: Real>(actual: F, expected: f64) -> f64 {
    let (rounded, actual): (f64, f64) = (F::of(expected).into(), actual.into());
    if actual.is_nan() || expected.is_nan() {
        return if actual.is_nan() == expected.is_nan() { 0.0 } else { f64::INFINITY };
    }
    if actual.is_sign_negative() != expected.is_sign_negative()
        || expected == 0.0 && actual.abs() > 1e-323
    {
        return f64::INFINITY;
    }
    if actual.is_infinite() || rounded.is_infinite() {
        return if actual == rounded { 0.0 } else { f64::INFINITY };
    }
    let binade = f64::from_bits(expected.to_bits() & f64::INFINITY.to_bits());
    (actual - expected).abs() / (binade.max(F::min_positive_value().into()) * F::epsilon().into())
}

fn special_values<F: Real>() -> Vec<F> {
    let tiny = F::min_positive_value();
    let mut values = vec![
        F::nan(),
        F::infinity(),
        F::max_value(),
        tiny,
        tiny * F::epsilon(),
        tiny * F::of(0.37),
    ];
    values.extend([
        F::one() + F::epsilon(),
        F::one() - F::epsilon() / F::of(2.0),
        F::one() / F::epsilon() + F::one(),
    ]);
    values.extend([F::of(0.5) - F::epsilon() / F::of(4.0), F::of(2.0) / F::epsilon()]);
    let half_pi = std::f64::consts::FRAC_PI_2;
    values.extend(
        [
            0.0, 0.5, 1.0, 1.5, 2.0, 2.5, 3.0, 10.0, 88.7, 89.4, 103.0, 709.7, 710.4, 744.0, 1e22,
            half_pi,
        ]
        .map(F::of),
    );
    // The floats of each type that are nearest to a multiple of pi / 2.
    values.extend(
        [16_367_173.0 * 2f64.powi(72), 6_381_956_970_095_103.0 * 2f64.powi(797)].map(F::of),
    );
    values.iter().flat_map(|&x| [x, -x]).collect()
}

/// A mixture of all exponents, moderate sizes, and the neighborhoods of 1 and of multiples of pi / 2.
fn sample<F: Real>(random: &mut Random) -> F {
    let sign = if random.bits() & 1 == 0 { 1.0 } else { -1.0 };
    let greatest = F::max_value().into().log2();
    F::of(
        sign * match random.bits() % 8 {
            0 => random.between(-greatest * 1.2, greatest).exp2(),
            1 => random.between(-30.0, 45.0).exp2(),
            2 => random.between(0.0, greatest * 0.75),
            3 => 1.0 + random.between(-1.0, 1.0).powi(9),
            4 => random.between(0.0, 24.0).exp2().round() * std::f64::consts::FRAC_PI_2,
            5 => random.between(0.0, 10.0),
            _ => random.between(0.0, 2.0),
        },
    )
}

impl Function {
    fn kernels<F: Real>(&self, variants: &[Variant]) -> Vec<(Variant, Kernel)> {
        let types = vec![F::TYPE; if matches!(self.op, Op::Unary(_)) { 1 } else { 2 }];
        variants
            .iter()
            .map(|&variant| (variant, Kernel::new(variant, &self.op, &types, F::TYPE, None)))
            .collect()
    }

    fn operands<F: Real>(&self, count: usize) -> (Vec<F>, Vec<F>) {
        let (mut xs, mut ys) = pairs(&special_values::<F>());
        let mut random = Random(1);
        for i in 0..count {
            let x: F = sample(&mut random);
            // Exponents that spread the result over the whole range magnify the logarithm's error most.
            let is_spread = self.op == Op::Binary(BinaryOp::Power) && i % 2 == 0;
            let spread = F::max_value().ln() * F::of(random.between(-1.1, 1.0)) / x.abs().ln();
            xs.push(if is_spread { x.abs() } else { x });
            ys.push(if is_spread { spread } else { sample(&mut random) });
        }
        if self.op == SMALL_POWER {
            let limit = Intrinsic::SMALL_EXPONENT;
            for y in &mut ys {
                // A NaN becomes the limit.
                *y = y.min(F::of(limit)).max(F::of(-limit));
            }
            for y in ys.iter_mut().rev().take(count / 2) {
                *y = F::of(random.between(-limit, limit));
            }
        }
        (xs, ys)
    }

    /// Raises `worst`, which is indexed as the bounds are, and checks that lane counts agree to the bit.
    fn measure<F: Real>(
        &self,
        kernels: &[(Variant, Kernel)],
        xs: &[F],
        ys: &[F],
        worst: &mut [Worst; 2],
    ) {
        let expected: Vec<f64> =
            xs.iter().zip(ys).map(|(&x, &y)| (self.reference)(x.into(), y.into())).collect();
        let mut first_results: [Option<Vec<F>>; 2] = [None, None];
        for (variant, kernel) in kernels {
            let (actual, group) = (kernel.run::<F, F>(&[xs, ys]), usize::from(!variant.has_fma));
            if let Some(first) = &first_results[group] {
                let differs = |&i: &usize| {
                    bytemuck::bytes_of(&actual[i]) != bytemuck::bytes_of(&first[i])
                        && !(actual[i].is_nan() && first[i].is_nan())
                };
                if let Some(i) = (0..xs.len()).find(differs) {
                    panic!(
                        "{:?} at {:e}, {:e} is {:e}, but {:e} in {variant:?}",
                        self.op, xs[i], ys[i], first[i], actual[i]
                    );
                }
                continue;
            }
            for i in 0..xs.len() {
                let ulps = ulps(actual[i], expected[i]);
                if ulps > worst[group].ulps {
                    let place =
                        format!("{:e}, {:e}: {:e} for {:e}", xs[i], ys[i], actual[i], expected[i]);
                    worst[group] = Worst { ulps, place };
                }
            }
            first_results[group] = Some(actual);
        }
    }

    /// Prints the errors, and returns those that are out of bounds.
    fn report(&self, ty: ElementType, worst: [Worst; 2]) -> impl Iterator<Item = String> {
        let name = if self.op == SMALL_POWER { "small power" } else { self.op.opcode() };
        println!("{ty} {name}: {:.2} ulps fused, {:.2} not", worst[0].ulps, worst[1].ulps);
        let excessive =
            worst.into_iter().zip(self.bounds).filter(|(worst, bound)| worst.ulps > *bound);
        excessive.map(move |(worst, _)| {
            format!("{name} is off by {} ulps at {}", worst.ulps, worst.place)
        })
    }
}

#[derive(Default)]
struct Worst {
    ulps: f64,
    place: String,
}

/// A setting of the ignored tests.
fn setting(name: &str, default: usize) -> usize {
    std::env::var(name).map_or(default, |text| text.parse().expect("a number"))
}

fn check_sample<F: Real>(count: usize) {
    let mut failures = Vec::new();
    for function in functions() {
        let (xs, ys) = function.operands::<F>(count);
        let mut worst = Default::default();
        function.measure(
            &function.kernels::<F>(&Variant::with_unfused(F::TYPE)),
            &xs,
            &ys,
            &mut worst,
        );
        failures.extend(function.report(F::TYPE, worst));
    }
    assert!(failures.is_empty(), "{failures:#?}");
}

#[test]
fn f32_functions_are_within_bounds() {
    check_sample::<f32>(10_000);
}

#[test]
fn f64_functions_are_within_bounds() {
    check_sample::<f64>(10_000);
}

#[test]
#[ignore = "takes minutes; SAMPLES sets its size"]
fn large_sample() {
    let count = setting("SAMPLES", 2_000_000);
    check_sample::<f32>(count);
    check_sample::<f64>(count);
}

#[test]
#[ignore = "takes hours; STRIDE=n takes every nth"]
fn every_f32() {
    let mut variants = Variant::with_unfused(ElementType::F32);
    variants.reverse();
    variants.dedup_by_key(|variant| variant.has_fma);
    let mut failures = Vec::new();
    for function in functions().iter().filter(|function| matches!(function.op, Op::Unary(_))) {
        let kernels = function.kernels::<f32>(&variants);
        let mut floats =
            (0..=u32::MAX).step_by(setting("STRIDE", 1)).map(f32::from_bits).peekable();
        let mut worst = Default::default();
        while floats.peek().is_some() {
            let xs: Vec<f32> = floats.by_ref().take(4096).collect();
            function.measure(&kernels, &xs, &xs, &mut worst);
        }
        failures.extend(function.report(ElementType::F32, worst));
    }
    assert!(failures.is_empty(), "{failures:#?}");
}

fn check_exact_values<F: Real>() {
    let unary = [
        (UnaryOp::Exp, 0.0, 1.0),
        (UnaryOp::Cos, 0.0, 1.0),
        (UnaryOp::Cos, std::f64::consts::PI, -1.0),
        (UnaryOp::Sin, std::f64::consts::FRAC_PI_2, 1.0),
        (UnaryOp::Cosh, 0.0, 1.0),
        (UnaryOp::Logistic, 0.0, 0.5),
        (UnaryOp::Tanh, 30.0, 1.0),
        (UnaryOp::Tanh, f64::NEG_INFINITY, -1.0),
        (UnaryOp::Erf, f64::INFINITY, 1.0),
        (UnaryOp::Expm1, f64::NEG_INFINITY, -1.0),
        (UnaryOp::Cbrt, -27.0, -3.0),
        (UnaryOp::Cbrt, 1000.0, 10.0),
    ];
    let (bases, exponents) = pairs(&[-5, -2, 1, 2, 3, 4, 5, 6, 7, 10]);
    let powers = bases
        .into_iter()
        .zip(exponents)
        .filter(|&(x, y)| y > 0 && i64::pow(x, y as u32).abs() < 1 << 24);
    let (xs, (ys, expected)): (Vec<F>, (Vec<F>, Vec<F>)) = powers
        .map(|(x, y)| (F::of(x as f64), (F::of(y as f64), F::of(x.pow(y as u32) as f64))))
        .unzip();
    for variant in Variant::with_unfused(F::TYPE).into_iter().filter(|variant| variant.lanes == 1) {
        for (op, x, expected) in unary {
            let actual: Vec<F> =
                Kernel::new(variant, &Op::Unary(op), &[F::TYPE], F::TYPE, None).run(&[&[F::of(x)]]);
            assert_eq!(actual[0].into(), expected, "{op:?}({x}) in {variant:?}");
        }
        let power =
            Kernel::new(variant, &Op::Binary(BinaryOp::Power), &[F::TYPE; 2], F::TYPE, None);
        assert!(power.run::<F, F>(&[&xs, &ys]) == expected, "{variant:?}");
    }
}

#[test]
fn results_that_are_floats_are_exact() {
    check_exact_values::<f32>();
    check_exact_values::<f64>();
}

fn check_powers_of_two<F: Real>(exponents: std::ops::RangeInclusive<i32>) {
    let powers: Vec<F> = exponents.clone().map(|n| F::of(libm::scalbn(1.0, n))).collect();
    let exponents: Vec<F> = exponents.map(|n| F::of(n.into())).collect();
    for variant in Variant::with_unfused(F::TYPE) {
        let run = |op, operands: &[F]| -> Vec<F> {
            Kernel::new(variant, &Op::Unary(op), &[F::TYPE], F::TYPE, None).run(&[operands])
        };
        assert!(run(UnaryOp::Exp2, &exponents) == powers, "{variant:?}");
        assert!(run(UnaryOp::Log2, &powers) == exponents, "{variant:?}");
    }
}

#[test]
fn powers_of_two_and_their_logarithms_are_exact() {
    check_powers_of_two::<f32>(-149..=127);
    check_powers_of_two::<f64>(-1074..=1023);
}

/// The reference is the interpreter, whose own error the bound includes.
#[test]
fn gamma_functions_are_within_bounds() {
    const BOUND: f64 = 6.0;
    /// A negative argument's result is the difference of two terms, which cancel while they are
    /// below about this size. A smaller result has their error.
    const REFLECTED_SIZE: f64 = 32.0;
    let mut random = Random(1);
    let mut xs = special_values::<f64>();
    xs.extend((0..setting("SAMPLES", 5_000)).map(|_| sample::<f64>(&mut random)));
    let operand = ArrayLiteral::from_slice(&[xs.len()], &xs).unwrap();
    let shape = operand.shape().clone().into();
    for op in [Intrinsic::LogGamma, Intrinsic::Digamma].map(Op::Intrinsic) {
        let expected =
            evaluate_instruction(&[], &op, &shape, vec![operand.clone().into()]).unwrap();
        let expected: &[f64] = bytemuck::cast_slice(expected.leaves()[0].bytes());
        for variant in Variant::with_unfused(f64::TYPE) {
            let actual: Vec<f64> =
                Kernel::new(variant, &op, &[f64::TYPE], f64::TYPE, None).run(&[&xs]);
            for ((&x, &expected), actual) in xs.iter().zip(expected).zip(actual) {
                let error = if x < 0.0 && expected.abs() < REFLECTED_SIZE {
                    (actual - expected).abs() / (REFLECTED_SIZE * f64::EPSILON)
                } else {
                    ulps(actual, expected)
                };
                assert!(
                    error <= BOUND,
                    "{op:?}({x:e}) is {actual:e}, not {expected:e}, in {variant:?}"
                );
            }
        }
    }
}

#[test]
fn functions_of_constants_survive_hoisting() {
    let ty = ElementType::F64;
    let variants = Variant::all(&[ty]);
    for op in [UnaryOp::Log, UnaryOp::Log1p, UnaryOp::Sin].map(Op::Unary) {
        for (x, &variant) in
            [0.0, 0.3, 1e300].iter().flat_map(|x| variants.iter().map(move |v| (*x, v)))
        {
            let run =
                |fixed| Kernel::new(variant, &op, &[ty], ty, fixed).run::<f64, u64>(&[&[x; 40]]);
            assert_eq!(run(Some(&x.to_le_bytes())), run(None), "{op:?}({x}) in {variant:?}");
        }
    }
}

#[test]
fn a_sine_and_a_cosine_share_their_work() {
    let machine = crate::context::Machine::host(crate::InstructionSet::best());
    let mut program = Program::new(Target::new(&machine).unwrap(), 1);
    let function = program.declare("kernel", 1, false);
    let e = &mut program.emitter(function, FunctionKind::Narrow);
    let ty = ElementType::F64;
    let x = load(e, ty, e.parameter(0), &[Some(0)], Access::ReadOnly);
    let [sine, cosine, repeated] = [UnaryOp::Sin, UnaryOp::Cos, UnaryOp::Sin].map(|op| {
        let before = e.instruction_count();
        apply(e, &Op::Unary(op), &[ty], ty, &[x]);
        e.instruction_count() - before
    });
    assert!(cosine < sine / 4 && repeated == 0, "{sine}, {cosine}, {repeated}");
}
