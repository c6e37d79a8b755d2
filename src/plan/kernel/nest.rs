//! A loop nest, as a graph of what it computes at one point of its loops.

use cranelift_entity::{PrimaryMap, entity_impl};
use smallvec::SmallVec;

use super::{Bounds, Index};
use crate::context::Thresholds;
use crate::hlo::{ComputationId, Op};
use crate::literal::ArrayLiteral;
use crate::passes::cost::{SHORT_REDUCTION, element_cost};
use crate::shape::ElementType;

/// The most fields, on average, in each of the parts that make a record.
const MAX_COLUMN_WIDTH: usize = 3;

/// A node's position in its nest. A node comes after those that it uses.
#[derive(Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub(crate) struct NodeId(u32);
entity_impl!(NodeId, "n");

impl NodeId {
    /// The node that comes `count` places later.
    pub(crate) fn after(self, count: usize) -> Self {
        Self(self.0 + count as u32)
    }
}

/// One item for each node of a nest.
pub(crate) type PerNode<T> = PrimaryMap<NodeId, T>;

pub(crate) type NodeIds = SmallVec<[NodeId; 4]>;

/// The array that a load reads.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Source {
    Input(usize),
    Constant(ArrayLiteral),
}

/// Every load's offset is in range at every point, also where a `Choose` discards the value. So any
/// load may be hoisted, and none needs a mask. [`super::verify`] proves it for each nest.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Operation {
    // Index nodes, which are the terms of an `Index` and stay within their node's bounds.
    /// A loop's counter.
    Variable,
    /// A non-negative index, divided and rounded down.
    Quotient(Index, i64),
    /// What the division of a `Quotient` node leaves over.
    Remainder(NodeId),
    Clamped(Index),
    /// An integer element, clamped.
    ClampedElement(NodeId),

    // Element nodes.
    Load {
        source: Source,
        offset: Index,
    },
    /// An index as an `s32` or `s64` element.
    Position(Index),
    Elementwise {
        op: Op,
        operands: NodeIds,
    },
    /// `yes` where `test` is at least zero, and `no` elsewhere.
    Choose {
        test: Index,
        yes: NodeId,
        no: NodeId,
    },
    /// Has no value itself. A `Reduced` node for each of its results follows directly.
    Reduce(Box<Reduction>),
    Reduced(NodeId),

    /// What is left of a node that no store needs.
    Unused,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Combiner {
    /// Takes the accumulators, and then as many values.
    Computation(ComputationId),
    /// Adds the product of two values to one accumulator.
    SumOfProducts,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Reduction {
    /// From the outermost loop to the innermost.
    pub(crate) variables: NodeIds,
    pub(crate) initial: NodeIds,
    pub(crate) values: NodeIds,
    /// A point is skipped unless each of these is at least zero.
    pub(crate) guards: Vec<Index>,
    pub(crate) combiner: Combiner,
    /// Roughly the instructions that combining one point takes.
    pub(crate) step_cost: usize,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Node {
    pub(crate) operation: Operation,
    pub(crate) ty: ElementType,
    /// Only index nodes have them.
    pub(crate) bounds: Bounds,
}

/// Which of a kernel's rows a nest covers. Its outermost loop takes `scale` steps for each.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct RowSpan {
    pub(crate) first: usize,
    pub(crate) count: usize,
    pub(crate) scale: usize,
}

/// At each point of `loops`, stores `values[i]` at `offset` in the kernel's output `i`.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub(crate) struct Nest {
    pub(crate) nodes: PerNode<Node>,
    /// From the outermost loop to the innermost.
    pub(crate) loops: NodeIds,
    pub(crate) rows: Option<RowSpan>,
    pub(crate) offset: Index,
    pub(crate) values: NodeIds,
    /// A point is skipped unless each of these is at least zero.
    pub(crate) guards: Vec<Index>,
    /// Combines what the outputs hold with the values. Points may then share an offset, so their
    /// order matters.
    pub(crate) combiner: Option<ComputationId>,
}

/// A set of `Variable` nodes. Past the 127th, they share a bit, which only overstates dependence.
pub(crate) type Variables = u128;

/// The set that holds these variables, given [`Nest::dependence`].
pub(crate) fn set_of(dependence: &PerNode<Variables>, variables: &[NodeId]) -> Variables {
    variables.iter().fold(0, |set, &variable| set | dependence[variable])
}

impl std::ops::Index<NodeId> for Nest {
    type Output = Node;

    fn index(&self, id: NodeId) -> &Node {
        &self.nodes[id]
    }
}

impl Operation {
    pub(crate) fn indices(&self) -> &[Index] {
        match self {
            Self::Quotient(index, _)
            | Self::Clamped(index)
            | Self::Load { offset: index, .. }
            | Self::Position(index)
            | Self::Choose { test: index, .. } => std::slice::from_ref(index),
            Self::Reduce(reduction) => &reduction.guards,
            _ => &[],
        }
    }

    fn indices_mut(&mut self) -> &mut [Index] {
        match self {
            Self::Quotient(index, _)
            | Self::Clamped(index)
            | Self::Load { offset: index, .. }
            | Self::Position(index)
            | Self::Choose { test: index, .. } => std::slice::from_mut(index),
            Self::Reduce(reduction) => &mut reduction.guards,
            _ => &mut [],
        }
    }

    fn for_each_operand(&self, mut visit: impl FnMut(NodeId)) {
        self.indices().iter().flat_map(Index::nodes).for_each(&mut visit);
        match self {
            Self::Remainder(node) | Self::ClampedElement(node) | Self::Reduced(node) => {
                visit(*node)
            }
            Self::Elementwise { operands, .. } => operands.iter().copied().for_each(visit),
            Self::Choose { yes, no, .. } => [*yes, *no].into_iter().for_each(visit),
            Self::Reduce(reduction) => {
                let Reduction { variables, initial, values, .. } = &**reduction;
                variables.iter().chain(initial).chain(values).copied().for_each(visit);
            }
            _ => {}
        }
    }
}

impl Node {
    /// Roughly the instructions that the node takes.
    pub(crate) fn cost(&self) -> usize {
        match &self.operation {
            Operation::Elementwise { op, .. } => element_cost(op, self.ty),
            Operation::Variable | Operation::Reduced(_) | Operation::Unused => 0,
            _ => 1,
        }
    }
}

impl Nest {
    pub(crate) fn iter(&self) -> impl DoubleEndedIterator<Item = (NodeId, &Node)> {
        self.nodes.iter()
    }

    /// The same item for each node.
    pub(crate) fn per_node<T: Clone>(&self, item: T) -> PerNode<T> {
        vec![item; self.nodes.len()].into()
    }

    /// The number of steps of a variable's loop.
    pub(crate) fn extent(&self, variable: NodeId) -> usize {
        self[variable].bounds.high as usize + 1
    }

    /// The dividend and the divisor of a `Quotient` node.
    pub(crate) fn division(&self, quotient: NodeId) -> (&Index, i64) {
        match &self[quotient].operation {
            Operation::Quotient(dividend, divisor) => (dividend, *divisor),
            other => unreachable!("{other:?} is not a quotient"),
        }
    }

    /// The number of points of these loops together.
    pub(crate) fn points(&self, variables: &[NodeId]) -> usize {
        variables.iter().fold(1, |points, &variable| points.saturating_mul(self.extent(variable)))
    }

    pub(crate) fn bounds(&self, index: &Index) -> Bounds {
        index.bounds(|node| self[node].bounds)
    }

    /// If the nest stacks columns into short records, the innermost loops, which run over their fields.
    /// The loop before those is long, and the fields share their loads if each iteration makes them all.
    pub(crate) fn field_loops(&self, thresholds: &Thresholds) -> Option<&[NodeId]> {
        let is_long = |&variable: &NodeId| self.extent(variable) >= thresholds.batch_length;
        let fields = &self.loops[self.loops.iter().rposition(is_long)? + 1..];
        let count = self.points(fields);
        if !(2..=thresholds.stacked_fields).contains(&count) || self.combiner.is_some() {
            return None;
        }
        let mut choices = 0;
        for node in self.nodes.values() {
            match &node.operation {
                Operation::Choose { test, .. } if test.nodes().all(|id| fields.contains(&id)) => {
                    choices += 1;
                }
                Operation::Reduce(reduction)
                    if self.points(&reduction.variables) > SHORT_REDUCTION =>
                {
                    return None;
                }
                _ => {}
            }
        }
        // Wider parts are better copied along their rows.
        (choices > 0 && count <= MAX_COLUMN_WIDTH * (choices + 1)).then_some(fields)
    }

    /// Whether no two steps of the outermost loop can store to one element.
    pub(super) fn has_steps_that_store_apart(&self) -> bool {
        let Some(&outermost) = self.loops.first() else { return false };
        let guarded_bounds = |node: NodeId| {
            let mut bounds =
                if node == outermost { Bounds { low: 0, high: 0 } } else { self[node].bounds };
            for guard in
                self.guards.iter().filter(|guard| node != outermost && !guard.has_overflowed)
            {
                match guard.terms[..] {
                    [(only, 1)] if only == node => bounds.low = bounds.low.max(-guard.constant),
                    [(only, -1)] if only == node => bounds.high = bounds.high.min(guard.constant),
                    _ => {}
                }
            }
            bounds
        };
        let within_step = self.offset.bounds(guarded_bounds);
        within_step.high.abs_diff(within_step.low)
            < self.offset.coefficient(outermost).unsigned_abs()
    }

    pub(crate) fn reduces(&self) -> bool {
        self.nodes.values().any(|node| matches!(node.operation, Operation::Reduce(_)))
    }

    /// Every index in the nest.
    pub(crate) fn indices(&self) -> impl Iterator<Item = &Index> {
        let in_nodes = self.nodes.values().flat_map(|node| node.operation.indices());
        in_nodes.chain([&self.offset]).chain(&self.guards)
    }

    /// For each node, the variables that its value depends on.
    pub(crate) fn dependence(&self) -> PerNode<Variables> {
        let mut sets: PerNode<Variables> = PerNode::with_capacity(self.nodes.len());
        let mut variable_count = 0;
        const SHARED_BIT: u32 = Variables::BITS - 1;
        for node in self.nodes.values() {
            let mut set = 0;
            node.operation.for_each_operand(|operand| set |= sets[operand]);
            match &node.operation {
                Operation::Variable => {
                    set = 1 << SHARED_BIT.min(variable_count);
                    variable_count += 1;
                }
                Operation::Reduce(reduction) => {
                    for &variable in &reduction.variables {
                        set &= !sets[variable] | 1 << SHARED_BIT;
                    }
                }
                _ => {}
            }
            sets.push(set);
        }
        sets
    }

    /// False for nodes that only lead to start indices which are the same at every point.
    pub(crate) fn needed_in_vectors(&self, dependence: &PerNode<Variables>) -> PerNode<bool> {
        let mut needed = self.per_node(false);
        self.values.iter().for_each(|&value| needed[value] = true);
        for (id, node) in self.iter().rev() {
            let passes_on = match node.operation {
                Operation::ClampedElement(_) => dependence[id] != 0,
                _ => needed[id],
            };
            node.operation.for_each_operand(|operand| needed[operand] |= passes_on);
        }
        needed
    }

    /// The inputs that the nest loads, each with whether the offset depends on an input.
    pub(crate) fn loaded_inputs(&self) -> Vec<(usize, bool)> {
        let mut from_input = self.per_node(false);
        let mut loaded = Vec::new();
        for (id, node) in self.iter() {
            let mut depends = false;
            node.operation.for_each_operand(|operand| depends |= from_input[operand]);
            if let Operation::Load { source: Source::Input(input), .. } = node.operation {
                loaded.push((input, std::mem::replace(&mut depends, true)));
            }
            from_input[id] = depends;
        }
        loaded
    }

    /// For each node, how often it is evaluated for each point of the nest's own loops.
    pub(crate) fn repetitions(&self) -> PerNode<usize> {
        let mut counts = self.per_node(1usize);
        for (id, node) in self.iter().rev() {
            let mut count = counts[id];
            if let Operation::Reduce(reduction) = &node.operation {
                count = count.saturating_mul(self.points(&reduction.variables));
                counts[id] = count;
            }
            node.operation.for_each_operand(|operand| {
                counts[operand] = counts[operand].max(count);
            });
        }
        counts
    }

    /// The nest's arithmetic, and its number of loads and stores.
    pub(crate) fn cost(&self) -> (usize, usize) {
        let (mut arithmetic, mut accesses) = (0usize, self.values.len());
        for (node, count) in
            self.nodes.values().zip(self.repetitions().into_iter().map(|(_, count)| count))
        {
            let (total, each) = match &node.operation {
                Operation::Elementwise { .. } => (&mut arithmetic, node.cost()),
                Operation::Reduce(reduction) => (&mut arithmetic, reduction.step_cost),
                Operation::Load { source: Source::Input(_), .. } => (&mut accesses, 1),
                _ => continue,
            };
            *total = total.saturating_add(count.saturating_mul(each));
        }
        let points = self.points(&self.loops);
        (arithmetic.saturating_mul(points), accesses.saturating_mul(points))
    }

    /// Its arithmetic and its accesses together.
    pub(crate) fn work(&self) -> usize {
        let (arithmetic, accesses) = self.cost();
        arithmetic.saturating_add(accesses)
    }

    pub(super) fn push(&mut self, operation: Operation, ty: ElementType, bounds: Bounds) -> NodeId {
        self.nodes.push(Node { operation, ty, bounds })
    }

    pub(super) fn drop_unused_nodes(&mut self) {
        let mut used = self.per_node(false);
        let indices = self.guards.iter().chain([&self.offset]).flat_map(Index::nodes);
        for id in indices.chain(self.values.iter().chain(&self.loops).copied()) {
            used[id] = true;
        }
        for (index, node) in self.nodes.iter_mut().rev() {
            if used[index] {
                node.operation.for_each_operand(|operand| used[operand] = true);
            } else {
                node.operation = Operation::Unused;
            }
        }
    }

    /// Merges neighbouring loops that every index steps through as if they were one. A row of
    /// `long_row` steps keeps its loop: a tile has few, and merged they would seldom fill whole vectors.
    pub(super) fn merge_loops(&mut self, long_row: usize) {
        let row_loop = self.rows.map(|_| self.loops[0]);
        let row_steps = row_loop.map_or(1, |variable| self.extent(variable));
        self.loops = self.merged(self.loops.clone(), long_row);
        let merged_row_steps = self.loops.first().map_or(1, |&variable| self.extent(variable));
        if let Some(rows) = &mut self.rows {
            rows.scale = merged_row_steps / row_steps;
        }
        for index in self.nodes.keys() {
            if let Operation::Reduce(reduction) = &self.nodes[index].operation {
                let variables = self.merged(reduction.variables.clone(), long_row);
                if let Operation::Reduce(reduction) = &mut self.nodes[index].operation {
                    reduction.variables = variables;
                }
            }
        }
    }

    fn merged(&mut self, mut variables: NodeIds, long_row: usize) -> NodeIds {
        for position in (1..variables.len()).rev() {
            let (outer, inner) = (variables[position - 1], variables[position]);
            let extent = self.extent(inner) as i64;
            let continues = |index: &Index| {
                index.coefficient(inner).checked_mul(extent) == Some(index.coefficient(outer))
            };
            let is_row_loop = self.rows.is_some() && outer == self.loops[0];
            if is_row_loop && self.extent(inner) >= long_row || !self.indices().all(continues) {
                continue;
            }
            self.nodes[inner].bounds = Bounds::below(self.points(&[outer, inner]));
            self.nodes[outer].operation = Operation::Unused;
            let in_nodes = self.nodes.values_mut().flat_map(|node| node.operation.indices_mut());
            for index in in_nodes.chain([&mut self.offset]).chain(&mut self.guards) {
                index.terms.retain(|term| term.0 != outer);
            }
            variables.remove(position - 1);
        }
        variables
    }
}
