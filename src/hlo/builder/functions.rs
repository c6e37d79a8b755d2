//! Builds tuples, control flow, and the other operations that call functions.

use super::{Builder, Function, Value};
use crate::hlo::{BinaryOp, Op, WindowDimension};
use crate::shape::{ElementType, Shape};

/// Where an operation takes several arrays, its result is a tuple unless there is only one.
impl Builder {
    /// A function that combines two scalars.
    pub fn binary_function(&self, op: BinaryOp, element_type: ElementType) -> Function<'_> {
        let scalar = Shape::scalar(element_type);
        self.function(op.name(), &[scalar.clone(), scalar], |pair| pair[0].binary(op, pair[1]))
    }

    /// Groups values.
    pub fn tuple(&self, elements: &[Value<'_>]) -> Value<'_> {
        self.add(Op::Tuple, elements, None)
    }

    /// Calls a function.
    pub fn call(&self, function: Function<'_>, arguments: &[Value<'_>]) -> Value<'_> {
        self.add(Op::Call { computation: self.callee(function) }, arguments, None)
    }

    /// Calls a function of scalars on the arrays' elements at each index.
    pub fn map(&self, function: Function<'_>, arrays: &[Value<'_>]) -> Value<'_> {
        self.add(Op::Map { computation: self.callee(function) }, arrays, None)
    }

    /// Folds `dimensions` away. `reducer` takes the accumulators, and then an element of each array.
    pub fn reduce<'b>(
        &'b self,
        arrays: &[Value<'b>],
        initial: &[Value<'b>],
        dimensions: &[usize],
        reducer: Function<'b>,
    ) -> Value<'b> {
        let op = Op::Reduce { dimensions: dimensions.into(), reducer: self.callee(reducer) };
        self.add(op, &[arrays, initial].concat(), None)
    }

    /// Folds the elements under each place of a window, as [`Self::reduce`] does.
    pub fn reduce_window<'b>(
        &'b self,
        arrays: &[Value<'b>],
        initial: &[Value<'b>],
        window: &[WindowDimension],
        reducer: Function<'b>,
    ) -> Value<'b> {
        let op = Op::ReduceWindow { window: window.into(), reducer: self.callee(reducer) };
        self.add(op, &[arrays, initial].concat(), None)
    }

    /// Sorts the arrays together, stably. `less_than` takes two elements of each array in turn.
    pub fn sort(
        &self,
        arrays: &[Value<'_>],
        dimension: usize,
        less_than: Function<'_>,
    ) -> Value<'_> {
        self.add(
            Op::Sort { dimension, is_stable: true, comparator: self.callee(less_than) },
            arrays,
            None,
        )
    }
}

impl<'b> Value<'b> {
    /// An element of this tuple.
    pub fn element(self, index: usize) -> Self {
        self.apply(Op::GetTupleElement(index), &[], None)
    }

    /// The same value, which no optimization sees through.
    pub fn optimization_barrier(self) -> Self {
        self.apply(Op::OptimizationBarrier, &[], None)
    }

    /// [`Builder::reduce`] for one array.
    pub fn reduce(self, initial: Self, dimensions: &[usize], reducer: Function<'b>) -> Self {
        self.builder.reduce(&[self], &[initial], dimensions, reducer)
    }

    /// Combines each element of `source` into the place that `select` picks under its window.
    pub fn select_and_scatter(
        self,
        source: Self,
        initial: Self,
        window: &[WindowDimension],
        select: Function<'b>,
        scatter: Function<'b>,
    ) -> Self {
        let (select, scatter) = (self.builder.callee(select), self.builder.callee(scatter));
        self.apply(
            Op::SelectAndScatter { window: window.into(), select, scatter },
            &[source, initial],
            None,
        )
    }

    /// Applies `body` to this state for as long as `condition` holds.
    pub fn while_loop(self, condition: Function<'b>, body: Function<'b>) -> Self {
        let (condition, body) = (self.builder.callee(condition), self.builder.callee(body));
        self.apply(Op::While { condition, body }, &[], None)
    }

    /// Calls one branch on its argument. A true `pred` selects the first of two, and an `s32` out
    /// of range selects the last.
    pub fn conditional(self, branches: &[(Function<'b>, Self)]) -> Self {
        let (branches, arguments): (_, Vec<_>) = branches
            .iter()
            .map(|&(branch, argument)| (self.builder.callee(branch), argument))
            .unzip();
        self.apply(Op::Conditional { branches }, &arguments, None)
    }
}
