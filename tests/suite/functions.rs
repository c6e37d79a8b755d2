//! Math functions that the compiler computes in a way of their own, where that is quicker.

use hlojit::{ArrayLiteral, Literal, Stage};

use crate::forms::check_on;
use crate::plans::{module, stage};
use crate::support::{Slack, difference, jits, run_guarded};

/// The JIT gives the same bits under both settings.
#[track_caller]
fn assert_same_bits(text: &str, arguments: &[Literal], settings: [&str; 2]) {
    for (set, options) in jits() {
        let [first, second] = settings.map(|thresholds| {
            run_guarded(&module(text), arguments, options.clone().with_thresholds(thresholds))
                .unwrap()
        });
        let slack = Slack::NanBits;
        assert_eq!(difference(first.leaves()[0], second.leaves()[0], slack), None, "{set}");
    }
}

fn floats(ty: &str, dims: &[usize], numbers: impl Iterator<Item = f64>) -> Literal {
    let numbers = Vec::from_iter(numbers.take(dims.iter().product()));
    let singles = Vec::from_iter(numbers.iter().map(|&x| x as f32));
    let array = match ty {
        "f32" => ArrayLiteral::from_slice(dims, &singles),
        _ => ArrayLiteral::from_slice(dims, &numbers),
    };
    array.unwrap().into()
}

#[test]
fn the_tail_of_a_softmax_has_the_bits_of_the_plain_operations() {
    let special = [f64::NAN, f64::NEG_INFINITY, -1e9, -3000.0, 0.0, 200.0, -500.0];
    for (ty, start, span) in [("f32", -66.0, 42.0), ("f32", 88.0, 170.0), ("f64", -688.0, 60.0)] {
        let text = format!(
            "ENTRY tails {{
                x = {ty}[64,999] parameter(0)  top = {ty}[64] parameter(1)  total = {ty}[64] parameter(2)
                tops = {ty}[64,999] broadcast(top), dimensions={{0}}
                totals = {ty}[64,999] broadcast(total), dimensions={{0}}
                ROOT y = divide(exponential(subtract(x, tops)), totals)
            }}"
        );
        assert!(
            stage(&text, Stage::Optimized).contains("tiny_divide") || !cfg!(target_arch = "x86_64")
        );
        let logit = |i: usize| match special.get(i % 211) {
            Some(&value) => value,
            None => start - span * (i as f64 * 0.618_033_988_749).fract(),
        };
        // Divisors near small integers make ties, and near ties.
        let odd = [1.0, 2.0, 0.5, -3.0, 1e9, 0.0, f64::NAN, 16_777_216.0].into_iter();
        let epsilon = if ty == "f32" { f32::EPSILON.into() } else { f64::EPSILON };
        let near = (0..).map(|i| f64::from(2 + i / 3) * (1.0 + f64::from(i % 3 - 1) * epsilon));
        let arguments = [
            floats(ty, &[64, 999], (0..).map(logit)),
            floats(ty, &[64], std::iter::repeat(0.0)),
            floats(ty, &[64], odd.chain(near)),
        ];
        assert_same_bits(&text, &arguments, ["softmax_elements=1", "softmax_elements=1000000"]);
    }
}

#[test]
fn a_root_by_steps_is_correctly_rounded() {
    let special = [0.0, -0.0, -1.0, f64::INFINITY, f64::NAN, 5e-324, 1e-300, f64::MAX, 4.0];
    let number = |i: u64| {
        let bits = i.wrapping_mul(0x9e37_79b9_7f4a_7c15);
        // The squares of numbers halfway between floats are the hardest to round.
        let root = f64::from_bits(bits >> 12 | 1023 << 52);
        match special.get(i as usize % 1009) {
            Some(&value) => value,
            None if i % 2048 < 1024 => f64::from_bits(bits >> 1),
            None if i % 2048 < 2000 => root.mul_add(root, root * f64::EPSILON),
            None => f64::from_bits((1023 << 52) + i % 2048 - 2024),
        }
    };
    let arguments = [floats("f64", &[1 << 17], (0..).map(number))];
    let text = "ENTRY roots { x = f64[131072] parameter(0)  ROOT y = sqrt(x) }";
    check_on(text, &arguments, "root_work=64", Slack::NanBits);
    assert_same_bits(&text.replace("sqrt", "rsqrt"), &arguments, ["root_work=64", "root_work=0"]);
}

#[test]
fn a_small_constant_exponent_has_its_own_formula() {
    let special = [0.0, -0.0, 1.0, -1.0, -8.0, f64::INFINITY, f64::NEG_INFINITY, f64::NAN];
    let extreme = [1e-44, 1e-20, 3e38, 5e-324, 1e-160, f64::MAX];
    let bases = special.into_iter().chain(extreme).chain((1..).map(|i| f64::from(i) / 7.0));
    for (ty, relative, absolute) in [("f32", 1.2e-7, 1.5e-45), ("f64", f64::EPSILON, 5e-324)] {
        let slack = Slack::Error { relative, absolute };
        let arguments = [floats(ty, &[101], bases.clone())];
        for (exponent, is_small) in [
            ("0", true),
            ("0.2", true),
            ("-0.5", true),
            ("3", true),
            ("-4", true),
            ("4.5", false),
            ("nan", false),
        ] {
            let text = format!(
                "ENTRY powers {{
                    x = {ty}[101] parameter(0)  y = {ty}[] constant({exponent})
                    ys = {ty}[101] broadcast(y), dimensions={{}}
                    ROOT z = power(x, ys)
                }}"
            );
            assert_eq!(stage(&text, Stage::Optimized).contains("small_power"), is_small);
            check_on(&text, &arguments, "", slack);
        }
    }
}
