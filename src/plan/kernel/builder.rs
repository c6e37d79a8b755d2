//! Adds nodes to a nest, simplifying by the bounds of its indices.

use rustc_hash::FxHashMap;

use super::{Bounds, Index, Nest, NodeId, NodeIds, Operation, Source, gcd};
use crate::hlo::Op;
use crate::literal::ArrayLiteral;
use crate::shape::{ElementType, row_major_strides};

#[derive(Default)]
pub(super) struct NestBuilder {
    pub(super) nest: Nest,
    /// Equal index nodes are one node, so that their terms can cancel.
    index_nodes: FxHashMap<(Operation, Bounds), NodeId>,
}

impl NestBuilder {
    pub(super) fn variable(&mut self, extent: usize) -> NodeId {
        self.nest.push(Operation::Variable, ElementType::S64, Bounds::below(extent))
    }

    /// The counter of a new loop among `variables`, unless it has only one step.
    pub(super) fn counter(&mut self, extent: usize, variables: &mut NodeIds) -> Index {
        if extent == 1 {
            return Index::default();
        }
        let variable = self.variable(extent);
        variables.push(variable);
        Index::of(variable)
    }

    fn index_node(&mut self, operation: Operation, bounds: Bounds) -> Index {
        if bounds.low == bounds.high {
            return Index::constant(bounds.low);
        }
        let entry = self.index_nodes.entry((operation, bounds));
        Index::of(*entry.or_insert_with_key(|(operation, _)| {
            self.nest.push(operation.clone(), ElementType::S64, bounds)
        }))
    }

    /// `index / divisor`, rounded down.
    pub(super) fn quotient(&mut self, index: &Index, divisor: i64) -> Index {
        let mut whole = Index::default();
        let mut rest = Index::constant(index.constant);
        for &(node, coefficient) in &index.terms {
            if coefficient % divisor == 0 {
                whole.terms.push((node, coefficient / divisor));
            } else {
                rest.terms.push((node, coefficient));
            }
        }
        if let Some((factor, coarse)) = self.in_coarser_steps(&rest, divisor) {
            return whole + &self.quotient(&coarse, divisor / factor);
        }
        let bounds = self.nest.bounds(&rest);
        let least = bounds.low.div_euclid(divisor);
        let bounds = Bounds { low: 0, high: bounds.high.div_euclid(divisor) - least };
        let rest = rest + -least * divisor;
        whole + least + &self.index_node(Operation::Quotient(rest, divisor), bounds)
    }

    /// A factor of `divisor`, and `index` divided by it, if the terms that it does not divide are too
    /// small to matter. So the image that a pixel is in depends on its row, and not on its column.
    fn in_coarser_steps(&self, index: &Index, divisor: i64) -> Option<(i64, Index)> {
        let mut steps: Vec<_> = index.terms.iter().map(|term| term.1.unsigned_abs()).collect();
        steps.sort_unstable();
        let mut factors = steps.into_iter().rev().scan(divisor as u64, |factor, step| {
            *factor = gcd(*factor, step);
            Some(*factor as i64).filter(|&factor| factor > 1)
        });
        factors.find_map(|factor| {
            let (mut coarse, mut fine) = (Index::default(), index.clone());
            fine.terms.retain(|&mut (node, step)| {
                coarse.terms.extend((step % factor == 0).then_some((node, step / factor)));
                step % factor != 0
            });
            let Bounds { low, high } = self.nest.bounds(&fine);
            let [low, high] = [low, high].map(|bound| bound.div_euclid(factor));
            (low == high).then(|| (factor, coarse + low))
        })
    }

    /// The nearest position along a dimension of this size.
    pub(super) fn clamped(&mut self, index: Index, size: usize) -> Index {
        let (allowed, bounds) = (Bounds::below(size), self.nest.bounds(&index));
        if allowed.contains(bounds) {
            return index;
        }
        let [low, high] = [bounds.low, bounds.high].map(|x| x.clamp(allowed.low, allowed.high));
        self.index_node(Operation::Clamped(index), Bounds { low, high })
    }

    pub(super) fn clamped_element(&mut self, element: NodeId, bounds: Bounds) -> Index {
        if let Operation::Load { source: Source::Constant(array), offset } =
            &self.nest[element].operation
            && offset.terms.is_empty()
            && let Some(value) = array.integer_at(offset.constant as usize)
        {
            return Index::constant(value.clamp(bounds.low.into(), bounds.high.into()) as i64);
        }
        self.index_node(Operation::ClampedElement(element), bounds)
    }

    /// The coordinates of an offset into a row-major array.
    pub(super) fn delinearize(&mut self, offset: &Index, dims: &[usize]) -> Vec<Index> {
        let mut outer = Index::default();
        let coordinate = |(&size, stride): (&usize, usize)| {
            if size == 1 {
                return Index::default();
            }
            let whole = self.quotient(offset, stride as i64);
            let mut coordinate = whole.clone();
            coordinate.add_multiple(&std::mem::replace(&mut outer, whole), -(size as i64));
            coordinate
        };
        dims.iter().zip(row_major_strides(dims)).map(coordinate).collect()
    }

    /// Whether `test` is at least zero, if that is the same at every point.
    pub(super) fn decide(&self, test: &Index) -> Option<bool> {
        let bounds = self.nest.bounds(test);
        (bounds.low >= 0 || bounds.high < 0).then_some(bounds.low >= 0)
    }

    pub(super) fn element(&mut self, operation: Operation, ty: ElementType) -> NodeId {
        self.nest.push(operation, ty, Bounds::default())
    }

    pub(super) fn zero(&mut self, ty: ElementType) -> NodeId {
        let source = Source::Constant(ArrayLiteral::scalar_from_f64(ty, 0.0));
        self.element(Operation::Load { source, offset: Index::default() }, ty)
    }

    pub(super) fn convert(&mut self, element: NodeId, ty: ElementType) -> NodeId {
        if self.nest[element].ty == ty {
            return element;
        }
        let operands = NodeIds::from_slice(&[element]);
        self.element(Operation::Elementwise { op: Op::Convert, operands }, ty)
    }
}
