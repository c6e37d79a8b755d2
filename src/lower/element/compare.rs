//! Comparisons.

use super::Element;
use crate::hlo::Direction;
use crate::lower::math::{Complex, Expr, Scope};
use crate::native::{Emitter, IntCondition, Lane};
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
        return lexicographic(direction, a.as_complex(&scope), b.as_complex(&scope)).into();
    }
    let (a, b) = (scope.expr(a.value), scope.expr(b.value));
    let mask = match ty {
        ElementType::Pred => of_masks(direction, a, b),
        // Narrower unsigned integers are positive in their lanes, and signed comparisons are cheaper.
        ElementType::U32 | ElementType::U64 => unsigned(direction, a, b),
        _ if total_order && ty.is_float() => ordered(direction, rank(a), rank(b)),
        _ => ordered(direction, a, b),
    };
    mask.into()
}

/// An integer that sorts as the float does in IEEE 754's total order.
fn rank(x: Expr) -> Expr {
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
    debug_assert!(a.lane() == Lane::Mask);
    match direction {
        Direction::Eq => !(a ^ b),
        Direction::Ne => a ^ b,
        Direction::Lt => !a & b,
        Direction::Le => !a | b,
        Direction::Gt => a & !b,
        Direction::Ge => a | !b,
    }
}

/// Compares the real parts, and the imaginary ones where those are equal.
pub(super) fn lexicographic<'a>(direction: Direction, a: Complex<'a>, b: Complex<'a>) -> Expr<'a> {
    let on_tie = ordered(direction, a.im, b.im);
    match direction {
        Direction::Eq => a.re.eq(b.re) & on_tie,
        Direction::Ne => a.re.ne(b.re) | on_tie,
        Direction::Lt | Direction::Le => a.re.lt(b.re) | (a.re.eq(b.re) & on_tie),
        Direction::Gt | Direction::Ge => a.re.gt(b.re) | (a.re.eq(b.re) & on_tie),
    }
}
