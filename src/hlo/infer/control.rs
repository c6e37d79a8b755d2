//! Tuples, control flow, tokens and calls out of the module.

use rustc_hash::FxHashSet;

use super::{Site, same_shape};
use crate::error::{Result, bail, ensure};
use crate::hlo::{ComputationId, CustomCall};
use crate::shape::{ElementType, Shape};

impl<'a> Site<'a> {
    pub(super) fn get_tuple_element(&self, index: usize) -> Result<Shape> {
        let [tuple] = self.shapes()?;
        match tuple.subshape(&[index]) {
            Some(element) => Ok(element.clone()),
            None => bail!("{tuple} has no element {index}"),
        }
    }

    pub(super) fn while_loop(
        &self,
        condition: ComputationId,
        body: ComputationId,
    ) -> Result<Shape> {
        let [state] = self.shapes()?;
        let test = self.call(condition, &[state])?;
        same_shape("the condition's result", test, &Shape::scalar(ElementType::Pred))?;
        let next = self.call(body, &[state])?;
        same_shape("the body's result", next, state).and_then(|()| most_dynamic(next, state))
    }

    pub(super) fn conditional(&self, branches: &[ComputationId]) -> Result<Shape> {
        ensure!(
            !branches.is_empty() && self.operands.len() == branches.len() + 1,
            "expected a selector, and an operand for each of {} branch(es)",
            branches.len()
        );
        let selector = self.operands[0];
        ensure!(
            selector.is_compatible(&Shape::scalar(ElementType::S32))
                || branches.len() == 2 && selector.is_compatible(&Shape::scalar(ElementType::Pred)),
            "the selector must be s32[], or pred[] for two branches, but is {selector}"
        );
        let mut result = self.call(branches[0], &self.operands[1..2])?.clone();
        for (&branch, &argument) in branches.iter().zip(&self.operands[1..]).skip(1) {
            let other = self.call(branch, &[argument])?;
            same_shape("each branch's result", other, &result)?;
            result = most_dynamic(&result, other)?;
        }
        Ok(result)
    }

    pub(super) fn custom_call(&self, call: &CustomCall) -> Result<Shape> {
        let result = self.declared()?;
        if let Some(layouts) = &call.operand_layouts {
            ensure!(layouts.len() == self.operands.len(), "expected a layout for each operand");
            for (layout, operand) in layouts.iter().zip(self.operands) {
                same_shape("an operand's layout constraint", layout, operand)?;
            }
        }
        let (mut outputs, mut inputs) = (FxHashSet::default(), FxHashSet::default());
        for (output, number, index) in &call.output_to_operand_aliasing {
            let operand = self.operands.get(*number).and_then(|operand| operand.subshape(index));
            let fits =
                result.subshape(output).zip(operand).is_some_and(|(a, b)| a.is_compatible(b));
            ensure!(
                fits && outputs.insert(output) && inputs.insert((number, index)),
                "result {output:?} cannot alias {index:?} of operand {number}"
            );
        }
        Ok(result.clone())
    }

    pub(super) fn after_all(&self) -> Result<Shape> {
        self.operands
            .iter()
            .try_for_each(|shape| same_shape("an operand", shape, &Shape::Token))?;
        Ok(Shape::Token)
    }

    /// The first of two operands, where the second is a token.
    pub(super) fn before_token(&self) -> Result<&'a Shape> {
        let [value, token] = self.shapes()?;
        same_shape("the second operand", token, &Shape::Token).map(|()| value)
    }

    pub(super) fn infeed(&self) -> Result<Shape> {
        let ([token], result) = (self.shapes()?, self.declared()?);
        same_shape("the operand", token, &Shape::Token)?;
        ensure!(
            matches!(result.as_tuple(), Some([_, Shape::Token])),
            "the result must be a value and a token, but is {result}"
        );
        Ok(result.clone())
    }

    pub(super) fn rng_bit_generator(&self) -> Result<Shape> {
        let ([state], result) = (self.arrays()?, self.declared()?);
        ensure!(
            state.element_type() == ElementType::U64 && matches!(state.dims(), [2 | 3]),
            "the state must be u64[2] or u64[3], but is {state}"
        );
        let Some([_, Shape::Array(bits)]) = result.as_tuple() else {
            bail!("the result must be a state and an array, but is {result}");
        };
        let ty = bits.element_type();
        ensure!(
            ty.is_integer() && ty.bits() >= 8 || ty.is_float() && ty.bits() >= 16,
            "cannot generate {ty}"
        );
        Ok(Shape::tuple([state.clone().into(), bits.clone().into()]))
    }
}

/// The first of two compatible shapes, dynamic wherever either is.
fn most_dynamic(first: &Shape, second: &Shape) -> Result<Shape> {
    match (first, second) {
        _ if second.is_static() => Ok(first.clone()),
        (Shape::Array(a), Shape::Array(b)) => super::common_dims(&[a, b]).map(Shape::Array),
        (Shape::Tuple(a), Shape::Tuple(b)) => {
            let elements = a.iter().zip(b.iter()).map(|(a, b)| most_dynamic(a, b));
            elements.collect::<Result<_>>().map(Shape::Tuple)
        }
        _ => Ok(first.clone()),
    }
}
