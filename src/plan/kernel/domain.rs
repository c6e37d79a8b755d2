//! Chooses the loops of a kernel, so that its indices are affine and its inner loops have no tests.

use smallvec::SmallVec;

use super::builder::NestBuilder;
use super::{Body, Index, Nest, NodeId, Operation, RowSpan};
use crate::context::Thresholds;
use crate::passes::cost::SHORT_REDUCTION;
use crate::shape::row_major_strides;

/// Cutting stops once a kernel's nests have this many nodes, and this many for each input.
const NODE_BUDGET: (usize, usize) = (3000, 8);

#[derive(Clone, Copy)]
struct Axis {
    extent: usize,
    stride: usize,
}

/// A box of offsets into a kernel's domain, with a loop for each axis.
#[derive(Clone)]
pub(super) struct Region {
    start: usize,
    axes: SmallVec<[Axis; 4]>,
    /// If the first axis counts the kernel's rows, the one that it starts at.
    first_row: Option<usize>,
    /// See [`NestBuilder::splits`].
    splits: Vec<(usize, usize)>,
}

impl Region {
    /// The whole domain, with axes split where that removes a division from an index.
    pub(super) fn whole(body: Body<'_>, thresholds: &Thresholds) -> (Self, Nest) {
        let dims = body.domain();
        let axes = dims.iter().zip(row_major_strides(&dims)).filter(|(extent, _)| **extent != 1);
        let axes = axes.map(|(&extent, stride)| Axis { extent, stride }).collect();
        let mut region = Self { start: 0, axes, first_row: None, splits: Vec::new() };
        loop {
            let nest = region.resolve(body);
            if let Some(split) = useful_split(&nest) {
                region.splits.push(split);
                continue;
            }
            // In a nest that is unrolled, every index is a constant anyway.
            if nest.points(&nest.loops) <= thresholds.unrolled_points {
                return (region, nest);
            }
            let Some((axis, factor)) = useful_factor(&nest, &nest.loops) else {
                return (region, nest);
            };
            let Axis { extent, stride } = region.axes[axis];
            region.axes[axis] = Axis { extent: extent / factor, stride: stride * factor };
            region.axes.insert(axis + 1, Axis { extent: factor, stride });
        }
    }

    /// The numbers of rows that leading axes can make together, in increasing order.
    pub(super) fn row_counts(&self) -> impl Iterator<Item = usize> {
        self.axes.iter().scan(1, |rows, axis| {
            *rows *= axis.extent;
            Some(*rows)
        })
    }

    /// Makes one axis of the leading ones. `rows` is one of [`Self::row_counts`].
    pub(super) fn with_rows(&self, rows: usize) -> Self {
        let last = self.row_counts().take_while(|&count| count < rows).count();
        let mut axes = SmallVec::<[Axis; 4]>::from_slice(&self.axes[last..]);
        axes[0].extent = rows;
        Self { start: 0, axes, first_row: Some(0), splits: self.splits.clone() }
    }

    /// Makes rows of the longest axis, wherever it is.
    pub(super) fn with_longest_axis_first(&self) -> (usize, Self) {
        let mut axes = self.axes.clone();
        let longest = (0..axes.len()).rev().max_by_key(|&axis| axes[axis].extent).unwrap_or(0);
        axes[..=longest].rotate_right(1);
        (axes[0].extent, Self { start: 0, axes, first_row: Some(0), splits: self.splits.clone() })
    }

    pub(super) fn resolve(&self, body: Body<'_>) -> Nest {
        let mut builder = NestBuilder::default();
        builder.splits.clone_from(&self.splits);
        let mut position = Index::constant(self.start as i64);
        for axis in &self.axes {
            let variable = builder.variable(axis.extent);
            builder.nest.loops.push(variable);
            position.add_multiple(&Index::of(variable), axis.stride as i64);
        }
        builder.nest.rows =
            self.first_row.map(|first| RowSpan { first, count: self.axes[0].extent, scale: 1 });
        body.resolve(builder, position)
    }

    /// Cuts the region where padding begins and operands of a concatenation meet.
    pub(super) fn cut_into_nests(
        self,
        nest: Nest,
        body: Body<'_>,
        inputs: usize,
        thresholds: &Thresholds,
    ) -> Vec<Nest> {
        // A scatter's points must keep their order.
        if nest.points(&nest.loops) <= thresholds.unrolled_points || nest.combiner.is_some() {
            return vec![nest];
        }
        let mut budget = NODE_BUDGET.0 + NODE_BUDGET.1 * inputs;
        let mut finished = Vec::new();
        let mut pending = std::collections::VecDeque::from([(self, nest)]);
        while let Some((region, nest)) = pending.pop_front() {
            let Some((axis, at)) = useful_cut(&nest, thresholds).filter(|_| budget > 0) else {
                finished.push(nest);
                continue;
            };
            let halves = region.cut(axis, at).map(|half| {
                let nest = half.resolve(body);
                (half, nest)
            });
            let nodes: usize = halves.iter().map(|(_, nest)| nest.nodes.len()).sum();
            budget = budget.saturating_sub(nodes.saturating_sub(nest.nodes.len()).max(1));
            pending.extend(halves);
        }
        finished
    }

    fn cut(&self, axis: usize, at: usize) -> [Self; 2] {
        let (mut before, mut after) = (self.clone(), self.clone());
        before.axes[axis].extent = at;
        after.axes[axis].extent -= at;
        after.start += at * self.axes[axis].stride;
        after.first_row = self.first_row.map(|first| if axis == 0 { first + at } else { first });
        for half in [&mut before, &mut after] {
            if half.axes[axis].extent == 1 && !(half.first_row.is_some() && axis == 0) {
                half.axes.remove(axis);
            }
        }
        [before, after]
    }
}

/// The extent of a long reduction's loop, and that of an inner loop to split off from it.
fn useful_split(nest: &Nest) -> Option<(usize, usize)> {
    nest.nodes.values().find_map(|node| {
        let Operation::Reduce(reduction) = &node.operation else { return None };
        let variables =
            Some(&reduction.variables).filter(|all| nest.points(all) > SHORT_REDUCTION)?;
        useful_factor(nest, variables).map(|(axis, factor)| (nest.extent(variables[axis]), factor))
    })
}

/// One of the loops, and the extent of an inner loop to split off from it.
fn useful_factor(nest: &Nest, loops: &[NodeId]) -> Option<(usize, usize)> {
    nest.nodes.values().find_map(|node| {
        let Operation::Quotient(index, divisor) = &node.operation else { return None };
        loops.iter().enumerate().find_map(|(axis, &variable)| {
            let step = index.coefficient(variable).unsigned_abs() as usize;
            let (divisor, extent) = (*divisor as usize, nest.extent(variable));
            let factor = divisor.checked_div(step).filter(|factor| factor * step == divisor)?;
            (1 < factor && factor < extent && extent % factor == 0).then_some((axis, factor))
        })
    })
}

/// A loop, and a step at which some test of it starts or stops to be decided.
fn useful_cut(nest: &Nest, thresholds: &Thresholds) -> Option<(usize, usize)> {
    // The loops over a record's fields are unrolled, which decides their tests.
    let uncut = nest.field_loops(thresholds).map_or(0, <[_]>::len);
    let tests = nest.nodes.values().rev().flat_map(|node| match &node.operation {
        Operation::Choose { .. } | Operation::Reduce(_) => node.operation.indices(),
        _ => &[],
    });
    let cuts = tests.filter_map(|test| cut_for(nest, test));
    cuts.filter(|&(axis, _)| axis < nest.loops.len() - uncut).min_by_key(|&(axis, _)| axis)
}

fn cut_for(nest: &Nest, test: &Index) -> Option<(usize, usize)> {
    if test.nodes().any(|node| nest[node].operation != Operation::Variable) {
        return None;
    }
    // Of several loops in one test, the outermost has the greatest steps, and decides most points.
    let axis = nest.loops.iter().position(|&variable| test.coefficient(variable) != 0)?;
    let variable = nest.loops[axis];
    let step = test.coefficient(variable);
    let rest = nest.bounds(&(test.clone() - &(&Index::of(variable) * step)));
    let crossing = |rest: i64| match i128::from(step) {
        step if step > 0 => (-i128::from(rest) + step - 1).div_euclid(step),
        step => i128::from(rest).div_euclid(-step) + 1,
    };
    let inside = |at: &i128| (1..nest.extent(variable) as i128).contains(at);
    [rest.low, rest.high].map(crossing).into_iter().find(inside).map(|at| (axis, at as usize))
}
