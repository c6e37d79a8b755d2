//! A value for each part of a shape.

use std::fmt;
use std::ops::Range;
use std::sync::Arc;

use super::{Shape, ShapeIndex};
use crate::error::{Error, Result};

/// A value for each array, token and tuple of a shape, the shape itself included.
#[derive(Clone)]
pub struct ShapeTree<T> {
    nodes: Arc<[Node]>,
    values: Values<T>,
}

/// Keeps a lone array's value off the heap, which shows in the time of a small run. A `SmallVec`
/// would make the tree invariant in `T`.
#[derive(Clone)]
enum Values<T> {
    One([T; 1]),
    Many(Vec<T>),
}

impl<T> FromIterator<T> for Values<T> {
    fn from_iter<I: IntoIterator<Item = T>>(values: I) -> Self {
        Vec::from_iter(values).try_into().map_or_else(Self::Many, Self::One)
    }
}

/// Nodes are in pre-order, so that a subtree is a range of positions.
struct Node {
    shape: Shape,
    children: Vec<usize>,
    subtree_end: usize,
}

fn add_nodes(shape: &Shape, nodes: &mut Vec<Node>) -> usize {
    let position = nodes.len();
    nodes.push(Node { shape: shape.clone(), children: Vec::new(), subtree_end: 0 });
    let elements = shape.as_tuple().unwrap_or_default();
    nodes[position].children = elements.iter().map(|element| add_nodes(element, nodes)).collect();
    nodes[position].subtree_end = nodes.len();
    position
}

impl<T> ShapeTree<T> {
    /// Calls `value` with each part of `shape`, a tuple before its elements.
    pub fn from_fn(shape: &Shape, mut value: impl FnMut(&Shape) -> T) -> Self {
        let mut nodes = Vec::new();
        add_nodes(shape, &mut nodes);
        let values = nodes.iter().map(|node| value(&node.shape)).collect();
        Self { nodes: nodes.into(), values }
    }

    /// The shape that the tree mirrors.
    pub fn shape(&self) -> &Shape {
        &self.nodes[0].shape
    }

    /// The value at `index`, if the shape has that index.
    pub fn get(&self, index: &[usize]) -> Option<&T> {
        self.find(index).map(|position| &self.values()[position])
    }

    /// The value at `index`, if the shape has that index.
    pub fn get_mut(&mut self, index: &[usize]) -> Option<&mut T> {
        self.find(index).map(|position| &mut self.values_mut()[position])
    }

    /// Every index with its shape and value, a tuple before its elements.
    pub fn iter(&self) -> impl Iterator<Item = (ShapeIndex, &Shape, &T)> {
        let mut pending = vec![ShapeIndex::new()];
        self.nodes.iter().zip(self.values()).map_while(move |(node, value)| {
            let index = pending.pop()?;
            let children = (0..node.children.len()).rev();
            pending.extend(children.map(|child| [&index[..], &[child]].concat()));
            Some((index, &node.shape, value))
        })
    }

    /// A tree of the same shape with other values.
    pub fn map<U>(&self, mut value: impl FnMut(&Shape, &T) -> U) -> ShapeTree<U> {
        let pairs = self.nodes.iter().zip(self.values());
        let values = pairs.map(|(node, old)| value(&node.shape, old)).collect();
        ShapeTree { nodes: self.nodes.clone(), values }
    }

    /// A copy of the part at `index`.
    pub fn subtree(&self, index: &[usize]) -> Result<Self>
    where
        T: Clone,
    {
        let range = self.positions(index)?;
        let mut nodes = Vec::new();
        add_nodes(self.shape_at(range.start), &mut nodes);
        Ok(Self { nodes: nodes.into(), values: self.values()[range].iter().cloned().collect() })
    }

    /// The positions in [`Self::values`] of the part at `index`, which itself comes first.
    pub(crate) fn positions(&self, index: &[usize]) -> Result<Range<usize>> {
        let start = self.find(index).ok_or_else(|| {
            Error::invalid_argument(format!("{} has no index {index:?}", self.shape()))
        })?;
        Ok(start..self.nodes[start].subtree_end)
    }

    /// The values in pre-order.
    pub(crate) fn values(&self) -> &[T] {
        match &self.values {
            Values::One(value) => value,
            Values::Many(values) => values,
        }
    }

    pub(crate) fn values_mut(&mut self) -> &mut [T] {
        match &mut self.values {
            Values::One(value) => value,
            Values::Many(values) => values,
        }
    }

    pub(crate) fn shape_at(&self, position: usize) -> &Shape {
        &self.nodes[position].shape
    }

    pub(crate) fn children(&self, position: usize) -> &[usize] {
        &self.nodes[position].children
    }

    /// The positions of the arrays, depth first.
    pub(crate) fn leaf_positions(&self) -> impl Iterator<Item = usize> {
        (0..self.nodes.len()).filter(|&position| self.shape_at(position).as_array().is_some())
    }

    fn find(&self, index: &[usize]) -> Option<usize> {
        index.iter().try_fold(0, |position, &child| self.children(position).get(child).copied())
    }
}

impl<T: fmt::Debug> fmt::Debug for ShapeTree<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_map().entries(self.iter().map(|(index, _, value)| (index, value))).finish()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::shape::ElementType;

    #[test]
    fn indices_follow_the_shape_in_pre_order() {
        let scalar = Shape::scalar(ElementType::F32);
        let shape = Shape::tuple([Shape::tuple([scalar.clone(), Shape::Token]), scalar]);
        let mut numbers = 0..;
        let mut tree = ShapeTree::from_fn(&shape, |_| numbers.next().unwrap());
        let indices: Vec<_> = tree.iter().map(|(index, ..)| index).collect();
        assert_eq!(indices, [vec![], vec![0], vec![0, 0], vec![0, 1], vec![1]]);
        assert_eq!(tree.leaf_positions().collect::<Vec<_>>(), [2, 4]);
        *tree.get_mut(&[0, 1]).unwrap() = 9;
        assert_eq!(tree.subtree(&[0]).unwrap().values(), [1, 2, 9]);
        assert_eq!((tree.get(&[1]), tree.get(&[2]), tree.get(&[1, 0])), (Some(&4), None, None));
    }
}
