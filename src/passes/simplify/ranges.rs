//! Bounds on integers, and index arithmetic in the narrow type that it ends up in.

use super::constants::MAX_FOLDED_ELEMENTS;
use crate::hlo::{BinaryOp, Direction, InstructionId as Id, Op, Operands};
use crate::passes::rewriter::Rewriter;
use crate::shape::ElementType;

/// The most instructions that one question looks at.
const FUEL: u32 = 40;

/// The comparisons of one bound that repay clamping it.
const CLAMPED_USES: usize = 16;

/// The least and the greatest value of an integer type or `pred`.
pub(in crate::passes) fn type_range(ty: ElementType) -> (i128, i128) {
    match ty {
        ElementType::Pred => (0, 1),
        _ if ty.is_signed_integer() => (-1 << (ty.bits() - 1), (1 << (ty.bits() - 1)) - 1),
        _ => (0, (1 << ty.bits()) - 1),
    }
}

/// Bounds on every element of an integer or `pred` array.
pub(super) fn value_range(r: &Rewriter<'_>, id: Id) -> (i128, i128) {
    derive_range(r, id, &mut { FUEL }).unwrap_or_else(|| type_range(r.element_type(id)))
}

/// `None` if nothing is known, or if the value may have wrapped.
fn derive_range(r: &Rewriter<'_>, id: Id, fuel: &mut u32) -> Option<(i128, i128)> {
    *fuel = fuel.checked_sub(1)?;
    let operands = &r[id].operands;
    let (least, greatest) = match r[id].op {
        Op::Constant(_) => {
            let literal = r[id].as_constant()?;
            let count =
                Some(literal.shape().element_count()).filter(|&n| n <= MAX_FOLDED_ELEMENTS)?;
            let values = (0..count).filter_map(|index| literal.integer_at(index));
            values.map(|value| (value, value)).reduce(|a, b| (a.0.min(b.0), a.1.max(b.1)))?
        }
        Op::Iota { dimension } => (0, r[id].array().dims()[dimension] as i128 - 1),
        Op::Broadcast { .. } | Op::Reshape | Op::Slice(_) | Op::DynamicSlice => {
            derive_range(r, operands[0], fuel)?
        }
        Op::Select => range_of_any(r, &operands[1..], fuel)?,
        Op::Concatenate { .. } => range_of_any(r, operands, fuel)?,
        Op::Convert => match r.element_type(operands[0]) {
            from if from.is_integer() || from == ElementType::Pred => type_range(from),
            _ => return None,
        },
        Op::Binary(op @ (BinaryOp::Add | BinaryOp::Multiply)) => {
            let (a, b) = (derive_range(r, operands[0], fuel)?, derive_range(r, operands[1], fuel)?);
            match op {
                BinaryOp::Add => (a.0 + b.0, a.1 + b.1),
                _ if a.0 < 0 || b.0 < 0 => return None,
                _ => (a.0.checked_mul(b.0)?, a.1.checked_mul(b.1)?),
            }
        }
        _ => return None,
    };
    let whole = type_range(r.element_type(id));
    (whole.0 <= least && greatest <= whole.1).then_some((least, greatest))
}

fn range_of_any(r: &Rewriter<'_>, ids: &[Id], fuel: &mut u32) -> Option<(i128, i128)> {
    ids.iter().try_fold((i128::MAX, i128::MIN), |all, &id| {
        derive_range(r, id, fuel).map(|own| (all.0.min(own.0), all.1.max(own.1)))
    })
}

/// Sums and products of iotas wrap alike in any width, so those that are converted to a narrower
/// integer type are computed in it, with more lanes to a vector.
pub(super) fn narrow(r: &mut Rewriter<'_>, wide: Id, ty: ElementType) -> Option<Id> {
    let (from, dims) = (r.element_type(wide), r.dims(wide));
    if !from.is_integer() || !ty.is_integer() || ty.bits() >= from.bits() || dims.is_empty() {
        return None;
    }
    match r[wide].op {
        Op::Iota { dimension } if dims[dimension] as i128 <= type_range(ty).1 => {
            Some(r.iota(ty, &dims, dimension))
        }
        Op::Binary(_) | Op::Reshape if is_index_arithmetic(r, wide, &mut { FUEL }) => {
            let (op, operands) = (r[wide].op.clone(), r[wide].operands.clone());
            let operands: Operands = operands.iter().map(|&id| r.convert(id, ty)).collect();
            Some(r.add_with_dims(op, &operands, &dims))
        }
        _ => None,
    }
}

/// Compares positions in 32 bits where they fit, so that a mask does not halve its kernel's lanes.
pub(super) fn narrow_comparison(
    r: &mut Rewriter<'_>,
    direction: Direction,
    mut sides: [Id; 2],
) -> Option<Id> {
    let (least, greatest) = type_range(ElementType::S32);
    let fits = |id: Id| {
        let range = value_range(r, id);
        least <= range.0 && range.1 <= greatest && is_index_arithmetic(r, id, &mut { FUEL })
    };
    let shape = r[sides[0]].array();
    let is_wide = shape.element_type().is_integer() && shape.element_type().bits() == 64;
    if !is_wide || shape.rank() == 0 {
        return None;
    }
    match sides.map(fits) {
        [true, true] => {}
        [true, false] => sides[1] = clamped_bound(r, sides[1], sides[0])?,
        [false, true] => sides[0] = clamped_bound(r, sides[0], sides[1])?,
        [false, false] => return None,
    }
    let [lhs, rhs] = sides.map(|id| r.convert(id, ElementType::S32));
    Some(r.compare(direction, lhs, rhs))
}

/// A broadcast bound, such as a length, brought to within 1 of `positions`, with which it compares as before.
fn clamped_bound(r: &mut Rewriter<'_>, bound: Id, positions: Id) -> Option<Id> {
    let (ty, dims) = (r.element_type(bound), r.dims(bound));
    let (source, mapping) = r.as_broadcast(bound)?;
    let (least, greatest) = value_range(r, positions);
    let (low, high) = ((least - 1).max(type_range(ty).0), greatest + 1);
    let [uses, bounds] = [bound, source].map(|id| r[id].array().element_count());
    let fits = i32::try_from(low).is_ok() && i32::try_from(high).is_ok();
    // A comparison with one number is better made before the broadcast.
    (fits && least < greatest && uses / CLAMPED_USES > bounds).then(|| {
        let raised = r.binary_with(BinaryOp::Maximum, source, low as f64);
        let clamped = r.binary_with(BinaryOp::Minimum, raised, high as f64);
        r.broadcast(clamped, &dims, &mapping)
    })
}

fn is_index_arithmetic(r: &Rewriter<'_>, id: Id, fuel: &mut u32) -> bool {
    match r[id].op {
        _ if *fuel == 0 => false,
        Op::Iota { .. } | Op::Broadcast { .. } | Op::Constant(_) => true,
        Op::Reshape | Op::Binary(BinaryOp::Add | BinaryOp::Subtract | BinaryOp::Multiply) => {
            *fuel -= 1;
            r[id].operands.iter().all(|&operand| is_index_arithmetic(r, operand, fuel))
        }
        _ => false,
    }
}
