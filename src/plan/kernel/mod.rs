//! Kernels: the loop nests that compute one fusion, or one core instruction.

mod builder;
mod domain;
mod index;
mod nest;
mod resolve;
pub(super) mod verify;
mod window;

use cranelift_entity::{PrimaryMap, entity_impl};

use domain::Region;
pub(crate) use index::{Bounds, Index, gcd};
use nest::RowSpan;
pub(crate) use nest::{
    Combiner, Nest, Node, NodeId, NodeIds, Operation, PerNode, Reduction, Source, Variables, set_of,
};
pub(super) use resolve::Body;
pub(super) use window::{PlainCopy, Strides, Window};

use crate::context::Thresholds;
use crate::hlo::{BinaryOp, Op};

/// So few elements fill a cache line or two at most.
const COLUMN_WIDTH: usize = 16;

/// How a kernel reads one of its inputs, from the most restricted way to the least.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) enum Reading {
    Never,
    /// Only the element at the offset being stored, so the output may overwrite the input.
    SameOffset,
    /// Only the row being stored, with the input divided into as many rows as the output.
    SameRow,
    Anywhere,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Kernel {
    /// Together they visit each point of the domain once.
    pub(crate) nests: Vec<Nest>,
    /// For each input.
    pub(crate) readings: Vec<Reading>,
    /// Arithmetic and memory accesses, for all points.
    pub(crate) work: usize,
    /// Whether each of its rows is one run of the output, which others could take as their row.
    pub(crate) has_whole_rows: bool,
    /// The steps of its outermost loop, if it can be run on some of them.
    pub(crate) rows: Option<usize>,
    /// Whether rows may run in any order, and so on several threads.
    pub(crate) has_independent_rows: bool,
}

impl Kernel {
    /// A kernel with no rows, whose readings are left to the caller.
    pub(super) fn of_nest(nest: Nest) -> Self {
        Self {
            work: nest.work(),
            has_independent_rows: nest.combiner.is_none(),
            nests: vec![nest],
            readings: Vec::new(),
            has_whole_rows: true,
            rows: None,
        }
    }

    /// The two inputs, if all that it does is to add them element by element.
    pub(super) fn as_plain_sum(&self) -> Option<[usize; 2]> {
        let [nest] = &self.nests[..] else { return None };
        let &[sum] = &nest.values[..] else { return None };
        let Operation::Elementwise { op: Op::Binary(BinaryOp::Add), operands } =
            &nest[sum].operation
        else {
            return None;
        };
        let input = |term: NodeId| match nest[term].operation {
            Operation::Load { source: Source::Input(input), .. } => {
                (self.readings[input] == Reading::SameOffset).then_some(input)
            }
            _ => None,
        };
        Some([input(operands[0])?, input(operands[1])?])
    }

    /// Whether several nests each store a few elements of every row, as those of a stack of columns do.
    pub(crate) fn stores_columns(&self) -> bool {
        let is_column = |nest: &&Nest| {
            nest.rows.is_some_and(|span| Some(span.count) == self.rows && span.scale == 1)
                && nest.points(&nest.loops[1..]) <= COLUMN_WIDTH
        };
        self.nests.iter().filter(is_column).count() > 2
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) struct DraftId(u32);
entity_impl!(DraftId, "draft");

pub(super) type Drafts<'m> = PrimaryMap<DraftId, Draft<'m>>;

/// A kernel whose division into rows is still open.
pub(super) struct Draft<'m> {
    body: Body<'m>,
    thresholds: &'m Thresholds,
    region: Region,
    nest: Nest,
    /// The number of elements of each input.
    input_sizes: Vec<usize>,
    pub(super) arithmetic: usize,
    pub(super) work: usize,
}

impl<'m> Draft<'m> {
    pub(super) fn new(body: Body<'m>, input_sizes: Vec<usize>, thresholds: &'m Thresholds) -> Self {
        let (region, nest) = Region::whole(body, thresholds);
        let (arithmetic, accesses) = nest.cost();
        let work = arithmetic.saturating_add(accesses);
        Self { body, thresholds, region, nest, input_sizes, arithmetic, work }
    }

    pub(super) fn points(&self) -> usize {
        self.nest.points(&self.nest.loops)
    }

    /// The whole domain as one nest.
    pub(super) fn nest(&self) -> &Nest {
        &self.nest
    }

    /// Whether it loads at several offsets that come from data.
    pub(super) fn has_computed_offsets(&self) -> bool {
        let dependence = self.nest.dependence();
        self.nest.iter().any(|(id, node)| {
            matches!(node.operation, Operation::ClampedElement(_)) && dependence[id] != 0
        })
    }

    /// The one nest of a kernel that is unrolled into scalar code.
    pub(super) fn into_nest(self) -> Nest {
        self.nest
    }

    /// The kernel with the rows that suit it best, or none if it is small.
    pub(super) fn alone(&self) -> Kernel {
        let tiled = (self.work >= self.thresholds.tiled_work).then(|| self.with_best_rows());
        tiled.flatten().unwrap_or_else(|| self.finish(self.region.clone(), self.nest.clone(), None))
    }

    /// `None` unless leading loops make that many rows, without a division in the innermost loop.
    pub(super) fn with_rows(&self, rows: usize) -> Option<Kernel> {
        let axes = self.region.row_counts().position(|count| count == rows)? + 1;
        let region = self.region.with_rows(rows);
        let nest = region.resolve(self.body);
        let is_innermost = axes == self.nest.loops.len()
            || self.transposed_loop().is_some_and(|transposed| transposed < axes);
        if axes > 1
            && is_innermost
            && divides(&nest) > divides(&self.nest)
            && !reduces_rows(&self.nest, self.thresholds.long_row / 4)
        {
            return None;
        }
        Some(self.finish(region, nest, Some(rows)))
    }

    /// Takes as few leading loops for rows as make a row's work small.
    fn with_best_rows(&self) -> Option<Kernel> {
        let mut counts: Vec<_> = self.region.row_counts().collect();
        // Threads can share a batched scatter only by its batches, however few and long those are.
        if self.nest.combiner.is_some() && self.work >= self.thresholds.parallel_work {
            let mut kernels = counts.iter().rev().skip(1).filter_map(|&rows| self.with_rows(rows));
            if let Some(kernel) = kernels.find(|kernel| kernel.has_independent_rows) {
                return Some(kernel);
            }
        }
        if let Some(enough) =
            counts.iter().position(|rows| self.work / rows <= self.thresholds.row_work)
        {
            counts.truncate(enough + 1);
        }
        if let [.., coarse, fine] = counts[..]
            && self.has_costly_rows(coarse, fine)
        {
            counts.pop();
        }
        let best = counts.into_iter().rev().find_map(|rows| self.with_rows(rows))?;
        let has_few_rows = best.rows < Some(self.thresholds.few_rows);
        if !has_few_rows || self.transposed_loop().is_none() && !self.rereads_long_rows() {
            return Some(best);
        }
        let (rows, region) = self.region.with_longest_axis_first();
        let nest = region.resolve(self.body);
        Some(Kernel { has_whole_rows: false, ..self.finish(region, nest, Some(rows)) })
    }

    /// Whether `fine` rows would each pay for a division and tests that `coarse` ones avoid.
    fn has_costly_rows(&self, coarse: usize, fine: usize) -> bool {
        let has = |wanted: fn(&Operation) -> bool| {
            self.nest.nodes.values().any(|node| wanted(&node.operation))
        };
        let divisions = |rows| divides(&self.region.with_rows(rows).resolve(self.body));
        coarse >= self.thresholds.few_rows
            && self.work / coarse <= 32 * self.thresholds.row_work
            && !has(|operation| matches!(operation, Operation::Reduce(_)))
            && (self.points() / fine < self.thresholds.long_row
                || has(|operation| matches!(operation, Operation::Choose { .. })))
            && divisions(fine) > divisions(coarse)
    }

    /// Whether each step of the outermost loop reads the same long rows again, as a small matrix times a
    /// wide one does. They stay in cache only if all steps take a part of them together.
    fn rereads_long_rows(&self) -> bool {
        let nest = &self.nest;
        let &[outermost, .., innermost] = &nest.loops[..] else { return false };
        let is_reread = |node: &Node| {
            matches!(&node.operation, Operation::Load { offset, .. }
                if offset.coefficient(outermost) == 0 && offset.coefficient(innermost) == 1)
        };
        nest.combiner.is_none()
            && nest.extent(innermost) >= self.thresholds.row_work
            && nest.nodes.values().any(is_reread)
    }

    /// In a nest that only maps elements, an outer loop along which a load is contiguous. That loop
    /// will be the innermost.
    fn transposed_loop(&self) -> Option<usize> {
        let nest = &self.nest;
        let (&innermost, outer) = nest.loops.split_last()?;
        let is_plain = nest.combiner.is_none() && !nest.reduces();
        nest.nodes.values().filter(|_| is_plain).find_map(|node| {
            let Operation::Load { offset, .. } = &node.operation else { return None };
            let is_contiguous = |&variable: &NodeId| offset.coefficient(variable) == 1;
            outer.iter().position(is_contiguous).filter(|_| offset.coefficient(innermost) > 1)
        })
    }

    fn finish(&self, region: Region, nest: Nest, rows: Option<usize>) -> Kernel {
        let mut nests =
            region.cut_into_nests(nest, self.body, self.input_sizes.len(), self.thresholds);
        // The largest goes first. It streams through memory, and leaves the edges their lines in cache.
        nests.sort_by_key(|nest| std::cmp::Reverse(nest.points(&nest.loops)));
        let mut readings = vec![Reading::Never; self.input_sizes.len()];
        for nest in &mut nests {
            for node in nest.nodes.values() {
                if let Operation::Load { source: Source::Input(input), offset } = &node.operation {
                    let reading = self.reading(nest, offset, self.input_sizes[*input], rows);
                    readings[*input] = readings[*input].max(reading);
                }
            }
            nest.merge_loops(self.thresholds.long_row);
        }
        let has_independent_rows = self.nest.combiner.is_none()
            || rows > Some(1) && matches!(&nests[..], [nest] if nest.has_steps_that_store_apart());
        Kernel {
            nests,
            readings,
            work: self.work,
            has_whole_rows: true,
            rows,
            has_independent_rows,
        }
    }

    fn reading(&self, nest: &Nest, offset: &Index, size: usize, rows: Option<usize>) -> Reading {
        if *offset == nest.offset && size == self.points() && self.body.updated_inputs().is_empty()
        {
            return Reading::SameOffset;
        }
        let (Some(rows), Some(span)) = (rows, nest.rows) else { return Reading::Anywhere };
        let row = Index::of(nest.loops[0]) + span.first as i64;
        let in_row = offset.clone() - &(&row * (size / rows) as i64);
        let stays_in_row = size.is_multiple_of(rows)
            && in_row.coefficient(nest.loops[0]) == 0
            && Bounds::below(size / rows).contains(nest.bounds(&in_row));
        if stays_in_row { Reading::SameRow } else { Reading::Anywhere }
    }
}

fn divides(nest: &Nest) -> usize {
    nest.nodes.values().filter(|node| matches!(node.operation, Operation::Quotient(..))).count()
}

/// Whether a reduction reads a long contiguous run for each point, so that the lanes need not follow
/// the nest's loops.
fn reduces_rows(nest: &Nest, long_run: usize) -> bool {
    nest.nodes.values().any(|node| {
        let Operation::Load { offset, .. } = &node.operation else { return false };
        let is_shared = |&innermost: &NodeId| {
            offset.nodes().all(|id| id != innermost && nest[id].operation == Operation::Variable)
        };
        !nest.loops.last().is_some_and(is_shared)
            && offset.terms.iter().any(|&(id, step)| {
                let is_reduced =
                    nest[id].operation == Operation::Variable && !nest.loops.contains(&id);
                is_reduced && step == 1 && nest.extent(id) >= long_run
            })
    })
}
