//! The custom calls that stand for operations of XLA itself.

use super::{Intrinsic, Op};
use crate::error::{Result, ensure};
use crate::shape::{ArrayShape, ElementType, Shape};

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Builtin {
    /// Says where or how a value is stored, and gives its operands.
    Annotation,
    /// A function of each element of an array of floats, computed in `f64`.
    Function(Intrinsic),
    /// Gives an array whose elements are unspecified. They are zeros.
    Allocation,
    TopK,
    /// Gives the array at its bounds, and then its live sizes.
    PadToStatic,
    /// Takes an array and live sizes.
    SliceToDynamic,
}

impl Op {
    /// The function of each element that a custom call stands for, if it does.
    pub(crate) fn as_function(&self) -> Option<Intrinsic> {
        let Self::CustomCall(call) = self else { return None };
        match Builtin::named(&call.target)? {
            Builtin::Function(function) => Some(function),
            _ => None,
        }
    }
}

impl Builtin {
    pub(crate) fn named(target: &str) -> Option<Self> {
        match target {
            "Sharding"
            | "LayoutConstraint"
            | "annotate_device_placement"
            | "MoveToHost"
            | "MoveToDevice"
            | "PinToDevice"
            | "Pin"
            | "Unpin"
            | "control_dep"
            | "dce_sink" => Some(Self::Annotation),
            _ if target.starts_with("xla.sdy.") => Some(Self::Annotation),
            "cpu_lgamma_ffi" => Some(Self::Function(Intrinsic::LogGamma)),
            "cpu_digamma_ffi" => Some(Self::Function(Intrinsic::Digamma)),
            "AllocateBuffer" | "CreateBuffer" => Some(Self::Allocation),
            "TopK" => Some(Self::TopK),
            "PadToStatic" => Some(Self::PadToStatic),
            "SliceToDynamic" => Some(Self::SliceToDynamic),
            _ => None,
        }
    }

    pub(crate) fn check(self, target: &str, operands: &[&Shape], result: &Shape) -> Result<()> {
        ensure!(
            self.accepts(operands, result),
            "custom call {target:?} cannot make {result} from {operands:?}"
        );
        Ok(())
    }

    fn accepts(self, operands: &[&Shape], result: &Shape) -> bool {
        let sizes = |array: &ArrayShape| vec![Shape::scalar(ElementType::S32); array.rank()];
        let with_sizes = |array: &ArrayShape| {
            Shape::tuple([array.clone().into()].into_iter().chain(sizes(array)))
        };
        let all_operands = Shape::tuple(operands.iter().copied().cloned());
        match (self, operands, result) {
            (Self::Annotation, [operand], _) if operand.is_compatible(result) => true,
            (Self::Annotation, ..) => {
                result.leaves().next().is_none() || all_operands.is_compatible(result)
            }
            (Self::Function(_), [operand @ Shape::Array(array)], _) => {
                array.element_type().is_float() && operand.is_compatible(result)
            }
            (Self::Allocation, [], Shape::Array(_)) => true,
            (Self::TopK, [Shape::Array(array)], _) => {
                let k = result.leaves().next().and_then(|values| values.dims().last());
                let (Some(&k), Some((&length, batch))) = (k, array.dims().split_last()) else {
                    return false;
                };
                let (ty, dims) = (array.element_type(), [batch, &[k]].concat());
                let expected =
                    Shape::tuple([ty, ElementType::S32].map(|ty| Shape::array(ty, &dims)));
                k <= length && !ty.is_complex() && expected.is_compatible(result)
            }
            (Self::PadToStatic, [Shape::Array(array)], _) => {
                array.dims().iter().all(|&size| i32::try_from(size).is_ok())
                    && with_sizes(array).is_compatible(result)
            }
            (Self::SliceToDynamic, _, Shape::Array(array)) => {
                with_sizes(array).is_compatible(&all_operands)
            }
            _ => false,
        }
    }
}
