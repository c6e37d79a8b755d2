//! Combines a stream of values as a balanced tree, in loops whose code does not grow with its length.
//!
//! A stack holds the totals of finished subtrees, one for each set bit in the count of values. After
//! seven values it holds `((a b)(c d))`, `(e f)` and `g`, and the eighth joins all of them.

use super::rewriter::Rewriter;
use crate::hlo::BinaryOp::{Add, Subtract};
use crate::hlo::{Direction, InstructionId as Id, Op, UnaryOp};
use crate::shape::ElementType::S64;

/// Applies a reducer to each element of some earlier arrays and some later ones. If it is given a
/// scalar `pred` that is false, the earlier arrays mean nothing, and the result is the later ones.
pub(super) type Combine<'c> = &'c dyn Fn(&mut Rewriter<'_>, [&[Id]; 2], Option<Id>) -> Vec<Id>;

/// Completes a [`Combine`] that has computed `totals` whether or not there are earlier arrays.
pub(super) fn unless_first(
    r: &mut Rewriter<'_>,
    has_earlier: Option<Id>,
    totals: Vec<Id>,
    later: &[Id],
) -> Vec<Id> {
    let Some(has_earlier) = has_earlier else { return totals };
    totals.iter().zip(later).map(|(&total, &later)| r.select(has_earlier, total, later)).collect()
}

/// A stack's state is the `s64` count of values, and then an array for each of the reducer's.
#[derive(Clone, Copy)]
pub(super) struct Pairwise<'c> {
    pub(super) combine: Combine<'c>,
    /// Values have the size 1 in this dimension, and are stacked along it.
    pub(super) dimension: usize,
}

impl Pairwise<'_> {
    /// The state of a stack for at most `capacity` values with the shapes of `model`.
    pub(super) fn empty(self, r: &mut Rewriter<'_>, model: &[Id], capacity: usize) -> Vec<Id> {
        let mut state = vec![r.scalar(S64, 0.0)];
        for &array in model {
            let mut dims = r.dims(array);
            dims[self.dimension] = capacity.ilog2() as usize + 2;
            state.push(r.full(r.element_type(array), &dims, 0.0));
        }
        state
    }

    /// The state after one more value, unless the scalar `is_valid` is given and false.
    pub(super) fn push(
        self,
        r: &mut Rewriter<'_>,
        state: &[Id],
        value: &[Id],
        is_valid: Option<Id>,
    ) -> Vec<Id> {
        let (count, stacks) = (state[0], &state[1..]);
        let height = r.unary(UnaryOp::PopulationCount, count);
        let mut new_count = r.binary_with(Add, count, 1.0);
        let new_height = r.unary(UnaryOp::PopulationCount, new_count);
        let mut slot = r.binary_with(Subtract, new_height, 1.0);
        if let Some(is_valid) = is_valid {
            // An invalid value goes above the top, where nothing reads it.
            slot = r.select(is_valid, slot, height);
            new_count = r.select(is_valid, new_count, count);
        }
        let joins = r.binary(Subtract, height, slot);
        let fixed = [&[r.binary_with(Subtract, height, 1.0)], stacks].concat();
        let joined = loop_up_to(r, joins, value, &fixed, |r, done, later, fixed| {
            let slot = r.binary(Subtract, fixed[0], done);
            let earlier = layers(r, &fixed[1..], self.dimension, slot);
            (self.combine)(r, [&earlier, later], None)
        });
        [vec![new_count], with_layers(r, stacks, &joined, self.dimension, slot)].concat()
    }

    /// Combines `initial` with every value so far.
    pub(super) fn total(self, r: &mut Rewriter<'_>, state: &[Id], initial: &[Id]) -> Vec<Id> {
        let height = r.unary(UnaryOp::PopulationCount, state[0]);
        loop_up_to(r, height, initial, &state[1..], |r, slot, earlier, stacks| {
            let later = layers(r, stacks, self.dimension, slot);
            (self.combine)(r, [earlier, &later], None)
        })
    }
}

fn starts(r: &mut Rewriter<'_>, array: Id, dimension: usize, position: Id) -> Vec<Id> {
    let rank = r[array].array().rank();
    let mut starts = vec![r.scalar(S64, 0.0); rank];
    starts[dimension] = position;
    starts
}

/// What each array has at one position of a dimension.
pub(super) fn layers(
    r: &mut Rewriter<'_>,
    arrays: &[Id],
    dimension: usize,
    position: Id,
) -> Vec<Id> {
    let layer = |&array: &Id| {
        let (starts, mut sizes) = (starts(r, array, dimension, position), r.dims(array));
        sizes[dimension] = 1;
        r.dynamic_slice(array, &starts, &sizes)
    };
    arrays.iter().map(layer).collect()
}

/// The arrays, with `layers` at one position of a dimension.
pub(super) fn with_layers(
    r: &mut Rewriter<'_>,
    arrays: &[Id],
    layers: &[Id],
    dimension: usize,
    position: Id,
) -> Vec<Id> {
    let updated = |(&array, &layer): (&Id, &Id)| {
        let starts = starts(r, array, dimension, position);
        r.dynamic_update_slice(array, layer, &starts)
    };
    arrays.iter().zip(layers).map(updated).collect()
}

/// [`Rewriter::counted_loop`], with an `s64` scalar for the number of trips.
pub(super) fn loop_up_to(
    r: &mut Rewriter<'_>,
    trips: Id,
    carried: &[Id],
    fixed: &[Id],
    step: impl FnOnce(&mut Rewriter<'_>, Id, &[Id], &[Id]) -> Vec<Id>,
) -> Vec<Id> {
    let zero = r.scalar(S64, 0.0);
    let initial = r.tuple(&[&[zero, trips], carried, fixed].concat());
    let state = [r[initial].shape.clone()];
    let condition = r.computation("more", &state, |r, parameters| {
        let [counter, trips] = [0, 1].map(|index| r.element(parameters[0], index));
        r.compare(Direction::Lt, counter, trips)
    });
    let body = r.computation("step", &state, |r, parameters| {
        let state = r.elements(parameters[0]);
        let (carried, fixed) = state[2..].split_at(carried.len());
        let next = step(r, state[0], carried, fixed);
        let counter = r.binary_with(Add, state[0], 1.0);
        r.tuple(&[&[counter, state[1]], &next[..], fixed].concat())
    });
    let [shape] = state;
    let last = r.add(Op::While { condition, body }, &[initial], shape);
    (0..carried.len()).map(|index| r.element(last, 2 + index)).collect()
}
