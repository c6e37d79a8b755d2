//! Operations that act on each element alone.

use super::{Site, array_of, common_dims, extents, same_type, scalar_of};
use crate::error::{Error, Result, ensure};
use crate::hlo::{BinaryOp, ComputationId, Direction, Intrinsic, RngDistribution, UnaryOp};
use crate::shape::{ArrayShape, ElementType};

fn accept(ty: ElementType, is_accepted: bool) -> Result<()> {
    ensure!(is_accepted, "the operation is not defined on {ty}");
    Ok(())
}

fn common_shape(arrays: &[&ArrayShape]) -> Result<ArrayShape> {
    arrays.iter().try_for_each(|array| same_type(arrays[0], array))?;
    common_dims(arrays)
}

impl Site<'_> {
    pub(super) fn unary(&self, op: UnaryOp) -> Result<ArrayShape> {
        use UnaryOp::*;
        let [operand] = self.arrays()?;
        let ty = operand.element_type();
        let is_inexact = ty.is_float() || ty.is_complex();
        let (is_accepted, result) = match op {
            Abs => (is_inexact || ty.is_signed_integer(), ty.real_type()),
            Sign => (is_inexact || ty.is_signed_integer(), ty),
            Negate => (ty != ElementType::Pred, ty),
            Not => (!is_inexact, ty),
            CountLeadingZeros | PopulationCount => (ty.is_integer(), ty),
            Real | Imag => (is_inexact, ty.real_type()),
            IsFinite => (ty.is_float(), ElementType::Pred),
            Cbrt | Ceil | Erf | Floor | RoundNearestAfz | RoundNearestEven => (ty.is_float(), ty),
            Acos | Acosh | Asin | Asinh | Atanh | Cos | Cosh | Exp | Exp2 | Expm1 | Log | Log1p
            | Log2 | Logistic | Rsqrt | Sin | Sinh | Sqrt | Tan | Tanh => (is_inexact, ty),
        };
        accept(ty, is_accepted).map(|()| operand.with_element_type(result))
    }

    pub(super) fn binary(&self, op: BinaryOp) -> Result<ArrayShape> {
        use BinaryOp::*;
        let common = common_shape(&self.arrays::<2>()?)?;
        let ty = common.element_type();
        let is_accepted = match op {
            Add | Multiply => true,
            Maximum | Minimum => !ty.is_complex(),
            Subtract | Divide | Power => ty != ElementType::Pred,
            Remainder => ty.is_integer() || ty.is_float(),
            Atan2 => ty.is_float() || ty.is_complex(),
            And | Or | Xor => ty.is_integer() || ty == ElementType::Pred,
            MultiplyHigh | ShiftLeft | ShiftRightArithmetic | ShiftRightLogical => ty.is_integer(),
            Complex => match ty.complex_type() {
                Some(complex) if ty.is_float() => return Ok(common.with_element_type(complex)),
                _ => false,
            },
        };
        accept(ty, is_accepted).map(|()| common)
    }

    pub(super) fn compare(&self, direction: Direction, total_order: bool) -> Result<ArrayShape> {
        let common = common_shape(&self.arrays::<2>()?)?;
        let ty = common.element_type();
        accept(ty, !ty.is_complex() || matches!(direction, Direction::Eq | Direction::Ne))?;
        ensure!(!total_order || ty.is_float(), "a total order is for floats, not {ty}");
        Ok(common.with_element_type(ElementType::Pred))
    }

    pub(super) fn select(&self) -> Result<ArrayShape> {
        let [predicate, on_true, on_false] = self.arrays()?;
        ensure!(predicate.element_type() == ElementType::Pred, "the predicate is {predicate}");
        let common = common_shape(&[on_true, on_false])?;
        if predicate.rank() == 0 { Ok(common) } else { common_dims(&[&common, predicate]) }
    }

    pub(super) fn clamp(&self) -> Result<ArrayShape> {
        let [least, operand, greatest] = self.arrays()?;
        accept(operand.element_type(), !operand.element_type().is_complex())?;
        [least, greatest].into_iter().try_fold(operand.clone(), |common, bound| {
            same_type(operand, bound)?;
            if bound.rank() == 0 { Ok(common) } else { common_dims(&[&common, bound]) }
        })
    }

    pub(super) fn fma(&self) -> Result<ArrayShape> {
        let common = common_shape(&self.arrays::<3>()?)?;
        accept(common.element_type(), common.element_type().is_float()).map(|()| common)
    }

    pub(super) fn convert(&self) -> Result<ArrayShape> {
        let [operand] = self.arrays()?;
        Ok(operand.with_element_type(self.declared()?.try_array()?.element_type()))
    }

    pub(super) fn stochastic_convert(&self) -> Result<ArrayShape> {
        let [operand, random] = self.arrays()?;
        let (from, to) = (operand.element_type(), self.declared()?.try_array()?.element_type());
        accept(from, from.is_float())?;
        ensure!(
            Some(random.element_type()) == ElementType::integer(from.bits(), false),
            "the random bits must be unsigned and as wide as {from}, but are {random}"
        );
        if !to.is_integer() {
            return Err(Error::unimplemented(format!("the result must be of integers, not {to}")));
        }
        Ok(common_dims(&[operand, random])?.with_element_type(to))
    }

    /// A narrower type adds a last dimension, and a wider one takes it away.
    pub(super) fn bitcast_convert(&self) -> Result<ArrayShape> {
        let [operand] = self.arrays()?;
        let (from, to) = (operand.element_type(), self.declared()?.try_array()?.element_type());
        ensure!(from.is_complex() == to.is_complex(), "cannot reinterpret {from} as {to}");
        if from.bits() >= to.bits() {
            let parts = (from.bits() / to.bits()) as usize;
            return array_of(to, extents(operand).chain((parts > 1).then_some((parts, false))));
        }
        let parts = (to.bits() / from.bits()) as usize;
        ensure!(
            operand.dims().last() == Some(&parts),
            "to make {to}, the last dimension of {operand} must be {parts}"
        );
        array_of(to, extents(operand).take(operand.rank() - 1))
    }

    pub(super) fn reduce_precision(&self, exponent_bits: u32) -> Result<ArrayShape> {
        let [operand] = self.arrays()?;
        ensure!(exponent_bits >= 1, "`exponent_bits` must be at least 1");
        accept(operand.element_type(), operand.element_type().is_float()).map(|()| operand.clone())
    }

    pub(super) fn map(&self, computation: ComputationId) -> Result<ArrayShape> {
        let operands = self.at_least(1)?;
        let types = operands.iter().map(|operand| operand.element_type());
        let result = self.call_on_scalars(computation, types)?.try_array()?;
        scalar_of("the computation's result", result, result.element_type())?;
        Ok(common_dims(&operands)?.with_element_type(result.element_type()))
    }

    pub(super) fn intrinsic(&self, intrinsic: Intrinsic) -> Result<ArrayShape> {
        use Intrinsic::*;
        let common = match intrinsic {
            Digamma | LogGamma | TinyExp => common_shape(&self.arrays::<1>()?),
            SmallPower | TinyDivide => common_shape(&self.arrays::<2>()?),
            MultiplyAdd => common_shape(&self.arrays::<3>()?),
        }?;
        let ty = common.element_type();
        let takes_f32 = !matches!(intrinsic, Digamma | LogGamma);
        accept(ty, ty == ElementType::F64 || ty == ElementType::F32 && takes_f32).map(|()| common)
    }

    pub(super) fn rng(&self, distribution: RngDistribution) -> Result<ArrayShape> {
        let result = self.declared_array()?;
        let ty = result.element_type();
        for operand in self.arrays::<2>()? {
            scalar_of("a parameter of the distribution", operand, ty)?;
        }
        let is_uniform = distribution == RngDistribution::Uniform;
        accept(ty, ty.is_float() || is_uniform && !ty.is_complex()).map(|()| result.clone())
    }
}
