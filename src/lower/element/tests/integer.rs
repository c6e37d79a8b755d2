//! Integer and predicate operations against arithmetic in 128 bits.

use super::{Kernel, Random, Variant, check_codes, pack, pairs, unpack};
use crate::hlo::{BinaryOp, Direction, Op, UnaryOp};
use crate::shape::ElementType;

fn integer_types() -> impl Iterator<Item = ElementType> {
    ElementType::ALL.iter().copied().filter(|ty| ty.is_integer())
}

pub(super) fn code_of(ty: ElementType, value: i128) -> u64 {
    value as u64 & u64::MAX >> (64 - ty.bits())
}

fn signed(ty: ElementType, code: u64) -> i128 {
    i128::from(code) << (128 - ty.bits()) >> (128 - ty.bits())
}

pub(super) fn value_of(ty: ElementType, code: u64) -> i128 {
    if ty.is_signed_integer() { signed(ty, code) } else { code.into() }
}

fn edge_codes(ty: ElementType) -> Vec<u64> {
    let (bits, top) = (i128::from(ty.bits()), 1 << (ty.bits() - 1));
    let mut random = Random(2);
    let edges =
        [0, 1, 2, 3, 7, 10, -1, -2, -3, -7, bits - 1, bits, bits + 1, 256, top - 1, top, top + 1];
    edges
        .into_iter()
        .chain((0..8).map(|i| (random.bits() >> (8 * i)).into()))
        .map(|value| code_of(ty, value))
        .collect()
}

fn binary(op: BinaryOp, ty: ElementType, first: u64, second: u64) -> u64 {
    let (a, b) = (value_of(ty, first), value_of(ty, second));
    let amount = second.min(ty.bits().into());
    let power = |exponent: u64| {
        (0..64).rev().fold(1i128, |x, bit| {
            x.wrapping_mul(x).wrapping_mul(if exponent >> bit & 1 == 1 { a } else { 1 })
        })
    };
    let value = match op {
        BinaryOp::Add => a + b,
        BinaryOp::And => a & b,
        BinaryOp::Divide => a.checked_div(b).unwrap_or(-1),
        BinaryOp::Maximum => a.max(b),
        BinaryOp::Minimum => a.min(b),
        BinaryOp::Multiply => a.wrapping_mul(b),
        BinaryOp::MultiplyHigh => a.wrapping_mul(b) >> ty.bits(),
        BinaryOp::Or => a | b,
        BinaryOp::Power if b < 0 && a.abs() != 1 => 0,
        BinaryOp::Power => power(second),
        BinaryOp::Remainder => a.checked_rem(b).unwrap_or(a),
        BinaryOp::ShiftLeft => a << amount,
        BinaryOp::ShiftRightArithmetic => signed(ty, first) >> amount,
        BinaryOp::ShiftRightLogical => i128::from(first) >> amount,
        BinaryOp::Subtract => a - b,
        BinaryOp::Xor => a ^ b,
        BinaryOp::Atan2 | BinaryOp::Complex => unreachable!(),
    };
    code_of(ty, value)
}

/// The operations with edge cases in the second operand.
const PARTIAL: [BinaryOp; 6] = [
    BinaryOp::Divide,
    BinaryOp::Power,
    BinaryOp::Remainder,
    BinaryOp::ShiftLeft,
    BinaryOp::ShiftRightArithmetic,
    BinaryOp::ShiftRightLogical,
];

#[test]
fn binary_operations_wrap_and_never_trap() {
    use BinaryOp::*;
    for ty in integer_types() {
        let (a, b) = pairs(&edge_codes(ty));
        for op in [Add, And, Maximum, Minimum, Multiply, MultiplyHigh, Or, Subtract, Xor]
            .into_iter()
            .chain(PARTIAL)
        {
            let expected: Vec<u64> =
                a.iter().zip(&b).map(|(&a, &b)| binary(op, ty, a, b)).collect();
            check_codes(&Op::Binary(op), (ty, ty), &[&a, &b], &expected, |_, _| false);
        }
    }
}

#[test]
fn constant_operands_give_the_same_results() {
    use ElementType::*;
    for ty in [S8, S32, U32, S64, U64] {
        let codes = edge_codes(ty);
        let variants = Variant::all(&[ty]);
        for fixed in [0, -1, 2, 7, -7, 1 << (ty.bits() - 1)].map(|value| code_of(ty, value)) {
            for (op, variant) in PARTIAL
                .into_iter()
                .flat_map(|op| [(op, variants[0]), (op, variants[variants.len() - 1])])
            {
                let kernel =
                    Kernel::new(variant, &Op::Binary(op), &[ty; 2], ty, Some(&pack(ty, &[fixed])));
                let expected: Vec<u64> =
                    codes.iter().map(|&code| binary(op, ty, code, fixed)).collect();
                assert_eq!(
                    unpack(ty, &kernel.run(&[&pack(ty, &codes)])),
                    expected,
                    "{op:?} {ty} {fixed} {variant:?}"
                );
            }
        }
    }
}

#[test]
fn unary_operations_see_only_the_type_s_bits() {
    use UnaryOp::*;
    for ty in integer_types() {
        let codes = edge_codes(ty);
        for op in [Abs, CountLeadingZeros, Negate, Not, PopulationCount, Sign] {
            if matches!(op, Abs | Sign) && !ty.is_signed_integer() {
                continue;
            }
            let unary = |code: u64| match op {
                Abs => value_of(ty, code).abs(),
                CountLeadingZeros => (code.leading_zeros() + ty.bits() - 64).into(),
                Negate => -value_of(ty, code),
                Not => !value_of(ty, code),
                PopulationCount => code.count_ones().into(),
                _ => value_of(ty, code).signum(),
            };
            let expected: Vec<u64> = codes.iter().map(|&code| code_of(ty, unary(code))).collect();
            check_codes(&Op::Unary(op), (ty, ty), &[&codes], &expected, |_, _| false);
        }
    }
}

#[test]
fn comparisons_follow_the_type() {
    use ElementType::*;
    let floats =
        [f32::NAN, f32::INFINITY, 1.0, 1e-40, 0.0].map(|x| [x, -x].map(|x| u64::from(x.to_bits())));
    for (ty, total_order) in [
        (Pred, false),
        (S4, false),
        (U8, false),
        (U32, false),
        (S64, false),
        (U64, false),
        (F32, false),
        (F32, true),
    ] {
        let (a, b) = pairs(&if ty == F32 { floats.concat() } else { edge_codes(ty) });
        let order = |a: u64, b: u64| match (ty, f32::from_bits(a as u32), f32::from_bits(b as u32))
        {
            (F32, a, b) if total_order => Some(a.total_cmp(&b)),
            (F32, a, b) => a.partial_cmp(&b),
            (Pred, ..) => Some((a != 0).cmp(&(b != 0))),
            _ => Some(value_of(ty, a).cmp(&value_of(ty, b))),
        };
        for (direction, accepted) in [
            (Direction::Eq, [0, 1, 0, 0]),
            (Direction::Ne, [1, 0, 1, 1]),
            (Direction::Lt, [1, 0, 0, 0]),
            (Direction::Le, [1, 1, 0, 0]),
            (Direction::Gt, [0, 0, 1, 0]),
            (Direction::Ge, [0, 1, 1, 0]),
        ] {
            let holds =
                |(&a, &b)| accepted[order(a, b).map_or(3, |order| (order as i8 + 1) as usize)];
            let expected: Vec<u64> = a.iter().zip(&b).map(holds).collect();
            check_codes(
                &Op::Compare { direction, total_order },
                (ty, Pred),
                &[&a, &b],
                &expected,
                |_, _| false,
            );
        }
    }
}

#[test]
fn the_only_nan_of_a_format_sorts_first() {
    let op = Op::Compare { direction: Direction::Lt, total_order: true };
    let types = (ElementType::F8E4M3Fnuz, ElementType::Pred);
    check_codes(&op, types, &[&[0x80, 0xff, 0x80], &[0xff, 0x80, 0x80]], &[1, 0, 0], |_, _| false);
}

#[test]
fn any_byte_but_zero_is_true() {
    let types = (ElementType::Pred, ElementType::Pred);
    let (a, b) = ([0, 0, 2, 0x80], [0, 1, 0, 4]);
    for (op, expected) in [
        (BinaryOp::And, [0, 0, 0, 1]),
        (BinaryOp::Minimum, [0, 0, 0, 1]),
        (BinaryOp::Add, [0, 1, 1, 1]),
        (BinaryOp::Xor, [0, 1, 1, 0]),
    ] {
        check_codes(&Op::Binary(op), types, &[&a, &b], &expected, |_, _| false);
    }
    check_codes(&Op::Unary(UnaryOp::Not), types, &[&a], &[1, 1, 0, 0], |_, _| false);
}

#[test]
fn clamp_prefers_the_upper_bound() {
    let types = (ElementType::U8, ElementType::U8);
    check_codes(
        &Op::Clamp,
        types,
        &[&[2, 2, 2, 9], &[1, 5, 200, 5], &[7, 7, 7, 3]],
        &[2, 5, 7, 3],
        |_, _| false,
    );
}
