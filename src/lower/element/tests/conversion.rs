//! Conversions, and the narrow floats, against the host's conversions.

use super::integer::{code_of, value_of};
use super::{Kernel, Random, Variant, check_codes, pack, pairs, unpack};
use crate::hlo::{BinaryOp, Op};
use crate::literal::NarrowFloat;
use crate::shape::ElementType::{self, *};

fn real_types() -> impl Iterator<Item = ElementType> {
    ElementType::ALL.iter().copied().filter(|ty| !ty.is_complex())
}

fn decode(ty: ElementType, code: u64) -> f64 {
    match NarrowFloat::of(ty) {
        Some(format) => format.decode(code as u32),
        None if ty == F32 => f32::from_bits(code as u32).into(),
        None => f64::from_bits(code),
    }
}

fn encode(ty: ElementType, value: f64) -> u64 {
    match NarrowFloat::of(ty) {
        Some(format) => format.encode(value).into(),
        None if ty == F32 => (value as f32).to_bits().into(),
        None => value.to_bits(),
    }
}

fn both_nan(ty: ElementType) -> impl Fn(u64, u64) -> bool {
    move |a, b| ty.is_float() && decode(ty, a).is_nan() && decode(ty, b).is_nan()
}

/// Every code of a narrow type. For a wide one: those with few leading bits, which include every
/// tie of a narrower float, and their neighbors.
fn codes(ty: ElementType) -> Vec<u64> {
    if ty.bits() <= 16 {
        return (0..1 << ty.bits()).collect();
    }
    let mut random = Random(3);
    let mut codes = Vec::new();
    for _ in 0..3000 {
        let kept = random.bits() % 28;
        let significand = (random.bits() | 1 << 63) >> (63 - kept);
        let sign = if random.bits() & 1 == 0 { 1 } else { -1 };
        let round = if ty.is_float() {
            let range = if random.bits().is_multiple_of(4) { 160.0 } else { 28.0 };
            let exponent = random.between(-range, range).round() - kept as f64;
            encode(ty, f64::from(sign) * significand as f64 * exponent.exp2()).into()
        } else {
            i128::from(sign)
                * (i128::from(significand) << (random.bits() % (u64::from(ty.bits()) - kept)))
        };
        codes.extend([-1, 0, 1].map(|step| code_of(ty, round + step)));
    }
    if ty.is_float() {
        let edges = [
            0.0,
            1e-320,
            2f64.powi(-127),
            464.0,
            65520.0,
            2f64.powi(31),
            2f64.powi(32),
            2f64.powi(63),
            2f64.powi(64),
        ];
        let edges = edges.into_iter().chain([f32::MAX.into(), f64::MAX, f64::INFINITY, f64::NAN]);
        codes.extend(edges.flat_map(|x| [encode(ty, x), encode(ty, -x)]));
    }
    codes
}

fn converted(from: ElementType, to: ElementType, code: u64) -> u64 {
    if from.is_float() {
        let value = decode(from, code);
        let least = if to.is_signed_integer() { -1 << (to.bits() - 1) } else { 0 };
        return match to {
            Pred => (value != 0.0).into(),
            _ if to.is_float() => encode(to, value),
            _ => code_of(to, (value as i128).clamp(least, least + (1 << to.bits()) - 1)),
        };
    }
    let value = if from == Pred { (code != 0).into() } else { value_of(from, code) };
    match to {
        Pred => (value != 0).into(),
        F64 => (value as f64).to_bits(),
        // Where an f64 cannot hold the integer, an odd one stands for it, which is never a tie.
        _ if to.is_float() && value as f64 as i128 != value => {
            let nearest = value as f64;
            let toward_zero = nearest.to_bits() - u64::from((nearest as i128).abs() > value.abs());
            encode(to, f64::from_bits(toward_zero | 1))
        }
        _ if to.is_float() => encode(to, value as f64),
        _ => code_of(to, value),
    }
}

fn check_conversions(sources: impl Iterator<Item = ElementType>, targets: &[ElementType]) {
    for from in sources {
        let codes = codes(from);
        for &to in targets {
            let expected: Vec<u64> = codes.iter().map(|&code| converted(from, to, code)).collect();
            check_codes(&Op::Convert, (from, to), &[&codes], &expected, both_nan(to));
        }
    }
}

#[test]
fn wide_types_convert_to_every_type() {
    check_conversions(
        [Pred, S32, U32, S64, U64, F32, F64].into_iter(),
        &real_types().collect::<Vec<_>>(),
    );
}

#[test]
fn every_narrow_value_converts() {
    check_conversions(
        real_types().filter(|ty| ty.bits() <= 16),
        &[S4, U16, U64, F8E4M3Fn, Bf16, F32],
    );
}

#[test]
fn moving_and_bitcasting_keep_every_bit() {
    for ty in real_types().filter(|&ty| ty != Pred) {
        let codes = codes(ty);
        let unsigned = ElementType::integer(ty.bits(), false).unwrap();
        check_codes(&Op::Copy, (ty, ty), &[&codes], &codes, |_, _| false);
        check_codes(&Op::BitcastConvert, (ty, unsigned), &[&codes], &codes, |_, _| false);
        check_codes(&Op::BitcastConvert, (unsigned, ty), &[&codes], &codes, |_, _| false);
    }
}

#[test]
fn constants_keep_every_bit() {
    for ty in real_types().filter(|&ty| ty != Pred) {
        let variant = Variant::all(&[ty]).pop().unwrap();
        for code in [1, -1, -2, 1 << (ty.bits() - 1)].map(|value| code_of(ty, value)) {
            let bytes = pack(ty, &[code]);
            let kernel = Kernel::new(variant, &Op::Copy, &[ty], ty, Some(&bytes));
            assert_eq!(unpack(ty, &kernel.run(&[&bytes])), [code], "{ty}");
        }
    }
}

#[test]
fn narrow_arithmetic_is_rounded_to_its_type() {
    for ty in real_types().filter(|ty| ty.is_narrow_float()) {
        let mut random = Random(4);
        let (a, b) = pairs(&(0..40).map(|_| code_of(ty, random.bits().into())).collect::<Vec<_>>());
        let product = |(&a, &b)| encode(ty, (decode(ty, a) as f32 * decode(ty, b) as f32).into());
        let expected: Vec<u64> = a.iter().zip(&b).map(product).collect();
        check_codes(&Op::Binary(BinaryOp::Multiply), (ty, ty), &[&a, &b], &expected, both_nan(ty));
    }
}

#[test]
fn reducing_precision_rounds_and_flushes() {
    for ty in [Bf16, F32, F64] {
        let codes = codes(ty);
        let op = Op::ReducePrecision { exponent_bits: 5, mantissa_bits: 2 };
        let reduced = |&code: &u64| {
            let value = decode(ty, code);
            // Scaling lifts the format's denormals to where it rounds them as normal numbers.
            let scale = if value.abs() < 1.0 { 1024.0 } else { 1.0 };
            let nearest = decode(F8E5M2, encode(F8E5M2, value * scale)) / scale;
            encode(ty, if nearest.abs() < 2f64.powi(-14) { 0f64.copysign(value) } else { nearest })
        };
        check_codes(
            &op,
            (ty, ty),
            &[&codes],
            &codes.iter().map(reduced).collect::<Vec<_>>(),
            both_nan(ty),
        );
    }
}
