//! Compares two results.

use hlojit::{ArrayLiteral, HloModule, HloRunner};
use num_complex::Complex64;

use super::interpreter;

/// In what two right answers may differ. Each kind includes those before it.
#[derive(Clone, Copy, Debug, PartialEq, PartialOrd)]
pub enum Slack {
    None,
    NanBits,
    ZeroSign,
    /// An error of `relative * |x| + absolute`.
    Error {
        relative: f64,
        absolute: f64,
    },
}

/// Describes how `actual` differs from `expected` by more than `slack`, if it does.
pub fn difference(expected: &ArrayLiteral, actual: &ArrayLiteral, slack: Slack) -> Option<String> {
    if expected == actual {
        return None;
    }
    if expected.shape() != actual.shape() {
        return Some(format!("expected {}, but got {}", expected.shape(), actual.shape()));
    }
    let ty = expected.element_type();
    let is_exact = slack == Slack::None || ty.name().starts_with(['s', 'u', 'p']);
    let (wanted, given) = (numbers(expected), numbers(actual));
    let differs = |&index: &usize| {
        element(expected, index) != element(actual, index)
            && (is_exact || !agree(wanted[index], given[index], slack))
    };
    let mut wrong = (0..wanted.len()).filter(differs);
    let first = wrong.next()?;
    let show = |z: Complex64, array| match ty.name().starts_with('c') {
        true => format!("({:?}, {:?})", z.re, z.im),
        false => format!("{:?} (bytes {:02x?})", z.re, element(array, first)),
    };
    let (wanted, given) = (show(wanted[first], expected), show(given[first], actual));
    let (count, shape) = (1 + wrong.count(), expected.shape());
    Some(format!(
        "{count} elements of {shape} differ; element {first} should be {wanted}, but is {given}"
    ))
}

fn agree(expected: Complex64, actual: Complex64, slack: Slack) -> bool {
    let part_agrees = |a: f64, b: f64| match slack {
        _ if a.to_bits() == b.to_bits() || a.is_nan() && b.is_nan() => true,
        Slack::None | Slack::NanBits => false,
        Slack::ZeroSign => a == b,
        Slack::Error { relative, absolute } => {
            let magnitude = if expected.is_finite() { expected.norm() } else { a.abs() };
            a.is_finite() && (a - b).abs() <= relative * magnitude + absolute
        }
    };
    part_agrees(expected.re, actual.re) && part_agrees(expected.im, actual.im)
}

fn numbers(array: &ArrayLiteral) -> Vec<Complex64> {
    let (ty, count) = (array.element_type(), array.shape().element_count());
    let text = format!(
        "ENTRY main {{ x = {ty}[{count}] parameter(0)\n ROOT y = c128[{count}] convert(x) }}"
    );
    let flat = ArrayLiteral::from_bytes(ty, &[count], array.bytes()).unwrap();
    let result = HloRunner::new(interpreter())
        .execute(HloModule::parse(&text).unwrap(), &[flat.into()])
        .unwrap();
    result.leaves()[0].as_slice().unwrap().to_vec()
}

fn element(array: &ArrayLiteral, index: usize) -> &[u8] {
    let size = array.element_type().byte_size();
    &array.bytes()[index * size..][..size]
}
