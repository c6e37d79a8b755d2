//! A custom call whose target is known and whose buffers are checked, ready for either back end.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::slice;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use hlojit_runtime::linalg::SparseProduct;
use hlojit_runtime::{Workers, panic_message};
use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use super::{Attributes, CallFrame, Handler, OperandView, ResultView, describe};
use crate::device::ArrayView;
use crate::error::{Error, Result, bail, ensure};
use crate::hlo::CustomCall;
use crate::literal::{ArrayLiteral, Literal};
use crate::shape::{ArrayShape, ElementType, Shape};

/// The arrays that a call reads and writes, with the layouts that it sees.
pub(super) struct Arrays {
    pub(super) operands: Vec<ArrayShape>,
    pub(super) results: Vec<ArrayShape>,
    /// For each result, the operand of the same size whose contents it starts with.
    aliases: Vec<Option<usize>>,
    result_shape: Shape,
}

impl Arrays {
    pub(super) fn new(call: &CustomCall, operands: &[&Shape], result: &Shape) -> Result<Self> {
        let leaves = || operands.iter().flat_map(|shape| shape.leaves());
        for leaf in leaves().chain(result.leaves()) {
            leaf.check_limits()?;
            if !leaf.is_static() {
                return Err(Error::unimplemented(format!("{leaf} has a dynamic size")));
            }
        }
        let operand_leaves = match &call.operand_layouts {
            Some(layouts) => {
                let fit = layouts.len() == operands.len()
                    && layouts.iter().zip(operands).all(|(a, b)| a.is_compatible(b));
                ensure!(fit, "the operands {operands:?} do not fit the constraints {layouts:?}");
                layouts.iter().flat_map(Shape::leaves).map(ArrayShape::to_static).collect()
            }
            None => leaves().map(|leaf| leaf.clone().with_default_layout()).collect(),
        };
        let results: Vec<_> = result.leaves().cloned().collect();
        let aliases = vec![None; results.len()];
        let mut arrays =
            Self { operands: operand_leaves, results, aliases, result_shape: result.clone() };
        if !call.output_to_operand_aliasing.is_empty() {
            arrays.find_aliases(call, operands)?;
        }
        Ok(arrays)
    }

    fn find_aliases(&mut self, call: &CustomCall, operands: &[&Shape]) -> Result<()> {
        let all_operands = Shape::tuple(operands.iter().copied().cloned());
        let [operand_leaves, result_leaves] = [&all_operands, &self.result_shape].map(|shape| {
            shape.leaf_indices().into_iter().zip(0..).collect::<FxHashMap<_, usize>>()
        });
        for (output, operand, inside) in &call.output_to_operand_aliasing {
            let input = [&[*operand], &inside[..]].concat();
            let shape = match (self.result_shape.subshape(output), all_operands.subshape(&input)) {
                (Some(result), Some(operand)) if result.is_compatible(operand) => result,
                _ => bail!("the result at {output:?} cannot alias operand {operand} at {inside:?}"),
            };
            for leaf in shape.leaf_indices() {
                let result = result_leaves[&[&output[..], &leaf].concat()];
                self.aliases[result] = Some(operand_leaves[&[&input[..], &leaf].concat()]);
            }
        }
        Ok(())
    }
}

/// A target that was compiled along with its module.
pub(crate) trait CompiledCall: Send + Sync {
    /// The row-major arrays that it takes, and those that it gives.
    fn shapes(&self) -> (&[ArrayShape], &[ArrayShape]);

    fn workspace_bytes(&self) -> usize;

    fn code_bytes(&self) -> usize;

    /// # Safety
    ///
    /// That of [`ResolvedCall::run`], for arrays of these shapes.
    unsafe fn run(&self, buffers: &[*mut u8], workspace: *mut u8, workers: &Workers) -> Result<()>;
}

pub(super) enum Action {
    Compiled(Arc<dyn CompiledCall>),
    #[cfg(feature = "linalg")]
    Dense(hlojit_runtime::linalg::Plan),
    Sparse(SparseProduct),
    Function {
        handler: Handler,
        attributes: Attributes,
    },
    MissingCallback {
        index: u64,
        has_warned: Arc<AtomicBool>,
    },
}

/// What [`super::CustomCalls::resolve`] makes of an instruction.
pub(crate) struct ResolvedCall {
    pub(super) target: String,
    pub(super) arrays: Arrays,
    pub(super) action: Action,
}

impl ResolvedCall {
    /// The problem, if this is a call to a built-in LAPACK routine.
    #[cfg(feature = "linalg")]
    pub(crate) fn dense_operation(&self) -> Option<hlojit_runtime::linalg::Operation> {
        if let Action::Dense(plan) = &self.action { Some(plan.operation()) } else { None }
    }

    pub(crate) fn workspace_bytes(&self) -> usize {
        match &self.action {
            #[cfg(feature = "linalg")]
            Action::Dense(plan) => plan.workspace_bytes(),
            Action::Compiled(call) => call.workspace_bytes(),
            _ => 0,
        }
    }

    /// The operand, if any, whose buffer may also be that of the first result.
    pub(crate) fn overwritable_operand(&self) -> Option<usize> {
        match &self.action {
            #[cfg(feature = "linalg")]
            Action::Dense(plan) => plan.overwritable_operand(),
            _ => None,
        }
    }

    /// Makes the call, which writes every byte of the results unless it fails.
    ///
    /// # Safety
    ///
    /// `buffers` holds the arrays of the operands and then of the result, with the shapes that were
    /// resolved, each dense in its declared layout and aligned for its elements. The operands are
    /// initialized. `workspace` is valid for [`Self::workspace_bytes`]. The results and the
    /// workspace overlap nothing else, except as [`Self::overwritable_operand`] allows.
    #[inline]
    pub(crate) unsafe fn run(
        &self,
        buffers: &[*mut u8],
        workspace: *mut u8,
        workers: &Workers,
    ) -> Result<()> {
        match &self.action {
            #[cfg(feature = "linalg")]
            // SAFETY: resolution matched the shapes with the plan's signature.
            Action::Dense(plan) => unsafe { plan.run(buffers, workspace, workers)? },
            // SAFETY: resolution matched the shapes with the product's sizes.
            Action::Sparse(product) => unsafe { product.run(buffers) },
            // SAFETY: resolution matched the shapes with the call's.
            Action::Compiled(call) => unsafe { call.run(buffers, workspace, workers)? },
            Action::Function { handler, attributes } => {
                // SAFETY: the contract is that of this function.
                let outcome = unsafe { self.call(handler, attributes, buffers) };
                return outcome.map_err(|error| error.context(describe(&self.target)));
            }
            Action::MissingCallback { index, has_warned } => return self.skip(*index, has_warned),
        }
        Ok(())
    }

    #[inline(never)]
    unsafe fn call(
        &self,
        handler: &Handler,
        attributes: &Attributes,
        buffers: &[*mut u8],
    ) -> Result<()> {
        let Arrays { operands, results, aliases, .. } = &self.arrays;
        let (operand_buffers, result_buffers) = buffers.split_at(operands.len());
        // An empty array may have any address, null included.
        let extent = |shape: &ArrayShape, start: *mut u8| match shape.byte_size() {
            0 => (std::ptr::dangling_mut(), 0),
            bytes => (start, bytes),
        };
        let operands = operands.iter().zip(operand_buffers).map(|(shape, &start)| {
            let (start, length) = extent(shape, start);
            // SAFETY: the operand is valid and initialized, and nothing writes to it.
            OperandView { shape, bytes: unsafe { slice::from_raw_parts(start, length) } }
        });
        let operands: SmallVec<[_; 16]> = operands.collect();
        let results = results.iter().zip(result_buffers).zip(aliases);
        let results = results.map(|((shape, &start), alias)| {
            let (start, length) = extent(shape, start);
            // SAFETY: the result is valid and overlaps nothing, an aliased operand has its size,
            // and it is initialized before it is borrowed.
            let bytes = unsafe {
                match *alias {
                    Some(operand) => start.copy_from(operands[operand].bytes.as_ptr(), length),
                    None => start.write_bytes(0, length),
                }
                slice::from_raw_parts_mut(start, length)
            };
            ResultView { shape, bytes, aliased_operand: *alias }
        });
        let mut results: SmallVec<[_; 16]> = results.collect();
        let frame = CallFrame { operands: &operands, results: &mut results, attributes };
        let outcome = catch_unwind(AssertUnwindSafe(|| handler(frame))).map_err(|payload| {
            Error::internal(format!("panicked: {}", panic_message(&*payload)))
        })?;
        results
            .iter_mut()
            .for_each(|result| result.shape.element_type().canonicalize(result.bytes));
        outcome.map_err(|error| match error.downcast::<Error>() {
            Ok(error) => *error,
            Err(other) => Error::invalid_argument(other.to_string()),
        })
    }

    #[inline(never)]
    fn skip(&self, index: u64, has_warned: &AtomicBool) -> Result<()> {
        if !self.arrays.results.is_empty() {
            return Err(Error::not_found(format!(
                "the program reached Python callback {index}, which has no handler. Diffrax, \
                 Lineax and Optimistix call one to raise an error, so a solve has probably failed \
                 or run out of steps: export with throw=False to get its status as a result. To \
                 supply the callback, use CustomCalls::register_python_callback"
            )));
        }
        if !has_warned.load(Ordering::Relaxed) && !has_warned.swap(true, Ordering::Relaxed) {
            log::warn!(
                "skipping Python callbacks that have no handler and no result, such as \
                 jax.debug.print (the first has index {index})"
            );
        }
        Ok(())
    }

    /// Makes the call on logical values.
    pub(crate) fn evaluate(&self, operands: &[&Literal], workers: &Workers) -> Result<Literal> {
        let Arrays { operands: shapes, results, result_shape, .. } = &self.arrays;
        let leaves: Vec<_> = operands.iter().flat_map(|operand| operand.leaves()).collect();
        let fit = leaves.len() == shapes.len()
            && leaves.iter().zip(shapes).all(|(leaf, shape)| leaf.shape().is_compatible(shape));
        ensure!(fit, "{} expects the operands {shapes:?}", describe(&self.target));
        let inputs = leaves.into_iter().zip(shapes).map(|(leaf, shape)| in_layout(leaf, shape));
        let inputs = inputs.collect::<Result<Vec<_>>>()?;
        let outputs = results.iter().map(|s| ArrayLiteral::zeros(s.element_type(), s.dims()));
        let mut outputs = outputs.collect::<Result<Vec<_>>>()?;
        let mut workspace = ArrayLiteral::zeros(ElementType::U8, &[self.workspace_bytes()])?;
        let buffers: Vec<_> = (inputs.iter().map(|input| input.bytes().as_ptr().cast_mut()))
            .chain(outputs.iter_mut().map(|output| output.bytes_mut().as_mut_ptr()))
            .collect();
        // SAFETY: the arrays have the resolved shapes and layouts, literals are aligned, and the
        // results and the workspace are fresh.
        unsafe { self.run(&buffers, workspace.bytes_mut().as_mut_ptr(), workers)? };
        let outputs =
            outputs.into_iter().zip(results).map(|(leaf, shape)| match shape.is_row_major() {
                true => Ok(leaf),
                false => ArrayView::of_buffer(shape.clone(), leaf.bytes())?.to_literal(),
            });
        let mut outputs = outputs.collect::<Result<Vec<_>>>()?.into_iter();
        Ok(Literal::from_leaves(result_shape, &mut outputs).expect("each leaf has an array"))
    }
}

/// The elements in the order of the layout of `shape`, which has the array's type and dimensions.
fn in_layout(array: &ArrayLiteral, shape: &ArrayShape) -> Result<ArrayLiteral> {
    if shape.is_row_major() {
        return Ok(array.clone());
    }
    let mut target = ArrayLiteral::zeros(array.element_type(), array.dims())?;
    // SAFETY: the target is new, and has as many bytes as the array.
    unsafe { ArrayView::from(array).copy_to(target.bytes_mut().as_mut_ptr(), shape) };
    Ok(target)
}
