//! Turns `ragged-dot` into a loop of plain products, each on a tile of the ragged dimension.
//!
//! A tile is as long as the average group, and serves one group, with the rest of it masked. For 12
//! rows in groups of 6, 1 and 5, a tile has 4 rows, and the trips are:
//!
//! ```text
//! group  0     0     1    2      2
//! rows   0..4  4..6  6..7 7..11  11..12
//! ```
//!
//! So the work is at most about twice that of one plain product, however many groups there are.

use super::PassOptions;
use super::constructors::pick;
use super::rewriter::{Rewriter, rewrite};
use crate::error::Result;
use crate::hlo::BinaryOp::{Add, And, Divide, Maximum, Minimum, Subtract};
use crate::hlo::{
    Direction, DotDimensions, HloModule, Instruction, InstructionId as Id, Op, RaggedDot,
    RaggedMode,
};
use crate::shape::ElementType::{self, S64};
use crate::shape::{ArrayShape, Dims};

pub(super) fn run(module: &mut HloModule, _: &PassOptions<'_>) -> Result<bool> {
    let is_ragged = |instruction: &Instruction| matches!(instruction.op, Op::RaggedDot(_));
    rewrite(module, is_ragged, |r, instruction| {
        let (Op::RaggedDot(ragged), &[lhs, rhs, sizes]) =
            (&instruction.op, &instruction.operands[..])
        else {
            return Ok(None);
        };
        let result = instruction.array();
        Ok(Some(if ragged.mode() == RaggedMode::Batch {
            r.dot(lhs, rhs, ragged.dimensions.clone(), result.element_type())
        } else if [lhs, rhs, sizes].iter().any(|&operand| r.dims(operand).contains(&0)) {
            r.full(result.element_type(), result.dims(), 0.0)
        } else {
            expand(r, ragged, [lhs, rhs, sizes], result)
        }))
    })
}

/// An array with one dimension for each list of the dimensions of `array`.
fn regrouped(r: &mut Rewriter<'_>, array: Id, lists: [&[usize]; 4]) -> Id {
    let dims = r.dims(array);
    let turned = r.transpose(array, &lists.concat());
    r.reshape(turned, &lists.map(|list| pick(&dims, list).iter().product()))
}

/// Both factors as `[prefix, ragged, inner, other]`, where `inner` is the dimensions of the ragged
/// one's kind that follow it. For ragged rows, the right one is `[batch, group, terms, columns]`.
fn factors(r: &mut Rewriter<'_>, ragged: &RaggedDot, lhs: Id, rhs: Id) -> [Id; 2] {
    let DotDimensions { lhs_batch, rhs_batch, lhs_contracting, rhs_contracting } =
        &ragged.dimensions;
    let (rank, rhs_free) = (r.dims(lhs).len(), ragged.rhs_free(r.dims(rhs).len()));
    let (prefix, lhs_free) = (ragged.lhs_prefix(rank), ragged.lhs_free(rank));
    let place = prefix.len() - lhs_batch.len();
    let cut = |r: &mut Rewriter<'_>, array, batch: &[usize], kind: &[usize], other: &[usize]| {
        let prefix = [batch, &kind[..place]].concat();
        regrouped(r, array, [&prefix, &[kind[place]], &kind[place + 1..], other])
    };
    match ragged.rhs_group {
        Some(group) => [
            cut(r, lhs, lhs_batch, &lhs_free, lhs_contracting),
            regrouped(r, rhs, [rhs_batch, &[group], rhs_contracting, &rhs_free]),
        ],
        None => [
            cut(r, lhs, lhs_batch, lhs_contracting, &lhs_free),
            cut(r, rhs, rhs_batch, rhs_contracting, &rhs_free),
        ],
    }
}

fn expand(r: &mut Rewriter<'_>, ragged: &RaggedDot, operands: [Id; 3], result: &ArrayShape) -> Id {
    let [lhs, rhs, sizes] = operands;
    let batches: usize = pick(&r.dims(lhs), &ragged.dimensions.lhs_batch).iter().product();
    let groups = r.dims(sizes)[r.dims(sizes).len() - 1];
    let [lhs, rhs] = factors(r, ragged, lhs, rhs);
    let (lhs_dims, columns) = (r.dims(lhs), r.dims(rhs)[3]);
    let (prefixes, length) = (lhs_dims[0], lhs_dims[1]);
    let tile_length = length.div_ceil(groups);

    let sizes = match r.element_type(sizes) {
        // A huge one must not turn negative.
        ElementType::U64 => r.binary_with(Minimum, sizes, length as f64),
        _ => sizes,
    };
    let sizes = r.convert(sizes, S64);
    let sizes = match r.dims(sizes).len() {
        1 => r.broadcast(sizes, &[prefixes, groups], &[1]),
        _ => r.reshape(sizes, &[prefixes, groups]),
    };
    let sizes = r.binary_with(Maximum, sizes, 0.0);
    let zero = r.scalar(S64, 0.0);
    // The trips that are left over after the last group find this empty one.
    let sizes = r.pad_along(sizes, zero, 1, 0, 1);

    let (ty, has_ragged_rows) = (result.element_type(), ragged.mode() == RaggedMode::Rows);
    let empty = if has_ragged_rows {
        r.full(ty, &[prefixes, length, lhs_dims[2], columns], 0.0)
    } else {
        let wide = if ty.is_narrow_float() { ElementType::F32 } else { ty };
        r.full(wide, &[groups, batches, lhs_dims[3], columns], 0.0)
    };
    let filled =
        r.counted_loop(prefixes, &[empty], &[lhs, rhs, sizes], |r, prefix, output, fixed| {
            let zero = r.scalar(S64, 0.0);
            let (state, fixed) = ([output[0], zero, zero, zero], [fixed, &[prefix]].concat());
            let trips = groups + length / tile_length;
            let last = r.counted_loop(trips, &state, &fixed, |r, _, state, fixed| {
                let (&[output, group, done, position], &[lhs, rhs, sizes, prefix]) = (state, fixed)
                else {
                    unreachable!("the loop keeps its state");
                };
                let size = r.dynamic_slice(sizes, &[prefix, group], &[1, 1]);
                let size = r.reshape(size, &[]);
                let (group_left, end) =
                    (r.binary(Subtract, size, done), r.scalar(S64, length as f64));
                let rows_left = r.binary(Subtract, end, position);
                let count = r.binary(Minimum, group_left, rows_left);
                let count = r.binary_with(Minimum, count, tile_length as f64);
                let next_position = r.binary(Add, position, count);

                let tile = Tile {
                    prefix,
                    batch: r.binary_with(Divide, prefix, (prefixes / batches) as f64),
                    group,
                    start: r.binary_with(Minimum, position, (length - tile_length) as f64),
                    length: tile_length,
                    live: [position, next_position],
                };
                let output = if has_ragged_rows {
                    tile.write_rows(r, lhs, rhs, output)
                } else {
                    tile.add_terms(r, lhs, rhs, output)
                };

                let is_finished = r.compare_with(Direction::Lt, count, tile_length as f64);
                let (following, zero) = (r.binary_with(Add, group, 1.0), r.scalar(S64, 0.0));
                let done = r.binary(Add, done, count);
                let (group, done) =
                    (r.select(is_finished, following, group), r.select(is_finished, zero, done));
                vec![output, group, done, next_position]
            });
            vec![last[0]]
        });
    let rounded = r.convert(filled[0], ty);
    r.reshape(rounded, result.dims())
}

/// The part of the ragged dimension that one trip works on.
struct Tile {
    prefix: Id,
    batch: Id,
    group: Id,
    start: Id,
    length: usize,
    /// The first position that belongs to the group, and the one after the last.
    live: [Id; 2],
}

/// The block of a regrouped array that has these `starts` and `sizes` in its first two dimensions,
/// and all four of its starts.
fn block(r: &mut Rewriter<'_>, array: Id, starts: [Id; 2], sizes: [usize; 2]) -> (Id, [Id; 4]) {
    let (dims, zero) = (r.dims(array), r.scalar(S64, 0.0));
    let starts = [starts[0], starts[1], zero, zero];
    (r.dynamic_slice(array, &starts, &[sizes[0], sizes[1], dims[2], dims[3]]), starts)
}

fn contracting(lhs: &[usize], rhs: &[usize]) -> DotDimensions {
    let (lhs_batch, rhs_batch) = (Dims::new(), Dims::new());
    DotDimensions { lhs_batch, rhs_batch, lhs_contracting: lhs.into(), rhs_contracting: rhs.into() }
}

impl Tile {
    fn of(&self, r: &mut Rewriter<'_>, array: Id) -> (Id, [Id; 4]) {
        block(r, array, [self.prefix, self.start], [1, self.length])
    }

    /// `inside` at the positions that belong to the group, and `outside` elsewhere.
    fn masked(&self, r: &mut Rewriter<'_>, inside: Id, outside: Id) -> Id {
        let offsets = r.iota(S64, &[self.length], 0);
        let positions = r.binary(Add, offsets, self.start);
        let has_begun = r.compare(Direction::Ge, positions, self.live[0]);
        let goes_on = r.compare(Direction::Lt, positions, self.live[1]);
        let is_live = r.binary(And, has_begun, goes_on);
        let is_live = r.broadcast(is_live, &r.dims(inside), &[1]);
        r.select(is_live, inside, outside)
    }

    fn write_rows(&self, r: &mut Rewriter<'_>, lhs: Id, rhs: Id, output: Id) -> Id {
        let (rows, _) = self.of(r, lhs);
        let (weights, _) = block(r, rhs, [self.batch, self.group], [1, 1]);
        let (old, starts) = self.of(r, output);
        let product = r.dot(rows, weights, contracting(&[3], &[2]), r.element_type(output));
        let product = r.reshape(product, &r.dims(old));
        let new = self.masked(r, product, old);
        r.dynamic_update_slice(output, new, &starts)
    }

    /// Both factors are masked, or an infinity in another group would make a NaN.
    fn add_terms(&self, r: &mut Rewriter<'_>, lhs: Id, rhs: Id, output: Id) -> Id {
        let [left, right] = [lhs, rhs].map(|factor| {
            let (terms, _) = self.of(r, factor);
            let zero = r.scalar(r.element_type(factor), 0.0);
            self.masked(r, terms, zero)
        });
        let (old, starts) = block(r, output, [self.group, self.batch], [1, 1]);
        let product =
            r.dot(left, right, contracting(&[0, 1, 2], &[0, 1, 2]), r.element_type(output));
        let product = r.reshape(product, &r.dims(old));
        let new = r.binary(Add, old, product);
        r.dynamic_update_slice(output, new, &starts)
    }
}
