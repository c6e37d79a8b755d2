//! Comparisons.

use super::Element;
use crate::hlo::Direction;
use crate::literal::{NarrowFloat, Specials};
use crate::lower::math::{Expr, Scope};
use crate::native::{Emitter, IntCondition};
use crate::shape::ElementType;

pub(super) fn compare(
    e: &mut Emitter,
    direction: Direction,
    total_order: bool,
    ty: ElementType,
    a: Element,
    b: Element,
) -> Element {
    let scope = Scope::new(e);
    if ty.is_complex() {
        let (a, b) = (a.as_complex(&scope), b.as_complex(&scope));
        let is_equal = a.re.eq(b.re) & a.im.eq(b.im);
        return (if direction == Direction::Eq { is_equal } else { !is_equal }).into();
    }
    let (a, b) = (scope.expr(a.value), scope.expr(b.value));
    let mask = match ty {
        ElementType::Pred => of_masks(direction, a, b),
        // Narrower unsigned integers are positive in their lanes, and signed comparisons are cheaper.
        ElementType::U32 | ElementType::U64 => unsigned(direction, a, b),
        _ if total_order => ordered(direction, rank(ty, a), rank(ty, b)),
        _ => ordered(direction, a, b),
    };
    mask.into()
}

/// An integer that sorts as the float does in IEEE 754's total order.
fn rank(ty: ElementType, mut x: Expr) -> Expr {
    if NarrowFloat::of(ty).is_some_and(|format| format.specials == Specials::NanIsNegativeZero) {
        // The code of the one NaN has the sign bit.
        x = x.unless(x.is_nan(), -x.abs());
    }
    x.bits() ^ (x.bits().shr_signed(x.width() - 1) >> 1)
}

fn ordered<'a>(direction: Direction, a: Expr<'a>, b: Expr<'a>) -> Expr<'a> {
    match direction {
        Direction::Eq => a.eq(b),
        Direction::Ne => a.ne(b),
        Direction::Lt => a.lt(b),
        Direction::Le => a.le(b),
        Direction::Gt => a.gt(b),
        Direction::Ge => a.ge(b),
    }
}

fn unsigned<'a>(direction: Direction, a: Expr<'a>, b: Expr<'a>) -> Expr<'a> {
    let condition = match direction {
        Direction::Eq => IntCondition::Eq,
        Direction::Ne => IntCondition::Ne,
        Direction::Lt => IntCondition::Below,
        Direction::Le => IntCondition::BelowEq,
        Direction::Gt => IntCondition::Above,
        Direction::Ge => IntCondition::AboveEq,
    };
    a.compare_int(condition, b)
}

fn of_masks<'a>(direction: Direction, a: Expr<'a>, b: Expr<'a>) -> Expr<'a> {
    match direction {
        Direction::Eq => !(a ^ b),
        Direction::Ne => a ^ b,
        Direction::Lt => !a & b,
        Direction::Le => !a | b,
        Direction::Gt => a & !b,
        Direction::Ge => a | !b,
    }
}
