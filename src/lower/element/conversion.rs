//! Conversions between element types, by value and by bits.

use super::integer::{extend, wrap};
use super::narrow_float::{decode, encode, round};
use super::{Element, lane_of};
use crate::literal::NarrowFloat;
use crate::lower::math::{Complex, Expr, Scope};
use crate::native::{Emitter, IntCondition, Lane};
use crate::shape::ElementType;

/// XLA's `convert`. Floats are rounded once, integers wrap, and a float saturates an integer.
pub(crate) fn convert(e: &mut Emitter, from: ElementType, to: ElementType, x: Element) -> Element {
    let scope = Scope::new(e);
    let part = |value| convert_real(from.real_type(), to.real_type(), scope.expr(value));
    let re = part(x.value);
    match x.imaginary {
        Some(im) if to.is_complex() => Complex { re, im: part(im) }.into(),

        None if to.is_complex() => Complex { re, im: re.constant(0.0) }.into(),
        _ => re.into(),
    }
}

fn convert_real(from: ElementType, to: ElementType, x: Expr) -> Expr {
    let lane = lane_of(to);
    if from == to {
        x
    } else if to == ElementType::Pred {
        if from.is_float() { x.ne(0.0) } else { x.ne(0) }
    } else if from == ElementType::Pred {
        let lanes = x.lanes();
        match NarrowFloat::of(to) {
            _ if to.is_integer() => x.convert(lane, false),
            format => {
                let zero = format.map_or(0.0, |format| format.decode(format.encode(0.0)));
                x.select(x.emit(|e| e.float(lane, lanes, 1.0)), zero)
            }
        }
    } else if let Some(format) = NarrowFloat::of(to) {
        round(format, if from.is_float() { x } else { to_float_for_rounding(from, x) })
    } else if to.is_float() {
        x.convert(lane, reads_as_signed(from))
    } else if from.is_float() {
        saturate(to, x)
    } else {
        let resized = x.convert(lane, from.is_signed_integer());
        let keeps_value =
            from.bits() < to.bits() && (from.is_unsigned_integer() || to.is_signed_integer());
        if keeps_value { resized } else { wrap(to, resized) }
    }
}

/// Narrower unsigned integers are positive in their lanes, and signed conversions are cheaper.
fn reads_as_signed(ty: ElementType) -> bool {
    !matches!(ty, ElementType::U32 | ElementType::U64)
}

/// A float that rounds to any narrow format as the integer does. Where the integer has too many
/// bits for a float of its width, the lowest that is kept records whether any below it was set.
fn to_float_for_rounding(from: ElementType, x: Expr) -> Expr {
    let (lane, signed) = (x.by_width(Lane::F32, Lane::F64), reads_as_signed(from));
    let precision = x.fraction_bits() + 1;
    if from.bits() <= precision {
        return x.convert(lane, signed);
    }
    let dropped = (1i64 << (x.width() - precision)) - 1;
    let sticky = (x | ((x & dropped) + dropped)) & !dropped;
    let magnitude = if signed { x.abs() } else { x };
    x.unless(magnitude.compare_int(IntCondition::Above, 1i64 << precision), sticky)
        .convert(lane, signed)
}

fn saturate(to: ElementType, x: Expr) -> Expr {
    if to.bits() >= 32 {
        return x.convert(lane_of(to), to.is_signed_integer());
    }
    let count = 1 << to.bits();
    let least = if to.is_signed_integer() { -count / 2 } else { 0 };
    x.at_least(f64::from(least)).at_most(f64::from(least + count - 1)).convert(Lane::I32, true)
}

/// The element of a real type whose bits are the low ones of `code`, where the others are zero.
pub(super) fn from_code(ty: ElementType, code: Expr) -> Expr {
    match NarrowFloat::of(ty) {
        Some(format) => decode(format, code),
        None if ty.is_float() => code.as_float(),
        None if ty == ElementType::Pred => code.ne(0),
        None if ty.is_signed_integer() => wrap(ty, code),
        None => code,
    }
}

/// The bits of an element of a real type, zero-extended.
pub(super) fn to_code(ty: ElementType, x: Expr) -> Expr {
    match NarrowFloat::of(ty) {
        Some(format) => encode(format, x),
        None if ty.is_float() => x.bits(),
        None if ty == ElementType::Pred => x.convert(Lane::I32, false),
        None if ty.is_signed_integer() => extend(x, ty.bits(), false),
        None => x,
    }
}

/// XLA's `bitcast-convert` between types of one width.
pub(super) fn bitcast(e: &mut Emitter, from: ElementType, to: ElementType, x: Element) -> Element {
    if from == to {
        return x;
    }
    let scope = Scope::new(e);
    from_code(to, to_code(from, scope.expr(x.value))).into()
}
