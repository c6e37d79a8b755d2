//! Parses the values of constants.

use crate::error::Result;
use crate::formats::scanner::Scanner;
use crate::literal::{ArrayLiteral, Literal, NarrowFloat, Specials};
use crate::shape::{ArrayShape, Dims, ElementType, Shape};

const ELIDED: &str = "this constant was elided when the module was printed; in JAX use \
    `lowered.as_text(\"hlo\")`, and for dumps add `--xla_dump_large_constants` to XLA_FLAGS";

pub(super) fn literal(scanner: &mut Scanner, shape: &Shape) -> Result<Literal> {
    match shape {
        Shape::Array(shape) => array(scanner, shape).map(Literal::Array),
        Shape::Token => scanner.expect_str("token").map(|()| Literal::Token),
        Shape::Tuple(shapes) => {
            refuse_elided(scanner)?;
            scanner.expect(b'(')?;
            let mut elements = Vec::new();
            for shape in shapes.iter() {
                if !elements.is_empty() {
                    scanner.expect(b',')?;
                }
                elements.push(literal(scanner, shape)?);
            }
            scanner.expect(b')').map(|()| Literal::Tuple(elements))
        }
    }
}

fn refuse_elided(scanner: &mut Scanner) -> Result<()> {
    let (start, mut ahead) = (scanner.offset(), *scanner);
    while ahead.eat(b'{') {}
    if ahead.eat_str("...") { Err(scanner.error_at(start, ELIDED)) } else { Ok(()) }
}

fn array(scanner: &mut Scanner, shape: &ArrayShape) -> Result<ArrayLiteral> {
    refuse_elided(scanner)?;
    let (start, ty, dims) = (scanner.offset(), shape.element_type(), shape.dims());
    if shape.element_count() > scanner.remaining() {
        return Err(scanner.error_at(start, format!("too few elements for {shape}")));
    }
    let mut array = ArrayLiteral::zeros(ty, dims).map_err(|error| scanner.locate(start, error))?;
    if dims.is_empty() {
        return element(scanner, ty, array.bytes_mut()).map(|()| array);
    }
    let mut slots = array.bytes_mut().chunks_exact_mut(ty.byte_size());
    scanner.expect(b'{')?;
    if slots.len() == 0 && scanner.eat(b'}') {
        return Ok(array);
    }
    // How many entries each open brace has had.
    let mut counts = Dims::from_slice(&[0]);
    while let Some(count) = counts.pop() {
        let dimension = counts.len();
        let size = dims[dimension];
        // XLA reads commas as white space.
        while scanner.eat(b',') {}
        let place = scanner.offset();
        let closed = scanner.eat(b'}');
        if closed != (count == size) {
            let found = if closed { count.to_string() } else { "more".into() };
            let message =
                format!("dimension {dimension} of {shape} has {size} entries, not {found}");
            return Err(scanner.error_at(place, message));
        } else if !closed {
            counts.push(count + 1);
            if counts.len() < dims.len() {
                scanner.expect(b'{')?;
                counts.push(0);
            } else if let Some(slot) = slots.next() {
                element(scanner, ty, slot)?;
            }
        }
    }
    Ok(array)
}

fn element(scanner: &mut Scanner, ty: ElementType, slot: &mut [u8]) -> Result<()> {
    if ty.is_complex() {
        let (real, imaginary) = slot.split_at_mut(slot.len() / 2);
        scanner.expect(b'(')?;
        element(scanner, ty.real_type(), real)?;
        scanner.expect(b',')?;
        element(scanner, ty.real_type(), imaginary)?;
        return scanner.expect(b')');
    }
    let start = scanner.offset();
    let text = scanner.number_text();
    let mut bits = if ty.is_float() { float_bits(text, ty) } else { integer_bits(text, ty) };
    if text.ends_with("nan") && scanner.eat_adjacent(b'(') {
        let payload = scanner.number_text().strip_prefix("0x");
        let payload = payload.and_then(|digits| u64::from_str_radix(digits, 16).ok());
        let mask = nan_payload_mask(ty);
        let payload = payload.filter(|payload| (1..=mask).contains(payload));
        bits = bits.zip(payload).map(|(bits, payload)| bits & !mask | payload);
        scanner.expect(b')')?;
    }
    match bits {
        Some(bits) => slot.copy_from_slice(&bits.to_le_bytes()[..slot.len()]),
        None => return Err(scanner.error_at(start, format!("expected a value of type {ty}"))),
    }
    Ok(())
}

/// The bits that tell NaNs of one sign apart.
pub(super) fn nan_payload_mask(ty: ElementType) -> u64 {
    let bits = match NarrowFloat::of(ty) {
        Some(format) if format.specials == Specials::Ieee => format.mantissa_bits,
        Some(_) => 0,
        None if ty == ElementType::F32 => 23,
        None => 52,
    };
    (1 << bits) - 1
}

/// As in XLA, a value is read as an `f64` and then rounded, and it may not overflow.
pub(in crate::formats) fn float_bits(text: &str, ty: ElementType) -> Option<u64> {
    let value: f64 = text.parse().ok()?;
    let (bits, is_finite) = match (ty, NarrowFloat::of(ty)) {
        (_, Some(format)) => {
            let code = format.encode(value);
            (code.into(), format.decode(code).is_finite() || value == 0.0)
        }
        (ElementType::F32, _) => ((value as f32).to_bits().into(), (value as f32).is_finite()),
        _ => (value.to_bits(), true),
    };
    (is_finite || !value.is_finite()).then_some(bits)
}

pub(in crate::formats) fn integer_bits(text: &str, ty: ElementType) -> Option<u64> {
    if ty == ElementType::Pred {
        return match text {
            "true" => Some(1),
            "false" => Some(0),
            _ => text.parse::<i64>().ok().map(|value| u64::from(value != 0)),
        };
    }
    let value: i128 = text.parse().ok().filter(|_| ty.is_integer())?;
    let codes = 1i128 << ty.bits();
    // XLA reads a u64 through an i64, so it takes negative ones.
    let least = if ty.is_signed_integer() || ty == ElementType::U64 { -codes / 2 } else { 0 };
    let limit = if ty.is_signed_integer() { codes / 2 } else { codes };
    (least..limit).contains(&value).then_some((value & (codes - 1)) as u64)
}
